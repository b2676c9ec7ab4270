"""What predictions were worth under a loss, and what the best constant one would have been."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, fields_of, table_of, value_at
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    Step,
    as_expression,
    is_number,
    per_batch,
    require_numeric,
    rowwise,
    single,
)
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import REASONS, Bounds, Restrictions
from polars_utility.decisions.continuous.below_zero import (
    IS_BELOW_ZERO,
    SAY_IF_POSSIBLE,
    gains_below_zero,
)
from polars_utility.decisions.continuous.doubts import doubt_below_zero, doubt_poles
from polars_utility.decisions.continuous.job import Job, can_jump
from polars_utility.decisions.continuous.predict import predict
from polars_utility.decisions.continuous.realized import realized_values
from polars_utility.errors import BindingError, InvalidDataError, SpecificationError, UtilityError
from polars_utility.evaluation.constants import search
from polars_utility.evaluation.payouts import NAN_AS_NULL
from polars_utility.evaluation.sums import ratio, tally
from polars_utility.forecast import point, samples
from polars_utility.forecast.column import Forecast
from polars_utility.forecast.rounding import as_written
from polars_utility.losses.functions import LossFunction, UtilityFunction
from polars_utility.losses.loss import Loss


def utilities(loss: Loss, columns: Sequence[pl.Series], strict: bool = True) -> pl.Series:
    """The columns are the prediction, the actual value, then the loss's parameters."""
    columns = list(map(as_written, columns)) if can_jump(loss) else columns
    batch = Batch(columns)
    results = realized_values(loss, batch, table_of(batch.columns(columns)))

    def complain(row: int, fault: int) -> InvalidDataError:
        predicted, observed, *parameters = (value_at(column, row) for column in columns)
        if fault == faults.BAD_PARAMETER:
            return InvalidDataError(f"{loss.name} needs {loss.requirement}, not {parameters}.")
        return InvalidDataError(
            f"{loss.name} is undefined for the prediction {predicted} and the actual value "
            f"{observed}.",
            *[NAN_AS_NULL] * any(map(math.isnan, (predicted, observed, *parameters))),
        )

    return batch.finish(pl.Series(results), strict, complain)


def refuse_below_zero(best: Array, amounts: Array, worth: Callable[[Array], Array]) -> None:
    if gains_below_zero(best, amounts, worth).any():
        raise InvalidDataError(f"In hindsight {IS_BELOW_ZERO}.", SAY_IF_POSSIBLE)


def outside_bounds(prediction: pl.Expr, bounds: Bounds) -> pl.Expr:
    """Whether a prediction lies outside, by more than a Float32's rounding."""
    value, outside = prediction.cast(pl.Float64), pl.lit(False)
    for bound, sign in zip(bounds, (-1, 1), strict=True):
        if bound is not None:
            edge = as_expression(bound, "A bound").cast(pl.Float64)
            outside |= sign * (value - edge) > 2.0**-23 * edge.abs()
    return outside


def refuse_gain_outside(outside: Array, shortfalls: Array) -> None:
    """`shortfalls` are from the best prediction within the bounds."""
    if count := np.count_nonzero((outside > 0) & (shortfalls < 0)):
        raise InvalidDataError(
            f"At least {count:,} of the predictions lie outside the bounds, and so do better than "
            "any within them could. Clip the predictions to the bounds, or widen the bounds."
        )


def shortfall(prediction: Columns, loss: Loss, actual: Parameter, bounds: Bounds | None) -> pl.Expr:
    """How far each prediction fell short of the best one."""

    def run(series: Sequence[pl.Series]) -> pl.Series:
        refuse_gain_outside(series[1].fill_null(False).to_numpy(), series[0].to_numpy())
        return series[0]

    ideal = best_in_hindsight(loss, actual, bounds)
    best = pl.lit(0.0) if ideal is None else under_loss(ideal, loss, actual)
    gap = best - under_loss(prediction, loss, actual)
    if bounds is not None:
        outside = outside_bounds(single(prediction, "The prediction"), bounds)
        gap = per_batch([gap, outside], Step(run, pl.Float64()))
    return gap.clip(0)


def refuse_bounds(bounds: Bounds | None) -> None:
    if bounds is not None:
        raise SpecificationError("bounds= is for a loss, not a table.")


