"""The samples that a model is evaluated on."""

from collections.abc import Iterable
from typing import Any

from shieldwall.data import Dataset, Source
from shieldwall.data.seen import recognized
from shieldwall.data.sources import LABELED, labeled_samples
from shieldwall.defense import Defense, Member
from shieldwall.errors import InputError
from shieldwall.evaluation.target import Model
from shieldwall.progress import note
from shieldwall.tensors import ArrayLike, as_tensor


def evaluation_samples(
    model: Model, data: Source, labels: ArrayLike | None, rivals: Iterable[Model] = (), progress: bool = True
) -> Dataset:
    """A path's test split, or arrays, less what a build on data without splits has seen."""
    if isinstance(data, LABELED):
        dataset = labeled_samples(data, labels, None, "test", progress=progress, **reading_options(model))
    elif labels is None:
        raise InputError("Inputs need labels: sw.evaluate(model, x, y, eps=...).")
    else:
        x = model.shaped(data) if isinstance(model, Defense) else as_tensor(data, "inputs")
        dataset = Dataset.as_given(x, labels)
    unseen = _unseen(dataset, [model, *rivals])
    if len(unseen) < len(dataset):
        note(f"Using {len(unseen):,} of the {len(dataset):,} samples. The build used the others.", progress)
    if not isinstance(model, Defense):
        return unseen
    model.shaped(unseen.samples[:2])
    return unseen.numbered_as(model.classes)


def reading_options(model: Model) -> dict[str, Any]:
    """What makes `load` read data as a defense's build did."""
    return {"shape": model.input_shape, "size": model.settings.get("size")} if isinstance(model, Defense) else {}


def _unseen(dataset: Dataset, models: list[Model]) -> Dataset:
    builds = [each.settings for each in models if isinstance(each, Defense) and dataset.undivided]
    held_out = [built["held_out"] for built in builds if built.get("data") == dataset.fingerprint]
    dataset = dataset.held_out()[1] if held_out else dataset
    records = [part for each in models if isinstance(each, Defense | Member) for part in each.seen.values()]
    if (seen := recognized(dataset, *records)).any():
        dataset = dataset[~seen]
    if not (all(held_out) and len(dataset)):
        raise InputError("The defense was trained on all of these samples. Evaluate it on others.")
    return dataset
