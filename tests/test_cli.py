import json
import subprocess
import sys

import pytest
from PIL import Image

from shieldwall.report.sheets import to_picture

PLUGIN = """
import shieldwall as sw
from torch import nn

@sw.transforms.register
def invert(x):
    return 1 - x

@sw.models.register
def linear(input_shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, classes))
"""


@pytest.fixture
def pictures(tmp_path, test_digits):
    folder = tmp_path / "[bold]pictures"
    folder.mkdir()
    (folder / "notes.txt").write_text("not an image")
    for index, image in enumerate(test_digits[0][::60]):
        to_picture(image.numpy()).resize((56, 56)).save(folder / f"{index}.PNG")
    return folder


def test_help_does_not_import_torch():
    code = "import sys; from shieldwall.cli import main; main(['build', '--help']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_predict(shieldwall, stored, pictures, test_digits):
    code, out, _ = shieldwall("predict", stored, pictures, "--json", "--agreement", "--strategy", "AVEP", "--seed", 0)
    predictions = json.loads(out)["predictions"]
    assert code == 0
    assert [row["label"] for row in predictions] == test_digits[1][::60].tolist()
    assert all(0.5 < row["agreement"] <= 1 for row in predictions)
    assert shieldwall("predict", stored, pictures / "0.PNG")[1].split() == [
        predictions[0]["input"],
        predictions[0]["class"],
    ]


def test_predict_reads_an_archive(shieldwall, stored, digits_npz):
    assert len(shieldwall("predict", stored, digits_npz)[1].splitlines()) == 100


def test_options_override_the_config(shieldwall, digits_npz, tmp_path):
    config = tmp_path / "build.toml"
    config.write_text('transforms = ["swirl"]\nepochs = 9\nschedule = "constant"\nvalidation = 0.2')
    _, out, _ = shieldwall("build", digits_npz, "--config", config, "--epochs", 1, "-o", tmp_path / "out", "--json")
    assert json.loads(out)["members"] == 1
    settings = json.loads(shieldwall("info", tmp_path / "out", "--json")[1])["settings"]
    assert (settings["epochs"], settings["schedule"], settings["samples"]) == (1, "constant", 480)
    assert "swirl" in shieldwall("info", tmp_path / "out")[1]


def test_a_plugin_is_loaded_only_when_named(shieldwall, digits_npz, pictures, tmp_path):
    (plugin := tmp_path / "my_parts.py").write_text(PLUGIN)
    build = ["build", digits_npz, "--transform", "invert", "--arch", "linear", "-o", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-m", "shieldwall", *build, "--plugin", plugin]).returncode == 0
    code, _, error = shieldwall("predict", tmp_path / "out", pictures)
    assert code == 2
    assert "'invert'" in error
    assert "--plugin" in error


@pytest.mark.parametrize(
    ("kind", "name"),
    [("transforms", "swirl"), ("attacks", "pgd"), ("presets", "athena-22"), ("archs", "lenet"), ("strategies", "t2mv")],
)
def test_list(shieldwall, kind, name):
    assert name in shieldwall("list", kind)[1]
    assert name in [row["name"] for row in json.loads(shieldwall("list", kind, "--json")[1])[kind]]


def test_contact_sheet(shieldwall, pictures, tmp_path):
    command = "list", "transforms", "--image", pictures / "0.PNG", "-o", tmp_path / "sheet.png"
    assert shieldwall(*command)[0] == 0
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert min(sheet.size) > 1000
    assert "--overwrite" in shieldwall(*command)[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {stored} {tmp}/missing.png", "missing.png does not exist"),
        ("predict {tmp} {tmp}/missing.png", "not a stored defense"),
        ("predict {stored} {stored}", "holds no images"),
        ("predict {stored} {data} --strategy best", "Unknown strategy"),
        ("predict {stored} {data} --plugin nowhere", "Cannot import the plugin"),
        ("build {tmp} --preset athena-72 -o {tmp}/out", "holds no dataset"),
        ("build {data} --preset athena-72 -o {stored}", "--overwrite"),
        ("build {data} --preset athena-72 -o {data}/out", "Not a directory"),
        ("build {data} --config {data} -o {tmp}/out", "not valid TOML"),
        ("build {data} --epochs many -o {tmp}/out", "--epochs"),
        ("list colors", "colors"),
    ],
)
def test_mistakes_exit_2_with_one_message(shieldwall, stored, digits_npz, tmp_path, command, message):
    code, out, error = shieldwall(*command.format(stored=stored, data=digits_npz, tmp=tmp_path).split())
    assert (code, out, len(error.splitlines())) == (2, "", 1)
    assert message in error
