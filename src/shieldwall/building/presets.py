"""Named kinds of defense."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from shieldwall.registry import Registry
from shieldwall.transforms import ATHENA_22, ATHENA_72


@dataclass(frozen=True)
class Preset:
    description: str
    transforms: tuple[str, ...] = ()
    training: Literal["plain", "hardened", "pgd"] = "plain"
    defaults: Mapping[str, Any] = field(default_factory=dict)


PRESETS: Registry[Preset] = Registry("preset")
PRESETS.add(
    "hardened",
    Preset(
        "The default: members chosen for the data, and trained against an attacker.",
        training="hardened",
        defaults={"strategy": "avel"},
    ),
)
PRESETS.add("athena-72", Preset("The paper's pool for MNIST. It falls to a white-box attack.", ATHENA_72))
PRESETS.add("athena-22", Preset("The paper's pool for CIFAR-100. It falls to a white-box attack.", ATHENA_22))
PRESETS.add(
    "pgd-at", Preset("Baseline: one network with PGD adversarial training.", ("identity",), "pgd", {"strategy": "avel"})
)
PRESETS.add(
    "smoothing",
    Preset(
        "Baseline: randomized smoothing, with abstention and a certified L2 radius.",
        ("noise_gaussian(variance={variance})",),
        defaults={"strategy": "rs", "epochs": 20, "arch": "compact(width=24, depth=2)"},
    ),
)
