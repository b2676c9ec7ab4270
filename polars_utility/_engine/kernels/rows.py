"""Reading rows of probabilities inside kernels, and the rule for which are valid."""

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.batch import ADDRESS, AHEAD, END, FIRST, FLIP, KIND, STRIDE
from polars_utility._engine.jit import inlined
from polars_utility._engine.lanes import (
    FLOAT64,
    WIDTH,
    Array,
    Lanes,
    Mask,
    address_of,
    bits,
    doubles,
    fetch,
    larger,
    prefetch,
    read_codes,
    read_lanes,
    read_number,
    require,
    smaller,
    stash,
    where,
    write_codes,
    write_lanes,
)

# The extra millionth accepts values that are at a limit but for their storage.
RANGE_TOLERANCE = 1e-4 + 1e-6
SUM_TOLERANCE = 0.02 + 1e-6


@inlined
def require_rows(sources: Array, index: int, row: int, count: int) -> None:
    require((sources[index, FIRST] <= row) & (count > 0) & (row + count <= sources[index, END]))


@inlined
def load(sources: Array, index: int, row: int, count: int) -> Lanes:
    """Up to `WIDTH` rows of one source."""
    require_rows(sources, index, row, count)
    ahead = sources[index, AHEAD] + (row + 4 * WIDTH) * sources[index, STRIDE]
    prefetch(ahead)
    prefetch(ahead + 64)
    address = sources[index, ADDRESS] + row * sources[index, STRIDE]
    value = read_lanes(address, sources[index, STRIDE], sources[index, KIND], count)
    return 1.0 - value if sources[index, FLIP] else value


@inlined
def number(sources: Array, index: int, row: int) -> float:
    """One row of one source."""
    require_rows(sources, index, row, 1)
    value = read_number(
        sources[index, ADDRESS] + row * sources[index, STRIDE], sources[index, KIND]
    )
    return 1.0 - value if sources[index, FLIP] else value


@inlined
def load_numbers(column: Array, row: int, count: int) -> Lanes:
    """`count` values of a contiguous Float64 array. Spare lanes repeat the last."""
    require((row >= 0) & (row + count <= len(column)))
    return read_lanes(address_of(column) + row * 8, 8, FLOAT64, count)


@inlined
def store(column: Array, row: int, count: int, value: Lanes) -> None:
    """Write `count` Float64 lanes from `row` on, into a Float64 array of one dimension."""
    require((row >= 0) & (row + count <= len(column)))
    write_lanes(address_of(column) + row * column.strides[0], column.strides[0], count, value)


@inlined
def load_codes(codes: Array, row: int, count: int) -> Lanes:
    """`count` values of a contiguous array of unsigned integers. Spare lanes are 0."""
    require((row >= 0) & (row + count <= len(codes)))
    return read_codes(address_of(codes) + row * codes.itemsize, codes.itemsize, count)


@inlined
def store_codes(codes: Array, row: int, count: int, value: Lanes) -> None:
    """Write `count` whole numbers from `row` on, into a contiguous array of integers."""
    require((row >= 0) & (row + count <= len(codes)))
    write_codes(address_of(codes) + row * codes.itemsize, codes.itemsize, count, value)


@inlined
def look_up(table: Array, codes: Array, into: Array) -> None:
    """`table[codes]`, or its last entry. From a few entries, many rows are picked at once."""
    last = np.uint64(len(table) - 1)
    if last > 3:
        for row in range(len(codes)):
            into[row] = table[min(np.uint64(codes[row]), last)]
        return
    a, b, c, d = (
        table[0],
        table[min(np.uint64(1), last)],
        table[min(np.uint64(2), last)],
        table[last],
    )
    for row in range(len(codes)):
        code = codes[row]
        low, high = a if code == 0 else b, c if code == 2 else d
        into[row] = low if code < 2 else high


@inlined
def copy_range(sources: Array, start: int, stop: int, end: int, into: Array) -> None:
    """Rows of a source with `end` rows. `into` needs room for a whole number of lanes."""
    for row in range(start, stop, WIDTH):
        stash(
            into,
            (row - start) // WIDTH,
            load(sources, 0, row, WIDTH if row + WIDTH <= end else stop - row),
        )


@inlined
def put(targets: Array, index: int, row: int, count: int, value: Lanes) -> None:
    """Write up to `WIDTH` rows of one Float64 target. A target at address 0 takes nothing."""
    if targets[index, ADDRESS]:
        require_rows(targets, index, row, count)
        stride = targets[index, STRIDE]
        ahead = targets[index, AHEAD] + (row + 2 * WIDTH) * stride
        prefetch(ahead)
        prefetch(ahead + 64)
        write_lanes(targets[index, ADDRESS] + row * stride, stride, count, value)


@inlined
def put_codes(targets: Array, index: int, row: int, count: int, value: Lanes) -> None:
    """The same for a target of adjacent integers."""
    require_rows(targets, index, row, count)
    size = targets[index, STRIDE]
    write_codes(targets[index, ADDRESS] + row * size, size, count, value)


@inlined
def get_codes(targets: Array, index: int, row: int, count: int) -> Lanes:
    """Read back what `put_codes` wrote."""
    require_rows(targets, index, row, count)
    size = targets[index, STRIDE]
    return read_codes(targets[index, ADDRESS] + row * size, size, count)


@inlined
def load_probabilities(sources: Array, width: int, row: int, count: int, into: Array) -> Lanes:
    """Check, clip and normalise the first `width` sources; returns each row's fault."""
    total = mass = stray = doubles(0.0)
    for k in range(width):
        value = load(sources, k, row, count)
        total += value
        stray = larger(abs(value - 0.5), stray)
        value = smaller(larger(value, 0.0), 1.0)
        mass += value
        stash(into, k, value)
    if bits(~(mass == 1.0)):
        for k in range(width):
            stash(into, k, fetch(into, k) / mass)
    fault = where(abs(total - 1.0) <= SUM_TOLERANCE, doubles(0.0), faults.BAD_SUM)
    fault = where(total == total, fault, faults.NOT_A_NUMBER)
    return where(stray > 0.5 + RANGE_TOLERANCE, faults.OUT_OF_RANGE, fault)


@inlined
def load_distributions(
    sources: Array, width: int, parts: int, row: int, count: int, into: Array
) -> Lanes:
    """The same, where the `width` sources are several distributions of one size, end to end."""
    fault, size = doubles(0.0), width // parts
    for first in range(0, width, size):
        part = load_probabilities(sources[first:], size, row, count, into[first * WIDTH :])
        fault = larger(part, fault)
    return fault


@inlined
def or_else(fault: Lanes, sound: Mask, code: int) -> Lanes:
    """The earlier fault, or else this one in the rows that are not sound.

    Without AVX-512, two choices take less time than one on a combination of masks.
    """
    return where(fault > 0.0, fault, where(sound, doubles(0.0), code))


@inlined
def record(fault: Lanes, row: int, count: int, found: Array, scratch: Array) -> int:
    """Note the faults of these rows, keeping earlier ones; returns how many there are."""
    total = 0
    if bits(fault > 0.0):
        stash(scratch, 0, fault)
        for lane in range(count):
            if scratch[lane] and not found[row + lane]:
                found[row + lane] = int(scratch[lane])
                total += 1
    return total
