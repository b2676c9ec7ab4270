"""The global search for the best prediction: scan the candidates, then refine the best few."""

import math
from typing import NamedTuple

from polars_utility._engine import faults
from polars_utility._engine.jit import compiled
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Allowed
from polars_utility.decisions.continuous.candidates import (
    NUDGE,
    Outline,
    list_candidates,
    next_jump,
    next_stop,
    outline_of,
)
from polars_utility.decisions.continuous.refine import refine
from polars_utility.forecast.integration import (
    COARSE,
    FINE,
    TOLERANCES,
    Estimate,
    Integrand,
    expectation,
)
from polars_utility.forecast.pieces import SIZE, START

_MOST_REFINED = 8
_MOST_ENUMERATED = 64
_MOST_SCANNED = 200
# Small teeth may lie between large ones, so some are tried even if they are worse: more of them
# close to the best prediction than far from it.
_FAR_TEETH, _NEAR_TEETH, _MOST_TEETH = 8, 64, 4096
# Up to this many atoms, the teeth of each are followed.
_MOST_TOOTHED = 64
# How many steps on each side of the best prediction are searched for a dip of the loss.
_MOST_STEPS = 1024
# Below this, differences between expected losses are lost to underflow.
_UNDERFLOWING = 1e-290


class Best(NamedTuple):
    x: float
    estimate: Estimate


