"""What each level of abstention earns."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns, gathered, single
from polars_utility.decisions.decide import decide
from polars_utility.decisions.explain import explain
from polars_utility.decisions.labelling import refuse_class_as_abstention
from polars_utility.errors import Advice
from polars_utility.evaluation.curves.columns import (
    assemble,
    carried_cells,
    fraction,
    gather_rows,
    of_model,
    outcomes_in,
)
from polars_utility.evaluation.curves.levels import STEPS, LevelSweep, levels_of
from polars_utility.evaluation.curves.sweep import Sweep
from polars_utility.evaluation.frames import (
    Frame,
    Keys,
    coded,
    dtype_of,
    key_names,
    refuse_class_zero,
    refuse_per_action,
)
from polars_utility.evaluation.inputs import CODE, abstention_code
from polars_utility.evaluation.payouts import right_actions
from polars_utility.labels import Label, Labels, Lookup
from polars_utility.probabilities.binding import Outcomes, bind_without_table, stated
from polars_utility.probabilities.chain import trusted
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.table import Table, TableLike, Utility, as_table

_NO_TABLE = Advice("list_outcomes", "Pass a table, or list the outcomes in outcomes=.")


def rejection_curve(
    frame: Frame,
    u: TableLike | None = None,
    *,
    probabilities: Columns | Mapping[str, Columns],
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    abstain_as: Label | None = "abstain",
    weights: str | pl.Expr | None = None,
    by: Keys = (),
) -> pl.DataFrame:
    """What `evaluate` would say of `decide(abstain_below=threshold)`, at every distinct level.

    Args:
        frame: A DataFrame or a LazyFrame. Rows with a null are left out, for all models alike.
        u: A table. With none, the likeliest outcome is named, and being right is worth 1.
        probabilities: As in `decide`. A mapping from a model's name to them adds `model`.
        actual: The outcome that occurred.
        outcomes: What each column or slot stands for, where the names do not say. One column with
            no table needs both labels, as `[other, its own]`, unless `actual` shows the other.
        abstain_as: The table's action that prices an abstention, if it has one. As in `decide`,
            it is also taken wherever it is the best action, whatever the level.
        weights: A weight of at least 0 for each row.
        by: The names of columns to group by.

    Returns:
        The keys, `threshold`, `abstention_rate`, `accuracy`, `mean_utility` and `best`, which marks
        the lowest of the best thresholds. The last row, at infinity, abstains on all. Unless the
        table prices abstention, `mean_utility` is among the rows answered and `best` is null.
        Last comes `n_missing`, the group's rows that were left out.

    Raises:
        SpecificationError: Each action has its own probabilities.
        BindingError: The columns or the labels do not match the table.
        InvalidDataError: A row's probabilities, weight or cells are invalid.

    Examples:
        >>> log = pl.DataFrame({"a": [0.9, 0.6], "b": [0.1, 0.4], "truth": ["a", "b"]})
        >>> curve = pu.rejection_curve(log, probabilities=["a", "b"], actual="truth")
        >>> curve.select("threshold", "abstention_rate", "accuracy").rows()
        [(0.6, 0.0, 0.5), (0.9, 0.5, 1.0), (inf, 1.0, None)]
    """
    truth, several = single(actual, "actual"), isinstance(probabilities, Mapping)
    models = probabilities if isinstance(probabilities, Mapping) else {"": probabilities}
    given = None if u is None else as_table(u)
    if given is not None:
        refuse_per_action(probabilities, given, "rejection_curve")
    tables, carried = [], {}
    for i, columns in enumerate(models.values()):
        dtype, named, table = dtype_of(frame, gathered(trusted(columns))), outcomes, given
        if outcomes is None and len(dtype.fields) == 1:
            refuse_class_zero(frame, dtype.fields[0].name, truth, "probabilities")
        if table is None:
            layout, labels = Layout(dtype), stated(outcomes)
            if layout.shape == "single" and labels is not None and len(labels) == 1:
                labels = _with_other(labels[0], outcomes_in(frame, truth))
            binding = bind_without_table(layout, labels)
            table = Utility.identity(binding.outcomes)
            named = binding.outcomes
            if layout.shape == "single":
                named = [named[binding.columns.index(0)]]
        refuse_class_as_abstention(table.outcomes, table.actions, abstain_as)
        likeliest = explain(columns, Utility.identity(table.outcomes), outcomes=named)
        numbered = table.numbered(list(range(len(table.actions))))
        top = likeliest.struct.field("expected_utility")
        levels = levels_of(frame, trusted(columns), top, table.outcomes)
        carried[f"score:{i}"], carried[f"spared:{i}"] = levels
        carried[f"action:{i}"] = decide(columns, numbered, outcomes=named).cast(pl.UInt32)
        carried[f"code:{i}"] = coded(
            table.utilities.guarded(truth), table.outcomes, advice=[_NO_TABLE] * (u is None)
        )
        tables.append(table)
    carried |= {} if given is None else carried_cells(frame, given)
    common, missing = gather_rows(
        frame, key_names(by), weights, "code:0", tables[0].outcomes, **carried
    )
    curves = {}
    for i, (name, table) in enumerate(zip(models, tables, strict=True)):
        code = pl.col("code") * len(table.actions) + pl.col("action")
        sweep = LevelSweep(of_model(common, i).with_columns(code).drop("action"))
        curves[name] = _curve(sweep, table, abstention_code(table.actions, abstain_as))
    return assemble(curves, several, missing)


def _with_other(own: Label, seen: Labels) -> Labels:
    """The other outcome and then a column's own, if the actual values leave no doubt."""
    at = Lookup(seen).find(own) if len(seen) == 2 else None
    return (own,) if at is None else (seen[1 - at], seen[at])


def _curve(sweep: Sweep, table: Table, abstention: int) -> pl.DataFrame:
    codes = np.arange(len(table.outcomes) * len(table.actions), dtype=CODE)
    (outcomes, actions), right = np.divmod(codes, len(table.actions)), right_actions(table)
    answers, unknown = actions != abstention, pl.Series(dtype=pl.Float64)
    answered, abstained = sweep.total(answers, True), sweep.total(np.ones(len(codes)), False)
    unknown = unknown.clear(len(answered))
    if abstention < len(table.actions):
        abstained += sweep.total(~answers, above=True)
        everything = sweep.whole(answered) + sweep.whole(abstained)
        utility, best = sweep.earned(table, outcomes, np.full_like(codes, abstention), actions)
        utility = fraction(utility, everything)
    else:
        # Without a price, abstaining on nearly every row would always look best.
        (paid, by_code), everything = sweep.paid(table, outcomes, actions), sweep.whole(answered)
        utility = fraction(sweep.total(paid, True, by_code), answered)
        best = unknown.cast(pl.Boolean)
    correct = None if right is None else sweep.total((right[outcomes] == actions) & answers, True)
    return sweep.frame(
        threshold=fraction(sweep.thresholds, np.array(STEPS)),
        abstention_rate=fraction(abstained, everything),
        accuracy=unknown if correct is None else fraction(correct, answered),
        mean_utility=utility,
        best=best,
    )
