"""Sets `evaluate`'s headline and time beside standard AutoAttack's, on the same samples.

    python -m benchmarks.robustness MNIST_FOLDER [--defense FOLDER ...] [--limit N]

Without --defense it uses the paper's LeNet, plain and behind two kinds of gradient masking.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from pyautoattack import AutoAttack
from torch import nn

import shieldwall as sw
from benchmarks.attack_networks import prepare
from shieldwall.cli.printing import print_table


class Masked(nn.Module):
    def __init__(self, model, before, after):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def lenets(data):
    model = prepare("lenet", data, Path(tempfile.gettempdir()) / "shieldwall-benchmarks")[0]
    rounded = Masked(model, lambda x: (x * 15).round() / 15, lambda logits: logits)
    saturated = Masked(model, lambda x: x, lambda logits: (1000 * logits).softmax(1))
    return [
        ("LeNet", model, 0.1),
        ("LeNet", model, 0.3),
        ("rounds its input", rounded, 0.15),
        ("saturated softmax", saturated, 0.15),
    ]


def compare(name, model, eps, x, y):
    sw.evaluate(model, x[:2], y[:2], eps=eps, effort=0.01, progress=False)  # Loads the compiled kernels.
    start = time.perf_counter()
    report = sw.evaluate(model, x, y, eps=eps, progress=False)
    middle = time.perf_counter()
    adversarial = AutoAttack(model, norm="Linf", eps=eps, seed=0, device="cpu").run_standard_evaluation(x, y)[0]
    seconds = middle - start, time.perf_counter() - middle
    with torch.no_grad():
        theirs = (model.predict(adversarial) if isinstance(model, sw.Defense) else model(adversarial).argmax(1)) == y
    ours = torch.tensor([row["right under attack"] for row in report.outcomes.records()])
    shares = report.clean_accuracy, report.robust_accuracy, theirs.double().mean(), (ours * theirs).mean()
    return [
        name,
        eps,
        *(f"{share:.1%}" for share in shares),
        *(f"{each:.1f} s" for each in seconds),
        f"{seconds[1] / seconds[0]:.1f}x",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--defense", type=Path, nargs="+", help="stored defenses, each attacked at its own budget")
    parser.add_argument("--limit", type=int, default=100)
    arguments = parser.parse_args()
    test = sw.data.load(arguments.data, "test").limited(arguments.limit)
    defenses = {path.name: sw.load(path, "cpu") for path in arguments.defense or ()}
    cases = [(name, defense, defense.budget["eps"]) for name, defense in defenses.items()] or lenets(arguments.data)
    heading = ["model", "Linf", "clean", "ours", "AutoAttack", "worst of both", "our time", "its time", "speedup"]
    print_table([heading, *(compare(*case, test.samples / 255, test.labels) for case in cases)])


if __name__ == "__main__":
    main()
