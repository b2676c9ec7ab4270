"""Class priors: mappings by outcome whose values are numbers or per-row expressions."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Parameter, as_expression, is_number
from polars_utility._engine.lanes import Array
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Labels, as_labels, from_texts, index_of, listed, text
from polars_utility.probabilities.chain import Extra

type PriorsLike = Mapping[Any, Parameter] | pl.Expr
PRIOR_TOLERANCE = 0.02 + 1e-9


class Priors:
    """Priors for some or all outcomes."""

    def __init__(self, priors: PriorsLike, what: str) -> None:
        self.what = what
        if hasattr(priors, "items"):  # pandas' value_counts, too.
            priors = dict(priors.items())
        if not isinstance(priors, Mapping) or not priors:
            raise SpecificationError(
                f"Give the {what} as a mapping by outcome, such as "
                f"{{'ok': 0.98, 'bad': 0.02}}, not {priors!r}."
            )
        self.labels = as_labels(priors, f"outcomes of the {what}")
        self.values = tuple(priors.values())
        self.per_row = [
            Extra(
                f"The prior of {label!r}",
                as_expression(value, f"The prior of {label!r}"),
                functools.partial(_column_value, value) if isinstance(value, str) else None,
            )
            for label, value in zip(self.labels, self.values, strict=True)
            if not is_number(value)
        ]
        self.extras = [(extra.what, extra.expression) for extra in self.per_row]

    def _key(self) -> object:
        return id(self) if self.per_row else (repr(self.labels), self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Priors) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def spelled_out(self, _: object) -> Priors:
        return self

    def positions(self, outcomes: Labels) -> list[int]:
        found = [index_of(label, outcomes, "outcomes") for label in self.labels]
        if len(set(found)) < len(found):
            raise BindingError(f"The {self.what} name an outcome twice: {listed(self.labels)}.")
        return found

    def shares(self, outcomes: Labels, rest: Array | None, columns: Sequence[Array] = ()) -> Array:
        """Every outcome's prior, as outcomes x rows; NaN in rows that are no distribution.

        Outcomes that are not named share what is left in proportion to `rest`.
        """
        named = self.positions(outcomes)
        others = sorted(set(range(len(outcomes))) - set(named))
        if others and rest is None:
            raise BindingError(
                f"The {self.what} leave out {listed(outcomes[k] for k in others)}; give them all."
            )
        per_row = iter(columns)
        given = [np.array([float(v)]) if is_number(v) else next(per_row) for v in self.values]
        (height,) = np.broadcast_shapes(
            *(g.shape for g in given), () if rest is None else rest.shape[1:]
        )
        shares = np.empty((len(outcomes), height))
        for k, values in zip(named, given, strict=True):
            shares[k] = values
        with np.errstate(all="ignore"):
            if others and rest is not None:
                left = np.maximum(1 - _total(shares[named]), 0)
                # If the others had no share before, they can only have none now.
                parts = np.where(rest[others] == 0, 0, rest[others] / _total(rest[others]))
                shares[others] = parts * left
            total = _total(shares)
            usable = (shares >= 0).all(axis=0)
            return np.where(usable & (np.abs(total - 1) <= PRIOR_TOLERANCE), shares / total, np.nan)

    def check_constants(self, outcomes: Labels, rest: Array | None) -> None:
        """Raise now, before any data is read, if the numbers alone are no distribution."""
        shares = self.shares(outcomes, rest, [np.empty(0)] * len(self.extras))
        numbers = [float(v) for v in self.values if is_number(v)]
        in_range = all(0 <= v <= 1 for v in numbers)
        if np.isnan(shares).any() or not in_range:
            raise SpecificationError(
                f"The {self.what} {self.show()} must each be at least 0 and sum to 1."
            )

    def show(self, per_row: Sequence[object] = ()) -> str:
        rest = iter(per_row)
        values = [v if is_number(v) else next(rest, "per row") for v in self.values]
        pairs = (f"{text(k)}: {v}" for k, v in zip(self.labels, values, strict=True))
        return "{" + ", ".join(pairs) + "}"


@dataclass(frozen=True, eq=False)
class StructPriors:
    """Priors in one Struct expression, whose outcomes are known only with the schema."""

    struct: pl.Expr
    what: str

    def spelled_out(self, resolved: Iterator[tuple[pl.Expr, pl.DataType]]) -> Priors:
        struct, dtype = next(resolved)
        if not isinstance(dtype, pl.Struct):
            raise BindingError(
                "Priors given as one expression must be a Struct with a field for each outcome, "
                f"not {dtype}. For one outcome's share, use a mapping: {{outcome: expression}}."
            )
        labels = from_texts([field.name for field in dtype.fields])
        # Polars would read a field named "*" or "^a$" as a pattern.
        numbered = struct.struct.rename_fields([str(i) for i in range(len(labels))])
        fields = {label: numbered.struct.field(str(i)) for i, label in enumerate(labels)}
        return Priors(fields, self.what)


def as_priors(priors: PriorsLike, what: str) -> Priors | StructPriors:
    return StructPriors(priors, what) if isinstance(priors, pl.Expr) else Priors(priors, what)


def check_shift(source: Priors, target: Priors) -> None:
    """Raise now, before any data is read, if the numbers alone allow no shift."""
    outcomes = source.labels
    source.check_constants(outcomes, None)
    target.check_constants(outcomes, np.ones((len(outcomes), 1)))
    if not (source.per_row or target.per_row):
        old = source.shares(outcomes, None)
        if np.isnan(ratios(target.shares(outcomes, old), old)).any():
            raise SpecificationError(
                f"The source priors {source.show()} must be above 0 wherever the target priors "
                f"{target.show()} are: a class that was never seen cannot be reweighted."
            )


def ratios(new: Array, old: Array) -> Array:
    """What restates probabilities for new priors. Only a class that stays at 0 may start there."""
    with np.errstate(all="ignore"):
        return np.where(old > 0, new / old, np.where((new == 0) & (old == 0), 0, np.nan))


def _column_value(name: str, row: Mapping[str, Any]) -> float | None:
    value = row[name]
    if value is not None and not is_number(value):
        raise BindingError(f"The prior in {name!r} is {value!r}, not a number.")
    return None if value is None else float(value)


def _total(shares: Array) -> Array:
    # NumPy's own sum rounds differently for one row than for many.
    return np.asarray(functools.reduce(np.add, shares))
