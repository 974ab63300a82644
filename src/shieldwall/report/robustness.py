"""An evaluation's verdict in words, and its files."""

from pathlib import Path
from typing import Any

from shieldwall.files import require_free_folder
from shieldwall.records import Evaluation, Table, tables_in
from shieldwall.report.folders import write_report


class Report(Evaluation):
    def __repr__(self) -> str:
        return f"Report(clean accuracy {self.clean}, {self.headline} {self.worst_case} at {self.budget})"

    @property
    def verdict(self) -> str:
        clean, kept = self.clean.value, self.worst_case.value
        if self.robust_accuracy is None:
            return "Robustness was not measured: the strongest attacker was left out."
        if self.clean.high < 0.5:
            return "It is mostly wrong even without an attack."
        if kept >= 0.5 * clean:
            attacker = "a shortened attack" if self.shortened else "an attacker who knows everything"
            return f"It holds{' in part' * (kept < 0.9 * clean)} against {attacker}."
        if kept >= 0.1 * clean:
            return "It mostly falls to an attacker who knows everything."
        return "It falls to an attacker who knows everything."

    @property
    def explanation(self) -> str:
        limit = "by at most" if self.norm == "linf" else "within a total (L2) distance of"
        return (
            f"Of {self.samples:,} samples, it gets {self.clean.value:.1%} right as they are. When an attacker may "
            f"change the input's values {limit} {self.budget.split()[1]} on a scale of 0 to 1, "
            f"{self.worst_case.value:.1%} stay right under every attack that was run. A stronger attack could "
            "only lower that figure."
        )

    @property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in tables_in(self.sections)}

    def summary(self) -> dict[str, Any]:
        """What `report.json` holds, apart from the tables."""
        return {
            "clean_accuracy": self.clean_accuracy,
            "robust_accuracy": self.robust_accuracy,
            "verdict": self.verdict,
            "subject": self.subject,
            "eps": self.eps,
            "norm": self.norm,
            "samples": self.samples,
            "clean": self.clean._asdict(),
            "worst_case": {"name": self.headline, **self.worst_case._asdict()},
            "threats": {name: share._asdict() for name, share in self.by_threat.items()},
            "checks": [check._asdict() for check in self.checks],
            "settings": dict(self.settings),
            "seconds": round(self.seconds, 1),
            "rerun": self.rerun,
        }

    def save(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Write `report.html` with its JSON, CSV tables and PDF figures, and return the page's path."""
        require_free_folder(Path(folder), overwrite)
        return write_report(
            Path(folder), "robustness.html", self.sections, self.summary(), [self.outcomes], report=self
        )
