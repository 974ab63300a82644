"""The attacker who knows everything.

Every kind of attack runs briefly on all survivors. Its long form then runs on the survivors closest to
failing, and moves on to the next closest for as long as it keeps breaking some.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from shieldwall.attacks import APGD, MIM, PGD, Attack, Corners, Square, Victim
from shieldwall.attacks.losses import margin
from shieldwall.defense import Defense
from shieldwall.evaluation import checks
from shieldwall.evaluation.substitute import train_substitute
from shieldwall.evaluation.target import Model
from shieldwall.evaluation.trial import Attempt, Trial

THREAT = "adaptive"
CLOSEST_SHARE, FEWEST = 0.15, 8
# With a random model, a gain of less than this many samples may be the luck of the draws.
REAL_GAIN = 0.5


def attack_adaptively(trial: Trial) -> Victim:
    """Run the attacks and the checks on them. Returns the victim that the gradient attacks followed."""
    attacker = _Attacker(trial)
    attacker.follow_gradients()
    attacker.finish_climbing()
    misleading = not checks.gradients_work(trial, attacker.victim)
    first_blind = len(trial.attempts)
    attacker.search_blindly()
    if not checks.white_box_is_stronger(trial, trial.attempts[first_blind:]) or misleading:
        attacker.do_without_gradients()
    return attacker.victim


class _Attacker:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.defense = trial, trial.target.defense
        self.victim = checks.steadied(trial, trial.target.victim)
        self.steps = trial.settings.scaled
        self.budget = {"eps": trial.settings.eps, "norm": trial.settings.norm, "stop_early": True}
        self.rivals = min(9, len(trial.target.classes) - 1)

    def follow_gradients(self) -> None:
        self.on_all("APGD, short", APGD(steps=self.steps(15), **self.budget))
        self.on_all("APGD", APGD(steps=self.steps(60), **self.budget))
        if self.defense and (len(self.defense.members) > 1 or self.defense.is_random):
            # Votes saturate where members are sure; their mean logit does not.
            victim = replace(self.victim, loss=_mean_logit_margin(self.trial.target.transparent[0]))
            self.on_all("PGD on mean logits", PGD(steps=self.steps(40), momentum=0.9, **self.budget), victim)
        elif self.victim.random:
            self.on_all("PGD with momentum", PGD(steps=self.steps(100), momentum=0.9, loss="margin", **self.budget))
        targeted = APGD(loss="dlr", rivals=self.rivals, steps=self.steps(15), **self.budget)
        self.on_all("targeted APGD, short", targeted)
        if self.trial.settings.norm == "linf":
            self.on_all("corner flips, short", Corners(steps=self.steps(40), **self.budget))
            self.closest_first("corner flips", Corners(steps=self.steps(60), rivals=self.rivals, **self.budget))
        self.closest_first("targeted APGD", targeted.model_copy(update={"steps": self.steps(100)}))
        self.closest_first("APGD, restarts", APGD(steps=self.steps(100), restarts=3, **self.budget))

    def finish_climbing(self) -> None:
        rows = checks.unconverged(self.trial)
        longer = self.attempt("APGD, long", APGD(steps=self.steps(400), **self.budget), rows, start=self.trial.points)
        checks.report_convergence(self.trial, longer)

    def search_blindly(self) -> None:
        if self.defense and self.defense.undefended:
            self.transfer("transfer from the undefended model", self.defense.undefended)
        self.on_all("Square, short", Square(steps=self.steps(300), **self.budget), self.undrawn)
        self.closest_first("Square", Square(steps=self.steps(5000), **self.budget), self.undrawn)

    def do_without_gradients(self) -> None:
        if len(self.trial.survivors()):
            self.transfer("transfer from a substitute", train_substitute(self.trial, self.trial.target))
        square = Square(steps=self.steps(5000), **self.budget)
        self.on_all("Square on all survivors", square, self.undrawn)
        self.closest_first("Square, restarts", square.model_copy(update={"restarts": 2}), self.undrawn)

    @property
    def undrawn(self) -> Victim:
        return replace(self.victim, draws=1)

    def transfer(self, name: str, source: Model) -> None:
        self.on_all(name, MIM(steps=self.steps(40), **self.budget | {"stop_early": False}), source)

    def on_all(self, name: str, attack: Attack, model: Model | None = None) -> None:
        self.attempt(name, attack, self.trial.survivors(), model)

    def closest_first(self, name: str, attack: Attack, model: Model | None = None) -> None:
        waiting = self.trial.survivors()
        for rows in waiting.split(max(FEWEST, math.ceil(CLOSEST_SHARE * len(waiting)))):
            attempt = self.attempt(name, attack, rows, model)
            if attempt is None or attempt.gained < REAL_GAIN:
                return

    def attempt(
        self, name: str, attack: Attack, rows: Tensor, model: Model | None = None, start: Tensor | None = None
    ) -> Attempt | None:
        craft = self.trial.using(attack, self.victim if model is None else model, start)
        return self.trial.attempt(THREAT, name, craft, rows)


def _mean_logit_margin(defense: Defense) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: margin(defense.member_logits(x).mean(1), y)
