"""The exact optimum of the linear program, in which a row may be split between actions.

HiGHS sees only the moves that nearly tie at the rough prices. If at its prices some other row would
rather move, that move joins the core, until none would: the prices then prove the optimum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.general.core import Core
from polars_utility.decisions.allocation.general.prices import rough_prices
from polars_utility.decisions.allocation.general.program import (
    Conflict,
    Program,
    bounds_pressed,
    chosen,
    net_values,
    read_usage,
    room_left,
    usage_scratch,
)
from polars_utility.decisions.allocation.heap import Heap, sink

# With no more moves than this, HiGHS is quicker on all of them than the search for rough prices.
SMALL = 600


class Relaxed(NamedTuple):
    prices: Array
    # The action that each row has most of, and the moves that were open, or that undo those.
    codes: Array
    moves: Array
    # Actions x rows: how far each net value falls short of the row's best.
    losses: Array
    # How many constraints are at a bound.
    binding: int


def relax(program: Program) -> Relaxed:
    """Raises `Conflict` if the limits cannot hold even with rows split."""
    actions, rows = program.values.shape
    prices, codes = np.zeros(len(program.lower)), np.zeros(rows, np.uint32)
    if (actions - 1) * rows <= SMALL:
        codes[:] = program.values.argmax(axis=0)
        rough, moves = program.values, np.flatnonzero(-math.inf < program.values.T)
    else:
        prices, codes = rough_prices(program)
        rough = net_values(program, prices)
        moves = nearest_moves(program, prices, codes, rough)
    while True:
        core = Core(program, codes, moves, prices)
        solution = core.solve_relaxed()
        if solution is None:
            wanted = _moves_towards_limits(program, codes, moves, core.pressure())
        else:
            made, prices = solution
            rounded, net = core.rounded(made), net_values(program, prices)
            best = net.max(axis=0)
            eager = np.flatnonzero(best - chosen(net, rounded) > 1e-6 * core.unit)
            wanted = np.setdiff1d(eager * actions + net[:, eager].argmax(axis=0), moves)
            wanted = wanted[wanted % actions != codes[wanted // actions]]
            if not len(wanted):
                break
        row, action = np.divmod(wanted, actions)
        nearest = np.argsort(rough[codes[row], row] - rough[action, row], kind="stable")
        moves = np.union1d(moves, wanted[nearest[: len(moves) + SMALL]])
    change = core.balance[:, : len(made)] @ made
    margins = np.minimum(change - core.lower[len(made) :], core.upper[len(made) :] - change)
    moves = np.union1d(moves, core.rows * actions + codes[core.rows])
    return Relaxed(
        prices, rounded, moves, np.subtract(best, net, out=net), int((margins < 1e-6).sum())
    )


def _moves_towards_limits(program: Program, codes: Array, moves: Array, pressure: Array) -> Array:
    """Further moves that lessen the excess. Raises if even all of them would not remove it."""
    allowed = np.where(program.values > -math.inf, 0, program.values)
    relief = net_values(program._replace(values=allowed), pressure)
    best, bounds = relief.max(axis=0), pressure * bounds_pressed(program, pressure)
    wanted = np.setdiff1d(np.flatnonzero((relief > chosen(relief, codes) + 1e-9).T), moves)
    doubt = 1e-9 * (np.abs(best).sum() + np.abs(bounds).sum())
    if best.sum() + bounds.sum() < -doubt or not len(wanted):
        raise Conflict(np.abs(pressure) * program.scales)
    return wanted


def nearest_moves(program: Program, prices: Array, codes: Array, net: Array) -> Array:
    """For each constraint near a bound, the cheapest moves that raise or lower its total."""
    room = room_left(program, codes)
    margins = np.stack([room.up, -room.down], axis=1) / program.scales[:, None]
    # How many rows' worth each total must rise, and fall, to reach the bound that counts for it.
    needs = np.maximum(-margins[:, ::-1], np.where(np.c_[prices > 0, prices < 0], margins, 0))
    groups = np.ones(len(prices))
    for column in program.constraints.T:
        groups[column] = column.max() - column.min() + 1
    near = (prices != 0) | (margins.min(axis=1) < 2 + 20 / groups)
    spare = 2 + (40 + 2 * math.sqrt(len(prices))) / groups
    sizes = (near[:, None] * (spare[:, None] + np.clip(2 * needs, 0, 5000))).astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(sizes)])
    keys, moves = np.full(starts[-1], -math.inf), np.full(starts[-1], -1)
    worst = np.where(sizes.ravel() > 0, math.inf, -math.inf)
    _keep_nearest(tuple(program), codes, net, starts, worst, keys, moves, usage_scratch(program))
    return np.unique(moves[moves >= 0])


@kernel
def _keep_nearest(
    fields: tuple[Any, ...], codes: Array, net: Array, starts: Array, worst: Array, keys: Array,
    moves: Array, usage: Array,
) -> None:  # fmt: skip
    """Each constraint and direction has a heap of moves, by their loss for each unit of change."""
    program = Program(*fields)
    actions, limits = usage.shape
    for row in range(len(codes)):
        read_usage(program, row, usage)
        current = codes[row]
        for action in range(actions):
            loss = max(net[current, row] - net[action, row], 0.0)
            for limit in range(limits):
                change = usage[action, limit] - usage[current, limit]
                side = 2 * program.constraints[program.cells[row], limit] + (change < 0)
                if loss < worst[side] * abs(change):
                    start, move = starts[side], row * actions + action
                    heap = Heap(keys[start:], moves[start:], moves[:0], -1)
                    sink(heap, starts[side + 1] - start, 0, -loss / abs(change), move)
                    worst[side] = -keys[start]
