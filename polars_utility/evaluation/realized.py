"""What each decision or prediction was worth, once the outcome is known."""

import math

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, output
from polars_utility._engine.expressions import Columns, single
from polars_utility._engine.threads import share
from polars_utility.decisions.continuous.allowed import Bounds
from polars_utility.evaluation.inputs import DecisionColumn, Inputs, Read
from polars_utility.evaluation.logged import payouts_for
from polars_utility.evaluation.payouts import Payouts
from polars_utility.evaluation.under_loss import refuse_bounds, shortfall, under_loss
from polars_utility.labels import Label
from polars_utility.losses.loss import Loss
from polars_utility.tables.table import TableLike, as_table


def realized(
    decision: Columns,
    u: TableLike | Loss,
    *,
    actual: str | pl.Expr,
    abstain_as: Label | None = "abstain",
) -> pl.Expr:
    """The utility of each decision or prediction, given the actual outcome.

    Args:
        decision: The column of decisions, or of predictions.
        u: A table, or a loss for predictions.
        actual: The outcome that occurred.
        abstain_as: The label of an abstention. With None, a null decision is one.

    Returns:
        A Float64 column `realized_utility`. It is null where an input is null, and for an
        abstention that the table does not price.

    Raises:
        BindingError: A label is not in the table.
        InvalidDataError: A per-row cell is NaN, or the loss is undefined for a row.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> log = pl.DataFrame({"decision": ["pass", "flag"], "truth": ["bad", "ok"]})
        >>> log.select(pu.realized("decision", costs, actual="truth")).to_series().to_list()
        [-9.0, -1.0]
    """
    if isinstance(u, Loss):
        return under_loss(decision, u, actual).alias("realized_utility")
    table = as_table(u)
    chosen = DecisionColumn(single(decision, "The decision"), table.actions, abstain_as)
    return under_table(chosen, payouts_for(table, actual)).alias("realized_utility")


def regret(
    decision: Columns,
    u: TableLike | Loss,
    *,
    actual: str | pl.Expr,
    abstain_as: Label | None = "abstain",
    bounds: Bounds | None = None,
) -> pl.Expr:
    """How far each decision fell short of the best one for the actual outcome.

    Args:
        decision: The column of decisions, or of predictions.
        u: A table, or a loss for predictions.
        actual: The outcome that occurred.
        abstain_as: The label of an abstention. With None, a null decision is one.
        bounds: With a loss, the lowest and the highest that the best prediction may be, as in
            `predict`.

    Returns:
        A Float64 column `regret`, which is at least 0, and null where `realized` is.

    Raises:
        BindingError: A label is not in the table.
        InvalidDataError: A per-row cell is NaN, or the loss is undefined for a row. Or your own
            function is best below 0, though the actual value is not, and there are no `bounds`.
            Or a prediction gains by lying outside them.

    Examples:
        >>> pl.select(pu.regret(pl.lit(7), pu.losses.linear(under=3), actual=pl.lit(9))).item()
        6.0
    """
    if isinstance(u, Loss):
        return shortfall(decision, u, actual, bounds).alias("regret")
    refuse_bounds(bounds)
    table = as_table(u)
    chosen = DecisionColumn(single(decision, "The decision"), table.actions, abstain_as)
    return under_table(chosen, payouts_for(table, actual), regrets=True).alias("regret")


def under_table(decision: DecisionColumn, payouts: Payouts, regrets: bool = False) -> pl.Expr:
    """Each row's utility, or with `regrets` how far it falls short of the best."""
    inputs, table = Inputs({"decision": decision, **payouts.labels}, payouts.numbers), payouts.table

    def run(read: Read, height: int) -> pl.Series:
        results, lacking = output(height), np.zeros(height, bool)

        @np.errstate(all="ignore")
        def work(start: int, stop: int) -> int:
            rows = read(start, stop)
            actions = rows.codes["decision"]
            priced = payouts.price(rows, [actions])
            values, own = priced.utility(actions), results[start:stop]
            if regrets:
                best = payouts.perfect(rows)
                np.subtract(best, values, out=own)
                if not best.min() > -math.inf:
                    own[best == -math.inf] = 0
            else:
                own[:] = values
            if priced.outcomes.max() < len(table.outcomes) and actions.max() < len(table.actions):
                return 0
            unknown = (priced.outcomes >= len(table.outcomes)) | (actions >= len(table.actions))
            lacking[start:stop] = unknown
            return 1

        nulls = share(work, height, inputs.row_cost)
        return nulled(pl.Series(results), pl.Series(lacking) if nulls else None)

    return inputs.each_row(run, pl.Float64())
