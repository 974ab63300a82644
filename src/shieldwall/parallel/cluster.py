"""Jobs on Ray's workers."""

import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import ray
import torch

from shieldwall.errors import InputError
from shieldwall.parallel.pool import Pool
from shieldwall.parallel.post import Parcel, Post, registry_homes

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 5


class _Session(NamedTuple):
    """What a worker needs in order to act like the process that sent its jobs."""

    key: str
    threads: int
    registries: list[tuple[str, str]]
    """Each one's module and name."""
    entries: dict[tuple[int, str], Parcel]


class Cluster(Pool):
    remote = True

    def __init__(self, device: torch.device) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus, threads = int(device.type == "cuda"), torch.get_num_threads()
        cpus = max((node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus), default=0)
        if not cpus:
            remedy = "a GPU. Pass --device cpu" if gpus else "a CPU for jobs. Add one"
            raise InputError(f"The cluster has no node with {remedy}.")
        # A worker is kept for the next job, with its imports and its shared values.
        resources: dict[str, Any] = {"num_cpus": 1 if gpus else min(threads, cpus), "num_gpus": gpus, "max_calls": 0}
        self._work = ray.remote(max_retries=RETRIES, **resources)(_work)
        homes = registry_homes()
        self._post = Post(homes)
        self._session = ray.put(_Session(secrets.token_hex(8), threads, homes, self._post.packed_entries()))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[int, R]]:
        if not (items := list(items)):
            return
        task = ray.put(self._post.pack(function))
        jobs = {self._work.remote(self._session, task, self._post.pack(item)): i for i, item in enumerate(items)}
        try:
            while jobs:
                [job], _ = ray.wait(list(jobs))
                yield jobs.pop(job), self._post.unpack(_result(job))
        finally:
            for job in jobs:
                ray.cancel(job, force=True)

    def share(self, value: object, remake: Callable[[], object] | None = None) -> None:
        if id(value) not in self._post.shared:
            self._post.shared[id(value)] = value, ray.put(self._post.pack(remake or (lambda: value)))

    def store(self, value: T) -> Callable[[], T]:
        return partial(_fetch, ray.put(pickle.dumps(value)))


def _fetch(reference: Any) -> Any:
    return pickle.loads(ray.get(reference))


def _result(job: Any) -> Parcel:
    try:
        return ray.get(job)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        if isinstance(error.cause, ImportError):
            raise InputError(f"A worker lacks a package: {error.cause}. Install it on every node.") from None
        raise
    except ray.exceptions.RayError as error:
        raise InputError(f"The cluster failed. Repeat the command to resume. Ray says: {error}") from None


_posts: dict[str, Post] = {}


def _work(session: _Session, function: Parcel, item: Parcel) -> Parcel:
    if session.key not in _posts:
        _posts.clear()
        post = Post(session.registries)
        post.register(session.entries)
        _posts[session.key] = post
    # The order of a sum, and so its rounding, depends on the number of threads.
    torch.set_num_threads(session.threads)
    post = _posts[session.key]
    return post.pack(post.unpack(function)(post.unpack(item)))
