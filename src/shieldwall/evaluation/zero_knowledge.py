"""The attacker who has the undefended model, and does not know that there is a defense."""

import torch
from torch import Tensor

from shieldwall.attacks import FGSM, MIM, PGD, Attack, BoundedAttack
from shieldwall.attacks.parsing import parse_attack
from shieldwall.defense import PAPER_STRATEGIES, Defense
from shieldwall.evaluation.gallery import SHOWN, members_gallery
from shieldwall.evaluation.settings import EvaluationSettings
from shieldwall.evaluation.trial import Trial
from shieldwall.records import PERCENT, Chart, Section, Table

THREAT = "zero-knowledge"
TEXT = (
    "Examples were crafted on the undefended model, by an attacker who does not know of the defense. This is "
    "the weakest threat model, and says little about robustness. The chart gives the paper's error rate, which "
    "counts only the samples that the undefended model gets right when clean."
)


def planned_attacks(settings: EvaluationSettings) -> dict[str, Attack]:
    eps, norm = settings.eps, settings.norm
    attacks: dict[str, Attack] = {f"PGD {share * eps:.3g}": PGD(eps=share * eps, norm=norm) for share in (0.5, 0.75, 1)}
    attacks |= {f"FGSM {eps:.3g}": FGSM(eps=eps, norm=norm), f"MIM {eps:.3g}": MIM(eps=eps, norm=norm, steps=40)}
    for text in settings.attacks:
        attack = parse_attack(text, eps=eps, norm=norm)
        # Examples meant for another model need all their steps.
        attacks[text] = attack.model_copy(update={"stop_early": False}) if isinstance(attack, BoundedAttack) else attack
    return attacks


def attack_unaware(trial: Trial) -> list[Section]:
    defense = trial.target.defense
    source = defense.undefended if defense and defense.undefended else trial.target.plain
    outcomes, exhibits, distances = {}, {"clean": trial.x[:SHOWN]}, {"clean": 0.0}
    if defense:
        outcomes["clean"] = _outcomes(trial, defense, trial.x)
    for name, attack in planned_attacks(trial.settings).items():
        made = trial.craft(name, trial.using(attack, source), trial.rows)
        trial.enter(THREAT, name, made, trial.rows)
        if defense:
            outcomes[name] = _outcomes(trial, defense, made["points"])
            exhibits[name], distances[name] = (made["points"][:SHOWN].clone(), made["dissimilarity"].mean().item())
    if not defense:
        return []

    counted = outcomes["clean"]["undefended"] > 0
    errors = {
        name: {key: 1 - right[counted].mean(0).nan_to_num(0) for key, right in outcome.items()}
        for name, outcome in outcomes.items()
    }
    judges = [key for key in outcomes["clean"] if key != "members"]
    chart = Chart(
        "members",
        "attack on the undefended model",
        "error rate",
        list(errors),
        {key: [each[key].item() for each in errors.values()] for key in judges},
        cloud=[each["members"].tolist() for each in errors.values()],
    )
    strategies = Table(
        "zero_knowledge",
        {"attack": "", "answered by": "", "accuracy": PERCENT, "paper's error rate": PERCENT, "dissimilarity": ".3f"},
        [
            [name, key, outcome[key].mean().item(), errors[name][key].item(), distances[name]]
            for name, outcome in outcomes.items()
            for key in judges
        ],
        folded=True,
    )
    members = Table(
        "members",
        {"member": ""} | {f"error rate, {name}": PERCENT for name in errors},
        [
            [member.name, *(each["members"][i].item() for each in errors.values())]
            for i, member in enumerate(defense.members)
        ],
        folded=True,
    )
    return [
        Section("The members against an unaware attacker", TEXT, [chart, strategies, members]),
        *members_gallery(trial, exhibits),
    ]


def _outcomes(trial: Trial, defense: Defense, x: Tensor) -> dict[str, Tensor]:
    """Each sample's chance of a right answer from the undefended model, each strategy and each member."""
    seed = trial.seed()

    def ask_members() -> dict[str, Tensor]:
        assert defense.undefended
        plain = torch.cat([defense.undefended.predict(part.to(defense.device)).cpu() for part in x.split(256)])
        return {"undefended": plain, "members": defense.vote(x, seed=seed).member_labels}

    labels = trial.journal.remember(ask_members)
    names = dict.fromkeys([*PAPER_STRATEGIES, defense.strategy]) if len(defense.members) > 1 else [defense.strategy]
    return {
        "undefended": (labels["undefended"] == trial.y).double(),
        **{name.upper(): trial.judge(x, trial.y, name, care=0.1) for name in names},
        "members": (labels["members"] == trial.y[:, None]).double(),
    }
