"""Where the search looks first: across the forecast, far beyond it, and wherever the loss jumps."""

import math
from typing import NamedTuple

import numpy as np

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.ordering import sort_together
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Allowed
from polars_utility.forecast.densities import value_along
from polars_utility.forecast.integration import MARKS, MARKS_END, MIDDLE, Integrand
from polars_utility.forecast.pieces import (
    ATOMS,
    CUT_HIGH,
    FIRST,
    KIND,
    LOWER,
    PANELS,
    PROBES,
    STOP,
    UPPER,
    WEIGHT,
    atoms_of,
)

REACH = 1e9
# Relative to a mark, this is far enough to be on one side of it despite rounding.
NUDGE = 1e-14
# The most calls of the loss to spend on trying every atom of one row.
_MOST_CALLS = 1e8
# A mark that repeats is given up after this many stops without a jump.
_MOST_STOPS = 1024


def capacity(longest: int, choices: int) -> int:
    return 65_536 + 16 * longest + choices


class Outline(NamedTuple):
    """What the search needs to know of a forecast's shape."""

    # The ends of its bulk, and a length on which things change within that.
    low: float
    high: float
    unit: float
    # Whether it is made of atoms alone, so that expectations are exact sums.
    discrete: bool
    # Whether some piece is a smooth density, which leaves the expected loss no kink or flat floor.
    smooth: bool
    # Whether it has a greatest value.
    bounded: bool


@inlined
def outline_of(f: Integrand) -> Outline:
    low, high, discrete, smooth, bounded = math.inf, -math.inf, True, False, True
    for k in range(len(f.pieces)):
        piece = f.pieces[k]
        if piece[WEIGHT] and piece[KIND] == ATOMS:
            atoms = f.pool[atoms_of(piece)]
            low = min(low, atoms[2 * int(piece[FIRST])])
            high = max(high, atoms[2 * int(piece[STOP]) - 2])
            bounded &= not piece[CUT_HIGH] or (len(atoms) > 2 and atoms[-2] == atoms[-4])
        elif piece[WEIGHT]:
            low, high = min(low, piece[PROBES + MIDDLE - 1]), max(high, piece[PROBES + MIDDLE + 1])
            top = piece[PROBES + 2 * MIDDLE]
            bounded &= top < math.inf and top == piece[PROBES + 2 * MIDDLE - 1]
            smooth |= piece[PANELS] == 0 and piece[UPPER] == math.inf == -piece[LOWER]
            discrete = False
    unit = (high - low) / 8 if high > low else max(1e-3, 1e-9 * abs(low))
    return Outline(low, high, unit, discrete, smooth, bounded)


