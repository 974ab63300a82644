"""Figures 14, 15, 26 and 27: the same pool on another kind of model, and how alike the members rank."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from statistics import fmean

from shieldwall.records import Chart, Section, Table
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST, UNTOUCHED
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.ranks import places, rank_correlation
from shieldwall.reproduce.athena.scoring import ERROR, UNDEFENDED, ends, no_worse
from shieldwall.reproduce.athena.zero_knowledge import NAME as FIRST
from shieldwall.reproduce.athena.zero_knowledge import accuracy_claim, attacked, error_charts, outcomes
from shieldwall.reproduce.claims import Claim, Finding, below, in_most, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Rows, Unmeasured
from shieldwall.reproduce.studies import Steps, Study

NAME = "generality"
Accuracies = dict[str, list[float]]
"""For each set of examples, every member's."""


def _steps(lab: Lab) -> Steps:
    wanted = lab.benchmark.second_attacks
    chosen = [each for each in lab.strengths if each.family in wanted["family"] and each.rank in wanted["rank"]]
    return {str(each): partial(outcomes, lab, each, "second_model") for each in (UNTOUCHED, *chosen)}


def _members(rows: Rows) -> Rows:
    return attacked(rows).where(role="member")


def _shared(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Both kinds of members, on the attacks and strengths that both have met."""
    mine, theirs = (_members(rows).by("attack", "rank") for rows in (first, second))
    first, second = (Rows(row for key in theirs if key in mine for row in sets[key]) for sets in (mine, theirs))
    return first, second


def _accuracies(members: Rows) -> Accuracies:
    return {" ".join(key): each["accuracy"] for key, each in members.by("attack", "strength").items()}


def _across_models(first: Rows, second: Rows) -> Rows:
    mine, theirs = (rows.by("attack", "rank") for rows in _shared(first, second))
    return Rows(
        {"attack": attack, "strength": rank, "rank_correlation": rank_correlation(rows["accuracy"], other["accuracy"])}
        for ((attack, rank), rows), other in zip(mine.items(), theirs.values(), strict=True)
    )


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    first, second = results.so_far(FIRST), results.so_far(NAME)
    archs = [each["arch"] for each in (lab.scale.model, lab.scale.second_model)]
    text = f"The same pool with {archs[1]} members, on examples crafted on an undefended {archs[1]}."
    yield Section("Another kind of model (Figures 14 and 26)", text, error_charts("generality", second))
    if not (across := _across_models(first, second)):
        return
    parts: list[Chart | Table] = []
    for kind, arch, members in zip(("first", "second"), archs, _shared(first, second), strict=True):
        sets = _accuracies(members)
        matrix = {name: [rank_correlation(own, other) for other in sets.values()] for name, own in sets.items()}
        parts.append(
            Chart(f"ranks_{kind}", f"{arch} members", "rank correlation", list(sets), matrix, correlations=True)
        )
    parts.append(across.chart("ranks_across_models", "attack", "rank_correlation", "strength", percent=False))
    text = (
        "Spearman's correlation of the members' accuracies: between sets of examples for each kind of model, and "
        "then between the two kinds, with a line for each strength from 1 to 5."
    )
    yield Section("How alike the members rank (Figures 15 and 27)", text, parts)


def _sets(results: Results) -> list[Rows]:
    return list(attacked(results[NAME]).by("attack", "rank").values())


def _ensembles_help(results: Results) -> Finding:
    def helps(rows: Rows) -> bool | None:
        best, plain = (min(rows.where(role=role)[ERROR]) for role in ("strategy", UNDEFENDED))
        return below(best, plain, min(rows["counted"]))

    return in_most(map(helps, _sets(results)), "sets")


def _members_help(results: Results) -> Finding:
    cases = [(each.where(role="member")[ERROR], each.where(role=UNDEFENDED).mean(ERROR)) for each in _sets(results)]
    return in_most((error < plain for errors, plain in cases for error in errors), "cases", share=0.9)


def _voting_suffers(results: Results) -> Finding:
    sets = attacked(results[NAME]).where(model="MV").by("attack", "rank")
    networks = results[FIRST].where(model="MV")
    return in_most((no_worse(networks.where(attack=key[0], rank=key[1]), rows) for key, rows in sets.items()), "sets")


def _above_nine_tenths(results: Results) -> Iterator[float]:
    for study in (FIRST, NAME):
        yield fmean(accuracy >= 0.9 for accuracy in _members(results[study]).where(attack="CW", rank=5)["accuracy"])


def _places(results: Results, study: str, *families: str) -> tuple[list[float], int]:
    """The mean place of those members on each set, and the number of places."""
    sets = _members(results[study]).by("attack", "rank").values()
    chosen = [
        [place for name, place in zip(each["model"], places(each[ERROR]), strict=True) if name.startswith(families)]
        for each in sets
    ]
    if not (chosen and all(chosen)):
        raise Unmeasured("the pool has no such members")
    return [fmean(each) for each in chosen], len(next(iter(sets)))


def _placed(results: Results, *families: str, top: bool) -> Finding:
    found, size = _places(results, NAME, *families)
    mean = fmean(found)
    return Finding(f"a mean place of {mean:.0f} among {size}", mean <= 0.3 * size if top else mean > size / 2)


def _segmentation_swaps(results: Results) -> Finding:
    (network, size), (machine, _) = (_places(results, study, "segment") for study in (FIRST, NAME))
    ours = f"a mean place of {fmean(network):.0f} among {size} networks, and {fmean(machine):.0f} among the SVMs"
    return Finding(ours, fmean(network) > size - 10 and fmean(machine) <= 10)


def _more_consistent(results: Results) -> Finding:
    def consistency(members: Rows) -> float:
        pairs = combinations(_accuracies(members).values(), 2)
        return Rows({"found": rank_correlation(*pair)} for pair in pairs).mean("found")

    networks, machines = map(consistency, _shared(results[FIRST], results[NAME]))
    return Finding(f"{machines:.2f} for SVMs, and {networks:.2f} for networks", machines > networks)


def _models_drift_apart(results: Results) -> Finding:
    rows = _across_models(results[FIRST], results[NAME]).where(attack=lambda name: name not in ("BIM-L2", "DeepFool"))
    trends = (ends(each, "rank_correlation", "strength") for each in rows.by("attack").values())
    return in_most((last < first for first, last in trends), "attacks")


def _on_bim(results: Results) -> Iterator[float]:
    for study in (FIRST, NAME):
        rows = results[study].where(attack="BIM-Linf", rank=4)
        members = rows.where(role="member")[ERROR]
        yield from (min(members), max(members), rows.where(model="AVEL").mean(ERROR))


CLAIMS = (
    accuracy_claim(NAME, "linear SVM", MNIST, 0.9497, "VII"),
    accuracy_claim(NAME, "Shake-Shake network", CIFAR, 0.7555, "VII"),
    Claim(
        "VII",
        "ATHENA adds robustness with another kind of model too.",
        "The best strategy errs less than the undefended model, on most zero-knowledge sets.",
        _ensembles_help,
    ),
    Claim(
        "VII",
        "With that model too, almost every member errs less than the undefended one.",
        "In over 90% of the pairs of a member and a set.",
        _members_help,
    ),
    Claim(
        "VII",
        "Majority voting is less effective with SVMs than with networks.",
        "MV errs no less with SVMs, on most sets.",
        _voting_suffers,
        dataset=MNIST,
    ),
    number(
        "VII",
        "The share of the networks, and of the SVMs, that keep 90% accuracy on the strongest CW.",
        MNIST,
        [1, 0.085],
        _above_nine_tenths,
    ),
    Claim(
        "VII",
        "Rotations, flips and distortions are not effective with SVMs.",
        "Their mean place is in the worse half.",
        lambda results: _placed(results, "rotate", "flip", "distort", top=False),
        dataset=MNIST,
    ),
    Claim(
        "VII",
        "Filters and segmentation are among the best with SVMs.",
        "Their mean place is in the top 30%.",
        lambda results: _placed(results, "filter", "segment", top=True),
        "top 30%",
        MNIST,
    ),
    Claim(
        "VII",
        "Segmentation is the worst member with networks, and one of the best with SVMs.",
        "Its mean place is among the last 10, and among the first 10.",
        _segmentation_swaps,
        "top 10",
        MNIST,
    ),
    Claim(
        "VII, Figure 15",
        "Members rank more alike across attacks as SVMs than as networks.",
        "By the mean rank correlation between pairs of sets.",
        _more_consistent,
        dataset=MNIST,
    ),
    Claim(
        "VII, Figure 15",
        "The stronger the examples, the more the two kinds of model differ in their best members.",
        "Their rank correlation falls from the first strength to the last, for most attacks but BIM-L2 and DeepFool.",
        _models_drift_apart,
        dataset=MNIST,
    ),
    number(
        "VII",
        "On BIM-Linf at 0.01, the error rates of the best member, the worst and AVEL: Wide ResNet, then Shake-Shake.",
        CIFAR,
        [0.21, 0.8, 0.42, 0.2, 0.58, 0.38],
        _on_bim,
    ),
    Claim(
        "XI",
        "The framework applies to voice and video too.",
        "Neither the paper nor this reproduction has a study of that.",
        lambda _: Finding("no study", None),
    ),
)

GENERALITY = Study(NAME, _steps, _sections, CLAIMS)
