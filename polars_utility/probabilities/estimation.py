"""The class balance of unlabelled rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, struct_of
from polars_utility._engine.expressions import Columns, Step, gathered, per_batch
from polars_utility._engine.groups import Groups
from polars_utility._engine.kernels.prior_em import estimate
from polars_utility.errors import Advice, NoSolutionError, SpecificationError
from polars_utility.labels import text
from polars_utility.probabilities.binding import Outcomes, bind, stated
from polars_utility.probabilities.chain import checking
from polars_utility.probabilities.checks import checked
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.priors import Priors


def estimate_priors(
    probabilities: Columns,
    source: Mapping[Any, float],
    *,
    outcomes: Outcomes = None,
    max_iterations: int = 10_000,
    strict: bool = True,
) -> pl.Expr:
    """The class balance of unlabelled rows, by expectation-maximisation.

    It assumes that only the balance has moved, while each class looks as it did. Where the rows
    themselves have changed, it can be far off. Null rows are left out.

    Args:
        probabilities: Calibrated probabilities, in any layout.
        source: The class balance that they were learnt under, as numbers.
        outcomes: What each column or slot stands for, where the names do not say.
        max_iterations: How many steps the estimate may take to settle.
        strict: Raise on an invalid row or an estimate that does not settle; or else leave the row
            out, and give null for the estimate.

    Returns:
        An aggregation: the Struct `priors`, which `shift_priors` takes as its target.

    Raises:
        SpecificationError: The source priors are no distribution.
        InvalidDataError: A row's probabilities are invalid.
        NoSolutionError: The estimate does not settle.

    Examples:
        >>> scores = pl.DataFrame({"p_bad": [0.9, 0.1, 0.1, 0.1]})
        >>> scores.select(pu.estimate_priors("p_bad", {"ok": 0.5, "bad": 0.5})).item()
        {'ok': 0.812..., 'bad': 0.187...}
    """
    priors, given = Priors(source, "source priors"), stated(outcomes)
    if priors.extras:
        raise SpecificationError("estimate_priors needs numbers as source priors, not columns.")
    if not isinstance(max_iterations, int) or max_iterations < 1:
        raise SpecificationError(f"max_iterations must be at least 1, not {max_iterations!r}.")
    priors.check_constants(priors.labels, None)
    start_from = priors.shares(priors.labels, None)[:, 0].copy()
    names = [text(label) for label in priors.labels]

    def plan(receiver: pl.Expr, dtype: Any) -> pl.Expr:
        binding = bind(Layout(dtype), priors.labels, given)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            groups = Groups(series[0])
            matrix = checked(binding, groups.rows, strict)
            shares = np.empty((len(groups), len(names)))
            unsettled = groups.run(
                lambda first, last: estimate(
                    groups.offsets[first : last + 1], matrix, start_from, max_iterations,
                    shares[first:last], np.empty((4, len(names))),
                ),
                row_cost=100 * len(names),
            )  # fmt: skip
            if unsettled and strict:
                raise NoSolutionError(
                    f"The estimate of the priors did not converge in {max_iterations:,} "
                    "iterations; the probabilities may say too little about the classes.",
                    Advice("more_iterations", "Raise max_iterations, or pass strict=False."),
                )
            result = struct_of(names, [pl.Series(column) for column in shares.T])
            return nulled(result, pl.Series(np.isnan(shares[:, 0])))

        step = Step(run, pl.Struct(dict.fromkeys(names, pl.Float64)))
        return per_batch([receiver.implode()], step)

    probabilities = checking(probabilities, lambda layout: bind(layout, priors.labels, given))
    return gathered(probabilities).pipe_with_dtype(plan).alias("priors")
