"""The commonest cases, sixteen rows at a time: a normal forecast, and plain samples.

These kernels judge nothing. A row that is invalid, extreme or close to a tie is marked `DOUBTFUL`,
and the general kernel decides it. They return how many rows they marked.
"""

import functools
import math

import numpy as np

from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.bell import LEAST_TAIL, tail_and_excess, tail_distance
from polars_utility._engine.kernels.rows import load, number, store
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    Mask,
    add_up,
    bits,
    doubles,
    fetch,
    larger,
    smaller,
    stash,
    where,
)
from polars_utility.decisions.continuous.allowed import read_allowed
from polars_utility.forecast.lists import first_lanes

DOUBTFUL = 250
# Beyond this many samples, selecting row by row is the faster.
MOST_RANKED = 128
SCRATCH = MOST_RANKED * WIDTH


@inlined
def _read(sources: Array, index: int, picks: Array, i: int, count: int, scratch: Array) -> Lanes:
    if not len(picks):
        return load(sources, index, i, count)
    for lane in range(count):
        scratch[lane] = number(sources, index, picks[i + lane])
    return fetch(scratch, 0)


@inlined
def _write(
    value: Lanes, sure: Mask, picks: Array, i: int, count: int, found: Array, results: Array,
    scratch: Array,
) -> int:  # fmt: skip
    if len(picks):
        stash(scratch, 0, value)
        for lane in range(count):
            results[picks[i + lane]] = scratch[lane]
    else:
        store(results, i, count, value)
    doubtful = bits(~sure)
    return _mark(doubtful, picks, i, count, found) if doubtful else 0


@compiled
def _mark(lanes: int, picks: Array, i: int, count: int, found: Array) -> int:
    marked = 0
    for lane in range(count):
        if lanes >> lane & 1:
            found[picks[i + lane] if len(picks) else i + lane] = DOUBTFUL
            marked += 1
    return marked


@inlined
def _priced(under: Lanes, over: Lanes) -> Mask:
    return (under >= 0.0) & (over >= 0.0) & (under + over > 0.0) & (under + over < math.inf)


@inlined
def _risk(table: Array, gap: Lanes, sd: Lanes, under: Lanes, over: Lanes) -> Lanes:
    """The expected linear loss of a prediction that is `gap` above the mean."""
    spread = (under + over) * sd * tail_and_excess(table, abs(gap) / sd)[1]
    return spread + larger(over * gap, -under * gap)


@inlined
def _standard_optimum(table: Array, under: Lanes, over: Lanes, slope: Lanes) -> Lanes:
    """The best prediction for a standard normal forecast, or NaN."""
    tail = smaller(under - slope, over + slope) / (under + over)
    z = where(tail >= LEAST_TAIL, tail_distance(table, tail), math.nan)
    z = where(under > slope, where(under - slope < over + slope, -z, z), -math.inf)
    return where(_priced(under, over), z, math.nan)


