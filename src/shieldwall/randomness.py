"""Randomness derives from a seed and a key, and leaves the global generators alone."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(seed: int | None, *key: object) -> int:
    """A 63-bit seed for the job that `key` names; a fresh one from the system if `seed` is None."""
    if seed is None:
        return secrets.randbits(63)
    return int.from_bytes(hashlib.blake2b(repr((seed, *key)).encode(), digest_size=8).digest()) >> 1


def generator(seed: int | None, *key: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *key))


@contextmanager
def isolated_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Makes a model that draws from torch's global generators repeatable, and restores them afterward."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield
