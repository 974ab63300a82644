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
from shieldwall.privacy.batch import Batch, Outcome
from shieldwall.privacy.draws import id_keys, names_of, secret_keys
from shieldwall.privacy.hardened import Hardened
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.request import Request

# Ratings and likely edits in one batch.
BATCH_ENTRIES = 500_000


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

    def unknown(self, ratings: Ratings) -> tuple[int, int]:
        """How many of the rated items the guard does not know, and how many ratings they have."""
        raters = np.bincount(ratings.levels.indices, minlength=len(ratings.items))[self.known(ratings.items) < 0]
        return int(np.count_nonzero(raters)), int(raters.sum())

    def edit(self, ratings: Ratings, request: Request, secret: bytes, workers: Executor | None = None) -> Edited:
        mechanism: Callable[[Batch, Request], Outcome] = getattr(self, request.mechanism)
        # Mechanisms see the guard's items first and in its order, so that no result depends on the file's.
        given, inward = ratings.items.cast(pa.string()), self.known(ratings.items).astype(np.int32)
        unknown = np.flatnonzero(inward < 0)
        inward[unknown] = len(self.items) + np.arange(len(unknown))
        absent = np.setdiff1d(np.arange(len(self.items)), inward)
        outward = np.argsort(np.append(inward, absent))
        item_keys = np.append(self._item_keys, id_keys(given.take(unknown)))
        ids = pa.concat_arrays([self.items, given.take(unknown)])
        free = ~pc.is_in(ids, pa.array(request.locked, pa.string())).to_numpy(zero_copy_only=False)

        def run(span: tuple[int, int]) -> tuple[csr_array, Array, Array, Array]:
            part = ratings[np.arange(*span)]
            own, names = part.levels, names_of(part, item_keys[inward])
            own.resize(len(part), len(outward))
            levels = csr_array((own.data, inward[own.indices], own.indptr), own.shape).sorted_indices()
            batch = Batch(levels, names, secret_keys(names, secret), item_keys, free)
            # Someone who rated nothing reveals nothing, and is left so.
            active = np.flatnonzero(batch.sizes)
            done = [(active, mechanism(batch[active], request))] if len(active) else []
            edits, unreachable = Outcome.gathered(done, len(part))
            protected = edits._replace(items=outward[edits.items]).applied_to(own)
            return protected, batch.keys, np.bincount(edits.users, minlength=len(part)), unreachable

        levels, *columns = zip(*(workers.map if workers else map)(run, _spans(ratings, request)), strict=True)
        items = pa.concat_arrays([given, self.items.take(absent)])
        return Edited(replace(ratings, levels=vstack(levels, "csr"), items=items), *map(np.concatenate, columns))

    @cached_property
    def _item_keys(self) -> Array:
        return id_keys(self.items)


def _spans(ratings: Ratings, request: Request) -> list[tuple[int, int]]:
    ends = np.cumsum(ratings.sizes + 3 * request.budgets(ratings.sizes) + 1)
    cuts = np.searchsorted(ends, np.arange(BATCH_ENTRIES, ends[-1] if len(ends) else 0, BATCH_ENTRIES))
    return list(pairwise([0, *np.unique(cuts[cuts > 0]).tolist(), len(ratings)]))
