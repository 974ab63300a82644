"""Ours against Foolbox, ART and AutoAttack, on the same samples."""

import copy

import foolbox
import pytest
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from pyautoattack.square import SquareAttack

from shieldwall import attacks
from shieldwall.attacks.norms import length

NORMS = [("linf", 0.1), ("l2", 1.0)]


@pytest.fixture
def problem(network):
    torch.manual_seed(0)
    return copy.deepcopy(network.model), network.x, network.y


def by_foolbox(attack, model, x, y, eps=None):
    return attack(foolbox.PyTorchModel(model, (0, 1)), x, y, epsilons=eps)[1]


def fooled(model, adversarial, y):
    return model(adversarial).argmax(1) != y


def test_fgsm_takes_the_same_step(problem):
    ours, theirs = attacks.FGSM(eps=0.1)(*problem), by_foolbox(foolbox.attacks.FGSM(), *problem, 0.1)
    # Ties in pooling windows on the flat background leave a choice of gradients.
    assert ((ours - theirs).abs() < 1e-6).float().mean() > 0.97


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (attacks.BIM(eps=0.1, steps=30), foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=0.1, steps=30)),
        (attacks.PGD(eps=0.1), foolbox.attacks.LinfPGD(rel_stepsize=0.1, steps=40)),
        (attacks.PGD(eps=1, norm="l2"), foolbox.attacks.L2PGD(rel_stepsize=0.1, steps=40)),
    ],
    ids=["bim", "pgd", "pgd-l2"],
)
def test_descent_fools_as_many_as_foolbox(problem, ours, theirs):
    model, _, y = problem
    count = fooled(model, by_foolbox(theirs, *problem, ours.eps), y).sum()
    assert 10 < count <= ours.run(*problem).success.sum() + 3  # random starts


@pytest.mark.parametrize(("norm", "eps"), NORMS)
@pytest.mark.parametrize("kind", ["cross_entropy", "dlr", "square"])
def test_fools_as_many_as_autoattack(problem, kind, norm, eps):
    model, x, y = problem
    shared = {"norm": norm.capitalize(), "eps": eps, "device": "cpu"}
    if kind == "square":
        # AutoAttack's L2 patches need a larger image.
        model, x = torch.nn.Sequential(torch.nn.ZeroPad2d(-1), model).eval(), torch.nn.ZeroPad2d(1)(x)
        ours, theirs = (attacks.Square(eps=eps, norm=norm, steps=400), SquareAttack(model, n_queries=400, **shared))
    else:
        ours = attacks.APGD(eps=eps, norm=norm, steps=20, loss=kind, rivals=3)
        peer = APGDAttack_targeted if kind == "dlr" else APGDAttack
        theirs = peer(model, n_iter=20, **shared, **{"n_target_classes": 3} if kind == "dlr" else {})
    count = fooled(model, theirs.perturb(x, y), y).sum()
    assert 5 < count <= ours.run(model, x, y).success.sum() + (4 if kind == "square" else 3)  # random starts


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (attacks.DeepFool(), foolbox.attacks.L2DeepFoolAttack()),
        (attacks.CarliniWagner(), foolbox.attacks.L2CarliniWagnerAttack(5, 100, initial_const=0.1)),
        (attacks.HopSkipJump(queries=1000), foolbox.attacks.HopSkipJumpAttack(steps=6)),
    ],
    ids=["deepfool", "cw", "hopskipjump"],
)
def test_comes_as_close_as_foolbox(problem, ours, theirs):
    model, x, y = problem
    x, y = x[:20], y[:20]
    adversarial, result = by_foolbox(theirs, model, x, y), ours.run(model, x, y)
    both = fooled(model, adversarial, y)
    assert result.success.all()
    assert result.distance[both].mean() <= length(adversarial - x, "l2")[both].mean()


def test_jsma_changes_no_more_features_than_art(problem):
    model, x, y = problem
    x, target = x[:20], (y[:20] + 1) % 10
    wrapped = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (1, 14, 14), 10, clip_values=(0, 1))
    peer = evasion.SaliencyMapMethod(wrapped, theta=0.5, gamma=0.5, batch_size=20, verbose=False)
    adversarial = torch.from_numpy(peer.generate(x.numpy(), torch.eye(10)[target].numpy()))
    result = attacks.JSMA(theta=0.5, gamma=0.5).run(model, x, target=target)
    both = ~fooled(model, adversarial, target) & result.success
    assert result.success.sum() >= (~fooled(model, adversarial, target)).sum() > 10
    assert result.distance[both].mean() <= length(adversarial - x, "l0")[both].mean()
