"""Deciding each label by itself, under a table of two outcomes and two actions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.rows import load, number, record
from polars_utility._engine.kernels.ties import weigh
from polars_utility._engine.lanes import WIDTH, Array, Lanes, bits, doubles
from polars_utility.decisions.sets.marks import append_marked, clipped, fault_of, mark
from polars_utility.errors import SpecificationError
from polars_utility.labels import Labels, Lookup, as_labels, listed
from polars_utility.tables.table import Table, TableLike, Utility, as_table

# A lead below this share of the largest cell is left to the tie rule.
_CLOSE = 1e-12


class LabelTables:
    """One table for all labels, and then `labels` is None; or one for each."""

    def __init__(self, u: TableLike | Mapping[Any, TableLike] | None) -> None:
        self.labels: Labels | None = None
        tables: list[Any] = [Utility.identity([0, 1]) if u is None else u]
        if isinstance(u, Mapping) and any(map(_is_table, u.values())):
            self.labels, tables = as_labels(u, "labels"), list(u.values())
        self.tables = [as_table(table) for table in tables]
        self.extras: list[tuple[str, pl.Expr]] = []
        # By table, action as declared, and outcome (no, yes).
        self._constants = np.empty((len(tables), 2, 2))
        self._extra_of = np.full((len(tables), 2, 2), -1)
        self._signs, self._first_gives = np.empty(len(tables)), np.empty(len(tables), bool)
        offsets: dict[int, int] = {}
        for i, table in enumerate(self.tables):
            rows, actions = (
                Lookup(side).permutation([0, 1]) for side in (table.outcomes, table.actions)
            )
            if rows is None or actions is None:
                raise SpecificationError(
                    "The table of a label needs the outcomes and the actions 0 and 1, or False and "
                    f"True, not {listed(table.outcomes)} and {listed(table.actions)}."
                )
            utilities = table.utilities
            if id(table) not in offsets:
                offsets[id(table)] = len(self.extras)
                self.extras += utilities.extras
            self._constants[i] = utilities.sign * utilities.cells.values[rows].T
            self._signs[i], self._first_gives[i] = utilities.sign, actions[1] == 0
            for outcome, action, extra in utilities.places:
                self._extra_of[i, action, rows.index(outcome)] = offsets[id(table)] + extra

    def cells(self, width: int) -> tuple[Array, ...]:
        """The tables as `by_tables` takes them, with an entry for each label."""
        # Where the cells are finite numbers, the second action's lead is a line in the probability.
        with np.errstate(all="ignore"):
            leads = self._constants[:, 1] - self._constants[:, 0]
            lines = np.c_[leads[:, 0], leads[:, 1] - leads[:, 0]]
        bands = np.c_[lines, _CLOSE * np.abs(self._constants).max(axis=(1, 2))]
        bands[(self._extra_of >= 0).any(axis=(1, 2)), 2] = -1
        flips = self._first_gives * (2**WIDTH - 1)
        arrays = self._constants, self._extra_of, self._signs, flips, bands
        return tuple(np.repeat(array, width // len(array), axis=0) for array in arrays)


def _is_table(value: object) -> bool:
    nested = isinstance(value, Mapping) and any(isinstance(v, Mapping) for v in value.values())
    return nested or isinstance(value, Table)


@kernel
def by_tables(
    start: int, stop: int, sources: Array, found: Array, sizes: Array, codes: Array,
    cells: tuple[Array, ...], marks: Array, scratch: Array, pair: Array,
) -> tuple[int, int]:  # fmt: skip
    """The sources are the probabilities and then the per-row cells."""
    constants, extra_of, signs, flips, bands = cells
    width, written, faulty = len(signs), 0, 0
    for row in range(start, stop, WIDTH):
        count, marked = min(WIDTH, stop - row), 0
        total = stray = doubles(0.0)
        for label in range(width):
            p, total, stray = clipped(load(sources, label, row, count), total, stray)
            if bands[label, 2] >= 0:
                lead, band = bands[label, 0] + p * bands[label, 1], doubles(bands[label, 2])
            else:
                at, lead, band = (width, signs[label], row, count), doubles(0.0), doubles(0.0)
                for outcome in range(2):
                    first = _cell(
                        sources, extra_of[label, 0, outcome], constants[label, 0, outcome], at
                    )
                    other = _cell(
                        sources, extra_of[label, 1, outcome], constants[label, 1, outcome], at
                    )
                    lead += (p if outcome else 1.0 - p) * (other - first)
                    band += _CLOSE * (abs(first) + abs(other))
            second, close = bits(lead > 0.0), bits(~(abs(lead) > band))
            for lane in range(count if close else 0):
                if close >> lane & 1:
                    wins, fault = _by_rule(
                        sources, label, row + lane, constants, extra_of, signs, pair
                    )
                    second = second & ~(1 << lane) | wins << lane
                    if fault and not found[row + lane]:
                        found[row + lane], faulty = fault, faulty + 1
            marked = mark(marks, marked, label, second ^ flips[label])
        faulty += record(fault_of(total, stray), row, count, found, scratch)
        written = append_marked(marks, marked, row, count, sizes, codes, written)
    return written, faulty


@inlined
def _cell(sources: Array, extra: int, constant: float, at: tuple[int, float, int, int]) -> Lanes:
    width, sign, row, count = at
    return doubles(constant) if extra < 0 else sign * load(sources, width + extra, row, count)


@compiled
def _by_rule(
    sources: Array, label: int, row: int, constants: Array, extra_of: Array, signs: Array,
    pair: Array,
) -> tuple[int, int]:  # fmt: skip
    """For a near tie or a cell that is not finite: whether the second action wins, and a fault."""
    p = min(max(number(sources, label, row), 0.0), 1.0)
    forbidden, lead, doubt = 0, 0.0, 0.0
    for outcome in range(2):
        chance = p if outcome else 1 - p
        for action in range(2):
            extra, cell = extra_of[label, action, outcome], constants[label, action, outcome]
            if extra >= 0:
                cell = signs[label] * number(sources, len(signs) + extra, row)
            if not cell < math.inf:
                return 0, faults.BAD_PARAMETER
            forbidden |= (cell == -math.inf and chance > 0) << action
            pair[action] = cell
        if chance > 0:
            share = weigh(chance, pair[1], pair[0], 2)
            lead, doubt = lead + share[0], doubt + share[1]
    if forbidden:
        return int(forbidden == 1), faults.NOTHING_ALLOWED if forbidden == 3 else 0
    return int(lead > doubt), 0
