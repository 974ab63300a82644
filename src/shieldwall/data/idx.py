"""Folders of IDX files, as MNIST and Fashion-MNIST come."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.data.dataset import Dataset, check_size
from shieldwall.errors import InputError

PREFIXES = {"train": "train", "test": "t10k|test"}
UNSIGNED_BYTES = b"\0\0\x08"


def read_idx_folder(folder: Path, split: str) -> Dataset:
    images, labels = (_read(_find(folder, split, part)) for part in ("images", "labels"))
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images)} {split} images but {len(labels)} labels.")
    return Dataset.of(images, labels)


def _find(folder: Path, split: str, part: str) -> Path:
    pattern = re.compile(rf".*({PREFIXES[split]}).{part}.idx\d.ubyte(\.gz)?", re.IGNORECASE)
    # torchvision keeps them in raw/, and some archives put each in a folder of its own name.
    nearby = sorted([*folder.glob("[!.]*"), *folder.glob("*/[!.]*")], key=lambda path: len(path.parts))
    found = [path for path in nearby if pattern.fullmatch(path.name) and path.is_file()]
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
