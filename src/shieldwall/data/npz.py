"""NumPy archives, with or without training and test splits."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from shieldwall.data.dataset import Dataset, check_size
from shieldwall.errors import InputError

IMAGE_KEYS = ("x", "images", "image", "data", "inputs", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
CLASS_KEYS = ("classes", "class_names")


def read_npz(path: Path, split: str, labeled: bool = True) -> Dataset:
    """Unless `labeled`, labels are not needed, and are all 0."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()), "It")
        with np.load(path, allow_pickle=False) as arrays:
            keys = {key.lower(): key for key in arrays}

            def find(names: tuple[str, ...], *forms: str) -> str | None:
                candidates = (form.format(name) for name in names for form in forms)
                return next((keys[key] for key in candidates if key in keys), None)

            divided = any("train" in key or "test" in key for key in keys)
            forms = (f"{{}}_{split}", f"{split}_{{}}") if divided else ("{}",)
            images, labels = find(IMAGE_KEYS, *forms), find(LABEL_KEYS, *forms)
            if not images or (labeled and not labels):
                expected = f"x_{split} and y_{split}" if divided else "x and y"
                raise InputError(f"Expected the arrays {expected}, but found: {', '.join(arrays) or 'none'}.")
            classes = find(CLASS_KEYS, "{}")
            names = arrays[classes].astype(str).tolist() if classes else None
            x = arrays[images]
            y = arrays[labels] if labeled and labels else np.zeros(x.shape[:1])
            return replace(Dataset.of(x, y, names), undivided=not divided)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a readable .npz of plain arrays: {error}.") from None
