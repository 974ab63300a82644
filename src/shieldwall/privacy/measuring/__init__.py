"""How much attackers learn from a release."""

from shieldwall.privacy.measuring.attackers import ATTACKERS, Attacker, register_attacker
from shieldwall.privacy.measuring.leaks import Leak
from shieldwall.privacy.measuring.trial import MIN_USERS, Groups, Trial

__all__ = ["ATTACKERS", "MIN_USERS", "Attacker", "Groups", "Leak", "Trial", "register_attacker"]
