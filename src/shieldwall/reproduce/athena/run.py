"""A reproduction of the ATHENA paper, from start to finish."""

from collections.abc import Iterable
from pathlib import Path

import torch

from shieldwall.data import Dataset, load
from shieldwall.errors import InputError
from shieldwall.reproduce.athena.adaptive import ADAPTIVE
from shieldwall.reproduce.athena.benchmarks import benchmark_for
from shieldwall.reproduce.athena.diversity import DIVERSITY
from shieldwall.reproduce.athena.eot import EOT
from shieldwall.reproduce.athena.generality import GENERALITY
from shieldwall.reproduce.athena.greedy import GREEDY
from shieldwall.reproduce.athena.hop_skip_jump import HOP_SKIP_JUMP
from shieldwall.reproduce.athena.lab import Lab
from shieldwall.reproduce.athena.overhead import OVERHEAD
from shieldwall.reproduce.athena.scales import SCALES, AthenaScale
from shieldwall.reproduce.athena.size import SIZE
from shieldwall.reproduce.athena.transfer import TRANSFER
from shieldwall.reproduce.athena.zero_knowledge import BASELINES, WHOLE_TEST_SET, ZERO_KNOWLEDGE
from shieldwall.reproduce.notebook import Notebook
from shieldwall.reproduce.reproduction import Reproduction, write_reproduction
from shieldwall.reproduce.results import Results
from shieldwall.reproduce.scales import choose_scale
from shieldwall.reproduce.studies import choose_studies, read_accounts, run_studies
from shieldwall.tensors import choose_device

STUDIES = (
    ADAPTIVE,
    ZERO_KNOWLEDGE,
    BASELINES,
    SIZE,
    TRANSFER,
    HOP_SKIP_JUMP,
    GREEDY,
    EOT,
    DIVERSITY,
    GENERALITY,
    OVERHEAD,
)
TWO_MEASURES = (
    "Two measures appear. The paper's error rate counts only the samples that the undefended model gets right when "
    "clean. Accuracy, and robust accuracy under the adaptive attack, count all samples."
)
ACCURACIES = (
    "The undefended model is {ours:.2%} accurate, and the paper's {theirs:.2%}. The wider that gap, the less the "
    "verdicts say about the paper's networks."
)
SHORTENED = (
    "The stronger attacker ran {effort:.0%} of its usual steps. A claim that falls to it has fallen, but the robust "
    "accuracies may be lower still, and a claim that holds here may fall to the full attack."
)


def reproduce(
    data: str | Path | tuple[Dataset, Dataset],
    output: str | Path,
    *,
    scale: str | AthenaScale = "quick",
    studies: Iterable[str] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    report: bool = True,
    progress: bool = True,
) -> Reproduction | None:
    """Run `studies`, by default all, on MNIST or CIFAR-100: a path, or a training and a test split.

    Finished work is kept in `output`, where several processes may work at once. The report covers all that is
    finished there, so `studies=[]` only writes it.
    """
    chosen, place = choose_studies(studies, STUDIES), choose_device(device)
    training, test = data if isinstance(data, tuple) else _splits(data)
    benchmark = benchmark_for(training)
    sizes = choose_scale(scale, SCALES[benchmark.name])
    settings = sizes.with_seed(seed)
    identity = {"paper": "ATHENA", "data": [(each.fingerprint, each.labels_fingerprint) for each in (training, test)]}
    notebook = Notebook(output, identity | settings)
    if chosen and notebook.path("measurements").exists() and not notebook.path("work").exists():
        raise InputError(
            f"{output} has measurements but not the models in work/, and new ones might differ. Copy work/ back, "
            "choose another folder, or pass --report-only (studies=[] in Python)."
        )
    lab = Lab(notebook, (training, test), benchmark, sizes, seed, place, progress)
    run_studies(notebook, lab, chosen, place.type, progress)
    if not report:
        return None
    full_scale = sizes == SCALES[benchmark.name]["paper"]
    results = Results(read_accounts(notebook, lab, STUDIES), benchmark.name, full_scale, settings)
    return write_reproduction(notebook, lab, STUDIES, results, "ATHENA", _notes(lab, results))


def _notes(lab: Lab, results: Results) -> list[str]:
    scale = lab.scale
    models = (
        f"The {len(lab.pool)} members are {scale.model['arch']} networks, built from {len(lab.training):,} samples, a "
        "fifth kept for validation. The zero-knowledge attacks ran on "
        f"{min(len(lab.test), scale.samples):,} test samples."
    )
    for row in results.so_far(ZERO_KNOWLEDGE.name).where(role=WHOLE_TEST_SET):
        models += " " + ACCURACIES.format(ours=row["accuracy"], theirs=lab.benchmark.accuracy)
    shortened = [SHORTENED.format(effort=scale.adaptive_effort)] if scale.adaptive_effort < 1 else []
    return [models, TWO_MEASURES, *shortened]


def _splits(path: str | Path) -> tuple[Dataset, Dataset]:
    training = load(path, "train")
    return training.held_out() if training.undivided else (training, load(path, "test").numbered_as(training.classes))
