"""Classifier architectures, looked up by name, and how they are trained."""

from shieldwall.models import convnets  # noqa: F401 - registers its architectures
from shieldwall.models.architecture import ARCHITECTURES, Blueprint, create, register
from shieldwall.models.training import Training, fit

__all__ = ["ARCHITECTURES", "Blueprint", "Training", "create", "fit", "register"]
