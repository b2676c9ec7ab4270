"""The built-in losses. Each names the statistic that minimises it, and forecasts supply that."""

import math
from typing import NamedTuple

import polars as pl

from polars_utility._engine.expressions import Parameter, as_expression, is_number
from polars_utility._engine.jit import inheriting, inlined
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.forecast.family import Distribution
from polars_utility.forecast.statistics import expectile, quantile
from polars_utility.losses.loss import Loss, RuleDefaults, built_in

_PRICES = "finite prices of at least 0, not both 0"


@inlined
def _priced(under: float, over: float) -> bool:
    return under >= 0 and over >= 0 and 0 < under + over < math.inf


@inheriting(RuleDefaults)
class Linear(NamedTuple):
    under: float
    over: float

    def at_row(self, sources: Array, row: int) -> Linear:
        return Linear(number(sources, 0, row), number(sources, 1, row))

    def valid(self) -> bool:
        return _priced(self.under, self.over)

    def cost(self, actual: float, prediction: float) -> float:
        return (self.under if prediction < actual else self.over) * abs(actual - prediction)

    def diverges(self, forecast: Distribution) -> bool:
        return forecast.finite_moments() <= 1

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        return quantile(forecast, (self.under - slope) / (self.under + self.over), memo)

    def risk(self, forecast: Distribution, prediction: float) -> float:
        surplus = forecast.shortfall(prediction)
        lack = surplus + (forecast.average() - prediction)
        return self.over * surplus + self.under * (0.0 if lack < 0 else lack)


def linear(under: Parameter = 1, over: Parameter = 1) -> Loss:
    """A cost for each unit of error, as for stock that runs out or is left over.

    Args:
        under: The cost of each unit by which the prediction is too low: a number, a column name or
            an expression.
        over: The cost of each unit by which it is too high, likewise.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If a cost is a negative or infinite number, or both are 0.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.linear(under=3, over=1))).item()
        4.0
    """
    return built_in("linear", Linear, _PRICES, under=under, over=over)


def pinball(level: Parameter) -> Loss:
    """The quantile loss: `linear(under=level, over=1 - level)`.

    Args:
        level: The level of the best prediction: a number, a column name or an expression.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If the level is a number outside 0 to 1.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.pinball(0.9))).item()
        20.0
    """
    if is_number(level) and not 0 <= level <= 1:
        raise SpecificationError(f"pinball needs a level from 0 to 1, such as 0.9, not {level}.")
    rest = 1 - (level if is_number(level) else as_expression(level, "level").cast(pl.Float64))
    return built_in("pinball", Linear, "a level from 0 to 1", under=level, over=rest)


@inheriting(RuleDefaults)
class Squared(NamedTuple):
    under: float
    over: float

    def at_row(self, sources: Array, row: int) -> Squared:
        return Squared(number(sources, 0, row), number(sources, 1, row))

    def valid(self) -> bool:
        return _priced(self.under, self.over)

    def cost(self, actual: float, prediction: float) -> float:
        return (self.under if prediction < actual else self.over) * (actual - prediction) ** 2

    def diverges(self, forecast: Distribution) -> bool:
        return forecast.finite_moments() <= 2

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        total = self.under + self.over
        return expectile(forecast, self.under / total, 0.5 * slope / total, memo)

    def risk(self, forecast: Distribution, prediction: float) -> float:
        if self.under != self.over:
            return math.nan
        return self.over * (forecast.variance() + (forecast.average() - prediction) ** 2)


def squared(under: Parameter = 1, over: Parameter = 1) -> Loss:
    """The squared error, whose best prediction is the mean if both sides cost the same.

    Args:
        under: Its factor where the prediction is too low: a number, column name or expression.
        over: Its factor where the prediction is too high, likewise.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If a factor is a negative or infinite number, or both are 0.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.squared())).item()
        6.0
    """
    return built_in("squared", Squared, _PRICES, under=under, over=over)


@inheriting(RuleDefaults)
class Huber(NamedTuple):
    delta: float

    def at_row(self, sources: Array, row: int) -> Huber:
        return Huber(number(sources, 0, row))

    def valid(self) -> bool:
        return 0 < self.delta < math.inf

    def cost(self, actual: float, prediction: float) -> float:
        error = abs(actual - prediction)
        return min(error, self.delta) * (error - 0.5 * min(error, self.delta))

    def diverges(self, forecast: Distribution) -> bool:
        return forecast.finite_moments() <= 1

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        return -math.inf if slope >= self.delta else math.nan if slope else forecast.centre()


def huber(delta: Parameter) -> Loss:
    """Half the squared error up to `delta`, and linear beyond.

    Args:
        delta: The error at which it turns linear: a number, a column name or an expression.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If `delta` is a number that is not finite and above 0.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.huber(5))).item()
        3.7...
    """
    return built_in("huber", Huber, "a finite delta above 0", delta=delta)


