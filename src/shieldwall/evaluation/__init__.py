"""Threat models, the adaptive attack, and checks on the attacks themselves."""

from shieldwall.evaluation.run import evaluate
from shieldwall.evaluation.settings import THREATS, EvaluationSettings

__all__ = ["THREATS", "EvaluationSettings", "evaluate"]
