"""Expected utilities joined to limits: binding them to a schema, and reading their rows."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, fields_of, table_of, value_at
from polars_utility._engine.decimals import as_decimals
from polars_utility._engine.expressions import Columns, gathered, require_aligned, require_numeric
from polars_utility._engine.groups import Groups
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.labelling import Labeller
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.grouping import numbered, stable_order
from polars_utility.decisions.allocation.limit import Limit, check_bounds
from polars_utility.errors import (
    Advice,
    BindingError,
    InvalidDataError,
    NoSolutionError,
    UtilityError,
)
from polars_utility.labels import Labels, Lookup, index_of, listed
from polars_utility.probabilities.binding import (
    Binding,
    bind_without_table,
    refuse_any_column,
    stated,
)
from polars_utility.probabilities.complaints import refusal
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.headers import units_in

_REASONS = {
    faults.NOT_A_NUMBER: "an expected utility is NaN or +inf",
    faults.NOTHING_ALLOWED: "every action is forbidden",
    faults.BAD_PARAMETER: "a price or usage is infinite or NaN",
    faults.WRONG_LENGTH: "the list has the wrong length",
}


class Problem:
    """Rows come as a Struct of the gathered utilities and the columns of `_inputs`."""

    def __init__(self, dtypes: Mapping[str, Any], limits: dict[str, Limit], given: Labels | None):
        layout = Layout(dtypes["utilities"])
        if layout.shape == "single":
            raise BindingError(
                f"{layout.name!r} is one column, but allocating needs an expected utility for each "
                "action.",
                Advice("expected_first", "From probabilities, call .utility.expected(u) first."),
            )
        self.names, self.limits = list(limits), list(limits.values())
        self.binding = _bind(layout, self.limits, given)
        self.actions = self.binding.outcomes
        self.labeller = Labeller(self.actions)
        # For each limit, the positions of its actions.
        self.limited = [
            [index_of(action, self.actions, "actions") for action in limit.actions]
            for limit in self.limits
        ]
        for limit, positions in zip(self.limits, self.limited, strict=True):
            if len(set(positions)) < len(positions):
                raise BindingError(f"{listed(limit.actions)} name an action twice.")
        self.key_dtypes = [dtypes.get(_keys_of(name)) for name in self.names]


def _bind(layout: Layout, limits: list[Limit], given: Labels | None) -> Binding:
    """A prefix such as `score_` stays on the actions' names if the limits use it too."""
    try:
        binding = bind_without_table(layout, given)
    except BindingError:
        cause = (
            f"The actions are not known, since {layout}."
            if given is None
            else f"The actions {listed(given)} do not match the utilities, since {layout}."
        )
        hint = "Pass actions=[...] with one action for each column or slot, in their order."
        raise BindingError(cause, Advice("name_actions", hint)) from None
    if given is None and layout.names:
        shortened, whole = Lookup(binding.outcomes), Lookup(layout.names)
        named = [action for limit in limits for action in limit.actions]
        if all(shortened.find(a) is None and whole.find(a) is not None for a in named):
            return bind_without_table(layout, tuple(layout.names))
    return binding


def _refuse_costs(layout: Layout, receiver: pl.Series) -> None:
    """Negating a column keeps its name, so only the values show that it still holds costs."""
    if units_in(layout.name) == {"utility"} or not layout.names:
        return
    if all(units_in(name) == {"cost"} for name in layout.names):
        columns = fields_of(fields_of(receiver)[0] if layout.shape == "struct" else receiver)
        values = pl.concat([column.cast(pl.Float64) for column in columns])
        if (values > 0).any() and not (values < 0).any():
            raise InvalidDataError(
                f"Larger is better here, but {layout}, which says costs, and none is negative. "
                "Negate them, as in -pl.col(...); or if they are utilities, rename them."
            )


def _refuse_strays(problem: Problem, utilities: pl.Expr, others: Iterable[pl.Expr]) -> None:
    """A pattern may also pick up a column of prices or keys, which would be a free action."""
    layout, columns = problem.binding.layout, problem.binding.columns
    if layout.shape != "columns" or layout.names is None:
        return
    selected = set(layout.names) - set(utilities.meta.root_names())
    limited = {layout.names[columns[a] or 0] for some in problem.limited for a in some}
    for read in (set(other.meta.root_names()) for other in others):
        # What reads a limited action's column too, as its lift over another does, is on purpose.
        if (strays := read & selected) and not read & limited:
            raise BindingError(
                f"{min(strays)!r} is read as a price, bound, key or weight, and also as the "
                f"utility of an action, since {layout}. Give the utilities as a list of names."
            )


