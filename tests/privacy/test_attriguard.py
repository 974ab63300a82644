import numpy as np
import pytest
from scipy.sparse import csr_array

from shieldwall.privacy.attriguard import AttriGuard, Defender, mixture
from shieldwall.privacy.auditing import phase_one
from shieldwall.privacy.batch import Batch
from shieldwall.privacy.classifiers.features import one_hot, scaled
from shieldwall.privacy.classifiers.linear import logistic
from shieldwall.privacy.classifiers.network import Network
from shieldwall.privacy.request import POLICIES, Request
from tests.privacy import reference_attriguard as reference

CLASSES = 4


@pytest.fixture(scope="module", params=["logistic", "neural", "logistic+neural+neural"])
def mechanism(request, stars):
    ratings, labels = stars(200, CLASSES)
    defender = Defender.fit(request.param.split("+"), scaled(ratings, 5), labels, CLASSES, seed=0)
    return AttriGuard(defender, tuple("abcd"), np.full(CLASSES, 1 / CLASSES), 5)


@pytest.fixture
def batch(stars):
    return Batch.for_trial(stars(24, CLASSES, seed=1)[0].astype(np.uint8), np.random.default_rng(0))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("locked", "cap"), [(0, None), (25, None), (0, 3)])
def test_panda_makes_the_edits_of_the_dense_loop(mechanism, batch, policy, locked, cap):
    batch.free[:locked] = False
    rules = mechanism.rules(batch, Request(policy=policy, max_edits=cap))
    costs, records = mechanism.costs(batch, rules), scaled(batch.levels, 5).toarray()
    assert (costs > 0).any()
    for target in range(CLASSES):
        edited = mechanism.edits(batch, rules, costs, np.full(len(records), target)).applied_to(batch.levels)
        for record, ours, cost in zip(records, scaled(edited, 5).toarray(), costs[:, target], strict=True):
            allowed = batch.free & {"modify-add": True, "modify-exist": record > 0, "add-new": record == 0}[policy]
            expected = reference.panda(mechanism.defender, record, target, allowed, cap or 100)
            assert cost == (-1 if expected is None else (expected != record).sum())
            np.testing.assert_array_equal(ours, record if expected is None else expected)


def test_an_ensemble_gives_its_members_mean_logits(stars):
    ratings, labels = stars(100, 3)
    inputs = scaled(ratings, 5)
    members = [logistic(inputs, labels, 3, c=1), Network.fit(inputs, one_hot(labels, 3), np.random.default_rng(0))]
    gaps = Defender.averaging(members, 60)(inputs) - np.mean([member(inputs) for member in members], 0)
    np.testing.assert_allclose(gaps - gaps[:, :1], 0, atol=1e-4)


@pytest.mark.parametrize("budget", [0.05, 0.5, 1, 4, 30, 200])
@pytest.mark.parametrize("values", range(2, 10))
def test_phase_two_is_as_good_as_the_solver(values, budget):
    rng = np.random.default_rng([values, int(100 * budget)])
    costs, wanted = np.r_[0, np.rint(90 ** rng.random(values - 1))], rng.integers(0, 6, values).astype(float)
    wanted[-1] += 1
    wanted /= wanted.sum()
    ours, theirs = mixture(costs[None], wanted, np.array([budget]))[0], reference.mixture(costs, wanted, budget)
    assert ours.sum() == pytest.approx(1)
    assert ours @ costs <= budget * (1 + 1e-9)
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize(
    ("costs", "wanted", "budget", "expected"),
    [
        ([3, 0, 5], [0.3, 0.3, 0.4], 0, [0, 1, 0]),
        ([3, 0, -1], [0.3, 0.1, 0.6], 9, [0.75, 0.25, 0]),
        ([-1, 0, -1], [0.5, 0, 0.5], 9, [0, 1, 0]),
        ([8, 0], [1, 0], 2, [0.25, 0.75]),
        ([2, 0], [1, 0], 2, [1, 0]),
    ],
)
def test_phase_two_at_its_edges(costs, wanted, budget, expected):
    np.testing.assert_allclose(mixture(np.array([costs]), np.array(wanted, float), np.array([budget]))[0], expected)


def test_the_defender_ends_up_giving_the_target_distribution(mechanism, stars):
    batch = Batch.for_trial(stars(1500, CLASSES, seed=2)[0].astype(np.uint8), np.random.default_rng(0))
    request = Request(mechanism="attriguard", budget=50, target={"a": 6, "b": 3, "d": 1})
    answers = mechanism.defender(scaled(mechanism(batch, request).edits.applied_to(batch.levels), 5)).argmax(1)
    np.testing.assert_allclose(np.bincount(answers, minlength=4) / 1500, [0.6, 0.3, 0, 0.1], atol=0.04)


def test_jsma_moves_one_way_and_needs_no_fewer_edits(mechanism, batch):
    (raising, dropping), costs = phase_one.jsma_costs(mechanism, batch)
    targets = np.zeros(len(batch.keys), int)
    assert set(mechanism.edits(batch, raising, costs[0], targets).levels) == {5}
    assert set(mechanism.edits(batch, dropping, costs[1], targets).levels) == {0}
    assert phase_one.cheapest(costs).mean() >= mechanism.costs(batch, mechanism.rules(batch, Request())).mean()


def test_fgsm_takes_the_smallest_step_that_wins(stars, batch):
    ratings, labels = stars(200, CLASSES)
    defender = Defender.fit(["logistic"], scaled(ratings, 5), labels, CLASSES, seed=0)
    strides, costs = phase_one.fgsm_costs(AttriGuard(defender, tuple("abcd"), np.ones(4), 5), batch)
    for record, own_strides, own_costs in zip(batch.levels.toarray(), strides, costs, strict=True):
        for target, signs in enumerate(np.sign(defender.direct.weights.T)):
            moved = (record + np.arange(6)[:, None] * signs).clip(0, 5)
            stride = list(defender(csr_array(moved / 5)).argmax(1)).index(target)
            assert (own_strides[target], own_costs[target]) == (stride, (moved[stride] != record).sum())
