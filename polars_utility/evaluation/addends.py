"""A ledger's sums as columns, for Polars to add up in groups that only it can see.

Each column costs Polars a pass of its own, so there are as few as will do.
"""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import output
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.evaluation.inputs import CODE, Inputs, Read, Rows, recoded
from polars_utility.evaluation.sums import (
    ROWS,
    WD,
    WEIGHTED_ROWS,
    WU,
    WW,
    WWD,
    WWDD,
    Adds,
    Ledger,
    Terms,
    Totals,
    W,
    only,
    spread,
    weights_of,
)

# Three counts share an Int128.
_BITS = 42
_COUNTER = 2**_BITS


def _packed(flags: Sequence[Array]) -> list[pl.Series]:
    """Columns whose sums count the rows with each flag."""
    import pyarrow as pa

    height, columns = len(flags[0]), []
    flags = [*flags, *[np.zeros(height, bool)] * (-len(flags) % 3)]
    for start in range(0, len(flags), 3):
        halves = output(2 * height, dtype=np.uint64)
        _pack(flags[start], flags[start + 1], flags[start + 2], halves)
        # NumPy has no integers this wide, but Arrow stores a decimal as one.
        wide = pa.Array.from_buffers(pa.decimal128(38), height, [None, pa.py_buffer(halves)])
        columns.append(pl.Series(wide).to_physical())
    return columns


@kernel
def _pack(first: Array, second: Array, third: Array, halves: Array) -> None:
    for row in range(len(first)):
        halves[2 * row] = np.uint64(first[row]) | np.uint64(second[row]) << np.uint64(_BITS)
        halves[2 * row + 1] = np.uint64(third[row]) << np.uint64(2 * _BITS - 64)


