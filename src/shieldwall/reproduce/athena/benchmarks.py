"""The paper's settings for each of its datasets: Tables II, III and V, and those in its text."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shieldwall.attacks import BIM, FGSM, JSMA, MIM, PGD, Attack, CarliniWagner, DeepFool, OnePixel
from shieldwall.data import Dataset
from shieldwall.errors import InputError
from shieldwall.transforms import ATHENA_22, ATHENA_72

MNIST, CIFAR = "MNIST", "CIFAR-100"
CLEAN = "clean"


class Strength(NamedTuple):
    """One set of examples."""

    family: str
    rank: int
    """From 1, the weakest, to 5."""
    label: str
    attack: Attack | None

    def __str__(self) -> str:
        return f"{self.family} {self.label}" if self.attack else CLEAN


UNTOUCHED = Strength(CLEAN, 0, CLEAN, None)


@dataclass(frozen=True)
class Benchmark:
    name: str
    input_shape: tuple[int, ...]
    classes: int
    accuracy: float
    """The undefended model's."""
    pool: tuple[str, ...]
    attacks: tuple[Strength, ...]
    budgets: tuple[float, float]
    """Table II's largest for PGD, which adversarial training uses too, and for FGSM."""
    sigma: float
    """For smoothing. The paper gives none for MNIST."""
    largest_ensemble: int
    transfer_budgets: tuple[float, ...]
    """The paper runs no transfer attack on MNIST."""
    greedy_step: float
    greedy_limits: tuple[float, ...]
    known_shares: tuple[float, ...]
    eot_strategy: str
    second_attacks: Mapping[str, tuple[Any, ...]]
    """The families and the ranks that the second kind of model meets. The paper's text gives only their number."""


def _family(name: str, values: Iterable[Any], attack: Callable[[Any], Attack], label: str = "{}") -> list[Strength]:
    return [Strength(name, rank, label.format(value), attack(value)) for rank, value in enumerate(values, 1)]


BENCHMARKS = (
    Benchmark(
        MNIST,
        (1, 28, 28),
        10,
        0.9901,
        ATHENA_72,
        (
            *_family("FGSM", (0.1, 0.15, 0.2, 0.25, 0.3), lambda eps: FGSM(eps=eps)),
            *_family("BIM-L2", (0.75, 0.85, 1.0, 1.1, 1.2), lambda eps: BIM(eps=eps, norm="l2", steps=100)),
            *_family("BIM-Linf", (0.075, 0.082, 0.09, 0.1, 0.12), lambda eps: BIM(eps=eps, steps=100)),
            *_family(
                "CW",
                (0.0098, 0.01, 0.012, 0.015, 0.018),
                lambda rate: CarliniWagner(learning_rate=rate, search_steps=5, steps=100),
            ),
            *_family("DeepFool", (3, 5, 8, 16, 50), lambda levels: DeepFool(overshoot=levels / 255), "{}/255"),
            *_family("JSMA", (0.15, 0.17, 0.18, 0.21, 0.25), lambda theta: JSMA(theta=theta, gamma=0.5)),
            *_family("One-Pixel", (15, 30, 35, 40, 75), lambda count: OnePixel(pixels=count, stop_early=False)),
            *_family("MIM", (0.06, 0.067, 0.075, 0.085, 0.1), lambda eps: MIM(eps=eps, steps=1000)),
            *_family("PGD", (0.075, 0.082, 0.09, 0.1, 0.11), lambda eps: PGD(eps=eps, steps=40)),
        ),
        budgets=(0.11, 0.3),
        sigma=0.25,
        largest_ensemble=11,
        transfer_budgets=(0.1, 0.2, 0.3),
        greedy_step=0.1,
        greedy_limits=tuple(step / 10 for step in range(1, 11)),
        known_shares=tuple(step / 10 for step in range(1, 11)),
        eot_strategy="AVEP",
        second_attacks={"family": ("FGSM", "BIM-L2", "BIM-Linf", "CW", "DeepFool", "JSMA", "PGD"), "rank": (1, 3, 5)},
    ),
    Benchmark(
        CIFAR,
        (3, 32, 32),
        100,
        0.7554,
        ATHENA_22,
        (
            *_family("FGSM", (0.002, 0.003, 0.005, 0.0075, 0.03), lambda eps: FGSM(eps=eps)),
            *_family("BIM-L2", (0.05, 0.075, 0.125, 0.3, 0.5), lambda eps: BIM(eps=eps, norm="l2", steps=100)),
            *_family("BIM-Linf", (0.0025, 0.005, 0.0075, 0.01, 0.015), lambda eps: BIM(eps=eps, steps=100)),
            *_family(
                "CW",
                (0.0003, 0.001, 0.007, 0.02, 1.0),
                lambda rate: CarliniWagner(learning_rate=rate, search_steps=6, steps=10),
            ),
            *_family(
                "JSMA",
                ((0.01, 0.04), (0.5, 0.03), (0.25, 0.05), (-0.5, 0.075), (-0.3, 0.1)),
                lambda pair: JSMA(theta=pair[0], gamma=pair[1]),
                "{0[0]} {0[1]}",
            ),
            *_family("PGD", (0.0015, 0.0025, 0.0035, 0.005, 0.015), lambda eps: PGD(eps=eps, steps=40)),
        ),
        budgets=(0.015, 0.03),
        sigma=0.075,
        largest_ensemble=14,
        transfer_budgets=(0.01, 0.05, 0.1),
        greedy_step=0.01,
        greedy_limits=tuple(step / 40 for step in range(2, 12)),
        known_shares=tuple(step / 5 for step in range(1, 6)),
        eot_strategy="AVEL",
        second_attacks={"family": ("FGSM", "BIM-L2", "BIM-Linf", "CW", "JSMA", "PGD"), "rank": (2, 4)},
    ),
)


def benchmark_for(data: Dataset) -> Benchmark:
    for each in BENCHMARKS:
        if (data.input_shape, len(data.classes)) == (each.input_shape, each.classes):
            return each
    known = " or ".join(f"{each.name} ({each.classes} classes of shape {each.input_shape})" for each in BENCHMARKS)
    raise InputError(
        f"The data has {len(data.classes)} classes of shape {data.input_shape}, but the paper's settings are for "
        f"{known}. For other data, use build and evaluate."
    )
