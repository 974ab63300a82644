"""A reproduction of AttriGuard, from start to finish."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from shieldwall.privacy.population import Population
from shieldwall.reproduce.attriguard.data import read_splits
from shieldwall.reproduce.attriguard.lab import SCALES, AttriGuardScale, Lab
from shieldwall.reproduce.attriguard.studies import STUDIES
from shieldwall.reproduce.notebook import Notebook
from shieldwall.reproduce.reproduction import Reproduction, write_reproduction
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.scales import choose_scale
from shieldwall.reproduce.studies import choose_studies, read_accounts, run_studies


def reproduce(
    data: str | Path,
    output: str | Path,
    *,
    scale: str | AttriGuardScale = "quick",
    studies: Iterable[str] | None = None,
    seed: int = 0,
    report: bool = True,
    progress: bool = True,
) -> Reproduction | None:
    """Run `studies`, by default all, on a folder with the google-play data. Finished work is kept in `output`."""
    chosen, sizes, splits = choose_studies(studies, STUDIES), choose_scale(scale, SCALES), read_splits(data)
    settings = sizes.with_seed(seed)
    notebook = Notebook(output, {"paper": "AttriGuard", "data": list(map(_fingerprint, splits))} | settings)
    lab = Lab(*splits, sizes, seed)
    run_studies(notebook, lab, chosen, "cpu", progress)
    if not report:
        return None
    results = Results(read_accounts(notebook, lab, STUDIES), "google-play", full_scale=True, settings=settings)
    note = (
        f"Figures are on {len(lab.test):,} test users, with {len(lab.training):,} for training, as means over "
        f"{sizes.repeats} run{'s' * (sizes.repeats > 1)}. The chapter has no experiments section, so the "
        "attackers' and the baselines' settings are ours."
    )
    return write_reproduction(notebook, lab, STUDIES, results, "AttriGuard", [note])


def _fingerprint(users: Population) -> str:
    parts = users.levels.indptr, users.levels.indices, users.levels.data, users.labels
    return hashlib.sha256(b"".join(part.astype("<i8").tobytes() for part in parts)).hexdigest()
