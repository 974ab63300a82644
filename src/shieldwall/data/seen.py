"""Recognizing a build's samples after files were added, removed, renamed or saved anew."""

from base64 import b64decode, b64encode

import torch
from torch import Tensor

from shieldwall.data.dataset import DIGEST_BYTES, Dataset

# What a manifest has room for.
MAX_REMEMBERED = 3_000_000


def remember(data: Dataset) -> str:
    return b64encode(b"".join(sorted(set(data.digests())))).decode()


def recognized(data: Dataset, *remembered: str) -> Tensor:
    """Whether each sample is among those remembered."""
    packed = b"".join(map(b64decode, remembered))
    known = {packed[start : start + DIGEST_BYTES] for start in range(0, len(packed), DIGEST_BYTES)}
    return torch.tensor(
        [digest in known for digest in data.digests()] if known else [False] * len(data), dtype=torch.bool
    )
