"""For each threshold: how many rows are at or above it, and what share of those have the event.

Arrays are groups x thresholds. Variances are sandwich estimates, which allow for weights; without
weights they are the binomial's, and Greenwood's for censored rows.
"""

from typing import NamedTuple

import numpy as np

from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility.evaluation.sums import ratio, tally

_CELLS = 4096


class Mass(NamedTuple):
    """The sum of some rows' weights, and of their squares."""

    weight: Array
    squares: Array

    def less(self, part: Mass) -> Mass:
        return Mass(self.weight - part.weight, self.squares - part.squares)

    def everyone(self) -> Mass:
        return Mass(self.weight[:, :1], self.squares[:, :1])


class Share(NamedTuple):
    """An estimated share, and the number of equally weighted rows that would be as precise."""

    value: Array
    size: Array

    @classmethod
    def estimated(cls, value: Array, variance: Array, rows: Mass) -> Share:
        kish = np.nan_to_num(ratio(rows.weight**2, rows.squares))
        inside = (value > 0) & (value < 1) & (variance > 0)
        return cls(value, np.where(inside, ratio(value * (1 - value), variance), kish))

    @classmethod
    def of(cls, part: Mass, whole: Mass) -> Share:
        value = ratio(part.weight, whole.weight)
        spread = (1 - value) ** 2 * part.squares + value**2 * whole.less(part).squares
        return cls.estimated(value, ratio(spread, whole.weight**2), whole)

    def smoothed(self, hits: int = 1) -> tuple[Array, Array]:
        """The share and its variance once two rows are added, of which some are `hits`.

        That keeps an interval honest where the share is near 0 or 1 (Bonett and Price, 2012).
        """
        value = (np.nan_to_num(self.value) * self.size + hits) / (self.size + 2)
        return value, value * (1 - value) / (self.size + 2)


class Treated(NamedTuple):
    """The first column is for all rows, and the others are for the thresholds."""

    rows: Mass
    # The rows whose event was seen.
    events: Mass
    risk: Share
    # The sum of each row's weight times its influence on the risk, which is 0 without weights.
    influence: Array


class Cohort(NamedTuple):
    """Rows in the order of their groups, which begin at `edges`."""

    edges: Array
    events: Array
    weights: Array | None
    # For censored rows: the times, which fall within each group, and the horizon.
    times: Array | None = None
    horizon: float = 0

    def treated(self, scores: Array, thresholds: Array) -> Treated:
        bins, size = np.empty(len(scores), np.uint32), len(thresholds) + 1
        starts = thresholds.searchsorted(np.arange(_CELLS + 1) / _CELLS, "right")
        _count_below(scores, np.append(thresholds, np.inf), starts, bins)

        def mass(chosen: Array | None) -> Mass:
            codes = bins if chosen is None else bins + ~chosen * np.uint32(size)
            amounts = [None] if self.weights is None else [self.weights, self.weights**2]
            sums = [tally(codes, size, self.edges, a)[:, ::-1].cumsum(axis=1) for a in amounts]
            return Mass(sums[0][:, ::-1], sums[-1][:, ::-1])

        rows, events = mass(None), mass(self.events)
        if self.times is None:
            risk = Share.of(events, rows)
            influence = ratio(events.squares - risk.value * rows.squares, rows.weight)
            return Treated(rows, events, risk, influence)
        found = np.zeros((3, *rows.weight.shape))
        weights = np.ones(len(bins)) if self.weights is None else self.weights
        _kaplan_meier(
            self.edges, self.times, self.events, bins, weights, found, np.empty((4, size))
        )
        survival, followed = found[0], self.times >= self.horizon
        # The curve is not carried on past the last row, unless it has come down to 0.
        value = np.where((mass(followed).weight > 0) | (survival == 0), 1 - survival, np.nan)
        risk = Share.estimated(value, survival**2 * found[1], mass(followed | self.events))
        return Treated(rows, events, risk, survival * found[2])


@kernel
def _count_below(scores: Array, thresholds: Array, starts: Array, counts: Array) -> None:
    """How many thresholds each score reaches. `starts` has that for evenly spaced scores."""
    for row in range(len(scores)):
        count = starts[int(scores[row] * _CELLS)]
        while thresholds[count] <= scores[row]:
            count += 1
        counts[row] = count


@kernel
def _kaplan_meier(
    edges: Array, times: Array, events: Array, bins: Array, weights: Array, found: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Finds the survival, the variance of its logarithm, and the influence on that logarithm."""
    at_risk, at_risk_squares, failed, failed_squares = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
    )
    for group in range(len(edges) - 1):
        for b in range(len(at_risk)):
            at_risk[b] = at_risk_squares[b] = failed[b] = failed_squares[b] = 0.0
            found[0, group, b] = 1.0
        highest = -1
        for row in range(edges[group], edges[group + 1]):
            weight = weights[row]
            at_risk[bins[row]] += weight
            at_risk_squares[bins[row]] += weight * weight
            if events[row] and weight > 0:
                failed[bins[row]] += weight
                failed_squares[bins[row]] += weight * weight
                highest = max(highest, bins[row])
            if highest < 0 or (row + 1 < edges[group + 1] and times[row + 1] == times[row]):
                continue
            rows = squares = failures = failure_squares = 0.0
            for b in range(len(at_risk) - 1, -1, -1):
                rows += at_risk[b]
                squares += at_risk_squares[b]
                if b <= highest:
                    failures += failed[b]
                    failure_squares += failed_squares[b]
                    failed[b] = failed_squares[b] = 0.0
                    hazard = failures / rows
                    found[0, group, b] *= 1 - hazard
                    if hazard < 1:
                        per_survivor = 1 / (rows - failures)
                        spread = (1 - 2 * hazard) * failure_squares + hazard * hazard * squares
                        found[1, group, b] += spread * per_survivor * per_survivor
                        found[2, group, b] += (failure_squares - hazard * squares) * per_survivor
            highest = -1
