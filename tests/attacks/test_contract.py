"""What every registered attack promises."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from shieldwall.attacks import ATTACKS, BoundedAttack, Victim
from shieldwall.attacks.norms import length
from shieldwall.errors import InputError

DETERMINISTIC = {"fgsm", "bim", "mim", "cw", "deepfool", "jsma"}


def assert_truthful(attack, result, model, x, wanted):
    adversarial = result.adversarial
    assert adversarial.shape == x.shape
    assert not adversarial.requires_grad
    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    assert torch.equal(result.success, wanted(model(adversarial).argmax(1)))
    torch.testing.assert_close(result.distance, length(adversarial - x, attack.measure))
    if isinstance(attack, BoundedAttack):
        assert length(adversarial.double() - x.double(), attack.norm).max() <= attack.eps * (1 + 1e-6)


def test_fools_within_its_budget_and_says_so_truly(attack, few):
    model, x, y = few
    result = attack.run(model, x, y)
    assert_truthful(attack, result, model, x, lambda labels: labels != y)
    assert result.success.all() if attack.minimal else result.success.any()
    assert (result.queries > 0).all()


def test_targets(attack, few):
    model, x, _ = few
    target = model(x).topk(2).indices[:, 1]
    if not attack.can_target:
        with pytest.raises(InputError, match="no targeted form"):
            attack(model, x, target=target)
        return
    result = attack.run(model, x, target=target)
    assert_truthful(attack, result, model, x, lambda labels: labels == target)
    assert result.success.any()


def test_is_built_from_strings_and_described(attack):
    settings = {key: str(value) for key, value in attack.model_dump(exclude_none=True).items()}
    assert ATTACKS[attack.name](**settings) == attack
    assert type(attack).__doc__.splitlines()[0].endswith(".")
    with pytest.raises(InputError, match="iterations: no such setting"):
        type(attack)(**settings, iterations=3)


def test_repeats_itself_and_leaves_the_world_alone(attack, few):
    model, x, y = few
    array = x.numpy().copy()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = attack(model, array, y.tolist())
    assert np.array_equal(array, x.numpy())
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    assert np.array_equal(states[2], np.random.get_state()[1])  # noqa: NPY002
    with torch.inference_mode():
        assert torch.equal(first, attack(model, x.clone(), y.clone()))


def test_a_model_left_in_training_mode(attack, few):
    model, x, y = few
    careless = copy.deepcopy(model).train()
    careless[0].eval().bias.requires_grad_(False)
    assert torch.equal(attack(careless, x, y), attack(model, x, y))
    torch.testing.assert_close(careless.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert [part.training for part in careless] == [False] + [True] * 6
    assert [weight.requires_grad for weight in careless.parameters()] == [True, False] + [True] * 4
    assert all(weight.grad is None for weight in careless.parameters())


def test_modes_are_restored_after_an_exception(attack, few):
    def fail_on_the_batch(_, inputs):
        if len(inputs[0]) > 2:
            raise KeyboardInterrupt

    model = copy.deepcopy(few.model).train()
    model.register_forward_pre_hook(fail_on_the_batch)
    with pytest.raises(KeyboardInterrupt):
        attack(model, few.x, few.y)
    assert all(part.training for part in model.modules())


@pytest.mark.parametrize("name", sorted(DETERMINISTIC))
def test_together_or_one_at_a_time(name, few):
    model, x, y = few
    attack = ATTACKS[name](**{"eps": 0.1} if issubclass(ATTACKS[name], BoundedAttack) else {})
    together = attack.run(model, x, y)
    alone = [attack.run(model, x[[i]], y[[i]]) for i in range(len(x))]
    assert together.success.tolist() == [each.success.item() for each in alone]
    torch.testing.assert_close(together.adversarial, torch.cat([each.adversarial for each in alone]))


def test_no_call_exceeds_the_batch_size(attack, few):
    model, x, y = few
    sizes, finished = [], []
    victim = Victim(lambda x: sizes.append(len(x)) or model(x), batch_size=3)
    result = attack.run(victim, x[:4], y[:4], progress=finished.append)
    assert (min(sizes), max(sizes), finished) == (1, 3, [3, 1])
    assert_truthful(attack, result, model, x[:4], lambda labels: labels != y[:4])
    if attack.name not in ("cw", "deepfool"):  # these take several gradients from one call
        assert sum(sizes) == result.queries.sum() + result.gradients.sum()


def test_an_empty_batch(attack, few):
    result = attack.run(few.model, few.x[:0], few.y[:0])
    assert result.adversarial.shape == (0, 1, 14, 14)
    assert result.success.shape == (0,)


def test_a_batch_that_is_already_wrong(attack, few):
    result = attack.run(few.model, few.x, (few.y + 1) % 10)
    assert result.success.all()
    if attack.minimal or attack.stop_early:
        assert torch.equal(result.adversarial, few.x)


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("shape", [(29,), (3, 5, 7)])
def test_few_classes_and_odd_shapes(attack, outputs, shape):
    torch.manual_seed(0)
    x = torch.rand(1 if len(shape) == 1 else 4, *shape)
    model = nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), outputs))
    with torch.no_grad():
        model[1].bias -= model(x).mean(0) - 0.01 * torch.arange(1, outputs + 1)
    if attack.needs_images and x.ndim != 4:
        with pytest.raises(InputError, match="needs images"):
            attack(model, x)
        return
    result = attack.run(model, x)
    before, after = (nn.functional.pad(model(z), (int(outputs == 1), 0)).argmax(1) for z in (x, result.adversarial))
    assert torch.equal(result.success, before != after)
    assert result.success.any()


def test_eight_bit_results_are_judged_as_saved(attack, few):
    model, x, y = few
    result = attack.run(model, x, y, eight_bit=True)
    saved = (result.adversarial * 255).round().byte()
    assert torch.equal(saved / 255, result.adversarial)
    assert_truthful(attack, result, model, x, lambda labels: labels != y)
    assert result.success.sum() >= attack.run(model, x, y).success.sum() - 2


def test_a_nan_gradient_harms_no_other_sample(attack, few):
    model, x, y = few
    x = x.clamp(0.3, 0.9)
    rooted = Victim(lambda x: model((x - 0.3).div(0.6).abs().sqrt().square()))
    x[1:] += 0.001
    result = attack.run(rooted, x, y)
    assert result.adversarial.isfinite().all()
    assert result.success[1:].any()
    if attack.name in DETERMINISTIC:
        assert result.nan_gradient[0]
        torch.testing.assert_close(result.success[1:], attack.run(rooted, x[1:], y[1:]).success)


def test_a_constant_model_is_reported_as_unbeaten(attack, few):
    result = attack.run(lambda x: torch.eye(3)[0].expand(len(x), 3), few.x, [0] * 8)
    assert not result.success.any()
    assert torch.equal(result.zero_gradient, result.gradients > 0)
    assert result.adversarial.isfinite().all()


def test_a_random_model_leaves_the_global_generator_alone(attack, few):
    state = torch.get_rng_state()
    first, second = (attack(lambda x: few.model(x + 0.05 * torch.randn_like(x)), few.x[:2]) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())
