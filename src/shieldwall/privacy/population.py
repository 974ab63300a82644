"""The users who disclosed the attribute: the only ones that anything is trained or measured on."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from shieldwall.errors import InputError
from shieldwall.privacy.attriguard import AttriGuard
from shieldwall.privacy.draws import id_keys, names_of
from shieldwall.privacy.editor import Editor
from shieldwall.privacy.hardened import fit_hardened
from shieldwall.privacy.hardened.knowledge import MIN_RATERS, common_items
from shieldwall.privacy.ratings import Array, Attribute, Ratings
from shieldwall.privacy.request import PolicyName
from shieldwall.privacy.settings import FitSettings, Layout
from shieldwall.privacy.tables import read_attribute, read_ratings
from shieldwall.privacy.tables.matrices import MatrixSource
from shieldwall.privacy.tables.wording import counted

MIN_HOLDERS, MAX_VALUES, MAX_USERS = 5, 100, 60_000
BUDGETS = (1.0, 2.0, 4.0, 10.0, 20.0, 40.0, 100.0)


@dataclass(frozen=True)
class Population:
    ratings: Ratings
    attribute: Attribute
    understood: Sequence[str] = ()
    from_matrix: bool = False

    @classmethod
    def read(cls, ratings: Any, users: Any, settings: FitSettings) -> Self:
        """In a shuffled order, so that no split follows the file's."""
        layout = settings.model_dump(include=set(Layout.model_fields))
        private = settings.attribute if isinstance(settings.attribute, str | tuple) else ()
        source = read_ratings(ratings, **layout, scale=settings.scale, private=private)
        table = source.ratings
        attribute, understood = read_attribute(
            users, table, settings.attribute, user=settings.user_key, bins=settings.bins
        )
        notes, labels = [*source.understood, *understood], np.where(table.sizes > 0, attribute.labels, -1)
        if empty := int((labels != attribute.labels).sum()):
            notes.append(f"{counted(empty, 'user')} without ratings: left out.")
        holders = np.bincount(labels[labels >= 0], minlength=len(attribute.values))
        kept = np.flatnonzero(holders >= MIN_HOLDERS)
        if not 2 <= len(kept) <= MAX_VALUES:
            raise InputError(
                f"{attribute.name!r} needs 2 to {MAX_VALUES} values with at least {MIN_HOLDERS} users each, but has "
                f"{len(kept)}. Bin or merge its values, or bring more users."
            )
        if rare := int(holders.sum() - holders[kept].sum()):
            notes.append(f"{counted(rare, 'user')} with a value that fewer than {MIN_HOLDERS} share: left out.")
        rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(np.isin(labels, kept)))
        if len(rows) > MAX_USERS:
            notes.append(f"Using a sample of {MAX_USERS:,} of the {len(rows):,} users who disclosed it.")
            rows = rows[:MAX_USERS]
        values = tuple(attribute.values[index] for index in kept)
        return cls(
            table[rows],
            Attribute(attribute.name, values, np.searchsorted(kept, labels[rows])),
            notes,
            isinstance(source, MatrixSource),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, ratings=self.ratings[rows], attribute=replace(self.attribute, labels=self.labels[rows]))

    @property
    def levels(self) -> csr_array:
        return self.ratings.levels

    @property
    def labels(self) -> Array:
        return self.attribute.labels

    @property
    def classes(self) -> int:
        return len(self.attribute.values)

    @property
    def prior(self) -> Array:
        return np.bincount(self.labels, minlength=self.classes) / len(self)

    @property
    def top(self) -> int:
        return len(self.ratings.scale)

    @property
    def budgets(self) -> tuple[float, ...]:
        """Those worth trying: up to the size of a whole profile."""
        return tuple(budget for budget in BUDGETS if budget <= max(4, self.ratings.sizes.mean()))

    def split(self, shares: Sequence[float]) -> list[Self]:
        """Groups with the same mix of values."""
        places = np.empty(len(self))
        for label in range(self.classes):
            holders = self.labels == label
            places[holders] = (np.arange(holders.sum()) + 0.5) / holders.sum()
        groups = np.searchsorted(np.cumsum(shares)[:-1], places)
        return [self[np.flatnonzero(groups == group)] for group in range(len(shares))]

    def editor(
        self, settings: FitSettings, policies: Sequence[PolicyName], pool: Executor, advance: Callable[[float], object]
    ) -> Editor:
        """Both mechanisms, fitted on these users. The default can follow only `policies`."""
        common = common_items(self.levels)
        if not (count := int(common.sum())):
            raise InputError(f"No item has {MIN_RATERS} raters to learn from. Bring more users, or check the columns.")
        levels, values, seed = self.levels[:, np.argsort(~common, kind="stable")], self.attribute.values, settings.seed
        levels.sort_indices()
        paper = pool.submit(AttriGuard.fit, levels[:, :count], self.labels, values, self.top, settings.defender, seed)
        names = names_of(self.ratings, id_keys(self.ratings.items))
        hardened = fit_hardened(
            levels, count, names, self.labels, self.classes, self.top, policies, self.budgets, seed, pool, advance
        )
        return Editor(self.ratings.items.filter(common).cast(pa.string()), hardened, paper.result())
