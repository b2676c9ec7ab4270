"""Numbering the groups of some key columns, and putting rows in the order of their groups."""

import numpy as np
import polars as pl

from polars_utility._engine.batch import output
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array


def numbered(keys: list[pl.Series]) -> tuple[Array, Array]:
    """The group of each row, numbered in order of appearance, and the first row of each group."""
    height = len(keys[0])
    codes, size = _small_codes(keys, 4 * height)
    if codes is None:
        frame = pl.DataFrame({str(i): key for i, key in enumerate(keys)})
        first = frame.with_row_index().select(pl.col("index").min().over(frame.columns))
        codes, size = first.to_series().to_numpy().astype(np.int64), height
    groups, firsts = output(height, dtype=np.uint32), output(min(size, height), dtype=np.int64)
    count = _renumber(codes, np.zeros(size, np.uint32), groups, firsts)
    return groups, firsts[:count]


def _small_codes(keys: list[pl.Series], most: int) -> tuple[Array | None, int]:
    """Keys such as days and Enums span few integers, so they need no hashing."""
    codes, size = None, 1
    for key in (key.to_physical() for key in keys):
        if not key.dtype.is_integer() or key.null_count() or not len(key):
            return None, 0
        low, high = int(key.min()), int(key.max())  # type: ignore[arg-type]
        size *= high - low + 1
        if size > most or max(-low, high) > 2**62:
            return None, 0
        digits = (key.cast(pl.Int64) - low) if low else key.cast(pl.Int64)
        codes = digits if codes is None else codes * (high - low + 1) + digits
    return None if codes is None else codes.to_numpy(), size


@kernel
def _renumber(codes: Array, seen: Array, groups: Array, firsts: Array) -> int:
    count = 0
    for row in range(len(codes)):
        if not seen[codes[row]]:
            firsts[count] = row
            count += 1
            seen[codes[row]] = count
        groups[row] = seen[codes[row]] - 1
    return count


def stable_order(groups: Array, count: int) -> tuple[Array, Array]:
    """The rows' positions, group by group and else in their own order; and each group's size."""
    order, sizes = output(len(groups), dtype=np.uint32), np.zeros(count, np.int64)
    _counting_sort(groups, sizes, np.empty(count, np.int64), order)
    return order, sizes


@kernel
def _counting_sort(groups: Array, sizes: Array, places: Array, order: Array) -> None:
    for group in groups:
        sizes[group] += 1
    total = 0
    for group in range(len(sizes)):
        places[group], total = total, total + sizes[group]
    for row in range(len(groups)):
        order[places[groups[row]]] = row
        places[groups[row]] += 1
