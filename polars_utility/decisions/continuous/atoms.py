"""Exact optima for two losses that are not convex, on forecasts made of atoms alone."""

import math

import numpy as np

from polars_utility._engine.jit import inlined
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Allowed
from polars_utility.decisions.continuous.candidates import allow


@inlined
def densest(values: Array, weights: Array, tolerance: float) -> float:
    """The smallest value that has the most weight within a tolerance of it."""
    best, most, mass, first = math.nan, 0.0, 0.0, 0
    for last in range(len(values)):
        centre = values[last] - tolerance
        while values[last] - centre > tolerance:
            centre = np.nextafter(centre, math.inf)
        mass += weights[last]
        while centre - values[first] > tolerance:
            mass -= weights[first]
            first += 1
        if mass > most * (1 + 1e-13):
            best, most = centre, mass
    return best


@inlined
def least_power(values: Array, weights: Array, q: float, allowed: Allowed, xs: Array) -> float:
    """The smallest allowed value with the least weighted sum of errors to a power `q` below 1.

    Each term is concave on either side of its atom, so the optimum is beside an atom. And across
    a range of candidates, the terms of the atoms outside it are least at one of its ends, which
    bounds the whole range. Halving only the ranges that pass takes a few hundred sums.
    """
    for i in range(len(values)):
        xs[i] = values[i]
    count = allow(xs, len(values), allowed)
    # The ranges still to do are stacked behind the candidates, each with the sums at its ends.
    stack, depth = xs[count:], 0
    left, right = 0, count - 1
    at_left, at_right = (
        _power_sum(values, weights, q, xs[0]),
        _power_sum(values, weights, q, xs[right]),
    )
    best, least = (right, at_right) if at_right < at_left * (1 - 64 * EPSILON) else (left, at_left)
    while True:
        a, b = np.searchsorted(values, xs[left]), np.searchsorted(values, xs[right])
        bound = min(
            at_left - _power_sum(values[a:b], weights[a:b], q, xs[left]),
            at_right - _power_sum(values[a:b], weights[a:b], q, xs[right]),
        )
        if right - left > 1 and bound <= least * (1 + 1e-12):
            middle = (left + right) // 2
            here = _power_sum(values, weights, q, xs[middle])
            if here < least * (1 + (64 if middle < best else -64) * EPSILON):
                best, least = middle, here
            if at_right < at_left:
                later, left, at_left = (float(left), float(middle), at_left, here), middle, here
            else:
                later, right, at_right = (float(middle), float(right), here, at_right), middle, here
            for i in range(4):
                stack[depth + i] = later[i]
            depth += 4
        elif depth:
            depth -= 4
            left, right = int(stack[depth]), int(stack[depth + 1])
            at_left, at_right = stack[depth + 2], stack[depth + 3]
        else:
            return float(xs[best])


@inlined
def _power_sum(values: Array, weights: Array, q: float, x: float) -> float:
    total = 0.0
    for i in range(len(values)):
        error = abs(values[i] - x)
        total += weights[i] * (math.sqrt(error) if q == 0.5 else error**q)
    return total
