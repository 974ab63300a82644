"""Flagging suspicious inputs."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.defense.member import Member
from shieldwall.errors import InputError
from shieldwall.settings import Settings
from shieldwall.transforms import get

DetectorKind = Literal["disagreement", "squeezing"]
FalseAlarm = Annotated[float, Field(gt=0, lt=1)]


class Detector(Settings):
    kind: DetectorKind
    false_alarm: FalseAlarm
    threshold: float
    """An input is flagged if its suspicion is higher."""

    def calibrated(self, suspicion: Tensor) -> Self:
        """With the threshold that a fresh clean sample passes at most `false_alarm` of the time."""
        if len(suspicion) < samples_needed(self.false_alarm):
            raise InputError(
                f"A false-alarm rate of {self.false_alarm:g} needs {samples_needed(self.false_alarm)} clean samples "
                f"or more, not {len(suspicion)}."
            )
        rank = min(len(suspicion), math.ceil((len(suspicion) + 1) * (1 - self.false_alarm)))
        return self.model_copy(update={"threshold": suspicion.kthvalue(rank).values.item()})


def samples_needed(false_alarm: float) -> int:
    return math.ceil(1 / false_alarm) - 1


def disagreement(logits: Tensor) -> Tensor:
    """The members' mean total-variation distance from their mean probabilities."""
    probabilities = logits.softmax(2)
    return (probabilities - probabilities.mean(0)).abs().sum(2).mean(0) / 2


def squeezing(member: Member, x: Tensor, seed: int) -> Tensor:
    """How far one model's probabilities move when its input is simplified (Xu, Evans and Qi 2018)."""
    squeezers = [get("posterize", levels=2 if x.shape[1] == 1 else 32)]
    squeezers += [get("filter_median", size=2)] if x.ndim == 4 else []
    plain, *squeezed = (member(each, seed).softmax(1) for each in (x, *(each.run(x, seed) for each in squeezers)))
    return (torch.stack(squeezed) - plain).abs().sum(2).amax(0) / 2
