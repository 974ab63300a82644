import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shieldwall as sw
from shieldwall.transforms import TRANSFORMS, compose, get, register
from shieldwall.transforms.selection import select


@pytest.fixture(autouse=True)
def registering_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(TRANSFORMS, "_entries", dict(TRANSFORMS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filter_medain", "Did you mean filter_median"),
        ("swirl(strenght=2)", "strenght: no such setting. Its parameters: strength, radius"),
        ("jpeg_80(quality=0)", "quality: Input should be greater"),
        ("cartoon_mean_1(block=4)", "must be odd"),
        ("swirl(", "Cannot read"),
        ("__import__('os').getcwd()", "Cannot read"),
        ("identity+" * 300, "at most 2000 characters"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(sw.InputError, match=message):
        get(text)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.full((1, 1, 8, 8), 255.0), "range from 255 to 255"),
        (torch.full((1, 1, 8, 8), torch.nan), "range from nan"),
        (torch.zeros(1, 8, 8, 3), r"1 or 3 channels; got shape \(1, 8, 8, 3\)"),
        (torch.zeros(8, 8), "N x C x H x W"),
    ],
)
def test_bad_inputs_are_named(x, message):
    with pytest.raises(sw.InputError, match=message):
        get("jpeg_80")(x)


def test_bytes_are_scaled_and_rounding_errors_accepted():
    pixels = np.arange(64, dtype=np.uint8).reshape(1, 1, 8, 8)[..., ::-1]
    torch.testing.assert_close(get("identity")(pixels), get("identity")(pixels / 255 - 3e-8))


def test_compositions_run_in_order_and_print_as_they_parse(photos):
    both = compose("shift_left", get("rotate", degrees=90))
    assert torch.equal(both(photos), get("rotate_90")(get("shift_left")(photos)))
    assert repr(both) == "shift_left+rotate(degrees=90.0)"
    assert get(repr(both)).computation == both.computation


def test_repeated_noise_is_drawn_twice():
    gray = torch.full((8, 1, 32, 32), 0.5)
    assert get("noise_gaussian+noise_gaussian")(gray, seed=0).std().item() == pytest.approx(0.1 * 2**0.5, rel=0.05)


def test_alike_transformations_share_a_computation():
    assert len({get(name).computation for name in sw.transforms.ATHENA_72}) == 72 - 4


def test_statistics_are_fitted_once_on_what_reaches_the_step(photos):
    fitted = get("filter_sobel+feature_std_norm").fitted(lambda: photos.split(2))
    edges = get("filter_sobel")(photos)
    assert fitted.steps[1].parameters["mean"] == pytest.approx(edges.mean((0, 2, 3)).tolist(), abs=1e-5)
    assert fitted.steps[1].parameters["std"] == pytest.approx(edges.std((0, 2, 3)).tolist(), abs=1e-4)
    assert get("feature_std_norm(mean=0.2)").fitted(lambda: [photos]).steps[0].parameters["mean"] == 0.2


def test_a_users_function_is_usable_by_name(photos):
    @register(surrogate=lambda x, levels: 2 * x)
    def posterize_in_place(x, levels: int = 4):
        return x.mul_(levels).floor_().div_(levels)

    x = photos.clone().requires_grad_()
    result = get("posterize_in_place(levels=2)")(x)
    assert set(result.unique().tolist()) <= {0, 0.5, 1}
    assert torch.equal(x, photos)
    assert (torch.autograd.grad(result.sum(), x)[0] == 2).all()
    with pytest.raises(sw.InputError, match="is taken"):
        register(posterize_in_place)


def test_a_users_function_may_return_a_mask_but_not_an_array(photos):
    register(name="bright_mask")(lambda x: x > 0.5)
    register(name="undeclared_numpy")(lambda x: x.numpy())
    torch.testing.assert_close(get("bright_mask")(photos), get("threshold")(photos))
    with pytest.raises(sw.InputError, match=r"undeclared_numpy must return a tensor, not ndarray.*on_host=True"):
        get("undeclared_numpy")(photos)


def test_a_users_numpy_function_may_be_random():
    @register(on_host=True)
    def shuffle_signal(x, seed):
        return np.random.default_rng(seed).permuted(x, axis=1)

    x, transform = torch.linspace(0, 1, 20).view(1, 20), get("shuffle_signal")
    assert torch.equal(transform(x, seed=3), transform(x, seed=3))
    assert not torch.equal(transform(x, seed=3), x)
    assert torch.equal(transform(x).sort().values, x)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.data())
def test_selection_networks_sort(values, data):
    rank = data.draw(st.integers(0, len(values) - 1))
    footprint = tuple((0, column) for column in range(len(values)))
    assert select(torch.tensor([values]), footprint, rank).item() == sorted(values)[rank]
