"""The standard normal distribution on lanes, several times faster than SciPy's scalar functions.

Each function is one polynomial in a variable that makes it smooth. The polynomials interpolate
SciPy's values, to about 1e-14, and kernels receive them as the `table` from `fitted()`.
"""

import functools
import math
from typing import Any

import numpy as np

from polars_utility._engine.jit import inlined
from polars_utility._engine.kernels.elementary import exp, log
from polars_utility._engine.lanes import Array, Lanes, doubles, square_root, where

_TERMS = 24
_KNEE = 5.0
_HEIGHT = 1 / math.sqrt(2 * math.pi)
# The least tail that `tail_distance` takes.
LEAST_TAIL = 1e-9
_NEAR, _FAR = ((-2 * math.log(tail)) ** -0.25 for tail in (0.5, LEAST_TAIL))


@functools.cache
def fitted() -> Array:
    from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
    from scipy import special

    def ratio(y: Any) -> Any:
        t = 0.5 * (y + 1)
        return 0.5 * special.erfcx(_KNEE * (1 / t - 1) / math.sqrt(2)) / t

    def distance(y: Any) -> Any:
        root = _FAR + 0.5 * (y + 1) * (_NEAR - _FAR)
        return -special.ndtri_exp(-0.5 / root**4) * root**2

    return np.array([cheb2poly(chebinterpolate(f, _TERMS - 1)) for f in (ratio, distance)])


@inlined
def _polynomial(table: Array, row: int, y: Lanes) -> Lanes:
    """Even and odd terms are summed apart, so that two chains of products run at once."""
    square, even, odd = y * y, doubles(0.0), doubles(0.0)
    for i in range(_TERMS - 2, -1, -2):
        even, odd = even * square + table[row, i], odd * square + table[row, i + 1]
    return even + odd * y


@inlined
def tail_and_excess(table: Array, z: Lanes) -> tuple[Lanes, Lanes]:
    """For z from 0 up: the probability of exceeding it, and the expected excess over it."""
    t = _KNEE / (z + _KNEE)
    ratio, bell = t * _polynomial(table, 0, t + t - 1.0), exp(z * z * -0.5)
    return where(z == 0.0, doubles(0.5), bell * ratio), bell * (_HEIGHT - z * ratio)


@inlined
def tail_distance(table: Array, tail: Lanes) -> Lanes:
    """The z that is exceeded with a probability from `LEAST_TAIL` to a half."""
    reach = square_root(log(tail) * -2.0)
    y = (1.0 / square_root(reach) - _FAR) * (2 / (_NEAR - _FAR)) - 1.0
    return where(tail < 0.5, reach * _polynomial(table, 1, y), 0.0)
