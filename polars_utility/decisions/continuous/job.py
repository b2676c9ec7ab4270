"""One batch of forecasts: closed forms first, then numerical work on the rows that are left."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import (
    Batch,
    aligned,
    fields_of,
    nulled,
    output,
    table_of,
    value_at,
)
from polars_utility._engine.kernels import bell
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility._engine.threads import share
from polars_utility.decisions.continuous import candidates, kernels, numerical, shortcuts
from polars_utility.decisions.continuous.below_zero import (
    BELOW_ZERO,
    HAS_POLE,
    IS_BELOW_ZERO,
    KEEP_FROM_POLE,
    POLE,
    SAY_IF_POSSIBLE,
)
from polars_utility.decisions.continuous.numerical import FUNCTION_RAISED, PENDING
from polars_utility.errors import Advice, InvalidDataError, NoSolutionError, UtilityError
from polars_utility.forecast import counts, integration
from polars_utility.forecast.column import Forecast
from polars_utility.forecast.continuous import Normal
from polars_utility.forecast.empirical import Samples
from polars_utility.forecast.family import MEMO, REACHED
from polars_utility.forecast.mixing import Either
from polars_utility.forecast.moved import Moved
from polars_utility.forecast.pieces import FIELDS
from polars_utility.forecast.rounding import as_written
from polars_utility.losses.builtin import Linear, Minkowski, Outside, Squared
from polars_utility.losses.functions import Unknown, numbers_of
from polars_utility.losses.loss import Loss, callback_of

Extras = Sequence[tuple[str, pl.Expr]]

ALL_ROWS, NO_SLOPES = np.empty(0, np.int64), np.empty(0)
# How many rows are turned into pieces at a time.
_BLOCK = 256
_SET_BOUNDS = Advice("set_bounds", "To limit the predictions, set bounds=.")
_SKIP = Advice("skip_invalid", "Pass strict=False to get null for such rows.")
OVERFLOWS = 248
_NO_SOLUTION = {
    OVERFLOWS: "the function overflows beside the best prediction, which may hide a better one. "
    "Write it so that it cannot, as np.logaddexp(0, x) does for log(1 + exp(x))",
    faults.DIVERGES: "the expected loss is infinite whatever the prediction, since the forecast's "
    "tail is too heavy for this loss. Use a loss that grows more slowly",
    faults.UNBOUNDED: "the best prediction runs off to infinity, or all predictions are equally "
    "good. Check the sign of the loss",
    faults.UNSETTLED: "the expected loss is infinite or undefined, or its integral does not "
    "settle. Check that the loss is a finite number for every possible outcome, and that it "
    "neither overflows nor underflows",
    faults.TOO_WIDE: "the forecast spans millions of counts, too many to sum over. Use a normal "
    "or gamma forecast",
    FUNCTION_RAISED: "the function raised an error, as an index past the end of an array does, so "
    "the expected loss is undefined. Make it give a number for every outcome and prediction",
}


def can_jump(loss: Loss) -> bool:
    """If so, a Float32 means the decimal that it shows, or its 0.3 would exceed an order of 0.3."""
    return isinstance(loss.prototype, Unknown | Outside)


class Job:
    """`series` are the forecasts, then the loss's parameters, then any other `extras`."""

    def __init__(
        self, forecast: Forecast, series: Sequence[pl.Series], extras: Extras, loss: Loss
    ) -> None:
        series = list(map(as_written, series)) if forecast.as_written else series
        self.forecast, self.series, self.extras, self.loss = forecast, series, extras, loss
        self.batch = Batch(series)
        self.rows = forecast.read(self.batch, series[0])
        sources = table_of(self.batch.columns(series[1:]))
        self.parameters, self.others = np.split(sources, [len(loss.parameters)])
        self._head = forecast.prototype, tuple(self.rows)
        self._parts = len(forecast.families)
        self._longest = self._parts * self.rows.longest
        self._counted = sum(family.counts for family in forecast.families)
        self._row_cost = (20 * self._parts + 4 * self._longest + 100 * self._counted) * self._parts

    def _own(self) -> Array:
        """Scratch for a row's forecast. NaN marks its memos as empty."""
        own = output(MEMO + self._parts * MEMO + 2 * self._longest)
        own.fill(np.nan)
        return own

    def _quickly(
        self, kernel: Callable[..., int], cost: float, picks: Array, results: Array, *arguments: Any
    ) -> Array | None:
        """Run one of `shortcuts` over the picked rows. Returns the rows that it left, if any."""
        found = self.batch.faults

        def work(start: int, stop: int) -> int:
            scratch = aligned(shortcuts.SCRATCH)
            scratch[: 3 * WIDTH] = 0.0
            return kernel(start, stop, picks, found, results, scratch, *arguments)

        if not share(work, len(picks) or self.batch.height, cost):
            return None
        left = np.flatnonzero(found == shortcuts.DOUBTFUL)
        found[left] = 0
        return left

    def _is(self, family: type, rule: type = object) -> bool:
        return isinstance(self.forecast.prototype, family) and isinstance(self.loss.prototype, rule)

    def _exactly(self, kernel: Callable[..., int], picks: Array | None, *arguments: Any) -> None:
        """Run one of `kernels` over the picked rows."""
        if picks is None:
            return
        batch = self.batch

        def work(start: int, stop: int) -> int:
            return kernel(start, stop, picks, *self._head, self._own(), batch.faults, *arguments)

        batch.fault_count += share(work, len(picks) or batch.height, self._row_cost)

    def _postpone(self, picks: Array) -> None:
        """Leave these rows to numerical work, unless they already have a fault."""
        found = self.batch.faults
        rows = picks if len(picks) else slice(None)
        found[rows] = np.where(found[rows], found[rows], PENDING)
        self.batch.fault_count += 1

    def _numerically(
        self, kernel: Callable[..., None], row_cost: float, arguments: Callable[[], Sequence[Any]]
    ) -> None:
        """Run one of `numerical` over the pending rows. `arguments` makes fresh scratch."""
        room = 2 * (self._longest + self._parts * 2 + self._counted * counts.MOST_LISTED)
        found = self.batch.faults
        pending = np.flatnonzero(found >= PENDING)

        def work(start: int, stop: int) -> int:
            own, rest = self._own(), arguments()
            pieces, pool = np.empty((_BLOCK, self._parts, FIELDS)), np.empty(room + 2**15)
            while start < stop:
                picks = pending[start : min(start + _BLOCK, stop)]
                count = kernels.describe_rows(picks, *self._head, own, found, pieces, pool, room)
                kernel(picks[:count], pieces, pool, found, *rest)
                start += count
            return 0

        share(work, len(pending), row_cost * (self._parts + self._longest / 30))

    def _any_pending(self) -> bool:
        batch = self.batch
        if batch.fault_count and batch.missing is not None:
            batch.faults[batch.missing.to_numpy()] = faults.NOT_A_NUMBER
        return bool(batch.fault_count and batch.faults.max(initial=0) >= PENDING)

    def _integrating(self, results: Array) -> tuple[Any, ...]:
        held = numbers_of(self.loss)
        values = np.concatenate([np.empty(len(self.parameters) + 1), held])
        scratch = np.empty(integration.scratch_size(self.rows.longest))
        return results, callback_of(self.loss), self.parameters, values, scratch, bool(held)

    def optima(
        self, limits: Array, choices: Array, slopes: Array = NO_SLOPES, picks: Array = ALL_ROWS
    ) -> Array:
        """The best predictions, with `slopes` times the prediction added to each row's loss."""
        rule, results = self.loss.prototype, output(self.batch.height)
        allowed = limits, choices
        if isinstance(rule, Unknown):
            self._postpone(picks)
        else:
            left = self._quick_optima(picks, results, limits, choices, slopes)
            self._exactly(
                kernels.exact_optima, left, results, rule, self.parameters, *allowed, slopes
            )
        if isinstance(rule, Outside | Minkowski) and self._any_pending() and self.has_atoms():
            size = 5 * (self._longest + 256 + self._counted * counts.MOST_LISTED)
            shared = results, isinstance(rule, Outside), self.parameters, *allowed
            self._numerically(numerical.atom_optima, 2_000, lambda: (*shared, np.empty(size)))
        if self._any_pending():
            size = 2 * candidates.capacity(self._longest, len(choices))
            self._numerically(
                numerical.search_optima,
                30_000,
                lambda: (*self._integrating(results), *allowed, slopes, np.empty(size)),
            )
        return results

    def _quick_optima(
        self, picks: Array, results: Array, limits: Array, choices: Array, slopes: Array
    ) -> Array | None:
        rows, prices = self.rows, self.series[1:3]
        fixed = all(len(price) == 1 for price in prices) and not len(slopes)
        moved = self._is(Moved, Linear) and isinstance(self.forecast.prototype.base, Normal)
        if self._is(Normal, Linear) or (moved and not len(limits)):
            forecasts = bell.fitted(), rows.sources, rows.moves
            cost = (2 if fixed else 8) + 10 * len(limits)
            rest = self.parameters, fixed, limits, choices, slopes
            return self._quickly(shortcuts.normal_optima, cost, picks, results, *forecasts, *rest)
        normals = all(isinstance(family.prototype, Normal) for family in self.forecast.families)
        free = not (len(limits) or len(slopes) or len(picks))
        if (
            self._is(Either, Linear)
            and normals
            and free
            and 3 * self._parts <= shortcuts.MOST_RANKED
        ):
            pool = bell.fitted(), rows.sources, rows.moves, self.parameters
            return self._quickly(shortcuts.pooled_optima, 30 * self._parts, picks, results, *pool)
        plain = fixed and not len(rows.paired) and not len(limits) and self.batch.height > 1
        if not (plain and (self._is(Samples, Squared) or self._is(Samples, Linear))):
            return picks
        under, over = (price.cast(pl.Float64).fill_null(0)[0] for price in prices)
        if not 0 < min(under, over) <= under + over < math.inf:
            return picks
        if self._is(Samples, Squared):
            if under != over or len(rows.offsets) <= self.batch.height:
                return picks
            lists = rows.sources, rows.offsets
            return self._quickly(shortcuts.sample_means, rows.longest, picks, results, *lists)
        members, column = (
            rows.sources,
            fields_of(fields_of(self.forecast.parameters(self.series[0]))[0])[0],
        )
        if rows.longest > shortcuts.MOST_RANKED or isinstance(column.dtype, pl.List):
            return picks
        if isinstance(column.dtype, pl.Array):
            members = table_of(self.batch.slots(column, column.dtype.size))
        rank = max(math.ceil(under / (under + over) * len(members) * REACHED) - 1, 0)
        arguments = members, shortcuts.selection_network(len(members), rank), rank
        return self._quickly(shortcuts.ranked_samples, 2 * len(members), picks, results, *arguments)

    def has_atoms(self) -> bool:
        return any(not hasattr(family.prototype, "point") for family in self.forecast.families)

    def utilities(self, predictions: Array, picks: Array = ALL_ROWS) -> Array:
        """The expected utility of each prediction, which are a table of one source."""
        rule, results = self.loss.prototype, output(self.batch.height)
        if isinstance(rule, Unknown):
            self._postpone(picks)
        else:
            left: Array | None = picks
            if self._is(Normal, Linear):
                arguments = bell.fitted(), self.rows.sources, self.parameters, predictions
                left = self._quickly(shortcuts.normal_utilities, 8, picks, results, *arguments)
            self._exactly(
                kernels.exact_utilities, left, results, rule, self.parameters, predictions
            )
        if self._any_pending():
            self._numerically(
                numerical.integrate_utilities,
                2_000,
                lambda: (*self._integrating(results), predictions),
            )
        return results

    def hindsight(self, limits: Array, choices: Array) -> Array:
        """The expected utility if each row's outcome were known before predicting."""
        results, searched = np.zeros(self.batch.height), isinstance(self.loss.prototype, Unknown)
        # A built-in loss is 0 for an exact prediction.
        if searched or len(limits):
            self._postpone(ALL_ROWS)

        def arguments() -> Sequence[Any]:
            sizes = 2 + integration.scratch_size(0), 2 * candidates.capacity(0, 0)
            inner = np.empty((1, FIELDS)), np.empty(sizes[0]), np.empty(sizes[1])
            return *self._integrating(results), limits, choices, *inner

        if self._any_pending():
            self._numerically(numerical.hindsight_utilities, 2e6 if searched else 3e4, arguments)
        return results

    def masses(self, breaks: Array) -> Array:
        """The probability of each interval between the breaks, for each row."""
        results = output(len(breaks) + 1, self.batch.height)
        left: Array | None = ALL_ROWS
        if self._is(Normal):
            arguments = bell.fitted(), self.rows.sources, breaks
            left = self._quickly(
                shortcuts.normal_masses, 6 * len(breaks), ALL_ROWS, results, *arguments
            )
        self._exactly(kernels.interval_masses, left, results, breaks)
        return results

    def source(self, *arrays: Array) -> Array:
        """Arrays over the rows, in the form in which kernels read columns."""
        return table_of([self.batch.view(array) for array in arrays])

    def finish(self, result: pl.Series, strict: bool, reasons: Mapping[int, str]) -> pl.Series:
        """Raise or give null for the rows with a fault. `reasons` word those of invalid input."""

        def complain(row: int, fault: int) -> UtilityError:
            parameters = str(value_at(self.forecast.parameters(self.series[0]), row))
            shown = [f"{self.forecast.name} {parameters[:300]}"] + [
                f"{what[0].lower()}{what[1:]} is {value_at(column, row)}"
                for (what, _), column in zip(self.extras, self.series[1:], strict=True)
            ]
            invalid = {
                faults.OUT_OF_RANGE: f"the forecast is invalid: {self.forecast.requirement}",
                faults.BAD_PARAMETER: f"{self.loss.name} needs {self.loss.requirement}",
                BELOW_ZERO: IS_BELOW_ZERO,
                POLE: HAS_POLE,
                **reasons,
            }
            kind = InvalidDataError if fault in invalid else NoSolutionError
            bounds_help = (
                fault in (faults.UNBOUNDED, FUNCTION_RAISED) and faults.NOTHING_ALLOWED in reasons
            )
            return kind(
                f"In one row {(_NO_SOLUTION | invalid)[fault]}. That row: {'; '.join(shown)}.",
                *[_SET_BOUNDS] * bounds_help,
                *[SAY_IF_POSSIBLE] * (fault == BELOW_ZERO),
                *[KEEP_FROM_POLE] * (fault == POLE),
                _SKIP,
            )

        return nulled(result, self.batch.unusable(strict, complain))
