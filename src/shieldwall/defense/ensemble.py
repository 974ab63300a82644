"""The defense: members, a strategy, and the ways to ask them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shieldwall.defense import polling, smoothing, storage
from shieldwall.defense.detector import Detector, DetectorKind, disagreement, squeezing
from shieldwall.defense.manifest import Manifest
from shieldwall.defense.member import Member
from shieldwall.defense.seen import Seen, merged
from shieldwall.defense.strategies import STRATEGIES, Strategy
from shieldwall.errors import InputError, unknown_name
from shieldwall.files import require_free_folder
from shieldwall.gradients import wants_gradient, with_surrogate
from shieldwall.randomness import derive_seed
from shieldwall.tensors import ArrayLike, as_inputs, as_tensor, batches, choose_device

# Input values and logits in one batch. Small enough to stay in the processor's cache.
BATCH_VALUES = 2**19
# Input values times members whose activations are kept for a gradient. Beyond it they are computed again.
GRADIENT_VALUES = 2**24


class Vote(NamedTuple):
    labels: Tensor
    agreement: Tensor
    """For each sample, the share of all members whose first choice is its label."""
    member_labels: Tensor
    """Samples x members."""


class Defense(nn.Module):
    """An ensemble of weak defenses. It always runs as in eval mode, and gives gradients for inputs only."""

    detector: Detector | None

    def __init__(
        self,
        members: Iterable[Member],
        input_shape: Sequence[int],
        classes: Sequence[str],
        strategy: str = "mv",
        undefended: Member | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.input_shape = tuple(input_shape)
        self.classes = tuple(classes)
        self.undefended = undefended
        self.settings = dict(settings or {})
        self._set_members(list(members))
        self.strategy = strategy
        self.eval()

    def __repr__(self) -> str:
        count = len(self.members)
        return f"Defense({count} member{'s' * (count > 1)}, {self.strategy}, {len(self.classes)} classes)"

    @property
    def members(self) -> tuple[Member, ...]:
        return tuple(self._members)  # type: ignore[arg-type]

    @property
    def strategy(self) -> str:
        return self._strategy

    @strategy.setter
    def strategy(self, name: str) -> None:
        self._rule(name)
        self._strategy = name.lower()

    @property
    def is_random(self) -> bool:
        drawn = self._rule(None).draws_one and len(self.members) > 1
        return drawn or any(member.is_random for member in self.members)

    @property
    def device(self) -> torch.device:
        return self.members[0].device

    @property
    def budget(self) -> dict[str, Any]:
        """The `eps` and `norm` that it was built for; empty if there were none."""
        return {key: self.settings[key] for key in ("eps", "norm")} if self.settings.get("eps") else {}

    @property
    def seen(self) -> Seen:
        """The record of the samples that went into its members."""
        return self.settings.get("findings", {}).get("seen") or {}

    @property
    def sigma(self) -> float | None:
        """The standard deviation of the noise, if this is a smoothed model that `certify` applies to."""
        return smoothing.noise_sigma(self.members) if self._rule(None).alpha else None

    @torch.no_grad()
    def predict(self, x: ArrayLike, strategy: str | None = None, seed: int | None = None) -> Tensor:
        """Class indices, or -1 where smoothing abstains. Noise is fresh on each call, unless `seed` is given."""
        members, rule = self.members, self._rule(strategy)
        return self._in_batches(x, seed, lambda part, key: polling.decide(members, part, rule, key), rule.draws)

    @torch.no_grad()
    def vote(self, x: ArrayLike, strategy: str | None = None, seed: int | None = None) -> Vote:
        """`predict`, with how far the members agree. This runs all of them."""
        rule = self._rule(strategy)

        def choices(part: Tensor, key: int) -> Tensor:
            logits = polling.poll_all(self.members, part, key, rule.draws)
            return torch.cat([polling.winners(logits, rule, key)[None], logits.argmax(2)]).T

        table = self._in_batches(x, seed, choices, rule.draws)
        labels, ballots = table[:, 0], table[:, 1:]
        return Vote(labels, (ballots == labels[:, None]).float().mean(1), ballots[:, : len(self.members)])

    def member_logits(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        """Samples x members x classes, differentiable through every transformation."""
        return self._in_batches(x, seed, lambda part, key: polling.poll_all(self.members, part, key).transpose(0, 1))

    def forward(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        """Logit-like scores whose argmax is `predict`'s answer, with a gradient that passes through votes."""
        rule = self._rule(None)

        def scores(part: Tensor, key: int) -> Tensor:
            logits = polling.poll_all(self.members, part, key, rule.draws)
            exact = rule.scores(polling.totals(logits, rule, key), len(logits))
            if not logits.requires_grad:
                return exact
            smooth = rule.smooth(logits)
            return exact + (smooth - smooth.detach())

        return self._in_batches(x, seed, scores, rule.draws)

    @torch.no_grad()
    def certify(
        self, x: ArrayLike, draws: int = 10_000, alpha: float = 0.001, seed: int | None = None
    ) -> smoothing.Certificate:
        """Labels with L2 radii, each of which holds with confidence 1 - `alpha`."""
        if not (sigma := self.sigma):
            raise InputError("Only a defense built with the smoothing preset can be certified.")
        if draws < 1 or not 0 < alpha < 1:
            raise InputError(f"draws must be positive and alpha between 0 and 1, not {draws} and {alpha}.")
        member = self.members[0]
        table = self._in_batches(x, seed, lambda part, key: smoothing.certify(member, part, sigma, draws, alpha, key))
        return smoothing.Certificate(table[:, 0].long(), table[:, 1])

    @torch.no_grad()
    def calibrate(
        self, x: ArrayLike, false_alarm: float = 0.05, kind: DetectorKind | None = None, seed: int = 0
    ) -> None:
        """Set the detector to flag this share of clean inputs like `x`, which training must not have seen."""
        several = len(self.members) > 1
        detector = Detector(
            kind=kind or ("disagreement" if several else "squeezing"), false_alarm=false_alarm, threshold=0
        )
        if detector.kind == "disagreement" and not several:
            raise InputError("One member cannot disagree. Use the squeezing detector.")
        self.detector = detector.calibrated(self.suspicion(x, seed, detector.kind))

    def suspicion(self, x: ArrayLike, seed: int | None = None, kind: DetectorKind | None = None) -> Tensor:
        """The detector's differentiable score, from 0 to 1."""
        if (kind or self._detector().kind) == "squeezing":
            return self._in_batches(x, seed, lambda part, key: squeezing(self.undefended or self.members[0], part, key))
        return self._in_batches(x, seed, lambda part, key: disagreement(polling.poll_all(self.members, part, key)))

    @torch.no_grad()
    def flag(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        """Whether the detector finds each input suspicious."""
        return self.suspicion(x, seed) > self._detector().threshold

    def member(self, name: str) -> Member:
        for member in self.members:
            if member.name == name:
                return member
        raise unknown_name("member", name, [member.name for member in self.members])

    def add(self, member: Member) -> None:
        self._check_fit(member.to(self.device))
        self._set_members([*self.members, member])

    def remove(self, name: str) -> None:
        leaving = self.member(name)
        self._set_members([member for member in self.members if member is not leaving])

    def replace(self, name: str, member: Member) -> None:
        leaving = self.member(name)
        self._check_fit(member.to(self.device))
        self._set_members([member if each is leaving else each for each in self.members])

    def subset(self, names: Iterable[str], strategy: str | None = None) -> "Defense":
        """A defense that shares these members with this one."""
        members = [self.member(name) for name in names]
        strategy = strategy or self.strategy
        return Defense(members, self.input_shape, self.classes, strategy, self.undefended, self.settings)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write safetensors files and a manifest. A defense already there stays whole until the last step."""
        require_free_folder(Path(folder), overwrite)
        with storage.Folder(folder).locked() as target:
            self.save_to(target)

    def save_to(self, folder: storage.Folder) -> None:
        """`save`, for a caller that holds the folder's lock."""
        folder.commit(
            Manifest(
                input_shape=self.input_shape,
                classes=self.classes,
                strategy=self.strategy,
                settings=self.settings,
                members=[folder.write_member(member) for member in self.members],
                undefended=self.undefended and folder.write_member(self.undefended),
                detector=self.detector,
            )
        )

    def _rule(self, strategy: str | None) -> Strategy:
        rule = STRATEGIES[(strategy or self._strategy).lower()]
        if rule.draws > 1 and not all(member.is_random for member in self.members):
            raise InputError("Smoothing needs members that add noise. Build with the smoothing preset.")
        return rule

    def _detector(self) -> Detector:
        if self.detector is None:
            raise InputError("This defense has no detector. Build it with enough validation data, or call calibrate.")
        return self.detector

    def _set_members(self, members: list[Member]) -> None:
        if not members:
            raise InputError("A defense needs at least one member.")
        if repeated := [name for name, count in Counter(each.name for each in members).items() if count > 1]:
            raise InputError(f"Two members are named {repeated[0]!r}. Give one another name.")
        for member in members:
            if member.classes != self.classes and sorted(member.classes) == sorted(self.classes):
                raise InputError(
                    f"The member {member.name!r} has these classes in another order, so its answers would be mixed "
                    "up. Train it with classes=defense.classes, or give the defense member.classes."
                )
            # A member without a cost was put together by hand, and has never run.
            if member.cost is None:
                self._check_fit(member)
                member.cost = member.measure_cost(self._example(member.device))
        self._members = nn.ModuleList(members)
        # A threshold holds only for the members that it was calibrated with.
        self.detector = None
        self._share_seen([*members, self.undefended] if self.undefended else members)

    def _share_seen(self, members: list[Member]) -> None:
        """The defense learns what its members saw, and members take that along into other defenses."""
        if seen := merged([self.seen, *(member.seen for member in members)]):
            self.settings["findings"] = self.settings.get("findings", {}) | {"seen": seen}
        for member in members:
            member.seen = member.seen or seen

    def _example(self, device: torch.device) -> Tensor:
        values = torch.arange(16 * math.prod(self.input_shape), device=device)
        return (values.square() % 251 / 250).view(16, *self.input_shape)

    def _check_fit(self, member: Member) -> None:
        expected = f"map samples of shape {self.input_shape} to {len(self.classes)} logits"
        try:
            with torch.no_grad():
                shape = member(self._example(member.device)[:2]).shape[1:]
        except RuntimeError as error:
            raise InputError(f"The member {member.name!r} must {expected}, but failed: {error}") from error
        if shape != (len(self.classes),):
            raise InputError(f"The member {member.name!r} must {expected}, but gives shape {tuple(shape)}.")

    def _in_batches(
        self, values: ArrayLike, seed: int | None, function: Callable[..., Tensor], draws: int = 1
    ) -> Tensor:
        """`function(batch, key=seed)` over checked inputs, in batches that leave room for `draws` copies."""
        x, device = self.shaped(values), self.device
        if len(x) == 0:
            return function(self._example(device)[:1], key=0)[:0].to(x.device)
        size = len(self._members)
        recompute = wants_gradient(x) and x.numel() * size * draws > GRADIENT_VALUES
        # What a seed draws depends on the batches, so it gets the same ones on every device.
        parts, whole, values_in_batch = [], None, BATCH_VALUES * (1 if device.type == "cpu" or seed is not None else 16)
        for rows in batches(x, values_in_batch // draws, extra=size * len(self.classes) // 8):
            part = as_inputs(x[rows].to(device)).contiguous()
            run = partial(function, key=derive_seed(seed, rows.start))
            result = with_surrogate(part, run, run) if recompute else run(part)
            if wants_gradient(x):
                parts.append(result)
                continue
            # Small results kept between the batches' large buffers would stop the allocator from reusing those.
            whole = result.new_empty(len(x), *result.shape[1:]) if whole is None else whole
            whole[rows] = result
        return (torch.cat(parts) if whole is None else whole).to(x.device)

    def shaped(self, values: ArrayLike) -> Tensor:
        """`values` as a tensor of this defense's input shape, or an error that gives both shapes."""
        x = as_tensor(values, "inputs")
        if (1, *x.shape[1:]) == self.input_shape:
            return x[:, None]
        if x.shape[1:] == self.input_shape:
            return x
        hint = ""
        if x.shape == self.input_shape:
            hint = " For one sample, pass x[None]."
        elif x.ndim == 4 and x.permute(0, 3, 1, 2).shape[1:] == self.input_shape:
            hint = " Put the channels first: x.permute(0, 3, 1, 2), or x.transpose(0, 3, 1, 2) in NumPy."
        expected = ", ".join(map(str, self.input_shape))
        raise InputError(f"This defense takes inputs of shape (N, {expected}), not {tuple(x.shape)}.{hint}")


def load(folder: str | Path, device: str | torch.device | None = None) -> Defense:
    """Open a stored defense, on the best device present unless one is named. No stored code is run."""
    source, chosen = storage.Folder(folder), choose_device(device)
    manifest = source.read_manifest()
    members = [source.read_member(entry) for entry in manifest.members]
    undefended = source.read_member(manifest.undefended) if manifest.undefended else None
    defense = Defense(members, manifest.input_shape, manifest.classes, manifest.strategy, undefended, manifest.settings)
    defense.detector = manifest.detector
    return defense.to(chosen)
