import csv
import json
import re

import foolbox
import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from pyautoattack import AutoAttack

import shieldwall as sw
from shieldwall.evaluation import THREATS
from shieldwall.evaluation.greedy import default_step, greedy_attack
from shieldwall.evaluation.samples import evaluation_samples
from shieldwall.evaluation.target import Target
from shieldwall.evaluation.trial import dissimilarity
from shieldwall.randomness import isolated_randomness

SMALL = {
    "effort": 0.1,
    "labels": 200,
    "queries": 200,
    "query_samples": 4,
    "known": [0.3],
    "eot_draws": 1,
    "progress": False,
}
HOSTILE = "=cmd|<script>$x$"


@pytest.fixture(scope="module")
def everything(stored, digits, tmp_path_factory):
    defense, folder = sw.load(stored, "cpu"), tmp_path_factory.mktemp("report")
    defense.classes = tuple(f"{HOSTILE}{name}" for name in defense.classes)
    defense.members[0].name = HOSTILE
    compare = {HOSTILE: defense.undefended.model}
    report = sw.evaluate(
        defense, *digits, eps=0.2, threats="all", attacks=["deepfool"], compare=compare, output=folder, **SMALL
    )
    return report, folder


def test_knowing_more_breaks_more(everything):
    accuracy = {name: share.value for name, share in everything[0].by_threat.items()}
    assert tuple(accuracy) == THREATS
    assert accuracy["adaptive"] <= min(accuracy.values()) + 0.02
    assert accuracy["adaptive"] < 0.1
    assert accuracy["white-box"] < accuracy["gray-box"] < everything[0].clean_accuracy


def test_the_papers_figures_are_reported(everything):
    tables = {name: table.records() for name, table in everything[0].tables.items()}
    clean = next(row for row in tables["zero_knowledge"] if row["answered by"] == "undefended")
    assert clean["paper's error rate"] == 0
    assert {row["answered by"] for row in tables["zero_knowledge"]} == {
        "undefended",
        "RD",
        "MV",
        "T2MV",
        "AVEP",
        "AVEL",
    }
    assert len(tables["members"]) == 7
    last = tables["hopskipjump"][-1]
    assert last["distance drop ratio"] == pytest.approx(last["distance, target"] / last["distance, undefended"] - 1)
    assert all(row["dissimilarity"] <= row["limit"] for row in tables["white_box_greedy"])
    assert tables["white_box_greedy"][-1]["members fooled"] >= 4


def test_the_detector_is_evaded(everything):
    clean, _, unaware, aware = everything[0].tables["detector"].records()
    assert clean["flagged"] < 0.3
    assert aware["right or flagged"] < min(0.8, unaware["right or flagged"] - 0.1)


def test_the_files_are_whole_offline_and_inert(everything):
    report, folder = everything
    page, summary = (folder / "report.html").read_text(), json.loads((folder / "report.json").read_text())
    assert page.index(report.verdict) < page.index("<h2>")
    assert "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert summary["robust_accuracy"] == report.robust_accuracy
    assert all((folder / name).stat().st_size for name in summary["files"])
    cells = [cell for path in folder.glob("*.csv") for row in csv.reader(path.read_text().splitlines()) for cell in row]
    assert any(HOSTILE in cell for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)
    assert not (folder / ".progress").exists()


def test_without_the_adaptive_attack_it_is_not_called_robust(defense, digits, tmp_path):
    report = sw.evaluate(defense, *digits, eps=0.1, threats=["zero-knowledge"], limit=8, progress=False)
    assert (report.robust_accuracy, report.samples) == (None, 8)
    page = report.save(tmp_path).read_text()
    assert "against zero-knowledge attacks only" in page
    assert "robust accuracy" not in page
    with pytest.raises(sw.InputError, match="overwrite"):
        report.save(tmp_path)


