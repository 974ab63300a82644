"""The default build beside `pgd-at` on CIFAR-100 at Linf 8/255, each with 45 minutes of the CPU.

    python -m benchmarks.color CIFAR100_FOLDER OUT

With a GPU, the same comparison takes minutes at matched steps. First, on the CPU, time a step and write down the
network and the epochs that each build would reach. Then train exactly those on the GPU, in float32:

    python -m benchmarks.color CIFAR100_FOLDER OUT --plan PLAN.json
    python -m benchmarks.color CIFAR100_FOLDER OUT --matched PLAN.json
"""

import argparse
import json
import time
from pathlib import Path

import torch

import shieldwall as sw
from shieldwall.building import BuildSettings, hardening, photos, run
from shieldwall.building.members import Trainer
from shieldwall.cli.printing import print_table

PRESETS = ("hardened", "pgd-at")


def reach(data, preset, minutes):
    """What a build on this CPU would choose, and the epochs that the time left for its member would hold."""
    trainer = Trainer(data, BuildSettings(preset=preset, time_budget=minutes), torch.device("cpu"))
    seconds = 60 * minutes * (1 - hardening.CHOICE_SHARE - run.UNDEFENDED_SHARE)
    start = time.perf_counter()
    plan = photos.plan(trainer, seconds)
    epochs = plan["expected epochs"] * (1 - (time.perf_counter() - start) / seconds)
    print(f"{preset}: {plan['arch']} for {epochs:.1f} epochs", flush=True)
    return {"arch": plan["arch"], "epochs": round(epochs, 2)}


def measure(arguments, data, preset):
    if arguments.matched:
        settings = json.loads(arguments.matched.read_text())[preset] | {"device": "cuda", "precision": "float32"}
    else:
        settings = {"device": "cpu", "time_budget": arguments.minutes}
    start = time.perf_counter()
    defense = sw.build(data, preset=preset, output=arguments.out / preset, seed=arguments.seed, **settings)
    minutes = (time.perf_counter() - start) / 60
    report = sw.evaluate(defense, arguments.data, limit=arguments.limit, output=arguments.out / f"{preset}-report")
    robust = "{:.1%} ({:.1%} to {:.1%})".format(*report.worst_case)
    width = defense.members[0].blueprint.parameters["width"]
    right = torch.tensor([row["right under attack"] for row in report.outcomes.records()])
    return [preset, width, f"{minutes:.1f}", f"{report.clean_accuracy:.1%}", robust], right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--limit", type=int, default=1000, help="test images")
    parser.add_argument("--seed", type=int, default=0)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plan", type=Path)
    mode.add_argument("--matched", type=Path)
    arguments = parser.parse_args()
    data = sw.data.load(arguments.data, "train")
    if arguments.plan:
        arguments.plan.write_text(json.dumps({each: reach(data, each, arguments.minutes) for each in PRESETS}))
        return
    rows, (ours, baseline) = zip(*(measure(arguments, data, preset) for preset in PRESETS), strict=True)
    print_table([["preset", "width", "minutes", "clean", "robust (95% interval)"], *rows])
    gaps = 100 * (ours - baseline)
    print(
        f"Difference: {gaps.mean():.1f} points, give or take {1.96 * gaps.std() / len(gaps) ** 0.5:.1f} (95%, paired)"
    )


if __name__ == "__main__":
    main()
