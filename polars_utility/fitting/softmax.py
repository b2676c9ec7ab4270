"""Multinomial regression on scores that are held as outcomes x rows."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array

# A block of this many scores, and what is computed from it, fits in the processor's cache.
_BLOCK = 2**15


class Rows(NamedTuple):
    """`scores` is outcomes x rows, and `actual` holds the position of each row's outcome.

    With two outcomes, `later_shift` is what will be added to the fitted log-odds.
    """

    scores: Array
    actual: Array
    weights: Array
    later_shift: float = 0.0

    def take(self, rows: Array | slice) -> Rows:
        order: Literal["C", "K"] = "K" if isinstance(rows, slice) else "C"
        scores = np.asarray(self.scores[:, rows], order=order)
        return Rows(scores, self.actual[rows], self.weights[rows], self.later_shift)

    def blocks(self) -> Iterator[Rows]:
        step = max(_BLOCK // len(self.scores), 256)
        return (self.take(slice(i, i + step)) for i in range(0, len(self.actual), step))

    def sample(self, size: int) -> Rows:
        """At most so many rows, spread evenly over all of them."""
        if len(self.actual) <= size:
            return self
        chosen = np.random.default_rng(0).choice(len(self.actual), size, replace=False)
        return self.take(np.sort(chosen))

    def chances(self, logits: Array) -> tuple[float, Array]:
        """The log loss, and the probabilities, which take the place of `logits`."""
        logits -= logits.max(axis=0)
        right = logits[self.actual, np.arange(len(self.actual))]
        # Subnormal numbers are slow, and count for nothing here.
        np.exp(np.maximum(logits, -100, out=logits), out=logits)
        sums = logits.sum(axis=0)
        logits *= 1 / sums
        return float(self.weights @ (np.log(sums) - right)), logits

    def errors(self, chances: Array) -> Array:
        """The slope of the log loss in each logit, which takes the place of `chances`."""
        chances[self.actual, np.arange(len(self.actual))] -= 1
        chances *= self.weights
        return chances


def descend(
    loss: Callable[[Array], tuple[float, Array]], start: Array, spreads: Array
) -> tuple[Array, float]:
    """The minimum and the loss there. `spreads` are rough standard errors, which set the units."""
    from scipy.optimize import minimize

    def scaled(steps: Array) -> tuple[float, Array]:
        value, slope = loss(start + steps * spreads)
        return value, slope * spreads

    options = {"gtol": 0.02, "ftol": 1e-12, "maxiter": 200}
    best = minimize(scaled, 0 * start, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
    return start + best.x * spreads, best.fun


def prior_variance(slopes: Array, curvatures: Array) -> float:
    """How much some coefficients seem to vary about 0, by empirical Bayes.

    If they have variance v, the slope of the log loss in each, at 0, has variance c + v c^2, where
    c is the curvature. The result is a mean over v by that likelihood, and may be 0.
    """
    slopes, curvatures = slopes[curvatures > 1e-9], curvatures[curvatures > 1e-9]
    if not len(slopes):
        return 0.0
    choices = np.geomspace(1e-3 / curvatures.max(), 10 / min(np.median(curvatures), 1), 40)
    ratios = slopes**2 / curvatures
    fits = np.array(
        [-(ratios / (1 + v * curvatures) + np.log1p(v * curvatures)).sum() / 2 for v in choices]
    )
    weights = np.exp(fits - fits.max())
    return float(np.exp(weights @ np.log(choices) / weights.sum()))
