"""Parametric forecasts with a density. A scale of 0 means certainty."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, table_of
from polars_utility._engine.expressions import Parameter
from polars_utility._engine.jit import inheriting, inlined
from polars_utility._engine.special import (
    betaln,
    gammainc,
    gammaincinv,
    ndtr,
    ndtri,
    stdtr,
    stdtrit,
)
from polars_utility.forecast.family import (
    Density,
    Distribution,
    DistributionDefaults,
    Family,
    Reader,
    Rows,
    parametric,
    register,
    require_parameters,
)

_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)


@inlined
def _bell(z: float) -> float:
    return _BELL_HEIGHT * math.exp(-0.5 * z * z)


@inlined
def _located(location: float, scale: float) -> bool:
    return abs(location) < math.inf and 0 <= scale < math.inf


class _Symmetric:
    def centre(self: Distribution) -> float:
        return self.average()

    mode = centre


@inheriting(_Symmetric, Density, DistributionDefaults)
class Normal(NamedTuple):
    mean: float
    sd: float

    def valid(self) -> bool:
        return _located(self.mean, self.sd)

    def average(self) -> float:
        return self.mean

    def variance(self) -> float:
        return self.sd * self.sd

    def cdf(self, x: float) -> float:
        return ndtr(self.locate(x)) if self.sd else 1.0 * (x >= self.mean)

    def quantile(self, level: float) -> float:
        return self.mean + self.sd * ndtri(level)

    def shortfall(self, x: float) -> float:
        return (x - self.mean) * self.cdf(x) + (self.sd * _bell(self.locate(x)) if self.sd else 0)

    def log_mgf(self, a: float) -> float:
        return 0.5 * (a * self.sd) ** 2

    def standard(self) -> tuple[Normal, float, float, float]:
        return Normal(0.0, 1.0), self.mean, self.sd, 0.0

    def log_density(self, x: float) -> float:
        return -abs(x - self.mean)  # Only the order matters.

    def point(self, t: float) -> tuple[float, float]:
        return self.mean + self.sd * t, -0.5 * t * t

    def locate(self, value: float) -> float:
        return (value - self.mean) / self.sd


_NORMAL = parametric("normal", Normal, "a finite mean and an sd of at least 0")


def normal(*, mean: Parameter, sd: Parameter) -> pl.Expr:
    """A normal forecast.

    Args:
        mean: The mean: a number, a column name or an expression.
        sd: The standard deviation, likewise. 0 means certainty.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> demand = pu.forecast.normal(mean="mean", sd=10)
        >>> items = pl.DataFrame({"mean": [100]})
        >>> items.select(pu.predict(demand, pu.losses.pinball(0.975))).item()
        119.599...
    """
    return _NORMAL.of(mean=mean, sd=sd)


def _plan_point(dtype: pl.Struct) -> Reader:
    require_parameters("point", dtype, ("value",))

    def read(batch: Batch, columns: list[pl.Series]) -> Rows:
        return Rows(table_of([*batch.columns(columns), batch.view(np.zeros(1))]))

    return read


# It is read as a normal forecast with no spread.
_POINT = register(Family("point", _NORMAL.prototype, "a finite value", _plan_point, has_mode=True))


def point(value: Parameter) -> pl.Expr:
    """A value that is certain: a point forecast, or one component of a mixture.

    Args:
        value: A number, a column name or an expression.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> demand, loss = pu.forecast.point(8), pu.losses.linear(under=9, over=1)
        >>> pl.select(pu.predict(demand, loss, step=6)).item()
        12.0
    """
    return _POINT.of(value=value)


@inheriting(Density, DistributionDefaults)
class LogNormal(NamedTuple):
    mu: float
    sigma: float

    def valid(self) -> bool:
        return _located(self.mu, self.sigma) and abs(self.mu) < 700

    def average(self) -> float:
        return math.exp(self.mu + 0.5 * self.sigma**2)

    def variance(self) -> float:
        return self.average() ** 2 * math.expm1(self.sigma**2)

    def cdf(self, x: float) -> float:
        return ndtr(self.locate(x)) if self.sigma else 1.0 * (x >= math.exp(self.mu))

    def quantile(self, level: float) -> float:
        return math.exp(self.sigma * ndtri(level) + self.mu if self.sigma else self.mu)

    def shortfall(self, x: float) -> float:
        below = ndtr(self.locate(x) - self.sigma) if self.sigma else self.cdf(x)
        return x * self.cdf(x) - self.average() * below

    def log_mgf(self, a: float) -> float:
        return 0.0 if not self.sigma else math.inf if a > 0 else math.nan

    def standard(self) -> tuple[LogNormal, float, float, float]:
        return LogNormal(0.0, self.sigma), 0.0, math.exp(self.mu), self.sigma

    def mode(self) -> float:
        return math.exp(self.mu - self.sigma**2)

    def log_density(self, x: float) -> float:
        return -abs(math.log(x) - self.mu + self.sigma**2) if x > 0 else -math.inf

    def point(self, t: float) -> tuple[float, float]:
        return math.exp(self.mu + self.sigma * t), -0.5 * t * t

    def locate(self, value: float) -> float:
        return (math.log(value) - self.mu) / self.sigma if value > 0 else -math.inf


_LOGNORMAL = parametric("lognormal", LogNormal, "a mu from -700 to 700 and a sigma of at least 0")


def lognormal(*, mu: Parameter, sigma: Parameter) -> pl.Expr:
    """A forecast whose logarithm is normal.

    Args:
        mu: The mean of the logarithm: a number, a column name or an expression.
        sigma: The standard deviation of the logarithm, likewise.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> delay = pu.forecast.lognormal(mu=0, sigma=1)
        >>> pl.select(pu.predict(delay, pu.losses.squared())).item()
        1.6487...
    """
    return _LOGNORMAL.of(mu=mu, sigma=sigma)


@inheriting(_Symmetric, Density, DistributionDefaults)
class StudentT(NamedTuple):
    df: float
    loc: float
    scale: float

    def valid(self) -> bool:
        return _located(self.loc, self.scale) and 0 < self.df < math.inf

    def average(self) -> float:
        return self.loc

    def variance(self) -> float:
        return self.scale**2 * self.df / (self.df - 2) if self.scale else 0.0

    def cdf(self, x: float) -> float:
        return stdtr(self.df, (x - self.loc) / self.scale) if self.scale else 1.0 * (x >= self.loc)

    def quantile(self, level: float) -> float:
        if not 0 < level < 1:
            return math.copysign(math.inf, level - 0.5)
        return self.loc + self.scale * stdtrit(self.df, level)

    def shortfall(self, x: float) -> float:
        if not self.scale:
            return max(x - self.loc, 0.0)
        df, z = self.df, (x - self.loc) / self.scale
        tail = math.exp(0.5 * (1 - df) * math.log1p(z * z / df) - betaln(0.5 * df, 0.5))
        return (x - self.loc) * self.cdf(x) + self.scale * math.sqrt(df) / (df - 1) * tail

    def log_mgf(self, a: float) -> float:
        return math.inf if self.scale else 0.0

    def finite_moments(self) -> float:
        return self.df if self.scale else math.inf

    def standard(self) -> tuple[StudentT, float, float, float]:
        return StudentT(self.df, 0.0, 1.0), self.loc, self.scale, self.df

    def log_density(self, x: float) -> float:
        return -abs(x - self.loc)

    def point(self, t: float) -> tuple[float, float]:
        # Chosen so that (1 + z**2 / df) ** (-df / 2) is exp(-t**2 / 2).
        z = math.copysign(math.sqrt(self.df * math.expm1(t * t / self.df)), t)
        log_weight = 0.5 * t * t * (1 / self.df - 1) + (math.log(t / z) if z else 0.0)
        return self.loc + self.scale * z, log_weight

    def locate(self, value: float) -> float:
        z = (value - self.loc) / self.scale
        return math.copysign(math.sqrt(self.df * math.log1p(z * z / self.df)), z)


_STUDENT_T = parametric(
    "student_t", StudentT, "a finite df above 0, a finite loc and a scale of at least 0"
)


def student_t(*, df: Parameter, loc: Parameter = 0, scale: Parameter = 1) -> pl.Expr:
    """A heavy-tailed forecast: `loc` plus `scale` times Student's t.

    Args:
        df: The degrees of freedom: a number, a column name or an expression.
        loc: The centre, likewise.
        scale: The scale, likewise. 0 means certainty.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> pl.select(pu.predict(pu.forecast.student_t(df=4), pu.losses.pinball(0.975))).item()
        2.776...
    """
    return _STUDENT_T.of(df=df, loc=loc, scale=scale)


@inheriting(Density, DistributionDefaults)
class Gamma(NamedTuple):
    shape: float
    scale: float

    def valid(self) -> bool:
        return _located(self.shape, self.scale) and self.shape > 0

    def average(self) -> float:
        return self.shape * self.scale

    def variance(self) -> float:
        return self.shape * self.scale**2

    def cdf(self, x: float) -> float:
        return gammainc(self.shape, max(x, 0.0) / self.scale) if self.scale else 1.0 * (x >= 0)

    def quantile(self, level: float) -> float:
        return self.scale * gammaincinv(self.shape, level)

    def shortfall(self, x: float) -> float:
        return x * self.cdf(x) - self.average() * Gamma(self.shape + 1, self.scale).cdf(x)

    def log_mgf(self, a: float) -> float:
        tilt = a * self.scale
        return -self.shape * (math.log1p(-tilt) + tilt) if tilt < 1 else math.inf

    def standard(self) -> tuple[Gamma, float, float, float]:
        return Gamma(self.shape, 1.0), 0.0, self.scale, self.shape

    def mode(self) -> float:
        return max(self.shape - 1, 0.0) * self.scale

    def log_density(self, x: float) -> float:
        if x < 0 or not self.scale:
            return -math.inf if x else 0.0
        return ((self.shape - 1) * math.log(x) if self.shape != 1 else 0) - x / self.scale

    def point(self, t: float) -> tuple[float, float]:
        # The logarithm of value / mean is stretched on the left and squeezed on the right.
        u = abs(t) / math.sqrt(self.shape)
        reach = u + 0.5 * u * u
        if t < 0:
            log_ratio, excess, slope = -reach, math.expm1(-reach), 1 + u
            ratio = math.exp(log_ratio)
        else:
            log_ratio, excess, slope = math.log1p(reach), reach, (1 + u) / (1 + reach)
            ratio = 1 + reach
        return self.average() * ratio, self.shape * (log_ratio - excess) + math.log(slope)

    def locate(self, value: float) -> float:
        if value <= 0:
            return -math.inf
        ratio = value / self.average()
        reach = ratio - 1 if ratio > 1 else -math.log(ratio)
        u = 2 * reach / (1 + math.sqrt(1 + 2 * reach))
        return math.copysign(u * math.sqrt(self.shape), ratio - 1)


_GAMMA = parametric("gamma", Gamma, "a shape above 0 and a scale of at least 0, both finite")


def gamma(*, shape: Parameter, scale: Parameter) -> pl.Expr:
    """A gamma forecast, whose mean is `shape * scale`.

    Args:
        shape: The shape: a number, a column name or an expression.
        scale: The scale, likewise, which is one over the rate.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If a parameter is not a number, a column name or an expression.

    Examples:
        >>> pl.select(pu.predict(pu.forecast.gamma(shape=3, scale=2), pu.losses.squared())).item()
        6.0
    """
    return _GAMMA.of(shape=shape, scale=scale)
