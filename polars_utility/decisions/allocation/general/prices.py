"""Rough prices for all constraints, by Newton's method on a smoothed dual.

At given prices each row takes its best net value. The sum of those, plus the prices times the
bounds, is the dual, and the right prices minimise it. It is piecewise linear, so a row whose best
actions lie within `width` of each other is shared among them (the sparsemax of its net values),
which makes it piecewise quadratic. The width shrinks until only a few rows are shared. Nothing here
has to be exact: poor prices only make more work for `relaxation`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.jit import compiled, kernel
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.decisions.allocation.general.program import (
    BLOCK,
    Conflict,
    Program,
    bounds_pressed,
    charge_block,
    read_usage,
    typical_gap,
    usage_scratch,
    worst_values,
)

_MOST_PASSES = 200
_SHRINK = 4
_GOLDEN = (5**0.5 - 1) / 2


class _Point(NamedTuple):
    prices: Array
    dual: float
    # By how much each total misses the bound that counts for it, and 1 or -1 for which that is.
    excess: Array
    sides: Array
    # Cells x limits x limits: how fast the totals fall as the prices rise.
    curvature: Array
    shared: float
    # An action for each row, drawn according to its shares.
    codes: Array


def rough_prices(program: Program) -> tuple[Array, Array]:
    """Prices, and an action for each row that is best at them and nearly meets the limits."""
    gap, floor = typical_gap(program), worst_values(program).sum()
    width, radius = gap / 2, gap / program.scales
    point = previous = _evaluate(program, np.zeros(len(radius)), width)
    for _ in range(_MOST_PASSES):
        # The dual bounds every feasible total from above.
        if point.dual < floor * (1 + 1e-6) - gap:
            raise Conflict(np.abs(point.prices) * program.scales)
        few = 50 + np.count_nonzero(point.sides)
        last = point.shared <= few or width < 1e-8 * gap
        error = np.abs(point.excess / program.scales).sum()
        if error <= (0.05 * few if last else 0.1 * point.shared):
            if last:
                break
            prices = point.prices
            if point.shared > 0.6 * previous.shared and previous.prices.any():
                # Rows that tie exactly stay shared, and then the prices are linear in the width.
                ahead = prices + (prices - previous.prices) / _SHRINK
                prices = np.where(ahead * prices > 0, ahead, 0)
            width /= _SHRINK
            radius = np.maximum(radius / _SHRINK, width / program.scales)
            previous, point = point, _evaluate(program, prices, width)
            continue
        step = _newton_step(program, point, radius)
        trial = _evaluate(program, point.prices + step, width)
        if trial.dual <= point.dual + 1e-14 * abs(point.dual):
            overshot = trial.excess * point.excess < -0.25 * point.excess**2
            short = trial.excess * point.excess > 0.25 * point.excess**2
            radius = np.where(short, np.maximum(radius, 4 * np.abs(step)), radius)
            radius = np.where(overshot, np.minimum(radius, np.abs(step)) / 2, radius)
            radius = np.maximum(radius, 0.1 * width / program.scales)
            point = trial
        else:
            overshot = trial.excess * point.excess < 0
            radius = np.where(overshot & (step != 0), np.minimum(radius, np.abs(step)), radius) / 3
            if (radius * program.scales).max() < 1e-6 * width:
                break
    return point.prices, point.codes


def _newton_step(program: Program, point: _Point, radius: Array) -> Array:
    """Damped so that a price with no shared rows moves by `radius`. No price changes its sign."""
    from scipy.sparse.linalg import LinearOperator, cg

    size, constraints = len(radius), program.constraints

    def by_constraint(by_cell: Array) -> Array:
        return np.bincount(constraints.ravel(), by_cell.ravel(), size)

    diagonal = by_constraint(np.einsum("cll->cl", point.curvature))
    damping = (np.abs(point.excess) + 1e-3 * program.scales) / radius + 1e-9 * diagonal

    def times(step: Array) -> Array:
        bent = np.einsum("clk,ck->cl", point.curvature, step[constraints])
        return np.asarray(by_constraint(bent) + damping * step)

    def scaled_times(step: Array) -> Array:
        return np.asarray(weights * times(weights * step))

    # Scaled by its diagonal, the system has few distinct eigenvalues however many groups it has.
    system = LinearOperator((size, size), scaled_times, dtype=np.float64)
    free, fixed = point.sides != 0, np.zeros(size)
    for _ in range(4):
        weights = free / np.sqrt(diagonal + damping)
        scaled, _ = cg(system, weights * (point.excess - times(fixed)), rtol=1e-4, maxiter=50)
        step = fixed + weights * scaled
        crossed = (point.prices + step) * point.sides < 0
        if not crossed.any():
            break
        free, fixed = free & ~crossed, np.where(crossed, -point.prices, fixed)
    return np.where(crossed, -point.prices, step)


def _evaluate(program: Program, prices: Array, width: float) -> _Point:
    (actions, rows), (cells, limits) = program.values.shape, program.constraints.shape
    # The parts do not depend on the number of threads, so neither do the sums.
    parts = 2 ** int(math.log2(min(max(rows // max(20_000, 20 * cells * limits), 1), 16)))
    used, curvature = np.zeros((parts, limits, cells)), np.zeros((parts, cells, limits, limits))
    sums, codes = np.zeros((parts, 2)), np.empty(rows, np.uint32)
    charges = prices[program.constraints].T.copy()

    def work(first: int, last: int) -> int:
        scratch = np.empty((actions + 3, BLOCK)), usage_scratch(program), np.empty(limits)
        for part in range(first, last):
            start, stop = rows * part // parts, rows * (part + 1) // parts
            results = codes, used[part], curvature[part]
            sums[part] = _decide(tuple(program), charges, width, start, stop, *results, *scratch)
        return 0

    share(work, parts, rows / parts * 2 * (actions + len(program.terms)))
    totals = np.bincount(program.constraints.T.ravel(), used.sum(axis=0).ravel(), len(prices))
    outside = (totals > program.upper).astype(float) - (totals < program.lower)
    sides = np.where(prices != 0, np.sign(prices), outside)
    excess = np.where(sides != 0, totals - bounds_pressed(program, sides), 0)
    value, shared = sums.sum(axis=0)
    dual = value + (prices * bounds_pressed(program, prices)).sum()
    return _Point(prices, dual, excess, sides, curvature.sum(axis=0) / width, shared, codes)


@kernel
def _decide(
    fields: tuple[Any, ...], charges: Array, width: float, start: int, stop: int, codes: Array,
    used: Array, curvature: Array, block: Array, usage: Array, mean: Array,
) -> tuple[float, int]:  # fmt: skip
    """Add up what rows use, by limit and cell. Gives their net value and how many are shared."""
    program = Program(*fields)
    actions, value, shared = len(program.values), 0.0, 0
    best, second = block[actions + 1], block[actions + 2]
    for first in range(start, stop, BLOCK):
        count, picks, cells = min(BLOCK, stop - first), codes[first:], program.cells[first:]
        charge_block(program, charges, first, count, block)
        for i in range(count):
            best[i], second[i], picks[i] = block[0, i], -math.inf, 0
        for action in range(1, actions):
            net = block[action]
            for i in range(count):
                ahead = net[i] > best[i]
                lesser = best[i] if ahead else net[i]
                second[i] = lesser if lesser > second[i] else second[i]
                best[i], picks[i] = net[i] if ahead else best[i], action if ahead else picks[i]
        for term in range(len(program.terms)):
            by_cell, action = used[program.terms[term, 0]], program.terms[term, 1]
            amounts = program.amounts[term][first:]
            for i in range(count):
                by_cell[cells[i]] += amounts[i] * (picks[i] == action)
        subtotal = 0.0
        for i in range(count):
            subtotal += best[i]
            if best[i] - second[i] < width:
                read_usage(program, first + i, usage)
                bonus, picks[i] = _share_row(
                    block, i, width, picks[i], (first + i) * _GOLDEN % 1.0, cells[i], usage, used,
                    curvature, mean,
                )  # fmt: skip
                subtotal, shared = subtotal + bonus, shared + 1
        value += subtotal
    return value, shared


@compiled
def _share_row(
    block: Array, i: int, width: float, pick: int, draw: float, cell: int, usage: Array,
    used: Array, curvature: Array, mean: Array,
) -> tuple[float, int]:  # fmt: skip
    """Spread a row that was counted under `pick` over its best actions.

    Gives what that adds to the smoothed value, and the action on which `draw` falls.
    """
    actions, limits = usage.shape
    best, level, members = block[pick, i], -width, 0
    # The shares are the net values above a level, which rises until they add up to one.
    for _ in range(actions):
        total, count = 0.0, 0
        for action in range(actions):
            inside = block[action, i] - best > level
            total, count = total + (block[action, i] - best if inside else 0.0), count + inside
        if count == members:
            break
        level, members = (total - width) / count, count
    for limit in range(limits):
        mean[limit] = 0.0
    bonus, drawn = width / 2, np.int64(pick)
    for action in range(actions):
        part = (block[action, i] - best - level) / width
        if part > 0:
            bonus += part * (block[action, i] - best - width * part / 2)
            drawn, draw = np.int64(action) if draw >= 0 else drawn, draw - part
            for limit in range(limits if action != pick else 0):
                change = usage[action, limit] - usage[pick, limit]
                used[limit, cell] += part * change
                mean[limit] += change / members
                for other in range(limits if change else 0):
                    curvature[cell, limit, other] += change * (
                        usage[action, other] - usage[pick, other]
                    )
    for limit in range(limits):
        for other in range(limits if mean[limit] else 0):
            curvature[cell, limit, other] -= members * mean[limit] * mean[other]
    return bonus, int(drawn)
