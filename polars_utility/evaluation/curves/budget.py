"""What each size of budget can gain."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import fields_of, table_of
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    Step,
    as_expression,
    per_batch,
    single,
)
from polars_utility._engine.groups import as_lists
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.limit import all_limits
from polars_utility.decisions.allocation.path import Path
from polars_utility.decisions.allocation.problem import Problem, Rows, on_groups
from polars_utility.errors import Advice, SpecificationError
from polars_utility.evaluation.curves.columns import MISSING, check_lost_rows, fraction
from polars_utility.evaluation.frames import (
    Frame,
    Keys,
    as_query,
    checked_weights,
    coded,
    key_names,
    require_distinct,
    strictly,
)
from polars_utility.evaluation.logged import estimated_utilities
from polars_utility.evaluation.overlap import never_logged
from polars_utility.evaluation.summary import evaluate
from polars_utility.labels import index_of, text
from polars_utility.tables.table import Table, TableLike, Utility, as_table

_COLUMNS = ["budget", "total_utility", "gain", "marginal_value"]


def budget_curve(
    frame: Frame,
    utilities: Columns,
    *,
    prices: Mapping[Any, Parameter],
    actions: Iterable[Any] | None = None,
    by: Keys = (),
    weights: str | pl.Expr | None = None,
    u: TableLike | None = None,
    actual: str | pl.Expr | None = None,
    logged: str | pl.Expr | None = None,
    propensity: Parameter | None = None,
    expected: Columns | None = None,
) -> pl.DataFrame:
    """The best total at every budget, as the model expects it or as logged data bears it out.

    Each row is a budget that `allocate` spends to the last unit, and straight lines between rows
    are the linear-programming bound. With a price of 1, the budget is a capacity.

    Args:
        frame: A DataFrame or LazyFrame. The columns that are read are held in memory.
        utilities: Expected utilities, as for `allocate`. They decide what each budget buys.
        prices: What each named action takes from the budget in a row. Others are free.
        actions: What each column or slot stands for, where the names do not say.
        by: Columns whose groups each get a curve. An aggregation in a price or another input is
            taken within the group, as in `allocate(...).over(by)`.
        weights: How many cases each row stands for. It multiplies prices and utilities.
        u: For logged data, the table that says what each outcome and action earned.
        actual: For logged data, the outcome that followed the logged action.
        logged: The action that was taken in each row.
        propensity: The probability with which that action was taken.
        expected: Expected utilities for each action, often the same as `utilities`. They make the
            estimate doubly robust; without them it is by inverse weighting.

    Returns:
        The keys, and `budget, total_utility, gain, marginal_value`. `gain` is over the cheapest
        decisions, and `marginal_value` is what `utilities` expect from the next unit. On logged
        data, `total_utility` and `gain` are estimates of what would have been earned, and
        `effective_n` says how many rows they rest on. Rows that gain alike are then judged as if
        served at random, so the order of the log does not matter. Rows with a null input are
        left out, and counted in the last column, `n_missing`.

    Raises:
        SpecificationError: Only some of `u`, `actual`, `logged` and `propensity` are given.
        BindingError: A price names an unknown action, or the table lacks one of the actions.
        InvalidDataError: A row or a propensity is invalid, the propensities do not fit the log, or
            an action on the curve was never logged or not possible.

    Examples:
        >>> worth = pl.DataFrame({"skip": [0, 0, 0], "call": [4, 9, -1]})
        >>> curve = pu.budget_curve(worth, ["skip", "call"], prices={"call": 2})
        >>> curve.select("budget", "gain").rows()
        [(0.0, 0.0), (2.0, 9.0), (4.0, 13.0)]
    """
    carried = {} if weights is None else {"weights": checked_weights(weights)}
    table = None if u is None else as_table(u)
    if any(given is not None for given in (u, actual, logged, propensity, expected)):
        if table is None or actual is None or logged is None or propensity is None:
            raise SpecificationError(
                "Logged data needs a table, the outcome, the action taken and its probability.",
                Advice("logged_and_propensity", "Pass u=, actual=, logged= and propensity=."),
            )
        log: dict[str, Any] = {"actual": actual, "logged": logged, "propensity": propensity}
        carried["estimates"] = estimated_utilities(table, expected=expected, **log)
        # Where everything earns 1, the estimates are the inverse weights themselves.
        carried["inverses"] = estimated_utilities(_ones(table), **log)
        carried["outcome"] = coded(actual, table.outcomes)
        carried["logged"] = single(logged, "logged")
        carried["propensity"] = as_expression(propensity, "propensity")
    names = _COLUMNS if table is None else [*_COLUMNS, "effective_n"]
    point = pl.Struct({**dict.fromkeys(names, pl.Float64), MISSING: pl.Int64})

    def plan(problem: Problem, lists: pl.Expr) -> pl.Expr:
        def run(series: Sequence[pl.Series]) -> pl.Series:
            rows = Rows(problem, series[0], by_cell=False)
            return _curves(rows, table, expected is not None, names)

        return per_batch([lists], Step(run, pl.List(point)))

    keys, query = key_names(by), as_query(frame)
    require_distinct(keys, [*names, MISSING])
    limits = all_limits(None, None, math.inf, prices)
    curves = on_groups(utilities, limits, actions, plan, carried).alias("curve")
    query = query.group_by(keys).agg(curves).sort(keys) if keys else query.select(curves)
    with strictly():
        found = query.collect(engine="in-memory")
    points = found["curve"].explode(empty_as_null=False).struct.unnest()
    owners = pl.int_range(pl.len()).repeat_by(pl.col("curve").list.len()).explode()
    return found.select(pl.col(keys).gather(owners)).hstack(points) if keys else points


def _ones(table: Table) -> Table:
    return Utility.from_function(lambda *_: 1, table.outcomes, table.actions)


def _curves(rows: Rows, table: Table | None, robust: bool, names: list[str]) -> pl.Series:
    """A List of points for each group."""
    batch, earned, inverses, weights = rows.batch, rows.utilities, [], None
    if "weights" in rows.columns:
        weights = np.asarray(batch.numbers(rows.columns["weights"]), np.float64)
        batch.mark_missing(rows.columns["weights"].is_null())
    if table is not None:
        order = [index_of(a, table.actions, "table's actions") for a in rows.problem.actions]
        estimates, inverses = (fields_of(rows.columns[name]) for name in ("estimates", "inverses"))
        earned = table_of(batch.columns([estimates[a] for a in order]))
        inverses = [inverses[a] for a in order]
    missing = _count_missing(rows, table)
    if weights is not None:
        batch.mark_missing((rows.columns["weights"] == 0).fill_null(True))
    rows.pass_over_missing()
    path = Path(rows)
    gain, start = path.accumulate(earned, weights)
    spent, least = path.accumulate(rows.usage[0], weights)
    spent += least
    columns = [spent, gain + start, gain, path.next_rates()]
    if table is not None:
        columns.append(_effective_n(path, inverses, weights))
        _require_fit(path, table, robust)
        _even_out_ties(spent, columns[3], [columns[1], gain, columns[4]])
    points = pl.DataFrame(dict(zip(names, columns, strict=True)))
    points = points.with_columns(pl.Series(MISSING, missing.repeat(np.diff(path.offsets))))
    return as_lists(points.to_struct(), path.offsets)


def _count_missing(rows: Rows, table: Table | None) -> Array:
    """For each group, the rows that have a null."""
    if rows.batch.missing is None:
        return np.zeros(len(rows.groups), np.int64)
    lost = rows.batch.missing.to_numpy()
    if table is not None:
        check_lost_rows(table.outcomes, rows.columns["outcome"], rows.cells, lost)
    return np.bincount(rows.cells[lost], minlength=len(rows.groups)).astype(np.int64)


def _even_out_ties(spent: Array, rates: Array, estimates: list[Array]) -> None:
    """Draw a straight line across each run of equal rates, as if its rows were served at random.

    In row order, a log that is sorted by action or by outcome would pick the rows by those.
    """
    inner = np.flatnonzero((rates[1:] == rates[:-1]) & (rates[1:] > 0)) + 1
    if not len(inner):
        return
    ends = np.delete(np.arange(len(rates)), inner)
    following = np.searchsorted(ends, inner)
    first, last = ends[following - 1], ends[following]
    share = np.nan_to_num(fraction(spent[inner] - spent[first], spent[last] - spent[first]))
    for values in estimates:
        values[inner] = values[first] + share * (values[last] - values[first])


def _effective_n(path: Path, inverses: list[pl.Series], weights: Array | None) -> Array:
    """Kish's sample size at each point, among the rows where the decisions agree with the log."""
    rows, batch = path.rows, path.rows.batch
    scaled = [column.to_numpy() * (1 if weights is None else weights) for column in inverses]
    for action, taken in enumerate(path.actions_taken()):
        seen = rows.cells[(scaled[action] > 0) & (batch.faults == 0)]
        if (taken & (np.bincount(seen, minlength=len(taken)) == 0)).any():
            raise never_logged(rows.problem.actions[action])
    largest = max(np.nanmax(column, initial=0) for column in scaled) or 1.0
    total, squares = (
        np.add(*path.accumulate(table_of([batch.view((c / largest) ** power) for c in scaled])))
        for power in (1, 2)
    )
    return np.asarray(np.divide(total**2, squares, out=np.zeros(len(total)), where=squares > 0))


