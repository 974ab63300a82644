"""Protected ratings come back in the source's form, and nothing in that form shows the edits."""

import csv
import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from shieldwall.errors import InputError
from shieldwall.files import write_atomically
from shieldwall.privacy.tables import read_ratings
from shieldwall.privacy.tables import source as source_module


def extended(ratings, *items):
    """Every user also gives these new items the top rating."""
    added = sparse.csr_array(np.full((len(ratings), len(items)), len(ratings.scale), np.uint8))
    levels = sparse.hstack([ratings.levels, added], format="csr")
    return replace(ratings, levels=levels, items=pa.array([*ratings.items.to_pylist(), *items]))


def keys_of(ratings):
    names = ratings.users.to_pylist() if ratings.users else map(str, range(len(ratings)))
    return np.array([int.from_bytes(name.encode()[-8:]) for name in names], np.uint64)


def from_text(folder, text, **options):
    (folder / "in.csv").write_text(text, "utf-8")
    return read_ratings(folder / "in.csv", **options)


def written(source, protected, path):
    source.write(protected, keys_of(protected), path)
    return path.read_text("utf-8")


def test_only_the_four_columns_are_written_and_all_rows_alike(tmp_path):
    text = "Stars;gender;Film;review;User\n4,50;F;30;so good;b\n3;F;4;;b\n2;M;30;;a\n1;M;4;;c\n"
    source = from_text(tmp_path, text)
    protected = replace(extended(source.ratings, "10"), levels=sparse.csr_array([[0, 4, 10], [1, 9, 1], [0, 0, 0]]))
    assert source.dropped == ["gender", "review"]
    assert written(source, protected, tmp_path / "out.csv") == (
        "Stars,Film,User\n5.0,10,a\n2.0,30,a\n0.5,4,b\n0.5,10,b\n4.5,30,b\n"
    )
    source.write_edits(protected, tmp_path / "edits.tsv")
    assert (tmp_path / "edits.tsv").read_text().replace("\t", "|").split() == [
        "user|item|action|old_rating|new_rating",
        "a|10|add||5.0",
        "b|4|change|3.0|0.5",
        "b|10|add||0.5",
        "c|4|remove|1.0|",
    ]
    assert (tmp_path / "edits.tsv").stat().st_mode & 0o077 == 0
    assert source.edits(protected)["old_rating"].to_pylist() == [None, 3, None, 1]
    assert len(source.edits(source.ratings)) == 0


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_ids_round_trip_and_stay_text(tmp_path, suffix):
    ids = [
        "007",
        "7",
        "7.0",
        "1e3",
        "-5",
        "'-5",
        "=1+1",
        "'=1+1",
        "@bob",
        "-2+3",
        'a"b',
        "a,b;=c\td",
        "a\nb",
        "NA",
        "é",
    ]
    source = read_ratings(pa.table({"user": ids, "=item": ids[::-1]}), item="=item")
    source.write(source.ratings, keys_of(source.ratings), path := tmp_path / f"out{suffix}")
    again = read_ratings(path, item="=item").ratings
    assert sorted(again.users.to_pylist()) == sorted(again.items.to_pylist()) == sorted(ids)
    assert (again.levels != source.ratings.levels).nnz == 0
    if suffix == ".csv":
        cells = {cell for row in csv.reader(path.read_text("utf-8").splitlines(True)) for cell in row}
        assert {cell for cell in cells if cell[0] in "=+-@"} == {"-5"}


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
@pytest.mark.parametrize(
    "kind", [np.array, sparse.csr_matrix, sparse.csr_array, sparse.csc_array, sparse.coo_matrix, sparse.lil_array]
)
def test_a_matrix_comes_back_as_it_was_given(kind, dtype):
    matrix = kind(np.array([[0, 2], [5, 0], [0, 0]], dtype))
    source = read_ratings(matrix)
    result = source.like(extended(source.ratings, "3"), keys_of(source.ratings))
    assert (type(result), result.dtype) == (type(matrix), matrix.dtype)
    expected = np.array([[0, 2, 0, 5], [5, 0, 0, 5], [0, 0, 0, 5]], dtype)
    assert (sparse.csr_array(result).toarray() == expected).all()
    assert (sparse.csr_array(matrix).toarray() == expected[:, :2]).all()


