"""The studies behind Jia and Gong's "Defending against Machine Learning based Inference Attacks"."""

from shieldwall.reproduce.attriguard.lab import SCALES, AttriGuardScale
from shieldwall.reproduce.attriguard.run import reproduce
from shieldwall.reproduce.attriguard.studies import STUDIES

__all__ = ["SCALES", "STUDIES", "AttriGuardScale", "reproduce"]
