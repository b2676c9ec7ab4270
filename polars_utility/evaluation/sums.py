"""Sums from which means and standard errors follow, and which add up across batches.

A record holds the sums of some rows of one group, as one row of a matrix. Its weights are divided
by a scale, so that their squares stay in range. Its squares are taken about a centre near its
mean, so that a large mean costs no digits.
"""

import enum
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.batch import output
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.lanes import Array, accumulate
from polars_utility.errors import InvalidDataError
from polars_utility.evaluation.inputs import CODE, Inputs, Rows

# The moments of one stratum, for values u with weights w and deviations d from the centre:
# rows, rows whose w is above 0, then the sums of w, w u, w d, w w, w w d and w w d d.
CENTRE, ROWS, WEIGHTED_ROWS, W, WU, WD, WW, WWD, WWDD = range(9)
_MOMENT_POWERS = [0, 0, 0, 1, 1, 1, 2, 2, 2]
_NONE = np.empty(0)
# Up to here, a pass for each bin is the quicker, since it takes many rows at once.
_FEW_BINS = 3


class Adds(enum.Enum):
    """What each row adds to the bin of a tally that its code picks."""

    ONE = enum.auto()
    WEIGHT = enum.auto()
    WEIGHTED_AMOUNT = enum.auto()
    SQUARE_WEIGHTED_AMOUNT = enum.auto()

    @property
    def power(self) -> int:
        return 0 if self is Adds.ONE else 2 if self is Adds.SQUARE_WEIGHTED_AMOUNT else 1


class Terms(NamedTuple):
    """What a slab of rows adds. A code past the last stratum, or the last bin, adds nothing."""

    values: Array
    strata: Array
    # Each tally's codes, and its amounts if it has any. One that gains nothing may be left out.
    tallies: dict[str, tuple[Array, Array | None]]


class Totals(NamedTuple):
    """`moments` are 9 x strata x groups, and each tally is bins x groups."""

    moments: Array
    tallies: dict[str, Array]

    def standard_error(self, factors: Array | float = 1) -> Array:
        """Of the mean over strata that are reweighted by `factors`."""
        m, count = self.moments, self.moments[WEIGHTED_ROWS]
        variances = factors**2 * spread(m) * ratio(count, count - 1)
        variances = np.where(factors * count == 0, 0, variances)
        return ratio(np.sqrt(variances.sum(axis=0)), (factors * m[W]).sum(axis=0))


def spread(moments: Array) -> Array:
    """The sum of the squares of the weighted deviations from the mean."""
    shift = ratio(moments[WD], moments[W])
    squares: Array = moments[WWDD] - 2 * shift * moments[WWD] + shift**2 * moments[WW]
    return squares.clip(0)


@np.errstate(all="ignore")
def ratio(top: Array, bottom: Array) -> Array:
    """NaN where there is nothing to divide by."""
    return np.where(bottom != 0, top / bottom, np.nan)


def only(values: Array, chosen: Array) -> Array:
    """0 in the other rows, even if they hold NaN."""
    kept = output(len(values))
    _keep(values, chosen, kept)
    return kept


@kernel
def _keep(values: Array, chosen: Array, kept: Array) -> None:
    for row in range(len(kept)):
        value = values[row]
        kept[row] = value if chosen[row] else 0.0


def check_weights(weights: Array) -> float:
    """Returns the largest."""
    largest = weights.max(initial=0)
    if not (weights.min(initial=0) >= 0 and largest < math.inf):
        value = weights[~((weights >= 0) & (weights < math.inf))][0]
        raise InvalidDataError(f"A weight is {value}; weights must be finite and at least 0.")
    return float(largest)


def weights_of(rows: Rows) -> tuple[Array | None, float]:
    """The rows' weights if they have any, and a power of two near the largest, or else 0."""
    if "weight" not in rows.numbers:
        return None, 1.0
    largest = check_weights(rows.numbers["weight"][0])
    return rows.numbers["weight"][0], math.ldexp(0.5, math.frexp(largest)[1]) if largest else 0.0


