"""How far two sets of decisions may differ by luck alone, if the probabilities are right."""

import polars as pl

from polars_utility._engine.expressions import Columns
from polars_utility.decisions.explain import expected
from polars_utility.evaluation import realized
from polars_utility.probabilities.binding import Outcomes
from polars_utility.tables.table import Table, Utility

# Each outcome takes a pass over the rows.
_MOST_OUTCOMES = 12


def gap_variance(
    first: pl.Expr,
    second: pl.Expr,
    table: Table,
    probabilities: Columns,
    outcomes: Outcomes,
    strict: bool,
) -> pl.Expr:
    """The variance of each row's gap in utility between two decisions, or 0 where it is unknown.

    Similar rules differ on few rows. If the costly outcome happens to miss those, the sample shows
    both a gain and little spread, so its own standard error is too small just when it matters.
    """
    if len(table.outcomes) > _MOST_OUTCOMES:
        return pl.lit(0.0)
    identity = Utility.identity(table.outcomes)
    chances = expected(probabilities, identity, outcomes=outcomes, strict=strict).struct
    terms = []
    for k, outcome in enumerate(table.outcomes):
        a, b = (realized(one, table, actual=pl.lit(outcome)) for one in (first, second))
        terms.append((chances[k], pl.when(chances[k] > 0).then(a - b).otherwise(0.0)))
    mean = pl.sum_horizontal(p * gap for p, gap in terms)
    variance = pl.sum_horizontal(p * gap**2 for p, gap in terms) - mean**2
    return pl.when(variance.is_finite()).then(variance.clip(0)).otherwise(0.0)
