"""The arrays of a stored guard. The kernels do not check their indices, so every shape is checked on loading."""

from collections.abc import Mapping

import numpy as np

from shieldwall.errors import InputError
from shieldwall.privacy.hardened.candidates import FEATURES
from shieldwall.privacy.hardened.mechanism import CALIBRATED_BUDGETS
from shieldwall.privacy.hardened.scorer import UNITS
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import POLICIES


def check_shapes(arrays: Mapping[str, Array], items: int, values: int, levels: int, folds: int) -> None:
    units = arrays.get("defender.hidden.bias", np.empty(0)).size
    knowledge = {
        "classifier.counts": (items, values),
        "classifier.regression.weights": (items, values),
        "classifier.regression.bias": (values,),
        "classifier.layer.weights": (2 * values + 1, values),
        "classifier.layer.bias": (values,),
        "prior": (values,),
        "clustered": (items, values),
        "habits": (items, levels),
        "usual_levels": (levels,),
        "usual_size": (1,),
    }
    shapes: dict[str, tuple[int, ...]] = {
        "prior": (values,),
        "defender.direct.weights": (items, values),
        "defender.direct.bias": (values,),
        "defender.hidden.weights": (items, units),
        "defender.hidden.bias": (units,),
        "defender.output": (units, values),
    }
    shapes |= {f"fold{index}.{name}": shape for index in range(folds) for name, shape in knowledge.items()}
    for policy in POLICIES:
        shapes |= {f"{policy}.weights": (2, FEATURES + 1, UNITS + 1), f"{policy}.thresholds": CALIBRATED_BUDGETS.shape}
    for name, shape in shapes.items():
        array = arrays.get(name)
        if array is None or array.shape != shape or array.dtype not in ("f4", "f8") or not np.isfinite(array).all():
            raise InputError(f"the table {name} must hold finite numbers in the shape {shape}. Fit the guard again.")
