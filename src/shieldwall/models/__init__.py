"""Classifier architectures, looked up by name, and how they are trained."""

from shieldwall.models import convnets, dense, residual, svm, swift  # noqa: F401 - each registers its architectures
from shieldwall.models.architecture import ARCHITECTURES, Blueprint, create, register
from shieldwall.models.layers import Normalize
from shieldwall.models.training import Diverged, Training, fit
from shieldwall.models.weights import Weights, load_weights, weights_bytes

__all__ = [
    "ARCHITECTURES",
    "Blueprint",
    "Diverged",
    "Normalize",
    "Training",
    "Weights",
    "create",
    "fit",
    "load_weights",
    "register",
    "weights_bytes",
]
