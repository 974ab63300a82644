"""The statistics of randomized smoothing (Cohen, Rosenfeld and Kolter 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shieldwall.defense.member import Member
from shieldwall.randomness import derive_seed
from shieldwall.tensors import batches
from shieldwall.transforms.noise import gaussian_noise

ABSTAIN = -1
SELECTION_DRAWS = 100


class Certificate(NamedTuple):
    labels: Tensor
    """-1 where nothing could be certified."""
    radii: Tensor
    """No change of a smaller L2 norm alters the smoothed model's label."""


def undecided(votes: Tensor, alpha: float) -> Tensor:
    """Where the winner's lead over the runner-up could be chance, by a two-sided binomial test."""
    from scipy.special import bdtr  # Slow to import, and only smoothing needs it.

    first, second = votes.long().topk(2).values.T.cpu().numpy()
    return torch.from_numpy(2 * bdtr(second, first + second, 0.5) > alpha).to(votes.device)


def noise_sigma(members: Sequence[Member]) -> float | None:
    """The noise's standard deviation, if there is one member and it begins by adding Gaussian noise."""
    step = members[0].transform.steps[0]
    if len(members) > 1 or step.definition.function is not gaussian_noise or step.parameters["speckle"]:
        return None
    return step.parameters["variance"] ** 0.5 or None


def certify(member: Member, x: Tensor, sigma: float, draws: int, alpha: float, seed: int) -> Tensor:
    """For each sample, its label and radius as a row. A few draws pick the label, and others bound its chance."""
    from scipy.special import betaincinv, ndtri

    def answers(sample: Tensor, count: int, key: tuple[object, ...]) -> Tensor:
        copies = sample.expand(count, *sample.shape)
        return torch.cat(
            [member.predict(copies[rows], derive_seed(seed, *key, rows.start)) for rows in batches(copies)]
        )

    rows = []
    for index, sample in enumerate(x):
        label = int(answers(sample, SELECTION_DRAWS, (index, "pick")).bincount().argmax())
        hits = int((answers(sample, draws, (index, "bound")) == label).sum())
        chance = betaincinv(hits, draws - hits + 1, alpha) if hits else 0  # Clopper and Pearson's lower bound
        rows.append([label, sigma * ndtri(chance)] if chance > 0.5 else [ABSTAIN, 0])
    return x.new_tensor(rows)
