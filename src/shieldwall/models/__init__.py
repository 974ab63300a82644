"""Classifier architectures, looked up by name, and how they are trained."""

from shieldwall.models import convnets, dense, residual, svm  # noqa: F401 - each registers its architectures
from shieldwall.models.architecture import ARCHITECTURES, Blueprint, create, register
from shieldwall.models.training import Diverged, Training, fit
from shieldwall.models.weights import load_weights, weights_bytes

__all__ = [
    "ARCHITECTURES",
    "Blueprint",
    "Diverged",
    "Training",
    "create",
    "fit",
    "load_weights",
    "register",
    "weights_bytes",
]
