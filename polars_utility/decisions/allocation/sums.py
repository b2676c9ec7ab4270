"""Adding up what rows use, precisely enough to promise that a limit holds."""

from polars_utility._engine.jit import inlined
from polars_utility._engine.lanes import WIDTH, Array, Lanes, add_up, stash

# A total may pass its bound by this share, so that three prices of 0.1 fit a budget of 0.3.
ROUNDING = 2.0**-50


@inlined
def add(total: Lanes, lost: Lanes, amount: Lanes) -> tuple[Lanes, Lanes]:
    """A sum, and what rounding has taken from it, for numbers or for lanes."""
    result = total + amount
    part = result - total
    return result, lost + (total - (result - part)) + (amount - part)


@inlined
def add_lanes(totals: Lanes, losses: Lanes, scratch: Array) -> tuple[float, float]:
    """Such sums in lanes, as one."""
    stash(scratch, 0, totals)
    total, lost = 0.0, add_up(losses)
    for lane in range(WIDTH):
        total, lost = add(total, lost, scratch[lane])
    return total, lost
