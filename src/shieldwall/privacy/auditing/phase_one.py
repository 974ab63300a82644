"""JSMA and FGSM in PANDA's place. Neither knows of policies."""

import numpy as np

from shieldwall.privacy.attriguard import AttriGuard
from shieldwall.privacy.attriguard.panda import UNREACHABLE, Rules
from shieldwall.privacy.batch import Batch, Edits
from shieldwall.privacy.classifiers.features import scaled, with_values
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request


def jsma_costs(guard: AttriGuard, batch: Batch) -> tuple[list[Rules], Array]:
    """The rules and costs of only raising entries, and of only dropping them."""
    rules = guard.rules(batch, Request())._replace(weighs=False)
    both = [rules._replace(drops=False), rules._replace(raises=False)]
    return both, np.stack([guard.costs(batch, each) for each in both])


def cheapest(costs: Array) -> Array:
    return np.ma.masked_equal(costs, UNREACHABLE).min(0).filled(UNREACHABLE)


def jsma(guard: AttriGuard, budget: float, users: Population, rng: np.random.Generator) -> Edits:
    batch = Batch.for_trial(users.levels, rng)
    (raising, dropping), costs = jsma_costs(guard, batch)
    best = cheapest(costs)
    targets, raises = guard.targets(batch, Request(budget=budget), best), costs[0] == best
    parts = guard.edits(batch, raising, best * raises, targets), guard.edits(batch, dropping, best * ~raises, targets)
    return Edits(*map(np.concatenate, zip(*parts, strict=True)))


def fgsm_costs(guard: AttriGuard, batch: Batch) -> tuple[Array, Array]:
    """Users x values: the fewest levels by which every entry must follow its gradient's sign, and the edits."""
    weights, levels, top = guard.defender.direct.weights, batch.levels, guard.top
    logits = guard.defender(scaled(levels, top))
    strides = np.zeros(logits.shape, int)
    costs = np.where(logits.argmax(1)[:, None] == np.arange(logits.shape[1]), 0, UNREACHABLE)
    for target, signs in enumerate(np.sign(weights.T).astype(int)):
        for stride in range(1, top + 1):
            if not (open_ := costs[:, target] < 0).any():
                break
            # Every item as if unrated, and then a correction for those that are rated.
            added, old = stride * (signs > 0), levels.data.astype(int)
            moves = (old + stride * signs[levels.indices]).clip(0, top) - old
            moved = logits + (added @ weights + with_values(levels, moves - added[levels.indices]) @ weights) / top
            edits = (signs > 0).sum() + with_values(levels, 1.0 * (moves != 0) - (signs > 0)[levels.indices]).sum(1)
            won = open_ & (moved.argmax(1) == target)
            strides[won, target], costs[won, target] = stride, edits[won]
    return strides, costs


def fgsm(guard: AttriGuard, budget: float, users: Population, rng: np.random.Generator) -> Edits:
    batch = Batch.for_trial(users.levels, rng)
    strides, costs = fgsm_costs(guard, batch)
    targets = guard.targets(batch, Request(budget=budget), costs)
    strides = strides[np.arange(len(users)), targets]
    edited = np.flatnonzero(strides)
    old, signs = users.levels[edited].toarray(), np.sign(guard.defender.direct.weights.T)[targets[edited]]
    new = (old + strides[edited, None] * signs).clip(0, guard.top)
    rows, items = np.nonzero(new != old)
    return Edits(edited[rows], items, new[rows, items])
