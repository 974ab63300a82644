"""Folders of IDX files, as MNIST and Fashion-MNIST come."""

import gzip
import math
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.data.dataset import Dataset, check_size
from shieldwall.data.splits import choose_part
from shieldwall.errors import InputError

PREFIXES = {"train": "train", "test": "t10k|test"}
UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(path: Path) -> bool:
    return any(_pattern(split, part).fullmatch(path.name) for split in PREFIXES for part in ("images", "labels"))


def read_idx_folder(folder: Path, files: list[Path], split: str) -> Dataset:
    """`files` are those in `folder` that `is_idx` accepts."""
    present = {name for name in PREFIXES if any(_pattern(name, "images").fullmatch(path.name) for path in files)}
    chosen, undivided = choose_part(present, split, folder)
    images, labels = (_read(_find(folder, files, chosen or split, part)) for part in ("images", "labels"))
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images)} {chosen} images but {len(labels)} labels.")
    return replace(Dataset.of(images, labels), undivided=undivided)


def _pattern(split: str, part: str) -> re.Pattern[str]:
    return re.compile(rf".*({PREFIXES[split]}).{part}.idx\d.ubyte(\.gz)?", re.IGNORECASE)


def _find(folder: Path, files: list[Path], split: str, part: str) -> Path:
    pattern = _pattern(split, part)
    found = [path for path in files if pattern.fullmatch(path.name) and path.is_file()]
    example = f"{PREFIXES[split].partition('|')[0]}-{part}-idx{3 if part == 'images' else 1}-ubyte"
    if not found:
        raise InputError(f"{folder} has no {split} {part}. Expected a file such as {example}[.gz].")
    # The same file may be there twice, packed and unpacked.
    homes = [path.parent.parent if pattern.fullmatch(path.parent.name) else path.parent for path in found]
    kinds = {(home, re.sub(r"\W|gz$", "", path.name.lower())) for home, path in zip(homes, found, strict=True)}
    if len(kinds) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found)
        raise InputError(f"{folder} has several sets of {split} {part}: {names}. Name a folder with one.")
    return found[0]


def _read(path: Path) -> np.ndarray[Any, Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            header = file.read(4)
            if len(header) < 4 or header[:3] != UNSIGNED_BYTES or header[3] == 0:
                raise InputError(f"{path} is not an IDX file of bytes. Download it again.")
            shape = struct.unpack(f">{header[3]}I", file.read(4 * header[3]))
            check_size(math.prod(shape), path)
            values = np.empty(shape, np.uint8)
            # Reading on to the end makes gzip verify its checksum.
            if file.readinto(values) != values.size or file.read(1):  # type: ignore[arg-type]
                raise EOFError(f"its length does not match its shape {shape}")
            return values
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None
