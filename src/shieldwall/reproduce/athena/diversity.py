"""Figures 13 and 29: the diversity of Eq. 8, and the error rates of random ensembles."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from shieldwall.building import diversity
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.benchmarks import CIFAR, Strength
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR
from shieldwall.reproduce.claims import Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, beyond, in_most, rank_correlation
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
        panels.append(shares.chart(name, "members", "share_of_samples", "line", spread=True, even=True))
    text = TEXT.format(trials=lab.scale.trials)
    yield Section("Diversity (Figures 13 and 29)", text, [Chart.of_panels("diversity", panels)])


def _worst(rows: Rows) -> Curve:
    """The worst trial's error rate at each size."""
    return Curve.of(rows, ERROR, "members", max)


def _size_adds_diversity(results: Results) -> Finding:
    found = {name: Curve.of(each, "psi", "members").rises for name, each in results[NAME].by("attack").items()}
    mean = Curve.of(results[NAME], "diversity", "members")
    return in_most(found, "attacks", f"from 2 members to {mean.places[-1]}, the mean goes {mean.written(PERCENT)}")


def _worst_improves(results: Results) -> Finding:
    return in_most({name: _worst(each).falls for name, each in results[NAME].by("attack").items()}, "attacks")


def _diversity_helps(results: Results) -> Finding:
    found = (rank_correlation(each["psi"], each[ERROR]) for each in results[NAME].by("attack", "members").values())
    if not (defined := [each for each in found if each is not None]):
        return Finding("the trials do not differ", None)
    ours = f"a mean rank correlation of {fmean(defined):+.2f} between diversity and the error rate"
    return Finding(ours, beyond(-fmean(defined), 0, 0.3))


def _always_positive(results: Results) -> Finding:
    rows = results[NAME]
    zeros = rows.where(psi=0)
    pairs = f", of which {len(zeros.where(members=2))} are pairs" if zeros else ""
    ours = f"on {min(rows['samples']):,} samples it is 0 for {len(zeros)} of {len(rows):,} ensembles{pairs}"
    return Finding(ours, not zeros)


CLAIMS = (
    Claim(
        "VI",
        "Larger ensembles tend to be more diverse.",
        "Mean diversity, as a share of the samples, rises with the size for most attacks.",
        _size_adds_diversity,
    ),
    Claim(
        "I and VI",
        "The worst ensemble's error rate falls as members are added.",
        "That of the worst trial falls with the size, for most attacks.",
        _worst_improves,
    ),
    Claim(
        "VI",
        "A diverse set of members is necessary for a robust ensemble.",
        "Among ensembles of one size, more diversity by Eq. 8 goes with fewer errors: a rank correlation of -0.3 or "
        "less supports it, and one of 0 or more refutes it.",
        _diversity_helps,
    ),
    Claim(
        "VI, Eq. 8",
        "Diversity is positive for any ensemble.",
        "It is above 0 for every ensemble drawn. It is 0 if all members get right whatever the weakest does.",
        _always_positive,
    ),
    number(
        "VI",
        "On CW at 0.007, the worst error rate of the smallest ensembles, and of the largest.",
        CIFAR,
        [0.5, 0.26],
        lambda results: _worst(results[NAME].where(attack="CW")).ends,
    ),
)

DIVERSITY = Study(NAME, _steps, _sections, CLAIMS)
