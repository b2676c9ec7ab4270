"""The values and weights along a piece that is a density, whichever family it came from."""

import functools
import math
from collections.abc import Callable
from typing import Any

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.elementary import exp
from polars_utility._engine.lanes import WIDTH, Array, fetch, stash
from polars_utility.forecast.family import DENSITIES
from polars_utility.forecast.pieces import KIND, LOWER, PANELS, SCALE, SHIFT, SIZE, START, UPPER

# `trace` finds coordinates at the start of its work array, and leaves values there and weights from
# this index on.
WEIGHTS = 2 * WIDTH
WORK = 2 * WEIGHTS


@inlined
def _no_family(kind: int, numbers: Array, work: Array, count: int, value: float) -> float:
    return math.nan


def _link(rest: Callable[..., float], family: Any) -> Callable[..., float]:
    """One more branch in the choice among families."""
    own, restore = family.density_kind(), inlined(type(family).restored)

    def follow(kind: int, numbers: Array, work: Array, count: int, value: float) -> float:
        if kind != own:
            return rest(kind, numbers, work, count, value)
        density = restore(0.0, numbers)
        for i in range(count):
            work[i], work[WEIGHTS + i] = density.point(work[i])
        return math.nan if count else density.locate(value)

    follow.__qualname__ = f"follow_{type(family).__name__}"
    return inlined(follow)


# Importing the package has registered every family by now.
_follow: Any = functools.reduce(_link, DENSITIES, _no_family)


@compiled
def trace(piece: Array, pool: Array, work: Array, count: int, value: float) -> float:
    """Turn `count` coordinates into values and weights. With none, give the coordinate of `value`.

    Values rise with the coordinate, also under a negative scale.
    """
    shift, scale, panels = piece[SHIFT], piece[SCALE], piece[PANELS]
    lower, upper = piece[LOWER], piece[UPPER]
    for i in range(count if scale < 0 else 0):
        work[i] = panels - work[i]
    numbers = pool[int(piece[START]) : int(piece[START] + piece[SIZE])]
    t = _follow(int(piece[KIND]), numbers, work, count, (value - shift) / scale)
    for i in range(count):
        work[i] = min(max(shift + scale * work[i], lower), upper)
    for slot in range(WEIGHTS // WIDTH, (WEIGHTS + count + WIDTH - 1) // WIDTH):
        stash(work, slot, exp(fetch(work, slot)))
    return float(t if scale > 0 else panels - t)


@inlined
def value_along(piece: Array, pool: Array, work: Array, t: float) -> float:
    """The value at one coordinate. Its weight is left in `work[WEIGHTS]`."""
    work[0] = t
    trace(piece, pool, work, 1, 0.0)
    return float(work[0])
