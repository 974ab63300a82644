"""What holds for every mechanism and policy."""

import secrets
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import coo_matrix, csr_array, vstack
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import shieldwall as sw
from shieldwall.privacy import editor, fitting
from shieldwall.privacy.hardened import Hardened
from shieldwall.privacy.hardened.knowledge import MIN_RATERS
from shieldwall.privacy.request import POLICIES, Request

mechanisms = pytest.mark.parametrize("mechanism", ["hardened", "attriguard"])


def quickly_fit(*arguments, **settings):
    return sw.privacy.fit(*arguments, budgets=[], progress=False, **settings)


def changes(before, after):
    both = before.merge(after, on=["user", "item"], how="outer", suffixes=("_old", "_new"))
    return both[both["rating_old"] != both["rating_new"]]


@pytest.fixture(scope="module")
def matrix_guard(stars):
    return quickly_fit(*stars())


@mechanisms
@pytest.mark.parametrize("policy", POLICIES)
def test_edits_follow_the_policy_the_scale_and_the_budget(guard, strangers, mechanism, policy):
    given = strangers.copy()
    release = guard.release(given, 3, mechanism=mechanism, policy=policy)
    edits = changes(strangers, release.ratings)
    pd.testing.assert_frame_equal(given, strangers)
    assert len(edits) == release.counts["edits"] == len(release.edits)
    assert (2.4 if mechanism == "hardened" else 0.5) < len(edits) / 500 < 3.4
    assert set(release.ratings["rating"]) == {1, 2, 3, 4, 5}
    added = edits["rating_old"].isna()
    assert set(added) <= {"add-new": {True}, "modify-exist": {False}, "modify-add": {True, False}}[policy]


@mechanisms
def test_a_user_gets_the_same_edits_in_any_batch_or_order(guard, strangers, mechanism, monkeypatch):
    whole = guard.protect(strangers, mechanism=mechanism)
    monkeypatch.setattr(editor, "BATCH_ENTRIES", 200)
    for users in (strangers["user"].unique()[::7], strangers["user"].unique()[3:4]):
        part = guard.protect(
            strangers[strangers["user"].isin(users)].sample(frac=1, random_state=0), mechanism=mechanism
        )
        pd.testing.assert_frame_equal(part, whole[whole["user"].isin(users)].reset_index(drop=True))


@mechanisms
def test_without_ids_the_record_decides_the_draw(matrix_guard, stars, mechanism):
    ratings = stars(seed=1)[0]
    once, twice = (matrix_guard.protect(each, mechanism=mechanism) for each in (ratings, vstack([ratings[::-1]] * 2)))
    assert (once != ratings).nnz > 100
    np.testing.assert_array_equal(twice.toarray(), np.tile(once.toarray()[::-1], (2, 1)))


def test_the_same_seed_does_not_give_the_same_draws(stars, monkeypatch):
    monkeypatch.setattr(fitting, "secrets", secrets)
    ratings, guards = stars(seed=1)[0], [quickly_fit(*stars(40)) for _ in range(2)]
    for mechanism in ("hardened", "attriguard"):
        # Each of 150 users draws anew, so the releases cannot agree by chance.
        one, other = (guard.protect(ratings, mechanism=mechanism) for guard in guards)
        assert (one != other).nnz


@pytest.mark.parametrize("kind", [csr_array, coo_matrix, np.asarray])
def test_the_result_is_of_the_kind_given(matrix_guard, stars, kind):
    given = kind(stars(seed=1)[0].toarray().astype(np.float32))
    result = matrix_guard.protect(given)
    assert (type(result), result.shape, result.dtype) == (type(given), given.shape, given.dtype)


@mechanisms
def test_caps_locks_and_shares(guard, strangers, mechanism):
    def edits(budget, **options):
        return changes(strangers, guard.protect(strangers, budget, mechanism=mechanism, **options))

    assert edits(0).empty
    assert edits(10, max_edits=2).groupby("user").size().max() == 2
    favorites = list(edits(4)["item"].value_counts().index[:10])
    assert not (others := edits(4, locked=favorites)).empty
    assert not others["item"].isin(favorites).any()
    sizes = strangers.groupby("user").size()
    spent = edits("5%").groupby("user").size().reindex(sizes.index, fill_value=0)
    for half in (sizes > sizes.median(), sizes <= sizes.median()):
        assert (0.04 if mechanism == "hardened" else 0.02) < spent[half].sum() / sizes[half].sum() < 0.06


