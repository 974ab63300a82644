"""The server as a process: its socket and its signals."""

import errno
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI

from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.serve.app import create_app
from shieldwall.serve.connection import Connection
from shieldwall.serve.reloading import Reloader

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 30
# Longer than the minute for which proxies reuse a connection, or one closes just as a request sets out.
KEEP_ALIVE_SECONDS = 75


def run(
    defense: Defense | str | Path, host: str = "127.0.0.1", port: int = 8000, device: str | None = None, **settings: Any
) -> None:
    """Serve until SIGINT or SIGTERM, and reload on SIGHUP. Call it from the main thread."""
    reloader = Reloader()
    with _handling(["SIGHUP"], reloader.order), _listen(host, port) as listener:
        app = create_app(defense, device, **settings)
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                http=Connection,
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            )
        )
        # uvicorn raises the signal again once it has finished, which would make a clean stop look like a failure.
        stopping = _handling(["SIGINT", "SIGTERM"], lambda: setattr(server, "should_exit", True))
        with stopping, reloader.running(app.state.model, app.state.metrics):
            _announce(app, listener)
            server.run([listener])
    log.info("Stopped.")


def _listen(host: str, port: int) -> socket.socket:
    """Before the defense is loaded, so that a mistake shows at once."""
    if not 0 <= port < 2**16:
        raise InputError(f"The port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError):
        raise InputError(f"The host {host!r} is not an address or a known name. Try 127.0.0.1 or 0.0.0.0.") from None
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} of {host} is in use. Stop what holds it, or pass another --port.") from None
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port} of {host}: {cause}. Pass another --host or --port.") from None
    # Connections inherit this. Without it, a response's body may wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _announce(app: FastAPI, listener: socket.socket) -> None:
    model, (address, port) = app.state.model, listener.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v2/models/{quote(model.name)}"
    log.info("Serving %s at %s (process %d).", repr(model.defense), url, os.getpid())
    if not ipaddress.ip_address(address).is_loopback and not app.state.settings.token:
        log.warning("There is no token, so anyone who can reach this machine may query the defense.")


@contextmanager
def _handling(names: list[str], action: Callable[[], None]) -> Iterator[None]:
    numbers = [number for number in signal.Signals if number.name in names]  # Windows has no SIGHUP.
    before = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
