"""Times every feature through the library, the command line and the server, beside its fastest peer.

    python -m benchmarks.speed [--google-play FOLDER] [--only gray-2 gray-1000 color-2 color-1000 cold privacy]

Images are synthetic, and nothing was tuned to them. A defense has three members. Library calls are warm; commands
include starting Python. The privacy half needs the google-play ratings.
"""

import argparse
import copy
import http.client
import logging
import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pyautoattack import AutoAttack

import shieldwall as sw
from benchmarks import privacy
from benchmarks.athena import channels_last, reference_predict
from benchmarks.attack_peers import Peers
from benchmarks.server import serving
from benchmarks.timing import MOST_RUNS, peak_of, python, shieldwall, spelled, timed
from shieldwall.report.sheets import png_bytes, to_picture
from tests import reference_transforms as reference

POOL = ("shift_left", "filter_median", "jpeg_80")
MANY, EPS = 10_000, 0.3
# For each kind of image: its shape, and the samples to train on, to attack, and for a slow peer to predict.
KINDS = {"gray": ((1, 28, 28), MANY, MANY, 2000), "color": ((3, 224, 224), 208, 16, 64)}


def row(feature, through, cost, peer=None, seconds=None):
    beside = f" | {peer} {spelled(seconds)} | {seconds / cost.seconds:.2f}x" if peer else ""
    print(f"{feature} | {through} | {cost}{beside}", flush=True)


def images(count, shape, classes, seed):
    """Each class is a smooth pattern, under smooth noise."""
    patterns = torch.rand(classes, shape[0], 7, 7, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (count,), generator=generator)
    coarse = 0.6 * patterns[labels] + 0.4 * torch.rand(count, shape[0], 7, 7, generator=generator)
    return torch.cat(
        [(255 * F.interpolate(part, shape[1:], mode="bilinear")).byte() for part in coarse.split(64)]
    ), labels


