"""The expected value of any compiled loss: sums over atoms, and adaptive quadrature."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.callbacks import RAISED
from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.forecast.densities import WEIGHTS, WORK, trace, value_along
from polars_utility.forecast.pieces import (
    ATOMS,
    CUT_HIGH,
    CUT_LOW,
    FIRST,
    KIND,
    LOWER,
    PANELS,
    PROBE_WEIGHTS,
    PROBES,
    STOP,
    UPPER,
    WEIGHT,
    atoms_of,
)

# `COARSE` finds valleys and `FINE` places them. `JAGGED` is for an integrand with too many kinks
# to resolve, and accepts what its panels give.
COARSE, FINE, JAGGED = range(3)
TOLERANCES = (1e-3, 1e-9, 1e-7)
_POINTS = (11, 21, 21)
_MOST_PANELS = (600, 600, 200)
# A tail is dropped where the integrand is below this share of the integral.
_NEGLIGIBLE = (1e-3, 1e-12, 1e-10)
# Each tail is probed at these distances. The integrand of an exponential loss is a bell as wide as
# the density, wherever it lies, so it is at least a seventh of its height at one of them.
_DISTANCES = np.array([*range(0, 37, 4), 37.0])
MIDDLE = len(_DISTANCES) - 1
# A loss that stops being finite after passing this has overflowed, and is not truly infinite.
_OVERFLOWING = 1e100
# An ordinary loss that starts only at the last probe leaves less than this, and that is no failure.
_VANISHING = 1e-280


def _lobatto(points: int) -> Array:
    """Nodes on [0, 1], their weights, and three rules that give zero for low-degree polynomials.

    Nodes at the ends mean that no jump can hide beyond the last one. They sit just inside, so that
    a jump exactly at an end is seen from the right side.
    """
    from numpy.polynomial.legendre import Legendre

    top = Legendre.basis(points - 1)
    nodes = np.concatenate([[-1], top.deriv().roots().real, [1]])
    nodes[1:-1] -= top.deriv()(nodes[1:-1]) / top.deriv(2)(nodes[1:-1])
    weights = 1 / (points * (points - 1) * top(nodes) ** 2)
    nulls = [weights * Legendre.basis(points - i)(nodes) for i in (1, 2, 3)]
    rule = np.column_stack([np.clip((nodes + 1) / 2, 1e-11, 1 - 1e-11), weights, *nulls])
    return np.pad(rule, [(0, max(_POINTS) - points), (0, 0)])


_RULES = np.stack([_lobatto(points) for points in _POINTS[:2]])
_START, _END, _VALUE, _SIZE, _MASS, _ERROR, _MASS_ERROR, _FIELDS = range(8)
# Panels with whole ends recur for every prediction, so their nodes are kept. Each has a slot by its
# middle and its rule, whose key is its start.
_SLOTS = 4 * 80
# A mark is a line on which the loss does something narrow. It is four numbers: a factor of the
# outcome, a factor of the prediction, the total of the two terms, and a period of that total or 0.
MOST_MARKS = 256
# The scratch holds the work array of `trace`, a flag, where the marks and the kinks end, the marks,
# the kinks, the slots and then the panels.
FAILED, MARKS_END, _KINKS_END, MARKS = range(WORK, WORK + 4)
_KINKS = MARKS + 4 * MOST_MARKS
_KEYS = _KINKS + 3 + MOST_MARKS
_KEPT = _KEYS + _SLOTS
_PANELS = _KEPT + _SLOTS * WORK


def scratch_size(longest: int) -> int:
    return _PANELS + _FIELDS * (max(_MOST_PANELS) + longest)


class Integrand(NamedTuple):
    """One row's loss and forecast. `slope` times the prediction is added to the loss."""

    loss: Any
    parameters: Array
    slope: float
    pieces: Array
    pool: Array
    # How coarsely floating point resolves the outcome, relative to its spread.
    grain: float
    scratch: Array


