"""The layouts of labelled scores: which values are the scores, and which their labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, fields_of
from polars_utility._engine.expressions import is_number
from polars_utility._engine.groups import Groups
from polars_utility._engine.kernels.labelled import UNPAIRED
from polars_utility._engine.label_codes import LabelCoder
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError
from polars_utility.labels import listed
from polars_utility.probabilities.names import says_logit

# What searches and rankers put beside a label. Often the smallest is the best.
_OTHER_MEASURE = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(?:distance|dist|rank|nll|log_?likelihood|log_?score|margin|count)s?)$"
)


def is_labelled(dtype: Any) -> bool:
    """Whether one column of this type can only be scores with their labels."""
    return isinstance(dtype, pl.Map) or (
        isinstance(dtype, pl.List | pl.Array) and isinstance(dtype.inner, pl.Struct)
    )


class Flat(NamedTuple):
    """The values of all rows end to end, and where each row starts if they came in lists."""

    values: pl.Series
    offsets: Array | None


class Entries(NamedTuple):
    """Row r has the scores and the labels from `offsets[r]` up to `offsets[r + 1]`.

    `predicted` says that they came in no lists, so that each row has its predicted label.
    """

    scores: pl.Series
    labels: pl.Series
    offsets: Array
    predicted: bool


def entries(batch: Batch, receiver: pl.Series) -> Entries:
    """The scores, as floats, beside their labels. Null and unpaired rows are noted in the batch."""
    (scores, offsets), (labels, others) = split(batch, receiver)
    predicted = offsets is None
    if offsets is None or others is None:
        offsets = np.arange(batch.height + 1)
    elif offsets is not others and not np.array_equal(offsets, others):
        paired = np.diff(offsets) == np.diff(others)
        batch.reject(~paired, UNPAIRED)
        scores = scores.filter(np.repeat(paired, np.diff(offsets)))
        labels = labels.filter(np.repeat(paired, np.diff(others)))
        offsets = np.concatenate([[0], np.cumsum(np.diff(offsets) * paired)])
    if scores.dtype not in (pl.Float32, pl.Float64):
        scores = scores.cast(pl.Float64)
    return Entries(scores, labels, offsets, predicted)


def split(batch: Batch, receiver: pl.Series) -> tuple[Flat, Flat]:
    """The scores and the labels. Rows that hold a null are noted in the batch."""
    columns = fields_of(receiver)
    if len(columns) > 2:
        raise BindingError(f"Labelled scores take one column or two, not {len(columns)}.")
    parts = [_flatten(batch, column) for column in columns]
    scores, labels = parts if len(parts) == 2 else _split_pairs(columns[0], parts[0])
    is_pair = len(parts) == 1 and not isinstance(columns[0].dtype, pl.Map)
    _require_probabilities(scores.values.name if is_pair else columns[0].name)
    score, label = scores.values.dtype, labels.values.dtype
    is_label = label.is_numeric() or label in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
    if (
        (scores.offsets is None) != (labels.offsets is None)
        or not (score.is_numeric() or score == pl.Null)
        or not (is_label or label == pl.Null)
    ):
        types = " and ".join(str(column.dtype) for column in columns)
        raise BindingError(
            f"Scores must be numbers, and labels text, numbers or Booleans: both in Lists, or "
            f"neither. Got {types}.",
            Advice("scores_first", "The scores come first, as in from_labels(scores, labels)."),
        )
    for values, offsets in scores, labels:
        if offsets is None:
            batch.mark_nulls(values)
        elif values.null_count():
            holes = np.zeros(batch.height, bool)
            holes[np.searchsorted(offsets, values.is_null().arg_true(), "right") - 1] = True
            batch.mark_missing(pl.Series(holes))
    return scores, labels


def _require_probabilities(name: str) -> None:
    """Other numbers from 0 to 1 would pass for probabilities, so the name must not say them."""
    rename = "If they are probabilities after all, rename them, as in 'score'."
    if says_logit(name):
        raise BindingError(
            f"Probabilities are needed, but the scores are named {name!r}, which says logits or "
            f"logarithms. Turn them into probabilities under another name: a log-probability by "
            f"exp, and the logits of all outcomes by softmax. {rename}"
        )
    if _OTHER_MEASURE.search(name):
        raise BindingError(
            f"Probabilities are needed, but the scores are named {name!r}, which says another "
            f"measure. {rename}"
        )


def _flatten(batch: Batch, column: pl.Series) -> Flat:
    if isinstance(column.dtype, pl.Map):
        column = column.map.entries()
    elif isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    elif not isinstance(column.dtype, pl.List):
        return Flat(column, None)
    if column.null_count() or not len(column):
        batch.mark_nulls(column)
        groups = Groups(column)
        return Flat(groups.rows, groups.offsets)
    # Arrow has the offsets already, and in the newest format no text is copied.
    offsets = column.to_arrow(compat_level=pl.CompatLevel.newest()).offsets.to_numpy()
    return Flat(
        column.explode(empty_as_null=False), offsets - offsets[0] if offsets[0] else offsets
    )


def _split_pairs(column: pl.Series, pairs: Flat) -> list[Flat]:
    if not isinstance(pairs.values.dtype, pl.Struct):
        raise BindingError(
            f"{column.name!r} has type {column.dtype}, which holds no labels.",
            Advice("labels", "Name the column that holds them with labels=."),
        )
    fields = {field.name: field for field in fields_of(pairs.values)}
    kinds = {
        name: int if field.dtype.is_integer() else float if field.dtype.is_numeric() else str
        for name, field in fields.items()
    }
    names = list(fields)[::-1] if isinstance(column.dtype, pl.Map) else _score_and_label(kinds)
    return [Flat(fields[name], pairs.offsets) for name in names]


def _score_and_label(kinds: Mapping[str, type]) -> tuple[str, str]:
    """The two fields of a pair, by their types or by one being named `label`."""
    for scores in (
        [name for name, kind in kinds.items() if kind is not str],
        [name for name in kinds if name.lower() != "label"],
        [name for name, kind in kinds.items() if kind is float],
    ):
        if len(kinds) == 2 and len(scores) == 1:
            return scores[0], next(name for name in kinds if name != scores[0])
    raise BindingError(
        f"Which of the fields {listed(kinds)} is the score, and which the label?",
        Advice(
            "labels",
            "Pass the scores and the labels apart. pl.col(column).struct.field(name) takes a "
            "field of a Struct, and pl.col(column).list.eval(pl.element().struct.field(name)) "
            "of a List.",
        ),
    )


def _as_list(value: Any) -> list[Any]:
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return list(value) if many else [value]


def split_one(scores: Any, labels: Any, outcomes: LabelCoder) -> tuple[Any, Sequence[Any]]:
    """What `split` does, for one row of Python values."""
    if labels is not None or scores is None or is_number(scores):
        scores, labels = _as_list(scores), _as_list(labels)
    elif isinstance(scores, Mapping) and not _is_pair(scores, outcomes):
        scores, labels = list(scores.values()), list(scores)
    else:
        pairs = [scores] if isinstance(scores, Mapping) else _as_list(scores)
        if any(
            pair is None or is_number(pair) or (isinstance(pair, Mapping) and None in pair.values())
            for pair in pairs
        ):
            # Bare numbers are scores whose labels are null.
            return [None], [None]
        if not all(isinstance(pair, Mapping) for pair in pairs):
            raise BindingError(f"Expected dicts with a label and a score, not {scores!r}.")
        names = [_score_and_label({k: _kind(v) for k, v in pair.items()}) for pair in pairs]
        for name in {score for score, _ in names}:
            _require_probabilities(name)
        scores, labels = ([p[n[i]] for p, n in zip(pairs, names, strict=True)] for i in (0, 1))
    if not all(score is None or is_number(score) for score in scores):
        raise BindingError(f"The scores must be numbers, not {listed(scores)}.")
    return [None if score is None else float(score) for score in scores], labels


def is_predicted(scores: Any, outcomes: LabelCoder) -> bool:
    """`Entries.predicted`, for one row of Python values."""
    return is_number(scores) or (isinstance(scores, Mapping) and _is_pair(scores, outcomes))


def _is_pair(entries: Mapping[Any, Any], outcomes: LabelCoder) -> bool:
    """Whether a dict is a Struct with a label and a score, rather than a Map."""
    has_text = any(isinstance(value, str) for value in entries.values())
    return has_text or ("label" in entries and outcomes.find("label") is None)


def _kind(value: Any) -> type:
    if isinstance(value, bool | np.bool_) or not is_number(value):
        return str
    return int if isinstance(value, int | np.integer) else float
