"""A build from start to finish."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from shieldwall.building.hardening import MIN_VALIDATION, Hardening
from shieldwall.building.members import Trainer
from shieldwall.building.settings import UNDEFENDED, BuildSettings
from shieldwall.building.workshop import Workshop
from shieldwall.data import Dataset, Source, load
from shieldwall.defense import Defense, Member
from shieldwall.defense.detector import samples_needed
from shieldwall.defense.storage import Folder
from shieldwall.errors import InputError
from shieldwall.files import require_free_folder
from shieldwall.progress import Progress
from shieldwall.records import describe_budget
from shieldwall.tensors import ArrayLike, choose_device
from shieldwall.transforms import Transform, get

CALIBRATION_SAMPLES = 2000
UNDEFENDED_SHARE, UNDEFENDED_SECONDS = 0.03, 2


def build(
    data: Source,
    labels: ArrayLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
    **settings: Any,
) -> Defense:
    """Train a defense on a path's training split, or on images and labels. `BuildSettings` lists `settings`.

    With `output`, each member is saved there as it finishes, and the same call resumes an interrupted build.
    """
    chosen, dataset = BuildSettings(**settings), training_samples(data, labels, classes)
    trainer = Trainer(dataset, chosen, choose_device(device))
    _check_feasible(trainer)
    record = chosen.model_dump(mode="json") | {"samples": len(trainer.training), "held_out": dataset.undivided}
    record |= {"data": dataset.fingerprint, "labels": dataset.labels_fingerprint}
    if output is not None:
        require_free_folder(Path(output), overwrite=True)
    with nullcontext() if output is None else Folder(output).locked() as folder:
        workshop = Workshop(folder, record, overwrite)
        train = _train_plainly if chosen.kind.training == "plain" else _train_against_attacks
        undefended, *members = train(trainer, workshop, progress)
        record = record | {"findings": workshop.findings}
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
    device: str | torch.device | None = None,
    progress: bool = True,
    **settings: Any,
) -> Member:
    """One member for `Defense.add` or `Defense.replace`, from `build`'s arguments. With `eps`, it is hardened."""
    chosen = BuildSettings(transforms=[transform], **settings)
    trainer = Trainer(training_samples(data, labels, classes), chosen, choose_device(device))
    _check_feasible(trainer)
    with Progress("Training", 1, progress) as bar:
        if chosen.kind.training == "plain":
            return trainer.train(*chosen.pool().popitem(), bar.advance)
        return Hardening(trainer, Workshop(None, {}, overwrite=False), bar).members()[0]


def training_samples(data: Source, labels: ArrayLike | None, classes: Sequence[str] | None) -> Dataset:
    if isinstance(data, str | Path | Dataset):
        if labels is not None:
            raise InputError("A path or a Dataset brings its own labels. Leave out the second argument.")
        dataset = data if isinstance(data, Dataset) else load(data, "train")
        return dataset if classes is None else dataset.numbered_as(classes)
    if labels is None:
        raise InputError("Images need labels, as the argument after them.")
    return Dataset.of(data, labels, classes)


def add_detector(defense: Defense, validation: Dataset, kind: Any, false_alarm: float) -> None:
    """Calibrate a detector, unless it is turned off or there are too few samples."""
    needed = samples_needed(false_alarm)
    if kind != "none" and len(validation) >= max(1, needed):
        samples = validation.limited(max(CALIBRATION_SAMPLES, 20 * needed)).samples
        defense.calibrate(samples, false_alarm, kind if len(defense.members) > 1 else "squeezing")


def _check_feasible(trainer: Trainer) -> None:
    """Whatever can be known to fail does so before the training, and before anything is written."""
    settings, held = trainer.settings, len(trainer.validation)
    trainer.blueprint(get("identity")).create()
    for transform in settings.pool().values():
        trainer.blueprint(transform)
    needed = MIN_VALIDATION if settings.kind.training != "plain" else 0
    if settings.detector != "none" and {"detector", "false_alarm"} & settings.model_fields_set:
        needed = max(needed, samples_needed(settings.false_alarm))
    if held < needed:
        raise InputError(f"These settings need {needed} validation samples or more, not {held}. Raise validation.")


def _announce(progress: Progress, what: str, trainer: Trainer, workshop: Workshop) -> None:
    resumed = f", resuming after {len(workshop.finished)}" if workshop.finished else ""
    counts = f"{len(trainer.training):,} samples, with {len(trainer.validation):,} for validation"
    progress.note(f"Training {what} and the undefended model on {counts}{resumed}.")


def _train_plainly(trainer: Trainer, workshop: Workshop, shown: bool) -> list[Member]:
    pool, members = {UNDEFENDED: get("identity")} | trainer.settings.pool(), []
    resumed = workshop.finished
    with Progress("Training", len(pool) - len(resumed), shown) as progress:
        _announce(progress, f"{len(pool) - 1} members" if len(pool) > 2 else "one member", trainer, workshop)
        for name, transform in pool.items():
            progress.describe(f"Training {name}")
            members.append(member := workshop.member(name, partial(trainer.train, name, transform, progress.advance)))
            if name not in resumed:
                accuracy = "" if member.validation_accuracy is None else f"{member.validation_accuracy:8.2%}"
                progress.note(f"{len(members):3}/{len(pool)} {name:28}{accuracy}")
    return members


def _train_against_attacks(trainer: Trainer, workshop: Workshop, shown: bool) -> list[Member]:
    settings = trainer.settings
    with Progress("Training", 1, shown) as progress:
        _announce(progress, f"a defense for {describe_budget(settings.eps or 0, settings.norm)}", trainer, workshop)
        hardening = Hardening(trainer, workshop, progress)
        seconds = max(UNDEFENDED_SHARE * hardening.seconds, UNDEFENDED_SECONDS)
        undefended = workshop.member(UNDEFENDED, partial(trainer.train, UNDEFENDED, get("identity"), seconds=seconds))
        progress.note(f"{UNDEFENDED}: {undefended.validation_accuracy:.1%} clean.")
        return [undefended, *hardening.members()]
