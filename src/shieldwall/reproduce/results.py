"""What a reproduction has measured so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shieldwall.reproduce.rows import Rows, Unmeasured


@dataclass(frozen=True)
class Account:
    """One study's finished steps."""

    rows: Rows
    finished: int
    planned: int
    seconds: float
    """Their time, with the builds that they made or waited for."""
    devices: tuple[str, ...]


@dataclass(frozen=True)
class Results:
    accounts: Mapping[str, Account]
    dataset: str
    full_scale: bool
    """Whether the models and the sizes are the paper's."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The scale's name and sizes, and the seed."""

    def __getitem__(self, study: str) -> Rows:
        """All the rows of a study, if it is finished: a part could mislead."""
        if self.accounts[study].finished < self.accounts[study].planned:
            raise Unmeasured(f"the study {study} is not finished")
        return self.so_far(study)

    def so_far(self, study: str) -> Rows:
        return self.accounts[study].rows
