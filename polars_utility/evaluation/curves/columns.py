"""The columns that go into a curve and come out of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.expressions import gathered, require_numeric, single
from polars_utility._engine.lanes import Array
from polars_utility.errors import BindingError
from polars_utility.evaluation.frames import (
    Frame,
    as_query,
    checked_weights,
    dtype_of,
    refuse_class_zero,
    require_distinct,
    strictly,
)
from polars_utility.evaluation.nulls import refuse_lone_outcome, refuse_lost_outcome
from polars_utility.labels import Label, Labels, as_label, text
from polars_utility.probabilities.binding import bind, lone_outcome, stated
from polars_utility.probabilities.chain import checking, trusted
from polars_utility.tables.table import Table

type Models = str | pl.Expr | Sequence[str | pl.Expr] | Mapping[str, str | pl.Expr]
# Keys travel together in one Struct column, so that their names clash with none of ours.
_GROUP = "group"
MISSING = "n_missing"


def model_columns(frame: Frame, probability: Models) -> tuple[dict[str, pl.Expr], bool]:
    """Each model's column by name, and whether there may be several."""
    if isinstance(probability, Mapping):
        return {name: trusted(single(column, name)) for name, column in probability.items()}, True
    several = not isinstance(probability, str | pl.Expr)
    given: Any = probability if several else [probability]
    columns = [trusted(single(column, "probability")) for column in given]
    names = [name for c in columns for name in as_query(frame).select(c).collect_schema()]
    if len(set(names)) < len(names):
        raise BindingError(
            f"The models' names repeat: {names}. Pass a mapping from a name of its own to each."
        )
    if len(names) != len(columns):
        raise BindingError(f"Each model must be one column. List their names, as in {names}.")
    return dict(zip(names, columns, strict=True)), several


def spoken_for(
    frame: Frame, column: pl.Expr, actual: pl.Expr, labels: Labels, outcome: Label | None
) -> int:
    """The outcome that a column of scores speaks for."""
    ((name, dtype),) = as_query(frame).select(column).collect_schema().items()
    require_numeric(dtype, f"Column {name!r}")
    if outcome is None:
        refuse_class_zero(frame, name, actual, "probability")
    try:
        index = lone_outcome(name, labels, stated(outcome), "outcome")
    except BindingError as error:
        raise error.without("predicted_label") from None
    dtype_of(frame, gathered(checking(column, lambda last: bind(last, labels, (labels[index],)))))
    return index


def outcomes_in(frame: Frame, actual: pl.Expr) -> Labels:
    """The two labels that the column's type or values imply, or else some of its values."""
    dtype: Any = dtype_of(frame, actual)
    if dtype == pl.Boolean:
        return False, True
    seen = as_query(frame).select(actual.drop_nulls().unique().head(13)).collect().to_series()
    # A NaN is no label. It is reported when the rows are coded.
    labels = sorted((as_label(value) for value in seen if value == value), key=text)
    if dtype.is_numeric() and set(labels) <= {0, 1}:
        return 0, 1
    if dtype == pl.Enum and len(dtype.categories) == 2:
        return tuple(dtype.categories)
    return tuple(labels)


def carried_cells(frame: Frame, table: Table) -> dict[str, pl.Expr]:
    """A table's per-row cells, as columns to carry through the sort."""
    extras = table.utilities.extras
    query = as_query(frame).select(cell.alias(str(j)) for j, (_, cell) in enumerate(extras))
    for (what, _), dtype in zip(extras, query.collect_schema().dtypes(), strict=True):
        require_numeric(dtype, what)
    return {f"cell {j}": cell.cast(pl.Float64) for j, (_, cell) in enumerate(extras)}


def gather_rows(
    frame: Frame, keys: Sequence[str], weights: str | pl.Expr | None, actual: str,
    outcomes: Labels, /, **columns: pl.Expr,
) -> tuple[pl.DataFrame, pl.DataFrame | None]:  # fmt: skip
    """The given columns, with the group and weight if any, in the rows where none is null.

    Then, if there are other rows, `n_missing` for each group that has some. The column named
    `actual` holds positions among `outcomes`.
    """
    if weights is not None:
        columns["weight"] = checked_weights(single(weights, "weights"))
    group = [pl.struct(keys).alias(_GROUP)] if keys else []
    with strictly():
        rows = as_query(frame).select(*group, **columns).collect()
    if not any(column.has_nulls() for column in rows.get_columns()):
        return rows, None
    lost = rows.select(pl.any_horizontal(pl.all().is_null())).to_series()
    owners = rows[_GROUP].rank("dense").to_numpy() - 1 if keys else np.zeros(len(rows), np.uint32)
    check_lost_rows(outcomes, rows[actual], owners, lost.to_numpy())
    count, left_out = pl.len().cast(pl.Int64).alias(MISSING), rows.filter(lost)
    missing = left_out.group_by(_GROUP).agg(count) if keys else left_out.select(count)
    return rows.filter(~lost), missing