class Estimate(NamedTuple):
    """If a tail has not settled, `value` leaves out the part that could not be reached."""

    value: float
    # The size to which errors are relative. A constant in the loss hardly counts.
    magnitude: float
    settled: bool
    # Values that differ by no more than this are equal.
    noise: float
    # How uneven the result is from one prediction to the next, after closing in on a jump.
    jitter: float


@compiled
def prepare(pieces: Array, pool: Array, scratch: Array) -> float:
    """Fill in the probes of each density, and return the grain."""
    grain, scratch[FAILED], scratch[MARKS_END] = 0.0, 0.0, MARKS
    for i in range(_KEYS, _KEPT):
        scratch[i] = math.nan
    for k in range(len(pieces)):
        piece = pieces[k]
        if piece[WEIGHT] and piece[KIND] != ATOMS:
            for j in range(len(_DISTANCES)):
                scratch[MIDDLE - j] = -_DISTANCES[j]
                scratch[MIDDLE + j] = piece[PANELS] + _DISTANCES[j]
            count = 2 * len(_DISTANCES) - 1
            scratch[MIDDLE] = 0.5 * piece[PANELS]
            scratch[count], scratch[count + 1] = -1.0, piece[PANELS] + 1
            trace(piece, pool, scratch, count + 2, 0.0)
            for j in range(count):
                piece[PROBES + j], piece[PROBE_WEIGHTS + j] = scratch[j], scratch[WEIGHTS + j]
            spread = 0.5 * (scratch[count + 1] - scratch[count])
            if scratch[count] > piece[LOWER] and scratch[count + 1] < piece[UPPER]:
                grain = max(grain, min(EPSILON * abs(scratch[MIDDLE]) / spread, 1.0))
    return grain


@compiled
def expectation(f: Integrand, prediction: float, rule: int) -> Estimate:
    """The expected loss. A prediction for which the loss is undefined is as bad as can be."""
    value = f.slope * prediction
    offsets, magnitude, jitter, settled = abs(value), 0.0, 0.0, True
    raised = f.parameters[RAISED]
    for k in range(len(f.pieces)):
        piece = f.pieces[k]
        weight = piece[WEIGHT]
        if weight:
            if piece[KIND] == ATOMS:
                mean, size, ended = _sum(f, piece, prediction)
                offset = uneven = 0.0
            else:
                # Integrating the difference from this keeps a constant from hiding any detail.
                offset = f.loss.loss_at(piece[PROBES + MIDDLE], prediction, f.parameters)
                offset = offset if abs(offset) < math.inf else 0.0
                mean, size, ended, uneven = _integrate(f, piece, prediction, offset, rule)
            value += weight * (offset + mean)
            offsets += weight * abs(offset)
            magnitude += weight * size
            jitter += weight * uneven
            settled &= ended
    if not settled and f.parameters[RAISED] != raised:
        f.scratch[FAILED] = 1.0
    if not (abs(value) < math.inf and magnitude < math.inf):
        return Estimate(value if value == -math.inf else math.inf, 0.0, False, 0.0, 0.0)
    noise = (64 * EPSILON + 0.5 * f.grain) * magnitude + 8 * EPSILON * offsets
    return Estimate(value, magnitude, settled, noise, jitter)


@compiled
def forbids(f: Integrand, prediction: float) -> bool:
    """Whether the loss is infinite whatever the outcome, even one that equals the prediction.

    A loss that is infinite only for some outcomes may have overflowed on the way to a finite value.
    """
    always = f.loss.loss_at(prediction, prediction, f.parameters) == math.inf
    for k in range(len(f.pieces)):
        piece = f.pieces[k]
        if piece[WEIGHT] and piece[KIND] == ATOMS:
            atoms = f.pool[atoms_of(piece)]
            for i in range(int(piece[FIRST]), int(piece[STOP])):
                always &= f.loss.loss_at(atoms[2 * i], prediction, f.parameters) == math.inf
        elif piece[WEIGHT]:
            for i in range(PROBES + MIDDLE - 1, PROBES + MIDDLE + 2):
                always &= f.loss.loss_at(piece[i], prediction, f.parameters) == math.inf
    return bool(always)


