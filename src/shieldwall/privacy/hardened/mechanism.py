"""Turning scores into edits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shieldwall.privacy.batch import Batch, Edits, Outcome
from shieldwall.privacy.classifiers.features import level_counts, owners, places
from shieldwall.privacy.draws import LEVEL, pick, uniforms
from shieldwall.privacy.hardened import blind, scorer
from shieldwall.privacy.hardened.candidates import Candidates
from shieldwall.privacy.hardened.knowledge import Knowledge
from shieldwall.privacy.kernels import kernel
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request

CALIBRATED_BUDGETS = 2 ** np.arange(-3, 7.25, 0.5)


@dataclass(frozen=True)
class Tactic:
    """How one policy spends a budget."""

    weights: Array
    thresholds: Array
    """For each of CALIBRATED_BUDGETS. Being fixed, they make a user's edits independent of the rest of the file."""


@dataclass(frozen=True)
class Hardened:
    folds: Sequence[Knowledge]
    """Number k is for the users whose name leaves k, and has learned nothing from them. Knowledge that remembered a
    user's true value would show it in the edits."""
    tactics: Mapping[str, Tactic]
    guided_budget: float
    """The rest of a larger budget goes to blind edits."""

    def __call__(self, batch: Batch, request: Request) -> Outcome:
        folds = batch.names % len(self.folds)
        groups = ((self.folds[fold], np.flatnonzero(folds == fold)) for fold in np.unique(folds))
        return Outcome.gathered(((rows, self._edit(known, batch[rows], request)) for known, rows in groups), len(folds))

    def _edit(self, knowledge: Knowledge, batch: Batch, request: Request) -> Outcome:
        users, items, added, stuck = self._guided(knowledge, batch, request)
        if (rest := (request.budgets(batch.sizes) - self.guided_budget).clip(0)).any():
            raters = knowledge.classifier.tallies.raters.astype(float)
            more = blind.removals(batch, rest) if request.modifies else blind.additions(batch, rest, raters)
            users, items = np.append(users, more[0]), np.append(items, more[1])
            added = np.append(added, np.full(len(more[0]), not request.modifies))
            first = np.sort(np.unique(users * len(batch.free) + items, return_index=True)[1])
            users, items, added = users[first], items[first], added[first]
        if request.max_edits is not None:
            order = np.argsort(users, kind="stable")
            kept = order[places(users[order]) < request.max_edits]
            users, items, added = users[kept], items[kept], added[kept]
        levels = np.zeros(len(users), np.uint8)
        levels[added] = _likely_levels(knowledge, batch, users[added], items[added])
        return Outcome(Edits(users, items, levels), (stuck | (request.max_edits == 0)) * (len(knowledge.prior) - 1))

    def _guided(self, knowledge: Knowledge, batch: Batch, request: Request) -> tuple[Array, Array, Array, Array]:
        """The edits' users, items and whether they add, under a cap the best first. Then which users have none open."""
        tactic, budgets = self.tactics[request.policy], request.budgets(batch.sizes).clip(max=self.guided_budget)
        candidates = Candidates.of(knowledge, batch, knowledge.beliefs(batch.levels), budgets, request.adds)
        users, scores = candidates.users, allowed_scores(tactic.weights, candidates, budgets, request, batch.free)
        if isinstance(request.budget, str) or budgets[0] < CALIBRATED_BUDGETS[0]:
            margins = scores - scorer.thresholds(scores, candidates.starts, budgets)[users]
        else:
            margins = scores - np.interp(np.log(budgets[0]), np.log(CALIBRATED_BUDGETS), tactic.thresholds)
        made = np.flatnonzero(candidates.draws < scorer.chances(margins))
        if request.max_edits is not None:
            made = made[np.argsort(-scores[made], kind="stable")]
        stuck = np.bincount(users[np.isfinite(scores)], minlength=len(budgets)) == 0
        return users[made], candidates.items[made], candidates.added[made], stuck


def _likely_levels(knowledge: Knowledge, batch: Batch, users: Array, items: Array) -> Array:
    """An added rating follows both its user's habits and its item's, so its level does not give it away."""
    usual = knowledge.usual_levels
    own = level_counts(owners(batch.levels), batch.levels.data, len(batch.keys), len(usual)) + usual
    draws = uniforms(batch.keys[users], LEVEL + batch.item_keys[items])
    return 1 + pick(own[users] * knowledge.habits[items], draws)


def allowed_scores(
    weights: Array, candidates: Candidates, budgets: Array, request: Request, free: Array | None = None
) -> Array:
    """Minus infinity for the edits that must not be made."""
    scores = scorer.score(weights, candidates.features, candidates.added)
    if free is not None:
        scores[~free[candidates.items]] = -np.inf
    sizes = candidates.sizes
    removable = np.maximum(sizes * blind.MOST_REMOVED, budgets) * request.modifies
    _spare_lowest(scores, candidates.starts, sizes, removable.astype(np.int64))
    return scores


@kernel
def _spare_lowest(scores: Array, starts: Array, sizes: Array, removable: Array) -> None:
    for user in range(len(sizes)):
        own = scores[starts[user] : starts[user] + sizes[user]]
        if not removable[user]:
            own.fill(-np.inf)
        elif removable[user] < len(own):
            for entry in np.argsort(own)[: len(own) - removable[user]]:
                own[entry] = -np.inf
