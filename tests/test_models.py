import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

import shieldwall as sw
from shieldwall.building import BuildSettings, feeding
from shieldwall.building.augmentation import mirroring_keeps_classes
from shieldwall.building.members import Trainer
from shieldwall.models import ARCHITECTURES
from shieldwall.models.optimizers import orthogonalized

CPU = torch.device("cpu")
QUICK = {"progress": False, "device": "cpu"}
SMALL = {
    "wide_resnet": "wide_resnet(depth=10, width=1)",
    "shake_shake": "shake_shake(depth=8, width=8)",
    "swift": "swift(width=8)",
    "sturdy": "sturdy(width=8)",
}
BUILT_IN = [SMALL.get(name, name) for name, each in ARCHITECTURES.items() if "shieldwall" in each.function.__module__]


def bars(count, places):
    """Color images with a bright bar in one of `places`, which is their class."""
    x = 0.3 * torch.rand(count, 3, 10, 11, generator=torch.Generator().manual_seed(0))
    y = torch.arange(count) % len(places)
    for label, place in enumerate(places):
        x[(y == label, *place)] += 0.6
    return sw.data.Dataset.of(x, y)


SIDES = [np.s_[:, :, :3], np.s_[:, :, -3:]]
COLORS = [np.s_[channel : channel + 1, 3:7] for channel in range(3)]


def network(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 8 * 9, classes))


def pretrained(input_shape, classes):
    return nn.Sequential(sw.models.Normalize((0.2, 0.3, 0.4), 0.5), network(classes))


@pytest.fixture
def plugins(monkeypatch):
    for registry in (ARCHITECTURES, sw.transforms.TRANSFORMS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture
def weights(tmp_path, plugins):
    sw.models.register(pretrained)
    safetensors.torch.save_file(network(7).state_dict(), path := tmp_path / "seven.safetensors")
    return path


@pytest.mark.parametrize("arch", BUILT_IN)
def test_every_architecture_learns_and_is_stored(arch, tmp_path):
    data = bars(96, COLORS)
    settings = {"arch": arch, "epochs": 5, "batch_size": 16, "augment": "none", "validation": 0}
    member = Trainer(data, BuildSettings(transforms="identity", **settings), CPU).train(
        "a", sw.transforms.get("identity")
    )
    sw.Defense([member], data.input_shape, data.classes).save(tmp_path)
    stored = sw.load(tmp_path, "cpu").members[0]
    assert (stored.predict(data.samples) == data.labels).float().mean() > 0.9
    assert torch.allclose(stored(data.samples[:4]), member.model(data.samples[:4]), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 70), (3, 224, 224)])
@pytest.mark.parametrize("arch", SMALL.values())
def test_color_networks_take_any_size(arch, shape):
    assert sw.models.create(arch, shape, 5).eval()(torch.rand(1, *shape)).shape == (1, 5)


@pytest.mark.parametrize(
    ("arch", "millions"), [("wide_resnet", 36.5), ("wide_resnet(depth=40, width=2)", 2.2), ("shake_shake", 2.9)]
)
def test_sizes_match_the_published_ones(arch, millions):
    with torch.device("meta"):
        model = sw.models.create(arch, (3, 32, 32), 10)
    assert round(sum(each.numel() for each in model.parameters()) / 1e6, 1) == millions


def test_shake_shake_mixes_one_way_forward_and_another_backward():
    block = sw.models.create(SMALL["shake_shake"], (3, 8, 8), 2)[3]
    branches = [torch.full((500, 8, 1, 1), value, requires_grad=True) for value in (0.0, 1.0)]
    block.left.forward, block.right.forward = (lambda _, each=each: each for each in branches)
    block.shortcut = None
    mixed = block(torch.zeros(500, 8, 1, 1))
    mixed.sum().backward()
    forward, backward = mixed.detach()[:, 0, 0, 0], branches[1].grad[:, 0, 0, 0]
    assert torch.allclose(branches[0].grad + branches[1].grad, torch.ones(()))
    assert min(forward.std(), backward.std()) > 0.2
    assert abs(torch.corrcoef(torch.stack([forward, backward]))[0, 1]) < 0.25
    assert (block.eval()(torch.zeros(500, 8, 1, 1)) == 0.5).all()


