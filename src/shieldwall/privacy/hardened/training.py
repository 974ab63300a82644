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
from shieldwall.privacy.hardened import scorer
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
CALIBRATION_FOLDS = 10
# The final knowledge is a little surer than that of the folds, and so makes a few more edits.
RESERVE = 0.06
# Edits this sure teach nothing.
SETTLED = 2e-3


class Strangers(NamedTuple):
    """Users, with knowledge that they had no part in."""

    knowledge: Knowledge
    levels: csr_array
    labels: Array
    beliefs: Array

    def candidates(self, request: Request, limit: float, rng: np.random.Generator) -> Candidates:
        batch = Batch.for_trial(self.levels, rng)
        return Candidates.of(self.knowledge, batch, self.beliefs, request.budgets(batch.sizes), request.adds, limit)


def fit_hardened(
    levels: csr_array,
    items: int,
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
    known = workers.submit(Knowledge.fit, levels, items, labels, classes, top)
    if not policies:
        return Hardened(known.result(), {}, max(budgets))
    rng, count = np.random.default_rng(seed), len(labels)

    def strangers(held: Array, ratings: int) -> Strangers:
        knowledge, rows = Knowledge.fit(levels[~held], items, labels[~held], classes, top), np.flatnonzero(held)
        rows = rows[: 1 + np.searchsorted(np.diff(levels.indptr)[rows].cumsum(), ratings)]
        advance(0.3 / (len(halves) + len(folds)))
        return Strangers(knowledge, levels[rows], labels[rows], knowledge.beliefs(levels[rows]))

    splits = [rng.permutation(count) % 2 == 0 for _ in range(np.clip(SPLIT_USERS // count, 2, MAX_SPLITS))]
    halves = [*splits, *(~split for split in splits)]
    # Thresholds depend on how much is known, so they are set with nearly all of it.
    folds = [np.arange(count) % CALIBRATION_FOLDS == fold for fold in range(min(count, CALIBRATION_FOLDS))]
    partners = workers.map(partial(strangers, ratings=ROUND_RATINGS), halves)
    samples = workers.map(partial(strangers, ratings=CALIBRATION_RATINGS // len(folds)), folds)
    train = partial(
        _tactic, list(partners), list(samples), budgets, seed, lambda: advance(0.7 / len(policies) / ROUNDS)
    )
    return Hardened(known.result(), dict(zip(policies, workers.map(train, policies), strict=True)), max(budgets))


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
        partner = partners[rng.integers(len(partners))]
        candidates = partner.candidates(request, max(budgets), rng)
        direction = _improvement(optimizer.weights, partner, candidates, request, attackers[step % len(budgets)])
        # Every budget gets an equal say.
        direction /= np.linalg.norm(direction) + 1e-12
        optimizer.ascend(direction, RATE * min(1, step / WARM_UP) * (1 - step / ROUNDS))
        tick()
    requests = (Request(budget=budget, policy=policy) for budget in CALIBRATED_BUDGETS)
    found = [_calibrated(optimizer.weights, samples, request, max(budgets), rng) for request in requests]
    return Tactic(optimizer.weights, np.array(found))


def _improvement(
    weights: Array, partner: Strangers, candidates: Candidates, request: Request, attacker: Sparring
) -> Array:
    """The direction in which the retrained attacker does worse, for the same number of edits."""
    scores = allowed_scores(weights, candidates, request)
    chances = scorer.chances(scores - _threshold(scores, request, len(partner.labels)))
    present = (candidates.draws < chances) == candidates.added
    starts = np.append(0, present.cumsum())[candidates.starts]
    release = csr_array((np.ones(starts[-1], np.float32), candidates.items[present], starts), partner.levels.shape)
    slopes = chances * (1 - chances)
    open_ = np.flatnonzero(slopes > SETTLED)
    gains = attacker.gains(release, partner.labels, candidates.users[open_], candidates.items[open_], present[open_])
    worth, slopes = np.where(candidates.added[open_], -gains, gains), slopes[open_]
    # One edit more here is one fewer elsewhere, so only worth above the average counts.
    worth -= worth @ slopes / (slopes.sum() + 1e-12)
    return scorer.gradient(weights, candidates.features[open_], candidates.added[open_], worth * slopes)


def _calibrated(
    weights: Array, samples: Sequence[Strangers], request: Request, limit: float, rng: np.random.Generator
) -> float:
    # Offers grow with the budget, so a large one is set on fewer users.
    most = max(50, int(CALIBRATION_RATINGS / len(samples) / float(request.budget)))
    samples = [Strangers(known, *(part[:most] for part in parts)) for known, *parts in samples]  # type: ignore[index]
    scores = [allowed_scores(weights, sample.candidates(request, limit, rng), request) for sample in samples]
    return _threshold(np.concatenate(scores), request, (1 - RESERVE) * sum(len(each.labels) for each in samples))


def _threshold(scores: Array, request: Request, users: float) -> float:
    return scorer.thresholds(scores, np.array([0, len(scores)]), np.array([float(request.budget) * users]))[0]
