"""Running totals over every distinct score, from one sort: what the curves are made of."""

import numpy as np
import polars as pl

from polars_utility._engine.batch import output, read_only
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility.evaluation.curves.columns import grouped
from polars_utility.evaluation.inputs import CODE, Rows
from polars_utility.evaluation.payouts import Payouts
from polars_utility.tables.table import Table

_SIGN = np.uint64(2**63)


class Sweep:
    """Rows in the order of their group and `score`, each with a `code` for its labels.

    A group has a point for each distinct score, and then one at infinity.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        self.groups = grouped(_sorted(rows))
        self.rows, self.edges = self.groups.rows, self.groups.edges[: None if rows.height else 1]
        self.codes = _read_only(self.rows["code"])
        self.weights = (
            _read_only(self.rows["weight"])
            if "weight" in rows
            else _read_only(pl.Series(dtype=pl.Float64))
        )
        self._scores = _read_only(self.rows["score"].cast(pl.Float64))
        thresholds = output(len(self._scores) + len(self.edges))
        self._offsets = np.zeros(len(self.edges), np.int64)
        _distinct(self.edges, self._scores, thresholds, self._offsets)
        self.thresholds = thresholds[: self._offsets[-1]]

    def total(self, values: Array, above: bool, by_code: bool = True) -> Array:
        """The weighted sum over the rows at or above each point, or else over those below.

        There is a value for each code, or else for each row.
        """
        sums, codes = output(len(self.thresholds)), self.codes if by_code else self.codes[:0]
        arrays = self._scores, np.asarray(values, np.float64), codes, self.weights
        _running(self.edges, self._offsets, *arrays, above, sums)
        return sums

    def paid(self, table: Table, outcomes: Array, actions: Array) -> tuple[Array, bool]:
        """What a table pays, given each code's outcome and action, and whether that is by code.

        `actions` may have a row for each group. Per-row cells are the columns `cell 0` and so on.
        """
        by_code = not table.utilities.extras and actions.ndim == 1
        if not by_code:
            group = np.arange(len(self.edges) - 1).repeat(np.diff(self.edges))
            actions = actions[group, self.codes] if actions.ndim > 1 else actions[self.codes]
            outcomes = outcomes[self.codes]
        return self.utilities(table, outcomes, actions), by_code

    def earned(
        self, table: Table, outcomes: Array, below: Array, above: Array
    ) -> tuple[Array, pl.Series]:
        """The total at each point if these actions are taken on its two sides, and the best."""
        (low, by_code), (high, _) = (self.paid(table, outcomes, side) for side in (below, above))

        def both(offset: Array | float) -> Array:
            total = self.total(low - offset, False, by_code)
            total += self.total(high - offset, True, by_code)
            return total

        # What a row earns either way cannot change the best point, but would take up its digits.
        return both(0), self._best(both(np.nan_to_num(np.maximum(low, high), neginf=0)))

    def utilities(self, table: Table, outcomes: Array, actions: Array) -> Array:
        cells = [self.rows[f"cell {j}"].to_numpy() for j in range(len(table.utilities.extras))]
        rows = Rows({"outcome": outcomes.astype(CODE)}, {"cells": np.array(cells)} if cells else {})
        return Payouts(table).price(rows).utility(actions.astype(CODE))

    def for_points(self, by_group: Array) -> Array:
        """Each group's value at each of its points, in a form that broadcasts."""
        return by_group if len(by_group) == 1 else by_group.repeat(np.diff(self._offsets))

    def whole(self, above: Array) -> Array:
        """A total over all rows of each point's group."""
        return self.for_points(above[self._offsets[:-1]])

    def _best(self, utilities: Array) -> pl.Series:
        """Marks the first point of each group that is the best but for rounding."""
        top = np.fmax.reduceat(utilities, self._offsets[:-1]) if len(utilities) else utilities
        tied = np.flatnonzero(utilities >= self.for_points(top - 1e-12 * np.abs(top)))
        if len(self.weights):
            weighted = np.maximum.reduceat(self.weights, self.edges[:-1]) > 0
            tied = tied[weighted[self._offsets.searchsorted(tied, "right") - 1]]
        marks = np.zeros(len(utilities), bool)
        marks[tied[np.unique(self._offsets.searchsorted(tied, "right"), return_index=True)[1]]] = 1
        return pl.Series(marks)

    def frame(self, **columns: Array | pl.Series) -> pl.DataFrame:
        """The points, with the group of each. NaN stands for null."""
        return self.groups.frame(np.diff(self._offsets), columns)


