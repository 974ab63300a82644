"""The AttriGuard authors' files: one user a line, as item:score pairs."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import Column, ColumnBuilder, row_numbers
from shieldwall.privacy.tables.delimited import BLOCK, TextFile
from shieldwall.privacy.tables.entries import Entries, assemble
from shieldwall.privacy.tables.scales import Scale
from shieldwall.privacy.tables.sheets import check_count
from shieldwall.privacy.tables.source import Source
from shieldwall.privacy.tables.wording import quoted

PAIR = r"(?P<item>\d+):(?P<score>[^:\s]+)"


def is_pair_list(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip()), "")
    return re.fullmatch(r"\s*+(\d++:[\d.]++\s*+)++", first) is not None


def read_pair_list(file: TextFile, given: Scale | None) -> Source:
    items, scores = ColumnBuilder(typed=False), ColumnBuilder(typed=False)
    owners = []
    height = total = 0
    with file.open() as stream:
        while text := stream.read(BLOCK) + file.line(stream):
            lines = pc.ascii_split_whitespace(pa.array(text.removesuffix("\n").split("\n")))
            filled = pc.not_equal(words := lines.flatten(), "")
            words, rows = words.filter(filled), lines.value_parent_indices().filter(filled).to_numpy() + height
            pairs = pc.extract_regex(words, f"^{PAIR}$")
            if pairs.null_count:
                at = pairs.is_null().index(True).as_py()
                problem = f"{quoted(words[at].as_py())} is not an item:score pair. Correct or remove it."
                raise InputError(f"{file.path}, row {rows[at] + 1}: {problem}")
            items.add(pairs.field("item"))
            scores.add(pairs.field("score"))
            owners.append(rows)
            height += len(lines)
            check_count(max(height, total := total + len(rows)), str(file.path))
    rows = np.concatenate(owners)

    def fault(at: int, problem: str) -> InputError:
        return InputError(f"{file.path}, row {rows[at] + 1}: {problem}")

    users = Column(pa.concat_arrays([pa.array([""]), row_numbers(rows[-1] + 1)]), rows + 1, pa.string())
    ratings, _, understood = assemble(Entries(users, items.finish(), scores.finish(), fault), given)
    layout = "Read one user a line, as item:score pairs. Output has one rating a row, and numbers the users from 0."
    return Source(replace(ratings, users=None), [layout, *understood])
