"""Real Ray clusters on loopback. Whatever they compute is compared with the same call in this process."""

import json
import os
import secrets
import socket
import sys
import time
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import shieldwall as sw
from shieldwall import parallel
from shieldwall.building.workshop import Workshop
from shieldwall.cli.options import import_plugins
from shieldwall.models import ARCHITECTURES
from shieldwall.parallel.connection import connected, quiet_ray
from shieldwall.transforms.definition import TRANSFORMS

PLUGIN = '''
import os, signal
from pathlib import Path

import torch
import shieldwall as sw

HOME = os.getpid()


class Net(torch.nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, classes)

    def forward(self, x):
        return self.layer(x.flatten(1))


@sw.models.register
def traveling_net(input_shape, classes):
    return Net(torch.Size(input_shape).numel(), classes)


@sw.transforms.register
def fatal_once(x):
    """Kills the first worker that runs it."""
    if os.getpid() != HOME and not Path(MARK).exists():
        Path(MARK).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return 1 - x
'''
CPU = torch.device("cpu")
# Only a hang should meet a timeout, however busy the machine is.
PATIENCE_SECONDS = 300


@pytest.fixture(scope="module", autouse=True)
def one_thread_and_a_token():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Without one, Ray writes a token to the home folder.
    with patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32)):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="class")
def nodes():
    with quiet_ray(loopback=True) as ray:
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 1, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            cluster.add_node(num_cpus=1)
            # One connection for all the tests spares the workers importing torch again.
            with connected(cluster.address):
                assert len(ray.nodes()) == 2
                yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def plugin(tmp_path):
    """A plugin whose file is gone, as it is for a worker on another machine. Gives the mark of its kill."""
    path, mark = tmp_path / "traveling_plugin.py", tmp_path / "killed"
    path.write_text(f"{PLUGIN}\nMARK = {str(mark)!r}\n")
    import_plugins([str(path)])
    path.unlink()
    yield mark
    del sys.modules["traveling_plugin"], ARCHITECTURES._entries["traveling_net"], TRANSFORMS._entries["fatal_once"]


