import json

import numpy as np
import pytest

import shieldwall as sw
from shieldwall.privacy.hardened import training
from shieldwall.reproduce.attriguard import AttriGuardScale, reproduce
from shieldwall.reproduce.attriguard.claims import at_equal_protection
from shieldwall.reproduce.attriguard.data import read_splits
from shieldwall.reproduce.rows import Rows

TOY = AttriGuardScale(name="toy", repeats=1, budgets=[1, 4], baseline_budgets=[4, 16])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ratings")
    ratings, users = (table.to_pandas() for table in sw.privacy.synthetic_ratings(500, 80))
    for split, own in (("train", users[:400]), ("test", users[400:])):
        own.to_csv(folder / f"{split}-users.csv", index=False)
        ratings[ratings["user"].isin(own["user"])].to_csv(folder / f"{split}-ratings.csv", index=False)
    return folder


def test_every_study_runs_and_a_second_run_resumes(data, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUNDS", 20)
    first = reproduce(data, tmp_path, scale=TOY, progress=False)
    assert not first.unfinished
    assert len(first.rulings) == 7
    assert first.rulings[0].verdict != "holds"
    best = first.results["retraining"].where(attacker="best", budget=4)
    assert best.where(mechanism="hardened").mean("accuracy") < best.where(mechanism="attriguard").mean("accuracy")
    monkeypatch.delattr(training, "ROUNDS")
    assert reproduce(data, tmp_path, scale=TOY, progress=False).rulings == first.rulings


def test_the_command_reports_what_is_finished(data, tmp_path, shieldwall):
    code, out, _ = shieldwall(
        "reproduce", "attriguard", "--data", data, "-o", tmp_path, "--study", "phase-one", "--json"
    )
    verdicts = {claim["claim"]: claim["verdict"] for claim in json.loads(out)["claims"]}
    assert (code, verdicts["PANDA finds smaller noise than FGSM."]) == (0, "holds")
    assert "retraining" in json.loads(out)["unfinished"]
    code, _, errors = shieldwall("reproduce", "attriguard", "--data", tmp_path, "-o", tmp_path / "other")
    assert (code, "train_user.txt" in errors) == (2, True)


def test_the_authors_files_are_read_over_the_same_items(tmp_path):
    files = {"train_user": "1:0.2 2:1.0\n3:0.6 1:0.4 2:0.8\n", "train_label": "0\n1\n"}
    files |= {"test_user": "3:1.0 5:0.2\n1:0.4 2:0.6 3:0.8\n", "test_label": "1\n0\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.txt").write_text(text)
    train, test = read_splits(tmp_path)
    np.testing.assert_array_equal(train.levels.toarray(), [[1, 5, 0, 0], [2, 4, 3, 0]])
    np.testing.assert_array_equal(test.levels[[0]].toarray(), [[0, 0, 5, 1]])
    assert list(test.labels) == [1, 0]


def test_equal_protection_is_interpolated():
    points = [("none", 0, 0.5), ("attriguard", 4, 0.2), ("blurme", 4, 0.3), ("blurme", 8, 0.1), ("ldp", 8, 0.4)]
    rows = Rows(
        {"mechanism": m, "budget": b, "edits": b, "accuracy": a, "precision": a, "ndcg": a} for m, b, a in points
    )
    edits = {row["mechanism"]: row.get("edits") for row in at_equal_protection(rows)[1]}
    assert (edits["attriguard"], edits["blurme"], edits["ldp"]) == (4, pytest.approx(6), None)
