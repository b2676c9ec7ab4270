"""Moving single rows, and pairs of rows, to meet the limits and then to use them up."""

from typing import Any

import numpy as np

from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.general.program import (
    Program,
    Room,
    read_usage,
    room_left,
    usage_scratch,
)
from polars_utility.decisions.allocation.sums import add

_MOST_SWEEPS = 100
_MOST_PARTNERS = 256


def repaired(program: Program, codes: Array, moves: Array) -> Array:
    """Try `moves` in order, again and again, to meet every limit. That may not succeed."""
    codes, room = codes.copy(), room_left(program, codes)
    if not room.excess().any():
        return codes
    bounds = _bounds(room)
    weights, usage = 1 / program.scales, usage_scratch(program)
    for _ in range(_MOST_SWEEPS):
        moved = _repair(tuple(program), codes, moves, bounds, weights, usage)
        broken = (bounds[0] > 0) | (bounds[1] < 0)
        if not broken.any():
            break
        if not moved:
            # No single move helps, so one may now break another limit, for the next to mend.
            weights[broken] *= 3
    return codes


def improved(program: Program, codes: Array, moves: Array) -> Array:
    """Use what is left of the limits: with pairs of `moves`, and with any single move."""
    better, room, usage = codes.copy(), room_left(program, codes), usage_scratch(program)
    bounds = _bounds(room)
    # For each constraint, the moves of its rows in their order.
    touched = program.constraints[program.cells[moves // len(usage)]]
    partners = moves[np.argsort(touched, axis=None, kind="stable") // touched.shape[1]]
    starts = np.r_[0, np.cumsum(np.bincount(touched.ravel(), minlength=len(room.up)))]
    state = tuple(program), better, bounds
    for _ in range(_MOST_SWEEPS):
        if not _exchange(*state, moves, partners, starts, usage, usage.copy()):
            break
    for _ in range(_MOST_SWEEPS):
        if not _fill(*state, usage):
            break
    return codes if room_left(program, better).excess().any() else better


def _bounds(room: Room) -> Array:
    """The room down and up, and then what rounding has taken from each, so that moves undo."""
    sides = np.clip([room.down - room.rounding / 2, room.up + room.rounding / 2], -1e300, 1e300)
    return np.concatenate([sides, np.zeros_like(sides)])


@inlined
def _make(
    program: Program, row: int, action: int, codes: Array, bounds: Array, usage: Array
) -> None:
    for limit in range(usage.shape[1]):
        j = program.constraints[program.cells[row], limit]
        for side in range(2):
            total, lost = add(bounds[side, j], bounds[2 + side, j], usage[codes[row], limit])
            total, lost = add(total, lost, -usage[action, limit])
            bounds[side, j], bounds[2 + side, j] = add(total, 0.0, lost)
    codes[row] = action


@kernel
def _repair(
    fields: tuple[Any, ...], codes: Array, moves: Array, bounds: Array, weights: Array, usage: Array
) -> int:
    """Make each move that lessens the weighted excess."""
    program, moved = Program(*fields), 0
    for move in moves:
        row, action = divmod(move, len(usage))
        read_usage(program, row, usage)
        before = after = 0.0
        for limit in range(usage.shape[1]):
            j = program.constraints[program.cells[row], limit]
            change = usage[action, limit] - usage[codes[row], limit]
            if change:
                before += weights[j] * max(bounds[0, j], -bounds[1, j], 0.0)
                after += weights[j] * max(bounds[0, j] - change, change - bounds[1, j], 0.0)
        if after < before * (1 - 1e-9):
            _make(program, row, action, codes, bounds, usage)
            moved += 1
    return moved


@kernel
def _exchange(
    fields: tuple[Any, ...], codes: Array, bounds: Array, moves: Array, partners: Array,
    starts: Array, usage: Array, other_usage: Array,
) -> int:  # fmt: skip
    """Make each move that gains, if it fits by itself or once a move that loses less makes room."""
    program, moved = Program(*fields), 0
    for move in moves:
        row, action = divmod(move, len(usage))
        gain, before = program.values[action, row] - program.values[codes[row], row], codes[row]
        if not gain > 0:
            continue
        read_usage(program, row, usage)
        _make(program, row, action, codes, bounds, usage)
        broken, tightest = 0, -1
        for j in program.constraints[program.cells[row]]:
            if bounds[0, j] > 0 or bounds[1, j] < 0:
                broken += 1
                if (
                    tightest < 0
                    or starts[j + 1] - starts[j] < starts[tightest + 1] - starts[tightest]
                ):
                    tightest = j
        if broken:
            best, least = -1, gain * (1 - 1e-9)
            for partner in partners[starts[tightest] : starts[tightest + 1]][:_MOST_PARTNERS]:
                other, its_action = divmod(partner, len(usage))
                loss = program.values[codes[other], other] - program.values[its_action, other]
                if loss < least and its_action != codes[other] and other != row:
                    read_usage(program, other, other_usage)
                    if _mends(program, other, its_action, codes, bounds, other_usage) == broken:
                        best, least = partner, loss
            if best < 0:
                _make(program, row, before, codes, bounds, usage)
                continue
            other, its_action = divmod(best, len(usage))
            read_usage(program, other, other_usage)
            _make(program, other, its_action, codes, bounds, other_usage)
        moved += 1
    return moved


@kernel
def _fill(fields: tuple[Any, ...], codes: Array, bounds: Array, usage: Array) -> int:
    """Make each move that fits and gains, or that ties and is to an action declared earlier."""
    program, moved = Program(*fields), 0
    for row in range(len(codes)):
        read_usage(program, row, usage)
        for action in range(len(usage)):
            offer, value = program.values[action, row], program.values[codes[row], row]
            wanted = (offer > value) | ((offer == value) & (action < codes[row]))
            if wanted and _mends(program, row, action, codes, bounds, usage) >= 0:
                _make(program, row, action, codes, bounds, usage)
                moved += 1
    return moved


@inlined
def _mends(
    program: Program, row: int, action: int, codes: Array, bounds: Array, usage: Array
) -> int:
    """How many broken constraints a move mends, or -1 if one of its row's would be broken after."""
    mended = 0
    for limit in range(usage.shape[1]):
        j = program.constraints[program.cells[row], limit]
        if not bounds[0, j] <= usage[action, limit] - usage[codes[row], limit] <= bounds[1, j]:
            return -1
        mended += (bounds[0, j] > 0) | (bounds[1, j] < 0)
    return mended
