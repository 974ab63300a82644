"""Named pools of transformations."""

from dataclasses import dataclass

from shieldwall.registry import Registry
from shieldwall.transforms import ATHENA_22, ATHENA_72


@dataclass(frozen=True)
class Preset:
    description: str
    transforms: tuple[str, ...]


PRESETS: Registry[Preset] = Registry("preset")
PRESETS.add("athena-72", Preset("The paper's pool for MNIST.", ATHENA_72))
PRESETS.add("athena-22", Preset("The paper's pool for CIFAR-100.", ATHENA_22))
