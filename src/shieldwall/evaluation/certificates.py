"""What randomized smoothing can prove."""

import torch

from shieldwall.evaluation.trial import Trial
from shieldwall.records import PERCENT, Section, Table

DRAWS, ALPHA = 2000, 0.001


def certified_accuracy(trial: Trial) -> list[Section]:
    defense, seed = trial.target.defense, trial.seed()
    if not (defense and defense.sigma):
        return []
    found = trial.journal.remember(lambda: defense.certify(trial.x, DRAWS, ALPHA, seed)._asdict())
    radii = torch.where(found["labels"] == trial.y, found["radii"], -1)
    eps = trial.settings.eps * (trial.x[0].numel() ** 0.5 if trial.settings.norm == "linf" else 1)
    marks = sorted({eps, *(defense.sigma * factor for factor in (0, 0.5, 1, 1.5, 2, 2.5))})
    rows = [[mark, (radii >= mark).double().mean().item()] for mark in marks]
    text = (
        f"With confidence {1 - ALPHA:.1%}, from {DRAWS:,} draws a sample, no change within these L2 radii alters the "
        f"smoothed model's right answer. The budget needs a radius of {eps:.3g}."
    )
    return [Section("Certified accuracy", text, [Table("certified", {"L2 radius": ".3g", "accuracy": PERCENT}, rows)])]
