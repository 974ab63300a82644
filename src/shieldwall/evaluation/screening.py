"""A quick adaptive attack, for comparing candidates. It flatters: a figure to report comes from `evaluate`."""

from typing import NamedTuple

from torch import Tensor

from shieldwall.attacks import APGD, BoundedAttack, Corners
from shieldwall.attacks.norms import Norm
from shieldwall.defense import Defense
from shieldwall.evaluation.target import Target
from shieldwall.randomness import derive_seed, isolated_randomness

STEPS = 20


class Screening(NamedTuple):
    points: Tensor
    correct: Tensor

    @property
    def accuracy(self) -> float:
        return self.correct.mean().item()


def screen(defense: Defense, x: Tensor, y: Tensor, eps: float, norm: Norm, seed: int) -> Screening:
    target = Target(defense, x)
    attacks: list[BoundedAttack] = [APGD(eps=eps, norm=norm, steps=STEPS, stop_early=True, seed=seed)]
    if norm == "linf":
        attacks.append(Corners(eps=eps, steps=STEPS, stop_early=True, seed=seed))
    points, correct = x.clone(), target.correctness(x, y, seed, care=0.2)
    for attack in attacks:
        if len(rows := correct.nonzero()[:, 0]):
            with isolated_randomness(derive_seed(seed, attack.name), target.device):
                found = attack.run(target.victim, x[rows].to(target.device), y[rows]).adversarial.cpu()
            right = target.correctness(found, y[rows], seed, care=0.2)
            worse = right <= correct[rows]
            points[rows[worse]], correct[rows[worse]] = found[worse], right[worse]
    return Screening(points, correct)
