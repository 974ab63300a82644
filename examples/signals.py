"""A defense for 1-D signals, with transformations and a network of one's own: `python examples/signals.py`."""

import torch
import torch.nn.functional as F
from torch import nn

import shieldwall as sw

LENGTH, CLASSES = 96, ("sine", "square", "sawtooth")


@sw.transforms.register
def moving_median(x, size: int = 5):
    """The median of each value's neighbors in time."""
    return F.pad(x, (size // 2, size // 2), "replicate").unfold(-1, size, 1).median(-1).values


@sw.transforms.register
def low_pass(x, kept: int = 24):
    """Keep the lowest frequencies."""
    return torch.fft.irfft(torch.fft.rfft(x)[..., :kept], x.shape[-1])


@sw.transforms.register
def delay(x, seed: int, longest: int = 8):
    """Roll each signal by a random number of steps."""
    steps = torch.randint(longest, (len(x), 1, 1), generator=torch.Generator().manual_seed(seed))
    return x.gather(-1, ((torch.arange(x.shape[-1]) - steps) % x.shape[-1]).to(x.device).expand_as(x))


@sw.models.register(learning_rate=0.02)
def listener(input_shape, classes, width: int = 16):
    """Two convolutions along time."""
    return nn.Sequential(
        *(nn.Conv1d(input_shape[0], width, 9, stride=2), nn.BatchNorm1d(width), nn.ReLU()),
        *(nn.Conv1d(width, width, 5, stride=2), nn.BatchNorm1d(width), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, classes)),
    )


def waves(count, seed):
    """Noisy waves of three shapes, as N x 1 x LENGTH in [0, 1]."""
    draws = torch.Generator().manual_seed(seed)
    start, periods = torch.rand(2, count, 1, generator=draws)
    phase = (start + (3 + 2 * periods) * torch.linspace(0, 1, LENGTH)) % 1
    sine = torch.sin(2 * torch.pi * phase)
    labels = torch.arange(count) % len(CLASSES)
    shapes = torch.stack([sine, sine.sign(), 2 * phase - 1])[labels, torch.arange(count)]
    x = (0.5 + 0.3 * shapes + 0.02 * torch.randn(shapes.shape, generator=draws)).clamp(0, 1)
    # Without `as_given`, three dimensions would be taken for gray images.
    return sw.data.Dataset.as_given(x[:, None], labels, CLASSES)


def main(tested=100, effort=1.0):
    members = ["moving_median", "low_pass", "delay+low_pass(kept=32)"]
    defense = sw.build(waves(900, seed=0), transforms=members, arch="listener", epochs=5, batch_size=64)
    report = sw.evaluate(defense, waves(tested, seed=1), eps=0.02, effort=effort)
    print(report)
    return defense, report


if __name__ == "__main__":
    main()