@inlined
def _integrate(
    f: Integrand, piece: Array, prediction: float, offset: float, rule: int
) -> tuple[float, float, bool, float]:
    """The bulk first, then each tail as far as it matters, then halves of the worst panel."""
    work, panels, inner = f.scratch, f.scratch[_PANELS:], int(piece[PANELS])
    kinks = 3 + (int(work[MARKS_END]) - MARKS) // 4
    work[_KINKS_END] = _KINKS + kinks
    for i in range(kinks):
        # Most losses have a kink at the prediction, and a clipped density has one at each bound.
        x = prediction if i == 0 else piece[LOWER] if i == 1 else piece[UPPER]
        if i > 2:
            at = MARKS + 4 * (i - 3)
            x = (work[at + 2] - work[at + 1] * prediction) / work[at]
        work[_KINKS + i] = trace(piece, f.pool, work, 0, x) if abs(x) < math.inf else math.nan
    count = done = unrefined = 0
    for i in range(-1, inner + 1):
        count = _add_panel(work, -4.0 if i < 0 else i, i + (4.0 if i == inner else 1.0), count)
    nodes, points, ended = _RULES[min(rule, FINE)], _POINTS[rule], True
    while True:
        for slot in range(done, count):
            panel = panels[_FIELDS * slot :]
            start, width = panel[_START], panel[_END] - panel[_START]
            traced = work[_trace_panel(f, piece, start, panel[_END], rule) :]
            value = size = mass = mass_error = first = second = third = 0.0
            for i in range(points):
                weight = traced[WEIGHTS + i]
                loss = f.loss.loss_at(traced[i], prediction, f.parameters)
                work[i] = weight * (loss - offset) if weight else 0.0
            for i in range(points):
                height, weight = work[i], traced[WEIGHTS + i]
                value += nodes[i, 1] * height
                size += nodes[i, 1] * abs(height)
                mass += nodes[i, 1] * weight
                first += nodes[i, 2] * height
                second += nodes[i, 3] * height
                third += nodes[i, 4] * height
                mass_error += nodes[i, 3] * weight
            panel[_VALUE], panel[_SIZE], panel[_MASS] = width * value, width * size, width * mass
            panel[_ERROR] = width * (abs(first) + abs(second) + abs(third))
            panel[_MASS_ERROR] = width * abs(mass_error)
        done = count
        value = size = mass = 0.0
        for slot in range(count):
            value += panels[_FIELDS * slot + _VALUE]
            size += panels[_FIELDS * slot + _SIZE]
            mass += panels[_FIELDS * slot + _MASS]
        if not size < math.inf:
            return value, size, False, 0.0
        # No tolerance may ask for more digits than subtracting the offset has left.
        size += 1e-5 * abs(offset) * mass
        if not unrefined:
            for side in range(-1, 2, 2):
                reach, closed = _reach(f, piece, prediction, offset, side, size, rule)
                if reach == math.inf:
                    return math.inf, math.inf, False, 0.0
                ended &= closed
                near = 4.0
                while near < reach:
                    far = min(near + 4, reach)
                    ends = (-far, -near) if side < 0 else (inner + near, inner + far)
                    count, near = _add_panel(work, ends[0], ends[1], count), far
            unrefined = count
            continue
        error = worst_error = 0.0
        worst = 0
        for slot in range(count):
            # The density is known only up to a factor, so its own integral must be right too.
            at = _FIELDS * slot
            own = panels[at + _ERROR] + panels[at + _MASS_ERROR] / mass * size
            error += own
            if own > worst_error:
                worst, worst_error = at, own
        precise = error <= (TOLERANCES[rule] + 2 * f.grain) * size + 1e-305
        if precise or not ended or count >= inner + _MOST_PANELS[rule] - 4:
            jitter = error / mass * (count > unrefined + 8)
            return value / mass, size / mass, ended and (precise or rule == JAGGED), jitter
        start, end = panels[worst + _START], panels[worst + _END]
        done = count = count - 1
        for i in range(_FIELDS):
            panels[worst + i] = panels[_FIELDS * count + i]
        count = _add_panel(work, start, 0.5 * (start + end), count)
        count = _add_panel(work, 0.5 * (start + end), end, count)


