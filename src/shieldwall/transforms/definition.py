"""What a transformation's name stands for, and how one is registered."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, overload

from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.parameters import check_parameters, settable
from shieldwall.registry import Registry, summary

F = TypeVar("F", bound=Callable[..., Any])
Fit = Callable[[Iterable[Tensor]], dict[str, Any]]


def straight_through(x: Tensor, **_: Any) -> Tensor:
    """the identity"""
    return x


@dataclass(frozen=True)
class Definition:
    """A function of a batch, with the parameters that its name implies.

    `surrogate` takes the same arguments as a torch function and supplies the gradient.
    `on_host` functions take and return NumPy arrays. `fit` derives parameters from training batches.
    `channels` lists what an image may have: any number if empty, and None if inputs need not be images.
    """

    name: str
    function: Callable[..., Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    surrogate: Callable[..., Tensor] | None = None
    on_host: bool = False
    fit: Fit | None = None
    channels: tuple[int, ...] | None = ()

    @cached_property
    def random(self) -> bool:
        return "seed" in inspect.signature(self.function).parameters

    @cached_property
    def family(self) -> str:
        """The first name that was registered for this function."""
        return next(name for name, other in TRANSFORMS.items() if other.function is self.function)

    @property
    def description(self) -> str:
        return summary(self.function)

    @property
    def gradient(self) -> str:
        return "true" if self.surrogate is None else summary(self.surrogate) or "a surrogate"

    @property
    def shown_parameters(self) -> dict[str, Any]:
        """Each parameter's default, or "?" if it has none."""
        return {
            each.name: self.defaults.get(each.name, "?" if each.default is each.empty else each.default)
            for each in settable(self.function, supplied=1)
        }

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter, checked."""
        return check_parameters(self.name, self.function, {**self.defaults, **given}, supplied=1)


TRANSFORMS: Registry[Definition] = Registry(
    "transformation", "See `shieldwall list transforms`. If it is your own, import its module or pass --plugin MODULE."
)


def define(names: Mapping[str, Mapping[str, Any]], **traits: Any) -> Callable[[F], F]:
    """Register a built-in function under several names, each with its own parameters."""

    def decorate(function: F) -> F:
        for name, defaults in names.items():
            TRANSFORMS.add(name, Definition(name, function, defaults, **traits))
        return function

    return decorate


@overload
def register(function: F, /) -> F: ...
@overload
def register(
    *,
    name: str | None = None,
    surrogate: Callable[..., Tensor] | None = None,
    on_host: bool = False,
    fit: Fit | None = None,
) -> Callable[[F], F]: ...
def register(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    surrogate: Callable[..., Tensor] | None = None,
    on_host: bool = False,
    fit: Fit | None = None,
) -> F | Callable[[F], F]:
    """Make `function(x, **parameters)` usable by name. It maps a float batch in [0, 1] to another.

    A function with a `seed` argument is random, and must draw its noise from that integer.
    An `on_host` function works on NumPy arrays; its surrogate is the identity unless one is given.
    """

    def decorate(function: F) -> F:
        chosen = name or function.__name__
        if not chosen.isidentifier():
            raise InputError(f"A transformation's name must be a Python identifier, unlike {chosen!r}.")

        @wraps(function)
        def on_a_copy(x: Any, **parameters: Any) -> Any:
            # Members share their input, so a function that works in place must not reach it.
            if on_host:
                return function(x.copy(), **parameters)
            if not isinstance(result := function(x.clone(), **parameters), Tensor):
                raise InputError(
                    f"{chosen} must return a tensor, not {type(result).__name__}. "
                    "Register a NumPy function with on_host=True."
                )
            return result.to(x.dtype)

        backward = surrogate or (straight_through if on_host else None)
        define({chosen: {}}, surrogate=backward, on_host=on_host, fit=fit, channels=None)(on_a_copy)
        return function

    return decorate(function) if function else decorate
