"""Linear classifiers."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.features import one_hot
from shieldwall.privacy.ratings import Array

ABSENT = -20.0
RIDGE_PENALTY, RIDGE_STEPS = 1.3, 14


@dataclass(frozen=True)
class Linear:
    weights: Array
    """Features x classes."""
    bias: Array

    def __call__(self, features: Array | csr_array) -> Array:
        return features @ self.weights + self.bias


def logistic(features: Array | csr_array, labels: Array, classes: int, c: float, steps: int = 100) -> Linear:
    """Multinomial logistic regression, with a logit for every class even if `labels` lack some."""
    from sklearn.linear_model import LogisticRegression  # Slow to import, and protecting does not train.

    weights, bias = np.zeros((features.shape[1], classes)), np.full(classes, ABSENT)
    present = np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=c, max_iter=steps, tol=3e-4).fit(features, labels)
        spread = np.array([-0.5, 0.5]) if len(present) == 2 else 1
        weights[:, present], bias[present] = model.coef_.T * spread, model.intercept_ * spread
    return Linear(weights, bias)


def ridge(features: csr_array, labels: Array, classes: int) -> Linear:
    """Ridge regression on the centered indicators. Conjugate gradients solve for all classes in the same passes."""
    targets = one_hot(labels, classes)
    count, transposed = np.float32(max(1, len(labels))), features.T
    means, residual = features.sum(0) / count, transposed @ (targets - targets.sum(0) / count)
    weights, direction, length = np.zeros_like(residual), residual.copy(), _dots(residual, residual)
    for _ in range(RIDGE_STEPS):
        image = transposed @ (features @ direction - means @ direction) + np.float32(RIDGE_PENALTY) * direction
        stride = length / (_dots(direction, image) + 1e-20)
        weights += stride * direction
        residual -= stride * image
        length, earlier = _dots(residual, residual), length
        direction = residual + length / (earlier + 1e-20) * direction
    return Linear(weights, -means @ weights)


def cross_fitted_ridge(features: csr_array, labels: Array, classes: int, folds: int) -> tuple[list[Linear], Array]:
    """Model k never saw the rows k, k + folds, ... Also returns each row's scores from the model that did not."""
    parts, held_out = [], np.zeros((len(labels), classes), np.float32)
    for fold in range(folds):
        others = np.arange(len(labels)) % folds != fold
        parts.append(ridge(features[others], labels[others], classes))
        held_out[~others] = parts[-1](features[~others])
    return parts, held_out


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
