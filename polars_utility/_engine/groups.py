"""Whole groups at once: a List column with a row for each group, as `implode` gives."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share


class Groups:
    """`rows[offsets[g] : offsets[g + 1]]` are the rows of group g."""

    def __init__(self, lists: pl.Series) -> None:
        lengths = lists.list.len().fill_null(0).to_numpy()
        self.offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        self.rows = lists.explode(empty_as_null=False, keep_nulls=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lists(self, rows: pl.Series) -> pl.Series:
        """A number for each row, grouped again."""
        return as_lists(rows, self.offsets)

    def run(self, work: Callable[[int, int], int], row_cost: float) -> int:
        """Call `work(first, last)` over all groups, and add up what it returns."""
        return share_groups(work, self.offsets, row_cost)


def as_lists(values: pl.Series, offsets: Array) -> pl.Series:
    """A List column whose row i holds `values[offsets[i] : offsets[i + 1]]`."""
    import pyarrow as pa

    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))


def share_groups(work: Callable[[int, int], int], offsets: Array, row_cost: float) -> int:
    """Call `work(first, last)` over the groups between `offsets`, and add up what it returns."""
    count = len(offsets) - 1
    return share(work, count, row_cost * max(1, offsets[-1] / max(1, count)))
