"""An evaluation from start to finish."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from shieldwall.data import Dataset, Source
from shieldwall.defense import Defense
from shieldwall.errors import InputError
from shieldwall.evaluation import accounts
from shieldwall.evaluation.adaptive import attack_adaptively
from shieldwall.evaluation.black_box import attack_from_outside
from shieldwall.evaluation.certificates import certified_accuracy
from shieldwall.evaluation.curve import accuracy_curve
from shieldwall.evaluation.detection import attack_detector
from shieldwall.evaluation.gallery import samples_gallery
from shieldwall.evaluation.insider import attack_from_inside
from shieldwall.evaluation.journal import Journal, discard_journals
from shieldwall.evaluation.samples import evaluation_samples
from shieldwall.evaluation.settings import THREATS, EvaluationSettings
from shieldwall.evaluation.target import Model, Target
from shieldwall.evaluation.trial import Trial
from shieldwall.evaluation.zero_knowledge import attack_unaware, planned_attacks
from shieldwall.files import locked, require_free_folder
from shieldwall.intervals import wilson
from shieldwall.notation import format_call
from shieldwall.parallel import Pool, open_pool
from shieldwall.randomness import derive_seed
from shieldwall.records import Section
from shieldwall.report import Report
from shieldwall.tensors import ArrayLike, as_inputs

# Streamed data is attacked in memory, where several float copies of it are kept.
MAX_VALUES = 2**30


def evaluate(
    model: Model,
    x: Source,
    y: ArrayLike | None = None,
    *,
    compare: Mapping[str, Model] | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    cluster: str | None = None,
    rerun: str | None = None,
    **settings: Any,
) -> Report:
    """How robust is `model`, a defense or any classifier, on `x` and `y` or on a path's test split?

    See `EvaluationSettings` for `settings`; `eps` and `norm` default to those that a defense was built for.
    Each model in `compare` gets the same treatment. With `output`, the report is saved there, and the same call
    resumes an interrupted run. `cluster` is `local` or a Ray cluster's address, to spread the attacks over.
    `rerun` is the command that the report gives for repeating it.
    """
    with torch.inference_mode(False), ExitStack() as stack:
        chosen, folder = complete_settings(model, settings), None if output is None else Path(output)
        if folder:
            require_free_folder(folder, overwrite)
        samples = evaluation_samples(model, x, y, (compare or {}).values(), progress)
        spare = samples.spare(chosen.limit, chosen.labels if "black-box" in chosen.threats else 0)
        samples, device = samples.limited(chosen.limit), x.device if isinstance(x, torch.Tensor) else None
        if samples.streamed and samples.samples.shape.numel() > MAX_VALUES:
            most = MAX_VALUES // math.prod(samples.input_shape)
            raise InputError(f"The samples that are attacked must fit in memory. Set the limit to {most:,} or less.")
        pool = Pool()
        if cluster is not None:
            home = Target(model, as_inputs(samples.samples[:2]), device).device
            pool = stack.enter_context(open_pool(cluster, home))
        if folder:
            stack.enter_context(locked(folder))
        report = _Run(samples, spare, folder, device, progress, pool).report(model, chosen, compare or {}, rerun)
        if folder:
            report.save(folder, overwrite=True)
            discard_journals(folder)
        return report


def budget_of(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, with the budget that a defense was built for unless another norm is named."""
    built = model.budget if isinstance(model, Defense) else {}
    given = {key: value for key, value in given.items() if value is not None}
    return built | given if built and str(given.get("norm", built["norm"])).lower() == built["norm"] else given


