"""The paper's gray-box and white-box attackers, who hold some or all of the members."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from shieldwall.attacks import PGD
from shieldwall.defense import Defense
from shieldwall.evaluation.detection import DETECTION_COLUMNS, detection_rates
from shieldwall.evaluation.eot import eot_victim
from shieldwall.evaluation.greedy import default_step, greedy_attack
from shieldwall.evaluation.journal import Tensors
from shieldwall.evaluation.trial import Trial
from shieldwall.randomness import generator
from shieldwall.records import PERCENT, Section, Table

EOT_STEPS = 20
GREEDY_COLUMNS = {
    "members held": "d",
    "limit": "g",
    "dissimilarity": ".3f",
    "rounds": ".1f",
    "members fooled": ".1f",
    "seconds a sample": ".3f",
    "accuracy": PERCENT,
}
EOT_COLUMNS = {"members held": "d", "dissimilarity": ".3f", "seconds a sample": ".3f", "accuracy": PERCENT}
TEXT = (
    "The greedy attack (first table) fools one member after another until a majority is wrong or it reaches its "
    "limit on dissimilarity. That limit is not the budget: only the part of each perturbation inside the budget "
    "counts toward the headline. Ensemble EOT (second table) stays inside the budget, and raises the members' mean "
    "loss under random rotations, noise and translations. Accuracy is that of the whole defense."
)


def attack_from_inside(trial: Trial, threat: str) -> list[Section]:
    defense = trial.target.transparent[0]
    size = len(defense.members)
    shares = trial.settings.known if threat == "gray-box" else (1,)
    order = torch.randperm(size, generator=generator(trial.settings.seed, "known")).tolist()
    greedy, eot = [], []
    for count in sorted({max(1, int(share * size)) for share in shares}):
        known = defense.subset([defense.members[index].name for index in order[:count]], "mv")
        greedy += [_greedy(trial, threat, known, size // 2 + 1, limit) for limit in trial.settings.dissimilarities]
        eot.append(_eot(trial, threat, known))
    name = threat.replace("-", "_")
    columns = GREEDY_COLUMNS | (DETECTION_COLUMNS if trial.target.defense and trial.target.defense.detector else {})
    tables = [Table(f"{name}_greedy", columns, greedy), Table(f"{name}_eot", EOT_COLUMNS, eot)]
    return [Section(f"{threat.capitalize()}: the paper's attacks", TEXT, tables)]


def _greedy(trial: Trial, threat: str, known: Defense, wanted: int, limit: float) -> list[Any]:
    step = default_step(trial.settings.eps, trial.settings.norm)
    attack = partial(greedy_attack, known, max_dissimilarity=limit, wanted=wanted, step=step, seed=trial.seed())
    name = f"greedy, {len(known.members)} members, limit {limit:g}"
    made = trial.craft(name, lambda x, y, _: attack(x, y), trial.rows)
    trial.enter(threat, name, made, trial.rows)
    correct = trial.judge(made["points"], trial.y)
    costs = _means(made, "dissimilarity", "gradients", "fooled", "seconds")
    return [len(known.members), limit, *costs, correct.mean().item(), *detection_rates(trial, made["points"], correct)]


def _eot(trial: Trial, threat: str, known: Defense) -> list[Any]:
    settings, name = trial.settings, f"ensemble EOT, {len(known.members)} members"
    attack = PGD(eps=settings.eps, norm=settings.norm, steps=EOT_STEPS)
    made = trial.craft(name, trial.using(attack, eot_victim(known, settings.eot_draws)), trial.rows)
    attempt = trial.enter(threat, name, made, trial.rows)
    return [len(known.members), *_means(attempt.measures, "dissimilarity", "seconds", "correct")]


def _means(measures: Tensors, *keys: str) -> list[float]:
    values: list[Tensor] = [measures[key].double().mean() for key in keys]
    return [value.item() for value in values]
