"""Predictions, expected utilities and class probabilities from forecasts."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import struct_of
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    Step,
    as_expression,
    is_number,
    named,
    rowwise,
)
from polars_utility.decisions.continuous.allowed import REASONS, Bounds, Restrictions
from polars_utility.decisions.continuous.budget import within_budget
from polars_utility.decisions.continuous.doubts import doubt
from polars_utility.decisions.continuous.job import Job, can_jump
from polars_utility.errors import Advice, SpecificationError
from polars_utility.forecast.column import Forecast
from polars_utility.labels import as_labels, text
from polars_utility.losses.builtin import LIKELIEST
from polars_utility.losses.loss import Loss, as_loss
from polars_utility.probabilities.chain import named_by_label


def predict(
    forecast: Columns,
    loss: Loss | None = None,
    *,
    bounds: Bounds | None = None,
    step: Parameter | None = None,
    choices: Iterable[float] | None = None,
    budget: Parameter | None = None,
    price: Parameter | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The allowed value with the best expected utility, or the smallest if several tie.

    With a budget, the rows are quantities that share it, and their total expected utility is
    within one row's last step of the best possible. Add `.over(...)` for a budget in each group.

    Args:
        forecast: An expression from `pu.forecast`, or a column that holds one.
        loss: From `pu.losses`, a `LossFunction` or a `UtilityFunction`. With none, the mode.
        bounds: `(lower, upper)`; each a number, a column, an expression or None. Under a budget,
            the lower bound is 0 unless it is given.
        step: Allow only whole multiples of this number, column or expression.
        choices: Allow only these numbers.
        budget: The most that `price * prediction` may add up to: a number, or a column or
            expression that is constant in each group. The loss must be built in and convex.
        price: What one unit takes from the budget: a number, column or expression. With none, 1.
        strict: Raise on a row that is invalid or has no optimum, or else give null for it.

    Returns:
        A Float64 column named `prediction`, null where an input is null.

    Raises:
        SpecificationError: If the options contradict each other, or the loss does not suit them.
        BindingError: If the input is not a forecast.
        InvalidDataError: If a row has an invalid parameter, or no allowed value. Or if your own
            function is best below 0 with no `bounds`, and it has a pole there or the forecast
            cannot be negative.
        NoSolutionError: If a row has no optimum, or the lower bounds cost more than the budget.

    Examples:
        >>> demand, loss = pu.forecast.normal(mean="mean", sd=4), pu.losses.linear(under=9, over=1)
        >>> items = pl.DataFrame({"mean": [8, 40], "cost": [3, 1]})
        >>> items.select(pu.predict(demand, loss, step=6)).to_series().to_list()
        [12.0, 48.0]
        >>> orders = pu.predict(demand, loss, step=6, budget=60, price="cost")
        >>> items.select(orders).to_series().to_list()
        [6.0, 42.0]
    """
    rule = LIKELIEST if loss is None else as_loss(loss)
    if budget is not None:
        limits = Restrictions(bounds, step, choices, least=0.0)
        orders = within_budget(
            forecast, rule, limits, budget, 1 if price is None else price, strict
        )
        return orders.alias("prediction")
    if price is not None:
        raise SpecificationError("A price needs a budget to be taken from; give both or neither.")
    limits, reasons = Restrictions(bounds, step, choices), dict(REASONS)
    extras = rule.extras + limits.extras
    if loss is None:
        reasons[faults.UNSETTLED] = "the allowed values beside the mode are impossible"
        reasons[faults.NOTHING_ALLOWED] += " (and, for counts, whole)"

    def plan(dtype: pl.Struct) -> Step:
        column = Forecast(dtype, as_written=can_jump(rule))
        if loss is None and not column.has_mode:
            raise SpecificationError(
                f"A forecast from {column.name} has no mode, so a prediction needs a loss.",
                Advice(
                    "give_loss",
                    "pu.losses.squared() gives the mean, and pu.losses.linear() the median.",
                ),
            )
        # The likeliest of the allowed counts must be a whole number, too.
        whole, listed = loss is None and column.families[0].counts, limits.choices
        if whole and len(listed) and not len(listed := listed[listed % 1 == 0]):
            raise SpecificationError("A count is a whole number, and none of the choices is.")

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, rule)
            allowed = job.others
            if whole and len(allowed) and not len(listed):
                steps = np.ones(1) if step is None else job.batch.numbers(series[-1])
                steps = np.where(np.floor(steps) == steps, steps, np.nan)
                allowed = np.vstack([allowed[:2], job.source(steps)])
            best = job.optima(allowed, listed)
            doubt(job, best, limits)
            return job.finish(pl.Series(best), strict, reasons)

        return Step(run, pl.Float64())

    return named(rowwise(forecast, plan, extras), "prediction")


