"""Stages that apply a calibration, and that read the scores which one is fitted on.

`probabilities/calibration.py` gives the formula. Fitting and applying share `_load_scores`, so a
row falls on the same point of a curve in both, to the last bit.
"""

from polars_utility._engine import faults
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.elementary import exp, log
from polars_utility._engine.kernels.rows import load, load_probabilities, put, record
from polars_utility._engine.kernels.scores import load_logits
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    doubles,
    fetch,
    gather,
    larger,
    smaller,
    stash,
    where,
)

# What the sources hold. A lone logit is the last source, and the first is not read.
PROBABILITIES, LOGITS, LONE_LOGIT = range(3)


@inlined
def _load_scores(sources: Array, width: int, row: int, count: int, kind: int, into: Array) -> Lanes:
    """Load log-probabilities, or for two outcomes 0 and the log-odds; returns each row's fault."""
    if kind == LONE_LOGIT:
        odds = load(sources, 1, row, count)
        fault = where(odds == odds, doubles(0.0), faults.BAD_LOGIT)
        stash(into, 1, odds)
    elif kind == LOGITS:
        fault = load_logits(sources, width, row, count, into)
        if width == 2:
            stash(into, 1, fetch(into, 1) - fetch(into, 0))
        else:
            total = doubles(0.0)
            for k in range(width):
                total += exp(fetch(into, k))
            total = log(total)
            for k in range(width):
                stash(into, k, fetch(into, k) - total)
    else:
        fault = load_probabilities(sources, width, row, count, into)
        for k in range(width):
            stash(into, k, log(fetch(into, k)))
        if width == 2:
            stash(into, 1, fetch(into, 1) - fetch(into, 0))
    if width == 2:
        stash(into, 0, doubles(0.0))
    return fault


@kernel
def log_scores(
    start: int, stop: int, sources: Array, targets: Array, found: Array, scratch: Array, kind: int
) -> int:
    faulty = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        fault = _load_scores(sources, len(targets), row, count, kind, scratch)
        for k in range(len(targets)):
            put(targets, k, row, count, fetch(scratch, k))
        faulty += record(fault, row, count, found, scratch)
    return faulty


@inlined
def _along(score: Lanes, first: Lanes, last: Lanes, points: Array, stride: int) -> Lanes:
    """The curve from point `first` to `last`, found by bisection in steps from `stride` down.

    `points` has a row each of inputs, outputs, and slopes to the next point.
    """
    score = smaller(larger(score, gather(points[0], first)), gather(points[0], last))
    at = first
    while stride:
        ahead = smaller(at + stride, last)
        at = where(gather(points[0], ahead) <= score, ahead, at)
        stride //= 2
    return gather(points[1], at) + (score - gather(points[0], at)) * gather(points[2], at)


@kernel
def calibrated(
    start: int,
    stop: int,
    sources: Array,
    targets: Array,
    found: Array,
    scratch: Array,
    kind: int,
    sign: float,
    points: Array,
    stride: int,
    maps: Array,
    matrices: Array,
    deepest: float,
) -> int:
    """A further source, if any, has the number of each row's map.

    `maps` is 5 x outcomes x maps: a curve's first and last point, a scale, a shift, and where a
    row starts in `matrices`, which are stacked. `sign` is -1 for a lone logit of the first outcome.
    The scratch space needs two lanes for each outcome.
    """
    width, faulty = len(targets), 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        fault = _load_scores(sources, width, row, count, kind, scratch)
        group = load(sources, width, row, count) if len(sources) > width else doubles(0.0)
        group = smaller(larger(group, 0.0), maps.shape[2] - 1.0)
        for k in range(1 if width == 2 else 0, width):
            first, last = gather(maps[0, k], group), gather(maps[1, k], group)
            stash(scratch, k, _along(sign * fetch(scratch, k), first, last, points, stride))
        if width == 2:
            odds = sign * fetch(scratch, 1)
            rest = exp(-smaller(abs(odds), deepest))
            more, less = 1.0 / (1.0 + rest), rest / (1.0 + rest)
            put(targets, 0, row, count, where(odds > 0.0, less, more))
            put(targets, 1, row, count, where(odds > 0.0, more, less))
        else:
            _mix(width, group, maps, matrices, deepest, scratch)
            for k in range(width):
                put(targets, k, row, count, fetch(scratch, k))
        faulty += record(fault, row, count, found, scratch)
    return faulty


@inlined
def _mix(
    width: int, group: Lanes, maps: Array, matrices: Array, deepest: float, scratch: Array
) -> None:
    """From the curves' outputs to probabilities, in the same place."""
    top = doubles(-1e308)
    for k in range(width):
        value = doubles(0.0) if len(matrices) else fetch(scratch, k)
        if len(matrices) == width:
            for j in range(width):
                value += matrices[k, j] * fetch(scratch, j)
        elif len(matrices):
            first = gather(maps[4, k], group)
            for j in range(width):
                value += gather(matrices, first + j) * fetch(scratch, j)
        value = gather(maps[2, k], group) * value + gather(maps[3, k], group)
        top = larger(value, top)
        stash(scratch, width + k, value)
    total = doubles(0.0)
    for k in range(width):
        amount = exp(larger(fetch(scratch, width + k) - top, -deepest))
        total += amount
        stash(scratch, k, amount)
    for k in range(width):
        stash(scratch, k, fetch(scratch, k) / total)
