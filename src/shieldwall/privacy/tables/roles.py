"""Which column holds the user, the item, the rating and the time."""

from collections.abc import Collection, Mapping

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import all_numbers, number
from shieldwall.privacy.tables.headers import PERSONAL, USUAL_NAMES, simplified
from shieldwall.privacy.tables.sheets import Name, Sheet

EARLIEST_TIME = 1900_01_01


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
    if "user" not in roles or ("item" in roles and given["user"] is None and _counts_rows(sheet, roles["user"])):
        raise missing(sheet, "user")
    if "item" not in roles and ("rating" in roles or not sheet.headed):
        raise missing(sheet, "item")
    if "item" in roles and "rating" not in roles and "rating" not in absent and not likes:
        _refuse_unnamed_ratings(sheet, {*roles.values(), *private})
        _refuse_private_ratings(sheet, private)
    return {role: roles[role] for role in USUAL_NAMES if role in roles}


def missing(sheet: Sheet, role: str) -> InputError:
    alone = " If the ratings are all one person's, add a column `user` with one id throughout." * (role == "user")
    return InputError(
        f"{sheet.origin}: cannot tell which column holds the {role}. {sheet.choices()} "
        f"Name it with --{role} ({role}= in Python).{alone}"
    )


def _counts_rows(sheet: Sheet, column: int) -> bool:
    """A database's export starts with `id`, which is then the row's and not the user's."""
    cells = sheet.cells(column)
    return simplified(sheet.names[column]) == "id" and len(set(cells)) == len(cells) > 2


def _positions(sheet: Sheet, named: Mapping[str, int]) -> dict[str, int]:
    """Without a header the order is MovieLens's: user, item, rating, time."""
    if len(sheet.used) > len(USUAL_NAMES):
        return {}
    free = [column for column in sheet.used if column not in named.values()]
    # Only what looks like a time may be written as one: a column of ages must not be.
    times = {"time": free.pop()} if len(sheet.used) > 2 and free and _are_times(sheet.cells(free[-1])) else {}
    return dict(zip((role for role in ("user", "item", "rating") if role not in named), free, strict=False)) | times


def _are_times(cells: list[str]) -> bool:
    values = [(number(cell), cell) for cell in cells]
    return any(cell[:1].isdigit() and len(cell) >= 8 if n is None else n >= EARLIEST_TIME for n, cell in values)


def _refuse_unnamed_ratings(sheet: Sheet, taken: Collection[int]) -> None:
    """Reading ratings as likes would lose them."""
    for column, name in enumerate(sheet.names):
        if column not in taken and simplified(name) not in PERSONAL and all_numbers(sheet.cells(column)):
            raise InputError(
                f"{sheet.origin}: cannot tell whether {sheet.label(column)} holds the ratings. Name their column with "
                "--rating (rating= in Python), or give `none` there to read each row as a like."
            )


def _refuse_private_ratings(sheet: Sheet, private: Collection[int]) -> None:
    """An attribute such as a credit `score` may only share its name with the ratings."""
    for column in private:
        if simplified(sheet.names[column]) in USUAL_NAMES["rating"] and all_numbers(sheet.cells(column)):
            raise InputError(
                f"{sheet.origin}: {sheet.label(column)} may hold the ratings or the private attribute. Rename it if "
                "it holds ratings, or give --rating none (rating= in Python) to read each row as a like."
            )
