import json
import secrets
import subprocess
import sys

import pandas as pd
import pytest

from shieldwall.privacy import fitting


@pytest.fixture
def files(guard, strangers, tmp_path):
    guard.save(tmp_path / "guard")
    extra = {"review": "I live up north", "region": "north", "timestamp": 10**9 + 977 * strangers.index}
    strangers.assign(**extra).rename(columns={"user": "Who"}).to_csv(tmp_path / "ratings.csv", sep=";", index=False)
    return "privacy", "protect", tmp_path / "guard", tmp_path / "ratings.csv", "--user", "Who"


def test_protect_writes_only_the_ratings_and_says_what_to_expect(shieldwall, files, strangers, tmp_path):
    code, out, _ = shieldwall(*files, "-o", tmp_path / "out.csv", "--edits", tmp_path / "edits.csv")
    assert code == 0
    assert "Expect the best attacker's accuracy" in out
    assert "'review', 'region'" in out
    written, edits = (pd.read_csv(tmp_path / name) for name in ("out.csv", "edits.csv"))
    assert list(written) == ["Who", "item", "rating", "timestamp"]
    by_hand = strangers.set_index(["user", "item"])["rating"].to_dict()
    by_hand |= edits.set_index(["user", "item"])["new_rating"].to_dict()
    assert written.set_index(["Who", "item"])["rating"].to_dict() == pd.Series(by_hand).dropna().to_dict()


def test_protect_takes_locks_and_a_target(shieldwall, files, tmp_path):
    (tmp_path / "locks.txt").write_text("\r\n".join(f"item-{index}" for index in range(100)), "utf-16")
    options = "--mechanism", "attriguard", "--target", "north=1, south=3", "--lock-file", tmp_path / "locks.txt"
    code, out, _ = shieldwall(*files, *options, "--lock", "item-100", "--edits", tmp_path / "edits.csv", "--json")
    assert (code, json.loads(out)["target"], json.loads(out)["expected"]) == (0, {"north": 1, "south": 3}, None)
    assert pd.read_csv(tmp_path / "edits.csv")["item"].str[5:].astype(int).min() > 100


@pytest.mark.parametrize("target", ["north=1,south", "north=1,north=2", "north=0,5"])
def test_no_part_of_a_target_is_dropped(shieldwall, files, tmp_path, target):
    code, _, err = shieldwall(*files, "--mechanism", "attriguard", "--target", target, "-o", tmp_path / "out.csv")
    assert (code, "each value once" in err) == (2, True)


def test_a_damaged_guard_is_not_replaced_with_its_secret_lost(shieldwall, files):
    next(files[2].glob("tables-*")).unlink()
    code, _, err = shieldwall("privacy", "fit", files[3], files[3], "-o", files[2], "--overwrite")
    assert (code, "secret cannot be kept" in err, "remove the folder" in err) == (2, True, True)


def test_protect_overwrites_nothing_unasked(shieldwall, files, tmp_path):
    before = files[3].read_bytes()
    (taken := tmp_path / "taken.csv").write_text("mine")
    twice, original = ["-o", tmp_path / "a.csv", "--edits", tmp_path / "a.csv"], ["-o", files[3], "--overwrite"]
    for options in (["-o", taken], [], twice, original):
        code, out, err = shieldwall(*files, *options)
        assert (code, out, err[:6]) == (2, "", "error:")
    assert (files[3].read_bytes(), taken.read_text()) == (before, "mine")


def test_protecting_imports_neither_torch_nor_scikit_learn(files, tmp_path):
    arguments = [*map(str, files), "-o", str(tmp_path / "out.parquet")]
    slow = "{'torch', 'sklearn'} & set(sys.modules)"
    code = f"import sys, shieldwall.cli; sys.exit(shieldwall.cli.main({arguments}) or len({slow}))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_fit_and_audit_from_files(shieldwall, people, tmp_path, monkeypatch):
    people[0].to_parquet(tmp_path / "ratings.parquet")
    people[1][:150].to_excel(tmp_path / "users.xlsx", index=False)
    data = tmp_path / "ratings.parquet", tmp_path / "users.xlsx", "--attribute", "Region", "--budgets", "2"
    code, out, err = shieldwall("privacy", "fit", *data, "--defender", "logistic+neural", "-o", tmp_path / "guard")
    assert (code, "modify-exist" in out, "not listed among the users" in err) == (0, True, True)
    assert "A guard for region" in shieldwall("info", tmp_path / "guard")[1]
    kept = list((tmp_path / "guard").glob("secret-*"))
    monkeypatch.setattr(fitting, "secrets", secrets)
    assert shieldwall("privacy", "fit", *data[:4], "--budgets", "1", "-o", tmp_path / "guard", "--overwrite")[0] == 0
    assert list((tmp_path / "guard").glob("secret-*")) == kept
    narrow = "--budget", "2", "--mechanism", "ldp", "--policy", "Add_New", "--json"
    code, out, _ = shieldwall("privacy", "audit", *data, *narrow, "-o", tmp_path / "audit")
    assert (code, json.loads(out)["metric"]) == (0, "accuracy")
    assert (tmp_path / "audit" / "report.html").is_file()
