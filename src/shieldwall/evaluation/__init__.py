"""Threat models, the adaptive attack, and checks on the attacks themselves."""

from shieldwall.evaluation.eot import eot_victim
from shieldwall.evaluation.greedy import greedy_attack
from shieldwall.evaluation.run import evaluate
from shieldwall.evaluation.settings import THREATS, EvaluationSettings
from shieldwall.evaluation.trial import dissimilarity

__all__ = ["THREATS", "EvaluationSettings", "dissimilarity", "eot_victim", "evaluate", "greedy_attack"]
