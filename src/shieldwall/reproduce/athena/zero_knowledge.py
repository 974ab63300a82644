"""Table II's attacks on the undefended model, against each member, the strategies and two baselines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shieldwall.defense import PAPER_STRATEGIES
from shieldwall.records import Chart, Section, Table
from shieldwall.reproduce.athena.adaptive import beats_pgd_training
from shieldwall.reproduce.athena.benchmarks import CIFAR, CLEAN, MNIST, UNTOUCHED, Strength
from shieldwall.reproduce.athena.lab import Kind, Lab
from shieldwall.reproduce.athena.scoring import (
    ERROR,
    PGD_TRAINING,
    RATE_COLUMNS,
    SMOOTHING,
    UNDEFENDED,
    ends,
    no_worse,
    rises,
)
from shieldwall.reproduce.claims import Claim, Finding, at_most, in_all, in_most, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

NAME = "zero-knowledge"
WHOLE_TEST_SET = "whole test set"
TEXT = (
    "Table II's attacks were crafted on the undefended model, by an attacker who does not know of the defense. The "
    "last chart gives their mean normalized L2 dissimilarity. CW, DeepFool and JSMA stop at the nearest point that "
    "fools, and ours find one whatever their step, so their five strengths differ little."
)


def outcomes(lab: Lab, strength: Strength, kind: Kind = "model") -> Iterator[Row]:
    """How the undefended model, each strategy and each member do on one set of examples."""
    logits, x = lab.logits(strength, kind), lab.examples(strength, kind)
    samples, plain = lab.samples(lab.scale.samples, kind), lab.undefended(kind)
    about = _about(strength) | {"dissimilarity": samples.dissimilarity(x)}
    yield about | {"role": UNDEFENDED, "model": UNDEFENDED} | samples.rates(plain.predict(x) == samples.y)
    for strategy in PAPER_STRATEGIES:
        yield about | {"role": "strategy", "model": strategy.upper()} | samples.under(strategy, logits)
    right = logits.argmax(2) == samples.y
    for name, own in zip(lab.pool, right, strict=True):
        yield about | {"role": "member", "model": name} | samples.rates(own)
    yield about | {"role": "any member", "model": "any member"} | samples.rates(right.any(0))
    if strength is UNTOUCHED:
        everything = lab.samples(None, kind)
        yield about | {"role": WHOLE_TEST_SET, "model": UNDEFENDED} | everything.rates(everything.counted)


def _about(strength: Strength) -> Row:
    return {"attack": strength.family, "strength": strength.label, "rank": strength.rank}


def _baseline_outcome(lab: Lab, name: str, strength: Strength) -> Iterator[Row]:
    defense, samples = lab.baseline(name), lab.samples(lab.scale.samples)
    labels = defense.predict(lab.examples(strength), seed=lab.seed_for("baseline"))
    yield _about(strength) | {"role": "baseline", "model": name} | samples.rates(labels == samples.y)


def _steps(lab: Lab) -> Steps:
    return {str(each): partial(outcomes, lab, each) for each in (UNTOUCHED, *lab.strengths)}


def _baseline_steps(lab: Lab) -> Steps:
    return {
        f"{name}, {each}": partial(_baseline_outcome, lab, name, each)
        for name in (PGD_TRAINING, SMOOTHING)
        for each in (UNTOUCHED, *lab.strengths)
    }


def attacked(rows: Rows) -> Rows:
    return rows.where(rank=lambda rank: rank > 0)


def error_charts(name: str, rows: Rows) -> list[Chart | Table]:
    """A panel for each attack, as in Figure 4, and its table."""
    shown, panels = rows.where(role=(UNDEFENDED, "strategy", "baseline")), []
    for attack in attacked(rows).by("attack"):
        own = shown.where(attack=(CLEAN, attack))
        panel = Rows(sorted(own, key=lambda row: row["rank"])).chart(attack, "strength", ERROR, "model")
        members = rows.where(role="member", attack=(CLEAN, attack)).by("strength")
        panels.append(replace(panel, cloud=[[row[ERROR] for row in members.get(label, ())] for label in panel.x]))
    table = shown.table(name, {"attack": "", "strength": "", "model": ""} | RATE_COLUMNS, folded=True)
    return [Chart.of_panels(name, panels), table] if panels else [table]


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far(NAME)
    parts = error_charts("zero_knowledge", rows + results.so_far("baselines"))
    if distances := attacked(rows).where(role=UNDEFENDED):
        chart = distances.chart("dissimilarity", "rank", "dissimilarity", "attack", percent=False)
        parts.append(replace(chart, x=[str(rank) for rank in chart.x], x_label="strength, from 1 to 5"))
    yield Section("Zero-knowledge attacks (Figures 4, 5, 17 and 32)", TEXT, parts)


def _sets(results: Results, with_baselines: bool = True) -> list[Rows]:
    rows = results[NAME] + results["baselines"] if with_baselines else results[NAME]
    return list(attacked(rows).by("attack", "rank").values())


def _lowest(models: tuple[str, ...], results: Results) -> Finding:
    rivals = (UNDEFENDED, PGD_TRAINING, SMOOTHING)
    return in_all((no_worse(each.where(model=models), each.where(model=rivals)) for each in _sets(results)), "sets")


def _leads(results: Results, over: str) -> list[float]:
    """For each set, by how much the best strategy errs less than the best model in that role."""
    sets = _sets(results, over == "baseline")
    return [min(each.where(role=over)[ERROR]) - min(each.where(role="strategy")[ERROR]) for each in sets]


def _span(values: list[float]) -> list[float]:
    return [min(values), max(values)]


def _stronger_means_more_errors(results: Results) -> Finding:
    families = attacked(results[NAME]).where(role=UNDEFENDED).by("attack").values()
    return in_all((at_most(*ends(each, ERROR, "rank"), min(each["counted"])) for each in families), "attacks")


def _spread_widens(results: Results) -> Finding:
    sets = attacked(results[NAME]).where(role="member").by("attack", "rank")
    spreads = Rows(
        {"attack": attack, "rank": rank, "spread": max(each[ERROR]) - min(each[ERROR])}
        for (attack, rank), each in sets.items()
    )
    return in_most((rises(each, "spread", "rank") for each in spreads.by("attack").values()), "attacks")


def _members_complement(results: Results) -> Finding:
    rows = attacked(results[NAME])
    worst, best = (
        end(each.mean(ERROR) for each in rows.where(role="member").by("model").values()) for end in (max, min)
    )
    none = rows.where(role="any member").mean(ERROR)
    return Finding(f"members err on {best:.1%} to {worst:.1%}; all at once on {none:.1%}", none < best and worst < 1)


def _baselines_under_a_tenth(results: Results) -> Finding:
    rows = [
        row for row in attacked(results["baselines"]) if row["attack"] not in ("FGSM", "DeepFool") or row["rank"] < 3
    ]
    return in_all((at_most(row[ERROR], 0.1, row["counted"], exact_bound=True) for row in rows), "cases")


def _smoothing_costs_clean_accuracy(results: Results) -> Finding:
    error = results["baselines"].where(model=SMOOTHING, attack=CLEAN).mean(ERROR)
    return Finding(f"it errs on {error:.1%} of those", error > 0)


def _baselines_cross(results: Results) -> Finding:
    def crosses(rows: Rows) -> bool:
        (weak, strong), (weak_smoothed, strong_smoothed) = (
            ends(rows.where(model=name), ERROR, "rank") for name in (PGD_TRAINING, SMOOTHING)
        )
        return weak < weak_smoothed and strong > strong_smoothed

    return in_most(map(crosses, attacked(results["baselines"]).by("attack").values()), "attacks")


def _on_jsma(results: Results) -> list[float]:
    rows = (results[NAME] + results["baselines"]).where(attack="JSMA", rank=2)
    drawn, trained, averaged = (rows.where(model=name).mean(ERROR) for name in ("RD", PGD_TRAINING, "AVEL"))
    members = rows.where(role="member")[ERROR]
    return [drawn, trained, averaged, sum(error > trained for error in members) / len(members)]


def _top_four(results: Results) -> Finding:
    def leads(rows: Rows) -> bool | None:
        rivals = min(rows.where(role="baseline")[ERROR])
        extreme = rows["rank"][0] == 5 and rows["attack"][0] in ("FGSM", "BIM-L2", "BIM-Linf", "PGD")
        errors = rows.where(model=("RD", "MV", "T2MV", "AVEL"))[ERROR]
        return at_most(min(errors) - 0.04 if extreme else max(errors), rivals, min(rows["counted"]))

    return in_all(map(leads, _sets(results)), "sets")


def accuracy_claim(study: str, model: str, dataset: str, paper: float, where: str) -> Claim:
    def measure(results: Results) -> list[float]:
        return results[study].where(role=WHOLE_TEST_SET)["accuracy"]

    return number(where, f"The test accuracy of the undefended {model}.", dataset, [paper], measure, ".2%", 0.01)


_STRATEGIES = tuple(name.upper() for name in PAPER_STRATEGIES)
_AGAINST_TRAINING = (
    "Stronger: the best strategy attacked is as robust as PGD training, at the budget it was trained for."
)
CLAIMS = (
    Claim(
        "I",
        "On every set of examples, one of the five ensembles has the lowest error rate.",
        f"No higher than the undefended model's, PGD training's and smoothing's. {_AGAINST_TRAINING}",
        partial(_lowest, _STRATEGIES),
        dataset=MNIST,
        stronger=beats_pgd_training,
    ),
    Claim(
        "IV-D",
        "AVEL or T2MV has the lowest error rate on every set, by a small margin.",
        "No higher than the undefended model's, PGD training's and smoothing's.",
        partial(_lowest, ("AVEL", "T2MV")),
        dataset=MNIST,
    ),
    Claim(
        "I",
        "In most cases ATHENA outperforms PGD training and smoothing.",
        f"The best strategy errs no more than either, on over half of the sets. {_AGAINST_TRAINING}",
        lambda results: in_most(
            (no_worse(each.where(role="strategy"), each.where(role="baseline")) for each in _sets(results)), "sets"
        ),
        stronger=beats_pgd_training,
    ),
    Claim(
        "IV-D",
        "The four ensembles are the top four, but on the strongest FGSM, BIM and PGD, where the best is close.",
        "All four err no more than either baseline; on those four sets, the best is within 4 points.",
        _top_four,
        "behind by 2% to 4%",
        CIFAR,
    ),
    accuracy_claim(NAME, "model", MNIST, 0.9901, "IV-D"),
    accuracy_claim(NAME, "model", CIFAR, 0.7554, "IV-D"),
    number(
        "I",
        "The least and the most by which the best ensemble improves on the undefended model.",
        MNIST,
        [0.0803, 0.9617],
        lambda results: _span(_leads(results, UNDEFENDED)),
    ),
    number(
        "I",
        "The least and the most by which the best ensemble improves on the other defenses.",
        CIFAR,
        [0.1961, 0.9029],
        lambda results: _span(_leads(results, "baseline")),
    ),
    Claim(
        "III-A",
        "Each member gets some adversarial examples right, and members complement each other.",
        "Over all sets, no member is always wrong, and all are wrong at once less often than the best is.",
        _members_complement,
    ),
    Claim(
        "IV-D",
        "The undefended model errs more on stronger examples.",
        "For each attack, no less at the last strength than at the first.",
        _stronger_means_more_errors,
    ),
    Claim(
        "IV-D",
        "The members' error rates spread wider as an attack grows stronger.",
        "Their range is wider at the last strength than at the first, for most attacks.",
        _spread_widens,
    ),
    Claim(
        "IV-D",
        "MV, T2MV and AVEL resist better than a random member.",
        "Each errs no more than RD, on every set.",
        lambda results: in_all(
            (
                no_worse(each.where(model=name), each.where(model="RD"))
                for each in _sets(results, with_baselines=False)
                for name in ("MV", "T2MV", "AVEL")
            ),
            "cases",
        ),
    ),
    Claim(
        "IV-D",
        "PGD training and smoothing err rarely, but on the three strongest FGSM and DeepFool sets.",
        "Each errs on at most 10% of every other set.",
        _baselines_under_a_tenth,
        "under 10%",
        MNIST,
    ),
    Claim(
        "IV-D",
        "On clean samples, smoothing is worse than the undefended model.",
        "It errs on some that the undefended model gets right.",
        _smoothing_costs_clean_accuracy,
        dataset=CIFAR,
    ),
    Claim(
        "IV-D",
        "PGD training errs less than smoothing on weak examples, and more on strong ones.",
        "At the first and the last strength, for most attacks.",
        _baselines_cross,
        dataset=CIFAR,
    ),
    number(
        "IV-D",
        "Smoothing's lowest and highest error rate.",
        CIFAR,
        [0.5682, 0.6536],
        lambda results: _span(results["baselines"].where(model=SMOOTHING)[ERROR]),
    ),
    number(
        "IV-D",
        "The best and the worst member's error rate on BIM-L2 at 0.05, and at 0.5.",
        CIFAR,
        [0.1307, 0.3456, 0.2754, 0.8582],
        lambda results: [
            end
            for rank in (1, 5)
            for end in _span(results[NAME].where(role="member", attack="BIM-L2", rank=rank)[ERROR])
        ],
    ),
    number(
        "IV-D",
        "On JSMA (0.5, 0.03): the error rates of RD, PGD training and AVEL, and the members worse than PGD training.",
        CIFAR,
        [0.5225, 0.504, 0.3464, 0.69],
        _on_jsma,
    ),
)

ZERO_KNOWLEDGE = Study(NAME, _steps, _sections, CLAIMS)
BASELINES = Study("baselines", _baseline_steps)
