"""The ASGI application."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware

from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.serve.access import Guarded
from shieldwall.serve.metrics import Measured, Metrics
from shieldwall.serve.model import ServedModel
from shieldwall.serve.protocol import JSON_LENGTH
from shieldwall.serve.refusals import Draining, explain
from shieldwall.serve.routes import Routes
from shieldwall.serve.settings import ServerSettings


def create_app(defense: Defense | str | Path, device: str | None = None, **settings: Any) -> FastAPI:
    """An ASGI app for a defense or its folder, to run or to mount in another. `settings` are `ServerSettings`.

    `app.state.model.reload()` reads the folder again, and may be called from any thread.
    """
    chosen, metrics = ServerSettings(**settings), Metrics()
    model = ServedModel(defense, device, chosen)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=chosen.allow_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=[JSON_LENGTH],
    )
    app = FastAPI(
        routes=list(Routes(model, chosen, metrics).table()),
        middleware=[
            Middleware(Draining),
            Middleware(Measured, metrics),
            *([cors] if chosen.allow_origins else []),
            Middleware(Guarded, chosen),
            Middleware(GZipMiddleware, compresslevel=1),
        ],
        exception_handlers=dict.fromkeys([InputError, HTTPException, Exception], explain),
        openapi_url=None,
        redirect_slashes=False,
    )
    app.state.model, app.state.metrics, app.state.settings = model, metrics, chosen
    return app
