"""Random draws that depend on a secret and a user alone, so that every release of a user is the same."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.kernels import kernel
from shieldwall.privacy.ratings import Array

# What a draw is for. A draw about an item adds the item's key.
TARGET, OFFER, EDIT, LEVEL = (np.uint64(purpose << 32) for purpose in range(4))


def keys_of(names: Iterable[bytes], secret: bytes = b"") -> Array:
    keyed, digests = hashlib.blake2b(key=secret, digest_size=8), bytearray()
    for name in names:
        (each := keyed.copy()).update(name)
        digests += each.digest()
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def record_keys(levels: csr_array, item_keys: Array, secret: bytes) -> Array:
    """For users without an id. A sum names a record whatever the order of its columns."""
    sums = _record_sums(levels.indptr, levels.indices, levels.data, item_keys).astype("<u8").tobytes()
    return keys_of((sums[start:stop] for start, stop in pairwise(range(0, len(sums) + 1, 8))), secret)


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
