"""How large a perturbation is, and how to stay within a budget."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from shieldwall.attacks.rows import every_row, per_sample, take

Norm: TypeAlias = Literal["linf", "l2"]

TINY = torch.finfo(torch.float32).tiny


def length(vectors: Tensor, norm: Norm | Literal["l0", "l1"]) -> Tensor:
    """The norm of each sample in a batch."""
    flat = vectors.flatten(1)
    match norm:
        case "linf":
            return flat.abs().amax(1)
        case "l2":
            return torch.linalg.vector_norm(flat, dim=1)
        case "l1":
            return flat.abs().sum(1)
        case "l0":
            return (flat != 0).sum(1).to(flat.dtype)


def unit(vectors: Tensor, norm: Norm | Literal["l1"] = "l2") -> Tensor:
    """Each sample scaled to length 1. Zero stays zero."""
    if norm == "l2":  # the squares of a faint gradient would underflow
        vectors = unit(vectors, "linf")
    return vectors / per_sample(length(vectors, norm).clamp_min(TINY), vectors)


class Ball(ABC):
    """The points of [0, 1] within `eps` of each sample. `rows` says which samples the arguments belong to."""

    def __init__(self, center: Tensor, eps: float) -> None:
        self.center = center
        self.eps = eps

    @abstractmethod
    def project(self, rows: Tensor, points: Tensor) -> Tensor:
        """`points`, moved into the ball."""

    @abstractmethod
    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The step of length 1 from `points` that gains most."""

    @abstractmethod
    def noise(self, generator: torch.Generator) -> Tensor:
        """A random perturbation of each sample, of length at most 1."""

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.project(every_row(self.center), self.noise(generator).mul_(self.eps).add_(self.center))


class LinfBall(Ball):
    def __init__(self, center: Tensor, eps: float) -> None:
        super().__init__(center, eps)
        self.low, self.high = self._face(-eps), self._face(eps)

    def _face(self, offset: float) -> Tensor:
        exact = self.center.to(torch.float64, copy=True).add_(offset).clamp_(0, 1)
        face = exact.float()
        rounded_outward = face > exact if offset > 0 else face < exact
        return torch.where(rounded_outward, face.nextafter(self.center), face)

    def project(self, rows: Tensor, points: Tensor) -> Tensor:
        return points.clamp(take(self.low, rows), take(self.high, rows))

    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def noise(self, generator: torch.Generator) -> Tensor:
        return self.center.new_empty(self.center.shape).uniform_(-1, 1, generator=generator)


class L2Ball(Ball):
    def project(self, rows: Tensor, points: Tensor) -> Tensor:
        center = take(self.center, rows)
        # Clipping first leaves the whole budget to the features that can still move.
        points = points.clamp(0, 1)
        size = length(points - center, "l2")
        # Aiming a little inside leaves room for float32's rounding, of the length and of the points.
        radius = max(self.eps * (1 - 2e-6) - 1e-7, 0)
        shrink = torch.where(size > (self.eps + radius) / 2, radius / size, 1)
        return center.lerp(points, per_sample(shrink, points))

    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        return unit(unblocked(points, gradient))

    def noise(self, generator: torch.Generator) -> Tensor:
        direction = unit(torch.empty_like(self.center).normal_(generator=generator))
        return direction * per_sample(direction.new_empty(len(direction)).uniform_(generator=generator), direction)


def unblocked(points: Tensor, direction: Tensor) -> Tensor:
    """`direction` without the parts that lead out of [0, 1]."""
    return direction.clamp_min(0) * (1 - points).sign() + direction.clamp_max(0) * points.sign()


BALLS: dict[Norm, type[Ball]] = {"linf": LinfBall, "l2": L2Ball}
