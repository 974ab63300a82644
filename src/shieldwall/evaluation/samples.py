"""The samples that a model is evaluated on."""

from collections.abc import Iterable
from pathlib import Path

from shieldwall.data import Dataset, Source, load
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.evaluation.target import Model
from shieldwall.tensors import ArrayLike, as_tensor


def evaluation_samples(model: Model, data: Source, labels: ArrayLike | None, rivals: Iterable[Model] = ()) -> Dataset:
    """A path's test split, or arrays as they are. A file with no splits gives what a build on it held out."""
    if isinstance(data, str | Path | Dataset):
        dataset = _unseen(data if isinstance(data, Dataset) else load(data, "test"), [model, *rivals])
    elif labels is None:
        raise InputError("Inputs need labels: sw.evaluate(model, x, y, eps=...).")
    else:
        x = model.shaped(data) if isinstance(model, Defense) else as_tensor(data, "inputs")
        dataset = Dataset.as_given(x, labels)
    if not isinstance(model, Defense):
        return dataset
    model.shaped(dataset.samples)
    return dataset.numbered_as(model.classes)


def _unseen(dataset: Dataset, models: list[Model]) -> Dataset:
    defenses = [model for model in models if isinstance(model, Defense)] if dataset.undivided else []
    held_out = [each.settings["held_out"] for each in defenses if each.settings.get("data") == dataset.fingerprint]
    if not all(held_out):
        raise InputError("The defense was trained on all of these samples. Evaluate it on others.")
    return dataset.held_out()[1] if held_out else dataset
