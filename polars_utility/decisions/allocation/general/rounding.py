"""Whole actions that meet every limit, from the optimum of the linear program.

That optimum splits at most one row for each binding constraint. Those rows take the action that
they have most of, and the cheapest moves then repair what that breaks. Where this fails, or loses
more than is promised, HiGHS searches among more and more of the cheapest moves.
"""

import math
import time

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.general.core import Core
from polars_utility.decisions.allocation.general.moves import improved, repaired
from polars_utility.decisions.allocation.general.program import (
    Conflict,
    Program,
    chosen,
    room_left,
    typical_gap,
    worst_values,
)
from polars_utility.decisions.allocation.general.relaxation import SMALL, Relaxed, nearest_moves

# With no more moves than this, the exact optimum costs next to nothing.
TINY = 64
_MOST_MOVES = 4_000
# Counts of nodes and moves end a search at the same point on any machine.
# This limit only prevents a hang.
_MOST_SECONDS = 30


def whole_actions(program: Program, relaxed: Relaxed, exact: bool) -> Array:
    """The optimum if `exact`, and else within one row's gain of it for each binding constraint."""
    actions, rows = program.values.shape
    exact = exact or (actions - 1) * rows <= TINY
    allowance = 1e-9 * typical_gap(program) * (1 + relaxed.binding)
    if not exact:
        allowance -= relaxed.binding * worst_values(program).min()
    codes, moves = _by_moves(program, relaxed)
    gap, deadline = _gap(program, relaxed, codes), time.monotonic() + _MOST_SECONDS

    def search(tried: Array, most_nodes: int) -> bool:
        """Keep what HiGHS finds among these moves if it is better. Gives whether it tried all."""
        nonlocal codes, gap
        core = Core(program, relaxed.codes if codes is None else codes, tried, relaxed.prices)
        found, complete = core.solve_whole(most_nodes, deadline)
        if found is not None and _gap(program, relaxed, found) < gap:
            codes = improved(program, found, moves)
            gap = _gap(program, relaxed, codes)
        return complete

    if not exact and len(moves) <= SMALL and math.inf > gap > 0.01 * rows * typical_gap(program):
        # Among few rows, even one row's gain is a share of the total that is worth a short search.
        search(moves, most_nodes=1)
    size, proven = TINY + actions, False
    while gap > allowance and time.monotonic() < deadline:
        # A move that loses more than the gap cannot be part of anything better.
        losses, start = relaxed.losses.T.ravel(), relaxed.codes if codes is None else codes
        useful = np.flatnonzero(losses < gap)
        useful = useful[useful % actions != start[useful // actions]]
        tried = useful[np.argsort(losses[useful], kind="stable")[:size]]
        if size > 4 * TINY:
            # Most of the cheapest moves may lie in other groups than those that need one.
            tried = np.union1d(tried, moves[losses[moves] < gap])
        complete = search(tried, most_nodes=20_000 if exact else 500)
        if size >= len(useful) or (size > _MOST_MOVES and not (exact and complete)):
            proven = complete and size >= len(useful)
            break
        size *= 4
    if codes is None:
        raise Conflict(room_left(program, relaxed.codes).excess() / program.scales, proven)
    return codes


def _by_moves(program: Program, relaxed: Relaxed) -> tuple[Array | None, Array]:
    """Actions that meet every limit, if moving rows finds any; and the moves, cheapest first."""
    actions, codes, moves = len(program.values), relaxed.codes, relaxed.moves
    for _ in range(4):
        row, action = np.divmod(moves, actions)
        moves = moves[np.argsort(relaxed.losses[action, row], kind="stable")]
        codes = repaired(program, codes, moves)
        if not room_left(program, codes).excess().any():
            return improved(program, codes, moves), moves
        # Every action of these rows opens, so that a split row can always fall back on a free one.
        more = nearest_moves(program, relaxed.prices, codes, -relaxed.losses)
        row = np.unique(np.r_[moves, more] // actions)
        index, action = np.nonzero(-math.inf < program.values[:, row].T)
        moves = row[index] * actions + action
    return None, moves


def _gap(program: Program, relaxed: Relaxed, codes: Array | None) -> float:
    """How far the total lies below the linear-programming bound."""
    if codes is None:
        return math.inf
    room, prices = room_left(program, codes), relaxed.prices
    unused = np.where(prices > 0, room.up, np.where(prices < 0, room.down, 0))
    return float(chosen(relaxed.losses, codes).sum() + (prices * unused).sum())
