"""Probabilities from scores that carry their labels."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, output, stored_numbers, struct_of
from polars_utility._engine.expressions import Step, gathered, rowwise, single
from polars_utility._engine.kernels import labelled as kernels
from polars_utility._engine.kernels.rows import SUM_TOLERANCE
from polars_utility._engine.label_codes import LabelCoder
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.errors import Advice, InvalidDataError
from polars_utility.labels import Labels, as_labels, listed, text
from polars_utility.probabilities import complaints
from polars_utility.probabilities.binding import stated
from polars_utility.probabilities.chain import Chain, remembering
from polars_utility.probabilities.pairs import entries, is_predicted, split, split_one
from polars_utility.probabilities.pairs import is_labelled as is_labelled

_UNLIKELY = kernels.NO_SCORES + 1
REASONS = {
    **{
        f: complaints.REASONS[f] for f in (faults.NOT_A_NUMBER, faults.OUT_OF_RANGE, faults.BAD_SUM)
    },
    kernels.UNKNOWN_LABEL: "a label is not one of the outcomes",
    kernels.REPEATED_LABEL: "a label occurs twice",
    kernels.UNPAIRED: "the labels and the scores differ in number",
    kernels.TOO_MUCH: "the scores add up to more than 1",
    _UNLIKELY: "the predicted label is not the likeliest",
}
_EPSILON = sys.float_info.epsilon
_FASTTEXT_PREFIX = "__label__"


def from_labels(
    scores: str | pl.Expr,
    labels: str | pl.Expr | None = None,
    *,
    outcomes: Iterable[Any],
    strict: bool = True,
) -> pl.Expr:
    """Probabilities from scores that carry their labels, as a Struct named `probabilities`.

    What the scores leave of 1 is spread evenly over the outcomes that a row does not name, so the
    top few scores are enough. A row with a null, or with no scores at all, gives null. For long
    data, with a row for each class, use it in `agg` and `implode()` both columns.

    Args:
        scores: A List of Structs with one label and one score (Hugging Face, BigQuery ML), one such
            Struct, or a Map from label to score. With `labels`, a List of scores (fastText) or the
            score of the predicted label (PyCaret).
        labels: The List of labels, or the predicted label, where `scores` holds only numbers.
            fastText's prefix `__label__` may stay on.
        outcomes: Every label that can occur, such as `costs.outcomes`.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A Struct with a field for each outcome. Float32 scores stay Float32.

    Raises:
        BindingError: The types do not say which values are labels and which are scores, or the
            name of the scores says that they are no probabilities, as `logprob` does.
        InvalidDataError: A label is unknown or repeated, a score is not a probability, or the
            scores add up to more than 1, or name every outcome and add up to less. Or a
            predicted label has less than an even share, so the score may be another outcome's.

    Examples:
        >>> top = pl.DataFrame({"top": [[{"label": "cat", "score": 0.5}]]})
        >>> top.select(pu.from_labels("top", outcomes=["cat", "dog", "fox"])).item()
        {'cat': 0.5, 'dog': 0.25, 'fox': 0.25}
        >>> best = pl.DataFrame({"label": [0], "score": [0.75]})
        >>> best.select(pu.from_labels("score", "label", outcomes=[0, 1])).item()
        {'0': 0.75, '1': 0.25}
    """
    # Unlike elsewhere, `outcomes` can be neither one label nor None.
    every: Any = outcomes if isinstance(outcomes, str) else stated(outcomes)
    reader = LabelledScores(as_labels(every, "outcomes"))
    columns = [single(scores, "scores")]
    if labels is not None:
        # Both may come from one column, and the fields of a Struct need different names.
        columns.append(single(labels, "labels").name.suffix(" (labels)"))

    def plan(given: pl.Struct) -> Step:
        return Step(lambda series: reader.probabilities(series[0], strict), reader.dtype(given))

    # As the start of a chain, the result is known to the next step for one that sums to 1.
    result = rowwise(columns, plan).alias("probabilities")
    return remembering(result, Chain(gathered(result), by_label=True), strict, lambda: result)


class LabelledScores:
    """Reads labelled scores for given outcomes.

    A `receiver` is a Struct of the one column that holds both, or of the scores and the labels.
    """

    def __init__(self, outcomes: Labels) -> None:
        self.outcomes, self._coder = outcomes, LabelCoder(outcomes, "outcomes")
        self._names = [text(outcome) for outcome in outcomes]
        self._texts: tuple[Array, Array] | None = None
        # Below an even share, a lone score is more likely another outcome's than its label's.
        self._least = (1 - SUM_TOLERANCE) / len(outcomes)

    def dtype(self, receiver: pl.Struct) -> pl.Struct:
        """The type of the probabilities. Raises if the receiver holds no labelled scores."""
        empty = pl.Series(dtype=receiver)
        scores = entries(Batch([empty]), empty).scores
        return pl.Struct(dict.fromkeys(self._names, scores.dtype))

    def probabilities(self, receiver: pl.Series, strict: bool) -> pl.Series:
        """A Struct with a field for each outcome."""
        batch, result = self._read(receiver)

        def complain(row: int, fault: int) -> InvalidDataError:
            alone = receiver.slice(row, 1)
            scores, labels = (part.values.to_list() for part in split(Batch([alone]), alone))
            return self._complaint(scores, labels, fault)

        return batch.finish(struct_of(self._names, list(map(pl.Series, result))), strict, complain)

    def reasons(self, receiver: pl.Series) -> pl.Series:
        """Why each row is invalid, as one of the texts in `REASONS`, or null."""
        batch, _ = self._read(receiver)
        texts = pl.Series([REASONS.get(fault) for fault in range(max(REASONS) + 1)])
        return texts.gather(np.where(batch.invalid().to_numpy(), batch.faults, 0))

    def one(self, scores: Any, labels: Any = None, strict: bool = True) -> list[float] | None:
        """The probabilities of one row of Python values, in the outcomes' order.

        With no `labels`, `scores` is a list of dicts, one dict with a label and a score, or a dict
        from label to score.
        """
        predicted = is_predicted(scores, self._coder)
        scores, labels = split_one(scores, labels, self._coder)
        if not (scores or labels) or None in scores or None in labels:
            return None
        codes: Any = [self._code(label) for label in labels]
        named_by: Any = [-1] * len(self.outcomes)
        named: Any = {}
        fault, each = kernels.UNPAIRED, 0.0
        if len(codes) == len(scores):
            fault, each = kernels.remainder(codes, scores, 0, len(codes), _EPSILON, named_by, named)
        if not fault and predicted and scores[0] < self._least:
            fault = _UNLIKELY
        if fault:
            if strict:
                raise self._complaint(scores, labels, fault)
            return None
        return [named.get(code, each) for code in range(len(self.outcomes))]

    def _read(self, receiver: pl.Series) -> tuple[Batch, Array]:
        batch, width = Batch([receiver]), len(self.outcomes)
        scores, labels, offsets, predicted = entries(batch, receiver)
        numbers = stored_numbers(scores)
        result = output(width, batch.height, dtype=numbers.dtype.type)
        given = self._codes(labels), numbers, offsets, float(np.finfo(numbers.dtype).eps)

        def work(start: int, stop: int) -> int:
            scratch = np.full(width, -1), np.empty(kernels.BLOCK)
            return kernels.spread(start, stop, *given, result, batch.faults, *scratch)

        batch.run(work, width / 2 + 2 + 2 * len(numbers) / max(1, batch.height))
        if predicted and (low := numbers < self._least).any():
            batch.reject(low & (batch.faults == 0), _UNLIKELY)
        if batch.fault_count and (empty := batch.faults == kernels.NO_SCORES).any():
            batch.mark_missing(pl.Series(empty))
        return batch, result

    def _code(self, label: Any) -> int:
        code = None if label is None else self._coder.find(label)
        if code is None and isinstance(label, str):
            code = self._coder.find(label.removeprefix(_FASTTEXT_PREFIX))
        return kernels.UNKNOWN if code is None else code

    def _codes(self, labels: pl.Series) -> Array:
        """The outcome of each label. Only the distinct labels are looked up in Python.

        Labels are told apart by 64-bit hashes, which is several times faster than a cast to Enum.
        """
        hashes, codes = labels.hash().to_numpy().view(np.int64), output(len(labels), dtype=np.int32)
        table = self._texts if labels.dtype == pl.String else None
        if table is None:
            head = labels.head(8 * len(self.outcomes) + 64).unique()
            if labels.dtype == pl.String:
                usual = pl.Series([*self._names, *(_FASTTEXT_PREFIX + n for n in self._names)])
                table = self._texts = self._table(head.append(usual))
            else:
                table = self._table(head)
        keys, values = table
        if share(lambda i, j: kernels.recall(i, j, hashes, keys, values, codes), len(hashes), 1):
            rest = np.flatnonzero(codes == kernels.UNSEEN)
            later, table = np.empty(len(rest), np.int32), self._table(labels.gather(rest).unique())
            kernels.recall(0, len(rest), hashes[rest], *table, later)
            codes[rest] = later
        return codes

    def _table(self, distinct: pl.Series) -> tuple[Array, Array]:
        """A table from the hashes of these labels to their outcomes."""
        # A sparse table seldom needs a second probe, whose branch the processor cannot predict.
        size = 1 << max(12, (8 * len(distinct)).bit_length())
        table = np.zeros(size, np.int64), np.full(size, kernels.UNSEEN, np.int32)
        known = np.array([self._code(label) for label in distinct.to_list()], np.int32)
        kernels.remember(distinct.hash().to_numpy().view(np.int64), known, *table)
        return table

    def _complaint(self, scores: list[Any], labels: list[Any], fault: int) -> InvalidDataError:
        scores = [float(score) for score in scores]
        fixes: list[Advice | str] = []
        if fault == kernels.UNKNOWN_LABEL:
            stranger = next(label for label in labels if self._code(label) == kernels.UNKNOWN)
            fixes = [f"Add {stranger!r} to the outcomes {listed(self.outcomes)}, or rename it."]
        elif fault == kernels.TOO_MUCH:
            fixes = [f"They sum to {sum(scores):.6g}; the outcomes must exclude each other."]
        elif fault == faults.BAD_SUM:
            fixes = [f"They name every outcome, and sum to {sum(scores):.6g}. Is one left out?"]
        elif fault == _UNLIKELY:
            fixes = [
                "If the score is always that of one outcome, leave out the labels and name that "
                "outcome. For long data, implode() both columns in agg. If it is the label's own, "
                "as under a shifted threshold, put each of the two in a List with pl.concat_list."
            ]
        elif fault == faults.OUT_OF_RANGE and min(scores) >= 0:
            fixes = ["For percentages, divide by 100."]
        shown = f"the labels are {listed(labels)} and the scores {listed(scores)}"
        return complaints.refusal(REASONS[fault], shown, *fixes)
