import hashlib
import socket
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset, TensorDataset

import shieldwall as sw
from shieldwall.data import fetch, load
from shieldwall.data.downloads import DOWNLOADS, Download
from shieldwall.evaluation.samples import evaluation_samples

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 3, 32, 32), np.uint8)
LABELS = np.arange(40) % 3
QUICK = {"transforms": ["identity"], "arch": "mlp", "epochs": 1, "progress": False}


def assert_holds(dataset, rows=slice(None)):
    np.testing.assert_allclose(torch.cat(list(dataset.inputs())), IMAGES[rows] / 255, atol=1e-6)
    assert dataset.labels.tolist() == LABELS[rows].tolist()


def write_cifar(root, hundred=False):
    """Packed, and unpacked in a folder beside that. Returns the archive."""
    (folder := root / "unpacked").mkdir(parents=True)
    table = np.column_stack([np.full((40, int(hundred)), 19), LABELS, IMAGES.reshape(40, -1)]).astype(np.uint8)
    files = {"train": slice(30)} if hundred else {"data_batch_1": slice(20), "data_batch_2": slice(20, 30)}
    for name, rows in (files | {"test" if hundred else "test_batch": slice(30, None)}).items():
        (folder / f"{name}.bin").write_bytes(table[rows].tobytes())
    (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text("ant\nbee\ncat\n\n")
    with tarfile.open(path := root / f"cifar-{100 if hundred else 10}-binary.tar.gz", "w:gz") as archive:
        archive.add(folder, "cifar")
    return path


@pytest.mark.parametrize("hundred", [False, True])
def test_cifar_packed_or_not(tmp_path, hundred):
    archive = write_cifar(tmp_path, hundred)
    for source in (archive, tmp_path, tmp_path / "unpacked"):
        assert_holds(load(source), slice(30))
        assert_holds(test := load(source, "test"), slice(30, None))
        assert test.classes == ("ant", "bee", "cat")


def test_damaged_and_pickled_cifar_files_are_named(tmp_path):
    archive = write_cifar(tmp_path)
    archive.write_bytes(archive.read_bytes()[:50_000])
    (tmp_path / "unpacked/data_batch_2.bin").write_bytes(b"cut")
    (pickled := tmp_path / "cifar-10-python.tar.gz").touch()
    for source, message in ((archive, "damaged"), (tmp_path, "batch_2.bin is damaged"), (pickled, "binary version")):
        with pytest.raises(sw.InputError, match=message):
            load(source)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """`cifar10` on a local server. Gives the archive, and the paths that were asked for."""
    archive, asked = write_cifar(tmp_path / "served"), []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=archive.parent)

        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        files = {archive.name: hashlib.sha256(archive.read_bytes()).hexdigest()}
        monkeypatch.setitem(DOWNLOADS._entries, "cifar10", Download(f"http://127.0.0.1:{server.server_port}/", files))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield archive, asked
        server.shutdown()


def test_a_named_dataset_is_downloaded_once_unless_a_path_has_its_name(mirror, cache, tmp_path):
    assert_holds(load("cifar10"), slice(30))
    assert_holds(load("CIFAR10", "test"), slice(30, None))
    assert (mirror[1], fetch("cifar10")) == (["/cifar-10-binary.tar.gz"], cache / "cifar10")
    (tmp_path / "cifar10").mkdir()
    np.save("cifar10/x.npy", IMAGES[:5]), np.save("cifar10/y.npy", LABELS[:5])
    assert_holds(load("cifar10"), slice(5))


def test_a_wrong_file_is_neither_kept_nor_used(mirror, cache):
    mirror[0].write_text("<html>Sign in</html>")
    with pytest.raises(sw.InputError, match="not the published file"):
        load("cifar10")
    assert not list((cache / "cifar10").iterdir())
    (cache / "cifar10" / mirror[0].name).write_text("changed")
    with pytest.raises(sw.InputError, match="differs from the published file"):
        load("cifar10")


def test_offline_the_message_says_where_to_put_the_files(mirror, cache, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        monkeypatch.setitem(DOWNLOADS._entries, "cifar10", Download(url, DOWNLOADS["cifar10"].files))
        with pytest.raises(sw.InputError) as caught:
            load("cifar10")
        assert str(caught.value).endswith(f"no connection. Put these files in {cache}/cifar10:\n{url}{mirror[0].name}")
        mirror[0].rename(cache / "cifar10" / mirror[0].name)
        assert_holds(load("cifar10"), slice(30))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("images", "labels", "source", "array"),
    [
        ("x", "y", ".", IMAGES),
        ("X_train", "y_train", ".", np.asfortranarray(IMAGES.transpose(0, 2, 3, 1))),
        ("pets-images", "pets-labels", "pets-images.npy", (IMAGES / 255).astype(">f8")),
    ],
)
def test_npy_files(tmp_path, images, labels, source, array, stream):
    np.save(tmp_path / images, array), np.save(tmp_path / labels, LABELS)
    assert_holds(data := load(tmp_path / source, "test", stream=stream))
    assert (data.undivided, data.streamed) == (True, stream)


