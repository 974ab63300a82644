"""A network for inputs of any shape."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from shieldwall.models.architecture import register
from shieldwall.models.layers import Shape


@register(learning_rate=5e-3, static=True)
def mlp(input_shape: Shape, classes: int, width: Annotated[int, Field(ge=1, le=4096)] = 256) -> nn.Module:
    """Two hidden dense layers, for inputs that are not images."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, classes),
    )
