"""One allocation as a linear program in plain arrays, and the passes over all of its rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.batch import output
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.decisions.allocation.sums import ROUNDING, add

BLOCK = 256


class Program(NamedTuple):
    """A constraint is one limit in one group. A move is a pair, coded as row * actions + action.

    A positive price presses against a constraint's upper bound, and a negative one against its
    lower bound.
    """

    # Actions x rows: the utility less the row's best, and -inf where the action is forbidden.
    values: Array
    # Terms x rows: what is used. `terms` has each one's limit and action, in order of the limits.
    amounts: Array
    terms: Array
    # The cell of each row, and for each cell its constraint under each limit.
    cells: Array
    constraints: Array
    lower: Array
    upper: Array
    # How much one row typically changes each constraint's total.
    scales: Array


class Conflict(Exception):
    """The limits cannot all hold. `pressure` is largest on the constraints that are to blame."""

    def __init__(self, pressure: Array, proven: bool = True) -> None:
        self.pressure, self.proven = pressure, proven


def with_scales(program: Program) -> Program:
    """Fill in the scales. Raises if one constraint cannot hold even alone."""
    least, most, rows, sizes = tallies = np.zeros((4, len(program.lower)))
    _ranges(tuple(program), tallies, usage_scratch(program))
    doubt = 1e-9 * sizes
    impossible = (least - doubt > program.upper) | (most + doubt < program.lower)
    impossible |= program.lower > program.upper
    if impossible.any():
        raise Conflict(np.arange(len(least)) == impossible.argmax())
    scales = (most - least) / np.maximum(rows, 1)
    return program._replace(scales=np.where(scales > 0, scales, 1.0))


def typical_gap(program: Program) -> float:
    """How far apart the actions of a row usually are in utility."""
    sample = -program.values[:, :: max(1, len(program.cells) // 1000)]
    gaps = sample.min(axis=0, where=sample > 0, initial=math.inf)
    gaps = gaps[gaps < math.inf]
    return float(np.median(gaps)) if len(gaps) else 1.0


def worst_values(program: Program) -> Array:
    """The value of each row's worst allowed action."""
    return np.asarray(np.where(program.values > -math.inf, program.values, 0).min(axis=0))


def bounds_pressed(program: Program, prices: Array) -> Array:
    """The bound that each price presses against, and 0 where there is no price."""
    return np.where(prices > 0, program.upper, np.where(prices < 0, program.lower, 0))


def net_values(program: Program, prices: Array) -> Array:
    """Actions x rows: each value less the price of what it uses."""
    net, charges = output(*program.values.shape), prices[program.constraints].T.copy()
    share(
        lambda start, stop: _net_values(
            tuple(program), charges, start, stop, net, np.empty((len(net) + 1, BLOCK))
        ),
        len(program.cells),
        len(net) + len(program.terms),
    )
    return net


def chosen(matrix: Array, codes: Array) -> Array:
    """From actions x rows, the entry of each row's action."""
    return np.asarray(np.take_along_axis(matrix, codes[None], axis=0)[0])


class Room(NamedTuple):
    """By how much each constraint's total may change, and the rounding to allow on top."""

    down: Array
    up: Array
    rounding: Array

    def excess(self) -> Array:
        """How far each total lies outside its bounds, which is 0 where the limit holds."""
        return np.asarray(np.maximum(np.maximum(self.down, -self.up) - self.rounding, 0))


def room_left(program: Program, codes: Array) -> Room:
    total, lost, size = tallies = np.zeros((3, len(program.lower)))
    _add_up(tuple(program), codes, tallies)
    for bound in (program.lower, program.upper):
        # Only a bound that is near the total can matter to its rounding.
        size = np.maximum(
            size, np.where(np.abs(bound) <= 2 * size + program.scales, np.abs(bound), 0)
        )
    return Room(program.lower - total - lost, program.upper - total - lost, ROUNDING * size)


def usage_scratch(program: Program) -> Array:
    """Room for `read_usage`: actions x limits."""
    return np.zeros((len(program.values), program.constraints.shape[1]))


@inlined
def read_usage(program: Program, row: int, usage: Array) -> None:
    for term in range(len(program.terms)):
        usage[program.terms[term, 1], program.terms[term, 0]] = program.amounts[term, row]


@inlined
def charge_block(program: Program, charges: Array, first: int, count: int, block: Array) -> None:
    """Net values of some rows, into the first lines of `block`. `charges` are limits x cells."""
    for action in range(len(program.values)):
        net, values = block[action], program.values[action][first:]
        for i in range(count):
            net[i] = values[i]
    price, cells, limit = block[len(program.values)], program.cells[first:], -1
    for term in range(len(program.terms)):
        if program.terms[term, 0] != limit:
            limit = program.terms[term, 0]
            by_cell = charges[limit]
            for i in range(count):
                price[i] = by_cell[cells[i]]
        net, amounts = block[program.terms[term, 1]], program.amounts[term][first:]
        for i in range(count):
            net[i] -= price[i] * amounts[i]


@kernel
def _net_values(
    fields: tuple[Any, ...], charges: Array, start: int, stop: int, net: Array, block: Array
) -> int:
    program = Program(*fields)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        charge_block(program, charges, first, count, block)
        for action in range(len(net)):
            target, source = net[action][first:], block[action]
            for i in range(count):
                target[i] = source[i]
    return 0


@kernel
def _ranges(fields: tuple[Any, ...], tallies: Array, usage: Array) -> None:
    """For each constraint: the least and most total, the rows that can change it, and its size."""
    program = Program(*fields)
    for row in range(len(program.cells)):
        read_usage(program, row, usage)
        for limit in range(usage.shape[1]):
            least, most = math.inf, -math.inf
            for action in range(len(usage)):
                if program.values[action, row] > -math.inf:
                    least, most = min(least, usage[action, limit]), max(most, usage[action, limit])
            constraint = program.constraints[program.cells[row], limit]
            tallies[0, constraint] += least
            tallies[1, constraint] += most
            tallies[2, constraint] += most > least
            tallies[3, constraint] += max(most, -least)


@kernel
def _add_up(fields: tuple[Any, ...], codes: Array, tallies: Array) -> None:
    """For each constraint: its total as a sum of two, and the total of absolute amounts."""
    program = Program(*fields)
    for row in range(len(codes)):
        for term in range(len(program.terms)):
            amount = program.amounts[term, row] * (program.terms[term, 1] == codes[row])
            j = program.constraints[program.cells[row], program.terms[term, 0]]
            tallies[0, j], tallies[1, j] = add(tallies[0, j], tallies[1, j], amount)
            tallies[2, j] += abs(amount)
