"""Scored rows of two kinds, tallied into bins, and logistic regression on those bins."""

from typing import NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array


class Bins(NamedTuple):
    """Rising `scores`, with the weight of all the rows at each, and of those that are hits."""

    scores: Array
    totals: Array
    hits: Array

    def merged(self, starts: Array) -> Bins:
        """Wider bins that begin at these positions, each at the mean of its scores."""
        totals, hits, moments = (
            np.add.reduceat(part, starts)
            for part in (self.totals, self.hits, self.totals * self.scores)
        )
        ends = np.append(starts[1:], len(self.scores)) - 1
        return Bins(np.clip(moments / totals, self.scores[starts], self.scores[ends]), totals, hits)

    def standardised(self, values: Array) -> tuple[float, float]:
        """The mean and the spread of one value for each bin. No spread counts as 1."""
        shares = self.totals / self.totals.sum()
        mean = float(shares @ values) if np.ptp(values) else float(values[0])
        return mean, float(np.sqrt(shares @ (values - mean) ** 2)) or 1.0

    def log_likelihood(self, logits: Array) -> float:
        return float(self.hits @ logits - self.totals @ np.logaddexp(0, logits))


def tally(scores: Array, hits: Array, weights: Array | None) -> Bins:
    """A bin for each distinct score."""
    if weights is None:
        # Two sorts of values take less time than one sort of positions.
        ordered, totals = np.sort(scores), np.broadcast_to(1.0, len(scores))
        places = np.searchsorted(ordered, np.sort(scores.compress(hits)))
        found = np.bincount(places, totals[: len(places)], len(scores)).astype(float, copy=False)
    else:
        order = np.argsort(scores)
        ordered, totals = scores[order], weights[order]
        found = totals * hits[order]
    new = np.append(True, ordered[1:] != ordered[:-1])
    if new.all():
        return Bins(ordered, totals, found)
    starts = np.flatnonzero(new)
    return Bins(ordered[starts], np.add.reduceat(totals, starts), np.add.reduceat(found, starts))


def coarse(bins: Bins, count: int) -> Bins:
    """At most three times `count` bins, narrow both in rank and in score, and in the tails."""
    size = len(bins.scores)
    if size <= count:
        return bins
    by_rank = np.linspace(0, size - 1, count)
    in_tails = size * sigmoid(np.linspace(-1, 1, count) * np.log(size))
    edges = np.sinh(np.linspace(np.arcsinh(bins.scores[0]), np.arcsinh(bins.scores[-1]), count))
    starts = np.concatenate([by_rank, in_tails, np.searchsorted(bins.scores, edges), [1]])
    return bins.merged(np.unique(starts.astype(np.int64).clip(0, size - 1)))


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def regress(bins: Bins, features: Array, offset: Array | float) -> tuple[Array, float]:
    """The likeliest coefficients, and the logarithm of the model's evidence by Laplace's method.

    `features` is bins x coefficients, scaled so that each one's prior is the standard normal.
    """
    from scipy.optimize import minimize

    identity = np.eye(features.shape[1])

    def loss(coefficients: Array) -> tuple[float, Array]:
        logits = offset + features @ coefficients
        softplus = np.logaddexp(0, logits)
        value = bins.totals @ softplus - bins.hits @ logits + coefficients @ coefficients / 2
        errors = bins.totals * np.exp(logits - softplus) - bins.hits
        return value, errors @ features + coefficients

    def curvature(coefficients: Array) -> Array:
        chance = sigmoid(offset + features @ coefficients)
        return np.asarray(features.T * (bins.totals * chance * (1 - chance)) @ features + identity)

    enough = 1e-5 * np.sqrt(bins.totals.sum() * (features**2).mean() + 1)
    best = minimize(
        loss, 0 * identity[0], jac=True, hess=curvature, method="dogleg", options={"gtol": enough}
    )
    return best.x, -best.fun - np.linalg.slogdet(curvature(best.x))[1] / 2
