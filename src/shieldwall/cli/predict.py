from pathlib import Path
from typing import Any

import shieldwall as sw
from shieldwall.cli.options import DefenseFolder, Device, Flag, Json, Plugins, Strategy, import_plugins
from shieldwall.cli.printing import print_json, print_table


def predict(
    defense: DefenseFolder,
    inputs: list[Path],
    /,
    *,
    strategy: Strategy = None,
    agreement: Flag = False,
    detect: Flag = False,
    seed: int | None = None,
    device: Device = None,
    plugins: Plugins = None,
    json: Json = False,
) -> None:
    """Classify images.

    Parameters
    ----------
    inputs
        Image files, folders of them, or .npy and .npz files of samples.
    agreement
        Also give the share of all members that chose each label.
    detect
        Also show the detector's flag for suspicious inputs.
    seed
        Fixes the noise and the drawn members; by default they are fresh.
    """
    from shieldwall.data import input_batches
    from shieldwall.randomness import derive_seed

    import_plugins(plugins)
    loaded, rows = sw.load(defense, device), list[dict[str, Any]]()
    for names, x in input_batches(inputs, loaded.input_shape, loaded.settings.get("size")):
        key = derive_seed(seed, len(rows)) if rows else seed
        vote = loaded.vote(x, strategy, key) if agreement else None
        labels = vote.labels if vote else loaded.predict(x, strategy, key)
        columns: dict[str, list[Any]] = {"input": names, "label": labels.tolist()}
        columns["class"] = [None if label < 0 else loaded.classes[label] for label in columns["label"]]
        if vote:
            columns["agreement"] = [round(share, 4) for share in vote.agreement.tolist()]
        if detect:
            columns["flagged"] = loaded.flag(x, key).tolist()
        rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if json:
        print_json({"predictions": rows})
    else:
        print_table(_cells(row) for row in rows)


def _cells(row: dict[str, Any]) -> list[str]:
    cells = [row["input"], "(abstains)" if row["class"] is None else row["class"]]
    if "agreement" in row:
        cells.append(f"{row['agreement']:.0%} agree")
    if "flagged" in row:
        cells.append("suspicious" if row["flagged"] else "not flagged")
    return cells
