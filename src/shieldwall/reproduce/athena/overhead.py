"""Figure 16: what the transformations and the members cost."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from torch import Tensor, nn

from shieldwall.records import Chart, Section
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.scoring import UNDEFENDED
from shieldwall.reproduce.athena.timing import best_seconds
from shieldwall.reproduce.claims import Claim
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.rows import Row, Rows
from shieldwall.reproduce.rules import Finding
from shieldwall.reproduce.studies import Steps, Study

NAME = "overhead"
BATCH, SHOWN = 128, 8
TEXT = (
    "Milliseconds for one of a batch of FGSM examples, on {device}. The chart has the costliest transformations. Our "
    "members run one after another, and MV stops once the rest cannot matter."
)


@torch.no_grad()
def _measure(lab: Lab) -> Iterator[Row]:
    ensemble, (plain,) = lab.ensemble(), lab.undefended().members
    x = lab.examples([each for each in lab.strengths if each.family == "FGSM"][-1])[:BATCH].to(lab.device)

    def milliseconds(function: partial[Tensor]) -> float:
        return 1000 * best_seconds(function) / len(x)

    for member in (plain, *ensemble.members):
        transformation = milliseconds(partial(member.transform, x))
        inference = milliseconds(partial(member.classify, member.transform(x)))
        about = (
            {"role": UNDEFENDED, "model": UNDEFENDED} if member is plain else {"role": "member", "model": member.name}
        )
        times = {"transformation": transformation, "inference": inference, "total": transformation + inference}
        yield about | times | {"MiB": _mebibytes(member)}
    for strategy in ("rd", "mv", "avel"):
        total = milliseconds(partial(ensemble.predict, x, strategy))
        size = sum(map(_mebibytes, ensemble.members))
        yield {"role": "strategy", "model": strategy.upper(), "total": total, "MiB": size}


def _mebibytes(module: nn.Module) -> float:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers())) / 2**20


def _steps(lab: Lab) -> Steps:
    return {"times": lambda: _measure(lab)}


def _sections(lab: Lab, results: Results) -> Iterator[Section]:
    rows = results[NAME]
    members = sorted(rows.where(role="member"), key=lambda row: -row["transformation"])
    shown, inference = Rows(members[:SHOWN]), rows.where(role=UNDEFENDED)["inference"]
    lines = {"transformation": shown["transformation"], "undefended model": inference * len(shown)}
    names = [name.partition("(")[0].replace("_", " ") for name in shown["model"]]
    columns = {"model": "", "transformation": ".3f", "inference": ".3f", "total": ".3f", "MiB": ".1f"}
    parts = (
        Chart("overhead", "", "milliseconds a sample", names, lines, percent=False),
        rows.where(role=(UNDEFENDED, "strategy")).table("overhead", columns),
        Rows(members).table("overhead_of_members", columns, folded=True),
    )
    yield Section("Overhead (Figure 16)", TEXT.format(device=results.accounts[NAME].devices[0]), parts)


def _relative(results: Results, key: str, to: str, **wanted: str) -> list[float]:
    """As multiples of the undefended model's."""
    plain = results[NAME].where(role=UNDEFENDED).mean(to)
    return [value / plain for value in results[NAME].where(**wanted)[key]]


def _memory(results: Results) -> Finding:
    (times,), size = _relative(results, "MiB", "MiB", model="MV"), len(results[NAME].where(role="member"))
    return Finding(f"{times:.1f} times, with {size} members", abs(times / size - 1) <= 0.1)


def _costliest(more: bool, results: Results) -> Finding:
    times = max(_relative(results, "transformation", "inference", role="member"))
    ours, holds = f"{times:.1f} times as long as the inference", (times > 1) == more
    # Smaller networks make any transformation look costly.
    return Finding(ours, holds) if results.full_scale or times <= 1 else Finding(f"{ours} of a smaller model", None)


def _on_par(results: Results) -> Finding:
    members = _relative(results, "total", "total", role="member")
    (in_turn,) = _relative(results, "total", "total", model="AVEL")
    ours = f"the median member takes {median(members):.1f} times as long, the slowest {max(members):.1f}"
    return Finding(f"{ours}, and all of them in turn {in_turn:.0f}", median(members) <= 2)


CLAIMS = (
    Claim("VIII", "N members take N times the undefended model's memory.", "Weights, within 10%.", _memory),
    *(
        Claim(
            "VIII, Figure 16",
            f"The costliest transformation takes {'more' if more else 'less'} time than the model's inference.",
            "By their times for a batch. Beside smaller networks than the paper's, only less time is telling.",
            partial(_costliest, more),
            dataset=dataset,
        )
        for dataset, more in ((MNIST, True), (CIFAR, False))
    ),
    Claim(
        "VIII",
        "Members that run in parallel can be chosen to take about as long as one inference.",
        "Half of the members take at most twice the undefended model's time.",
        _on_par,
    ),
)

OVERHEAD = Study(NAME, _steps, _sections, CLAIMS)
