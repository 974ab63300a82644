"""An audit from start to finish."""

import time
from collections.abc import Mapping
from typing import Any

from shieldwall.errors import InputError, unknown_name
from shieldwall.privacy.auditing.baselines import BASELINES
from shieldwall.privacy.auditing.bench import Bench
from shieldwall.privacy.auditing.findings import DEPLOYABLE, NONE, Findings, Setting
from shieldwall.privacy.auditing.result import Audit
from shieldwall.privacy.measuring import ATTACKERS, MIN_USERS, Groups
from shieldwall.privacy.measuring.attackers import from_estimator
from shieldwall.privacy.population import Population
from shieldwall.privacy.settings import AuditSettings
from shieldwall.privacy.workers import workers
from shieldwall.progress import Progress

# Fitting takes about as long as this many measurements.
FITTING = 6


def audit(
    ratings: Any,
    users: Any,
    /,
    attribute: Any = None,
    *,
    attackers: Mapping[str, Any] | None = None,
    progress: bool = True,
    subject: str = "the ratings",
    **settings: Any,
) -> Audit:
    """Attack the ratings as they are, and under each mechanism. It takes `fit`'s arguments, and `AuditSettings`.

    `attackers` are scikit-learn classifiers by name, which join the built-in ones.
    """
    chosen, start = AuditSettings(attribute=attribute, **settings), time.monotonic()
    for name in set(chosen.mechanisms or ()) - {*DEPLOYABLE, *BASELINES}:
        raise unknown_name("mechanism", name, [*DEPLOYABLE, *BASELINES])
    everyone = dict(ATTACKERS)
    for name, classifier in (attackers or {}).items():
        everyone |= from_estimator(f"your {name}" if name in ATTACKERS else name, classifier)
    population = Population.read(ratings, users, chosen)
    if len(population) < MIN_USERS:
        raise InputError(f"An audit needs {MIN_USERS} users who disclosed the attribute, not {len(population)}.")
    groups, grid = Groups.of(population), _grid(chosen, population)
    with Progress("Auditing", FITTING + len(grid) + 1, progress) as bar, workers() as pool:
        for sentence in population.understood:
            bar.note(sentence)
        bench, measured = Bench(groups, grid, everyone, chosen, pool, lambda share: bar.advance(share * FITTING)), []
        for measurement in pool.map(bench.measure, [NONE, *grid]):
            measured.append(measurement)
            bar.advance()
    before, *after = measured
    own = [(each.setting.request, each.leak, each.edits) for each in after if each.setting.mechanism == "hardened"]
    expectations = bench.trial.expectations(before.leak, own)
    knowledge = {name: attacker.knows for name, attacker in everyone.items()}
    findings = Findings(population, groups, chosen, knowledge, before, after, expectations)
    return Audit(subject, findings, time.monotonic() - start)


def _grid(settings: AuditSettings, population: Population) -> list[Setting]:
    budgets = sorted({*(population.budgets if settings.budgets is None else settings.budgets), settings.budget})
    return [
        Setting(mechanism, policy, budget)
        for mechanism in dict.fromkeys(["hardened", *(settings.mechanisms or [*DEPLOYABLE, *BASELINES])])
        for policy in (dict.fromkeys(settings.policies) if mechanism in DEPLOYABLE else [None])
        for budget in budgets
    ]
