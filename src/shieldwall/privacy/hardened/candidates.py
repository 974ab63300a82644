"""The edits that are open to each user, and what the scorer is told about each."""

from typing import NamedTuple, Self

import numpy as np

from shieldwall.privacy.batch import Batch
from shieldwall.privacy.classifiers.network import dot
from shieldwall.privacy.draws import EDIT, OFFER, pick_targets, uniform
from shieldwall.privacy.hardened.knowledge import Knowledge, Tables
from shieldwall.privacy.kernels import vectorized
from shieldwall.privacy.ratings import Array

FEATURES = 14
OFFERS_AN_EDIT, SPARE_OFFERS = 3, 2
# The budget that the scorer knows as 0.
USUAL_BUDGET = 4


class Candidates(NamedTuple):
    starts: Array
    sizes: Array
    """Each user's own ratings, which come before the items on offer."""
    items: Array
    added: Array
    """Whether the edit would add the item, not remove it."""
    features: Array
    draws: Array
    """The edit is made if its chance is above this."""

    @classmethod
    def of(cls, knowledge: Knowledge, batch: Batch, beliefs: Array, budgets: Array, adds: bool) -> Self:
        decoys = pick_targets(knowledge.prior, batch.keys)
        offers = np.ceil(OFFERS_AN_EDIT * budgets + SPARE_OFFERS).astype(np.int64) * adds
        sizes = np.log1p(batch.sizes) - 3 - knowledge.usual_size
        context = np.c_[sizes, beliefs.max(1), np.log(budgets.clip(1) / USUAL_BUDGET) / 2].astype(np.float32)
        profiles = batch.levels.indptr.astype(np.int64), batch.levels.indices.astype(np.int32, copy=False)
        offers, beliefs = offers.clip(max=len(knowledge.clustered)), beliefs.astype(np.float32)
        room = batch.levels.nnz + offers.sum()
        starts, items, added = np.zeros(len(offers) + 1, np.int64), np.empty(room, np.int32), np.zeros(room, bool)
        found = cls(
            starts, batch.sizes.astype(np.int64), items, added, np.empty((room, FEATURES), np.float32), np.empty(room)
        )
        keys, holders = (batch.keys, batch.item_keys), np.full(len(batch.item_keys), -1)
        _gather(found, knowledge.tables, *profiles, *keys, beliefs, decoys, offers, context, holders)
        return cls(*found[:2], *(part[: starts[-1]] for part in found[2:]))

    @property
    def users(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


@vectorized
def _gather(
    found: Candidates,
    tables: Tables,
    profile_starts: Array,
    profile_items: Array,
    keys: Array,
    item_keys: Array,
    beliefs: Array,
    decoys: Array,
    offers: Array,
    context: Array,
    holder: Array,
) -> None:
    lifts, cluster_lifts, traits, information, cumulative = tables
    starts, _, items, added, features, draws = found
    unknown, end = len(lifts) - 1, 0
    for user, key in enumerate(keys):
        decoy, belief = decoys[user], beliefs[user]
        for entry in range(profile_starts[user], profile_starts[user + 1]):
            items[end], holder[profile_items[entry]] = profile_items[entry], user
            end += 1
        for offer in range(offers[user] if cumulative[decoy, -1] > 0 else 0):
            draw = uniform(key, OFFER + np.uint64(offer)) * cumulative[decoy, -1]
            item, beyond = 0, unknown
            while item < beyond:
                middle = (item + beyond) // 2
                item, beyond = (middle + 1, beyond) if cumulative[decoy, middle] <= draw else (item, middle)
            if item < unknown and holder[item] != user:
                items[end], added[end], holder[item] = item, True, user
                end += 1
        starts[user + 1] = end

        said = betrayed = 0.0
        for entry in range(starts[user], end):
            row = min(items[entry], unknown)
            toward_self, toward_decoy = dot(belief, lifts[row]), lifts[row, decoy]
            # Before any training, edits move a profile from its own value toward the decoy, as nature would.
            shift = toward_self - toward_decoy
            if added[entry]:
                shift /= -max(toward_decoy, 0.05)
            else:
                said, betrayed = said + information[row], betrayed + max(toward_self, 0)
            features[entry, 0] = np.log(np.float32(max(shift, 0) + 0.05)) / 2
            features[entry, 1], features[entry, 2] = toward_self, toward_decoy
            features[entry, 3] = dot(belief, cluster_lifts[row])
            features[entry, 4], features[entry, 5] = traits[row, 0], traits[row, 1]
            features[entry, 6] = traits[row, 2] - 1
            draws[entry] = uniform(key, EDIT + item_keys[items[entry]])
        said, betrayed = np.log1p(said), np.log1p(betrayed) / 2
        for entry in range(starts[user], end):
            for index in range(3):
                features[entry, 7 + index] = context[user, index]
            features[entry, 10], features[entry, 11], features[entry, 12] = belief[decoy], said, betrayed
            features[entry, 13] = 1
