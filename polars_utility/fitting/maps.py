"""Maps from the log-probabilities of any number of outcomes to calibrated logits.

Two outcomes need only one curve. For more, the default fits a rising curve that all share, which
mends over- and under-confidence and saturated scores. Then it lets each outcome differ as far as
the rows give reason to.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, SpecificationError
from polars_utility.fitting.bins import sigmoid
from polars_utility.fitting.softmax import Rows, descend, prior_variance
from polars_utility.fitting.two_outcomes import Tally, curve_of, fit_curve, isotonic, tallied
from polars_utility.probabilities.calibration import DEEPEST, LARGEST, Curve, Map

# A matrix makes every later decision cost the square of the outcomes, so the default stops early.
_MOST_IN_DEFAULT_MATRIX, _MOST_IN_MATRIX = 32, 256
# The shared curve has few parameters, so a sample with this many scores settles them.
_CURVE_SCORES, _CURVE_ROWS = 500_000, 2_000
_SEGMENTS = 8
# The prior spread of the logarithm of the curve's slope: overall, and from segment to segment.
_STEEPNESS, _BEND = 1.5, 0.2


class Affine(NamedTuple):
    """The logits are `scales * scores + mixing @ scores + shifts`."""

    scales: Array
    shifts: Array
    mixing: Array | None = None

    def __call__(self, scores: Array) -> Array:
        logits = scores * self.scales[:, None]
        logits += self.shifts[:, None]
        if self.mixing is not None:
            logits += self.mixing @ scores
        return np.asarray(logits)


def fit_map(method: str, rows: Rows) -> Map:
    """`rows.scores` are log-probabilities, or 0 and the log-odds. They may be infinite."""
    width = len(rows.scores)
    if width == 2:
        return Map((fit_curve(method, _tally(rows, 1), rows.later_shift),))
    ones, zeros = (1.0,) * width, (0.0,) * width
    if method == "isotonic":
        return Map(tuple(_isotonic(rows, k) for k in range(width)), ones, zeros)
    if method == "matrix" and width > _MOST_IN_MATRIX:
        raise SpecificationError(
            f"A matrix for {width:,} outcomes has too many cells; the limit is {_MOST_IN_MATRIX}.",
            Advice("method", "Pass method='vector'.", {"method": "vector"}),
        )
    # No row's largest probability is below 1 / width, so the curve is never flat for that one.
    lowest, saturated = min(float(rows.scores.min()), -math.log(width) - 1), False
    if lowest == -math.inf:
        finite = rows.scores.min(where=rows.scores > lowest, initial=-math.log(width))
        lowest, saturated = float(finite) - 1, True
        rows = rows._replace(scores=np.maximum(rows.scores, lowest))
    if method == "auto":
        curve = _shared_curve(rows, lowest)
        rows, slope, doubt = rows._replace(scores=np.interp(rows.scores, *curve)), 1.0, 0.002
    else:
        slope, doubt = _inverse_temperature(rows.sample(max(20_000 // width, 500))), 0.5
        lowest = lowest if saturated else max(min(lowest, -2 * DEEPEST / slope), -LARGEST)
        curve = Curve((lowest, 0.0), (lowest, 0.0))
    mixed = method == "matrix" or (method == "auto" and width <= _MOST_IN_DEFAULT_MATRIX)
    sets = 3 if mixed else {"temperature": 0, "platt": 1}.get(method, 2)
    scales, shifts, mixing = _Regression(rows, slope, doubt, sets).fit()
    if mixing is None:
        return Map((curve,), tuple(scales.tolist()), tuple(shifts.tolist()))
    matrix = tuple(map(tuple, (mixing + np.diag(scales)).tolist()))
    return Map((curve,), ones, tuple(shifts.tolist()), matrix)


def _tally(rows: Rows, outcome: int) -> Tally:
    weights = None if (rows.weights == 1).all() else rows.weights
    return tallied(rows.scores[outcome], rows.actual == outcome, weights)


def _isotonic(rows: Rows, outcome: int) -> Curve:
    inputs, shares = isotonic(_tally(rows, outcome).bins)
    return curve_of(inputs, np.log(shares))


def _inverse_temperature(rows: Rows) -> float:
    """A first estimate. A vague prior keeps it finite where every row is right."""
    from scipy.optimize import minimize_scalar

    leads = np.diff(np.partition(rows.scores, -2, axis=0)[-2:], axis=0)
    unit = 1 / max(float(np.median(leads[leads > 0])), 1e-9) if leads.any() else 1.0

    def loss(log_slope: float) -> float:
        return rows.chances(rows.scores * (unit * math.exp(log_slope)))[0] + log_slope**2 / 18

    best = minimize_scalar(loss, bounds=(-12, 12), method="bounded", options={"xatol": 0.01})
    return unit * math.exp(best.x)


def _shared_curve(rows: Rows, lowest: float) -> Curve:
    """The logarithms of its slopes take a random walk, so it rises and has no needless bends."""
    width, height = rows.scores.shape
    rows = rows.sample(max(_CURVE_SCORES // width, _CURVE_ROWS))
    warped, step = np.linspace(np.arcsinh(2 * lowest), 0, _SEGMENTS + 1, retstep=True)
    knots = np.append(lowest, np.sinh(warped[1:]) / 2)
    lengths = np.diff(knots)
    segment = (np.searchsorted(knots, rows.scores, "right") - 1).clip(0, _SEGMENTS - 1)
    within = rows.scores - knots[segment]
    walk = np.diff(np.eye(_SEGMENTS), axis=0) / (_BEND * np.sqrt(step))
    prior = walk.T @ walk + 1 / (_SEGMENTS * _STEEPNESS) ** 2

    def outputs(slopes: Array) -> Array:
        return np.append(-np.cumsum((slopes * lengths)[::-1])[::-1], 0)

    def loss(log_slopes: Array) -> tuple[float, Array]:
        slopes = np.exp(log_slopes.clip(-300, 40))
        value, chances = rows.chances(outputs(slopes)[segment] + slopes[segment] * within)
        errors = rows.errors(chances)
        whole, part = (
            np.bincount(segment.ravel(), e.ravel(), _SEGMENTS) for e in (errors, errors * within)
        )
        pull = prior @ log_slopes
        return value + log_slopes @ pull / 2, (part - whole.cumsum() * lengths) * slopes + pull

    start = np.full(_SEGMENTS, math.log(_inverse_temperature(rows)))
    spread = min(0.3, 3 / math.sqrt(rows.weights.sum()))
    log_slopes, least = descend(loss, start, np.full(_SEGMENTS, spread))
    # Chance alone would gain about 1, so the scores keep their own slope until the gain is clear.
    log_slopes *= sigmoid(np.asarray(loss(0 * start)[0] - least - 2))
    # These rows cannot show that an outcome is much rarer than one in their number.
    heights = outputs(np.exp(log_slopes))
    floor = max(np.interp(-math.log(width), knots, heights) - math.log(30 * height), heights[0])
    knots = np.union1d(np.interp(floor, heights, knots), knots[heights > floor])
    return curve_of(knots, np.append(floor, heights[heights > floor])[-len(knots) :])


class _Regression:
    """One slope for all outcomes, and up to three `sets` of further terms.

    They are a shift for each outcome, a slope for each, and a weight on each other outcome's score.
    Each set has a normal prior about 0, whose variance is estimated from the rows. `doubt` is the
    prior variance of the logarithm of the slope.
    """

    def __init__(self, rows: Rows, slope: float, doubt: float, sets: int) -> None:
        self.rows, self.slope, self.sets = rows, slope, sets
        self.width = width = len(rows.scores)
        by_block = zip(*map(self._moments, rows.blocks()), strict=True)
        overall, pulls, masses, products, firsts, seconds = (np.sum(b, axis=0) for b in by_block)
        # Each score is measured from its mean, so that its weight does not disturb the shift.
        self.centres = firsts / (masses[:, None] + 1e-12)
        pulls_on_scores = products - self.centres * pulls[:, None]
        curvatures = np.maximum(seconds - self.centres * firsts, 0)
        own: Array = np.eye(width, dtype=bool) if sets == 3 else np.ones(firsts.shape, bool)
        variances = np.zeros(firsts.shape)
        for terms in own, ~own:
            variances[terms] = prior_variance(pulls_on_scores[terms], curvatures[terms])
        of_shifts = np.full(width, prior_variance(pulls, masses) if sets else 0.0)
        # Terms share their evidence with each other, so that estimate is low by about half.
        variances = np.concatenate([[doubt], 2 * of_shifts, 2 * variances.ravel()])
        self.precisions = 1 / (variances + 1e-200)
        curvatures = np.concatenate([[overall * slope**2], masses, curvatures.ravel()])
        self.spreads = 1 / np.sqrt(curvatures + self.precisions)

    def _paired(self, by_outcome: Array, scores: Array) -> Array:
        """Sums over rows, for each outcome and each of the scores that it has a term for."""
        if self.sets == 3:
            return np.asarray(by_outcome @ scores.T)
        if self.sets == 2:
            return np.asarray(np.einsum("kn,kn->k", by_outcome, scores)[:, None])
        return np.empty((self.width, 0))

    def _moments(self, rows: Rows) -> tuple[Array, ...]:
        scores = rows.scores
        _, chances = rows.chances(scores * self.slope)
        masses, squares, means = chances * (1 - chances) * rows.weights, scores**2, chances * scores
        overall = rows.weights @ ((means * scores).sum(axis=0) - means.sum(axis=0) ** 2)
        errors = rows.errors(chances)
        pairs = (errors, scores), (masses, scores), (masses, squares)
        paired = (self._paired(*pair) for pair in pairs)
        return np.maximum(overall, 0), errors.sum(axis=1), masses.sum(axis=1), *paired

    def _slope(self, terms: Array) -> float:
        return self.slope * math.exp(min(max(terms[0], -20), 20))

    def _model(self, terms: Array) -> Affine:
        width = self.width
        scales = np.full(width, self._slope(terms))
        weights = terms[1 + width :].reshape(self.centres.shape)
        shifts = terms[1 : 1 + width] - (weights * self.centres).sum(axis=1)
        if self.sets == 3:
            return Affine(scales, shifts, weights)
        return Affine(scales + weights.sum(axis=1), shifts if self.sets else np.zeros(width))

    def _loss(self, terms: Array) -> tuple[float, Array]:
        model = self._model(terms)
        total, overall = float(terms**2 @ self.precisions) / 2, 0.0
        pulls, products = np.zeros(self.width), np.zeros(self.centres.shape)
        for rows in self.rows.blocks():
            value, chances = rows.chances(model(rows.scores))
            errors = rows.errors(chances)
            total += value
            overall += np.einsum("kn,kn->", errors, rows.scores)
            pulls += errors.sum(axis=1)
            products += self._paired(errors, rows.scores)
        overall *= self._slope(terms)
        products -= self.centres * pulls[:, None]
        return total, np.concatenate([[overall], pulls, products.ravel()]) + terms * self.precisions

    def fit(self) -> Affine:
        return self._model(descend(self._loss, 0 * self.spreads, self.spreads)[0])
