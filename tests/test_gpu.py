import json
from dataclasses import replace

import pytest
import torch
from torch import nn

import shieldwall as sw
from shieldwall.acceleration.replay import Replay
from shieldwall.attacks import ATTACKS, BoundedAttack, Victim
from shieldwall.attacks.norms import length
from shieldwall.building import PRESETS
from shieldwall.defense import PAPER_STRATEGIES
from shieldwall.tensors import as_inputs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA = torch.device("cuda", 0)
SMALL = {"wide_resnet": "wide_resnet(depth=10, width=2, dropout=0.1)", "shake_shake": "shake_shake(depth=8, width=16)"}
SHORT = {"square": {"steps": 300}, "hopskipjump": {"queries": 300}, "onepixel": {"pixels": 30, "steps": 5}}
POOL = ["shift_left", "filter_median", "jpeg_50", "noise_gaussian", "noise_salt", "noise_poisson", "filter_gaussian"]


@pytest.fixture(scope="module")
def built(tmp_path_factory, digit_splits):
    folder = tmp_path_factory.mktemp("gpu") / "digits"
    sw.build(digit_splits[0], transforms=POOL, epochs=3, output=folder, device="cuda", progress=False)
    return folder


@pytest.fixture(scope="module")
def model(digit_splits):
    return sw.train_member("identity", digit_splits[0], arch="lenet", epochs=3, device="cuda", progress=False).model


def colored(digits):
    return replace(digits, samples=digits.samples.expand(-1, 3, -1, -1).contiguous())


def test_a_replay_follows_its_inputs_and_state():
    total = torch.zeros(3, device=CUDA)
    replay = Replay(lambda x, sign: total.add_(sign * x.sum()) * 2, CUDA)
    calls = [(size, sign) for size in (1, 2) for sign in (1, -2)] * 4
    outputs = [replay(torch.full((size,), float(i), device=CUDA), sign) for i, (size, sign) in enumerate(calls)]
    expected = torch.tensor([2.0 * i * size * sign for i, (size, sign) in enumerate(calls)]).cumsum(0)
    assert torch.equal(torch.stack(outputs)[:, 0].cpu(), expected)


def test_transformations_and_their_gradients_match_the_cpus(photos):
    pixels = (255 * photos[..., :32, :32]).byte()
    assert torch.equal(as_inputs(pixels), as_inputs(pixels.cuda()).cpu())
    for name in sw.transforms.TRANSFORMS:
        if "?" in sw.transforms.TRANSFORMS[name].shown_parameters.values():
            continue
        here, there = as_inputs(pixels).requires_grad_(), as_inputs(pixels.cuda()).requires_grad_()
        results = [sw.transforms.get(name)(x, seed=3) for x in (here, there)]
        assert results[1].is_cuda
        assert (results[0] - results[1].cpu()).abs().max() < 1e-4, name
        sum(each.square().sum().cpu() for each in results).backward()
        assert (here.grad - there.grad.cpu()).norm() <= 0.05 * here.grad.norm(), name


@pytest.mark.parametrize("origin", ["stored", "built"])
def test_both_devices_give_the_same_answers(origin, request, digit_splits):
    here, there = (sw.load(request.getfixturevalue(origin), device) for device in ("cpu", "cuda"))
    x = (digit_splits[1].samples / 255).lerp(digit_splits[1].samples.flip(0) / 255, 0.45)  # close calls
    for strategy in PAPER_STRATEGIES:
        assert torch.equal(here.predict(x, strategy, seed=1), there.predict(x, strategy, seed=1))
    assert torch.equal(here.flag(x, seed=1), there.flag(x, seed=1))
    assert torch.equal(here.undefended.predict(x), there.undefended.predict(x))
    assert there.predict(x.cuda()).is_cuda
    assert torch.allclose(here.member_logits(x, seed=1), there.member_logits(x, seed=1), atol=2e-4)


def test_answers_ignore_the_callers_precision_and_leave_it_alone(built, test_digits):
    defense = sw.load(built, "cuda")
    exact = defense.member_logits(test_digits[0], seed=0)
    torch.set_float32_matmul_precision("high")
    try:
        assert torch.equal(defense.member_logits(test_digits[0], seed=0), exact)
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("high", True)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("arch", ["compact", "lenet", "mlp", "svm", "swift", "sturdy", *SMALL.values()])
def test_each_architecture_learns_and_a_seed_repeats_it(arch, digit_splits):
    state = torch.cuda.get_rng_state()
    settings = {"arch": arch, "epochs": 8, "device": "cuda", "progress": False}
    first, second = (sw.train_member("identity", digit_splits[0], **settings) for _ in range(2))
    assert first.validation_accuracy > 0.85
    assert sw.models.weights_bytes(first.model) == sw.models.weights_bytes(second.model)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_replayed_training_equals_plain_training(optimizer, test_digits):
    x, y = (each.cuda() for each in test_digits)
    models = [sw.models.create("compact", (1, 28, 28), 10) for _ in range(2)]
    training = sw.models.Training(epochs=3, batch_size=64, optimizer=optimizer, precision="float32")
    for model, static in zip(models, (True, False), strict=True):
        sw.models.fit(model, lambda _: x, y, training, seed=0, static=static)
    assert torch.allclose(models[0](x), models[1](x), atol=1e-3)


