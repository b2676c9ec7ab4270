"""Forecasts given as draws or ensemble members."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns, is_number
from polars_utility._engine.jit import inheriting
from polars_utility._engine.kernels.ordering import select, sort_together
from polars_utility._engine.lanes import WIDTH, Array, add_up, doubles, fetch
from polars_utility.forecast.family import (
    COUNT,
    REACHED,
    DistributionDefaults,
    Family,
    Rows,
    register,
    stored,
)
from polars_utility.forecast.lists import (
    all_finite,
    copy_row,
    in_every_row,
    one_lane,
    plan_lists,
    several,
)
from polars_utility.forecast.pieces import set_atoms


@inheriting(DistributionDefaults)
class Samples(NamedTuple):
    """A copy of one row, which methods may reorder. `weights` is empty if all are equal."""

    values: Array
    weights: Array
    total: float

    def read(self, rows: Rows, row: int, scratch: Array) -> Samples:
        values, weights = scratch[: rows.longest], scratch[rows.longest :]
        size = copy_row(rows.sources, rows.offsets, row, values)
        sound = all_finite(values, size)
        if not len(rows.paired):
            return Samples(values[:size], weights[:0], float(size) if sound else math.nan)
        sound &= copy_row(rows.paired, rows.paired_offsets, row, weights) == size
        kept, total = 0, 0.0
        for i in range(size if sound else 0):
            sound &= weights[i] >= 0
            values[kept], weights[kept] = values[i], weights[i]
            total += weights[i]
            kept += weights[kept] > 0
        return Samples(values[:kept], weights[:kept], total if sound else math.nan)

    def valid(self) -> bool:
        return 0 < self.total < math.inf

    def weight(self, i: int) -> float:
        return self.weights[i] if len(self.weights) else 1.0

    def average(self) -> float:
        values, origin, totals = self.values, self.values[0], doubles(0.0)
        for slot in range(len(values) // WIDTH):
            gaps = fetch(values, slot) - origin
            totals += gaps * fetch(self.weights, slot) if len(self.weights) else gaps
        whole = len(values) - len(values) % WIDTH
        for i in range(whole, len(values)):
            totals += one_lane(self.weight(i) * (values[i] - origin), i - whole)
        return float(origin + add_up(totals) / self.total)

    def variance(self) -> float:
        mean, total = self.average(), 0.0
        for i in range(len(self.values)):
            total += self.weight(i) * (self.values[i] - mean) ** 2
        return total / self.total

    def cdf(self, x: float) -> float:
        total = 0.0
        for i in range(len(self.values)):
            total += self.weight(i) * (self.values[i] <= x)
        return min(total / self.total, 1.0)

    def shortfall(self, x: float) -> float:
        total = 0.0
        for i in range(len(self.values)):
            total += self.weight(i) * max(x - self.values[i], 0.0)
        return total / self.total

    def log_mgf(self, a: float) -> float:
        mean, top, total = self.average(), 0.0, 0.0
        for value in self.values:
            top = max(top, a * (value - mean))
        for i in range(len(self.values)):
            tilt = a * (self.values[i] - mean)
            total += self.weight(i) * (math.exp(tilt - top) if top > 1 else math.expm1(tilt))
        return top + math.log(total / self.total) if top > 1 else math.log1p(total / self.total)

    def quantile(self, level: float) -> float:
        return select(self.values, self.weights, level * self.total * REACHED)

    def atom(self, x: float, side: int) -> float:
        nearest = math.inf
        for value in self.values:
            nearest = min(nearest, side * value) if side * value >= side * x else nearest
        return side * nearest

    def describe(self, pieces: Array, pool: Array, used: int) -> int:
        sort_together(self.values, self.weights)
        end = used
        for i in range(len(self.values)):
            if end == used or self.values[i] > pool[end - 2]:
                pool[end], pool[end + 1] = self.values[i], 0.0
                end += 2
            pool[end - 1] += self.weight(i) / self.total
        return set_atoms(pieces[0], used, (end - used) // 2)


register(
    Family(
        "samples",
        Samples(np.empty(0), np.empty(0), 0.0),
        "at least one value, all finite, and any weights one for each, at least 0 and not all 0",
        plan_lists,
    )
)


def samples(columns: Columns, weights: Columns | Sequence[float] | None = None) -> pl.Expr:
    """Draws or ensemble members.

    A null member makes the forecast null; to ignore such members, pass
    `pl.concat_list(...).list.drop_nulls()`.

    Args:
        columns: Several columns, or one Array or List of any length. For long data, with a row for
            each draw, use `pl.col("draw").implode()` in `agg` or `over`.
        weights: The same forms, or a list with one number for each member. They are divided by
            their sum. Columns whose names match, as `w_a` and `w_b` do for `a` and `b`, pair up by
            name, and anything else by position.

    Returns:
        A forecast, named `forecast`.

    Raises:
        BindingError: If `columns` is one plain column, or there is not one weight for each.

    Examples:
        >>> draws = pl.DataFrame({"draws": [[0, 10, 20, 30, 100]]})
        >>> draws.select(pu.predict(pu.forecast.samples("draws"), pu.losses.linear(17, 3))).item()
        100.0
    """
    values = several(columns, "samples")
    if weights is None:
        return _counted(values=values)
    if isinstance(weights, Sequence | np.ndarray) and len(weights) and all(map(is_number, weights)):
        paired = in_every_row([float(weight) for weight in weights], "weights")  # type: ignore[arg-type]
    else:
        paired = several(weights, "weights")  # type: ignore[arg-type]
    return _counted(values=values, weights=paired)


def _counted(**gathered: pl.Expr) -> pl.Expr:
    def build(inputs: list[tuple[pl.Expr, Any]]) -> pl.Expr:
        fields = {name: columns for name, (columns, _) in zip(gathered, inputs, strict=True)}
        fields[COUNT] = pl.lit(sum(len(dtype.fields) for _, dtype in inputs), pl.UInt32)
        return stored("samples", **fields)

    return pl.pipe_with_dtype(list(gathered.values()), build).alias("forecast")
