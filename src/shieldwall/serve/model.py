"""The defense being served: what it can be asked, and its replacement by a newer one."""

import copy
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from shieldwall.defense import Defense, load
from shieldwall.errors import InputError, unknown_name
from shieldwall.randomness import derive_seed, generator
from shieldwall.serve.settings import ServerSettings

Answers: TypeAlias = dict[str, np.ndarray[Any, Any]]


class Output(NamedTuple):
    datatype: str
    compute: Callable[[Defense, Tensor, int], Tensor]


OUTPUTS = {
    "label": Output("INT64", lambda defense, x, seed: defense.predict(x, seed=seed)),
    "flag": Output("BOOL", lambda defense, x, seed: defense.flag(x, seed)),
    "scores": Output("FP32", lambda defense, x, seed: defense(x, seed)),
}


@torch.no_grad()
def answer(defense: Defense, x: Tensor, outputs: Collection[str]) -> Answers:
    # One fresh seed for all outputs, so that a random defense's scores agree with its labels.
    seed = derive_seed(None)
    return {name: OUTPUTS[name].compute(defense, x, seed).numpy() for name in outputs}


class ServedModel:
    """A request reads `defense` once and keeps it, so a reload never changes one midway."""

    def __init__(self, source: Defense | str | Path, device: str | None, settings: ServerSettings) -> None:
        # Links are followed at each load, not here: pointing one at a new folder is a way to deploy.
        self._source = source if isinstance(source, Defense) else Path(source).absolute()
        self._device, self._settings = device, settings
        folder = "" if isinstance(self._source, Defense) else Path(os.path.normpath(self._source)).name
        self.name = settings.name or folder or "defense"
        self.reload()

    def reload(self) -> None:
        """Serve what the folder holds now. If that fails, the defense stays as it was."""
        defense = self._source if isinstance(self._source, Defense) else load(self._source.resolve(), self._device)
        if self._settings.strategy:
            defense = copy.copy(defense)  # A caller's own keeps its strategy.
            defense.strategy = self._settings.strategy
        # Members are compiled on first use, which no client should wait for.
        example = torch.rand(2, *defense.input_shape, generator=generator(0))
        defense.member_logits(example)
        answer(defense, example, self.outputs(defense))
        self.defense = defense

    def outputs(self, defense: Defense) -> dict[str, list[int]]:
        """The outputs on offer, each with its shape."""
        shapes = {"label": [-1]}
        if defense.detector is not None:
            shapes["flag"] = [-1]
        if self._settings.scores:
            shapes["scores"] = [-1, len(defense.classes)]
        return shapes

    def require_outputs(self, defense: Defense, names: Collection[str]) -> None:
        offered = self.outputs(defense)
        for name in names:
            if name in offered:
                continue
            if name == "scores":
                raise InputError("Scores are off, because they help an attacker. The operator can pass --scores.")
            if name == "flag":
                raise InputError("There is no flag, because this defense has no detector.")
            raise unknown_name("output", name[:100], offered)
