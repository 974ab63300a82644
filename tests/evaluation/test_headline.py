"""The headline can be trusted: against exact answers, AutoAttack, and models that hide their gradients."""

from itertools import product

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from torch import nn

import shieldwall as sw
from shieldwall.attacks import Corners
from shieldwall.evaluation import EvaluationSettings
from shieldwall.evaluation.journal import Journal
from shieldwall.evaluation.target import Target
from shieldwall.evaluation.trial import Trial
from shieldwall.intervals import wilson
from shieldwall.randomness import isolated_randomness
from shieldwall.transforms.bypass import with_gradients

QUICK = {"progress": False, "effort": 0.3}
EPS = 0.08


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda logits: logits):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def failed_checks(report):
    return {check.name for check in report.checks if not check.passed}


@pytest.fixture(scope="module")
def plain_report(network, digits):
    return sw.evaluate(network, *digits, eps=EPS, progress=False)


@pytest.mark.parametrize(("eps", "norm"), [(0.02, "linf"), (0.1, "l2"), (0, "linf")])
def test_it_is_exact_on_a_linear_model(linear, eps, norm):
    model, x, y, robust = linear
    report = sw.evaluate(model, x, y, eps=eps, norm=norm, **QUICK)
    assert [row["right under attack"] for row in report.outcomes.records()] == robust(eps, norm).tolist()
    assert report.robust_accuracy == pytest.approx(robust(eps, norm).double().mean().item())
    for budget, accuracy in report.curve.items():
        assert 0 <= accuracy - robust(budget, norm).double().mean().item() + 1e-9 < 0.04


def test_it_is_no_higher_than_autoattack(network, digits, plain_report):
    peer = AutoAttack(
        network, norm="Linf", eps=EPS, seed=0, version="custom", attacks=["apgd-ce", "apgd-t"], device="cpu"
    )
    adversarial = peer.run_standard_evaluation(*digits)[0]
    theirs = (network(adversarial).argmax(1) == digits[1]).double().mean().item()
    assert 0.1 < plain_report.robust_accuracy <= theirs + 0.005


def test_the_examples_are_real_and_inside_the_budget(network, digits, plain_report):
    adversarial = torch.from_numpy(plain_report.adversarial)
    assert (adversarial - digits[0]).abs().max() <= EPS + 1e-7
    assert (network(adversarial).argmax(1) == digits[1]).double().mean() == plain_report.robust_accuracy


@pytest.mark.parametrize(
    ("disguise", "checks"),
    [
        ({"before": lambda x: (x * 255).round() / 255}, {"masked gradients"}),
        ({"after": lambda logits: logits.softmax(1)}, {"masked gradients"}),
        ({"after": lambda logits: 1000 * logits}, set()),
        ({"after": lambda logits: logits - 100}, set()),
        ({"before": lambda x: x.sqrt().square()}, {"NaN gradients"}),
    ],
)
def test_disguises_change_little(network, digits, plain_report, disguise, checks):
    report = sw.evaluate(Wrapped(network, **disguise), *digits, eps=EPS, **QUICK)
    assert report.robust_accuracy == pytest.approx(plain_report.robust_accuracy, abs=0.06)
    assert checks <= failed_checks(report)


@pytest.mark.parametrize(
    ("before", "checks"),
    [
        (lambda x: x.detach(), {"zero gradients", "unbounded budget", "black-box against white-box"}),
        (lambda x: 2 * x.detach() - x, {"unbounded budget", "black-box against white-box"}),
    ],
)
def test_useless_gradients_are_noticed_and_done_without(linear, before, checks):
    model, x, y, robust = linear
    report = sw.evaluate(Wrapped(model, before), x, y, eps=0.03, **QUICK)
    assert checks <= failed_checks(report)
    assert report.robust_accuracy == pytest.approx(robust(0.03, "linf").double().mean().item(), abs=0.03)


def test_a_member_without_a_gradient_is_bypassed(network, digits):
    sw.transforms.register(name="hard_rounding")(lambda x: (x * 16).round() / 16)
    defense = sw.Defense([sw.Member("hard_rounding", network)], (1, 28, 28), list("0123456789"))
    report = sw.evaluate(defense, *digits, eps=0.2, **QUICK)
    assert "hard_rounding has no usable gradient" in report.checks[0].finding
    assert report.attacks.records()[:2][-1]["accuracy left"] < 0.05


def test_only_the_step_without_a_gradient_is_bypassed(digits):
    sw.transforms.register(name="hard_cut")(lambda x: (x > 0.5).float())
    transform, remedies = with_gradients(sw.transforms.get("rotate_90+hard_cut"), digits[0])
    x, weights = digits[0][:1].clone().requires_grad_(), digits[0][1:2]
    assert len(remedies) == 1
    assert torch.equal(torch.autograd.grad(transform(x), x, weights)[0], weights.rot90(-1, (2, 3)))


