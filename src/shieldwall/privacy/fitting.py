"""Fitting a guard, and measuring what it will be worth."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from shieldwall.privacy.expectations import Expectations
from shieldwall.privacy.guard import Guard
from shieldwall.privacy.manifest import SECRET_BYTES, Description
from shieldwall.privacy.measuring import ATTACKERS, MIN_USERS, Groups, Trial
from shieldwall.privacy.measuring.trial import unprotected
from shieldwall.privacy.population import Population
from shieldwall.privacy.request import POLICIES, Request, spelled
from shieldwall.privacy.settings import FitSettings
from shieldwall.privacy.workers import workers
from shieldwall.progress import Progress

# Shares of the time.
FITTING, TRIAL_FITTING, ATTACKING = 0.25, 0.15, 0.6


def fit(ratings: Any, users: Any, /, attribute: Any = None, *, progress: bool = True, **settings: Any) -> Guard:
    """A guard for an attribute, from the users who disclosed it. `FitSettings` lists `settings`.

    `ratings` is a file, a table or a users x items matrix. `users` is one label a row, a mapping from user id to
    label, or a file or table in which `attribute` names the column. With `budgets=[]`, nothing is measured.
    """
    chosen = FitSettings(attribute=attribute, **settings)
    population = Population.read(ratings, users, chosen)
    budgets = sorted(set(population.budgets if chosen.budgets is None else chosen.budgets))
    measures = bool(budgets) and len(population) >= MIN_USERS
    with Progress("Fitting", 1 if measures else FITTING, progress) as bar, workers() as pool:
        for sentence in population.understood:
            bar.note(sentence)
        editor = population.editor(chosen, POLICIES, pool, lambda share: bar.advance(share * FITTING))
        expectations = _measure(Groups.of(population), chosen, budgets, pool, bar) if measures else None
    description = Description(
        attribute=population.attribute.name,
        values=population.attribute.values,
        scale=population.ratings.scale,
        columns=population.levels.shape[1] if population.from_matrix else None,
        ignored=[role for role in ("rating", "time") if spelled(getattr(chosen, role)) == "none"],
        users=len(population),
        defender=chosen.defender,
        expectations=expectations,
    )
    return Guard(description, editor, secrets.token_bytes(SECRET_BYTES))


def _measure(
    groups: Groups, settings: FitSettings, budgets: Sequence[float], pool: Executor, bar: Progress
) -> Expectations:
    """With a guard fitted on only some of the users, since the others must be strangers to it."""
    bar.describe("Measuring")
    requests = [Request(policy=policy, budget=budget) for policy in POLICIES for budget in budgets]
    trial = Trial(groups, requests, ATTACKERS, settings, pool, lambda share: bar.advance(share * TRIAL_FITTING))
    results = []
    for result in pool.map(trial.measure, [unprotected, *map(trial.protection, requests)]):
        results.append(result)
        bar.advance(ATTACKING / (1 + len(requests)))
    (before, _), *after = results
    return trial.expectations(before, [(request, *result) for request, result in zip(requests, after, strict=True)])
