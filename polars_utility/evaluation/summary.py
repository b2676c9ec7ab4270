"""One row of scores for a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns, Parameter, as_expression, is_number, single
from polars_utility.decisions.continuous.allowed import Bounds
from polars_utility.decisions.labelling import refuse_class_as_abstention
from polars_utility.errors import SpecificationError
from polars_utility.evaluation.aggregation import aggregate
from polars_utility.evaluation.frames import require_rows, weight_column
from polars_utility.evaluation.inputs import DecisionColumn
from polars_utility.evaluation.logged import payouts_for, refuse_logged
from polars_utility.evaluation.scores import DecisionScores, PredictionScores
from polars_utility.evaluation.under_loss import refuse_bounds
from polars_utility.labels import Label
from polars_utility.losses.loss import Loss
from polars_utility.probabilities.priors import Priors
from polars_utility.tables.table import TableLike, as_table


def evaluate(
    decision: Columns,
    u: TableLike | Loss,
    *,
    actual: str | pl.Expr,
    weights: str | pl.Expr | None = None,
    priors: Mapping[Any, float] | None = None,
    abstain_as: Label | None = "abstain",
    logged: str | pl.Expr | None = None,
    propensity: Parameter | None = None,
    expected: Columns | None = None,
    bounds: Bounds | None = None,
) -> pl.Expr:
    """What the decisions earned. It is an aggregation, so it works in `group_by(...).agg(...)`.

    The plain form assumes that the action does not change the outcome. If it does, as an offer or a
    treatment does, the plain form is wrong: pass `logged` and `propensity`.

    The decisions must not depend on the outcomes or on what was logged. `allocate` serves equal
    rows in row order, so shuffle a log that is sorted by either before you allocate on it.

    Args:
        decision: The column of decisions, or of predictions.
        u: A table, or a loss for predictions.
        actual: The outcome that occurred.
        weights: A weight of at least 0 for each row.
        priors: A target share for some or all outcomes, to which their rows are reweighted.
        abstain_as: The label of an abstention. With None, a null decision is one.
        logged: The action that was really taken, and under which `actual` was seen.
        propensity: The probability with which that action was taken: a column, or a number
            if the actions were equally likely.
        expected: A model's expected utility of each action, as `pu.expected` gives it. It makes
            the estimate from logged data doubly robust, and usually more precise.
        bounds: With a loss, the lowest and the highest prediction that the baseline and the
            perfect one may be: two numbers, of which either may be None.

    Returns:
        A Struct named `evaluation`. A field that cannot be known is null.

        - `n`: the rows that count. Rows with a null and unpriced abstentions do not.
        - `mean_utility` and its `standard_error`.
        - `baseline_action` and `baseline_utility`: the best constant action or prediction. On
          logged data it is the best of those that were logged, and possible in every row.
        - `perfect_utility`: that of the best action for each actual outcome.
        - `normalized_cost`: 0 for perfect decisions, and 1 for the baseline.
        - `savings`: the gain over the baseline, as a share of its size. This and
          `normalized_cost` are null if there are abstentions that the table does not price.
        - `accuracy`: among the rows that were answered, if actions name outcomes.
        - `abstention_rate`.
        - `n_missing`: the rows that were left out for a null, such as an unknown outcome.
        - `effective_n`, on logged data only: how many equally weighted rows the estimate is worth.

    Raises:
        SpecificationError: The options do not go together, or the priors are no distribution.
        BindingError: A label is not in the table.
        InvalidDataError: A weight, a per-row cell or a propensity is invalid, the propensities do
            not fit the log, or a chosen action was never logged or not possible. Or your own
            function is best below 0, though no actual value is, and there are no `bounds`.
            Or a prediction gains by lying outside them.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> log = pl.DataFrame({"decision": ["pass", "flag", "flag"], "truth": ["ok", "ok", "bad"]})
        >>> scores = log.select(pu.evaluate("decision", costs, actual="truth")).item()
        >>> scores["baseline_action"], scores["savings"]
        ('flag', 0.5)
    """
    policy, weight = single(decision, "The decision"), weight_column(weights)
    if isinstance(u, Loss):
        refuse_logged(logged, propensity, expected)
        if priors is not None:
            raise SpecificationError("A loss has no classes to give priors to; use weights.")
        require_rows(policy, as_expression(actual, "actual"))
        scores = PredictionScores(policy, u, actual, weight, bounds)
        if not all(bound is None or is_number(bound) for bound in bounds or ()):
            raise SpecificationError("evaluate needs numbers as bounds, not columns.")
        return aggregate(scores).alias("evaluation")
    refuse_bounds(bounds)
    table = as_table(u)
    payouts = payouts_for(table, actual, logged, propensity, expected)
    target = None if priors is None else Priors(priors, "priors")
    if target:
        if logged is not None:
            raise SpecificationError(
                "Priors do not apply to logged data, where the share of each outcome depends on "
                "the policy. If rows were sampled by their outcome, give them weights."
            )
        if target.extras:
            raise SpecificationError("evaluate needs numbers as priors, not columns.")
        target.check_constants(table.outcomes, np.ones((len(table.outcomes), 1)))
    require_rows(policy, actual)
    refuse_class_as_abstention(table.outcomes, table.actions, abstain_as)
    chosen = DecisionColumn(policy, table.actions, abstain_as)
    return aggregate(DecisionScores(chosen, payouts, weight, target)).alias("evaluation")
