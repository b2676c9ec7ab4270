"""The forms in which quantile forecasts come: a column for each level, lists, or intervals."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_utility._engine.batch import Batch, table_of
from polars_utility._engine.expressions import Columns, Parameter, is_number, require_numeric
from polars_utility._engine.lanes import WIDTH
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.forecast.family import COUNT, Family, Reader, Rows, register, stored
from polars_utility.forecast.grid import Grid
from polars_utility.forecast.lists import in_every_row, plan_lists, several


def _own_levels(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """The values and levels that each row was given, as lists."""
    values = pl.concat_list(pl.col(names).cast(pl.Float64)).list.drop_nulls()
    levels = pl.concat_list(pl.when(pl.col(n).is_not_null()).then(float(n)) for n in names)
    complete = values.list.len() == pl.col(COUNT).fill_null(len(names))
    return frame.select(
        values=pl.struct(pl.when(complete).then(values)), levels=pl.struct(levels.list.drop_nulls())
    )


def _plan(dtype: pl.Struct) -> Reader:
    if dtype.fields[0].name == "values":
        return plan_lists(dtype)
    for field in dtype.fields:
        require_numeric(field.dtype, f"The quantile at {field.name}")
    names = [field.name for field in dtype.fields if field.name != COUNT]
    levels = np.array([float(name) for name in names])
    longest = len(levels) + -len(levels) % WIDTH

    def read(batch: Batch, columns: list[pl.Series]) -> Rows:
        named = {field.name: column for field, column in zip(dtype.fields, columns, strict=True)}
        columns = [named[name] for name in names]
        if COUNT in named and (named[COUNT] < len(names)).any():
            own = _own_levels(pl.DataFrame(named), names)
            return plan_lists(pl.Struct(own.schema))(batch, own.get_columns())
        values, shared = table_of(batch.columns(columns)), table_of([batch.view(levels)])
        offsets = np.array([0, len(levels)], np.int64)
        return Rows(values, paired=shared, paired_offsets=offsets, longest=longest)

    return read


_QUANTILES = register(
    Family(
        "quantiles",
        Grid(np.empty(0), np.empty(0), True),
        "finite values, one for each of at least two different levels from 0 to 1",
        _plan,
    )
)


def quantiles(
    columns: Mapping[Any, Parameter] | None = None,
    *,
    values: Columns | None = None,
    levels: Iterable[float | str] | pl.Expr | str | None = None,
) -> pl.Expr:
    """Quantiles at two or more levels. Give `columns`, or else `values` and `levels`.

    The distribution is linear between levels, with an exponential tail beyond each outer level
    other than 0 and 1. Levels may come in any order, and as text such as "0.1" or "10%". Values
    that cross are sorted.

    Args:
        columns: `{level: column}`, where a column is a name, an expression or a number.
        values: A List or an Array column, or several columns. For long data, with a row for each
            level, use `pl.col("value").implode()` in `agg`.
        levels: A list with the level of each value, or a List or Array column of them.

    Returns:
        A forecast, named `forecast`.

    Raises:
        SpecificationError: If the given levels are not at least two different ones from 0 to 1.
        BindingError: If `values` or `levels` is one plain column, or their widths differ.

    Examples:
        >>> demand = pu.forecast.quantiles({0.1: "low", 0.9: "high"})
        >>> items = pl.DataFrame({"low": [10], "high": [50]})
        >>> items.select(pu.predict(demand, pu.losses.linear())).item()
        30.0
        >>> hub = pl.DataFrame({"week": 1, "level": ["0.9", "0.1"], "value": [50, 10]})
        >>> weeks = hub.group_by("week").agg("level", "value")
        >>> cases = pu.forecast.quantiles(values="value", levels="level")
        >>> weeks.select(pu.predict(cases, pu.losses.linear())).item()
        30.0
    """
    if isinstance(columns, Mapping) and values is None and levels is None:
        return _by_level(columns, pl.lit(len(columns), pl.UInt16))
    if columns is not None or values is None or levels is None:
        raise SpecificationError(
            "Give quantiles as {level: column}, such as {0.1: 'q10', 0.9: 'q90'}, or give both "
            "values= and levels=."
        )
    if isinstance(levels, pl.Expr | str):
        paired = several(levels, "levels").pipe_with_dtype(_as_numbers)
    else:
        paired = in_every_row(_stated(levels), "levels")
    return stored("quantiles", values=several(values, "quantiles"), levels=paired)


def _by_level(columns: Mapping[Any, Parameter], count: pl.Expr) -> pl.Expr:
    pairs = sorted(zip(_stated(columns), columns.values(), strict=True), key=lambda p: p[0])
    return _QUANTILES.of(**{repr(level): column for level, column in pairs}, count=count)


def _parsed(text: pl.Expr) -> pl.Expr:
    """A level from its text, or NaN. Moving the decimal point keeps 97.5% the same as 0.975."""
    digits = text.str.strip_chars().str.replace(r"\s*%$", "e-2")
    return pl.when(text.is_not_null()).then(
        digits.cast(pl.Float64, strict=False).fill_null(math.nan)
    )


def _stated(levels: Any) -> list[float]:
    given = list(levels) if isinstance(levels, Iterable) else []
    # Going through text also reads a Float32 level as the decimal that it shows.
    texts = [str(v if isinstance(v, np.floating) or not is_number(v) else float(v)) for v in given]
    numbers = pl.select(_parsed(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series().to_list()
    if len(set(numbers)) < max(len(given), 2) or not all(0 <= level <= 1 for level in numbers):
        raise SpecificationError(
            f"Quantiles need at least two different levels between 0 and 1, such as 0.1 and 0.9; "
            f"got {[float(v) if is_number(v) else v for v in given]}."
        )
    return numbers


def _as_numbers(gathered: pl.Expr, dtype: Any) -> pl.Expr:
    first = dtype.fields[0].dtype
    inner = first.inner if len(dtype.fields) == 1 and hasattr(first, "inner") else None
    if inner not in (pl.String, pl.Enum, pl.Categorical, pl.Float32):
        return gathered
    texts = gathered.struct[0].cast(pl.List(inner)).cast(pl.List(pl.String))
    return pl.struct(texts.list.eval(_parsed(pl.element())).alias("levels"))


def intervals(name: str) -> pl.Expr:
    """Quantiles from central prediction intervals, as statsforecast and its kin write them.

    Args:
        name: The model's name. Every column such as `name-lo-80` or `name-hi-80` is used. The
            column `name-median`, or else the column `name`, is the median. The latter is not
            used in a row where it lies outside an interval. If it is the mean of a skewed
            forecast, add the former.

    Returns:
        A forecast, named `forecast`.

    Raises:
        BindingError: If the frame has no such intervals, none is wider than 1%, or two columns
            stand for one level.

    Examples:
        >>> frame = pl.DataFrame({"ETS": [100], "ETS-lo-80": [80], "ETS-hi-80": [130]})
        >>> frame.select(pu.predict(pu.forecast.intervals("ETS"), pu.losses.pinball(0.9))).item()
        130.0
    """
    if not isinstance(name, str):
        raise SpecificationError(f"intervals takes a model's name, such as 'ETS', not {name!r}.")
    ending = r"-(lo|hi)-([0-9]+(?:\.[0-9]+)?)$"
    medians = cs.by_name(f"{name}-median", name, require_all=False)

    def resolve(_: pl.Expr, dtype: Any) -> pl.Expr:
        names = [field.name for field in dtype.fields[1:]]
        found = [match for column in names if (match := re.search(ending, column))]
        levels = {
            match.string: (100 + Decimal(match[2]) * (1 if match[1] == "hi" else -1)) / 200
            for match in found
            if match.string[: match.start()] == name
        }
        if not levels:
            models = sorted({match.string[: match.start()] for match in found})
            advice = Advice("name_model", f"Pass one of {models}.", {"models": models})
            raise BindingError(
                f"There are no columns such as '{name}-lo-80' and '{name}-hi-80'.",
                *[advice] * bool(models),
            )
        if 0 < max(abs(2 * level - 1) for level in levels.values()) <= Decimal("0.01"):
            raise BindingError(
                f"The number in {next(iter(levels))!r} may be a share or a percentage. Rename the "
                f"columns with percentages, such as '{name}-lo-80' for 80%, or give each column's "
                "level as quantiles."
            )
        for column in [c for c in (f"{name}-median", name) if c in names][:1]:
            levels[column] = Decimal("0.5")
        _check_levels(levels)
        columns = dict(zip(_stated(levels.values()), levels, strict=True))
        if name not in levels:
            return quantiles(columns)
        for field in dtype.fields:
            if field.name in levels:
                require_numeric(field.dtype, f"Column {field.name!r}")
        return _around_point(columns)

    # The first field keeps the Struct from being empty.
    candidates = pl.struct(pl.lit(0).alias("\0"), cs.matches(ending) | medians)
    return candidates.pipe_with_dtype(resolve).alias("forecast")


def _check_levels(levels: Mapping[str, Decimal]) -> None:
    seen: dict[Decimal, str] = {}
    for column, level in levels.items():
        if not 0 <= level <= 1:
            raise BindingError(f"The number in {column!r} is a percentage, so it cannot pass 100.")
        if seen.setdefault(level, column) != column:
            raise BindingError(
                f"{seen[level]!r} and {column!r} are both the quantile at {float(level)}. Drop one."
            )


def _around_point(columns: Mapping[float, str]) -> pl.Expr:
    """A point outside an interval is no median. Sorted in, it would shift the ends' levels."""
    numbers = {level: pl.col(column).cast(pl.Float64) for level, column in columns.items()}
    point = numbers.pop(0.5)
    beyond = (point < end if level < 0.5 else point > end for level, end in numbers.items())
    outside = (point.is_finite() & pl.any_horizontal(beyond)).fill_null(False)
    count = pl.lit(len(columns), pl.UInt16) - outside.cast(pl.UInt16)
    return _by_level({**columns, 0.5: pl.when(~outside).then(columns[0.5])}, count)
