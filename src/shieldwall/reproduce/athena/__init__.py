"""The studies of Meng et al., "ATHENA: A Framework based on Diverse Weak Defenses for Building Adversarial Defense"."""

from shieldwall.reproduce.athena.run import STUDIES, reproduce
from shieldwall.reproduce.athena.scales import SCALES, AthenaScale

__all__ = ["SCALES", "STUDIES", "AthenaScale", "reproduce"]
