"""Counts of each decision under each actual outcome."""

import itertools
import math
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_utility._engine.batch import nulled
from polars_utility._engine.expressions import single
from polars_utility._engine.label_codes import as_printed
from polars_utility.errors import SpecificationError
from polars_utility.evaluation.counts import count_of
from polars_utility.evaluation.frames import (
    OWN,
    Frame,
    Keys,
    as_query,
    checked_weights,
    key_names,
    require_rows,
    strictly,
)
from polars_utility.evaluation.inputs import (
    CODE,
    SMALL_INTEGERS,
    DecisionColumn,
    LabelColumn,
    append_digit,
)
from polars_utility.evaluation.realized import realized
from polars_utility.evaluation.sums import distinct
from polars_utility.labels import Label, Labels, Lookup, as_label, as_series, listed, text
from polars_utility.tables.cells import check_size
from polars_utility.tables.table import TableLike, as_table

# Unlike `len`, a sum of these may pass 2^32.
_ONCE = pl.lit(1, pl.Int64).alias("amount")
# Up to so many combinations of labels, a pass for each is quicker than calling Python.
_MOST_COMPARED = 16


def confusion(
    frame: Frame,
    u: TableLike | None = None,
    *,
    decision: str | pl.Expr = "decision",
    actual: str | pl.Expr,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    abstain_as: Label | None = "abstain",
    utility: bool = False,
) -> pl.DataFrame:
    """How often each decision met each actual outcome, or what those rows earned.

    Args:
        frame: A DataFrame or a LazyFrame, which is streamed. Rows with a null are left out.
        u: A table, which fixes the labels and their order.
        decision: The column of decisions.
        actual: The outcome that occurred.
        weights: A weight of at least 0 for each row, to add up in place of 1.
        by: The names of columns to group by.
        abstain_as: The label of an abstention. With None, a null decision is one.
        utility: Add up each row's utility under `u`, to see where the money goes.

    Returns:
        The keys, a row for each `actual` outcome, a column for each decision, and one for
        abstentions. With `utility`, abstentions that the table does not price are null.

    Raises:
        SpecificationError: `utility` is asked for without a table, or a decision has the name of
            another column of the result.
        BindingError: A label is not in the table.
        InvalidDataError: A weight or a per-row cell is invalid.

    Examples:
        >>> log = pl.DataFrame({"decision": ["a", "abstain", "a"], "truth": ["a", "b", "b"]})
        >>> pu.confusion(log, actual="truth").to_dicts()
        [{'actual': 'a', 'a': 1, 'b': 0, 'abstain': 0},
         {'actual': 'b', 'a': 1, 'b': 0, 'abstain': 1}]
    """
    keys, query = key_names(by), as_query(frame)
    require_rows(decision, actual)
    amounts = [] if weights is None else [checked_weights(weights)]
    chosen = single(decision, "decision")
    if utility:
        if u is None:
            raise SpecificationError("utility=True needs a table; pass it after the frame.")
        query, chosen = query.with_columns(chosen.alias(OWN + "decision")), pl.col(OWN + "decision")
        earned = realized(chosen, u, actual=actual, abstain_as=abstain_as)
        amounts = [earned * pl.when(w > 0).then(w) for w in amounts] or [earned]
    groups = [f"key {i}" for i in range(len(keys))]
    rows = query.select(
        *(pl.col(key).alias(group) for key, group in zip(keys, groups, strict=True)),
        single(actual, "actual").alias("actual"),
        chosen.alias("decision"),
        *(amount.alias("amount") for amount in amounts),
    )
    with strictly():
        counts = _totals(rows)
    if u is None:
        outcomes, actions = _labels_in(counts["actual"]), _labels_in(counts["decision"])
        actions = tuple(a for a in actions if abstain_as is None or text(a) != text(abstain_as))
        if counts["decision"].dtype != pl.Enum and None not in map(Lookup(outcomes).find, actions):
            actions = outcomes
        check_size(len(outcomes), len(actions))
    else:
        outcomes, actions = as_table(u).outcomes, as_table(u).actions
    k = LabelColumn(pl.col("actual"), outcomes, "outcomes")
    a = DecisionColumn(pl.col("decision"), actions, abstain_as)
    names, unpriced = list(map(text, actions)), a.abstention == len(actions)
    names += ["abstain" if abstain_as is None else text(abstain_as)] * unpriced
    if len({*keys, "actual", *names}) < len(keys) + 1 + len(names):
        raise SpecificationError(
            f"The decisions {listed(names)} clash with 'actual' or a key's name; rename one."
        )
    present, group = pl.DataFrame(), np.zeros(counts.height, np.int64)
    if groups:
        present = counts.select(groups).unique().sort(groups)
        places = counts.join(
            present.with_row_index(), groups, nulls_equal=True, maintain_order="left"
        )
        present, group = (
            present.rename(dict(zip(groups, keys, strict=True))),
            places["index"].to_numpy(),
        )
    values = counts["amount"].to_numpy()
    cells = np.zeros((present.height if groups else 1, k.size, a.size), values.dtype)
    codes = (c.codes(counts[name]) for c, name in ((k, "actual"), (a, "decision")))
    np.add.at(cells, (group, *codes), values)
    which, outcome = np.indices((len(cells), len(outcomes))).reshape(2, -1)
    columns = [pl.Series(name, cells[:, :-1, i].ravel()) for i, name in enumerate(names)]
    if utility and unpriced:
        columns[-1] = columns[-1].clear(len(outcome))
    labels = as_series(outcomes).gather(outcome).alias("actual")
    return pl.DataFrame([*(key.gather(which) for key in present), labels, *columns])


