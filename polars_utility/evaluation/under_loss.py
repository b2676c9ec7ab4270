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
from polars_utility.decisions.continuous.job import Job
from polars_utility.decisions.continuous.predict import predict
from polars_utility.decisions.continuous.realized import realized_values
from polars_utility.errors import BindingError, InvalidDataError, SpecificationError, UtilityError
from polars_utility.evaluation.payouts import NAN_AS_NULL
from polars_utility.evaluation.sums import ratio, tally
from polars_utility.forecast import point, samples
from polars_utility.forecast.column import Forecast
from polars_utility.losses.functions import LossFunction, UtilityFunction
from polars_utility.losses.loss import Loss

_CANDIDATES, _NARROWINGS = 32, 60
_GOLDEN = (math.sqrt(5) - 1) / 2


def utilities(loss: Loss, columns: Sequence[pl.Series], strict: bool = True) -> pl.Series:
    """The columns are the prediction, the actual value, then the loss's parameters."""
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
        column = Forecast(dtype)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            job = Job(column, series, extras, loss)
            best = job.optima(job.others, limits.choices)
            if strict and limits.open:
                job.doubt_below_zero(best)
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

    def mean_utility(self, predictions: Array) -> Array:
        """Of a prediction for each row. It is NaN where the loss is undefined."""
        values = utilities(self.loss, [pl.Series(predictions), *self._columns], strict=False)
        total = tally(self._one_bin, 1, self.offsets, values.to_numpy(writable=True), self.weights)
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
        return self._search(
            optima if bounds is None else pl.Series(optima).clip(*bounds).to_numpy()
        )

    def _search(self, optima: Array) -> Array:
        """Try quantiles of the rows' optima, then narrow down between the best one's neighbours."""

        def worth(constants: Array) -> Array:
            return np.nan_to_num(self.constant_utility(constants), nan=-np.inf, neginf=-np.inf)

        groups = np.arange(len(self._counts))
        rows = pl.DataFrame({"group": np.repeat(groups, self._counts), "optimum": optima})
        optima = rows.sort("group", "optimum")["optimum"].to_numpy()
        ranks = np.linspace(0, self._counts - 1, _CANDIDATES).round().astype(np.int64)
        candidates = optima.take(self.offsets[:-1] + ranks, mode="clip")
        best = candidates[np.argmax([worth(row) for row in candidates], axis=0), groups]
        low = candidates.max(axis=0, where=candidates < best, initial=-np.inf)
        high = candidates.min(axis=0, where=candidates > best, initial=np.inf)
        found = _golden_section(worth, *(np.where(np.isinf(e), best, e) for e in (low, high)))
        # A loss with a kink is best exactly at a row's optimum, which narrowing only approaches.
        distance = pl.Series(np.abs(optima - np.repeat(found, self._counts)))
        nearest = rows.select("group", optimum=optima, distance=distance).group_by("group")
        nearest_of = nearest.agg(pl.col("optimum").min_by("distance")).drop_nulls()
        snapped = found.copy()
        snapped[nearest_of["group"].to_numpy()] = nearest_of["optimum"].to_numpy()
        finalists = np.array([snapped, best, found])
        values = np.array([worth(row) for row in finalists])
        top = values.max(axis=0)
        return np.asarray(finalists[(values >= top - 1e-13 * np.abs(top)).argmax(axis=0), groups])


def _golden_section(worth: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The peak between each low and high, all at once: SciPy's needs a strict bracket."""
    inner = low + _GOLDEN * (high - low)
    value = worth(inner)
    for _ in range(_NARROWINGS):
        # The inner point lies nearer to `high`, which may be either end.
        other = high + _GOLDEN * (low - high)
        rival = worth(other)
        better = rival > value
        low, high = np.where(better, low, high), np.where(better, inner, other)
        inner, value = np.where(better, other, inner), np.where(better, rival, value)
    return np.asarray(inner)
