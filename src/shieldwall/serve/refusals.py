"""Errors as the protocol has them, and their safe delivery."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shieldwall.errors import InputError

DRAIN_SECONDS = 5


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error": cause}, status, headers)


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return refusal(400, str(error))
    if not isinstance(error, HTTPException):
        return refusal(500, "The server failed on this request. Its log has the cause.")
    cause = error.detail
    if error.status_code == 405:
        cause = f"This route takes {(error.headers or {})['Allow']}, not {request.method}."
    elif cause == "Not Found":
        cause = "There is no such route. A model has /v2/models/NAME, and below it infer, image, classes and ready."
    return refusal(error.status_code, cause, error.headers)


class Draining:
    """Middleware that discards the rest of a refused upload before it ends the response.

    A connection closed on unread bytes is reset, and the client sees a broken pipe instead of the cause.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread, refused = True, False

        async def watching() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def draining(message: Message) -> None:
            nonlocal refused
            refused = refused or message.get("status", 0) >= 400
            if refused and unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(DRAIN_SECONDS):
                        while unread:
                            await watching()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, watching, draining)
