"""Models that mask their gradients, are random, or are judged by something other than what is followed."""

import pytest
import torch
from torch import nn

from shieldwall.attacks import APGD, BIM, PGD, DeepFool, HopSkipJump, Square, Victim
from shieldwall.attacks.losses import margin


class Around(nn.Module):
    def __init__(self, model, before=nn.Identity(), after=nn.Identity()):  # noqa: B008
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def by_hand(logits):
    return logits.exp() / logits.exp().sum(1, keepdim=True)


MASKS = {
    "round": ({"before": lambda x: torch.round(x * 255) / 255}, "rounds"),
    "round in place": ({"before": lambda x: (x * 255).round_() / 255}, "rounds"),
    "floor": ({"before": lambda x: (x * 255 + 0.5).floor() / 255}, "rounds"),
    "floor division": ({"before": lambda x: (x * 255 + 0.5) // 1 / 255}, "rounds"),
    "uint8": ({"before": lambda x: (x * 255 + 0.5).to(torch.uint8).float() / 255}, "rounds"),
    "long": ({"before": lambda x: (x * 255 + 0.5).long() / 255}, "rounds"),
    "softmax": ({"after": nn.Softmax(1)}, "softmax"),
    "saturated softmax": ({"after": lambda z: (1000 * z).softmax(1)}, "softmax"),
    "softmax by hand": ({"after": by_hand}, "logarithms"),
    "log softmax": ({"after": nn.LogSoftmax(1)}, ""),
    "times 1,000": ({"after": lambda z: 1000 * z}, ""),
    "minus 100": ({"after": lambda z: z - 100}, ""),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    "attack", [PGD(eps=0.1, steps=20), APGD(eps=0.1, steps=10, loss="dlr", rivals=2), DeepFool()], ids=lambda a: a.name
)
def test_masking_changes_little(network, attack, mask):
    model, x, y = network
    layers, remedy = MASKS[mask]
    plain, masked = attack.run(model, x, y), attack.run(Around(model, **layers), x, y)
    assert abs(plain.success.sum() - masked.success.sum()) <= 4
    assert abs(masked.distance.mean() / plain.distance.mean() - 1) < 0.05
    assert not masked.zero_gradient.any()
    assert remedy in " ".join(masked.remedies) if remedy else not masked.remedies


def test_a_shift_of_all_logits_changes_no_outcome(attack, few):
    plain, shifted = (attack.run(Around(few.model, after=after), few.x) for after in (lambda z: z, lambda z: z - 100))
    assert torch.equal(plain.success, shifted.success)
    if attack.name != "hopskipjump":  # a random walk, which any rounding sends elsewhere
        torch.testing.assert_close(plain.distance, shifted.distance, rtol=0.02, atol=0)


def test_a_single_probability(few):
    model = Around(few.model, after=lambda z: torch.sigmoid(z[:, 0] - z[:, 1:].amax(1)))
    result = DeepFool().run(model, few.x)
    assert result.success.all()
    assert torch.equal(model(result.adversarial) > 0.5, model(few.x) <= 0.5)


def test_a_defense_is_judged_by_predict_and_never_copied(few):
    class Stubborn(Around):
        is_random = False

        def predict(self, x):
            return torch.full((len(x),), 7)

        def __deepcopy__(self, memo):
            raise AssertionError

    for attack in (PGD(eps=0.5, stop_early=True), HopSkipJump(queries=50)):
        assert not attack.run(Stubborn(few.model), few.x, [7] * 8).success.any()


def test_a_transfer_attack_asks_the_judge_only_for_the_verdict(network, second_network):
    asked = []

    def judge(x):
        asked.append(x)
        return second_network.model(x).argmax(1)

    result = PGD(eps=0.15).run(Victim(network.model, judge), network.x, network.y)
    assert len(asked) == 1
    assert torch.equal(result.success, judge(result.adversarial) != network.y)


def test_a_sample_is_dropped_only_once_the_judge_is_fooled(network, second_network):
    victim = Victim(network.model, lambda x: second_network.model(x).argmax(1))
    result = PGD(eps=0.15, stop_early=True).run(victim, network.x, network.y)
    assert result.success[result.gradients < 40].all()
    assert 0 < (result.gradients < 40).sum() < 100


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_victims_own_loss_is_followed(few, stop_early):
    model, x, y = few
    blind = Victim(lambda x: model(x).detach(), loss=lambda x, y: margin(model(x), y))
    attack = BIM(eps=0.15, loss="margin", stop_early=stop_early)
    assert torch.equal(attack.run(blind, x, y).success, attack.run(model, x, y).success)
    assert attack.run(blind, x, y).success.any()


def test_cheap_scores_serve_the_attacks_without_gradients(few):
    victim = Victim(scores=None, cheap_scores=few.model)
    assert Square(eps=0.3, steps=100).run(victim, few.x, few.y).success.any()


@pytest.mark.parametrize("kind", [PGD, APGD, Square])
def test_a_lucky_draw_freezes_no_sample(network, kind):
    def sometimes_wrong(x):
        scores = network.model(x)
        return torch.where(torch.rand(len(x), 1) < 0.2, scores.roll(1, 1), scores)

    result = kind(eps=0.001, steps=30, stop_early=True).run(sometimes_wrong, network.x, network.y)
    assert 5 < result.success.sum() < 35
    assert (result.gradients + result.queries).min() > 15


def test_averaging_over_draws_beats_single_draws(network):
    model, x, y = network
    noisy = Victim.of(lambda x: model(x + 0.4 * torch.randn_like(x)), x)
    assert noisy.random
    single, averaged = (BIM(eps=0.12, steps=5).run(each, x, y) for each in (noisy, noisy.averaged(10)))
    assert (averaged.gradients == 10 * single.gradients).all()
    assert margin(model(averaged.adversarial), y).mean() > margin(model(single.adversarial), y).mean() + 0.3
