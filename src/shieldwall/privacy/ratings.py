"""Ratings and attributes as the mechanisms see them, whatever file or table they came from."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

Array: TypeAlias = np.ndarray[Any, Any]

MAX_LEVELS = 101


@dataclass(frozen=True)
class Ratings:
    levels: csr_array
    """Users x items, uint8, with sorted indices and no stored zeros. Level k stands for the rating `scale[k - 1]`."""
    scale: tuple[float, ...]
    """Every rating that may be given, rising. Likes have the one value 1."""
    items: pa.Array
    """Each column's id, as text."""
    users: pa.Array | None = None
    """Each row's id, as text. A bare matrix has none."""

    def __len__(self) -> int:
        return int(self.levels.shape[0])

    def __getitem__(self, rows: Array) -> Self:
        """The users at these positions."""
        return replace(self, levels=self.levels[rows], users=None if self.users is None else self.users.take(rows))

    @property
    def sizes(self) -> Array:
        return np.diff(self.levels.indptr)


@dataclass(frozen=True)
class Attribute:
    name: str
    values: tuple[str, ...]
    labels: Array
    """For each row of the ratings, an index into `values`, or -1 where the user disclosed none."""
