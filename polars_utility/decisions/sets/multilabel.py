"""The best labels for a row that may have any number of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, aligned, table_of
from polars_utility._engine.expressions import Columns, Step, is_number, named, rowwise
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility.decisions.sets.f_score import best_f_score
from polars_utility.decisions.sets.label_costs import LabelTables, by_tables
from polars_utility.decisions.sets.lists import LabelLists
from polars_utility.decisions.sets.table_inputs import complaint_with_cells, guarded
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.labels import Labels, Lookup, from_names, listed
from polars_utility.probabilities.binding import (
    Binding,
    Outcomes,
    bind,
    bind_without_table,
    stated,
)
from polars_utility.probabilities.chain import checking
from polars_utility.probabilities.complaints import refusal
from polars_utility.probabilities.formulas import FIRST_SLOT
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.pairs import is_labelled
from polars_utility.tables.table import TableLike

_SIGMOID = Advice(
    "sigmoid",
    "For logits, take the sigmoid of each label first: (x.neg().exp() + 1).pow(-1), inside "
    "arr.eval or list.eval for an Array or a List. Columns such as logit_a then need "
    "new names: add .name.replace('logit_', 'p_').",
)


def decide_labels(
    probabilities: Columns,
    u: TableLike | Mapping[Any, TableLike] | None = None,
    *,
    f_beta: float | None = None,
    outcomes: Outcomes = None,
    strict: bool = True,
) -> pl.Expr:
    """The best labels for each row, from one independent probability for each label.

    With neither `u` nor `f_beta`, a label is given where its probability is above one half.

    Args:
        probabilities: Several columns, or one Struct, Array or List. They need not sum to 1.
        u: A table whose outcomes (the label applies) and actions (it is given) are 0 and 1, or
            False and True. Or a mapping from each label to such a table. Cells may be per row.
        f_beta: Maximise the row's expected F-score with this beta instead, exactly. 1 weighs
            precision and recall alike, and 2 favours recall. Giving no labels scores 1 where none
            applies, and a tie goes to the fewer labels.
        outcomes: The label that each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A column `decision`: a List of labels in their declared order, which may be empty.

    Raises:
        SpecificationError: Both `u` and `f_beta` are given, or one of them makes no sense.
        BindingError: The columns do not match the labels, or `from_labels`, `from_logits` or
            `normalize` has just made them sum to 1.
        InvalidDataError: A probability is NaN or outside [0, 1].

    Examples:
        >>> scores = pl.DataFrame({"p_sport": [0.45, 0.05], "p_news": [0.4, 0.9]})
        >>> scores.select(pu.decide_labels(pl.all(), f_beta=1)).to_series().to_list()
        [['sport', 'news'], ['news']]
        >>> costs = pu.Cost({0: {0: 0, 1: 1}, 1: {0: 1.4, 1: 0}})
        >>> scores.select(pu.decide_labels(pl.all(), costs)).to_series().to_list()
        [['sport'], ['news']]
    """
    if u is not None and f_beta is not None:
        raise SpecificationError(
            "Labels can be chosen by their costs or by the F-score, but not by both.",
            Advice("table_or_f_beta", "Pass either u or f_beta=."),
        )
    if f_beta is not None and not (is_number(f_beta) and 1e-6 <= f_beta <= 1e6):
        raise SpecificationError(
            f"The beta of an F-score must be a number from 1e-6 to 1e6, such as 1, not {f_beta!r}."
        )
    given, tables = stated(outcomes), LabelTables(u)

    def plan(dtype: pl.Struct) -> Step:
        if is_labelled(dtype.fields[0].dtype):
            raise BindingError(
                f"{dtype.fields[0].name!r} holds scores with their labels. Make a column of each "
                "label's scores; from_labels does not serve, since it makes a row sum to 1."
            )
        binding = _bind(Layout(dtype), tables.labels, given)
        width = len(binding.outcomes)
        lists, cells = LabelLists(binding.outcomes, width), tables.cells(width)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            batch = Batch(series)
            sources = table_of(binding.read(batch, series[0]) + batch.columns(series[1:]))

            def work(start: int, stop: int, sizes: Array, codes: Array) -> tuple[int, int]:
                common = start, stop, sources, batch.faults, sizes, codes
                marks = np.empty((2, width + 1), np.int64)
                if f_beta is None:
                    return by_tables(*common, cells, marks, aligned(WIDTH), np.empty(2))
                scratch = (aligned(WIDTH * (width + 2)) for _ in range(4))
                return best_f_score(*common, float(f_beta) ** 2, marks, *scratch)

            def complain(row: int, fault: int) -> InvalidDataError:
                if fault == faults.OUT_OF_RANGE:
                    shown = binding.layout.show(series[0], row)
                    percent = "For percentages, divide by 100."
                    return refusal("a probability is outside [0, 1]", shown, percent, _SIGMOID)
                return complaint_with_cells(binding.layout, tables.extras, series, row, fault)

            cost = width * (2 if f_beta is None else 5 + math.sqrt(width))
            return batch.finish(lists.fill(batch, work, cost), strict, complain)

        return Step(run, lists.dtype)

    def check(layout: Layout) -> None:
        # A transform that names the outcomes shows that exactly one of them is meant to apply.
        if layout.shape != "single" and layout.bound is None:
            raise BindingError(
                "from_labels, from_logits and normalize make a row sum to 1, as if exactly one "
                "label applied. If that is so, use decide_set, or store the result in a column "
                "first.",
                _SIGMOID,
            )
        _bind(layout, tables.labels, given)

    probabilities = checking(probabilities, check)
    return named(rowwise(guarded(probabilities, tables.tables), plan, tables.extras), "decision")


def _bind(layout: Layout, labels: Labels | None, given: Labels | None) -> Binding:
    """One column is one label here, and not one of two outcomes."""
    try:
        layout.refuse_logits()
    except BindingError as error:
        raise BindingError(error.cause, _SIGMOID) from None
    if layout.shape != "single":
        return bind_without_table(layout, given) if labels is None else bind(layout, labels, given)
    own = given or from_names([layout.name.removesuffix(FIRST_SLOT)])
    if len(own) != 1 or (labels is not None and Lookup(labels).permutation(own) is None):
        raise BindingError(
            f"The labels are {listed(labels or own)} but the only column is {layout.name!r}. "
            "Give a column for each label, named after it."
        )
    return Binding(layout, labels or own, [0])
