"""What an attack found, what it cost, and what may have held it back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Result:
    """Every tensor has one row a sample."""

    adversarial: Tensor
    success: Tensor
    """The judge's verdict on `adversarial`. For a random victim it is one fresh draw."""
    distance: Tensor
    """From the input, in the attack's norm, whether or not it succeeded."""
    queries: Tensor
    """Forward passes that took no gradient, the judge's included."""
    gradients: Tensor
    nan_gradient: Tensor
    """A gradient held NaN or infinity. Its finite parts were used."""
    zero_gradient: Tensor
    """Every gradient was all zero."""
    still_rising: Tensor
    """The attack failed while its loss was still climbing: more steps may succeed."""
    distance_at: Tensor
    """For each of the `milestones`, the closest success within that many queries; infinite if none."""
    remedies: tuple[str, ...] = ()

    @classmethod
    def join(cls, parts: Sequence[Self], device: torch.device) -> Self:
        names = [field.name for field in fields(cls) if field.name != "remedies"]
        tensors = {name: torch.cat([getattr(part, name) for part in parts]).to(device) for name in names}
        remedies = dict.fromkeys(remedy for part in parts for remedy in part.remedies)
        return cls(**tensors, remedies=tuple(remedies))
