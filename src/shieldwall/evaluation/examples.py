"""Adversarial examples saved as files, and judged as those files."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shieldwall.attacks import Attack
from shieldwall.attacks.norms import length
from shieldwall.data import Dataset
from shieldwall.errors import InputError
from shieldwall.evaluation.gallery import label_name, perturbation
from shieldwall.evaluation.target import Model, Target
from shieldwall.files import locked, write_atomically, write_copies
from shieldwall.progress import Progress
from shieldwall.records import Table
from shieldwall.report.sheets import contact_sheet, png_bytes, to_picture
from shieldwall.report.tables import csv_text
from shieldwall.tensors import as_inputs

SHEET_SAMPLES, SHEET_COLUMNS = 24, 9


def save_examples(model: Model, data: Dataset, attack: Attack, folder: Path, aim: int | None = None) -> dict[str, Any]:
    """Attack, and write 8-bit images, an archive, a table and a contact sheet. Returns the summary."""
    x, y = as_inputs(data.samples[:]), data.labels
    if x.ndim != 4 or x.shape[1] not in (1, 3):
        raise InputError(f"Only gray or color images can be saved as examples, not shape {tuple(x.shape[1:])}.")
    target = Target(model, x)
    goal = y if aim is None else torch.full_like(y, aim)
    with Progress(attack.name, len(x)) as progress:
        result = attack.run(
            target.victim,
            x.to(target.device),
            y,
            target=None if aim is None else goal,
            eight_bit=True,
            judged=False,
            progress=progress.advance,
        )
    pixels = (255 * result.adversarial.cpu()).round().byte()
    saved, seed = as_inputs(pixels), attack.seed or 0
    clean, correct = (target.correctness(each, y, seed) for each in (x, saved))
    success = 1 - correct if aim is None else target.correctness(saved, goal, seed)
    distances = length(saved - x, attack.measure)
    broken = (success > 0.5) & (distances > 0)
    truths, before, after = (
        [label_name(target.classes, label) for label in labels.tolist()]
        for labels in (y, target.labels(x, seed), target.labels(saved, seed))
    )
    names = [f"{position:05}.png" for position in data.positions.tolist()]
    files = [f"images/{name}" for name in names]
    headings = dict.fromkeys(["file", "class", "clean answer", "answer", "success", "distance"], "")
    rows = list(zip(files, truths, before, after, success.tolist(), distances.tolist(), strict=True))
    tiles = [
        tile
        for i in range(min(len(x), SHEET_SAMPLES))
        for tile in (
            (f"class {truths[i]}, clean: {before[i]}", x[i].numpy()),
            (f"{attack.measure.capitalize()} {distances[i]:.3g}", perturbation(saved[i], x[i]).numpy()),
            (f"attacked: {after[i]}{' (fooled)' * bool(broken[i] and before[i] != after[i])}", saved[i].numpy()),
        )
    ]
    np.savez(archive := io.BytesIO(), x=pixels.numpy(), y=y.numpy())
    with locked(folder):
        for earlier in folder.glob(f"images/{'[0-9]' * 5}.png"):
            earlier.unlink()
        write_atomically(folder / "adversarial.npz", archive.getvalue())
        write_copies(folder / "images", zip(names, map(png_bytes, map(to_picture, saved.numpy())), strict=True))
        write_atomically(folder / "examples.csv", csv_text(Table("examples", headings, rows)))
        write_atomically(folder / "sheet.png", contact_sheet(tiles, SHEET_COLUMNS))
    return {
        "attack": {"name": attack.name, **attack.model_dump(mode="json")},
        "samples": len(x),
        "clean_accuracy": clean.mean().item(),
        "accuracy": correct.mean().item(),
        "success_rate": success.mean().item(),
        "median_distance": distances[broken].median().item() if broken.any() else None,
        "remedies": list(result.remedies),
    }
