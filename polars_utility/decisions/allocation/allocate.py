"""Decisions under shared limits, and what more of each limit is worth."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import struct_of
from polars_utility._engine.expressions import Columns, Parameter, Step, per_batch
from polars_utility._engine.groups import as_lists
from polars_utility.decisions.allocation.limit import Limit, all_limits
from polars_utility.decisions.allocation.problem import Problem, on_groups
from polars_utility.decisions.allocation.solver import solve
from polars_utility.errors import BindingError

_VALUE = "marginal_value"


def allocate(
    utilities: Columns,
    *,
    capacity: Mapping[Any, Parameter] | None = None,
    budget: Parameter | None = None,
    prices: Mapping[Any, Parameter] | None = None,
    limits: Limit | Iterable[Limit] | None = None,
    actions: Iterable[Any] | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The decisions with the best total under limits that the rows share.

    Every limit holds in the result. If all limits count rows, it is the exact optimum. Otherwise
    the total is within one row's gain, for each limit that binds, of the linear-programming bound.
    Add `.over(...)` to solve each group by itself.

    Args:
        utilities: Expected utilities: a column or Struct field for each action, as from `expected`.
            -inf forbids an action.
        capacity: The most rows that each named action may have. It is short for
            `pu.Limit(action, at_most=slots)`.
        budget: The most to spend. It is short for `pu.Limit(prices, at_most=budget)`.
        prices: What each named action takes from the budget in a row. Others are free, and a
            negative price adds to the budget.
        limits: Any further limits, each a `pu.Limit`.
        actions: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A column `decision`. A row with a null utility or price is null and uses nothing.

    Raises:
        NoSolutionError: The limits cannot be met together. The message names those in conflict.
        BindingError: A limit names an action that is not among the utilities.
        InvalidDataError: A row holds NaN or allows no action, or a bound varies within a group.
        SpecificationError: No limit is given, or one makes no sense.

    Examples:
        >>> worth = pl.DataFrame({"skip": 0, "review": [5, 9, 5, 2], "hours": [1, 3, 1, 1]})
        >>> two = pu.allocate(["skip", "review"], capacity={"review": 2})
        >>> worth.select(two).to_series().to_list()
        ['review', 'review', 'skip', 'skip']
        >>> time = pu.Limit({"review": "hours"}, at_most=3)
        >>> both = pu.allocate(["skip", "review"], capacity={"review": 2}, limits=[time])
        >>> worth.select(both).to_series().to_list()
        ['review', 'skip', 'review', 'skip']
    """

    def plan(problem: Problem, lists: pl.Expr) -> pl.Expr:
        def run(series: Sequence[pl.Series]) -> pl.Series:
            rows, codes, _ = solve(problem, series[0], strict, only_prices=False)
            assert codes is not None
            return rows.groups.lists(codes)

        step = Step(run, pl.List(problem.labeller.code_dtype))
        return problem.labeller.expression(per_batch([lists], step).explode(empty_as_null=False))

    named = all_limits(limits, capacity, budget, prices)
    return on_groups(utilities, named, actions, plan).alias("decision")


def marginal_value(
    utilities: Columns,
    *,
    capacity: Mapping[Any, Parameter] | None = None,
    budget: Parameter | None = None,
    prices: Mapping[Any, Parameter] | None = None,
    limits: Limit | Iterable[Limit] | None = None,
    actions: Iterable[Any] | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The price of each limit: what raising its bound by one unit would add to the total.

    It is 0 for a limit that does not bind, and negative for a lower bound that does. Charged in
    the table for what each action uses, the prices give the policy of `allocate` row by row.

    The prices hold together, as if all bounds rose at once. So where two limits stop the very same
    row, one of them carries its price, though raising that one alone would add nothing. If the
    lower bounds can rise no further, they have the prices of their last units.

    Args:
        utilities: Expected utilities, as for `allocate`.
        capacity: The most rows that each named action may have.
        budget: The most to spend.
        prices: What each named action takes from the budget in a row.
        limits: Any further limits, each a `pu.Limit`.
        actions: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else leave it out.

    Returns:
        An aggregation `marginal_value`: a Struct with a field for each limit. A capacity is named
        after its action, the budget is `budget`, and a name that repeats gets `_2`, `_3` and so on.
        The field of a limit with `over` is a List with the keys and the `marginal_value` of each
        group.

    Raises:
        NoSolutionError: The limits cannot be met together.
        BindingError: A limit names an action that is not among the utilities.
        InvalidDataError: A row holds NaN or allows no action, or a bound varies within a group.
        SpecificationError: No limit is given, or one makes no sense.

    Examples:
        >>> worth = pl.DataFrame({"skip": 0, "review": [5, 9, 4, -1], "day": [1, 1, 2, 2]})
        >>> worth.select(pu.marginal_value(["skip", "review"], capacity={"review": 2})).item()
        {'review': 4.0}
        >>> daily = pu.Limit("review", at_most=1, over="day")
        >>> worth.select(pu.marginal_value(["skip", "review"], limits=[daily])).item()
        {'review': [{'day': 1, 'marginal_value': 5.0}, {'day': 2, 'marginal_value': 0.0}]}
    """

    def plan(problem: Problem, lists: pl.Expr) -> pl.Expr:
        def run(series: Sequence[pl.Series]) -> pl.Series:
            rows, _, found = solve(problem, series[0], strict, only_prices=True)
            fields = []
            for values, keys, grouping in zip(found, rows.keys, rows.groupings, strict=True):
                if keys is None:
                    fields.append(
                        pl.Series(np.bincount(grouping.problems, values, len(rows.groups)))
                    )
                else:
                    priced = keys.struct.unnest().with_columns(pl.Series(_VALUE, values))
                    offsets = np.searchsorted(grouping.problems, np.arange(len(rows.groups) + 1))
                    fields.append(as_lists(priced.to_struct(), offsets))
            return struct_of(problem.names, fields).cast(dtype)

        dtype = pl.Struct(
            dict(zip(problem.names, map(_price_type, problem.key_dtypes), strict=True))
        )
        return per_batch([lists], Step(run, dtype))

    named = all_limits(limits, capacity, budget, prices)
    return on_groups(utilities, named, actions, plan).alias(_VALUE)


def _price_type(keys: pl.Struct | None) -> pl.DataType:
    if keys is None:
        return pl.Float64()
    if _VALUE in keys.to_schema():
        raise BindingError(f"A key of a limit is named {_VALUE!r}, like the result. Rename it.")
    return pl.List(pl.Struct({**keys.to_schema(), _VALUE: pl.Float64}))
