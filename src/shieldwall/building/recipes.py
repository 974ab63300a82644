"""The ways to harden a member that a build tries on the user's data."""

from shieldwall.building.adversary import Recipe, pgd_strides
from shieldwall.building.members import Trainer
from shieldwall.transforms import get

STEPS = (1.25, 0.6, 0.3)
# Behind a step function only the corners of the Linf ball matter, and one stride of 2 reaches the best.
TO_A_CORNER = (2.0,)
RAMP_WIDTHS, MAX_OVERSHOOT = (0, 1 / 3, 2 / 3), 1.3
BASELINE_STEPS = 10


def candidates(trainer: Trainer) -> list[Recipe]:
    """From no assumption about the data to the strong one that a threshold keeps all that matters."""
    eps, linf = trainer.settings.eps or 0, trainer.settings.norm == "linf"
    recipes = [Recipe(transform="identity", strides=STEPS)]
    if linf and 2 < (levels := round(1 + 1 / (4 * eps))) <= 32:
        recipes.append(Recipe(transform=f"posterize(levels={levels})", strides=STEPS))
    elif trainer.images and not linf:
        recipes.append(Recipe(transform="filter_gaussian(sigma=0.6)", strides=STEPS))
    otsu = trainer.fitted(get("threshold")).steps[0].parameters["level"]
    for level in (0.5, otsu) if abs(otsu - 0.5) > 0.1 else (0.5,):
        if not linf:
            recipes.append(Recipe(transform=f"threshold(level={level}, width=0.5)", strides=STEPS))
            continue
        for width in dict.fromkeys(round(share * eps, 2) for share in RAMP_WIDTHS):
            # Overshooting teaches a margin, but must leave black and white on their own side of the ramp.
            room = (min(level, 1 - level) - width / 2) / eps
            overshoot = round(min(max(room, 1), MAX_OVERSHOOT), 2)
            recipes.append(
                Recipe(transform=f"threshold(level={level}, width={width})", strides=TO_A_CORNER, overshoot=overshoot)
            )
    return recipes


def standard(transform: str, shift: bool) -> Recipe:
    return Recipe(transform=transform, strides=STEPS, shift=shift)


def single_step(transform: str, bold: bool) -> Recipe:
    """One step from noise, which keeps the network from learning to cheat it (de Jorge et al. 2022).

    A `bold` one takes a longer step from less noise than theirs. That teaches more, and is easier to cheat.
    """
    stride, scatter = (1.5, 1) if bold else (1.0, 2)
    return Recipe(transform=transform, strides=(stride,), scatter=scatter, ramp=0.3, shift=True)


def baseline(transform: str, shift: bool) -> Recipe:
    """Madry et al.'s PGD training."""
    return Recipe(transform=transform, strides=pgd_strides(BASELINE_STEPS), ramp=0.3, shift=shift)


def cautious(recipe: Recipe) -> Recipe:
    """For a second try after a collapse: a slower ramp, no overshoot, and an attack that is harder to cheat."""
    return Recipe(transform=recipe.transform, strides=pgd_strides(7), ramp=0.5)
