"""Checks on the attacks themselves. Each records what it found, and what is done about it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from shieldwall.attacks import APGD, Victim
from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.norms import unit
from shieldwall.attacks.oracle import Oracle
from shieldwall.evaluation.trial import Attempt, Trial
from shieldwall.randomness import isolated_randomness
from shieldwall.records import Check

PROBES = 8
MAX_DRAWS = 10
NUDGE = 1e-6
# Attacks without gradients break the odd sample by chance. More than this share means that gradients mislead.
TOLERATED_SHARE = 0.01
WITHOUT_GRADIENTS = "Square was run at full length on all survivors, with transfer from a substitute."


def steadied(trial: Trial, victim: Victim) -> Victim:
    """`victim`, kept away from NaN gradients, and averaged over as many draws as its gradient's noise calls for."""
    if victim.remedies:
        trial.checks.append(Check("masked gradients", False, " ".join(victim.remedies)))
    if _probe(trial, victim)[1]:
        scores = victim.scores
        victim = replace(victim, scores=lambda x: scores(x * (1 - 2 * NUDGE) + NUDGE), cheap_scores=scores)
        trial.checks.append(
            Check("NaN gradients", False, "Gradients were NaN at 0 or 1, so they were taken just inside.")
        )
    if not victim.random:
        trial.checks.append(Check("random outputs", True, "The model gives the same output each time."))
        return victim
    first, second = (unit(_probe(trial, victim)[0]) for _ in range(2))
    # The cosine between two draws is the share of a gradient's energy that is signal.
    signal = max((first * second).sum().item() / len(first), 1e-3)
    draws = min(MAX_DRAWS, max(1, round(2 * (1 - signal) / signal)))
    averaged = f"gradients were averaged over {draws} draws" if draws > 1 else "each step took a fresh draw"
    finding = f"The model is random, so {averaged}, and each point was judged by its chance of a right answer."
    trial.checks.append(Check("random outputs", True, finding))
    return victim.averaged(draws)


def unconverged(trial: Trial) -> Tensor:
    """The closest survivors whose loss was still rising when the attack that ran longest on all of them ended."""
    rising = torch.zeros(len(trial.x), dtype=torch.bool)
    for attempt in trial.attempts:
        if attempt.name == "APGD":
            rising[attempt.rows] = attempt.measures["still_rising"].bool()
    survivors = trial.survivors()
    closer_half = survivors[: math.ceil(len(survivors) / 2)]
    return closer_half[rising[closer_half]]


def report_convergence(trial: Trial, longer: Attempt | None) -> None:
    if longer is None:
        trial.checks.append(Check("convergence", True, "The loss had leveled off on the closest survivors."))
        return
    finding = (
        f"The loss was still rising on {len(longer.rows)} close survivors, so they were attacked for longer. "
        f"That broke {longer.gained:.0f}."
    )
    trial.checks.append(Check("convergence", longer.gained < 0.5, finding))


def gradients_work(trial: Trial, victim: Victim) -> bool:
    nan, zero = (_samples_with(trial, flag) for flag in ("nan_gradient", "zero_gradient"))
    nan_finding = f"{int(nan.sum())} samples met NaN or infinite gradients. Their finite parts were followed."
    if nan.any() or all(check.name != "NaN gradients" for check in trial.checks):
        trial.checks.append(Check("NaN gradients", not nan.any(), nan_finding if nan.any() else "None."))
    stuck = int((zero & (trial.correct > 0)).sum())
    zero_finding = f"The gradient was zero for {stuck} survivors. {WITHOUT_GRADIENTS}"
    trial.checks.append(Check("zero gradients", not stuck, zero_finding if stuck else "None among the survivors."))
    return _unbounded_attack_succeeds(trial, victim) and not stuck


def white_box_is_stronger(trial: Trial, blind: Sequence[Attempt]) -> bool:
    gained = sum(attempt.gained for attempt in blind)
    passed = gained <= max(1, TOLERATED_SHARE * len(trial.x))
    finding = f"Transfer and Square broke {gained:.0f} samples that had withstood the gradient attacks."
    trial.checks.append(Check("black-box against white-box", passed, finding + f" {WITHOUT_GRADIENTS}" * (not passed)))
    return passed


def _probe(trial: Trial, victim: Victim) -> tuple[Tensor, bool]:
    """The gradient at a few clean samples, and whether it held NaN."""
    x, y = (each[:PROBES].to(trial.target.device) for each in (trial.x, trial.y))
    oracle, rows = Oracle(victim, x, len(x)), torch.arange(len(x), device=x.device)
    with isolated_randomness(trial.seed(), x.device):
        gradient = oracle.gradient(lambda x: (cross_entropy(victim.scores(x), y), None), rows, x)[2]
    return gradient, bool(oracle.met_nan.any())


def _unbounded_attack_succeeds(trial: Trial, victim: Victim) -> bool:
    rows = trial.survivors()[-PROBES:]
    left = 0
    if len(rows):
        # From the input itself: at this budget a random start would succeed with no gradient at all.
        unbounded = APGD(eps=1, steps=40, stop_early=True)
        made = trial.craft("unbounded budget", trial.using(unbounded, victim, start=trial.x), rows)
        left = int((trial.judge(made["points"], trial.y[rows]) > 0.5).sum())
    failure = f"Even with no limit, gradient attacks left {left} of {len(rows)} samples right. {WITHOUT_GRADIENTS}"
    success = "With no limit, the sturdiest survivors all fell." if len(rows) else "No sample survived to need it."
    trial.checks.append(Check("unbounded budget", not left, failure if left else success))
    return not left


def _samples_with(trial: Trial, flag: str) -> Tensor:
    found = torch.zeros(len(trial.x), dtype=torch.bool)
    for attempt in trial.attempts:
        if attempt.threat == "adaptive":
            found[attempt.rows] |= attempt.measures[flag].bool()
    return found
