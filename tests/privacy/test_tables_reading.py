"""Every form of one small table must give the same ratings, or a message that names the cause."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from shieldwall.errors import InputError
from shieldwall.privacy.tables import delimited, read_ids, read_ratings, sheets, workbooks

ROWS = [
    ("007", "Amélie", 4.5, 881250949),
    ("7", "10", 3, 881250950),
    ("7", "9", 1, 881250951),
    ("8", "9", 5, 881250960),
]
EXPECTED = {(user, item): rating for user, item, rating, _ in ROWS}
NAMES = ["userId", "movieId", "rating", "timestamp"]
HEADER = ",".join(NAMES) + "\n"


def lines(separator=",", form="{}"):
    return "".join(separator.join(form.format(cell) for cell in row) + "\n" for row in ROWS)


def contents(source):
    ratings = source.ratings
    entries = ratings.levels.tocoo()
    users = range(len(ratings)) if ratings.users is None else ratings.users.to_pylist()
    return {
        (users[row], ratings.items[column].as_py()): ratings.scale[level - 1]
        for row, column, level in zip(entries.row, entries.col, entries.data, strict=True)
    }


@pytest.fixture
def read(tmp_path):
    def read(content, name="ratings.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_ratings(tmp_path / name, **options)

    return read


def column(values):
    return "user,item,rating\n" + "".join(f"u,i{at},{value}\n" for at, value in enumerate(values))


FORMS = {
    "movielens latest": HEADER + lines(),
    "u.data": lines("\t"),
    "ratings.dat": lines("::").encode("latin-1"),
    "recbole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + lines("\t"),
    "spaces": lines("  "),
    "spreadsheet": "Our survey;;;\n;;;\nUser ID;Film;Stars;Time\n" + lines(";").replace(".", ",") + ";;;\n\n",
    "sep line": "sep=;\n" + HEADER.replace(",", ";") + lines(";"),
    "notes above": "User,admin\nExported,today\n\n" + HEADER + lines(),
    "title without header": "Our survey\n\n" + lines(),
    "byte order mark": (HEADER + lines()).encode("utf-8-sig"),
    "utf-16": (HEADER + lines()).replace(",", "\t").encode("utf-16"),
    "windows": (HEADER + lines()).replace("\n", "\r\n").encode("cp1252"),
    "old mac": (HEADER + lines()).replace("\n", "\r"),
    "padded quotes": HEADER.replace(",", ", ") + lines(", ", '"{}"'),
    "trailing separator": HEADER + lines().replace("\n", ",\n"),
    "empty rows": HEADER + lines().replace("\n", "\n  \n\n,\n"),
    "grouped times": HEADER + lines().replace("881250", "881 250 "),
    "row ids first": "id," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(lines().splitlines(True))),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(read, form):
    source = read(FORMS[form])
    assert contents(source) == EXPECTED
    assert source.ratings.users.to_pylist() == ["7", "8", "007"]
    assert source.ratings.items.to_pylist() == ["9", "10", "Amélie"]
    assert source.ratings.levels.has_canonical_format
    assert sorted(source.times.ticks) == [row[3] for row in ROWS]


def test_other_containers(read, tmp_path):
    frame = pd.DataFrame(ROWS[::-1], columns=NAMES)
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "r.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    book.create_sheet("empty")
    sheet = book.create_sheet("data")
    for row in [["Our survey"], [], NAMES, *ROWS[:3], [], [8, 9.0, 5, 881250960]]:
        sheet.append(row)
    book.save(tmp_path / "r.XLSX")
    indexed, unnamed = frame.set_index(NAMES[:2]), pd.DataFrame(ROWS)
    for source in (frame, indexed, unnamed, pa.Table.from_pandas(frame), tmp_path / "r.parquet", tmp_path / "r.XLSX"):
        assert contents(read_ratings(source)) == EXPECTED
    assert contents(read(gzip.compress(lines().encode()), "r.csv.gz")) == EXPECTED


def write_ods(path, ending):
    def cell(value):
        kind = "string" if isinstance(value, str) else "float"
        return f'<table:table-cell office:value-type="{kind}" office:{"string-" * (kind == "string")}value="{value}"/>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in [NAMES, *ROWS])
    # LibreOffice pads a sheet with empty cells, to its full size.
    padding = '<table:table-cell table:number-columns-repeated="16000"/>'
    rows += f'<table:table-row table:number-rows-repeated="1000000">{padding}</table:table-row>'
    rows += f"<table:table-row>{padding}{''.join(map(cell, ending))}</table:table-row>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    return path


def test_older_and_open_workbooks(tmp_path, monkeypatch):
    for path in (Path(__file__).parent / "ratings.xls", write_ods(tmp_path / "r.ods", [])):
        assert contents(read_ratings(path)) == EXPECTED
        with monkeypatch.context() as patch:
            patch.setattr(workbooks, "MAX_CELLS", 10)
            with pytest.raises(InputError, match="past the limit"):
                read_ratings(path)
    with pytest.raises(InputError, match="past the limit"):
        read_ratings(write_ods(tmp_path / "far.ods", ["stray"]))


def test_a_list_of_ids_typed_or_saved_by_a_spreadsheet(tmp_path):
    (path := tmp_path / "ids.csv").write_text('Up, Up\n\n"Heat, ""The"""\n "Heroes" live \n\'=1\n', "utf-8-sig")
    assert read_ids(path) == ["Up, Up", 'Heat, "The"', '"Heroes" live', "=1"]
    with pytest.raises(InputError, match="one id a line"):
        read_ids(tmp_path / "missing.txt")


