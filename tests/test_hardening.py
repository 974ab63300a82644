import json

import numpy as np
import pytest
import torch
from torch import nn

import shieldwall as sw
from shieldwall.building import BuildSettings, photos
from shieldwall.building.member_search import diversity
from shieldwall.building.members import Trainer
from shieldwall.building.vetting import Vetting
from shieldwall.progress import Progress

QUICK = {"effort": 0.04, "threats": "adaptive", "progress": False}


# Color images are small here, so that a small network will do.
BLOBS = {"arch": "compact(width=8)", "epochs": 6, "batch_size": 64, "augment": "none"}


def faint_blobs(count, seed):
    """Dark color images, which a threshold at one half would erase. The class is the brighter channel."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    x = rng.uniform(0.05, 0.15, (count, 3, 8, 8)).astype("f")
    x[np.arange(count), y, 2:6, 2:6] += 0.2
    return x, y


def test_the_default_holds_where_the_plain_ensemble_falls(digit_splits, test_digits, defense):
    hardened = sw.build(digit_splits[0], eps=0.3, epochs=2, limit=2000, batch_size=64, validation=0.03, progress=False)
    x, y = (each[::10] for each in test_digits)
    assert hardened.members[0].transform.name == "threshold"
    assert sw.evaluate(hardened, x, y, **QUICK).robust_accuracy > 0.6
    assert sw.evaluate(defense, x, y, eps=0.3, **QUICK).robust_accuracy < 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"eps": "12/255", "arch": None, "epochs": 30, "augment": "auto"},
        {"eps": 0.3, "norm": "l2"},
        {"eps": 0.05, "preset": "pgd-at", "epochs": 12},
    ],
)
def test_it_suits_data_that_is_not_digits(settings, tmp_path):
    sw.build(*faint_blobs(400, 0), output=tmp_path, progress=False, **BLOBS | settings)
    report = sw.evaluate(sw.load(tmp_path), *faint_blobs(30, 1), **QUICK)
    assert report.robust_accuracy > 0.85
    assert report.norm == settings.get("norm", "linf")


def test_a_recipe_that_only_guesses_the_commonest_class_is_not_chosen():
    x, y = faint_blobs(400, 0)
    defense = sw.build(x, y == 0, eps=0.12, progress=False, **BLOBS)
    assert (defense.predict(x).numpy() == (y == 0)).mean() > 0.8


def test_color_images_get_the_largest_network_that_the_time_allows(monkeypatch):
    def plan(samples, seconds):
        data = sw.data.Dataset.of(torch.zeros(samples, 3, 1, 1), torch.arange(samples) % 2)
        found = photos.plan(Trainer(data, BuildSettings(), torch.device("cpu")), seconds)
        return found["arch"], found["expected epochs"], [each["scatter"] for each in found["recipes"]]

    monkeypatch.setattr(Trainer, "time_an_epoch", lambda self, recipe, arch, seconds: int(arch[13:-1]))
    assert plan(20_000, 32) == ("sturdy(width=16)", 2, [1])
    assert plan(20_000, 480) == ("sturdy(width=48)", 10, [1])
    assert plan(20_000, 10**6) == ("sturdy(width=128)", 40, [2])
    assert plan(720, 10**6) == ("sturdy(width=24)", 120, [2])


def test_a_member_that_only_withstands_one_step_is_retrained(capsys, monkeypatch):
    screened = iter([0.1, 0.9])
    monkeypatch.setattr(Vetting, "accuracy", lambda *_: next(screened))
    assert sw.build(*faint_blobs(200, 0), eps=0.02, **BLOBS | {"epochs": 15}).members[0].name == "identity, retrained"
    assert "learned to cheat the training attack" in capsys.readouterr().err


def test_one_sample_lost_among_few_is_no_collapse(monkeypatch):
    monkeypatch.setattr(Vetting, "accuracy", lambda *_: 0)
    monkeypatch.setattr(Vetting, "_after_one_step", lambda *_: 1 / 20)
    assert sw.build(*faint_blobs(200, 0), eps=0.02, **BLOBS | {"epochs": 15}).members[0].name == "identity"


def test_slow_members_are_attacked_on_as_many_samples_as_the_time_budget_pays_for():
    def screened(costs, **settings):
        vetting = Vetting(sw.data.Dataset.of(*faint_blobs(100, 0)), BuildSettings(**settings))
        members = [sw.Member("identity", nn.Identity(), cost=cost) for cost in costs]
        return len(vetting.samples(members))

    assert [screened(costs) for costs in ([1e-4], [0.05], [0.05] * 3, [10])] == [100, 21, 7, 4]
    assert screened([10], epochs=1) == 100


class TestTimeBudget:
    """The clock stands still, apart from what each training is said to take."""

    @pytest.fixture
    def build(self, monkeypatch):
        def run(takes, collapsing=(), step=0.01, cost=0.0, **settings):
            """The seconds that each training was given, of a budget of 600."""

            def train(self, name, transform, *_, seconds, **__):
                given[name], self.seconds_an_epoch = seconds, step
                elapsed.append(takes.get(name, 0))
                accuracy = 0.0 if name in collapsing else 1.0
                return sw.Member(transform, nn.Identity(), name=name, validation_accuracy=accuracy, cost=cost)

            given, elapsed = {}, []
            monkeypatch.setattr(Trainer, "train", train)
            monkeypatch.setattr(Progress, "elapsed", property(lambda _: sum(elapsed)))
            sw.build(*faint_blobs(200, 0), time_budget=10, arch="mlp", **settings)
            return given

        monkeypatch.setattr(Trainer, "time_an_epoch", lambda *_: 1)
        monkeypatch.setattr(Vetting, "accuracy", lambda *_: 1.0)
        monkeypatch.setattr(Vetting, "_after_one_step", lambda *_: 1.0)
        monkeypatch.setattr("shieldwall.building.run.add_detector", lambda *_: None)
        return run

    def test_time_is_kept_for_scoring_the_member_and_setting_the_detector(self, build):
        assert build({"undefended": 58})["identity"] == pytest.approx(500)
        assert build({"undefended": 58}, cost=1)["identity"] == pytest.approx(500 - 20 - 3 * 20)

    def test_training_has_a_limit_when_the_budget_is_spent_before_it_starts(self, build):
        assert 0 < build({"undefended": 700})["identity"] < 60

    def test_only_the_last_hope_is_retrained_past_the_budget(self, build, capsys):
        assert 0 < build({"identity": 558}, ["identity"])["identity, retrained"] < 150
        given = build({"identity": 279, "swirl": 279}, ["swirl"], transforms=["identity", "swirl"], eps=0.01)
        assert "swirl, retrained" not in given
        assert "It is dropped: the time budget is spent" in capsys.readouterr().err

    def test_steps_that_dwarf_the_budget_go_to_neither_timing_nor_retraining(self, build, capsys, monkeypatch):
        monkeypatch.setattr(Trainer, "time_an_epoch", None)
        with pytest.raises(sw.InputError, match="training was too short"):
            build({"undefended": 200, "identity": 400}, ["identity"], step=200)
        log = capsys.readouterr().err
        assert "fewer than 10 steps" in log
        assert "a step of training takes 200 s" in log


def test_the_defaults():
    settings = BuildSettings()
    assert (settings.preset, settings.eps, settings.time_budget) == ("hardened", 8 / 255, 25)
    assert BuildSettings(epochs=3).time_budget is None


def test_the_time_budget_ends_training(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    model, x, fractions = nn.Linear(2, 2), torch.rand(64, 2), []

    def tick(x, y, fraction):
        now[0] += 1
        fractions.append(fraction)
        return x

    training = sw.models.Training(epochs=1000)
    sw.models.fit(
        model, lambda _: x, (x[:, 0] > 0.5).long(), training, learning_rate=0.1, seed=0, prepare=tick, seconds=10
    )
    assert fractions[1:] == pytest.approx([step / 10 for step in range(1, 10)])


def test_a_collapsed_member_is_retrained_or_dropped_and_the_user_is_told(capsys, monkeypatch):
    def train(self, name, *arguments, **options):
        member = original(self, name, *arguments, **options)
        member.validation_accuracy = 0.3 if name == "identity" else member.validation_accuracy
        return member

    original = Trainer.train
    monkeypatch.setattr(Trainer, "train", train)
    settings = {"eps": 0.03} | BLOBS
    defense = sw.build(*faint_blobs(400, 0), transforms=["identity", "threshold(level=0.9)"], **settings)
    log = capsys.readouterr().err
    assert [member.name for member in defense.members] == ["identity, retrained"]
    assert "identity collapsed: it does no better than guessing. It is retrained." in log
    assert "threshold(level=0.9), retrained collapsed: it does no better than guessing. It is dropped." in log
    with pytest.raises(sw.InputError, match="No member learned anything"):
        sw.build(*faint_blobs(400, 0), transforms=["threshold(level=0.9)"], **settings)


def test_an_interrupted_hardening_keeps_its_plan_and_members(tmp_path, monkeypatch):
    def train(self, name, *arguments, **options):
        names.append(name)
        if len(set(names)) == 4:
            raise KeyboardInterrupt
        return original(self, name, *arguments, **options)

    def build():
        return sw.build(*faint_blobs(400, 0), eps=0.07, output=tmp_path, progress=False, **BLOBS)

    original, names = Trainer.train, []
    monkeypatch.setattr(Trainer, "train", train)
    with pytest.raises(KeyboardInterrupt):
        build()
    second, names = names[-1], []
    build()
    assert (names[0], len(names)) == (second, 2)


class TestSmoothing:
    @pytest.fixture
    def smoothed(self):
        """Says whether the first value exceeds one half, so the true radius is its distance from that."""
        model = nn.Linear(4, 2).requires_grad_(False)
        model.weight.copy_(torch.tensor([[0.0] * 4, [1, 0, 0, 0]])), model.bias.copy_(torch.tensor([0.5, 0]))
        return sw.Defense([sw.Member("noise_gaussian(variance=0.04)", model)], (4,), "ab", "rs")

    def test_radii_are_sound_and_nearly_tight(self, smoothed):
        x = torch.tensor([0.2, 0.5, 0.6, 0.85])[:, None].expand(4, 4)
        labels, radii = smoothed.certify(x, draws=20_000, seed=0)
        exact = (x[:, 0] - 0.5).abs()
        assert labels.tolist() == [0, -1, 1, 1]
        assert ((exact - 0.02 < radii) & (radii <= exact)).all()

    def test_it_abstains_on_close_calls_and_that_is_an_error(self, smoothed):
        x = torch.tensor([0.1, 0.5, 0.9])[:, None].expand(3, 4)
        assert smoothed.predict(x, seed=0).tolist() == smoothed.vote(x, seed=0).labels.tolist() == [0, -1, 1]
        report = sw.evaluate(smoothed, x, [0, 1, 1], eps=0.1, norm="l2", **QUICK)
        assert report.clean_accuracy == pytest.approx(2 / 3, abs=0.02)
        certified = {row["L2 radius"]: row["accuracy"] for row in report.tables["certified"].records()}
        assert certified[0.1] == pytest.approx(2 / 3)
        assert certified[0.5] == 0

    def test_the_preset(self, shieldwall, digits_npz, tmp_path):
        assert shieldwall("build", digits_npz, "--preset", "smoothing", "--epochs", 5, "-o", tmp_path)[0] == 0
        defense, test = sw.load(tmp_path), sw.data.load(digits_npz, "test").limited(30)
        assert defense.sigma == 0.25
        assert (defense.predict(test.samples, seed=0) == test.labels).float().mean() > 0.6


class TestDetector:
    @pytest.mark.parametrize("kind", ["disagreement", "squeezing"])
    def test_it_keeps_its_false_alarm_rate_and_flags_unaware_attacks(self, defense, digit_splits, kind, tmp_path):
        calibration, fresh = digit_splits[1].split(0.5, seed=0)
        defense.calibrate(calibration.samples, 0.1, kind)
        defense.save(tmp_path)
        loaded = sw.load(tmp_path, "cpu")
        assert loaded.flag(calibration.samples, seed=0).sum().item() == pytest.approx(49, abs=1)
        # Four standard deviations: the threshold and the count are each drawn from 500 samples.
        assert loaded.flag(fresh.samples, seed=1).float().mean().item() == pytest.approx(0.1, abs=0.076)
        x, y = fresh.samples[::10] / 255, fresh.labels[::10]
        assert loaded.flag(sw.attacks.PGD(eps=0.15)(loaded.undefended, x, y), seed=1).float().mean() > 0.7

    def test_changing_the_members_drops_a_stale_threshold(self, defense, test_digits):
        assert defense.detector
        defense.remove("png_1")
        with pytest.raises(sw.InputError, match="no detector"):
            defense.flag(test_digits[0])
        with pytest.raises(sw.InputError, match="needs 99 clean samples"):
            defense.calibrate(test_digits[0][:50], 0.01)

    def test_predict_shows_the_flag(self, shieldwall, defense, digits_npz, tmp_path):
        defense.calibrate(sw.data.load(digits_npz, "test").samples, 0.2)
        defense.save(tmp_path)
        found = json.loads(shieldwall("predict", tmp_path, digits_npz, "--detect", "--json", "--seed", 0)[1])
        assert 10 < sum(row["flagged"] for row in found["predictions"]) < 30


class TestSelection:
    def test_diversity_follows_equation_8(self):
        assert diversity(torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1]]).bool()) == 1
        assert diversity(torch.tensor([[1, 0, 0], [1, 1, 0]]).bool()) == 0

    def test_it_passes_over_bad_members_and_never_reads_the_test_split(
        self, shieldwall, defense, digit_splits, tmp_path
    ):
        for member in defense.members[:3]:
            nn.init.zeros_(member.model[-1].weight)
        defense.save(tmp_path / "large")
        train = digit_splits[1]
        np.savez(data := tmp_path / "train.npz", x_train=train.samples, y_train=train.labels)
        options = ["--eps", 0.05, "--max-members", 3, "--limit", 24, "--json", "-o", tmp_path / "small"]
        summary = json.loads(shieldwall("select", tmp_path / "large", data, *options)[1])
        smaller = sw.load(tmp_path / "small")
        assert [member.name for member in smaller.members] == summary["members"]
        assert len(smaller.members) <= 3
        assert not set(summary["members"]) & {member.name for member in defense.members[:3]}
        assert summary["attacked_accuracy"] > 0.5
        assert (smaller.budget["eps"], smaller.detector is not None) == (0.05, True)
        assert (tmp_path / "small/selection/figures/front.pdf").is_file()

    def test_an_impossible_latency_is_named(self, defense, digit_splits):
        with pytest.raises(sw.InputError, match="The fastest member takes"):
            sw.select(defense, digit_splits[0], eps=0.1, max_latency=1e-6)
