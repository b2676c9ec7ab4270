"""The exponential and the logarithm on lanes.

They use plain sums and products only, so every processor, and Python, gives the same bits.
"""

import math

from polars_utility._engine.jit import inlined
from polars_utility._engine.lanes import Lanes, exponent_of, larger, smaller, two_to_the, where

# The logarithm of 2 in two parts; the first has few digits, so its whole multiples are exact.
_LN2_HEAD = float.fromhex("0x1.62e42p-1")
_LN2_TAIL = 4.7493250390316726e-07
# Adding this and taking it away again rounds to a whole number.
_ROUNDER = 1.5 * 2.0**52
_EXP = tuple(1 / math.factorial(n) for n in range(14))
_ATANH = tuple(2 / (2 * n + 1) for n in range(1, 11))


@inlined
def exp(x: Lanes) -> Lanes:
    """To a unit or two in the last place. NaN gives 0."""
    x = smaller(larger(x, -750.0), 750.0)
    twos = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    r = (x - twos * _LN2_HEAD) - twos * _LN2_TAIL
    # Taylor's series by Estrin's scheme, in which few operations wait for each other.
    c, r2 = _EXP, r * r
    r4 = r2 * r2
    low = (r * c[3] + c[2]) + (r * c[5] + c[4]) * r2
    middle = (r * c[7] + c[6]) + (r * c[9] + c[8]) * r2
    high = (r * c[11] + c[10]) + (r * c[13] + c[12]) * r2
    series = 1.0 + (r + (low + (middle + high * r4) * r4) * r2)
    # Two steps, so that results fade through the subnormal numbers to zero, or overflow.
    half = (twos * 0.5 + _ROUNDER) - _ROUNDER
    return series * two_to_the(half) * two_to_the(twos - half)


@inlined
def log(x: Lanes) -> Lanes:
    """For finite numbers from 0 up, to a unit or two in the last place."""
    scale = where(x < 1.0, x * 0.0 + 64.0, -64.0)
    scaled = x * two_to_the(scale)
    twos = exponent_of(scaled * math.sqrt(2))
    f = scaled * two_to_the(-twos) - 1.0
    s = f / (f + 2.0)
    c, z = _ATANH, s * s
    z2 = z * z
    z4 = z2 * z2
    low = (z * c[1] + c[0]) + (z * c[3] + c[2]) * z2
    high = (z * c[5] + c[4]) + (z * c[7] + c[6]) * z2 + (z * c[9] + c[8]) * z4
    twos = twos - scale
    result = twos * _LN2_HEAD + (f + (s * ((low + high * z4) * z - f) + twos * _LN2_TAIL))
    return where(x > 0.0, result, -math.inf)
