"""A build from start to finish, saving each member as it is trained."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from shieldwall.building.members import Trainer
from shieldwall.building.settings import UNDEFENDED, BuildSettings
from shieldwall.data import Dataset, load
from shieldwall.defense import Defense, Member
from shieldwall.defense.manifest import Unfinished
from shieldwall.defense.storage import Folder
from shieldwall.errors import InputError
from shieldwall.files import require_free_folder
from shieldwall.progress import Progress
from shieldwall.tensors import ArrayLike, choose_device
from shieldwall.transforms import Transform, get

Source = str | Path | Dataset | ArrayLike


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
    """Train a defense on a path's training split, or on images and labels. See `BuildSettings` for `settings`.

    With `output`, each member is saved there as it finishes, and the same call resumes an interrupted build.
    """
    chosen, target = BuildSettings(**settings), choose_device(device)
    dataset = _dataset(data, labels, classes)
    trainer = _trainer(dataset, chosen, target)
    pool = {UNDEFENDED: get("identity")} | chosen.pool()
    for transform in pool.values():
        blueprint = trainer.prepare(transform)
    blueprint.create()
    record = chosen.model_dump(mode="json") | {"data": dataset.fingerprint, "samples": len(trainer.training)}

    def finish(done: dict[str, Member], save: Callable[[Member], object]) -> Defense:
        _train_missing(trainer, pool, done, save, progress)
        undefended, *members = (done[name] for name in pool)
        return Defense(members, dataset.input_shape, dataset.classes, chosen.strategy, undefended, record).to(
            target
        )

    if output is None:
        return finish({}, lambda _: None)
    require_free_folder(Path(output), overwrite=True)
    with Folder(output).locked() as folder:
        entries = list(_start_or_resume(folder, record, overwrite).members)

        def save(member: Member) -> None:
            entries.append(folder.write_member(member))
            folder.write_unfinished(Unfinished(settings=record, members=entries))

        defense = finish({entry.name: folder.read_member(entry) for entry in entries}, save)
        defense.save_to(folder)
    return defense


def train_member(
    transform: Transform | str,
    data: Source,
    labels: ArrayLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    **settings: Any,
) -> Member:
    """One member for `Defense.add` or `Defense.replace`. It takes `build`'s data and settings."""
    chosen = BuildSettings(transforms=[transform], **settings)
    name, parsed = chosen.pool().popitem()
    return _trainer(_dataset(data, labels, classes), chosen, choose_device(device)).train(name, parsed)


def _dataset(data: Source, labels: ArrayLike | None, classes: Sequence[str] | None) -> Dataset:
    if isinstance(data, str | Path | Dataset):
        if labels is not None:
            raise InputError("A path or a Dataset brings its own labels. Leave out the second argument.")
        dataset = data if isinstance(data, Dataset) else load(data, "train")
        return dataset if classes is None else dataset.numbered_as(classes)
    if labels is None:
        raise InputError("Images need labels: sw.build(images, labels).")
    return Dataset.of(data, labels, classes)


def _trainer(dataset: Dataset, settings: BuildSettings, device: torch.device) -> Trainer:
    return Trainer(dataset.held_out()[0] if dataset.undivided else dataset, settings, device)


def _start_or_resume(folder: Folder, record: dict[str, Any], overwrite: bool) -> Unfinished:
    unfinished = folder.read_unfinished()
    if unfinished and unfinished.settings == record:
        intact = [entry for entry in unfinished.members if folder.holds(entry.weights, entry.sha256)]
        return Unfinished(settings=record, members=intact)
    if unfinished and unfinished.members and not overwrite:
        changed = ", ".join(key for key in record if record[key] != unfinished.settings.get(key))
        raise InputError(
            f"{folder.path} holds an unfinished build that differs in: {changed}. "
            "Repeat that build to resume it, or pass --overwrite to start again."
        )
    require_free_folder(folder.path, overwrite, ignoring="unfinished.json")
    folder.write_unfinished(fresh := Unfinished(settings=record))
    return fresh


def _train_missing(
    trainer: Trainer,
    pool: dict[str, Transform],
    done: dict[str, Member],
    save: Callable[[Member], object],
    shown: bool,
) -> None:
    with Progress("Training", len(pool) - len(done), shown) as progress:
        resumed = f", resuming after {len(done)}" if done else ""
        progress.note(
            f"Training {len(pool) - 1} members and the undefended model on {len(trainer.training):,} samples, "
            f"with {len(trainer.validation):,} for validation{resumed}."
        )
        for name, transform in pool.items():
            if name not in done:
                progress.describe(f"Training {name}")
                done[name] = member = trainer.train(name, transform, progress.advance)
                save(member)
                accuracy = "" if member.validation_accuracy is None else f"{member.validation_accuracy:8.2%}"
                progress.note(f"{len(done):3}/{len(pool)} {name:28}{accuracy}")
