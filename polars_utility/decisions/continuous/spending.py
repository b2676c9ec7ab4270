"""The loops over rows behind a shared budget. `group[row]` indexes the arrays over groups."""

import math

from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import read_allowed


@kernel
def lowest(start: int, stop: int, limits: Array, choices: Array, least: Array) -> int:
    """The least allowed quantity of each row, or NaN."""
    for row in range(start, stop):
        allowed = read_allowed(limits, choices, row)
        least[row] = allowed.lower if allowed.possible() else math.nan
    return 0


@kernel
def highest(
    start: int, stop: int, limits: Array, choices: Array, group: Array, price: Array, spare: Array,
    most: Array,
) -> int:  # fmt: skip
    """The most that each row could have if it took all the spare money of its group."""
    for row in range(start, stop):
        allowed = read_allowed(limits, choices, row)
        reach = allowed.lower + spare[group[row]] / price[row] if price[row] else math.inf
        most[row] = allowed.around(reach)[0]
    return 0


@kernel
def add_up_spending(
    rows: Array, group: Array, price: Array, few: Array, many: Array, best: Array, spent: Array,
    counts: Array,
) -> None:  # fmt: skip
    """Hold `best` between `few` and `many`, and add what it costs above `few`."""
    total, count = 0.0, 0
    for i in range(len(rows)):
        row = rows[i]
        best[row] = min(best[row], many[row]) if best[row] > few[row] else few[row]
        total, count = total + price[row] * (best[row] - few[row]), count + 1
        if i + 1 == len(rows) or group[rows[i + 1]] != group[row]:
            spent[group[row]] += total
            counts[group[row]], total, count = count, 0.0, 0


@kernel
def narrow(
    rows: Array, group: Array, few: Array, many: Array, best: Array, fits: Array, unsettled: Array
) -> int:
    """Move one end of each row to `best`, and keep the rows that still differ. Returns how many."""
    kept = 0
    for row in rows:
        own = group[row]
        (few if fits[own] else many)[row] = best[row]
        rows[kept] = row
        kept += (many[row] > few[row]) & unsettled[own]
    return kept


@kernel
def set_slopes(rows: Array, group: Array, price: Array, worth: Array, slopes: Array) -> None:
    for row in rows:
        slopes[row] = worth[group[row]] * price[row]


@kernel
def linex_optima(
    rows: Array, group: Array, price: Array, limits: Array, choices: Array, rates: Array,
    centres: Array, levels: Array, results: Array,
) -> None:  # fmt: skip
    """The best quantities at a log worth. `centres` are the best ones with no limit and no cost."""
    for row in rows:
        a = number(rates, 0, row)
        t = levels[group[row]] + math.log(price[row] / abs(a))
        if a > 0:
            free = centres[row] - (max(t, 0.0) + math.log1p(math.exp(-abs(t)))) / a
        else:
            free = centres[row] - math.log1p(-math.exp(t)) / a if t < 0 else -math.inf
        below, above = read_allowed(limits, choices, row).around(free)
        # The two tie where the free optimum is this far from the one on the steep side.
        span = abs(a) * (above - below)
        turn = -math.log(-math.expm1(-span) / span) / abs(a) if span else 0.0
        tie = below + turn if a > 0 else above - turn
        results[row] = above if free > tie else below


@kernel
def propose(
    rows: Array, group: Array, limits: Array, choices: Array, price: Array, quantities: Array,
    start: Array, free: Array, targets: Array, left: Array,
) -> int:  # fmt: skip
    """Set the next affordable target of each row, and keep the rows that have one.

    A row that keeps being served asks for twice as much each time, so that there are few rounds.
    """
    kept = 0
    for row in rows:
        allowed, now = read_allowed(limits, choices, row), quantities[row]
        more = max(now - start[row], 1e-14 * abs(now) + 1e-300)
        targets[row] = min(allowed.around(now + more)[1], free[row])
        if price[row] * (targets[row] - now) > left[group[row]]:
            targets[row] = allowed.around(now + left[group[row]] / price[row])[0]
        rows[kept] = row
        kept += targets[row] > now
    return kept


@kernel
def serve(
    rows: Array, group: Array, limits: Array, choices: Array, price: Array, quantities: Array,
    targets: Array, left: Array,
) -> None:  # fmt: skip
    """Move each row in turn as far toward its target as its group's money allows."""
    for row in rows:
        now, money = quantities[row], max(left[group[row]], 0.0)
        reach = min(targets[row], now + money / price[row])
        quantities[row] = max(read_allowed(limits, choices, row).around(reach)[0], now)
        left[group[row]] -= price[row] * (quantities[row] - now)
