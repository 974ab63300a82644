"""Random draws that depend on a secret and a user alone, so that every release of a user is the same."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shieldwall.privacy.kernels import kernel
from shieldwall.privacy.ratings import Array, Ratings

# What a draw is for. A draw about an item adds the item's key.
TARGET, OFFER, EDIT, LEVEL, BLIND = (np.uint64(purpose << 32) for purpose in range(5))


def keys_of(names: Iterable[bytes], secret: bytes = b"") -> Array:
    keyed, digests = hashlib.blake2b(key=secret, digest_size=8), bytearray()
    for name in names:
        (each := keyed.copy()).update(name)
        digests += each.digest()
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def id_keys(ids: pa.Array) -> Array:
    return keys_of(ids.cast(pa.binary()).to_pylist())


def names_of(ratings: Ratings, item_keys: Array) -> Array:
    """A number for each user that needs no secret: from the id, or else from the record in any order of columns."""
    if ratings.users is not None:
        return id_keys(ratings.users)
    return _record_sums(ratings.levels.indptr, ratings.levels.indices, ratings.levels.data, item_keys)


def secret_keys(names: Array, secret: bytes) -> Array:
    spelled = names.astype("<u8").tobytes()
    return keys_of((spelled[start : start + 8] for start in range(0, len(spelled), 8)), secret)


def pick(weights: Array, draws: Array) -> Array:
    """A column for each draw, with chances in proportion to its row of `weights`, or to the only one."""
    cumulative = weights.cumsum(-1)
    return (cumulative <= draws[:, None] * cumulative[..., -1:]).sum(1)


def pick_targets(weights: Array, keys: Array) -> Array:
    return pick(weights, uniforms(keys, np.full(len(keys), TARGET)))


@kernel
def uniforms(keys: Array, purposes: Array) -> Array:
    draws = np.empty(len(keys))
    for index in range(len(keys)):
        draws[index] = uniform(keys[index], purposes[index])
    return draws


@kernel
def uniform(key: np.uint64, purpose: np.uint64) -> float:
    return float(_scrambled(key + _scrambled(purpose)) >> np.uint64(11)) / 2.0**53


@kernel
def _scrambled(value: np.uint64) -> np.uint64:
    """SplitMix64."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _record_sums(starts: Array, items: Array, levels: Array, item_keys: Array) -> Array:
    sums = np.zeros(len(starts) - 1, np.uint64)
    for user in range(len(sums)):
        for entry in range(starts[user], starts[user + 1]):
            sums[user] += _scrambled(item_keys[items[entry]] + np.uint64(levels[entry]))
    return sums
