"""Setting a new defense's detector on validation samples."""

import math
from typing import Literal

from shieldwall.data import Dataset
from shieldwall.defense import Defense
from shieldwall.defense.detector import DetectorKind, samples_needed

CALIBRATION_SAMPLES, CALIBRATION_VALUES = 2000, 2**27

Choice = DetectorKind | Literal["none"] | None


def add_detector(defense: Defense, validation: Dataset, kind: Choice, false_alarm: float) -> None:
    """Calibrate a detector, unless it is turned off or there are too few samples."""
    if kind != "none" and (count := calibration_samples(validation, kind, false_alarm)):
        samples = validation.limited(count).samples[:]
        defense.calibrate(samples, false_alarm, kind if len(defense.members) > 1 else "squeezing")


def calibration_samples(validation: Dataset, kind: Choice, false_alarm: float) -> int:
    needed = samples_needed(false_alarm)
    if kind == "none" or len(validation) < needed:
        return 0
    count = min(len(validation), max(CALIBRATION_SAMPLES, 20 * needed))
    if validation.streamed:
        return min(count, max(2 * needed, CALIBRATION_VALUES // math.prod(validation.input_shape)))
    return count
