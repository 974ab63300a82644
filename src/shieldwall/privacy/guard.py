"""A fitted guard."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.files import require_free_folder
from shieldwall.privacy import storage
from shieldwall.privacy.editor import Editor
from shieldwall.privacy.expectations import Expectations
from shieldwall.privacy.manifest import Description
from shieldwall.privacy.ratings import Ratings
from shieldwall.privacy.release import Release
from shieldwall.privacy.request import Request
from shieldwall.privacy.settings import Layout
from shieldwall.privacy.tables import read_ratings
from shieldwall.privacy.tables.matrices import MatrixSource
from shieldwall.privacy.tables.wording import listed, quoted
from shieldwall.privacy.workers import workers


class Guard:
    def __init__(self, description: Description, editor: Editor, secret: bytes) -> None:
        self.description, self.editor, self._secret = description, editor, secret

    def __repr__(self) -> str:
        about = self.description
        return f"Guard({about.attribute!r}, {len(about.values)} values, {len(self.editor.items):,} items)"

    @property
    def expectations(self) -> Expectations | None:
        """What `fit` measured; None if it had too few users, or no budgets."""
        return self.description.expectations

    def protect(self, ratings: Any, budget: float | str = 4, **options: Any) -> Any:
        """Protected ratings, of the kind that was given. `Request` and `Layout` list `options`."""
        return self.release(ratings, budget, **options).ratings

    def release(self, ratings: Any, budget: float | str = 4, **options: Any) -> Release:
        """`protect`, with the list of edits, the protection to expect, and ways to write them."""
        named = {name: options.pop(name) for name in Layout.model_fields if name in options}
        layout = Layout(**dict.fromkeys(self.description.ignored, "none") | named)
        request, about = Request(budget=budget, **options), self.description
        request.distribution(about.values, self.editor.attriguard.prior)
        source = read_ratings(ratings, **layout.model_dump(), scale=about.scale, private=about.attribute)
        self._check_items(source.ratings, isinstance(source, MatrixSource))
        with workers() as pool:
            edited = self.editor.edit(source.ratings, request, self._secret, pool)
        return Release(source, edited, request, self.editor, about)

    def succeeding(self, earlier: "Guard") -> "Guard":
        """This guard with the secret of one that it replaces, so that its users keep their draws."""
        return Guard(self.description, self.editor, earlier._secret)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Only their owner can read the secret and the tables."""
        require_free_folder(Path(folder), overwrite)
        storage.write_guard(Path(folder), self.description, self.editor, self._secret)

    def _check_items(self, ratings: Ratings, matrix: bool) -> None:
        width, own = self.description.columns, self.editor.items
        if matrix and width is None:
            raise InputError("This guard knows items by their ids, which a matrix lacks. Give a table or a file.")
        if matrix and len(ratings.items) < (width or 0):
            raise InputError(f"This guard was fitted on {width:,} columns, but the matrix has {len(ratings.items):,}.")
        if matrix or not ratings.levels.nnz:
            return
        known = self.editor.known(ratings.items)
        if (known < 0).all():
            raise InputError(
                f"The guard knows none of these items, so it cannot protect them. They look like "
                f"{listed(ratings.items[:3].to_pylist())}, and its own like {listed(own[:3].to_pylist())}."
            )
        # Such an item would go unprotected, and the guard's spelling of it would mark every row that was added.
        if accented := [item for item in ratings.items.filter(known < 0).to_pylist() if not item.isascii()]:
            absent = set(map(_composed, own.take(np.setdiff1d(np.arange(len(own)), known)).to_pylist()))
            if respelled := [item for item in accented if _composed(item) in absent]:
                item = respelled[0]
                raise InputError(
                    f"The guard knows the item {quoted(item)} with its accents stored another way (Unicode's NFC and "
                    "NFD). Store them as in the ratings that it was fitted on, or fit it again."
                )


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def load(folder: str | Path) -> Guard:
    """Open a stored guard. No stored code is run."""
    return Guard(*storage.read_guard(Path(folder)))
