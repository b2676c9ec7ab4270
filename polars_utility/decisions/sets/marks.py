"""What the kernels for independent labels share: checking them, and listing those chosen."""

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.jit import inlined
from polars_utility._engine.kernels.rows import RANGE_TOLERANCE
from polars_utility._engine.lanes import Array, Lanes, doubles, larger, smaller, where


@inlined
def clipped(value: Lanes, total: Lanes, stray: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """A probability within [0, 1], and the running figures for `fault_of`."""
    return smaller(larger(value, 0.0), 1.0), total + value, larger(abs(value - 0.5), stray)


@inlined
def fault_of(total: Lanes, stray: Lanes) -> Lanes:
    fault = where(total == total, doubles(0.0), faults.NOT_A_NUMBER)
    return where(stray > 0.5 + RANGE_TOLERANCE, faults.OUT_OF_RANGE, fault)


@inlined
def mark(marks: Array, marked: int, label: int, rows: int) -> int:
    """Note that a label goes to the lanes whose bits are set in `rows`, unless none is."""
    marks[0, marked], marks[1, marked] = label, rows
    return marked + (rows != 0)


@inlined
def append_marked(
    marks: Array, marked: int, row: int, count: int, sizes: Array, codes: Array, written: int
) -> int:
    """List each lane's labels after the `written` codes, and give the new number of those."""
    end, labels, rows = np.uint64(written), marks[0], marks[1]
    for lane in range(count):
        before = end
        for i in range(marked):
            codes[end] = labels[i]
            end += np.uint64(rows[i] >> lane & 1)
        sizes[row + lane] = end - before
    return int(np.int64(end))
