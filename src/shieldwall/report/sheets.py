"""Contact sheets: captioned images in a grid."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

TILE, GAP, LINE = 140, 10, 14
CAPTION_WIDTH = 26
# Pillow's own font has no accented letters.
FONT = "fonts/ttf/DejaVuSans.ttf"


def to_picture(image: np.ndarray[Any, Any]) -> Image.Image:
    """C x H x W floats in [0, 1] as a picture. Beyond three channels, the first is shown."""
    pixels = np.rint(255 * image).astype(np.uint8)
    return Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])


def png_bytes(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def contact_sheet(tiles: Sequence[tuple[str, np.ndarray[Any, Any]]], columns: int) -> bytes:
    """A PNG of captioned images of one shape."""
    shape = tiles[0][1].shape
    # A whole-number zoom keeps every pixel the same size.
    zoom = TILE // max(shape[1:]) or TILE / max(shape[1:])
    captions = [textwrap.wrap(caption, CAPTION_WIDTH, max_lines=2, placeholder="...") for caption, _ in tiles]
    width, height = TILE + GAP, math.ceil(shape[1] * zoom) + LINE * max(map(len, captions)) + GAP + 2
    columns = min(columns, len(tiles))
    sheet = Image.new("RGB", (GAP + columns * width, GAP + math.ceil(len(tiles) / columns) * height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(Path(matplotlib.get_data_path(), FONT), 10)
    for index, (lines, (_, image)) in enumerate(zip(captions, tiles, strict=True)):
        left, top = GAP + index % columns * width, GAP + index // columns * height
        size = max(1, round(shape[2] * zoom)), max(1, round(shape[1] * zoom))
        smoothing = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BICUBIC
        sheet.paste(to_picture(image).resize(size, smoothing), (left, top))
        draw.multiline_text((left, top + size[1] + 2), "\n".join(lines), "black", font, spacing=1)
    return png_bytes(sheet)
