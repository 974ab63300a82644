"""Figures 6, 30 and 31: examples that are crafted on a substitute, and transferred."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

from shieldwall.attacks import BIM, FGSM, PGD
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.benchmarks import CIFAR
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, RATE_COLUMNS, UNDEFENDED, mean_errors
from shieldwall.reproduce.claims import Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, below, beyond, every, in_all
from shieldwall.reproduce.studies import Steps, Study
from shieldwall.tensors import as_inputs
from shieldwall.transforms import get

NAME = "transfer"
ATHENA, MEMBERS = "ATHENA", 12
TARGETS = (UNDEFENDED, ATHENA)
ATTACKS = {"FGSM": FGSM, "BIM-Linf": BIM, "PGD": PGD}
TEXT = (
    "The attacker trains a substitute with the target's architecture, on test samples that the target labeled, and "
    "attacks that. The error rate is here the transfer rate: it counts the samples that the target itself gets right "
    "when clean. ATHENA is AVEP over {members} random members that add no noise. The last panel gives the "
    "substitutes' accuracy."
)


def black_box_target(lab: Lab, name: str) -> Defense:
    """Noise would mislead an attacker who only sees labels, and flatter the ensemble. So no member adds any."""
    if name == UNDEFENDED:
        return lab.undefended()
    return lab.ensemble("avep", [each for each in lab.shuffled(lab.pool, NAME) if not get(each).random][:MEMBERS])


def _transfer(lab: Lab, name: str, labels: int) -> Iterator[Row]:
    target, samples = black_box_target(lab, name), lab.samples(lab.scale.transfer_samples)
    if len(spare := lab.test.spare(len(samples.y), labels)) < labels:
        raise InputError(f"The transfer study needs {len(samples.y) + labels:,} test samples, not {len(lab.test):,}.")
    samples = replace(samples, counted=target.predict(samples.x) == samples.y)
    asked = as_inputs(spare.samples[:])
    substitute = lab.substitute(asked, target.predict(asked))
    imitation = samples.rates(substitute.predict(samples.x) == samples.y)["accuracy"]
    for family, attack in ATTACKS.items():
        for eps in lab.thinned(lab.benchmark.transfer_budgets):
            rates = samples.rates(target.predict(lab.craft(attack(eps=eps), substitute, samples)) == samples.y)
            about = {"target": name, "labels": labels, "attack": family, "eps": eps, "substitute's_accuracy": imitation}
            yield about | rates


def _steps(lab: Lab) -> Steps:
    return {
        f"{name}, {labels} labels": partial(_transfer, lab, name, labels)
        for labels in lab.scale.transfer_labels
        for name in TARGETS
    }


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far(NAME)
    panels = [
        each.chart(f"{attack} {eps}", "labels", ERROR, "target")
        for (attack, eps), each in rows.by("attack", "eps").items()
    ]
    panels.append(rows.chart("substitutes", "labels", "substitute's_accuracy", "target"))
    columns = {"target": "", "labels": ",", "attack": "", "eps": "g"} | RATE_COLUMNS
    parts = (Chart.of_panels("transfer", panels), rows.table("transfer", columns, folded=True))
    yield Section("Black-box: transfer (Figures 6, 30 and 31)", TEXT.format(members=min(MEMBERS, len(lab.pool))), parts)


def _pairs(results: Results) -> Rows:
    """A row for each scenario, with both targets' transfer rates."""
    rows = []
    for (attack, eps, labels), each in results[NAME].by("attack", "eps", "labels").items():
        rates = {name: each.where(target=name).mean(ERROR) for name in TARGETS}
        about = {"attack": attack, "eps": eps, "labels": labels, "counted": min(each["counted"])}
        rows.append(about | rates | {"drop": rates[UNDEFENDED] - rates[ATHENA]})
    return Rows(rows)


def _always_lower(results: Results) -> Finding:
    found = {
        f"{row['attack']} {row['eps']} with {row['labels']} labels": below(row[ATHENA], row[UNDEFENDED], row["counted"])
        for row in _pairs(results)
    }
    return in_all(found, "scenarios", mean_errors(results[NAME], "target"))


def _labels_help(results: Results) -> Finding:
    curves = {name: Curve.of(each, ERROR, "labels") for name, each in results[NAME].by("target").items()}
    ours = ", and ".join(f"{curve.written(PERCENT)} for {name}" for name, curve in curves.items())
    return Finding(f"the mean rate goes {ours}", every(*(curve.rises for curve in curves.values())))


def _drop_grows(results: Results) -> Finding:
    curve = Curve.of(_pairs(results).where(attack="BIM-Linf"), "drop", "eps")
    drops = ", ".join(f"{100 * drop:.1f} points at Linf {eps}" for eps, drop in zip(*curve, strict=True))
    first, last = curve.ends
    return Finding(f"a drop of {drops}", beyond(last - first, 0, 0.02))


def _comparable(results: Results) -> Finding:
    plain, defended = (results[NAME].where(target=name).mean("substitute's_accuracy") for name in TARGETS)
    return Finding(
        f"{plain:.1%} accuracy for the undefended model's, {defended:.1%} for ATHENA's", abs(plain - defended) <= 0.05
    )


def _on_bim(results: Results, key: str, eps: float) -> float:
    return _pairs(results).where(attack="BIM-Linf", eps=eps).mean(key)


def _relative_drop(results: Results) -> list[float]:
    rows = _pairs(results).where(attack="BIM-Linf", undefended=lambda rate: rate > 0)
    return [fmean(drop / rate for drop, rate in zip(rows["drop"], rows[UNDEFENDED], strict=True))]


CLAIMS = (
    Claim(
        "IV-E, Figure 6",
        "ATHENA lowers the transfer rate in all scenarios.",
        "It is lower than the undefended model's, for each attack, perturbation and number of labels.",
        _always_lower,
    ),
    Claim(
        "IV-E, Figure 6",
        "The transfer rate rises with the attacker's number of labels.",
        "Its mean over the attacks and perturbations does so for both targets.",
        _labels_help,
    ),
    Claim(
        "IV-E, Figure 6",
        "ATHENA lowers the transfer rate by more as the perturbation grows.",
        "Under BIM, the drop is 2 points larger or more at the largest than at the smallest.",
        _drop_grows,
    ),
    Claim("IV-E, Figure 30", "The substitutes of both targets are about as accurate.", "Within 5 points.", _comparable),
    number("I and IV-E", "The mean share by which the transfer rate falls.", CIFAR, [0.2582], _relative_drop),
    number(
        "IV-E",
        "The drop in the transfer rate under BIM at 0.01, and at 0.1.",
        CIFAR,
        [0.036, 0.12],
        lambda results: [_on_bim(results, "drop", eps) for eps in (0.01, 0.1)],
    ),
    number(
        "IV-E",
        "The transfer rates to the undefended model and to ATHENA, under BIM at 0.01, and at 0.05.",
        CIFAR,
        [0.1144, 0.0784, 0.7224, 0.6024],
        lambda results: [_on_bim(results, name, eps) for eps in (0.01, 0.05) for name in TARGETS],
    ),
)

TRANSFER = Study(NAME, _steps, _sections, CLAIMS)
