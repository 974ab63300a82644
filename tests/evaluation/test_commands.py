import csv
import json
import shlex

import pytest
import safetensors.torch
import torch

import shieldwall as sw

QUICK = ["--limit", 10, "--effort", 0.02]


def test_min_robust_sets_the_exit_code_and_the_rerun_repeats(shieldwall, stored, digits_npz, tmp_path):
    command = ["evaluate", stored, digits_npz, "--member", "png_1", "--threat", "adaptive", *QUICK, "--min-robust", 0.5]
    code, out, _ = shieldwall(*command, "--eps", "2/255", "-o", tmp_path / "a b", "--json")
    summary = json.loads(out)
    assert (code, summary["eps"], summary["samples"]) == (0, 2 / 255, 10)
    assert json.loads(shieldwall(*shlex.split(summary["rerun"])[1:], "--json")[1])["threats"] == summary["threats"]
    code, out, error = shieldwall(*command, "--eps", 0.3, "-o", tmp_path / "a b", "--overwrite")
    assert code == 1
    assert "robust accuracy" in out
    assert "below 50.00%" in error


def test_a_file_of_weights_is_a_target(shieldwall, network, digits_npz, tmp_path):
    safetensors.torch.save_file(network.state_dict(), weights := tmp_path / "model.safetensors")
    command = ["evaluate", weights, digits_npz, "--arch", "compact", "--eps", 0.3, *QUICK, "--json", "-o"]
    summary = json.loads(shieldwall(*command, tmp_path / "a")[1])
    assert summary["clean_accuracy"] > 0.7 > summary["robust_accuracy"]
    weights.write_text("<html>Not found</html>")
    assert "model.safetensors is not a whole safetensors file" in shieldwall(*command, tmp_path / "b")[2]


@pytest.mark.parametrize(
    "options",
    [["deepfool"], ["pgd(steps=10)", "--eps", "0.11"], ["pgd", "--eps", "2", "--norm", "L2", "--target-class", "3"]],
)
def test_the_success_reported_is_that_of_the_saved_files(shieldwall, stored, digits_npz, tmp_path, options):
    command = [
        "attack",
        stored,
        digits_npz,
        "--member",
        "undefended",
        "--limit",
        20,
        "-o",
        tmp_path,
        "--json",
        "--attack",
    ]
    summary = json.loads(shieldwall(*command, *options)[1])
    rows = list(csv.DictReader((tmp_path / "examples.csv").read_text().splitlines()))
    images = torch.stack([sw.data.read_image(tmp_path / row["file"]) for row in rows])
    answers, truths = (
        sw.load(stored, "cpu").undefended.predict(images),
        torch.tensor([int(row["class"]) for row in rows]),
    )
    success = answers == 3 if "--target-class" in options else answers != truths
    assert 0.2 < summary["success_rate"] == pytest.approx(success.double().mean().item())
    assert torch.equal(sw.data.load(tmp_path / "adversarial.npz").samples, images)
    assert (tmp_path / "sheet.png").is_file()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate", "Give the attacker's budget"),
        ("evaluate --eps 0.1 --min-robust 90", "a fraction"),
        ("evaluate --eps 0.1 --min-robust 0.9 --threat zero-knowledge", "needs the adaptive attack"),
        ("evaluate --eps 0.1 --member swirl", "Unknown member"),
        ("evaluate --eps 0.1 --strategy rs", "needs members that add noise"),
        ("attack --attack pgd", "eps"),
        ("attack --attack deepfool --eps 0.1", "--eps does not apply"),
        ("attack --attack pgd --eps 8", "Did you mean 8/255"),
        ("attack --attack pgd --eps 0.1 --target-class cat", "Unknown class"),
    ],
)
def test_mistakes_exit_2(shieldwall, stored, digits_npz, tmp_path, command, message):
    name, *options = command.split()
    code, out, error = shieldwall(name, stored, digits_npz, "-o", tmp_path / "out", *options)
    assert (code, out) == (2, "")
    assert message in error
    assert not (tmp_path / "out").exists()
