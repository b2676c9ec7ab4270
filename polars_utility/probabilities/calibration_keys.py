"""Which of a calibration's groups each row is in."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Step, per_batch
from polars_utility._engine.label_codes import as_printed
from polars_utility.errors import BindingError
from polars_utility.labels import Label, Lookup, from_texts, listed, text
from polars_utility.probabilities.calibration import Calibration
from polars_utility.probabilities.chain import Extra

_WHOLE = re.compile(r"^(-?[0-9]+)\.0$")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_STORED = {str: pl.String(), int: pl.Int64(), bool: pl.Boolean()}


def _kind_of(name: str, dtype: Any) -> type:
    """The Python type that a column's keys are stored as. A date is stored as its ISO text."""
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date, pl.Null):
        return str
    if dtype == pl.Boolean or dtype.is_integer():
        return bool if dtype == pl.Boolean else int
    raise BindingError(
        f"The key {name!r} has type {dtype}. A calibration's groups are named by text, integers, "
        "Booleans or dates, so cast it to one of those."
    )


def as_keys(column: pl.Series) -> pl.Series:
    keys = column.cast(_STORED[_kind_of(column.name, column.dtype)], strict=False)
    if keys.null_count() > column.null_count():
        raise BindingError(f"The key {column.name!r} does not fit in Int64; cast it to String.")
    return keys


def _plain(key: Label) -> str:
    """pandas writes whole numbers as 1.0 as soon as one of them is missing."""
    return _WHOLE.sub(r"\1", text(key))


def _core(key: Label) -> str:
    """What is left of a key that a spreadsheet has stripped of its zeros, or a database padded."""
    return _plain(text(key).strip(" ")).lstrip("0").lower()


def _shape(key: Label) -> str:
    """A pattern for SQL's LIKE, in which each digit is free."""
    return re.sub("[0-9]", "_", text(key).lower())


class KeyColumn:
    """The keys that one column had in the fit. They are numbered from 1, and match as labels do."""

    def __init__(self, name: str, keys: Iterable[Label]) -> None:
        self.name, self.keys = name, tuple(dict.fromkeys(keys))
        self._lookup, self._kind = Lookup(self.keys), type(self.keys[0])
        self.by_core = {_core(key): key for key in self.keys if isinstance(key, str)}
        self._spelled_as = type(from_texts(list(map(_plain, self.keys)))[0])
        # A date that is written in another way, as with a time after it, is no new group.
        are_dates = all(_DATE.match(text(key)) for key in self.keys)
        self.date_shapes = sorted(set(map(_shape, self.keys))) if are_dates else []

    def find(self, key: Label) -> int:
        """The number of a key, or 0."""
        if (index := self._lookup.find(key)) is None:
            found = map(self._lookup.find, self._respelled(key))
            index = next((i for i in found if i is not None), -1)
        return index + 1

    def _respelled(self, key: Label) -> list[str]:
        plain = _plain(key)
        return [plain, f"{plain}.0"] if plain.removeprefix("-").isdigit() else []

    def spellings(self, key: str) -> list[str]:
        """The texts that stand for a key in any letter case, for SQL."""
        texts = [key.swapcase(), *self._respelled(key), "0", "1", "false", "true"]
        own = {t for t in texts if t != key and self.find(t) == self.find(key)}
        return sorted(key if t == key.swapcase() else t for t in own)

    def place(self, value: Any) -> int:
        """`find` for any value in a row."""
        value = value.isoformat() if type(value) is datetime.date else value
        value = float(value) if isinstance(value, Decimal) else value
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return 0
        if isinstance(value, str | int | float):
            if found := self.find(value):
                return found
            if near := self.by_core.get(_core(value)):
                raise BindingError(
                    f"The key {value!r} in {self.name!r} is not the calibration's group {near!r}, "
                    "but may be meant for it. Write the keys as in the fit; or for the overall "
                    "fit, make the key null."
                )
            if self.date_shapes and _shape(value) not in self.date_shapes:
                raise BindingError(
                    f"The calibration's groups in {self.name!r} are dates such as "
                    f"{self.keys[0]!r}, but here it has {value!r}. Write the keys as in the fit; "
                    "or for the overall fit, make the key null."
                )
            if type(value) is self._kind:
                return 0
            if type(from_texts([_plain(value)])[0]) is self._spelled_as is not str:
                return 0
        # Keys of another sort match no group, and every row would pass for an unseen one.
        raise BindingError(
            f"The calibration's groups have keys such as {listed(self.keys[:3])} in {self.name!r}, "
            f"but here it has {value!r}. Cast it to the type that it had in the fit."
        )

    def places(self, series: Sequence[pl.Series]) -> pl.Series:
        column = series[0].alias("key")
        seen = column.drop_nulls().unique()
        found = pl.Series(list(map(self.place, as_printed(seen))), dtype=pl.Int64)
        return column.replace_strict(seen, found, default=0, return_dtype=pl.Int64)


def key_columns(calibration: Calibration) -> list[KeyColumn]:
    by_column = zip(*calibration.groups, strict=True)
    return list(map(KeyColumn, calibration.by, by_column, strict=True))


def group_extra(calibration: Calibration) -> Extra:
    """Each row's place among the groups, counted from 1. Any other row has 0."""
    keys, columns = calibration.groups, key_columns(calibration)
    places = [tuple(map(KeyColumn.find, columns, key, strict=True)) for key in keys]
    numbers = {key: i for i, key in enumerate(places, 1)}

    # After each column, a row has the number of the first group that it matches so far.
    number, firsts = None, [0] * len(keys)
    for column, codes in zip(columns, map(list, zip(*places, strict=True)), strict=True):
        code = per_batch([pl.col(column.name)], Step(column.places, pl.Int64()))
        if number is not None:
            pairs = [a * (len(keys) + 1) + b for a, b in zip(firsts, codes, strict=True)]
            code, codes = _first_equal(number * (len(keys) + 1) + code, pairs)
        number, firsts = code, codes
    assert number is not None

    def value(row: Mapping[str, Any]) -> float:
        key = []
        for column in columns:
            if column.name not in row:
                raise pl.exceptions.ColumnNotFoundError(f"The row has no {column.name!r}.")
            item = row[column.name]
            item = item.item() if isinstance(item, np.generic) else item
            key.append(column.place(_as_day(item) if column.date_shapes else item))
        return numbers.get(tuple(key), 0)

    return Extra("The group", number, value)


def _as_day(value: Any) -> Any:
    """pandas holds a date as its midnight. A time with a zone never equals that."""
    if isinstance(value, datetime.datetime):
        return value.date() if value == datetime.datetime.combine(value, datetime.time()) else value
    return value


def _first_equal(column: pl.Expr, values: list[Any]) -> tuple[pl.Expr, list[int]]:
    """The place from 1 of the first equal value, or else 0: for each row, and for each value."""
    places = {value: place for place, value in reversed(list(enumerate(values, 1)))}
    found = column.replace_strict(places, default=0, return_dtype=pl.Int64)
    return found, [places[value] for value in values]
