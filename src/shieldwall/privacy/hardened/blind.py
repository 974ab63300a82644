"""Edits that owe nothing to anyone's attribute, for the part of a budget that knowledge may not guide.

Guided edits display the guard's tallies, and those remember the values of the users that they were counted on. Where
the tallies are mostly that memory, many guided edits would reveal more about those users than their ratings did.
"""

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.batch import Batch
from shieldwall.privacy.classifiers.features import one_hot, owners, places
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.draws import BLIND, uniforms
from shieldwall.privacy.ratings import Array

# Guided edits a user where the tallies tell as much about strangers as they remember of their own users.
GUIDED_EDITS = 30
# An empty profile reveals nothing, but is of no use to its owner.
MOST_REMOVED = 0.75


def guided_budget(levels: csr_array, labels: Array, classes: int) -> float:
    tallies, truth = Tallies.of(levels, labels, classes), one_hot(labels, classes)
    unseen, truth = tallies.evidence(levels, labels), truth - truth.mean(0)
    learned = ((unseen - unseen.mean(0)) * truth).sum(1)
    remembered = ((tallies.evidence(levels) - unseen) * truth).sum(1).mean()
    surely_learned = learned.mean() - learned.std() / len(labels) ** 0.5
    return float(max(0, GUIDED_EDITS * surely_learned / max(remembered, 1e-9)))


def removals(batch: Batch, budgets: Array) -> tuple[Array, Array]:
    """Users and items, at random."""
    users, items = owners(batch.levels), batch.levels.indices
    chances = (budgets / batch.sizes).clip(max=MOST_REMOVED)[users] * batch.free[items]
    made = uniforms(batch.keys[users], BLIND + batch.item_keys[items]) < chances
    return users[made], items[made]


def additions(batch: Batch, budgets: Array, raters: Array) -> tuple[Array, Array]:
    """Users and items, by popularity. One that its user already has is not replaced."""
    counts = (budgets + uniforms(batch.keys, np.full(len(budgets), BLIND))).astype(int).clip(max=len(raters))
    users, cumulative = np.repeat(np.arange(len(counts)), counts), (raters * batch.free[: len(raters)]).cumsum()
    if not (len(users) and cumulative[-1]):
        return users[:0], users[:0]
    turns = (places(users) + 1).astype(np.uint64)
    items = np.searchsorted(cumulative, uniforms(batch.keys[users], BLIND + turns) * cumulative[-1], side="right")
    new = batch.levels[users, items] == 0
    return users[new], items[new]
