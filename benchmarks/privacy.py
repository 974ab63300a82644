"""Protection and speed of the privacy half.

python -m benchmarks.privacy GOOGLE_PLAY [--movielens FOLDER] [--only cities genders speed commands]

GOOGLE_PLAY holds train-ratings.csv, train-users.csv and their test twins. FOLDER holds RecBole's ml-100k.inter and
ml-100k.user.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.sparse import vstack

import shieldwall as sw
from benchmarks.timing import shieldwall, timed
from shieldwall.privacy.measuring import ATTACKERS, Groups, Trial
from shieldwall.privacy.measuring.trial import unprotected
from shieldwall.privacy.population import Population
from shieldwall.privacy.request import POLICIES, Request
from shieldwall.privacy.settings import FitSettings
from shieldwall.privacy.workers import workers
from shieldwall.reproduce.attriguard.data import read_splits
from tests.privacy import reference_attriguard

MILLION = 1_000_000


def attacked(groups, requests, seed=0):
    """Each attacker's success, the leak and the edits: without protection, then under each request."""
    with workers() as pool:
        trial = Trial(groups, requests, ATTACKERS, FitSettings(seed=seed), pool)
        results = pool.map(trial.measure, [unprotected, *map(trial.protection, requests)])
        return [({name: share.value for name, share in leak.by_attacker.items()}, edits) for leak, edits in results]


def show(requests, results):
    """The best attacker is the best on the scored users, which can only overstate the leak."""
    print("setting | edits | best attacker | best without the guard's tables | unaware network")
    for request, (figures, edits) in zip([None, *requests], results, strict=True):
        name = f"{request.mechanism} {request.policy} {request.budget}" if request else "unprotected"
        best = max(figures, key=figures.get)
        outsider = max(value for key, value in figures.items() if key != "replay")
        print(
            f"{name} | {edits:.2f} | {figures[best]:.3f} {best} | {outsider:.3f} | {figures['network']:.3f}", flush=True
        )


def cities(arguments):
    training, test = read_splits(arguments.google_play)
    halves = (training[np.arange(start, len(training), 2)] for start in (0, 1))
    requests = [Request(policy=policy, budget=budget) for policy in POLICIES for budget in (1, 4, 10, 40)]
    requests += [Request(budget="15%"), Request(max_edits=4), Request(mechanism="attriguard")]
    show(requests, attacked(Groups(*halves, test), requests))


def genders(arguments):
    if not arguments.movielens:
        return
    files = (arguments.movielens / f"ml-100k.{kind}" for kind in ("inter", "user"))
    everyone = Population.read(*files, FitSettings(attribute="gender"))
    requests = [Request(policy=policy, budget=budget) for policy in POLICIES for budget in (2, 10, 40, 100)]
    requests += [Request(budget=20), Request(mechanism="attriguard", budget=10)]
    splits = []
    for seed in range(arguments.splits):
        rows = np.split(np.random.default_rng(seed).permutation(len(everyone)), [400, 700])
        splits.append(attacked(Groups(*(everyone[each] for each in rows)), requests, seed))
    means = [
        ({name: np.mean([figures[name] for figures, _ in runs]) for name in ATTACKERS}, np.mean([n for _, n in runs]))
        for runs in zip(*splits, strict=True)
    ]
    show(requests, means)
    spent = [runs[1 + requests.index(Request(budget=10))][1] for runs in splits]
    print(f"edits at budget 10, by split: {np.round(spent, 1)}")


def as_matrix(users):
    return users.levels.astype(np.float32)


def speed(arguments):
    training, test = read_splits(arguments.google_play)
    ratings = as_matrix(test)
    for defender, sampled in (("logistic", 400), ("neural", 40)):
        guard = sw.privacy.fit(as_matrix(training), training.labels, defender=defender, budgets=[], progress=False)
        ours = timed(guard.protect, ratings, mechanism="attriguard").seconds
        model, columns = guard.editor.attriguard, np.array(guard.editor.items.to_pylist(), int)
        dense = ratings[:sampled, columns].toarray() / 5
        loop = timed(reference_attriguard.protect, model.defender, dense, model.prior, 4).seconds * len(test) / sampled
        print(f"{defender}: {ours:.4f} s; loop and solver {loop:.1f} s, from {sampled} users; {loop / ours:.0f}x")
        if defender == "logistic":
            many = vstack([ratings] * -(-MILLION // len(test)), "csr")[:MILLION]
            for mechanism in ("hardened", "attriguard"):
                for part in (many[:1], many[:1000], many[: MILLION // 10], many):
                    cost = timed(guard.protect, part, mechanism=mechanism)
                    print(f"{mechanism}, {part.shape[0]:,} users: {cost}", flush=True)


def command(*words):
    named = " ".join(word.name if isinstance(word, Path) else word for word in words)
    print(f"{named}: {shieldwall('privacy', *words)}", flush=True)


def commands(arguments):
    folder = arguments.google_play
    data = folder / "train-ratings.csv", folder / "train-users.csv", "--attribute", "city"
    with tempfile.TemporaryDirectory() as scratch:
        guard, million, output = (Path(scratch) / name for name in ("guard", "million.csv", "protected.csv"))
        command("fit", *data, "-o", guard)
        write_million(read_splits(folder)[1], million)
        for ratings in (folder / "test-ratings.csv", million):
            for mechanism in ("hardened", "attriguard"):
                command("protect", guard, ratings, "--mechanism", mechanism, "-o", output, "--overwrite")
        command("audit", *data, "-o", arguments.report or Path(scratch) / "audit", "--overwrite")


def write_million(users, path):
    entries = users.levels.tocoo()
    schema = pa.schema({"user": pa.int64(), "item": pa.string(), "rating": pa.uint8()})
    with pa.csv.CSVWriter(path, schema, write_options=pa.csv.WriteOptions(quoting_style="none")) as writer:
        for start in range(0, MILLION, len(users)):
            block = pa.table([entries.row + start, users.ratings.items.take(entries.col), entries.data], schema=schema)
            writer.write(block.filter(entries.row + start < MILLION))


def main():
    parts = {each.__name__: each for each in (cities, genders, speed, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("google_play", type=Path)
    parser.add_argument("--movielens", type=Path)
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--report", type=Path, help="keep the audit here")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"\n{name}")
        parts[name](arguments)


if __name__ == "__main__":
    main()