@pytest.mark.parametrize(
    "ids", [[7.0, 8], ["7", 8.0], np.array([7, 8], "f4"), pd.Series([7.0, 8.0]), pa.array([7.0, 8.0]), range(7, 9)]
)
def test_locks_are_spelled_as_the_ratings_ids_are(ids):
    assert Request(locked=ids).locked == ("7", "8")


@mechanisms
def test_with_everything_locked_everyone_is_unreachable(guard, strangers, mechanism):
    release = guard.release(strangers, mechanism=mechanism, locked=[f"item-{index}" for index in range(200)])
    assert (release.counts["edits"], release.counts["unreachable_users"]) == (0, 500)
    assert "500 users could not be protected" in " ".join(release.notes)


def test_the_default_empties_no_profile_that_outsizes_the_budget(guard, strangers):
    sizes = strangers.groupby("user").size()
    assert set(sizes.index[sizes > 8]) <= set(guard.protect(strangers, 8, policy="modify-exist")["user"])


@mechanisms
def test_empty_users_and_unknown_items_are_counted(matrix_guard, stars, mechanism):
    ratings = np.pad(stars(10, seed=1)[0].toarray(), [(0, 2), (0, 3)])
    ratings[:4, -1] = 5
    release = matrix_guard.release(ratings, mechanism=mechanism)
    assert not release.ratings[-2:].any()
    counts = [release.counts[key] for key in ("users_without_ratings", "unknown_items", "ratings_of_unknown_items")]
    assert counts == [2, 1, 4]
    assert not matrix_guard.protect(np.zeros((3, 60)), mechanism=mechanism).any()


@pytest.mark.parametrize("scale", [(1,), np.arange(1, 11) / 2, np.arange(1, 11)], ids=["likes", "halves", "ten"])
def test_output_stays_on_the_scale(stars, scale):
    ratings, labels = stars(60)
    ratings.data = np.random.default_rng(0).choice(np.array(scale, float), ratings.nnz)
    guard = quickly_fit(ratings, labels)
    for mechanism in ("hardened", "attriguard"):
        protected = guard.protect(ratings, mechanism=mechanism)
        assert (protected != ratings).nnz
        assert set(protected.data) == set(scale)


def test_the_default_holds_against_retrained_attackers_and_never_adds_to_the_leak(guard):
    expectations = guard.expectations
    assert expectations.leaks
    assert all(each.success.value < expectations.unprotected.value for each in expectations.measured)
    at_four = next(each for each in expectations.measured if (each.policy, each.budget) == ("modify-add", 4))
    assert expectations.removed(at_four) > 0.5


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "Expect the best attacker's accuracy"),
        ({"budget": 1, "policy": "Add_New"}, "buys little"),
        ({"budget": 1, "policy": "Add_New"}, "A budget of 4"),
        *(({key: value}, "not measured") for key, value in [("budget", 3), ("max_edits", 4), ("locked", "item-1")]),
        ({"mechanism": "attriguard"}, "not measured"),
    ],
)
def test_a_release_says_what_to_expect(guard, strangers, options, said):
    assert said in " ".join(guard.release(strangers[:50], **options).notes)


def test_a_release_says_when_it_is_over_the_budget(guard, strangers):
    edited = guard.release(strangers).edits["user"].to_pandas().value_counts()
    for users, over in ((edited.index[edited > 4], True), (edited.index[edited <= 4], False)):
        assert ("over the budget" in " ".join(guard.release(strangers[strangers["user"].isin(users)]).notes)) == over


@pytest.mark.parametrize("ids", [True, False])
def test_fitted_users_are_edited_with_what_only_the_others_taught(guard, people, matrix_guard, stars, monkeypatch, ids):
    owner, ratings = (guard, people[0]) if ids else (matrix_guard, stars()[0])
    edit, groups = Hardened._edit, []

    def watched(self, knowledge, batch, request):
        groups.append((knowledge.classifier.tallies.raters, (batch.levels > 0).sum(0)))
        return edit(self, knowledge, batch, request)

    monkeypatch.setattr(Hardened, "_edit", watched)
    owner.protect(ratings)
    assert len(groups) == len(owner.editor.hardened.folds) > 2
    for tallied, own in groups:
        others = (sum(raters for _, raters in groups) - own)[: len(tallied)]
        np.testing.assert_array_equal(tallied, others * (others >= MIN_RATERS))


