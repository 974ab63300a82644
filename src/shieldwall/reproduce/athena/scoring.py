"""From answers to the paper's error rate and to ordinary accuracy."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from shieldwall.defense import STRATEGIES
from shieldwall.errors import InputError
from shieldwall.evaluation import dissimilarity
from shieldwall.records import PERCENT
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Outcome, at_most, below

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


def attacked(rows: Rows) -> Rows:
    return rows.where(rank=lambda rank: rank > 0)


def sets_in(rows: Rows) -> dict[str, Rows]:
    """The rows on each set of zero-knowledge examples, by its name."""
    return {" ".join(key): each for key, each in attacked(rows).by("attack", "strength").items()}


def varying(rows: Rows) -> tuple[str, ...]:
    """The attacks with room to grow stronger: some fool the undefended model on everything at every strength."""
    plain = attacked(rows).where(role=UNDEFENDED).by("attack")
    return tuple(attack for attack, each in plain.items() if min(each[ERROR]) < 0.99)


def no_worse(these: Rows, those: Rows) -> Outcome:
    """Whether the lowest error rate among `these` is at most the lowest among `those`."""
    return at_most(min(these[ERROR]), min(those[ERROR]), min(these["counted"]))


def errs_less(these: Rows, those: Rows) -> Outcome:
    """Whether it is clearly lower."""
    return below(min(these[ERROR]), min(those[ERROR]), min(these["counted"]))


def mean_errors(rows: Rows, key: str = "model") -> str:
    means = (f"{name} {each.mean(ERROR):.1%}" for name, each in rows.by(key).items())
    return f"mean error rates: {', '.join(means)}"
