"""Fitting the scorers in rounds, each against an attacker retrained on the last release.

Knowledge comes from one half of the users and the other half is released, as strangers would be. Otherwise the
scorer would learn to hide the sampling noise of its own tallies.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.batch import Batch
from shieldwall.privacy.classifiers.features import first_columns, keeping
from shieldwall.privacy.hardened import scorer
from shieldwall.privacy.hardened.blind import guided_budget
from shieldwall.privacy.hardened.candidates import Candidates
from shieldwall.privacy.hardened.knowledge import Knowledge
from shieldwall.privacy.hardened.mechanism import CALIBRATED_BUDGETS, Hardened, Tactic, allowed_scores
from shieldwall.privacy.hardened.sparring import Adam, Sparring
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import PolicyName, Request

ROUNDS, RATE, WARM_UP = 240, 0.03, 10
# Ratings released in one round, and used to set the thresholds.
ROUND_RATINGS, CALIBRATION_RATINGS = 100_000, 150_000
# Few users are halved in more ways, so that the scorer cannot learn one split by heart.
SPLIT_USERS, MAX_SPLITS = 3000, 6
# The difference between two folds' knowledge describes their users, so no fold is small.
MAX_FOLDS, FOLD_USERS = 8, 50
# The scorer spends a little more on strangers than on the users it was trained on, who also set its thresholds.
RESERVE = 0.03
# Edits this sure teach nothing.
SETTLED = 2e-3


class Strangers(NamedTuple):
    """Users, with knowledge that they had no part in."""

    knowledge: Knowledge
    levels: csr_array
    labels: Array
    beliefs: Array

    def first(self, count: int) -> "Strangers":
        return Strangers(self.knowledge, self.levels[:count], self.labels[:count], self.beliefs[:count])

    def candidates(self, request: Request, rng: np.random.Generator) -> Candidates:
        batch = Batch.for_trial(self.levels, rng)
        return Candidates.of(self.knowledge, batch, self.beliefs, request.budgets(batch.sizes), request.adds)


def fit_hardened(
    levels: csr_array,
    items: int,
    names: Array,
    labels: Array,
    classes: int,
    top: int,
    policies: Sequence[PolicyName],
    budgets: Sequence[float],
    seed: int,
    workers: Executor,
    advance: Callable[[float], object],
) -> Hardened:
    """Only the first `items` columns become known. `advance` is told each piece's share of the work."""
    if not policies:
        return Hardened([], {}, 0)
    rng, count = np.random.default_rng(seed), len(labels)
    guided = min(guided_budget(first_columns(levels, items), labels, classes), max(budgets))
    budgets = [*(budget for budget in budgets if budget < 0.7 * guided), max(1, guided)]

    def strangers(held: Array, ratings: int) -> Strangers:
        knowledge, rows = Knowledge.fit(levels[~held], items, labels[~held], classes, top), np.flatnonzero(held)
        rows = rows[: 1 + np.searchsorted(np.diff(levels.indptr)[rows].cumsum(), ratings)]
        advance(0.3 / (len(halves) + len(folds)))
        return Strangers(knowledge, levels[rows], labels[rows], knowledge.beliefs(levels[rows]))

    splits = [rng.permutation(count) % 2 == 0 for _ in range(np.clip(SPLIT_USERS // count, 2, MAX_SPLITS))]
    halves = [*splits, *(~split for split in splits)]
    parts = int(np.clip(count // FOLD_USERS, 2, MAX_FOLDS))
    folds = [names % parts == fold for fold in range(parts)]
    partners = workers.map(partial(strangers, ratings=ROUND_RATINGS), halves)
    samples = list(workers.map(partial(strangers, ratings=CALIBRATION_RATINGS // parts), folds))
    train = partial(_tactic, list(partners), samples, budgets, seed, lambda: advance(0.7 / len(policies) / ROUNDS))
    tactics: dict[str, Tactic] = dict(zip(policies, workers.map(train, policies), strict=True))
    return Hardened([each.knowledge for each in samples], tactics, guided)


def _tactic(
    partners: Sequence[Strangers],
    samples: Sequence[Strangers],
    budgets: Sequence[float],
    seed: int,
    tick: Callable[[], object],
    policy: PolicyName,
) -> Tactic:
    rng = np.random.default_rng(seed)
    optimizer = Adam(scorer.initial_weights(rng))
    attackers = [Sparring(partners[0].knowledge.prior, partners[0].levels.nnz) for _ in budgets]
    for step in range(ROUNDS):
        request = Request(budget=budgets[step % len(budgets)], policy=policy)
        partner = partners[int(rng.integers(len(partners)))]
        candidates = partner.candidates(request, rng)
        direction = _improvement(optimizer.weights, partner, candidates, request, attackers[step % len(budgets)])
        # Every budget gets an equal say.
        direction /= np.linalg.norm(direction) + 1e-12
        optimizer.ascend(direction, RATE * min(1, step / WARM_UP) * (1 - step / ROUNDS))
        tick()
    requests = (Request(budget=budget, policy=policy) for budget in CALIBRATED_BUDGETS if budget < 1.5 * max(budgets))
    found = [_calibrated(optimizer.weights, samples, request, rng) for request in requests]
    return Tactic(optimizer.weights, np.pad(found, (0, len(CALIBRATED_BUDGETS) - len(found)), "edge"))


def _improvement(
    weights: Array, partner: Strangers, candidates: Candidates, request: Request, attacker: Sparring
) -> Array:
    """The direction in which the retrained attacker does worse, for the same number of edits."""
    scores = _scores(weights, candidates, request)
    chances = scorer.chances(scores - _threshold(scores, request, len(partner.labels)))
    present = (candidates.draws < chances) == candidates.added
    offered = csr_array((np.ones(len(present), np.float32), candidates.items, candidates.starts), partner.levels.shape)
    release = keeping(offered, present)
    slopes = chances * (1 - chances)
    open_ = np.flatnonzero(slopes > SETTLED)
    gains = attacker.gains(release, partner.labels, candidates.users[open_], candidates.items[open_], present[open_])
    worth, slopes = np.where(candidates.added[open_], -gains, gains), slopes[open_]
    # One edit more here is one fewer elsewhere, so only worth above the average counts.
    worth -= worth @ slopes / (slopes.sum() + 1e-12)
    return scorer.gradient(weights, candidates.features[open_], candidates.added[open_], worth * slopes)


def _calibrated(weights: Array, samples: Sequence[Strangers], request: Request, rng: np.random.Generator) -> float:
    # Offers grow with the budget, so a large one is set on fewer users.
    most = max(50, int(CALIBRATION_RATINGS / len(samples) / float(request.budget)))
    samples = [each.first(most) for each in samples if len(each.labels)]
    scores = [_scores(weights, sample.candidates(request, rng), request) for sample in samples]
    return _threshold(np.concatenate(scores), request, (1 - RESERVE) * sum(len(each.labels) for each in samples))


def _scores(weights: Array, candidates: Candidates, request: Request) -> Array:
    return allowed_scores(weights, candidates, request.budgets(candidates.sizes), request)


def _threshold(scores: Array, request: Request, users: float) -> float:
    return scorer.thresholds(scores, np.array([0, len(scores)]), np.array([float(request.budget) * users]))[0]
