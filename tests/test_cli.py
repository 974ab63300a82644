import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from PIL import Image

import shieldwall as sw
from shieldwall.cli.printing import print_table
from shieldwall.notation import parse_call
from shieldwall.report.sheets import to_picture

PLUGIN = """
import shieldwall as sw
from torch import nn

print("registering")

@sw.transforms.register
def invert(x):
    print("inverting")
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


def test_a_plugin_is_loaded_only_when_named_and_stays_out_of_the_json(shieldwall, digits_npz, pictures, tmp_path):
    (plugin := tmp_path / "my_parts.py").write_text(PLUGIN)
    build = ["build", digits_npz, "--transform", "invert", "--arch", "linear", "-o", tmp_path / "out"]
    run = subprocess.run(
        [sys.executable, "-m", "shieldwall", *build, "--plugin", plugin, "--json"], capture_output=True
    )
    assert json.loads(run.stdout)["members"] == 1, run.stderr
    assert {b"registering", b"inverting"} <= set(run.stderr.split())
    code, _, error = shieldwall("predict", tmp_path / "out", pictures)
    assert code == 2
    assert "'invert'" in error
    assert "--plugin" in error


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("undefined.py", "import math\nmath.pie", "undefined.py, line 2: AttributeError"),
        ("unparsed.py", "def f(:", "SyntaxError"),
        ("signal.py", "", "Rename it"),
        ("torch.py", "", "Rename it"),
    ],
)
def test_a_plugin_that_cannot_load_says_why(shieldwall, tmp_path, monkeypatch, name, code, message):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / name).write_text(code)
    status, _, error = shieldwall("list", "archs", "--plugin", tmp_path / name)
    assert status == 2
    assert message in error


def test_an_interruption_says_how_to_resume(shieldwall, tmp_path, monkeypatch):
    monkeypatch.setattr("shieldwall.build", Mock(side_effect=KeyboardInterrupt))
    code, _, error = shieldwall("build", tmp_path, "-o", tmp_path / "out")
    assert code == 130
    assert "repeat the command" in error


def test_names_are_printed_as_they_are_but_for_control_codes(shieldwall, capsys):
    print_table([["10.00\u202fAM é.png", "\x1b[2J\n"]])
    assert capsys.readouterr().out == "10.00\u202fAM é.png  \\x1b[2J\\n\n"
    assert "\x1b" not in shieldwall("list", "archs", "--plugin", "\x1b[2J.py")[2]


def test_listed_names_can_be_typed_with_their_parameters(shieldwall):
    def listed(kind):
        return [line for line in shieldwall("list", kind)[1].splitlines() if not line.startswith(" ")]

    for line, name in zip(listed("transforms"), sw.transforms.TRANSFORMS, strict=True):
        assert sw.transforms.get(line).steps[0].name == name
    for line, attack in zip(listed("attacks"), sw.attacks.ATTACKS.values(), strict=True):
        budget = {"eps": 0.1} if "eps" in attack.model_fields else {}
        assert attack(**budget, **parse_call(line)[1]) == attack(**budget)
    assert "compact(width=16, depth=1)" in listed("archs")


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
        ("build {data}", "needs a value for --output or -o"),
        ("build {data} --transform swirl jpeg_50 -o {tmp}/out", "does not expect jpeg_50"),
        ("predict {tmp}/typo {data}", "does not exist"),
        ("evaluate {tmp}/typo.safetensors {data} --arch lenet -o {tmp}/out", "does not exist"),
        ("evaluate {data} {stored} -o {tmp}/out", "Name a defense's folder"),
        ("evaluate {stored} {tmp}/unread -o {stored}", "--overwrite"),
        ("list archs --plugin {tmp}/json.py", "does not exist"),
        ("list colors", "colors"),
    ],
)
def test_mistakes_exit_2_with_one_message(shieldwall, stored, digits_npz, tmp_path, command, message):
    code, out, error = shieldwall(*command.format(stored=stored, data=digits_npz, tmp=tmp_path).split())
    assert (code, out, len(error.splitlines())) == (2, "", 1)
    assert message in error