@inlined
def _trace_panel(f: Integrand, piece: Array, start: float, end: float, rule: int) -> int:
    """Where in the scratch `trace` has left the values and weights at a panel's nodes."""
    at, kind = 0, min(rule, FINE)
    slot = 2 * int(start + end) + _SLOTS // 2 + kind
    if len(f.pieces) == 1 and start == int(start) and end == int(end) and 0 <= slot < _SLOTS:
        at = _KEPT + slot * WORK
        if f.scratch[_KEYS + slot] == start:
            return at
        f.scratch[_KEYS + slot] = start
    work = f.scratch[at:]
    for i in range(_POINTS[rule]):
        work[i] = start + (end - start) * _RULES[kind, i, 0]
    trace(piece, f.pool, work, _POINTS[rule], 0.0)
    return at


@compiled
def _add_panel(scratch: Array, start: float, end: float, count: int) -> int:
    """Add the stretch, split at the kinks within it. Returns the number of panels."""
    while True:
        stop = end
        for i in range(_KINKS, int(scratch[_KINKS_END])):
            stop = scratch[i] if start < scratch[i] < stop else stop
        at = _PANELS + _FIELDS * count
        scratch[at + _START], scratch[at + _END] = start, stop
        start, count = stop, count + 1
        if stop == end:
            return count


@inlined
def _reach(
    f: Integrand, piece: Array, prediction: float, offset: float, side: int, size: float, rule: int
) -> tuple[float, bool]:
    """How far out a tail must be integrated, and whether it has died away by then.

    The distance is infinite if the loss forbids some outcome in the tail by being infinite there.
    """
    reach, previous = 4.0 if rule == COARSE else 8.0, math.inf
    matters, rising, whole = False, False, math.inf
    for j in range(1, len(_DISTANCES)):
        actual, weight = piece[PROBES + MIDDLE + side * j], piece[PROBE_WEIGHTS + MIDDLE + side * j]
        near = _DISTANCES[j - 1]
        if not (0 < weight < math.inf and abs(actual) < math.inf):
            return max(min(reach, near), 4.0), not matters
        loss = f.loss.loss_at(actual, prediction, f.parameters)
        if not abs(loss) < math.inf:
            if actual == 0 and j > 2:
                # This is a pole at 0, or a positive outcome that has underflowed.
                return min(reach, near), not matters
            # Find where the loss stops being finite. What lies before that must have died away.
            far, height, last = _DISTANCES[j], previous, 0.0
            for _ in range(12):
                middle = 0.5 * (near + far)
                t = -middle if side < 0 else piece[PANELS] + middle
                actual = value_along(piece, f.pool, f.scratch, t)
                there = f.loss.loss_at(actual, prediction, f.parameters)
                if abs(there) < math.inf:
                    near, last, height = middle, there, f.scratch[WEIGHTS] * abs(there - offset)
                else:
                    far = middle
            if loss == math.inf and abs(last) < _OVERFLOWING and actual != 0:
                return math.inf, False
            if height > _NEGLIGIBLE[rule] * size:
                # Just short of an overflow, what is left may still be within the tolerance.
                small = height < TOLERANCES[rule] * size and height < previous
                return near, small and abs(last) > _OVERFLOWING
            overflowed = abs(last) > _OVERFLOWING and height <= previous
            return min(reach, near), overflowed or (math.isnan(loss) and abs(last) < _OVERFLOWING)
        height = weight * abs(loss - offset)
        size, previous = max(size, height), height
        rising, whole = weight * abs(loss) > whole > 0, weight * abs(loss)
        matters = height > _NEGLIGIBLE[rule] * size
        reach = _DISTANCES[min(j + 1, MIDDLE)] if matters else reach
    beyond = -f.scratch[_KINKS] if side < 0 else f.scratch[_KINKS] - piece[PANELS]
    if _DISTANCES[-3] < beyond < math.inf and piece[LOWER] < prediction < piece[UPPER]:
        behind = min(max(prediction + side * 1e-9 * abs(prediction), piece[LOWER]), piece[UPPER])
        if f.loss.loss_at(behind, prediction, f.parameters) == math.inf:
            return math.inf, False
        rising = _soars(f, piece[PROBES + MIDDLE], prediction, size)
    return reach, not (rising or previous > TOLERANCES[rule] * size + _VANISHING)


