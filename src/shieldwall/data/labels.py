"""Labels as they come, turned into class indices and class names."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.tensors import ArrayLike, as_labels

MAX_CLASSES = 100_000
# How Python, NumPy and pandas print a cell that has no value.
MISSING = ("None", "nan", "<NA>")

Array = np.ndarray[Any, Any]


def label_array(labels: ArrayLike) -> Array:
    """Numbers, or names as text."""
    values = labels.detach().cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if values.dtype.kind not in "USO":
        return values
    cells, names = np.asarray(labels, object).ravel(), values.astype(str)
    for row, (cell, name) in enumerate(zip(cells, names.ravel().tolist(), strict=True)):
        if not name.strip() or (name in MISSING and not isinstance(cell, str | bytes)):
            raise InputError(f"Sample {row} has no label. Remove the samples that have none.")
    return np.array(values.tolist()) if all(isinstance(cell, Real) for cell in cells) else names


def are_names(values: Array) -> bool:
    return values.dtype.kind == "U"


def class_order(*splits: Iterable[str]) -> list[str]:
    """The first split's names in order, by value if all are numbers; then those that only later splits have."""
    ordered = []
    for split in splits:
        names = sorted({str(name) for name in split})
        ordered += sorted(names, key=int) if all(name.isdecimal() for name in names) else names
    return list(dict.fromkeys(ordered))


def indexed(values: Array, count: int, classes: Sequence[str] | None) -> tuple[Tensor, tuple[str, ...]]:
    """The class indices and names for a `label_array` of indices, one-hot rows or names."""
    names = None if classes is None else tuple(str(name) for name in classes)
    if are_names(values):
        found, values = np.unique(values, return_inverse=True)
        names = names or tuple(class_order(found))
        if unknown := sorted(set(found.tolist()) - set(names)):
            raise InputError(f"These labels are not among the class names: {', '.join(unknown[:10])}.")
        indices = indices_by_name(names)
        values = np.array([indices[name] for name in found])[values]
    elif values.ndim == 2 and values.shape[1] > 1 and ((values == 1).sum(1) == 1).all() and values.sum() == count:
        names = names or numerals(values.shape[1])
        values = values.argmax(1)
    y = as_labels(values, count)
    highest = int(y.max())
    if highest >= (len(names) if names else MAX_CLASSES):
        limit = f"{len(names)} class names" if names else f"a limit of {MAX_CLASSES:,} classes"
        raise InputError(f"Label {highest} is too large for {limit}. Number the classes from 0.")
    return y, names or numerals(highest + 1)


def indices_by_name(names: Sequence[str]) -> dict[str, int]:
    indices = {name: index for index, name in enumerate(names)}
    if repeated := [name for index, name in enumerate(names) if indices[name] != index]:
        raise InputError(f"Two classes are named {repeated[0]!r}, so labels cannot be matched by name. Use indices.")
    return indices


def numerals(count: int) -> tuple[str, ...]:
    return tuple(str(index) for index in range(count))
