"""Folders of photos, one for each class."""

import hashlib
import os
import unicodedata
from dataclasses import replace
from pathlib import Path

from shieldwall.data.dataset import Dataset
from shieldwall.data.images import images_below, visible
from shieldwall.data.labels import class_order
from shieldwall.data.pictures import Pictures
from shieldwall.data.shaping import SURVEYED, Form
from shieldwall.data.splits import choose_part, part_named
from shieldwall.errors import InputError

Classes = dict[str, list[Path]]


def read_class_folders(root: Path, split: str, form: Form) -> Dataset:
    parts = _parts(root)
    part, undivided = choose_part(parts, split, root)
    # The training split sets the shape and the numbering for both.
    classes, first = parts[part], parts.get("train", parts[part])
    names = class_order(first, classes)
    surveyed = _pictures(first)
    shape = surveyed.shape(form, range(0, surveyed.count, -(-surveyed.count // SURVEYED)))
    labels = [name for name, files in classes.items() for _ in files]
    return replace(_pictures(classes).dataset(shape, labels, names, form), undivided=undivided)


def _parts(root: Path) -> dict[str | None, Classes]:
    folders = _by_folder(root)
    if not folders:
        raise InputError(
            f"{root} holds no dataset. Put photos in a folder for each class, and name the folder above those; "
            "or name Parquet, IDX, CIFAR binary, .npy or .npz files."
        )
    parts: dict[str | None, Classes] = {}
    others = []
    for name, files in folders.items():
        part, classes = part_named(name), _grouped(root, files, depth=1)
        if part and [part_named(inner) for inner in classes] == [part]:
            # An archive was unpacked into a folder of its name, as in train/train/cat.
            classes = _grouped(root, files, depth=2)
        # "train" may be a class too, but then its photos are not in classes of their own.
        if part and _hold_most(classes, files):
            if parts.setdefault(part, classes) is not classes:
                raise InputError(f"{root} has several {part} folders. Keep one.")
        elif part is None:
            others.append(name)
    if list(parts) == ["train"] and others:
        raise InputError(
            f"{root} has a training folder beside {others[0]}, which may be a class or a split. Name the test "
            "split `test`; or, if these are classes, keep their photos directly in them."
        )
    if "train" in parts or (parts and not others):
        return parts
    if {"train"} < {part_named(name) for name in folders} and not others:
        raise InputError(f"The photos in {root} have no classes. Put them in folders such as {root / 'train/cat'}.")
    [only, *more] = folders.values()
    if not more and _hold_most(_grouped(root, only, depth=1), only):
        # An unpacked archive adds a level.
        return _parts(root / only[0].relative_to(root).parts[0])
    return {None: folders}


def _hold_most(classes: Classes, files: list[Path]) -> bool:
    return 2 * sum(map(len, classes.values())) > len(files)


def _by_folder(root: Path) -> Classes:
    return _grouped(root, [file for path in visible(root) if path.is_dir() for file in images_below(path)], depth=0)


def _grouped(root: Path, files: list[Path], depth: int) -> Classes:
    """`files` by their folder `depth` levels below `root`. Those that lie higher are strays."""
    groups: Classes = {}
    level = len(root.parts) + depth
    for file in files:
        if len(file.parts) > level + 1:
            # macOS spells accents in file names differently, and a name need not be valid text at all.
            name = unicodedata.normalize("NFC", os.fsencode(file.parts[level]).decode(errors="backslashreplace"))
            groups.setdefault(name, []).append(file)
    return groups


def _pictures(classes: Classes) -> Pictures:
    files = [file for each in classes.values() for file in each]
    listing = repr([(file.name, file.exists() and file.stat().st_size) for file in files])
    signature = hashlib.sha256(listing.encode()).hexdigest()
    return Pictures(len(files), lambda rows: ((files[row], files[row]) for row in rows), signature)
