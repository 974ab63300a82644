"""What all attacks share: checking the input, batching, enforcing the budget, and judging the result."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.norms import BALLS, Ball, Norm, length
from shieldwall.attacks.oracle import Oracle
from shieldwall.attacks.result import Result
from shieldwall.attacks.rows import per_sample
from shieldwall.attacks.search import Goal, Search
from shieldwall.attacks.victim import Function, Victim
from shieldwall.budget import Eps
from shieldwall.errors import InputError
from shieldwall.randomness import derive_seed, generator, isolated_randomness
from shieldwall.registry import Registry
from shieldwall.settings import Settings
from shieldwall.tensors import ArrayLike, as_inputs, as_labels, as_tensor, device_of

ATTACKS: Registry[type["Attack"]] = Registry("attack")

MAX_BATCH = 256
MAX_BATCH_FEATURES = 2**20
GPU_FACTOR = 8


class Attack(Settings):
    """Subclass with `name=` to register an attack, and write `explore`."""

    name: ClassVar[str]
    minimal: ClassVar[bool] = False
    """Whether it looks for the nearest point that fools. If it finds none, it returns the input."""
    can_target: ClassVar[bool] = True
    needs_images: ClassVar[bool] = False

    seed: int | None = 0
    """None draws a fresh one each run."""

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            cls.name = name
            ATTACKS.add(name, cls)

    @abstractmethod
    def explore(self, search: Search) -> None:
        """Proposes points for the samples in `search.pending()`."""

    @property
    def measure(self) -> Norm | Literal["l0"]:
        """The norm in which distances are reported."""
        return "l2"

    def __call__(
        self,
        model: Victim | Function,
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        target: ArrayLike | int | None = None,
    ) -> Tensor:
        """Adversarial versions of `x`. `run` also says which succeeded, and at what cost."""
        result = self.run(model, x, y, target=target, judged=False)
        if stuck := int((result.zero_gradient & ~result.success).sum()):
            warnings.warn(
                f"The gradient was zero for {stuck} of {len(result.success)} samples, so their survival says "
                "nothing about robustness. Use an attack that needs no gradients, such as Square.",
                stacklevel=2,
            )
        return result.adversarial

    def run(
        self,
        model: Victim | Function,
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        target: ArrayLike | int | None = None,
        start: ArrayLike | None = None,
        eight_bit: bool = False,
        judged: bool = True,
        milestones: Sequence[int] = (),
        progress: Callable[[int], object] | None = None,
    ) -> Result:
        """Moves each sample away from its class in `y` (by default the model's answer), or to `target`.

        `start` holds points to begin from. With `eight_bit`, results are multiples of 1/255, and are judged
        as such. Without `judged`, the verdict is skipped and `success` is only what the search believed.
        `milestones` are the query counts for `Result.distance_at`. `progress` is told the size of each
        finished batch.
        """
        with torch.inference_mode(False), torch.no_grad():
            given = as_inputs(x).detach()
            inputs = given.to(device_of(model, given.device), memory_format=torch.contiguous_format, copy=True)
            classes, starts = self._checked(inputs, y, target, start)
            if not len(inputs):
                return _empty_result(given.clone(), len(milestones))
            victim = Victim.of(model, inputs, accelerated=self._repays_acceleration(len(inputs)))
            usual = max(1, min(MAX_BATCH, MAX_BATCH_FEATURES // inputs[0].numel()))
            size = victim.batch_size or usual * (GPU_FACTOR if inputs.is_cuda else 1)
            parts = []
            for first in range(0, len(inputs), size):
                batch, wanted, begin = (t if t is None else t[first : first + size] for t in (inputs, classes, starts))
                assert batch is not None
                # Keyed on the data too, so that a training loop does not see one noise pattern throughout.
                seed = derive_seed(self.seed, type(self).__name__, first, batch.sum().item())
                with isolated_randomness(seed, batch.device):
                    oracle = Oracle(victim, batch, size)
                    search = self._open(oracle, wanted, target is not None, begin, seed, eight_bit, milestones)
                    if not search.done.all():
                        self.explore(search)
                    parts.append(self._conclude(search, judged))
                if progress:
                    progress(len(batch))
            result = Result.join(parts, given.device)
            if isinstance(x, Tensor) and x.dtype in (torch.float32, torch.float64):
                untouched = result.adversarial == given
                result = replace(result, adversarial=torch.where(untouched, x.detach(), result.adversarial))
            return result

    def _checked(
        self, x: Tensor, y: ArrayLike | None, target: ArrayLike | int | None, start: ArrayLike | None
    ) -> tuple[Tensor | None, Tensor | None]:
        title = type(self).__name__
        if target is not None and not self.can_target:
            raise InputError(f"{title} has no targeted form. Leave out the target, or use CarliniWagner.")
        if self.needs_images and x.ndim != 4:
            raise InputError(f"{title} needs images, N x C x H x W; got shape {tuple(x.shape)}.")
        starts = None if start is None else as_inputs(start).detach().to(x.device)
        if starts is not None and starts.shape != x.shape:
            raise InputError(f"start must have the inputs' shape {tuple(x.shape)}, not {tuple(starts.shape)}.")
        classes = y
        if target is not None:
            classes = torch.tensor(target) if isinstance(target, int) else as_tensor(target, "targets")
            classes = classes if classes.ndim else classes.expand(len(x))
        return None if classes is None else as_labels(classes, len(x)).to(x.device, copy=True), starts

    def _open(
        self,
        oracle: Oracle,
        classes: Tensor | None,
        targeted: bool,
        start: Tensor | None,
        seed: int,
        eight_bit: bool,
        milestones: Sequence[int],
    ) -> Search:
        if classes is None:
            classes = oracle.clean_scores.argmax(1)
        victim, goal = oracle.victim, Goal(classes, targeted, oracle.victim.rounding)
        search = Search(
            oracle,
            goal,
            start=start,
            stop_early=self._stops_early() and not victim.random,
            generator=generator(seed, "search", device=classes.device),
            eight_bit=eight_bit,
            milestones=milestones,
        )
        # Inputs that meet the goal as they are need no search.
        if search.stop_early or (self.minimal and not victim.random):
            search.done = goal.met(search.rows, oracle.clean_scores.argmax(1))
            if self.minimal:
                search.keep_closest(search.rows, search.x, search.done, self.measure)
            elif not victim.faithful:
                search.done = search.confirmed(search.rows, search.x, search.done)
            search.fooled = search.done.clone()
        if (highest := int(classes.max())) >= (count := oracle.count_classes()):
            raise InputError(f"Class {highest} is out of range: the model gives {count} classes.")
        return search

    def _conclude(self, search: Search, judged: bool) -> Result:
        oracle = search.oracle
        points = self._enforce(search, search.best)
        if search.eight_bit:
            points = self._to_eight_bits(search, points)
        success = search.goal.met(search.rows, oracle.labels(search.rows, points)) if judged else search.fooled
        return Result(
            adversarial=points,
            success=success,
            distance=length(points - search.x, self.measure),
            queries=oracle.queries,
            gradients=oracle.gradients,
            nan_gradient=oracle.met_nan,
            zero_gradient=(oracle.gradients > 0) & ~oracle.met_slope,
            still_rising=search.rising & ~success,
            distance_at=search.distance_at,
            remedies=search.victim.remedies,
        )

    def _enforce(self, search: Search, points: Tensor) -> Tensor:
        return points.clamp(0, 1)

    def _to_eight_bits(self, search: Search, points: Tensor) -> Tensor:
        # A minimal perturbation barely fools, so round it away from the input.
        return (255 * points + 0.4 * (points - search.x).sign()).round().clamp(0, 255) / 255

    def _stops_early(self) -> bool:
        return False

    def _repays_acceleration(self, samples: int) -> bool:
        return True


class BoundedAttack(Attack):
    """Looks for the most damaging point within `eps` of each input."""

    eps: Eps
    norm: Norm = "linf"
    restarts: int = Field(1, ge=1)
    """The number of runs. Those after the first begin at random, and are for the samples not yet fooled."""
    stop_early: bool = False
    """Leave a sample at its first success. That is faster, and right for measuring the model attacked,
    but such examples barely fool it: they transfer badly and are poor to train on."""

    @abstractmethod
    def climb(self, search: Search, ball: Ball, start: Tensor | None, restart: int) -> None:
        """One run, from `start` if there is one."""

    def explore(self, search: Search) -> None:
        ball = self._ball(search)
        for restart in range(self.restarts if self.eps > 0 else 0):
            warm = search.start if restart == 0 else None
            self.climb(search, ball, None if warm is None else ball.project(search.rows, warm), restart)

    @property
    def measure(self) -> Norm:
        return self.norm

    def _ball(self, search: Search) -> Ball:
        on_grid = search.eight_bit and self.norm == "linf"  # then the ball's corners survive rounding
        return BALLS[self.norm](search.x, math.floor(255 * self.eps + 1e-4) / 255 if on_grid else self.eps)

    def _enforce(self, search: Search, points: Tensor) -> Tensor:
        return self._ball(search).project(search.rows, points)

    def _to_eight_bits(self, search: Search, points: Tensor) -> Tensor:
        x, levels = search.x, 255 * points
        nearest = levels.round() / 255
        inward = torch.where(points > x, (levels + 1e-3).floor(), (levels - 1e-3).ceil()) / 255
        size = (nearest - x).abs() if self.norm == "linf" else per_sample(length(nearest - x, "l2"), x)
        return torch.where(size <= self.eps + 1e-6, nearest, inward).abs()

    def _stops_early(self) -> bool:
        return self.stop_early


def _empty_result(x: Tensor, milestones: int) -> Result:
    flags, counts = x.new_empty(0, dtype=torch.bool), x.new_empty(0, dtype=torch.long)
    return Result(x, flags, x.new_empty(0), counts, counts, flags, flags, flags, x.new_empty(0, milestones))
