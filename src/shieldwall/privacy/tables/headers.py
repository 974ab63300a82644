"""The usual names of columns, and which row holds them."""

import re
import unicodedata
from collections.abc import Collection

from shieldwall.privacy.tables.cells import BLANKS, all_numbers


def _joined(starts: str, ends: str) -> str:
    return " ".join(start + end for end in ends.split(",") for start in starts.split())


_PEOPLE = "user customer reviewer member person account visitor profile client rater respondent participant"
_THINGS = "item movie product app book anime game film song track recipe business video article show page place artist"
_USERS = f"{_joined(_PEOPLE, 'id,,idx,name')} uid users authorid id name"
_ITEMS = f"{_joined(_THINGS, 'id,')} iid asin parentasin isbn sku {_joined(_THINGS, 'idx,name,title')} items title"
_RATINGS = f"rating ratings stars star score {_joined(f'user my star review {_THINGS}', 'rating,score')}"
_TIMES = f"timestamp time unixreviewtime datetime date {_joined('review rating event', 'timestamp,time,date')}"

USUAL_NAMES = {
    "user": _USERS.split(),
    "item": _ITEMS.split(),
    "rating": [*_RATINGS.split(), "overall", "rate", "vote", "liked", "like"],
    "time": [*_TIMES.split(), "ts", "ratedat", "daterated", "createdat"],
}
"""In order of preference, where a table has several."""
PERSONAL = {"age", "gender", "sex", "zip", "zipcode", "postcode", "occupation", "income", "birthyear", "city"}


def simplified(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    name = re.sub(r":(token|float)(_seq)?$", "", unicodedata.normalize("NFKC", name).strip().casefold())
    return re.sub(r"[\W_]+", "", name) or name


def known_cells(row: list[str], known: Collection[str]) -> int:
    return sum(simplified(cell) in known for cell in row)


def find_header(rows: list[list[str]], known: Collection[str]) -> tuple[int | None, int]:
    """The header's position, if there is one, and where the data starts. Titles and notes may come before both."""
    filled = [sum(map(bool, row)) for row in rows]
    least = min(2, sorted(count for count in filled if count)[sum(map(bool, filled)) // 2])
    candidates = [position for position, count in enumerate(filled) if count >= least]
    first = candidates[0]
    best = max(candidates[:20], key=lambda position: known_cells(rows[position], known))
    hits = known_cells(rows[best], known)
    # One usual name amid data may be chance, such as a user whose occupation is `artist`.
    named = simplified(rows[best][0]) in known or not any(all_numbers([cell]) for cell in rows[best])
    if hits > 1 or (hits and named and (best == first or not _alike(rows[first], rows[best + 1 :]))):
        return best, best + 1
    if len(candidates) > 1 and (not rows[first][0] or not _alike(rows[first], rows[first + 1 :])):
        return first, first + 1
    return None, first if least > 1 else 0


def _alike(row: list[str], others: list[list[str]]) -> bool:
    """Whether `row` could be one of the others: it is as wide, and has numbers, or digits wherever they all do."""
    if not any(len(other) == len(row) for other in others):
        return False
    if re.search(r"\d", row[0]) and any(all_numbers([cell]) for cell in row):
        return True
    for position, cell in enumerate(row):
        below = [other[position] for other in others if position < len(other)]
        below = [other for other in below if other.lower() not in BLANKS]
        if (
            cell.lower() not in BLANKS
            and below
            and not re.search(r"\d", cell)
            and all(re.search(r"\d", other) for other in below)
        ):
            return False
    return True