@pytest.mark.parametrize(("width", "channels_last"), [(4, False), (16, True)])
def test_narrow_strided_shortcuts_avoid_the_layout_that_crashes_torch(width, channels_last):
    model, data, seen = sw.models.create(f"shake_shake(depth=8, width={width})", (3, 10, 11), 3), bars(8, COLORS), []
    model[1].register_forward_hook(lambda layer, *_: seen.append(not layer.weight.is_contiguous()))
    sw.models.fit(model, lambda _: data.samples, data.labels, sw.models.Training(epochs=2), seed=0, static=True)
    assert set(seen) == {channels_last}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "must give a torch module"),
        (nn.Flatten(), "no weights to train"),
        (nn.Linear(5, 3), "failed on samples of shape"),
        (network(1000), r"shape \(2, 3\), not shape \(2, 1000\)"),
    ],
)
def test_a_faulty_architecture_is_refused_before_the_training(plugins, tmp_path, model, message):
    sw.models.register(name="faulty")(lambda input_shape, classes: model)
    with pytest.raises(sw.InputError, match=message):
        sw.build(bars(30, COLORS), transforms="png_1", arch="mlp+faulty", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_lazy_layers_are_trained_and_stored(plugins, tmp_path):
    sw.models.register(name="lazy")(lambda input_shape, classes: nn.Sequential(nn.Flatten(), nn.LazyLinear(classes)))
    data = bars(30, COLORS)
    sw.build(data, transforms="png_1", arch="lazy", augment="none", output=tmp_path, **QUICK)
    assert torch.equal(sw.load(tmp_path, "cpu").predict(data.samples), data.labels)


@pytest.mark.parametrize("settings", [{"preset": "athena-72"}, {"preset": "pgd-at", "eps": 0.01}])
def test_a_lone_member_takes_a_presets_training_but_not_its_pool(settings):
    quick = {"arch": "mlp(width=16)", "epochs": 3, "batch_size": 16, "augment": "none", "validation": 0.3} | QUICK
    assert sw.train_member("png_1", bars(90, COLORS), **settings, **quick).name == "png_1"


def test_the_svm_reaches_libsvms_optimum(digit_splits, test_digits):
    train = digit_splits[0].limited(600)
    ours = sw.train_member("identity", train, arch="svm", epochs=200, validation=0, **QUICK)
    x = train.samples / 255
    theirs = SVC(kernel="linear", C=0.1).fit(x.flatten(1), train.labels)
    assert (ours.predict(test_digits[0]).numpy() == theirs.predict(test_digits[0].flatten(1))).mean() > 0.95
    reached = ours.model.objective(x, train.labels, len(x))
    ours.model.planes.load_state_dict({"weight": torch.tensor(theirs.coef_), "bias": torch.tensor(theirs.intercept_)})
    assert 0.99 < reached / ours.model.objective(x, train.labels, len(x)) < 1.15


def test_muon_evens_out_singular_values_and_keeps_their_directions():
    matrix = torch.randn(40, 12, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 1, 12)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalized(matrix) @ right.T
    assert torch.allclose(values, values.diag().diag(), atol=1e-3)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.3


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("athena-72-lenet", (72, "adamw", 1e-3, 128, 50, "constant")),
        ("athena-22-wrn", (22, "sgd", 0.1, 128, 200, "cosine")),
        ("athena-22-shake", (22, "sgd", 0.1, 256, 200, "cosine")),
    ],
)
def test_presets_follow_table_1(preset, expected):
    settings = BuildSettings(preset=preset)
    how = Trainer(bars(10, COLORS), settings, CPU).how_to_train(settings.arch)
    assert (
        len(settings.pool()),
        how.optimizer,
        how.learning_rate,
        how.batch_size,
        how.epochs,
        how.schedule,
    ) == expected


def test_members_take_the_kinds_in_turn():
    pool = ["identity", "png_1", "flip_vertical"]
    defense = sw.build(bars(60, COLORS), transforms=pool, arch="svm(C=1)+mlp(width=4)", augment="none", **QUICK)
    assert [member.blueprint.name for member in defense.members] == ["svm", "mlp", "svm"]
    assert defense.members[0].blueprint.parameters == {"C": 1}


def test_images_are_mirrored_only_if_that_keeps_their_classes():
    assert mirroring_keeps_classes(bars(80, COLORS), CPU)
    assert not mirroring_keeps_classes(bars(16, SIDES), CPU)
    member = sw.train_member("identity", bars(80, SIDES), arch="swift(width=8)", validation=0.4, **QUICK)
    assert member.validation_accuracy == 1


def test_data_that_streams_or_does_not_fit_trains_to_the_same_weights(monkeypatch):
    def trained(data):
        settings = BuildSettings(transforms="shift_left", arch="mlp(width=4)", augment="shift+mirror", epochs=3)
        trainer = Trainer(data, settings, CPU)
        trainer = trainer if data.streamed else pickle.loads(pickle.dumps(trainer))
        return sw.models.weights_bytes(trainer.train("a", sw.transforms.get("shift_left")).model)

    held, streamed = (sw.data.load(bars(40, COLORS), size=8, stream=each, progress=False) for each in (False, True))
    assert streamed.streamed
    expected = trained(held)
    monkeypatch.setattr(feeding, "KEPT_BYTES", 0)
    assert trained(held) == trained(streamed) == expected


