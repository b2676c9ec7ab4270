"""The numbers behind a decision."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, output, struct_of
from polars_utility._engine.expressions import Columns, Parameter, Step, per_batch
from polars_utility.decisions.bound import BoundPlan, on_plan, plan_of
from polars_utility.decisions.continuous.allowed import Bounds
from polars_utility.decisions.continuous.explain import explain_prediction
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, listed, text
from polars_utility.losses.loss import Loss
from polars_utility.policy.plan import Plan, Probabilities
from polars_utility.probabilities.binding import Outcomes
from polars_utility.tables.table import TableLike

_FIELDS = ["decision", "expected_utility", "runner_up", "margin", "information_value"]


def expected(
    probabilities: Probabilities, u: TableLike, *, outcomes: Outcomes = None, strict: bool = True
) -> pl.Expr:
    """Each action's expected utility. Costs are negated, and actions that tie get equal values.

    Args:
        probabilities: As in `decide`.
        u: A `Utility`, a `Cost` or a nested dict of utilities.
        outcomes: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        The Struct `expected_utility`, with a field for each action; `-inf` where it is forbidden.

    Raises:
        BindingError: The columns do not match the outcomes.
        InvalidDataError: A row's probabilities or cells are invalid, or forbid every action.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> pl.DataFrame({"p_bad": [0.2]}).select(pu.expected("p_bad", costs)).item()
        {'pass': -1.8, 'flag': -0.8}
    """
    return expectation_of(plan_of(probabilities, u, outcomes, strict))


def expectation_of(plan: Plan) -> pl.Expr:
    if plan.table is None:
        raise SpecificationError("Expected utilities need a table.")
    names = [text(action) for action in plan.table.actions]

    def run(bound: BoundPlan, series: Sequence[pl.Series]) -> pl.Series:
        reading, chooser, width = bound.read(series), bound.chooser, len(bound.outcomes)
        batch = reading.batch
        values = list(output(len(names), batch.height))
        settings = [*map(batch.target, values)], batch.faults
        cost = width + len(names) * (2 + width / 10)
        reading.rows.run(batch, lambda sources: chooser.expecting(sources, *settings), cost)
        return nulled(struct_of(names, [*map(pl.Series, values)]), reading.unusable())

    def build(bound: BoundPlan, inputs: list[pl.Expr]) -> pl.Expr:
        dtype = pl.Struct(dict.fromkeys(names, pl.Float64))
        return per_batch(inputs, Step(functools.partial(run, bound), dtype))

    return on_plan(plan, build).alias("expected_utility")


def explain(
    probabilities: Probabilities,
    u: TableLike | Loss | None = None,
    *,
    outcomes: Outcomes = None,
    abstain_below: float | None = None,
    abstain_as: Label | None = "abstain",
    default: Label | None = None,
    bounds: Bounds | None = None,
    step: Parameter | None = None,
    choices: Iterable[float] | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The decision, or the prediction, and its grounds.

    Args:
        probabilities: As in `decide`; or a forecast, with a loss.
        u: A table as in `decide`, or a loss as in `predict`.
        outcomes: What each column or slot stands for, where the names do not say.
        abstain_below: Abstain where the largest probability is below this.
        abstain_as: The label of an abstention.
        default: The decision for rows that are null, or invalid with `strict=False`.
        bounds: With a loss, as in `predict`.
        step: With a loss, as in `predict`.
        choices: With a loss, as in `predict`.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        The Struct `explanation`: `decision`, its `expected_utility`, the `runner_up`, the `margin`
        over it, and the `information_value`, which is what knowing the outcome would add. Where no
        other action is allowed, the margin is infinite and the runner-up null. For an abstention,
        `runner_up` is the best action, and `expected_utility` and `margin` are null. With
        probabilities for each action, `information_value` cannot be known, and is null. With a
        loss, the fields are `prediction`, `expected_utility` and `information_value`.

    Raises:
        SpecificationError: The table or an option makes no sense.
        BindingError: The columns do not match the outcomes.
        InvalidDataError: A row's probabilities or cells are invalid, or forbid every action.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> pl.DataFrame({"p_bad": [0.25]}).select(pu.explain("p_bad", costs)).item()
        {'decision': 'flag', 'expected_utility': -0.75, 'runner_up': 'pass', 'margin': 1.5,
         'information_value': 0.75}
    """
    for_table = {"outcomes": outcomes, "abstain_below": abstain_below, "default": default}
    for_loss: dict[str, Any] = {"bounds": bounds, "step": step, "choices": choices}
    unused, kind = (for_table, "a table") if isinstance(u, Loss) else (for_loss, "a loss")
    if given := [name for name, value in unused.items() if value is not None]:
        raise SpecificationError(f"The options {listed(given)} apply only with {kind}.")
    if isinstance(u, Loss):
        return explain_prediction(cast(Columns, probabilities), u, strict=strict, **for_loss)
    plan = plan_of(probabilities, u, outcomes, strict, abstain_below, abstain_as, default)
    return explanation_of(plan)


def explanation_of(plan: Plan) -> pl.Expr:
    def build(bound: BoundPlan, inputs: list[pl.Expr]) -> pl.Expr:
        labels, number = bound.labels.dtype, pl.Float64()
        dtype = pl.Struct(dict(zip(_FIELDS, [labels, number, labels, number, number], strict=True)))
        return per_batch(inputs, Step(functools.partial(_explain, bound), dtype))

    return on_plan(plan, build).alias("explanation")


def _explain(bound: BoundPlan, series: Sequence[pl.Series]) -> pl.Series:
    reading, chooser, labels, plan = bound.read(series), bound.chooser, bound.labels, bound.plan
    batch = reading.batch
    codes, numbers = (
        list(np.empty((2, batch.height), labels.code_type)),
        list(output(3, batch.height)),
    )
    settings = (
        [*map(batch.target, codes)],
        [*map(batch.target, numbers)],
        batch.faults,
        bound.levels,
    )
    cost = chooser.row_cost + 6 + 2 * chooser.payoffs.outcomes
    reading.rows.run(batch, lambda sources: chooser.explaining(sources, *settings), cost)
    value, margin, information = map(pl.Series, numbers)
    if plan.abstain_below is not None:
        value, margin = value.fill_nan(None), margin.fill_nan(None)
    if len(plan.chains) > 1:
        information = information.clear(batch.height)
    unusable = reading.unusable()
    decision = labels.series(labels.filled(pl.Series(codes[0]), unusable))
    runner_up = labels.runners_up.series(nulled(pl.Series(codes[1]), unusable))
    value, margin, information = (nulled(s, unusable) for s in (value, margin, information))
    result = struct_of(_FIELDS, [decision, value, runner_up, margin, information])
    return nulled(result, unusable if plan.default is None else None)
