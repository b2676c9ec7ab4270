"""Building blocks for the Polars expressions that call our kernels."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from polars_utility._engine.threads import while_streaming
from polars_utility.errors import Advice, BindingError, SpecificationError

type Columns = pl.Expr | str | Sequence[str | pl.Expr]
type Parameter = pl.Expr | str | float
# Numbers for each row, each with a description for messages.
type Extras = Sequence[tuple[str, pl.Expr]]

# Polars assumes that a Python function cannot fail, and shows it rows that the user filtered out
# or masked. An input that it knows can fail stops that.
_FALLIBLE = pl.lit([0]).list.get(0)

_OPERATION = re.compile(r"\.(\w+)\(")
_SUMMARIES = {"implode", "min", "max", "mean", "median", "sum", "first", "last", "quantile"}
_MOVES = {
    "sort", "sort_by", "reverse", "shift", "shift_and_fill", "shuffle", "sample", "gather",
    "gather_every", "filter", "slice", "top_k", "top_k_by", "bottom_k", "bottom_k_by", "unique",
    "unique_stable", "drop_nulls", "drop_nans", "append",
}  # fmt: skip


class Step(NamedTuple):
    """What to do with each batch: `run([receiver, *extras])` gives a Series of `dtype`."""

    run: Callable[[Sequence[pl.Series]], pl.Series]
    dtype: pl.DataType
    name: str | None = None


def gathered(columns: Columns) -> pl.Expr:
    """One Struct of all that `columns` expands to, so that a function sees them together."""
    items = [columns] if isinstance(columns, str | pl.Expr) else columns
    usable = (isinstance(items, Sequence) or getattr(items, "ndim", 0) == 1) and len(items)
    if not usable or not all(isinstance(item, str | pl.Expr) for item in items):
        raise SpecificationError(
            "Expected an expression, a column name or a list of names, "
            f"not {columns if isinstance(columns, list) else type(columns).__name__}."
        )
    return pl.struct(*items)


def takes_any_column(receiver: pl.Expr, schema: Mapping[str, Any]) -> bool:
    """Whether a receiver that gathers these columns would also gather a stranger of their types."""
    if not any(item.meta.has_multiple_outputs() for item in receiver.meta.pop()):
        return False
    dtypes = {*schema.values(), pl.Float64(), pl.Float32(), pl.Int64()}
    strangers = {f"polars_utility: {i}.": dtype for i, dtype in enumerate(dtypes)}
    read = dict.fromkeys(receiver.meta.root_names(), pl.Float64())
    try:
        found = pl.LazyFrame(schema={**read, **schema, **strangers}).select(receiver)
        fields = cast(pl.Struct, found.collect_schema().dtypes()[0]).fields
    except pl.exceptions.PolarsError, BindingError:
        return False  # It reads more than these columns, such as the fields of a Struct.
    return any(field.name in strangers for field in fields)


def named(expression: pl.Expr, name: str) -> pl.Expr:
    """Like `alias`, which Polars does not allow in a join key."""
    return expression.name.replace("(?s)^.*$", name)


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real | Decimal | np.bool_)


def as_expression(value: Parameter, what: str) -> pl.Expr:
    """A column name, an expression or a number as an expression for one column."""
    if is_number(value):
        return pl.lit(float(value), pl.Float64)
    expression = pl.col(value) if isinstance(value, str) else value
    if not isinstance(expression, pl.Expr):
        raise SpecificationError(
            f"{what} must be a number, a column name or an expression, not {value!r}."
        )
    return expression


def single(column: Columns, what: str) -> pl.Expr:
    """One column, from its name or an expression."""
    if not isinstance(column, str | pl.Expr):
        if isinstance(column, Sequence) and len(column) == 1:
            return single(column[0], what)
        raise SpecificationError(f"{what} must be a column name or an expression, not {column!r}.")
    return pl.col(column) if isinstance(column, str) else column


def require_numeric(dtype: Any, what: str) -> None:
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return
    cause = f"{what} has type {dtype}, not a number."
    if dtype == pl.String:
        raise BindingError(cause, Advice("cast", "If it spells numbers, cast it to Float64."))
    if dtype.is_nested():
        picks = {pl.Struct: ".struct.field", pl.Array: ".arr.get"}
        pick = picks.get(dtype.base_type(), ".list.get")
        raise BindingError(
            f"{cause} Give plain numbers there, not a column that holds several: {pick}(...) "
            "picks one."
        )
    raise BindingError(cause)


def only_field(receiver: pl.Expr) -> pl.Expr:
    """The one column in a gathered receiver."""
    inputs = receiver.meta.pop()
    if len(inputs) == 1 and receiver.meta.eq(pl.struct(inputs)):
        return inputs[0]
    return receiver.struct.rename_fields(["value"]).struct.field("value")


def once(value: pl.Expr, use: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """`use(value)`, with `value` computed once however often it is used."""
    if value.meta.is_column():
        return use(value)
    used = named(use(pl.field("value")), "value")
    return pl.struct(named(value, "value")).struct.with_fields(used).struct.field("value")


def per_batch(inputs: Sequence[pl.Expr], step: Step) -> pl.Expr:
    """Run a step on batches of rows, in any order and on any thread."""
    eager = is_eager()

    def run(series: Sequence[pl.Series], **_: Any) -> pl.Series:
        return step.run(series[:-1]) if eager else while_streaming(lambda: step.run(series[:-1]))

    result = pl.map_batches([*inputs, _FALLIBLE], run, step.dtype, is_elementwise=True)
    return result if step.name is None else result.alias(step.name)


def planned[T](
    receivers: Sequence[pl.Expr],
    extras: Extras,
    bind: Callable[[Sequence[pl.Struct]], T],
    build: Callable[[T, list[pl.Expr]], pl.Expr],
) -> pl.Expr:
    """An expression that is made once the names and types of its gathered inputs are known.

    `bind` runs once for each schema. `build` gets its result, and the receivers and extras.
    """
    bound: dict[str, T] = {}
    built: dict[tuple[str, bool], tuple[list[pl.Expr], pl.Expr | None]] = {}
    count = len(receivers)

    def resolve(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        expressions, dtypes = [e for e, _ in inputs], [dtype for _, dtype in inputs]
        if len(inputs) != count + len(extras):
            raise BindingError(f"{extras[0][0]} and its like must each be a single column.")
        for (what, _), dtype in zip(extras, dtypes[count:], strict=True):
            require_numeric(dtype, what)
        key = repr(dtypes[:count])
        if key not in bound:
            if count > 1 or any(extra.meta.root_names() for extra in expressions[count:]):
                for receiver in expressions[:count]:
                    require_aligned(receiver)
            bound[key] = bind(cast(list[pl.Struct], dtypes[:count]))
        # Polars resolves an expression anew for every query, and building one takes a while.
        earlier, result = built.get(use := (key, is_eager()), ([], None))
        if result is None or not all(map(_same, earlier, expressions, strict=True)):
            result = build(bound[key], expressions)
            built[use] = expressions, result
        return result

    return pl.pipe_with_dtype([*receivers, *(extra for _, extra in extras)], resolve)


def _same(first: pl.Expr, second: pl.Expr) -> bool:
    return first.meta.eq(second)


def rowwise(columns: Columns, plan: Callable[[pl.Struct], Step], extras: Extras = ()) -> pl.Expr:
    """`planned`, for one input and one step."""
    return planned(
        [gathered(columns)],
        extras,
        lambda dtypes: plan(dtypes[0]),
        lambda step, inputs: per_batch(inputs, step),
    )


def is_eager() -> bool:
    """Whether the expression that is being resolved was given to a DataFrame.

    Polars does not say, so this looks at who asked. It may only choose between equal answers.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != pl.LazyFrame.__module__:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_collect_eager"


