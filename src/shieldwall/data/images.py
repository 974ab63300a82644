"""Image files, read so that one picture gives one tensor however it was saved."""

import io
import logging
import os
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from torch import Tensor

from shieldwall.errors import InputError

log = logging.getLogger(__name__)

MAX_PIXELS = 150_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = {f".{name}" for name in "png jpg jpeg jpe jfif bmp gif tif tiff webp pbm pgm ppm avif".split()}  # noqa: SIM905
# Photos that cannot be read. Passing over them like other files would lose data unnoticed.
FOREIGN_SUFFIXES = {".heic", ".heif", ".jxl"}
# What archivers and file servers leave beside photos, apart from hidden files.
LITTER = {"__MACOSX", "@eaDir", "__pycache__"}
# What undoes each EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ImageFile = str | Path | IO[bytes]

# Warning filters belong to the whole process.
_opening = threading.Lock()


def visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if name[0] != "." and name not in LITTER]  # noqa: PTH208


def images_below(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The images in and below `folder`, in a fixed order. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return []
    entries, found = visible(folder), []
    converted = {path.stem for path in entries if path.suffix.lower() in SUFFIXES}
    for path in entries:
        suffix = path.suffix.lower()
        if path.is_dir():
            found += images_below(path, above | {real})
        elif suffix in SUFFIXES or (suffix in FOREIGN_SUFFIXES and path.stem not in converted):
            found.append(path)
    return found


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, with each folder replaced by the images in and below it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = images_below(path)
        if foreign := [each for each in found if each.suffix.lower() in FOREIGN_SUFFIXES]:
            log.warning("Passing over %d HEIC or JPEG XL files, such as %s. Convert them.", len(foreign), foreign[0])
        if len(found) == len(foreign):
            raise InputError(f"{path} holds no images.")
        files += [each for each in found if each.suffix.lower() in SUFFIXES]
    return files


def read_image(path: ImageFile, shape: Sequence[int] | None = None, longest_side: int | None = None) -> Tensor:
    """C x H x W bytes: upright, in sRGB, on black where transparent, and stretched to `shape` if one is given.

    `path` may be a binary file object, which messages call by its `name` if it has one.
    """
    if shape is not None:
        require_image_shape(shape)
    image = decode(path, path if isinstance(path, str | Path) else getattr(path, "name", "The file"))
    if shape is not None:
        image = stretched(image, shape)
    if longest_side is not None:
        image.thumbnail((longest_side, longest_side))
    return as_batch([image])[0]


def require_image_shape(shape: Sequence[int]) -> None:
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"An image file cannot give a sample of shape {tuple(shape)}.")


def stretched(image: Image.Image, shape: Sequence[int]) -> Image.Image:
    mode, size = "L" if shape[0] == 1 else "RGB", (shape[2], shape[1])
    image = image if image.mode == mode else image.convert(mode)
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)


def as_batch(images: Sequence[Image.Image]) -> Tensor:
    """N x C x H x W bytes, from images of one size and mode."""
    pixels = torch.frombuffer(bytearray().join(image.tobytes() for image in images), dtype=torch.uint8)
    return pixels.view(len(images), images[0].height, images[0].width, -1).permute(0, 3, 1, 2)


def decode(file: ImageFile, name: object) -> Image.Image:
    """An upright gray or RGB image."""
    try:
        with ExitStack() as stack:
            # Given a path, Pillow maps the file into memory: that keeps it open, and scrambles a sideways TIFF.
            content = stack.enter_context(Path(file).open("rb")) if isinstance(file, str | Path) else file
            with _opening, warnings.catch_warnings(action="ignore"):
                image = stack.enter_context(Image.open(content, formats=FORMATS))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return plain(image, name)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Shrink it first.") from None
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not a readable image: it is none of {', '.join(FORMATS)}.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise InputError(f"{name} is not a readable image: {str(error).rstrip('.')}.") from None


def plain(image: Image.Image, name: object) -> Image.Image:
    """`image` upright, as 8-bit gray or sRGB, without transparency."""
    image.load()
    turn = _turn(image)
    image = _from_deep_gray(image, name) if image.mode.startswith(("I", "F")) else _flattened(image)
    return image if turn is None else image.transpose(turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on damaged ones that viewers ignore."""
    with suppress(SyntaxError):
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _from_deep_gray(image: Image.Image, name: object) -> Image.Image:
    """Pillow would clip these values to 255 instead of scaling them."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"{name} has values outside 16 bits, or floats outside [0, 1]. Save it as a PNG.")
    # Of the formats that give this mode, only PPM states which value is white.
    if image.mode == "I" and image.format != "PPM" and 0 < values.max() <= 255:
        raise InputError(f"{name} has 32-bit values up to {values.max()}: dark, or meant as 8 bits? Save it as a PNG.")
    values = np.where(values == image.info.get("transparency", 0), 0, values)
    return Image.fromarray(np.rint(values / np.float32(white) * 255).astype(np.uint8))


def _flattened(image: Image.Image) -> Image.Image:
    mode, profile = "L" if image.mode in ("1", "L", "LA") else "RGB", image.info.get("icc_profile")
    if profile and mode == "RGB":
        image = _in_srgb(image, profile)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    # Viewers ignore a damaged profile, so the picture that people know is the one without it.
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" not in ImageCms.getProfileDescription(source).lower():
            mode = "RGBA" if image.has_transparency_data else "RGB"
            colors = image if image.mode == "CMYK" else image.convert(mode)
            return ImageCms.profileToProfile(colors, source, ImageCms.createProfile("sRGB"), outputMode=mode) or image
    return image
