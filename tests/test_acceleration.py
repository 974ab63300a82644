"""Every twin is compared with the model it came from, run in float64."""

import copy
import gc
import logging
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from shieldwall.acceleration import accelerate
from shieldwall.acceleration.chain import Chain
from shieldwall.acceleration.fusion import fuse
from shieldwall.acceleration.reuse import twin_of
from shieldwall.acceleration.threads import openmp, share_out

needs_kernels = pytest.mark.skipif(
    openmp() is None or "AVX" not in torch.backends.cpu.get_cpu_capability(), reason="kernels are for x86"
)


def block(inputs, outputs, size=3, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, **options), nn.BatchNorm2d(outputs), nn.ReLU(True))


def member():
    return nn.Sequential(
        *(block(3, 16, padding=1), nn.MaxPool2d(2), block(16, 32, padding=1), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 100), nn.BatchNorm1d(100), nn.ReLU(), nn.Dropout(), nn.Linear(100, 10)),
    )


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Conv2d(3, 10, 5), nn.Conv2d(10, 20, 3), nn.Linear(80, 10)

    def forward(self, x):
        x = functional.relu(functional.max_pool2d(self.first((x - 0.5) / 0.25), 2))
        x = functional.max_pool2d(self.second(x).relu(), 2)
        x = functional.dropout(x.view(x.size(0), -1), training=self.training)
        return self.last(x).log_softmax(1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.shared, self.down = (block(3, 16, padding=1), block(16, 16, padding=1), block(16, 32, stride=2))
        self.last = nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(x)
        out = self.shared(self.shared(x))
        out = out + x
        return self.last(torch.flatten(functional.adaptive_avg_pool2d(self.down(out), 1), 1))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = member()

    def forward(self, x):
        return self.body(x if x.ndim == 4 else x[None])


def built(make):
    """With batch norms that do something, some of whose scales are negative."""
    torch.manual_seed(0)
    model = make()
    for part in model.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.weight.data.normal_(), part.bias.data.normal_(0, 0.2)
            part.running_mean.normal_(0, 0.2), part.running_var.uniform_(0.5, 2)
    return model


def respond(model, x):
    x = x.clone().requires_grad_()
    scores = model(x)
    mixture = torch.arange(scores[0].numel()).sin().view(scores.shape[1:])
    return scores.detach(), torch.autograd.grad((scores * mixture).sum(), x)[0]


def assert_twins(model, twin, x):
    scores, gradient = respond(copy.deepcopy(model).double().eval(), x.double())
    twin_scores, twin_gradient = respond(twin, x)
    torch.testing.assert_close(twin_scores.double(), scores, rtol=0, atol=2e-5 * scores.abs().max())
    errors = (twin_gradient - gradient).flatten(1).norm(dim=1) / gradient.norm().clamp_min(1e-9)
    assert errors.quantile(0.7, interpolation="lower") < 2e-5  # rounding may tip a ReLU in a few
    with torch.inference_mode():
        torch.testing.assert_close(twin(x), twin_scores)


@needs_kernels
@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(
    channels=st.sampled_from([1, 3, 5, 16, 32]),
    filters=st.sampled_from([1, 6, 16, 20, 48]),
    size=st.sampled_from([1, 2, 3, 3, 3, 5]),
    stride=st.sampled_from([1, 1, 2, 3]),
    padding=st.integers(0, 3),
    sides=st.tuples(st.integers(8, 17), st.integers(8, 17)),
    after=st.lists(st.sampled_from([nn.ReLU(), nn.MaxPool2d(2)]), unique=True),
    samples=st.integers(2, 9),
)
def test_convolutions_of_any_shape(channels, filters, size, stride, padding, sides, after, samples):
    model = built(lambda: nn.Sequential(nn.Conv2d(channels, filters, size, stride, padding), *after))
    assert_twins(model, fuse(list(model), kernels=True), torch.randn(samples, channels, *sides))


@needs_kernels
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    inputs=st.sampled_from([1, 29, 96, 97, 700]),
    outputs=st.sampled_from([1, 10, 64, 65, 600]),
    samples=st.sampled_from([1, 7, 17, 130]),
    density=st.sampled_from([0.2, 1.0]),
    relu=st.booleans(),
)
def test_linear_layers_of_any_shape(inputs, outputs, samples, density, relu):
    model = built(lambda: nn.Sequential(nn.Linear(inputs, outputs), *[nn.ReLU()] * relu))
    x = torch.randn(samples, inputs) * (torch.rand(samples, inputs) < density)
    assert_twins(model, fuse(list(model), kernels=True), x)


@needs_kernels
@pytest.mark.parametrize("make", [member, Functional, Residual, Branching])
def test_models_run_on_the_kernels_however_they_are_written(make):
    model, x = built(make), torch.rand(40, 3, 16, 16)
    twin = accelerate(model, x)
    assert any(isinstance(part, Chain) for part in twin.modules())
    assert_twins(model, twin, x)


