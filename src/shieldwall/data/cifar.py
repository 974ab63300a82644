"""CIFAR-10 and CIFAR-100 in their own binary files, packed or not."""

import re
import tarfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from shieldwall.data.dataset import Dataset, check_size
from shieldwall.data.splits import choose_part
from shieldwall.errors import InputError

FILES = r"(data_batch_\d|test_batch|train|test)\.bin|(batches\.meta|fine_label_names)\.txt"
ARCHIVE = r"cifar-100?-(binary|python).*\.(tar\.gz|tgz|tar)"
PICKLED = r"data_batch_1|cifar-100-python"
PIXELS = 3 * 32 * 32


def is_cifar(path: Path) -> bool:
    return bool(re.fullmatch(f"{FILES}|{ARCHIVE}|{PICKLED}", path.name))


def read_cifar(source: Path, found: list[Path], split: str) -> Dataset:
    """`found` has the paths in `source` that `is_cifar` accepts."""
    unpacked = [path for path in found if re.fullmatch(FILES, path.name)]
    archives = [path for path in found if "-binary" in path.name]
    if len({path.parent for path in unpacked} or archives) > 1:
        raise InputError(f"{source} holds several sets of CIFAR files. Name one.")
    if not (unpacked or archives):
        raise InputError(f"{source} is CIFAR's Python version, a pickle that can run code. Use the binary version.")
    files = {path.name: _read(path) for path in unpacked} or _unpack(archives[0])
    parts = {name: "test" if name.startswith("test") else "train" for name in sorted(files) if name.endswith(".bin")}
    part, undivided = choose_part(set(parts.values()), split, source)
    tables = []
    for name in (name for name in parts if parts[name] == part):
        # CIFAR-100 puts a coarse label before the fine one.
        width = PIXELS + (1 if "batch" in name else 2)
        if not files[name] or len(files[name]) % width:
            raise InputError(f"{source}: {name} is damaged, or not CIFAR's: it has no whole rows of {width} bytes.")
        tables.append(np.frombuffer(files[name], np.uint8).reshape(-1, width)[:, -PIXELS - 1 :])
    if not tables:
        raise InputError(f"{source} has none of CIFAR's .bin files.")
    table = np.concatenate(tables)
    listing = next((files[name] for name in files if name.endswith(".txt")), b"")
    names = listing.decode("utf-8-sig", "replace").split() or None
    return replace(Dataset.of(table[:, 1:].reshape(-1, 3, 32, 32), table[:, 0], names), undivided=undivided)


def _read(path: Path) -> bytes:
    check_size(path.stat().st_size, path)
    return path.read_bytes()


def _unpack(path: Path) -> dict[str, bytes]:
    files, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for entry in archive:
                check_size(size := size + entry.size, path)
                if re.fullmatch(FILES, name := PurePath(entry.name).name) and entry.isfile():
                    files[name] = archive.extractfile(entry).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, zlib.error):
        raise InputError(f"{path} is damaged. Download it again.") from None
    return files
