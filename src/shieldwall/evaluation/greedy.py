"""The paper's Algorithm 1: fool one member after another, and add up the perturbations."""

import torch
from torch import Tensor

from shieldwall.attacks import FGSM, Attack, Victim
from shieldwall.attacks.norms import Norm
from shieldwall.defense import Defense
from shieldwall.evaluation.journal import Tensors
from shieldwall.evaluation.trial import dissimilarity
from shieldwall.randomness import derive_seed, generator

MAX_ROUNDS = 50


def greedy_attack(
    known: Defense,
    x: Tensor,
    y: Tensor,
    *,
    max_dissimilarity: float,
    wanted: int,
    step: Attack,
    max_rounds: int = MAX_ROUNDS,
    seed: int = 0,
) -> Tensors:
    """Apply `step` to a random member that is still right, until `wanted` are fooled or the limit is reached.

    Unlike the paper's, it caps its rounds, stays in [0, 1], and recounts all members after every step.
    """
    points, rounds = x.clone(), torch.zeros_like(y)
    fooled = known.vote(x, seed=seed).member_labels != y[:, None]
    going = torch.ones_like(y, dtype=torch.bool)
    draws = generator(seed, "targets")
    for index in range(max_rounds):
        rows = (going & (fooled.sum(1) < min(wanted, fooled.shape[1]))).nonzero()[:, 0]
        if not len(rows):
            break
        picked = torch.multinomial((~fooled[rows]).float().cpu(), 1, generator=draws)[:, 0].to(x.device)
        moved = points[rows]
        for position in picked.unique().tolist():
            own, member = picked == position, known.members[position]
            moved[own] = step.run(Victim(member, random=member.is_random), moved[own], y[rows[own]]).adversarial
        rounds[rows] += 1
        within = dissimilarity(moved, x[rows]) <= max_dissimilarity
        going[rows], rows = within, rows[within]
        points[rows] = moved[within]
        fooled[rows] = known.vote(points[rows], seed=derive_seed(seed, index)).member_labels != y[rows, None]
    return {"points": points, "gradients": rounds, "queries": rounds + 1, "fooled": fooled.sum(1)}


def default_step(eps: float, norm: Norm) -> Attack:
    """FGSM at a third of the budget, which is the paper's 0.1 on MNIST and 0.01 on CIFAR-100 at the usual budgets."""
    return FGSM(eps=eps / 3, norm=norm)
