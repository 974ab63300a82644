import copy

import pytest
import torch
from torch import nn

import shieldwall as sw
from shieldwall.defense import PAPER_STRATEGIES, ensemble
from shieldwall.randomness import derive_seed
from shieldwall.transforms import Transform


@pytest.mark.parametrize("strategy", PAPER_STRATEGIES)
def test_predict_matches_the_scores_even_where_members_disagree(defense, test_digits, strategy):
    x, y = test_digits
    defense.strategy = strategy
    assert (defense.predict(x, seed=0) == y).float().mean() > 0.9
    blends = (x + x.roll(1, 0)) / 2
    assert torch.equal(defense.predict(blends, seed=0), defense(blends, seed=0).argmax(1))


def test_accelerated_members_match_their_plain_models(defense, test_digits):
    x = test_digits[0]
    plain = [member.model(member.transform.run(x, derive_seed(0, 0))) for member in defense.members]
    torch.testing.assert_close(defense.member_logits(x, seed=0), torch.stack(plain, 1), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("strategy", PAPER_STRATEGIES)
def test_gradients_of_the_scores_break_the_defense(defense, test_digits, strategy):
    x, y = (each[:40] for each in test_digits)
    defense.strategy, point = strategy, x
    for step in range(12):
        point = point.detach().requires_grad_()
        nn.functional.cross_entropy(defense(point, seed=step), y).backward()
        point = (point + 0.04 * point.grad.sign()).clamp(x - 0.25, x + 0.25).clamp(0, 1)
    assert (defense.predict(point, seed=99) == y).float().mean() < 0.15


def test_large_batches_get_the_same_gradient_without_keeping_activations(defense, test_digits, monkeypatch):
    def gradient():
        x = test_digits[0][:20].clone().requires_grad_()
        return torch.autograd.grad(defense(x, seed=0)[:, 0].sum(), x)[0]

    kept = gradient()
    monkeypatch.setattr(ensemble, "GRADIENT_VALUES", 0)
    torch.testing.assert_close(gradient(), kept)


def test_a_shared_transformation_is_computed_once(defense, test_digits, monkeypatch):
    calls, run = [], Transform.run
    monkeypatch.setattr(Transform, "run", lambda self, *rest: calls.append(self.name) or run(self, *rest))
    defense.vote(test_digits[0])
    assert len(calls) == len(defense.members) - 1


def test_accepts_arrays_bytes_missing_channels_and_empty_batches(defense, test_digits):
    x = test_digits[0][:9]
    labels = defense.predict(x, seed=0)
    for same in (x.numpy(), x.double(), (255 * x).round().byte(), x[:, 0]):
        assert torch.equal(defense.predict(same, seed=0), labels)
    assert (defense.predict(x[:0]).shape, defense(x[:0]).shape, len(defense.vote(x[:0]).labels)) == ((0,), (0, 10), 0)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(2, 28, 28, 1), r"\(N, 1, 28, 28\), not \(2, 28, 28, 1\). Put the channels first"),
        (torch.zeros(2, 1, 32, 32), r"not \(2, 1, 32, 32\)"),
        (torch.full((2, 1, 28, 28), -2.0), "range from -2"),
    ],
)
def test_bad_inputs_are_named(defense, x, message):
    with pytest.raises(sw.InputError, match=message):
        defense.predict(x)


def test_training_mode_changes_nothing(defense, test_digits):
    x = test_digits[0][:8]
    other = copy.deepcopy(defense).train()
    assert torch.equal(other(x, seed=0), defense(x, seed=0))


def test_changed_weights_take_effect(defense, test_digits):
    x, member = test_digits[0][:8], defense.members[0]
    member.predict(x)
    with torch.no_grad():
        member.model[-1].bias[3] += 100
    assert (member.predict(x) == 3).all()
    member.model[-1] = copy.deepcopy(member.model[-1])
    with torch.no_grad():
        member.model[-1].bias[5] += 200
    assert (member.predict(x) == 5).all()


def test_members_can_be_added_removed_and_replaced(defense, digit_splits, tmp_path):
    defense.remove("png_1")
    defense.add(sw.train_member("swirl", digit_splits[0], limit=300, epochs=1))
    defense.replace("jpeg_50", sw.train_member("jpeg_10", digit_splits[0], arch="lenet", limit=300, epochs=1))
    defense.save(tmp_path)
    assert [member.name for member in sw.load(tmp_path).members][-3:] == ["jpeg_10", "noise_gaussian", "swirl"]


def test_unsuitable_changes_are_refused(defense):
    with pytest.raises(sw.InputError, match="Two members are named"):
        defense.add(defense.members[0])
    with pytest.raises(sw.InputError, match="to 10 logits, but gives shape"):
        defense.add(sw.Member("identity", sw.models.create("compact", (1, 28, 28), 3)))
    backward = sw.Member("identity", defense.undefended.model)
    backward.classes = defense.classes[::-1]
    with pytest.raises(sw.InputError, match="classes in another order"):
        defense.add(backward)
    with pytest.raises(sw.InputError, match="Unknown member"):
        defense.remove("swirl")
    with pytest.raises(sw.InputError, match="at least one member"):
        defense.subset(["png_1"]).remove("png_1")
    assert len(defense.members) == 7
