"""The attacker that a member meets in training. It goes through the member's own transformation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.norms import BALLS, Norm
from shieldwall.randomness import derive_seed
from shieldwall.settings import Settings
from shieldwall.tensors import as_inputs
from shieldwall.transforms import Transform


class Recipe(Settings):
    transform: str
    strides: tuple[float, ...]
    """The attack's steps from a random start, in units of the budget."""
    overshoot: float = 1.0
    """The budget in training, in units of the one to withstand."""
    ramp: float = 0.15
    """The fraction of training over which the budget grows from zero. A full one at once can stop all learning."""
    shift: bool = False
    """Whether images are shifted by a few pixels first."""

    def __str__(self) -> str:
        steps = f"{len(self.strides)} step{'s' * (len(self.strides) > 1)}"
        return f"{self.transform}, {steps} at {self.overshoot:g} x eps{', shifted' * self.shift}"


def pgd_strides(steps: int) -> tuple[float, ...]:
    return (2.5 / steps,) * steps


class Adversary:
    """Turns a training batch into the transformed adversarial batch."""

    def __init__(self, recipe: Recipe, transform: Transform, model: nn.Module, eps: float, norm: Norm) -> None:
        self.recipe, self.transform, self.model, self.eps, self.norm = recipe, transform, model, eps, norm

    def __call__(self, samples: Tensor, y: Tensor, fraction: float) -> Tensor:
        x = as_inputs(samples)
        x = _shifted(x) if self.recipe.shift else x
        eps = self.eps * self.recipe.overshoot * min(1, fraction / self.recipe.ramp)
        ball, rows = BALLS[self.norm](x, eps), torch.arange(len(x), device=x.device)
        points = ball.sample(torch.Generator(x.device).manual_seed(derive_seed(None)))
        self.model.eval()
        for stride in self.recipe.strides:
            loss = cross_entropy(self.model(self.transform.run(points.requires_grad_(), None)), y).sum()
            gradient = torch.autograd.grad(loss, points)[0].nan_to_num(0)
            points = points.detach()
            points = ball.project(rows, points.add(ball.steepest(points, gradient), alpha=stride * eps))
        self.model.train()
        return self.transform.run(points, None)


def _shifted(x: Tensor) -> Tensor:
    """Each image moved by up to a sixteenth of its side, with its edge repeated."""
    count, _, height, width = x.shape
    reach = max(1, min(height, width) // 16)
    views = F.pad(x, [reach] * 4, "replicate").unfold(2, height, 1).unfold(3, width, 1)
    down, right = torch.randint(2 * reach + 1, (2, count), device=x.device)
    return views[torch.arange(count, device=x.device), :, down, right]
