"""The scale of ratings: given, or inferred from the values that occur."""

import math
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import MAX_LEVELS, Array

Scale: TypeAlias = tuple[float, ...]
Fault: TypeAlias = Callable[[Array, str], InputError]
"""Makes the error for the first rating whose value is marked in the mask."""

LIKES = (1.0,)
USUAL_TOPS = (1, 5, 10, 100)
ENOUGH_TO_SHOW_THE_ENDS = 100
TOLERANCE = 1e-5
REMEDY = "give the scale with --scale (scale= in Python), such as 1-5 or 0.5-5/0.5"


def parse_scale(given: str | Sequence[float]) -> Scale:
    try:
        values = _spelled(given) if isinstance(given, str) else [float(value) for value in given]
    except (ValueError, TypeError, ZeroDivisionError):
        values = []
    if not (0 < len(values) <= MAX_LEVELS and np.isfinite(values).all() and (np.diff(values) > 2 * TOLERANCE).all()):
        raise InputError(
            f"Cannot use the scale {given!r}. Write 1-5, 0.5-5/0.5, 1,3,5 or likes: at most {MAX_LEVELS} rising values."
        )
    return tuple(values)


def _spelled(text: str) -> list[float]:
    if text.strip().lower() in ("likes", "0-1"):
        return [1.0]
    number = r"\s*(-?\d*\.?\d+)\s*"
    if not (match := re.fullmatch(rf"{number}(?:-|\.\.|to){number}(?:/{number})?", text)):
        return [float(part) for part in text.split(",")]
    low, high = Fraction(match[1]), Fraction(match[2])
    step = Fraction(match[3]) if match[3] else _common_step([low, high, Fraction(1)])
    return [] if (high - low) % step or (high - low) / step >= MAX_LEVELS else list(_regular(low, high, step))


def describe_scale(scale: Scale) -> str:
    if scale == LIKES:
        return "likes"
    if len(scale) < 3 or np.ptp(np.diff(scale)) > TOLERANCE:
        return ", ".join(f"{value:g}" for value in scale)
    return f"{scale[0]:g} to {scale[-1]:g} in steps of {scale[1] - scale[0]:g}"


def to_levels(values: Array, counts: Array, given: Scale | None, fault: Fault) -> tuple[Scale, Array]:
    """The scale, and the level of each of the distinct `values`. Blanks, and 0 among likes, have level 0."""
    rated = ~np.isnan(values) & (counts > 0)
    scale = given or _infer(np.where(rated, values, 0), counts * rated, fault)
    if scale == LIKES:
        rated &= values != 0
    steps = np.array(scale)
    nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, values)
    if (off := rated & (np.abs(steps[nearest] - values) > TOLERANCE)).any():
        remedy = "Give --rating none to read each row as a like" if scale == LIKES else "Correct or remove it"
        raise fault(off, f"is off the scale ({describe_scale(scale)}). {remedy}, or fit with a --scale that has it.")
    return scale, np.where(rated, nearest + 1, 0).astype(np.uint8)


def _infer(values: Array, counts: Array, fault: Fault) -> Scale:
    seen, total = np.unique(values[counts > 0]), counts.sum()
    if set(seen[:3]) <= {0, 1} and len(seen) <= 2:
        return LIKES
    for top in USUAL_TOPS[:3]:
        stray = (values > top) | (values < 0) | ((values % 0.5 != 0) & (top > 1))
        if not (strays := counts[stray].sum()):
            break
        if total >= 10 and strays <= max(total // 100, top > 1):
            raise fault(stray, f"is unlike the others, which go up to {top}. Correct it, or {REMEDY}.")
    exact = [Fraction(value).limit_denominator(100) for value in seen[: 10 * MAX_LEVELS].tolist()]
    low, high = exact[0], exact[-1]
    if low < 0:
        step = _common_step([value - low for value in exact]) or Fraction(1)
    else:
        step = _common_step(exact + [Fraction(1)] * (high <= 10))
        few = total < ENOUGH_TO_SHOW_THE_ENDS
        low = min(low, step if few or low < 1 else max(step, Fraction(1)))
        if few:
            high = next((Fraction(top) for top in USUAL_TOPS if top >= high and top % step == 0), high)
    if (
        (high - low) / step >= MAX_LEVELS
        or len(exact) < len(seen)
        or np.abs(seen - np.array(exact, float)).max() > TOLERANCE
    ):
        rarest = np.arange(len(values)) == np.where(counts > 0, counts, total + 1).argmin()
        raise fault(
            rarest,
            f"is one of {len(seen):,} values from {seen[0]:g} to {seen[-1]:g} that fit no scale of at most "
            f"{MAX_LEVELS} even steps. Round them, or {REMEDY}. For counts, --rating none reads each row as a like.",
        )
    return _regular(low, high, step)


def _common_step(values: list[Fraction]) -> Fraction:
    denominator = math.lcm(*(value.denominator for value in values))
    return Fraction(math.gcd(*(int(value * denominator) for value in values)), denominator)


def _regular(low: Fraction, high: Fraction, step: Fraction) -> Scale:
    return tuple(float(low + step * index) for index in range(int((high - low) / step) + 1))


def spell_scale(scale: Scale) -> list[str]:
    """Every value with the same number of decimals."""
    places = next((places for places in range(6) if all(round(value, places) == value for value in scale)), 6)
    return [f"{value:.{places}f}" for value in scale]
