import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import EXISTS, Json
from shieldwall.cli.printing import print_json, print_table
from shieldwall.cli.privacy import print_guard
from shieldwall.manifests import read_manifest

if TYPE_CHECKING:
    from shieldwall.defense.manifest import Manifest, MemberEntry

Stored = Annotated[Path, Parameter(help="A folder that `build` or `privacy fit` wrote.", validator=EXISTS)]

SHOWN_CLASSES = 12
# These have rows of their own, or are records that only `--json` has room for.
UNLISTED = {"eps", "norm", "size", "strategy", "detector", "false_alarm", "data", "labels", "held_out", "findings"}


def info(folder: Stored, /, *, json: Json = False) -> None:
    """Describe a stored defense or guard, and verify its checksums."""
    path = folder / "manifest.json"
    # Each kind's own reader judges the version.
    if path.is_file() and read_manifest(path, newest_version=sys.maxsize).get("kind") == "guard":
        _describe_guard(folder, json)
    else:
        _describe_defense(folder, json)


def _describe_guard(folder: Path, json: bool) -> None:
    guard = sw.privacy.load(folder)
    if json:
        print_json(guard.description.model_dump(mode="json"))
    else:
        print_guard(guard)


def _describe_defense(path: Path, json: bool) -> None:
    from shieldwall.defense.storage import Folder

    folder = Folder(path)
    manifest = folder.read_manifest()
    entries = [entry for entry in (manifest.undefended, *manifest.members) if entry]
    for entry in entries:
        folder.require_intact(entry)
    if json:
        print_json(manifest.model_dump(mode="json"))
        return
    size = sum((path / entry.weights).stat().st_size for entry in entries)
    stored = f"format version {manifest.format_version}, {size / 1e6:.1f} MB, checksums verified"
    print_table([*_facts(manifest).items(), ("stored", stored)])
    print()
    print_table([["member", "network", "validation accuracy", "ms a sample"], *map(_cells, entries)])


def _facts(manifest: "Manifest") -> dict[str, object]:
    from shieldwall.records import describe_budget

    classes, detector, settings = manifest.classes, manifest.detector, manifest.settings
    unlisted = UNLISTED if settings.get("preset") == "smoothing" else UNLISTED | {"sigma"}
    listed = [f"{key}={value}" for key, value in settings.items() if key not in unlisted and value not in (None, [])]
    return {
        "members": len(manifest.members),
        "strategy": manifest.strategy,
        "budget": describe_budget(settings["eps"], settings["norm"]) if settings.get("eps") else "none",
        "detector": f"{detector.kind}, {detector.false_alarm:.1%} false alarms" if detector else "none",
        "input": " x ".join(map(str, manifest.input_shape)),
        "classes": f"{len(classes)}: {', '.join(classes[:SHOWN_CLASSES])}{', ...' * (len(classes) > SHOWN_CLASSES)}",
        "built with": ", ".join(listed) or "-",
    }


def _cells(entry: "MemberEntry") -> list[str]:
    accuracy = "-" if entry.validation_accuracy is None else f"{entry.validation_accuracy:.2%}"
    return [entry.name, entry.model.name, accuracy, "-" if entry.cost is None else f"{entry.cost * 1e3:.3f}"]
