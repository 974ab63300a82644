"""What each route does."""

import asyncio
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from torch import Tensor

from shieldwall.data import read_image
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.serve.batching import Batcher
from shieldwall.serve.intake import Intake
from shieldwall.serve.metrics import Metrics
from shieldwall.serve.model import OUTPUTS, ServedModel
from shieldwall.serve.protocol import INPUT, JSON_LENGTH, InferenceRequest, json_response, read_request, write_response
from shieldwall.serve.settings import ServerSettings
from shieldwall.tensors import as_inputs

T = TypeVar("T")

# Clients often name a version. It stays the same over reloads, or theirs would stop working.
MODEL_VERSION = "1"
# A smaller body is parsed sooner than it is handed to a thread.
INLINE_BYTES = 2**16
# Few, because one small file can unpack to a gigabyte of pixels.
DECODERS = 2


class Routes:
    def __init__(self, model: ServedModel, settings: ServerSettings, metrics: Metrics) -> None:
        self._model, self._metrics = model, metrics
        self._intake, self._batcher = Intake(settings), Batcher(settings.max_batch, metrics)
        self._decoders = ThreadPoolExecutor(DECODERS, "shieldwall-decoding")
        metrics.queue.set_function(lambda: self._intake.requests)

    def table(self) -> list[Route]:
        routes = []
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
            routes += [
                Route(f"{model}/infer", self.infer, methods=["POST"]),
                Route(f"{model}/image", self.image, methods=["POST"]),
                Route(f"{model}/ready", self.model_ready),
                Route(f"{model}/classes", self.classes),
                Route(model, self.model_metadata),
            ]
        return [
            *routes,
            Route("/v2", self.server_metadata),
            Route("/v2/health/live", self.health),
            Route("/v2/health/ready", self.health),
            Route("/metrics", self.metrics),
        ]

    async def infer(self, request: Request) -> Response:
        defense = self._defense(request)

        def parse(body: bytearray) -> tuple[InferenceRequest, Tensor]:
            message, values = read_request(body, request.headers.get(JSON_LENGTH))
            return message, as_inputs(defense.shaped(values))

        async with self._intake.admitted(request) as body:
            message, x = parse(body) if len(body) <= INLINE_BYTES else await self._decoded(parse, body)
            outputs = frozenset(message.wanted())
            self._model.require_outputs(defense, outputs)
            return write_response(self._model.name, message, await self._batcher.answer(defense, x, outputs))

    async def image(self, request: Request) -> Response:
        defense = self._defense(request)
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise HTTPException(415, "Send the file itself as the body, not a form: curl --data-binary @FILE.")
        if unknown := set(request.query_params) - {"outputs"}:
            raise InputError(f"Unknown query parameter {min(unknown)!r}. Ask for more as in ?outputs=flag,scores.")
        named = ",".join(request.query_params.getlist("outputs")).split(",")
        outputs = frozenset(filter(None, ["label", *named]))
        self._model.require_outputs(defense, outputs)

        def decode(body: bytearray) -> Tensor:
            file = io.BytesIO(body)
            file.name = "The body"
            return as_inputs(read_image(file, defense.input_shape)[None])

        async with self._intake.admitted(request) as body:
            answers = await self._batcher.answer(defense, await self._decoded(decode, body), outputs)
        values: dict[str, Any] = {name: answers[name][0].tolist() for name in OUTPUTS if name in outputs}
        label = values["label"]
        return json_response({"label": label, "class": None if label < 0 else defense.classes[label]} | values)

    async def model_ready(self, request: Request) -> Response:
        self._defense(request)
        return json_response({"name": self._model.name, "ready": True})

    async def classes(self, request: Request) -> Response:
        return json_response({"classes": self._defense(request).classes})

    async def model_metadata(self, request: Request) -> Response:
        defense = self._defense(request)
        shapes = self._model.outputs(defense)
        return json_response(
            {
                "name": self._model.name,
                "versions": [MODEL_VERSION],
                "platform": "shieldwall_defense",
                "inputs": [{"name": INPUT, "datatype": "FP32", "shape": [-1, *defense.input_shape]}],
                "outputs": [
                    {"name": name, "datatype": OUTPUTS[name].datatype, "shape": shapes[name]} for name in shapes
                ],
            }
        )

    async def server_metadata(self, _: Request) -> Response:
        return json_response(
            {"name": "shieldwall", "version": version("shieldwall"), "extensions": ["binary_tensor_data"]}
        )

    async def health(self, _: Request) -> Response:
        # The defense is loaded before the first request, and replaced only by one that works.
        return json_response({"live": True, "ready": True})

    async def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _defense(self, request: Request) -> Defense:
        name, asked = self._model.name, request.path_params
        if asked["model"] != name:
            raise HTTPException(404, f"Unknown model {asked['model']!r}. This server has {name!r}.")
        if asked.get("version", MODEL_VERSION) != MODEL_VERSION:
            raise HTTPException(404, f"Unknown version {asked['version']!r}. Leave it out, or use {MODEL_VERSION}.")
        return self._model.defense

    async def _decoded(self, decode: Callable[[bytearray], T], body: bytearray) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._decoders, decode, body)