@compiled
def search(
    f: Integrand, allowed: Allowed, convex: bool, free: float, scratch: Array
) -> tuple[int, Best]:
    """A fault or 0, and the smallest best prediction. `free` is the unlimited optimum, or NaN."""
    best, fault = Best(math.inf, Estimate(math.inf, 0.0, False, 0.0, 0.0)), 0
    if convex and not math.isnan(free):
        best = _try_around(f, allowed, free, 0.0, best)
    elif len(allowed.choices):
        for choice in allowed.choices:
            if allowed.lower <= choice <= allowed.upper:
                best = _try_around(f, allowed, choice, 0.0, best)
    else:
        xs, values, shape = (
            scratch[: len(scratch) // 2],
            scratch[len(scratch) // 2 :],
            outline_of(f),
        )
        count, rough, has_atoms = list_candidates(f, shape, allowed, convex, xs, values)
        count = _scan(f, shape, rough, xs[:count], values)
        fault, best = _close_in(
            f, shape, has_atoms, rough, convex, allowed, xs[:count], values[:count]
        )
    return fault if fault or best.estimate.settled else faults.UNSETTLED, best


@compiled
def _try_around(f: Integrand, allowed: Allowed, x: float, resolution: float, best: Best) -> Best:
    """Try the allowed values beside `x`. A tie goes to the smaller, if they are distinct."""
    below, above = allowed.around(x)
    for i in range(1 + (above > below)):
        x = above if i else below
        estimate = expectation(f, x, FINE)
        gain, tie = best.estimate.value - estimate.value, max(estimate.noise, best.estimate.noise)
        if gain > tie or (gain >= -tie and x < best.x - resolution):
            best = Best(x, estimate)
    return best


@compiled
def _scan(f: Integrand, shape: Outline, rough: bool, xs: Array, values: Array) -> int:
    """Leave the candidates that were tried in `xs`, and their expected losses in `values`."""
    count, rule = len(xs), FINE if shape.discrete else COARSE
    # Of very many atoms, try a spread, then a closer spread around the best, and so on.
    thinned = count > _MOST_SCANNED and shape.discrete and not rough
    spacing = shape.unit / 16 if thinned else 0.0
    first, stop, lowest, magnitude = 0, count, 0, 0.0
    for i in range(count):
        values[i] = math.nan
    while True:
        last = -math.inf
        for i in range(first, stop):
            # Those beside a mark are never skipped.
            after = xs[min(i + 1, count - 1)]
            if (
                xs[i] - last >= spacing
                or i == count - 1
                or next_stop(f.scratch, shape.low, xs[max(i - 1, 0)], after, False) != after
            ):
                estimate = expectation(f, xs[i], rule)
                values[i], last = estimate.value, xs[i]
                if i == lowest or estimate.value < values[lowest]:
                    lowest, magnitude = i, estimate.magnitude
        if spacing:
            while xs[first] < xs[lowest] - spacing:
                first += 1
            while xs[stop - 1] > xs[lowest] + spacing:
                stop -= 1
            spacing = spacing / 32 if stop - first > _MOST_SCANNED else 0.0
            continue
        depth = max(values[max(lowest - 1, 0)], values[min(lowest + 1, count - 1)]) - values[lowest]
        if rule == FINE or depth > 10 * TOLERANCES[COARSE] * magnitude:
            break  # The rule is precise enough to have found the valley.
        rule, lowest = FINE, 0
    kept = 0
    for i in range(count):
        xs[kept], values[kept] = xs[i], values[i]
        kept += not math.isnan(values[i])
    return kept


@compiled
def _next_valley(values: Array, after: int) -> int:
    """The local minimum that ranks next by depth, then position; -1 if there is none."""
    found = -1
    for i in range(len(values)):
        falls = i == 0 or values[i] < values[i - 1]
        rises = i == len(values) - 1 or values[i] <= values[i + 1]
        later = after < 0 or values[i] > values[after] or (values[i] == values[after] and i > after)
        if falls and rises and later and (found < 0 or values[i] < values[found]):
            found = i
    return found


@compiled
def _close_in(
    f: Integrand, shape: Outline, has_atoms: bool, rough: bool, convex: bool, allowed: Allowed,
    xs: Array, values: Array,
) -> tuple[int, Best]:  # fmt: skip
    last, unit = len(xs) - 1, shape.unit
    valley = _next_valley(values, -1)
    best = Best(xs[valley], expectation(f, xs[valley], FINE))
    if not abs(best.estimate.value) < math.inf:
        return faults.UNBOUNDED if best.estimate.value < 0 else faults.UNSETTLED, best
    for rank in range(_MOST_REFINED):
        # A neighbour that is as low, within the scan's precision, does not bracket the minimum.
        blur = 0.0 if shape.discrete else TOLERANCES[COARSE] * best.estimate.magnitude
        level = values[valley] + blur + best.estimate.noise
        # Nor does the other side of a jump of the loss, which a density may have smoothed away.
        x, twin = xs[valley], 0.0 if shape.discrete else 1e-9 * unit + 8 * NUDGE * abs(xs[valley])
        left, right = max(valley - 1, 0), min(valley + 1, last)
        while left > max(valley - 4, 0) and (values[left] <= level or x - xs[left] < twin):
            left -= 1
        while right < min(valley + 4, last) and (values[right] <= level or xs[right] - x < twin):
            right += 1
        low, high = xs[left], xs[right]
        resolution = 0.0 if allowed.step else 1e-6 * min(high - low, unit)
        # Between its neighbours, a valley can hardly sink further than they rise above it.
        if 2 * values[valley] - max(values[left], values[right]) <= best.estimate.value or not rank:
            best = _try_around(f, allowed, x, resolution, best) if rank else best
            if allowed.step and high - low <= _MOST_ENUMERATED * allowed.step:
                for i in range(int((high - low) / allowed.step) + 1):
                    best = _try_around(f, allowed, low + i * allowed.step, 0.0, best)
            else:
                here = expectation(f, x, FINE) if rank else best.estimate
                x = refine(f, low, x, high, here)
                if not has_atoms and not allowed.step and best.x == xs[valley]:
                    best = Best(x, expectation(f, x, FINE))
                else:
                    best = _try_around(f, allowed, x, resolution, best)
        valley = _next_valley(values, valley)
        if valley < 0:
            break
    # Teeth may move with the outcome, as with a fee for each load that is left over.
    piece = f.pieces[0]
    atoms = int(piece[SIZE]) if rough and shape.discrete and len(f.pieces) == 1 else 0
    for i in range(0 if convex else 1 + atoms * (atoms <= _MOST_TOOTHED)):
        actual = f.pool[int(piece[START]) + 2 * i - 2] if i else 0.5 * (shape.low + shape.high)
        origin = best.x
        for side in range(2):
            best = _walk_teeth(f, shape, allowed, actual, origin, xs[last * side], best)
    origin = best.x
    for side in range(2 if allowed.step and not convex else 0):
        best = _walk_dips(f, allowed, 0.5 * (shape.low + shape.high), origin, 2 * side - 1, best)
    if not best.estimate.settled:
        return faults.UNSETTLED, best
    level = best.estimate.value + best.estimate.noise
    if allowed.lower == -math.inf and (best.x <= xs[1] or values[0] <= level):
        return faults.UNBOUNDED, best
    # A smooth density leaves no flat floor, only one that rounding makes look so.
    tiny = abs(best.estimate.value) + best.estimate.magnitude < _UNDERFLOWING
    if not shape.smooth or allowed.step or tiny or min(values[0], values[last]) <= level:
        best = _leftmost(f, shape, allowed, xs, values, best)
    endless = allowed.upper == math.inf and (best.x >= xs[last - 1] or values[last] <= level)
    if endless or (tiny and best.x > allowed.lower):
        # A flat floor is a true one only if it starts at a corner, and not where the loss fades.
        rise = expectation(f, best.x - max(1e-3 * unit, allowed.step), FINE).value - level
        corner = rise > 1e3 * best.estimate.noise + 1e-100
        if endless and not (corner and shape.bounded and best.x < xs[last - 1]):
            return faults.UNBOUNDED, best
        return 0 if corner or rise > 1e-200 else faults.UNSETTLED, best
    return 0, best


@compiled
def _walk_teeth(
    f: Integrand, shape: Outline, allowed: Allowed, actual: float, x: float, limit: float,
    best: Best,
) -> Best:  # fmt: skip
    """Try the stretches between jumps, from `x` toward `limit`, until they are clearly worse.

    A fee for each truck or pallet makes a saw with more valleys than the scan can see.
    """
    resolution, tallest, at_x = 0.0 if allowed.step else 1e-6 * shape.unit, 0.0, math.nan
    for tooth in range(_MOST_TEETH):
        near, far = next_jump(f, actual, shape.unit, x, limit)
        if math.isnan(near):
            if not tooth or abs(limit - x) > 8 * shape.unit:
                break
            near = far = limit
        at_near, at_far = expectation(f, near, FINE).value, expectation(f, far, FINE).value
        inside = math.nan
        if tooth:
            # A parabola tells whether the stretch has a valley of its own, or nearly so.
            middle = expectation(f, 0.5 * (x + near), FINE)
            if abs(at_near - at_x) < 4 * (at_near + at_x - 2 * middle.value):
                inside = refine(f, min(x, near), 0.5 * (x + near), max(x, near), middle)
        # A jump that is on a step but for rounding hides the step beside it.
        aside = math.copysign(0.5 * allowed.step, far - near)
        for trial in (near - aside, far + aside, inside):
            if not math.isnan(trial):
                best = _try_around(f, allowed, trial, resolution, best)
        x, at_x, tallest = far, at_far, max(tallest, abs(at_far - at_near))
        worse = not min(at_near, at_far) <= best.estimate.value + 2 * tallest < math.inf
        enough = _FAR_TEETH if abs(x - best.x) > shape.unit else _NEAR_TEETH
        if x == limit or (worse and tooth >= enough):
            break
    return best


@compiled
def _walk_dips(
    f: Integrand, allowed: Allowed, actual: float, x: float, direction: int, best: Best
) -> Best:
    """Try the steps from `x` on at which the loss is lower than at the one before and the next.

    A fee that is waived for a full case or pallet shows at that step alone.
    """
    here, falls, worse = f.loss.loss_at(actual, x, f.parameters), False, 0
    for _ in range(_MOST_STEPS):
        ahead = allowed.around(x + 0.5 * direction * allowed.step)[int(direction > 0)]
        if ahead == x or worse == _FAR_TEETH:
            break
        there = f.loss.loss_at(actual, ahead, f.parameters)
        if falls and there > here:
            best = _try_around(f, allowed, x, 0.0, best)
            worse = 0 if best.x == x else worse + 1
        x, here, falls = ahead, there, there < here
    return best


@compiled
def _leftmost(
    f: Integrand, shape: Outline, allowed: Allowed, xs: Array, values: Array, best: Best
) -> Best:
    """Where the optimum lies on a flat floor, move to the start of that floor."""
    blur = best.estimate.noise + (0.0 if shape.smooth else 8 * best.estimate.jitter)
    level = best.estimate.value + blur
    gap = max(1e-5 * shape.unit, allowed.step, 4 * EPSILON * abs(best.x))
    low, high = -math.inf, best.x
    for i in range(len(xs)):
        if shape.discrete and values[i] <= level and xs[i] < high - gap:
            high = xs[i]
    start = high
    for _ in range(700):
        # Steps grow until one leaves the floor, and then the bracket is halved.
        x = allowed.around(high - gap if low == -math.inf else 0.5 * (low + high))[0]
        if not low < x < high or high - low < 1e-30 * gap:
            break
        if expectation(f, x, FINE).value <= level:
            high, gap = x, 4 * gap if low == -math.inf else gap
        elif high == start and low == -math.inf:
            break
        else:
            low = x
    if high == best.x:
        return best
    # A smooth valley, too, is flat to rounding for a short way.
    if not allowed.step and best.x - high < 1e-3 * shape.unit and allowed.lower < high < start:
        rise = expectation(f, 2 * high - best.x, FINE).value - level
        if rise < 100 * blur:
            return best
    return Best(high, expectation(f, high, FINE))