def expected_at(
    forecast: Columns, loss: Loss, prediction: Parameter, *, strict: bool = True
) -> pl.Expr:
    """The expected utility of a given prediction. A loss is negated.

    Args:
        forecast: An expression from `pu.forecast`, or a column that holds one.
        loss: From `pu.losses`, a `LossFunction` or a `UtilityFunction`.
        prediction: A number, a column name or an expression.
        strict: Raise on a row that is invalid or has no expectation, or else give null for it.

    Returns:
        A Float64 column named `expected_utility`, null where an input is null. It is `-inf` where
        your own function forbids the prediction, by an infinite loss whatever the outcome.

    Raises:
        BindingError: If the input is not a forecast.
        InvalidDataError: If a row has an invalid parameter or prediction.
        NoSolutionError: If a row's expected loss is otherwise infinite, or undefined.

    Examples:
        >>> weather = pu.forecast.normal(mean=0, sd=2)
        >>> pl.select(pu.expected_at(weather, pu.losses.squared(), 1)).item()
        -5.0
    """
    rule = as_loss(loss)
    extras = [*rule.extras, ("The prediction", as_expression(prediction, "prediction"))]
    reasons = {faults.NOT_A_NUMBER: "the prediction is not a finite number"}

    def plan(dtype: pl.Struct) -> Step:
        column = Forecast(dtype, as_written=can_jump(rule))

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, rule)
            return job.finish(pl.Series(job.utilities(job.others)), strict, reasons)

        return Step(run, pl.Float64())

    return rowwise(forecast, plan, extras).alias("expected_utility")


def to_probabilities(
    forecast: Columns, breaks: Iterable[Parameter], outcomes: Iterable[Any], *, strict: bool = True
) -> pl.Expr:
    """The probability of each interval `(a, b]`, for `decide`.

    Args:
        forecast: An expression from `pu.forecast`, or a column that holds one.
        breaks: Increasing numbers, column names or expressions.
        outcomes: A label for each interval. There is one more than there are breaks, since the
            first and the last interval are open-ended.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A Struct named `probabilities`, with a field for each outcome.

    Raises:
        SpecificationError: If the breaks do not increase, or do not match the outcomes in number.
        BindingError: If the input is not a forecast.
        InvalidDataError: If a row has an invalid parameter, or breaks that decrease.

    Examples:
        >>> rain = pu.forecast.samples(pl.lit([0, 0, 2, 30]))
        >>> pl.select(pu.to_probabilities(rain, [0, 10], ["dry", "wet", "flood"])).item()
        {'dry': 0.5, 'wet': 0.25, 'flood': 0.25}
    """
    names = [text(label) for label in as_labels(outcomes, "outcomes")]
    edges = (
        list(breaks) if isinstance(breaks, Iterable) and not isinstance(breaks, str) else [breaks]
    )
    numbers = [float(edge) for edge in edges if is_number(edge)]
    if len(edges) != len(names) - 1 or not all(np.diff([-math.inf, *numbers]) > 0):
        raise SpecificationError(
            f"{len(names)} outcomes need {len(names) - 1} increasing breaks, not {edges}."
        )
    extras = [(f"Break {i + 1}", as_expression(edge, "A break")) for i, edge in enumerate(edges)]

    def plan(dtype: pl.Struct) -> Step:
        column = Forecast(dtype)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, LIKELIEST)
            ends = job.others
            if column.has_float32_atoms:
                # A Float32 0.1 lies a little above 0.1, and still belongs below that break.
                given = (job.batch.numbers(edge) for edge in series[1:])
                with np.errstate(over="ignore"):
                    ends = job.source(*(np.maximum(x, x.astype(np.float32)) for x in given))
            result = struct_of(names, [pl.Series(masses) for masses in job.masses(ends)])
            return job.finish(result, strict, {faults.NOT_A_NUMBER: "the breaks must not decrease"})

        return Step(run, pl.Struct(dict.fromkeys(names, pl.Float64)))

    return named_by_label(rowwise(forecast, plan, extras).alias("probabilities"))
