"""Each study: what it measures, what it shows, and the claims that it settles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shieldwall.privacy.auditing import phase_one
from shieldwall.privacy.auditing.baselines import linear_attriguard
from shieldwall.privacy.auditing.findings import Setting
from shieldwall.privacy.batch import Batch
from shieldwall.privacy.request import POLICIES, Request
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.attriguard import claims
from shieldwall.reproduce.attriguard.lab import BEST, NETWORK, Lab
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

FIGURES = {"budget": "g", "edits": ".2f", "accuracy": PERCENT}


def _grid(mechanisms: Sequence[str], budgets: Sequence[float], policies: Sequence[Any] = POLICIES[:1]) -> list[Setting]:
    return [Setting(name, policy, budget) for name in mechanisms for policy in policies for budget in budgets]


def _curves(rows: Rows, name: str, line: str, y: str = "accuracy", **options: Any) -> Chart:
    """Every line starts from the unprotected figure."""
    before, after = rows.where(mechanism="none"), rows.where(budget=lambda budget: budget > 0)
    if line != "attacker":
        before = Rows(row | {line: label} for label in after.by(line) for row in before)
    return (before + after).chart(name, "budget", y, line, spread=True, even=True, **options)


def _means(rows: Rows, *keys: str) -> Rows:
    figures = [key for key in ("edits", "accuracy", "precision", "ndcg") if key in next(iter(rows), ())]
    return Rows(next(iter(group)) | {key: group.mean(key) for key in figures} for group in rows.by(*keys).values())


def _attackers(lab: Lab) -> Steps:
    grid = _grid(["attriguard"], lab.scale.budgets)
    return {**lab.steps(grid), **lab.steps(grid, "neural")}


def _show_attackers(_: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far("attackers").where(attacker=lambda name: name not in (BEST, "commonest value"))
    table = _means(rows, "defender", "attacker", "budget").table(
        "attackers", {"defender": "", "attacker": ""} | FIGURES, True
    )
    charts = [
        replace(_curves(group, f"{defender}_defender", "attacker"), y_label=f"accuracy, {defender} defender")
        for defender, group in rows.by("defender").items()
    ]
    text = "Against a logistic defender, and then a neural one. Defender and attackers train on the same users."
    yield Section("Attack accuracy against budget", text, [*charts, table])


def _policies(lab: Lab) -> Steps:
    return lab.steps(_grid(["attriguard"], lab.scale.budgets, POLICIES))


def _show_policies(_: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far("policies").where(attacker=NETWORK)
    table = _means(rows, "policy", "budget").table("policies", {"policy": ""} | FIGURES, folded=True)
    yield Section(
        "The three policies",
        "Against the plain network. Where raising always beats dropping, modify-add hides behind add-new.",
        [_curves(rows, "policies", "policy"), table],
    )


def _phase_one(lab: Lab) -> Iterator[Row]:
    guard, batch = linear_attriguard(lab.training), Batch.for_trial(lab.test.levels, np.random.default_rng(lab.seed))
    costs = {
        "PANDA": guard.costs(batch, guard.rules(batch, Request())),
        "JSMA": phase_one.cheapest(phase_one.jsma_costs(guard, batch)[1]),
        "FGSM": phase_one.fgsm_costs(guard, batch)[1],
    }
    everywhere = np.all([each >= 0 for each in costs.values()], 0)
    for method, each in costs.items():
        yield {"method": method, "reached": float((each >= 0).mean()), "edits": float(each[everywhere].mean())}


def _show_phase_one(_: Lab, results: Results) -> Iterator[Section]:
    table = results.so_far("phase-one").table("phase_one", {"method": "", "reached": ".2%", "edits": ",.3f"})
    text = "Over every test user and target, with a logistic defender. Edits are means over the targets that all reach."
    yield Section("PANDA against JSMA and FGSM", text, [table])


def _baselines(lab: Lab) -> Steps:
    budgets = lab.scale.baseline_budgets
    return lab.steps([*_grid(["attriguard"], budgets), *_grid(claims.BASELINES, budgets, [None])], recommends=True)


def _show_baselines(_: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far("baselines").where(attacker=NETWORK)
    columns = {"mechanism": "", "edits": ".1f", "precision": ".4f", "ndcg": ".4f"}
    goal, matched = claims.at_equal_protection(rows)
    yield Section(
        "The baselines, and the recommender's loss",
        f"Against the plain network. The table gives what each mechanism needs to take it down to {goal:.1%}, as "
        "AttriGuard does at a budget of 4, and what PureSVD's top 10 is then worth. A dash means no budget sufficed.",
        [
            _curves(rows, "baselines", "mechanism"),
            _curves(rows, "recommender", "mechanism", "precision", percent=False),
            (_means(rows.where(mechanism="none"), "budget") + matched).table("equal_protection", columns),
        ],
    )


def _show_retraining(_: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far("retraining")
    table = _means(rows.where(budget=(0, 4)), "attacker", "mechanism")
    yield Section(
        "Attackers who retrain",
        "Not in the paper. Mechanisms are fitted on the even training users, and attackers train on the odd ones. "
        "The chart shows the best attacker against AttriGuard, and against Shieldwall's default.",
        [
            _curves(rows.where(attacker=BEST), "retraining", "mechanism"),
            table.table("retraining", {"attacker": "", "mechanism": ""} | FIGURES, folded=True),
        ],
    )


STUDIES: tuple[Study[Lab], ...] = (
    Study("attackers", _attackers, _show_attackers, claims.ON_ATTACKERS),
    Study("policies", _policies, _show_policies, claims.ON_POLICIES),
    Study("phase-one", lambda lab: {"edits": lambda: _phase_one(lab)}, _show_phase_one, claims.ON_PHASE_ONE),
    Study("baselines", _baselines, _show_baselines, claims.ON_BASELINES),
    Study(
        "retraining",
        lambda lab: lab.steps(_grid(["attriguard", "hardened"], lab.scale.budgets), retraining=True),
        _show_retraining,
    ),
)
