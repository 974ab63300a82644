"""Figures 14, 15, 26 and 27: the same pool on another kind of model, and how alike the members rank."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from statistics import fmean

from scipy.stats import rankdata

from shieldwall.records import Chart, Section, Table
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST, UNTOUCHED
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, UNDEFENDED, attacked, errs_less, mean_errors, sets_in, varying
from shieldwall.reproduce.athena.zero_knowledge import NAME as FIRST
from shieldwall.reproduce.athena.zero_knowledge import accuracy_claim, error_charts, outcomes
from shieldwall.reproduce.claims import Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Rows, Unmeasured
from shieldwall.reproduce.rules import Curve, Finding, beyond, every, in_most, rank_correlation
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
    return {name: each["accuracy"] for name, each in sets_in(members).items()}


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
    labeled = Rows(row | {"line": f"strength {row['strength']}"} for row in across)
    parts.append(labeled.chart("ranks_across_models", "attack", "rank_correlation", "line", percent=False))
    text = (
        "Spearman's correlation of the members' accuracies: between sets of examples for each kind of model, and "
        "then between the two kinds, with a line for each strength from 1 to 5."
    )
    yield Section("How alike the members rank (Figures 15 and 27)", text, parts)


def _ensembles_help(results: Results) -> Finding:
    rows = attacked(results[NAME])
    sets = sets_in(rows)
    found = {name: errs_less(each.where(role="strategy"), each.where(role=UNDEFENDED)) for name, each in sets.items()}
    return in_most(found, "sets of examples", mean_errors(rows.where(model=(UNDEFENDED, "MV", "AVEL"))))


def _members_help(results: Results) -> Finding:
    """Over all sets together: on those that fool every model, nobody can err less."""
    plain = attacked(results[NAME]).where(role=UNDEFENDED).mean(ERROR)
    errors = [each.mean(ERROR) for each in _members(results[NAME]).by("model").values()]
    better = sum(error < plain for error in errors)
    ours = f"{better} of {len(errors)} do: their mean error rates are {min(errors):.0%} to {max(errors):.0%}"
    return Finding(f"{ours}, against {plain:.0%}", better >= 0.9 * len(errors))


def _voting_suffers(results: Results) -> Finding:
    networks, machines = (sets_in(results[study].where(model="MV")) for study in (FIRST, NAME))
    means = [fmean(sets[name].mean(ERROR) for name in machines) for sets in (machines, networks)]
    found = {name: errs_less(networks[name], each) for name, each in machines.items()}
    return in_most(found, "sets of examples", "mean error rates: SVMs {:.1%}, networks {:.1%}".format(*means))


def _above_nine_tenths(results: Results) -> Iterator[float]:
    for study in (FIRST, NAME):
        yield fmean(accuracy >= 0.9 for accuracy in _members(results[study]).where(attack="CW", rank=5)["accuracy"])


def _places(results: Results, study: str, *families: str) -> tuple[list[float], int]:
    """The mean place over the sets of each of those members, and the number of places. Ties share their places."""
    rows = Rows(
        {"model": name, "place": place}
        for each in sets_in(_members(results[study])).values()
        for name, place in zip(each["model"], rankdata(each[ERROR]).tolist(), strict=True)
    )
    members = rows.by("model")
    if not (chosen := [each.mean("place") for name, each in members.items() if name.startswith(families)]):
        raise Unmeasured("the pool has no such members")
    return chosen, len(members)


def _placed(results: Results, *families: str) -> tuple[str, float]:
    """Their mean place, as a share of all places."""
    found, size = _places(results, NAME, *families)
    ours = f"a mean place of {fmean(found):.0f} among {size}, from {min(found):.0f} to {max(found):.0f} by member"
    return ours, fmean(found) / size


def _geometry_fails(results: Results) -> Finding:
    ours, place = _placed(results, "rotate", "flip", "distort")
    return Finding(ours, place > 0.5)


def _filters_lead(results: Results) -> Finding:
    ours, place = _placed(results, "filter", "segment")
    return Finding(ours, place <= 0.3 or None)


def _segmentation_swaps(results: Results) -> Finding:
    ((network,), size), ((machine,), _) = (_places(results, study, "segment") for study in (FIRST, NAME))
    ours = f"a mean place of {network:.0f} among {size} networks, and {machine:.0f} among the SVMs"
    return Finding(ours, (network > size - 10 and machine <= 10) or None)


def _more_consistent(results: Results) -> Finding:
    def consistency(members: Rows) -> float:
        pairs = combinations(_accuracies(members).values(), 2)
        return Rows({"found": rank_correlation(*pair)} for pair in pairs).mean("found")

    networks, machines = map(consistency, _shared(results[FIRST], results[NAME]))
    return Finding(
        f"a mean rank correlation of {machines:.2f} for SVMs, and {networks:.2f} for networks",
        beyond(machines - networks, 0, 0.05),
    )


def _models_drift_apart(results: Results) -> Finding:
    attacks = tuple(name for name in varying(results[FIRST]) if name not in ("BIM-L2", "DeepFool"))
    rows = _across_models(results[FIRST], results[NAME]).where(attack=attacks)
    ends = {attack: Curve.of(each, "rank_correlation", "strength").ends for attack, each in rows.by("attack").items()}
    told = ", ".join(f"{first:.2f} to {last:.2f} under {attack}" for attack, (first, last) in ends.items())
    # Within 0.05 either way is noise, for a correlation over so few members.
    falls = (beyond(first - last, -0.05, 0.05) for first, last in ends.values())
    return Finding(f"from the weakest set to the strongest, their rank correlation goes from {told}", every(*falls))


def _on_bim(results: Results) -> Iterator[float]:
    for study in (FIRST, NAME):
        rows = results[study].where(attack="BIM-Linf", rank=4)
        members = rows.where(role="member")[ERROR]
        yield from (min(members), max(members), rows.where(model="AVEL").mean(ERROR))


def _never_studied(_: Results) -> Finding:
    raise Unmeasured("neither the paper nor this reproduction has such a study")


_RANGES = "A miss refutes nothing: our segmentation and entropy keep their range, where the authors' code clips them."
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
        "With another kind of model too, almost every member errs less than the undefended one.",
        "Nine in ten do, by their mean error rate over the sets.",
        _members_help,
    ),
    Claim(
        "VII",
        "Majority voting is less effective with SVMs than with networks.",
        "MV errs more with SVMs, on most sets.",
        _voting_suffers,
        dataset=MNIST,
    ),
    number(
        "VII",
        "The share of the members, as networks and as SVMs, that keep 90% accuracy on the strongest CW.",
        MNIST,
        [1, 0.085],
        _above_nine_tenths,
    ),
    Claim(
        "VII",
        "Rotations, flips and distortions are not effective with SVMs.",
        "Their mean place is in the worse half.",
        _geometry_fails,
        dataset=MNIST,
    ),
    Claim(
        "VII",
        "Filters and segmentation are among the best with SVMs.",
        f"Their mean place is in the top 30%. {_RANGES}",
        _filters_lead,
        "top 30%",
        MNIST,
    ),
    Claim(
        "VII",
        "Segmentation is the worst member with networks, and one of the best with SVMs.",
        f"Its mean place is among the last 10, and among the first 10. {_RANGES}",
        _segmentation_swaps,
        "top 10",
        MNIST,
    ),
    Claim(
        "VII, Figure 15",
        "Members rank more alike across attacks as SVMs than as networks.",
        "The mean rank correlation between pairs of sets is higher by 0.05 or more.",
        _more_consistent,
        dataset=MNIST,
    ),
    Claim(
        "VII, Figure 15",
        "The stronger the examples, the more networks and SVMs differ in their best members.",
        "Their rank correlation falls by 0.05 or more, for each attack that has room to grow stronger. The paper "
        "excepts BIM-L2 and DeepFool.",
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
        "XI", "The framework could apply to voice and video too.", "The paper offers it as a prospect.", _never_studied
    ),
)

GENERALITY = Study(NAME, _steps, _sections, CLAIMS)
