"""The state of one evaluation: each sample's most damaging point so far, and the account of every attack."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from shieldwall.attacks import Attack, BoundedAttack, Result, Victim
from shieldwall.attacks.norms import BALLS, length
from shieldwall.evaluation.journal import Journal, Tensors
from shieldwall.evaluation.settings import EvaluationSettings
from shieldwall.evaluation.target import Model, Target
from shieldwall.parallel import Pool
from shieldwall.progress import Progress, note
from shieldwall.randomness import derive_seed, isolated_randomness
from shieldwall.records import Check

# From the inputs, their labels and their rows to adversarial inputs.
Craft = Callable[[Tensor, Tensor, Tensor], Result | Tensors]

COUNTS = ("queries", "gradients", "nan_gradient", "zero_gradient", "still_rising")
# Input values attacked between two saves of the journal.
PIECE_VALUES, FEWEST_IN_PIECE = 2**18, 32
FINAL_CARE = 3


@dataclass(frozen=True)
class Attempt:
    """One attack on some samples."""

    threat: str
    name: str
    rows: Tensor
    measures: Tensors
    """One value a row: `COUNTS`, `correct`, `dissimilarity`, `seconds`, and what the attack added."""
    gained: float
    """How many more samples are wrong after it."""
    remaining: float
    """The worst-case accuracy after it."""


class Trial:
    def __init__(
        self,
        target: Target,
        x: Tensor,
        y: Tensor,
        settings: EvaluationSettings,
        journal: Journal,
        shown: bool,
        pool: Pool | None = None,
    ) -> None:
        self.target, self.x, self.y = target, x, y
        self.settings, self.journal, self.shown = settings, journal, shown
        self.pool = pool or Pool()
        _send(target, x, self.pool)
        self.rows = torch.arange(len(x))
        self.attempts: list[Attempt] = []
        self.checks: list[Check] = []
        self._seeds = count()
        self._on_step: Callable[[float], None] = lambda _: None
        self.clean = self.judge(x, y, care=FINAL_CARE)
        self.points, self.correct = x.clone(), self.clean.clone()
        self.closeness = torch.full((len(x),), -torch.inf)
        self.culprits = [""] * len(x)
        self.by_threat: dict[str, Tensor] = {}

    def seed(self) -> int:
        """A new seed on each call, and the same sequence in each run."""
        return derive_seed(self.settings.seed, next(self._seeds))

    def note(self, text: str) -> None:
        note(text, self.shown)

    def survivors(self) -> Tensor:
        """The samples that can still be right, the closest to failing first."""
        rows = self.rows[self.correct > 0]
        return rows[self.closeness[rows].argsort(descending=True, stable=True)]

    def judge(self, x: Tensor, y: Tensor, strategy: str | None = None, care: float = 1) -> Tensor:
        seed = self.seed()
        return self.journal.remember(lambda: {"": self.target.correctness(x, y, seed, strategy, care)})[""]

    def using(self, attack: Attack, model: Model | Victim, start: Tensor | None = None) -> Craft:
        """`attack` on `model`, under a seed of its own. `start` has a point for every sample."""
        seeded = attack.model_copy(update={"seed": self.seed()})
        if isinstance(model, Victim) and isinstance(attack, BoundedAttack) and not self.pool.remote:
            model = self._reporting(model, attack)
        return lambda x, y, rows: seeded.run(model, x, y, start=None if start is None else start[rows].to(x.device))

    def _reporting(self, victim: Victim, attack: BoundedAttack) -> Victim:
        """`victim`, telling the progress bar of each step: one long attack can take minutes."""
        settings = attack.model_dump()
        runs = max(1, settings.get("rivals", 0) if settings.get("loss", "dlr") == "dlr" else 0)
        share = 1 / (settings["steps"] * attack.restarts * runs * victim.draws)

        def told(function: Any) -> Any:
            def call(x: Tensor, *others: Tensor) -> Tensor:
                self._on_step(share * len(x))
                return function(x, *others)

            return function and call

        return replace(
            victim, scores=told(victim.scores), cheap_scores=told(victim.cheap_scores), loss=told(victim.loss)
        )

    def craft(self, title: str, craft: Craft, rows: Tensor) -> Tensors:
        """`points` and measures for these rows, which do not count toward the headline."""
        values = PIECE_VALUES * (1 if self.target.device.type == "cpu" else 16)
        parts = rows.tensor_split(math.ceil(len(rows) / max(FEWEST_IN_PIECE, values // self.x[0].numel())))
        jobs = [(self.x[part], self.y[part], part.clone(), self.seed()) for part in parts]
        attack, pieces, done = partial(_crafted, craft, self.target.device), {}, 0
        with Progress(title, len(rows), self.shown) as progress:
            self._on_step = progress.advance
            for index, piece in self.journal.remember_each(attack, jobs, self.pool):
                pieces[index] = piece
                progress.reach(done := done + len(parts[index]))
        made = {key: torch.cat([pieces[index][key] for index in range(len(parts))]) for key in pieces[0]}
        return made | {"dissimilarity": dissimilarity(made["points"], self.x[rows])}

    def attempt(self, threat: str, name: str, craft: Craft, rows: Tensor) -> Attempt | None:
        """Attack these rows, if there are any, and count the result."""
        return self.enter(threat, name, self.craft(name, craft, rows), rows) if len(rows) else None

    def enter(self, threat: str, name: str, made: Tensors, rows: Tensor) -> Attempt:
        """Judge crafted points, after pulling any that exceed the budget back into it, and keep the worst."""
        x, y, seed = self.x[rows], self.y[rows], self.seed()
        points = BALLS[self.settings.norm](x, self.settings.eps).project(torch.arange(len(rows)), made["points"])
        correct = self.judge(points, y)
        closeness = self.journal.remember(lambda: {"": self.target.closeness(points, y, seed)})[""]
        before = self.correct[rows]
        worse = (correct < before) | ((correct == before) & (correct > 0) & (closeness > self.closeness[rows]))
        self.points[rows[worse]], self.closeness[rows[worse]] = points[worse], closeness[worse]
        self.correct[rows] = before.minimum(correct)
        for row in rows[correct < before].tolist():
            self.culprits[row] = name
        lowest = self.by_threat.setdefault(threat, self.clean.clone())
        lowest[rows] = lowest[rows].minimum(correct)
        measures = {key: value for key, value in made.items() if key != "points"}
        measures |= {"correct": correct, "dissimilarity": dissimilarity(points, x)}
        gained, remaining = (before - self.correct[rows]).sum().item(), self.correct.mean().item()
        self.attempts.append(attempt := Attempt(threat, name, rows, measures, gained, remaining))
        self.note(f"{threat:15}{name:44}{len(rows):6} attacked, {remaining:6.1%} left")
        return attempt

    def conclude(self) -> None:
        """The lowest of several noisy estimates is too low, so a random model's worst points are judged afresh."""
        if self.target.random:
            self.correct = self.judge(self.points, self.y, care=FINAL_CARE)


