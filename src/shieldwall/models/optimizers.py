"""Optimizers whose steps a GPU can replay."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn

Kind = Literal["adamw", "muon", "sgd"]

MOMENTUM = 0.9
# Each round of this quintic lifts the small singular values toward 1 (Jordan et al. 2024).
QUINTIC, ROUNDS = (3.4445, -4.775, 2.0315), 3
# About the size of AdamW's step for one weight, so that the two can share a learning rate.
TYPICAL_STEP = 0.2


class Optimizers:
    def __init__(self, model: nn.Module, kind: Kind, weight_decay: float, device: torch.device, half: bool) -> None:
        """With `half`, Muon multiplies in bfloat16."""
        weights, gpu = list(model.parameters()), device.type == "cuda"
        # A recorded step reads the rate from the GPU's memory.
        self._rate = torch.zeros((), device=device) if gpu else None
        shared: dict[str, Any] = {"lr": 0.0 if self._rate is None else self._rate, "weight_decay": weight_decay}
        self._parts: list[torch.optim.Optimizer] = []
        if kind == "muon" and (filters := [each for each in weights if each.ndim > 2]):
            self._parts.append(Muon(filters, dtype=torch.bfloat16 if half else torch.float32, **shared))
            weights = [each for each in weights if each.ndim <= 2]
        if kind == "sgd":
            self._parts.append(torch.optim.SGD(weights, momentum=MOMENTUM, nesterov=True, fused=True, **shared))
        elif weights:
            self._parts.append(torch.optim.AdamW(weights, fused=True, capturable=gpu, **shared))

    def set_rate(self, rate: float) -> None:
        if self._rate is not None:
            self._rate.fill_(rate)
            return
        for part in self._parts:
            part.param_groups[0]["lr"] = rate

    def descend(self, loss: Tensor) -> None:
        loss.backward()
        for part in self._parts:
            part.step()
            part.zero_grad()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each layer's step made nearly orthogonal. torch's own takes no convolutions."""

    def __init__(self, filters: Iterable[Tensor], lr: float | Tensor, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        kept = 1 - group["lr"] * group["weight_decay"]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["velocity"] = torch.zeros_like(weight)
            ahead = weight.grad.lerp(state["velocity"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).movedim(1, -1)
            matrix = orthogonalized(ahead.flatten(1).to(self._dtype))
            stride = group["lr"] * (TYPICAL_STEP * max(matrix.shape) ** 0.5)
            weight.mul_(kept).sub_((matrix * stride).reshape(ahead.shape).movedim(-1, 1))


def orthogonalized(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = QUINTIC
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
