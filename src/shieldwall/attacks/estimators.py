"""scikit-learn's classifiers as things to attack. They give no gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shieldwall.attacks.norms import TINY
from shieldwall.errors import InputError

PROBES = 64


def is_estimator(model: object) -> bool:
    return not callable(model) and hasattr(model, "fit") and hasattr(model, "predict")


class Estimator:
    """A fitted classifier on flattened samples.

    If its classes are whole numbers from 0, a label is the class itself. Otherwise it is a place in `classes_`.
    """

    def __init__(self, model: Any, example: Tensor) -> None:
        self._model, name = model, type(model).__name__
        if not hasattr(model, "classes_") or np.ndim(model.classes_[0]):
            raise InputError(f"This {name} is not a fitted classifier with one label a sample. Call its fit first.")
        if (features := getattr(model, "n_features_in_", example[0].numel())) != example[0].numel():
            raise InputError(f"This {name} takes {features} features, not samples of shape {tuple(example.shape[1:])}.")
        classes = np.asarray(model.classes_)
        numbered = classes.dtype.kind in "iuf" and classes.min() >= 0 and (classes % 1 == 0).all()
        columns = classes.astype(np.int64) if numbered else np.arange(len(classes))
        self._column_of = dict(zip(classes.tolist(), columns.tolist(), strict=True))
        self._columns = torch.from_numpy(columns)
        # The finest scores that fit its answers: an SVC's may be for pairs of classes.
        methods = [each for each in ("decision_function", "predict_proba") if hasattr(model, each)]
        candidates = (partial(self._scores, each) for each in methods)
        self.scores: Callable[[Tensor], Tensor] = next(
            (each for each in candidates if self._fit_answers(each, example[:PROBES])), self._one_hot
        )

    def labels(self, x: Tensor) -> Tensor:
        answers = self._ask("predict", x).ravel().tolist()
        return torch.tensor([self._column_of[each] for each in answers], device=x.device)

    def _ask(self, method: str, x: Tensor) -> Any:
        return np.asarray(getattr(self._model, method)(x.detach().flatten(1).cpu().numpy().copy()))

    def _scores(self, method: str, x: Tensor) -> Tensor:
        values = torch.tensor(self._ask(method, x), dtype=torch.float32).reshape(len(x), -1)
        if method == "predict_proba":
            values = (values + TINY).log()
        elif values.shape[1] == 1:
            values = torch.nn.functional.pad(values, (1, 0))
        if values.shape[1] != len(self._columns):
            return self._one_hot(x)
        # A class that it never learned comes last.
        scores = (values.amin(1, keepdim=True) - 1).repeat(1, int(self._columns.max()) + 1)
        return scores.index_copy_(1, self._columns, values).to(x.device)

    def _one_hot(self, x: Tensor) -> Tensor:
        return torch.nn.functional.one_hot(self.labels(x), int(self._columns.max()) + 1).float()

    def _fit_answers(self, scores: Callable[[Tensor], Tensor], x: Tensor) -> bool:
        return bool((scores(x).argmax(1) == self.labels(x)).float().mean() > 0.9)
