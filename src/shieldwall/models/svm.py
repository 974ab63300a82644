"""The paper's linear support vector machine."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from shieldwall.errors import InputError
from shieldwall.models.architecture import register
from shieldwall.models.layers import Shape

MAX_WEIGHTS = 2**27


class Duels(nn.Module):
    """A hyperplane for each pair of classes. A class scores its worst margin, so one that wins every duel wins."""

    duel: Tensor
    side: Tensor

    def __init__(self, features: int, classes: int, c: float) -> None:
        super().__init__()
        self.c = c
        first, second = torch.triu_indices(classes, classes, 1)
        self.planes = nn.Linear(features, len(first))
        for weights in self.planes.parameters():
            nn.init.zeros_(weights)
        duel = torch.zeros(classes, classes, dtype=torch.long)
        duel[first, second] = duel[second, first] = torch.arange(len(first))
        side, rivals = 2 * torch.ones(classes, classes).triu() - 1, ~torch.eye(classes, dtype=torch.bool)
        self.register_buffer("duel", duel[rivals].view(classes, -1), persistent=False)
        self.register_buffer("side", side[rivals].view(classes, -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.planes(x.flatten(1))[:, self.duel] * self.side).min(2).values

    def objective(self, x: Tensor, y: Tensor, samples: int) -> Tensor:
        """An estimate from one batch of the sum of all the duels' soft-margin objectives, over C x `samples`."""
        margins = self.planes(x.flatten(1)).gather(1, self.duel[y]) * self.side[y]
        return F.relu(1 - margins).sum(1).mean() + self.planes.weight.square().sum() / (2 * self.c * samples)


@register(
    loss=Duels.objective,
    learning_rate=1e-2,
    epochs=20,
    batch_size=256,
    weight_decay=0,
    augment="none",
    precision="float32",
)
def svm(input_shape: Shape, classes: int, C: PositiveFloat = 0.1) -> nn.Module:
    """The paper's linear SVM, with one hyperplane for each pair of classes."""
    features = math.prod(input_shape)
    if (weights := math.comb(classes, 2) * features) > MAX_WEIGHTS:
        raise InputError(
            f"An svm for {classes} classes of {features:,} values has {weights:,} weights; the limit is "
            f"{MAX_WEIGHTS:,}. Use smaller inputs, or another architecture."
        )
    return Duels(features, classes, C)
