"""Scores that carry their labels: which rows are valid, and what the other outcomes get."""

from polars_utility._engine import faults
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.rows import RANGE_TOLERANCE, SUM_TOLERANCE
from polars_utility._engine.lanes import Array

# These faults come in addition to those in `faults.py`.
UNKNOWN_LABEL, REPEATED_LABEL, UNPAIRED, TOO_MUCH, NO_SCORES = range(32, 37)

# The code of a label that is no outcome, and of one that has not been looked up yet.
UNKNOWN, UNSEEN = -1, -2

# Each outcome's column is filled for this many rows at a time, so that wide results stay in cache.
BLOCK = 256


@inlined
def clipped(score: float) -> float:
    return min(max(score, 0.0), 1.0)


@inlined
def remainder(
    codes: Array,
    scores: Array,
    first: int,
    last: int,
    rounding: float,
    named_by: Array,
    into: Array,
) -> tuple[int, float]:
    """The fault of the row from `first` up to `last`, and what each outcome gets that it omits.

    Its scores go to their outcomes in `into`. `named_by[k]` is the `first` of the latest row that
    named outcome k, and `rounding` is the machine epsilon of the scores. This also runs as plain
    Python, on lists and a dict.
    """
    total = 0.0
    # Once the compiler sees that an index is not negative, it stops wrapping it around.
    for i in range(max(first, 0), last):
        code, score = codes[i], scores[i]
        if code < 0:
            return UNKNOWN_LABEL, 0.0
        if named_by[code] == first:
            return REPEATED_LABEL, 0.0
        named_by[code] = first
        if not abs(score - 0.5) <= 0.5 + RANGE_TOLERANCE:
            return faults.OUT_OF_RANGE if score == score else faults.NOT_A_NUMBER, 0.0
        into[code] = clipped(score)
        total += clipped(score)
    count, left = last - first, 1.0 - total
    if left < -SUM_TOLERANCE:
        return TOO_MUCH, 0.0
    if count == len(named_by):
        return faults.BAD_SUM if left > SUM_TOLERANCE else 0, 0.0
    if count == 0:
        return NO_SCORES, 0.0
    # What only rounding leaves over must not make an impossible outcome possible.
    return 0, left / (len(named_by) - count) if left > (count - 1) * rounding else 0.0


@kernel
def spread(
    start: int,
    stop: int,
    codes: Array,
    scores: Array,
    offsets: Array,
    rounding: float,
    result: Array,
    found: Array,
    named_by: Array,
    shares: Array,
) -> int:
    """Fill in `result[outcome, row]` and each row's fault; returns how many faults there are."""
    total = 0
    for top in range(start, stop, BLOCK):
        count, before = min(BLOCK, stop - top), total
        ends, faulty, block = offsets[top : top + count + 1], found[top:], result[:, top:]
        for row in range(count):
            fault, shares[row] = remainder(
                codes, scores, ends[row], ends[row + 1], rounding, named_by, block[:, row]
            )
            if fault and not faulty[row]:
                faulty[row] = fault
                total += 1
        if ends[count] - ends[0] == count * len(result) and total == before:
            continue  # Every row named every outcome.
        for outcome in range(len(result)):
            column = result[outcome, top : top + count]
            for row in range(count):
                column[row] = shares[row]
        for row in range(count):
            for i in range(max(ends[row], 0), ends[row + 1]):
                block[max(codes[i], 0), row] = clipped(scores[i])
    return total


@inlined
def _slot(key: int, keys: Array, values: Array) -> int:
    """Where a hash is, or belongs, in an open table whose size is a power of two."""
    mask = len(keys) - 1
    slot = (key >> 32) & mask
    while keys[slot] != key and values[slot] != UNSEEN:
        slot = (slot + 1) & mask
    return slot


@kernel
def remember(hashes: Array, codes: Array, keys: Array, values: Array) -> None:
    """Put the code of each hash in the table, which starts with `UNSEEN` in all `values`."""
    for i in range(len(hashes)):
        slot = _slot(hashes[i], keys, values)
        keys[slot], values[slot] = hashes[i], codes[i]


@kernel
def recall(start: int, stop: int, hashes: Array, keys: Array, values: Array, codes: Array) -> int:
    """Find the code of each hash; returns how many are not in the table."""
    unseen = 0
    given, found = hashes[start:stop], codes[start:stop]
    for i in range(len(given)):
        found[i] = values[_slot(given[i], keys, values)]
        unseen += found[i] == UNSEEN
    return unseen
