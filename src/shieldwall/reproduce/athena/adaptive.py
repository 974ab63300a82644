"""The stronger attacker, whom the paper did not meet: `evaluate`'s adaptive attack."""

from collections.abc import Iterator
from functools import partial
from itertools import compress

from shieldwall.attacks import PGD
from shieldwall.defense import Defense
from shieldwall.evaluation import evaluate
from shieldwall.intervals import wilson
from shieldwall.records import PERCENT, Section, tables_in
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, PGD_TRAINING, UNDEFENDED
from shieldwall.reproduce.claims import Claim, Finding, at_most, below, in_all
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows, Unmeasured
from shieldwall.reproduce.studies import Steps, Study

NAME = "adaptive"
SHARES = ("clean", "zero-knowledge", "robust_accuracy", "right_or_flagged")
TEXT = (
    "This attacker knows everything, and follows gradients through each member's transformation. Its budgets are Table "
    "II's largest for PGD and for FGSM. Clean and zero-knowledge, which is PGD on the undefended model, are "
    "accuracies. The last column counts the detector's flag as a success, against an attacker who evades it."
)


def _model(lab: Lab, name: str) -> Defense:
    if name == UNDEFENDED:
        return lab.undefended()
    if name == PGD_TRAINING:
        return lab.baseline(name)
    return lab.guarded() if name == "MV" else lab.ensemble(name)


def _attack(lab: Lab, name: str, budget: int, first: int) -> Iterator[Row]:
    model, eps, effort = _model(lab, name), lab.benchmark.budgets[budget], lab.scale.adaptive_effort
    samples = lab.samples(lab.scale.adaptive_samples)[first : first + lab.scale.adaptive_piece]
    unaware = model.predict(lab.craft(PGD(eps=eps), lab.undefended(), samples), seed=lab.seed) == samples.y
    report = evaluate(
        model, samples.x, samples.y, eps=eps, threats=["adaptive"], effort=effort, seed=lab.seed, progress=False
    )
    detector = [row for table in tables_in(report.sections) if table.name == "detector" for row in table.records()]
    right = [row["right under attack"] for row in report.outcomes.records()]
    yield {
        "model": name,
        "budget": budget,
        "eps": eps,
        "samples": report.samples,
        "counted": int(samples.counted.sum()),
        "counted_right": sum(compress(right, samples.counted.tolist())),
        "clean": report.clean_accuracy,
        "zero-knowledge": unaware.double().mean().item(),
        "robust_accuracy": report.robust_accuracy,
        "right_or_flagged": detector[-1]["right or flagged"] if detector else None,
    }


def _steps(lab: Lab) -> Steps:
    """The longest come first, so that several processes end together."""
    strategies = tuple(name.upper() for name in lab.scale.adaptive_strategies)
    return {
        f"{name}, {eps}, from {first}": partial(_attack, lab, name, budget, first)
        for models in (strategies, (UNDEFENDED, PGD_TRAINING))
        for budget, eps in enumerate(lab.benchmark.budgets)
        for name in models
        for first in range(0, min(lab.scale.adaptive_samples, len(lab.test)), lab.scale.adaptive_piece)
    }


def _pooled(results: Results) -> Rows:
    """A row for each model and budget. Its pieces are random samples, so the finished ones stand for the rest."""
    rows = []
    for (model, budget, eps), pieces in results.so_far(NAME).by("model", "budget", "eps").items():
        count = sum(pieces["samples"])
        known = [key for key in SHARES if pieces.where(**{key: lambda value: value is not None})]
        shares = {key: sum(row[key] * row["samples"] for row in pieces) / count for key in known}
        if counted := sum(pieces["counted"]):
            shares[ERROR] = 1 - sum(pieces["counted_right"]) / counted
        interval = "{0.low:.1%} to {0.high:.1%}".format(wilson(shares["robust_accuracy"], count))
        rows.append({"model": model, "budget": budget, "eps": eps, "samples": count, "95%_interval": interval} | shares)
    return Rows(sorted(rows, key=lambda row: row["budget"]))


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    columns = {"eps": "g", "model": "", "samples": "d", "clean": PERCENT, "zero-knowledge": PERCENT}
    columns |= {
        "robust accuracy": PERCENT,
        "95% interval": "",
        "paper's error rate": PERCENT,
        "right or flagged": PERCENT,
    }
    yield Section("The stronger attacker", TEXT, [_pooled(results).table("adaptive", columns)])