def _unpacked(sums: pl.DataFrame, count: int) -> Array:
    """Groups x counts, from the first columns."""
    counts = sums.select(
        (pl.nth(i // 3) // pl.lit(_COUNTER ** (i % 3), pl.Int128) % _COUNTER).alias(str(i))
        for i in range(count)
    )
    return counts.cast(pl.Float64).to_numpy()


class _Terms:
    """One query's columns. Its first weights fix the scale for all the others.

    A group's mean is not known yet, so each value is centred on the first that was seen within a
    few percent of it. That suits a group whose values lie close together, which is where squares
    about 0 lose their digits. Both kinds of square are added up, and each group takes the centred
    ones if they tell the same story.
    """

    def __init__(self, inputs: Inputs, ledger: Ledger, terms: Callable[[Rows], Terms]) -> None:
        self.inputs, self.ledger, self.terms = inputs, ledger, terms
        self.weighted = weighted = "weight" in inputs.numbers
        self._scale, self._centres = 0.0, np.full(2**16, np.nan)
        self._lock = threading.Lock()
        # Whether each sum is a count.
        counts = [True, *[False] * 4] * (1 + weighted) * ledger.strata
        for size, adds in ledger.tallies.values():
            counts += [adds == Adds.ONE or (adds == Adds.WEIGHT and not weighted)] * size
        self._counts, self.sums = np.array(counts), len(counts)
        self.dtypes: list[pl.DataType] = [pl.Int128()] * math.ceil(sum(counts) / 3)
        self.dtypes += [pl.Float64()] * counts.count(False)

    def _deviations(self, values: Array) -> Array:
        # The sign, the exponent and four more bits, rounded so that no power of two is an edge.
        ranges = ((values.view(np.uint64) + np.uint64(2**47)) >> np.uint64(48)).view(np.int64)
        with self._lock:
            centres: Array = self._centres.take(ranges)
            if (new := np.isnan(centres)).any():
                self._centres[ranges[new]] = np.where(np.isfinite(values[new]), values[new], 0)
                centres = self._centres.take(ranges)
        np.subtract(values, centres, out=centres)
        return centres

    def columns(self, read: Read, height: int) -> list[pl.Series]:
        columns = [output(height, dtype=bool if count else float) for count in self._counts]

        @np.errstate(all="ignore")
        def work(start: int, stop: int) -> int:
            for column, part in zip(columns, self._slab(read(start, stop)), strict=True):
                column[start:stop] = part
            return 0

        # Short slabs keep the many columns in the processor's cache.
        share(work, height, self.inputs.row_cost + self.sums)
        flags = [column for column in columns if column.dtype == bool]
        return _packed(flags) + [pl.Series(column) for column in columns if column.dtype != bool]

    def _slab(self, rows: Rows) -> list[Array]:
        terms = self.terms(rows)
        (weights, scale), deviations = weights_of(rows), self._deviations(terms.values)
        with self._lock:
            self._scale = self._scale or scale
        weights = None if weights is None else weights / (self._scale or 1)

        def added(chosen: Array, amounts: Array | None, power: int) -> Array:
            if weights is None or not power:
                return chosen if amounts is None else only(amounts, chosen)
            own = weights if power == 1 else weights**power
            return only(own if amounts is None else own * amounts, chosen & (weights > 0))

        columns = []
        for stratum in range(self.ledger.strata):
            chosen = terms.strata == stratum
            wu, wd = added(chosen, terms.values, 1), added(chosen, deviations, 1)
            columns += [chosen, wu, wu * wu, wd, wd * wd]
            if weights is not None:
                w = added(chosen, None, 1)
                columns += [w > 0, w, w * w, w * wu, w * wd]
        for name, (size, adds) in self.ledger.tallies.items():
            codes, amounts = terms.tallies.get(name) or (np.full(len(deviations), size), None)
            columns += [added(codes == code, amounts, adds.power) for code in range(size)]
        return columns

    def totals(self, sums: pl.DataFrame) -> Totals:
        totals = self.ledger.totals(np.zeros((sums.height, self.ledger.width)))
        values = np.empty((sums.height, self.sums))
        values[:, self._counts] = _unpacked(sums, self._counts.sum())
        values[:, ~self._counts] = sums.select(pl.col(pl.Float64)).to_numpy()
        column = iter(values.T)
        for m in totals.moments.swapaxes(0, 1):
            rows, wu, wwuu, wd, wwdd = (next(column) for _ in range(5))
            plain = rows, rows, rows, wu, wd
            m[WEIGHTED_ROWS], m[W], m[WW], wwu, wwd = (
                [next(column) for _ in plain] if self.weighted else plain
            )
            m[ROWS], m[WU] = rows, wu
            m[WD], m[WWD], m[WWDD] = wu, wwu, wwuu
            about_zero = spread(m)
            m[WD], m[WWD], m[WWDD] = wd, wwd, wwdd
            alike = np.abs(spread(m) - about_zero) <= 1e-11 * wwuu
            m[WD], m[WWD], m[WWDD] = np.where(alike, (wd, wwd, wwdd), (wu, wwu, wwuu))
        for bins in totals.tallies.values():
            for one in bins:
                one[:] = next(column)
        return totals


class _Counts:
    """How often each combination of labels occurs."""

    def __init__(self, inputs: Inputs, ledger: Ledger, terms: Callable[[Rows], Terms]) -> None:
        self.inputs, self.ledger, self.terms = inputs, ledger, terms
        # All rows with a null count alike, as the last combination, which has nothing else.
        whole = np.zeros(inputs.sizes, bool)
        whole[np.ix_(*(column.possible() for column in inputs.labels.values()))] = True
        whole.flat[-1] = True
        self._kinds = np.flatnonzero(whole)
        self._counters = np.full(whole.size, len(self._kinds) - 1, CODE)
        self._counters[self._kinds] = np.arange(len(self._kinds))
        self.sums = len(self._kinds)
        self.dtypes: list[pl.DataType] = [pl.Int128()] * math.ceil(self.sums / 3)

    def columns(self, read: Read, height: int) -> list[pl.Series]:
        counters, _ = recoded(self.inputs.combined(read(0, height)), self._counters)
        return _packed([counters == counter for counter in range(self.sums)])

    def totals(self, sums: pl.DataFrame) -> Totals:
        return self.ledger.counted(self.inputs, self.terms, self._kinds, _unpacked(sums, self.sums))


type Addends = _Terms | _Counts


def addends_for(inputs: Inputs, ledger: Ledger, terms: Callable[[Rows], Terms]) -> Addends:
    general = _Terms(inputs, ledger, terms)
    kinds = math.prod(len(column.possible()) for column in inputs.labels.values()) + 1
    few = not inputs.numbers and kinds <= 3 * min(len(general.dtypes), 32)
    return _Counts(inputs, ledger, terms) if few else general
