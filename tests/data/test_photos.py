import io
import json
import resource
import shutil
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, ImageCms, ImageOps

import shieldwall as sw
from shieldwall.data import load, read_image
from shieldwall.evaluation.samples import evaluation_samples

QUICK = {"transforms": ["identity"], "arch": "mlp", "epochs": 1, "progress": False}
LINKED = pa.array([{"bytes": None, "path": "a.png"}], pa.struct({"bytes": pa.binary(), "path": pa.string()}))


def picture(seed, size=(12, 10), mode="RGB"):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).convert(mode)


def fill(root, *folders, count=2, **options):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            picture([index, *folder.encode()], **options).save(root / folder / f"{index}.png")


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def names(dataset):
    return [dataset.classes[label] for label in dataset.labels]


@pytest.mark.parametrize(
    ("train", "test"),
    [("train", "test"), ("Training", "Testing"), ("train", "val"), ("archive/seg_train", "archive/seg_test")],
)
def test_splits_share_one_numbering_and_one_shape(tmp_path, train, test):
    fill(tmp_path / train, "bus", "car", "train")
    fill(tmp_path / test, "train", size=(30, 30), mode="L")
    training, testing = load(tmp_path), load(tmp_path, "test")
    assert training.classes == testing.classes == ("bus", "car", "train")
    assert (testing.labels.tolist(), len(training), testing.undivided) == ([2, 2], 6, False)
    assert training.input_shape == testing.input_shape == (3, 10, 12)


@pytest.mark.parametrize(
    "folders", [["bus", "train"], ["bus/red", "train"], ["train/bus", "train/train", "test"], ["all/bus", "all/train"]]
)
def test_data_without_a_labeled_test_split_is_undivided(tmp_path, folders):
    fill(tmp_path, *folders)
    for split in ("train", "test"):
        assert (names(data := load(tmp_path, split)), data.undivided) == (["bus", "bus", "train", "train"], True)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["."], "holds no dataset"),
        (["train", "test"], "have no classes"),
        (["train", "val"], "have no classes"),
        (["train/train", "test/test"], "have no classes"),
        (["test/a", "test/b"], "no training split"),
        (["train/a", "train/b", "holdout/a"], "beside holdout"),
        (["train/a", "train_2/a"], "several train folders"),
    ],
)
def test_unclear_layouts_are_not_guessed_at(tmp_path, folders, message):
    fill(tmp_path, *folders)
    with pytest.raises(sw.InputError, match=message):
        load(tmp_path)


def test_splits_that_were_unpacked_into_folders_of_their_names(tmp_path):
    fill(tmp_path, "seg_train/seg_train/bus", "seg_train/seg_train/car", "seg_test/seg_test/car", "seg_pred/seg_pred")
    assert (names(load(tmp_path)), load(tmp_path, "test").labels.tolist()) == (["bus", "bus", "car", "car"], [1, 1])


def test_a_lone_class_keeps_its_name_and_its_photos_despite_a_subfolder(tmp_path):
    fill(tmp_path, "cat", "cat/kittens")
    assert names(load(tmp_path, "test")) == ["cat"] * 4


def test_strays_change_nothing(tmp_path):
    fill(tmp_path, "cat", unicodedata.normalize("NFD", "café"))
    clean = load(tmp_path)
    fill(tmp_path, ".", ".git", "__MACOSX/cat", "cat/.ipynb_checkpoints", "cat/@eaDir")
    for stray in ("cat/._0.png", "cat/Thumbs.db", "cat/notes.txt", "labels.csv", "cat/0.heic"):
        (tmp_path / stray).write_text("stray")
    np.save(tmp_path / "image_features.npy", np.zeros(3))
    pq.write_table(pa.table({"file_name": ["cat/0.png"]}), tmp_path / "metadata.parquet")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat/loop").symlink_to(tmp_path / "cat")
    assert (load(tmp_path).fingerprint, load(tmp_path).classes) == (clean.fingerprint, ("café", "cat"))


def test_a_batch_of_pictures_keeps_no_files_open(tmp_path):
    (tmp_path / "a").mkdir()
    for index in range(300):
        picture(index, mode="L").save(tmp_path / f"a/{index}.pgm")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (250, limits[1]))
    try:
        assert len(load(tmp_path)) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_classes_named_by_numbers_keep_their_meaning(tmp_path):
    fill(tmp_path, *map(str, range(11)), count=1)
    assert names(data := load(tmp_path)) == list(map(str, data.labels.tolist()))
    assert data.numbered_as(["-1", *data.classes]).labels.tolist() == (data.labels + 1).tolist()