def _require_fit(path: Path, table: Table, robust: bool) -> None:
    """Raise where `evaluate` would for the first, a middle or the last point of a curve."""
    rows, upgrades = path.rows, path.upgrades
    labels = pl.Series(list(map(text, rows.problem.actions)))
    usable = rows.batch.faults == 0
    actual = pl.when(pl.Series(usable)).then(pl.lit(0))
    log = rows.columns.with_columns(group=rows.cells, actual=actual)
    scores = evaluate(
        "decision",
        Utility.from_function(lambda *_: 1, [0], table.actions),
        actual="actual",
        weights="weights" if "weights" in log else None,
        logged="logged",
        propensity="propensity",
        # Only whether there is a model bears on the checks, and not what it expects.
        expected="inverses" if robust else None,
    )
    gainful = upgrades.rates[upgrades.rates > 0]
    for rate in math.inf, *([np.median(gainful)] if len(gainful) else []), 0:
        # A row's upgrades are in order, so its last one stands.
        codes, bought = path.cheapest.copy(), upgrades.rates > rate
        codes[upgrades.rows[bought]] = upgrades.after[bought]
        decisions = labels.cast(pl.Enum(labels)).gather(codes * usable)
        judged = log.with_columns(decision=decisions)
        judged.select(scores) if len(rows.groups) == 1 else judged.group_by("group").agg(scores)
