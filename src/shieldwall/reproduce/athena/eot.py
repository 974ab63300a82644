"""Figures 12, 23 and 24: the ensemble EOT of Eq. 7, from gray-box to white-box."""

from collections.abc import Iterator
from functools import partial

from shieldwall.attacks import PGD
from shieldwall.evaluation import eot_victim
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.adaptive import keeps_most_right
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, RATE_COLUMNS, UNDEFENDED, ends
from shieldwall.reproduce.athena.timing import timed
from shieldwall.reproduce.claims import Claim, Finding, at_most, in_all
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.studies import Steps, Study

NAME = "eot"
TEXT = (
    "The attacker holds a share of the members, and raises their mean loss under random rotations, translations and "
    "noise, for {steps} steps. At 0 it holds only the undefended model. The whole ensemble answers by {strategy}. The "
    "paper gives no budget, so these are Table II's largest for PGD and for FGSM."
)


def _attack(lab: Lab, eps: float, draws: int, share: float) -> Iterator[Row]:
    ensemble, plain, samples = lab.ensemble(), lab.undefended(), lab.samples(lab.scale.eot_samples)
    held = lab.shuffled(ensemble.members, NAME)[: max(1, round(share * len(lab.pool)))]
    known = lab.defense_of(held) if share else plain
    attack = PGD(eps=eps, steps=lab.scale.eot_steps, seed=lab.seed)
    points, seconds = timed(lambda: attack.run(eot_victim(known, draws), *samples.on(lab.device)).adversarial)
    about = {"eps": eps, "draws": draws, "members_held": share, "dissimilarity": samples.dissimilarity(points)}
    about["seconds_a_sample"] = seconds / len(points)
    strategy = lab.benchmark.eot_strategy
    yield about | {"model": UNDEFENDED} | samples.rates(plain.predict(points) == samples.y)
    yield about | {"model": strategy} | samples.under(strategy, lab.poll(ensemble, points))


def _steps(lab: Lab) -> Steps:
    return {
        f"{eps}, {draws} draws, share {share:g}": partial(_attack, lab, eps, draws, share)
        for share in (0, *lab.thinned(lab.benchmark.known_shares))[::-1]
        for eps in lab.benchmark.budgets
        for draws in lab.scale.eot_draws
    }


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = Rows(sorted(results.so_far(NAME), key=lambda row: (row["eps"], row["draws"], row["members_held"])))
    lined = Rows(row | {"line": f"{row['model']}, {row['draws']} draws"} for row in rows)
    panels = []
    for eps, each in lined.by("eps").items():
        own = each.where(model=lab.benchmark.eot_strategy)
        panels.append(each.chart(f"errors at Linf {eps}", "members_held", ERROR, "line"))
        panels.append(own.chart("perturbation", "members_held", "dissimilarity", "line", percent=False))
        panels.append(own.chart("cost", "members_held", "seconds_a_sample", "line", percent=False))
    columns = {"eps": "g", "draws": "d", "members held": ".0%", "model": "", **RATE_COLUMNS, "dissimilarity": ".3f"}
    parts = (Chart.of_panels("eot", panels), rows.table("eot", columns, folded=True))
    text = TEXT.format(steps=lab.scale.eot_steps, strategy=lab.benchmark.eot_strategy)
    yield Section("Gray-box to white-box: ensemble EOT (Figures 12, 23 and 24)", text, parts)


def _curves(results: Results) -> list[Rows]:
    """The ensemble's rows, for each budget and number of draws."""
    own = results[NAME].where(model=lambda name: name != UNDEFENDED, members_held=lambda share: share > 0)
    return list(own.by("eps", "draws").values())


def _from_to(results: Results, key: str, spec: str) -> tuple[str, list[tuple[float, float]]]:
    pairs = [ends(each, key, "members_held") for each in _curves(results)]
    return "; ".join(f"from {first:{spec}} to {last:{spec}}" for first, last in pairs), pairs


def _knowledge_helps(results: Results) -> Finding:
    ours, pairs = _from_to(results, ERROR, PERCENT)
    return Finding(ours, in_all((at_most(*pair, min(results[NAME]["counted"])) for pair in pairs), "curves").holds)


def _no_larger(results: Results) -> Finding:
    ours, pairs = _from_to(results, "dissimilarity", ".3f")
    return Finding(ours, all(last <= 1.1 * first for first, last in pairs))


def _costlier(results: Results) -> Finding:
    ours, pairs = _from_to(results, "seconds_a_sample", ".2g")
    if len(results.accounts[NAME].devices) > 1:
        return Finding("the steps ran on different devices", None)
    return Finding(f"seconds a sample: {ours}", all(last > first for first, last in pairs))


def _blocks(budget: int, results: Results) -> Finding:
    eps = sorted(set(results[NAME]["eps"]))[budget]
    rows = results[NAME].where(eps=eps, members_held=1, model=lambda name: name != UNDEFENDED)
    accuracy = min(rows["accuracy"])
    holds = at_most(1 - accuracy, 0.5, min(rows["samples"]), exact_bound=True)
    return Finding(f"{accuracy:.1%} accuracy at Linf {eps}", holds)


_TREND = "From the fewest members held to all"
CLAIMS = (
    *(
        Claim(
            "IV-F",
            f"ATHENA blocks an attack that is designed for it, at the budget of Table II's strongest {family}.",
            "Half or more of the samples stay right under white-box EOT. Stronger: under the adaptive attack.",
            partial(_blocks, budget),
            stronger=partial(keeps_most_right, budget),
        )
        for budget, family in enumerate(("PGD", "FGSM"))
    ),
    Claim(
        "IV-F, Figure 12",
        "An attacker who holds more members succeeds more often.",
        f"{_TREND}, the error rate does not fall.",
        _knowledge_helps,
    ),
    Claim(
        "IV-F, Figure 12",
        "That takes no larger perturbation.",
        f"{_TREND}, dissimilarity grows by a tenth at most.",
        _no_larger,
    ),
    Claim("IV-F, Figure 12", "It does take more time.", f"{_TREND}, the time grows.", _costlier),
)

EOT = Study(NAME, _steps, _sections, CLAIMS)