def _read_only(column: pl.Series) -> Array:
    return read_only(column.to_numpy())


@kernel
def _distinct(edges: Array, scores: Array, thresholds: Array, offsets: Array) -> None:
    point = 0
    for group in range(len(edges) - 1):
        for row in range(edges[group], edges[group + 1]):
            thresholds[point] = scores[row]
            point += row + 1 == edges[group + 1] or scores[row + 1] != scores[row]
        thresholds[point] = np.inf
        point += 1
        offsets[group + 1] = point


@kernel
def _running(
    edges: Array, offsets: Array, scores: Array, values: Array, codes: Array, weights: Array,
    above: bool, sums: Array,
) -> None:  # fmt: skip
    step = -1 if above else 1
    for group in range(len(edges) - 1):
        first, last = edges[group], edges[group + 1] - 1
        row, point = (last, offsets[group + 1] - 1) if above else (first, offsets[group])
        total, previous = 0.0, np.nan
        sums[point] = 0.0
        for _ in range(first, last + 1):
            at = np.uint64(row)
            value = values[np.uint64(codes[at])] if len(codes) else values[at]
            if len(weights):
                # A weight of 0 would turn an infinite utility into NaN.
                value = weights[at] * value if weights[at] > 0 else 0.0
            total += value
            point += step * (scores[at] != previous)
            sums[np.uint64(point)], previous = total, scores[at]
            row += step


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorting is much faster where each row's code fits in the spare bits of its score."""
    scores, codes = rows["score"].to_numpy(), rows["code"].to_numpy()
    width = int(codes.max(initial=0)).bit_length()
    low, high = scores.min(initial=0), scores.max(initial=0)
    largest = np.abs(high if low == 0 else max(high, -low))
    if rows.width > 2 or width + int(largest.view(np.uint64)).bit_length() > 64:
        return rows[np.argsort(scores)]
    keys, start = output(len(scores), dtype=np.uint64), int(np.count_nonzero(scores < 0))
    _pack(scores, scores.view(np.uint64), codes, np.uint64(width), start, keys)
    keys[:start].sort()
    keys[start:].sort()
    codes = output(len(keys), dtype=CODE)
    _unpack(keys, np.uint64(width), start, codes)
    return pl.DataFrame({"score": keys.view(scores.dtype), "code": codes})


@kernel
def _pack(
    scores: Array, bits: Array, codes: Array, width: np.uint64, start: int, keys: Array
) -> None:
    """Magnitudes sort as their bits do. Negative scores go before `start`, with inverted bits."""
    below, rest = 0, start
    for row in range(len(bits)):
        negative = scores[row] < 0
        key = ((bits[row] & ~_SIGN) << width) | np.uint64(codes[row])
        keys[np.uint64(rest + negative * (below - rest))] = key ^ (
            np.uint64(0) - np.uint64(negative)
        )
        below += negative
        rest += not negative


@kernel
def _unpack(keys: Array, width: np.uint64, start: int, codes: Array) -> None:
    for row in range(len(keys)):
        key = ~keys[row] if row < start else keys[row]
        codes[row] = key & ((np.uint64(1) << width) - np.uint64(1))
        keys[row] = (key >> width) | _SIGN if row < start else key >> width
