"""A formula's tree as a Polars expression, as a function of one row, and as SQL."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import polars as pl

from polars_utility._engine.expressions import Step, rowwise
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.tables.formulas.operations import COMPARISONS, ISO_DATE, OPERATIONS, Kind
from polars_utility.tables.formulas.tree import (
    KIND_NAMES,
    Node,
    branches,
    operation_of,
    spelled,
    walk,
)

type Columns = Mapping[str, tuple[pl.Expr, pl.DataType]]
type Evaluator = Callable[[Sequence[Any]], Any]

_DTYPES: dict[Kind | None, Any] = {"number": pl.Float64, "text": pl.String, "flag": pl.Boolean}
PLAIN_TIME = re.compile(rf"{ISO_DATE}([T ][0-9:.]+)?")
# Writers differ in the separator, trailing zeros and zone. Without them, text sorts by time.
_SPELLED_TIME = re.compile(rf"({ISO_DATE})[T ]([0-9:.]*?)[0:.]*(?:Z|[+-][0-9:]+)?$")


def as_polars(node: Node, columns: Columns) -> pl.Expr:
    """`columns` has an expression and a type for each name."""
    if node.op == "constant":
        value = float(node.value) if type(node.value) is int else node.value
        return pl.lit(value, _DTYPES.get(node.kind))
    if node.op == "name":
        return _column(node, *columns[node.value])
    if node.op in COMPARISONS:
        columns = _on_own_clocks(node, columns)
    operands = [as_polars(operand, columns) for operand in node.operands]
    if node.op in (*COMPARISONS, "IN"):
        operands = _comparable(node, operands, columns)
    if node.op == "CASE":
        chain: Any = pl
        for condition, result in zip(operands[:-1:2], operands[1::2], strict=True):
            chain = chain.when(condition).then(result)
        return chain.otherwise(operands[-1])  # type: ignore[no-any-return]
    if node.op == "IN":
        return operands[0].is_in(pl.select(pl.concat_list(operands[1:])).to_series())
    if node.op == "LIKE":
        return operands[0].str.contains(rf"(?s)\A{_regex(node.value)}\z")
    if node.op == "polars":
        return _through_polars_sql(node, operands)
    if (shortcut := _shortcut(node, operands, columns)) is not None:
        return shortcut
    operation = operation_of(node)
    if not operation.repeats_operands or not any(x.operands for x in node.operands):
        return operation.polars(*operands)
    # Fields are computed once. Repeating the operands would double the work at each level.
    fields = {f"_{i}": x for i, x in enumerate(operands) if node.operands[i].op != "constant"}
    shared = [pl.field(f"_{i}") if f"_{i}" in fields else x for i, x in enumerate(operands)]
    result = operation.polars(*shared).alias("result")
    return (
        pl.struct(x.alias(name) for name, x in fields.items())
        .struct.with_fields(result)
        .struct.field("result")
    )


def _shortcut(node: Node, operands: list[pl.Expr], columns: Columns) -> pl.Expr | None:
    """The same result in one pass, for the usual operands."""
    if node.op in ("LEAST", "GREATEST"):
        for limit, other in zip(node.operands, reversed(operands), strict=True):
            if limit.op == "constant" and limit.value is not None and not math.isnan(limit.value):
                bounds = (None, limit.value) if node.op == "LEAST" else (limit.value, None)
                return other.clip(*bounds)
    if node.op == "is NaN" and not columns[node.operands[0].value][1].is_float():
        return pl.lit(False)
    if node.op == "is no date" and columns[node.operands[0].value][1].is_temporal():
        return pl.lit(False)
    if node.op == "/":
        divisor = node.operands[1]
        is_whole = divisor.op == "name" and columns[divisor.value][1].is_integer()
        has_reciprocal = divisor.op == "constant" and divisor.value in (2, 4, 8, 16, 32, 64)
        if is_whole or has_reciprocal:
            return operands[0] / operands[1]
    return None


def _column(node: Node, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    is_text = isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    if node.kind is None:
        return column.cast(pl.String if is_text else pl.Float64 if dtype.is_numeric() else dtype)
    if node.kind == "text" and dtype.is_temporal():
        return column
    fits = is_text if node.kind == "text" else dtype.is_numeric() or dtype == pl.Boolean
    if not fits and dtype != pl.Null:
        raise BindingError(
            f"It uses the column {node.value!r} as {KIND_NAMES[node.kind]}, but that has type "
            f"{dtype}; cast it to {_DTYPES[node.kind]}, or "
            + (
                "write numbers without quotes."
                if node.kind == "text"
                else "compare it with 'text'."
            )
        )
    return column.cast(_DTYPES[node.kind])


def _comparable(node: Node, operands: list[pl.Expr], columns: Columns) -> list[pl.Expr]:
    """Text beside a date or a time stands for one, and whole numbers keep all their digits."""
    if all(_is_whole(x, columns) for x in node.operands):
        return [
            columns[x.value][0].cast(pl.Int128) if x.op == "name" else pl.lit(x.value, pl.Int128)
            for x in node.operands
        ]
    for name in (operand.value for operand in node.operands if operand.op == "name"):
        dtype: Any = columns[name][1]
        if dtype == pl.Enum and node.op not in ("=", "<>", "IN"):
            raise BindingError(
                f"The column {name!r} is an Enum, whose order may not be the alphabet's; list "
                "the values that are meant with IN."
            )
        if dtype in (pl.Date, pl.Datetime, pl.Time):
            return [
                pl.lit(pl.Series([x.value]).str.strptime(dtype)).first()
                if x.op == "constant" and isinstance(x.value, str)
                else operand
                for x, operand in zip(node.operands, operands, strict=True)
            ]
    if _compares_times(node):
        return [x.cast(pl.String).str.replace(_SPELLED_TIME.pattern, "${1}${2}") for x in operands]
    return operands


def _on_own_clocks(comparison: Node, columns: Columns) -> Columns:
    """Beside a date, a day starts on the time's own clock, where Polars would take it in UTC."""
    used = {x.value: columns[x.value] for x in walk(comparison) if x.op == "name"}
    if not any(dtype == pl.Date for _, dtype in used.values()):
        return columns
    return used | {
        name: (column.dt.replace_time_zone(None), pl.Datetime())
        for name, (column, dtype) in used.items()
        if has_zone(dtype)
    }