@kernel
def normal_optima(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array, table: Array,
    sources: Array, moves: Array, prices: Array, fixed: bool, limits: Array, choices: Array,
    slopes: Array,
) -> int:  # fmt: skip
    """Under a linear loss. If `fixed`, all rows have the same prices and no slope.

    A forecast may have `moves` or `limits`, but not both.
    """
    under = over = slope = z = doubles(0.0)
    marked = 0
    for i in range(start, stop, WIDTH):
        count = min(WIDTH, stop - i)
        if i == start or not fixed:
            under = _read(prices, 0, picks, i, count, scratch)
            over = _read(prices, 1, picks, i, count, scratch)
            if len(slopes):
                for lane in range(count):
                    scratch[lane] = slopes[picks[i + lane] if len(picks) else i + lane]
                slope = fetch(scratch, 0)
            z = _standard_optimum(table, under, over, slope)
        mean = _read(sources, 0, picks, i, count, scratch)
        sd = _read(sources, 1, picks, i, count, scratch)
        best, sure = mean + sd * z, sd >= 0.0
        if len(moves):
            scale = _read(moves, 2, picks, i, count, scratch)
            best = _read(moves, 1, picks, i, count, scratch) + scale * best
            lower = _read(moves, 3, picks, i, count, scratch)
            upper = _read(moves, 4, picks, i, count, scratch)
            # A certain value is left to `Moved`, which keeps short decimals as they are written.
            sure &= (sd > 0.0) & (scale > 0.0) & (abs(best) < math.inf) & (lower <= upper)
            best = smaller(larger(best, lower), upper)
        if len(limits):
            stash(scratch, 0, best)
            for lane in range(count):
                allowed = read_allowed(limits, choices, picks[i + lane] if len(picks) else i + lane)
                below, above = allowed.around(scratch[lane])
                scratch[WIDTH + lane] = below if allowed.possible() else math.nan
                scratch[2 * WIDTH + lane] = above
            sure &= (abs(mean) + sd < math.inf) & (best == best)
            best, higher = fetch(scratch, 1), fetch(scratch, 2)
            if bits(higher > best):
                low = _risk(table, best - mean, sd, under, over)
                high = _risk(table, higher - mean, sd, under, over) + slope * (higher - best)
                sure &= (higher == best) | (abs(high - low) > low * 1e-10)
                best = where(high < low, higher, best)
        marked += _write(
            best, sure & (abs(best) < math.inf), picks, i, count, found, results, scratch
        )
    return marked


@kernel
def pooled_optima(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array, table: Array,
    sources: Array, moves: Array, prices: Array,
) -> int:  # fmt: skip
    """For all rows of a mixture of normals under a linear loss: Newton's method in a bracket."""
    marked, parts = 0, len(sources) // 2
    for i in range(start, stop, WIDTH):
        count = min(WIDTH, stop - i)
        under, over = load(prices, 0, i, count), load(prices, 1, i, count)
        z = _standard_optimum(table, under, over, doubles(0.0))
        # A high level is mirrored, since a small probability keeps more of its digits.
        side, level = where(z > 0.0, doubles(-1.0), 1.0), smaller(under, over) / (under + over)
        low, high, narrowest = doubles(math.inf), doubles(-math.inf), doubles(math.inf)
        x, sure = doubles(0.0), abs(z) < math.inf
        for k in range(parts):
            weight, scale = load(moves, 5 * k, i, count), load(moves, 5 * k + 2, i, count)
            mean = load(moves, 5 * k + 1, i, count) + scale * load(sources, 2 * k, i, count)
            sd = scale * load(sources, 2 * k + 1, i, count)
            own = side * (mean + sd * z)
            sure &= (weight >= 0.0) & (scale > 0.0) & (sd > 0.0) & (abs(own) < math.inf)
            sure &= load(moves, 5 * k + 3, i, count) == -math.inf
            sure &= load(moves, 5 * k + 4, i, count) == math.inf
            low, high, narrowest = smaller(low, own), larger(high, own), smaller(narrowest, sd)
            x += weight * own
            stash(scratch, 3 * k, weight)
            stash(scratch, 3 * k + 1, side * mean)
            stash(scratch, 3 * k + 2, 1.0 / sd)
        moving = sure
        for _ in range(30):
            excess, density = -level, doubles(0.0)
            for k in range(parts):
                weight, precision = fetch(scratch, 3 * k), fetch(scratch, 3 * k + 2)
                gap = (x - fetch(scratch, 3 * k + 1)) * precision
                tail, beyond = tail_and_excess(table, abs(gap))
                excess += weight * where(gap < 0.0, tail, 1.0 - tail)
                density += weight * precision * (beyond + abs(gap) * tail)
            low, high = where(excess < 0.0, x, low), where(excess < 0.0, high, x)
            newton = x - excess / density
            close = abs(newton - x) < narrowest * 1e-8
            # Between components that lie far apart, rounding would decide the quantile.
            sure &= ~(moving & close) | (density * narrowest > level * 1e-4)
            inside = close | ((low < newton) & (newton < high))
            x = where(moving, where(inside, newton, (low + high) * 0.5), x)
            moving &= ~close
            if not bits(moving):
                break
        marked += _write(side * x, sure & ~moving, picks, i, count, found, results, scratch)
    return marked


