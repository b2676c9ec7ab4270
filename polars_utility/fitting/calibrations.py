"""Fitting a calibration on labelled rows."""

from typing import Literal

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns, single
from polars_utility.errors import Advice, InvalidDataError, SpecificationError, UtilityError
from polars_utility.evaluation.frames import Frame, Keys, key_names
from polars_utility.fitting.groups import adjusted, group_maps
from polars_utility.fitting.maps import fit_map
from polars_utility.fitting.rows import (
    Labelled,
    digest_of,
    effective,
    levelled,
    read_log_scores,
    read_rows,
    too_few_outcomes,
)
from polars_utility.fitting.softmax import Rows
from polars_utility.labels import Labels, listed
from polars_utility.probabilities.binding import Outcomes
from polars_utility.probabilities.calibration import (
    METHODS,
    Calibration,
    Map,
    calibrated_logits,
)
from polars_utility.probabilities.calibration_keys import as_keys

type Method = Literal["auto", "temperature", "platt", "isotonic", "vector", "matrix"]

_MOST_GROUPS = 20_000
_PASS_LOGITS = Advice("logits", "For logits, log-probabilities or margins, pass logits=True.")


def fit_calibration(
    frame: Frame,
    *,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    logits: bool = False,
    method: Method = "auto",
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    strict: bool = True,
) -> Calibration:
    """Learn, from rows that the model was not trained on, what its scores really mean.

    Rows with a null score, outcome or weight are left out. The same rows give the same result.

    Args:
        frame: An eager or a lazy frame.
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        actual: The outcome that each row turned out to have.
        outcomes: What each column or slot stands for, where the names do not say.
        logits: Take any real scores, such as logits or margins, in place of probabilities.
        method: `"auto"` bends the scores as far as the rows give reason to. `"temperature"` fits
            one slope, and keeps the likeliest outcome. `"platt"` adds a shift for each outcome,
            `"vector"` a slope for each, and `"matrix"` a weight for each pair. `"isotonic"` fits
            rising steps.
        weights: Each row's importance. Only their ratios matter.
        by: Columns whose groups are calibrated apart. Small and unseen groups, and rows with a
            null key, lean on the overall fit.
        strict: Raise on an invalid row, or else leave it out.

    Returns:
        A `Calibration`, for `calibrate` or for a `Policy`.

    Raises:
        BindingError: If the columns or the actual labels do not match the outcomes.
        InvalidDataError: If a row is invalid, or the rows have fewer than two outcomes.
        SpecificationError: If the method is unknown, or a matrix would be too large.

    Examples:
        >>> truth = ["bad"] * 10 + ["ok"] * 90 + ["bad"] * 60 + ["ok"] * 40
        >>> rows = pl.DataFrame({"p_bad": [0.01] * 100 + [0.99] * 100, "truth": truth})
        >>> fitted = pu.fit_calibration(rows, probabilities="p_bad", actual="truth")
        >>> rows.select(pu.calibrate("p_bad", fitted).round(1).unique().sort()).rows()
        [(0.1,), (0.6,)]
    """
    return fit_for(
        frame, None, probabilities=probabilities, actual=actual, outcomes=outcomes, logits=logits,
        method=method, weights=weights, by=by, strict=strict,
    )  # fmt: skip


def fit_for(
    frame: Frame,
    labels: Labels | None,
    *,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    logits: bool = False,
    method: str = "auto",
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    strict: bool = True,
) -> Calibration:
    """`fit_calibration`, where `labels` may be the outcomes of a table."""
    require_method(method)
    for key in {*key_names(by)} & {*single(actual, "actual").meta.root_names()}:
        raise SpecificationError(
            f"{key!r} gives the actual outcome, which new rows will not have. Take it out of by=."
        )
    reader = read_log_scores(logits)
    try:
        rows = read_rows(
            frame, labels, probabilities, actual, outcomes, reader, strict, weights, by
        )
    except UtilityError as error:
        # A fit takes logits as they are, since a softmax would flatten large ones.
        advice = (_PASS_LOGITS if a.remedy == "logits" else a for a in error.advice)
        raise type(error)(error.cause, *advice) from None
    return fit_rows(rows, method, bool(logits))


def require_method(method: str) -> None:
    if method not in METHODS:
        raise SpecificationError(f"The method must be one of {listed(METHODS)}, not {method!r}.")


def fit_rows(rows: Labelled, method: str, logits: bool) -> Calibration:
    width = len(rows.outcomes)
    weights, shifts = np.ones(len(rows.actual)), np.zeros(width)
    if rows.weights is not None:
        # Weights that undo undersampling would leave a rare outcome the evidence of a few rows. So
        # each outcome's rows count in full, and shifts restore the balance. A temperature has none.
        weights = rows.weights
        if method != "temperature":
            weights, shifts = levelled(weights, rows.actual, width)
        weights = effective(weights)
    counts = np.bincount(rows.actual, weights, width)
    if np.count_nonzero(counts) < 2:
        raise too_few_outcomes((rows.outcomes[counts.argmax()],))
    stated = Rows(rows.scores, rows.actual, weights, float(shifts[1] - shifts[0]))
    overall = fit_map(method, stated)
    if not counts.all():
        # An outcome that no row has counts as often as the calibration expects it.
        some = stated.sample(2_000)
        _, chances = some.chances(calibrated_logits(overall, some.scores))
        counts = np.where(counts, counts, (chances.mean(axis=1) * counts.sum()).clip(1e-6, 0.5))
    groups = _groups(rows.keys, method, overall, stated) if rows.keys.width else {}
    if shifts.any():
        counts, overall = counts * np.exp(shifts), adjusted(overall, 1.0, shifts)
        groups = {key: adjusted(own, 1.0, shifts) for key, own in groups.items()}
    return Calibration(
        method=method,
        outcomes=rows.outcomes,
        logits=logits,
        columns=tuple(rows.layout.names or [rows.layout.name]),
        priors=dict(zip(rows.outcomes, (counts / counts.sum()).tolist(), strict=True)),
        rows=len(rows.actual),
        digest=digest_of(rows),
        overall=overall,
        by=tuple(rows.keys.columns),
        groups=groups,
    )


def _groups(keys: pl.DataFrame, method: str, overall: Map, stated: Rows) -> dict[Labels, Map]:
    keys = pl.DataFrame({str(i): as_keys(column) for i, column in enumerate(keys)})
    distinct = keys.drop_nulls().unique().sort(pl.all())
    if distinct.height > _MOST_GROUPS:
        raise InvalidDataError(
            f"The rows fall into {distinct.height:,} groups, and a calibration holds at most "
            f"{_MOST_GROUPS:,}. Group by coarser keys."
        )
    if distinct.is_empty():
        return {}
    numbers = keys.join(distinct.with_row_index(), keys.columns, "left", maintain_order="left")
    members = stated.take(numbers["index"].is_not_null().to_numpy())
    groups = numbers["index"].drop_nulls().to_numpy().astype(np.intp)
    return dict(zip(distinct.rows(), group_maps(method, overall, members, groups), strict=True))
