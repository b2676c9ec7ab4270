"""A List of labels for each row, from a kernel that writes their codes end to end."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, output
from polars_utility._engine.groups import as_lists
from polars_utility._engine.lanes import Array
from polars_utility.labels import Labels, as_series

# Takes the first and the end row, the size of each row's list, and room for these rows' codes.
# Gives the number of codes written and the number of faults found.
ListKernel = Callable[[int, int, Array, Array], tuple[int, int]]


class LabelLists:
    """No list is longer than `longest`."""

    def __init__(self, labels: Labels, longest: int) -> None:
        self._labels, self._longest = as_series(labels), longest
        self.dtype = pl.List(self._labels.dtype)
        self._is_enum = self._labels.dtype == pl.Enum
        self._code = self._labels.to_physical().to_numpy().dtype if self._is_enum else np.uint32

    def fill(self, batch: Batch, work: ListKernel, row_cost: float) -> pl.Series:
        offsets, parts = output(batch.height + 1, dtype=np.int64), {-1: np.empty(0, self._code)}

        def run(start: int, stop: int) -> int:
            # A kernel may write one code more than it keeps, to save a branch.
            codes = output((stop - start) * self._longest + 1, dtype=np.uint32)
            written, faulty = work(start, stop, offsets[1:], codes)
            parts[start] = codes[:written].astype(self._code)
            return faulty

        batch.run(run, row_cost)
        offsets[0] = 0
        np.cumsum(offsets, out=offsets)
        codes = pl.Series(np.concatenate([parts[start] for start in sorted(parts)]))
        if not self._is_enum:
            return as_lists(self._labels.gather(codes), offsets)
        return as_lists(codes, offsets).list.eval(pl.element().cat.to(self._labels.dtype))
