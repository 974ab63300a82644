"""Phase II: how often to use each value's edits.

It minimizes KL(p || M) under an expected cost of b. If p is affordable, M = p. Otherwise
M_i = p_i / (1 + u (c_i - b)), with the u in (0, 1 / b] at which the budget is met.
"""

import numpy as np

from shieldwall.privacy.kernels import kernel
from shieldwall.privacy.ratings import Array


def mixture(costs: Array, wanted: Array, budgets: Array) -> Array:
    """Users x values. A negative cost marks an unreachable value, and every user has a value that costs 0."""
    wanted = wanted * (costs >= 0) * (budgets[:, None] > 0)
    wanted /= wanted.sum(1, keepdims=True).clip(1e-300)
    excess, prices = costs - budgets[:, None].astype(float), np.zeros(len(costs))
    _find_prices(excess, wanted, budgets.astype(float), prices)
    mixed = np.divide(wanted, 1 + prices[:, None] * excess, where=(wanted > 0) & (costs > 0), out=0 * wanted)
    # What the budget cannot pay for stays unedited, even if that value is not wanted at all.
    mixed[np.arange(len(costs)), (costs == 0).argmax(1)] = (1 - mixed.sum(1)).clip(0)
    return mixed


@kernel
def _find_prices(excess: Array, wanted: Array, budgets: Array, prices: Array) -> None:
    """Newton's method on the sum of M_i (c_i - b), kept inside a bracket. Without a root it ends near 1 / b."""
    for user in range(len(prices)):
        low, high, price = 0.0, 1 / budgets[user], 0.0
        for _ in range(60):
            overspent = slope = 0.0
            for value in range(wanted.shape[1]):
                if wanted[user, value] > 0:
                    term = excess[user, value] / (1 + price * excess[user, value])
                    overspent += wanted[user, value] * term
                    slope += wanted[user, value] * term * term
            if overspent <= 0 and price == 0:
                break
            low, high = (price, high) if overspent > 0 else (low, price)
            step = overspent / slope
            if min(abs(step), high - low) * budgets[user] < 1e-13:
                break
            price = price + step if low < price + step < high else (low + high) / 2
        prices[user] = price
