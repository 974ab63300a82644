"""Randomness derives from a seed and a key, and leaves the global generators alone."""

import hashlib
import secrets

import torch


def derive_seed(seed: int | None, *key: object) -> int:
    """A 63-bit seed for the job that `key` names; a fresh one from the system if `seed` is None."""
    if seed is None:
        return secrets.randbits(63)
    return int.from_bytes(hashlib.blake2b(repr((seed, *key)).encode(), digest_size=8).digest()) >> 1


def generator(seed: int | None, *key: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *key))
