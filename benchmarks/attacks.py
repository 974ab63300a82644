"""Times each attack beside the fastest working peer, with the success and distance of both.

    python -m benchmarks.attacks MNIST_FOLDER CIFAR100_FOLDER [--network lenet|color] [--only TEXT...] [--device cuda]

Our time is a whole call, with making the accelerated twin and judging the result. Both sides get the same
frozen model and the same samples in one batch. A peer works if it runs, keeps to the budget, and fools
some sample. One that falls behind the fastest so far is stopped. On a GPU the attacks within a budget get
16 times the samples.
"""

import argparse
import copy
import logging
import math
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.attack_networks import NETWORKS, prepare
from benchmarks.attack_peers import Peers
from shieldwall import attacks
from shieldwall.attacks.norms import length
from shieldwall.cli.printing import print_table

HEADER = ("attack", "n", "ms", "peer", "its ms", "speed-up", "stop_early", "success", "its", "distance", "its")
# Linf and L2 budgets from the paper's Table II, then wider ones that Square needs, and OnePixel's pixels.
BUDGETS = {"lenet": (0.11, 1.2, 0.2, 2.5, 30), "color": (0.0025, 0.125, 0.01, 0.5, 1)}
GPU_FACTOR, REPEATS = 16, 5


def cases(network):
    """Each row's name, its attack, and how many samples it gets."""
    linf, l2, wide_linf, wide_l2, pixels = BUDGETS[network]
    return [
        ("FGSM", attacks.FGSM(eps=linf), 128),
        ("BIM linf", attacks.BIM(eps=linf), 64),
        ("BIM l2", attacks.BIM(eps=l2, norm="l2"), 64),
        ("PGD linf", attacks.PGD(eps=linf), 128),
        ("PGD linf, wide", attacks.PGD(eps=wide_linf), 64),
        ("PGD l2", attacks.PGD(eps=l2, norm="l2"), 128),
        ("MIM", attacks.MIM(eps=linf), 64),
        ("APGD", attacks.APGD(eps=linf), 64),
        ("APGD dlr", attacks.APGD(eps=linf, loss="dlr", steps=30, rivals=3), 64),
        ("Square linf", attacks.Square(eps=wide_linf, steps=500), 64),
        ("Square l2", attacks.Square(eps=wide_l2, norm="l2", steps=500), 64),
        ("CarliniWagner", attacks.CarliniWagner(), 32),
        ("DeepFool", attacks.DeepFool(), 64),
        ("JSMA", attacks.JSMA(theta=0.25, gamma=0.5), 16),
        ("OnePixel", attacks.OnePixel(pixels=pixels, steps=10), 16),
        ("HopSkipJump l2", attacks.HopSkipJump(queries=1800), 10),
        ("HopSkipJump linf", attacks.HopSkipJump(queries=1800, norm="linf"), 10),
    ]


class Outcome(NamedTuple):
    seconds: float
    success: torch.Tensor
    distance: torch.Tensor


class TooSlow(BaseException):
    """Not an Exception, which a peer might catch."""


class Contest:
    def __init__(self, attack, model, x, y):
        self.attack, self.model, self.x, self.y = attack, model, x, y
        # The peers' JSMA is always targeted. Aim at the fifth likeliest class.
        self.target = model(x).topk(5).indices[:, -1] if isinstance(attack, attacks.JSMA) else None

    def measure(self, craft):
        """Short runs are repeated, and the best time counts."""
        times = []
        while sum(times) < (0.6 if self.x.is_cuda else 2) and len(times) < REPEATS:
            torch.manual_seed(0)
            np.random.seed(0)  # noqa: NPY002 - the peers draw from it
            start = time.perf_counter()
            adversarial = craft().detach()
            adversarial.sum().item()  # waits for a GPU
            times.append(time.perf_counter() - start)
        labels = self.model(adversarial).argmax(1)
        success = labels != self.y if self.target is None else labels == self.target
        return Outcome(min(times), success, length(adversarial - self.x, self.attack.measure))

    def ours(self, **changes):
        attack = self.attack.model_copy(update=changes)
        unseen = [copy.deepcopy(self.model) for _ in range(REPEATS)]  # so that no run reuses a twin
        return self.measure(lambda: attack(unseen.pop(), self.x, self.y, target=self.target))

    def fastest_peer(self, ours):
        best_name, best, deadline = None, None, math.inf

        def enforce_deadline(_, inputs):
            if time.perf_counter() > deadline:
                raise TooSlow
            return inputs[0].float()  # ART's HopSkipJump passes float64

        def limited(craft):
            nonlocal deadline
            deadline = time.perf_counter() + (best.seconds if best else 120)
            return craft()

        watched = copy.deepcopy(self.model)
        peers = Peers(watched, self.x, self.y, self.target).of(self.attack)
        watched[0].register_forward_pre_hook(enforce_deadline)  # ART calls the layers one by one
        for name, craft in peers.items():
            try:
                outcome = self.measure(lambda craft=craft: limited(craft))
            except TooSlow:
                note(f"  {name}: slower")
                continue
            except Exception as error:
                note(f"  {name}: failed with {error!r:.100}")
                continue
            note(f"  {name}: {outcome.seconds:.2f} s, fools {int(outcome.success.sum())}")
            in_budget = outcome.distance.max() <= 1.001 * getattr(self.attack, "eps", math.inf)
            works = in_budget and (outcome.success.any() or not ours.success.any())
            if works and (best is None or outcome.seconds < best.seconds):
                best_name, best = name, outcome
        return best_name, best


