"""Decision curve analysis (Vickers and Elkin, 2006)."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import read_only
from polars_utility._engine.decimals import as_decimal
from polars_utility._engine.expressions import is_number, require_numeric, single
from polars_utility._engine.kernels.rows import RANGE_TOLERANCE
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation.curves.columns import (
    Grouped,
    Models,
    assemble,
    gather_rows,
    grouped,
    model_columns,
    outcomes_in,
    spoken_for,
)
from polars_utility.evaluation.curves.treated import Cohort, Mass, Share, Treated
from polars_utility.evaluation.frames import Frame, Keys, coded, dtype_of, key_names
from polars_utility.evaluation.payouts import NAN_AS_NULL
from polars_utility.evaluation.sums import ratio
from polars_utility.labels import Label, Labels, listed, named_by, positive
from polars_utility.probabilities.layout import Layout

# A risk of 0.15 reaches the 0.15000000000000002 of np.arange, and 1 - 0.9 reaches 0.1.
_ROUNDING = 1e-12
_SURVIVAL = re.compile(
    r"(?!.*risk).*(surv(?!e)|alive|(event|relapse|recurrence|disease|progression).?free"
    r"|(?<![a-z])not?[_ .-](event|relapse|recur|disease|progress|dea[dt]))",
    re.IGNORECASE,
)
_CENSORING = re.compile(r".*(censor|cnsr|(?<![a-z])cens(?![a-z]))", re.IGNORECASE)


def decision_curve(
    frame: Frame,
    *,
    probability: Models,
    actual: str | pl.Expr,
    thresholds: Iterable[float] | None = None,
    outcome: Label | None = None,
    harm: float | Mapping[str, float] = 0,
    prevalence: float | None = None,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    time: str | pl.Expr | None = None,
    horizon: float | datetime.timedelta | None = None,
    confidence: float | None = None,
) -> pl.DataFrame:
    """The net benefit of treating where the probability is at or above each threshold.

    Args:
        frame: A DataFrame or a LazyFrame. Rows with a null in any of the columns are left out.
        probability: The probability of the event: a column, a list of them, or a mapping from a
            model's name to one.
        actual: The outcome. With `time`, it says whether the event was seen.
        thresholds: From 0 up to, but not including, 1. The default is 0, 0.01, ..., 0.99.
        outcome: The event, where the column's name does not say. With `time` it is needed, unless
            the event is 1 or True.
        harm: What is subtracted from the net benefit of every model, or of each that is named.
        prevalence: It replaces the observed share of events, as a case-control study needs.
        weights: A weight of at least 0 for each row.
        by: The names of columns to group by.
        time: The time to the event, or to the end of follow-up: a number or a Duration. The risk
            among the treated rows is then the Kaplan-Meier estimate.
        horizon: The time by which the event is predicted, in the same units or as a timedelta.
        confidence: The level of an interval at each threshold, such as 0.95.

    Returns:
        The keys, `model`, `threshold`, `net_benefit`, `net_intervention_avoided`, `tp_rate` and
        `fp_rate`; the rates are shares of all rows. `confidence` adds `lower` and `upper` for the
        net benefit. The models `all` and `none` treat everyone and no one. Values are null where
        follow-up of the treated rows ends before the horizon. Last comes `n_missing`, the
        group's rows that were left out.

    Raises:
        SpecificationError: An option is out of range, or the options do not go together.
        BindingError: There are not two outcomes, or it is unclear which is the event.
        InvalidDataError: A probability, a time or a weight is invalid.

    Examples:
        >>> log = pl.DataFrame({"risk": [0.1, 0.3, 0.8, 0.9], "ill": [0, 1, 0, 1]})
        >>> curve = pu.decision_curve(log, probability="risk", actual="ill", thresholds=[0.2])
        >>> curve.select("model", "net_benefit").rows()
        [('risk', 0.4375), ('all', 0.375), ('none', 0.0)]
    """
    levels = _levels(thresholds)
    for name, value in ("prevalence", prevalence), ("confidence", confidence):
        if value is not None and not (is_number(value) and 0 < value < 1):
            raise SpecificationError(f"{name} must be between 0 and 1, not {value!r}.")
    (models, _), truth = model_columns(frame, probability), single(actual, "actual")
    harms = dict(harm) if isinstance(harm, Mapping) else dict.fromkeys(models, harm)
    if {"all", "none"} & set(models):
        raise SpecificationError("No model may be called all or none; give it another name.")
    if set(harms) - set(models):
        raise SpecificationError(f"harm must name only the models {listed(models)}.")
    if not all(is_number(value) and math.isfinite(value) for value in harms.values()):
        raise SpecificationError(f"harm must be a finite number for each model, not {harm!r}.")
    columns, end = _follow_up(frame, time, horizon, prevalence)
    labels, events = _two_labels(frame, truth), set()
    for i, column in enumerate(models.values()):
        Layout(dtype_of(frame, pl.struct(column))).refuse_logits()
        events.add(spoken_for(frame, column, truth, labels, outcome))
        columns[f"score {i}"] = column
    if len(events) > 1:
        raise BindingError(f"The models {listed(models)} speak for different outcomes.")
    (event,) = events
    if time is not None and outcome is None and event != positive(labels):
        raise _unclear_event(labels[event])
    if time is not None:
        _refuse_reversed(models.values(), truth, labels, outcome)
    # Every model is judged on the same rows, so that one treat-all line serves them all.
    columns["code"] = coded(truth, labels)
    rows, missing = gather_rows(frame, key_names(by), weights, "code", labels, **columns)
    groups, cohort = _cohort(rows.with_columns(positive=pl.col("code") == event).drop("code"), end)
    z = None if confidence is None else NormalDist().inv_cdf(0.5 + confidence / 2)
    curves = {}
    for i, name in enumerate(models):
        scores = groups.rows[f"score {i}"]
        # A Float32 score that was stored as a threshold is treated there.
        cuts = pl.Series(levels).cast(scores.dtype if scores.dtype.is_float() else pl.Float64)
        reached = cuts.cast(pl.Float64).to_numpy() * (1 - _ROUNDING)
        treated = cohort.treated(_probabilities(scores, name), reached)
        curves[name] = _Benefit(treated, slice(1, None), levels, prevalence, z, harms.get(name, 0))
    curves["all"] = _Benefit(treated, slice(0, 1), levels, prevalence, z, 0)
    tables = {name: curve.columns() for name, curve in curves.items()}
    tables["none"] = dict.fromkeys(
        tables["all"], np.where(treated.rows.weight[:, :1] > 0, 0, np.nan)
    )
    shape, frames = (len(cohort.edges) - 1, len(levels)), {}
    for name, own in tables.items():
        avoided = ratio(own["net_benefit"] - tables["all"]["net_benefit"], levels / (1 - levels))
        values = {
            "threshold": levels,
            "net_benefit": own["net_benefit"],
            "net_intervention_avoided": avoided,
        } | own
        flat = {key: np.broadcast_to(value, shape).ravel() for key, value in values.items()}
        frames[name] = groups.frame(np.full(*shape), flat)
    return assemble(frames, True, missing)


def _refuse_reversed(
    scores: Iterable[pl.Expr], actual: pl.Expr, labels: Labels, outcome: Label | None
) -> None:
    """Survival tools often state the opposite of a risk, or of an event."""
    # A name that holds a label is already known to agree with the event.
    names = [name for name in map(_own_name, scores) if named_by(name, labels) is None]
    for name in filter(_SURVIVAL.match, names):
        raise BindingError(
            f"With time=, the probability must be that of the event, but {name!r} says survival. "
            f"Pass (1 - pl.col({name!r})).alias('risk'); or rename it, if it is a risk."
        )
    name = _own_name(actual)
    if outcome is None and (_CENSORING.match(name) or _SURVIVAL.match(name)):
        raise BindingError(
            f"Does {labels[1]!r} in {name!r} mark the event, or a row whose follow-up ended "
            "without it?",
            Advice(
                "name_outcome",
                f"Name the event: outcome={labels[0]!r} or outcome={labels[1]!r}.",
                {"outcomes": labels},
            ),
        )


def _own_name(column: pl.Expr) -> str:
    """A computed column inherits a name that says nothing of it."""
    return column.meta.output_name() if column.meta.is_column() else ""


def _unclear_event(named: Label) -> BindingError:
    """A model may give the chance of the event or of surviving, and its name fits either."""
    return BindingError(
        f"The probability is that of {named!r}. Does {named!r} mark the event, or a row whose "
        "follow-up ended without it?",
        Advice(
            "name_event",
            f"If it is the event, pass outcome={named!r}. If not, pass one minus the probability, "
            "as (1 - pl.col(...)).alias('risk'), and the event as outcome=.",
            {"outcome": named},
        ),
    )


class _Benefit:
    """One line of the curve, from some columns of `treated`."""

    def __init__(
        self, treated: Treated, at: slice, levels: Array, prevalence: float | None,
        z: float | None, harm: float,
    ) -> None:  # fmt: skip
        self.odds, self.prevalence, self.z, self.harm = levels / (1 - levels), prevalence, z, harm
        self.rows, self.events = (Mass(m.weight[:, at], m.squares[:, at]) for m in treated[:2])
        self.risk = Share(treated.risk.value[:, at], treated.risk.size[:, at])
        self.influence, self.treats_all = treated.influence[:, at], at.start == 0
        self.everyone, self.all_events = treated.rows.everyone(), treated.events.everyone()

    @np.errstate(all="ignore")
    def columns(self) -> dict[str, Array]:
        true, false, centre, variance = self._case_control() if self.prevalence else self._cohort()
        benefit = true - self.odds * false
        columns = {"net_benefit": benefit - self.harm, "tp_rate": true, "fp_rate": false}
        if self.z is not None:
            margin = self.z * np.sqrt(np.maximum(variance, 0))
            columns["lower"] = np.minimum(centre - margin, benefit) - self.harm
            columns["upper"] = np.maximum(centre + margin, benefit) - self.harm
        return columns

    def _cohort(self) -> tuple[Array, Array, Array, Array]:
        """The two rates, then the centre and the variance of the interval."""
        share = Share.of(self.rows, self.everyone)
        true = np.where(share.value == 0, 0, share.value * self.risk.value)
        (q, q_variance), (risk, risk_variance) = share.smoothed(hits=2), self.risk.smoothed()
        covariance = np.nan_to_num((1 - share.value) * self.influence / self.everyone.weight)
        per_risk, per_row = (1 + self.odds) * q, risk * (1 + self.odds) - self.odds
        variance = per_risk**2 * risk_variance + per_row**2 * q_variance
        return true, share.value - true, q * per_row, variance + 2 * per_risk * per_row * covariance

    def _case_control(self) -> tuple[Array, Array, Array, Array]:
        assert self.prevalence is not None
        gain, loss = self.prevalence, self.odds * (1 - self.prevalence)
        found = Share.of(self.events, self.all_events)
        alarms = Share.of(self.rows.less(self.events), self.everyone.less(self.all_events))
        (a, a_variance), (b, b_variance) = (
            (share.value, np.zeros(1)) if self.treats_all else share.smoothed()
            for share in (found, alarms)
        )
        rates = found.value * gain, alarms.value * (1 - gain)
        return *rates, gain * a - loss * b, gain**2 * a_variance + loss**2 * b_variance


def _levels(thresholds: Iterable[float] | None) -> Array:
    if is_number(thresholds):
        raise SpecificationError(f"Give the thresholds as a list, such as [{thresholds}].")
    cuts = list(np.arange(100) / 100 if thresholds is None else thresholds)
    if not cuts or not all(is_number(cut) and 0 <= cut < 1 for cut in cuts):
        raise SpecificationError(f"thresholds must be at least 0 and below 1; got {listed(cuts)}.")
    return np.unique([float(as_decimal(cut)) for cut in cuts])


def _follow_up(
    frame: Frame, time: str | pl.Expr | None, horizon: Any, prevalence: float | None
) -> tuple[dict[str, pl.Expr], float]:
    """The column `time` if rows are censored, and the horizon in its units."""
    if time is None and horizon is None:
        return {}, math.inf
    if time is None or horizon is None or prevalence is not None:
        raise SpecificationError(
            "Censored outcomes need both time= and horizon=, and no prevalence=."
        )
    column = single(time, "time")
    if isinstance(horizon, np.timedelta64):
        if np.datetime_data(horizon.dtype)[0] in ("Y", "M", "generic"):
            raise SpecificationError(f"{horizon!r} has no fixed length. Give the horizon in days.")
        horizon = horizon.astype("timedelta64[us]").item()
    dtype, is_span = dtype_of(frame, column), isinstance(horizon, datetime.timedelta)
    if dtype.is_temporal() and dtype != pl.Duration:
        raise BindingError(f"time has type {dtype}; subtract the start of follow-up from it.")
    if (dtype == pl.Duration) != is_span:
        raise SpecificationError(
            f"time has type {dtype} and horizon is {horizon!r}. Give a timedelta for a Duration, "
            "and a number for numbers."
        )
    if is_span:
        column, horizon = column.dt.total_microseconds(), horizon / datetime.timedelta(0, 0, 1)
    else:
        require_numeric(dtype, "time")
    if not (is_number(horizon) and 0 < horizon < math.inf):
        raise SpecificationError(f"horizon must be a time above 0, not {horizon!r}.")
    stored = pl.Series([float(horizon)]).cast(dtype if dtype.is_float() else pl.Float64)
    return {"time": column.cast(pl.Float64)}, stored.item()


def _cohort(rows: pl.DataFrame, horizon: float) -> tuple[Grouped, Cohort]:
    times = None
    if "time" in rows:
        times = rows["time"].to_numpy()
        if not (times >= 0).all():
            value = times[~(times >= 0)][0]
            cause = f"A time is {value}; times must be at least 0."
            raise InvalidDataError(cause, *[NAN_AS_NULL] * math.isnan(value))
        if times.max(initial=0) < horizon and not rows["positive"].all():
            raise InvalidDataError(
                "No row was followed as far as the horizon, so the risk by then is unknown. "
                "Use an earlier horizon, in the same units as the times."
            )
        later = pl.col("time") > horizon
        rows = rows.with_columns(positive=pl.col("positive") & ~later)
        rows = pl.concat([rows.filter(later), rows.filter(~later).sort("time", descending=True)])
    groups = grouped(rows)
    rows = groups.rows
    weights = rows["weight"].to_numpy() if "weight" in rows else None
    return groups, Cohort(
        groups.edges,
        rows["positive"].to_numpy(writable=True),
        None if weights is None else weights / (weights.max(initial=0) or 1),
        None if times is None else rows["time"].to_numpy(writable=True),
        horizon,
    )  # fmt: skip


def _probabilities(scores: pl.Series, name: str) -> Array:
    values = scores.cast(pl.Float64).to_numpy()
    low, high = values.min(initial=0.5), values.max(initial=0.5)
    if not -RANGE_TOLERANCE <= low <= high <= 1 + RANGE_TOLERANCE:
        cause = f"{name!r} holds {low if low < 0 else high}, which is no probability."
        if math.isnan(low):
            raise InvalidDataError(cause, NAN_AS_NULL)
        logits = Advice("logits", "For logits, use .utility.from_logits() first.")
        raise InvalidDataError(cause + " For percentages, divide by 100." * int(low >= 0), logits)
    return read_only(values.clip(0, 1) if low < 0 or high > 1 else values)


def _two_labels(frame: Frame, actual: pl.Expr) -> Labels:
    labels = outcomes_in(frame, actual)
    if len(labels) != 2:
        raise BindingError(
            f"A decision curve needs two outcomes, but the actual values are {listed(labels)}. "
            "Pass a Boolean that is true for the outcome whose probability is given, such as "
            "actual=pl.col('y') == 'ill' for p_ill."
        )
    return labels