def test_bad_npy_files_are_named(tmp_path):
    np.save(path := tmp_path / "x.npy", IMAGES)
    with pytest.raises(sw.InputError, match="no labels beside it"):
        load(path)
    np.save(tmp_path / "y.npy", LABELS)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(sw.InputError, match=r"x\.npy is not a readable"):
        load(path)


def test_a_large_archive_streams_and_behaves_as_in_memory(tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "data.npz", x=IMAGES, y=LABELS)
    whole = load(path)
    monkeypatch.setattr("shieldwall.data.arrays.MAX_UNPACKED_IN_MEMORY", 1000)
    monkeypatch.setattr("shieldwall.data.shaping.MAX_VALUES_IN_MEMORY", 10_000)
    streamed = load(path)
    for part in (lambda d: d, lambda d: d.limited(7), lambda d: d.held_out()[1], lambda d: d.split(0.3, 1)[0][2:5]):
        assert part(streamed).streamed
        assert part(streamed).fingerprint == part(whole).fingerprint
        assert torch.equal(part(streamed).samples[:], part(whole).samples)
    assert torch.equal(streamed.samples[-1], whole.samples[-1])
    assert streamed.samples[:0].shape == (0, 3, 32, 32)
    assert not load(path, size=4).streamed


def test_streamed_photos_are_decoded_once_and_only_when_used(tmp_path, monkeypatch):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / f"{label}/{index}.bmp")
    data, decoded, decode = load(tmp_path, stream=True), [], sw.data.pictures.decode
    monkeypatch.setattr("shieldwall.data.pictures.decode", lambda *named: decoded.append(named) or decode(*named))
    sw.build(data, limit=20, **QUICK | {"epochs": 3})
    assert len(decoded) == len(set(decoded)) == 20


def test_streamed_data_is_hardened_evaluated_and_selected_from(tmp_path, digit_splits):
    digits = digit_splits[0].limited(400)
    np.save(tmp_path / "x.npy", digits.samples), np.save(tmp_path / "y.npy", digits.labels)
    data = load(tmp_path, stream=True)
    defense = sw.build(data, eps=0.02, validation=0.2, **QUICK | {"epochs": 4})
    report = sw.evaluate(defense, data, threats="zero-knowledge", progress=False)
    assert (report.samples, report.clean_accuracy > 0.3) == (40, True)
    changed = sw.select(defense, data[torch.arange(399)], limit=20, effort=0.02, progress=False)
    assert changed.origin == "the build's validation samples"


class Pictures(torch.utils.data.Dataset):
    classes = ("ant", "bee", "cat")

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return Image.fromarray(IMAGES[index].transpose(1, 2, 0)), int(LABELS[index])


class Records(IterableDataset):
    def __iter__(self):
        return ({"label": label, "image": image} for image, label in zip(IMAGES, LABELS, strict=True))


@pytest.mark.parametrize("limit", [10_000, 10**9])
@pytest.mark.parametrize(
    "source", [Pictures(), Records(), TensorDataset(torch.tensor(IMAGES / 255), torch.tensor(LABELS))]
)
def test_torch_datasets(source, limit, monkeypatch):
    monkeypatch.setattr("shieldwall.data.shaping.MAX_VALUES_IN_MEMORY", limit)
    assert_holds(data := load(source))
    assert data.streamed == (limit < IMAGES.size)
    assert data.classes == getattr(source, "classes", ("0", "1", "2"))


def test_a_torch_dataset_is_not_scored_after_training_on_it():
    with pytest.raises(sw.InputError, match="trained on all"):
        sw.evaluate(sw.build(Pictures(), **QUICK), Pictures(), eps=0.1)
    with pytest.raises(sw.InputError, match=r"must be \(sample, label\)"):
        load(TensorDataset(torch.zeros(3, 2)))


@pytest.mark.parametrize("shape", [(2, 16), (16,)])
def test_signals_keep_their_shape_from_build_to_predict(tmp_path, shieldwall, shape):
    x = np.random.default_rng(0).random((40, *shape), np.float32)
    np.save(tmp_path / "x.npy", x), np.save(tmp_path / "y.npy", LABELS)
    quick = ["--transform", "identity", "--epochs", 1, "-o", folder := tmp_path / "defense"]
    assert shieldwall("build", tmp_path, "--signals", *quick)[0] == 0
    defense = sw.load(folder)
    assert defense.input_shape == evaluation_samples(defense, tmp_path, None).input_shape == shape
    assert len(shieldwall("predict", folder, tmp_path / "x.npy")[1].splitlines()) == 40
    assert sw.build(x, LABELS, signals=True, **QUICK).input_shape == shape
    assert load(tmp_path).input_shape == ((1, *shape) if len(shape) == 2 else shape)
