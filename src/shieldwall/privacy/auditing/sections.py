"""An audit's findings as text, tables and charts."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shieldwall.privacy.auditing.baselines import BASELINES
from shieldwall.privacy.auditing.findings import Findings, Measurement
from shieldwall.privacy.auditing.recommender import HIDDEN_SHARE, TOP
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.hardened.knowledge import MIN_RATERS
from shieldwall.records import PERCENT, Chart, Section, Table

TELLING_ITEMS = 15
SHORT_TABLE = 8
BUDGET_AXIS = "budget: edits a user"
MECHANISMS = {
    "hardened": "the default: fitted against attackers who retrain",
    "attriguard": "the paper's: PANDA, then a random target",
}

Series = Mapping[str, Sequence[Measurement]]


def sections(findings: Findings) -> list[Section]:
    return [part(findings) for part in (_values, _items, _mechanisms, _policies, _attackers, _recommender)]


def _values(findings: Findings) -> Section:
    attribute, exposed = findings.population.attribute, findings.exposed
    users = np.bincount(attribute.labels, minlength=len(attribute.values)).tolist()
    rows = [
        (value, count, *auc)
        for value, count, auc in zip(attribute.values, users, findings.before.leak.by_value, strict=True)
    ]
    columns = {"value": "", "users": ",", "AUC": ".3f", "low": ".3f", "high": ".3f"}
    finding = "No value stands out from chance."
    if exposed:
        finding = f"{len(exposed)} of {len(users)} values stand out from chance"
        finding += "." if len(users) == 2 else f", and {exposed[0]} is the most exposed."
    return Section(
        "What the ratings reveal now",
        f"{finding} The AUC is the chance that the best attacker ranks someone with the value above someone "
        "without it: 0.5 is guessing, and 1 is certainty.",
        [Table("values", columns, sorted(rows, key=lambda row: -row[2]), folded=len(rows) > SHORT_TABLE)],
    )


def _items(findings: Findings) -> Section:
    population = findings.population
    tallies = Tallies.of(population.levels, population.labels, population.classes)
    totals = tallies.information * tallies.raters * (tallies.raters >= MIN_RATERS)
    prior, rows = population.prior, []
    for item in np.argsort(-totals)[: min(TELLING_ITEMS, np.count_nonzero(totals))]:
        value, raters = (tallies.shares[item] * tallies.lifts[item]).argmax(), int(tallies.raters[item])
        shares = float(tallies.counts[item, value] / raters), float(prior[value])
        rows.append((population.ratings.items[item].as_py(), raters, population.attribute.values[value], *shares))
    columns = {"item": "", "raters": ",", "points to": "", "among its raters": PERCENT, "among all users": PERCENT}
    text = "Ranked by what each rating says about its owner, times the number of raters."
    if not (findings.exposed or findings.expectations.leaks):
        text += " No attacker gained from them, so these may be chance."
    return Section("The items that say most", text, [Table("telling_items", columns, rows)])


def _mechanisms(findings: Findings) -> Section:
    groups, spec = findings.groups, _format(findings)
    described = MECHANISMS | {name: baseline.description for name, baseline in BASELINES.items()}
    series = {name: findings.series(name) for name in findings.mechanisms}
    figures = {"edits": ".2f", findings.expectations.metric: spec, "low": spec, "high": spec}
    at_headline = [
        (name, (each := findings.headline(name)).edits, *each.leak.success, described[name]) for name in series
    ]
    everything = [
        (*each.setting, each.edits, *each.leak.success, each.leak.attacker, *each.quality)
        for each in (findings.before, *findings.after)
    ]
    columns = {"mechanism": "", "policy": "", "budget": "g", **figures, "best attacker": ""}
    return Section(
        "The best attacker against each mechanism",
        f"Mechanisms were fitted on {len(groups.guard):,} users, and attackers trained on {len(groups.attacker):,} "
        f"others. The figures come from the last {len(groups.scored):,}, with 95% intervals. Each half of those meets "
        f"the attacker that did best on the other half. The table is for a budget of {findings.settings.budget:g}.",
        [
            _leak_chart("mechanisms", findings, series),
            Table("mechanisms", {"mechanism": "", **figures, "what it does": ""}, at_headline),
            Table("measurements", columns | {"precision": ".4f", "nDCG": ".4f"}, everything, folded=True),
        ],
    )


def _policies(findings: Findings) -> Section:
    panels = [
        _leak_chart(
            policy,
            findings,
            {name: findings.series(name, policy) for name in findings.mechanisms if name in MECHANISMS},
        )
        for policy in dict.fromkeys(findings.settings.policies)
    ]
    return Section(
        "Policies",
        "modify-exist only changes or removes a user's ratings, add-new only adds ratings, and modify-add does both.",
        [Chart.of_panels("policies", panels)],
    )


def _attackers(findings: Findings) -> Section:
    shown = {"unprotected": findings.before}
    shown |= {name: findings.headline(name) for name in findings.mechanisms if name in MECHANISMS}
    rows = [
        (name, knows, *(each.leak.by_attacker[name].value for each in shown.values()))
        for name, knows in findings.knowledge.items()
    ]
    metric = findings.expectations.metric
    flips = " An attacker below 0.5 would say the opposite, and is counted so." * (metric == "AUC")
    return Section(
        "Each attacker, and what it knows",
        f"Each one's {metric} on all the scored users, at a budget of {findings.settings.budget:g}. All of them know "
        f"the attribute of their own {len(findings.groups.attacker):,} users.{flips} The highest of so many "
        "figures is partly luck, which is why the other figures on this page choose their attacker on other users.",
        [Table("attackers", {"attacker": "", "knows": ""} | dict.fromkeys(shown, _format(findings)), rows)],
    )


def _recommender(findings: Findings) -> Section:
    series, before = {name: findings.series(name) for name in findings.mechanisms}, findings.before.quality
    rows = [("none", *before, 0.0)]
    for name in series:
        quality = findings.headline(name).quality
        rows.append((name, *quality, findings.change_in_ndcg(name)))
    columns = {"mechanism": "", f"precision at {TOP}": ".4f", f"nDCG at {TOP}": ".4f", "change in nDCG": "+.1%"}
    x, lines = _lines(findings, series, lambda each: each.quality.ndcg)
    return Section(
        "The cost to a recommender",
        f"PureSVD learns from protected records, and must find the {HIDDEN_SHARE:.0%} of each scored user's real "
        f"ratings that were hidden from it. The table is for a budget of {findings.settings.budget:g}.",
        [
            Chart("recommender", BUDGET_AXIS, f"nDCG at {TOP}", x, lines, percent=False),
            Table("recommender", columns, rows),
        ],
    )


def _leak_chart(name: str, findings: Findings, series: Series) -> Chart:
    x, lines = _lines(findings, series, lambda each: each.leak.success.value)
    low, high = (_lines(findings, series, lambda each, end=end: each.leak.success[end])[1] for end in (1, 2))  # type: ignore[misc]
    metric, bands = findings.expectations.metric, {key: (low[key], high[key]) for key in series if key in MECHANISMS}
    label, level = f"best attacker's {metric}", ("guessing", findings.expectations.guessing)
    return Chart(name, BUDGET_AXIS, label, x, lines, percent=metric != "AUC", level=level, bands=bands)


def _lines(
    findings: Findings, series: Series, figure: Callable[[Measurement], float]
) -> tuple[list[str], dict[str, list[float]]]:
    """Budgets are spaced evenly, since they roughly double."""
    x = [f"{each.setting.budget:g}" for each in (findings.before, *findings.series("hardened"))]
    return x, {name: [figure(each) for each in (findings.before, *points)] for name, points in series.items()}


def _format(findings: Findings) -> str:
    return ".3f" if findings.expectations.metric == "AUC" else PERCENT
