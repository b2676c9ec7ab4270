"""The numbers in NDJSON that a Float64 would change."""

import json
import math
from decimal import Decimal
from typing import Any

import polars as pl

from polars_utility.text.numbers import EXACT_BELOW, same_digits

# A Float64 holds any 15 digits. The match starts with what stands before a value in JSON.
_LONG_NUMBER = r"[:,\[][ \t]*-?[0-9][0-9.]{15,}([eE][+-]?[0-9]+)?"


class Written(str):
    """A number with a point or an exponent, as it was written."""


def may_hold_decimals(values: pl.Series) -> bool:
    """Numbers among text have become text."""
    if values.dtype == pl.String:
        return values.cast(pl.Float64, strict=False).count() > 0
    return values.dtype.is_float() or values.dtype.is_nested()


def may_round_decimals(block: bytes) -> bool:
    """Settles nearly every block without parsing it. A match inside text only costs time."""
    texts = pl.Series("text", [block]).cast(pl.String).str.extract_all(_LONG_NUMBER)
    text = pl.col("text")
    value = text.cast(pl.Float64, strict=False)
    doubtful = (
        texts.explode(empty_as_null=False)
        .str.strip_chars_start(":,[ \t")
        .to_frame()
        .filter(value.cast(pl.String) != text)
        .filter(text.str.contains("[.eE]"))
        .filter(~same_digits(text, value))
    )
    return any(map(_is_no_float, doubtful["text"]))


def _is_no_float(text: str) -> bool:
    """Some writers print a float with more digits than it needs, as 0.10000000000000001."""
    exact, value = Decimal(text), float(text)
    longer = f"{value:.{len(exact.as_tuple().digits) - 1}e}"
    return exact not in (Decimal(repr(value)), Decimal(longer))


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(k)}: {as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return value if isinstance(value, Written) else json.dumps(value, ensure_ascii=False)


def out_of_range(value: Any) -> int | Written | None:
    """A number within `value` that Polars cannot parse."""
    if isinstance(value, dict | list):
        found = map(out_of_range, value.values() if isinstance(value, dict) else value)
        return next((number for number in found if number is not None), None)
    if isinstance(value, Written):
        return value if math.isinf(float(value)) else None
    return value if isinstance(value, int) and not -(2**127) <= value < 2**127 else None


def has_huge_floats(values: pl.Series) -> bool:
    if isinstance(values.dtype, pl.Struct):
        return any(map(has_huge_floats, values.struct.unnest()))
    if isinstance(values.dtype, pl.List):
        return has_huge_floats(values.explode(empty_as_null=False))
    return values.dtype.is_float() and (values.abs() >= EXACT_BELOW).any()


def rounded(value: Any, dtype: Any, decimals: bool) -> int | Written | None:
    """A number within `value` that changes when it is read as `dtype`."""
    inner: list[tuple[Any, Any]] = []
    if isinstance(value, dict):
        types = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
        inner = [(item, types.get(key, dtype)) for key, item in value.items()]
    elif isinstance(value, list):
        inner = [(item, dtype.inner if isinstance(dtype, pl.List) else dtype) for item in value]
    elif isinstance(value, Written):
        return value if decimals and len(value) > 15 and _is_no_float(value) else None
    elif isinstance(value, int) and dtype.is_float() and abs(value) > EXACT_BELOW:
        return value
    found = (rounded(item, own, decimals) for item, own in inner)
    return next((lost for lost in found if lost is not None), None)
