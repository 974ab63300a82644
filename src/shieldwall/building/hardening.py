"""A defense trained against an attacker, with its recipe, size and members chosen on validation data."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import Any

from shieldwall.attacks import FGSM
from shieldwall.attacks.norms import TINY
from shieldwall.building import photos, recipes
from shieldwall.building.adversary import Recipe
from shieldwall.building.members import Trainer
from shieldwall.building.settings import distinct, kinds
from shieldwall.building.spreading import train_all
from shieldwall.building.workshop import Workshop
from shieldwall.data import Dataset
from shieldwall.defense import Defense, Member
from shieldwall.errors import InputError
from shieldwall.evaluation.screening import STEPS, screen
from shieldwall.models import Diverged
from shieldwall.notation import parse_call
from shieldwall.progress import Progress
from shieldwall.tensors import as_inputs
from shieldwall.transforms import get

MEMBERS, EPOCHS = 3, 80
# Shares of the time budget. The rest is for the undefended model, and for attacking the candidates.
AUDITION_SHARE, TRAINING_SHARE = 0.08, 0.8
CHOICE_SHARE = 0.07
# An audition takes up to so many steps, and says nothing if the time allows fewer than so many.
AUDITION_STEPS, TELLING_STEPS = 400, 10
MIN_VALIDATION = 20
# The validation samples attacked are limited by this many input values for each second of the budget.
SCREENED_VALUES, SCREENED_SAMPLES = 1500, 50
# Slow members get fewer still. Attacking a sample takes up to so many times as long as classifying it.
SCREENING_PASSES, FEWEST_SCREENED = 5 * STEPS, 4
ONE_STEP_SAMPLES = 500
# Fewer samples than this, lost between one step and many, may be chance.
TELLING_LOSS = 4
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


class Hardening:
    def __init__(self, trainer: Trainer, workshop: Workshop, progress: Progress) -> None:
        """`progress` counts up to 1."""
        self.trainer, self.workshop, self.progress = trainer, workshop, progress
        self.settings = trainer.settings
        self.seconds = 60 * (self.settings.time_budget or math.inf)
        self.small_arch = next(iter(SIZES)) if trainer.images and not self.settings.arch else trainer.arch
        self._ahead: dict[str, Member | Diverged] = {}

    def members(self) -> list[Member]:
        plan = self.workshop.finding("plan", self._plan)
        chosen = [Recipe(**each) for each in plan["recipes"]]
        names = distinct([each.transform for each in chosen])
        jobs = list(zip(names, chosen, (plan | {"arch": arch} for arch in cycle(kinds(plan["arch"]))), strict=False))
        if self.workshop.pool.remote:
            self._train_ahead([job for job in jobs if job[0] not in self.workshop.finished])
        trained: dict[Member, float] = {}
        for name, recipe, own_plan in jobs:
            # A second try takes its time from the members still to come.
            late = self.settings.time_budget and self._time_left() < plan["seconds"] / 4
            if late and trained and name not in self._ahead:
                self.progress.note(f"{name} was left out: the time budget is spent.")
            elif found := self._member(name, recipe, own_plan):
                trained[found[0]] = found[1]
        if not trained:
            raise InputError(
                f"No member learned anything at eps {self.settings.eps:g}: the classes may be closer together than "
                "that. Build again with --overwrite, and a lower eps or more time."
            )
        names = self.workshop.finding("ensemble", partial(self._choose, trained))["kept"]
        return [member for member in trained if member.name in names]

    def _plan(self) -> dict[str, Any]:
        if photos.suits(self.trainer):
            plan = photos.plan(self.trainer, self._time_left())
            self.progress.advance(AUDITION_SHARE)
        else:
            plan = self._plan_by_auditions()
        chosen = dict.fromkeys(str(Recipe(**each)) for each in plan["recipes"])
        self.progress.note(f"Chose {plan['arch']}, with: {'; '.join(chosen)}.")
        return plan

    def _plan_by_auditions(self) -> dict[str, Any]:
        given = [repr(each) for each in self.settings.pool().values()]
        make = recipes.baseline if self.settings.kind.training == "pgd" else recipes.standard
        pool = [make(each, shift=False) for each in dict.fromkeys(given)] or recipes.candidates(self.trainer)
        runs = len(pool) + self.trainer.images
        auditions = {pool[0]: self._audition(pool[0], runs)}
        steps = self._length()[1]
        telling = self._audition_seconds(runs) >= TELLING_STEPS * auditions[pool[0]]["seconds an epoch"] / steps
        if not telling:
            self.progress.note(
                "The time budget is too short to compare recipes on this data. Raise it for a better defense."
            )
            pool = pool[:1]
        auditions |= {recipe: self._audition(recipe, runs) for recipe in pool[1:]}
        pool.sort(key=lambda recipe: auditions[recipe]["robust"], reverse=True)
        best = pool[0]
        rivals = [each for each in pool if auditions[each]["robust"] >= auditions[best]["robust"] - NEAR_TIE]
        rivals = [each for each in rivals if auditions[each]["robust"]] or pool
        shift = False
        if self.trainer.images and telling:
            shifted = best.model_copy(update={"shift": True})
            auditions[shifted] = self._audition(shifted, runs)
            shift = auditions[shifted]["robust"] > auditions[best]["robust"] - SHIFT_HARM
        chosen = [make(each, shift) for each in given] or [
            each.model_copy(update={"shift": shift and index % 2 == 0})
            for index, each in enumerate(islice(cycle(rivals), MEMBERS))
        ]
        seconds = TRAINING_SHARE * self.seconds / len(chosen)
        epochs, arch = seconds / auditions[best]["seconds an epoch"], self.small_arch
        if arch in SIZES and not self.settings.arch and self.settings.time_budget:
            arch = max(
                (size for size in SIZES if epochs / SIZES[size] >= ENOUGH_EPOCHS), key=SIZES.__getitem__, default=arch
            )
        return {
            "auditions": {str(recipe): result for recipe, result in auditions.items()},
            "recipes": [recipe.model_dump(mode="json") for recipe in chosen],
            "expected": {recipe.transform: auditions[recipe]["robust"] for recipe in pool},
            "arch": self.settings.arch or arch,
            "seconds": seconds if self.settings.time_budget else None,
        }

    def _audition(self, recipe: Recipe, runs: int) -> dict[str, float]:
        epochs, steps = self._length()
        epochs = min(math.ceil(AUDITION_STEPS / steps), epochs)
        self.progress.describe(f"Trying {recipe}")
        result = {"clean": 0.0, "robust": 0.0}
        with suppress(Diverged):
            member = self.trainer.train(
                "audition",
                get(recipe.transform),
                lambda share: self.progress.advance(share * AUDITION_SHARE / runs),
                recipe=recipe,
                arch=self.small_arch,
                epochs=epochs,
                seconds=self._audition_seconds(runs),
            )
            # Always giving the commonest class cannot be attacked, and must not win for that.
            robust = 0 if self._guesses(member) else self._screen([member], share=0.5)
            result = {"clean": member.validation_accuracy or 0, "robust": robust}
        self.progress.note(f"Tried {recipe}: {result['clean']:.1%} clean, {result['robust']:.1%} attacked.")
        return result | {"seconds an epoch": self.trainer.seconds_an_epoch or 1}

    def _train_ahead(self, jobs: list[tuple[str, Recipe, dict[str, Any]]]) -> None:
        """Every member's first try, side by side on the cluster."""
        self.progress.describe("Training on the cluster")
        for index, member in train_all([self._training(*job, counted=False) for job in jobs], self.workshop.pool):
            name, _, plan = jobs[index]
            self._ahead[name] = member if isinstance(member, Diverged) else self.workshop.keep(name, member)
            self.progress.advance((1 - AUDITION_SHARE) / len(plan["recipes"]))

    def _training(self, title: str, recipe: Recipe, plan: dict[str, Any], counted: bool) -> Callable[[], Member]:
        """Unless `counted`, it leaves the progress bar alone, and so can run on a cluster."""
        share, seconds = (1 - AUDITION_SHARE) / len(plan["recipes"]), plan["seconds"]
        return partial(
            self.trainer.train,
            title,
            get(recipe.transform),
            (lambda done: self.progress.advance(done * share)) if counted else lambda _: None,
            recipe=recipe,
            arch=plan["arch"],
            epochs=self.settings.epochs or plan.get("epochs", EPOCHS),
            seconds=min(seconds, max(self._time_left(), seconds / 4)) if seconds else math.inf,
        )

    def _member(self, name: str, recipe: Recipe, plan: dict[str, Any]) -> tuple[Member, float] | None:
        """A member with its accuracy under attack, or None if it collapsed twice."""
        for title, tried in ((name, recipe), (f"{name}, retrained", recipes.cautious(recipe))):
            self.progress.describe(f"Training {title}")
            try:
                member = self._ahead.pop(title, None)
                if member is None:
                    member = self.workshop.member(title, self._training(title, tried, plan, counted=title == name))
                if isinstance(member, Diverged):
                    raise member
            except Diverged:
                cause = "its loss diverged"
            else:
                member.to(self.trainer.device)
                robust = self.workshop.finding(title, partial(self._screen, [member]))
                self.progress.note(f"{title}: {member.validation_accuracy:.1%} clean, {robust:.1%} attacked.")
                if not (cause := self._collapse(member, robust, plan, tried)):
                    return member, robust
            self.progress.note(f"{title} collapsed: {cause}. It is {'retrained' if title == name else 'dropped'}.")
        return None

    def _collapse(self, member: Member, robust: float, plan: dict[str, Any], recipe: Recipe) -> str:
        if self._guesses(member):
            return "it does no better than guessing"
        data = self._screened([member])

        def far_below(level: float) -> bool:
            return robust < level / 2 and (level - robust) * len(data) >= TELLING_LOSS

        if recipe.scatter and far_below(stepped := self._after_one_step(member, data.limited(ONE_STEP_SAMPLES))):
            return f"it keeps {stepped:.1%} after one step, so it learned to cheat the training attack"
        if far_below(expected := plan.get("expected", {}).get(recipe.transform, 0)):
            return f"a short run had reached {expected:.1%} under attack, so it learned to cheat the training attack"
        return ""

    def _after_one_step(self, member: Member, data: Dataset) -> float:
        attack = FGSM(eps=self.settings.eps, norm=self.settings.norm)
        defense = Defense([member], data.input_shape, data.classes, "avel")
        return 1 - attack.run(defense, data.samples[:], data.labels).success.double().mean().item()

    def _guesses(self, member: Member) -> bool:
        labels = self.trainer.validation.labels
        commonest = labels.bincount().max().item() / len(labels)
        return (member.validation_accuracy or 0) <= commonest + 0.02 * (1 - commonest)

    def _choose(self, trained: dict[Member, float]) -> dict[str, Any]:
        """The best few members together. A weak one drags an average down, so each size is attacked."""
        ranked = sorted(trained, key=trained.__getitem__, reverse=True)
        scores = [trained[ranked[0]], *(self._screen(ranked[:size]) for size in range(2, len(ranked) + 1))]
        size = max(range(1, len(ranked) + 1), key=lambda size: (scores[size - 1], size))
        if len(ranked) > 1:
            together = max(scores[1:])
            verdict = "beats" if together > scores[0] else "does not beat"
            self.progress.note(
                f"The ensemble {verdict} its best member on validation data: {together:.1%} against {scores[0]:.1%} "
                f"under a quick attack. Keeping {size} of {len(ranked)} members."
            )
        return {"kept": [member.name for member in ranked[:size]], "attacked, by size": scores}

    def _screen(self, members: Sequence[Member], share: float = 1) -> float:
        settings, data = self.settings, self._screened(members, share)
        defense = Defense(members, data.input_shape, data.classes, settings.strategy)
        return screen(
            defense, as_inputs(data.samples[:]), data.labels, settings.eps or 0, settings.norm, settings.seed
        ).accuracy

    def _screened(self, members: Sequence[Member], share: float = 1) -> Dataset:
        """The validation samples to attack. `CHOICE_SHARE` of the time budget must pay for them."""
        data = self.trainer.validation
        usual = SCREENED_VALUES * min(self.seconds, 1800) / math.prod(data.input_shape)
        affordable = CHOICE_SHARE * self.seconds / (SCREENING_PASSES * sum(each.cost or TINY for each in members))
        return data.limited(round(min(max(SCREENED_SAMPLES, share * usual), max(FEWEST_SCREENED, share * affordable))))

    def _audition_seconds(self, runs: int) -> float:
        """A very short budget gives more of itself: the wrong recipe would cost more than the time."""
        return max(AUDITION_SHARE * self.seconds / runs, min(0.04 * self.seconds, 3))

    def _length(self) -> tuple[float, int]:
        return self.trainer.how_to_train(parse_call(self.small_arch)[0]).plan(len(self.trainer.training))

    def _time_left(self) -> float:
        return (1 - CHOICE_SHARE) * self.seconds - self.progress.elapsed
