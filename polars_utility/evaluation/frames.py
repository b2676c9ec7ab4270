"""Arguments that the functions on whole frames share."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from polars_utility._engine.batch import nulled
from polars_utility._engine.expressions import Step, per_batch, require_numeric, single
from polars_utility.errors import Advice, BindingError, SpecificationError, UtilityError
from polars_utility.evaluation.inputs import LabelColumn, NumberColumns
from polars_utility.evaluation.sums import check_weights
from polars_utility.labels import Labels, Lookup, listed, without_prefix
from polars_utility.tables.table import Table

type Frame = pl.DataFrame | pl.LazyFrame
type Keys = str | Sequence[str] | None

# What a column that is added to a user's frame starts with, so that it replaces none of theirs.
OWN = "polars_utility: "
_FILTER_INVALID = Advice(
    "filter_invalid",
    "To leave such rows out, filter the frame first: they are those where decide, allocate or "
    "predict gives null when it is not strict.",
)


def as_query(frame: Frame) -> pl.LazyFrame:
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise SpecificationError(
            f"The first argument must be a Polars frame, not {type(frame).__name__} from "
            f"{type(frame).__module__.partition('.')[0]}. For pandas, pass pl.from_pandas(frame)."
        )
    return frame.lazy()


def require_rows(*labels: str | pl.Expr) -> None:
    """Polars would count constants as one row, however many the frame has."""
    metas = [single(label, "A label").meta for label in labels]
    if all(meta.is_literal(allow_aliasing=True) and meta.is_scalar() for meta in metas):
        raise SpecificationError(
            "The decisions and the actual outcome are all constants, so there are no rows to "
            "count. Put one of them in a column, with with_columns."
        )


def refuse_per_action(probabilities: object, table: Table, what: str) -> None:
    """Hindsight cannot judge a model which says that the action changes the outcome."""
    keys = probabilities if isinstance(probabilities, Mapping) else ()
    if len(keys) > 1 and None not in map(Lookup(table.actions).find, keys):
        raise SpecificationError(
            f"There are probabilities for each of the actions {listed(keys)}, so the action "
            f"changes the outcome. {what} assumes that it does not.",
            Advice(
                "evaluate_logged",
                "Judge such a policy by evaluate or compare, with logged= and propensity=. If "
                "these are models' names, choose other names.",
            ),
        )


def require_distinct(keys: Sequence[str], columns: Sequence[str]) -> None:
    if taken := [key for key in keys if key in columns]:
        raise SpecificationError(f"The result has its own {listed(taken)}; rename that key first.")


def key_names(by: Keys) -> list[str]:
    names = [by] if isinstance(by, str | pl.Expr) else list(by or ())
    if not all(isinstance(name, str) for name in names):
        raise SpecificationError("by= takes column names; add a computed key with with_columns.")
    return names


def dtype_of(frame: Frame, column: pl.Expr) -> Any:
    return as_query(frame).select(column).collect_schema().dtypes()[0]


def weight_column(weights: str | pl.Expr | None) -> NumberColumns:
    return NumberColumns([] if weights is None else [("weights", single(weights, "weights"))])


def checked_weights(weights: str | pl.Expr | None) -> pl.Expr:
    """The weights as Float64, which raise unless they are finite and at least 0."""
    if weights is None:
        return pl.lit(1.0)

    def run(series: Sequence[pl.Series]) -> pl.Series:
        values = series[0].cast(pl.Float64)
        check_weights(values.drop_nulls().to_numpy())
        return values

    def plan(weight: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        require_numeric(dtype, "weights")
        return per_batch([weight], Step(run, pl.Float64()))

    return single(weights, "weights").pipe_with_dtype(plan)


def coded(
    column: str | pl.Expr, labels: Labels, what: str = "outcomes", advice: Sequence[Advice] = ()
) -> pl.Expr:
    """Each row's position in `labels`, as UInt32. A null stays null; other labels are an error."""
    reader = LabelColumn(single(column, what), labels, what)
    reader.coder.advice = advice

    def plan(expression: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        bound = reader.bound(expression, dtype)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            (values,) = series
            codes = pl.Series(bound.read(values)(0, len(values)))
            return nulled(codes, values.is_null() if values.null_count() else None)

        return per_batch([bound.expression.alias(what)], Step(run, pl.UInt32()))

    return reader.expression.pipe_with_dtype(plan)


@contextlib.contextmanager
def strictly() -> Iterator[None]:
    """For functions that run a query of their own, and have no `strict=` to offer."""
    try:
        yield
    except UtilityError as error:
        if all(advice.remedy != "skip_invalid" for advice in error.advice):
            raise
        kept = error.without("skip_invalid").advice
        raise type(error)(error.cause, *kept, _FILTER_INVALID) from None


def refuse_class_zero(frame: Frame, name: str, actual: pl.Expr, option: str) -> None:
    """Class 0 of several is judged against `y == 0`, which is true where 0 would mean false."""
    if without_prefix(name) == "0" and dtype_of(frame, actual) == pl.Boolean:
        raise BindingError(
            f"The actual outcome is a Boolean, so {name!r} may be the probability of False, or "
            "that of a class 0 which True marks. Name it after its outcome, as "
            f"{option}=pl.col(...).alias('p_true') or .alias('p_false')."
        )
