"""Checks on the optima of a user's function, which a flaw in it may have led astray."""

from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Restrictions
from polars_utility.decisions.continuous.below_zero import (
    BELOW_ZERO,
    POLE,
    gains_below_zero,
    is_pole,
)
from polars_utility.decisions.continuous.job import OVERFLOWS, Job
from polars_utility.forecast.column import Forecast
from polars_utility.forecast.continuous import point
from polars_utility.losses.functions import Unknown, may_overflow

# It stays below 0 when a forecast's scale divides it.
_JUST_BELOW_ZERO = -1e-100
# A normal forecast of an amount leaves some chance below 0, without meaning to.
_NO_CHANCE = 1e-6


def doubt(job: Job, best: Array, limits: Restrictions) -> None:
    """Fault the optima that only a flaw in a user's function has led to."""
    if limits.open:
        doubt_below_zero(job, best)
    doubt_poles(job, best, limits)
    if may_overflow(job.loss):
        _doubt_overflow(job, best, limits)


def _doubt_overflow(job: Job, best: Array, limits: Restrictions) -> None:
    """An overflow looks like a ban, and so stops the search short of the optimum."""
    if not len(rows := np.flatnonzero(job.batch.faults == 0)):
        return
    some, stopped = _anew(job, rows), np.zeros(len(rows), bool)
    gap: Any = np.diff(limits.choices).max(initial=0)
    if limits.gapped and not len(limits.choices):
        gap = some.series[-1].cast(pl.Float64).to_numpy()
    for side in -1, 1:
        near = Job(job.forecast, some.series, job.extras, job.loss)
        beside = best[rows] + side * np.maximum(1e-4 * np.abs(best[rows]), gap)
        near.utilities(near.source(beside))
        stopped |= near.batch.faults == faults.UNSETTLED
    _reject(job, rows[stopped], OVERFLOWS)


def doubt_below_zero(job: Job, best: Array) -> None:
    """For optima without bounds: fault the negative ones that the function cannot mean."""
    if not isinstance(job.loss.prototype, Unknown):
        return
    rows = np.flatnonzero((best < 0) & (job.batch.faults == 0))
    if not len(rows):
        return
    some = _anew(job, rows)
    amounts = _chance_below_zero(some) < _NO_CHANCE
    gaining = rows[gains_below_zero(best[rows], amounts, partial(_worth, some))]
    # Where an outcome can be negative, so can the optimum, unless a pole has drawn it there.
    signed = rows[~amounts]
    drawn = signed[_has_pole(_anew(job, signed), best[signed], 1)] if len(signed) else signed
    _reject(job, gaining, BELOW_ZERO)
    _reject(job, drawn, POLE)


def doubt_poles(job: Job, best: Array, limits: Restrictions) -> None:
    """Fault the optima at a pole that a negative draw, or an allowed negative value, reaches."""
    has_draws = job.has_atoms() or job.forecast.name == "point"
    if not (isinstance(job.loss.prototype, Unknown) and has_draws):
        return
    rows = np.flatnonzero(job.batch.faults == 0)
    if len(rows):
        is_allowed = (best[rows] < 0) & (not limits.open)
        rows = rows[(_chance_below_zero(_anew(job, rows)) > 0) | is_allowed]
    if len(rows):
        some = _anew(job, rows)
        if limits.open and limits.gapped:
            rows = rows[_has_pole(some, best[rows], -1)]
        else:
            rows = rows[is_pole(best[rows], np.abs(best[rows]), partial(_worth, some))]
        _reject(job, rows, POLE)


def _reject(job: Job, rows: Array, fault: int) -> None:
    """As `Batch.reject`, for positions in place of a mask."""
    job.batch.faults[rows] = fault
    job.batch.fault_count += len(rows)


def _chance_below_zero(job: Job) -> Array:
    breaks = job.source(np.full(job.batch.height, _JUST_BELOW_ZERO))
    return np.asarray(job.masses(breaks)[0])


def _anew(job: Job, rows: Array) -> Job:
    """A job for some rows, with faults of its own, which say nothing of the optima."""
    series = [s if len(s) == 1 else s.gather(rows) for s in job.series]
    return Job(job.forecast, series, job.extras, job.loss)


def _worth(job: Job, predictions: Array) -> Array:
    some = Job(job.forecast, job.series, job.extras, job.loss)
    values = some.utilities(some.source(predictions))
    return np.where((some.batch.faults == 0) & np.isfinite(values), values, np.nan)


def _has_pole(job: Job, best: Array, sign: int) -> Array:
    """Whether a known outcome of this sign has its optimum at a pole on the other side of 0.

    An integral or a step can hide such a pole, and still be drawn to it.
    """
    outcomes = sign * np.clip(np.abs(best), 1, 1e6)
    known = pl.DataFrame({"outcome": outcomes}).select(pl.struct(point("outcome"))).to_series()
    series = [known, *job.series[1 : 1 + len(job.parameters)]]
    some = Job(Forecast(cast(pl.Struct, known.dtype)), series, job.loss.extras, job.loss)
    optima = some.optima(some.others, np.empty(0))
    across = (some.batch.faults == 0) & (optima * outcomes < 0)
    return is_pole(np.where(across, optima, np.nan), np.abs(outcomes), partial(_worth, some))
