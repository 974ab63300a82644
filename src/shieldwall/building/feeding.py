"""The training samples as a member sees them in each epoch: mirrored, transformed, and kept only if they fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from shieldwall.building.augmentation import mirrored
from shieldwall.data import Dataset
from shieldwall.models.training import Rows
from shieldwall.randomness import derive_seed
from shieldwall.tensors import as_inputs, batches
from shieldwall.transforms import Transform

BATCH_VALUES = 2**20
KEPT_BYTES = 2 * 2**30
GPU_SHARE = 0.25


@dataclass(frozen=True)
class _Fetched:
    fetch: Callable[[Tensor], Tensor]

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.fetch(rows)


class Feed:
    """With `mirror`, every other sample is mirrored, and the rest are in the next epoch."""

    def __init__(self, data: Dataset, device: torch.device, mirror: bool) -> None:
        self._data, self._device, self._mirror = data, device, mirror
        self._resident: Tensor | None = None
        if isinstance(data.samples, Tensor) and (device.type == "cpu" or self._fits(data.samples.nbytes)):
            self._resident = data.samples.to(device)

    def untransformed(self, epoch: int) -> Rows:
        return _Fetched(lambda rows: as_inputs(self._read(rows, epoch)))

    def transformed(self, transform: Transform, shape: tuple[int, ...], seed: int) -> Callable[[int], Rows]:
        """Computed once for each way of mirroring, or in each epoch if there is noise to draw or no room."""
        count, copies = len(self._data), 1 if transform.random else 1 + self._mirror
        if self._resident is None or not self._fits(4 * copies * count * math.prod(shape)):
            return lambda epoch: _Fetched(lambda rows: self._run(transform, rows, epoch, None))
        kept = torch.empty(copies, count, *shape, device=self._device)
        parts = batches(self._resident, BATCH_VALUES * (1 if self._device.type == "cpu" else 16))
        everyone = torch.arange(count, device=self._device)

        def inputs(epoch: int) -> Tensor:
            for rows in parts if transform.random or epoch < copies else ():
                draw = derive_seed(seed, epoch, rows.start)
                kept[epoch % copies, rows] = self._run(transform, everyone[rows], epoch, draw)
            return kept[epoch % copies]

        return inputs

    @torch.no_grad()
    def _run(self, transform: Transform, rows: Tensor, epoch: int, seed: int | None) -> Tensor:
        return transform.run(as_inputs(self._read(rows, epoch)), seed)

    def _read(self, rows: Tensor, epoch: int) -> Tensor:
        x = self._data.samples[rows.cpu()].to(self._device) if self._resident is None else self._resident[rows]
        return mirrored(x, (rows + epoch) % 2 == 1) if self._mirror else x

    def _fits(self, size: int) -> bool:
        if self._device.type != "cuda":
            return size <= KEPT_BYTES
        return size <= GPU_SHARE * torch.cuda.get_device_properties(self._device).total_memory
