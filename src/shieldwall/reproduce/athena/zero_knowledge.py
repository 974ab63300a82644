"""Table II's attacks on the undefended model, against each member, the strategies and two baselines."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

from scipy.stats import iqr

from shieldwall.defense import PAPER_STRATEGIES
from shieldwall.records import Chart, Section, Table
from shieldwall.reproduce.athena.adaptive import beats_pgd_training
from shieldwall.reproduce.athena.benchmarks import BENCHMARKS, CIFAR, CLEAN, MNIST, UNTOUCHED, Strength
from shieldwall.reproduce.athena.lab import Kind, Lab
from shieldwall.reproduce.athena.scoring import (
    ERROR,
    PGD_TRAINING,
    RATE_COLUMNS,
    SMOOTHING,
    UNDEFENDED,
    attacked,
    errs_less,
    mean_errors,
    no_worse,
    sets_in,
    varying,
)
from shieldwall.reproduce.claims import Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, Outcome, at_most, below, every, in_all, in_most
from shieldwall.reproduce.studies import Steps, Study

NAME = "zero-knowledge"
WHOLE_TEST_SET = "whole test set"
# The members' cloud has the seventh color, which suits RD, their mean.
LINES = (UNDEFENDED, "MV", "T2MV", "AVEP", "AVEL", PGD_TRAINING, "RD", SMOOTHING)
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


def error_charts(name: str, rows: Rows) -> list[Chart | Table]:
    """A panel for each attack, as in Figure 4, and its table."""
    shown, panels = rows.where(role=(UNDEFENDED, "strategy", "baseline")), []
    for attack in attacked(rows).by("attack"):
        own = shown.where(attack=(CLEAN, attack))
        panel = Rows(sorted(own, key=lambda row: row["rank"])).chart(attack, "strength", ERROR, "model")
        members = rows.where(role="member", attack=(CLEAN, attack)).by("strength")
        cloud = [[row[ERROR] for row in members.get(label, ())] for label in panel.x]
        panels.append(replace(panel, cloud=cloud, lines={key: panel.lines[key] for key in LINES if key in panel.lines}))
    table = shown.table(name, {"attack": "", "strength": "", "model": ""} | RATE_COLUMNS, folded=True)
    return [Chart.of_panels(name, panels), table] if panels else [table]


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far(NAME)
    parts = error_charts("zero_knowledge", rows + results.so_far("baselines"))
    if distances := attacked(rows).where(role=UNDEFENDED):
        chart = distances.chart("dissimilarity", "rank", "dissimilarity", "attack", even=True, percent=False)
        parts.append(replace(chart, x_label="strength, from 1 to 5"))
    yield Section("Zero-knowledge attacks (Figures 4, 5, 17 and 32)", TEXT, parts)


def _with_baselines(results: Results) -> Rows:
    return results[NAME] + results["baselines"]


def _against_baselines(rule: Callable[..., Finding], models: tuple[str, ...], results: Results) -> Finding:
    """Whether the best of `models` errs no more than the best other model."""
    rows, rivals = _with_baselines(results), (UNDEFENDED, PGD_TRAINING, SMOOTHING)
    found = {name: no_worse(each.where(model=models), each.where(model=rivals)) for name, each in sets_in(rows).items()}
    best = min(models, key=lambda name: attacked(rows).where(model=name).mean(ERROR))
    return rule(found, "sets of examples", mean_errors(attacked(rows).where(model=(best, PGD_TRAINING, SMOOTHING))))


def _leads(rows: Rows, over: str) -> list[float]:
    """For each set, by how much the best strategy errs less than the best model in that role."""
    sets = sets_in(rows).values()
    return [min(each.where(role=over)[ERROR]) - min(each.where(role="strategy")[ERROR]) for each in sets]


def _span(values: list[float]) -> list[float]:
    return [min(values), max(values)]


def _rises_with_strength(role: str, summarize: Callable[[list[float]], float], results: Results) -> Finding:
    families = results[NAME].where(role=role, attack=varying(results[NAME])).by("attack")
    curves = {attack: Curve.of(each, ERROR, "rank", summarize) for attack, each in families.items()}
    return in_all({attack: curve.rises for attack, curve in curves.items()}, "attacks that have room to grow stronger")


def _members_complement(results: Results) -> Finding:
    rows = attacked(results[NAME])
    best, worst = _span([each.mean(ERROR) for each in rows.where(role="member").by("model").values()])
    none = rows.where(role="any member").mean(ERROR)
    ours = f"single members err on {best:.1%} to {worst:.1%} of the examples; all err at once on {none:.1%}"
    return Finding(ours, none < best and worst < 1)


def _no_member_is_always_best(results: Results) -> Finding:
    sets = sets_in(results[NAME].where(role="member")).values()
    beaten = Rows(
        {"model": name, "beaten": no_worse(own, each) is False}
        for each in sets
        for name, own in each.by("model").items()
    )
    fewest, name = min((sum(each["beaten"]), name) for name, each in beaten.by("model").items())
    ours = f"the steadiest member, {name}, is clearly beaten on {fewest} of {len(sets)} sets of examples"
    return Finding(ours, fewest > 0 or None)


def _beats_a_random_member(results: Results) -> Finding:
    rows, models = results[NAME], ("MV", "T2MV", "AVEL")
    found = {
        name: every(*(no_worse(each.where(model=model), each.where(model="RD")) for model in models))
        for name, each in sets_in(rows).items()
    }
    return in_all(found, "sets of examples", mean_errors(attacked(rows).where(model=("RD", *models))))


def _baselines_under_a_tenth(results: Results) -> Finding:
    found = {
        f"{row['model']} errs on {row[ERROR]:.0%} of {row['attack']} {row['strength']}": at_most(
            row[ERROR], 0.1, row["counted"], exact_bound=True
        )
        for row in attacked(results["baselines"])
        if row["attack"] not in ("FGSM", "DeepFool") or row["rank"] < 3
    }
    return in_all(found, "pairs of a baseline and a set")


def _smoothing_costs_clean_accuracy(results: Results) -> Finding:
    clean = _with_baselines(results).where(attack=CLEAN, role=(UNDEFENDED, "baseline"))
    smoothed, plain = (clean.where(model=name).mean("accuracy") for name in (SMOOTHING, UNDEFENDED))
    return Finding(f"{smoothed:.1%} accuracy against {plain:.1%}", below(smoothed, plain, min(clean["samples"])))


def _baselines_cross(results: Results) -> Finding:
    def crosses(rows: Rows) -> Outcome:
        weak, strong = (rows.where(rank=end(rows["rank"])).by("model") for end in (min, max))
        return every(errs_less(weak[PGD_TRAINING], weak[SMOOTHING]), errs_less(strong[SMOOTHING], strong[PGD_TRAINING]))

    families = attacked(results["baselines"]).by("attack")
    return in_most({attack: crosses(rows) for attack, rows in families.items()}, "attacks")


def _on_jsma(results: Results) -> list[float]:
    rows = _with_baselines(results).where(attack="JSMA", rank=2)
    drawn, trained, averaged = (rows.where(model=name).mean(ERROR) for name in ("RD", PGD_TRAINING, "AVEL"))
    members = rows.where(role="member")[ERROR]
    return [drawn, trained, averaged, sum(error > trained for error in members) / len(members)]


def _top_four(results: Results) -> Finding:
    def leads(rows: Rows) -> Outcome:
        rivals = min(rows.where(role="baseline")[ERROR])
        extreme = rows["rank"][0] == 5 and rows["attack"][0] in ("FGSM", "BIM-L2", "BIM-Linf", "PGD")
        errors = rows.where(model=("RD", "MV", "T2MV", "AVEL"))[ERROR]
        return at_most(min(errors) - 0.04 if extreme else max(errors), rivals, min(rows["counted"]))

    rows = _with_baselines(results)
    sets = {CLEAN: rows.where(attack=CLEAN)} | sets_in(rows)
    return in_all({name: leads(each) for name, each in sets.items()}, "sets of samples")


def accuracy_claim(study: str, model: str, dataset: str, paper: float, where: str) -> Claim:
    def measure(results: Results) -> list[float]:
        return results[study].where(role=WHOLE_TEST_SET)["accuracy"]

    return number(where, f"The test accuracy of the undefended {model}.", dataset, [paper], measure, ".2%", 0.01)


_STRATEGIES = tuple(name.upper() for name in PAPER_STRATEGIES)
_AGAINST_TRAINING = (
    "Stronger: the best strategy attacked is as robust as PGD training, at the budget it was trained for."
)
_VARYING = "for each attack that does not always fool the undefended model."
CLAIMS = (
    Claim(
        "I",
        "On every set of examples, one of the five ensembles has the lowest error rate.",
        f"No higher than the undefended model's, PGD training's and smoothing's. {_AGAINST_TRAINING}",
        partial(_against_baselines, in_all, _STRATEGIES),
        dataset=MNIST,
        stronger=beats_pgd_training,
    ),
    Claim(
        "IV-D",
        "AVEL or T2MV has the lowest error rate on every set, by a small margin.",
        "No higher than the undefended model's, PGD training's and smoothing's.",
        partial(_against_baselines, in_all, ("AVEL", "T2MV")),
        dataset=MNIST,
    ),
    Claim(
        "I",
        "In most cases ATHENA outperforms PGD training and smoothing.",
        f"The best strategy errs no more than either, on most sets. {_AGAINST_TRAINING}",
        partial(_against_baselines, in_most, _STRATEGIES),
        stronger=beats_pgd_training,
    ),
    Claim(
        "IV-D",
        "All four ensembles beat both baselines, clean or attacked, but for the strongest FGSM, BIM and PGD.",
        "All four err no more than either baseline; on those four sets, the best is within 4 points.",
        _top_four,
        "behind by 2% to 4%",
        CIFAR,
    ),
    *(accuracy_claim(NAME, "model", each.name, each.accuracy, "IV-D") for each in BENCHMARKS),
    number(
        "I",
        "The least and the most by which the best ensemble improves on the undefended model.",
        MNIST,
        [0.0803, 0.9617],
        lambda results: _span(_leads(results[NAME], UNDEFENDED)),
    ),
    number(
        "I",
        "The least and the most by which the best ensemble improves on the other defenses.",
        CIFAR,
        [0.1961, 0.9029],
        lambda results: _span(_leads(_with_baselines(results), "baseline")),
    ),
    Claim(
        "III-A",
        "Each member gets some adversarial examples right, and members complement each other.",
        "Over all sets, no member is always wrong, and all are wrong at once less often than the best is.",
        _members_complement,
    ),
    Claim(
        "III-B",
        "Which transformations work depends on the attack.",
        "On some set, each member errs clearly more than another.",
        _no_member_is_always_best,
    ),
    Claim(
        "IV-D",
        "The undefended model errs more on stronger examples.",
        f"Its error rate rises with the strength, {_VARYING}",
        partial(_rises_with_strength, UNDEFENDED, fmean),
    ),
    Claim(
        "IV-D",
        "For each attack, the members' error rates spread wider as it grows stronger.",
        f"Their interquartile range, which no single fragile member decides, rises with the strength, {_VARYING}",
        partial(_rises_with_strength, "member", iqr),
    ),
    Claim(
        "IV-D",
        "MV, T2MV and AVEL resist better than RD, which asks a random member.",
        "Each errs no more than RD, on every set.",
        _beats_a_random_member,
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
        "Its accuracy is lower.",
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
