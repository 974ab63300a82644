import shlex
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import (
    Cluster,
    Config,
    Device,
    Eps,
    Json,
    Norm,
    Output,
    Overwrite,
    Plugins,
    Size,
    Strategy,
    import_plugins,
    merged,
)
from shieldwall.cli.printing import print_json, print_lines, print_table
from shieldwall.cli.targets import Arch, Data, MemberName, Target, open_target
from shieldwall.errors import InputError
from shieldwall.files import require_free_folder

DEFAULT_LIMIT = 1000
BELOW_MINIMUM = 1


def evaluate(
    target: Target,
    data: Data,
    /,
    *,
    output: Output,
    eps: Eps = None,
    norm: Norm = None,
    threats: Annotated[list[str] | None, Parameter(name="--threat", consume_multiple=True)] = None,
    limit: int | None = None,
    effort: float | None = None,
    min_robust: float | None = None,
    compare: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    strategy: Strategy = None,
    member: MemberName = None,
    arch: Arch = None,
    size: Size = None,
    seed: int | None = None,
    config: Config = None,
    device: Device = None,
    cluster: Cluster = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Measure robustness, and write a report. Repeat the command to resume an interrupted run.

    Parameters
    ----------
    threats
        zero-knowledge, black-box, gray-box, white-box, adaptive or all. By default adaptive, and for a defense
        zero-knowledge too.
    limit
        Evaluate this many samples, chosen at random; 1,000 by default.
    effort
        Multiplies the adaptive attack's steps; 1 by default. Less gives no figure to quote.
    min_robust
        Exit with 1 if the robust accuracy is below this fraction.
    compare
        Stored defenses to evaluate in the same way, and show side by side.
    seed
        Fixes the attacks' randomness; 0 by default.
    """
    from shieldwall.evaluation.run import complete_settings

    if min_robust is not None and not 0 <= min_robust <= 1:
        raise InputError(f"--min-robust is a fraction between 0 and 1, such as 0.9, not {min_robust:g}.")
    require_free_folder(output, overwrite)
    import_plugins(plugins)
    given = merged(config, eps=eps, norm=norm, threats=threats, limit=limit, effort=effort, seed=seed)
    model, dataset = open_target(target, data, arch, member, strategy, device, size)
    settings = complete_settings(model, {"limit": DEFAULT_LIMIT} | given)
    if min_robust is not None and "adaptive" not in settings.threats:
        raise InputError("--min-robust needs the adaptive attack. Add it to --threat.")

    options: dict[str, object] = {"threat": settings.threats, "compare": compare}
    options |= {key: getattr(settings, key) for key in ("eps", "norm", "limit", "effort", "seed")}
    options |= {"strategy": strategy, "member": member, "arch": arch, "size": size, "config": config, "plugin": plugins}
    report = sw.evaluate(
        model,
        dataset,
        compare={str(path): sw.load(path, device) for path in compare or ()},
        output=output,
        overwrite=overwrite,
        cluster=cluster,
        rerun=_command(target, data, options | {"output": f"{output}-again"}),
        **settings.model_dump(),
    )
    if json:
        print_json(report.summary())
    else:
        print_report(report, output)
    if min_robust is not None and report.worst_case.value < min_robust:
        print(f"The robust accuracy, {report.worst_case.value:.2%}, is below {min_robust:.2%}.", file=sys.stderr)
        return BELOW_MINIMUM
    return 0


def _command(target: Path, data: Path, options: dict[str, object]) -> str:
    words = ["shieldwall", "evaluate", target, data]
    for name, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            words += [] if value is None else [f"--{name}", str(value)]
    return shlex.join(map(str, words))


def print_report(report: "sw.Report", output: Path) -> None:
    print(f"{report.verdict}\n")
    weaker = [[f"against {name}", share] for name, share in report.by_threat.items() if name != "adaptive"]
    heading = [f"{report.budget}, {report.samples:,} samples", "accuracy (95% interval)"]
    print_table([heading, ["clean", report.clean], *weaker, [report.headline, report.worst_case]])
    if table := report.tables.get("comparison"):
        print()
        print_table([list(table.columns), *table.formatted()])
    for check in report.checks:
        if not check.passed:
            print_lines(["", f"Check ({check.name}): {check.finding}"])
    print(f"\nReport: {output / 'report.html'}")
