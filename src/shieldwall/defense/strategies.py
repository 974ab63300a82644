"""How the members' outputs become one answer.

Each member casts a ballot, a number for each class, and the largest total wins. Tie-breaks are
lower-order terms of the ballot, so a bound on one ballot tells when the remaining ones cannot matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from shieldwall.registry import Registry

# The soft vote's temperature, as a share of the spread of a member's logits.
SOFTNESS = 0.5
# First places only break ties among the top two, but an attacker must win those too.
FIRST_PLACE_BONUS = 0.3


def soft_vote(logits: Tensor) -> Tensor:
    """The log of each class's share of softened votes. Its gradient goes to the members about to change sides."""
    return _softened(logits).log_softmax(2).logsumexp(0)


def soft_top_two(logits: Tensor) -> Tensor:
    """As `soft_vote`, for first and second places. A class makes the top two by passing all others but one."""
    softened = _softened(logits)
    if logits.shape[2] == 2:
        return soft_vote(logits)
    _, second, third = softened.topk(3).values.split(1, dim=2)
    placed = torch.nn.functional.logsigmoid(softened - torch.where(softened >= second, third, second))
    return torch.logaddexp(placed, softened.log_softmax(2) + math.log(FIRST_PLACE_BONUS)).logsumexp(0)


def _softened(logits: Tensor) -> Tensor:
    spread = logits.detach().std(2, correction=0, keepdim=True).mean(0)
    return logits / (SOFTNESS * spread).clamp_min(1e-6)


@dataclass(frozen=True)
class Strategy:
    description: str
    ballot: Callable[[Tensor, int], Tensor]
    """From float64 logits (members x samples x classes) and the ensemble's size to ballots of that shape."""
    reach: Callable[[int], float] = lambda _: math.inf
    """For an ensemble of that size, the most by which one ballot can favor a class over another."""
    smooth: Callable[[Tensor], Tensor] = soft_vote
    """From all members' logits to the scores whose gradient an attacker gets."""
    positive: bool = True
    """Whether totals are shares, whose logarithms are the logit-like scores."""
    draws_one: bool = False
    """Whether only one member, drawn for each sample, casts a ballot."""
    draws: int = 1
    """How many ballots each member casts, with fresh noise for each."""
    alpha: float | None = None
    """If set, there is no answer unless the winner's lead in votes is significant at this level."""

    def totals(self, logits: Tensor, size: int) -> Tensor:
        return self.ballot(logits.detach().double(), size).sum(0)

    def scores(self, totals: Tensor, size: int) -> Tensor:
        """Logit-like float32 scores with the same winner as `totals`."""
        mean = totals / (1 if self.draws_one else size)
        scores = (mean.clamp_min(1e-300).log() if self.positive else mean).float()
        # Rounding to float32 can tie the winner with another class.
        winner = totals.argmax(1, keepdim=True)
        best = scores.gather(1, winner)
        return scores.minimum(best.nextafter(best - 1 - best.abs())).scatter_(1, winner, best)


def _probabilities(logits: Tensor, _: int) -> Tensor:
    return logits.softmax(2)


def _votes(logits: Tensor, size: int) -> Tensor:
    # All the members' probabilities together weigh less than one vote.
    first = logits.argmax(2, keepdim=True)
    return (logits.softmax(2) / (size + 1)).scatter_add_(2, first, torch.ones_like(logits))


def _top_two_votes(logits: Tensor, size: int) -> Tensor:
    first = logits.argmax(2, keepdim=True)
    second = logits.scatter(2, first, -math.inf).argmax(2, keepdim=True)
    return (_votes(logits, size) / (size + 1)).scatter_add_(2, torch.cat([first, second], 2), torch.ones_like(logits))


def _vote_reach(size: int) -> float:
    return 1 + 1 / (size + 1)


PAPER_STRATEGIES = ("rd", "mv", "t2mv", "avep", "avel")

STRATEGIES: Registry[Strategy] = Registry("strategy")
STRATEGIES.add("rd", Strategy("One member, drawn for each sample.", _probabilities, draws_one=True))
STRATEGIES.add("mv", Strategy("The most votes; ties go to the mean probability.", _votes, _vote_reach))
STRATEGIES.add(
    "t2mv",
    Strategy(
        "The most first and second places; ties go to first places, then to the mean probability.",
        _top_two_votes,
        lambda size: 1 + _vote_reach(size) / (size + 1),
        soft_top_two,
    ),
)
STRATEGIES.add("avep", Strategy("The highest mean probability.", _probabilities, lambda _: 1.0))
STRATEGIES.add(
    "avel",
    Strategy("The highest mean logit.", lambda logits, _: logits, smooth=lambda logits: logits.mean(0), positive=False),
)
STRATEGIES.add(
    "rs",
    Strategy(
        "Randomized smoothing: votes over 100 draws of noise, and abstains if close.", _votes, draws=100, alpha=0.001
    ),
)
