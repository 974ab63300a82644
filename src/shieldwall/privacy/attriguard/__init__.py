"""AttriGuard, as Jia and Gong published it. An attacker who retrains on protected records undoes it."""

from shieldwall.privacy.attriguard.defender import DEFENDERS, Defender
from shieldwall.privacy.attriguard.mechanism import AttriGuard
from shieldwall.privacy.attriguard.mixing import mixture

__all__ = ["DEFENDERS", "AttriGuard", "Defender", "mixture"]
