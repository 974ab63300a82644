"""Opening what `evaluate` and `attack` are pointed at."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from shieldwall.data import Dataset

Target = Annotated[Path, Parameter(help="A stored defense, or a .safetensors file of weights for --arch.")]
Data = Annotated[Path, Parameter(help="A folder of IDX files, or an .npz file. Its test split is used.")]
Arch = Annotated[str | None, Parameter(help="The architecture of a TARGET that is a file of weights.")]
MemberName = Annotated[str | None, Parameter(name="--member", help="Aim at one member alone, or at `undefended`.")]


def open_target(
    target: Path, data: Path, arch: str | None, member: str | None, strategy: str | None, device: str | None
) -> tuple["nn.Module", "Dataset"]:
    from shieldwall.evaluation.samples import evaluation_samples
    from shieldwall.models import load_weights
    from shieldwall.tensors import choose_device

    if target.is_file():
        if not arch or member or strategy:
            raise InputError(f"{target} is a file, so it needs --arch, and takes no --member or --strategy.")
        dataset = sw.data.load(data, "test")
        model = sw.models.create(arch, dataset.input_shape, len(dataset.classes))
        return load_weights(model, target).to(choose_device(device)), dataset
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
    return defense, evaluation_samples(defense, data, None)
