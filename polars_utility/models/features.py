"""Gives a model its features in the layout that it was fitted on."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_utility.errors import BindingError
from polars_utility.labels import listed
from polars_utility.models.boosters import TEXT, Booster, Categories, Rival, as_booster, is_text
from polars_utility.models.categories import Category, encoded_values
from polars_utility.models.wrappers import (
    handed_to,
    parts,
    receivers,
    scikit_learn_reads_polars,
    steps,
)

Library = Literal["polars", "pandas"]


class Training:
    """What a fitted model records of the features that it was fitted on."""

    def __init__(self, model: Any) -> None:
        self.model = model
        inside, first = parts(model), list(receivers(model))
        boosters = [booster for booster in map(as_booster, inside) if booster]
        self.first = [b for b in boosters if any(b.model is receiver for receiver in first)]
        self.later = [booster for booster in boosters if booster not in self.first]
        self.is_native = bool(self.first) and not hasattr(model, "fit")
        others = [r for r in first if not any(b.model is r for b in boosters)]
        innermost = [other for other in others if not handed_to(other)]
        self.only_boosters = not innermost
        # A wrapper repeats the names that a booster made up, so it is asked only if there is none.
        named = [_names_of(other) for other in (innermost if self.first else others)]
        # Where a library rewrites names, another member of an ensemble may insist on the real ones.
        named += [b.names for b in sorted(self.first, key=lambda b: b.renames) if b.named]
        self.names = next(filter(None, named), None)
        widths = [len(b.names) for b in self.first] + [
            getattr(r, "n_features_in_", 0) for r in others
        ]
        self.width: int | None = next(filter(None, widths), None)
        # A custom first step may record nothing, while the later steps show that frames got there.
        later = [b.names for b in self.later if b.named] + [_names_of(part) for part in inside]
        unrecorded = not self.width and any(map(steps, first))
        self.later_names = next(filter(None, later), None) if unrecorded else None
        self.missing_text = _missing_text(inside)


def _names_of(model: Any) -> list[str]:
    return [] if as_booster(model) else [str(n) for n in getattr(model, "feature_names_in_", [])]


def _missing_text(estimators: Sequence[Any]) -> float | None:
    """What stands for missing text: scikit-learn's imputers and encoders tell None from NaN."""
    markers = []
    for estimator in estimators:
        if getattr(getattr(estimator, "statistics_", None), "dtype", None) == np.dtype(object):
            markers.append(getattr(estimator, "missing_values", None))
        for values in getattr(estimator, "categories_", None) or []:
            if getattr(values, "dtype", None) == np.dtype(object):
                markers.extend(values[-2:])
    if any(marker is None for marker in markers):
        return None
    return math.nan if any(isinstance(m, float) and math.isnan(m) for m in markers) else None


