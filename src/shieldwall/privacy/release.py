"""Protected ratings, with an account of what was done."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from shieldwall.files import require_free_file
from shieldwall.privacy.editor import Edited, Editor
from shieldwall.privacy.manifest import Description
from shieldwall.privacy.request import Request
from shieldwall.privacy.tables import Source
from shieldwall.privacy.tables.wording import counted, listed

MORE_UNKNOWN, MANY_USERS = 0.25, 10


@dataclass(frozen=True, repr=False)
class Release:
    source: Source
    edited: Edited
    request: Request
    editor: Editor
    description: Description

    def __repr__(self) -> str:
        return f"Release({counted(self.counts['users'], 'user')}, {counted(self.counts['edits'], 'edit')})"

    @property
    def ratings(self) -> Any:
        """Of the kind that was given; an Arrow table for a file."""
        return self.source.like(self.edited.ratings, self.edited.keys)

    @property
    def edits(self) -> pa.Table:
        """For a person who will make them by hand. It undoes the protection, so keep it private."""
        return self.source.edits(self.edited.ratings)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        require_free_file(Path(path), overwrite)
        self.source.write(self.edited.ratings, self.edited.keys, path)

    def save_edits(self, path: str | Path, overwrite: bool = False) -> None:
        require_free_file(Path(path), overwrite)
        self.source.write_edits(self.edited.ratings, path)

    @cached_property
    def counts(self) -> dict[str, Any]:
        before, edits, unreachable = self.source.ratings, self.edited.edits, self.edited.unreachable
        unknown_items, unknown_ratings = self.editor.unknown(before)
        stuck = unreachable == len(self.description.values) - 1
        return {
            "users": len(before),
            "edits": int(edits.sum()),
            "mean_edits": float(edits.sum() / max(1, len(before))),
            "most_edits": int(edits.max(initial=0)),
            "users_without_ratings": int((before.sizes == 0).sum()),
            "users_left_without_ratings": int(((self.edited.ratings.sizes == 0) & (before.sizes > 0)).sum()),
            "unreachable_users": int(stuck.sum()),
            "users_with_unreachable_values": int(((unreachable > 0) & ~stuck).sum()),
            "unknown_items": unknown_items,
            "ratings_of_unknown_items": unknown_ratings,
        }

    @property
    def notes(self) -> list[str]:
        """What was done, and the protection to expect, in sentences."""
        counts, request = self.counts, self.request
        notes = [
            f"Made {counted(counts['edits'], 'edit')} for {counted(counts['users'], 'user')}: "
            f"{counts['mean_edits']:.2f} on average, and {counts['most_edits']:,} at most."
        ]
        if counts["edits"] > request.budgets(self.source.ratings.sizes).sum():
            notes.append(
                "That is over the budget, which holds only in expectation, for users like those the guard was fitted "
                "on. For a hard cap, give --max-edits (max_edits= in Python)."
            )
        cases = {
            "users_without_ratings": "had no ratings, and got none",
            "users_left_without_ratings": "lost every rating",
            "unreachable_users": "could not be protected: every other value is unreachable within the limits",
            "users_with_unreachable_values": "had unreachable values, which were left out of their draw",
        }
        notes += [f"{counted(counts[key], 'user')} {text}." for key, text in cases.items() if counts[key]]
        if counts["unknown_items"]:
            notes.append(
                f"The guard cannot judge {counted(counts['unknown_items'], 'item')} that it never or rarely saw, with "
                f"{self._unknown_share:.1%} of the ratings."
            )
        if request.locked and (idle := sorted(set(request.locked) - set(self.edited.ratings.items.to_pylist()))):
            notes.append(f"Locked, but in neither the ratings nor the guard: {listed(idle)}.")
        if self.source.dropped:
            notes.append(f"Left out of the output: {listed(self.source.dropped, most=30)}.")
        if request.mechanism == "attriguard":
            notes.append("AttriGuard does not stop an attacker who retrains on protected records.")
        if self._difference:
            return [*notes, f"The protection was not measured for ratings like these: {self._difference}"]
        expectations = self.description.expectations
        return notes + (expectations.explain(request) if expectations else ["This setting was not measured."])

    @property
    def _unknown_share(self) -> float:
        return self.counts["ratings_of_unknown_items"] / self.source.ratings.levels.nnz

    @cached_property
    def _difference(self) -> str:
        """Why the measured figure for this setting does not describe these users, if it does not."""
        expectations, counts = self.description.expectations, self.counts
        if not (expectations and (found := expectations.find(self.request)) and self.source.ratings.levels.nnz):
            return ""
        if self._unknown_share > expectations.unknown_share + MORE_UNKNOWN:
            return "the guard knows too few of their items. Fit it on users like these."
        # A few users may rightly get far more or fewer edits than the mean.
        raters = counts["users"] - counts["users_without_ratings"]
        ratio = 1.25 + 5 / raters**0.5
        if raters >= MANY_USERS and not found.edits / ratio <= counts["edits"] / raters <= found.edits * ratio:
            return (
                f"the measured users got {found.edits:.2f} edits each. Fit the guard on users like these, or give the "
                "budget as a share, such as 10%."
            )
        return ""

    def summary(self) -> dict[str, Any]:
        expectations, expected = self.description.expectations, None
        if expectations and not self._difference and (found := expectations.find(self.request)):
            expected = {"metric": expectations.metric, **found.success._asdict(), "attacker": found.attacker}
            expected |= {"unprotected": expectations.unprotected.value, "guessing": expectations.guessing}
            expected |= {"edits": found.edits}
        told = {"expected": expected, "dropped": self.source.dropped, "understood": self.source.understood}
        return self.request.model_dump(mode="json") | self.counts | told | {"notes": self.notes}
