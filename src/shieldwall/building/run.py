"""A build from start to finish."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from shieldwall.building.calibration import add_detector, calibration_samples
from shieldwall.building.hardening import Hardening
from shieldwall.building.members import Trainer
from shieldwall.building.presets import Preset
from shieldwall.building.settings import UNDEFENDED, BuildSettings
from shieldwall.building.spreading import send_trainer, train_all
from shieldwall.building.vetting import MIN_VALIDATION
from shieldwall.building.workshop import Workshop
from shieldwall.data import Source, Stream
from shieldwall.data.seen import MAX_REMEMBERED, remember
from shieldwall.data.shaping import Size
from shieldwall.data.sources import labeled_samples
from shieldwall.defense import Defense, Member
from shieldwall.defense.detector import samples_needed
from shieldwall.defense.seen import Seen
from shieldwall.defense.storage import Folder
from shieldwall.errors import InputError
from shieldwall.files import require_free_folder
from shieldwall.models import Diverged
from shieldwall.parallel import open_pool
from shieldwall.progress import Progress
from shieldwall.records import describe_budget
from shieldwall.tensors import ArrayLike, choose_device
from shieldwall.transforms import Transform, get

UNDEFENDED_SHARE, UNDEFENDED_SECONDS = 0.03, 2
# A detector runs three members, or one model on an input and two simpler copies.
DETECTOR_PASSES = 3


class _OneMember(BuildSettings):
    """A preset says how it is trained, and adds no members of its own."""

    @property
    def kind(self) -> Preset:
        return replace(super().kind, transforms=())


def build(
    data: Source,
    labels: ArrayLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    size: Size | None = None,
    signals: bool = False,
    output: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    cluster: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Defense:
    """Train a defense on a path's training split, or on images and labels. `BuildSettings` lists `settings`.

    Images are stretched to `size`. With `signals`, N x C x L arrays are not taken for gray images.
    With `output`, each member is saved there as it finishes, and the same call resumes an interrupted build.
    `cluster` is `local` or a Ray cluster's address, to spread the members over.
    """
    chosen = BuildSettings(**settings)
    if output is not None:
        require_free_folder(Path(output), overwrite=True)
    dataset = labeled_samples(data, labels, classes, "train", size=size, signals=signals, progress=progress)
    trainer = Trainer(dataset, chosen, choose_device(device))
    _check_feasible(trainer)
    _read_through(trainer, progress)
    record = chosen.model_dump(mode="json") | {"samples": len(trainer.training), "held_out": dataset.undivided}
    record |= {"data": dataset.fingerprint, "labels": dataset.labels_fingerprint}
    record |= {} if size is None else {"size": list(dataset.input_shape[1:])}
    with (
        open_pool(cluster, trainer.device) as pool,
        nullcontext() if output is None else Folder(output).locked() as folder,
    ):
        workshop = Workshop(folder, record, overwrite, pool)
        send_trainer(trainer, pool)
        train = _train_plainly if chosen.kind.training == "plain" else _train_against_attacks
        undefended, *members = train(trainer, workshop, progress)
        record = record | {"findings": workshop.findings | ({"seen": seen} if (seen := _seen(trainer)) else {})}
        defense = Defense(members, dataset.input_shape, dataset.classes, chosen.strategy, undefended, record)
        add_detector(defense.to(trainer.device), trainer.validation, chosen.detector, chosen.false_alarm)
        if folder:
            defense.save_to(folder)
    return defense


def train_member(
    transform: Transform | str,
    data: Source,
    labels: ArrayLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    size: Size | None = None,
    signals: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
    **settings: Any,
) -> Member:
    """One member for `Defense.add` or `Defense.replace`, from `build`'s arguments. With `eps`, it is hardened."""
    if "transforms" in settings:
        raise InputError("train_member takes one transformation, as its first argument. For several, use build.")
    chosen = _OneMember(transforms=[transform], **settings)
    dataset = labeled_samples(data, labels, classes, "train", size=size, signals=signals, progress=progress)
    trainer = Trainer(dataset, chosen, choose_device(device))
    _check_feasible(trainer)
    with Progress("Training", 1, progress, chosen.seconds) as bar:
        if chosen.kind.training == "plain":
            member = trainer.train(*chosen.pool().popitem(), bar.advance)
        else:
            (member,) = Hardening(trainer, Workshop(None, {}, overwrite=False), bar).members()
    member.classes, member.seen = dataset.classes, _seen(trainer)
    return member


