"""Hardening for color images at a small budget.

No threshold helps there, and no network comes close to fitting the attacked data in the time. So nothing is
auditioned: one member gets all of the time, with the cheapest attack that does not collapse.
"""

import math
from functools import cache
from itertools import takewhile
from typing import Any

from shieldwall.building import recipes
from shieldwall.building.adversary import Recipe
from shieldwall.building.auditions import TELLING_STEPS
from shieldwall.building.members import Trainer
from shieldwall.building.settings import kinds
from shieldwall.notation import parse_call

MAX_LINF = 16 / 255
WIDTHS = (16, 24, 32, 48, 64, 96, 128)
UNTIMED_WIDTH_ON_CPU = 32
# The largest network is chosen that gets this many epochs. Far longer runs overfit under attack.
ENOUGH_EPOCHS, MAX_EPOCHS = 9, 40
# Small data has few steps in an epoch, so it gets more of them.
ENOUGH_STEPS, MAX_SMALL_EPOCHS = 600, 200
# The bold single step has been seen to hold up to this budget, and for this many epochs.
BOLD_LINF, BOLD_EPOCHS = 8.01 / 255, 25
PROBE_SHARE = 0.004


def suits(trainer: Trainer) -> bool:
    return trainer.color and (trainer.settings.norm == "l2" or (trainer.settings.eps or 0) <= MAX_LINF)


def seconds_a_step(trainer: Trainer) -> float:
    """In the latest training, or 0 if there was none. Every training takes one, however little time it is given."""
    steps = trainer.how_to_train(parse_call(trainer.arch)[0]).plan(len(trainer.training))[1]
    return trainer.seconds_an_epoch / steps


def plan(trainer: Trainer, seconds: float) -> dict[str, Any]:
    """The recipes, the network, and each member's share of `seconds`."""
    settings = trainer.settings
    transforms = [repr(each) for each in settings.pool().values()] or ["identity"]
    share, samples = seconds / len(transforms), len(trainer.training)
    for_steps = min(math.ceil(ENOUGH_STEPS / settings.plan(samples)[1]), MAX_SMALL_EPOCHS)
    epochs, enough = settings.epochs or max(MAX_EPOCHS, for_steps), max(ENOUGH_EPOCHS, for_steps)

    def recipe(transform: str, bold: bool = False) -> Recipe:
        if settings.kind.training == "pgd":
            return recipes.baseline(transform, shift=True)
        return recipes.single_step(transform, bold)

    @cache
    def reach(arch: str) -> float:
        # Timing a network takes a step or two, which such a budget cannot spare. It only buys the narrowest anyway.
        if share < TELLING_STEPS * seconds_a_step(trainer):
            return share / trainer.seconds_an_epoch
        return share / trainer.time_an_epoch(recipe(transforms[0]), arch, PROBE_SHARE * seconds)

    # Few samples have no use for a wide network.
    untimed = trainer.device.type == "cpu" and not settings.time_budget
    widest = max(WIDTHS[0], min(math.sqrt(samples), UNTIMED_WIDTH_ON_CPU if untimed else math.inf))
    sizes = [f"sturdy(width={width})" for width in WIDTHS if width <= widest]
    arch = settings.arch or sizes[-1]
    if settings.time_budget and not settings.arch:
        *_, arch = sizes[0], *takewhile(lambda size: reach(size) >= enough, sizes[1:])
    expected = min(epochs, reach(kinds(arch)[0])) if settings.time_budget else epochs
    bold = settings.norm == "linf" and (settings.eps or 0) <= BOLD_LINF and expected <= BOLD_EPOCHS
    return {
        "recipes": [recipe(each, bold).model_dump(mode="json") for each in transforms],
        "arch": arch,
        "epochs": epochs,
        "expected epochs": round(expected, 2),
        "seconds": share if settings.time_budget else None,
    }