def _usage_of(name: str, action: object) -> str:
    return f"What {action!r} uses of {name!r}"


def _bound_of(name: str, side: str) -> str:
    return f"The {side} bound of {name!r}"


def _keys_of(name: str) -> str:
    return f"The keys of {name!r}"


def _inputs(limits: dict[str, Limit]) -> dict[str, pl.Expr]:
    """The numbers that limits take from the frame, by their descriptions."""
    inputs = {}
    for name, limit in limits.items():
        usage = zip(limit.actions, limit.amounts, strict=True)
        numbers: dict[str, Any] = {_usage_of(name, action): amount for action, amount in usage}
        numbers[_bound_of(name, "lower")] = limit.at_least
        numbers[_bound_of(name, "upper")] = limit.at_most
        for what, value in numbers.items():
            if isinstance(value, pl.Expr):
                # An aggregation is taken within the limit's group, as `.over` would take it.
                grouped = limit.over and not value.meta.is_column()
                inputs[what] = value.over(limit.over) if grouped else value
    return inputs


def on_groups(
    utilities: Columns,
    limits: dict[str, Limit],
    actions: Iterable[Any] | None,
    plan: Callable[[Problem, pl.Expr], pl.Expr],
    carried: Mapping[str, pl.Expr] | None = None,
) -> pl.Expr:
    """`plan` gets a List with all the rows of each group, so that one call serves many groups.

    `carried` are further columns for the plan's own use.
    """
    given, numbers = stated(actions), _inputs(limits)
    keys = {_keys_of(name): pl.struct(limit.over) for name, limit in limits.items() if limit.over}
    # Inside a Struct, an expression for several columns cannot multiply the whole query.
    wrapped = {what: pl.struct(number) for what, number in numbers.items()}
    inputs = {"utilities": gathered(utilities), **wrapped, **keys, **(carried or {})}
    per_row = any(isinstance(a, pl.Expr) for limit in limits.values() for a in limit.amounts)
    others = [inputs[what] for what in (*numbers, *keys, "weights") if what in inputs]

    def resolve(resolved: list[tuple[pl.Expr, Any]]) -> pl.Expr:
        parts = {what: part for what, (part, _) in zip(inputs, resolved, strict=True)}
        dtypes = {what: dtype for what, (_, dtype) in zip(inputs, resolved, strict=True)}
        for what in numbers:
            if len(dtypes[what].fields) != 1:
                raise BindingError(f"{what} must be a single column.")
            require_numeric(dtypes[what].fields[0].dtype, what)
            parts[what] = parts[what].struct[0]
        if per_row or keys or carried:
            require_aligned(parts["utilities"])
        with contextlib.suppress(pl.exceptions.PolarsError):  # Polars cannot judge some inputs.
            if parts["utilities"].meta.is_scalar():
                # Constants stand for every row, and a column beside them makes Polars repeat them.
                parts["row"] = pl.int_range(pl.len())
        rows = pl.struct(part.alias(what) for what, part in parts.items())
        problem = Problem(dtypes, limits, given)
        # A lone action that no limit names is the way out that every row needs, so it is no stray.
        if given is None and len(problem.actions) - len(set().union(*problem.limited)) > 1:
            refuse_any_column(inputs["utilities"], problem.binding.layout, "actions")
        _refuse_strays(problem, inputs["utilities"], others)
        return plan(problem, rows.implode())

    return pl.pipe_with_dtype(list(inputs.values()), resolve)


class Grouping(NamedTuple):
    """The groups in which one limit holds, numbered in the order in which they first appear."""

    of_cell: Array
    # For each group: its first row, and which of the problems it lies in.
    firsts: Array
    problems: Array


