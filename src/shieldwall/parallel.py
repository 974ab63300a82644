"""One `map`: in this process, or spread over a Ray cluster whose workers share no disk with it."""

import io
import logging
import os
import pickle
import secrets
import site
import socket
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import torch

from shieldwall.errors import InputError, missing_extra
from shieldwall.registry import Registry

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 5
CONNECT_SECONDS = 10
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Pool:
    """Works in this process. A cluster's pool has the same methods, and gives the same results."""

    remote = False

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[int, R]]:
        """Each item's index with its result, as they finish."""
        return enumerate(map(function, items))

    def share(self, value: object, remake: Callable[[], object] | None = None) -> None:
        """Send `value`, which no longer changes, to each worker once, however many jobs refer to it.

        With `remake`, workers use what that returns in its place.
        """

    def store(self, value: T) -> Callable[[], T]:
        """A function that fetches `value`, for data that no worker can hold all at once."""
        return lambda: value


@contextmanager
def open_pool(cluster: str | None, device: torch.device) -> Iterator[Pool]:
    """`cluster` is None, `local`, `auto`, or the HOST:PORT of a Ray cluster's head."""
    if cluster is None:
        yield Pool()
        return
    if not find_spec("ray"):
        raise missing_extra("A cluster", "cluster")
    with _connected(cluster):
        yield _Cluster(device)


@contextmanager
def _connected(cluster: str) -> Iterator[None]:
    host = cluster.rpartition(":")[0].strip("[]")
    with _quiet_ray(loopback=cluster == "local" or host in LOOPBACK) as ray:
        if ray.is_initialized():
            if cluster not in ("auto", ray.get_runtime_context().gcs_address):
                raise InputError('This program has started Ray already. Pass cluster="auto" to use that cluster.')
            yield
            return
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if cluster == "local":
            # Equal results need this process's thread count in each job, so two jobs may have to share the cores.
            options |= {"num_cpus": max(_cores(), 2 * torch.get_num_threads()), "include_dashboard": False}
        elif cluster != "auto":
            _require_listener(cluster, host)
        try:
            try:
                ray.init(cluster, **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise InputError(
                    f"Cannot use the cluster {cluster}. Run this on one of its nodes. Ray says: {error}"
                ) from None
            yield
        finally:
            ray.shutdown()


@contextmanager
def _quiet_ray(loopback: bool) -> Iterator[Any]:
    """Ray, set so that what it starts from here calls nobody; with `loopback`, listens on nothing else either."""
    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "OMP_WAIT_POLICY": "PASSIVE"}
    # Despite its name, this decides on every system whether Ray swaps 127.0.0.1 for the machine's outward address.
    environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if loopback else {}
    import ray

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if loopback:
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage reporting off, this process would query the clouds' metadata addresses.
        stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        yield ray


def _require_listener(cluster: str, host: str) -> None:
    """Ray would go on trying for many minutes."""
    port = cluster.rpartition(":")[2]
    if not host or "/" in host or not (port.isdecimal() and int(port) < 2**16):
        raise InputError(f"The cluster must be local, auto, or the HOST:PORT of a Ray head; not {cluster!r}.")
    try:
        socket.create_connection((host, int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"No cluster answers at {cluster} ({error}). Start one with `ray start --head`.") from None


def _cores() -> int:
    from ray._private.utils import get_num_cpus  # It heeds a container's limits.

    return int(get_num_cpus())


class _Parcel(NamedTuple):
    content: bytes
    references: list[Any]
    """Ray's references that `content` uses. Ray keeps their objects only while it can see them."""


class _Session(NamedTuple):
    """What a worker needs in order to act like the process that sent its jobs."""

    key: str
    threads: int
    registries: list[tuple[str, str]]
    """Each one's module and name."""
    entries: dict[tuple[int, str], _Parcel]


class _Cluster(Pool):
    remote = True

    def __init__(self, device: torch.device) -> None:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus, threads = int(device.type == "cuda"), torch.get_num_threads()
        cpus = max((node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus), default=0)
        if not cpus:
            remedy = "a GPU. Pass --device cpu" if gpus else "a CPU for jobs. Add one"
            raise InputError(f"The cluster has no node with {remedy}.")
        # A worker is kept for the next job, with its imports and its shared values.
        resources: dict[str, Any] = {"num_cpus": 1 if gpus else min(threads, cpus), "num_gpus": gpus, "max_calls": 0}
        self._work = ray.remote(max_retries=RETRIES, **resources)(_work)
        homes = _registries()
        self._post = _Post(homes)
        self._session = ray.put(_Session(secrets.token_hex(8), threads, homes, self._post.packed_entries()))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[int, R]]:
        import ray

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
        import ray

        if id(value) not in self._post.shared:
            self._post.shared[id(value)] = value, ray.put(self._post.pack(remake or (lambda: value)))

    def store(self, value: T) -> Callable[[], T]:
        import ray

        return partial(_fetch, ray.put(pickle.dumps(value)))


