"""What a test is worth when its result can be wrong."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, aligned, output, table_of
from polars_utility._engine.expressions import Columns, Step, is_number, named, rowwise
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import (
    SUM_TOLERANCE,
    load,
    load_probabilities,
    record,
    store,
)
from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import WIDTH, Array, doubles, fetch, larger, stash, where
from polars_utility.decisions.sets.table_inputs import complaint_with_cells, guarded
from polars_utility.errors import SpecificationError
from polars_utility.labels import Labels, Lookup, as_labels, listed
from polars_utility.probabilities.binding import Outcomes, bind, stated
from polars_utility.probabilities.chain import checking
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.table import TableLike, as_table
from polars_utility.tables.utilities import Utilities


def value_of_test(
    probabilities: Columns,
    u: TableLike,
    likelihoods: Mapping[Any, Mapping[Any, float]],
    *,
    outcomes: Outcomes = None,
    strict: bool = True,
) -> pl.Expr:
    """What seeing a test's result before deciding would add to the expected utility.

    Order the test where this is above its price. It is 0 where no result would change the
    decision, and at most the `information_value` of `explain`, which is that of a perfect test.

    Args:
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        u: A `Utility`, a `Cost` or a nested dict of utilities. Cells may be per row.
        likelihoods: How often each result comes under each outcome:
            `{outcome: {result: probability}}`.
        outcomes: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A Float64 column `test_value`, in the table's units.

    Raises:
        SpecificationError: The likelihoods do not cover the table's outcomes, or those of one
            outcome do not sum to 1.
        BindingError: The columns do not match the table's outcomes.
        InvalidDataError: A row's probabilities or cells are not valid, or it allows no action.

    Examples:
        >>> costs = pu.Cost({"well": {"wait": 0, "treat": 2}, "ill": {"wait": 10, "treat": 0}})
        >>> scan = {"well": {"clear": 0.9, "shadow": 0.1}, "ill": {"clear": 0.2, "shadow": 0.8}}
        >>> patients = pl.DataFrame({"p_ill": [0.01, 0.2, 0.7]})
        >>> patients.select(pu.value_of_test("p_ill", costs, scan).round(2)).to_series().to_list()
        [0.0, 1.04, 0.0]
    """
    table, given = as_table(u), stated(outcomes)
    utilities, by_result = table.utilities, _as_matrix(likelihoods, table.outcomes)
    terms = _terms(utilities)
    actions, width = len(table.actions), len(table.outcomes)

    def plan(dtype: pl.Struct) -> Step:
        layout = Layout(dtype)
        layout.refuse_logits()
        binding = bind(layout, table.outcomes, given)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            batch = Batch(series)
            sources = table_of(binding.read(batch, series[0]) + batch.columns(series[1:]))
            result = output(batch.height)
            settings = sources, by_result, *terms, utilities.sign, result, batch.faults

            def work(start: int, stop: int) -> int:
                return _test_values(start, stop, *settings, aligned(WIDTH * (len(sources) + 1)))

            complain = partial(complaint_with_cells, binding.layout, utilities.extras, series)
            batch.run(work, 3 * width + len(by_result) * actions * width / 8)
            return batch.finish(pl.Series(result), strict, complain)

        return Step(run, pl.Float64())

    probabilities = checking(probabilities, lambda layout: bind(layout, table.outcomes, given))
    return named(rowwise(guarded(probabilities, [table]), plan, utilities.extras), "test_value")


def _as_matrix(likelihoods: Any, outcomes: Labels) -> Array:
    """Results x outcomes, after a first line of ones that stands for having no test."""
    form = "Write the outcome first: {outcome: {result: probability}}."
    if not isinstance(likelihoods, Mapping) or not all(
        isinstance(row, Mapping) and row for row in likelihoods.values()
    ):
        raise SpecificationError(f"The likelihoods must be a nested dict. {form}")
    order = Lookup(outcomes).permutation(as_labels(likelihoods, "outcomes of the likelihoods"))
    if order is None:
        raise SpecificationError(
            f"The table's outcomes are {listed(outcomes)}, but the likelihoods are given for "
            f"{listed(likelihoods)}. {form}"
        )
    results = list(dict.fromkeys(result for row in likelihoods.values() for result in row))
    matrix = np.ones((1 + len(results), len(outcomes)))
    for k, (outcome, row) in zip(order, likelihoods.items(), strict=True):
        for result in results:
            if not (is_number(row.get(result)) and 0 <= row[result] <= 1):
                shown = repr(row[result]) if result in row else "missing"
                raise SpecificationError(
                    f"The probability of {result!r} under {outcome!r} is {shown}; give a number "
                    "from 0 to 1."
                )
        column = np.array([row[result] for result in results], np.float64)
        if abs(column.sum() - 1) > SUM_TOLERANCE:
            raise SpecificationError(
                f"The probabilities of the results under {outcome!r} sum to {column.sum():.6g}, "
                f"not to 1. List every result. {form}"
            )
        matrix[1:, k] = column / column.sum()
    return matrix


def _terms(utilities: Utilities) -> tuple[Array, Array, Array]:
    """The finite cells as actions x outcomes; and the other cells, with where each action's start.

    Each other cell is an outcome and the position of its source, or -1 if it forbids the action.
    """
    cells = utilities.sign * utilities.cells.values.T
    forbids, ceilings = np.isinf(cells), cells.max(axis=0)
    # A constant added to one outcome's cells changes no value, and this one keeps the digits.
    regrets = np.where(forbids, 0, cells - np.where(np.isinf(ceilings), 0, ceilings))
    others = np.r_[
        utilities.places + np.array([0, 0, len(ceilings)]),
        np.insert(np.argwhere(forbids.T), 2, -1, axis=1),
    ]
    others = others[np.argsort(others[:, 1], kind="stable")]
    starts = np.searchsorted(others[:, 1], np.arange(len(cells) + 1))
    return np.ascontiguousarray(regrets), np.ascontiguousarray(others[:, ::2]), starts


@kernel
def _test_values(
    start: int, stop: int, sources: Array, likelihoods: Array, regrets: Array, others: Array,
    starts: Array, sign: float, result: Array, found: Array, scratch: Array,
) -> int:  # fmt: skip
    """Add up, over the results, what the best action then gains on the one taken with no test."""
    (actions, width), faulty = regrets.shape, 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        fault = load_probabilities(sources, width, row, count, scratch)
        for extra in range(width, len(sources)):
            cell = sign * load(sources, extra, row, count)
            fault = where((cell < math.inf) | (fault > 0.0), fault, faults.BAD_PARAMETER)
            stash(scratch, extra, cell)
        value = untested = doubles(0.0)
        for line in range(np.uint64(len(likelihoods))):
            best = kept = doubles(-math.inf)
            for action in range(np.uint64(actions)):
                total = doubles(0.0)
                for k in range(np.uint64(width)):
                    total += fetch(scratch, k) * (likelihoods[line, k] * regrets[action, k])
                for j in range(starts[action], starts[action + np.uint64(1)] if len(others) else 0):
                    weight = fetch(scratch, others[j, 0]) * likelihoods[line, others[j, 0]]
                    cell = doubles(-math.inf) if others[j, 1] < 0 else fetch(scratch, others[j, 1])
                    total += where(weight > 0.0, weight * cell, 0.0)
                if line == 0:
                    untested = where(total > best, doubles(action), untested)
                best, kept = larger(total, best), where(untested == action, total, kept)
            if line == 0:
                fault = where((best > -math.inf) | (fault > 0.0), fault, faults.NOTHING_ALLOWED)
            else:
                value += where(exceeds(best, kept), best - kept, 0.0)
        store(result, row, count, value)
        faulty += record(fault, row, count, found, scratch)
    return faulty
