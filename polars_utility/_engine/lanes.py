"""Arithmetic on sixteen rows at once, for kernels.

A `Lanes` value holds one float from each of `WIDTH` rows, in SIMD registers. The operators
`+ - * /`, comparisons, `abs`, and `& | ~` on the resulting masks work lane by lane, and plain
numbers mix in. So one kernel is vectorised for every table shape, with nothing to unroll or to
compile again.

`lowering` gives these functions their machine code. The NumPy bodies here let a Float64 kernel run
on a few rows before Numba is loaded, with the same bits as long as it avoids `multiply_add`.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Lanes = Any
type Mask = Any
type Array = NDArray[Any]

WIDTH = 16

# How a number is stored in memory.
FLOAT64, FLOAT32, INT64 = range(3)
_STORED = [np.float64, np.float32, np.int64]


class _Value(np.ndarray[Any, Any]):
    """An array that `+=` and its like replace, as they would a register, and do not change."""

    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__, __itruediv__ = np.ndarray.__mul__, np.ndarray.__truediv__  # type: ignore[assignment]
    __iand__, __ior__ = np.ndarray.__and__, np.ndarray.__or__  # type: ignore[assignment]


def memory(address: int, stride: int, dtype: Any, count: int) -> Array:
    """The numbers at an address, which the caller must keep alive."""
    size = (count - 1) * stride + np.dtype(dtype).itemsize
    block: Any = (ctypes.c_char * int(size)).from_address(int(address))
    return np.ndarray(count, dtype, block, strides=(stride,))


def doubles(value: float | Lanes) -> Lanes:
    """Float64 lanes: a number repeated, or other lanes converted."""
    return np.full(WIDTH, value, np.float64).view(_Value)


def singles(value: float | Lanes) -> Lanes:
    """Float32 lanes: a number repeated, or other lanes converted."""
    return np.full(WIDTH, value, np.float32).view(_Value)


def where(mask: Mask, yes: Lanes, no: Lanes) -> Lanes:
    return np.asarray(np.where(mask, yes, no)).view(_Value)


def larger(a: Lanes, b: Lanes) -> Lanes:
    """`a` where it exceeds `b`, else `b`: NaN in `a` is dropped and NaN in `b` is kept."""
    return where(a > b, a, b)


def smaller(a: Lanes, b: Lanes) -> Lanes:
    """`a` where it is below `b`, else `b`."""
    return where(a < b, a, b)


def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Rounded once or twice, as the processor prefers."""
    return a * b + c


def square_root(value: Lanes) -> Lanes:
    return np.sqrt(value)


def rounded_down(value: Lanes) -> Lanes:
    return np.floor(value)


def two_to_the(whole: Lanes) -> Lanes:
    """Powers of two, for whole exponents from -1022 to 1023."""
    return ((whole + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)


def exponent_of(value: Lanes) -> Lanes:
    """The binary exponent of positive Float64 lanes, which is -1023 for subnormal ones."""
    return doubles((value.view(np.uint64) >> 52) - 1023.0)


def add_up(value: Lanes) -> float:
    """The sum of the lanes, always in the same order."""
    while half := len(value) // 2:
        value = value[:half] + value[half:]
    return float(value[0])


def accumulate(total: float, number: float) -> float:
    """Their sum. A loop of these may add in any order, and so take many rows at once."""
    return total + number


def largest_lane(value: Lanes) -> float:
    """The largest of some lanes that hold no NaN."""
    return float(value.max())


def bits(mask: Mask) -> int:
    """An integer whose bit i is lane i of the mask."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def lowest_bit(number: int) -> int:
    """The position of the lowest bit that is set."""
    return (number & -number).bit_length() - 1


def fetch(scratch: Array, slot: int) -> Lanes:
    """Lanes number `slot` of a flat float array."""
    return scratch[slot * WIDTH : (slot + 1) * WIDTH].copy().view(_Value)


def stash(scratch: Array, slot: int, value: Lanes) -> None:
    """Store lanes number `slot` of a flat array, converting to its type."""
    scratch[slot * WIDTH : (slot + 1) * WIDTH] = value


def gather(table: Array, index: Lanes) -> Lanes:
    """`table.flat[index]` for a contiguous Float64 array and whole, in-range indices."""
    return doubles(table.flat[index.astype(np.int64)])


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def read_lanes(address: int, stride: int, kind: int, count: int) -> Lanes:
    """`count` numbers, `stride` bytes apart, as Float64. Spare lanes repeat the last."""
    values = memory(address, stride, _STORED[kind], count)
    result = doubles(values[-1])
    result[:count] = values
    return result


def read_codes(address: int, size: int, count: int) -> Lanes:
    """`count` adjacent unsigned integers of `size` bytes, as Float64. Spare lanes are 0."""
    result = doubles(0.0)
    result[:count] = memory(address, size, f"u{size}", count)
    return result


def read_number(address: int, kind: int) -> float:
    return np.float64(memory(address, 0, _STORED[kind], 1)[0])


def write_lanes(address: int, stride: int, count: int, value: Lanes) -> None:
    """Store the first `count` Float64 lanes, `stride` bytes apart."""
    memory(address, stride, np.float64, count)[:] = value[:count]


def write_codes(address: int, size: int, count: int, value: Lanes) -> None:
    """Store the first `count` lanes as adjacent integers of `size` bytes."""
    memory(address, size, f"u{size}", count)[:] = value[:count]


def require(condition: bool) -> None:
    """Raise IndexError unless `condition` holds. Compiled, only under `NUMBA_BOUNDSCHECK=1`."""
    if not condition:
        raise IndexError("index is out of bounds")


def prefetch(address: int) -> None:
    """Start loading a cache line. Any address is safe."""


def call(address: int, actual: float, prediction: float, parameters: Array) -> float:
    """Call the C function `double (double, double, double *)` at an address."""
    number = ctypes.c_double
    function = ctypes.CFUNCTYPE(number, number, number, ctypes.c_void_p)(address)
    return float(function(actual, prediction, address_of(parameters)))