def _check_feasible(trainer: Trainer) -> None:
    """Whatever can be known to fail does so before the training, and before anything is written."""
    settings, held = trainer.settings, len(trainer.validation)
    trainer.try_out()
    needed = MIN_VALIDATION if settings.kind.training != "plain" else 0
    if settings.detector != "none" and {"detector", "false_alarm"} & settings.model_fields_set:
        needed = max(needed, samples_needed(settings.false_alarm))
    if held < needed:
        raise InputError(
            f"These settings need {needed} validation samples or more, not {held}. Give more data, or keep a larger "
            f"share than {settings.validation:g} with --validation (validation=... in Python)."
        )


def _read_through(trainer: Trainer, shown: bool) -> None:
    """Streamed files are read in their order, which is the quickest, and bad ones are named before the training."""
    for samples in (trainer.training.samples, trainer.validation.samples):
        if isinstance(samples, Stream):
            samples.read_through(lambda rows, chunk: None, shown)


def _seen(trainer: Trainer) -> Seen:
    """Data with splits needs no record: its test samples are apart already."""
    if not trainer.training.undivided or len(trainer.training) + len(trainer.validation) > MAX_REMEMBERED:
        return {}
    return {"training": remember(trainer.training), "validation": remember(trainer.validation)}


def _announce(progress: Progress, what: str, trainer: Trainer, workshop: Workshop) -> None:
    resumed = f", resuming with {len(workshop.finished)} of them trained" if workshop.finished else ""
    shape = " x ".join(map(str, trainer.training.input_shape))
    counts = f"{len(trainer.training):,} samples of {shape} in {len(trainer.training.classes):,} classes"
    counts += f", with {len(trainer.validation):,} for validation"
    progress.note(f"Training {what} and the undefended model on {counts}{resumed}.")


def _train_plainly(trainer: Trainer, workshop: Workshop, shown: bool) -> list[Member]:
    transforms = {UNDEFENDED: get("identity")} | trainer.settings.pool()
    members = {name: workshop.resumed(name) for name in workshop.finished & set(transforms)}
    names = [name for name in transforms if name not in members]
    with Progress("Training", len(names), shown) as progress:
        _announce(
            progress, f"{len(transforms) - 1} members" if len(transforms) > 2 else "one member", trainer, workshop
        )
        # A worker reports only when it is done.
        advance = (lambda _: None) if workshop.pool.remote else progress.advance
        trainings = [partial(trainer.train, name, transforms[name], advance) for name in names]
        for index, member in train_all(trainings, workshop.pool):
            if isinstance(member, Diverged):
                raise member
            members[names[index]] = workshop.keep(names[index], member).to(trainer.device)
            accuracy = "" if member.validation_accuracy is None else f"{member.validation_accuracy:8.2%}"
            progress.advance(workshop.pool.remote)
            progress.note(f"{len(members):3}/{len(transforms)} {names[index]:28}{accuracy}")
    return [members[name].to(trainer.device) for name in transforms]


def _train_against_attacks(trainer: Trainer, workshop: Workshop, shown: bool) -> list[Member]:
    settings = trainer.settings
    with Progress("Training", 1, shown, settings.seconds) as progress:
        _announce(progress, f"a defense for {describe_budget(settings.eps or 0, settings.norm)}", trainer, workshop)
        seconds = max(UNDEFENDED_SHARE * settings.seconds, UNDEFENDED_SECONDS)
        undefended = workshop.member(UNDEFENDED, partial(trainer.train, UNDEFENDED, get("identity"), seconds=seconds))
        progress.note(f"{UNDEFENDED}: {undefended.validation_accuracy:.1%} clean.")
        # After the last step of training, that member is scored and the detector is set.
        calibrating = calibration_samples(trainer.validation, settings.detector, settings.false_alarm)
        reserved = (undefended.cost or 0) * (len(trainer.validation) + DETECTOR_PASSES * calibrating)
        return [undefended, *Hardening(trainer, workshop, progress, reserved).members()]
