"""Figure 1: error against ensemble size, for diverse, shift-only and rotation-only pools."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shieldwall.records import Chart, Section
from shieldwall.reproduce.athena.adaptive import beats_pgd_training
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST, Strength
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, PGD_TRAINING, ends
from shieldwall.reproduce.claims import Claim, Finding, at_most, below, in_all, in_most
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

NAME = "size"
_DIRECTIONS = ("left", "right", "up", "down", "top_left", "top_right", "bottom_left", "bottom_right")
# Table V's come first. It has too few for the largest ensembles.
POOLS = {
    "shift": [f"shift_{direction}{reach}" for reach in ("", "(fraction=0.08)") for direction in _DIRECTIONS],
    "rotate": [f"rotate_{degrees}" for degrees in (90, 180, 270)]
    + [f"rotate(degrees={first + 90 * turn})" for first in (45, 22.5, 67.5) for turn in range(4)],
}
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
        panel = rows.chart(attack, "members", ERROR, "pool", spread=True)
        trained = results.so_far("baselines").where(model=PGD_TRAINING, attack=attack, rank=rows["rank"][0])
        level = {PGD_TRAINING: trained[ERROR] * len(panel.x)} if trained else {}
        panels.append(replace(panel, x=[str(size) for size in panel.x], lines={**panel.lines, **level}))
    text = TEXT.format(trials=lab.scale.trials)
    yield Section("Ensemble size and kind (Figure 1)", text, [Chart.of_panels("size", panels)])


def _largest(results: Results) -> Rows:
    return results[NAME].where(members=max(results[NAME]["members"]))


def _means(rows: Rows) -> dict[str, float]:
    return {pool: each.mean(ERROR) for pool, each in rows.by("pool").items()}


def _written(means: dict[str, float]) -> str:
    return ", ".join(f"{pool} {error:.1%}" for pool, error in means.items())


def _error_drops(results: Results) -> Finding:
    curves = (ends(each, ERROR, "members") for each in results[NAME].by("attack", "pool").values())
    return in_most((last < first for first, last in curves), "curves")


def _competitive(results: Results) -> Finding:
    def near(attack: str, rows: Rows) -> bool | None:
        trained = results["baselines"].where(model=PGD_TRAINING, attack=attack, rank=rows["rank"][0]).mean(ERROR)
        return at_most(rows.mean(ERROR), min(1, trained + 0.02), min(rows["counted"]))

    curves = results[NAME].where(members=lambda size: size >= 4).by("attack", "pool")
    return in_all((near(attack, rows) for (attack, _), rows in curves.items()), "curves")


def _diverse_is_best(results: Results) -> Finding:
    def best(rows: Rows) -> bool | None:
        return at_most(_means(rows)["diverse"], min(_means(rows).values()), min(rows["counted"]))

    return in_most(map(best, _largest(results).by("attack").values()), "attacks")


def _diverse_leads_by_a_fifth(results: Results) -> Finding:
    rows = _largest(results)
    means = _means(rows)
    return Finding(
        _written(means), at_most(means["diverse"], 0.8 * min(map(means.__getitem__, POOLS)), min(rows["counted"]))
    )


def _homogeneous_filter(results: Results) -> Finding:
    curves = _largest(results).where(pool=tuple(POOLS), attack=lambda name: name != "CW").by("attack", "pool").values()
    return in_all((at_most(each.mean(ERROR), 0.1, min(each["counted"]), exact_bound=True) for each in curves), "curves")


def _ordered(better: str, worse: str, attack: str | None, results: Results) -> Finding:
    rows = _largest(results).where(attack=lambda name: attack in (None, name))
    means = _means(rows)
    return Finding(_written(means), below(means[better], means[worse], min(rows["counted"])))


_LARGEST = "By the mean error rate of the largest ensembles."
CLAIMS = (
    Claim(
        "I, Figure 1",
        "In most cases the error rate drops as an ensemble gets more members.",
        "It is lower for the largest ensembles than for single members, on most curves.",
        _error_drops,
    ),
    Claim(
        "I, Figure 1",
        "With 4 members or more, all ensembles compete with PGD training, or beat it.",
        "On every curve, their mean error rate is at most 2 points higher. Stronger: as for the whole pool, above.",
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
        "The largest ensembles err on at most 10% at the middle strength. The paper's text names none.",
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
