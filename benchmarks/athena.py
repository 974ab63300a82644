"""Times the transformations, the build and `predict` beside their references.

    python -m benchmarks.athena MNIST_FOLDER DEFENSE_FOLDER [--only transforms|build|predict] [--device cuda]
    python -m benchmarks.athena CIFAR100_FOLDER DEFENSE_FOLDER --only build --preset athena-22 --device cuda

The build writes DEFENSE_FOLDER, and the `predict` comparison reads it.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from skimage import data as photos
from skimage.transform import rescale

import shieldwall as sw
from shieldwall.cli.printing import print_table
from shieldwall.defense import PAPER_STRATEGIES, STRATEGIES
from shieldwall.randomness import derive_seed
from tests import reference_transforms as reference


def seconds(function, at_least=0.15):
    """The median of as many runs as fit in `at_least` seconds."""
    times = []
    while sum(times) < at_least:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def crops(count, side, zoom):
    rng = np.random.default_rng(0)
    sources = [rescale(photo(), zoom, channel_axis=2) for photo in (photos.astronaut, photos.coffee, photos.chelsea)]
    tiles = []
    for index in range(count):
        source = sources[index % len(sources)]
        top, left = (rng.integers(size - side) for size in source.shape[:2])
        tiles.append(source[top : top + side, left : left + side])
    return (torch.tensor(np.stack(tiles), dtype=torch.float32).permute(0, 3, 1, 2).contiguous() * 255).round() / 255


def time_transforms(digits):
    # The reference works an image at a time, so a few images give its cost.
    cases = {
        "1x28x28, batch 1,024": (digits[:1024], 16),
        "3x32x32, batch 256": (crops(256, 32, 0.25), 6),
        "3x224x224, batch 8": (crops(8, 224, 1), 2),
    }
    details, totals = {name: [name] for name in sw.transforms.ATHENA_72}, []
    for title, (x, few) in cases.items():
        images, times = channels_last(x[:few]), {}
        for name, row in details.items():
            ours, theirs = sw.transforms.get(name), partial(reference.apply, reference.ATHENA_72[name])
            ours(x[:1, :, :80, :80]), theirs(images[:1, :32, :32])
            times[name] = (seconds(partial(theirs, images), 0.05) / few, seconds(partial(ours, x), 0.1) / len(x))
            row.append("{:.0f} / {:.1f}".format(*(1e6 * each for each in times[name])))
        slow, fast = np.sum(list(times.values()), 0)
        lost = [f"{name} ({a / b:.2f}x)" for name, (a, b) in times.items() if b > a]
        totals.append(
            [title, f"{slow * 1e3:.1f} ms", f"{fast * 1e3:.2f} ms", f"{slow / fast:.1f}x", ", ".join(lost) or "none"]
        )
    print_table([["us an image, reference / ours", *cases], *details.values()])
    print_table([["all 72, an image", "reference", "ours", "speedup", "slower than the reference"], *totals])


def time_build(data, folder, test, preset, device):
    start = time.perf_counter()
    command = [sys.executable, "-m", "shieldwall", "build", data, "--preset", preset, "--device", device, "-o", folder]
    subprocess.run(command, check=True)
    minutes = (time.perf_counter() - start) / 60
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"build: {minutes:.1f} minutes, {peak:.2f} GB at its peak")
    defense = sw.load(folder, device)
    answers = {name: defense.predict(test.samples, name, seed=0) for name in PAPER_STRATEGIES}
    answers["undefended"] = torch.cat([defense.undefended.predict(part) for part in test.samples.split(1000)])
    print_table([name, f"{(labels == test.labels).double().mean():.2%}"] for name, labels in answers.items())


@torch.no_grad()
def reference_predict(defense, x, seed=None):
    """Majority vote over the reference transformations and eager float32 members. `seed` borrows our noise."""
    images, total = channels_last(x), 0
    for member in defense.members:
        if member.is_random and seed is not None:
            transformed = member.transform.run(x, derive_seed(seed, 0))
        else:
            transformed = reference.apply(reference.ATHENA_72[member.name], images)
            transformed = torch.from_numpy(transformed).permute(0, 3, 1, 2).contiguous().to(x.device)
        total = total + STRATEGIES["mv"].totals(member.model(transformed)[None], len(defense.members))
    return total.argmax(1)


@torch.no_grad()
def full_predict(defense, x, seed):
    """The same with our transformations: every member, unaccelerated."""
    logits = [member.model(member.transform.run(x, derive_seed(seed, 0))) for member in defense.members]
    return STRATEGIES["mv"].totals(torch.stack(logits), len(logits)).argmax(1)


def time_predict(folder, digits, device):
    digits = digits.to(device)
    defense = sw.load(folder, device)
    batch, singles = digits[:1024], digits[1024:1124].split(1)
    defense.vote(batch[:8]), reference_predict(defense, batch[:8])
    slow = seconds(partial(reference_predict, defense, batch))
    rows = [
        [f"batch of 1,024, {name}", slow, seconds(partial(defense.predict, batch, name), 2)]
        for name in PAPER_STRATEGIES
    ]
    print(f"batch of 1,024: the reference takes {slow:.1f} s, and MV {rows[1][2]:.3f} s", file=sys.stderr)
    one_by_one = [
        seconds(lambda predict=predict: [predict(x) for x in singles], 2) / len(singles)
        for predict in (partial(reference_predict, defense), defense.predict)
    ]
    rows.append(["one image, mv", *one_by_one])
    print_table(
        [["predict", "reference", "ours", "speedup"]]
        + [[title, f"{a * 1e3:.1f} ms", f"{b * 1e3:.1f} ms", f"{a / b:.1f}x"] for title, a, b in rows]
    )
    for title, slow_predict, x in (
        ("full float32 ensemble", full_predict, digits),
        ("reference", reference_predict, batch),
    ):
        same = [defense.predict(part, seed=1) == slow_predict(defense, part, 1) for part in x.split(512)]
        print(f"same labels as the {title}, given the same noise: {int(torch.cat(same).sum()):,} of {len(x):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("defense", type=Path)
    parser.add_argument("--only", choices=["transforms", "build", "predict"])
    parser.add_argument("--preset", default="athena-72")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="of the networks, ours and the reference's"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    test = sw.data.load(arguments.data, "test")
    digits = test.samples / 255
    if arguments.only in (None, "build"):
        time_build(arguments.data, arguments.defense, test, arguments.preset, arguments.device)
    if arguments.only in (None, "transforms"):
        time_transforms(digits)
    if arguments.only in (None, "predict"):
        time_predict(arguments.defense, digits, arguments.device)


if __name__ == "__main__":
    main()
