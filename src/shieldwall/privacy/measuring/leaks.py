"""From the attackers' scores to what the best of them learns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax
from scipy.stats import rankdata

from shieldwall.intervals import Share, wilson
from shieldwall.privacy.ratings import Array


@dataclass(frozen=True)
class Leak:
    """Success is accuracy, or AUC for two values, where a majority would hide a leak from accuracy."""

    success: Share
    accuracy: Share
    attacker: str
    """Two names, if the halves chose differently."""
    by_attacker: Mapping[str, Share]
    by_value: tuple[Share, ...]
    """The AUC of telling each value from the rest."""

    @classmethod
    def of(cls, scores: Mapping[str, Array], labels: Array) -> Self:
        """The attacker that is scored on each half of the users is the one that did best on the other half."""
        classes = next(iter(scores.values())).shape[1]
        # With two values, an attacker who is nearly always wrong need only say the opposite.
        options = {(name, sign): sign * each for name, each in scores.items() for sign in (1, -1)[: 1 + (classes == 2)]}
        order = np.argsort(labels, kind="stable")
        halves = order[::2], order[1::2]
        chosen = [max(options, key=lambda key: success(options[key][half], labels[half]).value) for half in halves]
        best = np.empty((len(labels), classes))
        for half, key in zip(halves, reversed(chosen), strict=True):
            best[half] = log_softmax(options[key][half], axis=1)
        by_value = tuple(
            _auc([(best[half, value], labels[half] == value) for half in halves]) for value in range(classes)
        )
        accuracy = wilson(float((best.argmax(1) == labels).mean()), len(labels))
        overall = {key: success(each, labels) for key, each in options.items()}
        by_attacker = {name: max(share for key, share in overall.items() if key[0] == name) for name in scores}
        attacker = " / ".join(dict.fromkeys(name for name, _ in chosen))
        return cls(by_value[1] if classes == 2 else accuracy, accuracy, attacker, by_attacker, by_value)

    @property
    def exposed(self) -> list[int]:
        """The values that attackers tell from the rest, beyond what so many tries would give by luck. Worst first."""
        # One and a half 95% intervals are three standard errors.
        sure = [index for index, auc in enumerate(self.by_value) if auc.value - 1.5 * (auc.value - auc.low) > 0.5]
        return sorted(sure, key=self.by_value.__getitem__, reverse=True)


def success(scores: Array, labels: Array) -> Share:
    if scores.shape[1] == 2:
        return _auc([(scores[:, 1] - scores[:, 0], labels == 1)])
    return wilson(float((scores.argmax(1) == labels).mean()), len(labels))


def guessing(labels: Array, classes: int) -> float:
    """The success of always naming the commonest value."""
    return 0.5 if classes == 2 else float(np.bincount(labels).max() / len(labels))


def _auc(groups: list[tuple[Array, Array]]) -> Share:
    """Over the pairs within each group of scores, since two attackers' scores are not on one scale."""
    wins = pairs = samples = 0.0
    for scores, positive in groups:
        ours, others = int(positive.sum()), int((~positive).sum())
        wins += rankdata(scores)[positive].sum() - ours * (ours + 1) / 2
        pairs += ours * others
        # The count of coin tosses whose mean varies as much as the AUC of a guesser.
        samples += 3 * ours * others / (ours + others + 1)
    return wilson(float(wins / pairs), max(1, int(samples))) if pairs else Share(0.5, 0, 1)
