"""Attacks on any function from inputs to scores: `PGD(eps=0.1)(model, x, y)`."""

from shieldwall.attacks.apgd import APGD
from shieldwall.attacks.base import ATTACKS, Attack, BoundedAttack
from shieldwall.attacks.descent import BIM, FGSM, MIM, PGD
from shieldwall.attacks.norms import Norm
from shieldwall.attacks.result import Result
from shieldwall.attacks.square import Square
from shieldwall.attacks.victim import Defended, Victim

__all__ = [
    "APGD",
    "ATTACKS",
    "BIM",
    "FGSM",
    "MIM",
    "PGD",
    "Attack",
    "BoundedAttack",
    "Defended",
    "Norm",
    "Result",
    "Square",
    "Victim",
]
