"""Options that several commands share."""

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from shieldwall.errors import InputError

Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The folder to write.")]
Overwrite = Annotated[bool, Parameter(help="Replace what is already there.", show_default=False)]
Json = Annotated[
    bool, Parameter(help="Print one JSON object, and nothing else on stdout.", show_default=False)
]
Device = Annotated[str | None, Parameter(help="cpu or cuda; by default the best present.")]
Strategy = Annotated[str | None, Parameter(help="rd, mv, t2mv, avep or avel.")]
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


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that defaults live in one place: the library."""
    return {name: value for name, value in options.items() if value is not None}
