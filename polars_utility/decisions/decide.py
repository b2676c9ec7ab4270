"""The best action for each row."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Step, named, once, only_field, per_batch
from polars_utility._engine.jit import as_available, as_compiled
from polars_utility._engine.lanes import Array
from polars_utility.decisions.bound import BoundPlan, Reading, on_plan, plan_of
from polars_utility.decisions.cuts import by_cuts, cuts_of
from polars_utility.decisions.folded import codes_by_folding, folded
from polars_utility.labels import Label
from polars_utility.policy.plan import Plan, Probabilities
from polars_utility.probabilities import complaints, labelled
from polars_utility.probabilities.binding import Outcomes
from polars_utility.tables.table import TableLike

_FEW_ROWS = 64


def decide(
    probabilities: Probabilities,
    u: TableLike | None = None,
    *,
    outcomes: Outcomes = None,
    abstain_below: float | None = None,
    abstain_as: Label | None = "abstain",
    default: Label | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The action with the largest expected utility. A tie goes to the action declared first.

    Args:
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
            Where the action changes the outcome, a mapping from each action to its own.
        u: A `Utility`, a `Cost` or a nested dict of utilities. With none, the likeliest outcome.
        outcomes: What each column or slot stands for, where the names do not say.
        abstain_below: Abstain where the largest probability is below this.
        abstain_as: The label of an abstention. -1 or None keeps integer labels integers.
        default: The label for rows that are null, or invalid with `strict=False`.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        The column `decision`: an Enum for text labels, else the labels' own type.

    Raises:
        SpecificationError: The table or an option makes no sense.
        BindingError: The columns do not match the outcomes, or could do so in two ways.
        InvalidDataError: A row's probabilities or cells are invalid, or forbid every action.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> scores = pl.DataFrame({"p_bad": [0.05, 0.2, None]})
        >>> scores.select(pu.decide("p_bad", costs)).to_series().to_list()
        ['pass', 'flag', None]

        An offer that makes buying likelier:

        >>> profit = {"buys": {"wait": 50, "offer": 45}, "leaves": {"wait": 0, "offer": -1}}
        >>> people = pl.DataFrame({"alone": [0.1, 0.8], "offered": [0.3, 0.82]})
        >>> choice = pu.decide({"wait": "alone", "offer": "offered"}, profit, outcomes="buys")
        >>> people.select(choice).to_series().to_list()
        ['offer', 'wait']
    """
    plan = plan_of(probabilities, u, outcomes, strict, abstain_below, abstain_as, default)
    return decision_of(plan)


def decision_of(plan: Plan) -> pl.Expr:
    return named(on_plan(plan, _build), "decision")


def _build(bound: BoundPlan, inputs: list[pl.Expr]) -> pl.Expr:
    labels, cuts = bound.labels, cuts_of(bound)
    if cuts is None:
        codes = functools.partial(_codes, bound)
        if weighted := folded(bound):
            codes = functools.partial(codes_by_folding, bound, weighted, codes)
        return labels.expression(per_batch(inputs, Step(codes, labels.code_dtype)))

    def run(series: Sequence[pl.Series]) -> pl.Series:
        # Polars sends the rows that the cuts have decided as nulls, if it sends them at all.
        values, present = series[0].drop_nulls(), series[0].is_not_null()
        receiver = values.to_frame().to_struct()
        codes = _codes(bound, [receiver], few=len(values) <= _FEW_ROWS)
        return labels.series(codes.clear(len(present)).scatter(present.arg_true(), codes))

    def by_rule(value: pl.Expr) -> pl.Expr:
        return per_batch([value], Step(run, labels.dtype))

    return once(only_field(inputs[0]), lambda value: by_cuts(bound, cuts, value, by_rule))


def _codes(bound: BoundPlan, series: Sequence[pl.Series], few: bool = False) -> pl.Series:
    """`few` rows are not worth loading Numba for."""
    reading = bound.read(series, as_available if few else as_compiled)
    return bound.labels.filled(pl.Series(_run(bound, reading, few)), reading.unusable())


def _run(bound: BoundPlan, reading: Reading, few: bool = False) -> Array:
    batch, chooser = reading.batch, bound.chooser
    codes = np.empty(batch.height, bound.labels.code_type)
    settings = [batch.target(codes)], batch.faults, bound.levels
    if few:
        reading.rows.run(batch, lambda sources: chooser.ruling(sources, *settings, as_available))
    else:
        reading.rows.run(
            batch, lambda sources: chooser.deciding(sources, *settings), chooser.row_cost
        )
    return codes


def diagnose(
    probabilities: Probabilities, u: TableLike | None = None, *, outcomes: Outcomes = None
) -> pl.Expr:
    """Why `decide` would raise on each row. It covers the transforms chained before it, too.

    Args:
        probabilities: As in `decide`.
        u: As in `decide`.
        outcomes: What each column or slot stands for, where the names do not say.

    Returns:
        The Enum column `problem`, which is null where the row is valid or has a null.

    Raises:
        BindingError: The columns do not match the outcomes.

    Examples:
        >>> pl.DataFrame({"a": [0.5, 0.4], "b": [0.5, 0.4]}).select(pu.diagnose(["a", "b"])).rows()
        [(None,), ('the probabilities do not sum to 1',)]
    """
    return diagnosis_of(plan_of(probabilities, u, outcomes))


def diagnosis_of(plan: Plan) -> pl.Expr:
    known = complaints.REASONS
    dtype = pl.Enum(list(dict.fromkeys([*known.values(), *labelled.REASONS.values()])))
    reasons = pl.Series([known.get(fault) for fault in range(max(known) + 1)], dtype=dtype)

    def run(bound: BoundPlan, series: Sequence[pl.Series]) -> pl.Series:
        reading = bound.read(series)
        batch = reading.batch
        _run(bound, reading)
        result = reasons.new_from_index(0, batch.height)
        if batch.fault_count:
            result = reasons.gather(np.where(batch.invalid().to_numpy(), batch.faults, 0))
        for reader, receiver in zip(bound.readers, series, strict=False):
            result = result.fill_null(reader.reasons(receiver).cast(dtype)) if reader else result
        return result

    def build(bound: BoundPlan, inputs: list[pl.Expr]) -> pl.Expr:
        return per_batch(inputs, Step(functools.partial(run, bound), dtype))

    return on_plan(dataclasses.replace(plan, strict=False), build).alias("problem")
