"""Users' arrays and tensors, checked and turned into the form that the rest of the library expects."""

from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from shieldwall.errors import InputError

ArrayLike: TypeAlias = Tensor | np.ndarray[Any, Any] | list[Any]

ROUNDING_SLACK = 1e-5


class Shaped(Protocol):
    @property
    def shape(self) -> torch.Size: ...


def as_tensor(values: ArrayLike, what: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values)
        # torch takes neither negative strides nor read-only memory.
        usable = array.flags.writeable and all(stride >= 0 for stride in array.strides)
        return torch.from_numpy(array if usable else array.copy())
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be one array or tensor of numbers: {error}") from None


def as_inputs(values: ArrayLike) -> Tensor:
    """A float32 batch in [0, 1]. uint8 is scaled; the result may share memory with `values`."""
    x = as_tensor(values, "inputs")
    if x.ndim < 2:
        raise InputError(f"Inputs must be a batch, with one row a sample; got shape {tuple(x.shape)}.")
    if x.dtype == torch.uint8:
        # A GPU would multiply by the reciprocal of a plain number, and land one bit away.
        return x.float().div_(torch.full((), 255.0, device=x.device))
    x = x.float()
    if x.numel() == 0:
        return x
    low, high = (bound.item() for bound in torch.aminmax(x.detach()))
    if not -ROUNDING_SLACK <= low <= high <= 1 + ROUNDING_SLACK:
        raise InputError(
            f"Inputs must be floats in [0, 1] or uint8, but range from {low:g} to {high:g}. "
            "Divide 0 to 255 by 255, and move any normalization into the model."
        )
    return x if low >= 0 and high <= 1 else x.clamp(0, 1)


def as_labels(values: ArrayLike, count: int) -> Tensor:
    """`count` class indices, as int64."""
    y = as_tensor(values, "labels")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.shape != (count,):
        raise InputError(f"Expected {count} labels, one class index a sample; got shape {tuple(y.shape)}.")
    labels = y.long()
    if (labels != y.double()).any() or (labels < 0).any():
        raise InputError("Labels must be class indices: whole numbers from 0.")
    return labels


def batches(x: Shaped, values: int = 2**20, extra: int = 0) -> list[slice]:
    """Slices of `x` with about `values` numbers each, counting `extra` more for every sample."""
    size = max(1, values // max(1, x.shape[1:].numel() + extra))
    return [slice(start, start + size) for start in range(0, x.shape[0], size)]


def device_of(model: object, default: torch.device) -> torch.device:
    parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
    return next((parameter.device for parameter in parameters), default)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device of that name, or the best one present."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"The device {str(name)!r} is not available here. Use cpu, or leave it out.") from None
