"""Undoes the commonest ways in which a model hides its gradients, without changing its answers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

ROUNDINGS = {"round", "floor", "ceil", "trunc", "round_", "floor_", "ceil_", "trunc_"}
FLOOR_DIVISIONS = {"__floordiv__", "floor_divide"}
CONVERSIONS = {"byte", "short", "int", "long", "float", "to", "type", "type_as", "div", "true_divide"}
SQUASHES = {"softmax", "sigmoid"}


class Unmasking(TorchFunctionMode):
    """Watches one call of a model, and lists in `remedies` what it had to undo."""

    def __init__(self) -> None:
        super().__init__()
        self.remedies: list[str] = []
        self._squashes: list[tuple[str, Tensor, Tensor]] = []
        self._integers: list[tuple[Tensor, Tensor]] = []

    def logits(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with self:
            output = model(x)
        for name, logits, squashed in self._squashes:
            if squashed.numel() == output.numel() and squashed.data_ptr() == output.data_ptr():
                self.remedies.append(f"The model ends in a {name}, so the logits before it were attacked.")
                return logits.reshape(output.shape)
        return output

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        source = args[0] if args else None
        if not isinstance(source, Tensor):
            return func(*args, **kwargs)
        if source.requires_grad and name in ROUNDINGS:
            rounded = self._bridge(getattr(source.detach(), name.rstrip("_"))(*args[1:], **kwargs), source)
            return source.copy_(rounded) if name.endswith("_") else rounded
        if source.requires_grad and (name in FLOOR_DIVISIONS or kwargs.get("rounding_mode")):
            return self._bridge(func(source.detach(), *args[1:], **kwargs).detach(), source / args[1])
        result = func(*args, **kwargs)
        if name in SQUASHES:
            self._squashes.append((name, source, result))
        elif name in CONVERSIONS and isinstance(result, Tensor):
            if source.requires_grad and not result.is_floating_point():
                self._integers.append((result, source))
            # Integers may be indices, so the gradient is joined only when they become floats again.
            for integers, origin in self._integers:
                if source is integers and result.is_floating_point():
                    return func(self._bridge(integers.to(origin.dtype), origin), *args[1:], **kwargs)
        return result

    def _bridge(self, rounded: Tensor, source: Tensor) -> Tensor:
        self.remedies.append("The model rounds, so gradients were passed straight through the rounding.")
        return rounded + (source - source.detach())


def are_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all())