class Features:
    """Columns of known names and types, matched to a model's features."""

    def __init__(self, training: Training, given: pl.Struct, library: Library | None) -> None:
        self._training = training
        self._missing_text = None if library == "polars" else training.missing_text
        self.columns, self._names = _select(training, given.fields)
        self._check_width()
        self._categories: Categories = {}
        self._numbers: set[int] = set()
        slots = [slot for column in self.columns for slot in self._slots(column)]
        self._rivals: list[Rival] = []
        for booster in training.first:
            found = booster.categories(slots)
            self._categories |= found
            self._rivals += booster.rivals(slots, found) if self._names else []
        if training.only_boosters:
            self._numbers = set(range(len(slots))) - set(self._categories)
        for booster in training.later if self._names else []:
            self._categories |= _passed_through(booster, self.columns)
        self._check_types(slots)
        known = encoded_values(training.model, len(slots))
        for i, values in self._categories.items():
            known[i] = [*known.get(i, []), *(values or [])]
        self._matchers = {i: Category(slots[i], values) for i, values in known.items() if values}
        boosters = [*training.first, *training.later] if self._names else training.first
        if library is None and any(booster.needs_pandas for booster in boosters):
            library = "pandas"
        usual: Library = "polars" if scikit_learn_reads_polars() else "pandas"
        self.library = library or (usual if self._names else None)
        if library and not self._names and not training.first:
            self._names = [column.name for column in self.columns]

    def _slots(self, column: pl.Field) -> list[pl.Field]:
        """A model without names takes each element of an Array as a feature."""
        if self._names or not isinstance(column.dtype, pl.Array | pl.List):
            return [column]
        size = getattr(column.dtype, "size", None) or self._list_size()
        return [pl.Field(column.name, column.dtype.inner)] * size

    def _list_size(self) -> int:
        if len(self.columns) > 1 or not self._training.width:
            raise BindingError(
                "The length of a List among the features is not known in advance. "
                "Make it an Array with list.to_array(length)."
            )
        return self._training.width

    def _check_width(self) -> None:
        wanted = self._training.width
        if wanted and (width := sum(len(self._slots(c)) for c in self.columns)) != wanted:
            names = listed(column.name for column in self.columns)
            raise BindingError(f"The model takes {wanted} features, but {names} hold {width}.")

    def _check_types(self, slots: Sequence[pl.Field]) -> None:
        for i, slot in enumerate(slots):
            is_number = slot.dtype.is_numeric() or slot.dtype in (pl.Boolean, pl.Null)
            if i in self._numbers and not is_number:
                raise BindingError(
                    f"The model takes {slot.name!r} as a number, but it has type {slot.dtype}. "
                    "Encode it as it was in training."
                )

    def check_rivals(self, frame: pl.DataFrame) -> None:
        """Refuse rows in which a category's values are in another column than the one chosen."""
        for chosen, other, values in self._rivals:
            category, number = frame.to_series(chosen), frame.to_series(other)
            known = [float(value) for value in values]
            no_codes = [value for value in known if value not in range(-1, len(known))]
            if not number.cast(pl.Float64, strict=False).is_in(no_codes).any():
                continue
            if not self._matchers[chosen].matched(category).cast(pl.Float64).is_in(known).any():
                raise BindingError(
                    f"The model has a category with the values {listed(values)}, and does not "
                    f"record whether that is {category.name!r} or {number.name!r}. Cast the "
                    "category with cast(pl.String).cast(pl.Categorical), and the other to Float64."
                )

    def stand_in(self, column: pl.Series) -> pl.Series:
        """One value that the model may take in this column, or a null if none can be made up."""
        for category in self._matchers.values():
            if category.name == column.name and not column.dtype.is_nested():
                return category.example()
        dtype: Any = pl.Float64() if column.dtype == pl.Null else column.dtype
        if isinstance(dtype, pl.Array | pl.List):
            size = dtype.size if isinstance(dtype, pl.Array) else self._training.width or 1
            return pl.Series(column.name, [[1] * size]).cast(dtype, strict=False)
        if dtype in TEXT:
            return pl.Series(column.name, ["1"])
        is_plain = dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean
        return pl.Series(column.name, [1]).cast(dtype, strict=False) if is_plain else column

    def prepare(self, frame: pl.DataFrame) -> Any:
        """The model's input, from a frame of `columns`."""
        columns = frame.get_columns()
        if not self._names and frame.dtypes == [pl.List]:
            columns = [columns[0].list.to_array(self._list_size())]
        if not self._names and (self.library or self._matchers):
            columns = [part for column in columns for part in _elements(column)]
        for position, category in self._matchers.items():
            columns[position] = category.matched(columns[position])
        missing = self._missing_text
        holed = missing is not None and any(c.dtype in TEXT and c.null_count() for c in columns)
        if self.library is None:
            return self._as_array(columns, holed)
        names = self._names or list(map(str, range(len(columns))))
        frame = pl.DataFrame([self._typed(i, c).alias(names[i]) for i, c in enumerate(columns)])
        if self.library == "pandas" or holed:
            return self._as_pandas(frame)
        # Native boosters read arrays in every version, and Polars frames only in the latest.
        return frame.to_numpy() if self._training.is_native else frame

    def _typed(self, position: int, column: pl.Series) -> pl.Series:
        is_decimal = column.dtype == pl.Decimal and position not in self._matchers
        if position in self._numbers or is_decimal:
            return column if column.dtype == pl.Float32 else column.cast(pl.Float64)
        return column

    def _as_array(self, columns: Sequence[pl.Series], holed: bool) -> Any:
        if len(columns) == 1 and columns[0].dtype == pl.Array:
            return columns[0].to_numpy()
        if len(columns) == 1 and columns[0].dtype in TEXT and not self._training.width:
            return columns[0].to_numpy()  # A vectorizer takes documents in one dimension.
        if all(c.dtype.is_numeric() and c.dtype != pl.Decimal for c in columns):
            return pl.DataFrame({str(i): c for i, c in enumerate(columns)}).to_numpy()
        array = np.column_stack([self._typed(i, c).to_numpy() for i, c in enumerate(columns)])
        return np.where(np.equal(array, np.array(None)), math.nan, array) if holed else array

    def _as_pandas(self, frame: pl.DataFrame) -> Any:
        import pandas as pd

        table = frame.to_pandas()
        for position, (name, dtype) in enumerate(frame.schema.items()):
            column = table[name]
            if (values := self._categories.get(position)) is not None:
                # A value that the model never saw is missing, as the boosters themselves have it.
                codes = pd.Index(values).get_indexer(column.astype(object))
                table[name] = pd.Categorical.from_codes(codes, values)
            elif dtype in TEXT and column.hasnans:
                objects = column.to_numpy(object, copy=True)
                objects[column.isna()] = self._missing_text
                table[name] = pd.Series(objects, dtype=object)
        return table


