"""The samples that a model is evaluated on."""

from collections.abc import Iterable
from typing import Any

from shieldwall.data import Dataset, Source
from shieldwall.data.seen import recognized
from shieldwall.data.sources import LABELED, labeled_samples
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.evaluation.target import Model
from shieldwall.tensors import ArrayLike, as_tensor


def evaluation_samples(
    model: Model, data: Source, labels: ArrayLike | None, rivals: Iterable[Model] = (), progress: bool = True
) -> Dataset:
    """A path's test split, or arrays as they are. Data with no splits gives what a build on it did not see."""
    if isinstance(data, LABELED):
        dataset = labeled_samples(data, labels, None, "test", progress=progress, **reading_options(model))
        dataset = _unseen(dataset, [model, *rivals])
    elif labels is None:
        raise InputError("Inputs need labels: sw.evaluate(model, x, y, eps=...).")
    else:
        x = model.shaped(data) if isinstance(model, Defense) else as_tensor(data, "inputs")
        dataset = Dataset.as_given(x, labels)
    if not isinstance(model, Defense):
        return dataset
    model.shaped(dataset.samples[:2])
    return dataset.numbered_as(model.classes)


def reading_options(model: Model) -> dict[str, Any]:
    """What makes `load` read data as a defense's build did."""
    return {"shape": model.input_shape, "size": model.settings.get("size")} if isinstance(model, Defense) else {}


def seen_by(defense: Defense) -> dict[str, str]:
    """The `training` and `validation` samples of a build on undivided data, as `recognized` takes them."""
    return defense.settings.get("findings", {}).get("seen", {})


def _unseen(dataset: Dataset, models: list[Model]) -> Dataset:
    if not dataset.undivided:
        return dataset
    defenses = [model for model in models if isinstance(model, Defense)]
    held_out = [each.settings["held_out"] for each in defenses if each.settings.get("data") == dataset.fingerprint]
    dataset = dataset.held_out()[1] if held_out else dataset
    if (seen := recognized(dataset, *(part for each in defenses for part in seen_by(each).values()))).any():
        dataset = dataset[~seen]
    if not (all(held_out) and len(dataset)):
        raise InputError("The defense was trained on all of these samples. Evaluate it on others.")
    return dataset
