"""How much it matters if a number in the table is wrong."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import fields_of
from polars_utility._engine.expressions import gathered, is_number, require_numeric
from polars_utility._engine.lanes import Array
from polars_utility.decisions.bound import BoundPlan, Reading, plan_of
from polars_utility.decisions.decide import decide
from polars_utility.errors import InvalidDataError, SpecificationError, UtilityError
from polars_utility.evaluation.between import lies_between
from polars_utility.evaluation.frames import (
    Frame,
    Keys,
    as_query,
    checked_weights,
    key_names,
    require_distinct,
)
from polars_utility.evaluation.regrets import Today, decided, losses
from polars_utility.labels import Label, index_of, text
from polars_utility.policy.plan import Probabilities, by_action
from polars_utility.probabilities.binding import Outcomes
from polars_utility.probabilities.chain import trusted
from polars_utility.tables.cells import expression_of
from polars_utility.tables.formulas.formula import Formula
from polars_utility.tables.table import Table, TableLike, as_table

_SLICES, _POINTS_PER_SLICE = 100, 512
_CELLS_AT_ONCE = 8_000_000
# The values of formulas in one batch.
type _Known = dict[Formula, pl.Series]


class Variant(NamedTuple):
    """The table as it would be if a parameter had another value."""

    parameter: str
    value: float
    table: Table


def sensitivity(
    frame: Frame,
    u: TableLike,
    *,
    probabilities: Probabilities,
    vary: Mapping[str | tuple[Label, Label], Any],
    outcomes: Outcomes = None,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    abstain_below: float | None = None,
    strict: bool = True,
) -> pl.DataFrame:
    """What it would cost to keep today's decisions if a number in the table were different.

    Each number is varied on its own. No actual outcomes are needed: the answer is an expectation
    under the probabilities. Rows with a null are left out.

    Args:
        frame: The rows, eager or lazy. They are read once, in batches.
        u: Today's table.
        probabilities: The columns, an expression, or those of each action, as for `decide`.
        vary: From a parameter, a column that formulas read, or a cell `(outcome, action)`, to the
            values to try, in the table's own units. A SciPy distribution stands for 100 equally
            likely values, each the mean of one percentile. The mean of their `regret` is then what
            knowing the number would be worth, for each row.
        outcomes: What each column or slot stands for, where the names do not say.
        weights: A weight for each row.
        by: Columns to group by.
        abstain_below: As in `decide`. A row that abstains does so under every table.
        strict: Raise on an invalid row, or else leave it out.

    Returns:
        The keys, then `parameter`, `value`, `changed` (the share of decisions that would change)
        and `regret` (the mean expected utility that today's decisions would lose).

    Raises:
        SpecificationError: `vary` is empty, or its values are not numbers.
        BindingError: The table has no such parameter, column or cell.
        InvalidDataError: A row is invalid, today or under one of the values.

    Examples:
        >>> costs = pu.Cost(
        ...     {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "miss", "flag": 0}},
        ...     parameters={"miss": 9},
        ... )
        >>> scores = pl.DataFrame({"p_bad": [0.0625, 0.25]})
        >>> pu.sensitivity(scores, costs, probabilities="p_bad", vary={"miss": [2, 12]}).rows()
        [('miss', 2.0, 0.5, 0.125), ('miss', 12.0, 0.0, 0.0)]
    """
    table = as_table(u)
    if not isinstance(vary, Mapping) or not vary:
        raise SpecificationError(
            "vary maps each parameter, or cell (outcome, action), to a list of values or a "
            f"distribution, such as {{'lgd': [0.4, 0.9]}}. Got {vary!r}."
        )
    variants = [v for target, values in vary.items() for v in _variants(table, target, values)]
    options = outcomes, weights, key_names(by), abstain_below, strict
    return regrets(as_query(frame), table, variants, probabilities, *options)


def cell_name(table: Table, outcome: Label, action: Label) -> str:
    k, a = index_of(outcome, table.outcomes, "outcomes"), index_of(action, table.actions, "actions")
    return f"({text(table.outcomes[k])}, {text(table.actions[a])})"


def _variants(table: Table, target: Any, values: Any) -> Iterator[Variant]:
    if not (isinstance(target, str) or (isinstance(target, tuple) and len(target) == 2)):
        raise SpecificationError(f"Vary a name or a cell (outcome, action), not {target!r}.")
    name = target if isinstance(target, str) else cell_name(table, *target)
    for value in _values(name, values):
        with _under(name, value):
            if isinstance(target, str):
                varied = table.at(**{target: value})
            else:
                varied = table.with_cell(target[0], target[1], value)
        yield Variant(name, value, varied)


@contextlib.contextmanager
def _under(parameter: str, value: float) -> Iterator[None]:
    try:
        yield
    except UtilityError as error:
        raise error.without("skip_invalid").within(f"Cannot try {parameter} = {value:g}.") from None


def _values(name: str, values: Any) -> list[float]:
    if quantile := getattr(values, "ppf", None) or getattr(values, "icdf", None):
        if not np.isfinite(values.mean()):
            raise SpecificationError(
                f"The distribution of {name} has no finite mean, so neither has the regret. "
                "Choose one with lighter tails."
            )
        return _slice_means(quantile)
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    numbers = list(values) if many else [values]
    if not numbers or not all(map(is_number, numbers)):
        raise SpecificationError(
            f"Give {name} a list of numbers or a SciPy distribution, not {values!r}."
        )
    return list(map(float, numbers))


def _slice_means(quantile: Any) -> list[float]:
    """The mean of each equally likely slice of a distribution.

    Regret grows about linearly in the tails, so their midpoints would understate it.
    """
    steps = (np.arange(_POINTS_PER_SLICE) + 0.5) / _POINTS_PER_SLICE
    means = quantile((np.arange(_SLICES)[:, None] + steps) / _SLICES).mean(axis=1)
    # The outer two slices may be unbounded, so their points crowd toward the end.
    tail, spacing = steps**4 / _SLICES, steps**3
    means[[0, -1]] = np.average(quantile(np.array([tail, 1 - tail])), axis=1, weights=spacing)
    return list(map(float, means))


def regrets(
    query: pl.LazyFrame,
    table: Table,
    variants: Sequence[Variant],
    probabilities: Probabilities,
    outcomes: Outcomes = None,
    weights: str | pl.Expr | None = None,
    keys: Sequence[str] = (),
    abstain_below: float | None = None,
    strict: bool = True,
) -> pl.DataFrame:
    """The frame of `sensitivity`, for any variants of the table."""
    require_distinct(keys, ["parameter", "value", "changed", "regret"])
    schema = query.collect_schema()
    table.check_columns(schema)
    # Once stored, a transform's result no longer says which outcomes it went by.
    query.select(decide(probabilities, table, outcomes=outcomes)).collect_schema()
    if isinstance(probabilities, Mapping):
        probabilities = {action: trusted(own) for action, own in probabilities.items()}
    inputs = _Inputs(schema.names(), table, trusted(probabilities))
    tables = [inputs.prepared(t) for t in (table, *(v.table for v in variants))]
    row = dict(inputs.scores)
    if weights is not None:
        row[inputs.weight] = checked_weights(weights)
    if keys:
        row[inputs.keys] = pl.struct(keys)
    # Everything that the user's expressions compute is in place before the rows are cut up.
    rows = query.with_columns(**row, **inputs.cells).select(*row, *inputs.read)
    dtypes: list[Any] = rows.select(*inputs.scores).collect_schema().dtypes()
    plan = plan_of(inputs.stored, tables[0], outcomes, strict, abstain_below)
    current = BoundPlan(plan, dtypes)
    others = [
        BoundPlan(dataclasses.replace(plan, table=t, abstain_below=None, strict=True), dtypes)
        for t in tables[1:]
    ]

    lines = _lines(variants)

    def under(
        i: int, batch: pl.DataFrame, known: _Known, compute: Callable[..., Array], *given: Any
    ) -> Array:
        with _under(variants[i].parameter, variants[i].value):
            reading = inputs.reading(others[i], batch, dict(known))
            result = compute(others[i], reading, *given)
            if reading.unusable() is not None:
                raise InvalidDataError(
                    "A per-row cell is then null, in a row where it is not today."
                )
        return result

    def tally(batch: pl.DataFrame) -> pl.DataFrame:
        """For each group of the batch and each variant: three sums of weights."""
        batch = batch.rechunk()
        shared: _Known = {}
        reading = inputs.reading(current, batch, shared)
        codes, left_out = decided(current, reading), reading.unusable()
        if weights is not None and batch[inputs.weight].has_nulls():
            unweighed = batch[inputs.weight].is_null()
            left_out = unweighed if left_out is None else left_out | unweighed
        if left_out is not None:
            batch, codes, shared = batch.filter(~left_out), codes[~left_out.to_numpy()], {}
        totals, today = _grouped(batch, codes, inputs)
        sums = np.zeros((len(variants), 2, totals.height))
        for line in lines if batch.height else []:
            part, known, taken = batch, shared, today
            if len(line) > 1:
                low, high = (under(i, batch, shared, decided) for i in (line[0], line[-1]))
                open_rows = np.flatnonzero((low != codes) | (high != codes))
                part, taken = batch[open_rows], today.of_rows(open_rows)
                same = tables[1 + line[0]].utilities.formulas
                known = {f: values.gather(open_rows) for f, values in shared.items() if f in same}
            for i in line if part.height else []:
                sums[i] = under(i, part, known, losses, taken)
        return totals[np.tile(np.arange(totals.height), len(variants))].with_columns(
            variant=np.repeat(np.arange(len(variants)), totals.height),
            changed=sums[:, 0].reshape(-1),
            regret=sums[:, 1].reshape(-1),
        )

    size = max(1000, _CELLS_AT_ONCE // (len(table.outcomes) + len(table.actions)))
    tallies = list(map(tally, rows.collect_batches(chunk_size=size))) or [
        tally(rows.clear().collect())
    ]
    sums = pl.concat(tallies).group_by("keys", "variant").sum().sort("keys", "variant")
    named = pl.DataFrame([v[:2] for v in variants], ["parameter", "value"], orient="row")
    shares = sums.select((pl.col("changed", "regret") / pl.col("total")).fill_nan(None))
    return pl.DataFrame(
        [*(fields_of(sums["keys"]) if keys else []), *named[sums["variant"]], *shares]
    )


def _lines(variants: Sequence[Variant]) -> list[list[int]]:
    """The variants in lists, each of one alone or of several on a straight line, in order."""
    by_name: dict[str, list[int]] = {}
    for i, variant in enumerate(variants):
        by_name.setdefault(variant.parameter, []).append(i)
    lines = []
    for members in by_name.values():
        ordered = sorted(members, key=lambda i: variants[i].value)
        low, high = variants[ordered[0]].table, variants[ordered[-1]].table
        inner = [i for i in ordered[1:-1] if lies_between(low, variants[i].table, high)]
        line = [ordered[0], *inner, ordered[-1]] if inner else []
        lines += [line] * bool(line) + [[i] for i in sorted(set(members) - set(line))]
    return lines


def _grouped(batch: pl.DataFrame, codes: Array, inputs: _Inputs) -> tuple[pl.DataFrame, Today]:
    """The keys and the total weight of each group, and what each row adds to which."""
    weights = batch[inputs.weight].to_numpy() if inputs.weight in batch else None
    total = pl.len().cast(pl.Float64) if weights is None else pl.sum(inputs.weight)
    if inputs.keys not in batch:
        return batch.select(keys=0, total=total), Today(codes, weights, None, 1)
    key = pl.col(inputs.keys).alias("keys")
    totals = batch.group_by(key).agg(total=total)
    coded = batch.select(key).join(
        totals.with_row_index(), "keys", nulls_equal=True, maintain_order="left"
    )
    return totals, Today(codes, weights, coded["index"].to_numpy(), totals.height)


class _Inputs:
    """What the tables read: the frame's columns, and columns of our own that clash with none."""

    def __init__(self, taken: Sequence[str], table: Table, given: Probabilities) -> None:
        self.own = "sensitivity"
        while any(name.startswith(self.own) for name in taken):
            self.own += "_"
        self.weight, self.keys = f"{self.own} weight", f"{self.own} keys"
        self.cells: dict[str, pl.Expr] = {}
        self.read: dict[str, None] = {}
        each = by_action(given, table) if isinstance(given, Mapping) else [given]
        self.scores = {f"{self.own} scores {a}": gathered(part) for a, part in enumerate(each)}
        self.stored: Probabilities = next(iter(self.scores))
        if isinstance(given, Mapping):
            self.stored = dict(zip(table.actions, self.scores, strict=True))

    def prepared(self, table: Table) -> Table:
        """The table with a column in place of each expression.

        An expression may look at other rows, as in `amount / amount.mean()`, which a batch lacks.
        """
        for (k, a), cell in table.utilities.cells.per_row.items():
            if isinstance(cell, pl.Expr):
                name = f"{self.own} {id(cell)}"
                self.cells[name] = cell
                table = table.with_cell(table.outcomes[k], table.actions[a], pl.col(name))
        self.read |= dict.fromkeys(table.columns)
        return table

    def reading(self, bound: BoundPlan, batch: pl.DataFrame, known: _Known) -> Reading:
        """The batch as a plan reads it. `known` keeps the values of formulas for other plans."""
        assert bound.plan.table
        utilities, series = bound.plan.table.utilities, [batch[name] for name in self.scores]
        for formula, (where, cell) in zip(utilities.formulas, utilities.extras, strict=True):
            if formula is None:
                series.append(batch.select(cell).to_series())
            else:
                if formula not in known:
                    known[formula] = batch.select(expression_of(formula, where)).to_series()
                series.append(known[formula])
            require_numeric(series[-1].dtype, where)
        return bound.read(series)
