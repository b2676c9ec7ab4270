"""The exact optimum of one budget among few rows, where one row's gain may be most of the total."""

import math

import numpy as np

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.sums import ROUNDING, add

FEW = 32
_MOST_NODES = 20_000


def search_scratch() -> Array:
    return np.empty((7, FEW + 1))


@compiled
def search_few(
    utilities: Array, prices: Array, start: int, stop: int, budget: float, rate: float,
    codes: Array, found: Array, scratch: Array,
) -> None:  # fmt: skip
    """Branch and bound. `codes` change only if the search ends, and finds a better total.

    The rows not yet decided can add no more than their best utilities less `rate` times the price,
    plus `rate` times the money left.
    """
    picks, best_picks, gained, left = scratch[0], scratch[1], scratch[2], scratch[3]
    lost, ceiling, cheapest = scratch[4], scratch[5], scratch[6]
    size, refunds, scale = stop - start, 0.0, 0.0
    ceiling[size] = cheapest[size] = 0.0
    for i in range(size - 1, -1, -1):
        top, low = -math.inf, math.inf
        for action in range(len(utilities)):
            gain, price = _offer(utilities, prices, start + i, action, codes, found)
            if gain > -math.inf:
                top, low = max(top, gain - rate * price), min(low, price)
        ceiling[i], cheapest[i] = ceiling[i + 1] + top, cheapest[i + 1] + low
        refunds -= min(low, 0.0)
        scale += 0.0 if found[start + i] else abs(number(utilities, codes[start + i], start + i))
    gained[0], left[0], lost[0], picks[0] = 0.0, budget, ROUNDING * (abs(budget) + refunds), -1
    best, i, doubt = 0.0, 0, 1e-9 * (abs(budget) + refunds)
    for _ in range(_MOST_NODES):
        picks[i] += 1
        if picks[i] == len(utilities):
            i -= 1
            if i < 0:
                break
            continue
        gain, price = _offer(utilities, prices, start + i, int(picks[i]), codes, found)
        gained[i + 1] = gained[i] + gain
        left[i + 1], lost[i + 1] = add(left[i], lost[i], -price)
        room, needed = left[i + 1] + lost[i + 1], best + 1e-13 * (scale + best)
        if i + 1 == size:
            if room >= 0 and gained[size] > needed:
                best = gained[size]
                for j in range(size):
                    best_picks[j] = picks[j]
        elif room + doubt >= cheapest[i + 1] and (
            gained[i + 1] + ceiling[i + 1] + rate * room > needed
        ):
            i += 1
            picks[i] = -1
    if i < 0 and best > 0:
        for j in range(size):
            codes[start + j] = int(best_picks[j])
        _serve_in_order(utilities, prices, start, stop, codes, found)


@inlined
def _offer(
    utilities: Array, prices: Array, row: int, action: int, codes: Array, found: Array
) -> tuple[float, float]:
    """An action's gain on the row's present one, and its price. An unusable row has no choice."""
    if found[row]:
        return (-math.inf if action else 0.0), 0.0
    gain = number(utilities, action, row) - number(utilities, codes[row], row)
    return gain, number(prices, action, row)


@compiled
def _serve_in_order(
    utilities: Array, prices: Array, start: int, stop: int, codes: Array, found: Array
) -> None:
    """Of two identical rows, the earlier gets the better action."""
    for a in range(start, stop):
        for b in range(a + 1, stop):
            same = not found[a] and not found[b]
            for action in range(len(utilities)):
                same &= number(utilities, action, a) == number(utilities, action, b)
                same &= number(prices, action, a) == number(prices, action, b)
            if same and number(utilities, codes[b], a) > number(utilities, codes[a], a):
                codes[a], codes[b] = codes[b], codes[a]
