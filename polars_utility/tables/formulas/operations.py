"""The operations of formulas. Each is defined here once: for Polars, for one row and for SQL.

Numbers are Float64 and no operation fails: an overflow is infinite, and what has no value is NaN.
Null in gives null out, except where SQL says otherwise. NaN compares as the largest number, as it
does in Polars and in the databases.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

type Kind = Literal["number", "text", "flag"]

ISO_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
# From here on, every Float64 is a whole number.
_WHOLE = "4503599627370496e0"


class Operation(NamedTuple):
    """`sql` and `text` are templates over the operands; `text` is how a formula spells it.

    `python` never sees None, unless the operation `takes_null`. `precedence` is 0 for a function.
    """

    polars: Callable[..., pl.Expr]
    python: Callable[..., Any]
    sql: str
    text: str
    precedence: int = 0
    takes_null: bool = False
    repeats_operands: bool = False


def _total(fast: Callable[..., float], ufunc: np.ufunc) -> Callable[..., float]:
    """A function of `math`, with NumPy's answer where `math` raises."""

    def call(*numbers: float) -> float:
        try:
            return float(fast(*numbers))
        except ValueError, OverflowError:
            with np.errstate(all="ignore"):
                return float(ufunc(*numbers))

    return call


def _by_numpy(ufunc: np.ufunc) -> Callable[[pl.Expr], pl.Expr]:
    def run(series: pl.Series) -> pl.Series:
        with np.errstate(all="ignore"):
            return pl.Series(ufunc(series))

    return lambda x: x.map_batches(run, pl.Float64, is_elementwise=True)


def _unsigned_zero(x: pl.Expr) -> pl.Expr:
    """SQL cannot see the sign of a zero, so no result may depend on it."""
    return pl.when(x == 0).then(0.0).otherwise(x)


_pow = _total(math.pow, np.power)


def _power(base: float, exponent: float) -> float:
    return math.nan if base < 0 and exponent % 1 > 0 else _pow(base + 0.0, exponent)


def _polars_power(base: pl.Expr, exponent: pl.Expr) -> pl.Expr:
    imaginary = (base < 0) & (exponent != exponent.floor())
    return pl.when(imaginary).then(math.nan).otherwise(_unsigned_zero(base).pow(exponent))


