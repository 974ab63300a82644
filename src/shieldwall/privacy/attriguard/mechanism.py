"""The two phases together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.attriguard import panda
from shieldwall.privacy.attriguard.defender import Defender
from shieldwall.privacy.attriguard.mixing import mixture
from shieldwall.privacy.batch import Batch, Edits, Outcome
from shieldwall.privacy.classifiers.features import first_columns, scaled
from shieldwall.privacy.draws import pick_targets
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request


@dataclass(frozen=True)
class AttriGuard:
    defender: Defender
    values: tuple[str, ...]
    prior: Array
    top: int
    """The highest level."""

    @classmethod
    def fit(
        cls,
        levels: csr_array,
        labels: Array,
        values: tuple[str, ...],
        top: int,
        defenders: Sequence[str] = ("logistic",),
        seed: int = 0,
    ) -> Self:
        defender = Defender.fit(defenders, scaled(levels, top), labels, len(values), seed)
        return cls(defender, values, np.bincount(labels, minlength=len(values)) / len(labels), top)

    def __call__(self, batch: Batch, request: Request) -> Outcome:
        rules = self.rules(batch, request)
        costs = self.costs(batch, rules)
        return Outcome(self.edits(batch, rules, costs, self.targets(batch, request, costs)), (costs < 0).sum(1))

    def rules(self, batch: Batch, request: Request) -> panda.Rules:
        steps = panda.MAX_STEPS if request.max_edits is None else min(panda.MAX_STEPS, request.max_edits)
        return panda.Rules(batch.free, request.modifies, request.adds, steps)

    def costs(self, batch: Batch, rules: panda.Rules) -> Array:
        return panda.count_edits(self._model, rules, self._profiles(batch))

    def targets(self, batch: Batch, request: Request, costs: Array) -> Array:
        """The value that each user is to pass for."""
        wanted = request.distribution(self.values, self.prior)
        return pick_targets(mixture(costs, wanted, request.budgets(batch.sizes)), batch.keys)

    def edits(self, batch: Batch, rules: panda.Rules, costs: Array, targets: Array) -> Edits:
        spent = costs[np.arange(len(costs)), targets]
        edited = np.flatnonzero(spent > 0)
        profiles, total = self._profiles(batch)[edited], spent[edited].sum()
        rows, items, raised = panda.find_edits(self._model, rules, profiles, targets[edited], total)
        return Edits(edited[rows], items, raised * self.top)

    @cached_property
    def _model(self) -> panda.Model:
        return panda.Model.of(self.defender)

    def _profiles(self, batch: Batch) -> csr_array:
        return scaled(first_columns(batch.levels, len(self.defender.direct.weights)), self.top)
