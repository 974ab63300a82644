"""Figures 13 and 29: the diversity of Eq. 8, and the error rates of random ensembles."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

from shieldwall.building import diversity
from shieldwall.records import Chart, Section
from shieldwall.reproduce.athena.benchmarks import CIFAR, Strength
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.ranks import rank_correlation
from shieldwall.reproduce.athena.scoring import ERROR, rises
from shieldwall.reproduce.claims import Claim, Finding, in_all, in_most, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

NAME = "diversity"
TEXT = (
    "Random ensembles from the whole pool under AVEL, on the middle strength of each zero-knowledge attack. Diversity "
    "is Eq. 8 as a share of the samples: the weakest member's right answers, less those that all members share. Lines "
    "are means over {trials} trials, and bands reach from the lowest to the highest."
)


def _trials(lab: Lab, strength: Strength) -> Iterator[Row]:
    logits, samples = lab.logits(strength), lab.samples(lab.scale.samples)
    for trial in range(lab.scale.trials):
        order = lab.shuffled(range(len(logits)), NAME, trial)
        for size in range(2, min(lab.benchmark.largest_ensemble, len(logits)) + 1):
            chosen = logits[order[:size]]
            psi = diversity(chosen.argmax(2) == samples.y)
            about = {"attack": strength.family, "set": str(strength), "members": size, "trial": trial}
            yield about | {"psi": psi, "diversity": psi / len(samples.y)} | samples.under("avel", chosen)


def _steps(lab: Lab) -> Steps:
    return {str(each): partial(_trials, lab, each) for each in lab.middle_strengths}


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    panels = []
    for name, rows in results.so_far(NAME).by("set").items():
        shares = Rows(
            {"members": row["members"], "line": key.replace("_", " "), "share_of_samples": row[key]}
            for row in rows
            for key in (ERROR, "diversity")
        )
        panel = shares.chart(name, "members", "share_of_samples", "line", spread=True)
        panels.append(replace(panel, x=[str(size) for size in panel.x]))
    text = TEXT.format(trials=lab.scale.trials)
    yield Section("Diversity (Figures 13 and 29)", text, [Chart.of_panels("diversity", panels)])


def _worst(rows: Rows) -> list[float]:
    """The worst trial's error rate, for the smallest and for the largest ensembles."""
    return [max(rows.where(members=end(rows["members"]))[ERROR]) for end in (min, max)]


def _diversity_helps(results: Results) -> Finding:
    found = (rank_correlation(each["psi"], each[ERROR]) for each in results[NAME].by("attack", "members").values())
    if not (defined := [each for each in found if each is not None]):
        return Finding("the trials do not differ", None)
    return Finding(f"a mean rank correlation of {fmean(defined):+.2f} with the error rate", fmean(defined) < 0)


CLAIMS = (
    Claim(
        "VI",
        "Larger ensembles tend to be more diverse.",
        "Mean diversity is higher for the largest than for pairs, for most attacks.",
        lambda results: in_most(
            (rises(each, "psi", "members") for each in results[NAME].by("attack").values()), "attacks"
        ),
    ),
    Claim(
        "I and VI",
        "The worst ensemble's error rate falls as members are added.",
        "The worst of the largest errs less than the worst pair, for most attacks.",
        lambda results: in_most(
            (last < first for first, last in map(_worst, results[NAME].by("attack").values())), "attacks"
        ),
    ),
    Claim(
        "VI",
        "A diverse set of members is necessary for a robust ensemble.",
        "Among ensembles of one size, more diversity by Eq. 8 goes with fewer errors.",
        _diversity_helps,
    ),
    Claim(
        "VI, Eq. 8",
        "Diversity is always positive.",
        "It is above 0 for every ensemble drawn.",
        lambda results: in_all((psi > 0 for psi in results[NAME]["psi"]), "ensembles"),
    ),
    number(
        "VI",
        "On CW at 0.007, the worst error rate of the smallest ensembles, and of the largest.",
        CIFAR,
        [0.5, 0.26],
        lambda results: _worst(results[NAME].where(attack="CW")),
    ),
)

DIVERSITY = Study(NAME, _steps, _sections, CLAIMS)
