"""A finished trial as tables and sections."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from shieldwall.attacks.norms import length
from shieldwall.evaluation.trial import Attempt, Trial, dissimilarity
from shieldwall.intervals import Share, wilson
from shieldwall.records import PERCENT, Chart, Evaluation, Section, Table

ATTACK_COLUMNS = {
    "threat": "",
    "attack": "",
    "samples attacked": ",",
    "newly broken": ".0f",
    "accuracy left": PERCENT,
    "dissimilarity": ".3f",
    "gradients": ",.0f",
    "queries": ",.0f",
    "seconds": ".3f",
}
KNOWLEDGE = {
    "zero-knowledge": "the undefended model; unaware of the defense",
    "black-box": "labels, on request",
    "gray-box": "some of the members",
    "white-box": "all members, with the paper's attacks",
    "adaptive": "everything, with attacks made for this model",
}


def shares_by_threat(trial: Trial) -> dict[str, Share]:
    correct = {name: trial.by_threat.get(name, trial.clean) for name in trial.settings.threats}
    if "adaptive" in correct:
        # It knows what the weaker attackers found.
        correct["adaptive"] = trial.correct
    return {name: wilson(each.mean().item(), len(each)) for name, each in correct.items()}


def attacks_table(trial: Trial) -> Table:
    def row(threat: str, name: str, parts: list[Attempt]) -> list[Any]:
        keys = ("dissimilarity", "gradients", "queries", "seconds")
        means = [torch.cat([part.measures[key] for part in parts]).double().mean().item() for key in keys]
        attacked = len(torch.cat([part.rows for part in parts]).unique())
        return [threat, name, attacked, sum(part.gained for part in parts), parts[-1].remaining, *means]

    groups = groupby(trial.attempts, lambda attempt: (attempt.threat, attempt.name))
    return Table("attacks", ATTACK_COLUMNS, [row(*key, list(parts)) for key, parts in groups])


def outcomes_table(trial: Trial, positions: Tensor) -> Table:
    columns = {
        "sample": positions.tolist(),
        "class": [trial.target.classes[label] for label in trial.y.tolist()],
        "right when clean": trial.clean.tolist(),
        "right under attack": trial.correct.tolist(),
        "broken by": trial.culprits,
        "distance": length(trial.points - trial.x, trial.settings.norm).tolist(),
        "dissimilarity": dissimilarity(trial.points, trial.x).tolist(),
    }
    return Table("samples", dict.fromkeys(columns, ""), list(zip(*columns.values(), strict=True)))


def curve_section(trial: Trial, curves: Mapping[str, Mapping[float, float]]) -> Section:
    eps, norm = trial.settings.eps, trial.settings.norm
    budgets = list(next(iter(curves.values())))
    lines = {name: list(curve.values()) for name, curve in curves.items()}
    table = Table(
        "curve",
        {"eps": ".4g"} | dict.fromkeys(lines, PERCENT),
        list(zip(budgets, *lines.values(), strict=True)),
        folded=True,
    )
    text = (
        "The dotted line is the budget that got every attack. The other points had short attacks only, so the "
        "truth there may be lower."
    )
    chart = Chart("curve", f"{norm.capitalize()} budget (eps)", "accuracy", budgets, lines, marked=eps)
    return Section("Accuracy against the budget", text, [chart, table])


def threats_section(shares: Mapping[str, Share]) -> Section:
    columns = {"threat model": "", "the attacker has": "", "accuracy": PERCENT, "low": PERCENT, "high": PERCENT}
    rows = [[name, KNOWLEDGE[name], *share] for name, share in shares.items()]
    text = "Each sample's worst result under one threat model's attacks, with the 95% interval."
    return Section("Accuracy by what the attacker knows", text, [Table("threats", columns, rows)])


def comparison_section(evaluations: Mapping[str, Evaluation]) -> Section:
    headline = next(iter(evaluations.values())).headline
    columns = {
        "model": "",
        "made of": "",
        "clean accuracy": PERCENT,
        headline: PERCENT,
        "low": PERCENT,
        "high": PERCENT,
    }
    rows = [[name, each.subject, each.clean.value, *each.worst_case] for name, each in evaluations.items()]
    text = "Each model faced the same attacks, made for it, on the same samples."
    return Section("Side by side", text, [Table("comparison", columns, rows)])


def cost_section(attacks: Table) -> Section:
    text = (
        "Every attack in the order it ran. The last four columns are means for one attacked sample; dissimilarity is "
        "the change's L2 norm as a share of the input's."
    )
    return Section("The attacks, and what they cost", text, [attacks])


def checks_section(trial: Trial) -> Section:
    rows = [[check.name, "passed" if check.passed else "acted on", check.finding] for check in trial.checks]
    text = "A high figure is often a weak attack. These checks look for the usual causes, and apply a remedy."
    return Section(
        "Checks on the evaluation itself",
        text,
        [Table("checks", dict.fromkeys(["check", "result", "finding"], ""), rows)],
    )
