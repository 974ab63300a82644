"""The attacks within a budget."""

import pytest
import torch

from shieldwall.attacks import APGD, ATTACKS, BIM, FGSM, MIM, PGD, BoundedAttack, Square
from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.norms import length

BOUNDED = [kind for kind in ATTACKS.values() if issubclass(kind, BoundedAttack)]


@pytest.mark.parametrize("kind", BOUNDED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_eps_zero_returns_the_input_bit_for_bit(few, kind, dtype):
    x = torch.rand(8, 1, 14, 14, dtype=dtype)
    assert torch.equal(kind(eps=0)(few.model, x, few.y), x)


@pytest.mark.parametrize("kind", [BIM, PGD, MIM])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("linf", 1e-7), ("l2", 0.7), ("l2", 1e-3)])
def test_many_steps_of_size_eps_stay_in_the_ball(few, kind, norm, eps):
    adversarial = kind(eps=eps, norm=norm, steps=50, step_size=eps)(*few)
    assert 0 < length(adversarial.double() - few.x.double(), norm).max() <= eps


def test_the_loss_points_where_the_cross_entropy_does():
    scores, classes = torch.randn(5, 7, requires_grad=True), torch.arange(5)
    ours, usual = cross_entropy(scores, classes), torch.nn.functional.cross_entropy(scores, classes)
    gradients = [torch.autograd.grad(loss.sum(), scores)[0] for loss in (ours, usual)]
    torch.testing.assert_close(torch.cosine_similarity(*gradients), torch.ones(5))


def test_targeted_apgd_breaks_exactly_the_breakable_samples_of_a_linear_model(linear):
    model, x, y = linear
    eps, layer = 0.1, model[1]
    toward = (layer.weight - layer.weight[y][:, None]).detach()
    corners = (x.flatten(1)[:, None] + eps * toward.sign()).clamp(0, 1)
    breakable = ((corners * toward).sum(2) + layer.bias - layer.bias[y][:, None]).amax(1) > 0
    assert 10 < breakable.sum() < 90
    assert torch.equal(APGD(eps=eps, loss="dlr", steps=30).run(model, x, y).success, breakable)


@pytest.mark.parametrize("kind", [BIM, PGD, MIM, APGD])
def test_all_steps_run_by_default_so_that_examples_transfer(network, second_network, kind):
    model, x, y = network
    full, stopped = (kind(eps=0.2, steps=30, **more).run(model, x, y) for more in ({}, {"stop_early": True}))
    assert (full.gradients == 30).all()
    assert torch.equal(stopped.success, full.success)
    assert stopped.gradients.sum() < full.gradients.sum() / 2
    accuracy = [(second_network.model(each.adversarial).argmax(1) == y).sum() for each in (full, stopped)]
    assert accuracy[0] < accuracy[1]


def test_the_best_point_is_kept_though_later_steps_overshoot():
    def peaked(x):
        return torch.cat([torch.full_like(x, 0.01), -((x - 0.6) ** 2)], 1)

    found = BIM(eps=0.4, steps=2, step_size=0.09)(peaked, torch.tensor([[0.5]]), [0])
    assert found.item() == pytest.approx(0.59)


def test_restarts_go_to_the_survivors(network):
    once, thrice = (PGD(eps=0.1, steps=5, restarts=restarts).run(*network) for restarts in (1, 3))
    assert 0 < once.success.sum() < len(once.success)
    assert thrice.success[once.success].all()
    assert (thrice.gradients[once.success] == 5).all()
    assert (thrice.gradients[~thrice.success] == 15).all()


@pytest.mark.parametrize("kind", [FGSM, PGD, APGD, Square])
def test_a_warm_start_is_projected_and_never_lost(network, kind):
    strong = APGD(eps=0.1, steps=30).run(*network)
    resumed = kind(eps=0.1, steps=1).run(*network, start=strong.adversarial)
    assert resumed.success[strong.success].all()
    assert kind(eps=0.01, steps=1).run(*network, start=strong.adversarial).distance.max() <= 0.01


def test_an_unconverged_loss_is_flagged(network):
    short = BIM(eps=0.1, steps=8, step_size=0.001).run(*network)
    assert torch.equal(short.still_rising, ~short.success)
    assert not BIM(eps=0.1, steps=60).run(*network).still_rising.any()


def test_square_spends_no_query_on_a_patch_that_changes_nothing(few):
    result = Square(eps=0.01, steps=200, stop_early=False).run(*few)
    assert result.gradients.sum() == 0
    assert 50 < result.queries.min() <= result.queries.max() < 195
