from pathlib import Path

import shieldwall as sw
from shieldwall.cli.options import (
    DefenseFolder,
    Device,
    Eps,
    Json,
    Norm,
    Output,
    Overwrite,
    Plugins,
    import_plugins,
    merged,
)
from shieldwall.cli.printing import print_json, print_table
from shieldwall.files import require_free_folder


def select(
    defense: DefenseFolder,
    data: Path,
    /,
    *,
    output: Output,
    max_members: int | None = None,
    max_latency: float | None = None,
    eps: Eps = None,
    norm: Norm = None,
    limit: int | None = None,
    seed: int | None = None,
    device: Device = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a smaller defense, with the members and the strategy that hold best.

    Parameters
    ----------
    data
        The data that it was built on. The build's validation samples are used, and never a test split.
    max_members
        Keep at most this many; 12 if there is no other limit.
    max_latency
        The most milliseconds for one sample, on this machine.
    limit
        Use this many validation samples; 400 by default.
    seed
        Fixes the attacks' randomness; 0 by default.
    """
    import_plugins(plugins)
    require_free_folder(output, overwrite)
    settings = merged(
        None, max_members=max_members, max_latency=max_latency, eps=eps, norm=norm, limit=limit, seed=seed
    )
    selection = sw.select(sw.load(defense, device), data, **settings)
    page, summary = selection.save(output, overwrite), selection.summary()
    if json:
        print_json(summary)
        return
    report = selection.confirmation
    print_table(
        [
            ["members", ", ".join(summary["members"])],
            ["strategy", summary["strategy"]],
            ["latency", f"{selection.latency:.1f} ms"],
            ["clean", report.clean],
            [f"shortened attack at {report.budget}", report.worst_case],
            ["report", page],
        ]
    )
