"""Losses on scores. Each is higher the further a sample is from being given `classes`."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def score_of(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.gather(1, classes[:, None])[:, 0]


def without(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(1, classes[:, None], -torch.inf)


def margin(scores: Tensor, classes: Tensor) -> Tensor:
    """The lead of the best other class."""
    return without(scores, classes).max(1).values - score_of(scores, classes)


def cross_entropy(scores: Tensor, classes: Tensor) -> Tensor:
    """The log odds against the class.

    It rises with the cross-entropy and its gradient points the same way, but it does not round to zero
    when the model is sure, so large logits hide nothing.
    """
    return without(scores, classes).logsumexp(1) - score_of(scores, classes)


def dlr(scores: Tensor, classes: Tensor, rivals: Tensor | None = None) -> Tensor:
    """The lead of `rivals`, or else of the best other class, as a share of the spread of the top scores."""
    lead = margin(scores, classes) if rivals is None else score_of(scores, rivals) - score_of(scores, classes)
    if scores.shape[1] < 4:
        return lead
    top = scores.topk(4).values
    spread = top[:, 0] - top[:, 2:].mean(1)
    return lead / torch.where(spread > 0, spread, 1)


LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy, "margin": margin}
