import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import shieldwall as sw
from shieldwall.serve.batching import Batcher


def metrics(client):
    families = text_string_to_metric_families(client.get(f"{client.root}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


class Jam:
    """Holds the inference thread in its first batch, so that later requests queue up in order. A white image fails."""

    def __init__(self, client, monkeypatch):
        self.client, self.sizes, self._sent = client, [], []
        self._entered, self._open, self._pool = threading.Event(), threading.Event(), ThreadPoolExecutor(40)
        self._predict, client.model.defense.predict = client.model.defense.predict, self._held

        async def noting_arrival(*arguments, answer=Batcher.answer):
            self._settled.set()
            return await answer(*arguments)

        monkeypatch.setattr(Batcher, "answer", noting_arrival)

    def _held(self, x, seed):
        self.sizes.append(len(x))
        self._entered.set()
        self._open.wait()
        if x.flatten(1).eq(1).all(1).any():
            raise RuntimeError("a secret detail")
        return self._predict(x, seed=seed)

    def send(self, *messages):
        """Each is in the batcher's queue, or refused, before the next sets out."""
        client = self.client
        # A connection each: httpx's pool may close one that another thread has just taken.
        post = partial(httpx.post, f"{client.base_url}infer", trust_env=False, verify=False, timeout=client.timeout)
        for message in messages:
            self._settled = settled = threading.Event()
            body = message if isinstance(message, bytes) else json.dumps(message)
            self._sent.append(self._pool.submit(post, content=body))
            self._sent[-1].add_done_callback(lambda _, settled=settled: settled.set())
            settled.wait()
            assert self._entered.wait(client.timeout.read)

    def release(self):
        self._open.set()
        self._pool.shutdown()
        return [future.result() for future in self._sent]


@pytest.fixture
def jammed(serve, monkeypatch):
    with ExitStack() as stack:

        def start(*defense, **settings):
            jam = Jam(serve(*defense, **settings), monkeypatch)
            stack.callback(jam.release)
            return jam

        yield start


def outputs(response):
    return {each["name"]: each["data"] for each in response.json()["outputs"]}


@pytest.mark.parametrize(("max_batch", "sizes"), [(64, [2, 18]), (4, [2, 8, 8, 2]), (1, [2] * 10)])
def test_waiting_requests_share_a_batch_and_get_their_own_answers(jammed, message, tiny, x, max_batch, sizes):
    jam, parts = jammed(max_batch=max_batch), x[:20].split(2)
    jam.send(*map(message, parts))
    assert [outputs(each)["label"] for each in jam.release()] == [tiny.predict(part).tolist() for part in parts]
    assert jam.sizes == sizes
    counts = metrics(jam.client)
    assert counts["shieldwall_batch_requests_count",] == len(sizes)
    assert counts["shieldwall_samples_total", "label"] == 20
    assert counts["shieldwall_queue_requests",] == 0


def test_batch_mates_may_differ_or_fail(jammed, message, tiny, x):
    jam, pixels = jammed(), (x * 255).byte()
    bad = [message(x + 1), message(torch.ones(1, 1, 8, 8))]
    jam.send(message(x), *bad, message(x[:7]), message(pixels, datatype="UINT8"), message(x[5:], "flag"))
    _, out_of_range, failing, floats, as_bytes, flags = jam.release()
    assert (out_of_range.status_code, failing.status_code) == (400, 500)
    assert "secret" not in failing.json()["error"]
    assert outputs(floats) == {"label": tiny.predict(x[:7]).tolist()}
    assert outputs(as_bytes) == {"label": tiny.predict(pixels).tolist()}
    assert outputs(flags) == {"flag": tiny.flag(x[5:]).tolist()}


@pytest.mark.parametrize(("limit", "room"), [({"max_queue": 3}, 3), ({"max_body": 2**-6}, 8)])
def test_a_full_queue_answers_429_and_recovers(jammed, message, x, limit, room):
    jam, body = jammed(**limit), json.dumps(message(x[:1])).encode().ljust(2**14)
    jam.send(*[body] * room)
    assert metrics(jam.client)["shieldwall_queue_requests",] == room
    refused = jam.client.post("infer", content=body)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert "queue is full" in refused.json()["error"]
    assert jam.client.get("ready").status_code == 200
    assert [each.status_code for each in jam.release()] == [200] * room
    assert jam.client.post("infer", content=body).status_code == 200


def test_a_reload_may_change_shape_and_classes_while_requests_wait(jammed, message, make_defense, tiny, x, tmp_path):
    newer, color, link = make_defense((3, 8, 8), "xy"), x[:39].view(13, 3, 8, 8), tmp_path / "current"
    tiny.save(tmp_path / "old")
    newer.save(tmp_path / "new")
    link.symlink_to("old")
    jam = jammed(link)
    jam.send(message(x), message(x, "flag"))
    link.unlink()
    link.symlink_to("new")
    jam.client.model.reload()
    jam.send(message(color), message(x))
    _, waiting, fresh, outdated = jam.release()
    assert outputs(waiting) == {"flag": tiny.flag(x).tolist()}
    assert (fresh.json()["model_name"], outputs(fresh)) == ("current", {"label": newer.predict(color).tolist()})
    assert "(N, 3, 8, 8)" in outdated.json()["error"]

    next((tmp_path / "new/weights").iterdir()).write_text("<html>")
    with pytest.raises(sw.InputError, match="checksum"):
        jam.client.model.reload()
    assert outputs(jam.client.post("infer", json=message(color))) == outputs(fresh)


def test_metrics_count_by_route_and_hold_no_text_of_a_clients(serve, message, tiny, x):
    client = serve()
    client.post("infer", json=message(x, "label", "flag"))
    client.post("infer", content="nonsense")
    client.get("anything")
    client.post(f"{client.root}/v2/models/anything/infer")
    counts = metrics(client)
    requests = {key[1:]: count for key, count in counts.items() if key[0] == "shieldwall_requests_total"}
    assert requests == {("infer", "200"): 1, ("infer", "400"): 1, ("infer", "404"): 1, ("none", "404"): 1}
    assert counts["shieldwall_flags_total",] == tiny.flag(x).sum()
    assert counts["shieldwall_request_seconds_count", "infer"] == 3