def has_zone(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and dtype.time_zone is not None


def _compares_times(node: Node) -> bool:
    """Whether a column is compared with dates or times that are written out."""
    others = [x for x in node.operands if x.op != "name"]
    return (
        node.op in (*COMPARISONS, "IN")
        and len(others) == len(node.operands) - 1
        and all(x.op == "constant" and PLAIN_TIME.fullmatch(str(x.value)) for x in others)
    )


def _bare_time(text: str) -> str:
    return _SPELLED_TIME.sub(r"\1\2", text)


def _is_whole(node: Node, columns: Columns) -> bool:
    if (node.op, node.kind) != ("name", None):
        return node.op == "constant" and type(node.value) is int
    dtype = columns[node.value][1]
    return dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)


def _regex(pattern: str) -> str:
    return pl.escape_regex(pattern).replace("%", ".*").replace("_", ".")


def polars_sql(pieces: Sequence[str | int]) -> pl.Expr:
    """The expression of a "polars" node, over the columns _0, _1 and so on."""
    return pl.sql_expr("".join(p if isinstance(p, str) else f"_{p}" for p in pieces))


def _through_polars_sql(node: Node, operands: list[pl.Expr]) -> pl.Expr:
    expression = polars_sql(node.value)
    if not operands:
        return expression.cast(_DTYPES[node.kind]) if node.kind else expression

    def plan(dtype: pl.Struct) -> Step:
        empty = pl.DataFrame(schema=dtype.to_schema())
        if not expression.meta.is_row_separable(schema=empty.schema):
            raise BindingError("It looks at other rows; compute that in a column first.")
        found = empty.select(expression).to_series().dtype
        if node.kind == "number" and not (found.is_numeric() or found in (pl.Boolean, pl.String)):
            raise BindingError(f"Its part {spelled(node)} has type {found}, not a number.")
        if found.is_numeric() or (node.kind and not found.is_temporal()):
            found = _DTYPES.get(node.kind, pl.Float64)()

        def run(series: Sequence[pl.Series]) -> pl.Series:
            return series[0].struct.unnest().select(expression.cast(found)).to_series()

        return Step(run, found)

    return rowwise([operand.alias(f"_{i}") for i, operand in enumerate(operands)], plan)


