"""Closing in on one local minimum of the expected loss."""

import math

from polars_utility._engine.jit import compiled
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility.forecast.integration import FINE, Estimate, Integrand, expectation

_GOLDEN = (3 - math.sqrt(5)) / 2


@compiled
def refine(f: Integrand, low: float, x: float, high: float, here: Estimate) -> float:
    """A local minimum between `low` and `high` that is at least as good as `here`, at `x`."""
    width, bounds = high - low, (low, high)
    step = max(5e-4, f.grain ** (1 / 3)) * width
    low, x, high, here = _brent(f, low, x, high, here, 0.5 * step)
    # Values place a smooth minimum only to the square root of their precision; slopes do better.
    blur = here.noise + here.jitter
    for _ in range(4):
        if not (bounds[0] <= x - 2 * step and x + 2 * step <= bounds[1]):
            break
        near = expectation(f, x - step, FINE).value, expectation(f, x + step, FINE).value
        bend = near[0] + near[1] - 2 * here.value
        if not bend > 20 * blur:
            step *= 4
            continue
        far = expectation(f, x - 2 * step, FINE).value, expectation(f, x + 2 * step, FINE).value
        skew = 0.5 * (far[1] - far[0]) - (near[1] - near[0])
        slope = 0.5 * (near[1] - near[0]) - skew / 6
        roughness = abs(far[0] + far[1] - 2 * here.value - 4 * bend)
        smooth = min(400 * (step / width) ** 2, 0.3) * bend + 16 * blur
        # A jump in the curvature right at `x` shows only as skew.
        even = min(20 * step / width * bend + 16 * blur, 0.3 * bend)
        if roughness < smooth and abs(slope) < 2 * bend and abs(skew) < even:
            shift = -slope / bend
            return x + step * (shift - 0.5 * skew / bend * shift * shift)
        break
    return _brent(f, low, x, high, here, 1e-13 * width)[1]


@compiled
def _brent(
    f: Integrand, low: float, x: float, high: float, here: Estimate, tolerance: float
) -> tuple[float, float, float, Estimate]:
    """Brent's method: parabolic steps while they make progress, else golden sections."""
    second = third = x
    at_second = at_third = here.value
    move = earlier = 0.0
    for _ in range(200):
        least = tolerance + EPSILON * abs(x)
        if max(x - low, high - x) <= 2 * least:
            break
        a, b = (x - second) * (here.value - at_third), (x - third) * (here.value - at_second)
        parabolic = 0.5 * ((x - third) * b - (x - second) * a) / (a - b)
        toward = high - x if high - x > x - low else low - x
        if abs(parabolic) < 0.5 * abs(earlier) and low < x + parabolic < high:
            earlier, move = move, parabolic
            if min(x + move - low, high - x - move) < 2 * least:
                move = math.copysign(least, toward)
        else:
            earlier, move = toward, _GOLDEN * toward
        trial = x + (move if abs(move) >= least else math.copysign(least, move))
        there = expectation(f, trial, FINE)
        if there.value < here.value:
            low, high = (low, x) if trial < x else (x, high)
            third, at_third, second, at_second = second, at_second, x, here.value
            x, here = trial, there
        else:
            low, high = (trial, high) if trial < x else (low, trial)
            if there.value <= at_second or second == x:
                third, at_third, second, at_second = second, at_second, trial, there.value
            elif there.value <= at_third or third in (x, second):
                third, at_third = trial, there.value
    return low, x, high, here
