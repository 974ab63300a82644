"""Randomness derives from a seed and a key, and leaves the global generators alone."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_isolated = ContextVar("isolated", default=False)


def derive_seed(seed: int | None, *key: object) -> int:
    """A 63-bit seed for the job that `key` names; a fresh one if `seed` is None."""
    if seed is None:
        return int(torch.randint(2**63 - 1, ())) if _isolated.get() else secrets.randbits(63)
    return int.from_bytes(hashlib.blake2b(repr((seed, *key)).encode(), digest_size=8).digest()) >> 1


def generator(seed: int | None, *key: object, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *key))


@contextmanager
def isolated_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Makes torch's global generators, and fresh seeds, repeatable for a while. Restores them afterward."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        token = _isolated.set(True)
        try:
            yield
        finally:
            _isolated.reset(token)
