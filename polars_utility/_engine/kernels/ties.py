"""The tie rule: an action beats one declared earlier only by more than rounding can explain."""

import math
from typing import Any

from polars_utility._engine.jit import inlined

EPSILON = 2.0**-52
# Values that are already summed no longer show their terms, so they tie within this share.
TIE = 8 * EPSILON
# A tiny probability is doubted by at most this share, so that it still counts.
MOST_BLUR = 1e-10


@inlined
def weigh(p: float, challenger: float, champion: float, width: int) -> tuple[float, float]:
    """What one of `width` outcomes adds to the challenger's lead, and to the doubt about that lead.

    The challenger is the better if its lead exceeds the doubt. Only outcomes where the two differ
    count, so no other cell can blur the comparison.
    """
    if challenger == champion:
        return 0.0, 0.0
    gap = 0.5 * challenger - 0.5 * champion  # Halved, so that it cannot overflow.
    # A probability computed as 1 - q carries the rounding error of q, not its own.
    blur = (width + 2) * EPSILON * p + min(EPSILON, MOST_BLUR * p)
    return p * gap, blur * abs(gap) + EPSILON * p * max(abs(challenger), abs(champion))


@inlined
def exceeds(challenger: Any, champion: Any) -> Any:
    """Whether a value that is already summed beats another: numbers, lanes, arrays or expressions.

    Any allowed value exceeds -inf.
    """
    half = TIE / 2
    return (challenger - half * abs(challenger) > champion + half * abs(champion)) | (
        (champion == -math.inf) & (challenger > champion)
    )