def test_a_path_is_one_file_and_a_name_is_only_a_name(read):
    read(column([1]), "a1.csv")
    source = read('"x""; DROP",b\'c,rating,t\n' + lines(), "a[1]*'.csv", user='x"; DROP', item="b'c", time=4)
    assert contents(source) == EXPECTED


@pytest.mark.parametrize("text", ["窜井金蒋" * 12, "Бива", "Ã la"])
def test_utf8_is_never_taken_for_another_encoding(read, text):
    assert set(read(f"user,item\na,{text}\nb,Amélie\n").ratings.items.to_pylist()) == {text, "Amélie"}


def test_an_accent_late_in_a_windows_file(read):
    review = "x, " * 70_000
    text = "user,item,review\n" + f'a,b,"{review}"\n' * 6 + "a,é,\n"
    assert read(text.encode("cp1252")).ratings.items.to_pylist() == ["b", "é"]


@pytest.mark.parametrize("block", [1, 7, 50])
def test_blocks_never_split_a_row(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK", block)
    text = "user,item,rating,review\n" + "".join(f'u{n},i,2,"a ""b"",\n\nu,i,5,c\n"\n\n' for n in range(9))
    assert contents(read(text)) == {(f"u{n}", "i"): 2 for n in range(9)}
    with pytest.raises(InputError, match="row 20: the rating 'x'"):
        read(text + "v,i,x,\n")


def test_wide_tables(read):
    source = read("Survey\n,Up,Heat,Gender,notes,smoker\nann,4,,1,hi,1\nbob,0,2,0,,0\ncy,0,,1,,1\n", private="smoker")
    assert contents(source) == {("ann", "Up"): 4, ("bob", "Heat"): 2}
    assert source.dropped == ["Gender", "notes", "smoker"]
    assert len(source.ratings) == 3
    assert contents(read("user,1,2,3\nann,0,,\nbob,,10,\n")) == {("ann", "1"): 0, ("bob", "2"): 10}
    pivot = pd.DataFrame(ROWS, columns=NAMES).pivot(index="userId", columns="movieId", values="rating")
    assert contents(read_ratings(pivot)) == contents(read_ratings(pivot.fillna(0))) == EXPECTED
    long = pd.DataFrame(ROWS, columns=NAMES).drop(columns="timestamp")
    assert contents(read_ratings(long.pivot(index="userId", columns="movieId"))) == EXPECTED


def test_wide_tables_of_true_and_false(read):
    pivot = pd.DataFrame(ROWS, columns=NAMES).pivot(index="userId", columns="movieId", values="rating").notna()
    sources = read_ratings(pivot), read(pivot.to_csv()), read(pivot.map(["no", "Yes"].__getitem__).to_csv())
    assert [contents(source) for source in sources] == [dict.fromkeys(EXPECTED, 1)] * 3
    assert read("user,Up,Heat,married\nann,1,0,yes\nbob,0,1,no\n").dropped == ["married"]


@pytest.mark.parametrize("kind", [np.array, lambda cells: sparse.csr_array((cells[cells > 0], cells.nonzero()))])
def test_a_matrix_gets_indices_that_scikit_learns_trees_take(kind):
    levels = read_ratings(kind(np.eye(3))).ratings.levels
    assert levels.indices.dtype == levels.indptr.dtype == np.int32


def test_the_attriguard_authors_layout(read):
    source = read("3:1.0 12:0.4\n\n12:0.6 7:0.2\n\n", "train_user.txt")
    assert contents(source) == {(0, "3"): 1, (0, "12"): 0.4, (2, "12"): 0.6, (2, "7"): 0.2}
    assert source.ratings.scale == (0.2, 0.4, 0.6, 0.8, 1)
    assert source.ratings.levels.shape == (3, 3)


@pytest.mark.parametrize(
    "text",
    [
        "a,x\nb,y\n",
        "a,x,881250949\nb,y,881250950\n",
        "user,item,age\na,x,30\nb,y,40\n",
        "user,item,liked\na,x,1\nb,y,TRUE\na,y,0\nb,x,no\n",
    ],
)
def test_likes(read, text):
    source = read(text)
    assert contents(source) == {("a", "x"): 1, ("b", "y"): 1}
    assert source.ratings.scale == (1,)


def test_an_unnamed_column_is_a_time_only_if_it_looks_like_one(read):
    assert read("a,x,4,34\nb,y,2,51\n").dropped == ["column 4"]


@pytest.mark.parametrize(
    ("values", "low", "high", "step"),
    [
        ([2, 4], 1, 5, 1),
        ([3, 4.5], 0.5, 5, 0.5),
        ([2, 7], 1, 10, 1),
        ([0, 7], 0, 10, 1),
        ([0.4, 0.8], 0.2, 1, 0.2),
        ([2, 7] * 50, 1, 7, 1),
        ([20, 60, 100], 20, 100, 20),
        ([-1, 1], -1, 1, 2),
    ],
)
def test_the_whole_scale_is_inferred(read, values, low, high, step):
    source = read(column(values))
    assert source.ratings.scale == pytest.approx(np.arange(low, high + step / 2, step))
    assert list(contents(source).values()) == values


@pytest.mark.parametrize(
    ("given", "scale"),
    [("1-3", (1, 2, 3)), ("0.5-2/0.5", (0.5, 1, 1.5, 2)), ("-1 to 1", (-1, 0, 1)), ("likes", (1,)), ((1, 4), (1, 4))],
)
def test_a_given_scale(read, given, scale):
    assert read(column([1]), scale=given).ratings.scale == scale


@pytest.mark.parametrize("order", [1, -1])
def test_repeats_and_blanks_do_not_depend_on_row_order(read, order):
    rows = "".join(["a,x,5,1\n", "a,x,2,3\n", "a,x,1,3\n", "a,x,,9\n", "b,x,NA,1\n"][::order])
    source = read(HEADER + rows)
    assert contents(source) == {("a", "x"): 2}
    assert len(source.ratings) == 2
    assert all(fact in " ".join(source.understood) for fact in ("2 repeats", "2 rows with a blank", "1 user without"))
    assert contents(read(HEADER + rows, time="none")) == {("a", "x"): 5}
    assert contents(read(HEADER + "".join(["a,x,1,1\n", "a,x,0,2\n", "a,y,1,1\n"][::order]))) == {("a", "y"): 1}


def test_ids_that_look_alike_are_kept_apart_and_named(read):
    source = read("user,item\na,Heat\na,HEAT\n")
    assert len(contents(source)) == 2
    assert "'HEAT', 'Heat'" in source.understood[-1]


def test_ambiguous_dates_are_left_out_and_named(read):
    source = read("user,item,date\na,x,01/02/2024\n")
    assert source.dropped == ["date"]
    assert "the day or the month first" in source.understood[-1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows of data"),
        (b"PK\x03\x04\x00\x00", {}, "zero bytes"),
        ("<!DOCTYPE html>\n<p>a, b</p>", {}, "web page"),
        (HEADER + lines() + "9,9", {}, "row 6: '9,9' has 2 cells"),
        (HEADER + lines() + '9,9,1,"never\n9,8,1,2\n', {}, "never closes"),
        ('user\titem\treview\na\tx\t"So\nb\ty\tfine\nc\tz\t"Bad\n', {}, "opens '\"So' never closes"),
        (HEADER + lines() + HEADER, {}, "row 6: the header comes again"),
        ("Title\n\n" + HEADER + "\n  \na,x,good,1\n", {}, "row 6: the rating 'good' is not a number"),
        (HEADER + "a,x,1,1\n,x,2,1\n", {}, "row 3: the user is blank"),
        (HEADER + f"a,{'x' * 1001},1,1\n", {}, "row 2: the item is longer"),
        (column([1, 6]), {"scale": "1-5"}, "row 3: the rating 6 is off the scale"),
        (column([0, 1]), {"scale": "1-5"}, "row 2: the rating 0 is off the scale"),
        (column([1, 4]), {"scale": "likes"}, "the rating 4 is off the scale.*--rating none.*--scale"),
        (column([4, "no"]), {}, "row 3: the rating 'no' is not a number"),
        ("user,item,score\na,x,4\n", {"private": "score"}, "the ratings or the private attribute"),
        (column([4] * 12 + [55]), {}, "row 14: the rating 55 is unlike the others"),
        (column([4] * 12 + [-1]), {}, "row 14: the rating -1 is unlike the others"),
        (column(range(300)), {}, "fit no scale"),
        (column([""]), {}, "every other rating is blank"),
        (column([1]), {"scale": "5-1"}, "Cannot use the scale"),
        (column([1]), {"scale": "1-99999999999"}, "Cannot use the scale"),
        (column([1]), {"user": "who"}, "no column 'who'. Its columns are 'user'"),
        (column([1]), {"user": 1, "item": 1}, "named for two roles"),
        ("user,item\na,x\n", {"scale": "1-5"}, "no rating column"),
        ("user,item,note\na,x,4\n", {}, "whether 'note' holds the ratings"),
        ("user,item,rating,rating\na,x,4,5\n", {}, "columns 3 and 4"),
        ("id,who,item,rating\n1,a,x,4\n2,a,y,4\n3,b,x,1\n", {}, "which column holds the user"),
        ("user,thing,value\na,1,4\na,2,5\n", {}, "which column holds the item"),
        ("user,age,gender\na,30,F\n", {}, "which column holds the item"),
        ("user,Up,Heat\na,1,2\nb,1,2\nTotal,2,4\n", {}, "row 4: 'Total' looks like a summary"),
        ("user,Up,Heat\na,1,2\nb,1,9\n", {"scale": "1-5"}, "row 3: under 'Heat', the rating 9"),
        ("user,item,date\na,x,01/02/2024\n", {"time": "date"}, "the day or the month first"),
        ("1:0.2\n2:0.4 3\n", {}, "row 2: '3' is not an item:score pair"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("name", ["r.parquet", "r.xlsx", "r.csv.gz"])
@pytest.mark.parametrize("content", [b"", gzip.compress(lines().encode())[:-9]], ids=["empty", "cut"])
def test_damaged_files_are_named(read, name, content):
    with pytest.raises(InputError, match=name):
        read(content, name)


def test_limits(read, monkeypatch, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="past the limit"):
        read_ratings(tmp_path / "far.xlsx")
    for module, limit in ((sheets, "MAX_ROWS"), (sheets, "MAX_COLUMNS"), (delimited, "MAX_ROW_LENGTH")):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 3)
            with pytest.raises(InputError, match="limit"):
                read(lines())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.csv", {}, "does not exist"),
        ([[1, 2]], {}, "from a list"),
        (np.ones(3), {}, "users x items"),
        (np.array([[1, 0], [0, np.inf]]), {}, r"\[1, 1\].*not finite"),
        (sparse.csr_array([[1, 0], [0, 6]]), {"scale": "1-5"}, r"\[1, 1\].*off the scale"),
        (sparse.coo_array(([2, 2], ([0, 0], [1, 1]))), {}, r"several entries at \[0, 1\]"),
        (np.ones((2, 2)), {"scale": "0-10"}, "0 means unrated"),
    ],
)
def test_refusals_in_python(source, options, message):
    with pytest.raises(InputError, match=message):
        read_ratings(source, **options)
