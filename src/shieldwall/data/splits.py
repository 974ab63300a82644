"""Which of the parts that data comes in is for training, and which for testing."""

import re
from collections.abc import Collection
from typing import Literal

from shieldwall.errors import InputError

Split = Literal["train", "test"]

PARTS = {"train": ("train", "training"), "test": ("test", "testing"), "validation": ("validation", "valid", "val")}


def part_named(name: str) -> str | None:
    """The part that a name such as `x_test`, `Training` or `train-00000-of-00003` speaks of."""
    words = re.findall("[a-z]+", name.lower())
    found = [part for part, names in PARTS.items() if set(names) & set(words)]
    return found[0] if len(found) == 1 else None


def choose_part(parts: Collection[str | None], split: str, source: object) -> tuple[str | None, bool]:
    """The part to read for `split`, and whether it is undivided: all there is to train and to test on."""
    tested = next((part for part in ("test", "validation") if part in parts), None)
    if tested is None:
        return "train" if "train" in parts else None, True
    if split == "train" and "train" not in parts:
        raise InputError(f"{source} has a {tested} split, but no training split.")
    return "train" if split == "train" else tested, False
