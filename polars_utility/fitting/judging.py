"""How far stated probabilities are from the truth, and what that costs."""

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns
from polars_utility._engine.lanes import Array
from polars_utility.decisions.decide import decide
from polars_utility.errors import InvalidDataError, SpecificationError
from polars_utility.evaluation import compare
from polars_utility.evaluation.frames import Frame, Keys, as_query, key_names, require_distinct
from polars_utility.fitting.calibrations import Method, fit_rows, require_method
from polars_utility.fitting.luck import gap_variance
from polars_utility.fitting.rows import read_log_scores, read_probabilities, read_rows, shuffled
from polars_utility.labels import Label, index_of, text
from polars_utility.policy.targets import as_share
from polars_utility.probabilities.binding import Outcomes
from polars_utility.probabilities.calibration_step import calibrate
from polars_utility.probabilities.transforms import from_logits
from polars_utility.tables.table import TableLike, as_table

_CURVE = ["outcome", "n", "stated", "observed", "lower", "upper"]
_LOSS = ["n", "mean_utility", "calibrated_utility", "difference", "standard_error"]
_FOLDS = 5


def calibration_curve(
    frame: Frame,
    *,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    outcome: Label | None = None,
    bins: int = 10,
    confidence: float = 0.95,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    strict: bool = True,
) -> pl.DataFrame:
    """How often an outcome came true, against the probability that was stated for it.

    Bins are a compromise between equal counts and equal widths, so that both the crowded and the
    sparse probabilities show. Equal probabilities share a bin. Rows with a null are left out.

    Args:
        frame: An eager or a lazy frame.
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        actual: The outcome that each row turned out to have.
        outcomes: What each column or slot stands for, where the names do not say.
        outcome: The outcome to look at. Of two, the default is that of the last column; of more,
            it is each row's likeliest.
        bins: The most bins to have.
        confidence: That of each bin's interval, which is Clopper and Pearson's. With weights, it
            is taken from the effective number of rows with the outcome, and of rows without.
        weights: Each row's importance. Only their ratios matter.
        by: Columns whose groups each get a curve.
        strict: Raise on an invalid row, or else leave it out.

    Returns:
        The keys, then `outcome` as text (null for the likeliest), `n`, the mean `stated`
        probability, the `observed` share, and its `lower` and `upper` bounds.

    Raises:
        BindingError: If the columns or the actual labels do not match the outcomes.
        InvalidDataError: If a row is invalid, or none is usable.
        SpecificationError: If `bins` or `confidence` makes no sense.

    Examples:
        >>> rows = pl.DataFrame({"p_bad": [0.25] * 4 + [0.75] * 4, "truth": ["ok", "bad"] * 4})
        >>> curve = pu.calibration_curve(rows, probabilities="p_bad", actual="truth")
        >>> curve.select("outcome", "n", "stated", "observed").rows()
        [('bad', 4, 0.25, 0.5), ('bad', 4, 0.75, 0.5)]
    """
    from scipy.special import betaincinv

    tail, keys = (1 - as_share(confidence, "confidence")) / 2, key_names(by)
    require_distinct(keys, _CURVE)
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise SpecificationError(f"bins must be a whole number from 1 up, not {bins!r}.")
    rows = read_rows(
        frame, None, probabilities, actual, outcomes, read_probabilities, strict, weights, by
    )
    which: Array | int
    if outcome is None and len(rows.outcomes) > 2:
        name, stated, which = None, rows.scores.max(axis=0), rows.scores.argmax(axis=0)
    else:
        which = 1 if outcome is None else index_of(outcome, rows.outcomes, "outcomes")
        name, stated = text(rows.outcomes[which]), rows.scores[which]
    points = pl.DataFrame({"stated": stated, "hit": rows.actual == which}).with_columns(
        weight=pl.lit(1.0) if rows.weights is None else rows.weights,
        group=rows.keys.to_struct() if keys else pl.lit(0),
    )
    p, weight = pl.col("stated"), pl.col("weight")
    rank = (p.rank() - 0.5) / pl.len()
    place = ((rank.over("group") if keys else rank) + p) / 2
    sums: dict[str, pl.Expr] = {}
    for kind, chosen in ("hits", pl.col("hit")), ("misses", ~pl.col("hit")):
        sums |= {kind: (chosen * weight).sum(), f"{kind} squared": (chosen * weight**2).sum()}
    curve = (
        points.group_by("group", bin=(place * bins).cast(pl.Int64))
        .agg(n=pl.len().cast(pl.Int64), stated=(p * weight).sum() / weight.sum(), **sums)
        .sort("group", "bin")
    )
    # Weights often go by the outcome, so each of the two counts in units of its own rows' weight.
    hits, misses = (curve[kind].to_numpy() for kind in ("hits", "misses"))
    hit, miss = curve.select(_unit("hits", "misses"), _unit("misses", "hits")).to_numpy().T

    def reweighted(share: Array) -> Array:
        return np.asarray(share * hit / (share * hit + (1 - share) * miss))

    lower = betaincinv(hits / hit, misses / miss + 1, tail)
    upper = betaincinv(hits / hit + 1, misses / miss, 1 - tail)
    return curve.with_columns(
        outcome=pl.lit(name, pl.String),
        observed=hits / (hits + misses),
        lower=np.where(hits > 0, reweighted(lower), 0.0),
        upper=np.where(misses > 0, reweighted(upper), 1.0),
    ).select(*([pl.col("group").struct.unnest()] if keys else []), *_CURVE)


