"""The stronger attacker, whom the paper did not meet: `evaluate`'s adaptive attack."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress

from shieldwall.attacks import PGD
from shieldwall.defense import Defense
from shieldwall.evaluation import evaluate
from shieldwall.intervals import wilson
from shieldwall.records import PERCENT, Section, tables_in
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import ERROR, PGD_TRAINING, UNDEFENDED, attacked
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Finding, Outcome, at_most, below, every
from shieldwall.reproduce.studies import Steps, Study

NAME = "adaptive"
BUDGETS = (0, 1)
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


def _pooled(measured: Rows) -> Rows:
    """A row for each model and budget."""
    rows = []
    for (model, budget, eps), pieces in measured.by("model", "budget", "eps").items():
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
    yield Section("The stronger attacker", TEXT, [_pooled(results.so_far(NAME)).table("adaptive", columns)])


def _sturdiest(results: Results, budget: int, model: str | None = None) -> Row:
    """That model's row, or else that of the strategy which held best."""
    wanted = model or (lambda name: name not in (UNDEFENDED, PGD_TRAINING))
    rows = _pooled(results[NAME]).where(budget=budget, model=wanted)
    return next(iter(rows.where(robust_accuracy=max(rows["robust_accuracy"]))))


def _written(results: Results, rows: Sequence[Row], key: str = "robust_accuracy") -> str:
    budgets = (
        " and ".join(f"{row[key]:.0%} for {row['model']}" for row in each) + f" at Linf {eps}"
        for eps, each in Rows(rows).by("eps").items()
    )
    shortened = ", shortened attack" * (results.settings["adaptive_effort"] < 1)
    return f"{key.replace('_', ' ')} {'; '.join(budgets)} ({rows[0]['samples']} samples{shortened})"


def _reaches(row: Row, key: str, share: float) -> Outcome:
    return at_most(1 - row[key], max(0, 1 - share), row["samples"], exact_bound=True)


def beats_pgd_training(results: Results) -> Finding:
    ensemble, trained = _sturdiest(results, 0), _sturdiest(results, 0, PGD_TRAINING)
    holds = at_most(trained["robust_accuracy"], ensemble["robust_accuracy"], ensemble["samples"])
    return Finding(_written(results, [ensemble, trained]), holds)


def keeps_most_right(results: Results) -> Finding:
    rows = [_sturdiest(results, budget) for budget in BUDGETS]
    return Finding(
        _written(results, rows), every(*(_reaches(row, "robust_accuracy", row["clean"] / 2) for row in rows))
    )


def detector_holds(results: Results) -> Finding:
    rows, key = [_sturdiest(results, budget, "MV") for budget in BUDGETS], "right_or_flagged"
    return Finding(_written(results, rows, key), every(*(_reaches(row, key, 0.9) for row in rows)))


def _beats_undefended(results: Results) -> Finding:
    pairs = [(_sturdiest(results, budget), _sturdiest(results, budget, UNDEFENDED)) for budget in BUDGETS]
    leads = (_reaches(ensemble, "robust_accuracy", plain["robust_accuracy"] + 0.1) for ensemble, plain in pairs)
    return Finding(_written(results, [row for pair in pairs for row in pair]), every(*leads))


def _helps_against_the_papers(results: Results) -> Finding:
    unaware, transfer, greedy = attacked(results["zero-knowledge"]), results["transfer"], results["greedy"]
    eot = results["eot"].where(eps=min(results["eot"]["eps"]))
    pairs = {
        "zero-knowledge": (unaware.where(model="MV"), unaware.where(role=UNDEFENDED)),
        "transfer": (transfer.where(target="ATHENA"), transfer.where(target=UNDEFENDED)),
        "greedy": (greedy.where(model="MV"), greedy.where(model=UNDEFENDED)),
        "EOT": (
            eot.where(members_held=1, model=lambda name: name != UNDEFENDED),
            eot.where(members_held=0, model=UNDEFENDED),
        ),
    }
    errors = {name: [rows.mean(ERROR) for rows in pair] for name, pair in pairs.items()}
    told = ", ".join(f"{name} {ours:.0%} against {plain:.0%}" for name, (ours, plain) in errors.items())
    outcomes = (below(ours, plain, min(pairs[name][0]["counted"])) for name, (ours, plain) in errors.items())
    return Finding(f"mean error rates, against the undefended model's: {told}", every(*outcomes))


CLAIMS = (
    Claim(
        "V and XI",
        "ATHENA makes the model more robust under every threat model, from zero-knowledge to white-box.",
        "It errs less than the undefended model under the zero-knowledge, transfer, greedy and EOT attacks. Stronger: "
        "it keeps 10 points more accuracy under the adaptive attack, at both budgets.",
        _helps_against_the_papers,
        stronger=_beats_undefended,
    ),
)

ADAPTIVE = Study(NAME, _steps, _sections, CLAIMS)
