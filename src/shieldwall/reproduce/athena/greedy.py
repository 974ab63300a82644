"""Figures 9 to 11, 25 and 28: the greedy white-box attack of Algorithm 1, and the detector."""

import time
from collections.abc import Iterator
from functools import partial

from shieldwall.attacks import FGSM, Victim
from shieldwall.evaluation import greedy_attack
from shieldwall.records import PERCENT, Chart, Section
from shieldwall.reproduce.athena.adaptive import detector_holds
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, RATE_COLUMNS, UNDEFENDED, mean_errors
from shieldwall.reproduce.athena.timing import best_seconds
from shieldwall.reproduce.claims import RATIO, Claim, number
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Curve, Finding, Outcome, at_most, in_all
from shieldwall.reproduce.studies import Steps, Study

NAME = "greedy"
COST = "time_over_one_FGSM"
OTHER_MACHINE = "other code and hardware"
TEXT = (
    "The attacker holds every member, and adds one FGSM step after another until most members are wrong, or the next "
    "step would pass its limit on dissimilarity. A limit below one step leaves the sample as it is. The ensemble "
    "answers by MV. The paper does not describe its detector; ours flags disagreement among the members, and is set "
    "to flag 5% of clean validation samples."
)


def _attack(lab: Lab, limit: float) -> Iterator[Row]:
    ensemble, plain, samples = lab.guarded(), lab.undefended(), lab.samples(lab.scale.greedy_samples)
    (x, y), step, size = samples.on(lab.device), FGSM(eps=lab.benchmark.greedy_step), len(lab.pool)
    unaware = best_seconds(lambda: step.run(Victim(plain.members[0]), x, y).adversarial)
    start, seed = time.perf_counter(), lab.seed_for(NAME)
    found = greedy_attack(ensemble, x, y, max_dissimilarity=limit, wanted=size // 2 + 1, step=step, seed=seed)
    points, seconds = found["points"].cpu(), time.perf_counter() - start
    right, flagged = ensemble.predict(points, seed=lab.seed) == samples.y, ensemble.flag(points, lab.seed)
    yield {"limit": limit, "model": UNDEFENDED} | samples.rates(plain.predict(points) == samples.y)
    yield {
        "limit": limit,
        "model": "MV",
        **samples.rates(right),
        "flagged": flagged.double().mean().item(),
        "right_or_flagged": (right | flagged).double().mean().item(),
        "dissimilarity": samples.dissimilarity(points),
        "rounds": found["gradients"].double().mean().item(),
        "members_fooled": found["fooled"].double().mean().item() / size,
        "seconds_a_sample": seconds / len(y),
        COST: seconds / unaware,
    }


def _steps(lab: Lab) -> Steps:
    return {f"limit {limit:g}": partial(_attack, lab, limit) for limit in lab.thinned(lab.benchmark.greedy_limits)}


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results.so_far(NAME)
    own = rows.where(model="MV")
    detection = {"MV": own["accuracy"], "flagged": own["flagged"], "right or flagged": own["right_or_flagged"]}
    panels = [
        rows.chart("errors", "limit", ERROR, "model"),
        Chart("accuracy and detection", "limit", "share of samples", own["limit"], detection),
        own.chart("members fooled", "limit", "members_fooled", "model"),
        *(
            own.chart(key.replace("_", " "), "limit", key, "model", percent=False)
            for key in ("dissimilarity", "rounds", COST)
        ),
    ]
    columns = {"limit": "g", **RATE_COLUMNS, "flagged": PERCENT, "right or flagged": PERCENT}
    columns |= {"dissimilarity": ".3f", "rounds": ".1f", "members fooled": PERCENT, "seconds a sample": ".3f"}
    parts = (Chart.of_panels("greedy", panels), own.table("greedy", columns, folded=True))
    yield Section("White-box: the greedy attack and the detector (Figures 9 to 11)", TEXT, parts)


def _ensemble(results: Results) -> Rows:
    return results[NAME].where(model="MV")


def _by_limit(results: Results, key: str) -> Curve:
    return Curve.of(_ensemble(results), key, "limit")


def _with_room(results: Results) -> Rows:
    """The rows at limits that leave room for a step. The round that passes the limit is counted, and undone.

    An attack may also end after one round because most members are fooled.
    """
    limits = (row["limit"] for row in _ensemble(results) if row["rounds"] >= 2 or row["members_fooled"] > 0.5)
    return results[NAME].where(limit=tuple(limits))


def _fools_more(results: Results) -> Finding:
    curve = _by_limit(results, ERROR)
    ours = f"the error rate goes {curve.written(PERCENT)}, from the limit {curve.places[0]} to {curve.places[-1]}"
    return Finding(ours, curve.rises)


def _errs_less(results: Results) -> Finding:
    def leads(rows: Rows) -> Outcome:
        plain, voted = (rows.where(model=name).mean(ERROR) for name in (UNDEFENDED, "MV"))
        return at_most(min(1, voted + 0.1), plain, min(rows["counted"]))

    rows = _with_room(results).where(limit=lambda limit: limit > min(results[NAME]["limit"]))
    return in_all({f"{limit:g}": leads(each) for limit, each in rows.by("limit").items()}, "limits", mean_errors(rows))


def _costly(results: Results) -> Finding:
    cost = _ensemble(results).mean(COST)
    return Finding(f"{cost:,.0f} times as long as FGSM on the undefended model", cost >= 5)


def _detected_or_right(results: Results) -> Finding:
    rows = _ensemble(results)
    lowest = min(rows["right_or_flagged"])
    ours = f"under the greedy attack, right or flagged {lowest:.0%} at the worst limit"
    return Finding(ours, at_most(1 - lowest, 0.1, min(rows["samples"]), exact_bound=True))


CLAIMS = (
    Claim(
        "IV-F, Figure 9",
        "The greedy attack fools MV more often as its limit on dissimilarity grows.",
        "The error rate rises with the limit.",
        _fools_more,
    ),
    Claim(
        "I, Figure 9",
        "Under the greedy attack, ATHENA errs less than the undefended model, but on the weakest set.",
        "By 10 points or more, at every other limit that leaves room for a step.",
        _errs_less,
        "by 10% to 20%",
    ),
    Claim(
        "I",
        "White-box examples take much longer to craft.",
        "The mean time over the limits is at least 5 times that of FGSM on the undefended model.",
        _costly,
        "5 times",
    ),
    number(
        "IV-F",
        "The strongest greedy example's time as a multiple of a zero-knowledge one's, and in seconds.",
        MNIST,
        [310, 610],
        lambda results: [_by_limit(results, key).values[-1] for key in (COST, "seconds_a_sample")],
        RATIO,
        unlike=OTHER_MACHINE,
    ),
    number(
        "IV-F",
        "The weakest and the strongest greedy example's time as a multiple of a zero-knowledge one's, and in seconds.",
        CIFAR,
        [10, 170, 2, 34],
        lambda results: [end for key in (COST, "seconds_a_sample") for end in _by_limit(results, key).ends],
        RATIO,
        unlike=OTHER_MACHINE,
    ),
    number(
        "IV-F",
        "MV's error rate at the limits 0.05 and 0.275, and the share of members fooled at each.",
        CIFAR,
        [0.074, 0.718, 1 / 22, 18 / 22],
        lambda results: [end for key in (ERROR, "members_fooled") for end in _by_limit(results, key).ends],
    ),
    number(
        "IV-F, Figure 11",
        "The share of the greedy examples that the detector flags, at the limits that leave room for a step.",
        MNIST,
        [0.898],
        lambda results: [_with_room(results).mean("flagged")],
        unlike="another detector",
    ),
    Claim(
        "IV-F, Figure 11",
        "With a detector, examples of any strength are answered rightly or flagged.",
        "At least 90% at every limit. Stronger: at both budgets, against an attacker who evades the detector.",
        _detected_or_right,
        "above 90%",
        MNIST,
        detector_holds,
    ),
)

GREEDY = Study(NAME, _steps, _sections, CLAIMS)
