"""The loops over rows that use closed forms. Each is compiled for one family and one loss.

Where `picks` is not empty, a loop runs over the rows that it lists.
"""

import math
from typing import Any

from polars_utility._engine import faults
from polars_utility._engine.jit import inlined, kernel, scientific_kernel
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Allowed, read_allowed
from polars_utility.decisions.continuous.numerical import PENDING, PENDING_CONVEX
from polars_utility.forecast.family import MEMO, Distribution, Rows
from polars_utility.losses.loss import Rule

# The fields of `Rows`. Numba takes a plain tuple much faster than a named one.
Fields = tuple[Any, ...]


@inlined
def _check(forecast: Distribution, loss: Rule) -> int:
    if not forecast.valid():
        return faults.OUT_OF_RANGE
    if not loss.valid():
        return faults.BAD_PARAMETER
    return faults.DIVERGES if loss.diverges(forecast) else 0


@scientific_kernel
def exact_optima(
    start: int, stop: int, picks: Array, family: Distribution, fields: Fields, own: Array,
    found: Array, results: Array, rule: Rule, parameters: Array, limits: Array, choices: Array,
    slopes: Array,
) -> int:  # fmt: skip
    """A pending row's result is the optimum without limits, where that is known."""
    rows, memo, scratch, unfinished = Rows(*fields), own[:MEMO], own[MEMO:], 0
    for i in range(start, stop):
        row = picks[i] if len(picks) else i
        forecast, loss = family.read(rows, row, scratch), rule.at_row(parameters, row)
        fault, best = _check(forecast, loss), math.nan
        if not fault:
            slope = slopes[row] if len(slopes) else 0.0
            best = loss.optimum(forecast, slope, memo)
            if len(limits) or not abs(best) < math.inf:
                allowed = read_allowed(limits, choices, row)
                fault, best = _restrict(forecast, loss, slope, allowed, best)
        results[row] = best
        if fault:
            found[row] = fault
            unfinished += 1
    return unfinished


@inlined
def _restrict(
    forecast: Distribution, loss: Rule, slope: float, allowed: Allowed, free: float
) -> tuple[int, float]:
    if not allowed.possible():
        return faults.NOTHING_ALLOWED, free
    if math.isnan(free):
        return PENDING_CONVEX if loss.convex() else PENDING, free
    below, above = allowed.around(free)
    if not loss.convex() and below != free:
        return PENDING, free
    if below == above:
        return 0 if abs(below) < math.inf else faults.UNBOUNDED, below
    # Under a convex loss, the best allowed value is next to the free optimum.
    low, high = loss.risk(forecast, below), loss.risk(forecast, above) + slope * (above - below)
    if math.isnan(low) or math.isnan(high):
        return PENDING_CONVEX, free
    if min(low, high) == math.inf:
        return faults.UNSETTLED, free
    if abs(high - low) > 1e-13 * min(abs(high), abs(low)):
        return 0, above if high < low else below
    # The spread drowns the difference across so small a gap, but there the valley is a parabola.
    drowned = 1e8 * (above - below) ** 2 < forecast.variance() < math.inf
    return 0, above if drowned and above - free < (free - below) * (1 - 1e-6) else below


@scientific_kernel
def exact_utilities(
    start: int, stop: int, picks: Array, family: Distribution, fields: Fields, own: Array,
    found: Array, results: Array, rule: Rule, parameters: Array, predictions: Array,
) -> int:  # fmt: skip
    rows, unfinished = Rows(*fields), 0
    for i in range(start, stop):
        row = picks[i] if len(picks) else i
        forecast, loss = family.read(rows, row, own), rule.at_row(parameters, row)
        prediction = number(predictions, 0, row)
        fault = _check(forecast, loss) if abs(prediction) < math.inf else faults.NOT_A_NUMBER
        results[row] = math.nan if fault else 0.0 - loss.risk(forecast, prediction)
        if math.isnan(results[row]):
            found[row] = fault if fault else PENDING
            unfinished += 1
    return unfinished


@kernel
def describe_rows(
    picks: Array, family: Distribution, fields: Fields, own: Array, found: Array, pieces: Array,
    pool: Array, room: int,
) -> int:  # fmt: skip
    """Write the pieces of these rows while the pool has `room` for one more. Returns how many."""
    rows, used = Rows(*fields), 0
    for i in range(len(picks)):
        if used + room > len(pool):
            return i
        forecast = family.read(rows, picks[i], own)
        if not forecast.valid():
            found[picks[i]] = faults.OUT_OF_RANGE
            continue
        end = forecast.describe(pieces[i], pool, used)
        if end < 0:
            found[picks[i]] = faults.TOO_WIDE
        used = max(used, end)
    return len(picks)


@scientific_kernel
def interval_masses(
    start: int, stop: int, picks: Array, family: Distribution, fields: Fields, own: Array,
    found: Array, results: Array, breaks: Array,
) -> int:  # fmt: skip
    rows, faulty = Rows(*fields), 0
    for i in range(start, stop):
        row = picks[i] if len(picks) else i
        forecast = family.read(rows, row, own)
        fault = 0 if forecast.valid() else faults.OUT_OF_RANGE
        previous, below = -math.inf, 0.0
        for k in range(0 if fault else len(breaks)):
            edge = number(breaks, k, row)
            if not edge >= previous:
                fault = faults.NOT_A_NUMBER
                break
            mass = max(forecast.cdf(edge), below)
            results[k, row], previous, below = mass - below, edge, mass
        results[len(breaks), row] = 1 - below
        found[row] = fault
        faulty += fault > 0
    return faulty
