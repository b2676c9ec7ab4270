"""Curves from the stated log-odds of two outcomes to the calibrated ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.fitting.bins import Bins, coarse, regress, sigmoid, tally
from polars_utility.probabilities.calibration import DEEPEST, LARGEST, Curve

# The prior spread of an intercept, and of a slope for each standard deviation of the scores.
_INTERCEPT, _SLOPE = 3.0, 5.0
# The same for the named methods, which should stay close to the plain maximum of the likelihood.
_WIDE = 10.0
# The prior spreads of a spline's bends, and how many it has.
_BENDS, _KNOTS = (0.7, 2.5), 12
# Evidence counts for half, since none of the models is the true one.
_TRUST = 0.5
# How far in log-odds a curve may stray from the fit, for the sake of fewer points.
_TOLERANCE = 0.02


class Tally(NamedTuple):
    """Bins with finite scores. An end is `saturated` if its bin stands for infinite ones."""

    bins: Bins
    saturated: tuple[bool, bool]


def tallied(scores: Array, hits: Array, weights: Array | None) -> Tally:
    """Stated probabilities of exactly 0 and 1 are put just beyond all the others."""
    bins = tally(scores, hits, weights)
    low, high = bins.scores[0] == -np.inf, bins.scores[-1] == np.inf
    finite = bins.scores[int(low) : len(bins.scores) - int(high)]
    if low:
        bins.scores[0] = _beyond(finite.min(initial=0.0), -1)
    if high:
        bins.scores[-1] = _beyond(finite.max(initial=0.0), 1)
    return Tally(bins, (bool(low), bool(high)))


def _beyond(score: float, side: int) -> float:
    return score + side * max(1.0, abs(score) * 1e-6)


def curve_of(inputs: Array, outputs: Array) -> Curve:
    if len(inputs) == 1:
        inputs, outputs = np.append(inputs, _beyond(inputs[0], 1)), outputs.repeat(2)
    return Curve(tuple(inputs.tolist()), tuple((outputs + 0.0).tolist()))


def fit_curve(method: str, rows: Tally, later_shift: float) -> Curve:
    """With two outcomes, vector and matrix scaling can do no more than Platt's."""
    if method == "isotonic":
        inputs, shares = isotonic(rows.bins)
        return curve_of(inputs, (np.log(shares) - np.log1p(-shares)).clip(-DEEPEST, DEEPEST))
    if method == "auto":
        return _mixture(rows, later_shift)
    return _line(rows, through_zero=method == "temperature")


def isotonic(bins: Bins) -> tuple[Array, Array]:
    """The first and last score of each step, and its share of hits.

    Half a hit joins the lowest score and half a miss the highest, so that no share is 0 or 1.
    """
    from scipy.optimize import isotonic_regression

    # A step can only begin where a bin with a hit follows one with a miss, so the rest are pooled.
    rises = (bins.hits[1:] > 0) & (bins.hits[:-1] < bins.totals[:-1])
    rises[:1] = rises[-1:] = True
    edges = np.concatenate([[0], np.flatnonzero(rises) + 1, [len(bins.scores)]])
    totals, hits = (np.add.reduceat(part, edges[:-1]) for part in (bins.totals, bins.hits))
    np.add.at(totals, [0, -1], 0.5)
    hits[0] += 0.5
    steps = isotonic_regression(hits / totals, weights=totals)
    starts = edges[steps.blocks]
    corners = np.union1d(starts[:-1], starts[1:] - 1)
    return bins.scores[corners], steps.x[
        steps.blocks[np.searchsorted(starts, corners, "right") - 1]
    ]


def _line(rows: Tally, through_zero: bool) -> Curve:
    """A wide prior keeps the slope finite where the outcomes do not overlap."""
    bins = coarse(rows.bins, 400)
    middle = 0.0 if through_zero else _median(bins.scores, bins.totals)
    distances = np.abs(bins.scores - middle)
    spread = _median(distances, bins.totals * (distances > 0)) or 1.0
    # A masked logit such as -1e9 is as good as certain long before that.
    position = ((bins.scores - middle) / spread).clip(-1e3, 1e3)
    features = np.column_stack([np.full(len(position), float(not through_zero)), position])
    (level, slope), _ = regress(bins, _WIDE * features, 0.0)
    level, slope = level * _WIDE, slope * _WIDE / spread
    if through_zero:
        # A slope of 0 or less would change which outcome is the likelier.
        slope = max(slope, 1e-3 / spread)
    reach = min((DEEPEST + abs(level)) / max(abs(slope), 1 / LARGEST), LARGEST / 2)
    ends = np.where(rows.saturated, rows.bins.scores[[0, -1]], [middle - reach, middle + reach])
    inputs = np.union1d(ends, [0.0] if through_zero else [])
    return curve_of(inputs, level + slope * (inputs - middle))


