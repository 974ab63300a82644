"""A defense trained against an attacker, with its recipe, size and members chosen on validation data."""

import math
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from shieldwall.building import photos, recipes
from shieldwall.building.adversary import Recipe
from shieldwall.building.auditions import AUDITION_SHARE, TELLING_STEPS, Auditions
from shieldwall.building.members import Trainer
from shieldwall.building.settings import distinct, kinds
from shieldwall.building.spreading import train_all
from shieldwall.building.vetting import CHOICE_SHARE, Vetting
from shieldwall.building.workshop import Workshop
from shieldwall.defense import Member
from shieldwall.errors import InputError
from shieldwall.models import Diverged
from shieldwall.progress import Progress
from shieldwall.transforms import get

EPOCHS = 80
# Running over is better than ending with no member, so one always gets this share of its time.
LEAST_SHARE = 0.25

Plan = dict[str, Any]


class Hardening:
    def __init__(self, trainer: Trainer, workshop: Workshop, progress: Progress, reserved: float = 0) -> None:
        """`progress` counts up to 1. `reserved` seconds of the time budget are left for what follows the training."""
        self.trainer, self.workshop, self.progress, self.reserved = trainer, workshop, progress, reserved
        self.settings = trainer.settings
        self.vetting = Vetting(trainer.validation, trainer.settings)
        self._ahead: dict[str, Member | Diverged] = {}
        self._sound: dict[Member, float] = {}
        """The members that did not collapse, with their accuracy under attack."""

    def members(self) -> list[Member]:
        with self.progress.unpaced():
            plan = self.workshop.finding("plan", self._plan)
            chosen = [Recipe(**each) for each in plan["recipes"]]
            names, archs = distinct([each.transform for each in chosen]), cycle(kinds(plan["arch"]))
            jobs = [(name, recipe, plan | {"arch": next(archs)}) for name, recipe in zip(names, chosen, strict=True)]
            waiting = [job for job in jobs if job[0] not in self.workshop.finished]
            self.progress.reach(1 - len(waiting) * _share(plan))
        if self.workshop.pool.remote:
            self._train_ahead(waiting)
        for name, recipe, own_plan in jobs:
            # A second try takes its time from the members still to come.
            if self._can_do_without(name, plan):
                self.progress.note(f"{name} was left out: the time budget is spent.")
            else:
                self._add(name, recipe, own_plan)
        if not self._sound:
            raise InputError(
                f"No member learned anything at eps {self.settings.eps:g}: training was too short, or the classes are "
                "closer together than that. Build again with --overwrite, and more time or a lower eps."
            )
        kept = self.workshop.finding("ensemble", self._choose)["kept"]
        return [member for member in self._sound if member.name in kept]

    def _plan(self) -> Plan:
        if photos.suits(self.trainer):
            plan = photos.plan(self.trainer, max(self._time_left(), LEAST_SHARE * self.settings.seconds))
        else:
            plan = Auditions(self.trainer, self.vetting, self.progress).plan()
        if (seconds := plan["seconds"]) and seconds < TELLING_STEPS * photos.seconds_a_step(self.trainer):
            self.progress.note(
                f"The time budget leaves a member fewer than {TELLING_STEPS} steps of training. Raise it, or use a "
                "smaller network or --size."
            )
        chosen = dict.fromkeys(str(Recipe(**each)) for each in plan["recipes"])
        self.progress.note(f"Chose {plan['arch']}, with: {'; '.join(chosen)}.")
        return plan

    def _train_ahead(self, jobs: list[tuple[str, Recipe, Plan]]) -> None:
        """Every member's first try, side by side on the cluster."""
        self.progress.describe("Training on the cluster")
        for index, member in train_all([self._training(*job, counted=False) for job in jobs], self.workshop.pool):
            name, _, plan = jobs[index]
            self._ahead[name] = member if isinstance(member, Diverged) else self.workshop.keep(name, member)
            self.progress.advance(_share(plan))

    def _training(self, title: str, recipe: Recipe, plan: Plan, counted: bool) -> Callable[[], Member]:
        """Unless `counted`, it leaves the progress bar alone, and so can run on a cluster."""
        return partial(
            self.trainer.train,
            title,
            get(recipe.transform),
            (lambda done: self.progress.advance(done * _share(plan))) if counted else lambda _: None,
            recipe=recipe,
            arch=plan["arch"],
            epochs=self.settings.epochs or plan.get("epochs", EPOCHS),
            seconds=self._seconds(plan),
        )

    def _add(self, name: str, recipe: Recipe, plan: Plan) -> None:
        """Train a member, and once more with a cautious recipe if it collapses."""
        if not (cause := self._attempt(name, recipe, plan, counted=True)):
            return
        title = f"{name}, retrained"
        resumed = title in self.workshop.finished
        if self._can_do_without(title, plan):
            fate = "It is dropped: the time budget is spent."
        elif not resumed and (step := photos.seconds_a_step(self.trainer)) > self._seconds(plan):
            fate = f"It is dropped: a step of training takes {step:.3g} s, which is too long for this time budget."
        else:
            self.progress.note(f"{name} collapsed: {cause}. It is retrained.")
            if cause := self._attempt(title, recipes.cautious(recipe), plan, counted=False):
                self.progress.note(f"{title} collapsed: {cause}. It is dropped.")
            return
        self.progress.note(f"{name} collapsed: {cause}. {fate}")

    def _attempt(self, title: str, recipe: Recipe, plan: Plan, counted: bool) -> str:
        """Train a member and keep it, or return how it collapsed."""
        self.progress.describe(f"Training {title}")
        try:
            member = self._ahead.pop(title, None)
            if member is None:
                member = self.workshop.member(title, self._training(title, recipe, plan, counted))
            if isinstance(member, Diverged):
                raise member
        except Diverged:
            return "its loss diverged"
        member.to(self.trainer.device)
        robust = self.workshop.finding(title, partial(self.vetting.accuracy, [member]))
        self.progress.note(f"{title}: {member.validation_accuracy:.1%} clean, {robust:.1%} under a quick attack.")
        expected = plan.get("expected", {}).get(recipe.transform, 0)
        if not (cause := self.vetting.collapse(member, recipe, robust, expected)):
            self._sound[member] = robust
        return cause

    def _choose(self) -> dict[str, Any]:
        """The best few members together. A weak one drags an average down, so each size is attacked."""
        ranked = sorted(self._sound, key=self._sound.__getitem__, reverse=True)
        scores = [self._sound[ranked[0]], *(self.vetting.accuracy(ranked[:size]) for size in range(2, len(ranked) + 1))]
        size = max(range(1, len(ranked) + 1), key=lambda size: (scores[size - 1], size))
        if len(ranked) > 1:
            together = max(scores[1:])
            verdict = "beats" if together > scores[0] else "does not beat"
            self.progress.note(
                f"The ensemble {verdict} its best member on validation data: {together:.1%} against {scores[0]:.1%} "
                f"under a quick attack. Keeping {size} of {len(ranked)} members."
            )
        return {"kept": [member.name for member in ranked[:size]], "attacked, by size": scores}

    def _can_do_without(self, title: str, plan: Plan) -> bool:
        """Whether training this member would overrun the time budget, when there is already one to end with."""
        late = plan["seconds"] and self._time_left() < LEAST_SHARE * plan["seconds"]
        return bool(late and self._sound and title not in self._ahead and title not in self.workshop.finished)

    def _seconds(self, plan: Plan) -> float:
        """The time for a member that starts now."""
        planned = plan["seconds"]
        return min(planned, max(self._time_left(), LEAST_SHARE * planned)) if planned else math.inf

    def _time_left(self) -> float:
        return (1 - CHOICE_SHARE) * self.settings.seconds - self.reserved - self.progress.elapsed


def _share(plan: Plan) -> float:
    """One member's share of the progress bar."""
    return (1 - AUDITION_SHARE) / len(plan["recipes"])
