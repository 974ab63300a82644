import io
import json
import random

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import shieldwall as sw
from shieldwall.serve import create_app


@pytest.fixture
def client(serve):
    with triton.InferenceServerClient(f"127.0.0.1:{serve(scores=True).port}") as connected:
        yield connected


def tensors(values, binary=True):
    tensor = triton.InferInput("input", list(values.shape), np_to_triton_dtype(values.dtype))
    return [tensor.set_data_from_numpy(values, binary)]


def test_triton_reads_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("tiny")
    assert client.is_model_ready("tiny", "1")
    assert not client.is_model_ready("tiny", "2")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    model = client.get_model_metadata("tiny")
    assert model["inputs"] == [{"name": "input", "datatype": "FP32", "shape": [-1, 1, 8, 8]}]
    assert [tuple(each.values()) for each in model["outputs"]] == [
        ("label", "INT64", [-1]),
        ("flag", "BOOL", [-1]),
        ("scores", "FP32", [-1, 4]),
    ]
    with pytest.raises(InferenceServerException, match="This server has 'tiny'"):
        client.get_model_metadata("other")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [(True, True, True), (False, False, False), (True, False, True)])
def test_triton_gets_the_defenses_answers(client, tiny, x, compression, binary):
    outputs = [triton.InferRequestedOutput(*each) for each in zip(["flag", "label", "scores"], binary, strict=True)]
    compressed = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer("tiny", tensors(x.numpy(), binary[1]), outputs=outputs, request_id="é1", **compressed)
    assert result.get_response()["id"] == "é1"
    assert tuple("data" not in each for each in result.get_response()["outputs"]) == binary
    assert result.as_numpy("label").tolist() == tiny.predict(x).tolist()
    assert result.as_numpy("flag").tolist() == tiny.flag(x).tolist()
    np.testing.assert_allclose(result.as_numpy("scores"), tiny(x), atol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_datatype_gives_labels_alone_by_default(client, tiny, x, dtype, binary):
    values = (x * (255 if dtype == "uint8" else 1)).numpy().astype(dtype)
    for batch in (values, values[:, 0], values[:0]):
        result = client.infer("tiny", tensors(batch, binary), model_version="1", priority=2, timeout=10**6)
        assert [each["name"] for each in result.get_response()["outputs"]] == ["label"]
        assert result.as_numpy("label").tolist() == tiny.predict(batch).tolist()


def test_a_request_of_many_pieces_keeps_its_order(client, tiny):
    values = np.random.default_rng(0).integers(256, size=(20_000, 1, 8, 8), dtype=np.uint8)
    assert np.array_equal(client.infer("tiny", tensors(values)).as_numpy("label"), tiny.predict(values))


def test_nested_data(serve, message, tiny, x):
    response = serve().post("infer", json=message(x, data=x.tolist()))
    assert response.json()["outputs"][0]["data"] == tiny.predict(x).tolist()


def test_scores_are_off_by_default(serve, message, x):
    client = serve()
    assert "scores" not in client.get(f"{client.root}/v2/models/tiny").text
    for response in (client.post("infer", json=message(x, "scores")), client.post("image?outputs=scores")):
        assert response.status_code == 400
        assert "--scores" in response.json()["error"]


def test_a_random_defense_draws_afresh_but_its_scores_match_its_labels(serve, message, make_defense, x):
    defense = make_defense()
    client = serve(defense, strategy="rd", scores=True)
    first, second = (client.post("infer", json=message(x, "label", "scores")).json()["outputs"] for _ in range(2))
    assert first[0]["data"] == np.reshape(first[1]["data"], (-1, 4)).argmax(1).tolist()
    assert first[0]["data"] != second[0]["data"]
    assert defense.strategy == "mv"
    assert "no detector" in client.post("infer", json=message(x, "flag")).json()["error"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "image"}, "name: Input should be 'input'"),
        ({"datatype": "BYTES"}, "'FP32'"),
        ({"shape": [-1, 1, 8, 8]}, "shape.0"),
        ({"shape": "1,1,8,8"}, "shape"),
        ({"shape": [1, 8, 8, 1]}, "channels first"),
        ({"shape": [64]}, "(N, 1, 8, 8)"),
        ({"shape": [2**30, 1, 8, 8]}, "`data` has 64"),
        ({"shape": [0, *[2**30] * 4], "data": []}, "shape"),
        ({"data": None}, "either `data` or"),
        ({"data": ["0.5"] * 64}, "only numbers"),
        ({"data": [True] * 64}, "only numbers"),
        ({"data": [0] * 63 + [[0]]}, "only numbers"),
        ({"data": [[0] * 64]}, "nested exactly"),
        ({"data": [10**400] * 64}, "too large"),
        ({"data": [1e300] * 64}, "inf"),
        ({"data": [float("nan")] * 64}, "nan"),
        ({"data": [255] * 64}, "[0, 1]"),
        ({"datatype": "UINT8"}, "whole numbers"),
        ({"datatype": "UINT8", "data": [256] * 64}, "whole numbers"),
        ({"parameters": {"binary_data_size": 256}}, "not both"),
        ({"parameters": {"shared_memory_region": "a"}}, "shared_memory_region"),
    ],
)
def test_a_bad_tensor_gets_its_cause(serve, message, tiny, x, changes, cause):
    response = serve(tiny).post("infer", content=json.dumps(message(x[:1], **changes)))
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_a_bad_request_gets_its_cause(serve, message, x):
    client, good = serve(), message(x[:1])
    head = json.dumps(message(x[:1], data=None, parameters={"binary_data_size": 8})).encode()

    def binary(data, length):
        return client.post("infer", content=head + data, headers={"Inference-Header-Content-Length": str(length)})

    for response, status, cause in [
        (client.post("infer"), 400, "Invalid JSON"),
        (client.post("infer", content=b"\xff\xfe"), 400, "Invalid JSON"),
        (client.post("infer", content=b"[" * 100_000), 400, "not an inference request"),
        (client.post("infer", json={"instances": []}), 400, "inputs: Field required"),
        (client.post("infer", json={"inputs": good["inputs"] * 2}), 400, "at most 1"),
        (client.post("infer", json=good | {"id": 7}), 400, "id:"),
        (client.post("infer", json=good | {"parameters": {"strategy": "rd"}}), 400, "strategy"),
        (client.post("infer", json=message(x, "labels")), 400, "Did you mean label?"),
        (client.post("infer", content=head + bytes(8)), 400, "needs the header"),
        (binary(bytes(8), "ten"), 400, "'ten'"),
        (binary(bytes(8), 10**6), 400, "at most"),
        (binary(bytes(9), len(head)), 400, "leaves 9 bytes"),
        (binary(bytes(8), len(head)), 400, "takes 256 bytes"),
        (client.post("infer", content=b"{}", headers={"Content-Encoding": "br"}), 415, "gzip"),
        (client.post("image", content=b"<html>"), 400, "not a readable image"),
        (client.post("image"), 400, "not a readable image"),
        (client.post("image", files={"file": b"x"}), 415, "--data-binary"),
        (client.post("image?strategy=rd"), 400, "'strategy'"),
        (client.get("infer"), 405, "POST"),
        (client.get("config"), 404, "no such route"),
    ]:
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text