def _totals(rows: pl.LazyFrame) -> pl.DataFrame:
    """The `amount`, or else the number of rows, for each combination of the other columns."""
    schema = rows.collect_schema()
    if "amount" in schema:
        return rows.group_by(pl.exclude("amount")).agg(pl.sum("amount")).collect()
    if not all(dtype in (pl.Enum, pl.Boolean, *SMALL_INTEGERS) for dtype in schema.dtypes()):
        return _totals(rows.with_columns(_ONCE))
    labels = [_possible(dtype) for dtype in schema.dtypes()]
    if 0 < math.prod(map(len, labels)) <= _MOST_COMPARED:
        cases = pl.DataFrame(list(itertools.product(*labels)), schema, orient="row")
        matches = (
            pl.all_horizontal(
                pl.col(name).eq_missing(pl.lit(v, schema[name])) for name, v in case.items()
            )
            for case in cases.to_dicts()
        )
        counts = rows.select(count_of(match).alias(str(i)) for i, match in enumerate(matches))
        return cases.with_columns(amount=pl.Series(counts.collect().row(0))).filter(
            pl.col("amount") > 0
        )
    integers = rows.with_columns(cs.enum().to_physical(), cs.boolean().cast(pl.UInt8))
    counted = pl.Schema({**integers.collect_schema(), "amount": pl.Int64()})
    batches = integers.map_batches(
        _counts, schema=counted, streamable=True, projection_pushdown=False
    )
    return _totals(batches).with_columns(
        pl.col(name).cat.to(dtype) if dtype == pl.Enum else pl.col(name).cast(dtype)
        for name, dtype in schema.items()
    )


def _possible(dtype: Any) -> list[Any]:
    """All values of a type that has few; none for any other."""
    if dtype == pl.Enum:
        return [*dtype.categories, None]
    return [False, True, None] if dtype == pl.Boolean else []


def _counts(rows: pl.DataFrame) -> pl.DataFrame:
    """One batch of integers, with an `amount`: once for each combination, where that is quick."""
    columns = rows.get_columns()
    ends: list[Any] = [(column.min() or 0, column.max() or 0) for column in columns]
    # A null is the digit after the highest.
    sizes = [high - low + 1 + c.has_nulls() for c, (low, high) in zip(columns, ends, strict=True)]
    if math.prod(sizes) > rows.height or max(high for _, high in ends) > 2**62:
        return rows.with_columns(_ONCE)
    combined = np.zeros(rows.height, CODE)
    for column, (low, high), size in zip(columns, ends, sizes, strict=True):
        filled = column.cast(pl.Int64).fill_null(high + 1) if column.has_nulls() else column
        append_digit(filled.to_numpy(), low, size, combined)
    seen, counts = distinct(combined, math.prod(sizes))
    values = [
        nulled(
            pl.Series(np.minimum(digits + low, high)).cast(column.dtype),
            pl.Series(digits > high - low) if column.has_nulls() else None,
        )
        for column, (low, high), digits in zip(
            columns, ends, np.unravel_index(seen, sizes), strict=True
        )
    ]
    return pl.DataFrame([*values, pl.Series(counts.astype(np.int64))], [*rows.columns, "amount"])


def _labels_in(column: pl.Series) -> Labels:
    dtype: Any = column.dtype
    if dtype == pl.Enum:
        return tuple(dtype.categories)
    if dtype == pl.Boolean:
        return False, True
    seen = column.cast(pl.String) if dtype == pl.Categorical else column
    seen = seen.drop_nulls().unique().sort()
    return tuple(map(as_label, as_printed(seen.drop_nans() if dtype.is_float() else seen)))
