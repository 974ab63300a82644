"""The paper's Eq. 7: the members' mean loss, in expectation over rotations, noise and translations."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from shieldwall.attacks import Victim
from shieldwall.defense import Defense

MAX_DEGREES, MAX_SHIFT, NOISE = 20, 0.25, 0.1


def eot_victim(known: Defense, draws: int) -> Victim:
    def loss(x: Tensor, y: Tensor) -> Tensor:
        logits = known.member_logits(jitter(x))
        return F.cross_entropy(logits.transpose(1, 2), y[:, None].expand(logits.shape[:2]), reduction="none").mean(1)

    return Victim(known, known.predict, loss=loss).averaged(draws)


def jitter(x: Tensor) -> Tensor:
    """Each sample rotated, translated or made noisy. Attacks seed and restore the generator that this uses."""
    if x.ndim != 4:
        return (x + NOISE * torch.randn_like(x)).clamp(0, 1)
    rotated, shifted, noisy = F.one_hot(torch.randint(3, (len(x),), device=x.device), 3).T
    angle, right, down = 2 * torch.rand(3, len(x), device=x.device) - 1
    angle = angle * rotated * math.radians(MAX_DEGREES)
    # The grid spans 2 in each direction, whatever the image's shape.
    aspect, reach = x.shape[2] / x.shape[3], 2 * MAX_SHIFT * shifted
    entries = [angle.cos(), -angle.sin() * aspect, right * reach, angle.sin() / aspect, angle.cos(), down * reach]
    grid = F.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), list(x.shape), align_corners=False)
    moved = F.grid_sample(x, grid, align_corners=False)
    return (moved + NOISE * noisy.view(-1, 1, 1, 1) * torch.randn_like(x)).clamp(0, 1)
