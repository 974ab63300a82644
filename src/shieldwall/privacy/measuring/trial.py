"""Three separate groups of users: one fits the guard, one teaches the attackers, and one is scored."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.editor import Editor
from shieldwall.privacy.measuring.attackers import Attacker, Lesson
from shieldwall.privacy.measuring.leaks import Leak, guessing
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request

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


def protection_by(editor: Editor, request: Request) -> Protection:
    """The path that `protect` takes, with a seeded secret, since nothing is published."""
    return lambda users, rng: editor.edit(users.ratings, request, rng.bytes(32)).ratings.levels


class Trial:
    def __init__(self, groups: Groups, attackers: Mapping[str, Attacker], seed: int, pool: Executor) -> None:
        self.groups, self._attackers, self._seed = groups, attackers, seed
        self.guessing = guessing(groups.scored.labels, groups.scored.classes)
        lesson, unaware = self._lesson(unprotected), [name for name in attackers if not attackers[name].retrains]

        def train(name: str) -> Callable[[csr_array], Array]:
            return attackers[name].train(replace(lesson, rng=np.random.default_rng([seed, *name.encode()])))

        self._unaware = dict(zip(unaware, pool.map(train, unaware), strict=True))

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

    def _lesson(self, protection: Protection) -> Lesson:
        known, rng = self.groups.attacker, np.random.default_rng(self._seed)
        task = known.labels, known.classes, known.top
        return Lesson(protection(known, rng), known.levels, *task, lambda: protection(known, rng), rng)


def unprotected(users: Population, _: np.random.Generator) -> csr_array:
    return users.levels
