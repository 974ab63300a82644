"""What the chapter says, and how each statement is judged."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shieldwall.reproduce.attriguard.lab import ADAPTIVE, BEST, NETWORK, TWIN, UNAWARE
from shieldwall.reproduce.claims import Claim, Finding
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows

BUDGET, CUT, SLACK = 4, 0.75, 0.05
BASELINES = ("blurme", "chisquare", "qpm", "ldp")
AUTHORS = {0.3: 0.41, 0.5: 0.37, 1: 0.30, 2: 0.18, 3: 0.12, 4: 0.09, 5: 0.08}


def _cuts(study: str, attackers: Sequence[str], results: Results) -> Finding:
    rows, told, held = results[study].where(defender="logistic"), [], []
    for name in attackers:
        before = rows.where(attacker=name, mechanism="none").mean("accuracy")
        after = rows.where(attacker=name, mechanism="attriguard", budget=BUDGET).mean("accuracy")
        told.append(f"{name} from {before:.0%} to {after:.0%}")
        held.append(1 - after / before >= CUT - SLACK)
    return Finding("; ".join(told), all(held))


def _authors_curve(results: Results) -> Finding:
    rows = results["attackers"].where(defender="neural", attacker=TWIN)
    ours = [rows.where(budget=budget).mean("accuracy") for budget in AUTHORS]
    return Finding(", ".join(f"{each:.0%}" for each in ours), np.allclose(ours, list(AUTHORS.values()), 0, SLACK))


def _fewer_edits_than(method: str, results: Results) -> Finding:
    ours, theirs = (results["phase-one"].where(method=name).mean("edits") for name in ("PANDA", method))
    return Finding(f"{ours:.3f} edits against {theirs:,.3f}", ours < theirs)


def at_equal_protection(rows: Rows) -> tuple[float, Rows]:
    """AttriGuard's figure at the paper's budget, and each mechanism where it first matches that, by interpolation."""
    goal, matched = rows.where(mechanism="attriguard", budget=BUDGET).mean("accuracy"), []
    for name in ("attriguard", *BASELINES):
        points = list(rows.where(mechanism=("none", name)).by("budget").values())
        accuracies = [each.mean("accuracy") for each in points]
        first = next((index for index, accuracy in enumerate(accuracies) if accuracy <= goal), None)
        row: Row = {"mechanism": name}
        if first is not None:
            around = first, max(0, first - 1)
            for key in ("edits", "precision", "ndcg"):
                figures = [points[index].mean(key) for index in around]
                row[key] = float(np.interp(goal, [accuracies[index] for index in around], figures))
        matched.append(row)
    return goal, Rows(matched)


def _beats_the_baselines(results: Results) -> Finding:
    rows = results["baselines"].where(attacker=NETWORK)
    edits = {row["mechanism"]: row.get("edits") for row in at_equal_protection(rows)[1]}
    most = {name: max(rows.where(mechanism=name)["edits"]) for name in edits}
    told = (f"{name} {f'over {most[name]:.0f}' if count is None else f'{count:.1f}'}" for name, count in edits.items())
    needed = {name: most[name] if count is None else count for name, count in edits.items()}
    return Finding(", ".join(told), all(needed[name] > needed["attriguard"] for name in BASELINES))


_RULE = f"At a budget of {BUDGET}, with a logistic defender, each loses at least {CUT - SLACK:.0%} of its accuracy."
_RETRAINED = partial(_cuts, "retraining", [BEST])

ON_ATTACKERS = (
    Claim(
        "Section 1",
        "Four edits on average cut the accuracy of defense-unaware attackers by 75%.",
        _RULE,
        partial(_cuts, "attackers", UNAWARE),
        "75%",
        stronger=_RETRAINED,
    ),
    Claim(
        "Section 1",
        "They do the same to attackers that adapt to the defense.",
        _RULE,
        partial(_cuts, "attackers", ADAPTIVE),
        "75%",
        stronger=_RETRAINED,
    ),
    Claim(
        "the authors' code",
        "The accuracy of a network that is trained like the neural defender, at budgets of 0.3, 0.5, 1, 2, 3, 4 and 5.",
        f"Each within {100 * SLACK:g} points.",
        _authors_curve,
        ", ".join(f"{each:.0%}" for each in AUTHORS.values()),
        stronger=_RETRAINED,
    ),
)
ON_PHASE_ONE = tuple(
    Claim(where, f"PANDA finds smaller noise than {name}.", "Fewer edits on average.", partial(_fewer_edits_than, name))
    for where, name in (("Section 4.2", "JSMA"), ("Section 1", "FGSM"))
)
ON_BASELINES = (
    Claim(
        "Section 1",
        "For the same protection, AttriGuard needs less noise than the existing defenses.",
        "Every baseline needs more edits to take the plain network as low.",
        _beats_the_baselines,
    ),
)
