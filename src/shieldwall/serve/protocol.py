"""Inference requests and responses of the Open Inference Protocol v2, with its extension for binary tensors."""

import math
import re
from itertools import chain
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json
from starlette.responses import Response

from shieldwall.errors import InputError
from shieldwall.serve.model import OUTPUTS, Answers
from shieldwall.settings import describe

Array: TypeAlias = np.ndarray[Any, Any]

INPUT = "input"
JSON_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"FP32": "<f4", "UINT8": "u1", "FP16": "<f2", "FP64": "<f8"}
# The protocol lets a server ignore parameters, but whoever sends these would misread the answer.
REFUSED_PARAMETERS = ("classification", "shared_memory_region", "strategy", "seed")


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class Parameters(_Strict):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _none_refused(cls, given: Any) -> Any:
        for name in REFUSED_PARAMETERS:
            if isinstance(given, dict) and name in given:
                raise ValueError(f"this server does not take {name} from a client")
        return given


class RequestInput(_Strict):
    name: Literal["input"]
    shape: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1, max_length=8, fail_fast=True)]
    datatype: Literal["FP32", "UINT8", "FP16", "FP64"]
    parameters: Parameters | None = None
    data: list[Any] | None = None


class RequestOutput(_Strict):
    name: str
    parameters: Parameters | None = None


class InferenceRequest(_Strict):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: Annotated[list[RequestInput], Field(min_length=1, max_length=1, fail_fast=True)]
    outputs: Annotated[list[RequestOutput], Field(max_length=len(OUTPUTS), fail_fast=True)] | None = None

    def wanted(self) -> dict[str, bool]:
        """The outputs to send, each with whether it goes as binary data."""
        default = bool(self.parameters and self.parameters.binary_data_output)
        choices = {each.name: each.parameters and each.parameters.binary_data for each in self.outputs or ()}
        return {name: default if each is None else bool(each) for name, each in choices.items()} or {"label": default}


def read_request(body: bytearray, json_length: str | None) -> tuple[InferenceRequest, Array]:
    """The request and its tensor. `json_length` is the header that says where binary data begins."""
    if json_length is not None and not (re.fullmatch("[0-9]{1,18}", json_length) and int(json_length) <= len(body)):
        raise InputError(f"{JSON_LENGTH} must count the bytes of JSON, {len(body)} at most; it is {json_length!r}.")
    split = len(body) if json_length is None else int(json_length)
    try:
        request = InferenceRequest.model_validate_json(body[:split])
    except ValidationError as error:
        unmarked = json_length is None and b"binary_data_size" in body
        hint = f" Binary data needs the header {JSON_LENGTH}." if unmarked else ""
        raise InputError(f"The body is not an inference request. {describe(error)}{hint}") from None
    tensor, binary = request.inputs[0], body[split:]
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size is None) == (tensor.data is None):
        raise InputError("The input needs either `data` or the parameter `binary_data_size`, and not both.")
    if len(binary) != (size or 0):
        raise InputError(f"binary_data_size is {size or 0}, but {JSON_LENGTH} leaves {len(binary)} bytes of data.")
    values = _from_binary(binary, tensor) if tensor.data is None else _from_json(tensor.data, tensor)
    tensor.data = None  # Many times the array's size, and the request may wait in the queue.
    try:
        return request, values.reshape(tensor.shape)
    except ValueError:
        raise InputError(f"No tensor can have the shape {tensor.shape}.") from None


def write_response(model: str, request: InferenceRequest, answers: Answers) -> Response:
    outputs, binary = [], []
    for name, as_binary in request.wanted().items():
        values = answers[name]
        output: dict[str, Any] = {"name": name, "datatype": OUTPUTS[name].datatype, "shape": values.shape}
        if as_binary:
            binary.append(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
            output["parameters"] = {"binary_data_size": values.nbytes}
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    response = json_response({"model_name": model, "id": request.id or "", "outputs": outputs})
    if not binary:
        return response
    headers = {JSON_LENGTH: str(len(response.body))}
    return Response(b"".join([response.body, *binary]), headers=headers, media_type="application/octet-stream")


def json_response(content: dict[str, Any]) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def _from_binary(binary: bytearray, tensor: RequestInput) -> Array:
    dtype = np.dtype(DATATYPES[tensor.datatype])
    if len(binary) != (needed := math.prod(tensor.shape) * dtype.itemsize):
        raise InputError(f"{tensor.datatype} data of shape {tensor.shape} takes {needed} bytes, not {len(binary)}.")
    return np.frombuffer(binary, dtype)


def _from_json(data: list[Any], tensor: RequestInput) -> Array:
    # NumPy alone would take "0.5" and true for numbers, and channels-last nesting for any shape of that size.
    if data and isinstance(data[0], list):
        data = [data]
        for length in tensor.shape:
            if not all(isinstance(row, list) and len(row) == length for row in data):
                raise InputError(f"`data` must be flat, or nested exactly as the shape {tensor.shape}.")
            data = list(chain.from_iterable(data))
    if len(data) != (needed := math.prod(tensor.shape)):
        raise InputError(f"The shape {tensor.shape} takes {needed} values, but `data` has {len(data)}.")
    if not set(map(type, data)) <= {int, float}:
        raise InputError("`data` must hold only numbers.")
    try:
        values = np.array(data, np.float64)
    except OverflowError:
        raise InputError("`data` holds a number too large for any datatype.") from None
    if tensor.datatype == "UINT8" and not np.array_equal(values, values.round().clip(0, 255)):
        raise InputError("UINT8 data must be whole numbers from 0 to 255. Send floats in [0, 1] as FP32.")
    with np.errstate(over="ignore"):  # The check of the range refuses what overflows.
        return values.astype(DATATYPES[tensor.datatype])
