import hashlib
import json
import shutil
import stat
from pathlib import Path

import pandas as pd
import pytest
import safetensors.numpy

import shieldwall as sw
from shieldwall.privacy import storage

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def folder(guard, tmp_path):
    guard.save(tmp_path / "guard")
    return tmp_path / "guard"


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("mechanism", ["hardened", "attriguard"])
def test_a_loaded_guard_makes_the_same_release(guard, folder, strangers, mechanism):
    loaded = sw.privacy.load(folder)
    assert loaded.description == guard.description
    pd.testing.assert_frame_equal(*(each.protect(strangers, mechanism=mechanism) for each in (guard, loaded)))


@pytest.mark.parametrize("mechanism", ["hardened", "attriguard"])
def test_a_guard_of_format_1_still_makes_the_release_it_made(mechanism, tmp_path):
    guard = sw.privacy.load(FORMAT_1 / "guard")
    guard.release(FORMAT_1 / "ratings.csv", 2, mechanism=mechanism).save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == (FORMAT_1 / f"{mechanism}.csv").read_text()
    assert guard.expectations.measured


def test_only_the_owner_can_read_the_secret_and_it_is_nowhere_else(guard, folder):
    (path,) = folder.glob("secret-*")
    assert {stat.S_IMODE(each.stat().st_mode) for each in (path, *folder.glob("tables-*"))} == {0o600}
    others = b"".join(each.read_bytes() for each in folder.iterdir() if each != path) + repr(guard).encode()
    assert path.read_bytes() not in others
    assert path.read_bytes().hex().encode() not in others


def test_nothing_about_one_user_is_stored(people, tmp_path):
    ratings = people[0][:3000]
    own = pd.DataFrame({"user": ratings["user"].unique()[:2], "item": "a rare book", "rating": 5})
    sw.privacy.fit(pd.concat([ratings, own]), people[1], "region", budgets=[], progress=False).save(tmp_path)
    stored = b"".join(each.read_bytes() for each in tmp_path.iterdir())
    assert b"item-0" in stored
    assert b"rare book" not in stored
    assert b"synthetic-" not in stored


def test_overwriting_is_asked_for_and_an_interrupted_one_loses_nothing(guard, folder, monkeypatch):
    other = sw.privacy.load(FORMAT_1 / "guard")
    with pytest.raises(sw.InputError, match="exists"):
        other.save(folder)
    write = storage.write_atomically
    with monkeypatch.context() as patch:
        patch.setattr(
            storage, "write_atomically", lambda path, *a, **k: 1 / 0 if path.suffix == ".json" else write(path, *a, **k)
        )
        with pytest.raises(ZeroDivisionError):
            other.save(folder, overwrite=True)
    assert sw.privacy.load(folder).description == guard.description
    other.save(folder, overwrite=True)
    assert sw.privacy.load(folder).description == other.description
    assert len(list(folder.glob("[!.]*"))) == 3


def with_a_short_table(folder):
    arrays = safetensors.numpy.load_file(next(folder.glob("tables-*")))
    content = safetensors.numpy.save(arrays | {"defender.direct.weights": arrays["defender.direct.weights"][:5]})
    digest = hashlib.sha256(content).hexdigest()
    (folder / storage.TABLES.format(digest)).write_bytes(content)
    edit_manifest(folder, tables_sha256=digest)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "not a stored guard"),
        (lambda folder: next(folder.glob("secret-*")).unlink(), "secret-.* is missing"),
        (lambda folder: next(folder.glob("tables-*")).write_text("<html>"), "tables-.* checksum"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "not a JSON object"),
        (lambda folder: edit_manifest(folder, format_version=2), "Upgrade"),
        (lambda folder: edit_manifest(folder, kind=None), "other than a guard"),
        (lambda folder: edit_manifest(folder, secret_sha256="../x"), "secret_sha256"),
        (with_a_short_table, "defender.direct.weights"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(sw.InputError, match=message):
        sw.privacy.load(folder)
