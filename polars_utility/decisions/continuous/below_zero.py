"""A function that was written for amounts may pay anything for a negative prediction."""

from collections.abc import Callable

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice

# A fault, with its reason and its remedy.
BELOW_ZERO = 250
IS_BELOW_ZERO = "the function is best at a negative prediction, though no outcome is negative"
SAY_IF_POSSIBLE = Advice(
    "set_bounds",
    "If no prediction can be negative, pass bounds=(0, None); if one can, bounds=(None, None).",
)
POLE = 249
HAS_POLE = "negative values bring the function to a pole, beside which it gains without limit"
KEEP_FROM_POLE = Advice(
    "avoid_pole",
    "If no outcome or prediction can be negative, use pu.forecast.clip(forecast, 0) and pass "
    "bounds=(0, None).",
)
# How far from a pole the function is tried, as shares of the values' size. The search comes
# closer than a tenth of the least, and a narrow peak does not keep growing over so many.
_GAPS = 1e-3, 1e-4, 1e-5, 1e-6, 0.0


def gains_below_zero(best: Array, amounts: Array, worth: Callable[[Array], Array]) -> Array:
    """Where the outcomes are `amounts`, and yet it pays to predict less than 0.

    The `best` predictions were found without bounds. Those that gain nothing by it may be negative.
    """
    if not ((best < 0).any() and amounts.any()):
        return np.zeros(len(amounts), bool)
    free, held = worth(best), worth(np.maximum(best, 0))
    with np.errstate(invalid="ignore"):
        gains = ~(free <= held + 1e-6 * (1 + np.abs(held))) & ~np.isnan(free)
    return np.asarray(gains & amounts)


def is_pole(best: Array, scales: Array, worth: Callable[[Array], Array]) -> Array:
    """Where the `best` prediction is at a pole of the expected utility.

    Closing in on a pole, each step gains more than the last. Toward any true optimum it gains less.
    """
    found = np.zeros(len(best), bool)
    for side in -1, 1:
        with np.errstate(invalid="ignore", over="ignore"):
            gains = np.diff([worth(best + side * gap * scales) for gap in _GAPS], axis=0)
            found |= (gains[0] > 0) & (gains[1:] > 2 * gains[:-1]).all(axis=0)
    return found
