import gzip
import struct

import numpy as np
import pytest
import torch
from PIL import Image

import shieldwall as sw
from shieldwall.data import Dataset, load, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 7), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0], np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def write_idx(folder, pattern):
    for part, array in (("images", PIXELS), ("labels", LABELS)):
        path = folder / pattern.format(part, array.ndim)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(idx(array)) if path.suffix.lower() == ".gz" else idx(array))


def assert_is_the_sample(dataset):
    torch.testing.assert_close(next(dataset.inputs()), torch.from_numpy(PIXELS)[:, None] / 255)
    assert dataset.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "patterns",
    [
        ["t10k-{}-idx{}-ubyte.gz"],
        ["T10K-{}.IDX{}-UBYTE"],
        ["raw/t10k-{}-idx{}-ubyte", "raw/t10k-{}-idx{}-ubyte.gz"],
        ["t10k-{0}-idx{1}-ubyte/t10k-{0}-idx{1}-ubyte", "t10k-{}.idx{}-ubyte"],
        ["emnist-digits-test-{}-idx{}-ubyte.gz"],
    ],
)
def test_idx_folders_as_they_are_distributed(tmp_path, patterns):
    for pattern in patterns:
        write_idx(tmp_path, pattern)
    assert_is_the_sample(load(tmp_path, "test"))


