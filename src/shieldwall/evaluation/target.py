"""The model under evaluation: how it is judged, and what an attacker who knows everything follows."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from shieldwall.attacks import Victim
from shieldwall.attacks.losses import margin
from shieldwall.defense import STRATEGIES, Defense, Member
from shieldwall.errors import InputError
from shieldwall.randomness import derive_seed, isolated_randomness
from shieldwall.tensors import batches, device_of
from shieldwall.transforms.bypass import with_gradients

Model = Defense | nn.Module | Victim | Callable[[Tensor], Tensor]

# A random model is never judged on one draw. One drawn member varies most, and costs least to ask again.
DRAWS, DRAWS_OF_ONE_MEMBER = 20, 100
JUDGED_VALUES = 2**20
# Smoothing draws a hundred times for one answer. Judging it, and following it, take fewer.
DRAWS_OF_SMOOTHING, FOLLOWED_DRAWS = 4, 8


class Target:
    def __init__(self, model: Model, example: Tensor, device: torch.device | None = None) -> None:
        """`device` is where a model without parameters, such as a plain function, takes its inputs."""
        self.model = model
        self.defense = model if isinstance(model, Defense) else None
        self.device = device_of(model, device or example.device)
        self._example = example[:8].to(self.device)
        self.plain = Victim.of(model, self._example)
        self.random = self.plain.random
        with torch.no_grad(), isolated_randomness(0, self.device):
            self._scores = self.plain.scores(self._example)
        if self._scores.isnan().any():
            raise InputError("The model gives NaN scores for clean inputs, so it has no accuracy to measure.")
        self.classes = self.defense.classes if self.defense else tuple(map(str, range(self._scores.shape[1])))

    def __str__(self) -> str:
        if not self.defense:
            return getattr(self.model, "name", type(self.model).__name__)
        count = len(self.defense.members)
        return f"{count} member{'s' * (count > 1)} under {self.defense.strategy.upper()}"

    @cached_property
    def transparent(self) -> tuple[Defense, tuple[str, ...]]:
        """The defense with a gradient through every member, and the remedies that this took."""
        assert self.defense
        members, remedies = [], []
        for member in self.defense.members:
            transform, applied = with_gradients(member.transform, self._example)
            members.append(Member(transform, member.model, name=member.name, cost=member.cost) if applied else member)
            remedies += applied
        mended = Defense(members, self.defense.input_shape, self.classes, self.defense.strategy)
        return mended, tuple(dict.fromkeys(remedies))

    @cached_property
    def victim(self) -> Victim:
        if not self.defense:
            return self.plain
        followed, remedies = self.transparent
        if STRATEGIES[followed.strategy].draws_one:
            # The chance of a right answer is the share of right votes, which MV's scores give without a draw.
            followed = followed.subset([member.name for member in followed.members], "mv")
        scores = partial(_smoothed_scores, followed) if STRATEGIES[followed.strategy].draws > 1 else followed
        return replace(self.plain, scores=scores, faithful=not self.random, remedies=remedies)

    def correctness(self, x: Tensor, y: Tensor, seed: int, strategy: str | None = None, care: float = 1) -> Tensor:
        """Each sample's chance of a right answer, as deployed. `care` scales the draws of a random model."""
        draws = max(2, round(care * usual)) if (usual := self._draws(strategy)) else 1
        right = torch.zeros(len(x), dtype=torch.float64)
        asked = torch.arange(len(x)).repeat_interleave(draws)
        for index, rows in enumerate(asked.split(max(1, JUDGED_VALUES // x.shape[1:].numel()))):
            labels = self.labels(x[rows], derive_seed(seed, index), strategy)
            right.index_add_(0, rows, (labels == y[rows]).double())
        return right / draws

    def _draws(self, strategy: str | None) -> int:
        if not self.defense:
            return DRAWS * self.random
        rule = STRATEGIES[strategy or self.defense.strategy]
        if rule.draws_one:
            return DRAWS_OF_ONE_MEMBER
        return DRAWS_OF_SMOOTHING if rule.draws > 1 else DRAWS * any(each.is_random for each in self.defense.members)

    def labels(self, x: Tensor, seed: int, strategy: str | None = None) -> Tensor:
        if self.defense:
            return self.defense.predict(x, strategy, seed).cpu()
        with isolated_randomness(seed, self.device):
            return torch.cat([self.plain.labels(x[rows].to(self.device)) for rows in batches(x)]).cpu()

    def closeness(self, x: Tensor, y: Tensor, seed: int) -> Tensor:
        """The lead of the best wrong class: the higher, the nearer an attack has come."""
        with torch.no_grad(), isolated_randomness(seed, self.device):
            scores = [self.victim.scores(x[rows].to(self.device)).cpu() for rows in batches(x, JUDGED_VALUES)]
        return margin(torch.cat(scores), y).nan_to_num()

    def fingerprint(self) -> str:
        """The seeded scores stand for the code, which may be edited between two runs."""
        digest = hashlib.sha256(repr((str(self), self.device.type, self._scores.tolist())).encode())
        if self.defense:
            digest.update(repr(self.defense.detector).encode())
            digest.update(repr([(each.name, each.transform.computation) for each in self.defense.members]).encode())
        for tensor in self.model.state_dict().values() if isinstance(self.model, nn.Module) else ():
            if isinstance(tensor, Tensor):
                digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()


def _smoothed_scores(defense: Defense, x: Tensor) -> Tensor:
    logits = defense.member_logits(torch.cat([x] * FOLLOWED_DRAWS)).unflatten(0, (FOLLOWED_DRAWS, len(x)))
    return STRATEGIES[defense.strategy].smooth(logits.transpose(1, 2).flatten(0, 1))