@pytest.mark.parametrize("stream", [False, True])
def test_every_unreadable_photo_is_named_before_training(tmp_path, stream):
    fill(tmp_path / "train", "a", "b")
    fill(tmp_path / "test", "a")
    (tmp_path / "train/a/empty.jpg").touch()
    (tmp_path / "train/b/cut.jpg").write_bytes(encoded(picture(0), "JPEG")[:-60])
    (tmp_path / "train/b/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(sw.InputError, match=r"(?s)empty\.jpg is not.*cut\.jpg is not.*phone\.HEIC is not"):
        sw.build(load(tmp_path, stream=stream), validation=0, **QUICK)


@pytest.mark.parametrize(
    ("first", "second", "size", "shape"),
    [
        ({"mode": "L"}, {"mode": "L"}, None, (1, 10, 12)),
        ({"mode": "L"}, {"mode": "P"}, None, (3, 10, 12)),
        ({}, {"size": (20, 9)}, None, (3, 20, 20)),
        ({}, {"size": (90, 200)}, None, (3, 64, 64)),
        ({"size": (300, 200)}, {"size": (300, 200)}, None, (3, 64, 64)),
        ({}, {"size": (200, 150)}, "7x5", (3, 7, 5)),
    ],
)
def test_the_shape_follows_the_photos_and_predict_reads_them_alike(tmp_path, first, second, size, shape):
    fill(tmp_path, "a", **first)
    fill(tmp_path, "b", **second)
    data = load(tmp_path, size=size)
    assert data.input_shape == shape
    assert torch.equal(data.samples, next(sw.data.input_batches([tmp_path], shape))[1])


@pytest.mark.parametrize("size", [0, -3, "big", "3x4x5", 2.5, 10**6, (0, 4)])
def test_bad_sizes_are_refused(tmp_path, size):
    with pytest.raises(sw.InputError, match="The size must be"):
        load(tmp_path, size=size)


def test_arrays_are_resized_as_their_pictures_would_be(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.array(picture(0))[None], y=[0])
    expected = read_image(io.BytesIO(encoded(picture(0))), (3, 17, 6))
    assert torch.equal(load(tmp_path / "data.npz", size=(17, 6)).samples[0], expected)


def test_color_profiles_and_inks_are_undone():
    image = picture(0, (2, 2)).resize((16, 16))
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same primaries with red and blue swapped, under another name.
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be"))
    for content in (
        encoded(image, icc_profile=srgb),
        encoded(image, icc_profile=b"damaged"),
        encoded(Image.merge("RGB", image.split()[::-1]), icc_profile=swapped),
        encoded(image.convert("CMYK"), "TIFF"),
    ):
        np.testing.assert_allclose(read_image(io.BytesIO(content)).permute(1, 2, 0).int(), image, atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("suffix", "mode"), [("png", "P"), ("tif", "L"), ("tif", "RGBA"), ("tif", "RGB")])
def test_a_file_and_its_bytes_are_turned_upright_alike(tmp_path, orientation, suffix, mode):
    image = picture(0, mode=mode)
    image.getexif()[0x0112] = orientation
    image.save(path := tmp_path / f"photo.{suffix}", exif=image.getexif())
    upright = ImageOps.exif_transpose(image).convert("RGB")
    for file in (path, io.BytesIO(path.read_bytes())):
        np.testing.assert_array_equal(read_image(file, (3, *upright.size[::-1])).permute(1, 2, 0), upright)


def test_odd_files_give_the_picture_that_a_viewer_shows_or_are_named():
    def read(image, *format, **options):
        return read_image(io.BytesIO(encoded(image, *format, **options))).tolist()

    gray = picture(0, mode="L")
    deep, corner = Image.fromarray(np.asarray(gray).astype(np.uint16) * 257), gray.getpixel((0, 0))
    assert read(gray, exif=b"Exif\0\0damaged!") == read(deep, "PPM") == read(deep.convert("I"), "TIFF") == read(gray)
    assert read(deep, transparency=257 * corner) == read(gray.point(lambda value: value * (value != corner)))
    with pytest.raises(sw.InputError, match="32-bit values up to"):
        read(gray.convert("I"), "TIFF")


def test_no_way_of_passing_the_photos_scores_the_training_ones(tmp_path, shieldwall):
    fill(root := tmp_path / "photos", "a", "b", count=20, size=(90, 70))
    fill(root, "a/other", count=10)
    defense = sw.build(root, size=6, output=tmp_path / "defense", **QUICK)
    held_out = set(evaluation_samples(defense, root, None).digests())
    everything = load(root, "test", size=6)
    for split in ("train", "test"):
        shutil.copytree(root, tmp_path / "divided" / split)
    for data in ((everything, None), (everything.samples / 255, everything.labels), (tmp_path / "divided", None)):
        assert set(evaluation_samples(defense, *data).digests()) == held_out
    with pytest.raises(sw.InputError, match=r"Load them with size=\(6, 6\)"):
        evaluation_samples(defense, load(root, "test"), None)
    attack = ["attack", tmp_path / "defense", root, "--attack", "fgsm", "--eps", 0.1, "--json", "-o", tmp_path / "out"]
    assert "Leave out --size" in shieldwall(*attack, "--size", 12)[2]
    assert json.loads(shieldwall(*attack, "--size", 6)[1])["samples"] == len(held_out) == 5


def test_training_photos_are_never_scored_however_the_folder_changes(tmp_path):
    fill(root := tmp_path / "photos", "a", "b", count=20)
    defense = sw.build(root, size=6, **QUICK)
    held_out = set(evaluation_samples(defense, root, None).digests())
    assert held_out == set(load(root, size=6).held_out()[1].digests())
    Image.open(root / "a/0.png").save(root / "a/again.bmp")
    (root / "b/1.png").rename(root / "b/renamed.png")
    assert set(evaluation_samples(defense, root, None).digests()) == held_out

    fill(fresh := tmp_path / "fresh", "a/new", "b/new", size=(40, 30))
    shutil.copy(root / "a/again.bmp", fresh / "a")
    first_was_held_out = next(load(root, size=6).digests()) in held_out
    assert len(evaluation_samples(defense, fresh, None)) == 4 + first_was_held_out


def test_from_photos_to_a_report_on_the_command_line(tmp_path, shieldwall):
    fill(root := tmp_path / "photos", "cat", count=15, size=(40, 20))
    fill(root, "dog", count=15, mode="L")
    defense, quick = tmp_path / "defense", ["--transform", "identity", "--arch", "mlp", "--epochs", 1]
    code, _, err = shieldwall("build", root, "--size", "6x8", *quick, "-o", defense)
    assert (code, "3 x 6 x 8" in err) == (0, True)
    predictions = json.loads(shieldwall("predict", defense, root, "--json")[1])["predictions"]
    assert [each["label"] for each in predictions] == sw.load(defense).predict(load(root, size="6x8").samples).tolist()
    out = shieldwall("attack", defense, root, "--attack", "fgsm", "--eps", 0.1, "--json", "-o", tmp_path / "out")[1]
    assert json.loads(out)["samples"] == 3
    code, _, err = shieldwall("attack", defense, root, "--attack", "fgsm", "--eps", 0.1, "-o", root / "adv")
    assert (code, "pass for photos" in err, (root / "adv").exists()) == (2, True, False)


def write_parquet(path, seeds, labels, classes=("cat", "dog", "owl"), column="label"):
    table = pa.table({"img": [{"bytes": encoded(picture(seed)), "path": None} for seed in seeds], column: labels})
    if classes:
        features = {"img": {"_type": "Image"}, column: {"names": classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=3)


@pytest.mark.parametrize("stream", [False, True])
def test_parquet_shards_in_any_order_of_rows(tmp_path, stream):
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", range(7), [0] * 7, column="fine_label")
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", range(7, 11), [2] * 4, column="fine_label")
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", [20], [1])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [30], [-1])
    data = load(tmp_path, stream=stream)
    assert (names(data), data.undivided, data.streamed) == (["cat"] * 7 + ["owl"] * 4, False, stream)
    for rows in ([9, 2, 2], [1], [5, 10, 0]):
        expected = np.stack([picture(row) for row in rows])
        np.testing.assert_array_equal(data.samples[torch.tensor(rows)].permute(0, 2, 3, 1), expected)
    assert names(load(tmp_path, "test")) == ["dog"]


def test_one_parquet_file_with_names_as_labels(tmp_path):
    write_parquet(tmp_path / "pets.parquet", range(3), ["owl", "cat", "owl"], None)
    assert (names(data := load(tmp_path / "pets.parquet", "test")), data.undivided) == (["owl", "cat", "owl"], True)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs"), "not a readable Parquet file"),
        (lambda path: pq.write_table(pa.table({"text": ["a"], "label": [0]}), path), "Expected encoded pictures"),
        (lambda path: pq.write_table(pa.table({"image": [b"?"], "label": [0]}), path), "row 0, is not a readable"),
        (lambda path: pq.write_table(pa.table({"image": LINKED, "label": [0]}), path), "only a picture's path, a.png"),
        (lambda path: write_parquet(path, [0], [[0, 1]]), "one class in"),
        (lambda path: write_parquet(path, [0], [-1]), "no labeled samples"),
        (lambda path: write_parquet(path, [0, 1], [0, None]), "no label"),
        (lambda path: write_parquet(path, [0, 1], [0, -1]), "without a label"),
        (lambda path: [write_parquet(path.parent / each / path.name, [0], [0]) for each in "ab"], "several folders"),
    ],
)
def test_bad_parquet_files_are_named(tmp_path, write, message):
    write(tmp_path / "train.parquet")
    with pytest.raises(sw.InputError, match=message):
        load(tmp_path)
