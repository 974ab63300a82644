"""A paper's claims, and their verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shieldwall.records import PERCENT
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Unmeasured
from shieldwall.reproduce.rules import Finding

HOLDS, FAILS, FALLS = "holds", "does not hold", "falls to a stronger attacker"
UNCLEAR, OPEN = "inconclusive", "not measured at this scale"
VERDICTS = (HOLDS, FAILS, FALLS, UNCLEAR, OPEN)
PRECEDENCE = (FAILS, FALLS, OPEN, UNCLEAR, HOLDS)
"""Of the verdicts under the paper's attacker and under the stronger one, the earlier stands."""
RATIO = ".3g"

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
        if not self.applies(results):
            return Ruling(self.where, self.text, self.paper, f"needs {self.dataset}", OPEN, self.rule)
        ours, verdict = _tried(self.test, results, FAILS)
        if self.stronger:
            against, other = _tried(self.stronger, results, FALLS)
            ours, verdict = f"{ours}. Stronger attacker: {against}", min(verdict, other, key=PRECEDENCE.index)
        return Ruling(self.where, self.text, self.paper, ours, verdict, self.rule)


def _tried(test: Test, results: Results, refuted: str) -> tuple[str, str]:
    try:
        ours, holds = test(results)
    except Unmeasured as reason:
        return str(reason), OPEN
    return ours, {True: HOLDS, False: refuted, None: UNCLEAR}[holds]


def number(
    where: str,
    text: str,
    dataset: str,
    paper: Sequence[float],
    measure: Callable[[Results], Iterable[float]],
    spec: str = PERCENT,
    within: float = 0.05,
    unlike: str = "",
) -> Claim:
    """Figures in the paper's text: shares, or with `spec=RATIO` other positive numbers.

    They belong to the paper's models, so smaller ones can match them, but cannot refute them. Nor can any scale, if
    `unlike` names something else that differs from the paper's.
    """

    def written(values: Iterable[float]) -> str:
        return ", ".join(format(value, spec) for value in values)

    def test(results: Results) -> Finding:
        pairs = list(zip(ours := list(measure(results)), paper, strict=True))
        near = all(b / 2 <= a <= 2 * b if spec == RATIO else abs(a - b) <= within for a, b in pairs)
        if near or (results.full_scale and not unlike):
            return Finding(written(ours), near)
        return Finding(f"{written(ours)}, {f'with {unlike}' if unlike else 'at a smaller scale'}", None)

    tolerance = "a factor of 2" if spec == RATIO else f"{100 * within:g} point{'s' * (within != 0.01)}"
    miss = f"With {unlike}, a miss refutes nothing." if unlike else "A miss counts only at scale paper."
    return Claim(where, text, f"Within {tolerance}. {miss}", test, written(paper), dataset)