def test_damaged_bodies_never_get_a_500(serve, message, x):
    client, rng, picture = serve(), random.Random(0), io.BytesIO()
    Image.fromarray((x[0, 0] * 255).byte().numpy()).save(picture, "PNG")
    bodies = {"infer": json.dumps(message(x[:1].round(), "flag")).encode(), "image": picture.getvalue()}
    for route, body in [*bodies.items()] * 60:
        at = rng.randrange(len(body))
        damaged = body[:at] + bytes([rng.choice(b'[]{}",:-e09\0\xff')]) + body[at + rng.randrange(3) :]
        assert client.post(route, content=damaged).status_code in (200, 400)


def test_an_image_file_gets_the_answer_of_the_predict_command(serve, shieldwall, folder, photos, tmp_path):
    client, sideways = serve(), Image.Exif()
    sideways[0x0112] = 6
    for index, photo in enumerate(photos):
        picture = Image.fromarray((photo * 255).byte().permute(1, 2, 0).numpy())
        picture.save(tmp_path / f"{index}.jpg", exif=sideways)
        picture.convert("RGBA").rotate(30).save(tmp_path / f"{index}.png")
    rows = json.loads(shieldwall("predict", folder, tmp_path, "--detect", "--json", "--device=cpu")[1])["predictions"]
    assert len({row["label"] for row in rows}) > 1
    for row in rows:
        response = client.post("image?outputs=flag", content=(tmp_path / row["input"]).read_bytes())
        assert response.json() == {"label": row["label"], "class": row["class"], "flag": row["flagged"]}


def test_an_abstention_has_no_class(serve, make_defense):
    defense, picture = make_defense(), io.BytesIO()
    defense.predict = lambda x, seed: torch.full([len(x)], -1)
    Image.new("L", (8, 8)).save(picture, "PNG")
    assert serve(defense).post("image", content=picture.getvalue()).json() == {"label": -1, "class": None}


def test_inputs_that_are_not_images(serve, message, make_defense, x):
    defense, rows = make_defense((64,), "xy", ["identity"]), x.flatten(1)
    client = serve(defense)
    assert client.post("infer", json=message(rows)).json()["outputs"][0]["data"] == defense.predict(rows).tolist()
    assert client.get("classes").json() == {"classes": ["x", "y"]}
    assert "(64,)" in client.post("image", content=b"").json()["error"]


def test_the_app_mounts_in_another(folder, message, tiny, x):
    outer = FastAPI()
    outer.mount("/models", create_app(folder, "cpu", token="secret", name="my model"))
    client = TestClient(outer)
    assert client.get("/models/v2/health/ready").status_code == 200
    assert client.get("/models/v2").status_code == 401
    for _ in range(2):
        response = client.post(
            "/models/v2/models/my model/infer", json=message(x), headers={"Authorization": "Bearer secret"}
        )
        assert response.json()["outputs"][0]["data"] == tiny.predict(x).tolist()
    with pytest.raises(sw.InputError, match="max_bach: no such setting"):
        create_app(folder, max_bach=1)
