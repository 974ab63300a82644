"""Reading and writing some samples of a batch. Most steps take them all, which spares a copy."""

import torch
from torch import Tensor

# A mark on one tensor, which nothing derived from it inherits. Looking at the values would make a GPU wait.
WHOLE = "holds_every_row"


def every_row(batch: Tensor) -> Tensor:
    rows = torch.arange(len(batch), device=batch.device)
    setattr(rows, WHOLE, True)
    return rows


def per_sample(values: Tensor, batch: Tensor) -> Tensor:
    """One value a sample, shaped to broadcast against `batch`."""
    return values.reshape(-1, *[1] * (batch.ndim - 1))


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, which may be `table` itself."""
    return table if hasattr(rows, WHOLE) else table.index_select(0, rows)


def put(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """`table[rows] = values`."""
    if hasattr(rows, WHOLE):
        table.copy_(values)
    else:
        table.index_copy_(0, rows, values)


def assign(table: Tensor, rows: Tensor, values: Tensor, chosen: Tensor) -> None:
    """`table[rows[chosen]] = values[chosen]`, which on a GPU would wait for `chosen`."""
    if not len(rows):
        return
    if table.is_cuda:
        put(table, rows, values.where(per_sample(chosen, values), take(table, rows)))
    elif len(picked := chosen.nonzero()[:, 0]) == len(rows):
        put(table, rows, values)
    else:
        put(table, rows[picked], values.index_select(0, picked))
