"""Kernels on raw model output: the largest score, and scores turned into probabilities.

Those that give probabilities are stages: see `_engine/stages.py`.
"""

import math

from polars_utility._engine import faults
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.elementary import exp
from polars_utility._engine.kernels.rows import (
    load,
    load_probabilities,
    or_else,
    put,
    put_codes,
    record,
)
from polars_utility._engine.lanes import WIDTH, Array, Lanes, doubles, fetch, larger, stash, where


@kernel
def largest(
    start: int, stop: int, sources: Array, targets: Array, found: Array, scratch: Array
) -> int:
    """Write the position of each row's first largest score."""
    faulty = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        best, choice, fault = doubles(-math.inf), doubles(0.0), doubles(0.0)
        for k in range(len(sources)):
            score = load(sources, k, row, count)
            fault = where(score == score, fault, faults.NOT_A_NUMBER)
            choice = where(score > best, k, choice)
            best = larger(score, best)
        put_codes(targets, 0, row, count, choice)
        faulty += record(fault, row, count, found, scratch)
    return faulty


@inlined
def load_logits(sources: Array, width: int, row: int, count: int, into: Array) -> Lanes:
    """Load logits less their largest; returns each row's fault."""
    top, fault, infinite = doubles(-math.inf), doubles(0.0), doubles(0.0)
    for k in range(width):
        value = load(sources, k, row, count)
        top = larger(value, top)
        fault = where(value == value, fault, faults.BAD_LOGIT)
        infinite += where(value == math.inf, doubles(1.0), 0.0)
        stash(into, k, value)
    for k in range(width):
        value = fetch(into, k)
        stash(into, k, where(value == top, 0.0, value - top))
    # One logit of +inf is certainty; two have no meaning.
    fault = where(infinite > 1.0, faults.BAD_LOGIT, fault)
    return or_else(fault, top > -math.inf, faults.NO_MASS)


@inlined
def _load_amounts(sources: Array, width: int, row: int, count: int, into: Array) -> Lanes:
    """Load amounts over their largest, so that no sum overflows; returns each row's fault."""
    top = fault = doubles(0.0)
    for k in range(width):
        value = load(sources, k, row, count)
        top = larger(value, top)
        fault = where(value >= 0.0, fault, faults.BAD_AMOUNT)
        stash(into, k, value)
    for k in range(width):
        stash(into, k, fetch(into, k) / top)
    return where(top < math.inf, fault, faults.BAD_AMOUNT)


@kernel
def softmax(
    start: int,
    stop: int,
    sources: Array,
    targets: Array,
    found: Array,
    scratch: Array,
    temperature: float,
) -> int:
    width, faulty = len(targets), 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        fault, total = load_logits(sources, width, row, count, scratch), doubles(0.0)
        for k in range(width):
            amount = exp(fetch(scratch, k) * (1 / temperature))
            stash(scratch, k, amount)
            total += amount
        for k in range(width):
            put(targets, k, row, count, fetch(scratch, k) / total)
        faulty += record(fault, row, count, found, scratch)
    return faulty


@kernel
def logistic(
    start: int,
    stop: int,
    sources: Array,
    targets: Array,
    found: Array,
    scratch: Array,
    temperature: float,
) -> int:
    """Probabilities from one column of log-odds."""
    faulty = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        logit = load(sources, 0, row, count)
        odds = exp(abs(logit) * (-1 / temperature))
        put(targets, 0, row, count, where(logit > 0.0, 1.0, odds) / (odds + 1.0))
        fault = where(logit == logit, doubles(0.0), faults.BAD_LOGIT)
        faulty += record(fault, row, count, found, scratch)
    return faulty


@kernel
def reweight(
    start: int,
    stop: int,
    sources: Array,
    targets: Array,
    found: Array,
    scratch: Array,
    are_amounts: bool,
) -> int:
    """Multiply probabilities or amounts by the further sources, if any, and divide by the sum.

    A weight of NaN marks priors that are no distribution.
    """
    width, faulty = len(targets), 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        if are_amounts:
            fault = _load_amounts(sources, width, row, count, scratch)
        else:
            fault = load_probabilities(sources, width, row, count, scratch)
        total = doubles(0.0)
        for k in range(width):
            if len(sources) > width:
                weight = load(sources, width + k, row, count)
                fault = where(weight == weight, fault, faults.BAD_PRIOR)
                stash(scratch, k, fetch(scratch, k) * weight)
            total += fetch(scratch, k)
        for k in range(width):
            put(targets, k, row, count, fetch(scratch, k) / total)
        fault = or_else(fault, total > 0.0, faults.NO_MASS)
        faulty += record(fault, row, count, found, scratch)
    return faulty
