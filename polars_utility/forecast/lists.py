"""Rows of many numbers, each of which may pair up with another: samples, and quantiles."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, fields_of, table_of
from polars_utility._engine.expressions import Columns, gathered, takes_any_column
from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.rows import copy_range, number
from polars_utility._engine.lanes import WIDTH, Array, Lanes, bits, doubles, fetch, where
from polars_utility.errors import Advice, BindingError
from polars_utility.forecast.family import NO_OFFSETS, Reader, Rows
from polars_utility.probabilities.layout import Layout

_POSITIONS = np.arange(float(WIDTH))


def several(columns: Columns, what: str) -> pl.Expr:
    """The columns gathered. One plain column is refused, since it is likely to be long data."""
    receiver = gathered(columns)

    def check(numbers: pl.Expr, dtype: Any) -> pl.Expr:
        first, *others = dtype.fields
        if not others and not first.dtype.is_nested():
            raise BindingError(
                f"The column {first.name!r} has one value in each row, but a forecast needs all "
                f"its {what} in one row.",
                Advice(
                    "implode",
                    f"In agg or over, pass pl.col({first.name!r}).implode(). For a value that is "
                    "certain, use pu.forecast.point.",
                ),
            )
        schema = {field.name: field.dtype for field in dtype.fields}
        families = {re.split(r"[_\d]", name)[0] for name in schema}
        # Quantiles and weights are counted against their partners, which shows a stranger.
        if what == "samples" and len(families) > 1 and takes_any_column(receiver, schema):
            raise BindingError(
                "The selector takes columns whatever their names, so an id or the actual value "
                f"would become one of the {what}: {Layout(dtype)}. Name the columns."
            )
        return numbers

    return receiver.pipe_with_dtype(check)


def in_every_row(numbers: Sequence[float], name: str) -> pl.Expr:
    return pl.struct(pl.lit(list(numbers), pl.Array(pl.Float64, len(numbers))).alias(name))


def _stems(names: Sequence[str]) -> list[str]:
    """The names without the start and the end that they all share."""
    for _ in range(2):
        letters = enumerate(zip(*names, strict=False))
        shared = next((i for i, own in letters if len(set(own)) > 1), min(map(len, names)))
        names = [name[shared:][::-1] for name in names]
    return list(names)


def _pairing(values: Sequence[str] | None, others: Sequence[str] | None) -> list[int] | None:
    """Which of the other columns belongs to each value, if their names say so, as `w_a` for `a`."""
    if not values or not others:
        return None
    places = {stem: i for i, stem in enumerate(_stems(others))}
    stems = _stems(values)
    return [places[stem] for stem in stems] if places.keys() == set(stems) else None


def plan_lists(dtype: pl.Struct) -> Reader:
    """For one or two parameters, each of them gathered columns."""
    layouts = [Layout(field.dtype) for field in dtype.fields]  # type: ignore[arg-type]
    if len({layout.width for layout in layouts} - {None}) > 1:
        raise BindingError(
            f"There are {layouts[0].width} values but {layouts[1].width} {dtype.fields[1].name}; "
            "give one each."
        )

    order = _pairing(*(layout.names for layout in layouts)) if len(layouts) > 1 else None

    def read(batch: Batch, columns: list[pl.Series]) -> Rows:
        parts: list[Any] = []
        longest = 0
        for layout, column in zip(layouts, columns, strict=True):
            if layout.names:
                parts += table_of(layout.read(batch, column, len(layout.names))), NO_OFFSETS
            else:
                source, offsets = batch.ranges(fields_of(column)[0])
                parts += table_of([source]), offsets
            longest = max(longest, layout.width or int(np.diff(parts[-1]).max(initial=0)))
        if order:
            parts[2] = parts[2][order]
        return Rows(*parts)._replace(longest=longest + -longest % WIDTH)

    return read


@compiled
def copy_row(sources: Array, offsets: Array, row: int, into: Array) -> int:
    if len(offsets):
        row = min(row, len(offsets) - 2)  # A single row serves them all.
        copy_range(sources, offsets[row], offsets[row + 1], offsets[-1], into)
        return offsets[row + 1] - offsets[row]  # type: ignore[no-any-return]
    for i in range(len(sources)):
        into[i] = number(sources, i, row)
    return len(sources)


@inlined
def first_lanes(value: Lanes, count: int) -> Lanes:
    """The first `count` lanes, and 0 in the others."""
    return where(fetch(_POSITIONS, 0) < count, value, 0.0)


@inlined
def one_lane(value: float, lane: int) -> Lanes:
    """The value in one lane, and 0 in the others."""
    return where(fetch(_POSITIONS, 0) == lane, doubles(value), 0.0)


@inlined
def all_finite(values: Array, size: int) -> bool:
    """`values` has room for a whole number of lanes."""
    wrong = 0
    for slot in range((size + WIDTH - 1) // WIDTH):
        own = (1 << min(size - slot * WIDTH, WIDTH)) - 1
        wrong |= bits(~(abs(fetch(values, slot)) < math.inf)) & own
    return not wrong