def as_python(node: Node, slots: dict[Node, int]) -> Evaluator:
    """A function of the values of the names. `slots` is filled with the position of each name.

    It raises TypeError where only Polars can tell the answer.
    """
    if node.op == "constant":
        value = node.value
        return lambda _: value
    if node.op == "name":
        return operator.itemgetter(slots.setdefault(node, len(slots)))
    if node.op == "polars":
        raise TypeError
    if node.op == "CASE":
        cases = [(as_python(c, slots), as_python(r, slots)) for c, r in branches(node)]
        return _first_that_holds(cases, as_python(node.operands[-1], slots))
    if _compares_times(node):
        sought, *rest = (_of_one(_bare_time, as_python(x, slots)) for x in node.operands)
        holds = OPERATIONS["=" if node.op == "IN" else node.op].python

        def compare(row: Sequence[Any]) -> bool | None:
            a, others = sought(row), [other(row) for other in rest]
            return None if a is None or None in others else any(holds(a, b) for b in others)

        return compare
    first = as_python(node.operands[0], slots)
    if node.op == "IN":
        return _of_one(frozenset(x.value for x in node.operands[1:]).__contains__, first)
    if node.op == "LIKE":
        matches = re.compile(_regex(node.value), re.DOTALL).fullmatch
        return _of_one(lambda text: matches(text) is not None, first)
    operation = operation_of(node)
    call = operation.python
    if len(node.operands) == 1:
        return (lambda row: call(first(row))) if operation.takes_null else _of_one(call, first)
    second = as_python(node.operands[1], slots)
    if operation.takes_null:
        return lambda row: call(first(row), second(row))
    left, right = (x.value if x.op == "constant" else None for x in node.operands)
    if right is not None:
        return lambda row: None if (a := first(row)) is None else call(a, right)
    if left is not None:
        return lambda row: None if (b := second(row)) is None else call(left, b)
    return lambda row: (
        None if (a := first(row)) is None or (b := second(row)) is None else call(a, b)
    )


def _of_one(call: Callable[[Any], Any], operand: Evaluator) -> Evaluator:
    return lambda row: None if (x := operand(row)) is None else call(x)


def _first_that_holds(cases: list[tuple[Evaluator, Evaluator]], otherwise: Evaluator) -> Evaluator:
    def evaluate(row: Sequence[Any]) -> Any:
        for condition, result in cases:
            if condition(row):
                return result(row)
        return otherwise(row)

    return evaluate


class SqlWriter(Protocol):
    """What differs between databases."""

    double: str

    def column(self, name: str) -> str:
        """A reference to a column of the user's rows."""

    def text(self, value: str) -> str:
        """A string literal."""

    def named(self, sql: str) -> str:
        """A short reference to a value, which is then computed once."""

    def compared(self, template: str, left: str, right: str) -> str:
        """A comparison of values whose types only the database knows."""

    def is_nan(self, column: str) -> str:
        """Whether a column of any type holds NaN."""


def sql_number(value: float, double: str) -> str:
    """A literal that reads back as this very Float64."""
    if not math.isfinite(value):
        name = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        return f"CAST('{name}' AS {double})"
    digits = repr(value + 0.0).removesuffix(".0")
    return digits if "e" in digits else f"{digits}e0"


def as_sql(node: Node, writer: SqlWriter) -> str:
    double = writer.double
    if node.op == "constant":
        if isinstance(node.value, float):
            return sql_number(node.value, double)
        if node.value is None and node.kind in ("number", "flag"):
            return f"CAST(NULL AS {double if node.kind == 'number' else 'BOOLEAN'})"
        return writer.text(node.value) if isinstance(node.value, str) else spelled(node)
    if node.op == "name":
        column, cast = writer.column(node.value), {"number": double, "flag": "BOOLEAN"}
        return f"CAST({column} AS {cast[node.kind]})" if node.kind in cast else column
    if node.op == "polars":
        raise SpecificationError(
            f"Its part {spelled(node)} means different things in different databases. Compute "
            "that in a column first, and use the column in the formula."
        )
    operands = [as_sql(operand, writer) for operand in node.operands]
    if node.op == "CASE":
        pairs = zip(operands[:-1:2], operands[1::2], strict=True)
        case = f"CASE {' '.join(f'WHEN {c} THEN {r}' for c, r in pairs)} ELSE {operands[-1]} END"
        # To PostgreSQL a literal is a decimal, and so is a choice between literals.
        return f"CAST({case} AS {double})" if node.kind == "number" else case
    if node.op == "IN":
        return f"({operands[0]} IN ({', '.join(operands[1:])}))"
    if node.op == "LIKE":
        return f"({operands[0]} LIKE {writer.text(node.value)})"
    if node.op == "is NaN" and node.operands[0].kind is None:
        return writer.is_nan(operands[0])
    template = operation_of(node).sql
    if node.op in COMPARISONS and all(x.kind is None and x.op != "constant" for x in node.operands):
        return writer.compared(template, *operands)
    for i, operand in enumerate(node.operands):
        if template.count(f"{{{i}}}") > 1 and operand.operands:
            operands[i] = writer.named(operands[i])
    special = {"inf": sql_number(math.inf, double), "nan": sql_number(math.nan, double)}
    return template.format(*operands, double=double, **special)
