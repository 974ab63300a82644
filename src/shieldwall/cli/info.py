from pathlib import Path

import shieldwall as sw
from shieldwall.cli.options import Json
from shieldwall.cli.printing import percent, print_json, print_table
from shieldwall.cli.privacy import print_guard

SHOWN_CLASSES = 12


def info(defense: Path, /, *, json: Json = False) -> None:
    """Describe a stored defense or guard, and verify its checksums.

    Parameters
    ----------
    defense
        A folder that `build` or `privacy fit` wrote.
    """
    if any(defense.glob("tables-*.safetensors")):
        guard = sw.privacy.load(defense)
        print_json(guard.description.model_dump(mode="json")) if json else print_guard(guard)
    else:
        _describe_defense(defense, json)


def _describe_defense(defense: Path, json: bool) -> None:
    from shieldwall.defense.storage import Folder

    folder = Folder(defense)
    manifest = folder.read_manifest()
    entries = [entry for entry in (manifest.undefended, *manifest.members) if entry]
    for entry in entries:
        folder.require_intact(entry)
    if json:
        print_json(manifest.model_dump(mode="json"))
        return
    classes, detector = manifest.classes, manifest.detector
    size = sum((defense / entry.weights).stat().st_size for entry in entries)
    settings = (
        f"{key}={value}"
        for key, value in manifest.settings.items()
        if key not in ("data", "labels", "held_out", "findings") and value not in (None, [])
    )
    print_table(
        [
            ["members", len(manifest.members)],
            ["strategy", manifest.strategy],
            ["detector", f"{detector.kind}, {detector.false_alarm:.1%} false alarms" if detector else "none"],
            ["input", " x ".join(map(str, manifest.input_shape))],
            [
                "classes",
                f"{len(classes)}: {', '.join(classes[:SHOWN_CLASSES])}{', ...' * (len(classes) > SHOWN_CLASSES)}",
            ],
            ["stored", f"format version {manifest.format_version}, {size / 1e6:.1f} MB, checksums verified"],
            ["built with", ", ".join(settings)],
        ]
    )
    print()
    print_table(
        [
            ["member", "network", "validation", "us a sample"],
            *(
                [entry.name, entry.model.name, percent(entry.validation_accuracy), f"{(entry.cost or 0) * 1e6:.0f}"]
                for entry in entries
            ),
        ]
    )