@kernel
def normal_utilities(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array, table: Array,
    sources: Array, prices: Array, predictions: Array,
) -> int:  # fmt: skip
    """Under a linear loss."""
    marked = 0
    for i in range(start, stop, WIDTH):
        count = min(WIDTH, stop - i)
        under = _read(prices, 0, picks, i, count, scratch)
        over = _read(prices, 1, picks, i, count, scratch)
        mean = _read(sources, 0, picks, i, count, scratch)
        sd = _read(sources, 1, picks, i, count, scratch)
        risk = _risk(table, _read(predictions, 0, picks, i, count, scratch) - mean, sd, under, over)
        sure = _priced(under, over) & (sd > 0.0) & (risk < math.inf)
        marked += _write(0.0 - risk, sure, picks, i, count, found, results, scratch)
    return marked


@kernel
def normal_masses(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array, table: Array,
    sources: Array, breaks: Array,
) -> int:  # fmt: skip
    """For all rows, so `picks` is empty."""
    marked = 0
    for i in range(start, stop, WIDTH):
        count = min(WIDTH, stop - i)
        mean, sd = load(sources, 0, i, count), load(sources, 1, i, count)
        sure = (sd > 0.0) & (abs(mean) + sd < math.inf)
        previous, below = doubles(-math.inf), doubles(0.0)
        for k in range(len(breaks)):
            edge = load(breaks, k, i, count)
            tail = tail_and_excess(table, abs(edge - mean) / sd)[0]
            mass = larger(where(edge < mean, tail, 1.0 - tail), below)
            store(results[k], i, count, mass - below)
            sure &= edge >= previous
            previous, below = edge, mass
        marked += _write(1.0 - below, sure, picks, i, count, found, results[len(breaks)], scratch)
    return marked


@functools.cache
def selection_network(size: int, rank: int) -> Array:
    """The pairs that Batcher's merge sort puts in order, less those that cannot affect one rank."""
    pairs = []
    for run in (2**power for power in range((size - 1).bit_length())):
        for gap in (run >> shift for shift in range(run.bit_length())):
            for start in range(gap % run, size - gap, 2 * gap):
                lows = range(start, min(start + gap, size - gap))
                pairs += [(i, i + gap) for i in lows if i // (2 * run) == (i + gap) // (2 * run)]
    needed, kept = {rank}, []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int64).reshape(-1, 2).copy()


@kernel
def ranked_samples(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array,
    members: Array, network: Array, rank: int,
) -> int:  # fmt: skip
    """For all rows, with a source for each member."""
    marked = 0
    for i in range(start, stop, WIDTH):
        count, total = min(WIDTH, stop - i), doubles(0.0)
        for k in range(len(members)):
            value = load(members, k, i, count)
            total += value
            stash(scratch, k, value)
        for k in range(len(network)):
            low, high = network[k, 0], network[k, 1]
            a, b = fetch(scratch, low), fetch(scratch, high)
            stash(scratch, low, smaller(a, b))
            stash(scratch, high, larger(a, b))
        best = fetch(scratch, rank)
        marked += _write(best, abs(total) < math.inf, picks, i, count, found, results, scratch)
    return marked


@kernel
def sample_means(
    start: int, stop: int, picks: Array, found: Array, results: Array, scratch: Array,
    sources: Array, offsets: Array,
) -> int:  # fmt: skip
    """For all rows of a List or Array. It sums in the same order as `Samples.average` does."""
    marked = 0
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        origin, totals = number(sources, 0, first) if first < end else math.nan, doubles(0.0)
        for i in range(first, end, WIDTH):
            gaps = load(sources, 0, i, WIDTH if i + WIDTH <= offsets[-1] else end - i) - origin
            totals += gaps if i + WIDTH <= end else first_lanes(gaps, end - i)
        results[row] = origin + add_up(totals) / (end - first)
        if not abs(results[row]) < math.inf:
            found[row] = DOUBTFUL
            marked += 1
    return marked
