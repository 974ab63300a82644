from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import Json, Overwrite, Plugins, import_plugins
from shieldwall.cli.printing import print_json, print_table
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
    else:
        print_table([list(rows[0]), *(list(row.values()) for row in rows)])


def _rows(kind: Kind) -> list[dict[str, str]]:
    from shieldwall.building import PRESETS
    from shieldwall.defense import STRATEGIES

    match kind:
        case "transforms":
            return [
                {
                    "name": name,
                    "description": each.description,
                    "parameters": ", ".join(f"{key}={value}" for key, value in each.shown_parameters.items()),
                    "gradient": each.gradient,
                    "runs on": "host" if each.on_host else "device",
                }
                for name, each in sw.transforms.TRANSFORMS.items()
            ]
        case "attacks":
            described = {name: summary(each) for name, each in sw.attacks.ATTACKS.items()}
        case "archs":
            described = {name: summary(each.function) for name, each in sw.models.ARCHITECTURES.items()}
        case "presets":
            described = {name: each.description for name, each in PRESETS.items()}
        case "strategies":
            described = {name: each.description for name, each in STRATEGIES.items()}
    return [{"name": name, "description": description} for name, description in described.items()]


def _sheet(image: Path) -> bytes:
    from shieldwall.report.sheets import contact_sheet

    x = sw.data.read_image(image, longest_side=SHEET_SIDE)[None]
    usable = [name for name, each in sw.transforms.TRANSFORMS.items() if "?" not in each.shown_parameters.values()]
    tiles = [
        (name, sw.transforms.get(name)(x, seed=0)[0].numpy())
        for name in sorted(usable, key=lambda name: (name != "identity", name))
    ]
    return contact_sheet(tiles, SHEET_COLUMNS)