class Rows:
    """The rows of one or more separate problems, which are the groups of `over` or `group_by`.

    A cell is a set of rows that share their group under every limit. With `by_cell`, the rows are
    sorted so that each cell lies between two `offsets`; `order` then says where each came from.
    """

    def __init__(self, problem: Problem, lists: pl.Series, by_cell: bool) -> None:
        self.problem, self.groups = problem, Groups(lists)
        self.columns = self.groups.rows.struct.unnest()
        self.offsets = self.groups.offsets
        self.order: Array | None = None
        self._cells: Array | None = None
        everyone = np.arange(len(self.groups))
        self.groupings = [Grouping(everyone, self.offsets[:-1], everyone)] * len(problem.limits)
        if any(limit.over for limit in problem.limits):
            self._find_cells()
        self.lower = [self._bounds(i, "lower") for i in range(len(problem.limits))]
        self.upper = [self._bounds(i, "upper") for i in range(len(problem.limits))]
        self.keys = [self._keys(i) for i in range(len(problem.limits))]
        if by_cell and self._cells is not None:
            self.order, sizes = stable_order(self._cells, len(self.groupings[0].of_cell))
            self.offsets = np.concatenate([[0], np.cumsum(sizes)])
            self.columns, self._cells = self.columns[self.order], None
        self._read()

    @property
    def cells(self) -> Array:
        """The cell of each row."""
        if self._cells is None:
            sizes = np.diff(self.offsets)
            self._cells = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
        return self._cells

    def _find_cells(self) -> None:
        keys = [
            fields_of(self.columns[_keys_of(name)]) if limit.over else []
            for name, limit in zip(self.problem.names, self.problem.limits, strict=True)
        ]
        distinct = {
            str(key): column
            for limit, columns in zip(self.problem.limits, keys, strict=True)
            for key, column in zip(_identities(limit, columns), columns, strict=True)
        }
        several = [pl.Series(self.cells)] if len(self.groups) > 1 else []
        self._cells, firsts = numbered([*several, *distinct.values()])
        problems = np.searchsorted(self.offsets, firsts, "right") - 1
        self.groupings = []
        for columns in keys:
            of_cell, cells = numbered([pl.Series(problems), *(c.gather(firsts) for c in columns)])
            self.groupings.append(Grouping(of_cell, firsts[cells], problems[cells]))

    def _keys(self, limit: int) -> pl.Series | None:
        keys = self.columns.get_column(_keys_of(self.problem.names[limit]), default=None)
        return None if keys is None else keys.gather(self.groupings[limit].firsts)

    def _bounds(self, index: int, side: str) -> Array:
        """One bound of a limit, for each of its groups."""
        limit, grouping = self.problem.limits[index], self.groupings[index]
        bound, sign = (limit.at_most, 1) if side == "upper" else (limit.at_least, -1)
        if isinstance(bound, pl.Expr):
            bounds = self._constant(_bound_of(self.problem.names[index], side), grouping, sign)
            computed = not (bound.meta.is_column() or bound.meta.is_literal())
            check_bounds(limit, bounds[np.isfinite(bounds)], computed=computed)
        else:
            bounds = np.full(len(grouping.firsts), sign * math.inf if bound is None else bound)
        if not limit.counts_rows:
            return bounds
        # 0.29 * 100 falls just short of 29, and by more if the share was stored as a Float32.
        return np.asarray(
            sign * np.floor(sign * bounds + np.minimum(np.abs(bounds) * 2.0**-23, 1e-3))
        )

    def _constant(self, what: str, grouping: Grouping, sign: int) -> Array:
        column, filled = self.columns[what], grouping.firsts < self.columns.height
        values = column.cast(pl.Float64).to_numpy()
        if np.isnan(values).any():
            raise InvalidDataError(f"{what} is null or NaN in some rows; fill it in.")
        bounds = np.full(len(filled), sign * math.inf)
        bounds[filled] = values[grouping.firsts[filled]]
        wanted = bounds[grouping.of_cell][self.cells] if len(bounds) > 1 else bounds
        for row in np.flatnonzero(values != wanted)[:1]:
            first = wanted[row if len(wanted) > 1 else 0]
            raise InvalidDataError(
                f"{what} is both {first:.15g} and {values[row]:.15g} in one group, and must be "
                "constant there.",
                Advice(
                    "limit_per_group",
                    "If it holds per day or per team, add .over(...) with that key, or give the "
                    "pu.Limit over=.",
                ),
            )
        bounds[filled] = _as_written(column.gather(grouping.firsts[filled])).to_numpy()
        return bounds

    def _read(self) -> None:
        receiver = self.columns["utilities"]
        _refuse_costs(self.problem.binding.layout, receiver)
        self.batch = batch = Batch([receiver])
        self.utilities = table_of(self.problem.binding.read(batch, receiver))
        # For each limit, a source for what each action uses.
        self.usage: list[Array] = []
        for name, limit, positions in zip(
            self.problem.names, self.problem.limits, self.problem.limited, strict=True
        ):
            sources = [batch.view(np.zeros(1))] * len(self.problem.actions)
            for position, action, amount in zip(
                positions, limit.actions, limit.amounts, strict=True
            ):
                sources[position] = (
                    batch.view(np.array([amount]))
                    if isinstance(amount, float)
                    else batch.column(_as_written(self.columns[_usage_of(name, action)]))
                )
            self.usage.append(table_of(sources))
        self.pass_over_missing()

    def pass_over_missing(self) -> None:
        """Kernels pass over rows that have a fault, and the null then excuses it."""
        if self.batch.missing is not None:
            self.batch.faults[self.batch.missing.to_numpy()] = faults.NOT_A_NUMBER

    def unusable(self, strict: bool) -> pl.Series | None:
        """The null and invalid rows, once a kernel has looked at them all."""

        def complain(row: int, fault: int) -> UtilityError:
            shown = [self.problem.binding.layout.show(self.columns["utilities"], row)]
            for name, limit in zip(self.problem.names, self.problem.limits, strict=True):
                for what in (_usage_of(name, action) for action in limit.actions):
                    if what in self.columns and fault == faults.BAD_PARAMETER:
                        shown.append(f"w{what[1:]} is {value_at(self.columns[what], row)}")
            return refusal(_REASONS[fault], "; ".join(shown))

        return self.batch.unusable(strict, complain)

    def conflict(self, groups: Mapping[int, int], proven: bool = True) -> NoSolutionError:
        """The error for limits that cannot hold together, given with one group of each."""
        limit, group = next(iter(groups.items()))
        size = np.diff(self.groups.offsets)[self.groupings[limit].problems[group]]
        named = " and ".join(self._describe(*pair) for pair in groups.items())
        if not proven:
            return NoSolutionError(
                f"No decisions were found for {size:,} rows that meet {named}, though some would "
                "if rows could be split. Leave more room between the bounds."
            )
        what = (
            f"limit {named} cannot be met"
            if len(groups) == 1
            else (f"limits {named} cannot be met together")
        )
        return NoSolutionError(
            f"The {what} by any allowed decisions for {size:,} rows. Ease a bound, or add an "
            "action that no limit holds back."
        )

    def _describe(self, limit: int, group: int) -> str:
        sides = ("at least", self.lower[limit][group], -1), ("at most", self.upper[limit][group], 1)
        bounds = " and ".join(
            f"{side} {b + 0:.15g}" for side, b, sign in sides if b != sign * math.inf
        )
        keys = self.keys[limit]
        pairs = {} if keys is None else keys[int(group)]
        place = ", ".join(f"{key} = {value!r}" for key, value in pairs.items())
        return f"{self.problem.names[limit]!r} ({bounds}{' where ' if place else ''}{place})"


def _identities(limit: Limit, columns: list[pl.Series]) -> list[object]:
    """Equal for the keys of two limits only if they are the same column of the frame."""
    plain = all(key.meta.is_column() for key in limit.over)
    return [column.name if plain else (id(limit), column.name) for column in columns]


def _as_written(column: pl.Series) -> pl.Series:
    return as_decimals(column, column.dtype)


def numbers_at(sources: Array, rows: Array) -> Array:
    """Sources x rows: the numbers of some rows."""
    numbers = np.empty((len(sources), len(rows)))
    _read_rows(sources, rows.astype(np.int64), numbers)
    return numbers


@kernel
def _read_rows(sources: Array, rows: Array, numbers: Array) -> None:
    for index in range(len(sources)):
        for i in range(len(rows)):
            numbers[index, i] = number(sources, index, rows[i])
