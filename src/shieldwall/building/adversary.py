"""The attacker that a member meets in training. It goes through the member's own transformation."""

import torch
from torch import Tensor, nn

from shieldwall.acceleration.replay import Replay
from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.norms import BALLS
from shieldwall.attacks.rows import every_row
from shieldwall.building.settings import BuildSettings
from shieldwall.models import Training
from shieldwall.randomness import derive_seed
from shieldwall.settings import Settings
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
    scatter: float = 0
    """If set, the attack starts from noise of this many budgets, and is not pulled back into the budget."""

    def __str__(self) -> str:
        steps = f"{len(self.strides)} step{'s' * (len(self.strides) > 1)}"
        return f"{self.transform}, {steps} at {self.overshoot:g} x eps{', shifted' * self.shift}"


def pgd_strides(steps: int) -> tuple[float, ...]:
    return (2.5 / steps,) * steps


class Adversary:
    """Turns a training batch into the transformed adversarial batch."""

    def __init__(
        self,
        recipe: Recipe,
        transform: Transform,
        model: nn.Module,
        settings: BuildSettings,
        training: Training,
        static: bool,
        device: torch.device,
    ) -> None:
        self.recipe, self.transform, self.model, self.training = recipe, transform, model, training
        self.eps, self.norm = settings.eps or 0, settings.norm
        self._gradient = Replay(self._differentiate, device, static and transform.name == "identity")

    def __call__(self, x: Tensor, y: Tensor, fraction: float) -> Tensor:
        eps, scatter = self.eps * self.recipe.overshoot * min(1, fraction / self.recipe.ramp), self.recipe.scatter
        ball, rows = BALLS[self.norm](x, eps), every_row(x)
        draws = torch.Generator(x.device).manual_seed(derive_seed(None))
        points = x.add(ball.noise(draws), alpha=scatter * eps).clamp_(0, 1) if scatter else ball.sample(draws)
        self.model.eval()
        for stride in self.recipe.strides:
            points = points.add(ball.steepest(points, self._gradient(points, y)), alpha=stride * eps)
            points = points.clamp_(0, 1) if scatter else ball.project(rows, points)
        self.model.train()
        return self.transform.run(points, None)

    def _differentiate(self, points: Tensor, y: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        transformed = self.transform.run(points, None)
        with self.training.arithmetic(points.device):
            logits = self.model(transformed)
        return torch.autograd.grad(cross_entropy(logits.float(), y).sum(), points)[0].nan_to_num(0)