class Ledger:
    """The columns of a record: its scale, the moments of each stratum, then the tallies' bins."""

    def __init__(self, strata: int, tallies: Mapping[str, tuple[int, Adds]]) -> None:
        self.strata, self.tallies = strata, dict(tallies)
        powers = [0, *_MOMENT_POWERS * strata]
        self._moments, self._places = slice(1, len(powers)), {}
        for name, (size, adds) in self.tallies.items():
            self._places[name] = slice(len(powers), len(powers) + size)
            powers += [adds.power] * size
        self._powers, self.width = np.array(powers), len(powers)

    def records(
        self, rows: Rows, terms: Terms, edges: Array, repeats: Array | None = None
    ) -> Array:
        """A record for each run of rows between two `edges`. Unweighted rows may have `repeats`."""
        weights, scale = weights_of(rows)
        by_power = dict.fromkeys(range(3), _NONE if repeats is None else repeats)
        if weights is not None:
            by_power[1] = np.divide(weights, scale or 1, out=output(len(weights)))
            if any(adds.power == 2 for _, adds in self.tallies.values()):
                by_power[2] = by_power[1] ** 2
        records = np.zeros((len(edges) - 1, self.width))
        records[:, 0] = scale
        own = _NONE if weights is None else by_power[1]
        moments = np.zeros((len(records), self.strata + 1, 9))
        _moments(edges, terms.values, terms.strata, own, by_power[0], moments)
        records[:, self._moments] = moments[:, :-1].reshape(len(records), 9 * self.strata)
        for name, (codes, amounts) in terms.tallies.items():
            size, adds = self.tallies[name]
            records[:, self._places[name]] = tally(
                codes, size, edges, amounts, by_power[adds.power]
            )
        return records

    def counted(
        self, inputs: Inputs, terms: Callable[[Rows], Terms], kinds: Array, counts: Array
    ) -> Totals:
        """From groups x counts of some combinations of labels."""
        groups, places = np.nonzero(counts)
        rows, edges = inputs.separated(kinds[places]), groups.searchsorted(range(len(counts) + 1))
        repeats = counts[groups, places].astype(np.float64)
        return self.totals(self.records(rows, terms(rows), edges, repeats))

    def merged(self, records: Array, offsets: Array) -> Totals:
        """The totals of groups whose records lie between `offsets`."""
        counts = np.diff(offsets)
        if (counts == 1).all():
            return self.totals(records)

        def combined(values: Array, how: np.ufunc = np.add) -> Array:
            result = np.zeros((len(counts), *values.shape[1:]))
            if len(values):
                result[counts > 0] = how.reduceat(values, offsets[:-1][counts > 0])
            return result

        scales = np.repeat(combined(records[:, 0], np.maximum), counts)
        factors = np.nan_to_num(ratio(records[:, 0], scales))[:, None] ** self._powers
        records = np.where(factors == 0, 0, records * factors)
        m = self.totals(records).moments
        means = ratio(combined(m[WU].T), combined(m[W].T))
        shift = m[CENTRE] - np.repeat(np.where(np.isfinite(means), means, 0), counts, axis=0).T
        m[WWDD] += 2 * shift * m[WWD] + shift**2 * m[WW]
        m[WWD] += shift * m[WW]
        m[WD] += shift * m[W]
        return self.totals(combined(records))

    def totals(self, records: Array) -> Totals:
        """Views of one record for each group."""
        moments = records[:, self._moments].reshape(len(records), self.strata, 9).T
        return Totals(moments, {name: records[:, at].T for name, at in self._places.items()})


def tally(
    codes: Array, size: int, edges: Array, amounts: Array | None = None, weights: Array = _NONE
) -> Array:
    """Runs x bins."""
    # Neighbouring rows add to different copies of a bin, so that neither waits for the other.
    copies = 4 if (len(edges) - 1) * size * 16 < len(codes) else 1
    bins = np.zeros((len(edges) - 1, copies, size + 1))
    whole = np.ascontiguousarray
    _tally(edges, whole(codes), _NONE if amounts is None else whole(amounts), whole(weights), bins)
    return np.asarray(bins[:, :, :size].sum(axis=1))


def distinct(keys: Array, size: int, repeats: Array | None = None) -> tuple[Array, Array]:
    """The keys below `size` that occur, in order, and how often each does."""
    if size <= 4 * len(keys):
        counts = tally(keys.astype(CODE, copy=False), size, np.array([0, len(keys)]), repeats)[0]
        keys = np.flatnonzero(counts)
        return keys, counts[keys]
    keys, places = np.unique(keys, return_inverse=True)
    return keys, np.bincount(places, repeats).astype(np.float64)


