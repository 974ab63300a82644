from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import shieldwall as sw
from shieldwall.transforms import ATHENA_22, ATHENA_72
from tests import reference_transforms as reference

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = {name: reference.ATHENA_72[name] for name in ATHENA_72}
CASES |= {text: reference.ATHENA_22[text.partition("(")[0]] for text in ATHENA_22 if "(" in text}
NOISES = [name for name in CASES if name.startswith("noise")]
K_MEANS = [name for name in CASES if name.startswith("quantize")]


@pytest.fixture(scope="module", params=["digits", "noisy digits", "color", "wide color", "odd gray", "large"])
def images(request, test_digits, photos):
    digits = test_digits[0][:6]
    noise = torch.rand(digits.shape, generator=torch.Generator().manual_seed(0))
    return {
        "digits": digits,
        "noisy digits": (digits + 0.3 * (2 * noise - 1)).clamp(0, 1)[:3],
        "color": photos[..., :32, :32],
        "wide color": photos[:2, :, :19, :30],
        "odd gray": photos[:2, :1, :33, :21],
        "large": photos[:1, :1, :70, :67],
    }[request.param]


def expected(function, x):
    return torch.from_numpy(reference.apply(function, x.permute(0, 2, 3, 1).contiguous().numpy())).permute(0, 3, 1, 2)


def test_pools_have_the_reference_names():
    assert list(ATHENA_72) == list(reference.ATHENA_72)
    assert sorted(sw.transforms.get(text).name for text in ATHENA_22) == sorted(reference.ATHENA_22)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOISES + K_MEANS])
def test_deterministic_ones_match(name, images):
    errors = (sw.transforms.get(name)(images) - expected(CASES[name], images)).abs().mean((1, 2, 3))
    assert errors.max() < 1 / 255


@pytest.mark.parametrize("name", K_MEANS)
def test_k_means_is_as_good(name, images):
    ours, theirs = sw.transforms.get(name)(images), expected(CASES[name], images)
    assert (ours - images).square().sum() <= 1.05 * (theirs - images).square().sum()
    assert all(image.flatten(1).unique(dim=1).shape[1] <= int(name[-1]) for image in ours)


@pytest.mark.parametrize("name", NOISES)
def test_noises_match_in_distribution(name, photos):
    x = photos[:1, :, :16, :16].expand(100, -1, -1, -1)
    ours = sw.transforms.get(name)(x, seed=0) - x
    theirs = expected(partial(CASES[name], rng=np.random.default_rng(0)), x) - x
    assert stats.ks_2samp(ours.flatten(), theirs.flatten()).statistic < 0.01
    assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.05)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("rotate(degrees=-33)", partial(reference.rotate, degrees=-33)),
        ("filter_gaussian(sigma=2.5)", reference.per_channel(partial(ndimage.gaussian_filter, sigma=2.5))),
        ("filter_rank(rank=2)", reference.per_channel(partial(ndimage.rank_filter, rank=2, size=3))),
        ("filter_median(size=5)", reference.per_channel(partial(ndimage.median_filter, size=5, mode="nearest"))),
        ("cartoon_mean_1(passes=1, block=7)", lambda image: reference.cartoon(image, reference.MEAN, 0, 1, 7, 9)),
        (
            "feature_std_norm(mean=[0.507, 0.487, 0.441], std=[0.267, 0.256, 0.276])",
            reference.ATHENA_22["feature_std_norm"],
        ),
        ("shift_up+filter_sobel", lambda image: CASES["filter_sobel"](CASES["shift_up"](image))),
    ],
)
def test_parameters_and_compositions(text, function, photos):
    assert (sw.transforms.get(text)(photos) - expected(function, photos)).abs().mean() < 0.2 / 255
