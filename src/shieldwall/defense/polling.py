"""Running members on one batch: all of them, only the one drawn, or just until the answer is settled.

Every path draws the same noise for the same seed, so all give the same answers.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from shieldwall.defense.member import Member
from shieldwall.defense.smoothing import ABSTAIN, undecided
from shieldwall.defense.strategies import Strategy
from shieldwall.randomness import generator

# Far above the rounding error of float64 totals, and far below a vote.
SAFETY = 1e-9


def poll_all(members: Sequence[Member], x: Tensor, seed: int, draws: int = 1) -> Tensor:
    """Logits as members x samples x classes. With several draws, the members repeat."""
    if draws > 1:
        repeated = poll_all(members, torch.cat([x] * draws), seed)
        return repeated.unflatten(1, (draws, len(x))).transpose(0, 1).flatten(0, 1)
    logits: dict[Member, Tensor] = {}
    for group in _groups(members):
        logits.update(zip(group, _poll(group, x, None, seed), strict=True))
    return torch.stack([logits[member] for member in members])


def totals(logits: Tensor, strategy: Strategy, seed: int) -> Tensor:
    """Each class's total, from all members' logits."""
    size, samples = logits.shape[:2]
    if strategy.draws_one:
        logits = logits[_draw(size, samples, seed), torch.arange(samples)][None]
    return strategy.totals(logits, size)


def winners(logits: Tensor, strategy: Strategy, seed: int) -> Tensor:
    total = totals(logits, strategy, seed)
    labels = total.argmax(1)
    return labels.masked_fill(undecided(total, strategy.alpha), ABSTAIN) if strategy.alpha else labels


def decide(members: Sequence[Member], x: Tensor, strategy: Strategy, seed: int) -> Tensor:
    """The `winners`, from as few members as it takes."""
    if strategy.draws > 1 or strategy.alpha:
        return winners(poll_all(members, x, seed, strategy.draws), strategy, seed)
    return (_ask_drawn if strategy.draws_one else _ask_until_settled)(members, x, strategy, seed)


def _ask_drawn(members: Sequence[Member], x: Tensor, strategy: Strategy, seed: int) -> Tensor:
    drawn = _draw(len(members), len(x), seed)
    labels = torch.empty(len(x), dtype=torch.long, device=x.device)
    for index in drawn.unique().tolist():
        rows = (drawn == index).nonzero()[:, 0].to(x.device)
        logits = torch.stack(_poll([members[index]], x, rows, seed))
        labels[rows] = strategy.totals(logits, len(members)).argmax(1)
    return labels


def _ask_until_settled(members: Sequence[Member], x: Tensor, strategy: Strategy, seed: int) -> Tensor:
    size = remaining = len(members)
    reach = strategy.reach(size)
    groups = iter(sorted(_groups(members), key=lambda group: min(member.cost or 0 for member in group)))
    labels = torch.empty(len(x), dtype=torch.long, device=x.device)
    rows, total = None, torch.zeros((), device=x.device)
    best_lead = 0.0
    while True:
        # No sample can settle before this many more ballots, so they are cast without a check.
        wanted = max(1, (remaining - best_lead / reach) // 2 + 1)
        logits: list[Tensor] = []
        while len(logits) < min(wanted, remaining):
            logits += _poll(next(groups), x, rows, seed)
        remaining -= len(logits)
        total = total + strategy.totals(torch.stack(logits), size)
        labels[slice(None) if rows is None else rows] = total.argmax(1)
        if remaining == 0:
            return labels
        first, second = total.topk(2).values.T
        lead = first - second
        still_open = (lead <= remaining * reach + SAFETY).nonzero()[:, 0]
        if len(still_open) == 0:
            return labels
        rows = still_open if rows is None else rows[still_open]
        total, best_lead = total[still_open], lead[still_open].max().item()


def _groups(members: Iterable[Member]) -> Iterable[list[Member]]:
    """Members whose transformations work alike, so that the result is computed once."""
    groups: dict[object, list[Member]] = {}
    for member in members:
        groups.setdefault(member.transform.computation, []).append(member)
    return groups.values()


def _poll(group: list[Member], x: Tensor, rows: Tensor | None, seed: int) -> list[Tensor]:
    transform = group[0].transform
    if rows is None:
        transformed = transform.run(x, seed)
    elif transform.random:
        # Drawn for the whole batch, so that a sample's noise does not depend on which others are settled.
        transformed = transform.run(x, seed)[rows]
    else:
        transformed = transform.run(x[rows], seed)
    return [member.classify(transformed) for member in group]


def _draw(size: int, samples: int, seed: int) -> Tensor:
    return torch.randint(size, (samples,), generator=generator(seed, "member"))
