"""Planning a hardening by trying each recipe briefly on the user's data."""

import math
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

from shieldwall.building import recipes
from shieldwall.building.adversary import Recipe
from shieldwall.building.members import Trainer
from shieldwall.building.vetting import Vetting
from shieldwall.models import Diverged
from shieldwall.notation import parse_call
from shieldwall.progress import Progress
from shieldwall.transforms import get

MEMBERS = 3
# Shares of the time budget. The rest is for the undefended model, and for attacking the candidates.
AUDITION_SHARE, TRAINING_SHARE = 0.08, 0.8
# An audition takes up to so many steps, and says nothing if the time allows fewer than so many.
AUDITION_STEPS, TELLING_STEPS = 400, 10
# Larger networks and their time a step, relative to the first. One is chosen that gets enough epochs.
SIZES = {
    "compact(width=16, depth=2)": 1.0,
    "compact(width=24, depth=3)": 2.2,
    "compact(width=32, depth=3)": 3.1,
    "compact(width=48, depth=3)": 5.7,
}
ENOUGH_EPOCHS = 14
# Recipes this close to the best one also get members, which makes the ensemble more diverse.
NEAR_TIE = 0.01
# Shifts help in long runs but cost in short ones, so every other member gets them, unless they cost this much.
SHIFT_HARM = 0.05


class Auditions:
    def __init__(self, trainer: Trainer, vetting: Vetting, progress: Progress) -> None:
        """`progress` advances by up to `AUDITION_SHARE`."""
        self.trainer, self.vetting, self.progress = trainer, vetting, progress
        self.settings = settings = trainer.settings
        self.given = [repr(each) for each in settings.pool().values()]
        self.recipe = recipes.baseline if settings.kind.training == "pgd" else recipes.standard
        self.pool = [self.recipe(each, shift=False) for each in dict.fromkeys(self.given)] or recipes.candidates(
            trainer
        )
        self.runs = len(self.pool) + trainer.images
        # A very short budget gives more of itself: the wrong recipe would cost more than the time.
        self.seconds = max(AUDITION_SHARE * settings.seconds / self.runs, min(0.04 * settings.seconds, 3))
        self.arch = next(iter(SIZES)) if trainer.images and not settings.arch else trainer.arch
        self.epochs, self.steps = trainer.how_to_train(parse_call(self.arch)[0]).plan(len(trainer.training))
        self.results: dict[Recipe, dict[str, float]] = {}

    def plan(self) -> dict[str, Any]:
        """The recipes, the network, and each member's seconds."""
        telling = self.seconds >= TELLING_STEPS * self._result(self.pool[0])["seconds an epoch"] / self.steps
        if not telling:
            self.progress.note(
                "The time budget is too short to compare recipes on this data. Raise it for a better defense."
            )
        ranked = sorted(self.pool if telling else self.pool[:1], key=self._robust, reverse=True)
        best = ranked[0]
        shift = self.trainer.images and telling and self._shifts_do_no_harm(best)
        rivals = [each for each in ranked if self._robust(each) >= self._robust(best) - NEAR_TIE]
        rivals = [each for each in rivals if self._robust(each)] or ranked
        chosen = [self.recipe(each, shift) for each in self.given] or [
            each.model_copy(update={"shift": shift and index % 2 == 0})
            for index, each in enumerate(islice(cycle(rivals), MEMBERS))
        ]
        seconds = TRAINING_SHARE * self.settings.seconds / len(chosen)
        return {
            "auditions": {str(recipe): result for recipe, result in self.results.items()},
            "recipes": [recipe.model_dump(mode="json") for recipe in chosen],
            "expected": {recipe.transform: self._robust(recipe) for recipe in ranked},
            "arch": self.settings.arch or self._largest_arch(seconds / self._result(best)["seconds an epoch"]),
            "seconds": seconds if self.settings.time_budget else None,
        }

    def _shifts_do_no_harm(self, recipe: Recipe) -> bool:
        return self._robust(recipe.model_copy(update={"shift": True})) > self._robust(recipe) - SHIFT_HARM

    def _largest_arch(self, epochs: float) -> str:
        """For the time in which the auditions' network would train for so many `epochs`."""
        if self.arch not in SIZES or not self.settings.time_budget:
            return self.arch
        affordable = (size for size in SIZES if epochs / SIZES[size] >= ENOUGH_EPOCHS)
        return max(affordable, key=SIZES.__getitem__, default=self.arch)

    def _robust(self, recipe: Recipe) -> float:
        return self._result(recipe)["robust"]

    def _result(self, recipe: Recipe) -> dict[str, float]:
        if recipe not in self.results:
            self.results[recipe] = self._hold(recipe)
        return self.results[recipe]

    def _hold(self, recipe: Recipe) -> dict[str, float]:
        self.progress.describe(f"Trying {recipe}")
        result = {"clean": 0.0, "robust": 0.0}
        with suppress(Diverged):
            member = self.trainer.train(
                "audition",
                get(recipe.transform),
                lambda share: self.progress.advance(share * AUDITION_SHARE / self.runs),
                recipe=recipe,
                arch=self.arch,
                epochs=min(math.ceil(AUDITION_STEPS / self.steps), self.epochs),
                seconds=self.seconds,
            )
            # Always giving the commonest class cannot be attacked, and must not win for that.
            robust = 0 if self.vetting.guesses(member) else self.vetting.accuracy([member], share=0.5)
            result = {"clean": member.validation_accuracy or 0, "robust": robust}
        self.progress.note(f"Tried {recipe}: {result['clean']:.1%} clean, {result['robust']:.1%} under a quick attack.")
        return result | {"seconds an epoch": self.trainer.seconds_an_epoch or 1}
