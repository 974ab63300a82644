"""Which column holds the user, the item, the rating and the time."""

from collections.abc import Collection, Mapping

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import all_numbers, number
from shieldwall.privacy.tables.headers import PERSONAL, USUAL_NAMES, simplified
from shieldwall.privacy.tables.sheets import Name, Sheet

EARLIEST_EPOCH = 1e8


def find_roles(sheet: Sheet, given: Mapping[str, Name | None], private: Collection[int], likes: bool) -> dict[str, int]:
    """Each role's column. A table without an item column can only be wide. `likes` says that none need be a rating."""
    absent = {role for role in ("rating", "time") if given[role] == "none" and not sheet.matches("none")}
    roles = {role: sheet.column(name) for role, name in given.items() if name is not None and role not in absent}
    for role, column in roles.items():
        if column in private or list(roles.values()).count(column) > 1:
            other = "private" if column in private else "named for two roles"
            raise InputError(f"{sheet.origin}: {sheet.label(column)} is {other}. Name another column as the {role}.")
    by_position = {} if sheet.headed else _positions(sheet, roles)
    for role, names in USUAL_NAMES.items():
        if role not in roles and role not in absent:
            taken = {*roles.values(), *private}
            if (found := by_position.get(role, sheet.usual(names, taken))) is not None and found not in taken:
                roles[role] = found
    if not roles.keys() & {"user", "item", "rating"} and sheet.headed and not sheet.names[sheet.used[0]]:
        roles["user"] = sheet.used[0]
    if "user" not in roles:
        raise missing(sheet, "user")
    if "item" not in roles and ("rating" in roles or not sheet.headed):
        raise missing(sheet, "item")
    if "item" in roles and "rating" not in roles and "rating" not in absent and not likes:
        _refuse_unnamed_ratings(sheet, {*roles.values(), *private})
    return {role: roles[role] for role in USUAL_NAMES if role in roles}


def missing(sheet: Sheet, role: str) -> InputError:
    return InputError(
        f"{sheet.origin}: cannot tell which column holds the {role}. {sheet.choices()} "
        f"Name it with --{role} ({role}= in Python)."
    )


def _positions(sheet: Sheet, named: Mapping[str, int]) -> dict[str, int]:
    """Without a header the order is MovieLens's: user, item, rating, time."""
    if len(sheet.used) > len(USUAL_NAMES):
        return {}
    free = [column for column in sheet.used if column not in named.values()]
    roles = dict(zip((role for role in USUAL_NAMES if role not in named), free, strict=False))
    if "rating" in roles and len(sheet.used) == 3 and all(map(_is_time, sheet.cells(roles["rating"]))):
        roles["time"] = roles.pop("rating")
    return roles


def _is_time(cell: str) -> bool:
    value = number(cell)
    return cell[:1].isdigit() and len(cell) >= 8 if value is None else value >= EARLIEST_EPOCH


def _refuse_unnamed_ratings(sheet: Sheet, taken: Collection[int]) -> None:
    """Reading ratings as likes would lose them."""
    for column, name in enumerate(sheet.names):
        if column not in taken and simplified(name) not in PERSONAL and all_numbers(sheet.cells(column)):
            raise InputError(
                f"{sheet.origin}: cannot tell whether {sheet.label(column)} holds the ratings. Name their column with "
                "--rating (rating= in Python), or give `none` there to read each row as a like."
            )
