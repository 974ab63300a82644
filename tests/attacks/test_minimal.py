"""The attacks that minimize distance, and those that count features."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from shieldwall.attacks import JSMA, CarliniWagner, DeepFool, HopSkipJump, OnePixel
from shieldwall.attacks.losses import margin, score_of


def optimum(model, x, y, norm):
    """For each class, the exact distance to its boundary within [0, 1], by bisection on the multiplier."""
    layer, x = model[1], x.flatten(1).double()[:, None]
    normals = (layer.weight - layer.weight[y][:, None]).detach().double()
    gaps = -(normals * x).sum(2) - (layer.bias - layer.bias[y][:, None]).detach()
    direction = normals if norm == "l2" else normals.sign()
    low, high = torch.zeros_like(gaps), torch.full_like(gaps, 1e3)
    for _ in range(60):
        middle = (low + high) / 2
        delta = (x + middle[..., None] * direction).clamp(0, 1) - x
        enough = (delta * normals).sum(2) >= gaps
        low, high = torch.where(enough, low, middle), torch.where(enough, middle, high)
    distances = delta.norm(p=2 if norm == "l2" else torch.inf, dim=2)
    return distances.scatter(1, y[:, None], torch.inf)


@pytest.mark.parametrize(
    ("attack", "mean", "worst"),
    [
        (CarliniWagner(), 1.01, 1.06),
        (DeepFool(overshoot=0), 1.015, 1.06),
        (HopSkipJump(queries=6000), 1.08, 1.4),
        (HopSkipJump(queries=6000, norm="linf"), 1.35, 1.8),
    ],
    ids=["cw", "deepfool", "hopskipjump", "hopskipjump-linf"],
)
def test_near_the_exact_optimum_on_a_linear_model(linear, attack, mean, worst):
    model, x, y = linear.model, linear.x[:30], linear.y[:30]
    result = attack.run(model, x, y)
    exact = optimum(model, x, y, attack.measure)
    # By labels alone, the walk can find the nearest point only of the boundary that it is on.
    reached = score_of(exact, model(result.adversarial).argmax(1))
    ratios = result.distance / (reached if isinstance(attack, HopSkipJump) else exact.amin(1))
    assert result.success.all()
    assert ratios.min() > 0.999
    assert ratios.mean() < mean
    assert ratios.max() < worst


@pytest.mark.parametrize("attack", [CarliniWagner(), DeepFool()], ids=["cw", "deepfool"])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_defaults_fool_every_sample_whatever_the_scale(network, attack, scale):
    model, x, y = network
    usual, scaled = attack.run(model, x, y), attack.run(lambda x: scale * model(x), x, y)
    assert usual.success.all()
    assert scaled.success.all()
    assert abs(scaled.distance.mean() / usual.distance.mean() - 1) < 0.01


def test_carlini_wagner_reaches_any_target_with_the_confidence_asked(few):
    model, x, y = few
    target = (y + 3) % 10
    assert margin(model(CarliniWagner(confidence=5)(model, x, target=target)), target).max() <= -5


def test_carlini_wagner_takes_the_papers_settings(few):
    assert CarliniWagner(learning_rate=0.01, search_steps=5, steps=100).run(*few).success.all()


def test_deepfool_overshoots_by_the_share_asked(few):
    exact, beyond = (DeepFool(overshoot=overshoot).run(*few).distance for overshoot in (0, 50 / 255))
    assert 1.1 < (beyond / exact).min() <= (beyond / exact).max() <= 1 + 50 / 255 + 1e-4


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("budget", [20, 57, 400])
@pytest.mark.parametrize("constant", [False, True])
def test_hop_skip_jump_keeps_to_its_query_budget(few, norm, budget, constant):
    model, calls = nn.Sequential(few.model), []
    model.register_forward_hook(lambda _, x, out: calls.append(len(out)) or (out * 0 if constant else out))
    result = HopSkipJump(norm=norm, queries=budget).run(model, few.x[:1])
    assert result.queries.item() <= sum(calls) <= budget
    if constant:
        assert not result.success.item()
        assert torch.equal(result.adversarial, few.x[:1])
    elif budget == 400:
        assert result.success.item()
        assert sum(calls) > 0.9 * budget


def test_hop_skip_jump_needs_only_labels_and_closes_in(few):
    def labels_only(x):
        return torch.eye(10)[few.model(x).argmax(1)]

    result = HopSkipJump(queries=1000).run(labels_only, few.x, few.y, milestones=[0, 100, 1000])
    never, early, late = result.distance_at.T
    assert never.isinf().all()
    assert late.mean() < 0.8 * early.mean() < torch.inf
    torch.testing.assert_close(late, result.distance, rtol=2e-3, atol=0)


def test_hop_skip_jump_starts_again_when_its_probes_all_fall_on_one_side():
    def model(x):
        """Class 1 is a far region with no speck on its black, or anything bright."""
        spotless = (x[:, 0] > 0.9) & (x[:, 1:].sum(1) == 0)
        return torch.eye(2)[(spotless | (x[:, 1:].sum(1) > 2)).long()]

    x = torch.zeros(2, 40)
    x[1, 0] = 1
    assert HopSkipJump(queries=1000).run(model, x, [0, 1]).distance[0] < 0.5


@pytest.mark.parametrize("theta", [0.3, -0.3, 1])
def test_jsma_follows_theta_and_respects_gamma(network, theta):
    result = JSMA(theta=theta, gamma=0.036).run(*network)
    assert 0 < result.success.sum() < len(result.success)
    assert result.distance.max() == 7
    assert ((result.adversarial - network.x) * theta >= 0).all()


def test_jsma_needs_memory_linear_in_the_pixels():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **kwargs or {})
            self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    x = torch.full((1, 3, 224, 224), 0.5)
    bias = torch.tensor([1.0, 0, 0])
    with Largest() as largest:
        result = JSMA(gamma=1e-4).run(lambda x: (x - 0.5).sum((2, 3)) / 5 + bias, x, target=[2])
    assert result.success.all()
    assert result.distance <= 15
    assert largest.size <= 4 * x.numel()


def test_one_pixel_changes_whole_pixels_and_finds_a_weak_spot():
    def one_spot(x):
        return torch.stack([torch.full((len(x),), 1.9), x[:, 0, 5, 2] + 1 - x[:, 1, 5, 2]], 1)

    x = torch.full((10, 3, 6, 9), 0.5)
    result = OnePixel(population=400).run(one_spot, x)
    changed = (result.adversarial != x).any(1)
    assert result.success.sum() >= 9
    assert (changed.sum((1, 2)) == 1).all()
    assert changed[result.success, 5, 2].all()
