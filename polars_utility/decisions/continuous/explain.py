"""A prediction together with its grounds."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import struct_of
from polars_utility._engine.expressions import Columns, Parameter, Step, rowwise
from polars_utility.decisions.continuous.allowed import REASONS, Bounds, Restrictions
from polars_utility.decisions.continuous.doubts import doubt
from polars_utility.decisions.continuous.job import Job, can_jump
from polars_utility.forecast.column import Forecast
from polars_utility.losses.loss import Loss, as_loss

_FIELDS = "prediction", "expected_utility", "information_value"


def explain_prediction(
    forecast: Columns,
    loss: Loss,
    *,
    bounds: Bounds | None = None,
    step: Parameter | None = None,
    choices: Iterable[float] | None = None,
    strict: bool = True,
) -> pl.Expr:
    """What `explain` gives for a loss: a Struct `explanation`. Options are as in `predict`.

    `information_value` is what knowing the outcome would add, under the same limits.
    """
    loss, limits = as_loss(loss), Restrictions(bounds, step, choices)
    extras = loss.extras + limits.extras

    def plan(dtype: pl.Struct) -> Step:
        column = Forecast(dtype, as_written=can_jump(loss))

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, loss)
            best = job.optima(job.others, limits.choices)
            doubt(job, best, limits)
            # The later steps leave out the rows that have failed, and so keep their faults.
            usable = np.flatnonzero(job.batch.faults == 0)
            worth = job.utilities(job.source(best), usable) if len(usable) else best
            with np.errstate(invalid="ignore"):
                gain = np.maximum(job.hindsight(job.others, limits.choices) - worth, 0.0)
            result = struct_of(_FIELDS, [pl.Series(numbers) for numbers in (best, worth, gain)])
            return job.finish(result, strict, REASONS)

        return Step(run, pl.Struct(dict.fromkeys(_FIELDS, pl.Float64)))

    return rowwise(forecast, plan, extras).alias("explanation")