def test_a_removed_cell_looks_like_any_unrated_one():
    source = read_ratings(np.array([[np.nan, 2, 3]]))
    result = source.like(replace(source.ratings, levels=sparse.csr_array([[0, 0, 3]])), None)
    np.testing.assert_array_equal(result, [[np.nan, np.nan, 3]])


@pytest.mark.parametrize("ids", ["int32", "Int64", "float64", "category", "string", object])
@pytest.mark.parametrize("times", ["int64", "float64", "string", "datetime64[ns]", "datetime64[s, Europe/Paris]"])
def test_a_data_frame_keeps_its_names_and_types(ids, times):
    frame = pd.DataFrame(
        {"Item": [30, 4, 4], "User": [2, 2, 1], "rating": [1, 2, 3], "time": [10**9, 2 * 10**9, 10**9]}
    )
    frame = frame.astype({"Item": ids, "User": ids, "rating": "float32", "time": times}).set_axis([7, 8, 9])
    source = read_ratings(frame.assign(gender="F"))
    result = source.like(extended(source.ratings, "10"), keys_of(source.ratings))
    assert result.dtypes.astype(str).to_dict() == frame.dtypes.astype(str).to_dict()
    assert result["Item"].astype(int).tolist() == [4, 10, 4, 10, 30]
    assert result["time"][[4, 2, 0]].tolist() == frame["time"].tolist()
    assert result.index.tolist() == [0, 1, 2, 3, 4]
    if ids == "category":
        assert result["Item"].cat.categories.tolist() == [4, 10, 30]