def with_budget(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """`budget_of`, where a budget is needed."""
    if "eps" not in (complete := budget_of(model, given)):
        raise InputError("Give the attacker's budget, such as --eps 0.3 or --eps 8/255 (eps=... in Python).")
    return complete


def complete_settings(model: Model, given: dict[str, Any]) -> EvaluationSettings:
    """`given`, with the budget and the threat models that suit `model`."""
    default = ["zero-knowledge", "adaptive"] if isinstance(model, Defense) and model.undefended else ["adaptive"]
    chosen = EvaluationSettings(**{"threats": default} | with_budget(model, given))
    planned_attacks(chosen)
    if impossible := [name for name in chosen.threats if name not in _possible_threats(model)]:
        if chosen.threats != THREATS:
            raise InputError(
                f"The {impossible[0]} threat model does not apply to this model. "
                f"Choose from: {', '.join(_possible_threats(model))}."
            )
        return chosen.model_copy(update={"threats": _possible_threats(model)})
    return chosen


def _possible_threats(model: Model) -> tuple[str, ...]:
    if not isinstance(model, Defense):
        return "zero-knowledge", "black-box", "adaptive"
    lacking = {"zero-knowledge": model.undefended is None, "gray-box": len(model.members) == 1}
    return tuple(name for name in THREATS if not lacking.get(name))


class _Run:
    def __init__(
        self, data: Dataset, spare: Dataset, output: Path | None, device: torch.device | None, shown: bool, pool: Pool
    ) -> None:
        # In memory, so that the journal is keyed by the pixels. A stream's fingerprint may miss an edited file.
        self.data = replace(data, samples=data.samples[:])
        self.spare, self.output, self.device, self.shown = spare, output, device, shown
        self.x, self.pool = as_inputs(self.data.samples[:]), pool

    def report(
        self, model: Model, settings: EvaluationSettings, others: Mapping[str, Model], rerun: str | None
    ) -> Report:
        start = time.perf_counter()
        target = self._target(model)
        for name, other in others.items():
            self._check_comparable(target, name, self._target(other), settings)
        trial, details, curve = self._attack(target, settings)
        shares, attacks = accounts.shares_by_threat(trial), accounts.attacks_table(trial)
        changed = settings.model_dump(mode="json", exclude_defaults=True)
        report = Report(
            subject=str(target),
            eps=settings.eps,
            norm=settings.norm,
            samples=len(self.x),
            threats=settings.threats,
            clean=wilson(trial.clean.mean().item(), len(self.x)),
            worst_case=wilson(trial.correct.mean().item(), len(self.x)),
            by_threat=shares,
            checks=trial.checks,
            curve=curve,
            attacks=attacks,
            outcomes=accounts.outcomes_table(trial, self.data.positions),
            sections=[],
            settings=settings.model_dump(mode="json"),
            seconds=0,
            rerun=rerun or format_call("sw.evaluate", changed).replace("(", "(model, x, y, ", 1),
            adversarial=trial.points.numpy(),
        )
        compared = {"this model": report}
        for name, other in others.items():
            trial.note(f"Now {name}, for comparison.")
            threats = tuple(each for each in settings.threats if each in _possible_threats(other))
            compared[name] = self.report(other, settings.model_copy(update={"threats": threats}), {}, rerun)
        sections = [accounts.comparison_section(compared)] if others else []
        if curve:
            sections.append(accounts.curve_section(trial, {name: each.curve for name, each in compared.items()}))
        sections += [
            accounts.threats_section(shares),
            *samples_gallery(trial),
            *details,
            accounts.cost_section(attacks),
        ]
        sections += [accounts.checks_section(trial)] if trial.checks else []
        return replace(report, sections=sections, seconds=time.perf_counter() - start)

    def _target(self, model: Model) -> Target:
        target = Target(model, self.x, self.device)
        if (highest := int(self.data.labels.max())) >= len(target.classes):
            raise InputError(f"Label {highest} is out of range: the model gives {len(target.classes)} classes.")
        return target

    def _check_comparable(self, target: Target, name: str, rival: Target, settings: EvaluationSettings) -> None:
        if target.defense and rival.defense and rival.classes != target.classes:
            raise InputError(f"{name} has other classes than the model evaluated, so they cannot be compared.")
        if rival.defense and not torch.equal(self.data.numbered_as(rival.classes).labels, self.data.labels):
            raise InputError(f"{name} has the classes in another order than the data. Evaluate it on its own.")
        if "adaptive" not in settings.threats and not set(settings.threats) <= set(_possible_threats(rival.model)):
            raise InputError(f"Not all of these threat models apply to {name}. Add the adaptive one to compare.")

    def _journal(self, target: Target, settings: EvaluationSettings) -> Journal:
        """Keyed by all that decides the steps and their results, so that no other run's are replayed."""
        if not self.output:
            return Journal(None, "")
        data = self.data.fingerprint, self.data.labels_fingerprint
        key = derive_seed(0, target.fingerprint(), data, settings.model_dump_json())
        return Journal(self.output, f"{key:x}")

    def _attack(self, target: Target, settings: EvaluationSettings) -> tuple[Trial, list[Section], dict[float, float]]:
        journal = self._journal(target, settings)
        trial, details = Trial(target, self.x, self.data.labels, settings, journal, self.shown, self.pool), []
        trial.note(f"Evaluating {target} on {len(self.x):,} samples: {trial.clean.mean():.1%} right when clean.")
        victim = None
        for threat in settings.threats:
            match threat:
                case "zero-knowledge":
                    details += attack_unaware(trial)
                case "black-box":
                    details += attack_from_outside(trial, as_inputs(self.spare.samples[:]))
                case "gray-box" | "white-box":
                    details += attack_from_inside(trial, threat)
                case "adaptive":
                    victim = attack_adaptively(trial)
        details += attack_detector(trial, victim) + certified_accuracy(trial)
        trial.conclude()
        return trial, details, accuracy_curve(trial, victim) if victim else {}
