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
from shieldwall.reproduce.athena.scoring import UNDEFENDED
from shieldwall.reproduce.athena.transfer import ATHENA, TARGETS, black_box_target
from shieldwall.reproduce.claims import RATIO, Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, beyond, every, in_all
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


def _keeps_away(results: Results) -> Finding:
    rows = _compared(results[NAME])
    found = {f"{row['norm']} at {row['queries']}": beyond(row[RATIO_KEY], 0, 0.1) for row in rows}
    last = rows.where(queries=max(rows["queries"]))
    told = ", ".join(f"{row[ATHENA]:.3g} against {row[UNDEFENDED]:.3g} in {row['norm'].capitalize()}" for row in last)
    return in_all(found, "pairs of a norm and a budget", f"after {last['queries'][0]:,} queries, {told}")


def _gap_grows(results: Results) -> Finding:
    curves = {norm: Curve.of(each, RATIO_KEY, "queries") for norm, each in _compared(results[NAME]).by("norm").items()}
    ours = ", and ".join(f"{curve.written('.2f')} in {norm.capitalize()}" for norm, curve in curves.items())
    return Finding(f"the ratio goes {ours}", every(*(curve.rises for curve in curves.values())))


CLAIMS = (
    Claim(
        "IV-E, Figure 8",
        "ATHENA keeps HopSkipJump farther away than the undefended model does.",
        "The median distance is larger by a tenth or more, for each norm and number of queries.",
        _keeps_away,
    ),
    Claim(
        "IV-E, Figure 8",
        "The distance drop ratio, ATHENA's relative lead in that distance, rises with HopSkipJump's queries.",
        "It does so in each norm.",
        _gap_grows,
    ),
    number(
        "I and IV-E",
        "The lowest and the highest distance drop ratio in L2, and in Linf.",
        CIFAR,
        [0.36, 15.45, 0.4, 9.27],
        lambda results: [ratio for norm in NORMS for ratio in _ratios(results, norm)],
        RATIO,
        unlike="medians in place of means",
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
