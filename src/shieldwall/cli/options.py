"""Options that several commands share, and what reads them."""

import sys
import tomllib
import traceback
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from shieldwall.errors import InputError

EXISTS = validators.Path(exists=True)

DefenseFolder = Annotated[Path, Parameter(help="A folder that `build` wrote.", validator=EXISTS)]
Flag = Annotated[bool, Parameter(show_default=False)]
Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The folder to write.")]
Overwrite = Annotated[Flag, Parameter(help="Replace what is already there.")]
Json = Annotated[Flag, Parameter(help="Print one JSON object, and nothing else on stdout.")]
Device = Annotated[str | None, Parameter(help="cpu or cuda; by default the best present.")]
Strategy = Annotated[
    str | None,
    Parameter(help="How the members decide, in place of the defense's own way: see `shieldwall list strategies`."),
]
Eps = Annotated[
    str | None, Parameter(help="The attacker's budget, such as 0.3 or 8/255. By default the defense's own.")
]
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
        folder, name = (path.parent, _module_name(path)) if path.suffix == ".py" else (Path(), plugin)
        sys.path.insert(0, str(folder.resolve()))
        try:
            import_module(name)
        except Exception as error:
            raise InputError(f"Cannot import the plugin {plugin}{_line(error)}: {_cause(error)}") from None


def _module_name(file: Path) -> str:
    """Python would import another module of the same name in its place, or this one in the other's."""
    if not file.is_file():
        raise InputError(f"The plugin {file} does not exist.")
    name = file.stem
    imported = getattr(sys.modules.get(name), "__file__", None)
    if name in sys.stdlib_module_names or (imported and Path(imported).resolve() != file.resolve()):
        raise InputError(f"The plugin {file} has the name of another module. Rename it.")
    return name


def _line(error: Exception) -> str:
    """Where the plugin's own top level failed, if it got to run."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((f", line {each.lineno}" for each in frames if each.name == "<module>"), "")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def merged(config: Path | None, **options: Any) -> dict[str, Any]:
    """The settings in `config` and the options that the user set. Defaults live in one place: the library."""
    try:
        settings = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{config} is not valid TOML in UTF-8: {error}.") from None
    return settings | {name: value for name, value in options.items() if value is not None}
