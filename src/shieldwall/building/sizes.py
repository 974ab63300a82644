"""The network for data of each kind when none is named, and how long it trains."""

from typing import Any

import torch

# A CPU is hundreds of times slower than a GPU at this, so it gets a sixteenth of the arithmetic and few epochs.
COLOR_ON_CPU, COLOR_ON_GPU = "swift(width=32)", "swift(width=128)"
GPU_EPOCHS, GPU_BATCH, GPU_STEPS = 10, 512, 64


def is_color(input_shape: tuple[int, ...]) -> bool:
    return len(input_shape) == 3 and input_shape[0] == 3


def usual_arch(input_shape: tuple[int, ...], device: torch.device) -> str:
    if is_color(input_shape):
        return COLOR_ON_CPU if device.type == "cpu" else COLOR_ON_GPU
    return "compact" if len(input_shape) == 3 else "mlp"


def usual_length(arch: str, samples: int, device: torch.device) -> dict[str, Any]:
    """Settings of plain training that depend on the device."""
    if arch != "swift" or device.type == "cpu" or samples < 128 * GPU_STEPS // 2:
        return {}
    return {"epochs": GPU_EPOCHS, "batch_size": min(GPU_BATCH, samples // GPU_STEPS)}
