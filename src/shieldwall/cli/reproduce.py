from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from shieldwall.cli.options import Device, Json, Output
from shieldwall.cli.printing import print_json, print_table
from shieldwall.errors import InputError

if TYPE_CHECKING:
    from shieldwall.reproduce.reproduction import Reproduction

reproduce = App(name="reproduce", help="Run a paper's studies again.")

Scale = Annotated[
    Literal["quick", "standard", "paper"],
    Parameter(help="On 2 cores, quick takes up to 10 minutes and standard up to 2 hours. paper has the paper's sizes."),
]
Studies = Annotated[list[str] | None, Parameter(name="--study", consume_multiple=True)]
Seed = Annotated[int, Parameter(help="Fixes the training, the attacks and the random choices.")]
ReportOnly = Annotated[bool, Parameter(help="Measure nothing, and report what is finished.", show_default=False)]
NoReport = Annotated[bool, Parameter(help="Only measure, as one of several processes.", show_default=False)]


@reproduce.command
def athena(
    *,
    data: Path,
    output: Output,
    scale: Scale = "quick",
    studies: Studies = None,
    report_only: ReportOnly = False,
    no_report: NoReport = False,
    seed: Seed = 0,
    device: Device = None,
    json: Json = False,
) -> None:
    """Run the ATHENA paper's studies, and set each of its claims beside our measurement.

    Repeat the command to resume. Several processes may run it at once, and then share the work.

    Parameters
    ----------
    data
        MNIST or CIFAR-100.
    studies
        Run only these, in this order: adaptive, zero-knowledge, baselines, size, transfer, hopskipjump, greedy, eot,
        diversity, generality, overhead.
    """
    chosen = _chosen(studies, report_only, no_report)
    from shieldwall.reproduce.athena import reproduce

    _show(reproduce(data, output, scale=scale, studies=chosen, device=device, seed=seed, report=not no_report), json)


@reproduce.command
def attriguard(
    *,
    data: Path,
    output: Output,
    scale: Literal["quick", "standard", "paper"] = "quick",
    studies: Studies = None,
    report_only: ReportOnly = False,
    no_report: NoReport = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Run AttriGuard's studies, and set each of its claims beside our measurement. Repeat the command to resume.

    Parameters
    ----------
    data
        A folder with the paper's ratings, or the name google-play.
    scale
        Every study runs once, twice or ten times.
    studies
        Run only these: attackers, policies, phase-one, baselines, retraining.
    """
    chosen = _chosen(studies, report_only, no_report)
    from shieldwall.reproduce.attriguard import reproduce

    _show(reproduce(data, output, scale=scale, studies=chosen, seed=seed, report=not no_report), json)


def _chosen(studies: list[str] | None, report_only: bool, no_report: bool) -> list[str] | None:
    if report_only and (studies or no_report):
        raise InputError("--report-only measures nothing. Leave out --study and --no-report.")
    return [] if report_only else studies


def _show(reproduction: "Reproduction | None", json: bool) -> None:
    if json:
        print_json(reproduction.summary() | {"report": str(reproduction.page)} if reproduction else {"report": None})
    elif reproduction:
        unfinished = [["unfinished", ", ".join(reproduction.unfinished)]] if reproduction.unfinished else []
        print_table([*reproduction.tally.items(), *unfinished, ["report", reproduction.page]])
