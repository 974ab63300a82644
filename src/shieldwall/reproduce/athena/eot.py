"""Figures 12, 23 and 24: the ensemble EOT of Eq. 7, from gray-box to white-box."""

from collections.abc import Iterator
from functools import partial

from shieldwall.attacks import PGD
from shieldwall.evaluation import eot_victim
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.adaptive import keeps_most_right
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, RATE_COLUMNS, UNDEFENDED
from shieldwall.reproduce.athena.timing import timed
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows, Unmeasured
from shieldwall.reproduce.rules import Curve, Finding, at_most
from shieldwall.reproduce.studies import Steps, Study

NAME = "eot"
TEXT = (
    "The attacker holds a share of the members, and raises their mean loss under random rotations, translations and "
    "noise, for {steps} steps of {draws} draws; the paper draws 30, 100 or 500. At 0 it holds only the undefended "
    "model. The whole ensemble answers by {strategy}. The paper gives no budget, so these are Table II's largest for "
    "PGD and for FGSM. Its claims are judged at the first, since its authors' own settings for MNIST go no higher."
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
        panels.append(own.chart(f"perturbation at Linf {eps}", "members_held", "dissimilarity", "line", percent=False))
        panels.append(own.chart(f"cost at Linf {eps}", "members_held", "seconds_a_sample", "line", percent=False))
    columns = {"eps": "g", "draws": "d", "members held": ".0%", "model": "", **RATE_COLUMNS, "dissimilarity": ".3f"}
    parts = (Chart.of_panels("eot", panels), rows.table("eot", columns, folded=True))
    draws = " or ".join(map(str, lab.scale.eot_draws))
    text = TEXT.format(steps=lab.scale.eot_steps, draws=draws, strategy=lab.benchmark.eot_strategy)
    yield Section("Gray-box to white-box: ensemble EOT (Figures 12, 23 and 24)", text, parts)


def _ensemble(results: Results) -> Rows:
    """Its rows at the smaller budget."""
    rows = results[NAME].where(model=lambda name: name != UNDEFENDED, members_held=lambda share: share > 0)
    return rows.where(eps=min(rows["eps"]))


def _with_knowledge(key: str, what: str, spec: str, results: Results) -> tuple[str, Curve]:
    curve = Curve.of(_ensemble(results), key, "members_held")
    return f"{what} {curve.written(spec)}, as the share held goes from {curve.places[0]:.0%} to all", curve


def _knowledge_helps(results: Results) -> Finding:
    ours, curve = _with_knowledge(ERROR, "the error rate goes", PERCENT, results)
    return Finding(ours, curve.rises)


def _no_larger(results: Results) -> Finding:
    ours, curve = _with_knowledge("dissimilarity", "dissimilarity goes", ".3f", results)
    return Finding(ours, curve.values[-1] <= 1.1 * curve.values[0])


def _costlier(results: Results) -> Finding:
    ours, curve = _with_knowledge("seconds_a_sample", "the seconds a sample go", ".2g", results)
    if len(results.accounts[NAME].devices) > 1:
        return Finding("the steps ran on different devices", None)
    return Finding(ours, curve.rises)


def _draws_help(results: Results) -> Finding:
    curve = Curve.of(_ensemble(results), ERROR, "draws")
    if len(curve.places) == 1:
        raise Unmeasured("this scale has one number of draws")
    ours = f"from {curve.places[0]} draws to {curve.places[-1]}, the mean error rate goes {curve.written(PERCENT)}"
    return Finding(ours, curve.rises)


def _blocks(results: Results) -> Finding:
    rows = _ensemble(results).where(members_held=1)
    error, samples = max(rows[ERROR]), min(rows["counted"])
    ours = f"an error rate of {error:.0%} under white-box EOT at Linf {rows['eps'][0]} ({samples} samples)"
    return Finding(ours, at_most(error, 0.5, samples, exact_bound=True))


CLAIMS = (
    Claim(
        "IV-F",
        "ATHENA blocks even an attack that is designed for it.",
        "It errs on at most half under white-box EOT. Stronger: it keeps half of its clean accuracy under the adaptive "
        "attack, at both budgets.",
        _blocks,
        stronger=keeps_most_right,
    ),
    Claim(
        "IV-F, Figure 12",
        "An EOT attacker who holds more members succeeds more often.",
        "The error rate rises with the share held.",
        _knowledge_helps,
    ),
    Claim(
        "IV-F, Figure 12",
        "An EOT attacker who holds more members needs no larger perturbation.",
        "From the fewest members held to all, dissimilarity grows by a tenth at most.",
        _no_larger,
    ),
    Claim(
        "IV-F, Figure 12",
        "An EOT attacker who holds more members needs more time.",
        "The time rises with the share held.",
        _costlier,
    ),
    Claim("IV-F", "More random draws make EOT stronger.", "The error rate rises with the draws.", _draws_help),
)

EOT = Study(NAME, _steps, _sections, CLAIMS)
