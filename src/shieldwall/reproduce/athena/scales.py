"""The sizes of the studies."""

from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from shieldwall.building.presets import PRESETS
from shieldwall.reproduce.athena.benchmarks import CIFAR, MNIST
from shieldwall.reproduce.scales import Scale


class AthenaScale(Scale):
    """The defaults are the paper's."""

    model: dict[str, Any]
    """Build settings for the undefended model and the members, with `arch` and `epochs`."""
    second_model: dict[str, Any]
    """The same for the other kind of model: SVMs on MNIST, and Shake-Shake on CIFAR-100."""
    baseline_epochs: PositiveInt | None = None
    """For adversarial training, smoothing and substitutes, which need more than a short run gives the members."""
    training_samples: PositiveInt | None = None
    """A fifth of them is kept for validation."""
    pool: tuple[str, ...] = ()
    """Transformations in place of the paper's."""
    stride: PositiveInt = 1
    """Of each series of strengths, limits and shares, take the last and every so many before it."""
    samples: PositiveInt = 10_000
    """For the zero-knowledge attacks, and the studies that reuse their examples."""
    shortened: dict[str, PositiveInt] = Field(default_factory=dict)
    """Steps in place of Table II's, by family of attack."""
    homogeneous: int = Field(15, ge=2, le=15)
    """The members in the pool of shifts, and in that of rotations."""
    trials: PositiveInt = 5
    transfer_labels: tuple[PositiveInt, ...] = (1000, 2000, 3000, 4000, 5000)
    transfer_samples: PositiveInt = 500
    queries: int = Field(5000, ge=100)
    query_samples: PositiveInt = 500
    greedy_samples: PositiveInt = 500
    eot_draws: tuple[PositiveInt, ...] = (30, 100, 500)
    eot_steps: PositiveInt = 20
    eot_samples: PositiveInt = 100
    adaptive_strategies: tuple[str, ...] = ("mv", "t2mv", "avep", "avel")
    adaptive_effort: PositiveFloat = 1
    adaptive_samples: PositiveInt = 500
    adaptive_piece: PositiveInt = 100
    """The samples in one step of the adaptive study."""


_QUICK: dict[str, Any] = {
    "name": "quick",
    "baseline_epochs": 3,
    "training_samples": 10_000,
    "homogeneous": 8,
    "trials": 20,
    "transfer_labels": (500, 1000),
    "transfer_samples": 100,
    "queries": 1000,
    "eot_draws": (2,),
    "eot_steps": 5,
    "adaptive_strategies": ("mv",),
    "adaptive_effort": 0.05,
}
_STANDARD: dict[str, Any] = {
    "name": "standard",
    "baseline_epochs": 4,
    "samples": 2000,
    "trials": 20,
    "query_samples": 40,
    "greedy_samples": 100,
    "eot_draws": (5,),
    "eot_samples": 40,
    "adaptive_strategies": ("mv", "avel"),
    "adaptive_effort": 0.15,
    "adaptive_samples": 100,
    "adaptive_piece": 20,
}
_PLAIN, _AUGMENTED = {"augment": "none"}, {"augment": "shift+mirror"}


def _table_1(preset: str, **changes: str) -> dict[str, Any]:
    """The lab holds out the validation samples itself."""
    return {key: value for key, value in PRESETS[preset].defaults.items() if key != "validation"} | changes


_SCALES = {
    MNIST: [
        AthenaScale(
            model={"arch": "compact", "epochs": 2},
            second_model={"arch": "svm", "epochs": 5},
            samples=150,
            shortened={"MIM": 100, "One-Pixel": 5},
            query_samples=10,
            greedy_samples=20,
            eot_samples=20,
            adaptive_samples=20,
            **_QUICK,
        ),
        AthenaScale(model={"arch": "compact", "epochs": 3}, second_model={"arch": "svm", "epochs": 5}, **_STANDARD),
        AthenaScale(name="paper", model=_table_1("athena-72-lenet"), second_model=_table_1("athena-72-svm")),
    ],
    CIFAR: [
        AthenaScale(
            model={"arch": "compact", "epochs": 2, **_PLAIN},
            second_model={"arch": "shake_shake(depth=8, width=8)", "epochs": 1, **_PLAIN},
            samples=200,
            query_samples=10,
            greedy_samples=30,
            eot_samples=30,
            adaptive_samples=30,
            **_QUICK,
        ),
        AthenaScale(
            model={"arch": "compact", "epochs": 5, **_AUGMENTED},
            second_model={"arch": "shake_shake(depth=8, width=8)", "epochs": 2, **_PLAIN},
            **_STANDARD | {"baseline_epochs": 8},
        ),
        AthenaScale(
            name="paper",
            model=_table_1("athena-22-wrn", arch="wide_resnet(depth=28, width=10)", **_AUGMENTED),
            second_model=_table_1("athena-22-shake", arch="shake_shake(depth=26, width=32)", **_AUGMENTED),
        ),
    ],
}
SCALES = {dataset: {scale.name: scale for scale in scales} for dataset, scales in _SCALES.items()}
