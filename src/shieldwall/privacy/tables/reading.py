"""Reading ratings from whatever holds them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from shieldwall.errors import InputError
from shieldwall.privacy.tables.delimited import TextFile
from shieldwall.privacy.tables.headers import USUAL_NAMES, simplified
from shieldwall.privacy.tables.long_tables import read_long
from shieldwall.privacy.tables.matrices import read_matrix
from shieldwall.privacy.tables.pair_lists import is_pair_list, read_pair_list
from shieldwall.privacy.tables.roles import find_roles
from shieldwall.privacy.tables.scales import LIKES, Scale, parse_scale
from shieldwall.privacy.tables.sheets import Name, is_table, is_text, open_sheet, reading
from shieldwall.privacy.tables.source import Source
from shieldwall.privacy.tables.wide_tables import read_wide


def read_ratings(
    source: Any,
    *,
    user: Name | None = None,
    item: Name | None = None,
    rating: Name | None = None,
    time: Name | None = None,
    scale: str | Sequence[float] | None = None,
    private: str | Sequence[str] = (),
) -> Source:
    """Reads a file, a DataFrame, an Arrow table, or a users x items matrix.

    Columns are named, or counted from 1; `rating` and `time` may be "none". Columns named in `private` are never
    read, which matters in a wide table, where a column of numbers would pass for an item.
    """
    given = None if scale is None else parse_scale(scale)
    names = {"user": user, "item": item, "rating": rating, "time": time}
    private = [private] if isinstance(private, str) else private
    private = [part for name in private for part in (name, *name.split(","))]
    if issparse(source) or isinstance(source, np.ndarray):
        return read_matrix(source, given)
    if is_table(source):
        return _read_table(source, names, private, given)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read ratings from a {type(source).__name__}. "
            "Give a path, a SciPy sparse matrix, a NumPy array, a pandas DataFrame or an Arrow table."
        )
    with reading(path := Path(source)):
        if is_text(path) and is_pair_list((file := TextFile.at(path)).head()):
            return read_pair_list(file, given)
        return _read_table(file if is_text(path) else path, names, private, given)


def _read_table(source: Any, names: Mapping[str, Name | None], private: Sequence[str], given: Scale | None) -> Source:
    known = {name for usual in USUAL_NAMES.values() for name in usual}
    known |= {simplified(name) for name in names.values() if isinstance(name, str) and not name.isdecimal()}
    sheet = open_sheet(source, known - {"", "none"})
    hidden = {column for name in private for column in sheet.matches(name)}
    roles = find_roles(sheet, names, hidden, likes=given == LIKES)
    if "item" in roles:
        return read_long(sheet, roles, given, time_required=names["time"] is not None)
    return read_wide(sheet, roles, hidden, given)
