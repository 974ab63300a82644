"""Figure 1: error against ensemble size, for diverse, shift-only and rotation-only pools."""

from collections.abc import Iterator
from functools import partial

from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.adaptive import beats_pgd_training
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST, Strength
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, PGD_TRAINING, mean_errors
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, Outcome, at_most, below, in_all, in_most
from shieldwall.reproduce.studies import Steps, Study

NAME = "size"
_DIRECTIONS = ("left", "right", "up", "down", "top_left", "top_right", "bottom_left", "bottom_right")
# Table V's come first. It has too few for the largest ensembles.
POOLS = {
    "shift": [f"shift_{direction}{reach}" for reach in ("", "(fraction=0.08)") for direction in _DIRECTIONS],
    "rotate": [f"rotate_{degrees}" for degrees in (90, 180, 270)]
    + [f"rotate(degrees={first + 90 * turn})" for first in (45, 22.5, 67.5) for turn in range(4)],
}
CURVES = "pairs of a pool and an attack"
TEXT = (
    "Random ensembles under AVEP, on the middle strength of each zero-knowledge attack. Lines are means over "
    "{trials} trials, and bands reach from the best trial to the worst."
)


def _trials(lab: Lab, strength: Strength) -> Iterator[Row]:
    samples, count = lab.samples(lab.scale.samples), lab.scale.homogeneous
    homogeneous = {name: lab.ensemble(pool=pool[:count]) for name, pool in POOLS.items()}
    polled = {"diverse": lab.logits(strength)}
    polled |= {name: lab.poll(ensemble, lab.examples(strength)) for name, ensemble in homogeneous.items()}
    largest = min(lab.benchmark.largest_ensemble, *map(len, polled.values()))
    for pool, logits in polled.items():
        for trial in range(lab.scale.trials):
            order = lab.shuffled(range(len(logits)), NAME, pool, trial)
            for size in range(1, largest + 1):
                about = {
                    "attack": strength.family,
                    "rank": strength.rank,
                    "pool": pool,
                    "members": size,
                    "trial": trial,
                }
                yield about | samples.under("avep", logits[order[:size]])


def _steps(lab: Lab) -> Steps:
    return {str(each): partial(_trials, lab, each) for each in lab.middle_strengths}


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    panels = []
    for attack, rows in results.so_far(NAME).by("attack").items():
        trained = results.so_far("baselines").where(model=PGD_TRAINING, attack=attack, rank=rows["rank"][0])
        level = (PGD_TRAINING, trained.mean(ERROR)) if trained else None
        panels.append(rows.chart(attack, "members", ERROR, "pool", spread=True, even=True, level=level))
    text = TEXT.format(trials=lab.scale.trials)
    yield Section("Ensemble size and kind (Figure 1)", text, [Chart.of_panels("size", panels)])


def _largest(results: Results) -> Rows:
    return results[NAME].where(members=max(results[NAME]["members"]))


def _means(rows: Rows) -> dict[str, float]:
    return {pool: each.mean(ERROR) for pool, each in rows.by("pool").items()}


def _curves(rows: Rows) -> dict[str, Rows]:
    return {f"{pool} under {attack}": each for (attack, pool), each in rows.by("attack", "pool").items()}


def _error_drops(results: Results) -> Finding:
    found = {name: Curve.of(each, ERROR, "members").falls for name, each in _curves(results[NAME]).items()}
    mean = Curve.of(results[NAME], ERROR, "members")
    return in_most(found, CURVES, f"their mean goes {mean.written(PERCENT)}, from 1 member to {mean.places[-1]}")


def _competitive(results: Results) -> Finding:
    rows = results[NAME].where(members=lambda size: size >= 4)
    trained = results["baselines"].where(model=PGD_TRAINING, rank=rows["rank"][0])

    def near(curve: Rows) -> Outcome:
        bound = min(1, trained.where(attack=curve["attack"][0]).mean(ERROR) + 0.02)
        return at_most(curve.mean(ERROR), bound, min(curve["counted"]))

    means = f"{mean_errors(rows, 'pool')}, {PGD_TRAINING} {trained.mean(ERROR):.1%}"
    return in_all({name: near(each) for name, each in _curves(rows).items()}, CURVES, means)


def _diverse_is_best(results: Results) -> Finding:
    def best(rows: Rows) -> Outcome:
        return at_most(_means(rows)["diverse"], min(_means(rows).values()), min(rows["counted"]))

    rows = _largest(results)
    return in_most({name: best(each) for name, each in rows.by("attack").items()}, "attacks", mean_errors(rows, "pool"))


def _diverse_leads_by_a_fifth(results: Results) -> Finding:
    rows = _largest(results)
    means = _means(rows)
    holds = at_most(means["diverse"], 0.8 * min(means[pool] for pool in POOLS), min(rows["counted"]))
    return Finding(mean_errors(rows, "pool"), holds)


def _homogeneous_filter(results: Results) -> Finding:
    curves = _curves(_largest(results).where(pool=tuple(POOLS), attack=lambda name: name != "CW"))
    found = {
        f"{name} errs on {each.mean(ERROR):.0%}": at_most(each.mean(ERROR), 0.1, min(each["counted"]), exact_bound=True)
        for name, each in curves.items()
    }
    ours, holds = in_all(found, CURVES)
    return Finding(ours, holds or None)


def _ordered(better: str, worse: str, attack: str | None, results: Results) -> Finding:
    rows = _largest(results).where(pool=(better, worse), attack=lambda name: attack in (None, name))
    means = _means(rows)
    return Finding(mean_errors(rows, "pool"), below(means[better], means[worse], min(rows["counted"])))


_LARGEST = "By the mean error rate of the largest ensembles."
CLAIMS = (
    Claim(
        "I, Figure 1",
        "In most cases the error rate drops as an ensemble gets more members.",
        "The mean over the trials falls with the size, for most pools and attacks.",
        _error_drops,
    ),
    Claim(
        "I, Figure 1",
        "With 4 members or more, all ensembles compete with PGD training, or beat it.",
        "For every pool and attack, their mean error rate is at most 2 points higher. Stronger: the whole pool is as "
        "robust as PGD training.",
        _competitive,
        stronger=beats_pgd_training,
    ),
    Claim("I, Figure 1", "The diverse pool has the lowest error rate in most cases.", _LARGEST, _diverse_is_best),
    Claim(
        "I, Figure 1",
        "The diverse pool's error rate is well below the second best's.",
        _LARGEST,
        _diverse_leads_by_a_fifth,
        "by 20% or more",
        CIFAR,
    ),
    Claim(
        "I, Figure 1",
        "Shifts and rotations filter all attacks well, except CW.",
        "The largest ensembles err on at most 10% at the middle strength. The paper's text names no strength, so a "
        "miss refutes nothing.",
        _homogeneous_filter,
        dataset=MNIST,
    ),
    Claim(
        "I, Figure 1",
        "Against CW, shifts are less effective than rotations.",
        _LARGEST,
        partial(_ordered, "rotate", "shift", "CW"),
        dataset=MNIST,
    ),
    Claim(
        "I, Figure 1",
        "Against CW, shifts are more effective than rotations.",
        _LARGEST,
        partial(_ordered, "shift", "rotate", "CW"),
        dataset=CIFAR,
    ),
    Claim(
        "I, Figure 1",
        "Ensembles of rotations are not effective.",
        "Over all attacks, the largest err more than those of shifts.",
        partial(_ordered, "shift", "rotate", None),
        dataset=CIFAR,
    ),
)

SIZE = Study(NAME, _steps, _sections, CLAIMS)
