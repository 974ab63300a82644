"""Projecting an image as a scanner would, and reconstructing it."""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shieldwall.transforms.constants import constant
from shieldwall.transforms.definition import define

Method = Literal["filtered", "sart"]
Scan = tuple[Method, int, float, float]

# The round trip is linear, so up to this side it is one dense matrix (64 MB at most).
DENSE_SIDE = 64


@define(
    {
        "iradon": {"method": "filtered", "first": -100, "last": 128},
        "iradon_sart": {"method": "sart", "first": -150, "last": 150},
    }
)
def tomography(x: Tensor, method: Method, first: float, last: float) -> Tensor:
    """Project at angles from `first` to `last` degrees, and reconstruct."""
    height, width = x.shape[2:]
    side = max(height, width)
    planes = (F.pad(x, (0, side - width, 0, side - height)) - 0.5).reshape(-1, side * side)
    scan = method, side, first, last
    result = planes @ _matrix(scan, x.device) if side <= DENSE_SIDE else _RoundTrip.apply(planes, scan)
    return result.reshape(*x.shape[:2], side, side)[..., :height, :width] + 0.5


@constant
def _matrix(scan: Scan, device: torch.device) -> Tensor:
    return _round_trip(torch.eye(scan[1] ** 2), scan, transposed=False).to(device)


class _RoundTrip(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, scan: Scan) -> Tensor:
        ctx.scan = scan
        return _round_trip(planes, scan, transposed=False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _round_trip(upstream, ctx.scan, transposed=True), None


def _round_trip(planes: Tensor, scan: Scan, transposed: bool) -> Tensor:
    # SciPy is slow to import, and most predictions are settled before these members run.
    from shieldwall.transforms.projections import views

    source = planes.detach().cpu().numpy().T.copy()
    result = np.zeros_like(source)
    for view in views(*scan, backward=transposed):
        if transposed:
            rays = view.spread.T @ source
            result += view.measure.T @ rays
            if view.predict is not None:
                source -= view.predict.T @ rays
        else:
            rays = view.measure @ source
            if view.predict is not None:
                rays -= view.predict @ result
            result += view.spread @ rays
    return torch.from_numpy(result.T.copy()).to(planes.device)
