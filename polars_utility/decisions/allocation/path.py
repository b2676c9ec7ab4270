"""The decisions that a growing budget buys, one upgrade at a time."""

from typing import Any

import numpy as np

from polars_utility._engine.batch import output, table_of
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import load, load_codes, number
from polars_utility._engine.lanes import WIDTH, Array, bits, doubles, fetch, where
from polars_utility._engine.threads import share
from polars_utility.decisions.allocation.grouping import stable_order
from polars_utility.decisions.allocation.problem import Rows
from polars_utility.decisions.allocation.sums import add, add_lanes
from polars_utility.decisions.allocation.upgrades import Upgrades, list_all


class Path:
    """Group g has the points from `offsets[g]` on: its cheapest decisions, then each upgrade.

    Null rows take no part, and an invalid row raises.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows, self.cheapest = (
            rows,
            output(rows.batch.height, dtype=rows.problem.labeller.code_type),
        )
        room, listed = list_all(rows, self.cheapest)
        lines = (line[: int(listed[0])] for line in room[:5])
        self.upgrades = upgrades = Upgrades._make([*lines, *room[5:]])
        rows.unusable(strict=True)
        self._order, self._rates = _descending(upgrades.rates)
        # An upgrade that only settles a tie gains nothing, and is no point of the curve.
        size = np.count_nonzero(self._rates)
        self._order, self._rates, counts = self._order[:size], self._rates[:size], np.array([size])
        if len(rows.groups) != 1:
            groups = rows.cells[upgrades.rows[self._order]]
            by_group, counts = stable_order(groups, len(rows.groups))
            self._order, self._rates = self._order[by_group], self._rates[by_group]
        self._starts = np.concatenate([[0], np.cumsum(counts)])
        self.offsets = self._starts + np.arange(len(self._starts))

    def next_rates(self) -> Array:
        """At each point, the gain from the next unit of budget."""
        return np.insert(self._rates, self._starts[1:], 0.0)

    def accumulate(self, sources: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """Totals of a number that each row has for each action, given as a source for each.

        Gives the change up to each point, and at each point the total that its group began with.
        """
        rows, scales = (
            self.rows,
            table_of([] if weights is None else [self.rows.batch.view(weights)]),
        )
        changes, totals = output(len(self.upgrades.rates)), output(int(self.offsets[-1]))
        settings = sources, scales, tuple(self.upgrades), changes
        share(lambda start, stop: _changes(start, stop, *settings), len(changes), 5)
        _running_totals(_taken(changes, self._order), self._starts, totals)
        first, scratch = np.empty(len(rows.groups)), np.empty(WIDTH)
        _first_totals(
            sources, scales, rows.offsets, self.cheapest, rows.batch.faults, first, scratch
        )
        return totals, first if len(first) == 1 else np.repeat(first, np.diff(self.offsets))

    def actions_taken(self) -> Array:
        """Actions x groups: whether some row has that action at some point."""
        rows, usable = self.rows, self.rows.batch.faults == 0
        taken = np.zeros((len(rows.utilities), len(rows.groups)), bool)
        taken[self.cheapest[usable], rows.cells[usable]] = True
        taken[self.upgrades.after[self._order], rows.cells[self.upgrades.rows[self._order]]] = True
        return taken


def _descending(rates: Array) -> tuple[Array, Array]:
    """The stable order of numbers that are not negative, from the largest; and the numbers in it.

    NumPy sorts integers several times as fast as it finds their order, so each position replaces
    the last bits of its number. A stable sort then mends the few places where those bits mattered.
    """
    low = np.uint64(2 ** len(rates).bit_length() - 1)
    keys = ~(rates.view(np.uint64) | low)
    keys |= np.arange(len(rates), dtype=np.uint64)
    keys.sort()
    keys &= low
    order = keys.view(np.int64)
    rates = _taken(rates, order)
    if (rates[1:] > rates[:-1]).any():
        mended = np.argsort(-rates, kind="stable")
        order, rates = order[mended], rates[mended]
    return order, rates


@kernel
def _changes(
    start: int, stop: int, sources: Array, weights: Array, fields: tuple[Any, ...], changes: Array
) -> int:
    upgrades = Upgrades(*fields)
    for i in range(start, stop):
        row = upgrades.rows[i]
        change = number(sources, upgrades.after[i], row) - number(sources, upgrades.before[i], row)
        changes[i] = change * number(weights, 0, row) if len(weights) else change
    return 0


def _taken(values: Array, order: Array) -> Array:
    taken = output(len(order))

    def work(start: int, stop: int) -> int:
        values.take(order[start:stop], out=taken[start:stop], mode="clip")
        return 0

    share(work, len(order), 5)
    return taken


@kernel
def _running_totals(changes: Array, starts: Array, totals: Array) -> None:
    for group in range(len(starts) - 1):
        own, points = changes[starts[group] : starts[group + 1]], totals[starts[group] + group :]
        points[0] = total = lost = 0.0
        for i in range(len(own)):
            total, lost = add(total, lost, own[i])
            points[i + 1] = total + lost


@kernel
def _first_totals(
    sources: Array, weights: Array, offsets: Array, codes: Array, found: Array, totals: Array,
    scratch: Array,
) -> None:  # fmt: skip
    for group in range(len(totals)):
        total = lost = doubles(0.0)
        for lane in range(WIDTH):
            scratch[lane] = lane
        for row in range(offsets[group], offsets[group + 1], WIDTH):
            count = min(WIDTH, offsets[group + 1] - row)
            code, value = load_codes(codes, row, count), doubles(0.0)
            for action in range(len(sources)):
                here = code == action
                if bits(here):
                    value = where(here, load(sources, action, row, count), value)
            value = value * load(weights, 0, row, count) if len(weights) else value
            usable = (load_codes(found, row, count) == 0.0) & (fetch(scratch, 0) < count)
            total, lost = add(total, lost, where(usable, value, 0.0))
        parts = add_lanes(total, lost, scratch)
        totals[group] = parts[0] + parts[1]