@inlined
def list_candidates(
    f: Integrand, shape: Outline, allowed: Allowed, convex: bool, xs: Array, spots: Array
) -> tuple[int, bool, bool]:
    """Fill `xs` with sorted, allowed values; `spots` is scratch.

    Returns how many there are, whether each must be tried, and whether the forecast has atoms.
    """
    low, high, unit = shape.low, shape.high, shape.unit
    count = atoms = 0
    probe = heaviest = 0.0
    for k in range(len(f.pieces)):
        piece = f.pieces[k]
        if not piece[WEIGHT]:
            continue
        if piece[KIND] == ATOMS:
            own, first, stop = f.pool[atoms_of(piece)], int(piece[FIRST]), int(piece[STOP])
            start, end, cells = own[2 * first], own[2 * stop - 2], 4 if convex else 32
            for i in range(cells + 1):
                count = _add(xs, count, end if i == cells else start + (end - start) * i / cells)
            for i in range(first, stop, 1 + (stop - first) * len(f.pieces) // (len(xs) // 16)):
                atoms = _add(spots, atoms, own[2 * i])
            # The ends of the list may be bounds, far beyond the bulk.
            count = _add(xs, _add(xs, count, own[0]), own[-2])
            middle = own[2 * ((first + stop) // 2)]
        else:
            previous = math.nan
            for i in range(
                -8, 2 * int(piece[PANELS]) + 9, 4 if convex and not piece[PANELS] else 1
            ):
                # A density that stands still, as at a bound, has an atom there.
                x = value_along(piece, f.pool, f.scratch, 0.5 * i)
                count, atoms = (
                    _add(xs, count, x),
                    _add(spots, atoms, x if x == previous else math.nan),
                )
                previous = x
            atoms = _add(spots, _add(spots, atoms, piece[LOWER]), piece[UPPER])
            middle = piece[PROBES + MIDDLE]
        if piece[WEIGHT] > heaviest:
            probe, heaviest = middle, piece[WEIGHT]
    # A mark that moves with the outcome makes a copy of the forecast's shape.
    for i in range(count):
        count = _add_marks(f.scratch, xs[i], i == 0, xs, count)
    gap, growth = unit, 2.0
    while gap < math.inf:
        count = _add(xs, _add(xs, count, low - gap), high + gap)
        if gap > REACH * max(unit, abs(low), abs(high), 1.0):
            break
        gap, growth = gap * growth, min(growth * (64 if convex else 1.5 if growth < 4 else 4), 1e4)
    count = grid = tidy(xs, _add(xs, _add(xs, count, allowed.lower), allowed.upper))
    rough = False
    if not convex:
        atoms = tidy(spots, atoms)
        marked = f.scratch[MARKS_END] > MARKS
        for i in range(-3 if marked else -1, atoms):
            # If the loss has no jump at a typical outcome, the atoms need not be searched for any.
            actual = (low, high, probe)[i + 3] if i < 0 else spots[i]
            if i < 0 or rough:
                count = _add_jumps(f, actual, xs, grid, count)
            if i < 0:
                rough = marked or count > grid
            else:
                count = _add_marks(f.scratch, actual, False, xs, _add(xs, count, actual))
        rough = atoms > 0 and (rough or _has_cusp(f, probe, unit)) and count * atoms < _MOST_CALLS
    return allow(xs, count, allowed), rough, atoms > 0


@compiled
def allow(xs: Array, count: int, allowed: Allowed) -> int:
    """Replace the candidates by the allowed values beside them, sorted. Returns how many."""
    for i in range(count):
        xs[i], above = allowed.around(xs[i])
        count = _add(xs, count, above) if above != xs[i] else count
    return tidy(xs, count)


@inlined
def _add(xs: Array, count: int, x: float) -> int:
    if count < len(xs) and abs(x) < math.inf:
        xs[count] = x
        count += 1
    return count


@inlined
def _add_marks(marks: Array, actual: float, fixed: bool, xs: Array, count: int) -> int:
    """Add the nearest prediction on each mark that depends on the outcome, or on all if `fixed`."""
    for at in range(MARKS, int(marks[MARKS_END]), 4):
        x, period = (marks[at + 2] - marks[at] * actual) / marks[at + 1], marks[at + 3]
        if fixed or marks[at] or period:
            count = _add(xs, count, x + period * np.rint((actual - x) / period) if period else x)
    return count


@compiled
def next_stop(marks: Array, actual: float, near: float, far: float, repeating: bool) -> float:
    """The first prediction after `near` that is on a mark or just beside one; at most `far`."""
    for at in range(MARKS, int(marks[MARKS_END]), 4):
        x, period = (marks[at + 2] - marks[at] * actual) / marks[at + 1], marks[at + 3]
        turn = np.rint((near - x) / period) if period else 0.0
        # Of a mark that repeats, the nearest may lie behind, and then the next one counts.
        for _ in range(2 * repeating if period else 1):
            centre, turn = x + turn * period, turn + (1 if far > near else -1)
            for side in range(-1, 2):
                stop = centre + side * NUDGE * (abs(centre) + abs(actual))
                far = stop if near < stop < far or far < stop < near else far
    return far


@compiled
def tidy(xs: Array, count: int) -> int:
    """Sort the first `count` values and drop repeats. Returns how many are left."""
    sort_together(xs[:count], xs[:0])
    kept = min(count, 1)
    for i in range(1, count):
        xs[kept] = xs[i]
        kept += xs[i] > xs[kept - 1]
    return kept


@inlined
def _has_cusp(f: Integrand, actual: float, unit: float) -> bool:
    wide = narrow = -2 * f.loss.loss_at(actual, actual, f.parameters)
    for side in (-1e-3 * unit, 1e-3 * unit):
        wide += f.loss.loss_at(actual, actual + side, f.parameters)
        narrow += f.loss.loss_at(actual, actual + side / 4, f.parameters)
    return bool(abs(wide) < 8 * abs(narrow))


@inlined
def _add_jumps(f: Integrand, actual: float, xs: Array, grid: int, count: int) -> int:
    """Add both sides of each jump of the loss, as the prediction moves along the grid."""
    i, start = 1, xs[0]
    while i < grid:
        end = next_stop(
            f.scratch, actual, start, actual if start < actual < xs[i] else xs[i], False
        )
        before, after = _jump_within(f, actual, start, end)
        count = _add(xs, _add(xs, count, before), after)
        start, i = end, i + (end == xs[i])
    return count


@inlined
def next_jump(
    f: Integrand, actual: float, unit: float, x: float, limit: float
) -> tuple[float, float]:
    """The near and the far side of the first jump from `x` toward `limit`, or NaN.

    Each stretch is as long as the way to it, so the first that holds a regular tooth holds one.
    """
    reach, found = max(8 * unit, abs(x)), (math.nan, math.nan)
    near, gap = x, math.copysign(max(unit / 2**14, 1e-13 * abs(x)), limit - x)
    for stops in range(2 * _MOST_STOPS):
        if near == limit or abs(gap) >= 2 * reach:
            break
        end = x + gap if abs(gap) < abs(limit - x) else limit
        far = next_stop(f.scratch, actual, near, end, stops < _MOST_STOPS)
        for _ in range(4):  # The jump that stands out need not be the nearest.
            before, after = _jump_within(f, actual, min(near, far), max(near, far))
            if math.isnan(before):
                break
            found = (before, after) if gap > 0 else (after, before)
            far = found[0]
            if abs(far - near) <= 8 * EPSILON * abs(far):
                break
        if not math.isnan(found[0]):
            break
        near, gap = far, 2 * gap if far == end else gap
    return found


@compiled
def _jump_within(f: Integrand, actual: float, start: float, end: float) -> tuple[float, float]:
    """Both sides of a jump, or NaN.

    It follows the quarter whose change stands out, for as long as that does not shrink away.
    """
    at_start = f.loss.loss_at(actual, start, f.parameters)
    at_end = f.loss.loss_at(actual, end, f.parameters)
    previous, fading = 0.0, 0
    for _ in range(60):
        quarter = 0.25 * (end - start)
        x = (start, start + quarter, start + 2 * quarter, end - quarter, end)
        if not start < x[2] < end:
            break
        y = (
            at_start,
            f.loss.loss_at(actual, x[1], f.parameters),
            f.loss.loss_at(actual, x[2], f.parameters),
            f.loss.loss_at(actual, x[3], f.parameters),
            at_end,
        )
        rises = (y[1] - y[0], y[2] - y[1], y[3] - y[2], y[4] - y[3])
        usual = 0.5 * (
            max(min(rises[0], rises[1]), min(rises[2], rises[3]))
            + min(max(rises[0], rises[1]), max(rises[2], rises[3]))
        )
        pick, oddest = 0, 0.0
        for i in range(4):
            if abs(rises[i] - usual) > oddest:
                pick, oddest = i, abs(rises[i] - usual)
        fading = fading + 1 if oddest < 0.4 * previous else 0
        if fading == 2 or not oddest > 1e-11 * max(abs(at_start), abs(at_end)):
            return math.nan, math.nan
        previous = oddest
        start, end, at_start, at_end = x[pick], x[pick + 1], y[pick], y[pick + 1]
    # A division in the loss can move a jump off its round number by the last digit.
    plain = np.rint(start * 1024) / 1024
    if abs(plain - start) <= 4 * EPSILON * abs(start):
        there = f.loss.loss_at(actual, plain, f.parameters)
        if there == at_start or abs(there - at_start) < 1e-6 * abs(at_end - at_start):
            return min(plain, start), end
        if there == at_end or abs(there - at_end) < 1e-6 * abs(at_end - at_start):
            return start, max(plain, end)
    return start, end
