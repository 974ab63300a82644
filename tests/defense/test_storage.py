import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import shieldwall as sw
from shieldwall.files import locked
from shieldwall.models import ARCHITECTURES, Blueprint
from shieldwall.transforms import TRANSFORMS

TRANSFORM_NAMES, ARCHITECTURE_NAMES = list(TRANSFORMS), list(ARCHITECTURES)


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy")


def untrained(transform, arch):
    blueprint = Blueprint.of(arch, (3, 12, 15), 2)
    return sw.Member(transform, blueprint.create(seed=1), name=f"{transform}/{arch}", blueprint=blueprint)


def test_every_transformation_and_architecture_survives(tmp_path, photos):
    members = [untrained(name, "compact(width=2)") for name in TRANSFORM_NAMES]
    members += [
        untrained("swirl(radius=9)+png_1", name + "(width=1)" * (name == "wide_resnet")) for name in ARCHITECTURE_NAMES
    ]
    defense, x = sw.Defense(members, (3, 12, 15), ["cat", "<dog>"], "avel"), photos[..., :12, :15]
    defense.save(tmp_path)
    loaded = sw.load(tmp_path, "cpu")
    assert (loaded.classes, loaded.strategy) == (("cat", "<dog>"), "avel")
    assert torch.equal(loaded.member_logits(x, seed=0), defense.member_logits(x, seed=0))


def test_a_defense_in_format_version_1_still_opens_whole():
    folder = Path(__file__).parent / "format_1"
    defense, expected = sw.load(folder, "cpu"), safetensors.torch.load_file(folder / "expected.safetensors")
    torch.testing.assert_close(defense.member_logits(expected["x"]), expected["members"], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(defense.undefended(expected["x"]), expected["undefended"], atol=1e-4, rtol=1e-4)
    assert (defense.classes, defense.strategy, defense.budget["eps"]) == (("dark", "light"), "avep", 0.1)
    assert defense.detector.kind == "disagreement"


def test_overwrites_only_when_asked_and_only_its_own_files(defense, folder):
    (folder / "weights/notes.txt").write_text("mine")
    smaller = defense.subset(["png_1"])
    with pytest.raises(sw.InputError, match="overwrite"):
        smaller.save(folder)
    smaller.save(folder, overwrite=True)
    assert len(sw.load(folder).members) == 1
    assert sorted(path.name.split("-")[0] for path in folder.glob("weights/*")) == ["notes.txt", "png_1", "undefended"]


def test_a_failed_save_leaves_the_old_defense_whole(defense, folder):
    defense.remove("png_1")
    defense.add(sw.Member("identity", nn.Sequential(nn.Flatten(), nn.Linear(784, 10))))
    with pytest.raises(sw.InputError, match="how to rebuild its model"):
        defense.save(folder, overwrite=True)
    assert sw.load(folder).members[-1].name == "png_1"


def test_one_writer_at_a_time(defense, tmp_path):
    with locked(tmp_path), pytest.raises(sw.InputError, match="Another process"):
        defense.save(tmp_path)


@pytest.mark.parametrize("damage", [lambda _: b"<html>Not found</html>", lambda content: content[:-9], None])
@pytest.mark.parametrize("pattern", ["weights/png_1*", "manifest.json"])
def test_damaged_files_are_named(folder, pattern, damage):
    (file,) = folder.glob(pattern)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(sw.InputError, match=file.name):
        sw.load(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(format_version=99), "version 99.*Upgrade"),
        (lambda manifest: manifest.update(members=[]), "members"),
        (lambda manifest: manifest["members"][0].update(weights="../../secret.safetensors"), "weights"),
        (lambda manifest: manifest["members"][0]["transform"][0].update(name="os.system"), "--plugin"),
        (lambda manifest: manifest["members"][0]["model"].update(name="mine"), "Unknown architecture 'mine'"),
        (lambda manifest: manifest["members"][0]["model"].update(classes=3), "does not fit"),
    ],
)
def test_bad_manifests_are_refused(folder, edit, message):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(sw.InputError, match=message):
        sw.load(folder)


def test_a_huge_manifest_is_refused(folder, monkeypatch):
    monkeypatch.setattr("shieldwall.manifests.MAX_MANIFEST_BYTES", 100)
    with pytest.raises(sw.InputError, match="larger than the limit"):
        sw.load(folder)
