"""Expectation-maximisation of class priors (Saerens, Latinne and Decaestecker, 2002)."""

import math

from polars_utility._engine.jit import compiled, kernel
from polars_utility._engine.lanes import Array

_TOLERANCE = 1e-10


@kernel
def estimate(
    offsets: Array, matrix: Array, source: Array, most: int, shares: Array, scratch: Array
) -> int:
    """Fill a row of `shares` for each group, or NaN; returns how many did not converge."""
    unsettled = 0
    for group in range(len(shares)):
        rows = matrix[offsets[group] : offsets[group + 1]]
        if not _converge(rows, source, most, shares[group], scratch):
            unsettled += 1
            for k in range(len(source)):
                shares[group, k] = math.nan
    return unsettled


@compiled
def _converge(rows: Array, source: Array, most: int, current: Array, scratch: Array) -> bool:
    once, twice, weights, leap = scratch[0], scratch[1], scratch[2], scratch[3]
    width = len(source)
    for k in range(width):
        current[k] = source[k]
    for _ in range(0, most, 3):
        likelihood = _step(rows, source, current, once, weights)
        _step(rows, source, once, twice, weights)
        speed = bend = 0.0
        for k in range(width):
            speed += (once[k] - current[k]) ** 2
            bend += (twice[k] - 2 * once[k] + current[k]) ** 2
        # Steps shrink geometrically, so about `speed / sqrt(bend)` of the way is left.
        if not speed > _TOLERANCE * math.sqrt(bend) + 1e-30:
            for k in range(width):
                current[k] = twice[k]
            return True
        # Leap ahead along that path (Varadhan and Roland, 2008), unless it lowers the likelihood.
        stride = max(1.0, min(math.sqrt(speed / bend), 1e6))
        total = 0.0
        for k in range(width):
            first, second = once[k] - current[k], twice[k] - 2 * once[k] + current[k]
            leap[k] = max(current[k] + stride * (2 * first + stride * second), twice[k] / 16)
            total += leap[k]
        for k in range(width):
            leap[k] /= total
        if not _step(rows, source, leap, current, weights) >= likelihood:
            for k in range(width):
                current[k] = twice[k]
    return False


@compiled
def _step(rows: Array, source: Array, old: Array, new: Array, weights: Array) -> float:
    """The mean probabilities once shifted to the priors `old`; returns the log-likelihood."""
    width = len(source)
    for k in range(width):
        weights[k], new[k] = old[k] / source[k] if source[k] else 0.0, 0.0
    likelihood, product = 0.0, 1.0
    for i in range(len(rows)):
        evidence = 0.0
        for k in range(width):
            evidence += rows[i, k] * weights[k]
        if evidence > 0:
            inverse = 1 / evidence
            for k in range(width):
                new[k] += rows[i, k] * inverse
            product *= evidence
            if not 1e-100 < product < 1e100:
                likelihood, product = likelihood + math.log(product), 1.0
    total = 0.0
    for k in range(width):
        new[k] *= weights[k]
        total += new[k]
    for k in range(width):
        new[k] /= total
    return likelihood + math.log(product)
