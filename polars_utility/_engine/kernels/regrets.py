"""Picks out the rows whose decision changes, so that only those need their regret computed."""

import numpy as np

from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import load_codes, number
from polars_utility._engine.lanes import WIDTH, Array, bits

# For each byte: the positions of the bits that are set, and in the last place their number.
SET_BITS = np.array(
    [
        [*sorted(range(8), key=lambda bit: not byte >> bit & 1), byte.bit_count()]
        for byte in range(256)
    ],
    np.uint8,
)


@kernel
def find_changes(
    start: int, stop: int, new: Array, old: Array, actions: int, set_bits: Array, rows: Array
) -> int:
    """List the rows where `old` is an action and `new` another; returns how many there are.

    `rows` needs `WIDTH` spare places. Changes are scattered, so no branch depends on them.
    """
    found = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        before = load_codes(old, row, count)
        changed = bits((abs(load_codes(new, row, count) - before) > 0.0) & (before < actions))
        for first in range(0, WIDTH, 8):
            byte = changed >> first & 255
            for i in range(8):
                rows[max(found, 0) + i] = row + first + set_bits[byte, i]
            found += set_bits[byte, 8]
    return found


@kernel
def copy_rows(sources: Array, rows: Array, into: Array) -> None:
    """Copy these rows of each source into its line of `into`."""
    for k in range(len(sources)):
        source, line = sources[k : k + 1], into[k]
        for i in range(len(rows)):
            line[i] = number(source, 0, rows[i])