def check_lost_rows(outcomes: Labels, codes: pl.Series, groups: Array, lost: Array) -> None:
    """As `evaluate` does, given each row's outcome and group, and whether it is left out."""
    shape = 2, len(outcomes) + 1, int(groups.max(initial=0)) + 1
    cells = np.ravel_multi_index((lost, codes.fill_null(len(outcomes)).to_numpy(), groups), shape)
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    refuse_lost_outcome(outcomes, counts[0, :-1], counts[1, :-1])
    refuse_lone_outcome(outcomes, counts.sum(axis=(0, 2)))


def of_model(rows: pl.DataFrame, model: int) -> pl.DataFrame:
    """The shared columns and one model's own, whose names end in a colon and its number."""
    own = pl.selectors.ends_with(f":{model}").name.replace(":.*", "")
    return rows.select(~pl.selectors.contains(":"), own)


class Grouped(NamedTuple):
    """Rows in the order of their groups, which begin at `edges`."""

    rows: pl.DataFrame
    edges: Array
    keys: pl.Series | None

    def frame(self, points: Array, columns: Mapping[str, Array | pl.Series]) -> pl.DataFrame:
        """A curve with so many `points` for each group. NaN stands for null."""
        curve = pl.DataFrame(
            [pl.Series(k, values, nan_to_null=_has_nan(values)) for k, values in columns.items()]
        )
        if self.keys is None:
            return curve
        return curve.with_columns(self.keys.gather(np.arange(len(points)).repeat(points)))


def _has_nan(values: Array | pl.Series) -> bool:
    return isinstance(values, np.ndarray) and bool(np.isnan(values.max(initial=0)))


def grouped(rows: pl.DataFrame) -> Grouped:
    """Rows keep their order within each group."""
    if _GROUP not in rows:
        return Grouped(rows, np.array([0, rows.height]), None)
    groups = rows.select(_GROUP).with_row_index().group_by(_GROUP).agg("index").sort(_GROUP)
    edges = np.append(0, groups["index"].list.len().to_numpy().cumsum(dtype=np.int64))
    order = groups["index"].explode(empty_as_null=False)
    return Grouped(rows.drop(_GROUP)[order], edges, groups[_GROUP])


@np.errstate(all="ignore")
def fraction(part: Array, whole: Array) -> Array:
    """In place. Where the whole is 0 so is the part, which gives NaN."""
    return np.divide(part, whole, out=part)


def _with_missing(curve: pl.DataFrame, missing: pl.DataFrame | None) -> pl.DataFrame:
    """A group that has lost all its rows gets one point of nulls, to show the count."""
    if missing is None:
        return curve.with_columns(pl.lit(0, pl.Int64).alias(MISSING))
    if _GROUP not in missing:
        curve = curve if curve.height else curve.clear(1)
        return curve.with_columns(pl.lit(missing.item(), pl.Int64).alias(MISSING))
    joined = curve.join(
        missing, _GROUP, "full", nulls_equal=True, coalesce=True, maintain_order="left"
    )
    return joined.with_columns(pl.col(MISSING).fill_null(0)).sort(_GROUP, maintain_order=True)


def assemble(
    curves: Mapping[str, pl.DataFrame], named: bool, missing: pl.DataFrame | None
) -> pl.DataFrame:
    """One frame: the keys, the `model` if asked for, the curves' own columns, and `n_missing`."""
    curves = {name: _with_missing(curve, missing) for name, curve in curves.items()}
    models = pl.Enum(list(curves))
    parts = [
        c.select(pl.lit(m, models).alias("model"), pl.all()) if named else c
        for m, c in curves.items()
    ]
    result = pl.concat(parts)
    if _GROUP not in result.columns:
        return result
    require_distinct(result[_GROUP].struct.fields, result.drop(_GROUP).columns)
    result = result.sort(_GROUP, maintain_order=True) if len(parts) > 1 else result
    return result.select(_GROUP, pl.exclude(_GROUP)).unnest(_GROUP)
