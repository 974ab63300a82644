"""From answers to the paper's error rate and to ordinary accuracy."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from shieldwall.defense import STRATEGIES
from shieldwall.errors import InputError
from shieldwall.evaluation import dissimilarity
from shieldwall.records import PERCENT
from shieldwall.reproduce.claims import at_most
from shieldwall.reproduce.rows import Row, Rows

UNDEFENDED, PGD_TRAINING, SMOOTHING = "undefended", "PGD training", "smoothing"
ERROR = "paper's_error_rate"
RATE_COLUMNS = {"paper's error rate": PERCENT, "accuracy": PERCENT}


@dataclass(frozen=True)
class Samples:
    x: Tensor
    y: Tensor
    counted: Tensor
    """Whether the undefended model gets it right when clean. The paper's error rate counts no others."""

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.x[rows], self.y[rows], self.counted[rows])

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.x.to(device), self.y.to(device)

    def rates(self, right: Tensor) -> Row:
        """From each sample's chance of a right answer."""
        if not self.counted.any():
            raise InputError(
                f"The undefended model gets none of {len(self.y)} test samples right, so the paper's error rate is "
                "undefined. Use a larger scale."
            )
        right = right.double()
        sizes = {"samples": len(right), "counted": int(self.counted.sum())}
        return {ERROR: 1 - right[self.counted].mean().item(), "accuracy": right.mean().item(), **sizes}

    def under(self, strategy: str, logits: Tensor) -> Row:
        """The rates of an ensemble, from members x samples x classes. RD's are its expected ones."""
        rule = STRATEGIES[strategy.lower()]
        if rule.draws_one:
            return self.rates((logits.argmax(2) == self.y).double().mean(0))
        return self.rates(rule.totals(logits, len(logits)).argmax(1) == self.y)

    def dissimilarity(self, adversarial: Tensor) -> float:
        return dissimilarity(adversarial, self.x).mean().item()


def no_worse(these: Rows, those: Rows, slack: float = 0) -> bool | None:
    """Whether the lowest error rate among `these` is at most the lowest among `those`."""
    return at_most(min(these[ERROR]), min(1, min(those[ERROR]) + slack), min(these["counted"]))


def rises(rows: Rows, key: str, along: str) -> bool:
    """Whether the mean of `key` is higher at the largest value of `along` than at the smallest."""
    first, last = ends(rows, key, along)
    return last > first


def ends(rows: Rows, key: str, along: str) -> tuple[float, float]:
    first, last = (rows.where(**{along: end(rows[along])}).mean(key) for end in (min, max))
    return first, last
