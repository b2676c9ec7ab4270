"""Labelled rows, read from a frame into arrays: what every fit starts from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, output
from polars_utility._engine.expressions import Columns, gathered, single
from polars_utility._engine.kernels.calibrate import log_scores
from polars_utility._engine.label_codes import codes_of
from polars_utility._engine.lanes import Array
from polars_utility._engine.stages import Feed, Pass, Stage
from polars_utility.errors import (
    InvalidDataError,
    UtilityError,
)
from polars_utility.evaluation.frames import (
    Frame,
    Keys,
    as_query,
    checked_weights,
    key_names,
    refuse_class_zero,
)
from polars_utility.evaluation.nulls import refuse_lone_outcome
from polars_utility.labels import Labels, as_label, bind_names
from polars_utility.probabilities.binding import (
    Binding,
    Outcomes,
    bind,
    bind_without_table,
    stated,
)
from polars_utility.probabilities.calibration import LARGEST, Calibration
from polars_utility.probabilities.calibration_step import kind_of
from polars_utility.probabilities.chain import checking, trusted
from polars_utility.probabilities.checks import checked
from polars_utility.probabilities.complaints import complaint
from polars_utility.probabilities.layout import Layout

# Gives outcomes x rows, with NaN in the rows that cannot be used.
type Reader = Callable[[Binding, pl.Series, bool], Array]

_ADVICE = {"skip_invalid": "Pass strict=False to leave such rows out."}


@dataclass(frozen=True)
class Labelled:
    """The usable rows. `kept` marks them in the frame, and `scores` is outcomes x rows.

    The outcomes are in the order of the columns, and a lone column is that of the second.
    """

    outcomes: Labels
    layout: Layout
    scores: Array
    actual: Array
    weights: Array | None
    keys: pl.DataFrame
    kept: Array

    def where(self, chosen: Array) -> Labelled:
        kept = self.kept.copy()
        kept[self.kept] = chosen
        return replace(
            self,
            scores=self.scores.compress(chosen, axis=1),
            actual=self.actual[chosen],
            weights=None if self.weights is None else self.weights[chosen],
            keys=self.keys.filter(pl.Series(chosen)) if self.keys.width else self.keys,
            kept=kept,
        )


def digest_of(rows: Labelled) -> str:
    """The same for the same rows, in any order and on any machine."""
    hashes = rows.actual.astype(np.uint64)
    for column in rows.scores[1:4]:
        hashes += column.view(np.uint64)
        hashes = _scrambled(hashes)
    # Different samples of a few distinct rows may be the same but for their order.
    if np.count_nonzero(np.bincount(hashes.astype(np.uint8))) < 32:
        hashes = _scrambled(hashes + np.arange(len(hashes), dtype=np.uint64))
    return hashlib.sha256(f"{len(hashes)} {hashes.sum()}".encode()).hexdigest()[:16]


def _scrambled(numbers: Array) -> Array:
    """Polars' own hashes change from release to release."""
    numbers ^= numbers >> np.uint64(32)
    numbers *= np.uint64(0xBF58476D1CE4E5B9)
    numbers ^= numbers >> np.uint64(29)
    return numbers


def read_rows(
    frame: Frame,
    labels: Labels | None,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes,
    reader: Reader,
    strict: bool,
    weights: str | pl.Expr | None = None,
    by: Keys = (),
) -> Labelled:
    """`labels` are a table's outcomes, if any. Rows with a null or no weight are left out."""
    probabilities = trusted(probabilities)
    columns = [gathered(probabilities).alias("scores"), single(actual, "actual").alias("actual")]
    if weights is not None:
        columns.append(checked_weights(weights).alias("weight"))
    if names := key_names(by):
        columns.append(pl.struct(names).alias("keys"))
    query = as_query(frame)
    rows = (
        frame.select(columns)
        if isinstance(frame, pl.DataFrame)
        else query.select(columns).collect()
    )
    scored = rows["scores"].struct.fields
    if labels is None and outcomes is None and len(scored) == 1:
        refuse_class_zero(rows, scored[0], pl.col("actual"), "probabilities")
    binding = _bound(rows, labels, stated(outcomes))
    agreeing = checking(probabilities, lambda layout: replace(binding, layout=layout))
    query.select(gathered(agreeing)).collect_schema()
    codes = codes_of(rows["actual"], binding.outcomes, "outcomes")
    try:
        scores = reader(binding, rows["scores"], strict)
    except UtilityError as error:
        advice = (a._replace(text=_ADVICE.get(a.remedy, a.text)) for a in error.advice)
        raise type(error)(error.cause, *advice) from None
    kept = ~np.isnan(scores[-1])
    if codes.has_nulls():
        kept &= codes.is_not_null().to_numpy()
        counts = np.bincount(codes.fill_null(len(binding.outcomes)).to_numpy())
        refuse_lone_outcome(binding.outcomes, counts)
    weight = None if weights is None else rows["weight"].fill_null(0).to_numpy()
    if weight is not None:
        weight = weight / (weight.max(initial=0) or 1)
        kept &= weight > 1e-100
    if not kept.any():
        raise InvalidDataError(
            f"None of the {rows.height:,} rows has both scores and an actual outcome"
            f"{'' if weight is None else ', with a weight above 0'}."
        )
    positions = codes.fill_null(0).to_numpy().astype(np.intp)
    keys = rows["keys"].struct.unnest() if names else pl.DataFrame()
    everything = np.ones(rows.height, bool)
    found = Labelled(binding.outcomes, binding.layout, scores, positions, weight, keys, everything)
    return found if kept.all() else found.where(kept)


