"""Strict reading of stored data: the dicts, lists, text and numbers that TOML and JSON give."""

import reprlib
from collections.abc import Mapping
from types import UnionType
from typing import Any, Self, TypeAliasType, get_args, get_origin

from polars_utility.errors import SpecificationError
from polars_utility.labels import listed

_REQUIRED: Any = object()
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table of keys and values",
}


class Record:
    """A mapping whose keys are taken one by one, in a `with` block. A key left over is an error."""

    def __init__(self, data: object, what: str) -> None:
        if not isinstance(data, Mapping):
            raise SpecificationError(
                f"Expected {_NAMES[dict]} for {what}, not {reprlib.repr(data)}."
            )
        self._left, self._what = dict(data), what
        self._known: list[str] = []

    def take(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """The value of a key. `kind` is a plain type, a union, or `tuple[kind, ...]` for a list."""
        self._known.append(key)
        if key not in self._left:
            if default is _REQUIRED:
                raise SpecificationError(f"The key {key!r} is missing from {self._what}.")
            return default
        value = self._left.pop(key)
        try:
            return _converted(value, kind)
        except TypeError, OverflowError:
            raise SpecificationError(
                f"In {self._what}, {key!r} must be {_described(kind)}, not {reprlib.repr(value)}."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self._left:
            raise SpecificationError(
                f"There are unknown keys in {self._what}: {listed(self._left)}. "
                f"It takes {listed(self._known, most=30)}."
            )


def _unaliased(kind: Any) -> Any:
    return kind.__value__ if isinstance(kind, TypeAliasType) else kind


def _converted(value: Any, kind: Any) -> Any:
    origin = get_origin(kind := _unaliased(kind)) or kind
    if origin is tuple and isinstance(value, list | tuple):
        item_kind = get_args(kind)[0]
        return tuple(v if type(v) is item_kind else _converted(v, item_kind) for v in value)
    if type(value) in (get_args(kind) if origin is UnionType else [origin]):
        return value
    if origin is float and type(value) is int:
        return float(value)
    raise TypeError


def _described(kind: Any) -> str:
    origin = get_origin(kind := _unaliased(kind)) or kind
    if origin is tuple:
        return f"a list in which each item is {_described(get_args(kind)[0])}"
    if origin is UnionType:
        return ", or ".join(map(_described, get_args(kind)))
    return _NAMES[origin]
