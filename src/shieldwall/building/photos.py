"""Hardening for color images at a small budget.

No threshold helps there, and no network comes close to fitting the attacked data in the time. So nothing is
auditioned: one member gets all of the time, with the cheapest attack that does not collapse.
"""

from typing import Any

from shieldwall.building import recipes
from shieldwall.building.members import Trainer
from shieldwall.transforms import get

MAX_LINF = 16 / 255
SIZES = tuple(f"swift(width={width})" for width in (16, 32, 48, 64, 96, 128))
# The largest network is chosen that gets this many epochs.
ENOUGH_EPOCHS = {"hardened": 14, "pgd": 5}
# Longer runs overfit: accuracy under attack falls on all but the training images.
MAX_EPOCHS = 40
PROBE_SHARE = 0.004


def suits(trainer: Trainer) -> bool:
    return trainer.color and (trainer.settings.norm == "l2" or (trainer.settings.eps or 0) <= MAX_LINF)


def plan(trainer: Trainer, seconds: float) -> dict[str, Any]:
    """The recipes, the network, and each member's share of `seconds`."""
    settings = trainer.settings
    make = recipes.baseline if settings.kind.training == "pgd" else recipes.single_step
    chosen = [make(repr(each), shift=True) for each in settings.pool().values() or [get("identity")]]
    arch, share = settings.arch or trainer.arch, seconds / len(chosen)
    if settings.time_budget and not (settings.arch or settings.init):
        arch = SIZES[0]
        for size in SIZES[1:]:
            epochs = share / trainer.time_an_epoch(chosen[0], size, PROBE_SHARE * seconds)
            if epochs < ENOUGH_EPOCHS[settings.kind.training]:
                break
            arch = size
    return {
        "recipes": [recipe.model_dump(mode="json") for recipe in chosen],
        "arch": arch,
        "epochs": MAX_EPOCHS,
        "seconds": share if settings.time_budget else None,
    }