def _unit(kind: str, other: str) -> pl.Expr:
    """Kish's weight of a row of one kind. A bin may have few, so it gets one usual row more."""
    own, others = (pl.sum(f"{k} squared") / pl.sum(k) for k in (kind, other))
    usual = own.fill_nan(others).over("group")
    return ((pl.col(f"{kind} squared") + usual**2) / (pl.col(kind) + usual)).alias(kind)


def calibration_loss(
    frame: Frame,
    u: TableLike,
    *,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    logits: bool = False,
    method: Method = "auto",
    weights: str | pl.Expr | None = None,
    by: Keys = (),
    strict: bool = True,
) -> pl.DataFrame:
    """How much more utility the decisions would have earned with calibrated probabilities.

    The rows are dealt into five parts, and each is calibrated by a fit on the other four. So no
    row's own outcome helps to decide it. Rows with a null are left out.

    Args:
        frame: An eager or a lazy frame.
        u: A `Utility`, a `Cost` or a nested dict of utilities.
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        actual: The outcome that each row turned out to have.
        outcomes: What each column or slot stands for, where the names do not say.
        logits: Whether the scores are logits, which uncalibrated go through `from_logits`.
        method: As in `fit_calibration`.
        weights: Each row's importance. Only their ratios matter.
        by: Columns whose groups are calibrated apart, and each get a row of the result.
        strict: Raise on an invalid row, or else leave it out.

    Returns:
        The keys, then `n`, the `mean_utility` of deciding on the scores as they are, the
        `calibrated_utility`, the `difference` that calibration makes, and its `standard_error`.
        With up to 12 outcomes, that is at least what the stated probabilities imply.

    Raises:
        BindingError: If the columns or the actual labels do not match the table.
        InvalidDataError: If a row is invalid, or fewer than two outcomes have two rows each.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> rows = pl.DataFrame({"p_bad": [0.01] * 100, "truth": ["ok", "bad"] * 50})
        >>> loss = pu.calibration_loss(rows, costs, probabilities="p_bad", actual="truth")
        >>> loss.select("mean_utility", "calibrated_utility", "difference").row(0)
        (-4.5, -0.5, 4.0)
    """
    table, keys = as_table(u), key_names(by)
    require_method(method)
    require_distinct(keys, _LOSS)
    frame = as_query(frame).collect()
    reader = read_log_scores(logits)
    rows = read_rows(
        frame, table.outcomes, probabilities, actual, outcomes, reader, strict, weights, by
    )
    if np.count_nonzero(np.bincount(rows.actual) > 1) < 2:
        raise InvalidDataError(
            "To calibrate on some rows and judge on others, two outcomes need two rows each."
        )
    # Dealing each outcome's rows in turn gives every part its share of a rare one.
    order = shuffled(len(rows.actual))
    folds = np.full(frame.height, -1)
    places = np.flatnonzero(rows.kept)[order[np.argsort(rows.actual[order], kind="stable")]]
    folds[places] = np.arange(len(places)) % _FOLDS

    raw = from_logits(probabilities, strict=strict) if logits else probabilities
    as_stated = decide(raw, table, outcomes=outcomes, strict=strict)
    better = pl.lit(None)
    for fold in range(_FOLDS):
        fitted = fit_rows(rows.where(folds[rows.kept] != fold), method, bool(logits))
        scores = calibrate(probabilities, fitted, outcomes=outcomes, strict=strict)
        decisions = frame.select(decide(scores, table, outcomes=outcomes, strict=strict))
        better = pl.when(pl.Series(folds == fold)).then(decisions.to_series()).otherwise(better)
    # These names are longer than any of the frame's own.
    own = [name + "_" * max(map(len, frame.columns)) for name in ("calibrated", "stated", "v", "w")]
    counted = np.zeros(frame.height)
    counted[rows.kept] = 1.0 if rows.weights is None else rows.weights
    first, second, variance, weight = map(pl.col, own)
    decided = frame.with_columns(better.alias(own[0]), as_stated.alias(own[1])).with_columns(
        gap_variance(first, second, table, raw, outcomes, strict).alias(own[2]),
        (pl.lit(pl.Series(counted)) * second.is_not_null()).alias(own[3]),
    )
    luck = ((weight**2 * variance).sum().sqrt() / weight.sum()).fill_nan(0).alias(own[2])
    result = compare(own[0], table, other=own[1], actual=actual, weights=weights, abstain_as=None)
    both = result, luck
    summary = decided.group_by(keys).agg(both).sort(keys) if keys else decided.select(both)
    field = pl.col("comparison").struct.field
    return summary.select(
        *keys,
        field("n"),
        field("other_utility").alias("mean_utility"),
        field("mean_utility").alias("calibrated_utility"),
        field("difference"),
        field("standard_error").clip(variance),
    )