def _median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])


def _mixture(rows: Tally, later_shift: float) -> Curve:
    """The mean of several models' probabilities, each weighted by its evidence."""
    from scipy.special import logsumexp

    bins = coarse(rows.bins, 100)
    grid = _grid(bins, rows.saturated)
    candidates = _candidates(bins, grid, rows.saturated, later_shift)
    evidence, logits = map(np.array, zip(*candidates, strict=True))
    weights = _TRUST * evidence[:, None]
    hit, miss = (logsumexp(weights - np.logaddexp(0, s * logits), axis=0) for s in (-1, 1))
    mixed = _rising(bins, grid, np.clip(hit - miss, -DEEPEST, DEEPEST))
    corners = _corners(grid, mixed)
    return curve_of(grid[corners], mixed[corners].round(4))


def _grid(bins: Bins, saturated: tuple[bool, bool]) -> Array:
    """The bins' scores, more between them, and some way beyond each end that is open."""
    low, high = bins.scores[[0, -1]]
    margins = np.where(saturated, 0, (high - low) / 2 or 4)
    low, high = np.clip([low - margins[0], high + margins[1]], -LARGEST, LARGEST)
    return np.union1d(bins.scores, np.linspace(low, high, 60))


def _candidates(
    bins: Bins, grid: Array, saturated: tuple[bool, bool], later_shift: float
) -> Iterator[tuple[float, Array]]:
    """Each model's log evidence, with its prior odds, and its log-odds along the grid."""
    from scipy.special import ndtri

    seen, total = np.searchsorted(grid, bins.scores), bins.totals.sum()

    def fitted(offset: Array, *features: Array) -> tuple[float, Array]:
        matrix = np.column_stack(features)
        coefficients, evidence = regress(bins, matrix[seen], offset[seen])
        return evidence, offset + matrix @ coefficients

    # The scores as they stand, or nearly so, get a head start: few rows should not undo them.
    stated, ones = grid.clip(-DEEPEST, DEEPEST), np.ones(len(grid))
    stated[[0, -1]] = np.where(saturated, [-DEEPEST, DEEPEST], stated[[0, -1]])
    unchanged = stated - later_shift
    yield bins.log_likelihood(unchanged[seen]) + 4, unchanged
    evidence, logits = fitted(unchanged, 0.3 * ones, 0.2 * stated)
    yield evidence + 2, logits

    # The others are lines and splines in the scores, in scores with tamed tails, and in ranks.
    balance = np.log(bins.hits.sum() + 0.5) - np.log(total - bins.hits.sum() + 0.5)
    ranks = np.interp(grid, bins.scores, (bins.totals.cumsum() - bins.totals / 2) / total)
    for warped in grid, np.arcsinh(grid / 4), sigmoid(grid), ndtri(ranks.clip(1e-12, 1 - 1e-12)):
        mean, spread = bins.standardised(warped[seen])
        position = (warped - mean) / spread
        offset, line = balance + 1.5 * position, (_INTERCEPT * ones, _SLOPE * position)
        yield fitted(offset, *line)
        knots, step = np.linspace(position[seen[0]], position[seen[-1]], _KNOTS + 2, retstep=True)
        bends = np.abs(position[:, None] - knots[1:-1]) * np.sqrt(step) / 2
        bends -= bins.totals @ bends[seen] / total
        for spread in _BENDS:
            yield fitted(offset, *line, spread * bends)


def _rising(bins: Bins, grid: Array, logits: Array) -> Array:
    """The nearest log-odds that never fall, unless the rows clearly say that they do."""
    from scipy.optimize import isotonic_regression

    seen = np.searchsorted(grid, bins.scores)
    weights = np.full(len(grid), 1e-6)
    weights[seen] += bins.totals * sigmoid(logits[seen]) * sigmoid(-logits[seen])
    rising = isotonic_regression(logits, weights=weights).x
    free, held = bins.log_likelihood(logits[seen]), bins.log_likelihood(rising[seen])
    return logits if free - held > 4 + 0.005 * abs(free) else rising


def _corners(inputs: Array, outputs: Array) -> Array:
    """The positions of few points whose straight lines pass close to all the others."""
    kept = np.array([0, len(inputs) - 1])
    # Log-odds far from 0 matter less.
    allowed = _TOLERANCE * (1 + (outputs / 5) ** 2)
    while (
        gaps := np.abs(np.interp(inputs, inputs[kept], outputs[kept]) - outputs) / allowed
    ).max() > 1:
        kept = np.union1d(kept, gaps.argmax())
    return kept
