import csv
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import shieldwall as sw
from shieldwall.report import charts, page
from shieldwall.reproduce.athena import SCALES, STUDIES, AthenaScale, lab, reproduce
from shieldwall.reproduce.athena.benchmarks import BENCHMARKS
from shieldwall.reproduce.athena.scoring import ERROR, Samples
from shieldwall.reproduce.athena.size import POOLS
from shieldwall.reproduce.claims import HOLDS, OPEN
from shieldwall.reproduce.notebook import Notebook
from shieldwall.reproduce.studies import Study, read_accounts, run_studies

TOY = AthenaScale(
    name="toy",
    model={"arch": "mlp(width=32)", "epochs": 6, "batch_size": 64},
    second_model={"arch": "svm", "epochs": 2},
    baseline_epochs=6,
    training_samples=600,
    pool=("shift_left", "rotate_90", "filter_median", "noise_gaussian"),
    stride=4,
    samples=16,
    shortened={"MIM": 3, "One-Pixel": 1, "BIM-L2": 3, "BIM-Linf": 3, "CW": 2, "PGD": 3},
    homogeneous=2,
    trials=2,
    transfer_labels=(100,),
    transfer_samples=10,
    queries=120,
    query_samples=6,
    greedy_samples=6,
    eot_draws=(1,),
    eot_steps=2,
    eot_samples=6,
    adaptive_strategies=("mv",),
    adaptive_effort=0.01,
    adaptive_samples=6,
)
run = partial(reproduce, scale=TOY, device="cpu", progress=False)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, digit_splits):
    with pytest.MonkeyPatch.context() as patch:
        # Drawing is most of the time, so each chart is drawn once, for the page.
        patch.setattr(page, "draw", lambda chart, kind: charts.draw(chart, kind) if kind == "svg" else b"")
        return run(digit_splits, tmp_path_factory.mktemp("athena"))


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(page, "draw", lambda chart, kind: b"")


@pytest.fixture
def copy(finished, tmp_path, undrawn):
    return shutil.copytree(finished.page.parent, tmp_path / "copy")


def test_every_study_finishes_and_every_claim_is_on_the_page(finished):
    html = finished.page.read_text()
    claims = list(csv.DictReader((finished.page.parent / "claims.csv").open()))
    assert not finished.unfinished
    assert len(claims) == sum(len(study.claims) for study in STUDIES) == html.count("<br>") - html.count("image/png")
    assert {each.verdict for each in finished.elsewhere} == {OPEN}
    assert not any("not finished" in each.ours for each in finished.rulings)
    assert html.count("image/svg") >= 10
    assert json.loads((finished.page.parent / "report.json").read_text())["verdicts"] == finished.tally


def test_strategies_from_stored_logits_match_a_real_ensemble(finished, digit_splits):
    test = digit_splits[1].limited(200)
    stored = finished.page.parent / "work" / "members_of_model"
    members = [sw.load(stored / name, "cpu").members[0] for name in TOY.pool[:3]]
    defense = sw.Defense(members, test.input_shape, test.classes)
    samples = Samples(test.samples / 255, test.labels, torch.arange(200) % 2 == 0)
    logits = defense.member_logits(samples.x).transpose(0, 1)
    for strategy in ("mv", "t2mv", "avep", "avel"):
        right = (defense.predict(samples.x, strategy) == samples.y).numpy()
        rates = samples.under(strategy, logits)
        assert (rates["accuracy"], rates[ERROR]) == pytest.approx((right.mean(), 1 - right[::2].mean()))


def test_the_papers_error_rate_counts_only_what_the_undefended_model_gets_right(finished):
    clean = finished.results["zero-knowledge"].where(role="whole test set")
    assert clean[ERROR] == [0]
    assert 0 < clean.mean("accuracy") == clean.mean("counted") / clean.mean("samples") < 1


def test_no_other_network_starts_from_the_undefended_models_weights(finished, digit_splits, monkeypatch):
    stored = finished.page.parent / "work" / "baselines" / "PGD_training" / "manifest.json"
    seeds = [json.loads(stored.read_text())["settings"]["seed"]]
    monkeypatch.setattr(lab, "train_member", lambda *_, seed, **__: seeds.append(seed))
    monkeypatch.setattr(lab.Lab, "defense_of", lambda *_: None)
    own = lab.Lab(None, digit_splits, BENCHMARKS[0], TOY, 0, torch.device("cpu"), shown=False)
    own.substitute(torch.zeros(10, 1, 28, 28), torch.zeros(10))
    assert len({own.seed, *seeds}) == 3


def test_a_rerun_measures_only_what_is_missing(finished, copy, digit_splits, monkeypatch):
    monkeypatch.setattr(lab, "train_member", None)
    monkeypatch.setattr(lab.Lab, "craft", None)
    (copy / "measurements" / "zero-knowledge" / "PGD_0.11.json").unlink()
    before = {path: path.stat().st_mtime_ns for path in copy.glob("measurements/*/*")}
    again = run(digit_splits, copy)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert list(again.results["zero-knowledge"]) == list(finished.results["zero-knowledge"])


@pytest.mark.parametrize("kept", [slice(0, 0), slice(0, 1), slice(-1, None), slice(1, None, 2)])
def test_a_report_needs_only_the_measurements_that_are_finished(copy, digit_splits, kept):
    shutil.rmtree(copy / "work")
    for study in copy.glob("measurements/*"):
        steps = sorted(study.iterdir())
        for path in set(steps) - set(steps[kept]):
            path.unlink()
    partial_report = run(digit_splits, copy, studies=[])
    assert "zero-knowledge" in partial_report.unfinished
    assert "Unfinished" in partial_report.page.read_text()
    assert all(each.verdict == OPEN for each in partial_report.rulings if each.ours.endswith("is not finished"))
    assert not (copy / "work").exists()


