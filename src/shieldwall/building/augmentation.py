"""Shifts and mirror images, and whether the data allows the latter."""

import torch
import torch.nn.functional as F
from torch import Tensor

from shieldwall.data import Dataset
from shieldwall.models import ARCHITECTURES, Training, create, fit

PROBE_SAMPLES, PROBE_SIDE, PROBE_STEPS, HELD_SHARE = 6000, 32, 200, 0.25
# Standard errors by which the mirror images must do worse before they are ruled out.
SIGNIFICANCE = 2.5


def shifted(x: Tensor, share: int = 16) -> Tensor:
    """Each image moved by up to its side over `share`, with its edge repeated."""
    count, _, height, width = x.shape
    reach = max(1, min(height, width) // share)
    views = F.pad(x, [reach] * 4, "replicate").unfold(2, height, 1).unfold(3, width, 1)
    down, right = torch.randint(2 * reach + 1, (2, count), device=x.device)
    return views[torch.arange(count, device=x.device), :, down, right]


def mirrored(x: Tensor, which: Tensor) -> Tensor:
    return torch.where(which.to(x.device).view(-1, 1, 1, 1), x.flip(3), x)


def mirroring_keeps_classes(data: Dataset, device: torch.device) -> bool:
    """Whether a small network that never saw a mirror image does as well on them: not so for text, or arrows."""
    data = data.limited(PROBE_SAMPLES)
    sides = [min(side, PROBE_SIDE) for side in data.input_shape[1:]]
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    x = torch.cat([F.adaptive_avg_pool2d(batch, (sides[0], sides[1])) for batch in data.inputs(device)])[order]
    y, held = data.labels[order].to(device), int(HELD_SHARE * len(data))
    if not held:
        return False
    model = create("compact", x.shape[1:], len(data.classes))
    usual = Training(batch_size=64).over(ARCHITECTURES["compact"].training)
    epochs, steps = usual.plan(len(y) - held)
    training = usual.model_copy(update={"epochs": min(epochs, PROBE_STEPS / steps)})
    fit(model, lambda _: x[held:], y[held:], training, seed=0, static=True)
    with torch.no_grad():
        plain, mirror = (model(each).argmax(1) == y[:held] for each in (x[:held], x[:held].flip(3)))
    lost, gained = int((plain & ~mirror).sum()), int((mirror & ~plain).sum())
    # McNemar's test. Too few samples cannot pass it, so losing most of them counts too.
    return lost - gained <= min(SIGNIFICANCE * (lost + gained) ** 0.5, 0.4 * held)
