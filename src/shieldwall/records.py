"""Results as plain data: what measuring code produces, and reports show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shieldwall.intervals import Share

PERCENT = ".1%"


@dataclass(frozen=True)
class Table:
    name: str
    """Its key in the JSON, and the name of its CSV file."""
    columns: Mapping[str, str]
    """Each heading, with the format of its values: empty for text."""
    rows: Sequence[Sequence[Any]]
    folded: bool = False
    """Whether a page hides it until asked."""

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def formatted(self) -> list[list[str]]:
        formats = list(self.columns.values())
        return [
            ["-" if value is None else format(value, spec) for value, spec in zip(row, formats, strict=True)]
            for row in self.rows
        ]


@dataclass(frozen=True)
class Chart:
    name: str
    x_label: str
    y_label: str
    x: Sequence[float] | Sequence[str]
    lines: Mapping[str, Sequence[float | None]]
    cloud: Sequence[Sequence[float]] = ()
    """For each x, the members' values."""
    marked: float | None = None
    """An x to point out."""
    percent: bool = True
    level: tuple[str, float] | None = None
    """A named y to compare with."""
    bands: Mapping[str, tuple[Sequence[float | None], Sequence[float | None]]] = field(default_factory=dict)
    """For a line, the lowest and the highest value at each x."""
    correlations: bool = False
    """Whether the lines are the rows of a matrix with values from -1 to 1, drawn as colors."""
    panels: Sequence["Chart"] = ()
    """Small charts drawn in its place, each under its name, with one legend."""

    @classmethod
    def of_panels(cls, name: str, panels: Sequence["Chart"]) -> "Chart":
        return cls(name, panels[0].x_label, panels[0].y_label, (), {}, panels=panels)


class Tile(NamedTuple):
    image: np.ndarray[Any, Any]
    """C x H x W in [0, 1]."""
    caption: str = ""
    wrong: bool = False


@dataclass(frozen=True)
class Gallery:
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Tile]]


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    parts: Sequence[Table | Chart | Gallery] = ()


def tables_in(sections: Sequence[Section]) -> list[Table]:
    return [part for section in sections for part in section.parts if isinstance(part, Table)]


class Check(NamedTuple):
    """A test of the evaluation itself."""

    name: str
    passed: bool
    finding: str


@dataclass(frozen=True)
class Evaluation:
    subject: str
    eps: float
    norm: str
    samples: int
    threats: Sequence[str]
    clean: Share
    worst_case: Share
    """The share still answered rightly, counting each sample's worst result over all the attacks that ran."""
    by_threat: Mapping[str, Share]
    checks: Sequence[Check]
    curve: Mapping[float, float]
    """Accuracy at other budgets; empty without the adaptive attack."""
    attacks: Table
    outcomes: Table
    """One row a sample."""
    sections: Sequence[Section]
    settings: Mapping[str, Any]
    seconds: float
    rerun: str
    adversarial: np.ndarray[Any, Any] = field(repr=False)
    """Each sample's most damaging input."""

    @property
    def clean_accuracy(self) -> float:
        return self.clean.value

    @property
    def robust_accuracy(self) -> float | None:
        """None if the adaptive attack was left out: weaker attackers alone do not show robustness."""
        return self.worst_case.value if "adaptive" in self.threats else None

    @property
    def headline(self) -> str:
        """The name of the `worst_case` figure."""
        if self.robust_accuracy is None:
            return f"accuracy against {' and '.join(self.threats)} attacks only"
        return "robust accuracy" + " under a shortened attack" * self.shortened

    @property
    def shortened(self) -> bool:
        return bool(self.settings["effort"] < 1)

    @property
    def budget(self) -> str:
        return describe_budget(self.eps, self.norm)


def describe_budget(eps: float, norm: str) -> str:
    levels = eps * 255
    in_levels = norm == "linf" and 0 < levels < 33 and abs(levels - round(levels)) < 1e-6
    return f"{norm.capitalize()} {f'{round(levels)}/255' if in_levels else f'{eps:g}'}"
