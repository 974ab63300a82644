"""Grids and matrices that depend only on a size and parameters, computed once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def constant(function: Callable[..., T]) -> Callable[..., T]:
    """Cache the result. It is made outside inference mode, or later gradients could not use it."""

    @lru_cache(maxsize=64)
    def cached(*arguments: Any) -> T:
        with torch.inference_mode(False):
            return function(*arguments)

    return cached
