"""Comparisons that may come out true, false, or too close to call, which is None."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.stats import spearmanr

from shieldwall.intervals import wilson
from shieldwall.reproduce.rows import NO_SUCH_ROWS, Rows, Unmeasured

Outcome = bool | None
STEADY, MOST, NAMED, ROUNDING = 0.7, 2 / 3, 3, 1e-9


class Finding(NamedTuple):
    ours: str
    holds: Outcome


def at_most(share: float, bound: float, samples: int, exact_bound: bool = False) -> Outcome:
    """Whether `share` is no more than `bound`. None if it is more, but their 95% intervals overlap."""
    if share <= bound + ROUNDING:
        return True
    return False if wilson(share, samples).low > (bound if exact_bound else wilson(bound, samples).high) else None


def below(share: float, other: float, samples: int) -> Outcome:
    """Whether `share` is less. None if their 95% intervals overlap."""
    less = share < other
    return less if at_most(max(share, other), min(share, other), samples) is False else None


def beyond(value: float, neutral: float, clear: float) -> Outcome:
    """True from `clear` up, False up to `neutral`, and None between."""
    return True if value >= clear - ROUNDING else False if value <= neutral else None


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's; None if either side is constant, and so has no ranking."""
    return float(spearmanr(first, second).statistic) if min(len(set(first)), len(set(second))) > 1 else None


class Curve(NamedTuple):
    """A value at each of some rising places. A trend is judged on all of them, since the two ends may be noise."""

    places: list[float]
    values: list[float]

    @classmethod
    def of(cls, rows: Rows, key: str, along: str, summarize: Callable[[list[float]], float] = fmean) -> "Curve":
        places, groups = sorted(set(rows[along])), rows.by(along)
        return cls(places, [summarize(groups[place][key]) for place in places])

    @property
    def ends(self) -> tuple[float, float]:
        return self.values[0], self.values[-1]

    @property
    def rises(self) -> Outcome:
        correlation = rank_correlation(self.places, self.values)
        return None if correlation is None else beyond(correlation, 0, STEADY)

    @property
    def falls(self) -> Outcome:
        return Curve(self.places, [-value for value in self.values]).rises

    def written(self, spec: str) -> str:
        return "from {:{spec}} to {:{spec}}".format(*self.ends, spec=spec)


def every(*outcomes: Outcome) -> Outcome:
    """One clear exception refutes. An unclear one leaves the question open."""
    if not outcomes:
        raise Unmeasured(NO_SUCH_ROWS)
    return False if False in outcomes else None if None in outcomes else True


def in_all(outcomes: Mapping[str, Outcome], cases: str, detail: str = "") -> Finding:
    """`outcomes` are by the name of their case, so that the exceptions can be named."""
    holds = every(*outcomes.values())
    yes, no, unclear = ([name for name in outcomes if outcomes[name] is each] for each in (True, False, None))
    counts = f"true for {len(yes)} of {len(outcomes)} {cases}"
    if no:
        counts += f", false for {len(no)} ({'such as ' * (len(no) > NAMED)}{'; '.join(no[:NAMED])})"
    if unclear:
        counts += f", too close to call for {len(unclear)}"
    return Finding(f"{counts}; {detail}" if detail else counts, holds)


def in_most(outcomes: Mapping[str, Outcome], cases: str, detail: str = "") -> Finding:
    """Two thirds show it, since a bare majority may be chance. Half against refute it."""
    ours, found = in_all(outcomes, cases, detail).ours, list(outcomes.values())
    yes, no = (found.count(each) / len(found) for each in (True, False))
    return Finding(ours, True if yes >= MOST - ROUNDING else False if no >= 0.5 else None)
