"""Phase I: few edits that make the defender give a chosen value.

PANDA takes the gradient g of the target's logit. The best raise has the largest (1 - x) g, and the best drop the
largest -x g. It applies the larger, all the way, until the target wins.

The gradient is never formed. Unrated items are visited in the order of a bound on their gradient, which ends the
visit early; for a linear defender the bound is exact, so the first free item is the best.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.attriguard.defender import Defender
from shieldwall.privacy.kernels import vectorized
from shieldwall.privacy.ratings import Array

MAX_STEPS = 100
UNREACHABLE = -1


class Model(NamedTuple):
    direct: Array
    bias: Array
    hidden: Array
    hidden_bias: Array
    output: Array
    """Classes x units."""
    slopes: Array
    """Classes x items: `direct`, transposed."""
    order: Array
    """Classes x items, by falling bound."""
    bounds: Array
    """In that order."""

    @classmethod
    def of(cls, defender: Defender) -> Self:
        direct, hidden, output = defender.direct, defender.hidden, np.ascontiguousarray(defender.output.T)
        slopes = np.ascontiguousarray(direct.weights.T)
        # The gradient is largest when just the units that help are active.
        helping = output.clip(0) @ hidden.weights.T.clip(0) + output.clip(max=0) @ hidden.weights.T.clip(max=0)
        bounds = slopes + helping * np.float32(1.0001)
        order = np.argsort(-bounds, axis=1, kind="stable").astype(np.int32)
        bounds = np.take_along_axis(bounds, order, 1)
        return cls(direct.weights, direct.bias, hidden.weights, hidden.bias, output, slopes, order, bounds)


class Rules(NamedTuple):
    free: Array
    modifies: bool
    adds: bool
    steps: int
    raises: bool = True
    drops: bool = True
    weighs: bool = True
    """Whether a gradient counts by how far its entry can move. JSMA's does not."""


class Room(NamedTuple):
    """Memory for one user's search. The first entries are the user's own; added items follow."""

    items: Array
    original: Array
    values: Array
    taken: Array
    start: Array
    """The unedited user's direct logits, then hidden activations."""
    state: Array
    logits: Array
    pull: Array
    """Each hidden unit's present weight in the target's logit."""

    @classmethod
    def of(cls, model: Model, entries: int) -> Self:
        classes, units = model.output.shape
        vectors = (np.zeros(size, np.float32) for size in (classes + units, classes + units, classes, units))
        values = np.empty((2, entries), np.float32)
        return cls(np.empty(entries, np.int64), values[0], values[1], np.zeros(len(model.direct), bool), *vectors)


def count_edits(model: Model, rules: Rules, profiles: csr_array) -> Array:
    """Users x classes: the edits that each value takes, or UNREACHABLE."""
    classes = len(model.bias)
    return _run(model, rules, profiles, np.tile(np.arange(classes), (profiles.shape[0], 1)), 0)[0]


def find_edits(model: Model, rules: Rules, profiles: csr_array, targets: Array, total: int) -> Array:
    """The `total` edits that reach each user's target: rows of users, items, and 1 for a raise or 0 for a drop."""
    return _run(model, rules, profiles, targets[:, None].copy(), total)[1]


def _run(model: Model, rules: Rules, profiles: csr_array, targets: Array, total: int) -> tuple[Array, Array]:
    room = Room.of(model, rules.steps + np.diff(profiles.indptr).max(initial=0))
    costs, edits = np.empty_like(targets), np.empty((3, total), np.int64)
    starts, items = profiles.indptr.astype(np.int64), profiles.indices.astype(np.int32, copy=False)
    _search_all(model, rules, room, starts, items, profiles.data, targets, costs, edits)
    return costs, edits


