"""Matches a column to the values that a category had in training, whatever its type is now."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.label_codes import as_printed
from polars_utility.errors import BindingError
from polars_utility.labels import listed
from polars_utility.models.boosters import TEXT, is_text
from polars_utility.models.wrappers import handed_to, is_a, steps

# For each column at some point in a pipeline: the feature whose values it still holds, if any.
type Origins = list[int | None]
_FLAGS = {"false": "0", "true": "1"}


def encoded_values(model: Any, width: int) -> dict[int, list[Any]]:
    """The values on record for each feature that reaches an encoder of scikit-learn's unchanged."""
    found: dict[int, list[Any]] = {}

    def follow(step: Any, origins: Origins) -> Origins:
        """Note the step's categories. Returns the origins of its output, as far as known."""
        if isinstance(step, str):
            return origins if step == "passthrough" else []
        if is_a(step, "Pipeline"):
            for inner in steps(step):
                origins = follow(inner, origins)
            return origins
        if is_a(step, "FunctionTransformer"):
            return origins if step.func is None else []
        if is_a(step, "SimpleImputer"):
            # It drops a column for which it found nothing to fill in.
            fills = zip(origins, step.statistics_, strict=False)
            return [origin for origin, fill in fills if fill == fill or step.keep_empty_features]
        if is_a(step, "ColumnTransformer"):
            known, output = dict(enumerate(origins)), dict[int, int | None]()
            for name, inner, _ in step.transformers_:
                if taken := [known.get(i) for i in step._transformer_to_input_indices[name]]:
                    place = step.output_indices_[name]
                    places = range(place.start, place.stop)
                    output |= dict(zip(places, follow(inner, taken), strict=False))
            return [output.get(i) for i in range(max(output, default=-1) + 1)]
        if is_a(step, "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
            for origin, values in zip(origins, getattr(step, "categories_", []), strict=False):
                if origin is not None:
                    found.setdefault(origin, []).extend(_plain(values))
        elif is_a(step, "FeatureUnion"):
            for _, inner in step.transformer_list:
                follow(inner, origins)
        elif is_a(step, "BaseHistGradientBoosting"):
            follow(step._preprocessor, origins)
        else:
            for inner in handed_to(step):
                follow(inner, origins)
        return []

    follow(model, list(range(width)))
    return found


def _plain(values: Any) -> list[Any]:
    """Python values, less those that stand for missing."""
    items = list(values) if values.dtype.kind in "mM" else values.tolist()
    return [
        v for v in items if v is not None and not (isinstance(v, float | np.floating) and v != v)
    ]


class Category:
    """A column of a known type, for a feature that had these values in training."""

    def __init__(self, column: pl.Field, values: Sequence[Any]) -> None:
        self.name, self._values, dtype = column.name, list(dict.fromkeys(values)), column.dtype
        self._are_numbers = all(isinstance(v, numbers.Real | np.bool_) for v in values)
        self._are_flags = all(isinstance(v, bool | np.bool_) for v in values)
        if is_text(values):
            if dtype not in (*TEXT, pl.Null):
                fix = (
                    "Read it as String, or map its values to those with replace_strict. A cast may "
                    "spell them in another way, which the model would not know."
                )
                raise self._refusal("text", f"type {dtype}", fix)
        elif dtype != pl.Null and not self._can_spell(dtype):
            raise self._refusal("a category", f"type {dtype}", "Cast it to the type that it had.")
        self._spellings = self._in_other_precision(dtype) if self._are_numbers else {}

    def _can_spell(self, dtype: Any) -> bool:
        """Whether this type can hold the values of training, given that those are not text."""
        if self._are_numbers:
            return bool(dtype.is_numeric() or dtype in (*TEXT, pl.Boolean))
        if is_a(self._values[0], "Interval"):
            return bool(dtype.is_numeric())  # pandas finds the interval that holds a number.
        if is_a(self._values[0], "Decimal"):
            return bool(dtype == pl.Decimal)
        return bool(dtype.is_temporal())

    def _refusal(self, kind: str, found: str, fix: str) -> BindingError:
        values = listed(int(v) if isinstance(v, np.integer) else v for v in self._values)
        return BindingError(
            f"The model takes {self.name!r} as {kind}, one of {values}, but it has {found}. {fix}"
        )

    def _in_other_precision(self, dtype: Any) -> dict[float, float]:
        """0.1 is one number in Float32 and another in Float64, and both mean one category."""
        exact = pl.Series([v for v in self._values if isinstance(v, float)], dtype=pl.Float64)
        if dtype == pl.Float32:
            exact = pl.Series(list(map(float, self._values)))
            stored = exact.cast(pl.Float32).cast(pl.Float64)
            if stored.n_unique() < len(exact):
                fix = "That is too coarse to tell them apart; read it as Float64."
                raise self._refusal("a category", "type Float32", fix)
            return {a: b for a, b in zip(stored, exact, strict=True) if a != b}
        single = exact.cast(pl.Float32)
        if not (single.cast(pl.Float64) == exact).all():
            return {}
        return {a: b for a, b in zip(as_printed(single), exact, strict=True) if a != b}

    def example(self) -> pl.Series:
        """A value of training, or a null if it is neither text nor a number."""
        first = self._values[0]
        first = first.item() if isinstance(first, np.generic) and self._are_numbers else first
        return pl.Series(self.name, [first if isinstance(first, str | int | float) else None])

    def matched(self, column: pl.Series) -> pl.Series:
        """The column, in a type in which its values equal those of training."""
        if column.dtype == pl.Null and (self._are_numbers or is_text(self._values)):
            column = column.cast(pl.Float64 if self._are_numbers else pl.String)
        if not self._are_numbers:
            return column
        given = column
        if column.dtype in TEXT:
            text = column.cast(pl.String).str.strip_chars().str.to_lowercase().replace(_FLAGS)
            column = text.cast(pl.Int64, strict=False)
            if column.null_count() > given.null_count():
                column = text.cast(pl.Float64, strict=False)
        elif column.dtype == pl.Boolean:
            column = column.cast(pl.Int64)
        if self._are_flags:
            column = column.cast(pl.Float64).fill_nan(None)
            given = given.fill_nan(None) if given.dtype.is_float() else given
            column = column.replace_strict({0.0: False, 1.0: True}, default=None)
        if column.null_count() > given.null_count():
            stranger = given.filter(column.is_null() & given.is_not_null())[0]
            fix = "Correct such values, or make them null."
            raise self._refusal("a category", f"the value {stranger!r}", fix)
        if self._spellings or column.dtype in (pl.Float32, pl.Decimal):
            return column.cast(pl.Float64).replace(self._spellings)
        return column
