"""The class with the largest discriminant score."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, table_of
from polars_utility._engine.expressions import (
    Columns,
    Step,
    gathered,
    is_number,
    named,
    per_batch,
    planned,
)
from polars_utility._engine.kernels.scores import largest
from polars_utility._engine.lanes import WIDTH
from polars_utility.decisions.labelling import DecisionLabels, refusing_ids
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.labels import Label, named_by
from polars_utility.probabilities.binding import (
    Binding,
    Outcomes,
    as_stored,
    bind_without_table,
    refuse_any_column,
    stated,
)
from polars_utility.probabilities.chain import chain_of, checking
from polars_utility.probabilities.complaints import complaint
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.names import says_signed

_FLAGS = (False, True)


def classify(
    scores: Columns,
    *,
    outcomes: Outcomes = None,
    threshold: float | None = None,
    default: Label | None = None,
    strict: bool = True,
) -> pl.Expr:
    """The outcome with the largest score. Of equal scores, the first wins.

    Args:
        scores: Several columns, or one Struct, Array or List, of any numbers but NaN. One number
            gives `outcomes[1]` above the threshold, else `outcomes[0]`; Booleans by default.
        outcomes: What each column or slot stands for, where the names do not say.
        threshold: For one number: 0 for a signed score, 0.5 for a probability. It may be left out
            for integers, and where the name says that the score is signed, as `margin` does.
        default: The label for rows that are null, or invalid with `strict=False`.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        The column `decision`.

    Raises:
        BindingError: The columns do not match `outcomes`, or a List has none. Or one number
            needs a threshold, or several have one.
        SpecificationError: The threshold is not a finite number.
        InvalidDataError: A score is NaN, or a List has the wrong length.

    Examples:
        >>> pl.DataFrame({"cat": [-3], "dog": [-1]}).select(pu.classify(["cat", "dog"])).item()
        'dog'
        >>> pl.DataFrame({"score": [0.3]}).select(pu.classify("score", threshold=0.5)).item()
        False
    """
    given = stated(outcomes)
    if threshold is not None and not (is_number(threshold) and math.isfinite(threshold)):
        raise SpecificationError(f"threshold must be a finite number, not {threshold!r}.")

    def binding_of(layout: Layout, transformed: bool = True) -> Binding:
        if layout.shape != "single" and layout.width == 1:
            raise BindingError(
                f"{layout}, so every row would get the same class. Give a score for each class; "
                "or for one number, a plain column, as from .arr.first(), and a threshold."
            )
        if layout.shape != "single" and threshold is not None:
            raise BindingError(f"A threshold is for one number, but {layout}. Leave it out.")
        if layout.shape == "single" and threshold is None:
            signed = says_signed(layout.name) or layout.dtype(0).is_integer()
            if transformed or not signed:
                raise BindingError(
                    f"{layout.name!r} is one number, and nothing says where its classes part.",
                    Advice(
                        "threshold",
                        "Pass threshold=0.5 for a probability, or threshold=0 for a signed score.",
                    ),
                )
        lone = layout.shape == "single" and named_by(layout.name, _FLAGS) is None
        return bind_without_table(layout, given or (_FLAGS if lone else None))

    receiver = gathered(checking(scores, binding_of))

    def bind(dtypes: Sequence[pl.Struct]) -> tuple[Step, DecisionLabels]:
        layout = Layout(dtypes[0])
        binding = binding_of(layout, transformed=False)
        labels = DecisionLabels(binding.outcomes, default=default)
        cut = as_stored(float(threshold or 0), layout.dtype(0))
        if given is None:
            refuse_any_column(receiver, layout, "outcomes")

        def run(series: Sequence[pl.Series]) -> pl.Series:
            batch = Batch(series)
            sources = binding.read(batch, series[0])
            if layout.shape == "single":
                sources[binding.columns.index(None)] = batch.view(np.array([cut]))
            codes = np.empty(batch.height, labels.code_type)
            settings = table_of(sources), table_of([batch.target(codes)]), batch.faults
            batch.run(
                lambda start, stop: largest(start, stop, *settings, np.empty(WIDTH)), len(sources)
            )
            unusable = batch.unusable(strict, lambda *at: complaint(layout, series[0], *at))
            return labels.filled(pl.Series(codes), unusable)

        return Step(run, labels.code_dtype), labels

    def build(bound: tuple[Step, DecisionLabels], inputs: list[pl.Expr]) -> pl.Expr:
        return bound[1].expression(per_batch(inputs, bound[0]))

    result = planned([receiver], [], bind, build)
    return named(result if given else refusing_ids(chain_of(scores, strict), result), "decision")
