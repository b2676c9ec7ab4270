"""The transforms from what models emit to probabilities, as plain data."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from polars_utility._engine.expressions import is_number
from polars_utility._engine.kernels.scores import logistic, reweight, softmax
from polars_utility._engine.lanes import Array
from polars_utility._engine.stages import Stage
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Labels
from polars_utility.probabilities.binding import Binding, bind
from polars_utility.probabilities.chain import Extra, Transform
from polars_utility.probabilities.layout import FROM_LOG_PROBABILITY, Layout
from polars_utility.probabilities.names import says_log_probability
from polars_utility.probabilities.priors import Priors, StructPriors, check_shift, ratios


@dataclass(frozen=True)
class Logits(Transform):
    temperature: float = 1.0

    @property
    def takes_logits(self) -> bool:
        return True

    def __post_init__(self) -> None:
        if not (is_number(self.temperature) and 1e-300 < self.temperature < math.inf):
            raise SpecificationError(
                f"temperature must be a number above 0, not {self.temperature!r}."
            )

    def bind(self, layout: Layout) -> Stage:
        if layout.shape == "single" and says_log_probability(layout.name):
            raise BindingError(
                f"One column is read as log-odds, but {layout.name!r} says that it is the "
                "logarithm of a probability.",
                FROM_LOG_PROBABILITY,
            )
        if layout.shape != "single":
            _require_several(layout)
        kernel = logistic if layout.shape == "single" else softmax
        return Stage(kernel, (float(self.temperature),), monotone=True)


@dataclass(frozen=True)
class Normalize(Transform):
    def bind(self, layout: Layout) -> Stage:
        _require_several(layout)
        return Stage(reweight, (True,))


@dataclass(frozen=True)
class Reweight(Transform):
    """Probabilities times `target` over `source`; or with no source, likelihoods times `target`."""

    source: Priors | StructPriors | None
    target: Priors | StructPriors
    outcomes: Labels | None = None
    # With no table, a lone column's `outcomes` are both listed, and it speaks for the second.
    lists_both: bool = False

    def structs(self) -> Sequence[pl.Expr]:
        return [p.struct for p in (self.source, self.target) if isinstance(p, StructPriors)]

    def with_structs(self, resolved: Iterator[tuple[pl.Expr, pl.DataType]]) -> Transform:
        source = self.source.spelled_out(resolved) if self.source else None
        return dataclasses.replace(self, source=source, target=self.target.spelled_out(resolved))

    def extras(self) -> Sequence[Extra]:
        return [e for p in (self.source, self.target) if isinstance(p, Priors) for e in p.per_row]

    def binding(self, layout: Layout) -> Binding:
        priors, given = self.source or self.target, self.outcomes
        assert isinstance(priors, Priors)
        if len(priors.labels) == 1 and (layout.shape == "single" or layout.width != 1):
            raise BindingError(
                f"The {priors.what} {priors.show()} do not say what the other outcomes are "
                "called. Give a share for each outcome."
            )
        if given and self.lists_both and layout.shape == "single":
            given = given[1:]
        return bind(layout, priors.labels, given)

    def bind(self, layout: Layout) -> Stage:
        source, target = self.source, self.target
        assert not isinstance(source, StructPriors) and isinstance(target, Priors)
        if source is None:
            _require_several(layout)
        binding = self.binding(layout)
        outcomes, split = binding.outcomes, len(source.per_row) if source else 0
        if source:
            check_shift(source, target)
        else:
            target.check_constants(outcomes, None)

        def weights(columns: Sequence[Array]) -> Sequence[Array]:
            old = source.shares(outcomes, None, columns[:split]) if source else None
            new = target.shares(outcomes, old, columns[split:])
            return list(new if old is None else ratios(new, old))

        constant = None if self.extras() else weights([])
        per_row = (lambda _: constant) if constant else weights
        return Stage(reweight, (source is None,), binding.columns, per_row, monotone=True)


def _require_several(layout: Layout) -> None:
    if layout.width == 1 and layout.shape != "single":
        raise BindingError(
            f"{layout.name!r} holds one number for each row, which would always give 1. Give one "
            "for each outcome; or for one log-odds, a plain column."
        )
    if layout.shape == "single":
        raise BindingError(
            f"{layout.name!r} is one column, and dividing it by its own sum would always give 1. "
            "Give a column for each outcome. For one column of percentages, divide by 100."
        )
