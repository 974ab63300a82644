"""Opening what `evaluate` and `attack` are pointed at."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import EXISTS
from shieldwall.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from shieldwall.data import Dataset

Target = Annotated[
    Path, Parameter(help="A stored defense, or a .safetensors file of weights for --arch.", validator=EXISTS)
]
Data = Annotated[Path, Parameter(help="The data, in any form that `build` takes. Its test split is used.")]
Arch = Annotated[str | None, Parameter(help="The architecture of a TARGET that is a file of weights.")]
MemberName = Annotated[str | None, Parameter(name="--member", help="Aim at one member alone, or at `undefended`.")]


def open_target(
    target: Path,
    data: Path,
    arch: str | None,
    member: str | None,
    strategy: str | None,
    device: str | None,
    size: str | None,
) -> tuple["nn.Module", "Dataset"]:
    from shieldwall.data.shaping import parse_size
    from shieldwall.evaluation.samples import evaluation_samples
    from shieldwall.evaluation.weights import open_weights
    from shieldwall.tensors import choose_device

    if target.is_file():
        if not arch:
            raise InputError(f"{target} is a file. Name a defense's folder, or give a file of weights its --arch.")
        if member or strategy:
            raise InputError(f"--member and --strategy are for a defense, and {target} is a file.")
        model, dataset = open_weights(target, arch, sw.data.load(data, "test", size=size))
        return model.to(choose_device(device)), dataset
    if arch:
        raise InputError(f"--arch is for a file of weights, and {target} is not one.")
    defense = sw.load(target, device)
    if member == "undefended" and defense.undefended:
        defense = sw.Defense(
            [defense.undefended], defense.input_shape, defense.classes, "avel", settings=defense.settings
        )
    elif member:
        defense = defense.subset([member])
    defense.strategy = strategy or defense.strategy
    if size is None:
        return defense, evaluation_samples(defense, data, None)
    if parse_size(size) != defense.input_shape[1:]:
        raise InputError(f"{target} takes inputs of shape {defense.input_shape}, not of size {size}. Leave out --size.")
    return defense, evaluation_samples(defense, sw.data.load(data, "test", size, shape=defense.input_shape), None)
