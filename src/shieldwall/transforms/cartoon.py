"""Cartoons: a smoothed image, blacked out along its dark edges."""

from typing import Annotated, Literal

import cv2
import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from shieldwall.transforms.compression import luminance
from shieldwall.transforms.definition import define
from shieldwall.transforms.host import (
    Array,
    add_neighbors,
    decay,
    f32,
    from_pixels,
    in_threads,
    kernel,
    mirror_into,
    refresh_margins,
    to_pixels,
    unsigned,
)
from shieldwall.transforms.morphology import rank_filter
from shieldwall.transforms.separable import blur, correlate

Method = Literal["mean", "gaussian"]

SETTINGS = {
    "mean_1": (0, 3, 9, 9), "mean_2": (1, 100, 3, 9), "mean_3": (2, 0, 9, 7), "mean_4": (0, 3, 5, 5),
    "gaussian_1": (1, 10, 9, 9), "gaussian_2": (1, 100, 3, 9),
    "gaussian_3": (2, 0, 9, 7), "gaussian_4": (1, 10, 5, 5),
}  # fmt: skip
THRESHOLDS = {"mean": cv2.ADAPTIVE_THRESH_MEAN_C, "gaussian": cv2.ADAPTIVE_THRESH_GAUSSIAN_C}
BILATERAL_RADIUS, COLOR_SIGMA, SPACE_SIGMA = 3, 300.0, 30.0
# The variance along one axis of a flat disk of that radius.
BILATERAL_VARIANCE = 2.3


def _odd(block: int) -> int:
    if block % 2 == 0:
        raise ValueError("must be odd")
    return block


def soft_cartoon(x: Tensor, method: Method, halvings: int, passes: int, block: int, offset: int) -> Tensor:
    """a Gaussian blur times a soft edge mask"""
    variance = 2 * (4**halvings - 1) / 3 + passes * BILATERAL_VARIANCE * 4**halvings
    smooth = blur(x, min(variance**0.5, max(x.shape[2:]))) if variance else x
    gray = rank_filter(luminance(x))
    weights = [1 / block] * block if method == "mean" else cv2.getGaussianKernel(block, 0).ravel().tolist()
    lead = gray - correlate(gray, weights, weights, "edge") + offset / 255
    return smooth * torch.sigmoid(lead / 0.02)


@define(
    {
        f"cartoon_{name}": dict(
            zip(("method", "halvings", "passes", "block", "offset"), (name[:-2], *values), strict=True)
        )
        for name, values in SETTINGS.items()
    },
    on_host=True,
    surrogate=soft_cartoon,
    channels=(1, 3),
)
def cartoon(
    x: Array,
    method: Method,
    halvings: Annotated[int, Field(ge=0, le=8)],
    passes: Annotated[int, Field(ge=0, le=1000)],
    block: Annotated[int, Field(ge=3, le=255), AfterValidator(_odd)],
    offset: int,
) -> Array:
    """Shrink, smooth bilaterally and enlarge; then black out pixels darker than their block."""
    pixels = to_pixels(x)
    smooth, sizes = list(pixels), []
    for _ in range(halvings):
        sizes.append(smooth[0].shape[1::-1])
        smooth = [cv2.pyrDown(image) for image in smooth]
    if passes:
        stack = np.reshape(smooth, (len(x), *smooth[0].shape[:2], -1))
        smooth = list(in_threads(lambda part: _bilateral(part, passes, (0,) * x.shape[1]), stack))
    for size in reversed(sizes):
        smooth = [cv2.pyrUp(image, dstsize=size) for image in smooth]
    masks = np.empty(pixels.shape[:3], np.uint8)
    for image, mask in zip(pixels, masks, strict=True):
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if x.shape[1] == 3 else image
        cv2.adaptiveThreshold(cv2.medianBlur(gray, 3), 1, THRESHOLDS[method], cv2.THRESH_BINARY, block, offset, mask)
    result = from_pixels(np.reshape(smooth, pixels.shape))
    result *= masks[:, None]
    return result


@kernel
def _bilateral(images: Array, passes: int, channels: tuple[int, ...]) -> Array:
    """Repeat OpenCV's 8-bit bilateral filter. The length of `channels` compiles their number in."""
    _, height, width, _ = images.shape
    margin, stride = BILATERAL_RADIUS, width + 2 * BILATERAL_RADIUS
    first, count = margin * stride + margin, unsigned((height - 1) * stride + width)
    center = unsigned(first)
    planes = np.zeros((len(channels), (height + 2 * margin) * stride), f32)
    sums = np.empty((len(channels), count), f32)
    total, weights = np.empty(count, f32), np.empty(planes.shape[1], f32)
    result = np.empty_like(images)
    for n in range(len(images)):
        for c in range(len(channels)):
            mirror_into(planes[c], images[n, :, :, c], margin)
        for _ in range(passes):
            total[:] = 1
            for c in range(len(channels)):
                for i in range(count):
                    sums[c, i] = planes[c, center + i]
            # Two pixels weigh each other alike, so half of the disk gives all the weights.
            for down in range(margin + 1):
                for right in range(-margin if down else 1, margin + 1):
                    if down**2 + right**2 > margin**2:
                        continue
                    far = f32((down**2 + right**2) / (2 * SPACE_SIGMA**2))
                    step = unsigned(down * stride + right)
                    before, after = center - step, center + step
                    for i in range(count + step):
                        gap = f32(0)
                        for c in range(len(channels)):
                            gap += abs(planes[c, before + i] - planes[c, center + i])
                        weights[i] = decay(far + gap * gap * f32(0.5 / COLOR_SIGMA**2))
                    add_neighbors(sums, total, planes, before, weights, unsigned(0))
                    add_neighbors(sums, total, planes, after, weights, step)
            changes = 0
            for c in range(len(channels)):
                for i in range(count):
                    sums[c, i] = np.rint(sums[c, i] / total[i])
                for row in range(height):
                    for i in range(unsigned(row * stride), unsigned(row * stride + width)):
                        changes += planes[c, center + i] != sums[c, i]
                        planes[c, center + i] = sums[c, i]
                refresh_margins(planes[c], height, width, margin)
            if changes == 0:
                break
        for row in range(height):
            for column in range(width):
                for c in range(len(channels)):
                    result[n, row, column, c] = planes[c, first + row * stride + column]
    return result
