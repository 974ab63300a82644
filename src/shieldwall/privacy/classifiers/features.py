"""Views of a users x items matrix of levels."""

import numpy as np
from scipy.sparse import csr_array, hstack

from shieldwall.privacy.ratings import Array


def with_values(matrix: csr_array, values: Array) -> csr_array:
    return csr_array((values.astype(np.float32, copy=False), matrix.indices, matrix.indptr), matrix.shape)


def owners(matrix: csr_array) -> Array:
    """The row of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def places(users: Array) -> Array:
    """Each entry's place among its user's, from 0. `users` is sorted."""
    return np.arange(len(users)) - np.searchsorted(users, users)


def keeping(matrix: csr_array, kept: Array) -> csr_array:
    """`kept` has a flag for each stored value."""
    starts = np.append(0, kept.cumsum())[matrix.indptr].astype(matrix.indptr.dtype)
    return csr_array((matrix.data[kept], matrix.indices[kept], starts), matrix.shape)


def level_counts(groups: Array, levels: Array, size: int, top: int) -> Array:
    """Groups x levels, from each rating's group (its user or item) and level."""
    return np.bincount(groups.astype(np.int64) * top + levels - 1, minlength=size * top).reshape(size, top)


def scaled(levels: csr_array, top: int) -> csr_array:
    """In [0, 1], as the paper has them: five stars are 1, and one star is 0.2."""
    return with_values(levels, levels.data / np.float32(top))


def rated(levels: csr_array) -> csr_array:
    return with_values(levels, np.ones(levels.nnz, np.float32))


def unit_rows(matrix: csr_array) -> csr_array:
    values, rows = matrix.data.astype(np.float32), owners(matrix)
    return with_values(matrix, values / np.sqrt(np.bincount(rows, values**2))[rows])


def log_size(levels: csr_array) -> Array:
    """A column that is near 0 for a usual profile."""
    return np.log1p(np.diff(levels.indptr))[:, None] - 3


def with_size(features: csr_array, levels: csr_array) -> csr_array:
    return hstack([features, csr_array(log_size(levels), dtype=np.float32)], format="csr")


def one_hot(labels: Array, classes: int) -> Array:
    return np.eye(classes, dtype=np.float32)[labels]


def first_columns(matrix: csr_array, count: int) -> csr_array:
    return matrix if matrix.shape[1] == count else matrix[:, :count]
