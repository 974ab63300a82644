"""Choosing a few members, and a strategy, that do the work of many.

Candidates are scored from the members' cached logits on adversarial examples. Examples made against one
ensemble flatter all others, so each round attacks the best candidates directly and adds those examples.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from shieldwall.attacks import PGD
from shieldwall.attacks.losses import margin
from shieldwall.budget import Eps, NormName, check_budget
from shieldwall.defense import STRATEGIES, Defense, Member
from shieldwall.errors import InputError
from shieldwall.evaluation.screening import Screening, screen
from shieldwall.progress import Progress
from shieldwall.randomness import derive_seed
from shieldwall.settings import Settings

SEARCHED_STRATEGIES = ("avel", "avep", "mv", "t2mv")
DEFAULT_MAX_MEMBERS = 12
ROUNDS, FRONT_POINTS = 2, 5
# The weight of each member's result under an attack on it alone: pessimistic, but no choice can overfit it.
ALONE_WEIGHT = 0.5
RANDOM_PICKS = 3


class SelectionSettings(Settings):
    eps: Eps
    norm: NormName = "linf"
    max_members: PositiveInt | None = None
    """12 if there is no other limit."""
    max_latency: PositiveFloat | None = None
    """Milliseconds for one sample, when all the members run."""
    limit: PositiveInt = 400
    """Validation samples: half to search with, and half to confirm the choice."""
    effort: PositiveFloat = 0.3
    """That of the confirming attack."""
    seed: int = 0

    @model_validator(mode="after")
    def _possible_budget(self) -> Self:
        check_budget(self.eps, self.norm)
        return self


@dataclass(frozen=True)
class Candidate:
    members: tuple[int, ...]
    strategy: str


class Search:
    def __init__(self, defense: Defense, x: Tensor, y: Tensor, settings: SelectionSettings, shown: bool) -> None:
        self.defense, self.x, self.y, self.settings, self.shown = defense, x, y, settings, shown
        self._seeds = (derive_seed(settings.seed, index) for index in count())
        self.latencies = [_latency(member, x[:1].to(defense.device)) for member in defense.members]
        if settings.max_latency and min(self.latencies) > settings.max_latency:
            raise InputError(f"The fastest member takes {min(self.latencies):.2f} ms. Raise the limit on latency.")
        self.max_members = settings.max_members or (
            len(self.latencies) if settings.max_latency else DEFAULT_MAX_MEMBERS
        )
        attack = PGD(eps=settings.eps, norm=settings.norm, seed=next(self._seeds))
        source = defense.undefended or defense
        self.clean = self._logits(x)
        self._spread = 2 * self.clean.std(2).mean()
        self.unaware = self._logits(attack.run(source, x.to(defense.device), y).adversarial.cpu())
        self.alone = self._attack_each_alone()
        self.aware: list[Tensor] = []
        self.attacked: dict[Candidate, float] = {}
        """Accuracy under a direct attack, of the candidates that had one."""

    def run(self) -> Candidate:
        with Progress("Searching", ROUNDS * FRONT_POINTS, self.shown) as progress:
            for _ in range(ROUNDS):
                orders = {name: self._grow(name) for name in SEARCHED_STRATEGIES}
                for size in _sizes(max(map(len, orders.values()))):
                    candidates = [Candidate(tuple(sorted(order[:size])), name) for name, order in orders.items()]
                    self._attack(max(candidates, key=self.score))
                    progress.advance()
        return max(
            self.attacked,
            key=lambda each: (self.attacked[each] + self.accuracy(each, self.unaware), -self.latency(each)),
        )

    def subset(self, candidate: Candidate) -> Defense:
        return self.defense.subset([self.defense.members[i].name for i in candidate.members], candidate.strategy)

    def latency(self, candidate: Candidate) -> float:
        return sum(self.latencies[index] for index in candidate.members)

    def accuracy(self, candidate: Candidate, logits: Tensor) -> float:
        return (self._leads(candidate, logits) > 0).double().mean().item()

    def score(self, candidate: Candidate) -> float:
        """A smooth sum of the accuracies, so that a member that only widens margins still counts."""
        worst = torch.stack([self._leads(candidate, logits) for logits in (self.unaware, *self.aware)]).amin(0)
        unaware, alone = self._leads(candidate, self.unaware), self._leads(candidate, self.alone)
        return (_soft(worst) + _soft(unaware) + ALONE_WEIGHT * _soft(alone)).item()

    def random_picks(self, like: Candidate) -> list[Candidate]:
        draws = torch.Generator().manual_seed(derive_seed(self.settings.seed, "picks"))
        members, size = len(self.latencies), len(like.members)
        picks: dict[frozenset[int], Candidate] = {}
        while len(picks) < min(RANDOM_PICKS, math.comb(members, size)):
            pick = tuple(torch.randperm(members, generator=draws)[:size].tolist())
            picks[frozenset(pick)] = Candidate(pick, like.strategy)
        return list(picks.values())

    def _grow(self, strategy: str) -> tuple[int, ...]:
        """Add the member that helps most, while the limits allow one."""
        chosen: tuple[int, ...] = ()
        while len(chosen) < self.max_members:
            grown = [Candidate((*chosen, i), strategy) for i in range(len(self.latencies)) if i not in chosen]
            allowed = [each for each in grown if self.latency(each) <= (self.settings.max_latency or float("inf"))]
            if not allowed:
                break
            chosen = max(allowed, key=self.score).members
        return chosen

    def screen(self, candidate: Candidate) -> Screening:
        return screen(self.subset(candidate), self.x, self.y, self.settings.eps, self.settings.norm, next(self._seeds))

    def _attack(self, candidate: Candidate) -> None:
        if candidate not in self.attacked:
            found = self.screen(candidate)
            self.attacked[candidate] = found.accuracy
            self.aware.append(self._logits(found.points))

    def _attack_each_alone(self) -> Tensor:
        logits = []
        with Progress("Attacking each member", len(self.latencies), self.shown) as progress:
            for member in self.defense.members:
                attack = PGD(eps=self.settings.eps, norm=self.settings.norm, steps=10, seed=next(self._seeds))
                points = attack.run(member, self.x.to(member.device), self.y).adversarial
                logits.append(member(points, next(self._seeds)).cpu())
                progress.advance()
        return torch.stack(logits)

    def _logits(self, x: Tensor) -> Tensor:
        return self.defense.member_logits(x, next(self._seeds)).transpose(0, 1).contiguous()

    def _leads(self, candidate: Candidate, logits: Tensor) -> Tensor:
        """The right class's lead in the strategy's totals, scaled to about 1 for a sure answer."""
        rule, size = STRATEGIES[candidate.strategy], len(candidate.members)
        lead = -margin(rule.totals(logits[list(candidate.members)], size), self.y) / size
        return lead if rule.positive else lead / self._spread


def diversity(correct: Tensor) -> int:
    """The paper's Eq. 8, from members x samples: the weakest member's right answers, less those that all share."""
    return int(correct.sum(1).min() - correct.all(0).sum())


def _soft(leads: Tensor) -> Tensor:
    return torch.sigmoid(4 * leads).mean()


def _sizes(largest: int) -> Sequence[int]:
    return sorted({round(largest ** (step / (FRONT_POINTS - 1))) for step in range(FRONT_POINTS)})


def _latency(member: Member, x: Tensor) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        member.classify(member.transform.run(x, None)).cpu()
        times.append(time.perf_counter() - start)
    return 1000 * median(times)
