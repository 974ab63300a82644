"""Quick attacks on members in hardening: how well they hold on validation data, and whether they collapsed."""

import math
from collections.abc import Sequence

from shieldwall.attacks import FGSM
from shieldwall.attacks.norms import TINY
from shieldwall.building.adversary import Recipe
from shieldwall.building.settings import BuildSettings
from shieldwall.data import Dataset
from shieldwall.defense import Defense, Member
from shieldwall.evaluation.screening import STEPS, screen
from shieldwall.tensors import as_inputs

MIN_VALIDATION = 20
# The share of the time budget that is kept for these attacks.
CHOICE_SHARE = 0.07
# The validation samples attacked are limited by this many input values for each second of the budget.
SCREENED_VALUES, SCREENED_SAMPLES = 1500, 50
# Slow members get fewer still. Attacking a sample takes up to so many times as long as classifying it.
SCREENING_PASSES, FEWEST_SCREENED = 5 * STEPS, 4
ONE_STEP_SAMPLES = 500
# Fewer samples than this, lost between one step and many, may be chance.
TELLING_LOSS = 4


class Vetting:
    def __init__(self, validation: Dataset, settings: BuildSettings) -> None:
        self.validation, self.settings = validation, settings

    def accuracy(self, members: Sequence[Member], share: float = 1) -> float:
        """That of these members together under attack, on `share` of the usual samples."""
        settings, data = self.settings, self.samples(members, share)
        defense = Defense(members, data.input_shape, data.classes, settings.strategy)
        x = as_inputs(data.samples[:])
        return screen(defense, x, data.labels, settings.eps or 0, settings.norm, settings.seed).accuracy

    def samples(self, members: Sequence[Member], share: float = 1) -> Dataset:
        """The validation samples to attack. `CHOICE_SHARE` of the time budget must pay for them."""
        data, seconds = self.validation, self.settings.seconds
        usual = SCREENED_VALUES * min(seconds, 1800) / math.prod(data.input_shape)
        affordable = CHOICE_SHARE * seconds / (SCREENING_PASSES * sum(each.cost or TINY for each in members))
        return data.limited(round(min(max(SCREENED_SAMPLES, share * usual), max(FEWEST_SCREENED, share * affordable))))

    def guesses(self, member: Member) -> bool:
        labels = self.validation.labels
        commonest = labels.bincount().max().item() / len(labels)
        return (member.validation_accuracy or 0) <= commonest + 0.02 * (1 - commonest)

    def collapse(self, member: Member, recipe: Recipe, robust: float, expected: float) -> str:
        """How it collapsed, if it did. `robust` is its accuracy under attack, and `expected` its audition's."""
        if self.guesses(member):
            return "it does no better than guessing"
        data = self.samples([member])

        def far_below(level: float) -> bool:
            return robust < level / 2 and (level - robust) * len(data) >= TELLING_LOSS

        if recipe.scatter and far_below(stepped := self._after_one_step(member, data.limited(ONE_STEP_SAMPLES))):
            return f"it keeps {stepped:.1%} after one step, so it learned to cheat the training attack"
        if far_below(expected):
            return f"a short run had reached {expected:.1%} under attack, so it learned to cheat the training attack"
        return ""

    def _after_one_step(self, member: Member, data: Dataset) -> float:
        attack = FGSM(eps=self.settings.eps, norm=self.settings.norm)
        defense = Defense([member], data.input_shape, data.classes, "avel")
        return 1 - attack.run(defense, data.samples[:], data.labels).success.double().mean().item()
