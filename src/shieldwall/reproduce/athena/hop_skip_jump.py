"""Figures 7, 8 and 22: how close an attacker gets by asking for labels."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np

from shieldwall.attacks import HopSkipJump, Norm
from shieldwall.records import Chart, Gallery, Section, Table, Tile
from shieldwall.reproduce.athena.benchmarks import CIFAR
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import UNDEFENDED, rises
from shieldwall.reproduce.athena.transfer import ATHENA, TARGETS, black_box_target
from shieldwall.reproduce.claims import RATIO, Claim, in_all, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

NAME = "hopskipjump"
NORMS: tuple[Norm, ...] = ("l2", "linf")
MILESTONES, SHOWN = (100, 200, 500, 1000, 2000, 5000), 6
RATIO_KEY = "distance_drop_ratio"
TEXT = (
    "Median distances over the samples that both targets get right when clean, and on which both were fooled. The "
    "paper takes means, but one walk that stalls far away would decide them. The distance drop ratio is how "
    "much farther the attacker must stay from ATHENA, as a multiple of the distance for the undefended model. The "
    "targets are those of the transfer study. Under each example is its distance."
)


def _walk(lab: Lab, name: str, norm: Norm) -> Iterator[Row]:
    queries, (x, y) = lab.scale.queries, lab.samples(lab.scale.query_samples).on(lab.device)
    milestones = [*(each for each in MILESTONES if each < queries), queries]
    attack = HopSkipJump(norm=norm, queries=queries, seed=lab.seed)
    result = attack.run(black_box_target(lab, name), x, y, milestones=milestones)
    pixels = (255 * result.adversarial[:SHOWN]).round().int().tolist()
    for sample, distances in enumerate(result.distance_at.tolist()):
        for spent, distance in zip(milestones, distances, strict=True):
            shown = {"pixels": pixels[sample]} if spent == queries and sample < SHOWN else {}
            about = {"target": name, "norm": norm, "sample": sample, "queries": spent}
            yield about | {"distance": distance if math.isfinite(distance) else None} | shown


def _steps(lab: Lab) -> Steps:
    return {f"{name}, {norm}": partial(_walk, lab, name, norm) for norm in NORMS for name in TARGETS}


def _compared(rows: Rows) -> Rows:
    """A row for each norm and number of queries."""
    compared = []
    for (norm, queries), each in rows.by("norm", "queries").items():
        by_sample = ([row["distance"] for row in own] for own in each.by("sample").values())
        # A distance of 0 is a sample that was wrong to begin with.
        if pairs := [pair for pair in by_sample if len(pair) == len(TARGETS) and all(pair)]:
            plain, defended = map(median, zip(*pairs, strict=True))
            about = {"norm": norm, "queries": queries, "samples": len(pairs), UNDEFENDED: plain, ATHENA: defended}
            compared.append(about | {RATIO_KEY: defended / plain - 1, "widest": max(b / a for a, b in pairs)})
    return Rows(compared)


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far(NAME)
    parts: list[Chart | Table | Gallery] = []
    if compared := _compared(rows):
        panels = [
            Chart(norm, "queries", "median distance", each["queries"], {to: each[to] for to in TARGETS}, percent=False)
            for norm, each in compared.by("norm").items()
        ]
        panels.append(compared.chart("distance drop ratio", "queries", RATIO_KEY, "norm", percent=False))
        columns = {"norm": "", "queries": ",", "samples": "d", UNDEFENDED: ".3f", ATHENA: ".3f"}
        parts.append(Chart.of_panels("hopskipjump", panels))
        parts.append(compared.table("hopskipjump", columns | {"distance drop ratio": ".2f"}, folded=True))
    examples = {
        ", ".join(key): [
            Tile(np.array(row["pixels"]) / 255, "none found" if row["distance"] is None else f"{row['distance']:.3f}")
            for row in each
        ]
        for key, each in rows.where(pixels=bool).by("norm", "target").items()
    }
    yield Section("Black-box: HopSkipJump (Figures 7, 8 and 22)", TEXT, [*parts, Gallery([], examples)])


def _ratios(results: Results, norm: Norm) -> list[float]:
    ratios = _compared(results[NAME]).where(norm=norm)[RATIO_KEY]
    return [min(ratios), max(ratios)]


CLAIMS = (
    Claim(
        "IV-E, Figure 8",
        "ATHENA keeps HopSkipJump farther away than the undefended model does.",
        "The distance drop ratio is above 0, for each norm and number of queries.",
        lambda results: in_all((ratio > 0 for ratio in _compared(results[NAME])[RATIO_KEY]), "cases"),
    ),
    Claim(
        "IV-E, Figure 8",
        "The distance drop ratio rises with the queries.",
        "It is higher at the most queries than at the fewest, for each norm.",
        lambda results: in_all(
            (rises(each, RATIO_KEY, "queries") for each in _compared(results[NAME]).by("norm").values()), "norms"
        ),
    ),
    number(
        "I and IV-E",
        "The lowest and the highest distance drop ratio in L2, and in Linf.",
        CIFAR,
        [0.36, 15.45, 0.4, 9.27],
        lambda results: [ratio for norm in NORMS for ratio in _ratios(results, norm)],
        RATIO,
    ),
    number(
        "IV-E, Figure 7",
        "The most by which one image's distance is multiplied, in L2 and in Linf.",
        CIFAR,
        [23.7, 10],
        lambda results: [_compared(results[NAME]).where(norm=norm)["widest"][-1] for norm in NORMS],
        RATIO,
    ),
)

HOP_SKIP_JUMP = Study(NAME, _steps, _sections, CLAIMS)