@compiled
def _soars(f: Integrand, inside: float, prediction: float, size: float) -> bool:
    """Whether the loss could outgrow the tail behind a prediction near or past the last probe."""
    loss = f.loss.loss_at(2 * prediction - inside, prediction, f.parameters)
    return bool(abs(loss) / _OVERFLOWING > size > 0 or loss == math.inf)


@inlined
def _sum(f: Integrand, piece: Array, prediction: float) -> tuple[float, float, bool]:
    atoms, first, stop = f.pool[atoms_of(piece)], int(piece[FIRST]), int(piece[STOP])
    value = size = mass = 0.0
    for i in range(2 * first, 2 * stop, 2):
        term = atoms[i + 1] * f.loss.loss_at(atoms[i], prediction, f.parameters)
        value, size, mass = value + term, size + abs(term), mass + atoms[i + 1]
    ended = size < math.inf
    for side in range(-1, 2 if ended else -1, 2):
        edge, length = (first, first) if side < 0 else (stop - 1, len(atoms) // 2 - stop)
        # Probing from the far end inward finds a hump wherever it lies.
        stride = length // 12 + 1
        reach, outermost, rising = min(stride, length), math.nan, False
        for k in range(length, 0, -stride):
            i = 2 * (edge + side * k)
            term = abs(atoms[i + 1] * f.loss.loss_at(atoms[i], prediction, f.parameters))
            rising |= k == length - stride and outermost > term > 0
            outermost = term if k == length else outermost
            if not term <= 1e-17 * size and (term < math.inf or atoms[i] != 0):
                reach = min(k + stride, length)
                break
        whole = not piece[CUT_LOW if side < 0 else CUT_HIGH]
        # A list that ends on one value twice is clipped there, so it leaves nothing out.
        end = 2 * (edge + side * length)
        whole |= len(atoms) > 2 and atoms[end] == atoms[end - 2 * side]
        last = height = before = 0.0
        for k in range(1, reach + 1):
            i = 2 * (edge + side * k)
            loss = f.loss.loss_at(atoms[i], prediction, f.parameters)
            if not abs(loss) < math.inf:
                if loss == math.inf and max(abs(last), size) < _OVERFLOWING and atoms[i] != 0:
                    return math.inf, math.inf, False
                whole = False
                ended &= math.isnan(loss) or abs(last) > _OVERFLOWING or atoms[i] == 0
                break
            term = atoms[i + 1] * loss
            rising = abs(term) > height > 0 if reach == length else rising
            value, size, last = value + term, size + abs(term), loss
            before, height = height, abs(term)
        if not whole and side * (prediction - atoms[end]) >= 0:
            rising |= _soars(f, atoms[2 * edge], prediction, size)
        # Terms that fall ever faster leave less than a geometric series would.
        slight = height / size * height < 2 * TOLERANCES[FINE] * (before - height)
        ended &= whole or not (rising or (reach > stride and height > 1e-12 * size and not slight))
    return value / mass, size / mass, ended