def under_loss(prediction: Columns, loss: Loss, actual: Parameter) -> pl.Expr:
    def run(series: Sequence[pl.Series]) -> pl.Series:
        return utilities(loss, [*fields_of(series[0]), *series[1:]])

    def plan(dtype: pl.Struct) -> Step:
        if len(dtype.fields) != 1:
            raise BindingError(
                f"The prediction must be one column, not {[field.name for field in dtype.fields]}. "
                "Judge each in a call of its own."
            )
        require_numeric(dtype.fields[0].dtype, "The prediction")
        return Step(run, pl.Float64())

    extras = [("The actual value", as_expression(actual, "actual")), *loss.extras]
    return rowwise(single(prediction, "The prediction"), plan, extras)


def best_in_hindsight(
    loss: Loss, actual: Parameter, bounds: Bounds | None, strict: bool = True
) -> pl.Expr | None:
    """The best prediction for a known value, unless that is simply the value, with a loss of 0.

    Unless `strict`, a row with none is null, and the caller judges those that are below 0.
    """
    if bounds is None and not isinstance(loss, LossFunction | UtilityFunction):
        return None
    limits = Restrictions(bounds, None, None)
    extras = loss.extras + limits.extras

    def plan(dtype: pl.Struct) -> Step:
        column = Forecast(dtype, as_written=can_jump(loss))

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, loss)
            best = job.optima(job.others, limits.choices)
            if strict and limits.open:
                doubt_below_zero(job, best)
            doubt_poles(job, best, limits)
            try:
                return job.finish(pl.Series(best), strict, REASONS)
            except UtilityError as error:
                raise error.without("skip_invalid") from None

        return Step(run, pl.Float64())

    return rowwise(point(as_expression(actual, "actual").pipe_with_dtype(_no_nan)), plan, extras)


def _no_nan(actual: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`under_loss` reports a NaN, and does not call it a forecast."""
    return actual.fill_nan(None) if dtype.is_float() else actual


class Observations:
    """The actual values of each group, with their weights and the loss's parameters."""

    def __init__(
        self, loss: Loss, actual: Array, parameters: Array, weights: Array, offsets: Array
    ) -> None:
        self.loss, self.weights, self.offsets = loss, weights, offsets
        self._columns = [pl.Series(column) for column in (actual, *parameters)]
        self._one_bin, self._counts = np.zeros(len(actual), np.uint32), np.diff(offsets)
        self._weight = tally(self._one_bin, 1, offsets, weights)[:, 0]

    def utilities(self, predictions: Array) -> Array:
        """Of a prediction for each row. It is NaN where the loss is undefined."""
        values = utilities(self.loss, [pl.Series(predictions), *self._columns], strict=False)
        return values.to_numpy(writable=True)

    def mean_utility(self, predictions: Array) -> Array:
        return self.mean(self.utilities(predictions))

    def mean(self, values: Array) -> Array:
        total = tally(self._one_bin, 1, self.offsets, values, self.weights)
        return ratio(total[:, 0], self._weight)

    def constant_utility(self, constants: Array) -> Array:
        """Of one prediction for each group."""
        return self.mean_utility(np.repeat(constants, self._counts))

    def amounts(self) -> Array:
        """For each group, whether no actual value is negative."""
        negative = (self._columns[0].to_numpy() < 0).astype(float)
        return np.asarray(tally(self._one_bin, 1, self.offsets, negative)[:, 0] == 0)

    def best_constant(self, optima: Array, bounds: Bounds | None) -> Array:
        """For each group. `optima` are the best predictions for the single rows."""
        if not len(optima):
            return np.full(len(self._counts), np.nan)
        if all(is_number(value) for _, value in self.loss.parameters):
            # The actual values are then a forecast, and the best prediction for it is known.
            import pyarrow as pa

            lists = {"values": self._columns[0].to_arrow(), "weights": self.weights}
            frame = pl.DataFrame(
                {k: pa.LargeListArray.from_arrays(self.offsets, rows) for k, rows in lists.items()}
            )
            forecast = samples("values", None if np.ptp(self.weights) == 0 else "weights")
            # The caller refuses a constant below 0, where `predict` would only give null.
            own = isinstance(self.loss, LossFunction | UtilityFunction)
            limits = (None, None) if own and bounds is None else bounds
            best = predict(forecast, self.loss, bounds=limits, strict=False)
            return frame.select(best).to_series().to_numpy()
        allowed = optima if bounds is None else pl.Series(optima).clip(*bounds).to_numpy()
        return search(self.constant_utility, allowed, self.offsets)