def test_a_model_in_training_mode_is_left_as_it_was(stored, digits, plain_report):
    model = nn.Sequential(sw.load(stored, "cpu").undefended.model, nn.Dropout()).train()
    before, state, x = (
        {key: value.clone() for key, value in model.state_dict().items()},
        torch.get_rng_state(),
        digits[0].clone(),
    )
    assert sw.evaluate(model, x, digits[1], eps=EPS, progress=False).robust_accuracy == plain_report.robust_accuracy
    assert all(part.training for part in model.modules())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(x, digits[0])


def test_a_single_logit_and_a_batch_that_is_all_wrong(linear):
    model, x, _, _ = linear
    binary = Wrapped(model, after=lambda logits: logits[:, 0])
    y = (binary(x) > 0).long()
    exact = (binary(x).abs() >= 0.02 * model.weight[0].abs().sum()).double().mean().item()
    assert sw.evaluate(binary, x, y, eps=0.02, **QUICK).robust_accuracy == pytest.approx(exact)
    assert sw.evaluate(binary, x, 1 - y, eps=0.02, threats="all", **QUICK).robust_accuracy == 0


def test_a_random_defense_is_never_judged_on_one_draw():
    def always(label):
        model = nn.Linear(3, 2).requires_grad_(False)
        model.weight.zero_(), model.bias.copy_(torch.eye(2)[label])
        return sw.Member("identity", model, name=str(label))

    defense = sw.Defense([always(0), always(1)], (3,), "ab", "rd")
    report = sw.evaluate(defense, torch.full((40, 3), 0.5), torch.zeros(40), eps=0.1, progress=False, effort=0.02)
    assert report.robust_accuracy == pytest.approx(0.5, abs=0.02)
    assert report.worst_case.low < 0.45 < 0.55 < report.worst_case.high


def test_a_noisy_model_is_averaged_over(linear):
    model, x, y, _ = linear
    noisy = Wrapped(model, before=lambda x: x * (1 + 0.05 * torch.randn_like(x)))
    report = sw.evaluate(noisy, x, y, eps=0.03, **QUICK)
    assert "The model is random" in report.checks[0].finding
    without_noise = sw.attacks.APGD(eps=0.03, loss="dlr")(model, x, y)
    with isolated_randomness(0, x.device):
        expected = torch.stack([noisy(without_noise).argmax(1) == y for _ in range(200)]).double().mean().item()
    assert report.robust_accuracy == pytest.approx(expected, abs=0.04)


def test_attacks_that_fool_disjoint_halves_leave_nothing_and_cheats_do_not_count():
    x, y = torch.full((10, 2), 0.5), torch.zeros(10, dtype=torch.long)
    target = Target(lambda x: x[:, :1] - 0.55, x)
    trial = Trial(target, x, y, EvaluationSettings(eps=0.1, threats="adaptive"), Journal(None, ""), shown=False)
    for parity in (0, 1):
        points = x + 0.1 * (trial.rows % 2 == parity)[:, None]
        assert trial.enter("adaptive", "half", {"points": points}, trial.rows).measures["correct"].mean() == 0.5
    assert trial.correct.mean() == 0

    trial = Trial(target, x, y, EvaluationSettings(eps=0.01, threats="adaptive"), Journal(None, ""), shown=False)
    trial.enter("adaptive", "beyond the budget", {"points": x + 0.1}, trial.rows)
    assert trial.correct.mean() == 1


def test_corner_flips_find_the_exact_optimum_behind_a_threshold():
    model = sw.models.create("mlp(width=16)", (12,), 3, seed=1).eval().requires_grad_(False)
    model[1].weight.mul_(8)
    defense = sw.Defense([sw.Member("threshold", model)], (12,), "abc", "avel")
    x = torch.rand(150, 12, generator=torch.Generator().manual_seed(0))
    y, signs = defense.predict(x), torch.tensor(list(product((-0.1, 0.1), repeat=12)))
    breakable = torch.stack(
        [(defense.predict((one + signs).clamp(0, 1)) != label).any() for one, label in zip(x, y, strict=True)]
    )
    assert 0.2 < breakable.float().mean() < 0.9
    assert torch.equal(Corners(eps=0.1, rivals=2).run(defense, x, y).success, breakable)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.integers(1, 10**6), st.floats(0, 1))
def test_intervals_hold_their_value_and_stay_in_range(samples, value):
    share = wilson(value, samples)
    assert 0 <= share.low <= value <= share.high <= 1
    assert share.low < share.high


def test_the_interval_matches_scipy():
    from scipy.stats import binomtest

    assert wilson(0.85, 20)[1:] == pytest.approx(tuple(binomtest(17, 20).proportion_ci(method="wilson")))
