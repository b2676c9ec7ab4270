"""Types for the columns of CSV input that only pass through. A conversion never changes a value."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_utility._engine.expressions import Step, per_batch
from polars_utility.cli.inputs.cells import column, present
from polars_utility.cli.inputs.spellings import DAY
from polars_utility.errors import InvalidDataError
from polars_utility.text.numbers import EXACT_BELOW, same_digits

_WHOLE = "-?(0|[1-9][0-9]*)"
_MOMENT = rf"{DAY}[T ][0-9]{{2}}:[0-9]{{2}}:[0-5][0-9](\.[0-9]{{1,6}}0*)?"


class ColumnType(NamedTuple):
    """`convert` is tried on texts that match `pattern`, and gives null where it would alter one."""

    dtype: pl.DataType
    pattern: str
    convert: Callable[[pl.Expr], pl.Expr]

    def exact(self, texts: pl.Expr) -> pl.Expr:
        return pl.when(texts.str.contains(f"^(?:{self.pattern})$")).then(self.convert(texts))


def _float(texts: pl.Expr) -> pl.Expr:
    values = texts.cast(pl.Float64, strict=False)
    return pl.when(same_digits(texts, values)).then(values)


def _moment(texts: pl.Expr) -> pl.Expr:
    plain = texts.str.replace(" ", "T", literal=True).str.replace(r"(Z|\+00(:00)?)$", "")
    # pandas leaves out the time if it is midnight in every row of a file.
    plain = plain.str.replace(f"^({DAY})$", "${1}T00:00:00")
    return plain.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)


# In the order in which inference tries them.
TYPES = {
    "int": ColumnType(pl.Int64(), "0|-?[1-9][0-9]*", lambda t: t.cast(pl.Int64, strict=False)),
    "float": ColumnType(pl.Float64(), rf"{_WHOLE}(\.[0-9]+)?([eE][+-][0-9]+)?", _float),
    "bool": ColumnType(pl.Boolean(), "(?i)true|false", lambda t: t.str.to_lowercase() == "true"),
    "date": ColumnType(pl.Date(), DAY, lambda t: t.str.to_date("%Y-%m-%d", strict=False)),
    "datetime": ColumnType(pl.Datetime("us"), f"{_MOMENT}|{DAY}", _moment),
    "utc": ColumnType(
        pl.Datetime("us", "UTC"),
        rf"{_MOMENT}(Z|\+00(:00)?)",
        lambda t: _moment(t).dt.replace_time_zone("UTC"),
    ),
}
TYPE_NAMES = [*TYPES, "text"]


def converted(texts: pl.Expr, name: str, type_name: str) -> pl.Expr:
    """The column `name` in a type. A value that would change raises."""
    if type_name == "text":
        return texts
    wanted = TYPES[type_name]

    def run(series: Sequence[pl.Series]) -> pl.Series:
        cells = series[0].to_frame("text")
        values = cells.select(wanted.exact(pl.col("text"))).to_series()
        if values.null_count() > series[0].null_count():
            changed = cells.filter(values.is_null(), present(pl.col("text")).is_not_null())
            if changed.height:
                raise InvalidDataError(
                    f"The column {name!r} holds {changed.item(0, 0)[:100]!r}, which is no plain "
                    f"{type_name}, or would change as one. Pass --types {name}=text to keep it."
                )
        return values

    return per_batch([texts], Step(run, wanted.dtype))


def never_rounded(values: pl.Expr, texts: pl.Expr, name: str) -> pl.Expr:
    """The floats that were read from `texts`. A long integer that has lost digits raises."""

    def run(series: Sequence[pl.Series]) -> pl.Series:
        if (is_long := series[0].abs() >= EXACT_BELOW).any():
            long = pl.DataFrame({"value": series[0], "text": series[1]}).filter(is_long)
            value, text = pl.col("value"), pl.col("text")
            # With an exponent, it was a float already.
            lost = long.filter(~same_digits(text, value), ~text.str.contains("[eE]"))
            if lost.height:
                raise InvalidDataError(
                    f"The column {name!r} holds {lost['text'][0][:100]}, which would lose digits "
                    f"as a float in the output. Pass --types {name}=int or --types {name}=text."
                )
        return series[0]

    return per_batch([values, texts], Step(run, pl.Float64()))


def infer_types(query: pl.LazyFrame, names: Sequence[str]) -> Mapping[str, str]:
    """For each text column, the first type that holds every one of its values. Reads all rows."""
    # The first rows rule out most types, so that few are tried on the rest.
    fitting = {name: list(TYPES) for name in names}
    for rows in query.head(1000), query:
        checks = {(n, t): _fits(column(n), t) for n, types in fitting.items() for t in types}
        if not checks:
            break
        named = (check.alias(str(i)) for i, check in enumerate(checks.values()))
        verdicts = dict(zip(checks, rows.select(named).collect().row(0), strict=True))
        # A column that is empty so far gives null: it rules nothing out, and shows no type.
        fitting = {n: [t for t in fitting[n] if verdicts[n, t] is not False] for n in names}
    return {n: types[0] for n, types in fitting.items() if types and verdicts[n, types[0]]}


def _fits(texts: pl.Expr, type_name: str) -> pl.Expr:
    fits = (TYPES[type_name].exact(texts).is_not_null() | texts.is_null()).all()
    if type_name == "float":
        # 1.1 beside 1.10 may be two versions. Prices, all with two decimals, are numbers.
        decimals = texts.str.replace(r"^[^.]*\.?", "").str.len_bytes()
        padded = texts.str.contains(r"\.[0-9]+0$").any()
        fits &= ~padded | (decimals.min() == decimals.max())
        # Whole numbers that are too long for Int64 are identifiers.
        fits &= texts.str.contains("[.eE]").any() | (texts.str.len_bytes().max() < 16)
    return pl.when(texts.is_not_null().any()).then(fits)
