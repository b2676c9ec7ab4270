"""Forecasts made from other forecasts."""

import math
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

import polars as pl

from polars_utility._engine.expressions import Parameter, as_expression, is_number, single
from polars_utility.errors import SpecificationError
from polars_utility.forecast.family import COUNT, stored

# It is stored for no bound, since JSON turns an infinity into null.
NO_BOUND = sys.float_info.max


def affine(forecast: pl.Expr | str, shift: Parameter = 0, scale: Parameter = 1) -> pl.Expr:
    """The forecast of `shift + scale * outcome`, such as demand net of the stock on hand.

    Args:
        forecast: An expression from `pu.forecast`, or a column that holds one.
        shift: What to add: a number, a column name or an expression.
        scale: What to multiply by first. It may be negative or 0.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If `shift` or `scale` is a number that is not finite.

    Examples:
        >>> net = pu.forecast.affine(pu.forecast.poisson(mean=20), shift=-1.0 * pl.col("stock"))
        >>> pl.DataFrame({"stock": [15]}).select(pu.predict(net, pu.losses.pinball(0.95))).item()
        13.0
    """
    if any(is_number(value) and not math.isfinite(value) for value in (shift, scale)):
        raise SpecificationError(f"shift and scale must be finite, not {shift} and {scale}.")
    return _around("affine", forecast, shift=shift, scale=scale)


def clip(
    forecast: pl.Expr | str, lower: Parameter | None = None, upper: Parameter | None = None
) -> pl.Expr:
    """The forecast of the outcome held within bounds. What lies beyond a bound falls on it.

    Args:
        forecast: An expression from `pu.forecast`, or a column that holds one.
        lower: The least value: a number, a column name, an expression or None.
        upper: The greatest value, likewise.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If the bounds are numbers with no value between them.

    Examples:
        >>> demand = pu.forecast.clip(pu.forecast.normal(mean=0, sd=5), lower=0)
        >>> pl.select(pu.predict(demand, pu.losses.squared())).item()
        1.9947...
    """
    lower = -NO_BOUND if lower is None or (is_number(lower) and lower == -math.inf) else lower
    upper = NO_BOUND if upper is None or (is_number(upper) and upper == math.inf) else upper
    if is_number(lower) and is_number(upper) and not lower <= upper:
        raise SpecificationError(f"clip needs lower <= upper, not {lower} and {upper}.")
    return _around("clip", forecast, lower=lower, upper=upper)


def _around(name: str, forecast: pl.Expr | str, **numbers: Parameter) -> pl.Expr:
    columns = {key: as_expression(value, key) for key, value in numbers.items()}
    return stored(name, forecast=single(forecast, "The forecast"), **columns)


def mixture(
    forecasts: Iterable[pl.Expr | str], weights: Iterable[Parameter] | None = None
) -> pl.Expr:
    """A forecast that follows each of several others with some probability.

    It pools forecasters or adds extra zeros. A component whose weight is 0 is not looked at and
    may be null, so Boolean weights let each row pick its own family.

    Args:
        forecasts: Expressions from `pu.forecast`, or columns that hold them.
        weights: A number, column name or expression for each forecast. They are divided by their
            sum. With none, all count equally.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If there is no forecast, there is not one weight for each, or the
            weights are numbers that are negative or all 0.

    Examples:
        >>> parts = [pu.forecast.point(0), pu.forecast.poisson(mean=10)]
        >>> demand = pu.forecast.mixture(parts, weights=[0.7, 0.3])
        >>> pl.select(pu.predict(demand, pu.losses.pinball(0.9))).item()
        11.0
    """
    parts = _several(forecasts, "forecasts")
    shares = [1.0] * len(parts) if weights is None else _several(weights, "weights")
    if len(shares) != len(parts):
        raise SpecificationError(
            f"There are {len(parts)} forecasts but {len(shares)} weights; give one each."
        )
    numbers = [float(share) if is_number(share) else 1.0 for share in shares]
    if not (all(0 <= number < math.inf for number in numbers) and any(numbers)):
        raise SpecificationError(f"weights must be finite, at least 0 and not all 0: {shares}.")
    fields = {}
    for i, (part, share) in enumerate(zip(parts, shares, strict=True), 1):
        fields[f"forecast_{i}"] = single(part, "Each forecast")
        fields[f"weight_{i}"] = as_expression(share, "Each weight")
    fields[COUNT] = pl.lit(len(parts), pl.UInt32)
    return stored("mixture", **fields)


def _several(items: Any, what: str) -> list[Any]:
    if isinstance(items, Mapping | Set):
        raise SpecificationError(
            f"Forecasts and weights pair up by position, so {what} must be a list, not a "
            f"{type(items).__name__}."
        )
    result = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else []
    if not result:
        raise SpecificationError(f"{what} must be a list with at least one item, not {items!r}.")
    return result
