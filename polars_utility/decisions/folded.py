"""A shift between constant priors, folded into the table so that it costs nothing.

Shifting multiplies each probability by a weight and divides by the sum, which decides as weighting
the table's rows does. The screen takes the weighted table, and the rows that it leaves open go
through the shift itself and the rule.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, arranged, table_of
from polars_utility._engine.chooser import Chooser
from polars_utility.decisions.bound import BoundPlan
from polars_utility.probabilities.steps import Reweight

# With a weight of 0, or nearly, a row could be left with no mass, which the screen would not see.
_LARGEST_RATIO = 1e12


def folded(bound: BoundPlan) -> Chooser | None:
    """The weighted table, if the plan is such a shift and then a table of plain numbers."""
    chain, payoffs = bound.chains[0], bound.chooser.payoffs
    steps = chain.chain.transforms
    if not (
        len(bound.chains) == len(steps) == 1
        and isinstance(steps[0], Reweight)
        and steps[0].source
        and chain.first.shape != "single"
        and not (bound.extras or len(bound.levels) or bound.readers[0])
        and len(payoffs.by_action)
    ):
        return None
    (stage,) = chain.stages
    by_column = dict(zip(stage.columns or (), np.ravel(stage.per_row([])), strict=True))
    weights = np.array([by_column[column] for column in bound.bindings[0].columns])
    table = payoffs.by_action * (weights / weights.max())
    if weights.max() > _LARGEST_RATIO * weights.min() or not np.isfinite(table).all():
        return None
    return Chooser(payoffs._replace(by_action=table))


def codes_by_folding(
    bound: BoundPlan,
    weighted: Chooser,
    by_rule: Callable[[Sequence[pl.Series]], pl.Series],
    series: Sequence[pl.Series],
) -> pl.Series:
    batch, layout = Batch(series), bound.chains[0].first
    columns = layout.read(batch, series[0], len(bound.outcomes))
    sources = table_of(arranged(columns, bound.bindings[0].columns))
    codes = np.empty(batch.height, bound.labels.code_type)
    settings = sources, batch.target(codes), batch.faults
    batch.run(lambda *rows: weighted.screening(*settings)(*rows), weighted.row_cost)
    result = bound.labels.filled(pl.Series(codes), batch.missing)
    rows = np.flatnonzero(batch.faults.astype(bool))
    return result.scatter(rows, by_rule([series[0].gather(rows)])) if len(rows) else result