def as_in_training(model: Any, given: Any) -> Any:
    """A frame for a booster, which may itself take the columns by position whatever their names."""
    if not hasattr(given, "columns"):
        return given
    training = Training(model)
    if not (training.first and training.names):
        return given
    if isinstance(given, pl.DataFrame):
        features = Features(training, pl.Struct(given.schema), None)
        frame = given[[column.name for column in features.columns]]
        features.check_rivals(frame)
        return features.prepare(frame)
    labels = {str(label): label for label in given.columns}
    columns, _ = _select(training, [pl.Field(name, pl.Null) for name in labels])
    return given[[labels[column.name] for column in columns]]


def _elements(column: pl.Series) -> list[pl.Series]:
    return (
        column.arr.to_struct().struct.unnest().get_columns()
        if column.dtype == pl.Array
        else [column]
    )


def _select(
    training: Training, given: Sequence[pl.Field]
) -> tuple[list[pl.Field], list[str] | None]:
    """The columns that the model uses, in its order, and its names for them if it has any."""
    present = [column.name for column in given]
    names = training.names
    if training.later_names and set(training.later_names) & set(present):
        names = training.later_names if set(training.later_names) == set(present) else present
    elif names is None and training.first and set(training.first[0].names) <= set(present):
        names = training.first[0].names
    if names is None:
        if all(map(str.isdecimal, present)) and present != sorted(present, key=int):
            raise BindingError(
                f"The model records no names, so it takes features by position, but the columns "
                f"{listed(present)} are numbered in another order. Give them in the order of their "
                "numbers or, if this order is the one of training, rename them."
            )
        return list(given), None
    matches: dict[str, list[pl.Field]] = {}
    for column in given:
        for name in {column.name, *(b.stored_name(column.name) for b in training.first)}:
            matches.setdefault(name, []).append(column)
    if absent := [name for name in names if name not in matches]:
        raise BindingError(
            f"The model was fitted on {listed(names)} but the features are {listed(present)}; "
            f"add {listed(absent)}."
        )
    for name in names:
        if len(matches[name]) > 1:
            raise BindingError(
                f"The model's feature {name!r} could be any of "
                f"{listed(column.name for column in matches[name])}; give only one of them."
            )
    return [matches[name][0] for name in names], names


def _passed_through(booster: Booster, columns: Sequence[pl.Field]) -> Categories:
    """The columns that reach a booster at the end of a pipeline as pandas categories."""
    if not (booster.named and booster.needs_pandas):
        return {}
    positions = {booster.stored_name(column.name): i for i, column in enumerate(columns)}
    # A ColumnTransformer puts the name of its part in front.
    found = [positions.get(n, positions.get(n.partition("__")[2])) for n in booster.names]
    fields = [pl.Field("", pl.Float64) if i is None else columns[i] for i in found]
    try:
        categories = booster.categories(fields)
    except BindingError:
        return {}  # The pipeline makes the categories itself.
    return {
        i: values
        for position, values in categories.items()
        if values and (i := found[position]) is not None
        if is_text(values) == (columns[i].dtype in TEXT)
    }