@inheriting(RuleDefaults)
class Linex(NamedTuple):
    a: float

    def at_row(self, sources: Array, row: int) -> Linex:
        return Linex(number(sources, 0, row))

    def valid(self) -> bool:
        return 0 < abs(self.a) < math.inf

    def cost(self, actual: float, prediction: float) -> float:
        return math.expm1(self.a * (actual - prediction)) - self.a * (actual - prediction)

    def diverges(self, forecast: Distribution) -> bool:
        return forecast.log_mgf(self.a) == math.inf

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        if slope / self.a <= -1:
            return -math.inf
        return forecast.average() + (forecast.log_mgf(self.a) - math.log1p(slope / self.a)) / self.a

    def risk(self, forecast: Distribution, prediction: float) -> float:
        bias = self.a * (forecast.average() - prediction)
        return math.expm1(bias + forecast.log_mgf(self.a)) - bias


def linex(a: Parameter) -> Loss:
    """`exp(a e) - a e - 1`, where `e = actual - prediction`.

    Args:
        a: A number, a column name or an expression. Above 0, too low is much the worse side.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If `a` is 0 or an infinite number.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.linex(1))).item()
        18.39...
    """
    return built_in("linex", Linex, "a finite a other than 0", a=a)


@inheriting(RuleDefaults)
class Minkowski(NamedTuple):
    q: float

    def at_row(self, sources: Array, row: int) -> Minkowski:
        return Minkowski(number(sources, 0, row))

    def valid(self) -> bool:
        return 0 < self.q < math.inf

    def cost(self, actual: float, prediction: float) -> float:
        return float(abs(actual - prediction) ** self.q)

    def convex(self) -> bool:
        return self.q >= 1

    def diverges(self, forecast: Distribution) -> bool:
        return forecast.finite_moments() <= self.q

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        if self.q == 1:
            return quantile(forecast, 0.5 * (1 - slope), memo)
        if self.q == 2:
            return forecast.average() - 0.5 * slope
        return math.nan if slope else forecast.centre()


def minkowski(q: Parameter) -> Loss:
    """The absolute error to a power.

    Args:
        q: The power: a number, a column name or an expression.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If `q` is a number that is not finite and above 0.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.minkowski(0.5))).item()
        3.0
    """
    return built_in("minkowski", Minkowski, "a finite q above 0", q=q)


@inlined
def _is_short(value: float, scale: float) -> bool:
    return math.floor(value * scale + 0.5) / scale == value


@inheriting(RuleDefaults)
class Outside(NamedTuple):
    tolerance: float

    def at_row(self, sources: Array, row: int) -> Outside:
        return Outside(number(sources, 0, row))

    def valid(self) -> bool:
        return 0 <= self.tolerance < math.inf

    def cost(self, actual: float, prediction: float) -> float:
        excess, size = abs(actual - prediction) - self.tolerance, max(abs(actual), abs(prediction))
        if 0 < excess < 1e-15 * size and 1e-10 < size < 1e12:
            # In Float64, 1.1 - 1 exceeds 0.1. Short decimals that come so close are on the edge.
            scale = 10.0 ** (12 - math.floor(math.log10(size)))
            if _is_short(actual, scale) and _is_short(prediction, scale):
                return 0.0 if _is_short(self.tolerance, scale) else 1.0
        return 1.0 if excess > 0 else 0.0

    def convex(self) -> bool:
        return False

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        # Around a certain value, a whole range of predictions tie.
        centre = forecast.centre()
        return centre if forecast.variance() else math.nan


def outside(tolerance: Parameter) -> Loss:
    """1 for a miss by more than a tolerance, else 0.

    Args:
        tolerance: The largest error that is free: a number, a column name or an expression.
            Short decimals count as they are written, so 1.1 is within 0.1 of 1.

    Returns:
        A loss, for `predict` and `expected_at`.

    Raises:
        SpecificationError: If the tolerance is a negative or infinite number.

    Examples:
        >>> draws = pu.forecast.samples(pl.lit([1, 2, 3, 4, 20]))
        >>> pl.select(pu.predict(draws, pu.losses.outside(1.5))).item()
        2.5
    """
    return built_in("outside", Outside, "a finite tolerance of at least 0", tolerance=tolerance)


@inheriting(RuleDefaults)
class Likeliest(NamedTuple):
    """Stands in for no loss at all: the mode, or the allowed value with the highest density."""

    unused: float = 0.0  # Numba cannot pass an empty tuple.

    def at_row(self, sources: Array, row: int) -> Likeliest:
        return self

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        return forecast.mode()

    def risk(self, forecast: Distribution, prediction: float) -> float:
        return -forecast.log_density(prediction)

    def valid(self) -> bool:
        return True


LIKELIEST = Loss("no loss", (), Likeliest(), "")
