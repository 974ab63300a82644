"""A paper's claims, and the rules that turn measurements into verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shieldwall.intervals import wilson
from shieldwall.records import PERCENT
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Unmeasured

HOLDS, FAILS, FALLS, OPEN = "holds", "does not hold", "falls to a stronger attacker", "not measured at this scale"
VERDICTS = (HOLDS, FAILS, FALLS, OPEN)
RATIO = ".3g"


class Finding(NamedTuple):
    ours: str
    holds: bool | None
    """None if the measurements cannot tell."""


Test = Callable[[Results], Finding]


class Ruling(NamedTuple):
    where: str
    claim: str
    paper: str
    ours: str
    verdict: str
    rule: str


@dataclass(frozen=True)
class Claim:
    where: str
    """Its section or figure in the paper."""
    text: str
    rule: str
    test: Test
    paper: str = ""
    """The paper's number, if it gives one."""
    dataset: str | None = None
    """The only dataset that can settle it, if there is one."""
    stronger: Test | None = None
    """The same question, put to a stronger attacker than the paper's."""

    def applies(self, results: Results) -> bool:
        return self.dataset in (None, results.dataset)

    def judged(self, results: Results) -> Ruling:
        ours, holds = _found(self.test, results) if self.applies(results) else (f"needs {self.dataset}", None)
        verdict = {True: HOLDS, False: FAILS, None: OPEN}[holds]
        if self.stronger and self.applies(results):
            against, stands = _found(self.stronger, results)
            ours = f"{ours}. Stronger attacker: {against}"
            if holds is not False and not stands:
                verdict = OPEN if stands is None else FALLS
        return Ruling(self.where, self.text, self.paper, ours, verdict, self.rule)


def _found(test: Test, results: Results) -> Finding:
    try:
        return test(results)
    except Unmeasured as reason:
        return Finding(str(reason), None)


def number(
    where: str,
    text: str,
    dataset: str,
    paper: Sequence[float],
    measure: Callable[[Results], Iterable[float]],
    spec: str = PERCENT,
    within: float = 0.05,
) -> Claim:
    """Figures in the paper's text: shares, or with `spec=RATIO` other positive numbers.

    They belong to the paper's models, so smaller ones can match them, but cannot refute them.
    """

    def written(values: Iterable[float]) -> str:
        return ", ".join(format(value, spec) for value in values)

    def test(results: Results) -> Finding:
        pairs = list(zip(ours := list(measure(results)), paper, strict=True))
        near = all(b / 2 <= a <= 2 * b if spec == RATIO else abs(a - b) <= within for a, b in pairs)
        return Finding(written(ours), near if near or results.full_scale else None)

    tolerance = "a factor of 2" if spec == RATIO else f"{100 * within:g} point{'s' * (within != 0.01)}"
    return Claim(where, text, f"Within {tolerance}. A miss counts only at scale paper.", test, written(paper), dataset)


def at_most(share: float, bound: float, samples: int, exact_bound: bool = False) -> bool | None:
    """Whether `share` is no more than `bound`. None if it is more, but their 95% intervals overlap."""
    if share <= bound + 1e-9:
        return True
    return False if wilson(share, samples).low > (bound if exact_bound else wilson(bound, samples).high) else None


def below(share: float, bound: float, samples: int) -> bool | None:
    """As `at_most`, but a tie shows nothing."""
    return None if abs(share - bound) <= 1e-9 else at_most(share, bound, samples)


def in_all(outcomes: Iterable[bool | None], cases: str) -> Finding:
    """One clear exception refutes. An unclear one leaves the question open."""
    found = _some(outcomes)
    yes, no, unclear = (found.count(each) for each in (True, False, None))
    doubt = f"; {unclear} of the others {'is' if unclear == 1 else 'are'} within sampling error" * bool(unclear)
    return Finding(f"in {yes} of {len(found)} {cases}{doubt}", False if no else None if unclear else True)


def in_most(outcomes: Iterable[bool | None], cases: str, share: float = 0.5) -> Finding:
    """In more than `share` of the cases. It is open if the unclear ones decide."""
    found = _some(outcomes)
    needed = share * len(found)
    holds = True if found.count(True) > needed else None if len(found) - found.count(False) > needed else False
    return Finding(in_all(found, cases).ours, holds)


def _some(outcomes: Iterable[bool | None]) -> list[bool | None]:
    if found := list(outcomes):
        return found
    raise Unmeasured("this scale has no such measurement")
