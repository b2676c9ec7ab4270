"""What a forecast family provides.

In kernels, a row's forecast is a NamedTuple with the methods of `Distribution`. A new family of
densities writes four of them, `valid`, `cdf`, `point` and `locate`, and calls `parametric`. Every
statistic that it leaves out is found by integration and search.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, table_of
from polars_utility._engine.expressions import Parameter, as_expression, require_numeric
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.errors import BindingError
from polars_utility.forecast.pieces import set_certain, set_density
from polars_utility.labels import listed

NO_OFFSETS = np.empty(0, np.int64)
# A row's scratch starts with a memo: a standard form's key, a level, and the statistic there.
MEMO = 3
# A level that is reached but for rounding is reached.
REACHED = 1 - 1e-13
# Polars applies arithmetic to every field of a Struct, which would change each parameter alike.
# It also turns this Boolean field into a number, and so the type shows that it happened.
SEAL = "unaltered"


class Rows(NamedTuple):
    """A batch of forecasts. With offsets, a row's numbers are a range of one long source."""

    sources: Array
    offsets: Array = NO_OFFSETS
    # What pairs up with each number: the weight of a sample, or the level of a quantile.
    paired: Array = table_of([])
    paired_offsets: Array = NO_OFFSETS
    # The most numbers in any row.
    longest: int = 0
    # For each component of a composed forecast: its weight, shift, scale and two bounds.
    moves: Array = table_of([])
    # For each component of a mixture: its family, and its ranges in the first four arrays.
    parts: Array = np.empty((0, 0), np.int64)


class Distribution(Protocol):
    """A statistic with no closed form is NaN."""

    def read(self, rows: Rows, row: int, scratch: Array) -> Self: ...
    def valid(self) -> bool: ...
    def cdf(self, x: float) -> float: ...

    def describe(self, pieces: Array, pool: Array, used: int) -> int:
        """Write the pieces, and their numbers from `used` on. Returns the new `used`, or -1."""

    def atom(self, x: float, side: int) -> float:
        """The nearest atom at or below `x` for side -1, or at or above for 1; infinite if none."""

    def average(self) -> float: ...
    def variance(self) -> float: ...

    def quantile(self, level: float) -> float:
        """The smallest value whose `cdf` reaches a level; for 0, the least value that can occur."""

    def recalled_quantile(self, level: float, memo: Array) -> float:
        """The same, through a memo of the standard form, which neighbouring rows often share."""

    def shortfall(self, x: float) -> float:
        """The expectation of max(x - outcome, 0)."""

    def log_mgf(self, a: float) -> float:
        """log E exp(a (outcome - average)), which is infinite if it diverges."""

    def finite_moments(self) -> float:
        """Moments below this order exist."""

    def centre(self) -> float:
        """The point of symmetry of a bell-shaped density."""

    def standard(self) -> tuple[Self, float, float, float]:
        """A distribution, a shift and a scale that give this one; and a key that identifies it."""

    # Only for a family that has a mode.
    def mode(self) -> float: ...
    def log_density(self, x: float) -> float: ...


class DistributionDefaults:
    """What a `Distribution` is taken to be, unless it says otherwise."""

    def average(self) -> float:
        return math.nan

    variance = centre = average

    def quantile(self, level: float) -> float:
        return math.nan

    def recalled_quantile(self, level: float, memo: Array) -> float:
        standard, shift, scale, key = self.standard()
        if memo[0] != key or memo[1] != level:
            memo[0], memo[1], memo[2] = key, level, standard.quantile(level)
        return float(shift + scale * memo[2] if scale else shift)

    def shortfall(self, x: float) -> float:
        return math.nan

    def log_mgf(self, a: float) -> float:
        return math.nan

    def finite_moments(self) -> float:
        return math.inf

    def standard(self) -> tuple[Self, float, float, float]:
        return self, 0.0, 1.0, math.nan