def test_two_datasets_in_one_folder_are_not_guessed_between(tmp_path):
    write_idx(tmp_path, "mnist/train-{}-idx{}-ubyte")
    write_idx(tmp_path, "fashion/train-{}-idx{}-ubyte")
    with pytest.raises(sw.InputError, match="several sets"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "damaged"),
        (gzip.compress(b"<html>"), "not an IDX file"),
        (gzip.compress(idx(PIXELS))[:-12], "damaged"),
        (gzip.compress(idx(PIXELS)[:-1]), "damaged"),
        (gzip.compress(idx(PIXELS[:4])), "4 train images but 6 labels"),
        (gzip.compress(b"\0\0\x08\x03" + b"\x7f\0\0\0" * 3), "the limit is 16 GiB"),
    ],
    ids=range(6),
)
def test_damaged_idx_files_are_named(tmp_path, content, message):
    write_idx(tmp_path, "train-{}-idx{}-ubyte.gz")
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(sw.InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS[:1], "y_test": LABELS[:1]},
        {"train_images": PIXELS[..., None], "train_labels": LABELS[:, None]},
        {"X": PIXELS[:, None] / 255, "Y": np.eye(3)[LABELS]},
        {"images": PIXELS, "labels": np.array(["a", "b", "c"])[LABELS]},
        {"x": PIXELS, "y": np.array(["z", "y", "x"])[LABELS], "classes": ["z", "y", "x"]},
        {"x": PIXELS, "y": LABELS, "x_val": PIXELS[:1], "y_val": LABELS[:1]},
        {"x": PIXELS, "y": LABELS, "valid": LABELS > 0, "test_size": 0.2},
        {"arr_0": PIXELS, "arr_1": LABELS.astype(float)},
    ],
)
def test_npz_files_as_people_save_them(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    assert_is_the_sample(load(tmp_path / "data.npz"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": PIXELS}, "Expected the arrays x and y, but found: pictures"),
        ({"x": PIXELS * 1.0, "y": LABELS}, "range from"),
        ({"x": PIXELS, "y": LABELS[:2]}, "Expected 6 labels"),
        ({"x": PIXELS, "y": LABELS + 0.5}, "whole numbers"),
        ({"x": PIXELS, "y": LABELS.astype(int) * 10**9}, "too large"),
        ({"x": PIXELS[:0], "y": LABELS[:0]}, "at least one image"),
        ({"x": PIXELS, "y": np.array([print] * 6)}, "plain arrays"),
    ],
)
def test_bad_npz_files_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(sw.InputError, match=f"data.npz.*{message}"):
        load(tmp_path / "data.npz")


def test_a_validation_split_stands_in_for_an_unlabeled_test_split(tmp_path):
    train = {"x_train": PIXELS[:2], "y_train": LABELS[:2], "x_test": PIXELS[:1]}
    np.savez(path := tmp_path / "data.npz", x_val=PIXELS, y_val=LABELS, **train)
    assert_is_the_sample(load(path, "test"))
    assert [names for names, _ in sw.data.input_batches([path], (1, 5, 7))] == [[f"{path}[0]"]]


def test_splits_are_disjoint_and_limits_see_every_class():
    dataset = Dataset.of(torch.arange(200, dtype=torch.uint8)[:, None], torch.arange(200) // 50)
    rest, share = dataset.split(0.2, seed=0)
    assert len(share) == 40
    assert sorted(torch.cat([rest.samples, share.samples]).flatten().tolist()) == list(range(200))
    assert dataset.limited(30).labels.unique().tolist() == [0, 1, 2, 3]


def test_named_labels_follow_the_defenses_numbering():
    dataset = Dataset.of(PIXELS[:2], ["dog", "cat"])
    assert dataset.numbered_as(["ant", "cat", "dog"]).labels.tolist() == [2, 1]
    with pytest.raises(sw.InputError, match="lacks: dog"):
        dataset.numbered_as(["ant", "cat"])


@pytest.mark.parametrize("kind", [str, bytes, object])
def test_numbers_keep_their_meaning_as_text_or_objects(kind):
    numbers = np.arange(12)[::-1]
    assert Dataset.of(np.zeros((12, 2)), numbers.astype(kind)).labels.tolist() == numbers.tolist()


@pytest.mark.parametrize("gap", [None, float("nan"), "", " "])
def test_a_missing_label_is_no_class(gap):
    for labels in (["nan", gap], np.array(["None", gap], object), np.array([0, gap], object)):
        with pytest.raises(sw.InputError, match="Sample 1 has no label"):
            Dataset.of(PIXELS[:2], labels)


def test_a_test_split_that_lacks_a_class_keeps_the_training_numbering(tmp_path):
    np.savez(path := tmp_path / "data.npz", x_train=PIXELS[:3], y_train=[*"cab"], x_test=PIXELS[:2], y_test=[*"cb"])
    assert (load(path).labels.tolist(), load(path, "test").labels.tolist()) == ([2, 0, 1], [2, 1])


def test_repeated_class_names_never_merge_classes():
    dataset = Dataset.of(PIXELS[:2], [0, 1], ["crane", "crane"])
    assert dataset.numbered_as(["crane", "crane"]).labels.tolist() == [0, 1]
    with pytest.raises(sw.InputError, match="Two classes are named 'crane'"):
        dataset.numbered_as(["crane", "crane", "owl"])


def test_samples_are_recognized_in_any_type_and_keep_their_positions():
    dataset = Dataset.of(PIXELS, LABELS)
    assert dataset.fingerprint == Dataset.of(PIXELS / 255, LABELS, "abc").fingerprint != dataset[1:].fingerprint
    some = dataset.limited(3)
    assert torch.equal(dataset.samples[some.positions], some.samples)
    assert sorted([*some.positions, *dataset.spare(3, 9).positions]) == list(range(6))
    assert Dataset.of(np.zeros((2, 9, 9, 4), np.uint8), [0, 1]).input_shape == (4, 9, 9)


def test_one_picture_gives_one_tensor_however_it_was_saved(tmp_path):
    gray = Image.fromarray(PIXELS[0])
    sideways = Image.Exif()
    sideways[0x0112] = 6
    gray.convert("RGB").save(tmp_path / "color.bmp")
    gray.convert("P").save(tmp_path / "palette.png")
    gray.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=sideways)
    Image.merge("LA", [Image.new("L", gray.size, 255), gray]).save(tmp_path / "transparent.png")
    Image.fromarray(PIXELS[0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(PIXELS[0] / np.float32(255)).save(tmp_path / "float.tiff")
    for path in tmp_path.iterdir():
        assert read_image(path, (1, 5, 7))[0].tolist() == PIXELS[0].tolist(), path.name
        assert read_image(path, (3, 9, 4)).shape == (3, 9, 4)


def test_unreadable_and_oversized_images_are_named(tmp_path, monkeypatch):
    path = tmp_path / "picture.png"
    Image.fromarray(PIXELS[0]).save(path)
    with monkeypatch.context() as patch:
        patch.setattr(sw.data.images, "MAX_PIXELS", 10)
        with pytest.raises(sw.InputError, match=r"picture\.png has more than 10 pixels"):
            read_image(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(sw.InputError, match=r"picture\.png is not a readable image"):
        read_image(path)
