"""Keeps the latest twin, for a caller who brings the same model with each batch."""

from itertools import chain
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from shieldwall.acceleration import accelerate, has_hooks, same_scores

PLAIN = {bool, int, float, str, type(None)}

_latest: WeakKeyDictionary[nn.Module, tuple[list[object], nn.Module]] = WeakKeyDictionary()


def twin_of(model: nn.Module, example: Tensor, scores: Tensor) -> nn.Module:
    """As `accelerate`. `scores` are the model's for `example`, and an earlier twin must give them too."""
    # A GPU's memory is too scarce to hold on to.
    if not example.is_cpu or has_hooks(model) or type(model).__hash__ is None:
        return accelerate(model, example)
    state = [example.shape[1:], *_state(model)]
    earlier, twin = _latest.get(model, (None, None))
    if twin is None or earlier != state or not same_scores(scores, twin(example.clone())):
        _latest.clear()
        twin = accelerate(model, example)
        _latest[model] = state, twin
    return twin


def _state(model: nn.Module) -> list[object]:
    """Its layers, their settings, and a checksum of each tensor: a change through `.data` leaves no other trace."""
    state: list[object] = []
    for part in model.modules():
        state.append(type(part))
        for name, value in chain(vars(part).items(), part._parameters.items(), part._buffers.items()):
            if type(value) in PLAIN and name != "training":
                state.append((name, value))
            elif isinstance(value, Tensor) and value.layout == torch.strided:
                bits = value.detach().view(torch.int32) if value.dtype == torch.float32 else value.detach()
                state.append((name, value.shape, bits.sum().item()))
    return state
