"""The detector's own table, with an attacker who evades it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from shieldwall.attacks import APGD, PGD, Victim
from shieldwall.attacks.losses import cross_entropy, margin, without
from shieldwall.defense import Defense
from shieldwall.evaluation.trial import Trial
from shieldwall.records import PERCENT, Section, Table

DETECTION_COLUMNS = {"flagged": PERCENT, "right or flagged": PERCENT}
# How much the evader weighs suspicion against the margin, and the margin beyond which it only hides.
PENALTIES, ENOUGH = (1.0, 4.0), 1.0
DRAWS = 3


def detection_rates(trial: Trial, points: Tensor, correct: Tensor) -> list[float]:
    """The values for `DETECTION_COLUMNS`; none without a detector."""
    defense = trial.target.defense
    if not (defense and defense.detector):
        return []
    flagged = _flagged(trial, defense, points)
    return [flagged.mean().item(), _either(correct, flagged).mean().item()]


def attack_detector(trial: Trial, victim: Victim | None) -> list[Section]:
    """Runs after the other attacks. `victim` is what the adaptive attack followed, if it ran."""
    defense = trial.target.defense
    if not (defense and defense.detector):
        return []
    sets = {"none (flags are false alarms)": (trial.x, trial.clean)}
    knowing = [threat for threat in trial.settings.threats if threat in ("zero-knowledge", "adaptive")]
    if defense.undefended and knowing:
        unaware = trial.using(PGD(eps=trial.settings.eps, norm=trial.settings.norm), defense.undefended)
        made = trial.craft(name := "PGD on the undefended model", unaware, trial.rows)
        sets[name] = made["points"], trial.enter(knowing[0], name, made, trial.rows).measures["correct"]
    sets["the strongest that ignores the detector"] = trial.points.clone(), trial.correct.clone()
    if victim:
        sets["the strongest that evades the detector"] = _evade(trial, defense, victim, list(sets.values()))
    rows = [[name, correct.mean().item(), *detection_rates(trial, x, correct)] for name, (x, correct) in sets.items()]
    text = (
        f"The detector ({defense.detector.kind}) was set to flag {defense.detector.false_alarm:.1%} of clean "
        "validation samples. Only this table counts a flag as a success."
    )
    return [
        Section(
            "The detector", text, [Table("detector", {"attack": "", "accuracy": PERCENT} | DETECTION_COLUMNS, rows)]
        )
    ]


def _evade(trial: Trial, defense: Defense, victim: Victim, known: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """For each sample, the point that is likeliest to be both wrong and unflagged, and its chance of being right."""
    points, correct, caught = trial.points.clone(), trial.correct.clone(), torch.full_like(trial.correct, 2)

    def keep(rows: Tensor, found: Tensor, right: Tensor) -> None:
        either = _either(right, _flagged(trial, defense, found))
        better = either < caught[rows]
        points[rows[better]], correct[rows[better]], caught[rows[better]] = (
            found[better],
            right[better],
            either[better],
        )

    for found, right in reversed(known):
        keep(trial.rows, found, right)
    attack = APGD(eps=trial.settings.eps, norm=trial.settings.norm, steps=trial.settings.scaled(50))
    losses = [_penalized(defense, victim, penalty) for penalty in PENALTIES]
    if defense.detector and defense.detector.kind == "disagreement":
        losses.insert(0, partial(_unanimity, trial.target.transparent[0]))
    latest = trial.points.clone()
    for loss in losses:
        # A sample that no attack could make wrong cannot be wrong and unflagged.
        rows = trial.rows[(trial.correct < 1) & (caught > 0)]
        if len(rows):
            craft = trial.using(attack, replace(victim, loss=loss), start=latest)
            made = trial.craft("evading the detector", craft, rows)
            latest[rows] = made["points"]
            keep(rows, made["points"], trial.enter("adaptive", "evading the detector", made, rows).measures["correct"])
    return points, correct


def _unanimity(defense: Defense, x: Tensor, y: Tensor) -> Tensor:
    """Rises as every member grows sure of one wrong class. The least convinced member gets most of the gradient."""
    logits = defense.member_logits(x)
    rival = without(logits.detach().softmax(2).mean(1), y).argmax(1)
    doubt = cross_entropy(logits.flatten(0, 1), rival.repeat_interleave(logits.shape[1])).view(logits.shape[:2])
    return -softplus(doubt).sum(1).add(1e-9).log()


def _penalized(defense: Defense, victim: Victim, penalty: float) -> Callable[[Tensor, Tensor], Tensor]:
    assert defense.detector
    limit = defense.detector.threshold

    def loss(x: Tensor, y: Tensor) -> Tensor:
        # In logarithms, since suspicion spans orders of magnitude. Aiming below the limit leaves room for noise.
        excess = ((defense.suspicion(x) + 1e-6) / (0.7 * limit + 1e-6)).log().clamp_min(0)
        lead = margin(victim.scores(x), y)
        return lead.minimum(ENOUGH + 0.3 * (lead - ENOUGH)) - penalty * excess

    return loss


def _flagged(trial: Trial, defense: Defense, points: Tensor) -> Tensor:
    seeds = [trial.seed() for _ in range(DRAWS if defense.is_random else 1)]
    return trial.journal.remember(
        lambda: {"": torch.stack([defense.flag(points, seed) for seed in seeds]).double().mean(0)}
    )[""]


def _either(correct: Tensor, flagged: Tensor) -> Tensor:
    return 1 - (1 - correct) * (1 - flagged)
