"""Color quantization by a deterministic k-means in Lab space."""

from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import Field

from shieldwall.transforms.definition import define, straight_through
from shieldwall.transforms.host import Array, f32, in_threads, kernel, summing_kernel

# Rounds of Lloyd's algorithm after each split, and at most after the last one.
ROUNDS_PER_SPLIT, FINAL_ROUNDS = 3, 60
TOLERANCE = 3e-4


@define(
    {"quantize_4": {"colors": 4}, "quantize_8": {"colors": 8}},
    on_host=True,
    surrogate=straight_through,
    channels=(1, 3),
)
def quantize(x: Array, colors: Annotated[int, Field(ge=1, le=256)]) -> Array:
    """Reduce each image to a few colors."""
    channels = x.shape[1]

    def reduce(part: Array) -> Array:
        planes = [part[:, c % channels].reshape(len(part), -1) for c in range(3)]
        lab = cv2.split(cv2.cvtColor(cv2.merge(planes), cv2.COLOR_RGB2Lab))
        # Gray has lightness only.
        centers, labels = _cluster(np.stack(lab[:channels], 1), colors, (0,) * channels)
        palette = cv2.cvtColor(np.pad(centers, ((0, 0), (0, 0), (0, 3 - channels))), cv2.COLOR_Lab2RGB)
        labels += colors * np.arange(len(part), dtype=np.int32)[:, None]
        return np.stack([palette[..., c].take(labels) for c in range(channels)], 1)

    return in_threads(reduce, x).reshape(x.shape)


@kernel
def _cluster(images: Array, colors: int, channels: tuple[int, ...]) -> tuple[Array, Array]:
    """Grow the palette by splitting the cluster with the most spread. `channels` compiles their number in."""
    count, _, pixels = images.shape
    centers = np.zeros((count, colors, len(channels)), f32)
    labels = np.zeros((count, pixels), np.int32)
    errors = np.empty(pixels, f32)
    for n in range(count):
        points, palette = images[n], centers[n]
        _recenter(points, labels[n], palette[:1], channels)
        for size in range(2, colors + 1):
            _split(points, labels[n], palette[:size], channels)
            previous = np.inf
            for _ in range(FINAL_ROUNDS if size == colors else ROUNDS_PER_SPLIT):
                _assign(points, palette[:size], labels[n], errors, channels)
                error = _total(errors)
                _recenter(points, labels[n], palette[:size], channels)
                if error >= previous * (1 - TOLERANCE):
                    break
                previous = error
    return centers, labels


@summing_kernel
def _split(points: Array, labels: Array, palette: Array, channels: tuple[int, ...]) -> None:
    """Make the last center from the cluster and channel with the largest squared error."""
    widest, chosen, axis, step = -1.0, 0, 0, 0.0
    for k in range(len(palette) - 1):
        for c in range(len(channels)):
            error, members, center = f32(0), f32(0), palette[k, c]
            for i in range(len(labels)):
                member = f32(labels[i] == k)
                error += member * (points[c, i] - center) ** 2
                members += member
            if error > widest:
                widest, chosen, axis = float(error), k, c
                step = 0.8 * np.sqrt(widest / max(float(members), 1))
    # The other channels move as they vary with that one, which approximates the cluster's main axis.
    middle = palette[chosen].copy()
    for c in range(len(channels)):
        covariance = f32(0)
        for i in range(len(labels)):
            covariance += f32(labels[i] == chosen) * (points[c, i] - middle[c]) * (points[axis, i] - middle[axis])
        move = step * covariance / max(widest, 1e-12)
        palette[chosen, c], palette[-1, c] = middle[c] - move, middle[c] + move


@kernel
def _assign(points: Array, palette: Array, labels: Array, errors: Array, channels: tuple[int, ...]) -> None:
    errors[:] = 1e30
    for k in range(len(palette)):
        for i in range(len(labels)):
            error = f32(0)
            for c in range(len(channels)):
                error += (points[c, i] - palette[k, c]) ** 2
            labels[i] += np.int32(error < errors[i]) * (np.int32(k) - labels[i])
            errors[i] = min(error, errors[i])


@summing_kernel
def _total(values: Array) -> Any:
    total = f32(0)
    for i in range(len(values)):
        total += values[i]
    return total


@summing_kernel
def _recenter(points: Array, labels: Array, palette: Array, channels: tuple[int, ...]) -> None:
    for k in range(len(palette)):
        for c in range(len(channels)):
            total, members = f32(0), f32(0)
            for i in range(len(labels)):
                member = f32(labels[i] == k)
                total += member * points[c, i]
                members += member
            if members:
                palette[k, c] = total / members
