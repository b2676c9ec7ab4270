"""What an action would have earned, from rows in which chance picked the action.

Where the action changes the outcome, only the logged action's utility was seen. Dividing it by the
probability of that action makes up for the rows that got another (Horvitz and Thompson, 1952).
A model's expected utilities leave only their error to be weighted so, which is the doubly robust
estimate (Dudik, Langford and Li, 2011).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import fields_of, nulled, struct_of
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    as_expression,
    gathered,
    require_numeric,
    single,
)
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation.inputs import (
    DecisionColumn,
    Inputs,
    LabelColumn,
    NumberColumns,
    Read,
    Rows,
)
from polars_utility.evaluation.overlap import Overlap
from polars_utility.evaluation.payouts import NAN_AS_NULL, Payouts, Priced
from polars_utility.evaluation.sums import only
from polars_utility.labels import Labels, bind_names, listed, text
from polars_utility.tables.table import Table, TableLike, as_table


class _ExpectedUtilities(NumberColumns):
    """A column, or a field of one Struct, for each action."""

    def __init__(self, columns: Columns, actions: Labels) -> None:
        super().__init__([("expected", gathered(columns))])
        self.actions = actions

    def _order(self, dtype: Any) -> tuple[bool, list[int]]:
        """Whether the columns are one Struct, and the action that each stands for."""
        nested = len(dtype.fields) == 1 and dtype.fields[0].dtype == pl.Struct
        fields = (dtype.fields[0].dtype if nested else dtype).fields
        order = bind_names([field.name for field in fields], self.actions)
        if order is None:
            raise BindingError(
                f"The expected utilities need a column named after each of the actions "
                f"{listed(self.actions)}, not {listed(field.name for field in fields)}."
                + " For an Array, use .arr.to_struct(actions)."
                * (fields[0].dtype == pl.Array)
            )
        for field in fields:
            require_numeric(field.dtype, f"The expected utility {field.name!r}")
        return nested, order

    def check(self, dtypes: Sequence[Any]) -> None:
        self._order(dtypes[0])

    def unpack(self, series: Sequence[pl.Series]) -> Sequence[pl.Series]:
        (nested, order), columns = self._order(series[0].dtype), fields_of(series[0])
        columns = fields_of(columns[0]) if nested else columns
        return [columns[i] for i in np.argsort(order)]


class LoggedPayouts(Payouts):
    """Each utility is an estimate, which is right on average over the logged action."""

    def __init__(
        self, table: Table, outcome: LabelColumn, logged: str | pl.Expr, propensity: Parameter,
        expected: Columns | None,
    ) -> None:  # fmt: skip
        super().__init__(table, outcome)
        self.varying = list(range(len(table.actions)))
        taken = single(logged, "logged")
        self.labels["logged"] = LabelColumn(taken, table.actions, "logged actions")
        self.overlap = Overlap(table.actions, propensity, expected is not None)
        chance = as_expression(propensity, "propensity")
        self.numbers["propensity"] = NumberColumns([("The propensity", chance)])
        if expected is not None:
            self.numbers["expected"] = _ExpectedUtilities(expected, table.actions)

    def codes_for(self, name: str, policy: DecisionColumn) -> str:
        """What was really done needs no estimate, and so is priced by the log's own codes."""
        return "logged" if policy.expression.meta.eq(self.labels["logged"].expression) else name

    def price(self, rows: Rows, decisions: Sequence[Array] = ()) -> Priced:
        logged, count = rows.codes["logged"], len(self.table.actions)
        missing = logged == count if rows.missing is None else rows.missing | (logged == count)
        rows = rows._replace(missing=missing if missing.any() else None)
        outcomes, seen = super().price(rows, decisions)
        known = outcomes < len(self.table.outcomes)
        propensity, model = rows.numbers["propensity"][0], rows.numbers.get("expected")
        _require(propensity, (propensity > 0) & (propensity <= 1), known, _bad_propensity)
        surprise = earned = seen(logged)
        if model is not None:
            _require(model, model < math.inf, known, _bad_expectation)
            guess = _pick(model, logged)
            # An action that the model forbids stays at -inf, whatever it was seen to earn.
            surprise = surprise - np.where(guess == -math.inf, 0, guess)
        correction = surprise / propensity

        def utility(actions: Array) -> Array:
            if actions is logged:  # As `codes_for` arranges.
                return earned
            values = only(correction, logged == actions)
            return values if model is None else values + _pick(model, actions)

        return Priced(outcomes, utility)


def _pick(by_action: Array, actions: Array) -> Array:
    actions, rows = np.minimum(actions, len(by_action) - 1), by_action.shape[1]
    if len(actions) == 1:
        return np.asarray(by_action[actions[0]])
    return np.asarray(by_action.take(actions.astype(np.int64) * rows + np.arange(rows)))


def _require(values: Array, valid: Array, known: Array, error: Any) -> None:
    if not valid.all() and (offenders := values[~valid & known]).size:
        raise error(float(offenders[0]))


def _bad_propensity(value: float) -> InvalidDataError:
    return InvalidDataError(
        f"A propensity is {value}. It is the probability with which the logged action was taken, "
        f"above 0 and at most 1.{' For percentages, divide by 100.' * (1 < value <= 100)}",
        *[NAN_AS_NULL] * math.isnan(value),
    )


def _bad_expectation(value: float) -> InvalidDataError:
    cause = f"An expected utility is {value}; it must be a number."
    return InvalidDataError(cause, *[NAN_AS_NULL] * math.isnan(value))


def payouts_for(
    table: Table, actual: str | pl.Expr, logged: str | pl.Expr | None = None,
    propensity: Parameter | None = None, expected: Columns | None = None,
) -> Payouts:  # fmt: skip
    truth = table.utilities.guarded(single(actual, "actual"))
    outcome = LabelColumn(truth, table.outcomes, "outcomes")
    if logged is None and propensity is None and expected is None:
        return Payouts(table, outcome)
    if logged is None or propensity is None:
        raise SpecificationError(
            "Logged data needs both the action that was taken and the probability of taking it.",
            Advice("logged_and_propensity", "Pass both logged= and propensity=."),
        )
    return LoggedPayouts(table, outcome, logged, propensity, expected)


def refuse_logged(*arguments: object) -> None:
    if any(argument is not None for argument in arguments):
        raise SpecificationError(
            "Logged data needs a table of actions, not a loss. For an outcome that is an amount, "
            "put its column in the table's cells."
        )


def estimated_utilities(
    u: TableLike,
    *,
    actual: str | pl.Expr,
    logged: str | pl.Expr,
    propensity: Parameter,
    expected: Columns | None = None,
) -> pl.Expr:
    """Each row's estimate of each action's utility, as a Struct `estimated_utility`."""
    table = as_table(u)
    payouts = payouts_for(table, actual, logged, propensity, expected)
    inputs, names = Inputs(payouts.labels, payouts.numbers), list(map(text, table.actions))

    @np.errstate(all="ignore")
    def run(read: Read, height: int) -> pl.Series:
        priced = payouts.price(read(0, height))
        columns = [pl.Series(values) for values in payouts.by_action(priced).values()]
        lacking = priced.outcomes == len(table.outcomes)
        return nulled(struct_of(names, columns), pl.Series(lacking) if lacking.any() else None)

    return inputs.each_row(run, pl.Struct(dict.fromkeys(names, pl.Float64))).alias(
        "estimated_utility"
    )
