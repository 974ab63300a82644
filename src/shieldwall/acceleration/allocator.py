"""Stops glibc from handing every batch's buffers back to the system."""

from functools import cache

import numpy as np

# Just under the largest block that glibc adapts to.
BLOCK_BYTES = 31 * 2**20


@cache
def keep_freed_memory() -> None:
    """glibc keeps freed blocks up to the largest that it has seen freed. Otherwise large images spend a third of their
    time in page faults. The block is never touched, so it costs nothing elsewhere."""
    np.empty(BLOCK_BYTES, np.uint8)
