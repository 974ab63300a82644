"""Users x items matrices, sparse or dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, issparse

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.tables.cells import row_numbers
from shieldwall.privacy.tables.scales import TOLERANCE, Scale, to_levels
from shieldwall.privacy.tables.sheets import check_count
from shieldwall.privacy.tables.source import Source
from shieldwall.privacy.tables.summary import summarize
from shieldwall.privacy.tables.wording import listed

MAX_SIDE = 50_000_000


@dataclass(frozen=True)
class MatrixSource(Source):
    kind: Any = csr_array
    dtype: Any = np.float64
    unrated: float = 0

    def like(self, protected: Ratings, keys: Array) -> Any:
        values = np.array([0, *protected.scale])
        exact = np.allclose(values.astype(self.dtype), values, 0, TOLERANCE)
        values = values.astype(self.dtype if exact else np.float64)
        levels = protected.levels
        columns = self._columns(protected)
        shape = (len(protected), int(columns.max(initial=-1)) + 1)
        matrix = csr_array((levels.data.copy(), columns[levels.indices], levels.indptr.copy()), shape)
        if self.kind is np.ndarray:
            values[0] = self.unrated
            return values[matrix.toarray()]
        matrix.sort_indices()
        matrix.data = values[matrix.data]
        return self.kind(matrix)

    def _columns(self, protected: Ratings) -> Array:
        """An item's id is its column, so a guard that knows more items widens the matrix."""
        own = len(self.ratings.items)
        extra = protected.items[own:].to_pylist()
        if strange := [item for item in extra if not item.isdecimal() or not own <= int(item) < MAX_SIDE]:
            raise InputError(
                f"The guard's items, such as {listed(strange, 3)}, are not columns of a matrix. "
                "Give the ratings as a table with the same item ids."
            )
        return np.concatenate([np.arange(own), np.array([int(item) for item in extra], int)]).astype(np.int32)


def read_matrix(source: Any, given: Scale | None) -> Source:
    if source.ndim != 2 or source.dtype.kind not in "biuf":
        raise InputError(
            f"Expected a users x items matrix of numbers, not an array of {source.dtype} with shape {source.shape}."
        )
    if max(source.shape) > MAX_SIDE:
        raise InputError(f"A matrix has at most {MAX_SIDE:,} rows and columns, not {source.shape}. Renumber the ids.")
    if given and 0 in given:
        raise InputError("In a matrix 0 means unrated, but this scale has the rating 0. Give the ratings as a table.")
    if issparse(source):
        check_count(source.nnz, "The matrix")
        matrix, unrated = _without_repeats(source), 0.0
    else:
        cells = np.ma.filled(source, 0)
        blank = cells != cells
        rows, columns = np.nonzero((cells != 0) & ~blank)
        matrix = csr_array((np.asarray(cells)[rows, columns].astype(np.float64), (rows, columns)), cells.shape)
        unrated = np.nan if blank.any() else 0.0
    encoded = pa.array(matrix.data.astype(np.float64, copy=False)).dictionary_encode()
    values, codes = encoded.dictionary.to_numpy().copy(), encoded.indices.to_numpy()
    values[values == 0] = np.nan

    def fault(marked: Array, problem: str) -> InputError:
        at = marked[codes].argmax()
        row = np.searchsorted(matrix.indptr, at, "right") - 1
        return InputError(f"The matrix at [{row}, {matrix.indices[at]}]: the rating {values[codes[at]]:g} {problem}")

    if np.isinf(values).any():
        raise fault(np.isinf(values), "is not finite. Correct or remove it.")
    scale, level_of = to_levels(values, np.bincount(codes, minlength=len(values)), given, fault)
    # scikit-learn's trees take only 32-bit indices, which the limits leave room for.
    levels = csr_array((level_of[codes], matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape)
    levels.eliminate_zeros()
    ratings = Ratings(levels, scale, row_numbers(matrix.shape[1]))
    understood = ["Read a matrix with a row for each user; 0 and NaN mean unrated.", *summarize(ratings, given)]
    kind = type(source) if issparse(source) else np.ndarray
    return MatrixSource(ratings, understood, kind=kind, dtype=source.dtype, unrated=unrated)


def _without_repeats(source: Any) -> csr_array:
    """SciPy would add up entries that share a place, and two ratings of 2 are not one of 4."""
    if source.format == "csr" and source.has_canonical_format:
        return source
    entries = source.tocoo()
    matrix = csr_array((entries.data, entries.coords), entries.shape)
    if matrix.nnz < entries.nnz:
        places, counts = np.unique(entries.row.astype(np.int64) * entries.shape[1] + entries.col, return_counts=True)
        row, column = divmod(places[counts.argmax()], entries.shape[1])
        raise InputError(
            f"The matrix has several entries at [{row}, {column}]. Keep one, or call sum_duplicates() to add them up."
        )
    return matrix
