"""Hardening for color images at a small budget.

No threshold helps there, and no network comes close to fitting the attacked data in the time. So nothing is
auditioned: one member gets all of the time, with the cheapest attack that does not collapse.
"""

from functools import cache
from itertools import takewhile
from typing import Any

from shieldwall.building import recipes
from shieldwall.building.adversary import Recipe
from shieldwall.building.members import Trainer
from shieldwall.building.settings import kinds

MAX_LINF = 16 / 255
SIZES = tuple(f"sturdy(width={width})" for width in (16, 24, 32, 48, 64, 96, 128))
# Without a time budget.
SIZE_ON_CPU, SIZE_ON_GPU = SIZES[2], SIZES[-1]
# The largest network is chosen that gets this many epochs. Far longer runs overfit under attack.
ENOUGH_EPOCHS, MAX_EPOCHS = 9, 40
# The bold single step has been seen to hold up to this budget, and for this many epochs.
BOLD_LINF, BOLD_EPOCHS = 8.01 / 255, 25
PROBE_SHARE = 0.004


def suits(trainer: Trainer) -> bool:
    return trainer.color and (trainer.settings.norm == "l2" or (trainer.settings.eps or 0) <= MAX_LINF)


def plan(trainer: Trainer, seconds: float) -> dict[str, Any]:
    """The recipes, the network, and each member's share of `seconds`."""
    settings = trainer.settings
    transforms = [repr(each) for each in settings.pool().values()] or ["identity"]
    share, epochs = seconds / len(transforms), settings.epochs or MAX_EPOCHS

    def recipe(transform: str, bold: bool = False) -> Recipe:
        if settings.kind.training == "pgd":
            return recipes.baseline(transform, shift=True)
        return recipes.single_step(transform, bold)

    @cache
    def reach(arch: str) -> float:
        return share / trainer.time_an_epoch(recipe(transforms[0]), arch, PROBE_SHARE * seconds)

    arch = settings.arch or (SIZE_ON_CPU if trainer.device.type == "cpu" else SIZE_ON_GPU)
    if settings.time_budget and not settings.arch:
        *_, arch = SIZES[0], *takewhile(lambda size: reach(size) >= ENOUGH_EPOCHS, SIZES[1:])
    expected = min(epochs, reach(kinds(arch)[0])) if settings.time_budget else epochs
    bold = settings.norm == "linf" and (settings.eps or 0) <= BOLD_LINF and expected <= BOLD_EPOCHS
    return {
        "recipes": [recipe(each, bold).model_dump(mode="json") for each in transforms],
        "arch": arch,
        "epochs": epochs,
        "expected epochs": round(expected, 2),
        "seconds": share if settings.time_budget else None,
    }
