"""The registry of architectures, and the record from which a stored model is rebuilt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, overload

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from shieldwall.errors import InputError
from shieldwall.models.training import LEARNING_RATE, Loss, Training
from shieldwall.notation import parse_call
from shieldwall.parameters import check_parameters
from shieldwall.randomness import isolated_randomness
from shieldwall.registry import Registry
from shieldwall.settings import Settings

F = TypeVar("F", bound=Callable[..., nn.Module])


@dataclass(frozen=True)
class Architecture:
    function: Callable[..., nn.Module]
    training: Training
    """How it is trained, where the user does not say."""
    loss: Loss | None
    static: bool

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate or LEARNING_RATE


ARCHITECTURES: Registry[Architecture] = Registry(
    "architecture", "If it is your own, import its module or pass --plugin MODULE."
)


@overload
def register(function: F, /) -> F: ...
@overload
def register(
    *, name: str | None = None, loss: Loss | None = None, static: bool = False, **training: Any
) -> Callable[[F], F]: ...
def register(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    loss: Loss | None = None,
    static: bool = False,
    **training: Any,
) -> F | Callable[[F], F]:
    """Make `function(input_shape, classes, **parameters)`, which returns a module, usable by name.

    `training` holds its own defaults for the settings of `Training`, such as `learning_rate`. A `static` module
    runs the same operations on every batch, in any memory layout, which lets a GPU replay them.
    """

    def decorate(function: F) -> F:
        ARCHITECTURES.add(name or function.__name__, Architecture(function, Training(**training), loss, static))
        return function

    return decorate(function) if function else decorate


class Blueprint(Settings):
    """All that is needed to make a model again, apart from its weights."""

    name: str
    parameters: dict[str, Any]
    input_shape: tuple[PositiveInt, ...]
    classes: PositiveInt

    @classmethod
    def of(cls, text: str, input_shape: Sequence[int], classes: int) -> Self:
        """From a name, or from text such as `compact(width=32)`."""
        name, given = parse_call(text)
        return cls(name=name, parameters=_resolve(name, given), input_shape=input_shape, classes=classes)

    def create(self, seed: int = 0) -> nn.Module:
        parameters = _resolve(self.name, self.parameters)
        with isolated_randomness(seed, torch.device("cpu")), torch.inference_mode(False):
            model = ARCHITECTURES[self.name].function(self.input_shape, self.classes, **parameters)
            if not isinstance(model, nn.Module):
                raise InputError(f"The architecture {self.name} must give a torch module, not {type(model).__name__}.")
            if any(map(is_lazy, model.parameters())):
                # Lazy layers get their weights from the first call.
                model.eval()(torch.zeros(2, *self.input_shape))
                model.train()
        return model

    def check(self, model: nn.Module, device: torch.device) -> None:
        """Refuse a `model` that cannot be trained to give one logit a class. It is left on `device`, in eval mode."""
        title, wanted = f"The architecture {self.name}", (2, self.classes)
        if not any(each.requires_grad for each in model.parameters()):
            raise InputError(f"{title} has no weights to train. Leave its last layer unfrozen.")
        try:
            with torch.no_grad(), isolated_randomness(0, device):
                output = model.to(device).eval()(torch.rand(2, *self.input_shape, device=device))
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{title} failed on samples of shape {self.input_shape}: {str(error).rstrip('.')}. "
                "Make it follow its input_shape, or give --size."
            ) from error
        if not isinstance(output, Tensor) or output.shape != wanted:
            got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"{title} must give one logit a class: for 2 samples, shape {wanted}, not {got}.")


def create(text: str, input_shape: Sequence[int], classes: int, seed: int = 0) -> nn.Module:
    """An untrained model that maps samples of `input_shape` to `classes` logits."""
    return Blueprint.of(text, input_shape, classes).create(seed)


def _resolve(name: str, given: dict[str, Any]) -> dict[str, Any]:
    return check_parameters(name, ARCHITECTURES[name].function, given, supplied=2)
