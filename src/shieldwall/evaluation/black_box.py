"""The attacker who can only ask for labels."""

from dataclasses import replace

from torch import Tensor

from shieldwall.attacks import PGD, HopSkipJump
from shieldwall.evaluation.substitute import train_substitute
from shieldwall.evaluation.target import Target
from shieldwall.evaluation.trial import Trial
from shieldwall.records import PERCENT, Chart, Section, Table

THREAT = "black-box"
MILESTONES = (100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)


def attack_from_outside(trial: Trial, spare: Tensor | None) -> list[Section]:
    defense, targets = trial.target.defense, {"target": trial.target}
    if defense and defense.undefended:
        targets["undefended"] = Target(defense.undefended, trial.x)
    return [_transfer(trial, targets, spare), _hop_skip_jump(trial, targets)]


def _transfer(trial: Trial, targets: dict[str, Target], spare: Tensor | None) -> Section:
    settings, rows = trial.settings, []
    for name, target in targets.items():
        substitute = train_substitute(trial, target, spare)
        attack = PGD(eps=settings.eps, norm=settings.norm, momentum=0.9)
        made = trial.craft("transfer", trial.using(attack, substitute), trial.rows)
        if target is trial.target:
            trial.enter(THREAT, "transfer from a substitute", made, trial.rows)
        imitation = Target(substitute, trial.x).correctness(trial.x, trial.y, trial.seed()).mean().item()
        rows.append([name, imitation, 1 - target.correctness(made["points"], trial.y, trial.seed()).mean().item()])
    text = (
        f"The attacker trained a substitute on up to {settings.labels:,} labels that it asked for, and attacked "
        "that with PGD. The transfer rate is the share of those examples that the real model gets wrong."
    )
    columns = {"model": "", "substitute's accuracy": PERCENT, "transfer rate": PERCENT}
    return Section("Black-box: transfer", text, [Table("transfer", columns, rows)])


def _hop_skip_jump(trial: Trial, targets: dict[str, Target]) -> Section:
    settings = trial.settings
    title, rows = "Black-box: HopSkipJump", trial.rows[trial.clean > 0.5][: settings.query_samples]
    if not len(rows):
        return Section(title, "No clean sample was answered rightly, so there was nothing to attack.")
    milestones = [*(each for each in MILESTONES if each < settings.queries), settings.queries]
    attack, distances = HopSkipJump(norm=settings.norm, queries=settings.queries, seed=trial.seed()), {}
    for name, target in targets.items():
        # Labels only, as deployed.
        victim = replace(target.plain, faithful=False)
        made = trial.craft(
            "HopSkipJump",
            lambda x, y, _, victim=victim: attack.run(victim, x, y, milestones=milestones),  # type: ignore[misc]
            rows,
        )
        distances[name] = made["distance_at"]
        if target is trial.target:
            trial.enter(THREAT, "HopSkipJump", made, rows)

    table = []
    for index, queries in enumerate(milestones):
        found = [each[:, index] for each in distances.values()]
        reached = sum(found).isfinite()  # type: ignore[union-attr]
        means = [each[reached].mean().item() if reached.any() else None for each in found]
        ratio = [means[0] / means[1] - 1 if means[0] is not None and means[1] else None] if len(means) > 1 else []
        table.append([queries, int(reached.sum()), *means, *ratio])
    columns = {"queries": ",", "samples fooled": "d"} | {f"distance, {name}": ".3f" for name in targets}
    columns |= {"distance drop ratio": ".2f"} if len(targets) > 1 else {}
    lines = {name: [row[2 + index] for row in table] for index, name in enumerate(targets)}
    chart = Chart(
        "hopskipjump", "queries", f"mean {settings.norm.capitalize()} distance", milestones, lines, percent=False
    )
    text = (
        f"How close to {len(rows)} inputs an attacker gets by asking for labels alone. The distance drop ratio is "
        "how much farther it must stay from the target than from the undefended model."
    )
    return Section(title, text, [chart, Table("hopskipjump", columns, table)])
