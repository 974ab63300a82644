"""`select`: search for a smaller defense, confirm it with the adaptive attack, and account for the choice."""

from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from shieldwall.building.calibration import add_detector
from shieldwall.building.member_search import SEARCHED_STRATEGIES, Candidate, Search, SelectionSettings, diversity
from shieldwall.building.members import split_for_build
from shieldwall.data import Dataset, Source
from shieldwall.data.seen import recognized
from shieldwall.data.sources import labeled_samples
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.evaluation import evaluate
from shieldwall.evaluation.run import with_budget
from shieldwall.evaluation.samples import reading_options
from shieldwall.progress import note
from shieldwall.records import PERCENT, Chart, Section, Table
from shieldwall.report import Report
from shieldwall.report.folders import write_report
from shieldwall.tensors import ArrayLike, as_inputs

MIN_SAMPLES = 20


@dataclass(frozen=True)
class Selection:
    defense: Defense
    confirmation: Report
    """The adaptive attack on validation samples that the search did not see."""
    origin: str
    """Which samples were used."""
    latency: float
    sections: list[Section]

    def summary(self) -> dict[str, Any]:
        return {
            "members": [member.name for member in self.defense.members],
            "strategy": self.defense.strategy,
            "latency_ms": self.latency,
            "clean_accuracy": self.confirmation.clean_accuracy,
            "attacked_accuracy": self.confirmation.robust_accuracy,
        }

    def save(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Write the defense, with the account of its choice in `selection/`. Returns that page's path."""
        self.defense.save(folder, overwrite)
        return write_report(Path(folder) / "selection", "selection.html", self.sections, self.summary(), selection=self)


def select(
    defense: Defense, data: Source, labels: ArrayLike | None = None, *, progress: bool = True, **settings: Any
) -> Selection:
    """The best few members and strategy within the limits. `SelectionSettings` lists `settings`.

    Given the data that the defense was built on, it uses that build's validation samples. It never reads a test split.
    """
    chosen = SelectionSettings(**with_budget(defense, settings))
    dataset = labeled_samples(data, labels, None, "train", progress=progress, **reading_options(defense))
    validation, origin = _validation(defense, dataset)
    note(f"Using {origin}.", progress)
    searched, confirming = validation.limited(chosen.limit).split(0.5, chosen.seed)
    if len(searched) + len(confirming) < MIN_SAMPLES:
        raise InputError(
            f"Selecting needs {MIN_SAMPLES} samples or more that training did not see, not "
            f"{len(searched) + len(confirming)}. Raise --limit, or build with a larger --validation."
        )
    with torch.no_grad():
        search = Search(defense, as_inputs(searched.samples[:]), searched.labels, chosen, progress)
        best = search.run()
        smaller = search.subset(best)
        sections = [_choice(search, best), _front(search, best), _members(search, best)]
    budget: dict[str, Any] = {"eps": chosen.eps, "norm": chosen.norm}
    # With the build's record of what it has seen, the evaluation would leave the validation samples out.
    forgetful = search.subset(best)
    forgetful.settings.pop("findings", None)
    confirmation = evaluate(
        forgetful, confirming, threats="adaptive", effort=chosen.effort, seed=chosen.seed, progress=progress, **budget
    )
    smaller.settings |= budget | {"strategy": best.strategy, "selected_from": len(defense.members)}
    if defense.detector:
        add_detector(smaller, validation, defense.detector.kind, defense.detector.false_alarm)
    return Selection(smaller, confirmation, origin, search.latency(best), sections)


def _validation(defense: Defense, data: Dataset) -> tuple[Dataset, str]:
    built = defense.settings
    defense.shaped(data.samples[:2])
    data = data.numbered_as(defense.classes)
    if data.fingerprint == built.get("data"):
        data = replace(data, undivided=built["held_out"])
        _, validation = split_for_build(data, built["limit"], built["validation"], built["seed"])
        return validation, "the build's validation samples"
    if (kept := recognized(data, defense.seen.get("validation", ""))).any():
        return data[kept], "the build's validation samples"
    origin = "the samples given, which are not the build's data; any that it trained on will flatter the figures"
    return data.held_out()[0] if data.undivided else data, origin


def _choice(search: Search, best: Candidate) -> Section:
    def figures(candidate: Candidate) -> list[float]:
        right = search.unaware[list(candidate.members)].argmax(2) == search.y
        accuracies = [search.accuracy(candidate, logits) for logits in (search.clean, search.unaware)]
        accuracies.append(
            search.attacked[candidate] if candidate in search.attacked else search.screen(candidate).accuracy
        )
        spread = diversity(right)
        return [len(candidate.members), search.latency(candidate), *accuracies, spread, spread / len(search.y)]

    own = search.defense.strategy
    everyone = Candidate(tuple(range(len(search.latencies))), own if own in SEARCHED_STRATEGIES else best.strategy)
    picks = [mean(column) for column in zip(*map(figures, search.random_picks(best)), strict=True)]
    columns = {"ensemble": "", "members": ".0f", "ms": ".2f", "clean": PERCENT, "zero-knowledge": PERCENT}
    columns |= {"quick adaptive attack": PERCENT, "diversity": ".1f", "as a share": PERCENT}
    rows = [["chosen", *figures(best)], ["all members", *figures(everyone)], ["mean of random picks", *picks]]
    text = (
        f"On the {len(search.y)} samples of the search, which favor its choice. Diversity is the paper's Eq. 8 "
        "under the zero-knowledge attack: the weakest member's right answers, less those that all members share."
    )
    return Section("The choice", text, [Table("choice", columns, rows)])


def _front(search: Search, best: Candidate) -> Section:
    tried = sorted(search.attacked, key=search.latency)
    attacked = [search.attacked[each] for each in tried]
    lines = {
        "zero-knowledge": [search.accuracy(each, search.unaware) for each in tried],
        "quick adaptive attack": attacked,
        "its front": list(accumulate(attacked, max)),
    }
    latencies = [search.latency(each) for each in tried]
    chart = Chart("front", "ms for one sample", "accuracy", latencies, lines, marked=search.latency(best))
    columns = {"ms": ".2f", "strategy": "", "quick adaptive attack": PERCENT, "members": ""}
    rows = [
        [
            search.latency(each),
            each.strategy,
            search.attacked[each],
            ", ".join(search.defense.members[i].name for i in each.members),
        ]
        for each in tried
    ]
    text = "Each candidate that was attacked. The front is the best within a latency; the dotted line is the choice."
    return Section("Robustness against latency", text, [chart, Table("candidates", columns, rows, folded=True)])


def _members(search: Search, best: Candidate) -> Section:
    columns = {
        "member": "",
        "chosen": "",
        "ms": ".3f",
        "MB": ".2f",
        "zero-knowledge": PERCENT,
        "attacked alone": PERCENT,
    }
    rows = [
        [
            member.name,
            "yes" * (index in best.members),
            search.latencies[index],
            sum(tensor.nbytes for tensor in member.model.state_dict().values()) / 1e6,
            *(search.accuracy(Candidate((index,), "avel"), logits) for logits in (search.unaware, search.alone)),
        ]
        for index, member in enumerate(search.defense.members)
    ]
    rows.sort(key=lambda row: not row[1])
    return Section(
        "What each member costs and gives",
        "Time for one sample, and the memory of its weights.",
        [Table("members", columns, rows)],
    )
