"""NumPy's files: an .npz archive, a folder of .npy files, or one .npy file with its labels beside it."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from shieldwall.data.dataset import Dataset
from shieldwall.data.labels import are_names, class_order, label_array
from shieldwall.data.shaping import Form
from shieldwall.data.splits import PARTS, choose_part
from shieldwall.data.stream import require_room, scratch_file
from shieldwall.errors import InputError, blaming

IMAGE_KEYS = ("x", "images", "image", "data", "inputs", "signals", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
CLASS_KEYS = ("classes", "class_names")
# Larger arrays of an archive are unpacked to a scratch file.
MAX_UNPACKED_IN_MEMORY = 2**29

Array = np.ndarray[Any, Any]
Arrays = Mapping[str, Callable[[], Array]]


def read_arrays(path: Path, split: str, form: Form, labeled: bool = True) -> Dataset:
    """Unless `labeled`, labels are not needed, and are all 0."""
    try:
        with blaming(path), _opened(path) as arrays:
            if path.suffix.lower() == ".npy":
                images, labels, undivided = path.stem, _labels_beside(path.stem, arrays), True
                if labeled and not labels:
                    raise InputError("It has no labels beside it. Name the files x.npy and y.npy, or use an .npz file.")
            else:
                images, labels, undivided = _keys(arrays, split, labeled)
            x = arrays[images]()
            y = np.array(arrays[labels]()) if labeled and labels else np.zeros(x.shape[:1])
            names = _class_names(arrays, label_array(y), undivided) if labeled else None
            return replace(Dataset.shaped(x, y, names, form), undivided=undivided)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, NotImplementedError) as error:
        raise InputError(f"{path} is not a readable NumPy file of plain arrays: {str(error).rstrip('.')}.") from None


def has_arrays(folder: Path) -> bool:
    """Samples and labels both: a lone .npy file among photos is a stray."""
    words = {word for file in _files(folder) for word in re.split("[_-]", file.stem.lower())}
    return bool(words & set(IMAGE_KEYS) and words & set(LABEL_KEYS))


def _keys(arrays: Arrays, split: str, labeled: bool) -> tuple[str, str | None, bool]:
    parts = {part for part in PARTS if _find(arrays, IMAGE_KEYS, part)}
    parts = {part for part in parts if part == "train" or not labeled or _find(arrays, LABEL_KEYS, part)}
    if parts == {"validation"} and _find(arrays, IMAGE_KEYS):
        parts.clear()
    part, undivided = choose_part(parts, split, "It")
    images, labels = _find(arrays, IMAGE_KEYS, part), _find(arrays, LABEL_KEYS, part)
    if not images or (labeled and not labels):
        expected = f"x_{part} and y_{part}" if part else "x and y"
        raise InputError(f"Expected the arrays {expected}, but found: {', '.join(arrays) or 'none'}.")
    return images, labels, undivided


def _class_names(arrays: Arrays, labels: Array, undivided: bool) -> list[str] | None:
    if listed := _find(arrays, CLASS_KEYS):
        return arrays[listed]().astype(str).tolist()
    if undivided or not are_names(labels) or not (training := _find(arrays, LABEL_KEYS, "train")):
        return None
    # The training split sets the numbering for both.
    return class_order(label_array(arrays[training]()).flat, labels.flat)


def _find(arrays: Arrays, keys: tuple[str, ...], part: str | None = None) -> str | None:
    spellings = {name.lower().replace("-", "_"): name for name in arrays}
    forms = [form for word in PARTS[part] for form in (f"{{}}_{word}", f"{word}_{{}}")] if part else ["{}"]
    candidates = (form.format(key) for key in keys for form in forms)
    return next((spellings[each] for each in candidates if each in spellings), None)


def _labels_beside(name: str, arrays: Arrays) -> str | None:
    """`y_train` for `x_train`, or `ecg_labels` for `ecg_signals`."""
    pattern, name = f"(?<![a-z])({'|'.join(IMAGE_KEYS)})(?![a-z])", name.lower().replace("-", "_")
    places = list(re.finditer(pattern, name))
    return _find(arrays, tuple(name[: at.start()] + key + name[at.end() :] for at in places for key in LABEL_KEYS))


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[nN][pP][yY]"))


@contextmanager
def _opened(path: Path) -> Iterator[Arrays]:
    if path.suffix.lower() == ".npz" and not path.is_dir():
        with zipfile.ZipFile(path) as archive:
            yield {each.filename.removesuffix(".npy"): partial(_unpack, archive, each) for each in archive.infolist()}
    else:
        files = _files(path) if path.is_dir() else [*_files(path.parent), path]
        yield {file.stem: partial(np.lib.format.open_memmap, file, "r") for file in files}


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    with archive.open(entry) as packed:
        if entry.file_size <= MAX_UNPACKED_IN_MEMORY:
            return np.lib.format.read_array(packed, allow_pickle=False)
        unpacked = scratch_file(archive)
        require_room(entry.file_size)
        shutil.copyfileobj(packed, unpacked)
    return _mapped(unpacked)


def _mapped(file: IO[bytes]) -> Array:
    file.seek(0)
    version = np.lib.format.read_magic(file)
    header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C")
