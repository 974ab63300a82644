"""Running a mechanism over ratings whose items need not be the guard's."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from shieldwall.privacy.attriguard import AttriGuard
from shieldwall.privacy.batch import Batch, Edits, Outcome
from shieldwall.privacy.draws import keys_of, record_keys
from shieldwall.privacy.hardened import Hardened
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.request import Request

# Ratings and likely edits in one batch.
BATCH_ENTRIES = 200_000


class Edited(NamedTuple):
    ratings: Ratings
    """Its items are those given, then the guard's others."""
    keys: Array
    edits: Array
    """How many each user got."""
    unreachable: Array


@dataclass(frozen=True)
class Editor:
    items: pa.Array
    hardened: Hardened
    attriguard: AttriGuard

    def known(self, items: pa.Array) -> Array:
        """Each item's position among the guard's, or -1."""
        return pc.index_in(items.cast(pa.string()), self.items).fill_null(-1).to_numpy()

    def edit(self, ratings: Ratings, request: Request, secret: bytes, workers: Executor | None = None) -> Edited:
        mechanism: Callable[[Batch, Request], Outcome] = getattr(self, request.mechanism)
        # Mechanisms see the guard's items first and in its order, so that no result depends on the file's.
        given, inward = ratings.items.cast(pa.string()), self.known(ratings.items).astype(np.int32)
        unknown = np.flatnonzero(inward < 0)
        inward[unknown] = len(self.items) + np.arange(len(unknown))
        absent = np.setdiff1d(np.arange(len(self.items)), inward)
        outward = np.argsort(np.append(inward, absent))
        item_keys = np.append(self._item_keys, keys_of(_encoded(given.take(unknown))))
        names = pa.concat_arrays([self.items, given.take(unknown)])
        free = ~pc.is_in(names, pa.array(request.locked, pa.string())).to_numpy(zero_copy_only=False)

        def run(span: tuple[int, int]) -> tuple[csr_array, Array, Array, Array]:
            own = ratings.levels[span[0] : span[1]]
            own.resize(own.shape[0], len(outward))
            levels = csr_array((own.data.copy(), inward[own.indices], own.indptr), own.shape)
            levels.sort_indices()
            if ratings.users is None:
                keys = record_keys(levels, item_keys, secret)
            else:
                keys = keys_of(_encoded(ratings.users[span[0] : span[1]]), secret)
            # Someone who rated nothing reveals nothing, and is left so.
            active = np.flatnonzero(np.diff(levels.indptr))
            unreachable, edits = np.zeros(len(keys), np.int16), Edits(*np.empty((3, 0), np.int64))
            if len(active):
                edits, unreachable[active] = mechanism(Batch(levels[active], keys[active], item_keys, free), request)
            edits = Edits(active[edits.users], outward[edits.items], edits.levels)
            return edits.applied_to(own), keys, np.bincount(edits.users, minlength=len(keys)), unreachable

        levels, *columns = zip(*(workers.map if workers else map)(run, _spans(ratings, request)), strict=True)
        items = pa.concat_arrays([given, self.items.take(absent)])
        return Edited(replace(ratings, levels=vstack(levels, "csr"), items=items), *map(np.concatenate, columns))

    @cached_property
    def _item_keys(self) -> Array:
        return keys_of(_encoded(self.items))


def _encoded(ids: pa.Array) -> list[bytes]:
    return ids.cast(pa.binary()).to_pylist()


def _spans(ratings: Ratings, request: Request) -> list[tuple[int, int]]:
    ends = np.cumsum(ratings.sizes + 3 * request.budgets(ratings.sizes) + 1)
    cuts = np.searchsorted(ends, np.arange(BATCH_ENTRIES, ends[-1] if len(ends) else 0, BATCH_ENTRIES))
    return list(pairwise([0, *np.unique(cuts[cuts > 0]).tolist(), len(ratings)]))