def _sturdiest(results: Results, budget: int, model: str | None = None) -> Row:
    """That model's row, or else that of the strategy which held best."""
    rows = _pooled(results).where(budget=budget, model=model or (lambda name: name not in (UNDEFENDED, PGD_TRAINING)))
    if not rows:
        raise Unmeasured("the adaptive attack has not run")
    return max(rows, key=lambda row: row["robust_accuracy"])


def _written(row: Row, *rivals: Row) -> str:
    against = "".join(f", and {each['model']} {each['robust_accuracy']:.1%}" for each in rivals)
    accuracy = f"{row['model']} has a robust accuracy of {row['robust_accuracy']:.1%}{against}"
    return f"at Linf {row['eps']}, on {row['samples']} samples, {accuracy}"


def beats_pgd_training(results: Results) -> Finding:
    ensemble, trained = _sturdiest(results, 0), _sturdiest(results, 0, PGD_TRAINING)
    samples = min(ensemble["samples"], trained["samples"])
    return Finding(
        _written(ensemble, trained), at_most(trained["robust_accuracy"], ensemble["robust_accuracy"], samples)
    )


def keeps_most_right(budget: int, results: Results) -> Finding:
    row = _sturdiest(results, budget)
    return Finding(_written(row), at_most(1 - row["robust_accuracy"], 0.5, row["samples"], exact_bound=True))


def detector_holds(results: Results) -> Finding:
    rows = [_sturdiest(results, budget, "MV") for budget in (0, 1)]
    found = in_all((at_most(1 - row["right_or_flagged"], 0.1, row["samples"], exact_bound=True) for row in rows), "")
    return Finding(" and ".join(f"{row['right_or_flagged']:.1%} at Linf {row['eps']}" for row in rows), found.holds)


def _beats_undefended(results: Results) -> Finding:
    ensemble, plain = _sturdiest(results, 0), _sturdiest(results, 0, UNDEFENDED)
    holds = below(plain["robust_accuracy"], ensemble["robust_accuracy"], min(ensemble["samples"], plain["samples"]))
    return Finding(_written(ensemble, plain), holds)


def _helps_against_the_papers(results: Results) -> Finding:
    unaware = results["zero-knowledge"].where(rank=lambda rank: rank > 0)
    white_box = results["eot"].where(members_held=1, model=lambda name: name != UNDEFENDED)
    pairs = [
        (unaware.where(model="MV"), unaware.where(role=UNDEFENDED)),
        (results["transfer"].where(target="ATHENA"), results["transfer"].where(target=UNDEFENDED)),
        (results["greedy"].where(model="MV"), results["greedy"].where(model=UNDEFENDED)),
        (white_box, results["eot"].where(members_held=0, model=UNDEFENDED)),
    ]
    return in_all(
        (at_most(plain.mean("accuracy"), ours.mean("accuracy"), min(ours["samples"])) for ours, plain in pairs),
        "studies",
    )


CLAIMS = (
    Claim(
        "V and XI",
        "ATHENA makes the model more robust under every threat model, from zero-knowledge to white-box.",
        "Its mean accuracy is no lower than the undefended model's under the zero-knowledge, transfer, greedy and EOT "
        "attacks. Stronger: it is higher under the adaptive attack, at the smaller budget.",
        _helps_against_the_papers,
        stronger=_beats_undefended,
    ),
)

ADAPTIVE = Study(NAME, _steps, _sections, CLAIMS)
