"""Round trips through JPEG and PNG."""

import io
import math
from typing import Annotated

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import Field
from torch import Tensor

from shieldwall.transforms.constants import constant
from shieldwall.transforms.definition import define, straight_through
from shieldwall.transforms.host import Array, from_pixels, in_threads, to_pixels

LUMA = (0.299, 0.587, 0.114)


def luminance(x: Tensor) -> Tensor:
    return x if x.shape[1] == 1 else (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)


@define({"png_1": {}, "png_5": {}, "png_8": {}}, surrogate=straight_through, channels=None)
def round_to_bytes(x: Tensor) -> Tensor:
    """Round to 8 bits, which is all that PNG does at any compression level."""
    return (x * 255).round_().div_(255)


def soft_jpeg(x: Tensor, quality: int) -> Tensor:
    """a soft dead zone on each block's cosine coefficients, and halved color resolution"""
    height, width = x.shape[2:]
    basis, steps = _cosines_and_steps(quality, x.device)
    padded = F.pad(x, (0, -width % 8, 0, -height % 8), "replicate")
    gray = luminance(padded)
    coefficients = F.pixel_unshuffle(gray, 8).movedim(1, -1) @ basis.T
    kept = coefficients - 0.8 * steps / 2 * torch.tanh(coefficients / (steps / 2))
    result = F.pixel_shuffle((kept @ basis).movedim(-1, 1), 8)
    if x.shape[1] == 3:
        result = result + F.interpolate(F.avg_pool2d(padded - gray, 4), scale_factor=4, mode="bilinear")
    return result[..., :height, :width]


@define(
    {f"jpeg_{quality}": {"quality": quality} for quality in (80, 50, 30, 10)},
    on_host=True,
    surrogate=soft_jpeg,
    channels=(1, 3),
)
def jpeg(x: Array, quality: Annotated[int, Field(ge=1, le=100)]) -> Array:
    """Compress as JPEG, and decode."""

    def recode(images: Array) -> Array:
        for image in images:
            encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            image.reshape(-1)[:] = np.ravel(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))  # type: ignore[arg-type]
        return images

    # OpenCV's channel order is blue, green, red.
    pixels = in_threads(recode, to_pixels(x[:, ::-1].copy()))
    return from_pixels(pixels)[:, ::-1]


@constant
def _cosines_and_steps(quality: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The 64 basis images of a block, and the luminance quantization step of each."""
    index = torch.arange(8.0)
    cosines = F.normalize(torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)), dim=1)
    Image.new("L", (8, 8)).save(sample := io.BytesIO(), "JPEG", quality=quality)
    steps = torch.tensor(Image.open(sample).quantization[0]) / 255  # type: ignore[attr-defined]
    return torch.kron(cosines, cosines).to(device), steps.to(device)