def test_protecting_the_fitted_users_creates_no_leak():
    rng = np.random.default_rng(0)
    likes, coins = csr_array(1.0 * (rng.random((1000, 2000)) < 0.01)), rng.integers(2, size=1000)
    guard = quickly_fit(likes, coins)
    for policy in ("modify-add", "add-new"):
        protected = guard.protect(likes, 10, policy=policy)
        assert 8 < (protected != likes).nnz / 1000 < 10.3
        assert abs(cross_val_score(LogisticRegression(), protected, coins, scoring="roc_auc").mean() - 0.5) < 0.06


def test_no_figure_is_promised_for_ratings_unlike_the_measured_ones(guard, strangers):
    foreign = strangers.assign(item=strangers["item"].where(strangers.index % 3 == 0, "new " + strangers["item"]))
    for ratings, cause in ((foreign, "too few of their items"), (strangers.groupby("user").head(1), "edits each")):
        summary = guard.release(ratings, policy="modify-exist").summary()
        assert (summary["expected"], cause in summary["notes"][-1]) == (None, True)


def test_a_rare_value_that_is_exposed_is_named(stars):
    ratings, labels = stars(1200, 3, telling=[2])
    kept = (labels == 0) | ((labels == 1) & (np.arange(1200) < 500)) | (np.arange(1200) < 120)
    guard = sw.privacy.fit(ratings[kept], np.array(["a", "b", "rare"])[labels[kept]], budgets=[4], progress=False)
    assert "most exposed value, rare," in " ".join(guard.release(ratings[kept]).notes)


def test_columns_left_out_of_the_fit_stay_out(people):
    ratings = people[0][:2000].assign(timestamp=10**9)
    assert list(quickly_fit(ratings, people[1], rating="none", time="none").protect(ratings)) == ["user", "item"]


def test_undisclosed_users_and_rare_values_are_left_out(stars):
    ratings, labels = stars(80)
    named = np.array(["F", "M"], object)[labels]
    named[:4], named[4] = ["", "NA", None, np.nan], "only one"
    about = quickly_fit(ratings, named).description
    assert (about.values, about.users) == (("F", "M"), 75)


def test_several_attributes_are_hidden_as_one(people):
    users = people[1].assign(age=np.arange(1500) % 60 + 7)[:200]
    with pytest.raises(sw.InputError, match="bins"):
        quickly_fit(people[0], users, "age")
    assert len(quickly_fit(people[0], users, ["region", "age"], bins=2).description.values) > 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "edits a user"),
        ({"budget": "many"}, "edits a user"),
        ({"budget": float("nan")}, "budget"),
        ({"policy": "all"}, "modify-add"),
        ({"mechanism": "blurme"}, "attriguard"),
        ({"target": "uniform"}, "attriguard mechanism only"),
        ({"mechanism": "attriguard", "target": {"nort": 1}}, "Did you mean north"),
        ({"mechanism": "attriguard", "target": [1, 2]}, "each of the 4 values"),
        ({"mechanism": "attriguard", "target": {"north": "inf"}}, "finite weight"),
        ({"locked": Path("locks.txt")}, "ids of items"),
        ({"buget": 1}, "no such setting"),
    ],
)
def test_bad_requests_name_the_cause(guard, strangers, options, message):
    with pytest.raises(sw.InputError, match=message):
        guard.protect(strangers, **options)


def test_ratings_that_are_not_the_guards_are_refused(guard, matrix_guard, strangers):
    for owner, ratings, message in [
        (guard, strangers.assign(item="film " + strangers["item"]), "knows none of these items"),
        (guard, strangers.assign(rating=strangers["rating"] * 2), "scale"),
        (guard, np.ones((2, 200)), "by their ids"),
        (matrix_guard, np.ones((2, 59)), "60 columns"),
    ]:
        with pytest.raises(sw.InputError, match=message):
            owner.protect(ratings)


def test_accents_stored_another_way_are_refused(people):
    ratings = people[0][:1000].replace({"item-0": "Amélie"})
    guard = quickly_fit(ratings, people[1])
    assert guard.release(ratings.replace({"Amélie": "Léon"})).counts["edits"]
    with pytest.raises(sw.InputError, match="accents stored another way"):
        guard.protect(ratings.replace({"Amélie": unicodedata.normalize("NFD", "Amélie")}))


def test_too_little_data_is_refused(stars):
    with pytest.raises(sw.InputError, match="at least 5 users each"):
        quickly_fit(*stars(8))
    with pytest.raises(sw.InputError, match="No item has 3 raters"):
        quickly_fit(np.eye(20), np.arange(20) % 2)


def test_the_smallest_data_gives_a_guard_that_admits_it_is_unmeasured(stars):
    ratings, labels = stars(10)
    assert "This setting was not measured." in sw.privacy.fit(ratings, labels, progress=False).release(ratings).notes