class Density:
    """The defaults for a family that is integrated along a coordinate t of its own choosing.

    The coordinate has `panels()` smooth stretches of length 1 from 0 up, and beyond them the weight
    falls about as a standard normal density does. `point(t)` gives the value and the logarithm of
    its weight, up to a constant, and `locate(value)` gives the coordinate back.
    """

    def panels(self) -> int:
        return 0

    def certainty(self: Any) -> float:
        """The only value of a forecast with no spread, else NaN."""
        low = self.point(-1.0)[0]
        return low if low == self.point(self.panels() + 1.0)[0] else math.nan

    def atom(self, x: float, side: int) -> float:
        only = self.certainty()
        return only if side * only >= side * x else side * math.inf

    def save(self: Any, into: Array) -> int:
        """Write the numbers that `restored` reads, and return how many."""
        for i in range(len(self)):
            into[i] = self[i]
        return len(self)

    def describe(self: Any, pieces: Array, pool: Array, used: int) -> int:
        only = self.certainty()
        if not math.isnan(only):
            return set_certain(pieces[0], pool, used, only)
        size = self.save(pool[used:])
        return set_density(pieces[0], self.density_kind(), used, size, self.panels())


Reader = Callable[[Batch, list[pl.Series]], Rows]
# How many levels, columns or components a row was given. Concatenating forecasts gives each row
# those of all, with nulls, and this tells them from values that are missing.
COUNT = "count"


def stored(name: str, **parameters: pl.Expr) -> pl.Expr:
    """A forecast column: a Struct of the parameters, named after their family, and the seal."""
    fields = pl.struct(value.alias(key) for key, value in parameters.items())
    return pl.struct(fields.alias(name), pl.lit(True).alias(SEAL)).alias("forecast")


@dataclass(frozen=True)
class Family:
    """`prototype` selects the compiled code. `plan` checks the parameters' types."""

    name: str
    prototype: Any
    requirement: str
    plan: Callable[[pl.Struct], Reader]
    has_mode: bool = False
    counts: bool = False

    def of(self, **parameters: Parameter) -> pl.Expr:
        return stored(self.name, **{k: as_expression(v, k) for k, v in parameters.items()})


FAMILIES: dict[str, Family] = {}
# A prototype of each density, in the order of their kinds.
DENSITIES: list[Any] = []


def register(family: Family) -> Family:
    FAMILIES[family.name] = family
    if hasattr(family.prototype, "point") and not hasattr(family.prototype, "density_kind"):
        kind = len(DENSITIES)
        type(family.prototype).density_kind = lambda self: kind
        DENSITIES.append(family.prototype)
    return family


def require_parameters(name: str, dtype: pl.Struct, wanted: tuple[str, ...]) -> None:
    if tuple(field.name for field in dtype.fields) != wanted:
        raise BindingError(f"A {name} forecast has the parameters {listed(wanted)}.")
    for field in dtype.fields:
        require_numeric(field.dtype, f"The forecast's {field.name}")


def parametric(name: str, kind: Any, requirement: str, **traits: bool) -> Family:
    """Register a family whose parameters are the one to three floats of a NamedTuple."""
    arity = len(kind._fields)

    # Numba drops the branches that do not apply, since `arity` is a constant to it.
    def read(self: Any, rows: Rows, row: int, scratch: Array) -> Any:
        first = number(rows.sources, 0, row)
        if arity == 1:
            return kind(first)
        if arity == 2:
            return kind(first, number(rows.sources, 1, row))
        return kind(first, number(rows.sources, 1, row), number(rows.sources, 2, row))

    def restored(self: Any, numbers: Array) -> Any:
        if arity == 1:
            return kind(numbers[0])
        if arity == 2:
            return kind(numbers[0], numbers[1])
        return kind(numbers[0], numbers[1], numbers[2])

    def plan(dtype: pl.Struct) -> Reader:
        require_parameters(name, dtype, kind._fields)
        return lambda batch, columns: Rows(table_of(batch.columns(columns)))

    kind.read, kind.restored = read, restored
    has_mode = hasattr(kind, "mode")
    return register(Family(name, kind(*[0.0] * arity), requirement, plan, has_mode, **traits))


# The stored forms that hold other forecasts.
COMPOSED = ("affine", "clip", "mixture")


def is_forecast(dtype: Any) -> bool:
    """Whether this is the type of a forecast column, or of a Struct gathered from one."""
    if not isinstance(dtype, pl.Struct) or not dtype.fields:
        return False
    first, *others = dtype.fields
    if not isinstance(first.dtype, pl.Struct) or [field.name for field in others] not in (
        [],
        [SEAL],
    ):
        return False
    return first.name in (*FAMILIES, *COMPOSED) or (not others and is_forecast(first.dtype))
