import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import (
    Cluster,
    Config,
    Device,
    Flag,
    Json,
    Output,
    Overwrite,
    Plugins,
    Size,
    import_plugins,
    merged,
)
from shieldwall.cli.printing import print_json


def build(
    data: Path,
    /,
    *,
    output: Output,
    eps: str | None = None,
    norm: str | None = None,
    time_budget: float | None = None,
    preset: str | None = None,
    transforms: Annotated[list[str] | None, Parameter(name="--transform")] = None,
    arch: str | None = None,
    init: Path | None = None,
    size: Size = None,
    signals: Flag = False,
    strategy: str | None = None,
    epochs: float | None = None,
    validation: float | None = None,
    sigma: float | None = None,
    detector: str | None = None,
    false_alarm: float | None = None,
    limit: int | None = None,
    seed: int | None = None,
    config: Config = None,
    device: Device = None,
    cluster: Cluster = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train a defense. Repeat the command to resume an interrupted build.

    Parameters
    ----------
    data
        Photos in a folder for each class; Parquet, IDX, CIFAR binary, .npy or .npz files; or mnist, fashion-mnist,
        cifar10 or cifar100. Its training split is used.
    eps
        The attacker's budget to withstand, such as 0.3 or 8/255. Hardening takes 8/255 by default, or 0.5 in l2.
    norm
        The budget's norm: linf (the default) or l2.
    strategy
        How the members decide; avel if hardened, or else mv: see `shieldwall list strategies`.
    time_budget
        The most minutes that hardening may take, 25 by default. More buys robustness.
    sigma
        The standard deviation of the smoothing preset's noise, 0.25 by default.
    detector
        disagreement (the default), squeezing (the default for one member) or none.
    false_alarm
        The share of clean inputs that the detector may flag, 0.05 by default.
    preset
        `hardened` by default: see `shieldwall list presets`.
    transforms
        A member's transformation, such as `rotate(degrees=30)+filter_median`. Repeat it for each member. Without
        --preset they are the whole ensemble, and are hardened only if there is an --eps.
    arch
        The members' network, by default one that suits the data: see `shieldwall list archs`.
    init
        A .safetensors file of weights for --arch, from which each member is fine-tuned.
    signals
        Take N x C x L arrays as they are, not as gray images.
    epochs
        By default set from the data's size, and for hardening from the time budget.
    validation
        The share kept from training, 0.1 by default. The paper's is 0.2.
    limit
        Use at most this many samples.
    seed
        Fixes the validation split and the weights; 0 by default.
    """
    from shieldwall.building import BuildSettings

    import_plugins(plugins)
    options = merged(
        config,
        eps=eps,
        norm=norm,
        time_budget=time_budget,
        sigma=sigma,
        detector=detector,
        false_alarm=false_alarm,
        preset=preset,
        transforms=transforms,
        arch=arch,
        init=init and str(init),
        size=size,
        signals=signals or None,
        strategy=strategy,
        epochs=epochs,
        validation=validation,
        limit=limit,
        seed=seed,
    )
    reading = {key: options.pop(key) for key in ("size", "signals") if key in options}
    # Checked here, so that a --config file cannot set the other arguments of `sw.build`.
    settings = BuildSettings(**options).model_dump(exclude_unset=True)
    start = time.perf_counter()
    defense = sw.build(data, output=output, overwrite=overwrite, device=device, cluster=cluster, **reading, **settings)
    seconds, count = time.perf_counter() - start, len(defense.members)
    if json:
        print_json({"defense": str(output), "members": count, "seconds": round(seconds, 1)})
    else:
        print(f"Saved {output}, with {count} member{'s' * (count > 1)}, in {seconds:.0f} s.")
        print("Only `shieldwall evaluate` shows how robust it is.")
