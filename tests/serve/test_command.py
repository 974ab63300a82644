import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

AUTHORIZED = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def process(tiny, tmp_path):
    tiny.save(tmp_path / "digits")
    (tmp_path / "token").write_text("s3cret\r\n", "utf-8-sig")
    command = [sys.executable, "-m", "shieldwall", "serve", ".", "--port=0", "--device=cpu", "--token-file=../token"]
    with subprocess.Popen(command, cwd=tmp_path / "digits", stderr=subprocess.PIPE, text=True) as started:
        watchdog = threading.Timer(300, started.kill)
        watchdog.start()
        yield started
        watchdog.cancel()
        started.kill()


def test_a_deployment_from_start_to_stop(process, make_defense, message, tiny, x, tmp_path):
    root, port = re.search(r"(http://127\.0\.0\.1:(\d+))/v2/models/digits ", process.stderr.readline()).groups()
    newer, done, body = make_defense(transforms=["rotate_90"]), threading.Event(), json.dumps(message(x)).encode()
    old, new = tuple(tiny.predict(x).tolist()), tuple(newer.predict(x).tolist())
    assert old != new
    under_way = threading.Barrier(3 + 1)

    def connect():
        # One for each thread: httpx's pool may close a connection that another thread has just taken.
        return httpx.Client(base_url=root, headers=AUTHORIZED, trust_env=False, verify=False, timeout=None)

    def ask(client):
        return tuple(client.post("/v2/models/digits/infer", content=body).json()["outputs"][0]["data"])

    def keep_asking():
        with connect() as own:
            answers = [ask(own)]
            under_way.wait(120)
            return answers + [ask(own) for _ in iter(done.is_set, True)]

    def hang_up():
        process.send_signal(signal.SIGHUP)
        return process.stderr.readline()

    with connect() as client, ThreadPoolExecutor() as pool:
        assert client.get("/v2", headers={"Authorization": "none"}).status_code == 401
        askers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            under_way.wait(120)
            (tmp_path / "digits/manifest.json").write_text("{")
            assert re.search("old defense stays.*manifest.json", hang_up())
            assert ask(client) == old
            newer.save(tmp_path / "digits", overwrite=True)
            assert "Reloaded" in hang_up()
            assert ask(client) == new
        finally:
            done.set()
        assert {old} <= set().union(*(asker.result() for asker in askers)) <= {old, new}
        assert len(re.findall(r'reloads_total\{outcome="(?:ok|failed)"\} 1.0', client.get("/metrics").text)) == 2

    with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as slow:
        # The server says "100 Continue" once the request is under way. It must then outlast the order to stop.
        headers = AUTHORIZED | {"Content-Length": len(body), "Expect": "100-continue"}
        slow.request("POST", "/v2/models/digits/infer", headers=headers)
        assert slow.sock.recv(100).startswith(b"HTTP/1.1 100")
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.4)
        slow.send(body)
        assert tuple(json.load(slow.getresponse())["outputs"][0]["data"]) == new
    assert (process.wait(), process.stderr.read().split()[2:]) == (0, ["Stopped."])


def test_mistakes_exit_with_the_remedy(shieldwall, folder, tmp_path):
    (tmp_path / "empty").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([folder, "--port", taken.getsockname()[1]], "is in use"),
            ([folder, "--port", 70000], "65535"),
            ([folder, "--port", 0, "--max-batch", 0], "max_batch"),
            ([folder, "--port", 0, "--strategy", "best"], "Unknown strategy"),
            ([folder, "--port", 0, "--token-file", tmp_path / "empty"], "not empty"),
            ([folder, "--port", 0, "--token-file", tmp_path / "absent"], "absent"),
            ([folder, "--port", 0, "--allow-origin", "localhost:3000"], "scheme"),
            ([tmp_path, "--port", 0], "not a stored defense"),
        ]:
            code, _, error = shieldwall("serve", *arguments)
            assert (code, cause in error) == (2, True), error


def test_without_the_extra(shieldwall, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    monkeypatch.delitem(sys.modules, "shieldwall.serve")
    code, _, error = shieldwall("serve", folder)
    assert (code, "pip install '.[serve]'" in error) == (2, True)
