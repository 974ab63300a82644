"""float32 arrays laid out for the kernels."""

import math

import numpy as np
import torch

from shieldwall.acceleration.kernels.gating import Array
from shieldwall.acceleration.kernels.simd import LANES


def huge(*shape: int) -> Array:
    """Zeros on a cache line's boundary, from NumPy because it asks the system for huge pages."""
    memory = np.zeros(math.prod(shape) + LANES, np.float32)
    return memory[-(memory.ctypes.data // 4) % LANES :][: math.prod(shape)].reshape(shape)


def empty(*shape: int) -> Array:
    """From torch, which aligns memory to cache lines."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def packed(values: Array) -> Array:
    packed = empty(*values.shape)
    packed[:] = values
    return packed


def padded(values: Array, multiple: int) -> Array:
    """A copy with zero rows added to reach a multiple."""
    padded = np.zeros((len(values) + -len(values) % multiple, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    return padded
