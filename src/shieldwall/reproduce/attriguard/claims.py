"""What the chapter says, and how each statement is judged."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shieldwall.reproduce.attriguard.lab import ADAPTIVE, BEST, NETWORK, TWIN, UNAWARE
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Finding, beyond, every

BUDGET, CUT, SLACK = 4, 0.75, 0.05
BASELINES = ("blurme", "chisquare", "qpm", "ldp")
NAMES = {"attriguard": "AttriGuard", "blurme": "BlurMe", "chisquare": "ChiSquare", "qpm": "QPM", "ldp": "local DP"}
AUTHORS = {0.3: 0.41, 0.5: 0.37, 1: 0.30, 2: 0.18, 3: 0.12, 4: 0.09, 5: 0.08}


def _before_and_after(rows: Rows) -> tuple[float, float]:
    """An attacker's accuracy, without protection and against the defender that hinders it most."""
    protected = rows.where(mechanism="attriguard", budget=BUDGET).by("defender").values()
    return rows.where(mechanism="none").mean("accuracy"), min(each.mean("accuracy") for each in protected)


def _cuts(rows: Rows, attackers: Sequence[str]) -> Finding:
    pairs = {name: _before_and_after(rows.where(attacker=name)) for name in attackers}
    told = (
        f"{name} loses {1 - after / before:.0%} ({before:.0%} to {after:.0%})"
        for name, (before, after) in pairs.items()
    )
    return Finding("; ".join(told), all(1 - after / before >= CUT - SLACK for before, after in pairs.values()))


def _cuts_the_strongest(study: str, defender: str, results: Results) -> Finding:
    rows = results[study].where(defender=defender, attacker=lambda name: name != BEST)
    left = rows.where(mechanism="attriguard", budget=BUDGET)
    ours, holds = _cuts(rows, [max(left["attacker"], key=lambda name: left.where(attacker=name).mean("accuracy"))])
    return Finding(f"{ours}, the best of {len(left.by('attacker'))} attackers", holds)


def _within_budget(results: Results) -> Finding:
    points = results["policies"].where(mechanism="attriguard").by("policy", "budget")
    share, budget = max((each.mean("edits") / budget, budget) for (_, budget), each in points.items())
    return Finding(f"the tightest is {share * budget:.2f} edits at a budget of {budget:g}", share <= 1.1)


def _authors_curve(results: Results) -> Finding:
    rows = results["attackers"].where(defender="neural", attacker=TWIN)
    ours = [rows.where(budget=budget).mean("accuracy") for budget in AUTHORS]
    return Finding(", ".join(f"{each:.0%}" for each in ours), np.allclose(ours, list(AUTHORS.values()), 0, SLACK))


def _fewer_edits_than(method: str, results: Results) -> Finding:
    ours, theirs = (results["phase-one"].where(method=name).mean("edits") for name in ("PANDA", method))
    return Finding(f"{ours:.3f} edits on average, against {theirs:,.3f}", beyond(1 - ours / theirs, 0, 0.01))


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
    goal, matched = at_equal_protection(rows)
    edits = {row["mechanism"]: row.get("edits") for row in matched}
    # One that never gets there needs more than the most that it spent.
    needed = {
        name: max(rows.where(mechanism=name)["edits"]) if count is None else count for name, count in edits.items()
    }
    told = ", ".join(f"{NAMES[name]} {'over ' * (edits[name] is None)}{count:.1f}" for name, count in needed.items())
    floor = min(each.mean("accuracy") for each in rows.where(mechanism="attriguard").by("budget").values())
    ours = f"edits to take the plain network to {goal:.0%}: {told}. No budget lets AttriGuard take it under {floor:.1%}"
    return Finding(
        ours, every(*(beyond(needed[name], needed["attriguard"], 1.1 * needed["attriguard"]) for name in BASELINES))
    )


_RULE = (
    f"At a budget of {BUDGET}, each loses at least {CUT - SLACK:.0%} of its accuracy to the logistic or the neural "
    "defender. Stronger: so does the best of those who retrain on protected users."
)
_RETRAINED = partial(_cuts_the_strongest, "retraining", "logistic")

ON_ATTACKERS = (
    Claim(
        "Section 1",
        "At most four edits on average cut the accuracy of attackers who are unaware of the defense by 75%.",
        _RULE,
        lambda results: _cuts(results["attackers"], UNAWARE),
        "75%",
        stronger=_RETRAINED,
    ),
    Claim(
        "Sections 1 and 5",
        "Four edits also cut by 75% the accuracy of attackers who denoise, or who use robust classifiers.",
        _RULE,
        lambda results: _cuts(results["attackers"], ADAPTIVE),
        "75%",
        stronger=_RETRAINED,
    ),
    Claim(
        "the authors' code",
        "The accuracy of a network that is trained like the neural defender, at budgets of 0.3, 0.5, 1, 2, 3, 4 and 5.",
        f"Each within {100 * SLACK:g} points. Stronger: the best of the chapter's attackers loses at least "
        f"{CUT - SLACK:.0%} of its accuracy to that defender, at a budget of {BUDGET}.",
        _authors_curve,
        ", ".join(f"{each:.0%}" for each in AUTHORS.values()),
        stronger=partial(_cuts_the_strongest, "attackers", "neural"),
    ),
)
ON_POLICIES = (
    Claim(
        "Section 3.3",
        "The expected number of edits stays within the budget.",
        "For every policy and budget, the mean is at most a tenth over, which allows for the draws.",
        _within_budget,
    ),
)
ON_PHASE_ONE = tuple(
    Claim(
        where,
        f"PANDA finds smaller noise than {name}.",
        "At least 1% fewer edits on average.",
        partial(_fewer_edits_than, name),
    )
    for where, name in (("Section 4.2", "JSMA"), ("Section 1", "FGSM"))
)
ON_BASELINES = (
    Claim(
        "Section 1",
        "For the same protection, AttriGuard needs less noise than the existing defenses.",
        f"Every baseline needs a tenth more edits to take the plain network as low as a budget of {BUDGET} does.",
        _beats_the_baselines,
    ),
)