class TestUsersWeights:
    def test_members_start_from_them_under_a_new_head(self, weights):
        settings = {"arch": "pretrained", "init": weights, "epochs": 1, "augment": "none"} | QUICK
        defense = sw.build(bars(30, COLORS), transforms="png_1", **settings)
        for member in (defense.undefended, *defense.members):
            change = member.model[1][0].weight - safetensors.torch.load_file(weights)["0.weight"]
            assert 0 < change.abs().max() < 1e-3
        assert defense.settings["init"].startswith("seven.safetensors, sha256 ")

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({}, "init needs arch"),
            ({"arch": "mlp"}, "seven.safetensors does not fit"),
            ({"arch": "pretrained", "init": "absent"}, "absent is not a file"),
            ({"arch": "pretrained", "init": __file__}, "not a whole safetensors file"),
        ],
    )
    def test_ones_that_do_not_fit_are_refused_at_once(self, weights, tmp_path, settings, message):
        with pytest.raises(sw.InputError, match=message):
            sw.build(bars(30, COLORS), output=tmp_path / "out", **{"init": weights} | settings)
        assert not (tmp_path / "out").exists()

    def test_they_are_attacked_on_data_with_some_of_their_classes(self, weights, shieldwall, tmp_path):
        x, model = bars(6, COLORS).samples, sw.models.load_weights(pretrained(None, 7), weights)
        command = ["attack", weights, tmp_path / "x.npz", "--arch", "pretrained", "--attack", "fgsm", "--eps", 0.1]
        np.savez(tmp_path / "x.npz", x_test=x, y_test=model(x).argmax(1).numpy().astype(str))
        assert json.loads(shieldwall(*command, "--json", "-o", tmp_path / "out")[1])["clean_accuracy"] == 1
        np.savez(tmp_path / "x.npz", x_test=x, y_test=["cat", "dog"] * 3)
        assert "has 7 outputs, and the data 2 classes" in shieldwall(*command, "-o", tmp_path / "other")[2]


class TestScikitLearn:
    X = torch.rand(200, 1, 2, 3, generator=torch.Generator().manual_seed(0))
    Y = (4 * X[:, 0, 0, 0]).long()

    @pytest.mark.parametrize(
        ("model", "classes"),
        [
            (make_pipeline(StandardScaler(), LogisticRegression()), [0, 2, 5, 6]),
            (RandomForestClassifier(3, random_state=0), ["a", "b", "c", "d"]),
            (SVC(decision_function_shape="ovo"), [0, 1, 2, 3]),
            (SVC(), [3, 3, 8, 8]),
        ],
    )
    def test_attacks_without_gradients_fool_a_classifier(self, model, classes):
        named = np.array(classes)[self.Y]
        model.fit(self.X.flatten(1).numpy(), named)
        x = self.X[:12]
        before = model.predict(x.flatten(1).numpy())
        y = before if named.dtype.kind == "i" else np.searchsorted(model.classes_, before)
        attacks = sw.attacks.Square(eps=0.7, steps=60), sw.attacks.HopSkipJump(queries=80), sw.attacks.OnePixel(steps=2)
        for attack in attacks:
            result = attack.run(model, x, y)
            assert result.success.tolist() == (model.predict(result.adversarial.flatten(1).numpy()) != before).tolist()
            assert result.success.float().mean() > 0.7

    def test_evaluate_finds_a_linear_models_exact_robustness(self):
        model = LogisticRegression(C=100).fit(self.X.flatten(1).numpy(), y := (self.Y > 1).long())
        x = self.X[:30].clamp(0.1, 0.9)
        leads = model.decision_function(x.flatten(1).numpy()) * (2 * y[:30].numpy() - 1)
        report = sw.evaluate(model, x, y[:30], eps=0.1, effort=0.03, labels=30, progress=False)
        assert report.robust_accuracy == pytest.approx((leads > 0.1 * np.abs(model.coef_).sum()).mean())

    def test_a_function_that_also_has_fit_and_predict_is_called(self):
        def model(x):
            return x.flatten(1)

        model.fit = model.predict = None
        assert sw.attacks.PGD(eps=1).run(model, self.X[:4]).success.all()

    def test_mistakes_are_named(self):
        with pytest.raises(sw.InputError, match="not a fitted classifier"):
            sw.attacks.Square(eps=0.1)(SVC(), self.X)
        with pytest.raises(sw.InputError, match="takes 3 features"):
            sw.attacks.Square(eps=0.1)(SVC().fit(self.X[:, 0, 0], self.Y), self.X)


def test_the_example_on_signals(tmp_path, plugins):
    example = runpy.run_path(Path(__file__).parents[1] / "examples/signals.py")
    defense, report = example["main"](tested=9, effort=0.01)
    assert report.robust_accuracy > 0.7
    defense.save(tmp_path)
    fresh = example["waves"](6, seed=2)
    assert sw.load(tmp_path).predict(fresh.samples).tolist() == fresh.labels.tolist()
    assert sw.attacks.PGD(eps=0.3).run(defense, fresh.samples, fresh.labels).success.all()