def _fetch(reference: Any) -> Any:
    import ray

    return pickle.loads(ray.get(reference))


def _result(job: Any) -> _Parcel:
    import ray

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


class _Post:
    """Pickles that name registered and shared values, and carry the code of modules that are not installed."""

    def __init__(self, homes: list[tuple[str, str]]) -> None:
        self.registries: list[Registry[Any]] = [getattr(import_module(module), name) for module, name in homes]
        self.shared: dict[int, tuple[object, Any]] = {}
        self._received: dict[Any, object] = {}

    def packed_entries(self) -> dict[tuple[int, str], _Parcel]:
        packed = {}
        for key, entry in self._entries():
            try:
                packed[key] = self.pack(entry, by_name=False)
            except InputError as error:
                # It may well be one that these jobs do not use.
                log.warning("The workers will not know %s. %s", key[1], error)
        return packed

    def register(self, entries: dict[tuple[int, str], _Parcel]) -> None:
        for (index, name), parcel in entries.items():
            if name not in (registry := self.registries[index]):
                entry = self.unpack(parcel)
                # Unpacking imports an installed plugin, which then registers itself.
                if name not in registry:
                    registry.add(name, entry)

    def pack(self, value: object, by_name: bool = True) -> _Parcel:
        import ray
        from ray import cloudpickle

        named = {id(entry): key for key, entry in self._entries()} if by_name else {}
        file, references, shared = io.BytesIO(), [], self.shared

        class Pickler(cloudpickle.CloudPickler):
            def persistent_id(self, value: object) -> str | None:
                if id(value) in named:
                    return "entry {} {}".format(*named[id(value)])
                if id(value) in shared or isinstance(value, ray.ObjectRef):
                    references.append(shared[id(value)][1] if id(value) in shared else value)
                    return f"{'shared' if id(value) in shared else 'reference'} {len(references) - 1} "
                return None

            def reducer_override(self, value: Any) -> Any:
                module = value if isinstance(value, type(sys)) else sys.modules.get(getattr(value, "__module__", ""))
                if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value() and _is_own(module):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                return super().reducer_override(value)

        try:
            with ExitStack() as stack:
                Pickler(file).dump(value)
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
            raise InputError(f"Your model or plugin cannot be sent to a cluster: {error}. Run without one.") from None
        return _Parcel(file.getvalue(), references)

    def unpack(self, parcel: _Parcel) -> Any:
        import ray

        def resolve(key: str) -> object:
            kind, index, name = key.split(" ", 2)
            if kind == "entry":
                return self.registries[int(index)][name]
            reference = parcel.references[int(index)]
            if kind == "shared" and reference not in self._received:
                self._received[reference] = self.unpack(ray.get(reference))()
            return self._received[reference] if kind == "shared" else reference

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(resolve)

        return Unpickler(io.BytesIO(parcel.content)).load()

    def _entries(self) -> Iterator[tuple[tuple[int, str], object]]:
        return (((i, name), entry) for i, registry in enumerate(self.registries) for name, entry in registry.items())


def _registries() -> list[tuple[str, str]]:
    homes: dict[int, tuple[str, str]] = {}
    # Modules are listed as their imports finish, so the first that has a registry is the one that made it.
    for module in [name for name in sys.modules if name.startswith("shieldwall.")]:
        for name, value in vars(sys.modules[module]).items():
            if type(value) is Registry:
                homes.setdefault(id(value), (module, name))
    return list(homes.values())


_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def _is_own(module: Any) -> bool:
    """Whether this is a user's Python file, which the workers cannot be expected to have."""
    path = str(vars(module).get("__file__"))
    library = module.__name__.partition(".")[0] in ("shieldwall", "torch", "numpy")
    return path.endswith(".py") and not library and not path.startswith(_INSTALLED) and module.__name__ in sys.modules


_posts: dict[str, _Post] = {}


def _work(session: _Session, function: _Parcel, item: _Parcel) -> _Parcel:
    if session.key not in _posts:
        _posts.clear()
        post = _Post(session.registries)
        post.register(session.entries)
        _posts[session.key] = post
    # The order of a sum, and so its rounding, depends on the number of threads.
    torch.set_num_threads(session.threads)
    post = _posts[session.key]
    return post.pack(post.unpack(function)(post.unpack(item)))