@vectorized
def _search_all(
    model: Model,
    rules: Rules,
    room: Room,
    starts: Array,
    items: Array,
    values: Array,
    targets: Array,
    costs: Array,
    edits: Array,
) -> None:
    classes, units = model.output.shape
    noted = 0
    for user in range(len(targets)):
        own = starts[user + 1] - starts[user]
        for index in range(classes + units):
            room.start[index] = model.bias[index] if index < classes else model.hidden_bias[index - classes]
        for entry in range(own):
            item, value = items[starts[user] + entry], values[starts[user] + entry]
            room.items[entry], room.original[entry], room.taken[item] = item, value, True
            for label in range(classes):
                room.start[label] += value * model.direct[item, label]
            for unit in range(units):
                room.start[classes + unit] += value * model.hidden[item, unit]
        for column in range(targets.shape[1]):
            won, size = _search(model, rules, room, own, targets[user, column])
            cost = 0
            for entry in range(size):
                room.taken[room.items[entry]] = entry < own
                if room.values[entry] != room.original[entry]:
                    cost += 1
                    if noted < edits.shape[1]:
                        edits[0, noted], edits[1, noted], edits[2, noted] = user, room.items[entry], room.values[entry]
                        noted += 1
            costs[user, column] = cost if won else UNREACHABLE
        for entry in range(own):
            room.taken[room.items[entry]] = False


@vectorized
def _search(model: Model, rules: Rules, room: Room, own: int, target: int) -> tuple[bool, int]:
    """Whether the target won, and how many of `room`'s entries are in use."""
    direct, _, hidden, _, output, slopes, order, bounds = model
    items, original, values, taken, start, state, logits, pull = room
    free, modifies, adds, steps, raises, drops, weighs = rules
    classes, units = output.shape
    for index in range(len(state)):
        state[index] = start[index]
    for entry in range(own):
        values[entry] = original[entry]
    size, first, won, stale = own, 0, False, True
    best_raise = best_drop = np.float32(0)
    to_raise = to_drop = -1
    for step in range(steps + 1):
        for label in range(classes):
            logit = state[label]
            for unit in range(units):
                logit += output[label, unit] * max(state[classes + unit], np.float32(0))
            logits[label] = logit
        ahead = 0
        for label in range(classes):
            ahead += (logits[label] > logits[target]) | ((logits[label] == logits[target]) & (label < target))
        won = ahead == 0
        if won or step == steps:
            break

        for unit in range(units):
            pull[unit] = output[target, unit] if state[classes + unit] > 0 else 0
        # A linear defender's gradient is fixed, so the best among the entries holds until one of them is edited.
        if stale or units:
            best_raise = best_drop = np.float32(0)
            for entry in range(0 if modifies else own, size):
                if free[items[entry]]:
                    gradient, value = slopes[target, items[entry]], values[entry]
                    for unit in range(units):
                        gradient += hidden[items[entry], unit] * pull[unit]
                    up = gradient * (1 - value if weighs else value < 1) * raises
                    down = -gradient * (value if weighs else value > 0) * drops
                    if up > best_raise:
                        best_raise, to_raise = np.float32(up), entry
                    if down > best_drop:
                        best_drop, to_drop = np.float32(down), entry
        best, to_add = best_raise, -1
        for rank in range(first, order.shape[1] if adds and raises else 0):
            item = order[target, rank]
            if bounds[target, rank] <= best or bounds[target, rank] < best_drop:
                break
            if taken[item] or not free[item]:
                first += rank == first
                continue
            gradient = slopes[target, item]
            for unit in range(units):
                gradient += hidden[item, unit] * pull[unit]
            if gradient > best:
                best, to_add = gradient, item
        if max(best, best_drop) <= 0:
            break

        entry = to_drop if best < best_drop else to_raise if to_add < 0 else size
        stale = entry < size
        if not stale:
            items[entry], original[entry], values[entry], taken[to_add] = to_add, 0, 0, True
            size += 1
        value = np.float32(best >= best_drop)
        change, values[entry], item = value - values[entry], value, items[entry]
        for label in range(classes):
            state[label] += change * direct[item, label]
        for unit in range(units):
            state[classes + unit] += change * hidden[item, unit]
    return won, size