def weights(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    members = [manifest["undefended"], *manifest["members"]]
    return [(each["name"], each["sha256"], each["validation_accuracy"]) for each in members], manifest["detector"]


def assert_same_report(first, second):
    assert first.clean_accuracy > 0.5
    np.testing.assert_array_equal(first.adversarial, second.adversarial)
    assert (first.by_threat, first.curve, first.checks) == (second.by_threat, second.curve, second.checks)
    assert first.outcomes == second.outcomes


def of_children(ask):
    """`ask` of each running process below this one. Ray's workers come and go meanwhile."""
    from ray._private.utils import psutil  # Ray carries its own.

    answers = []
    for process in psutil.Process().children(recursive=True):
        # Linux denies access to a process that is exiting.
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.status() != psutil.STATUS_ZOMBIE:
                answers.append(ask(process))
    return answers


def assert_only_loopback_is_used():
    assert not any(of_children(lambda process: "dashboard.py" in " ".join(process.cmdline())))
    sockets = [each for found in of_children(lambda process: process.net_connections()) for each in found]
    addresses = {ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses
    assert all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses), addresses


class TestTwoNodes:
    def test_jobs_run_on_both_nodes_and_mistakes_come_back_as_they_are(self, nodes, tmp_path):
        def meet(me):
            import ray

            (tmp_path / str(me)).touch()
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
            return ray.get_runtime_context().get_node_id(), os.environ["RAY_USAGE_STATS_ENABLED"]

        with parallel.open_pool(nodes.address, CPU) as pool:
            results = dict(pool.map(meet, [0, 1]))
            assert results[0][0] != results[1][0]
            assert results[0][1] == "0"
            with pytest.raises(sw.InputError, match=r"^Unknown transformation 'nonesuch'"):
                list(pool.map(sw.transforms.get, ["nonesuch"]))
            with pytest.raises(sw.InputError, match="cannot be sent"), socket.socket() as unpicklable:
                list(pool.map(print, [unpicklable]))
        assert_only_loopback_is_used()
        with pytest.raises(sw.InputError, match="no node with a GPU"), parallel.open_pool("auto", torch.device("cuda")):
            pass

    def test_an_evaluation_of_a_defense_is_the_same(self, nodes, defense, test_digits, monkeypatch):
        monkeypatch.setattr("shieldwall.evaluation.trial.PIECE_VALUES", 0)
        monkeypatch.setattr("shieldwall.evaluation.trial.FEWEST_IN_PIECE", 3)
        smaller = defense.subset(["shift_left", "noise_gaussian"])
        settings = {"threats": ["white-box", "adaptive"], "dissimilarities": [0.1], "eot_draws": 1, "effort": 0.02}
        run = partial(sw.evaluate, smaller, *test_digits, eps=0.05, limit=6, progress=False, **settings)
        assert_same_report(run(cluster=nodes.address), run())

    def test_an_evaluation_of_a_plain_model_is_the_same(self, nodes, defense, test_digits):
        settings = {"threats": "all", "labels": 8, "queries": 100, "query_samples": 2, "effort": 0.02}
        run = partial(
            sw.evaluate, defense.undefended.model, *test_digits, eps=0.03, limit=6, progress=False, **settings
        )
        assert_same_report(run(cluster=nodes.address), run())

    def test_a_hardened_build_is_the_same(self, nodes, shieldwall, digits_npz, tmp_path, monkeypatch):
        from shieldwall.parallel.cluster import Cluster

        sent, send = [], Cluster.map
        monkeypatch.setattr(Cluster, "map", lambda *call: sent.extend(call[2]) or send(*call))
        command = ["build", digits_npz, "--eps", 0.05, "--epochs", 2, "--arch", "mlp", "--limit", 300, "--json"]
        command += ["--transform", "identity", "--transform", "shift_left", "-o"]
        assert shieldwall(*command, tmp_path / "alone")[0] == 0
        code, out, _ = shieldwall(*command, tmp_path / "spread", "--cluster", nodes.address)
        assert (code, json.loads(out)["members"]) == (0, 2)
        assert len(sent) == 2
        assert weights(tmp_path / "spread") == weights(tmp_path / "alone")

    # This one leaves a single node, so it stays last.
    def test_a_build_outlives_a_worker_and_a_node_and_needs_no_shared_disk(
        self, nodes, digit_splits, plugin, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("SHIELDWALL_CACHE", str(tmp_path))
        digits = digit_splits[0].limited(300)
        np.save(tmp_path / "x.npy", digits.samples), np.save(tmp_path / "y.npy", digits.labels)
        streamed = sw.data.load(tmp_path, stream=True)
        (tmp_path / "x.npy").unlink()
        members = ["fatal_once", "noise_gaussian", "feature_std_norm", "shift_left"]
        build = partial(sw.build, streamed, transforms=members, arch="traveling_net", epochs=2, progress=False)
        build(output=tmp_path / "alone")

        def keep_and_kill(workshop, name, member, keep=Workshop.keep):
            for node in list(nodes.worker_nodes):
                nodes.remove_node(node, allow_graceful=False)
            return keep(workshop, name, member)

        monkeypatch.setattr(Workshop, "keep", keep_and_kill)
        built = build(output=tmp_path / "spread", cluster=nodes.address)
        assert plugin.exists()
        assert not nodes.worker_nodes
        assert weights(tmp_path / "spread") == weights(tmp_path / "alone")
        assert type(built.members[0].model) is sys.modules["traveling_plugin"].Net


def test_a_local_cluster_stays_on_loopback_and_leaves_nothing_running():
    # It differs from the two nodes only in how it starts, and a job would spend seconds on a worker's imports.
    with parallel.open_pool("local", CPU) as pool:
        import ray

        assert ray.cluster_resources()["CPU"] >= 2
        assert pool.store("there and back")() == "there and back"
        assert_only_loopback_is_used()
    # Ray kills them, but waits only a second for them to go.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(of_children(lambda process: process.name() in ("raylet", "gcs_server"))):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_cluster_that_cannot_be_had_is_named(shieldwall, digits_npz, tmp_path, monkeypatch):
    def complaint(cluster):
        code, _, err = shieldwall("build", digits_npz, "--cluster", cluster, "-o", tmp_path / "defense")
        assert code == 2
        assert not Path(tmp_path / "defense").exists()
        return err

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "No cluster answers at 127.0.0.1" in complaint(f"127.0.0.1:{closed.getsockname()[1]}")
    assert "HOST:PORT" in complaint("locale")
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install '.[cluster]'" in complaint("local")
