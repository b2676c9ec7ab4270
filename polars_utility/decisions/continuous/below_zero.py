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
