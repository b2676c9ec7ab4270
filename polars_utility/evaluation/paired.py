"""One policy against another, and a model against its own promises."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_utility._engine.batch import fields_of, nulled
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    Step,
    as_expression,
    gathered,
    per_batch,
    single,
)
from polars_utility.decisions.continuous.allowed import Bounds
from polars_utility.decisions.continuous.predict import expected_at, predict
from polars_utility.decisions.decide import decide
from polars_utility.decisions.explain import expected as expected_utilities
from polars_utility.errors import SpecificationError
from polars_utility.evaluation.aggregation import aggregate, aggregate_by
from polars_utility.evaluation.differences import Difference, PolicyDifference, Promises
from polars_utility.evaluation.frames import (
    OWN,
    Frame,
    Keys,
    as_query,
    key_names,
    refuse_per_action,
    require_distinct,
    require_rows,
    strictly,
    weight_column,
)
from polars_utility.evaluation.inputs import DecisionColumn, NumberColumns
from polars_utility.evaluation.logged import payouts_for, refuse_logged
from polars_utility.evaluation.realized import realized
from polars_utility.labels import Label, as_series
from polars_utility.losses.loss import Loss
from polars_utility.probabilities.binding import Outcomes
from polars_utility.probabilities.chain import trusted
from polars_utility.tables.table import TableLike, Utility, as_table


def compare(
    decision: Columns,
    u: TableLike | Loss,
    *,
    other: str | pl.Expr,
    actual: str | pl.Expr,
    weights: str | pl.Expr | None = None,
    abstain_as: Label | None = "abstain",
    logged: str | pl.Expr | None = None,
    propensity: Parameter | None = None,
    expected: Columns | None = None,
    cluster: Columns | None = None,
) -> pl.Expr:
    """How much more this policy earned than another, on the rows where both have a utility.

    It is an aggregation. As with `evaluate`, the plain form is wrong if the action changes the
    outcome: pass `logged` and `propensity` then. And shuffle a log that is sorted by outcome or by
    action before you `allocate` on it, since equal rows are served in row order.

    Args:
        decision: The column of decisions, or of predictions.
        u: A table, or a loss for predictions.
        other: The other policy's column. For a constant action, pass `pl.lit(action)`. For the
            gain over what was really done, pass the `logged` column.
        actual: The outcome that occurred.
        weights: A weight of at least 0 for each row.
        abstain_as: The label of an abstention. With None, a null decision is one.
        logged: The action that was really taken, and under which `actual` was seen.
        propensity: The probability with which that action was taken: a column, or a number
            if the actions were equally likely.
        expected: A model's expected utility of each action, for the doubly robust estimate.
        cluster: One or more columns whose value is the same in rows that belong together, such
            as a customer's. The standard error then allows for that, and the rows are held in
            memory. It needs a few dozen clusters or more.

    Returns:
        A Struct named `comparison`: `n`, `mean_utility`, `other_utility`, their `difference`, its
        `standard_error`, and `n_missing`, the rows that were left out for a null. A table adds
        `n_abstained`, the rows that were left out because a policy abstained without a price; the
        difference says nothing of those. Logged data adds `effective_n`, which is the smaller of
        the two policies'.

    Raises:
        SpecificationError: The options do not go together.
        BindingError: A label is not in the table.
        InvalidDataError: A weight, a per-row cell or a propensity is invalid, the propensities do
            not fit the log, or a chosen action was never logged or not possible.

    Examples:
        >>> log = pl.DataFrame({"new": [1, 0, 1], "old": [0, 0, 0], "truth": [1, 0, 1]})
        >>> u = pu.Utility.identity([0, 1])
        >>> log.select(pu.compare("new", u, other="old", actual="truth")).item()
        {'n': 3, 'mean_utility': 1.0, 'other_utility': 0.333..., 'difference': 0.666...,
         'standard_error': 0.333..., 'n_missing': 0, 'n_abstained': 0}
    """
    names = "mean_utility", "other_utility"
    policies = single(decision, "The decision"), single(other, "other")
    require_rows(*policies, as_expression(actual, "actual"))
    numbers = {"weight": weight_column(weights), "cluster": _cluster_column(cluster)}
    if isinstance(u, Loss):
        refuse_logged(logged, propensity, expected)
        pair = NumberColumns([("A utility", realized(p, u, actual=actual)) for p in policies])
        return aggregate(Difference(names, {"pair": pair, **numbers})).alias("comparison")
    table = as_table(u)
    columns = [DecisionColumn(policy, table.actions, abstain_as) for policy in policies]
    payouts = payouts_for(table, actual, logged, propensity, expected)
    return aggregate(PolicyDifference(names, numbers, columns, payouts)).alias("comparison")


def _cluster_column(cluster: Columns | None) -> NumberColumns:
    """Keys of any type as one number: the 53 bits of their hash that a float can hold."""

    def run(series: Any) -> pl.Series:
        keys = pl.DataFrame(fields_of(series[0]))
        unknown = keys.select(pl.any_horizontal(pl.all().is_null())).to_series()
        return nulled((keys.hash_rows() // 2**11).cast(pl.Float64), unknown)

    if cluster is None:
        return NumberColumns([])
    return NumberColumns([("cluster", per_batch([gathered(cluster)], Step(run, pl.Float64())))])


def reliability(
    frame: Frame,
    u: TableLike | Loss,
    *,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    bounds: Bounds | None = None,
    step: Parameter | None = None,
    choices: Iterable[float] | None = None,
) -> pl.DataFrame:
    """The utility that the best decisions realized, against what the model promised for them.

    A difference of several standard errors shows that the model is miscalibrated where it matters.
    With a table, the standard error is the larger of the sample's and the one that the model's
    probabilities imply, so a rare outcome that happens not to occur raises no alarm. With a loss
    it is the sample's, which needs enough rows to hold some of the large losses.

    Args:
        frame: A DataFrame or a LazyFrame, which is streamed.
        u: A table, or a loss.
        probabilities: The probabilities, as in `decide`. With a loss, the forecast.
        actual: The outcome that occurred.
        outcomes: With a table, what each column or slot stands for.
        weights: A weight of at least 0 for each row.
        by: The names of columns to group by.
        bounds: With a loss, the lowest and highest prediction, as in `predict`.
        step: With a loss, what predictions are multiples of.
        choices: With a loss, the only predictions that are allowed.

    Returns:
        The keys, `decision`, `n`, `realized_utility`, `expected_utility`, their `difference`, its
        `standard_error` and `n_missing`. There is a row for each decision that was made. With a
        loss there is one for each group, and no `decision`.

    Raises:
        SpecificationError: An option is not for this kind of `u`, or each action has its own
            probabilities.
        BindingError: The columns or the labels do not match the table.
        InvalidDataError: A row's probabilities, forecast or weight are invalid.

    Examples:
        >>> days = pl.DataFrame({"mean": [10, 20], "sales": [14, 14]})
        >>> forecast = pu.forecast.normal(mean="mean", sd=1)
        >>> loss = pu.losses.squared()
        >>> result = pu.reliability(days, loss, probabilities=forecast, actual="sales")
        >>> result.select("expected_utility", "realized_utility").row(0)
        (-1.0, -26.0)
    """
    keys, query, weight = key_names(by), as_query(frame), weight_column(weights)
    names, made = ("realized_utility", "expected_utility"), pl.col(OWN + "decision")
    if isinstance(u, Loss):
        if outcomes is not None:
            raise SpecificationError("outcomes= is for a table; a loss takes a forecast.")
        best = predict(probabilities, u, bounds=bounds, step=step, choices=choices)
        query = query.with_columns(best.alias(OWN + "decision"))
        pair = realized(made, u, actual=actual), expected_at(probabilities, u, made)
        numbers = {"pair": NumberColumns(list(zip(names, pair, strict=True))), "weight": weight}
        return _by_group(query, keys, Difference(names, numbers))
    if any(option is not None for option in (bounds, step, choices)):
        raise SpecificationError("bounds=, step= and choices= are for a loss, not a table.")
    require_distinct(keys, ["decision"])
    table = as_table(u)
    refuse_per_action(probabilities, table, "reliability")
    # Once stored, a transform's result no longer says which outcomes it went by.
    query.select(decide(probabilities, table, outcomes=outcomes)).collect_schema()
    # The probabilities are read twice, and may be costly to compute.
    query = query.with_columns(gathered(trusted(probabilities)).alias(OWN + "input"))
    stored = pl.col(OWN + "input").struct.unnest()
    chances = expected_utilities(stored, Utility.identity(table.outcomes), outcomes=outcomes)
    places = [f"{OWN}chance {k}" for k in range(len(table.outcomes))]
    query = query.with_columns(
        decide(stored, table, outcomes=outcomes).alias(OWN + "decision"),
        chances.alias(OWN + "chances"),
    ).with_columns(pl.col(OWN + "chances").struct.rename_fields(places).struct.unnest())
    numbers = {"chances": NumberColumns([(k, pl.col(k)) for k in places]), "weight": weight}
    decision, payouts = DecisionColumn(made, table.actions, None), payouts_for(table, actual)
    # A group_by has a pass for each sum, so there the decision is one more key.
    gaps = Promises(names, numbers, decision, payouts, apart=not keys)
    if keys:
        result = _by_group(query, [*keys, OWN + "decision"], gaps)
        return result.rename({OWN + "decision": "decision"}).drop_nulls("decision")
    result = _by_group(query, [], gaps).explode(pl.selectors.all())
    result = result.insert_column(0, as_series(table.actions).alias("decision"))
    return result.filter(pl.col("n") + pl.col("n_missing") > 0).sort("decision")


def _by_group(query: pl.LazyFrame, keys: list[str], difference: Difference) -> pl.DataFrame:
    require_distinct(keys, list(difference.dtype.to_schema()))
    with strictly():
        if keys:
            query = aggregate_by(query, keys, difference, OWN).sort(keys)
        else:
            query = query.select(aggregate(difference).alias(OWN))
        return query.unnest(OWN).collect()
