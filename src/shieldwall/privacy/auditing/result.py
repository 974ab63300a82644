"""An audit's verdict in words, and its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shieldwall.files import require_free_folder
from shieldwall.intervals import Share
from shieldwall.privacy.auditing.findings import Findings
from shieldwall.privacy.auditing.sections import sections
from shieldwall.privacy.expectations import WORKS, Expectation, Expectations
from shieldwall.records import Section, Table, tables_in
from shieldwall.report.folders import write_report


@dataclass(frozen=True, repr=False)
class Audit:
    subject: str
    findings: Findings
    seconds: float

    def __repr__(self) -> str:
        before, after = map(self.expectations.spell_interval, (self.unprotected, self.protected))
        return f"Audit(best attacker's {self.expectations.metric} {before} unprotected, {after} protected)"

    @property
    def expectations(self) -> Expectations:
        return self.findings.expectations

    @property
    def unprotected(self) -> Share:
        """The best attacker's accuracy, or its AUC for two values."""
        return self.findings.before.leak.success

    @property
    def protected(self) -> Share:
        """The same, under the default mechanism at the headline's budget."""
        return self.findings.headline().leak.success

    @property
    def verdict(self) -> str:
        attribute, budget = self.findings.population.attribute.name, self.findings.settings.budget
        if not self.expectations.leaks:
            if exposed := self.findings.exposed:
                return f"The ratings reveal whose {attribute} is {exposed[0]}."
            return f"No attacker inferred {attribute} better than by guessing."
        removed = self.expectations.removed(self._headline)
        extent = "most" if removed > WORKS else "part" if removed > WORKS / 3 else "little"
        return f"The ratings reveal {attribute}. A budget of {budget:g} hides {extent} of it."

    @property
    def explanation(self) -> str:
        findings, spell = self.findings, self.expectations.spell
        before, after = findings.before.leak, findings.headline()
        sentences = [
            f"The best attacker ({before.attacker}) has an {self.expectations.metric} of "
            f"{spell(before.success.value)}, where guessing gives {spell(self.expectations.guessing)}.",
            f"After {after.edits:.1f} edits a user by the default mechanism, the best ({after.leak.attacker}) has "
            f"{spell(after.leak.success.value)}, and a recommender's nDCG changes by {findings.change_in_ndcg():+.0%}.",
        ]
        if "attriguard" in findings.mechanisms:
            sentences.append(f"Against AttriGuard it has {spell(findings.headline('attriguard').leak.success.value)}.")
        advice = self.expectations.advice(self._headline) if self.expectations.leaks else []
        return " ".join([*sentences, *advice, "A stronger attacker, or one with more data, could only learn more."])

    @cached_property
    def sections(self) -> list[Section]:
        return sections(self.findings)

    @property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in tables_in(self.sections)}

    def summary(self) -> dict[str, Any]:
        """What `report.json` holds, apart from the tables."""
        findings = self.findings
        figures = {
            name: {**each.leak.success._asdict(), "accuracy": each.leak.accuracy.value, "attacker": each.leak.attacker}
            | {"edits": each.edits}
            for name, each in (("unprotected", findings.before), ("protected", findings.headline()))
        }
        return {
            "verdict": self.verdict,
            "subject": self.subject,
            "attribute": findings.population.attribute.name,
            "metric": self.expectations.metric,
            "guessing": self.expectations.guessing,
            **figures,
            "exposed_values": findings.exposed,
            "users": {name: len(group) for name, group in findings.groups._asdict().items()},
            "understood": list(findings.population.understood),
            "settings": findings.settings.model_dump(mode="json"),
            "seconds": round(self.seconds, 1),
        }

    def save(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Write `report.html` with its JSON, CSV tables and PDF figures, and return the page's path."""
        require_free_folder(Path(folder), overwrite)
        return write_report(Path(folder), "privacy.html", self.sections, self.summary(), audit=self)

    @property
    def _headline(self) -> Expectation:
        found = self.expectations.find(self.findings.headline().setting.request)
        assert found
        return found
