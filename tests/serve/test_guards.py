import gzip
import http.client
import json
import socket
import zlib
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

import shieldwall as sw
from shieldwall.serve import create_app, intake


def exchange(port, request):
    """The response to bytes that no ordinary client would send."""
    with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
        connection.sendall(request)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, response.read().decode()


def test_a_token_guards_all_but_health(serve, monkeypatch, message, x):
    monkeypatch.setenv("SHIELDWALL_TOKEN", "s3cret")
    client = serve()
    for path in ("/v2/health/live", "/v2/health/ready"):
        assert client.get(client.root + path).status_code == 200
    for path in ("/v2", "/metrics", "/v2/models/tiny", "/v2/models/other/ready", "/v2/health/live/x"):
        assert client.get(client.root + path).headers["WWW-Authenticate"] == "Bearer"
    attempts = {b"Bearer s3cret": 200, b"bearer s3cret": 200, b"Bearer s3cre": 401, b"s3cret": 401, b"Bearer \xe9": 401}
    for header, status in attempts.items():
        assert client.post("infer", json=message(x), headers={b"Authorization": header}).status_code == status


@pytest.mark.parametrize("token", ["", "hunter2 \n"])
def test_an_unusable_token_is_refused_and_not_shown(folder, monkeypatch, token):
    monkeypatch.setenv("SHIELDWALL_TOKEN", token)
    with pytest.raises(sw.InputError, match="token: must be one word") as error:
        create_app(folder)
    assert "hunter2" not in str(error.value)


def test_web_pages_are_kept_out(serve, message, x):
    client = serve()
    for headers, status in [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "LOCALHOST:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "[::1]"}, 200),
    ]:
        response = client.post("infer", content=json.dumps(message(x)), headers=headers)
        assert response.status_code == status, headers
        assert "access-control-allow-origin" not in response.headers


def test_the_operator_can_let_a_page_or_a_proxy_in(serve):
    client = serve(allow_origins=["http://localhost:3000/"], allow_hosts=["Models.example"])
    page = {"Origin": "http://localhost:3000"}
    assert client.options("infer", headers=page | {"Access-Control-Request-Method": "POST"}).status_code == 200
    response = client.get("ready", headers=page | {"Host": "models.example"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, page["Origin"])
    assert client.get("ready", headers={"Origin": "http://localhost:3001"}).status_code == 403


def test_any_name_serves_away_from_loopback(tiny):
    # TestClient opens no socket. It only tells the app that the request arrived at this address.
    client = TestClient(create_app(tiny), base_url="http://192.0.2.1")
    assert client.get("/v2", headers={"Host": "models"}).status_code == 200
    assert client.get("/v2", headers={"Origin": "https://page.example"}).status_code == 403


def test_the_body_is_bounded_however_it_is_sent(serve, message, x):
    client, full = serve(max_body=1), json.dumps(message(x)).encode().ljust(2**20)
    for body, status in [(full, 200), (full + b" ", 413)]:
        for content, encoding in [
            (body, "identity"),
            (iter([body[:1000], body[1000:]]), "identity"),
            (gzip.compress(body), "gzip"),
            (iter([zlib.compress(body)]), "deflate"),
        ]:
            response = client.post("infer", content=content, headers={"Content-Encoding": encoding})
            assert response.status_code == status
    assert "1 MiB" in response.json()["error"]
    assert client.post("image", content=full * 2).status_code == 413


def test_a_damaged_compressed_body(serve, message, x):
    client, packed = serve(), gzip.compress(json.dumps(message(x)).encode())
    for body in (packed[:-4], packed + b"more", b"plain"):
        response = client.post("infer", content=body, headers={"Content-Encoding": "gzip"})
        assert (response.status_code, "gzip" in response.json()["error"]) == (400, True)


def test_a_client_that_sends_everything_before_it_reads_hears_the_cause(serve):
    with closing(http.client.HTTPConnection("127.0.0.1", serve(max_body=1).port)) as connection:
        connection.request("POST", "/v2/models/tiny/infer", bytes(2**25), {"Connection": "close"})
        assert connection.getresponse().status == 413


def test_an_announced_excess_is_refused_unread_and_a_stalled_body_times_out(serve, monkeypatch):
    monkeypatch.setattr(intake, "STALL_SECONDS", 0.05)
    port, head = serve(max_queue=1).port, b"POST /v2/models/tiny/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
    assert [exchange(port, head % size)[0] for size in (10**12, 10, 10)] == [413, 408, 408]


def test_headers_are_bounded(serve):
    status, cause = exchange(serve().port, b"GET /v2 HTTP/1.1\r\nPadding: ".ljust(2**16 + 1, b"x"))
    assert (status, "64 KiB" in cause) == (400, True)


def test_an_offer_of_http2_is_declined_without_losing_the_body(serve, message, tiny, x, caplog):
    client, offer = serve(), {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    for _ in range(2):
        response = client.post("infer", json=message(x), headers=offer)
        assert response.json()["outputs"][0]["data"] == tiny.predict(x).tolist()
    assert "upgrade" not in caplog.text
