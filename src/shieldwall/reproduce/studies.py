"""Studies made of steps. Each step is measured once, by whichever process gets to it first."""

import json
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from shieldwall.errors import unknown_name
from shieldwall.files import write_atomically
from shieldwall.progress import Progress
from shieldwall.records import Section
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.notebook import Notebook, read_json
from shieldwall.reproduce.results import Account, Results
from shieldwall.reproduce.rows import Row, Rows

Steps = Mapping[str, Callable[[], Iterable[Row]]]
L = TypeVar("L")


@dataclass(frozen=True)
class Study(Generic[L]):
    """`L` is what a paper's studies share: its data, its scale and its models."""

    name: str
    steps: Callable[[L], Steps]
    """Lists the work without doing any. A step returns rows of plain JSON data."""
    sections: Callable[[L, Results], Iterable[Section]] = lambda lab, results: ()
    """Its part of the report. It is asked once a step is finished, and must cope without the others."""
    claims: Sequence[Claim] = ()


def choose_studies(names: Iterable[str] | None, studies: Sequence[Study[L]]) -> list[Study[L]]:
    """Those named, in that order; all of them for None."""
    known = {study.name: study for study in studies}
    chosen = list(known if names is None else dict.fromkeys(names))
    if unknown := [name for name in chosen if name not in known]:
        raise unknown_name("study", unknown[0], known)
    return [known[name] for name in chosen]


def run_studies(notebook: Notebook, lab: L, studies: Sequence[Study[L]], device: str, shown: bool) -> None:
    """Measure what is missing. A study that fails does not stop the others, and its error is raised at the end."""
    plan = {
        _place(notebook, study, name): (study.name, name, step)
        for study in studies
        for name, step in study.steps(lab).items()
    }
    failures: dict[str, Exception] = {}

    def measure(path: Path) -> None:
        study, name, step = plan[path]
        if study in failures:
            return
        progress.describe(f"{study}: {name}")
        start = time.perf_counter()
        try:
            content = {"rows": list(step()), "seconds": time.perf_counter() - start, "device": device}
            write_atomically(path, json.dumps(content, allow_nan=False))
        except Exception as error:
            failures[study] = error
            progress.note(f"{study} stopped at {name}: {traceback.format_exception_only(error)[-1].strip()}")
            return
        progress.reach(done := sum(each.exists() for each in plan))
        progress.note(f"{done:4}/{len(plan)} {study:15}{name:36}{content['seconds']:8.1f} s")

    with Progress("Measuring", len(plan), shown) as progress:
        notebook.share({path: partial(measure, path) for path in plan})
    if failures:
        raise next(iter(failures.values()))


def read_accounts(notebook: Notebook, lab: L, studies: Sequence[Study[L]]) -> dict[str, Account]:
    accounts = {}
    for study in studies:
        paths = [_place(notebook, study, name) for name in study.steps(lab)]
        steps = [read_json(path) for path in paths if path.exists()]
        accounts[study.name] = Account(
            Rows(row for step in steps for row in step["rows"]),
            len(steps),
            len(paths),
            sum(step["seconds"] for step in steps),
            tuple(sorted({step["device"] for step in steps})),
        )
    return accounts


def _place(notebook: Notebook, study: Study[L], step: str) -> Path:
    return notebook.path("measurements", study.name, f"{step}.json")