@pytest.mark.parametrize("make", [member, Functional, Residual, Branching])
def test_models_are_fused_where_the_kernels_do_not_apply(make):
    model, x = built(make).double(), torch.rand(4, 3, 16, 16).double()
    twin = accelerate(model, x)
    assert not any(isinstance(part, Chain | nn.BatchNorm2d) for part in twin.modules())
    assert_twins(model, twin, x)


@pytest.mark.parametrize("make", [member, Residual])
def test_the_twin_is_frozen_and_apart_from_the_model(make):
    model, x = built(make), torch.rand(4, 3, 16, 16)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    twin = accelerate(model, x)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert all(part.training for part in model.modules())
    assert all(weight.requires_grad for weight in model.parameters())
    scores = twin(x)
    assert not scores.requires_grad
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert torch.equal(twin(x), scores)


@needs_kernels
@pytest.mark.parametrize("kept", [0, 0.1])
def test_pruned_convolutions(kept):
    model = built(lambda: nn.Sequential(nn.Conv2d(3, 20, 3, 2), nn.ReLU()))
    model[0].weight.data *= torch.rand(20, 3, 3, 3) < kept
    assert_twins(model, fuse(list(model), kernels=True), torch.randn(3, 3, 9, 9))


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.ceiling, self.options = member(), 100.0, {"temperature": 1}

    def forward(self, x):
        return self.body(x).clamp_max(self.ceiling) / self.options["temperature"]


CHANGES = {
    "a weight, too little for the scores to show": lambda model: model.body[-1].weight.data[0, :1].add_(1e-7),
    "a buffer": lambda model: model.body[6].running_var.data[:1].add_(1e-6),
    "a setting that the example does not meet": lambda model: setattr(model, "ceiling", 99.0),
    "a setting that is tucked away": lambda model: model.options.update(temperature=2),
    "a layer": lambda model: model.body.append(nn.Hardtanh(-99, 99)),
    "a hook": lambda model: model.body.register_forward_hook(lambda *_: None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_twin_is_reused_until_its_model_changes(change):
    model, x = built(Tempered).eval().requires_grad_(False), torch.rand(2, 3, 16, 16)
    twin = twin_of(model, x, model(x))
    assert twin_of(model, 1 - x, model(1 - x)) is twin
    CHANGES[change](model)
    assert twin_of(model, x, model(x)) is not twin


def test_a_kept_twin_goes_with_its_model():
    model, x = built(member).eval().requires_grad_(False), torch.rand(2, 3, 16, 16)
    twin = weakref.ref(twin_of(model, x, model(x)))
    assert twin() is not None
    del model
    gc.collect()
    assert twin() is None


def test_hooks_keep_working():
    model, x = built(member), torch.rand(4, 3, 16, 16)
    model[0][0].register_forward_hook(lambda _, __, out: 2 * out)
    assert_twins(model, accelerate(model, x), x)


def test_a_rewrite_that_fails_its_check_is_logged_and_set_aside(caplog):
    model = built(lambda: nn.Sequential(nn.Linear(64, 64), nn.Flatten(), nn.Linear(192, 5)))
    x = torch.rand(4, 3, 64)
    with caplog.at_level(logging.INFO, "shieldwall.acceleration"):
        assert_twins(model, accelerate(model, x), x)
    assert "set aside" in caplog.text or openmp() is None


@pytest.mark.parametrize("shape", [(2, 1, 16, 16), (2, 3, 20, 20), (2, 3, 1, 1), (2, 48)])
def test_wrong_shapes_raise_before_any_kernel_runs(shape):
    twin = accelerate(built(member), torch.rand(2, 3, 16, 16))
    with pytest.raises(RuntimeError):
        twin(torch.rand(shape))


def test_empty_batches_and_nan():
    x = torch.rand(3, 3, 16, 16)
    twin = accelerate(built(member), x)
    assert twin(x[:0]).shape == (0, 10)
    x[0] = torch.nan
    assert twin(x).isnan().any(1).tolist() == [True, False, False]


def test_built_in_inference_mode_and_called_from_many_threads():
    model, x = built(member), torch.rand(64, 3, 16, 16)
    with torch.inference_mode():
        twin = accelerate(model, x.clone())
    expected = respond(twin, x)
    with ThreadPoolExecutor(4) as pool:
        for outcome in pool.map(lambda _: respond(twin, x), range(12)):
            torch.testing.assert_close(outcome, expected)


def test_an_error_on_a_worker_thread_reaches_the_caller():
    def fail_at_the_end(first, last):
        if last == 8:
            raise KeyError(first)

    with pytest.raises(KeyError):
        share_out(fail_at_the_end, 8, 10**12)


def test_importing_does_not_load_numba():
    code = "import sys, shieldwall.acceleration, shieldwall.attacks; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.fixture(autouse=True)
def two_threads():
    """The kernels share their work out, which one thread would leave untested."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)
