"""The two networks that the attacks are timed on, trained briefly and cached."""

import torch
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


# Each network, with the epochs and the samples that it trains on.
NETWORKS = {"lenet": (lambda: models.create("lenet", (1, 28, 28), 10), 1, None), "color": (color_network, 3, 16_667)}


def prepare(name, folder, cache, device="cpu", tested=1000):
    """The network, frozen so that no peer pays for weight gradients, and test samples that it gets right."""
    make, epochs, trained = NETWORKS[name]
    torch.manual_seed(0)
    model, path = make(), cache / f"{name}.safetensors"
    if not path.exists():
        train = data.load(folder, "train")[:trained]
        x, y = train.samples.to(device) / 255, train.labels.to(device)
        models.fit(model, lambda _: x, y, models.Training(epochs=epochs), learning_rate=2e-3, seed=0)
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(models.weights_bytes(model))
    model = models.load_weights(model, path).requires_grad_(False).to(device)
    test = data.load(folder, "test")[:tested]
    x, y = test.samples.to(device) / 255, test.labels.to(device)
    right = model(x).argmax(1) == y
    print(f"\n{name}: {right.float().mean():.1%} accurate")
    return model, x[right], y[right]