def effective(weights: Array) -> Array:
    """The weights, scaled to add up to the number of equal rows that would tell as much."""
    return np.asarray(weights * (weights.sum() / (weights @ weights)))


def levelled(weights: Array, actual: Array, width: int) -> tuple[Array, Array]:
    """The weights with one mean for all outcomes, and the logarithm of each outcome's divisor."""
    sums, sizes = np.bincount(actual, weights, width), np.bincount(actual, minlength=width)
    means = np.divide(sums, sizes * weights.mean(), out=np.ones(width), where=sizes > 0)
    return weights / means[actual], np.log(means)


def _bound(rows: pl.DataFrame, labels: Labels | None, given: Labels | None) -> Binding:
    dtype = rows.schema["scores"]
    assert isinstance(dtype, pl.Struct)
    layout = Layout(dtype)
    if labels is None and layout.shape == "single" and len(given or ()) < 2:
        labels = _seen(rows["actual"])
        if len(labels) < 2:
            raise too_few_outcomes(labels)
    elif labels is None and given is None and layout.names:
        seen = _seen(rows["actual"])
        labels = seen if bind_names(layout.names, seen) else None
    binding = bind_without_table(layout, given) if labels is None else bind(layout, labels, given)
    places = [-1 if column is None else column for column in binding.columns]
    order = np.argsort(places)
    return Binding(
        layout, tuple(binding.outcomes[k] for k in order), [binding.columns[k] for k in order]
    )


def _seen(actual: pl.Series) -> Labels:
    """The labels that occur. Whatever is no label is left for `codes_of` to refuse."""
    if actual.dtype.is_float():
        actual = actual.filter(actual.is_finite())
    elif actual.dtype.is_decimal():
        actual = actual.cast(pl.Float64)
    elif actual.dtype.is_nested() or actual.dtype.is_temporal() or actual.dtype == pl.Binary:
        return 0, 1
    if actual.dtype.is_integer() and (actual.min(), actual.max()) == (0, 1):
        return 0, 1
    return tuple(map(as_label, actual.unique().drop_nulls().sort()))


def too_few_outcomes(seen: Labels) -> InvalidDataError:
    found = f"The only actual outcome is {seen[0]!r}" if seen else "No row has an actual outcome"
    return InvalidDataError(
        f"{found}, so these rows cannot show how the scores tell outcomes apart. "
        "Give rows of at least two outcomes."
    )


def read_probabilities(binding: Binding, receiver: pl.Series, strict: bool) -> Array:
    return checked(binding, receiver, strict).T


def read_log_scores(logits: bool) -> Reader:
    """Reads log-probabilities; for two outcomes, 0 and the log-odds."""

    def read(binding: Binding, receiver: pl.Series, strict: bool) -> Array:
        layout = binding.layout
        if not logits:
            layout.refuse_logits()
        batch = Batch([receiver])
        scores = output(len(binding.outcomes), batch.height)
        stage, targets = (
            Stage(log_scores, (kind_of(layout, logits),), cost=8),
            map(batch.target, scores),
        )
        feed = Feed(binding.read(batch, receiver), [(stage, [])], (), list(targets))
        Pass([feed], [], batch.faults).run(batch)
        unusable = batch.unusable(strict, lambda *at: complaint(layout, receiver, *at))
        # A score too large to compute with counts as infinite.
        if not -LARGEST / 4 < scores.min(initial=0) <= scores.max(initial=0) < LARGEST / 4:
            scores[np.abs(scores) >= LARGEST / 4] *= np.inf
        if unusable is not None:
            scores[:, unusable.to_numpy()] = np.nan
        return scores

    return read


def shuffled(count: int) -> Array:
    """The numbers up to `count`, in an order that is always the same and ignores the rows' own."""
    return np.argsort(_scrambled(_scrambled(np.arange(1, count + 1, dtype=np.uint64))))


def split(frame: Frame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Two random halves of the rows: one to calibrate on, and one for a guarantee."""
    rows = as_query(frame).collect()
    first = pl.Series(shuffled(rows.height) < rows.height // 2)
    return rows.filter(first), rows.filter(~first)


def has_seen(
    calibration: Calibration,
    frame: Frame,
    probabilities: Columns,
    actual: str | pl.Expr,
    outcomes: Outcomes,
) -> bool:
    """Whether a calibration was fitted on these very rows. `probabilities` are the raw scores."""
    reader = read_log_scores(calibration.logits)
    rows = read_rows(frame, calibration.outcomes, probabilities, actual, outcomes, reader, False)
    return digest_of(rows) == calibration.digest
