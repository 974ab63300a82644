from pathlib import Path
from typing import Any

import shieldwall as sw
from shieldwall.cli.options import Device, Json, Plugins, Strategy, import_plugins
from shieldwall.cli.printing import print_json, print_table


def predict(
    defense: Path,
    inputs: list[Path],
    /,
    *,
    strategy: Strategy = None,
    agreement: bool = False,
    seed: int | None = None,
    device: Device = None,
    plugins: Plugins = None,
    json: Json = False,
) -> None:
    """Classify images.

    Parameters
    ----------
    defense
        A folder that `build` wrote.
    inputs
        Image files, folders of them, or .npz files of images.
    agreement
        Also give the share of all members that chose each label.
    seed
        Fixes the noise and the drawn members; by default they are fresh.
    """
    from shieldwall.data import read_inputs

    import_plugins(plugins)
    loaded = sw.load(defense, device)
    names, x = read_inputs(inputs, loaded.input_shape)
    vote = loaded.vote(x, strategy, seed) if agreement else None
    labels = vote.labels if vote else loaded.predict(x, strategy, seed)
    rows: list[dict[str, Any]] = [
        {"input": name, "label": label, "class": loaded.classes[label]}
        for name, label in zip(names, labels.tolist(), strict=True)
    ]
    for row, share in zip(rows, vote.agreement.tolist() if vote else [], strict=False):
        row["agreement"] = round(share, 4)
    if json:
        print_json({"predictions": rows})
    else:
        print_table(
            [row["input"], row["class"], f"{row['agreement']:.0%} agree" if vote else ""] for row in rows
        )