@pytest.mark.parametrize(
    "ids", [pa.int16(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_an_arrow_table_keeps_its_schema(ids, tmp_path):
    cells = pa.array(["1", "2"]).cast(ids)
    table = pa.table({"user": cells, "item": cells, "rating": pa.array([1, 4], pa.uint8())})
    source = read_ratings(table.replace_schema_metadata({"note": "private"}))
    protected = extended(source.ratings, "3")
    assert source.like(protected, keys_of(protected)).schema.equals(table.schema, check_metadata=True)
    source.write(protected, keys_of(protected), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["rating"].to_pylist() == [1, 5, 4, 5]


def test_what_a_type_cannot_hold():
    source = read_ratings(pd.DataFrame({"user": [1], "item": [1], "rating": [3]}), scale="0.5-4.5/0.5")
    keys = keys_of(source.ratings)
    assert source.like(extended(source.ratings, "2"), keys)["rating"].tolist() == [3, 4.5]
    for item in ("app9", "007"):
        with pytest.raises(InputError, match="cannot hold"):
            source.like(extended(source.ratings, item), keys)


def test_no_ratings_left(tmp_path):
    source = from_text(tmp_path, "user,item,time\na,x,5\n")
    nothing = replace(source.ratings, levels=sparse.csr_array((1, 1), dtype=np.uint8))
    assert written(source, nothing, tmp_path / "out.csv") == "user,item,time\n"
    assert len(source.like(nothing, keys_of(nothing))) == 0


def test_a_failed_write_leaves_the_old_file(tmp_path):
    source = from_text(tmp_path, "user,item,time\na,x,5\n")
    write_atomically(path := tmp_path / "out.csv", "old", private=True)
    with pytest.raises(IndexError):
        source.write(source.ratings, np.empty(0, np.uint64), path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("old", 0o600)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in.csv", "out.csv"]
    with pytest.raises(InputError, match=r"\.csv, \.tsv, \.parquet"):
        source.write(source.ratings, keys_of(source.ratings), tmp_path / "out.xlsx")


def dated(pattern):
    return lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime(pattern)


@pytest.mark.parametrize(
    ("spell", "form"),
    [
        (str, r"\d{10}"),
        (lambda seconds: seconds * 1000, r"\d{10}000"),
        (lambda seconds: seconds + 0.25, r"\d{10}\.25"),
        (dated("%Y-%m-%d"), r"\d{4}-\d\d-\d\d"),
        (dated("%Y%m%d"), r"20\d\d[01]\d[0-3]\d"),
        (dated("%Y-%m-%dT%H:%M:%SZ"), r"[\d-]{10}T[\d:]{8}Z"),
        (dated("%Y-%m-%d %H:%M:00"), r"[\d-]{10} [\d:]{6}00"),
        (dated("%d.%m.%Y %H:%M"), r"[\d.]{10} \d\d:\d\d"),
        (dated("%m/%d/%y"), r"[01]\d/\d\d/\d\d"),
        (dated("%b %d, %Y"), r"\w{3} \d\d, \d{4}"),
    ],
)
def test_added_times_have_the_form_and_precision_of_real_ones(tmp_path, spell, form):
    seconds = np.random.default_rng(0).integers(15e8, 16e8, (6, 9))
    real = {(f"u{u}", f"i{i}"): str(spell(int(each))) for (u, i), each in np.ndenumerate(seconds)}
    source = from_text(tmp_path, "user,item,time\n" + "".join(f'{u},{i},"{t}"\n' for (u, i), t in real.items()))
    _, *rows = csv.reader(written(source, extended(source.ratings, *"abc"), tmp_path / "out.csv").splitlines())
    assert len(rows) == 6 * 12
    assert all(re.fullmatch(form, time) and real.get((user, item), time) == time for user, item, time in rows)


def protect_times(times):
    """Each row of `times` is a user's. Returns all rows of the output, with four additions a user marked."""
    users, items = np.indices(times.shape).reshape(2, -1)
    source = read_ratings(pd.DataFrame({"user": users, "item": items, "time": times.ravel()}))
    frame = source.like(extended(source.ratings, "100", "101", "102", "103"), keys_of(source.ratings))
    return frame.assign(added=frame["item"] >= 100)


def sittings(rng, users=300):
    steps = np.where(rng.random((users, 30)) < 0.15, 10**6, 40) * rng.exponential(size=(users, 30))
    return 10**9 + np.cumsum(steps * (rng.random((users, 30)) < 0.6), axis=1).astype(int)


def test_added_times_stay_in_the_period_and_repeat_only_if_real_ones_do():
    rng = np.random.default_rng(0)
    for size in (2, 3, 20):
        times = 10**9 + np.cumsum(rng.integers(50, 10**6, (200, size)) ** (rng.random((200, size)) / 2 + 0.5), axis=1)
        frame = protect_times(times.astype(int) if size > 3 else times.astype(int) * 7)
        assert not frame.duplicated(["user", "time"]).any()
        real, both = (each.groupby("user")["time"].agg(["min", "max"]) for each in (frame[~frame["added"]], frame))
        assert real.equals(both)
    frame = protect_times(sittings(rng))
    shared = frame.duplicated(["user", "time"], keep=False).groupby(frame["added"]).mean()
    assert shared[True] == pytest.approx(shared[False], abs=0.08)


def test_a_classifier_learns_little_from_the_times():
    frame = protect_times(sittings(np.random.default_rng(1))).sample(frac=1, random_state=0)
    frame = frame.sort_values(["user", "time"], kind="stable")
    gaps = [frame.groupby("user")["time"].diff(step).abs().fillna(-1) for step in (-2, -1, 1, 2)]
    features, train = np.c_[*gaps, frame["time"] % 60], frame["user"] < 150
    forest = RandomForestClassifier(20, min_samples_leaf=20, random_state=0).fit(features[train], frame["added"][train])
    assert roc_auc_score(frame["added"][~train], forest.predict_proba(features[~train])[:, 1]) < 0.65


def test_added_times_are_blank_as_often_as_the_users_own(tmp_path):
    source = from_text(tmp_path, "user,item,rating,time\na,x,1,\na,y,2,\nb,x,1,5\nc,x,,7\n")
    rows = written(source, extended(source.ratings, "z"), tmp_path / "out.csv").split()
    assert [row for row in rows if ",z," in row] == ["a,z,5,", "b,z,5,5", "c,z,5,7"]


def test_a_user_gets_the_same_rows_in_any_batch_or_order(monkeypatch):
    times = sittings(np.random.default_rng(2), users=40)
    users, items = np.indices(times.shape).reshape(2, -1)
    frame = pd.DataFrame({"user": users, "item": items + users, "time": times.ravel()})

    def output(frame, *added):
        source = read_ratings(frame)
        return source.like(extended(source.ratings, *added), keys_of(source.ratings))

    whole = output(frame, "100", "101", "102")
    monkeypatch.setattr(source_module, "BLOCK", 100)
    part = output(frame[frame["user"] % 3 == 1].sample(frac=1, random_state=0), "102", "100", "101")
    assert part.equals(whole[whole["user"] % 3 == 1].reset_index(drop=True))
