"""One `map`: in this process, or spread over a Ray cluster whose workers share no disk with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from shieldwall.errors import missing_extra
from shieldwall.parallel.connection import connected
from shieldwall.parallel.pool import Pool

__all__ = ["Pool", "open_pool"]


@contextmanager
def open_pool(cluster: str | None, device: torch.device) -> Iterator[Pool]:
    """`cluster` is None, `local`, `auto`, or the HOST:PORT of a Ray cluster's head."""
    if cluster is None:
        yield Pool()
        return
    if not find_spec("ray"):
        raise missing_extra("A cluster", "cluster")
    with connected(cluster):
        from shieldwall.parallel.cluster import Cluster  # It imports Ray, which is an extra.

        yield Cluster(device)
