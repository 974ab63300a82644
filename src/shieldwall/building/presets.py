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


def _from_table_1(kind: str, transforms: tuple[str, ...], **settings: Any) -> Preset:
    description = f"The paper's pool of {len(transforms)} {kind}, trained as in its Table I."
    return Preset(description, transforms, defaults={"validation": 0.2, **settings})


# The table gives no weight decay; this is the one of the Wide ResNet paper.
_SGD: dict[str, Any] = {
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "epochs": 200,
    "schedule": "cosine",
    "weight_decay": 5e-4,
}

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
    "athena-72-lenet",
    _from_table_1(
        "LeNets",
        ATHENA_72,
        arch="lenet",
        epochs=50,
        batch_size=128,
        learning_rate=1e-3,
        schedule="constant",
        weight_decay=0,
    ),
)
PRESETS.add("athena-72-svm", _from_table_1("linear SVMs", ATHENA_72, arch="svm"))
PRESETS.add("athena-22-wrn", _from_table_1("Wide ResNets", ATHENA_22, arch="wide_resnet", batch_size=128, **_SGD))
PRESETS.add(
    "athena-22-shake", _from_table_1("Shake-Shake ResNets", ATHENA_22, arch="shake_shake", batch_size=256, **_SGD)
)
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
