"""The private attribute, from whatever lists it, matched to the raters."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shieldwall.errors import InputError
from shieldwall.privacy.tables import read_attribute, read_ratings

RATERS = read_ratings(pa.table({"user": [3, 2, 1, 4], "item": [1, 1, 1, 1]})).ratings


def matrix(users):
    return read_ratings(np.ones((users, 1))).ratings


def labels(result):
    attribute, _ = result
    return [attribute.values[label] if label >= 0 else None for label in attribute.labels]


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "users.txt").write_text(text)
        return tmp_path / "users.txt"

    return file


@pytest.mark.parametrize(
    "text",
    [
        "user,gender\n2,M\n1,F\n4,F\n3,\n",
        "Members\n\nID;Age;Gender\n1;30;F\n2;41;M\n3;20;NA\n4;50; f \n",
        "1|24|F|artist|85711\n2|53|M|other|T8H1N\n4|23|F|writer|32067\n",
        "1::F::1::10::48067\n2::M::56::16::70072\n4::F::45::7::02460\n",
        "user_id:token\tgender:token\n1\tF\n2\tM\n4\tF\n9\tX\n",
        "1,F\n2,M\n4,F\n",
        "user,item,rating,gender\n1,a,5,F\n1,b,4,\n2,a,1,M\n2,b,1,M\n4,a,1,F\n",
    ],
)
def test_files_of_users(file, text):
    assert labels(read_attribute(file(text), RATERS, "gender")) == ["F", "M", None, "F"]


@pytest.mark.parametrize(
    "source",
    [
        {1: "F", "2": "M", 3: None, 4.0: "F"},
        pd.Series(["M", "F", pd.NA, "F"], index=[2, 1, 3, 4], dtype="category"),
        pd.DataFrame({"user": [1.0, 2, 3, 4], "gender": ["F", "M", np.nan, "F"]}).set_index("user"),
        pa.table({"gender": ["F", "M", "F"], "userId": [1, 2, 4]}),
    ],
)
def test_objects_with_ids(source):
    assert labels(read_attribute(source, RATERS)) == ["F", "M", None, "F"]


@pytest.mark.parametrize("kind", [list, lambda values: np.array(values, object), pd.Series])
def test_one_label_a_row(kind):
    result = read_attribute(kind(["F", "", "NA", None, np.nan, " f", "M", "F"]), matrix(8))
    assert labels(result) == ["F", None, None, None, None, "F", "M", "F"]
    assert "4 users left it undisclosed." in result[1]


def test_the_attriguard_authors_labels(file):
    cities = [str(city) for city in range(24, -1, -1)]
    assert labels(read_attribute(file("\n".join(cities) + "\n\n"), matrix(25))) == cities
    assert labels(read_attribute(file("\n1\n\n0\n\n"), matrix(5), "city")) == [None, "1", None, "0", None]


def test_unmatched_users_are_counted():
    _, understood = read_attribute({1: "a", 2: "b", 7: "c", 8: "c", 9: "c"}, RATERS)
    assert [sentence.split()[:2] for sentence in understood[:2]] == [["2", "raters"], ["3", "listed"]]


def test_bins():
    ages = np.arange(7, 74)
    with pytest.raises(InputError, match=r"from 7 to 73.*--bins"):
        read_attribute(ages, matrix(67))
    attribute = read_attribute(ages, matrix(67), bins="18,35,50")[0]
    assert attribute.values == ("under 18", "18 to 34", "35 to 49", "50 and over")
    assert (attribute.labels == np.digitize(ages, [18, 35, 50])).all()
    assert sorted(np.bincount(read_attribute(ages / 2, matrix(67), bins=3)[0].labels)) == [22, 22, 23]
    assert len(read_attribute(ages, matrix(67), bins="none")[0].values) == 67
    with pytest.raises(InputError, match="--bins"):
        read_attribute(np.arange(67), matrix(67), "age")


@pytest.mark.parametrize("names", [["gender", "age"], "gender,age", [2, 3]])
def test_several_attributes_as_one(file, names):
    result = read_attribute(file("user,gender,age\n1,F,30\n2,M,19\n3,F,\n4,F,34.0\n"), RATERS, names, bins=[25, 35])
    assert labels(result) == ["F, 25 to 34", "M, under 25", None, "F, 25 to 34"]
    assert result[0].name == "gender, age"


def test_an_attribute_that_passed_for_an_item_is_refused(file):
    path = file("user,Up,Heat,smoker\na,1,0,1\nb,0,1,0\n")
    with pytest.raises(InputError, match="would be published"):
        read_attribute(path, read_ratings(path).ratings, "smoker")
    assert labels(read_attribute(path, read_ratings(path, private="smoker").ratings, "smoker")) == ["1", "0"]


@pytest.mark.parametrize("codes", [(0, 1), (2, 1)])
@pytest.mark.parametrize("form", [lambda each: each, pd.Series.to_dict, pd.Series.reset_index, lambda each: each > 0])
@pytest.mark.parametrize("column", ["Smoker", "q17"])
def test_an_attribute_from_elsewhere_is_found_among_a_wide_tables_items(column, form, codes):
    rng, users = np.random.default_rng(0), pd.Index(range(40), name="user")
    smokers = pd.Series(np.arange(40) % 2, users, name="smoker")
    wide = pd.DataFrame(rng.integers(0, 3, (40, 6)), users, list("abcdef")).assign(g=1, h=np.arange(40) // 20)
    assert len(labels(read_attribute(form(smokers), read_ratings(wide).ratings))) == 40
    wide[column] = np.take(codes, smokers)
    with pytest.raises(InputError, match=f"'{column}' holds the attribute"):
        read_attribute(form(smokers), read_ratings(wide).ratings)


def test_an_item_of_a_long_table_may_have_the_attributes_name():
    ratings = read_ratings(pa.table({"user": [1, 2], "item": ["user", "City"]})).ratings
    assert labels(read_attribute(pa.table({"user": [1, 2], "City": ["a", "b"]}), ratings)) == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "ratings", "options", "message"),
    [
        ({"u1": "F", "u2": "M"}, RATERS, {}, "'1', '2'.*'u1', 'u2'"),
        ({1: "F", 2: "M"}, matrix(2), {}, "Number them from 0"),
        (["F", "M", "F", "M"], RATERS, {}, "have user ids"),
        (pd.Series(list("FMFMF")), RATERS, {}, "have user ids"),
        (["F", "M"], matrix(3), {}, "2 labels for 3 users"),
        (np.eye(2), matrix(2), {}, "flat sequence"),
        (["F", "f"], matrix(2), {}, "only the value"),
        (["", None], matrix(2), {}, "no disclosed value"),
        ([f"c{n}" for n in range(1001)], matrix(1001), {}, "the limit is 1,000"),
        (["F", "M"], matrix(2), {"bins": 2}, "Bins need"),
        ([1, 2], matrix(2), {"bins": "35,18"}, "Cannot use the bins"),
        (["950", "1,200"], matrix(2), {"bins": 2}, "thousands or decimals"),
        (pa.table({"user": [1, 1, 2], "sex": list("FMF")}), RATERS, {}, "'1' has both 'F' and 'M'"),
        (pa.table({"user": [1], "sex": ["F"], "age": [3]}), RATERS, {}, "which column holds the attribute"),
        (pa.table({"user": [1], "sex": ["F"]}), RATERS, {"attribute": "gender"}, "no column 'gender'.*'sex'"),
        (pa.table({"who": [1], "sex": ["F"]}), RATERS, {"attribute": "sex"}, "which column holds the user"),
    ],
)
def test_refusals(source, ratings, options, message):
    with pytest.raises(InputError, match=message):
        read_attribute(source, ratings, **options)
