"""A bare file of weights as the model to evaluate."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from shieldwall.data import Dataset
from shieldwall.errors import InputError
from shieldwall.models import Weights, create


def open_weights(path: Path, arch: str, dataset: Dataset) -> tuple[nn.Module, Dataset]:
    """The data may have only some of the model's classes, if it calls them by their numbers."""
    weights, count = Weights(path), len(dataset.classes)
    model = create(arch, dataset.input_shape, count)
    outputs = round(count * weights.head_ratio(model))
    if outputs != count and all(name.isdecimal() and int(name) < outputs for name in dataset.classes):
        labels = dataset.labels.new_tensor([int(name) for name in dataset.classes])[dataset.labels]
        dataset = replace(dataset, labels=labels, classes=tuple(map(str, range(outputs))))
        model = create(arch, dataset.input_shape, outputs)
    elif outputs != count:
        raise InputError(
            f"{path} has {outputs} outputs, and the data {count} classes. Name each class by the number of its "
            "output, or fine-tune the network with build --init."
        )
    return weights.load_into(model), dataset
