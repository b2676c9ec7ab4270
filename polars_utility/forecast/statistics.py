"""Statistics that losses ask for, built on what every family provides."""

import math

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.lanes import Array
from polars_utility.forecast.family import Distribution


@inlined
def quantile(forecast: Distribution, level: float, memo: Array) -> float:
    """The smallest value whose `cdf` reaches the level, which every value does for 0."""
    return forecast.recalled_quantile(level, memo) if level > 0 else -math.inf


@inlined
def expectile(forecast: Distribution, level: float, slope: float, memo: Array) -> float:
    """The x at which `(1 - level) * shortfall(x) - level * excess(x) + slope` is 0."""
    if level == 0.5:
        return forecast.average() - 2 * slope
    if level == 0 or (level == 1 and not slope):
        return quantile(forecast, level, memo)
    standard, shift, scale, key = forecast.standard()
    if slope or not scale:
        standard, shift, scale, key = forecast, 0.0, 1.0, math.nan
    if memo[0] != key or memo[1] != level:
        memo[0], memo[1], memo[2] = key, level, _expectile(standard, level, slope)
    return float(shift + scale * memo[2])


@compiled
def _expectile(forecast: Distribution, level: float, slope: float) -> float:
    """Newton's method. After one step it approaches from one side, and is exact for samples."""
    x = mean = forecast.average()
    lean = 1 - 2 * level
    for i in range(1000):
        step = (level * (mean - x) - lean * forecast.shortfall(x) - slope) / (
            level + lean * forecast.cdf(x)
        )
        if not abs(step) < math.inf:
            return math.nan
        if (i and not step * lean < 0) or x + step == x:
            break
        x += step
        if abs(step) < 1e-13 * abs(x - mean):
            break
    return x
