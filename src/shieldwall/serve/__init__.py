"""A defense over HTTP, in the Open Inference Protocol."""

from importlib.util import find_spec

from shieldwall.errors import missing_extra

if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
    raise missing_extra("The server", "serve")

from shieldwall.serve.app import create_app
from shieldwall.serve.process import run

__all__ = ["create_app", "run"]