class Workload:
    def __init__(self, kind, classes, folder):
        shape, trained, self.attacked, self.sampled = KINDS[kind]
        # Enough steps to learn something: a constant model would survive every attack.
        self.batch = min(128, trained // 16)
        self.training, self.test = images(trained, shape, classes, 1), images(MANY, shape, classes, 2)
        self.folder, self.data, self.stored = folder, folder / "data.npz", folder / "defense"
        x_test, y_test = (each[: self.attacked] for each in self.test)
        self.names = [str(label) for label in range(classes)]
        np.savez(
            self.data,
            x_train=self.training[0],
            y_train=self.training[1],
            x_test=x_test,
            y_test=y_test,
            classes=self.names,
        )
        np.save(folder / "many.npy", self.test[0])
        (folder / "one.png").write_bytes(png_bytes(to_picture(x_test[0].numpy() / 255)))

    def build(self):
        pool, feature = [word for name in POOL for word in ("--transform", name)], f"build, {len(self.training[1]):,}"
        (config := self.folder / "build.toml").write_text(f"epochs = 2\nbatch_size = {self.batch}")
        row(feature, "CLI", shieldwall("build", self.data, *pool, "--config", config, "-o", self.stored))
        self.defense = sw.load(self.stored, "cpu")
        self.defense.predict(self.test[0][:1])  # loads the kernels
        settings = {"transforms": POOL, "epochs": 2, "batch_size": self.batch}
        cost = timed(sw.build, *self.training, classes=self.names, **settings, progress=False)
        row(feature, "library", cost, "OpenCV and a plain loop", timed(self._train_plainly).seconds)

    def _train_plainly(self):
        x, y = (each[: int(0.9 * len(each))] for each in self.training)
        for member in (self.defense.undefended, *self.defense.members):
            inputs, model = x / 255, copy.deepcopy(member.model).train().requires_grad_()
            if member.name in POOL:
                inputs = reference.apply(reference.ATHENA_72[member.name], channels_last(inputs))
                inputs = torch.from_numpy(inputs).permute(0, 3, 1, 2).contiguous()
            optimizer = torch.optim.AdamW(model.parameters())
            for rows in (rows for _ in range(2) for rows in torch.randperm(len(y)).split(self.batch)):
                optimizer.zero_grad()
                F.cross_entropy(model(inputs[rows]), y[rows]).backward()
                optimizer.step()

    def predict(self):
        x = self.test[0]
        for count, file in ((1, "one.png"), (MANY, "many.npy")):
            few = x[: min(count, self.sampled)] / 255
            theirs = timed(reference_predict, self.defense, few).seconds * count / len(few)
            row(
                f"predict, {count:,}",
                "library",
                timed(self.defense.predict, x[:count]),
                "OpenCV and eager torch",
                theirs,
            )
            row(f"predict, {count:,}", "CLI", shieldwall("predict", self.stored, self.folder / file))

    def serve(self):
        with serving(self.stored) as (process, port):
            for count in (1, MANY):
                cost = timed(_infer, http.client.HTTPConnection("127.0.0.1", port), self.test[0][:count])
                row(f"predict, {count:,}", "server", cost._replace(gigabytes=peak_of(process.pid)))

    def attack(self):
        model, attack = self.defense.undefended.model.requires_grad_(False), sw.attacks.PGD(eps=0.03, steps=10)
        for count in (1, self.attacked):
            x, y = self.test[0][:count] / 255, self.test[1][:count]
            # The peers get batches that suit the cache, as a careful user would give them.
            batches = [Peers(model, *batch, None).of(attack) for batch in zip(x.split(500), y.split(500), strict=True)]
            peers = {
                name: timed(lambda name=name, batches=batches: [each[name]() for each in batches]).seconds
                for name in ("torchattacks", "Foolbox")
            }
            fastest = min(peers.items(), key=lambda each: each[1])
            row(f"PGD-10, {count:,}", "library", timed(attack, model, x, y), *fastest)
            if count == 1:
                unseen = [copy.deepcopy(model) for _ in range(MOST_RUNS)]
                cost = timed(lambda *batch, unseen=unseen: attack(unseen.pop(), *batch), x, y)
                row("PGD-10, 1", "library, first call on a model", cost, *fastest)
        options = "--member", "undefended", "--attack", "pgd(steps=10)", "--eps", 0.03, "--limit", self.attacked
        row(
            f"PGD-10, {self.attacked:,}",
            "CLI",
            shieldwall("attack", self.stored, self.data, *options, "-o", self.folder / "a"),
        )

    def evaluate(self):
        """Every sample falls at this budget. benchmarks.robustness times the long attacks."""
        model = self.defense.undefended.model
        for count in (1, self.attacked):
            x, y = self.test[0][:count] / 255, self.test[1][:count]
            peer = AutoAttack(model, eps=EPS, device="cpu", version="custom", attacks=["apgd-ce"])
            peer.apgd.n_restarts = 1
            theirs = timed(peer.run_standard_evaluation, x, y, batch_size=500).seconds
            cost = timed(sw.evaluate, model, x, y, eps=EPS, limit=count, progress=False)
            row(f"evaluate, {count:,}", "library", cost, "AutoAttack's first stage", theirs)
        options = "--member", "undefended", "--eps", EPS, "--limit", self.attacked, "-o", self.folder / "report"
        row(f"evaluate, {self.attacked:,}", "CLI", shieldwall("evaluate", self.stored, self.data, *options))

    def select(self):
        options = "--eps", EPS, "--limit", min(200, self.sampled // 3), "-o", self.folder / "smaller"
        row("select", "CLI", shieldwall("select", self.stored, self.data, *options))


def _infer(connection, x):
    for part in x.split(max(1, 2**24 // x[0].numel())):
        body = part.numpy().tobytes()
        tensor = f'"name": "input", "datatype": "UINT8", "shape": {list(part.shape)}'
        head = f'{{"inputs": [{{{tensor}, "parameters": {{"binary_data_size": {len(body)}}}}}]}}'.encode()
        connection.request("POST", "/v2/models/m/infer", head + body, {"Inference-Header-Content-Length": len(head)})
        response = connection.getresponse()
        assert response.read()
        assert response.status == 200


def cold(folder, defenses):
    """The best of three starts, with the kernels compiled; then the very first start, which compiles them."""
    picture = folder / "digit.png"
    picture.write_bytes(png_bytes(to_picture(sw.data.demo_digits()[1].samples[0].numpy() / 255)))
    row("import torch", "Python", min(python("import torch") for _ in range(3)))
    row("--help", "CLI", min(shieldwall("--help") for _ in range(3)))
    for defense in defenses:
        predict = partial(shieldwall, "predict", defense, picture)
        row(f"predict, 1, {defense.name}", "CLI", min(predict() for _ in range(3)))
        empty = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        row(f"predict, 1, {defense.name}", "CLI, first ever", predict(env=empty))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = [*(f"{kind}-{classes}" for kind in KINDS for classes in (2, 1000)), "cold", "privacy"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--features", nargs="+", default=["predict", "serve", "attack", "evaluate", "select"])
    parser.add_argument("--defenses", type=Path, nargs="+", default=[], help="of digits, for the cold starts")
    parser.add_argument("--google-play", type=Path)
    parser.add_argument("--report", type=Path, help="keep the privacy audit here")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for part in arguments.only:
        print(f"\n{part}, from {time.strftime('%X')}")
        with tempfile.TemporaryDirectory() as scratch:
            if part == "cold":
                cold(Path(scratch), arguments.defenses)
            elif part != "privacy":
                kind, classes = part.split("-")
                workload = Workload(kind, int(classes), Path(scratch))
                for feature in ("build", *arguments.features):
                    getattr(workload, feature)()
            elif arguments.google_play:
                privacy.speed(arguments)
                privacy.commands(arguments)


if __name__ == "__main__":
    main()
