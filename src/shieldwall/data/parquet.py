"""Parquet files, as Hugging Face publishes image datasets."""

import io
import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shieldwall.data.dataset import Dataset
from shieldwall.data.labels import class_order
from shieldwall.data.pictures import Named, Pictures
from shieldwall.data.shaping import SURVEYED, Form
from shieldwall.data.splits import choose_part, part_named
from shieldwall.errors import InputError, blaming

LABEL_COLUMNS = ("label", "fine_label", "labels", "target", "class")
BATCH_ROWS = 64


def read_parquet(root: Path, files: list[Path], split: str, form: Form) -> Dataset:
    """`files` are those below the folder `root`, or `root` itself."""
    groups: dict[str | None, list[Path]] = {}
    for file in files:
        groups.setdefault(part_named(str(file.relative_to(root))), []).append(file)
    if None in groups and len(groups) > 1 and not ("train" in groups and len(groups) > 2):
        raise InputError(f"Cannot tell the split of {groups[None][0]}. Put train or test in its name, or move it.")
    parts = {part: _Shards(paths) for part, paths in groups.items()}
    # A test split whose labels are kept secret has -1 for each.
    parts = {part: shards for part, shards in parts.items() if shards.labeled}
    if not parts or ("train" in groups and "train" not in parts):
        raise InputError(f"{root} has no labeled samples.")
    part, undivided = choose_part(parts, split, root)
    shards, first = parts[part], parts.get("train", parts[part])
    if len(homes := sorted({str(path.parent) for path in shards.paths})) > 1:
        raise InputError(f"{root} has Parquet files in several folders: {', '.join(homes[:5])}. Name one of those.")
    shape = first.pictures.shape(form, range(min(len(first.labels), SURVEYED)))
    names = shards.names
    if shards.labels.dtype.kind == "O":
        names = class_order(first.labels, shards.labels)
    elif (shards.labels < 0).any():
        raise InputError(f"{root} has samples without a label, marked -1. Remove those rows.")
    return replace(shards.pictures.dataset(shape, shards.labels, names, form), undivided=undivided)


def has_pictures(path: Path) -> bool:
    with _reading(path):
        return any(_holds_files(field.type) for field in pq.read_schema(path))


class _Shards:
    def __init__(self, paths: list[Path]) -> None:
        self.paths, self._groups, labels = paths, [], list[Any]()
        for path in paths:
            with _reading(path), pq.ParquetFile(path) as file:
                columns = _columns(file.schema_arrow)
                if labels and columns != (self._image, self._label, self.names):
                    raise InputError(f"Its columns or classes differ from those of {paths[0].name}.")
                self._image: str = columns[0]
                self._label: str = columns[1]
                self.names: list[str] | None = columns[2]
                column = file.read([self._label])[self._label]
                if 0 < column.null_count < len(column):
                    raise InputError("Some rows have no label. Remove them.")
                labels.append(np.full(len(column), -1) if column.null_count else np.asarray(column))
                counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
                self._groups += [(path, group, sum(counts[:group]), count) for group, count in enumerate(counts)]
        self.labels = np.concatenate(labels)
        self.labeled = bool((self.labels != -1).any())
        self.pictures = Pictures(len(self.labels), self._files, repr([(p.name, p.stat().st_size) for p in paths]))
        self._starts = [0, *accumulate(group[-1] for group in self._groups)]
        self._cursor: Iterator[tuple[Any, Path, int]] = iter(())
        self._next = self._end = 0

    def _files(self, rows: Iterable[int]) -> Iterator[Named]:
        """Rows are mostly asked for in order, so reading goes on from where it stopped."""
        for row in rows:
            if not self._next <= row < self._end:
                index = bisect_right(self._starts, row) - 1
                self._cursor = self._cells(*self._groups[index][:3])
                self._next, self._end = self._starts[index : index + 2]
            while self._next <= row:
                (cell, path, number), self._next = next(self._cursor), self._next + 1
            content = cell["bytes"] if isinstance(cell, dict) else cell
            if content is None and cell and cell.get("path"):
                raise InputError(
                    f"{path}, row {number}, holds only a picture's path, {cell['path']}. "
                    "Embed the pictures' bytes, or put the files in a folder for each class."
                )
            yield io.BytesIO(content or b""), f"{path}, row {number},"

    def _cells(self, path: Path, group: int, number: int) -> Iterator[tuple[Any, Path, int]]:
        with _reading(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(BATCH_ROWS, [group], [self._image], use_threads=False):
                yield from ((cell, path, number + index) for index, cell in enumerate(batch[0].to_pylist()))
                number += len(batch)


def _columns(schema: Any) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {column: feature["names"] for column, feature in features.items() if "names" in feature}
    images = [field.name for field in schema if _holds_files(field.type)]
    images = [name for name in images if name.lower() in ("image", "img")] or images
    labels = [name for known in LABEL_COLUMNS for name in schema.names if name.lower() == known][:1] or list(names)
    if len(images) != 1 or len(labels) != 1 or pa.types.is_nested(schema.field(labels[0]).type):
        raise InputError(
            f"Expected encoded pictures in `image` and one class in `label`, not: {', '.join(schema.names)}."
        )
    return images[0], labels[0], names.get(labels[0])


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in [field.name for field in kind]
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with blaming(path):
            yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file. Download it again. ({error})") from None
