"""How this package compiles its loops."""

from functools import partial
from typing import Any

import numba

kernel: Any = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
# Sums may be reordered to use vector instructions. Each still depends on its own terms alone.
vectorized: Any = partial(kernel, fastmath={"reassoc", "contract"})
