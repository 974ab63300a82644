import socket
import threading
import time

import httpx
import pytest
import torch
import uvicorn

import shieldwall as sw
from shieldwall.serve import create_app, intake, refusals
from shieldwall.serve.connection import Connection

# Only a hang should meet a timeout, however busy the machine is.
PATIENCE_SECONDS = 120


def untrained(shape=(1, 8, 8), classes="abcd", transforms=("identity", "flip_both", "rotate_90"), strategy="mv"):
    """Its labels vary with the input, which is all that a server's tests need."""
    blueprint, members = sw.models.Blueprint.of("mlp(width=8)", shape, len(classes)), []
    for seed, transform in enumerate(transforms):
        model = blueprint.create(seed)
        with torch.no_grad():
            model[1].weight.sub_(model[1].weight.mean(1, keepdim=True)).mul_(50)
        members.append(sw.Member(transform, model, blueprint=blueprint))
    return sw.Defense(members, shape, list(classes), strategy)


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("SHIELDWALL_TOKEN", raising=False)


@pytest.fixture(autouse=True)
def patient_server(monkeypatch):
    monkeypatch.setattr(intake, "STALL_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(refusals, "DRAIN_SECONDS", PATIENCE_SECONDS)


@pytest.fixture(scope="session")
def make_defense():
    return untrained


@pytest.fixture(scope="session")
def x():
    return torch.rand(40, 1, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="session")
def folder(tmp_path_factory, x):
    defense, path = untrained(), tmp_path_factory.mktemp("served") / "tiny"
    defense.calibrate(x, false_alarm=0.3)
    assert len(defense.predict(x).unique()) > 2
    defense.save(path)
    return path


@pytest.fixture(scope="session")
def tiny(folder):
    return sw.load(folder, "cpu")


@pytest.fixture(scope="session")
def message():
    def as_json(x, *outputs, **changes):
        tensor = {"name": "input", "datatype": "FP32", "shape": list(x.shape), "data": x.flatten().tolist()}
        return {"inputs": [tensor | changes], "outputs": [{"name": name} for name in outputs]}

    return as_json


@pytest.fixture(scope="module")
def port_and_apps():
    """One real server on loopback, which passes requests to the latest app in the list."""
    apps = []

    async def latest(scope, receive, send):
        await apps[-1](scope, receive, send)

    options = {"ws": "none", "lifespan": "off", "log_config": None, "timeout_keep_alive": PATIENCE_SECONDS}
    server = uvicorn.Server(uvicorn.Config(latest, http=Connection, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        yield listener.getsockname()[1], apps
        server.should_exit = True
        thread.join(PATIENCE_SECONDS)


@pytest.fixture
def serve(port_and_apps, folder):
    """Serves a defense with some settings, and returns a client whose paths start at the model's."""
    port, apps = port_and_apps
    # On one connection, the server finishes with a request, and counts it, before it starts on the next.
    one_connection = httpx.Limits(keepalive_expiry=None)
    with httpx.Client(trust_env=False, verify=False, timeout=PATIENCE_SECONDS, limits=one_connection) as client:

        def start(defense=folder, **settings):
            apps[:] = [create_app(defense, "cpu", **settings)]
            client.model, client.port, client.root = apps[0].state.model, port, f"http://127.0.0.1:{port}"
            client.base_url = f"{client.root}/v2/models/{client.model.name}"
            return client

        yield start
