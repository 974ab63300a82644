"""Starting or joining Ray, which is kept from calling anyone."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from shieldwall.errors import InputError

CONNECT_SECONDS = 10
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@contextmanager
def connected(cluster: str) -> Iterator[None]:
    host = cluster.rpartition(":")[0].strip("[]")
    with quiet_ray(loopback=cluster == "local" or host in LOOPBACK) as ray:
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
def quiet_ray(loopback: bool) -> Iterator[Any]:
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
