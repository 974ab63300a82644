"""What every registered transformation promises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import shieldwall as sw
from shieldwall.transforms import TRANSFORMS
from shieldwall.transforms.definition import straight_through
from shieldwall.transforms.separable import blur

NAMES = list(TRANSFORMS)
SURROGATES = [name for name in NAMES if TRANSFORMS[name].surrogate not in (None, straight_through)]
SATURATING = ["threshold", "feature_std_norm", "sample_std_norm"]


@pytest.fixture(params=NAMES)
def transform(request):
    return sw.transforms.get(request.param)


@pytest.fixture(scope="module")
def x(photos):
    return photos[..., :20, :27].contiguous()


def gradient(transform, x, weights):
    x = x.clone().requires_grad_()
    return torch.autograd.grad((transform(x, seed=0) * weights).sum(), x)[0]


def test_leaves_its_input_and_global_randomness_alone(transform, x):
    before, state, numpy_state = x.clone(), torch.get_rng_state(), repr(np.random.get_state())  # noqa: NPY002
    transform(x).zero_()
    assert torch.equal(x, before)
    assert torch.equal(state, torch.get_rng_state())
    assert numpy_state == repr(np.random.get_state())  # noqa: NPY002


def test_is_repeatable_and_independent_of_its_batch(transform, x):
    together = transform(x, seed=1)
    torch.testing.assert_close(together, transform(x, seed=1))
    if transform.random:
        assert not torch.equal(together, transform(x, seed=2))
        assert not torch.equal(transform(x), transform(x))
    else:
        torch.testing.assert_close(together, torch.cat([transform(one) for one in x.split(1)]))
        torch.testing.assert_close(together, transform(x.contiguous(memory_format=torch.channels_last)))


@pytest.mark.parametrize("shape", [(0, 1, 8, 8), (2, 1, 1, 1), (1, 3, 2, 5), (2, 1, 9, 1), (1, 3, 9, 9)])
@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_flat_and_tiny_images_give_finite_values_and_gradients(transform, shape, level):
    flat = torch.full(shape, float(level))
    result = transform(flat, seed=0)
    assert (result.shape, result.dtype) == (flat.shape, torch.float32)
    assert ((result >= 0) & (result <= 1)).all()
    assert gradient(transform, flat, 1).isfinite().all()


def test_forward_is_exact_when_a_gradient_is_wanted(transform, x):
    with torch.inference_mode():
        plain = transform(x, seed=0)
    torch.testing.assert_close(transform(x.clone().requires_grad_(), seed=0), plain)


@pytest.mark.parametrize("name", [name for name in NAMES if TRANSFORMS[name].surrogate is None])
def test_true_gradients_match_finite_differences(name):
    transform, rng = sw.transforms.get(name), torch.Generator().manual_seed(0)
    x = 0.2 + 0.6 * blur(torch.rand(2, 1, 16, 18, generator=rng), 0.6)
    weights = torch.randn(x.shape, generator=rng)
    slope = gradient(transform, x, weights)
    # `segment_gradient` rounds to 8 bits first, and the wavelet's threshold is held fixed.
    size, tolerance = {"segment_gradient": (4e-3, 0.3), "denoise_wavelet": (1e-3, 0.3)}.get(name, (2e-4, 0.05))
    step = size * slope.sign()
    change = ((transform(x + step, seed=0) - transform(x - step, seed=0)) * weights).sum() / 2
    assert change > 0
    assert change.item() == pytest.approx((slope * step).sum().item(), rel=tolerance)


@pytest.mark.parametrize("name", SATURATING)
def test_clipped_values_that_an_attacker_can_move_have_a_gradient(name, test_digits):
    x = test_digits[0][:2]
    weights = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    slopes = gradient(sw.transforms.get(name), x, weights)
    assert (slopes.sign() == weights.sign())[x == 0].float().mean() > 0.8


@pytest.mark.parametrize("name", [name for name in SURROGATES if name not in SATURATING])
def test_surrogates_steer_better_than_the_identity(name, photos):
    transform, x, eps = sw.transforms.get(name), photos[..., ::2, ::2], 8 / 255
    weights = blur(torch.randn(x.shape, generator=torch.Generator().manual_seed(0)), 0.7)

    def gain(direction):
        point = x
        for _ in range(8):
            point = (point + eps / 4 * direction(point).sign()).clamp(x - eps, x + eps).clamp(0, 1)
        return ((transform(point) - transform(x)) * weights).sum()

    assert gain(lambda point: gradient(transform, point, weights)) > max(0, gain(lambda _: weights))


@pytest.mark.parametrize("name", ["iradon", "iradon_sart"])
def test_large_tomography_has_the_true_gradient(name, photos):
    transform, x = sw.transforms.get(name), 0.45 + 0.1 * photos[:1, :1, :66, :70]
    weights, step = photos[1:, :1, :66, :70] - 0.5
    change = ((transform(x + 0.02 * step) - transform(x)) * weights).sum()
    assert change.item() == pytest.approx((gradient(transform, x, weights) * 0.02 * step).sum().item(), rel=0.02)


def test_white_pixels_keep_their_gradient():
    assert gradient(sw.transforms.get("filter_gaussian"), torch.ones(1, 1, 12, 12), 1).min() > 0.9


def test_concurrent_calls_agree(photos):
    transform = sw.transforms.get("denoise_nl_means+cartoon_mean_1+quantize_4")
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(result, transform(photos)) for result in pool.map(transform, [photos] * 4))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_gives_the_same(transform, x):
    result = transform(x.cuda(), seed=0)
    assert result.is_cuda
    assert transform.random or (result.cpu() - transform(x)).abs().mean() < 1 / 255
    assert gradient(transform, x.cuda(), 1).isfinite().all()
