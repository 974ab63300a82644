import numpy as np
import pytest
import torch
from skimage import data

import shieldwall as sw
from shieldwall.cli import main

SMALL_POOL = ["shift_left", "rotate_180", "flip_both", "filter_median", "jpeg_50", "noise_gaussian", "png_1"]


@pytest.fixture(scope="session")
def digit_splits():
    return sw.data.demo_digits()


@pytest.fixture(scope="session")
def test_digits(digit_splits):
    test = digit_splits[1].limited(300)
    return test.samples / 255, test.labels


@pytest.fixture(scope="session")
def photos():
    image = torch.from_numpy(data.astronaut()[::2, ::2].copy()).permute(2, 0, 1) / 255
    return torch.stack([image[:, top : top + 80, left : left + 80] for top, left in [(20, 80), (120, 40), (150, 150)]])


@pytest.fixture(scope="session")
def stored(tmp_path_factory, digit_splits):
    folder = tmp_path_factory.mktemp("defenses") / "digits"
    sw.build(digit_splits[0], transforms=SMALL_POOL, epochs=3, output=folder, progress=False)
    return folder


@pytest.fixture
def defense(stored):
    return sw.load(stored, "cpu")


@pytest.fixture(scope="session")
def digits_npz(tmp_path_factory, digit_splits):
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    train, test = digit_splits[0].limited(600), digit_splits[1].limited(100)
    np.savez(path, x_train=train.samples[:, 0], y_train=train.labels, x_test=test.samples[:, 0], y_test=test.labels)
    return path


@pytest.fixture
def shieldwall(capsys):
    """Runs the command line, and returns its exit code, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return run
