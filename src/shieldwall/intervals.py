"""Shares with their confidence intervals."""

import math
from typing import NamedTuple

Z_95 = 1.959964


class Share(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def wilson(value: float, samples: int) -> Share:
    """A mean over independent samples with Wilson's 95% interval.

    Samples may be probabilities as well as 0 or 1: their variance is then smaller, so the interval errs wide.
    """
    pull = Z_95**2 / samples
    center = (value + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return Share(value, max(0.0, min(value, center - reach)), min(1.0, max(value, center + reach)))