@pytest.mark.parametrize("preset", list(PRESETS))
def test_each_preset_builds(preset, digit_splits):
    data = digit_splits[0].limited(1200)
    data = data if "72" in preset else colored(data)
    arch = SMALL.get(PRESETS[preset].defaults.get("arch"))
    defense = sw.build(data, preset=preset, arch=arch, epochs=4, batch_size=64, device="cuda", progress=False)
    assert (defense.predict(data.samples[:200]) == data.labels[:200]).float().mean() > 0.6


def test_hardening_digits(digit_splits, test_digits):
    defense = sw.build(digit_splits[0], eps=0.3, epochs=2, device="cuda", progress=False)
    assert sw.evaluate(defense, *test_digits, effort=0.1, threats="adaptive", progress=False).robust_accuracy > 0.6


def test_a_time_budget_chooses_a_size_and_streams_train(digit_splits):
    data = sw.data.load(colored(digit_splits[0]).limited(1000), size=32, stream=True)
    defense = sw.build(data, time_budget=0.2, device="cuda", progress=False)
    assert data.streamed
    assert defense.members[0].validation_accuracy > 0.6


@pytest.mark.parametrize("name", list(ATTACKS))
def test_each_attack_is_as_strong_as_on_the_cpu(name, model, test_digits):
    x, y = (each[::5] for each in test_digits)
    budget = {"eps": 0.15} if issubclass(ATTACKS[name], BoundedAttack) else {}
    attack = ATTACKS[name](**budget, **SHORT.get(name, {}))
    state, on_cpu = torch.cuda.get_rng_state(), sw.models.create("lenet", (1, 28, 28), 10).eval()
    on_cpu.load_state_dict(model.state_dict())
    there, here = attack.run(model, x.cuda(), y), attack.run(on_cpu, x, y)
    assert there.adversarial.is_cuda
    assert there.success.sum() >= here.success.sum() - (3 if name in ("pgd", "bim", "mim", "apgd", "cw") else 8)
    assert length(there.adversarial.cpu() - x, "linf").max() <= budget.get("eps", 1) + 1e-6
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert attack(model, x[:2], y[:2]).is_cpu


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("mim", {"steps": 30}), ("pgd", {"norm": "l2", "eps": 1.5}), ("apgd", {}), ("apgd", {"loss": "dlr", "steps": 20})],
)
def test_replayed_attacks_equal_plain_ones(name, settings, stop_early, model, test_digits):
    x, y = (each.cuda() for each in test_digits)
    attack, victim = ATTACKS[name](**{"eps": 0.1} | settings, stop_early=stop_early), Victim.of(model, x)
    assert victim.static
    replayed, plain = attack.run(victim, x, y), attack.run(replace(victim, static=False), x, y)
    assert (replayed.success != plain.success).sum() <= 3
    assert replayed.gradients.sum().item() == pytest.approx(plain.gradients.sum().item(), rel=0.03)


def test_a_model_that_waits_for_values_is_attacked_without_replays(model, test_digits):
    class Wary(nn.Module):
        def forward(self, x):
            return x * (x.max().item() <= 1)

    wary, x = nn.Sequential(Wary(), model), test_digits[0].cuda()
    assert not Victim.of(wary, x).static
    assert sw.attacks.PGD(eps=0.3).run(wary, x, test_digits[1]).success.all()
    assert sw.attacks.Square(eps=4, norm="l2", steps=500).run(model, x, test_digits[1]).success.float().mean() > 0.5


def test_every_threat(built, test_digits, tmp_path):
    settings = {"limit": 8, "effort": 0.05, "queries": 100, "labels": 200, "dissimilarities": [0.1], "eot_draws": 1}
    report = sw.evaluate(sw.load(built), *test_digits, eps=0.3, threats="all", output=tmp_path, **settings)
    assert report.clean_accuracy > 0.7
    assert report.robust_accuracy < 0.2
    assert len(report.by_threat) == 5


def test_smoothing_certifies_alike(digit_splits, test_digits):
    defense = sw.build(digit_splits[0], preset="smoothing", epochs=3, device="cuda", progress=False)
    x, y = (each[::30] for each in test_digits)
    report = sw.evaluate(defense, x, y, eps=0.3, norm="l2", effort=0.05, threats="adaptive", progress=False)
    assert report.robust_accuracy > 0.5
    there = defense.certify(x, draws=500, seed=0)
    assert torch.allclose(there.radii, defense.cpu().certify(x, draws=500, seed=0).radii, atol=0.02)


@pytest.mark.parametrize("command", ["predict", "attack", "select", "evaluate"])
def test_the_commands(command, shieldwall, built, digits_npz, tmp_path):
    weights = next(built.glob("weights/undefended*"))
    budget = ["--eps", 0.05, "--limit", 40, "-o", tmp_path / "out"]
    arguments, key = {
        "predict": ([built, digits_npz, "--detect", "--agreement"], "predictions"),
        "attack": ([built, digits_npz, "--attack", "pgd(steps=5)", *budget], "clean_accuracy"),
        "select": ([built, digits_npz, "--max-members", 2, *budget], "members"),
        "evaluate": ([weights, digits_npz, "--arch", "compact", *budget], "robust_accuracy"),
    }[command]
    code, output, errors = shieldwall(command, *arguments, "--device", "cuda", "--json")
    assert code == 0, errors
    assert json.loads(output)[key]
