"""Options that several commands share."""

import sys
import tomllib
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from shieldwall.errors import InputError

Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The folder to write.")]
Overwrite = Annotated[bool, Parameter(help="Replace what is already there.", show_default=False)]
Json = Annotated[bool, Parameter(help="Print one JSON object, and nothing else on stdout.", show_default=False)]
Device = Annotated[str | None, Parameter(help="cpu or cuda; by default the best present.")]
Strategy = Annotated[str | None, Parameter(help="rd, mv, t2mv, avep, avel or rs.")]
Eps = Annotated[str | None, Parameter(help="The attacker's budget, such as 0.3 or 8/255.")]
Norm = Annotated[
    str | None, Parameter(help="The budget's norm: linf or l2. By default the defense's own, or else linf.")
]
Size = Annotated[str | None, Parameter(help="Stretch images to this size: 224, or 96x128 for height and width.")]
Cluster = Annotated[str | None, Parameter(help="Spread the work over Ray: local, or the HOST:PORT of a cluster.")]
Config = Annotated[Path | None, Parameter(help="A TOML file of settings. Options override it.")]
Plugins = Annotated[
    list[str] | None,
    Parameter(name="--plugin", help="A module or .py file that registers your own parts. May be repeated."),
]


def import_plugins(plugins: Iterable[str] | None) -> None:
    for plugin in plugins or ():
        path = Path(plugin)
        folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), plugin)
        sys.path.insert(0, str(folder.resolve()))
        try:
            import_module(name)
        except (ImportError, SyntaxError, TypeError) as error:
            raise InputError(f"Cannot import the plugin {plugin}: {error}.") from None


def merged(config: Path | None, **options: Any) -> dict[str, Any]:
    """The settings in `config` and the options that the user set. Defaults live in one place: the library."""
    try:
        settings = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{config} is not valid TOML in UTF-8: {error}.") from None
    return settings | {name: value for name, value in options.items() if value is not None}
