import inspect
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import Json, Overwrite, Plugins, import_plugins
from shieldwall.cli.printing import print_json, print_lines, print_table
from shieldwall.errors import InputError
from shieldwall.files import require_free_file, write_atomically
from shieldwall.registry import summary

Kind = Literal["transforms", "attacks", "presets", "archs", "strategies"]

SHEET_COLUMNS, SHEET_SIDE = 10, 140


def list_(
    kind: Kind,
    /,
    *,
    image: Path | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """List what can be used by name.

    Parameters
    ----------
    kind
        What to list.
    image
        With `transforms`: an image to show under every transformation.
    output
        The PNG file for that contact sheet.
    """
    import_plugins(plugins)
    if image or output:
        if not (image and output and kind == "transforms" and output.suffix.lower() == ".png"):
            raise InputError("For a contact sheet, run: shieldwall list transforms --image PICTURE -o SHEET.png")
        require_free_file(output, overwrite)
        write_atomically(output, _sheet(image))
    rows = _rows(kind)
    if json:
        print_json({kind: rows})
    elif output:
        print(f"Wrote {output}.")
    elif "parameters" in rows[0]:
        _print_families(rows)
    else:
        print_table([list(rows[0]), *(list(row.values()) for row in rows)])


def _print_families(rows: list[dict[str, str]]) -> None:
    """Each name as it can be typed, and under a family what its names share. A table would be too wide to read."""
    for about, family in groupby(rows, _about):
        print_lines(f"{row['name']}({row['parameters']})".removesuffix("()") for row in family)
        print_lines(f"    {line}" for line in about if line)


def _about(row: dict[str, str]) -> list[str]:
    details = [f"Gradient: {row['gradient']}. Runs on the {row['runs on']}."] if "gradient" in row else []
    return [row["description"], *details]


def _rows(kind: Kind) -> list[dict[str, str]]:
    from shieldwall.building import PRESETS
    from shieldwall.defense import STRATEGIES
    from shieldwall.parameters import settable

    match kind:
        case "transforms":
            return [
                {
                    "name": name,
                    "description": each.description,
                    "parameters": _spelled(each.shown_parameters),
                    "gradient": each.gradient,
                    "runs on": "host" if each.on_host else "device",
                }
                for name, each in sw.transforms.TRANSFORMS.items()
            ]
        case "attacks":
            return [
                {"name": name, "description": summary(each), "parameters": _spelled(_own_settings(each))}
                for name, each in sw.attacks.ATTACKS.items()
            ]
        case "archs":
            return [
                {
                    "name": name,
                    "description": summary(each.function),
                    "parameters": _spelled(_defaults(settable(each.function, supplied=2))),
                }
                for name, each in sw.models.ARCHITECTURES.items()
            ]
        case "presets":
            described = {name: each.description for name, each in PRESETS.items()}
        case "strategies":
            described = {name: each.description for name, each in STRATEGIES.items()}
    return [{"name": name, "description": description} for name, description in described.items()]


def _own_settings(attack: "type[sw.attacks.Attack]") -> dict[str, Any]:
    """Those that no option of `shieldwall attack` sets."""
    fields = {key: each for key, each in attack.model_fields.items() if key not in ("eps", "norm", "seed")}
    return {key: "?" if each.is_required() else each.default for key, each in fields.items()}


def _defaults(arguments: list[inspect.Parameter]) -> dict[str, Any]:
    return {each.name: "?" if each.default is each.empty else each.default for each in arguments}


def _spelled(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in parameters.items())


def _sheet(image: Path) -> bytes:
    from shieldwall.report.sheets import contact_sheet

    x = sw.data.read_image(image, longest_side=SHEET_SIDE)[None]
    usable = [name for name, each in sw.transforms.TRANSFORMS.items() if "?" not in each.shown_parameters.values()]
    tiles = [
        (name, sw.transforms.get(name)(x, seed=0)[0].numpy())
        for name in sorted(usable, key=lambda name: (name != "identity", name))
    ]
    return contact_sheet(tiles, SHEET_COLUMNS)
