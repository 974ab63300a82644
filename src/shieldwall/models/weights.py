"""Weights as safetensors, which hold no code."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from shieldwall.errors import InputError


def weights_bytes(model: nn.Module) -> bytes:
    # safetensors refuses channels-last tensors, and ones that share memory.
    state = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in model.state_dict().items()}
    return safetensors.torch.save(state)


def load_weights(model: nn.Module, path: Path) -> nn.Module:
    """`model` with the weights in `path`, in eval mode."""
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Download or save it again.") from None
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the architecture: {' '.join(str(error).split())[:400]}") from None
    return model.eval()
