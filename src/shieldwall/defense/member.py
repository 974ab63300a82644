"""A weak defense: a transformation, and a classifier trained on its output."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shieldwall.acceleration import accelerate
from shieldwall.acceleration.precision import full_precision
from shieldwall.defense.seen import Seen
from shieldwall.models import Blueprint
from shieldwall.tensors import ArrayLike, as_tensor, device_of
from shieldwall.transforms import Transform, compose


class Member(nn.Module):
    def __init__(
        self,
        transform: Transform | str,
        model: nn.Module,
        *,
        name: str | None = None,
        blueprint: Blueprint | None = None,
        validation_accuracy: float | None = None,
        cost: float | None = None,
    ) -> None:
        """`blueprint` says how to make `model` again, and is needed to save it. `cost` is seconds a sample."""
        super().__init__()
        self.transform = compose(transform)
        self.model = model
        self.name = name or repr(self.transform)
        self.blueprint = blueprint
        self.validation_accuracy = validation_accuracy
        self.cost = cost
        self.classes: tuple[str, ...] = ()
        """What its logits stand for, if `train_member` made it."""
        self.seen: Seen = {}
        self._twin: _Twin | None = None

    def __repr__(self) -> str:
        return f"Member({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_twin": None}

    @property
    def is_random(self) -> bool:
        return self.transform.random

    @property
    def device(self) -> torch.device:
        return device_of(self.model, torch.device("cpu"))

    def forward(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        """This member's logits for untransformed inputs."""
        x = as_tensor(x, "inputs")
        return self.classify(self.transform(x.to(device_of(self.model, x.device)), seed)).to(x.device)

    def predict(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        with torch.no_grad():
            return self(x, seed).argmax(1)

    def classify(self, transformed: Tensor) -> Tensor:
        """What `model` gives in eval mode, from an accelerated twin."""
        model = self.model
        if self._twin is None or not self._twin.mirrors(model):
            self._twin = _Twin(model, transformed)
        with full_precision(transformed.device):
            return self._twin.run(transformed)

    def measure_cost(self, x: Tensor) -> float:
        """Seconds a sample, which decides how early `predict` consults this member."""
        self.predict(x).cpu()
        start = time.perf_counter()
        self.predict(x).cpu()
        return (time.perf_counter() - start) / len(x)


class _Twin:
    """An accelerated copy that knows when the original's layers were replaced, or its weights changed or moved."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self._model = model
        self._slots = [
            (table, key)
            for part in model.modules()
            for table in (part._parameters, part._buffers)
            for key, tensor in table.items()
            if tensor is not None and not tensor.is_inference()
        ]
        self._children = [(part._modules, dict(part._modules)) for part in model.modules() if part._modules]
        self._state = self._current_state()
        with torch.inference_mode(False), torch.no_grad():
            self.run: Callable[[Tensor], Tensor] = accelerate(model, example[:2].detach().clone())

    def mirrors(self, model: nn.Module) -> bool:
        same_layers = model is self._model and all(now == then for now, then in self._children)
        return same_layers and self._state == self._current_state()

    def _current_state(self) -> list[tuple[int, int]]:
        tensors: list[Any] = [table[key] for table, key in self._slots]
        return [(tensor._version, tensor.data_ptr()) for tensor in tensors]
