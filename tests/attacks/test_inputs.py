"""Users' inputs, models and mistakes. The handling is shared, so one attack stands for all."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn

from shieldwall.attacks import BIM, JSMA, PGD, Square
from shieldwall.errors import InputError

ATTACK = BIM(eps=0.1, steps=10)


@pytest.mark.parametrize(("scale", "shift", "words"), [(4, -2, "from -2 to 2"), (255, 0, "from 0 to 255")])
def test_inputs_out_of_range(few, scale, shift, words):
    with pytest.raises(InputError, match=words):
        ATTACK(few.model, few.x / few.x.max() * scale + shift, few.y)


def test_rounding_errors_and_uint8_are_accepted(few):
    model, x, y = few
    expected = ATTACK(model, x, y)
    assert torch.equal(ATTACK(model, (x * 255).round().byte(), y), expected)
    torch.testing.assert_close(ATTACK(model, x - 3e-8 * (x == 0), y), expected)


def test_channels_last_inputs_name_both_shapes(few):
    with pytest.raises(InputError, match=r"\(14, 14, 1\).*\(1, 14, 14\)"):
        ATTACK(few.model, few.x.permute(0, 2, 3, 1), few.y)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": [10] * 8}, "Class 10 is out of range"),
        ({"y": [1, 2]}, "Expected 8 labels"),
        ({"target": [11] * 8}, "Class 11 is out of range"),
        ({"start": torch.zeros(8, 3)}, "start must have the inputs' shape"),
    ],
)
def test_wrong_labels_and_starts(few, arguments, words):
    with pytest.raises(InputError, match=words):
        ATTACK.run(few.model, few.x, **arguments)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("weights.pt", "not a str"),
        (lambda x: {"logits": x}, "returned a dict"),
        (lambda x: x, "one row of scores a sample"),
        (lambda x: x.flatten(1).argmax(1), "scores, not labels"),
        (lambda x: x.flatten(1) / 0, "NaN"),
    ],
)
def test_things_that_are_not_classifiers(few, model, words):
    with pytest.raises(InputError, match=words):
        ATTACK(model, few.x, few.y)


def test_one_image_without_a_batch_is_named(few):
    with pytest.raises(InputError, match=r"pass x\[None\]"):
        ATTACK(few.model, few.x[0])


def test_settings_are_checked():
    assert PGD(eps="8/255").eps == 8 / 255
    with pytest.raises(InputError, match=r"eps.*norm.*steps"):
        PGD(eps=-1, norm="l1", steps=0)
    with pytest.raises(InputError, match="must not be 0"):
        JSMA(theta=0)


@pytest.mark.parametrize("target", [3, np.int64(3), torch.tensor(3)])
def test_one_target_serves_the_whole_batch(few, target):
    assert torch.equal(ATTACK(few.model, few.x, target=target), ATTACK(few.model, few.x, target=[3] * 8))


def test_labels_default_to_the_models_answers(few):
    assert torch.equal(ATTACK(few.model, few.x), ATTACK(few.model, few.x, few.y))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_models_of_other_precisions(few, dtype):
    model = copy.deepcopy(few.model).to(dtype)
    result = PGD(eps=0.3).run(model, few.x.double(), few.y)
    assert result.adversarial.dtype == torch.float64
    assert (model(result.adversarial.to(dtype)).argmax(1) != few.y).all()


def test_a_model_that_works_in_place_or_cannot_be_copied(few):
    class Careless(nn.Module):
        def __init__(self, lock):
            super().__init__()
            self.inner, self.lock = few.model, lock

        def forward(self, x):
            return self.inner(x.mul_(2).div(2))

    for lock in (None, threading.Lock()):
        result = PGD(eps=0.3).run(Careless(lock), few.x, few.y)
        assert result.success.all()
        assert result.distance.max() <= 0.3


def test_a_model_outside_torch_can_be_queried(few):
    def remote(x):
        return few.model(torch.from_numpy(x.numpy().copy()))

    assert Square(eps=0.3, steps=200).run(remote, few.x, few.y).success.any()
    with pytest.warns(UserWarning, match="gradient was zero for 8 of 8"):
        ATTACK(remote, few.x, few.y)