def columns_read(schema: pl.Schema, expressions: Sequence[pl.Expr]) -> list[str]:
    """Ask the optimiser, since a selector's columns are known only to it."""
    read: list[str] = []

    def source(columns: list[str] | None, *_: Any) -> Iterator[pl.DataFrame]:
        read.extend(schema.names() if columns is None else columns)
        return iter([])

    register_io_source(source, schema=schema).select(expressions).collect(engine="in-memory")
    return read


def require_aligned(receiver: pl.Expr) -> None:
    if not _keeps_rows(receiver):
        raise BindingError(
            "Per-row values are paired with their input row by row, but the input is not "
            "row-wise (it sorts, filters or shifts). Compute it in an earlier "
            "with_columns, or apply that step to the whole frame."
        )


def _keeps_rows(expression: pl.Expr) -> bool:
    """Whether each result belongs to the row that it stands in. A broadcast summary does."""
    verdict = _is_rowwise(expression)
    if verdict or (verdict is not None and expression.meta.is_scalar()):
        return True
    inputs = expression.meta.pop()
    if verdict is not None and all(map(_is_rowwise, inputs)):
        return False
    # Polars judges only whole expressions, so the last operation is told by how it prints.
    printed = str(expression)
    rests = (printed.removeprefix(str(item)) for item in inputs if printed.startswith(str(item)))
    last = {match[1] for rest in rests if (match := _OPERATION.match(rest))}
    return bool(last & _SUMMARIES) or (not last & _MOVES and all(map(_keeps_rows, inputs)))


def _is_rowwise(expression: pl.Expr) -> bool | None:
    """None where Polars cannot tell without a schema, as for a Python function."""
    meta = expression.meta
    try:
        return meta.is_row_separable() and (meta.is_length_preserving() or meta.is_scalar())
    except pl.exceptions.PolarsError:
        return None