def note(text):
    print(text, file=sys.stderr, flush=True)


def compare(title, attack, model, x, y):
    """A row of the table, and the speed-ups by default and with `stop_early`."""
    contest = Contest(attack, model, x, y)
    ours = contest.ours()
    stopped = contest.ours(stop_early=True) if getattr(attack, "stop_early", True) is False else ours
    note(f"{title}: {ours.seconds:.2f} s, fools {int(ours.success.sum())}")
    name, peer = contest.fastest_peer(ours)
    row = [title, len(x), f"{1000 * ours.seconds / len(x):.3g}", name or "none works"]
    if peer is None:
        return [*row, "-", "-", "-", f"{ours.success.float().mean():.0%}", "-", "-", "-"], None
    ratios = peer.seconds / ours.seconds, peer.seconds / stopped.seconds
    both = ours.success & peer.success
    row += [f"{1000 * peer.seconds / len(x):.4g}", f"{ratios[0]:.1f}x"]
    row += ["-" if stopped is ours else f"{ratios[1]:.1f}x"]
    row += [f"{each.success.float().mean():.0%}" for each in (ours, peer)]
    row += [f"{each.distance[both].mean():.3g}" for each in (ours, peer)]
    return row, None if isinstance(attack, attacks.FGSM) else ratios


def summarize(speedups):
    """Geometric means over the rows, and over the attacks, so that one with two rows counts once."""

    def mean(pairs):
        return [statistics.geometric_mean(column) for column in zip(*pairs, strict=True)]

    rows = [ratios for _, ratios in speedups]
    by_attack = [mean(ratios for name, ratios in speedups if name == each) for each in dict(speedups)]
    for what, pairs in (("attacks", by_attack), ("rows", rows)) if rows else ():
        default, stopped = mean(pairs)
        print(f"Geometric mean of {len(pairs)} {what}: {default:.1f}x, or {stopped:.1f}x with stop_early", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lenet", metavar="MNIST_FOLDER", type=Path)
    parser.add_argument("color", metavar="CIFAR100_FOLDER", type=Path)
    parser.add_argument("--network", choices=NETWORKS)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name contains one of these")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "shieldwall-benchmarks")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for network in [arguments.network] if arguments.network else NETWORKS:
        factor = GPU_FACTOR if arguments.device == "cuda" else 1
        folder = getattr(arguments, network)
        model, x, y = prepare(network, folder, arguments.cache, arguments.device, 1000 * factor)
        attacks.PGD(eps=0.1)(model, x[:2], y[:2])  # loads the compiled kernels
        chosen = [case for case in cases(network) if any(text in case[0] for text in arguments.only)]
        chosen = [(*case[:2], case[2] * (factor if hasattr(case[1], "eps") else 1)) for case in chosen]
        results = [compare(title, attack, model, x[:count], y[:count]) for title, attack, count in chosen]
        print_table([HEADER, *(row for row, _ in results)])
        summarize([(case[1].name, ratios) for case, (_, ratios) in zip(chosen, results, strict=True) if ratios])


if __name__ == "__main__":
    main()
