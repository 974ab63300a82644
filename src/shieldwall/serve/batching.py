"""Concurrent requests, answered together on one thread."""

import asyncio
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shieldwall.defense import Defense
from shieldwall.serve.metrics import Metrics
from shieldwall.serve.model import Answers, answer
from shieldwall.tensors import batches

# The longest wait for a batch to fill, in seconds. It is also never longer than the last batch took.
MAX_LINGER = 0.01


class Job(NamedTuple):
    defense: Defense
    x: Tensor
    outputs: frozenset[str]
    result: asyncio.Future[Answers]


class Batcher:
    def __init__(self, max_batch: int, metrics: Metrics) -> None:
        self._max_batch, self._metrics = max_batch, metrics
        self._thread = ThreadPoolExecutor(1, "shieldwall-inference")
        self._waiting: deque[Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._expected, self._deadline = 0, 0.0
        self._filled = asyncio.Event()

    async def answer(self, defense: Defense, x: Tensor, outputs: frozenset[str]) -> Answers:
        """`x` is checked already. A large one queues piece by piece, so that others get their turn."""
        pieces = [await self._submit(defense, x[rows], outputs) for rows in batches(x) or [slice(0)]]
        if len(pieces) == 1:
            return pieces[0]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in outputs}

    def _submit(self, defense: Defense, x: Tensor, outputs: frozenset[str]) -> asyncio.Future[Answers]:
        job = Job(defense, x, outputs, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if len(self._waiting) >= self._expected:
            self._filled.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return job.result

    async def _work(self) -> None:
        while self._waiting:
            await self._linger()
            jobs = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._max_batch))]
            start = time.monotonic()
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._run, jobs)
            end = time.monotonic()
            self._expected = min(len(jobs) + len(self._waiting), self._max_batch)
            self._deadline = end + min(end - start, MAX_LINGER)
            for job, outcome in outcomes:
                if job.result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)

    async def _linger(self) -> None:
        """Clients that were just answered tend to ask again, so wait briefly for as many as there were.

        Otherwise they split into groups that take turns, in smaller batches. A lone client never waits.
        """
        patience = self._deadline - time.monotonic()
        if len(self._waiting) < self._expected and patience > 0:
            self._filled = asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._filled.wait(), patience)

    def _run(self, jobs: list[Job]) -> list[tuple[Job, Answers | Exception]]:
        alike: dict[object, list[Job]] = {}
        for job in jobs:
            alike.setdefault((job.defense, job.outputs), []).append(job)
        return [pair for group in alike.values() for pair in zip(group, self._run_together(group), strict=True)]

    def _run_together(self, jobs: list[Job]) -> list[Answers | Exception]:
        try:
            answers = answer(jobs[0].defense, torch.cat([job.x for job in jobs]), jobs[0].outputs)
        except Exception as error:  # A user's own parts may raise anything. Only the request at fault should fail.
            return [error] if len(jobs) == 1 else [self._run_together([job])[0] for job in jobs]
        self._metrics.count_batch(len(jobs), answers)
        ends = np.cumsum([job.x.shape[0] for job in jobs]).tolist()
        return [
            {name: values[start:end] for name, values in answers.items()}
            for start, end in zip([0, *ends], ends, strict=False)
        ]
