"""Parametric forecasts of whole numbers."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Parameter, as_expression
from polars_utility._engine.jit import inheriting
from polars_utility._engine.lanes import Array
from polars_utility._engine.special import betainc, betaincc, betaln, gammaincc, ndtri
from polars_utility.errors import SpecificationError
from polars_utility.forecast.family import DistributionDefaults, parametric
from polars_utility.forecast.pieces import CUT_HIGH, CUT_LOW, FIRST, STOP, set_atoms

MOST_LISTED = 2**22
# Counts are listed down to the first weight, relative to the mode, and always summed to the second.
_VANISHING, _SLIGHT = 1e-305, 1e-18
_LARGEST_MEAN = 1e15


def _quantile(self: Any, level: float) -> float:
    if not 0 < level < 1:
        return math.inf if self.mean and level else 0.0
    level *= 1 - 1e-14  # A level that is reached but for rounding is reached.
    if self.mean < 100 and level < 1 - 1e-6:
        total = mass = math.exp(self.log_zero())
        for count in range(400):
            if total >= level:
                return float(count)
            mass *= self.growth(count)
            total += mass
    z, sd = ndtri(level), math.sqrt(self.variance())
    high = max(0.0, (self.mean + sd * z + (z * z - 1) / 6 + 0.5) // 1)
    low, stride = high - 1, 1.0
    if self.cdf(high) < level:
        low, high = high, high + 1
        while self.cdf(high) < level:
            low, high, stride = high, high + 2 * stride, 2 * stride
    else:
        while self.cdf(low) >= level:
            low, high, stride = low - 2 * stride, low, 2 * stride
    while low < (low + high) // 2 < high:
        middle = (low + high) // 2
        low, high = (low, middle) if self.cdf(middle) >= level else (middle, high)
    return high


def _list_counts(self: Any, pieces: Array, pool: Array, used: int) -> int:
    """The counts on both sides of the mode, until their weights are vanishingly small."""
    mode = low = self.mode()
    weight = 1.0
    while low > 0 and weight > _VANISHING and mode - low < MOST_LISTED // 2:
        low -= 1
        weight /= self.growth(low)
    size = first = stop = 0
    too_wide = low > 0 and weight > _SLIGHT
    while size < MOST_LISTED and (low + size <= mode or weight > _VANISHING):
        pool[used + 2 * size], pool[used + 2 * size + 1] = low + size, weight
        first += low + size < mode and weight < _SLIGHT
        stop = size + 1 if weight >= _SLIGHT else stop
        weight *= self.growth(low + size)
        size += 1
    piece = pieces[0]
    used = set_atoms(piece, used, size)
    piece[FIRST], piece[STOP], piece[CUT_LOW], piece[CUT_HIGH] = first, stop, low > 0, weight > 0
    return -1 if too_wide or weight > _SLIGHT else used


class _Counts:
    """The defaults for a family with a `mean`, a `mode`, `log_zero` and `growth`."""

    quantile, describe = _quantile, _list_counts

    def atom(self, x: float, side: int) -> float:
        return max(np.ceil(x), 0.0) if side > 0 else np.floor(x) if x >= 0 else -math.inf

    def average(self: Any) -> float:
        return float(self.mean)


@inheriting(_Counts, DistributionDefaults)
class Poisson(NamedTuple):
    mean: float

    def valid(self) -> bool:
        return 0 <= self.mean <= _LARGEST_MEAN

    def variance(self) -> float:
        return self.mean

    def cdf(self, x: float) -> float:
        return 0.0 if x < 0 else 1.0 if x == math.inf else gammaincc(x // 1 + 1, self.mean)

    def shortfall(self, x: float) -> float:
        return x * self.cdf(x) - self.mean * self.cdf(x - 1)

    def log_mgf(self, a: float) -> float:
        return self.mean * (math.expm1(a) - a) if self.mean else 0.0

    def mode(self) -> float:
        return max(-(-self.mean // 1) - 1, 0.0)

    def log_zero(self) -> float:
        return -self.mean

    def growth(self, count: float) -> float:
        """The probability of the next count over that of this one."""
        return self.mean / (count + 1)

    def log_density(self, x: float) -> float:
        if x < 0 or x % 1:
            return -math.inf
        return (x * math.log(self.mean) if x else 0) - math.lgamma(x + 1)


_POISSON = parametric("poisson", Poisson, "a mean from 0 to 1e15", counts=True)


def poisson(*, mean: Parameter) -> pl.Expr:
    """A Poisson forecast of a count.

    Args:
        mean: The mean: a number, a column name or an expression.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> pl.select(pu.predict(pu.forecast.poisson(mean=20), pu.losses.pinball(0.95))).item()
        28.0
    """
    return _POISSON.of(mean=mean)


@inheriting(_Counts, DistributionDefaults)
class NegativeBinomial(NamedTuple):
    mean: float
    n: float

    def valid(self) -> bool:
        return 0 <= self.mean <= _LARGEST_MEAN and self.n > 0

    def variance(self) -> float:
        return self.mean + self.mean**2 / self.n

    def cdf(self, x: float) -> float:
        if x < 0 or x == math.inf:
            return 1.0 * (x > 0)
        if self.n > 1e17 * max(self.mean, 1.0):
            return Poisson(self.mean).cdf(x)
        # The smaller of p and 1 - p is the one that keeps its digits.
        if self.n < self.mean:
            return betainc(self.n, x // 1 + 1, self.n / (self.n + self.mean))
        return betaincc(x // 1 + 1, self.n, self.mean / (self.n + self.mean))

    def shortfall(self, x: float) -> float:
        size_biased = NegativeBinomial(self.mean + self.mean / self.n, self.n + 1)
        return x * self.cdf(x) - self.mean * size_biased.cdf(x - 1)

    def log_mgf(self, a: float) -> float:
        if self.n == math.inf:
            return Poisson(self.mean).log_mgf(a)
        tilt = self.mean / self.n * math.expm1(a)
        return -self.n * math.log1p(-tilt) - a * self.mean if tilt < 1 else math.inf

    def mode(self) -> float:
        return max(-((self.mean / self.n - self.mean) // 1) - 1, 0.0)

    def log_zero(self) -> float:
        return -self.n * math.log1p(self.mean / self.n) if self.n < math.inf else -self.mean

    def growth(self, count: float) -> float:
        return (1 + count / self.n) / (count + 1) * (self.mean / (1 + self.mean / self.n))

    def log_density(self, x: float) -> float:
        if x < 0 or x % 1:
            return -math.inf
        if self.n == math.inf:
            return Poisson(self.mean).log_density(x)
        odds = -x * math.log1p(self.n / self.mean) if x else 0
        return odds - betaln(self.n, x + 1) - math.log(x + self.n)


_NEGATIVE_BINOMIAL = parametric(
    "negative_binomial",
    NegativeBinomial,
    "an n above 0, and a mean from 0 to 1e15 (or a p above 0, up to 1)",
    counts=True,
)


def negative_binomial(
    *, n: Parameter, mean: Parameter | None = None, p: Parameter | None = None
) -> pl.Expr:
    """A forecast of a count whose variance is `mean + mean**2 / n`.

    Args:
        n: The size: a number, a column name or an expression. If it is infinite, the count is
            Poisson.
        mean: The mean, likewise.
        p: SciPy's probability of success, in place of `mean`.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: Unless exactly one of `mean` and `p` is given.

    Examples:
        >>> demand = pu.forecast.negative_binomial(mean=20, n=2)
        >>> pl.select(pu.predict(demand, pu.losses.pinball(0.95))).item()
        49.0
    """
    if mean is None and p is not None:
        size, chance = (as_expression(v, k).cast(pl.Float64) for k, v in (("n", n), ("p", p)))
        return _NEGATIVE_BINOMIAL.of(mean=size * (1 - chance) / chance, n=n)
    if mean is None or p is not None:
        raise SpecificationError("negative_binomial takes n, and one of mean and p.")
    return _NEGATIVE_BINOMIAL.of(mean=mean, n=n)