def test_measurements_are_not_mixed_with_those_of_new_models(copy, digit_splits):
    shutil.rmtree(copy / "work")
    with pytest.raises(sw.InputError, match="not the models"):
        run(digit_splits, copy)


def test_other_settings_or_data_are_refused(finished, digit_splits):
    folder, (training, test) = finished.page.parent, digit_splits
    with pytest.raises(sw.InputError, match="differs in: seed"):
        run(digit_splits, folder, seed=1)
    with pytest.raises(sw.InputError, match="differs in: trials"):
        run(digit_splits, folder, scale=TOY.model_copy(update={"trials": 3}))
    with pytest.raises(sw.InputError, match="differs in: data"):
        run((training, test[:500]), folder)


def test_color_images_get_the_settings_and_the_claims_of_cifar(tmp_path, undrawn):
    rng = torch.Generator().manual_seed(0)
    patterns, labels = torch.rand(100, 3, 32, 32, generator=rng), torch.arange(400) % 100
    data = sw.data.Dataset.of((patterns[labels] > 0.98).float(), labels)
    changed = {"second_model": TOY.model, "pool": ("shift_left", "flip_horizontal"), "stride": 5, "samples": 6}
    scale = TOY.model_copy(
        update=changed | {"model": {"arch": "mlp(width=64)", "epochs": 15, "batch_size": 32, "augment": "none"}}
    )
    found = run((data[:300], data[300:]), tmp_path, scale=scale, studies=["zero-knowledge", "greedy"])
    assert found.results.dataset == "CIFAR-100"
    assert set(found.results["zero-knowledge"].where(attack=("FGSM", "JSMA"))["strength"]) == {"0.03", "-0.3 0.1"}
    assert {"75.54%"} == {each.paper for each in found.rulings} & {"75.54%", "99.01%"}


def test_every_scale_names_real_parts_and_distinct_files(tmp_path):
    notebook = Notebook(tmp_path, {})
    for benchmark in BENCHMARKS:
        names = {"identity", *benchmark.pool, *POOLS["shift"], *POOLS["rotate"]}
        assert len({notebook.path(name) for name in names if sw.transforms.get(name)}) == len(names)
        assert len({notebook.path(str(each)) for each in benchmark.attacks}) == {10: 45, 100: 30}[benchmark.classes]
        for scale in SCALES[benchmark.name].values():
            for settings in (scale.model, scale.second_model):
                arch = sw.building.BuildSettings(transforms=["identity"], **settings).arch
                assert sw.models.Blueprint.of(arch, benchmark.input_shape, benchmark.classes)


def test_workers_share_jobs_and_wait_for_those_in_progress(tmp_path):
    made = []

    def make(path):
        made.append(path)
        time.sleep(0.05)
        path.touch()

    def work(_):
        notebook = Notebook(tmp_path, {"seed": 0})
        paths = [notebook.path(f"job {index}") for index in range(6)]
        notebook.share({path: partial(make, path) for path in paths})
        return all(path.exists() for path in paths)

    with ThreadPoolExecutor(4) as workers:
        assert all(workers.map(work, range(4)))
    assert len(made) == len(set(made)) == 6


def test_the_job_of_a_killed_process_is_taken_over(tmp_path):
    script = (
        "import sys; from shieldwall.reproduce.notebook import Notebook; notebook = Notebook(sys.argv[1], {});"
        "notebook.share({notebook.path('job'): lambda: (print(flush=True), sys.stdin.read())})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as other, ThreadPoolExecutor() as workers:
        other.stdout.readline()
        notebook = Notebook(tmp_path, {})
        waiting = workers.submit(notebook.share, {notebook.path("job"): notebook.path("job").touch})
        time.sleep(0.3)
        waited = not notebook.path("job").exists()
        other.kill()
        waiting.result()
    assert waited
    assert notebook.path("job").exists()


def test_a_failing_study_lets_the_others_finish_and_is_then_raised(tmp_path):
    studies = [Study("bad", lambda _: {"one": lambda: 1 / 0, "two": list}), Study("good", lambda _: {"one": list})]
    notebook = Notebook(tmp_path, {})
    with pytest.raises(ZeroDivisionError):
        run_studies(notebook, None, studies, "cpu", shown=False)
    assert [each.finished for each in read_accounts(notebook, None, studies).values()] == [0, 1]


def test_the_command_reports_as_json(shieldwall, digits_npz, tmp_path):
    code, out, _ = shieldwall("reproduce", "athena", "--data", digits_npz, "-o", tmp_path, "--report-only", "--json")
    summary = json.loads(out)
    assert (code, summary["dataset"], summary["verdicts"][HOLDS]) == (0, "MNIST", 0)
    assert summary["unfinished"] == [study.name for study in STUDIES]
    assert all(name in shieldwall("reproduce", "athena", "--help")[1] for name in summary["unfinished"])


def test_mistakes_get_one_message_and_write_nothing(shieldwall, digits_npz, tmp_path):
    np.savez(other := tmp_path / "other.npz", x=np.zeros((20, 8, 8), np.uint8), y=np.arange(20) % 2)
    for arguments, message in [
        (["--data", digits_npz, "-o", tmp_path / "new", "--study", "size", "gredy"], "Did you mean greedy"),
        (["--data", digits_npz, "-o", tmp_path / "new", "--study", "size", "--report-only"], "measures nothing"),
        (["--data", other, "-o", tmp_path / "new"], "the paper's settings are for MNIST"),
        (["--data", digits_npz, "-o", tmp_path], "holds other files"),
    ]:
        code, _, error = shieldwall("reproduce", "athena", *arguments)
        assert (code, message in error) == (2, True), error
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["other.npz"]