@kernel
def _tally(edges: Array, codes: Array, amounts: Array, weights: Array, bins: Array) -> None:
    copy_mask, spare = np.uint64(bins.shape[1] - 1), np.uint64(bins.shape[2] - 1)
    for run in range(len(edges) - 1):
        start, stop = edges[run], edges[run + 1]
        counting = not len(amounts) and not len(weights)
        if spare <= _FEW_BINS * (4 if counting else 1) and 64 <= stop - start < 2**31:
            for code in range(spare):
                if counting:
                    bins[run, 0, code] = _count(codes[start:stop], np.uint32(code))
                else:
                    bins[run, 0, code] = _total(
                        codes[start:stop], np.uint32(code), amounts[start:stop], weights[start:stop]
                    )
            continue
        for row in range(np.uint64(start), np.uint64(stop)):
            amount = amounts[row] if len(amounts) else 1.0
            if len(weights):
                # A weight of 0 would turn an infinite utility into NaN.
                amount = weights[row] * amount if weights[row] > 0 else 0.0
            bins[run, row & copy_mask, min(np.uint64(codes[row]), spare)] += amount


@inlined
def _count(codes: Array, code: Any) -> int:
    count = np.int32(0)
    for row in range(len(codes)):
        count = np.int32(count + (codes[row] == code))
    return int(count)


@inlined
def _total(codes: Array, code: Any, amounts: Array, weights: Array) -> float:
    total = 0.0
    for row in range(len(codes)):
        weight = weights[row] if len(weights) else 1.0
        amount = weight * (amounts[row] if len(amounts) else 1.0)
        total = accumulate(total, amount if (codes[row] == code) & (weight > 0) else 0.0)
    return total


@kernel
def _moments(
    edges: Array, values: Array, strata: Array, weights: Array, repeats: Array, moments: Array
) -> None:
    """Fills runs x strata x 9. The last stratum is a spare, for the rows that do not count."""
    spare = np.uint64(moments.shape[1] - 1)
    for run in range(len(edges) - 1):
        start, stop, own = np.uint64(edges[run]), np.uint64(edges[run + 1]), moments[run]
        if spare <= _FEW_BINS and not len(repeats):
            for stratum in range(len(own) - 1):
                rows = slice(edges[run], edges[run + 1])
                code = np.uint32(stratum)
                _moments_of(values[rows], strata[rows], code, weights[rows], own[stratum])
            continue
        for row in range(start, stop):
            m = own[min(np.uint64(strata[row]), spare)]
            times = repeats[row] if len(repeats) else 1.0
            weight = weights[row] if len(weights) else 1.0
            m[ROWS] += times
            if weight > 0:
                m[WEIGHTED_ROWS] += times
                m[W] += times * weight
                m[WW] += times * weight * weight
                m[WU] += times * weight * values[row]
        for stratum in range(len(own)):
            own[stratum, CENTRE] = _finite_or_zero(own[stratum, WU] / own[stratum, W])
        for row in range(start, stop):
            m = own[min(np.uint64(strata[row]), spare)]
            times = repeats[row] if len(repeats) else 1.0
            weight = weights[row] if len(weights) else 1.0
            if weight > 0:
                deviation = weight * (values[row] - m[CENTRE])
                m[WD] += times * deviation
                m[WWD] += times * weight * deviation
                m[WWDD] += times * deviation * deviation


@inlined
def _moments_of(values: Array, strata: Array, stratum: Any, weights: Array, m: Array) -> None:
    """The same for one stratum, whose sums can stay in registers."""
    weighted = w = ww = wu = wd = wwd = wwdd = 0.0
    for row in range(len(values)):
        weight = weights[row] if len(weights) else 1.0
        weight, value = weight if strata[row] == stratum else 0.0, values[row]
        weighted = accumulate(weighted, 1.0 if weight > 0 else 0.0)
        w, ww = accumulate(w, weight), accumulate(ww, weight * weight)
        wu = accumulate(wu, weight * value if weight > 0 else 0.0)
    m[ROWS], m[WEIGHTED_ROWS], m[W], m[WW], m[WU] = _count(strata, stratum), weighted, w, ww, wu
    m[CENTRE] = centre = _finite_or_zero(wu / w)
    for row in range(len(values)):
        weight = weights[row] if len(weights) else 1.0
        weight, value = weight if strata[row] == stratum else 0.0, values[row]
        d = weight * (value - centre) if weight > 0 else 0.0
        wd, wwd, wwdd = accumulate(wd, d), accumulate(wwd, weight * d), accumulate(wwdd, d * d)
    m[WD], m[WWD], m[WWDD] = wd, wwd, wwdd


@inlined
def _finite_or_zero(value: float) -> float:
    return value if math.isfinite(value) else 0.0
