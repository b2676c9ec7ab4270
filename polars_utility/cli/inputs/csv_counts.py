"""Counting the separators in a block of CSV, in a small part of the time that parsing it takes."""

import numpy as np
from numpy.typing import NDArray


def count(block: bytes, byte: bytes) -> int:
    """Several times as fast as `bytes.count`, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte)))


def separators_between_cells(rows: bytes, separator: bytes, line_end: bytes) -> int | None:
    """How many separators are outside quotes, or None unless quotes enclose only whole cells."""
    if b'"' not in rows:
        return count(rows, separator)
    quotes, separators = _places(rows, b'"'), _places(rows, separator)
    quoted = _odd_so_far(quotes)
    if quoted[-1] >> 63:
        return None
    # A doubled quote inside a cell counts as one that closes it and one that opens it again.
    edges = quotes | separators | _places(rows, line_end)
    may_open = edges << 1
    may_open[1:] |= edges[:-1] >> 63
    may_open[0] |= 1
    if b"\r" in rows:
        edges |= _places(rows, b"\r")
    edges[len(rows) // 64] |= np.uint64(1 << len(rows) % 64)
    may_close = edges >> 1
    may_close[:-1] |= edges[1:] << 63
    if (quotes & ~(quoted & may_open | ~quoted & may_close)).any():
        return None
    return int(np.bitwise_count(separators & ~quoted).sum())


def _places(block: bytes, byte: bytes) -> NDArray[np.uint64]:
    """A bit for each byte of the block, lowest first, and at least one to spare."""
    bits = np.packbits(np.frombuffer(block, np.uint8) == ord(byte), bitorder="little")
    words = np.zeros(len(block) // 64 + 1, "<u8")
    words.view(np.uint8)[: len(bits)] = bits
    return words


def _odd_so_far(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Set where an odd number of bits are set up to and including that place."""
    odd = bits.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        odd ^= odd << shift
    # A word is inverted if those before it hold an odd number.
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd
