"""The protection that was measured, and what it means for a request."""

from pydantic import NonNegativeFloat

from shieldwall.intervals import Share
from shieldwall.privacy.request import Policy, Request
from shieldwall.settings import Settings

# A budget works if it takes this much off the attacker's edge over guessing.
WORKS = 0.5


class Expectation(Settings):
    policy: Policy
    budget: NonNegativeFloat
    edits: NonNegativeFloat
    success: Share
    attacker: str
    exposure: float


class Expectations(Settings):
    """Of the default mechanism, against the best attacker."""

    metric: str
    guessing: float
    unprotected: Share
    exposed: str | None
    """Of more than two values, the one that is easiest to tell from the rest, if any is. A rare one can hide from
    accuracy."""
    exposure: float
    """Its AUC."""
    unknown_share: float
    """Of the scored users' ratings, those of items that the guard did not know."""
    attacker_users: int
    scored_users: int
    measured: tuple[Expectation, ...]

    @property
    def leaks(self) -> bool:
        return self.unprotected.low > self.guessing

    def spell(self, success: float) -> str:
        return format(success, ".3f" if self.metric == "AUC" else ".1%")

    def spell_interval(self, share: Share) -> str:
        return f"{self.spell(share.value)} ({self.spell(share.low)} to {self.spell(share.high)})"

    def removed(self, expectation: Expectation) -> float:
        """The share of the attacker's edge over guessing that is gone."""
        return min(1, (self.unprotected.value - expectation.success.value) / (self.unprotected.value - self.guessing))

    def find(self, request: Request) -> Expectation | None:
        if request.mechanism != "hardened" or request.locked or request.max_edits is not None:
            return None
        return next((each for each in self._under(request) if each.budget == request.budget), None)

    def explain(self, request: Request) -> list[str]:
        scale = f"{self.spell(self.unprotected.value)} unprotected and {self.spell(self.guessing)} by guessing"
        if (found := self.find(request)) is None:
            figures = ", ".join(f"{self.spell(each.success.value)} at {each.budget:g}" for each in self._under(request))
            return [
                "This setting was not measured.",
                f"The default mechanism, without locks or a cap, holds the best attacker's {self.metric} to "
                f"{figures} edits, against {scale}.",
            ]
        worst = (
            f"The most exposed value, {self.exposed}, goes from an AUC of {self.exposure:.2f} to {found.exposure:.2f}."
        )
        return [
            f"Expect the best attacker's {self.metric} to be {self.spell_interval(found.success)}, against {scale}.",
            f"That was measured at {found.edits:.2f} edits a user, and the attacker knew the attribute of "
            f"{self.attacker_users:,} other users; one with more does better.",
            *[worst] * (self.exposed is not None),
            *self.advice(found),
        ]

    def advice(self, found: Expectation) -> list[str]:
        if not self.leaks:
            return [] if self.exposed else ["Even without edits, no attacker did measurably better than guessing."]
        if self.removed(found) >= WORKS:
            return []
        working = [each for each in self.measured if self.removed(each) >= WORKS]
        best = min(working, key=lambda each: (each.policy != found.policy, each.budget), default=None)
        remedy = f"No budget up to {max(each.budget for each in self.measured):g} takes off half."
        if best:
            policy = f" under the policy {best.policy}" * (best.policy != found.policy)
            remedy = f"A budget of {best.budget:g}{policy} takes off {self.removed(best):.0%}."
        taken = f"{max(0, self.removed(found)):.0%}"
        return [f"This budget buys little: it takes {taken} off the attacker's edge over guessing. {remedy}"]

    def _under(self, request: Request) -> list[Expectation]:
        return [each for each in self.measured if each.policy == request.policy]
