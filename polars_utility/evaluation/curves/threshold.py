"""What each cut of one probability earns."""

import math

import numpy as np
import polars as pl

from polars_utility._engine.batch import output
from polars_utility._engine.expressions import single
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, InvalidDataError, SpecificationError
from polars_utility.evaluation.curves.columns import (
    Models,
    assemble,
    carried_cells,
    fraction,
    gather_rows,
    model_columns,
    of_model,
    spoken_for,
)
from polars_utility.evaluation.curves.sweep import Sweep
from polars_utility.evaluation.frames import Frame, Keys, coded, key_names, refuse_per_action
from polars_utility.evaluation.inputs import CODE
from polars_utility.evaluation.payouts import NAN_AS_NULL
from polars_utility.evaluation.sums import tally
from polars_utility.labels import Label, as_series, index_of, listed
from polars_utility.tables.table import Table, TableLike, as_table

_BOTH = np.arange(2)


def threshold_curve(
    frame: Frame,
    u: TableLike,
    *,
    probability: Models,
    actual: str | pl.Expr,
    outcome: Label | None = None,
    actions: tuple[Label, Label] | None = None,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
) -> pl.DataFrame:
    """What each distinct cut of a score earns, when `action` is taken at or above it.

    Args:
        frame: A DataFrame or a LazyFrame. Rows with a null are left out, for all models alike.
        u: A table with two outcomes.
        probability: A probability, or any score that rises with it, such as a logit or a margin.
            A list of columns, or a mapping from a model's name to one, adds the column `model`.
        actual: The outcome that occurred.
        outcome: The outcome that the score speaks for, where its name does not say.
        actions: The actions below and above the cut. It is needed if the table has more than two.
        weights: A weight of at least 0 for each row.
        by: The names of columns to group by.

    Returns:
        The keys, `threshold`, `action`, `mean_utility`, `action_rate`, `true_positive_rate`,
        `false_positive_rate`, `best`, which marks the lowest of the best thresholds, and
        `n_missing`, the group's rows that were left out. The last threshold is infinity, where no
        row gets the action.

    Raises:
        SpecificationError: The table has more than two actions, and `actions` does not pick two.
        BindingError: A label is not in the table, or it is unclear what the score speaks for.
        InvalidDataError: A score is NaN or plus infinity, or a weight or a cell is invalid.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> log = pl.DataFrame({"p_bad": [0.1, 0.3, 0.8], "truth": ["ok", "bad", "ok"]})
        >>> curve = pu.threshold_curve(log, costs, probability="p_bad", actual="truth")
        >>> curve.filter("best").select("threshold", "action").row(0)
        (0.3, 'flag')
    """
    table = as_table(u)
    if len(table.actions if actions is None else actions) != 2:
        raise SpecificationError(
            "A threshold parts two actions; "
            f"pass actions=(below, above) from {listed(table.actions)}."
        )
    pair = [index_of(action, table.actions, "actions") for action in actions or table.actions]
    refuse_per_action(probability, table, "threshold_curve")
    (models, several), curves = model_columns(frame, probability), {}
    truth = single(actual, "actual")
    indices = [spoken_for(frame, c, truth, table.outcomes, outcome) for c in models.values()]
    code = coded(table.utilities.guarded(truth), table.outcomes)
    scores = {f"score:{i}": column for i, column in enumerate(models.values())}
    scores |= carried_cells(frame, table)
    common, missing = gather_rows(
        frame, key_names(by), weights, "code", table.outcomes, code=code, **scores
    )
    for i, (name, index) in enumerate(zip(models, indices, strict=True)):
        rows = of_model(common, i)
        sweep = Sweep(rows.with_columns(_checked_scores(rows["score"], name)))
        flipped = _flipped(sweep, table, pair, index) if actions is None else np.zeros(1, int)
        # The action of each code, below the cut and above it, in each group if that matters.
        low, high = (np.take(pair, side)[:, None].repeat(2, 1) for side in (flipped, 1 - flipped))
        sides = (low[0], high[0]) if len(low) == 1 else (low, high)
        utility, best = sweep.earned(table, _BOTH, *sides)
        true, false = (sweep.total(np.equal(_BOTH, k), above=True) for k in (index, 1 - index))
        positives, negatives = sweep.whole(true), sweep.whole(false)
        labels = as_series(table.actions).gather(sweep.for_points(high[:, 0]))
        curves[name] = sweep.frame(
            threshold=sweep.thresholds,
            action=labels.new_from_index(0, len(utility)) if len(high) == 1 else labels,
            mean_utility=fraction(utility, positives + negatives),
            action_rate=fraction(np.add(true, false, out=output(len(true))), positives + negatives),
            true_positive_rate=fraction(true, positives),
            false_positive_rate=fraction(false, negatives),
            best=best,
        )
    return assemble(curves, several, missing)


@np.errstate(all="ignore")
def _flipped(sweep: Sweep, table: Table, pair: list[int], outcome: int) -> Array:
    """1 where the first action suits high scores: for each group, if that depends on its cells."""
    edges = sweep.edges if table.utilities.extras else np.array([0, 1])

    def lead(k: int) -> Array:
        first, second = (sweep.utilities(table, np.full(edges[-1], k), np.array([a])) for a in pair)
        return np.asarray(second - first)

    lean = np.nan_to_num(lead(outcome) - lead(1 - outcome), posinf=1e290, neginf=-1e290)
    return (tally(np.zeros(len(lean), CODE), 1, edges, lean)[:, 0] < 0).astype(int)


def _checked_scores(scores: pl.Series, name: str) -> pl.Series:
    scores = scores.cast(pl.Float64)
    highest = scores.to_numpy().max(initial=0)
    if math.isnan(highest):
        raise InvalidDataError(f"{name!r} holds NaN, which is no score.", NAN_AS_NULL)
    if highest == math.inf:
        clip = Advice("clip_scores", "Make it finite first, with clip(upper_bound=1e300).")
        raise InvalidDataError(f"{name!r} holds inf, and no threshold lies above that.", clip)
    return scores
