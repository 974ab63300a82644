"""Turning scores into edits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shieldwall.privacy.batch import Batch, Edits, Outcome
from shieldwall.privacy.classifiers.features import level_counts, owners
from shieldwall.privacy.draws import LEVEL, pick, uniforms
from shieldwall.privacy.hardened import scorer
from shieldwall.privacy.hardened.candidates import Candidates
from shieldwall.privacy.hardened.knowledge import Knowledge
from shieldwall.privacy.kernels import kernel
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request

CALIBRATED_BUDGETS = 2 ** np.arange(-3, 8.25, 0.5)
# An empty profile reveals nothing, so the scorer would gladly make some. Only the budget itself goes beyond this.
MOST_REMOVED = 0.75


@dataclass(frozen=True)
class Tactic:
    """How one policy spends a budget."""

    weights: Array
    thresholds: Array
    """For each of CALIBRATED_BUDGETS. Being fixed, they make a user's edits independent of the rest of the file."""


@dataclass(frozen=True)
class Hardened:
    knowledge: Knowledge
    tactics: Mapping[str, Tactic]
    trained_budget: float
    """The largest."""

    def __call__(self, batch: Batch, request: Request) -> Outcome:
        knowledge, tactic, budgets = self.knowledge, self.tactics[request.policy], request.budgets(batch.sizes)
        beliefs = knowledge.beliefs(batch.levels)
        candidates = Candidates.of(knowledge, batch, beliefs, budgets, request.adds, self.trained_budget)
        users, scores = candidates.users, allowed_scores(tactic.weights, candidates, request, batch.free)
        if isinstance(request.budget, str) or not CALIBRATED_BUDGETS[0] <= request.budget <= CALIBRATED_BUDGETS[-1]:
            margins = scores - scorer.thresholds(scores, candidates.starts, budgets)[users]
        else:
            margins = scores - np.interp(np.log(request.budget), np.log(CALIBRATED_BUDGETS), tactic.thresholds)
        made = np.flatnonzero(candidates.draws < scorer.chances(margins))
        if request.max_edits is not None:
            made = made[np.lexsort((-scores[made], users[made]))]
            made = made[np.arange(len(made)) - np.searchsorted(users[made], users[made]) < request.max_edits]
        edits = Edits(users[made], candidates.items[made], np.zeros(len(made), np.uint8))
        added = np.flatnonzero(candidates.added[made])
        edits.levels[added] = self._likely_levels(batch, edits.users[added], edits.items[added])
        stuck = (np.bincount(users[np.isfinite(scores)], minlength=len(budgets)) == 0) | (request.max_edits == 0)
        return Outcome(edits, stuck * (len(knowledge.prior) - 1))

    def _likely_levels(self, batch: Batch, users: Array, items: Array) -> Array:
        """An added rating follows both its user's habits and its item's, so its level does not give it away."""
        usual = self.knowledge.usual_levels
        own = level_counts(owners(batch.levels), batch.levels.data, len(batch.keys), len(usual)) + usual
        draws = uniforms(batch.keys[users], LEVEL + batch.item_keys[items])
        return 1 + pick(own[users] * self.knowledge.habits[items], draws)


def allowed_scores(weights: Array, candidates: Candidates, request: Request, free: Array | None = None) -> Array:
    """Minus infinity for the edits that must not be made."""
    scores = scorer.score(weights, candidates.features, candidates.added)
    if free is not None:
        scores[~free[candidates.items]] = -np.inf
    sizes = candidates.sizes
    removable = np.maximum(sizes * MOST_REMOVED, request.budgets(sizes)) * request.modifies
    _spare_lowest(scores, candidates.starts, sizes, removable.astype(np.int64))
    return scores


@kernel
def _spare_lowest(scores: Array, starts: Array, sizes: Array, removable: Array) -> None:
    for user in range(len(sizes)):
        own = scores[starts[user] : starts[user] + sizes[user]]
        surplus = -removable[user]
        for entry in range(len(own)):
            own[entry] = own[entry] if removable[user] else -np.inf
            surplus += own[entry] > -np.inf
        for _ in range(surplus):
            lowest, where = np.inf, 0
            for entry in range(len(own)):
                if -np.inf < own[entry] < lowest:
                    lowest, where = own[entry], entry
            own[where] = -np.inf
