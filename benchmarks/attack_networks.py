"""The two networks that the attacks are timed on, trained briefly and cached."""

import io
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from PIL import Image
from torch import nn

from shieldwall import data, models


def color_network():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(
        *(*block(3, 32), nn.MaxPool2d(2)),
        *(*block(32, 64), *block(64, 64), nn.MaxPool2d(2)),
        *(*block(64, 128), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(2048, 100)),
    )


def read_cifar(folder, split):
    """The first shard of a folder of Parquet files, with PNG bytes in `img`."""
    table = pyarrow.parquet.read_table(min(Path(folder).glob(f"{split}*.parquet"))).to_pydict()
    images = np.stack([np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["img"]])
    return data.Dataset.of(images, table["label"])


NETWORKS = {
    "lenet": (lambda: models.create("lenet", (1, 28, 28), 10), data.load, 1),
    "color": (color_network, read_cifar, 3),
}


def prepare(name, folder, cache):
    """The network, frozen so that no peer pays for weight gradients, and test samples that it gets right."""
    make, read, epochs = NETWORKS[name]
    torch.manual_seed(0)
    model, path = make(), cache / f"{name}.safetensors"
    if not path.exists():
        train = read(folder, "train")
        x = train.samples / 255
        models.fit(model, lambda _: x, train.labels, models.Training(epochs=epochs), learning_rate=2e-3, seed=0)
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(models.weights_bytes(model))
    model = models.load_weights(model, path).requires_grad_(False)
    test = read(folder, "test")[:1000]
    x = test.samples / 255
    right = model(x).argmax(1) == test.labels
    print(f"\n{name}: {right.float().mean():.1%} accurate")
    return model, x[right], test.labels[right]
