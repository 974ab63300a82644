"""A model that imitates the target, trained on nothing but its answers."""

import torch
from torch import Tensor, nn

from shieldwall.attacks.norms import BALLS
from shieldwall.evaluation.target import Target
from shieldwall.evaluation.trial import Trial
from shieldwall.models import ARCHITECTURES, Training, create, fit
from shieldwall.randomness import generator

MAX_VALUES = 2**28


def train_substitute(trial: Trial, target: Target, spare: Tensor | None = None) -> nn.Module:
    """The attacker spends its labels on any `spare` inputs, then on those it attacks, then on noisy copies."""
    seed, settings = trial.seed(), trial.settings
    arch = "compact" if trial.x.ndim == 4 else "mlp"
    model = create(arch, trial.x.shape[1:], len(target.classes), seed)

    def train() -> dict[str, Tensor]:
        own = trial.x if spare is None else torch.cat([spare, trial.x])
        budget = max(2, min(settings.labels, MAX_VALUES // own[0].numel()))
        x = own[torch.arange(budget) % len(own)]
        x[len(own) :] = BALLS[settings.norm](x[len(own) :], settings.eps).sample(generator(seed, "copies"))
        labels = target.labels(x, seed)
        # An abstention teaches nothing; any class will do.
        x, labels = x.to(target.device), labels.clamp_min(0).to(target.device)
        fit(model, lambda _: x, labels, Training(), learning_rate=ARCHITECTURES[arch].learning_rate, seed=seed)
        return dict(model.state_dict())

    model.load_state_dict(trial.journal.remember(train))
    return model.to(target.device).eval()
