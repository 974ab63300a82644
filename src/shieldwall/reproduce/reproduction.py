"""The report of a reproduction: every claim with its verdict, and then the studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shieldwall.records import Table
from shieldwall.report.folders import write_report
from shieldwall.reproduce.claims import VERDICTS, Ruling
from shieldwall.reproduce.notebook import Notebook
from shieldwall.reproduce.results import Account, Results
from shieldwall.reproduce.studies import L, Study


@dataclass(frozen=True)
class Reproduction:
    paper: str
    results: Results
    rulings: Sequence[Ruling]
    """On the claims that this dataset can settle."""
    elsewhere: Sequence[Ruling]
    """On those that need another."""
    page: Path

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.results.settings)

    @property
    def tally(self) -> dict[str, int]:
        return {verdict: sum(each.verdict == verdict for each in self.rulings) for verdict in VERDICTS}

    @property
    def unfinished(self) -> list[str]:
        return [name for name, account in self.results.accounts.items() if account.finished < account.planned]

    @property
    def studies(self) -> Table:
        columns = {"study": "", "steps finished": "d", "steps": "d", "seconds": ",.0f", "devices": ""}
        accounts = self.results.accounts.items()
        rows = [[name, each.finished, each.planned, each.seconds, ", ".join(each.devices)] for name, each in accounts]
        return Table("studies", columns, rows)

    @property
    def claims(self) -> Table:
        return Table("claims", dict.fromkeys(Ruling._fields, ""), [*self.rulings, *self.elsewhere])

    def summary(self) -> dict[str, Any]:
        return {
            "paper": self.paper,
            "dataset": self.results.dataset,
            "settings": self.settings,
            "verdicts": self.tally,
            "claims": self.claims.records(),
            "studies": self.studies.records(),
            "unfinished": self.unfinished,
        }


def write_reproduction(
    notebook: Notebook, lab: L, studies: Sequence[Study[L]], results: Results, paper: str, notes: Sequence[str]
) -> Reproduction:
    """Report whatever is finished. `notes` say how to read the figures."""
    claims = [claim for study in studies for claim in study.claims]
    here, elsewhere = ([each.judged(results) for each in claims if each.applies(results) is it] for it in (True, False))
    reproduction = Reproduction(paper, results, here, elsewhere, notebook.folder / "report.html")
    begun = [study for study in studies if results.so_far(study.name)]
    sections = [section for study in begun for section in study.sections(lab, results)]
    unlisted = [reproduction.claims, *(_all_rows(study.name, results.accounts[study.name]) for study in begun)]
    with notebook.lock("report"):
        summary = reproduction.summary()
        write_report(
            notebook.folder, "reproduction.html", sections, summary, unlisted, reproduction=reproduction, notes=notes
        )
    return reproduction


def _all_rows(study: str, account: Account) -> Table:
    keys = {key: "" for row in account.rows for key, value in row.items() if not isinstance(value, list)}
    return account.rows.table(f"all_{study.replace('-', '_')}", keys)