def _less(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        raise TypeError
    return bool(a < b or (b != b and a == a))


def _equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        raise TypeError
    return bool(a == b or (a != a and b != b))


def _and(a: bool | None, b: bool | None) -> bool | None:
    return False if a is False or b is False else a and b


def _or(a: bool | None, b: bool | None) -> bool | None:
    return True if a or b else (None if a is None else b)


def _infix(
    symbol: str, precedence: int, polars: Callable[..., Any], python: Any = None, **options: bool
) -> Operation:
    text = f"{{0}} {symbol} {{1}}"
    return Operation(polars, python or polars, f"({text})", text, precedence, **options)


def _logarithm(name: str, polars: Any, python: Any, ufunc: np.ufunc, sql: str) -> Operation:
    guarded = f"CASE WHEN {{0}} = 0 THEN -{{inf}} WHEN {{0}} < 0 THEN {{nan}} ELSE {sql} END"
    return Operation(polars, _total(python, ufunc), guarded, f"{name}({{0}})")


def _rounding(name: str, polars: Any, python: Any, ufunc: np.ufunc, sql: str) -> Operation:
    # Spark rounds to a 64-bit integer, which a larger number would not fit.
    guarded = f"CASE WHEN ABS({{0}}) < {_WHOLE} THEN CAST({sql} AS {{double}}) ELSE {{0}} END"
    return Operation(polars, _total(python, ufunc), guarded, f"{name}({{0}})")


OPERATIONS: dict[str, Operation] = {
    "+": _infix("+", 5, operator.add),
    "-": _infix("-", 5, operator.sub),
    "*": _infix("*", 6, operator.mul),
    "/": Operation(
        lambda a, b: a / _unsigned_zero(b),
        lambda a, b: a / b if b else a * math.inf,
        "CASE WHEN {1} = 0 THEN {0} * {inf} ELSE {0} / {1} END",
        "{0} / {1}",
        6,
        repeats_operands=True,
    ),
    # Given a lone divisor, Polars multiplies by its reciprocal, and 49 / 49 comes out below 1.
    # The clip spreads the divisor over the rows.
    "/ constant": _infix(
        "/", 6, lambda a, b: a / a.clip(b, b), operator.truediv, repeats_operands=True
    ),
    "negative": Operation(operator.neg, operator.neg, "(- {0})", "-{0}", 7),
    "POWER": Operation(
        _polars_power,
        _power,
        f"CASE WHEN {{0}} = 0 AND {{1}} < 0 THEN {{inf}} WHEN {{0}} < 0 AND ABS({{1}}) < {_WHOLE} "
        "AND {1} <> FLOOR({1}) THEN {nan} WHEN {0} = 1 AND {1} IS NOT NULL THEN 1e0 "
        "WHEN {0} = -1 AND ABS({1}) = {inf} THEN 1e0 ELSE POWER({0}, {1}) END",
        "POWER({0}, {1})",
        repeats_operands=True,
    ),
    "ABS": Operation(pl.Expr.abs, abs, "ABS({0})", "ABS({0})"),
    "SIGN": Operation(
        pl.Expr.sign,
        lambda x: x if x != x else float((x > 0) - (x < 0)),
        "CASE WHEN {0} = {nan} THEN {0} ELSE SIGN({0}) END",
        "SIGN({0})",
    ),
    "SQRT": Operation(
        pl.Expr.sqrt,
        lambda x: math.nan if x < 0 else math.sqrt(x),
        "CASE WHEN {0} < 0 THEN {nan} ELSE SQRT({0}) END",
        "SQRT({0})",
    ),
    "EXP": Operation(
        pl.Expr.exp,
        _total(math.exp, np.exp),
        "CASE WHEN {0} < -745 THEN 0e0 WHEN {0} > 709.782712893384e0 THEN {0} * {inf} "
        "ELSE EXP({0}) END",
        "EXP({0})",
    ),
    "LN": _logarithm("LN", pl.Expr.log, math.log, np.log, "LN({0})"),
    # Polars' own log10 and log(2) divide two logarithms, and so miss whole results such as 3.
    "LOG10": _logarithm("LOG10", _by_numpy(np.log10), math.log10, np.log10, "LOG10({0})"),
    "LOG2": _logarithm(
        "LOG2", _by_numpy(np.log2), math.log2, np.log2, "LN({0}) / LN(CAST(2 AS {double}))"
    ),
    "FLOOR": _rounding("FLOOR", pl.Expr.floor, math.floor, np.floor, "FLOOR({0})"),
    "CEIL": _rounding("CEIL", pl.Expr.ceil, math.ceil, np.ceil, "CEIL({0})"),
    "TRUNC": _rounding(
        "TRUNC", pl.Expr.truncate, math.trunc, np.trunc, "SIGN({0}) * FLOOR(ABS({0}))"
    ),
    # Databases disagree on halves, but all of them add as IEEE 754 does, to the even neighbour.
    "ROUND": _rounding(
        "ROUND", pl.Expr.round, round, np.rint, f"SIGN({{0}}) * (ABS({{0}}) + {_WHOLE} - {_WHOLE})"
    ),
    "GREATEST": Operation(
        lambda a, b: pl.when(a >= b).then(a).when(a < b).then(b),
        lambda a, b: a if a >= b or a != a else b,
        "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
        "GREATEST({0}, {1})",
        repeats_operands=True,
    ),
    # The signs are turned so that NaN, which is the largest either way, is not passed over.
    "LEAST": Operation(
        lambda a, b: pl.when(-a >= -b).then(a).when(-a < -b).then(b),
        lambda a, b: a if a <= b or a != a else b,
        "CASE WHEN - {0} >= - {1} THEN {0} WHEN - {0} < - {1} THEN {1} END",
        "LEAST({0}, {1})",
        repeats_operands=True,
    ),
    "COALESCE": Operation(
        pl.coalesce,
        lambda a, b: b if a is None else a,
        "COALESCE({0}, {1})",
        "COALESCE({0}, {1})",
        takes_null=True,
    ),
    "=": _infix("=", 4, operator.eq, _equal),
    "<>": _infix("<>", 4, operator.ne, lambda a, b: not _equal(a, b)),
    "<": _infix("<", 4, operator.lt, _less),
    "<=": _infix("<=", 4, operator.le, lambda a, b: not _less(b, a)),
    ">": _infix(">", 4, operator.gt, lambda a, b: _less(b, a)),
    ">=": _infix(">=", 4, operator.ge, lambda a, b: not _less(a, b)),
    "IS NULL": Operation(
        pl.Expr.is_null, lambda x: x is None, "({0} IS NULL)", "{0} IS NULL", 4, takes_null=True
    ),
    "is NaN": Operation(pl.Expr.is_nan, lambda x: x != x, "({0} = {nan})", ""),
    "is no date": Operation(
        lambda x: ~x.str.contains(ISO_DATE),
        lambda x: re.match(ISO_DATE, x) is None,
        "(CAST({0} AS VARCHAR(40)) NOT LIKE '____-__-__%')",
        "",
    ),
    "NOT": Operation(operator.invert, operator.not_, "(NOT {0})", "NOT {0}", 3),
    "AND": _infix("AND", 2, operator.and_, _and, takes_null=True),
    "OR": _infix("OR", 1, operator.or_, _or, takes_null=True),
    "to number": Operation(
        lambda x: x.cast(pl.Float64),
        lambda x: x + 0.0,
        "CAST({0} AS {double})",
        "CAST({0} AS DOUBLE)",
    ),
    "flag to number": Operation(
        lambda x: x.cast(pl.Float64),
        float,
        "CAST(CAST({0} AS INTEGER) AS {double})",
        "({0})",
    ),
}
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
