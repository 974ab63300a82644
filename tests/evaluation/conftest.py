import pytest
import torch
from torch import nn

import shieldwall as sw


@pytest.fixture(scope="session")
def network(stored):
    return sw.load(stored, "cpu").undefended.model


@pytest.fixture(scope="session")
def digits(test_digits):
    return test_digits[0][::8], test_digits[1][::8]


@pytest.fixture(scope="session")
def linear():
    """A model, samples that it gets right, and each sample's exact robustness at a given budget."""
    rng = torch.Generator().manual_seed(0)
    model = nn.Linear(29, 5).requires_grad_(False)
    model.weight.copy_(torch.randn(5, 29, generator=rng))
    model.bias.copy_(-model.weight.sum(1) / 2)
    x = 0.2 + 0.6 * torch.rand(80, 29, generator=rng)
    y = model(x).argmax(1)

    def robust(eps, norm):
        leads = model(x).gather(1, y[:, None]) - model(x)
        slopes = (model.weight[y, None] - model.weight).norm(1 if norm == "linf" else 2, dim=2)
        return (leads >= eps * slopes).all(1)

    return model, x, y, robust
