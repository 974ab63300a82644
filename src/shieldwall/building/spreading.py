"""Sending a trainer to a cluster's workers, and bringing their members back."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from shieldwall.building.members import Trainer
from shieldwall.data import Stream
from shieldwall.data.stream import Spool
from shieldwall.defense import Member
from shieldwall.models import Diverged
from shieldwall.parallel import Pool


def send_trainer(trainer: Trainer, pool: Pool) -> None:
    if not pool.remote:
        return
    for samples in (trainer.training.samples, trainer.validation.samples):
        if isinstance(samples, Stream):
            chunks = [pool.store(samples[rows]) for rows in samples.chunks()]
            pool.share(samples, partial(_received, chunks, samples.sample_shape, samples.dtype))
    pool.share(trainer)


def train_all(trainings: Sequence[Callable[[], Member]], pool: Pool) -> Iterator[tuple[int, Member | Diverged]]:
    """Each training's index and outcome, as they finish."""
    if not pool.remote:
        yield from pool.map(_attempted, trainings)
        return
    for index, (member, weights) in pool.map(_disassembled, trainings):
        if isinstance(member, Member) and member.blueprint:
            member.model = member.blueprint.create().eval()
            member.model.load_state_dict(weights)
        yield index, member


def _attempted(train: Callable[[], Member]) -> Member | Diverged:
    try:
        return train()
    except Diverged as error:
        return error


def _disassembled(train: Callable[[], Member]) -> tuple[Member | Diverged, dict[str, Tensor]]:
    """Only weights travel back, so that a user's model is of their own class, not of a worker's copy of it."""
    if isinstance(member := _attempted(train), Diverged):
        return member, {}
    weights, member.model = member.model.cpu().state_dict(), nn.Identity()
    return member, weights


def _received(chunks: list[Callable[[], Tensor]], shape: tuple[int, ...], dtype: torch.dtype) -> Stream:
    """Streamed samples on a worker's own disk."""
    spool, count = Spool(shape, dtype), 0
    for fetch in chunks:
        chunk = fetch()
        spool.write(torch.arange(count, count := count + len(chunk)), chunk)
    return Stream(spool.read, torch.arange(count), shape, dtype)
