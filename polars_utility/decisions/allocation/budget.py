"""Spending one budget: upgrades in order of gain per unit of price.

Each row starts with its cheapest allowed action and climbs the upper hull of its (price, utility)
points. Up to the first upgrade that does not fit, this is the optimum of the linear program, so
the total falls short of that bound by less than that one upgrade. A selection finds that upgrade
without sorting. What is left is then spent in the same way on whatever still fits.
"""

import math
from typing import Any

import numpy as np

from polars_utility._engine.jit import compiled, kernel
from polars_utility._engine.kernels.ordering import select
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.few_rows import FEW, search_few
from polars_utility.decisions.allocation.sums import ROUNDING, add
from polars_utility.decisions.allocation.upgrades import Upgrades, further_upgrades, start_cheapest


@kernel
def spend(
    offsets: Array, utilities: Array, prices: Array, budgets: Array, least_step: float,
    codes: Array, found: Array, worth: Array, fields: tuple[Any, ...], spare: Array, waiting: Array,
    scratch: Array, listed: Array,
) -> int:  # fmt: skip
    """Write each row's action and each group's worth of one more unit; NaN if it is infeasible.

    No upgrade costs less than `least_step`. `spare` has two lines as long as the upgrades. If a
    lone group's upgrades are listed already, `listed` is the array that `list_all` gave.
    """
    upgrades, faulty = Upgrades(*fields), 0
    for group in range(len(budgets)):
        if len(listed):
            size, spent, lost, refunds = int(listed[0]), listed[1], listed[2], listed[3]
        else:
            size, spent, lost, refunds, new_faults = start_cheapest(
                utilities, prices, offsets[group], offsets[group + 1], codes, found, upgrades
            )
            faulty += new_faults
        left, lost = add(budgets[group], -lost, -spent)
        lost += ROUNDING * (abs(budgets[group]) + refunds)
        if budgets[group] == math.inf:
            left, lost = 1e308, 0.0
        worth[group] = 0.0 if left + lost >= 0 else math.nan
        binding = False
        while size and left + lost >= 0:
            left, lost, rows, next_best = _take_best(
                upgrades, size, left, lost, codes, spare, waiting
            )
            if not binding and rows and upgrades.prices[next_best] > left + lost:
                binding, worth[group] = True, upgrades.rates[next_best]
            if binding and len(utilities) == 2:
                rows = _within_reach(upgrades, size, left + lost, waiting)
            size, reach = 0, left + lost if binding else math.inf
            if reach >= least_step:
                size = further_upgrades(utilities, prices, waiting[:rows], codes, reach, upgrades)
        start, stop = offsets[group], offsets[group + 1]
        if worth[group] > 0 and stop - start <= FEW:
            search_few(
                utilities, prices, start, stop, budgets[group], worth[group], codes, found, scratch
            )
    return faulty


@compiled
def _within_reach(upgrades: Upgrades, size: int, reach: float, waiting: Array) -> int:
    """With two actions, a row has no upgrade but the listed one, so most need no second look."""
    count = 0
    for i in range(size):
        waiting[count] = upgrades.rows[i]
        count += (upgrades.rates[i] >= 0) & (upgrades.prices[i] <= reach)
    return count


@compiled
def _take_best(
    upgrades: Upgrades, size: int, left: float, lost: float, codes: Array, spare: Array,
    waiting: Array,
) -> tuple[float, float, int, int]:  # fmt: skip
    """Take upgrades down to the rate at which the money runs out, and those in row order.

    Gives what is left, the number of rows that are still `waiting`, and the best upgrade not taken.
    """
    rates, prices, rows = upgrades.rates, upgrades.prices, upgrades.rows
    for i in range(size):
        spare[0, i], spare[1, i] = -rates[i], prices[i]
    # The selection adds prices up roughly, so it must stop a little early rather than late.
    cut = -select(spare[0][:size], spare[1][:size], (left + lost) * (1 - 1e-9))
    for i in range(size):
        # Which upgrades lie above the cut cannot be foreseen, so nothing branches on that.
        rate, code, after = rates[i], codes[rows[i]], upgrades.after[i]
        taken = (rate > cut) & (code == upgrades.before[i])
        if prices[i] > left + lost:
            continue
        codes[rows[i]], rates[i] = code + (after - code) * taken, -1.0 if taken else rate
        left, lost = add(left, lost, -prices[i] * taken)
    count, next_best, highest, previous = 0, 0, -1.0, -1
    for i in range(size):
        if rates[i] == cut and prices[i] <= left + lost and codes[rows[i]] == upgrades.before[i]:
            codes[rows[i]], rates[i] = upgrades.after[i], -1.0
            left, lost = add(left, lost, -prices[i])
        if rates[i] > highest:
            next_best, highest = i, rates[i]
        new = (rates[i] >= 0) & (rows[i] != previous)
        waiting[count], previous = rows[i], np.int64(rows[i]) if new else previous  # type: ignore[assignment]
        count += new
    return left, lost, count, next_best
