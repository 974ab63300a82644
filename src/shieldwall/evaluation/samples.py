"""The samples that a model is evaluated on."""

from pathlib import Path

from shieldwall.data import Dataset, Source, load
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.evaluation.target import Model
from shieldwall.tensors import ArrayLike, as_inputs, as_labels


def evaluation_samples(model: Model, data: Source, labels: ArrayLike | None) -> Dataset:
    """A path's test split, or arrays as they are. A file with no splits gives what the defense's build held out."""
    if not isinstance(data, str | Path | Dataset):
        if labels is None:
            raise InputError("Inputs need labels: sw.evaluate(model, x, y, eps=...).")
        x = as_inputs(model.shaped(data) if isinstance(model, Defense) else data).detach().cpu()
        if not len(x):
            raise InputError("There are no samples to evaluate.")
        return Dataset(x, as_labels(labels, len(x)).cpu(), classes=())
    dataset = data if isinstance(data, Dataset) else load(data, "test")
    if not isinstance(model, Defense):
        return dataset
    if dataset.undivided and dataset.fingerprint == model.settings.get("data"):
        dataset = dataset.held_out()[1]
    model.shaped(dataset.samples)
    return dataset.numbered_as(model.classes)
