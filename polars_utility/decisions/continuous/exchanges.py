"""The best steps for a small group under a budget, where one step may be much of the total gain.

At the worth of money, each row's own best quantity is its `base`. An option that gains less than
its cost is worth wastes the difference. Options that together waste more than the `slack` cannot
beat the quantities already found, which leaves few enough for dynamic programming. The search of
`allocate` gives up when a row has dozens of options, as a cheap item has beside a dear one.
"""

import numpy as np

from polars_utility._engine.jit import compiled, kernel
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.few_rows import FEW
from polars_utility.decisions.continuous.allowed import read_allowed

# A plan for some rows has its totals, its last row's quantity, and the plan that it extends.
_COST, _GAIN, _QUANTITY, _BEFORE = range(4)
_MOST_PLANS = 512
# Only many small steps at one rate take more merging than this, and those fill a budget well.
_MOST_WORK = 200_000


def plans_scratch() -> Array:
    return np.empty((FEW + 2, _MOST_PLANS, 4))


@kernel
def move_on(
    rows: Array, limits: Array, choices: Array, base: Array, free: Array, sign: int, trial: Array
) -> int:
    """Take each row further from its base, far out by several steps. Keep the rows that moved."""
    kept = 0
    for row in rows:
        allowed, now = read_allowed(limits, choices, row), trial[row]
        far = allowed.around(now + (now - base[row]) / 32)
        near = allowed.around(now + sign * (1e-14 * abs(now) + 1e-300))
        trial[row] = min(max(far[0], near[1]), free[row]) if sign > 0 else min(far[1], near[0])
        rows[kept] = row
        kept += trial[row] != now
    return kept


@kernel
def choose(
    groups: Array, rows: Array, offsets: Array, starts: Array, options: Array, worth: Array,
    left: Array, gained: Array, trifles: Array, base: Array, quantities: Array, plans: Array,
) -> None:  # fmt: skip
    """Change the quantities of each group that can have more than it has `gained`, by a trifle.

    `rows[offsets[i] : offsets[i + 1]]` belong to `groups[i]`. The `options` of `rows[j]` begin at
    `starts[j]`. Each is a cost, a gain and a quantity.
    """
    for i, group in enumerate(groups):
        own, bounds = rows[offsets[i] : offsets[i + 1]], starts[offsets[i] :]
        rate, trifle, top = worth[group], trifles[group], gained[group] + trifles[group]
        plans[0, 0, _COST] = plans[0, 0, _GAIN] = 0.0
        size, best, planned, work = 1, 0, 0, 0
        for j in range(len(own)):
            old, new, offers = plans[j, :size], plans[j + 1], options[bounds[j] : bounds[j + 1]]
            slack, work = rate * left[group] - top, work + size * len(offers)
            if not slack > 0 or work > _MOST_WORK:
                break
            size = -1
            while size < 0:
                size = _extend(old, offers, rate, slack, trifle, new, plans[-1])
                trifle *= 2 if size < 0 else 1
            # With the later rows at their base, a plan that fits is a solution.
            for k in range(size):
                if new[k, _COST] <= left[group] and new[k, _GAIN] > top:
                    top, best, planned = new[k, _GAIN] + trifles[group], k, j + 1
        if planned:
            for j in range(len(own) - 1, -1, -1):
                quantities[own[j]] = base[own[j]]
                if j < planned:
                    plan = plans[j + 1, best]
                    quantities[own[j]], best = plan[_QUANTITY], int(plan[_BEFORE])
            _serve_in_order(own, bounds, options, quantities)


@compiled
def _serve_in_order(rows: Array, starts: Array, options: Array, quantities: Array) -> None:
    """Of two rows with the same options, the earlier gets more."""
    for b in range(len(rows)):
        for a in range(b):
            count = starts[a + 1] - starts[a]
            swap = quantities[rows[a]] < quantities[rows[b]] and starts[b + 1] - starts[b] == count
            for k in range(count if swap else 0):
                for field in _COST, _GAIN, _QUANTITY:
                    swap &= options[starts[a] + k, field] == options[starts[b] + k, field]
            if swap:
                quantities[rows[a]], quantities[rows[b]] = quantities[rows[b]], quantities[rows[a]]


@compiled
def _extend(
    old: Array, options: Array, worth: float, slack: float, trifle: float,
    new: Array, spare: Array,
) -> int:  # fmt: skip
    """Merge in one row's options, and keep the plans that gain more than all cheaper ones.

    Returns how many there are, or -1 if there is no room for them.
    """
    size = 0
    for option in options:
        if worth * option[_COST] - option[_GAIN] > slack:
            continue
        a = b = kept = 0
        while a < size or b < len(old):
            cost = old[b, _COST] + option[_COST] if b < len(old) else np.inf
            if a < size and new[a, _COST] <= cost:
                plan = new[a, _COST], new[a, _GAIN], new[a, _QUANTITY], new[a, _BEFORE]
                a += 1
            else:
                plan = cost, old[b, _GAIN] + option[_GAIN], option[_QUANTITY], float(b)
                b += 1
            wasteful = worth * plan[_COST] - plan[_GAIN] > slack
            if wasteful or (kept and plan[_GAIN] <= spare[kept - 1, _GAIN] + trifle):
                continue
            kept -= kept > 0 and plan[_COST] <= spare[kept - 1, _COST]
            if kept == len(spare):
                return -1
            for field in range(4):
                spare[kept, field] = plan[field]
            kept += 1
        size = kept
        for a in range(size):
            for field in range(4):
                new[a, field] = spare[a, field]
    return size
