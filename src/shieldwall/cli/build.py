import time
import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import Device, Json, Output, Overwrite, Plugins, Strategy, given, import_plugins
from shieldwall.cli.printing import print_json
from shieldwall.errors import InputError


def build(
    data: Path,
    /,
    *,
    output: Output,
    preset: str | None = None,
    transforms: Annotated[list[str] | None, Parameter(name="--transform")] = None,
    arch: str | None = None,
    strategy: Strategy = None,
    epochs: int | None = None,
    validation: float | None = None,
    limit: int | None = None,
    seed: int | None = None,
    config: Path | None = None,
    device: Device = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train a defense. Repeat the command to resume an interrupted build.

    Parameters
    ----------
    data
        A folder of IDX files, or an .npz file. Its training split is used.
    preset
        A pool of members: see `shieldwall list presets`.
    transforms
        Add a member, such as `rotate(degrees=30)+filter_median`. May be repeated.
    arch
        The members' network, `compact` by default: see `shieldwall list archs`.
    epochs
        By default 2, or more for small data.
    validation
        The share kept from training, 0.1 by default. The paper's is 0.2.
    limit
        Use at most this many samples.
    seed
        Fixes the validation split and the weights; 0 by default.
    config
        A TOML file of settings. Options override it.
    """
    from shieldwall.building import BuildSettings

    import_plugins(plugins)
    options = given(
        preset=preset,
        transforms=transforms,
        arch=arch,
        strategy=strategy,
        epochs=epochs,
        validation=validation,
        limit=limit,
        seed=seed,
    )
    settings = BuildSettings(**(_read_config(config) if config else {}) | options)
    start = time.perf_counter()
    defense = sw.build(data, output=output, overwrite=overwrite, device=device, **settings.model_dump())
    seconds = time.perf_counter() - start
    if json:
        print_json({"defense": str(output), "members": len(defense.members), "seconds": round(seconds, 1)})
    else:
        print(f"Saved {len(defense.members)} members to {output} in {seconds:.0f} s.")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
