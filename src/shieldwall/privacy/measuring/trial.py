"""Three separate groups of users: one fits the guard, one teaches the attackers, and one is scored."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.expectations import Expectation, Expectations
from shieldwall.privacy.measuring.attackers import Attacker, Lesson
from shieldwall.privacy.measuring.leaks import Leak, guessing
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request
from shieldwall.privacy.settings import FitSettings

MIN_USERS = 60
SHARES = (0.35, 0.35, 0.3)

Protection = Callable[[Population, np.random.Generator], csr_array]


class Groups(NamedTuple):
    guard: Population
    attacker: Population
    scored: Population

    @classmethod
    def of(cls, population: Population) -> Self:
        return cls(*population.split(SHARES))


class Trial:
    def __init__(
        self,
        groups: Groups,
        requests: Sequence[Request],
        attackers: Mapping[str, Attacker],
        settings: FitSettings,
        pool: Executor,
        advance: Callable[[float], object] = lambda _: None,
    ) -> None:
        """Fits as much of a guard as `requests` need, and trains the attackers who do not retrain."""
        policies = dict.fromkeys(each.policy for each in requests if each.mechanism == "hardened")
        self._editor = groups.guard.editor(settings, list(policies), pool, advance)
        self.groups, self._attackers, self._seed = groups, attackers, settings.seed
        lesson, unaware = self._lesson(unprotected), [name for name in attackers if not attackers[name].retrains]

        def train(name: str) -> Callable[[csr_array], Array]:
            return attackers[name].train(replace(lesson, rng=np.random.default_rng([self._seed, *name.encode()])))

        self._unaware = dict(zip(unaware, pool.map(train, unaware), strict=True))

    def protection(self, request: Request) -> Protection:
        """The path that `protect` takes, with a seeded secret, since nothing is published."""
        return lambda users, rng: self._editor.edit(users.ratings, request, rng.bytes(32)).ratings.levels

    def measure(self, protection: Protection) -> tuple[Leak, float]:
        """What the attackers learn, and the mean number of edits."""
        retraining = len(self._unaware) < len(self._attackers)
        lesson, scored = self._lesson(protection if retraining else unprotected), self.groups.scored
        release = protection(scored, lesson.rng)
        scores = {
            name: (attacker.train(lesson) if attacker.retrains else self._unaware[name])(release)
            for name, attacker in self._attackers.items()
        }
        return Leak.of(scores, scored.labels), (release != scored.levels).nnz / len(scored)

    def expectations(self, before: Leak, measured: Sequence[tuple[Request, Leak, float]]) -> Expectations:
        scored = self.groups.scored
        # With two values, the AUC is already that of each.
        exposed = before.exposed[0] if before.exposed and scored.classes > 2 else None
        return Expectations(
            exposed=None if exposed is None else scored.attribute.values[exposed],
            exposure=before.by_value[exposed or 0].value,
            unknown_share=self._editor.unknown(scored.ratings)[1] / scored.levels.nnz,
            metric="AUC" if scored.classes == 2 else "accuracy",
            guessing=guessing(scored.labels, scored.classes),
            unprotected=before.success,
            attacker_users=len(self.groups.attacker),
            scored_users=len(scored),
            measured=[
                Expectation(
                    policy=request.policy,
                    budget=request.budget,
                    edits=edits,
                    success=leak.success,
                    attacker=leak.attacker,
                    exposure=leak.by_value[exposed or 0].value,
                )
                for request, leak, edits in measured
            ],
        )

    def _lesson(self, protection: Protection) -> Lesson:
        known, rng = self.groups.attacker, np.random.default_rng(self._seed)
        task = known.labels, known.classes, known.top
        return Lesson(protection(known, rng), known.levels, *task, lambda: protection(known, rng), rng)


def unprotected(users: Population, _: np.random.Generator) -> csr_array:
    return users.levels
