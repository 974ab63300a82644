"""Weights as safetensors, which hold no code."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from shieldwall.errors import InputError


def weights_bytes(model: nn.Module) -> bytes:
    # safetensors refuses channels-last tensors, and ones that share memory.
    state = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in model.state_dict().items()}
    return safetensors.torch.save(state)


def load_weights(model: nn.Module, path: Path) -> nn.Module:
    """`model` with the weights in `path`, in eval mode."""
    return Weights(path).load_into(model)


class Weights:
    """A file's tensors. They may be those of a whole model, or of the network that it wraps."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file. Give a .safetensors file of weights.")
        try:
            self.tensors = safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{path} is not a whole safetensors file ({error}). Download it again, or save the model's "
                "state_dict() with safetensors.torch.save_file."
            ) from None

    def load_into(self, model: nn.Module, any_head: bool = False) -> nn.Module:
        """`model` with these weights, in eval mode. With `any_head`, a last layer that they lack stays as it is."""
        network, tensors = self._network(model), self.tensors
        head = _head(network)
        if any_head and any(key not in tensors or tensors[key].shape != value.shape for key, value in head.items()):
            tensors = tensors | head
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            problem = " ".join(str(error).split())[:400]
            raise InputError(f"{self.path} does not fit the architecture: {problem}") from None
        return model.eval()

    def head_ratio(self, model: nn.Module) -> float:
        """How many times as many outputs the file's last layer has as that of `model`."""
        sizes = (len(self.tensors.get(key, own)) / len(own) for key, own in _head(self._network(model)).items())
        return next(sizes, 1.0)

    def _network(self, model: nn.Module) -> nn.Module:
        """Of the modules that hold all the parameters, the one whose names match the file's best."""
        count = len(list(model.parameters()))
        whole = [model]
        for module in whole:
            whole += [child for child in module.children() if len(list(child.parameters())) == count]
        return max(whole, key=lambda module: len(module.state_dict().keys() & self.tensors.keys()))


def _head(network: nn.Module) -> dict[str, Tensor]:
    """The parameters of the last linear layer or convolution."""
    kinds = nn.Linear | nn.Conv1d | nn.Conv2d
    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, kinds)]
    return {key: value.detach() for name, layer in layers[-1:] for key, value in layer.named_parameters(name)}