def test_an_interrupted_run_resumes_to_the_same_result(defense, digits, tmp_path, monkeypatch):
    def run(**options):
        return sw.evaluate(defense, *digits, eps=0.1, limit=6, effort=0.02, progress=False, **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    attack, names = sw.attacks.Attack.run, []
    with monkeypatch.context() as patch:
        # Between the attacks with gradients and those without, however many samples survive.
        patch.setattr("shieldwall.evaluation.checks.gradients_work", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(output=tmp_path)
    whole = run()
    monkeypatch.setattr(
        sw.attacks.Attack, "run", lambda self, *a, **k: names.append(self.name) or attack(self, *a, **k)
    )
    assert np.array_equal(run(output=tmp_path).adversarial, whole.adversarial)
    assert "fgsm" not in names


def test_a_changed_model_does_not_resume_the_run_of_the_old_one(defense, digits, linear):
    def fingerprint(model, x=digits[0]):
        return Target(model, x).fingerprint()

    def noisy(scale):
        return lambda x: linear[0](x + scale * torch.randn_like(x))

    assert fingerprint(noisy(0.1), linear[1]) == fingerprint(noisy(0.1), linear[1]) != fingerprint(noisy(1), linear[1])
    before = fingerprint(defense)
    defense.calibrate(digits[0], 0.5)
    assert fingerprint(defense) != before


def test_a_rival_that_numbers_the_classes_otherwise_is_refused(linear):
    model, x, y, _ = linear
    data = sw.data.Dataset.as_given(x, np.array(list("abcde"))[y], "abcde")
    rival = sw.Defense([sw.Member("identity", model)], (29,), "edcba")
    with pytest.raises(sw.InputError, match="classes in another order"):
        sw.evaluate(model, data, eps=0.1, compare={"rival": rival})


def test_the_greedy_attack_perturbs_the_input_within_its_limits(defense, digits):
    x, y = digits
    made = greedy_attack(defense, x, y, max_dissimilarity=0.4, wanted=7, step=default_step(0.1, "linf"), max_rounds=6)
    assert 0 < dissimilarity(made["points"], x).max() <= 0.4
    assert (made["points"] - x).abs().max() <= 6 * 0.1 / 3 + 1e-6
    assert made["gradients"].max() == 6
    assert 0 <= made["points"].min() < made["points"].max() <= 1


@pytest.mark.parametrize("peer", ["foolbox", "art", "autoattack"])
def test_other_libraries_break_a_defense_unchanged(defense, digits, peer):
    x, y = (each[:12] for each in digits)
    defense.remove("noise_gaussian")
    if peer == "foolbox":
        attack = foolbox.attacks.LinfPGD(steps=25, rel_stepsize=0.1)
        with isolated_randomness(0, x.device):
            adversarial = attack(foolbox.PyTorchModel(defense, (0, 1), "cpu"), x, y, epsilons=0.25)[1]
    elif peer == "art":
        classifier = PyTorchClassifier(
            defense, torch.nn.CrossEntropyLoss(), (1, 28, 28), 10, clip_values=(0, 1), device_type="cpu"
        )
        attack = ProjectedGradientDescent(classifier, eps=0.25, eps_step=0.03, max_iter=25, verbose=False)
        adversarial = attack.generate(x.numpy(), y.numpy())
    else:
        adversarial = AutoAttack(defense, norm="Linf", eps=0.25, seed=0, device="cpu").run_standard_evaluation(x, y)[0]
    assert (defense.predict(adversarial) == y).sum() <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": None}, "Give the attacker's budget"),
        ({"eps": 8}, "Did you mean 8/255"),
        ({"eps": "8/0"}, "Cannot read the budget"),
        ({"threats": "gray-box"}, "does not apply to this model"),
        ({"threats": ["grey"]}, "threats.0"),
        ({"attacks": ["pdg"]}, "Unknown attack"),
        ({"x": torch.full((2, 1, 28, 28), 255.0)}, "range from 255"),
        ({"x": torch.zeros(2, 28, 28, 1)}, r"\(28, 28, 1\).*\(1, 28, 28\)"),
        ({"y": [0, 10]}, "Label 10 is out of range"),
        ({"x": torch.zeros(0, 1, 28, 28), "y": []}, "no samples"),
    ],
)
def test_mistakes_are_named(network, change, message):
    with pytest.raises(sw.InputError, match=message):
        sw.evaluate(network, **{"x": torch.zeros(2, 1, 28, 28), "y": [0, 1], "eps": 0.1} | change)


def test_a_file_without_splits_is_never_scored_on_its_training_samples(tmp_path):
    x = (np.arange(200) / 200).astype("f")[:, None].repeat(2, 1)
    np.savez(path := tmp_path / "all.npz", x=x, y=x[:, 0] > 0.5)
    seen = []
    sw.transforms.register(name="remember_inputs")(lambda x: seen.append(x) or x)
    defense = sw.build(path, transforms="remember_inputs", classes=["low", "high"], epochs=1, progress=False)
    trained = set(torch.cat(seen)[:, 0].tolist())
    report = sw.evaluate(defense, path, eps=0, threats="adaptive", effort=0.01, progress=False)
    assert (report.samples, len(trained)) == (20, 180)
    assert not trained & set(report.adversarial[:, 0].tolist())
    with pytest.raises(sw.InputError, match="trained on all of these"):
        sw.evaluate(sw.build(x, x[:, 0] > 0.5, transforms="identity", epochs=1, progress=False), path, eps=0.1)


def test_members_take_the_record_of_their_samples_wherever_they_go(tmp_path):
    def scored(model):
        return set(evaluation_samples(model, path, None, progress=False).digests())

    x = (np.arange(200) / 200).astype("f")[:, None].repeat(2, 1)
    np.savez(path := tmp_path / "all.npz", x=x, y=x[:, 0] > 0.5)
    np.savez(tmp_path / "half.npz", x=x[::2], y=x[::2, 0] > 0.5)
    first, second = (
        sw.train_member(transform, tmp_path / name, epochs=1, progress=False)
        for transform, name in [("identity", "all.npz"), ("threshold", "half.npz")]
    )
    defense = sw.Defense([first], (2,), first.classes)
    assert scored(defense) == scored(first) == set(sw.data.load(path).held_out()[1].digests())
    defense.add(second)
    defense.save(tmp_path / "defense")
    loaded = sw.load(tmp_path / "defense")
    assert scored(loaded) == scored(loaded.members[0]) == scored(first) & scored(second) < scored(first)
