"""Attacks on any function from inputs to scores: `PGD(eps=0.1)(model, x, y)`."""

from shieldwall.attacks.apgd import APGD
from shieldwall.attacks.base import ATTACKS, Attack, BoundedAttack
from shieldwall.attacks.carlini_wagner import CarliniWagner
from shieldwall.attacks.corners import Corners
from shieldwall.attacks.deepfool import DeepFool
from shieldwall.attacks.descent import BIM, FGSM, MIM, PGD
from shieldwall.attacks.hop_skip_jump import HopSkipJump
from shieldwall.attacks.jsma import JSMA
from shieldwall.attacks.norms import Norm
from shieldwall.attacks.one_pixel import OnePixel
from shieldwall.attacks.result import Result
from shieldwall.attacks.square import Square
from shieldwall.attacks.victim import Defended, Victim

__all__ = [
    "APGD",
    "ATTACKS",
    "BIM",
    "FGSM",
    "JSMA",
    "MIM",
    "PGD",
    "Attack",
    "BoundedAttack",
    "CarliniWagner",
    "Corners",
    "DeepFool",
    "Defended",
    "HopSkipJump",
    "Norm",
    "OnePixel",
    "Result",
    "Square",
    "Victim",
]
