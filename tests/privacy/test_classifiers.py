import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from shieldwall.privacy.classifiers.features import one_hot, unit_rows
from shieldwall.privacy.classifiers.linear import RIDGE_PENALTY, logistic, ridge
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.hardened import scorer
from shieldwall.privacy.hardened.candidates import FEATURES
from shieldwall.privacy.measuring.leaks import Leak, success


def test_ridge_matches_scikit_learn(stars):
    ratings, labels = stars(120, 3)
    inputs = unit_rows(ratings)
    theirs = Ridge(RIDGE_PENALTY).fit(inputs.toarray(), one_hot(labels, 3)).predict(inputs.toarray())
    np.testing.assert_allclose(ridge(inputs, labels, 3)(inputs) + 1 / 3, theirs, atol=1e-3)


def test_logistic_has_a_logit_for_classes_it_never_saw(stars):
    ratings, labels = stars(80)
    logits = logistic(ratings, 2 * labels, 4, c=1)(ratings)
    assert set(logits.argmax(1)) == {0, 2}
    theirs = LogisticRegression().fit(ratings, labels).decision_function(ratings)
    np.testing.assert_allclose(logits[:, 2] - logits[:, 0], theirs, atol=0.2)


def test_tallied_users_are_scored_as_if_left_out(stars):
    ratings, labels = stars(300, 3)
    left_out = Tallies.of(ratings[1:], labels[1:], 3).evidence(ratings[:1])
    tallies = Tallies.of(ratings, labels, 3)
    error, uncorrected = (np.abs(tallies.evidence(ratings, own)[:1] - left_out).max() for own in (labels, None))
    assert error < uncorrected / 2


def test_the_scorers_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    weights, direction = rng.standard_normal((2, *scorer.initial_weights(rng).shape), np.float32)
    inputs, pulls = (rng.standard_normal((50, FEATURES), np.float32), rng.random(50) < 0.5), rng.standard_normal(50)
    high, low = (pulls @ scorer.score(weights + step * direction, *inputs) for step in (1e-3, -1e-3))
    assert (scorer.gradient(weights, *inputs, pulls) * direction).sum() == pytest.approx((high - low) / 2e-3, rel=0.02)


@pytest.mark.parametrize("spread", [0, 1, 50])
def test_thresholds_spend_each_total_or_all_there_is(spread):
    scores = (spread * np.random.default_rng(0).standard_normal(400)).astype(np.float32)
    scores[::2] = -np.inf
    found = scorer.thresholds(scores, np.arange(0, 401, 100), np.array([0, 0.3, 20, 70]))
    spent = scorer.chances(scores - np.repeat(found, 100)).reshape(4, 100).sum(1)
    np.testing.assert_allclose(spent, [0, 0.3, 20, 50], rtol=0.01)


def test_auc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    labels = (rng.random(200) < 0.3).astype(int)
    scores = np.c_[np.zeros(200), np.rint(labels + rng.standard_normal(200))]
    assert success(scores, labels).value == pytest.approx(roc_auc_score(labels, scores[:, 1]))


def test_an_attacker_who_is_nearly_always_wrong_flips_the_answer():
    labels = np.arange(200) % 2
    guesses = np.where(np.arange(200) < 4, labels, 1 - labels)
    leak = Leak.of({"contrary": one_hot(guesses, 2), "idle": np.zeros((200, 2))}, labels)
    assert (leak.attacker, leak.accuracy.value, leak.success.value) == ("contrary", 0.98, pytest.approx(0.98))


@pytest.mark.parametrize("shift", [0, 1])
def test_all_right_or_all_wrong_has_a_finite_interval(shift):
    labels = np.arange(20) % 3
    share = Leak.of({"only": one_hot((labels + shift) % 3, 3)}, labels).success
    assert 0 <= share.low <= share.value == 1 - shift <= share.high <= 1
    assert 0.1 < share.high - share.low < 0.2


def test_choosing_among_many_guessers_does_not_look_like_a_leak():
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    leaks = [Leak.of({str(name): rng.random((200, 4)) for name in range(30)}, labels) for _ in range(20)]
    assert np.mean([leak.success.value for leak in leaks]) == pytest.approx(0.25, abs=0.02)
