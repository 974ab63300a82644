"""For each of our attacks, the same attack with the same settings in every peer that has it."""

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from pyautoattack.square import SquareAttack

from shieldwall import attacks


class Peers:
    """`of(attack)` maps each peer's name to a function that returns its adversarial examples."""

    def __init__(self, model, x, y, target):
        self.model, self.x, self.y, self.target = model, x, y, target
        self.classes = model(x[:1]).shape[1]
        loss = torch.nn.CrossEntropyLoss()
        self.estimator = PyTorchClassifier(
            model, loss, x.shape[1:], self.classes, clip_values=(0, 1), device_type="gpu" if x.is_cuda else "cpu"
        )
        self.batch = {"batch_size": len(x), "verbose": False}

    def of(self, attack):
        kind = "descent" if isinstance(attack, attacks.BIM | attacks.PGD) else attack.name
        return getattr(self, kind)(attack)

    def foolbox(self, attack, eps=None):
        return lambda: attack(foolbox.PyTorchModel(self.model, (0, 1), self.x.device), self.x, self.y, epsilons=eps)[1]

    def torchattacks(self, kind, **settings):
        attack = kind(self.model, **settings)
        if self.target is not None:
            attack.set_mode_targeted_by_label(quiet=True)
        return lambda: attack(self.x, self.y if self.target is None else self.target)

    def art(self, kind, **settings):
        attack = kind(self.estimator, **settings)
        labels = np.eye(self.classes, dtype=np.float32)[(self.y if self.target is None else self.target).cpu()]
        return lambda: torch.from_numpy(attack.generate(self.x.cpu().numpy(), labels)).to(self.x)

    def autoattack(self, kind, **settings):
        return lambda: kind(self.model, device=self.x.device, **settings).perturb(self.x, self.y)

    def fgsm(self, ours):
        return {
            "torchattacks": self.torchattacks(torchattacks.FGSM, eps=ours.eps),
            "Foolbox": self.foolbox(foolbox.attacks.FGSM(), ours.eps),
            "ART": self.art(evasion.FastGradientMethod, eps=ours.eps, batch_size=len(self.x)),
        }

    def descent(self, ours):
        linf, steps, start = ours.norm == "linf", ours.steps, ours.random_start
        by_foolbox = foolbox.attacks.LinfPGD if linf else foolbox.attacks.L2PGD
        by_torchattacks = torchattacks.PGD if linf else torchattacks.PGDL2
        return {
            "torchattacks": self.torchattacks(
                by_torchattacks, eps=ours.eps, alpha=ours.eps / 10, steps=steps, random_start=start
            ),
            "Foolbox": self.foolbox(by_foolbox(rel_stepsize=0.1, steps=steps, random_start=start), ours.eps),
            "ART": self.art(evasion.ProjectedGradientDescent, num_random_init=int(start), **self._steps(ours)),
        }

    def mim(self, ours):
        by_foolbox = foolbox.attacks.LinfMomentumIterativeFastGradientMethod
        settings = {key: value for key, value in self._steps(ours).items() if key != "norm"}
        return {
            "torchattacks": self.torchattacks(torchattacks.MIFGSM, eps=ours.eps, alpha=ours.eps / 10, steps=ours.steps),
            "Foolbox": self.foolbox(by_foolbox(rel_stepsize=0.1, steps=ours.steps), ours.eps),
            "ART": self.art(evasion.MomentumIterativeMethod, **settings),
        }

    def apgd(self, ours):
        budget = {"norm": ours.norm.capitalize(), "eps": ours.eps}
        if ours.loss == "dlr":
            return {
                "AutoAttack": self.autoattack(
                    APGDAttack_targeted, n_iter=ours.steps, n_target_classes=ours.rivals, **budget
                ),
                "torchattacks": self.torchattacks(
                    torchattacks.APGDT, steps=ours.steps, n_classes=ours.rivals + 1, **budget
                ),
            }
        settings = self._steps(ours) | {"eps_step": 2 * ours.eps, "nb_random_init": 1}
        return {
            "AutoAttack": self.autoattack(APGDAttack, n_iter=ours.steps, **budget),
            "torchattacks": self.torchattacks(torchattacks.APGD, steps=ours.steps, **budget),
            "ART": self.art(evasion.AutoProjectedGradientDescent, **settings),
        }

    def square(self, ours):
        budget = {"norm": ours.norm.capitalize(), "eps": ours.eps, "n_queries": ours.steps}
        settings = {key: value for key, value in self._steps(ours).items() if key != "eps_step"}
        return {
            "AutoAttack": self.autoattack(SquareAttack, **budget),
            "torchattacks": self.torchattacks(torchattacks.Square, **budget),
            "ART": self.art(evasion.SquareAttack, **settings),
        }

    def cw(self, ours):
        # torchattacks has no search for the weight, so its attack is a different one.
        rounds = {"binary_search_steps": ours.search_steps}
        return {
            "Foolbox": self.foolbox(foolbox.attacks.L2CarliniWagnerAttack(steps=ours.steps, **rounds)),
            "ART": self.art(evasion.CarliniL2Method, max_iter=ours.steps, **rounds, **self.batch),
        }

    def deepfool(self, ours):
        settings = {"steps": ours.steps, "overshoot": ours.overshoot}
        return {
            "Foolbox": self.foolbox(foolbox.attacks.L2DeepFoolAttack(**settings)),
            "torchattacks": self.torchattacks(torchattacks.DeepFool, **settings),
            "ART": self.art(evasion.DeepFool, max_iter=ours.steps, epsilon=ours.overshoot, **self.batch),
        }

    def jsma(self, ours):
        settings = {"theta": ours.theta, "gamma": ours.gamma}
        return {
            "ART": self.art(evasion.SaliencyMapMethod, **settings, **self.batch),
            "torchattacks": self.torchattacks(torchattacks.JSMA, **settings),
        }

    def onepixel(self, ours):
        settings = {"pixels": ours.pixels, "steps": ours.steps, "popsize": ours.population}
        return {
            "torchattacks": self.torchattacks(torchattacks.OnePixel, **settings),
            "ART": self.art(evasion.PixelAttack, th=ours.pixels, max_iter=ours.steps),
        }

    def hopskipjump(self, ours):
        # The peers count steps. With about 25 queries a step for bisection, this many just pass our budget.
        steps = next(n for n in range(1, 999) if sum(100 * k**0.5 + 25 for k in range(1, n + 1)) >= ours.queries)
        norm = np.inf if ours.norm == "linf" else 2
        return {
            "Foolbox": self.foolbox(foolbox.attacks.HopSkipJumpAttack(steps=steps, constraint=ours.norm)),
            "ART": self.art(evasion.HopSkipJump, norm=norm, max_iter=steps, batch_size=256, verbose=False),
        }

    def _steps(self, ours):
        norm = np.inf if ours.norm == "linf" else 2
        return {"norm": norm, "eps": ours.eps, "eps_step": ours.eps / 10, "max_iter": ours.steps, **self.batch}
