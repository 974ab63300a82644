"""Image files, read so that one picture gives one tensor however it was saved."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from shieldwall.errors import InputError

MAX_PIXELS = 150_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".avif"}


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, with each folder replaced by the images in and below it."""
    files = []
    for path in paths:
        found = sorted(each for each in path.rglob("[!.]*") if each.suffix.lower() in SUFFIXES)
        if path.is_dir() and not found:
            raise InputError(f"{path} holds no images.")
        files += found or [path]
    return files


def read_image(
    path: str | Path | IO[bytes], shape: Sequence[int] | None = None, longest_side: int | None = None
) -> Tensor:
    """C x H x W bytes: upright, on black where transparent, and stretched to `shape` if one is given."""
    if shape is not None and (len(shape) != 3 or shape[0] not in (1, 3)):
        raise InputError(f"An image file cannot give a sample of shape {tuple(shape)}.")
    image = _decode(path, path if isinstance(path, str | Path) else getattr(path, "name", "The file"))
    if shape is not None:
        image = image.convert("L" if shape[0] == 1 else "RGB").resize((shape[2], shape[1]), Image.Resampling.BICUBIC)
    if longest_side is not None:
        image.thumbnail((longest_side, longest_side))
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _decode(file: str | Path | IO[bytes], path: object) -> Image.Image:
    too_large = InputError(f"{path} has more than {MAX_PIXELS:,} pixels. Shrink it first.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(file, formats=FORMATS)
        with opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable image ({', '.join(FORMATS)}): {error}.") from None
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 255 instead of scaling them.
        values = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise InputError(f"{path} has values outside 16 bits, or floats outside [0, 1]. Save it as a PNG.")
        return Image.fromarray(np.rint(255 * values).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert(mode)