def _send(target: Target, x: Tensor, pool: Pool) -> None:
    """Give a cluster's workers the weights once, not with every attack."""
    if not pool.remote:
        return
    if defense := target.defense:
        for member in filter(None, [defense.undefended, *defense.members, *target.transparent[0].members]):
            pool.share(member.model)
            pool.share(member)
    pool.share(model := target.model)
    if not isinstance(model, Victim):
        # A faster twin holds compiled code, so each worker makes its own.
        example, device = x[:8].clone(), target.device
        pool.share(target.plain.scores, lambda: Target(model, example, device).plain.scores)


def _crafted(craft: Craft, device: torch.device, job: tuple[Tensor, Tensor, Tensor, int]) -> Tensors:
    (x, y, rows, seed), start = job, time.perf_counter()
    with isolated_randomness(seed, device):
        made = craft(x.to(device), y.to(device), rows)
    if isinstance(made, Result):
        extras = {key: getattr(made, key) for key in (*COUNTS, "success", "distance_at")}
        made = {"points": made.adversarial, **extras}
    zeros = {key: torch.zeros(len(rows), dtype=torch.long) for key in COUNTS}
    return zeros | made | {"seconds": torch.full((len(rows),), (time.perf_counter() - start) / len(rows))}


def dissimilarity(adversarial: Tensor, x: Tensor) -> Tensor:
    """The paper's normalized L2 dissimilarity of each sample."""
    return length(adversarial - x, "l2") / length(x, "l2").clamp_min(1e-6)
