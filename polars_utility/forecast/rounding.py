"""Arithmetic in which short decimals come out as written, so that 0.4 - 0.1 and 3 * 0.1 are 0.3.

A loss may jump where the outcome passes the prediction, and then the last bit of each decides.
"""

from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array


@inlined
def moved(shift: float, scale: float, value: float) -> float:
    """`shift + scale * value`, or the short decimal that it equals but for rounding."""
    result, size = shift + scale * value, abs(shift) + abs(scale * value)
    if (shift == 0 and abs(scale) == 1) or scale * value == 0 or not size < 1e11:
        return result
    # These keep 14 digits at most, so that the decimals lie further apart than rounding reaches.
    per_unit = 1e9 if size < 1e5 else 1e6 if size < 1e8 else 1e3
    short = float(np.rint(result * per_unit)) / per_unit + 0.0
    return short if abs(short - result) <= 2 * EPSILON * size else result


def all_moved(shift: Array | float, scale: Array | float, value: Array | float) -> Array:
    """The same for arrays over the rows."""
    numbers = np.array(np.broadcast_arrays(shift, scale, value), np.float64, order="C")
    _move_each(numbers.reshape(3, -1))
    return numbers[2, ...]


@kernel
def _move_each(numbers: Array) -> None:
    for i in range(numbers.shape[1]):
        numbers[2, i] = moved(numbers[0, i], numbers[1, i], numbers[2, i])


def widened(dtype: Any, wide: Any = pl.Float64) -> Any:
    """The type with `wide` in place of each narrow float, at any depth."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: widened(field.dtype, wide) for field in dtype.fields})
    if isinstance(dtype, pl.Array):
        return pl.Array(widened(dtype.inner, wide), dtype.size)
    if isinstance(dtype, pl.List):
        return pl.List(widened(dtype.inner, wide))
    return wide if dtype in (pl.Float32, pl.Float16) else dtype


def as_written(column: pl.Series) -> pl.Series:
    """Each narrow float, at any depth, as the decimal that it shows."""
    if (wide := widened(column.dtype)) == column.dtype:
        return column
    return column.cast(widened(column.dtype, pl.String)).cast(wide)
