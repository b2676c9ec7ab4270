"""The levels of abstention at which `decide` answers a row, and totals over them.

A row is answered at every level up to its largest share of the row's sum. It is also spared at the
one level that equals its largest probability as stored, which is higher if the sum is above 1.
"""

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled
from polars_utility._engine.expressions import Columns, Step, gathered, per_batch, single
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.evaluation.curves.sweep import Sweep
from polars_utility.evaluation.frames import Frame, dtype_of
from polars_utility.labels import Labels
from polars_utility.probabilities.labelled import from_labels
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.pairs import is_labelled

# Levels are counted in whole steps, of which there are this many from 0 to 1.
STEPS = 1e12


def levels_of(
    frame: Frame, columns: Columns, top: pl.Expr, outcomes: Labels
) -> tuple[pl.Expr, pl.Expr]:
    """Given each row's `top` share: its level, and the one at which it is spared, or else 0."""
    dtype = dtype_of(frame, gathered(columns))
    if len(dtype.fields) == 1 and is_labelled(dtype.fields[0].dtype):
        columns = from_labels(single(columns, "probabilities"), outcomes=outcomes)
        dtype = dtype_of(frame, gathered(columns))
    layout = Layout(dtype)
    # `decide` rounds a level to the column's type, so only that type's numbers serve as levels.
    types = [layout.dtype(i) for i in range(layout.width or 1)]
    kind = np.float16 if pl.Float16 in types else np.float32 if pl.Float32 in types else np.float64

    def level(share: pl.Series) -> pl.Series:
        reach = share.fill_null(0).to_numpy() / (1 - (len(outcomes) + 2) * EPSILON)
        near = reach.astype(kind)
        bits = near.view(f"u{near.itemsize}")
        bits -= near > reach  # The next float down.
        steps = np.multiply(near, STEPS, dtype=np.float64).astype(np.int64).view(np.uint64)
        return nulled(pl.Series(steps), share.is_null() if share.null_count() else None)

    def spared(receiver: pl.Series) -> pl.Series:
        stored = layout.largest(receiver).fill_nan(0).fill_null(0).clip(0, 2).to_numpy()
        steps = np.rint(stored * STEPS) if kind is np.float64 else np.floor(stored * STEPS)
        return pl.Series((steps * ((steps / STEPS).astype(kind) == stored)).astype(np.uint64))

    return (
        per_batch([top], Step(lambda series: level(series[0]), pl.UInt64())),
        per_batch([gathered(columns)], Step(lambda series: spared(series[0]), pl.UInt64())),
    )


class LevelSweep(Sweep):
    """A sweep in which a row also counts as above the one point at which it is `spared`."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._spared = self._points = np.zeros(0, np.int64)
        if not (rows["spared"] > rows["score"]).any():
            super().__init__(rows.drop("spared"))
            return
        super().__init__(rows)
        higher = np.flatnonzero((self.rows["spared"] > self.rows["score"]).to_numpy())
        # Complex numbers sort by the real part first, so one search finds the group and the level.
        groups = np.arange(len(self.edges) - 1).repeat(np.diff(self._offsets))
        points = groups + 1j * np.minimum(self.thresholds, 3 * STEPS)
        wanted = self.edges.searchsorted(higher, "right") - 1
        wanted = wanted + 1j * self.rows["spared"].to_numpy()[higher]
        at = points.searchsorted(wanted)
        counts = points[at] == wanted
        if len(self.weights):
            counts &= self.weights[higher] > 0
        self._spared, self._points = higher[counts], at[counts]

    def total(self, values: Array, above: bool, by_code: bool = True) -> Array:
        sums, rows = super().total(values, above, by_code), self._spared
        moved = np.asarray(values, np.float64)[self.codes[rows] if by_code else rows]
        moved = moved * self.weights[rows] if len(self.weights) else moved
        with np.errstate(invalid="ignore"):
            (np.add if above else np.subtract).at(sums, self._points, moved)
        return sums
