"""What a mechanism is given, and what it gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.ratings import Array


@dataclass(frozen=True)
class Batch:
    levels: csr_array
    """Users x items, with sorted indices. The guard's items come first, then those it does not know."""
    names: Array
    """One for each user, the same under any guard."""
    keys: Array
    """The same, scrambled with the secret."""
    item_keys: Array
    free: Array
    """For each item, whether it may be edited."""

    @classmethod
    def for_trial(cls, levels: csr_array, rng: np.random.Generator) -> Self:
        """With seeded keys, for records that are never published."""
        keys, item_keys = (rng.integers(2**64, size=count, dtype=np.uint64) for count in levels.shape)
        return cls(levels, keys, keys, item_keys, np.ones(len(item_keys), bool))

    def __getitem__(self, users: Array) -> Self:
        return replace(self, levels=self.levels[users], names=self.names[users], keys=self.keys[users])

    @property
    def sizes(self) -> Array:
        return np.diff(self.levels.indptr)


class Edits(NamedTuple):
    users: Array
    items: Array
    levels: Array
    """The new level, or 0 for a removal."""

    def applied_to(self, levels: csr_array) -> csr_array:
        # An edit rides above the old level in one number, so that a sparse sum pairs them.
        marks = (self.levels.astype(np.int16) + 1) << 8
        both = levels + csr_array((marks, (self.users.astype(np.int32), self.items.astype(np.int32))), levels.shape)
        both.data = np.where(both.data > 255, (both.data >> 8) - 1, both.data).astype(np.uint8)
        both.eliminate_zeros()
        return both


class Outcome(NamedTuple):
    edits: Edits
    unreachable: Array
    """For each user, how many of the attribute's values no allowed edits could make them pass for."""

    @classmethod
    def gathered(cls, parts: Iterable[tuple[Array, "Outcome"]], users: int) -> Self:
        """From those of some of the users, each with their positions."""
        edits, unreachable = [np.empty((3, 0), np.int64)], np.zeros(users, np.int16)
        for rows, (own, counts) in parts:
            unreachable[rows] = counts
            edits.append(np.stack([rows[own.users], own.items, own.levels]))
        return cls(Edits(*np.hstack(edits)), unreachable)
