import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import shieldwall as sw
from shieldwall.building.members import Trainer
from shieldwall.transforms import Transform

QUICK = {"epochs": 1, "progress": False}
# It kills itself, since a signal from outside could come too late on a busy machine.
KILLED_AT_THE_THIRD_TRAINING = """
import os, signal, sys
from shieldwall.building.members import Trainer
from shieldwall.cli import main

def train(self, name, *rest, train=Trainer.train):
    if name == "noise_salt":
        os.kill(os.getpid(), signal.SIGKILL)
    return train(self, name, *rest)

Trainer.train = train
main(sys.argv[1:])
"""


def checksums(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    return [entry["sha256"] for entry in (*manifest["members"], manifest["undefended"])]


def test_a_killed_build_resumes_to_the_same_defense(digits_npz, tmp_path, shieldwall):
    names = ["shift_up", "noise_salt", "feature_std_norm", "swirl", "flip_both", "png_1"]
    command = ["build", digits_npz, "--epochs", "4", *(f"--transform={name}" for name in names), "-o"]
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    build = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_TRAINING, *command, killed], check=False)
    assert build.returncode == -signal.SIGKILL
    assert "unfinished" in shieldwall("info", killed)[2]
    assert "differs in: seed" in shieldwall(*command, killed, "--seed", 1)[2]
    next(killed.glob("weights/shift_up*")).write_bytes(b"torn")

    code, _, log = shieldwall(*command, killed)
    assert code == 0
    assert "shift_up" in log
    assert "/7 undefended" not in log
    shieldwall(*command, whole)
    assert checksums(killed) == checksums(whole)
    assert sorted(path.name for path in killed.glob("[!.]*")) == ["manifest.json", "weights"]


def test_an_interrupted_overwrite_leaves_the_old_defense(digits_npz, tmp_path, monkeypatch):
    sw.build(digits_npz, transforms="png_1", output=tmp_path, **QUICK)
    before, train = checksums(tmp_path), Trainer.train
    with pytest.raises(sw.InputError, match="overwrite"):
        sw.build(digits_npz, transforms="swirl", output=tmp_path, **QUICK)
    monkeypatch.setattr(Trainer, "train", lambda self, name, *rest: 1 / (name != "swirl") and train(self, name, *rest))
    with pytest.raises(ZeroDivisionError):
        sw.build(digits_npz, transforms="swirl", output=tmp_path, overwrite=True, seed=1, **QUICK)
    assert checksums(tmp_path) == before
    assert sw.load(tmp_path).members[0].name == "png_1"


@pytest.mark.parametrize("arch", ["compact", "lenet", "mlp"])
def test_every_architecture_learns(arch, digit_splits, test_digits):
    state = torch.get_rng_state()
    member = sw.train_member("rotate_90", digit_splits[0], arch=arch, epochs=2, limit=2000, validation=0.2)
    assert (member.predict(test_digits[0]) == test_digits[1]).float().mean() > 0.8
    assert member.validation_accuracy > 0.8
    assert torch.equal(state, torch.get_rng_state())


def test_color_arrays_with_named_labels():
    rng = np.random.default_rng(0)
    names = rng.choice(["red", "blue"], 65)
    images = rng.integers(0, 100, (65, 9, 14, 3), dtype=np.uint8)
    images[names == "red", ..., 0] += 100
    defense = sw.build(images, names, preset="athena-22", epochs=8, validation=0, progress=False)
    assert (len(defense.members), defense.input_shape) == (22, (3, 9, 14))
    assert [defense.classes[i] for i in defense.predict(images.transpose(0, 3, 1, 2), seed=0)] == names.tolist()
    mean = defense.member("feature_std_norm").transform.steps[0].parameters["mean"]
    assert mean == pytest.approx(images.mean((0, 1, 2)) / 255, abs=1e-5)


def test_noise_is_fresh_each_epoch_and_the_rest_is_computed_once(digits_npz, monkeypatch):
    calls, run = [], Transform.run
    monkeypatch.setattr(
        Transform, "run", lambda self, x, seed: calls.append((self.name, len(x), seed)) or run(self, x, seed)
    )
    sw.build(digits_npz, transforms=["noise_salt", "swirl"], epochs=3, validation=0, progress=False)
    assert len({seed for name, size, seed in calls if (name, size) == ("noise_salt", 600)}) == 3
    assert sum((name, size) == ("swirl", 600) for name, size, _ in calls) == 1


def test_repeated_transformations_become_distinct_members(digits_npz):
    first, second = sw.build(digits_npz, transforms=["identity"] * 2, **QUICK).members
    assert (first.name, second.name) == ("identity", "identity#2")
    assert not torch.equal(first.model[0].weight, second.model[0].weight)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "athena72"}, "Did you mean athena-72"),
        ({"preset": "athena-72", "epoch": 3, "validation": 1}, "validation: .*less than 1.*epoch: no such setting"),
        ({"preset": "athena-72", "strategy": "vote"}, "Unknown strategy"),
        ({"preset": "athena-72", "arch": "resnet"}, "Unknown architecture"),
        ({"transforms": "filter_rank(rank=9)"}, "ranks 0 to 8"),
        ({"transforms": "png_1", "limit": 1}, "at least 2 classes"),
        ({"transforms": "png_1", "device": "tpu"}, "not available"),
    ],
)
def test_bad_settings_fail_before_anything_is_written(digits_npz, tmp_path, settings, message):
    with pytest.raises(sw.InputError, match=message):
        sw.build(digits_npz, output=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
