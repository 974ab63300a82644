"""Input transformations: batched, differentiable, and looked up by name."""

from shieldwall.transforms import (  # noqa: F401 - each registers its transformations
    cartoon,
    compression,
    entropy,
    filters,
    geometry,
    levels,
    morphology,
    nl_means,
    noise,
    normalization,
    quantization,
    tomography,
    total_variation,
    wavelet,
)
from shieldwall.transforms.definition import TRANSFORMS, register
from shieldwall.transforms.pools import ATHENA_22, ATHENA_72
from shieldwall.transforms.transform import Step, Transform, compose, get

__all__ = ["ATHENA_22", "ATHENA_72", "TRANSFORMS", "Step", "Transform", "compose", "get", "register"]
