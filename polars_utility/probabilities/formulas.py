"""Unnamed formulas, whose names from Polars could mislead about their outcome."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from polars_utility._engine.expressions import named as renamed
from polars_utility.labels import named_by, without_prefix
from polars_utility.probabilities.names import as_probability

# What `revealing` adds to the name of a List or an Array, and how Polars prints taking that slot.
FIRST_SLOT = "[0]"
_FIRST_OF_TWO = re.compile(r"\.(?:list|arr)\.get\(\[(?:dyn int: )?(?:0|-2)\]\)")


def revealing[C](columns: C) -> C | pl.Expr:
    """The same input, under a name that shows it if a formula may stand for another outcome.

    Polars names a formula after its first term, so `0.5 * pl.col("p_0")` would pass for that of 1,
    and so would `pl.col("p").list.first()`. `-pl.col("p_ok") + 1` would pass for that of ok.
    """
    lone = columns[0] if isinstance(columns, list | tuple) and len(columns) == 1 else columns
    if not isinstance(lone, pl.Expr) or not lone.meta.eq(lone.meta.undo_aliases()):
        return columns
    if lone.meta.is_column() or lone.meta.has_multiple_outputs():
        return columns
    roots, flags = lone.meta.root_names(), (0, 1)
    name = lone.meta.output_name(raise_if_undetermined=False)
    if len(set(roots)) == 1:
        root = roots[0]
        claimed = without_prefix(root) != root if name == root else named_by(root, flags) == 1
        if claimed and name in ("literal", root) and _falls(lone, root):
            return renamed(lone, f"not {root}")
    if name and named_by(name, flags) is not None:
        return columns
    zeros = [root for root in roots if named_by(root, flags) == 0]
    if zeros and name in ("literal", *roots):
        return renamed(lone, f"{name} with {as_probability(zeros[0])}")
    rows = [
        row
        for row in _read_at_first_slot(lone)
        if name in ("literal", None, row.meta.output_name(raise_if_undetermined=False))
    ]
    return pl.pipe_with_dtype([lone, *rows], _naming_slot) if rows else columns


def _falls(formula: pl.Expr, column: str) -> bool:
    """Whether a formula of one column of numbers falls as that rises. No Python code is run."""
    if "python_udf" in str(formula):
        return False
    try:
        low, high = pl.DataFrame({column: [0.25, 0.75]}).select(formula).to_series()
        return bool(formula.meta.is_row_separable() and low > high)
    except pl.exceptions.PolarsError, TypeError, ValueError:
        return False


def _read_at_first_slot(expression: pl.Expr) -> Iterator[pl.Expr]:
    """The Lists and Arrays in a formula of which it takes what is slot 0 of two."""
    printed = str(expression)
    if picks := list(_FIRST_OF_TWO.finditer(printed)):
        for item in expression.meta.pop():
            is_picked = printed == f"{item}{picks[-1][0]}" and not item.meta.is_literal()
            yield from [item] if is_picked else _read_at_first_slot(item)


def _naming_slot(inputs: list[tuple[pl.Expr, Any]]) -> pl.Expr:
    """An Array of one number has no other slot, so that is a lone column as it stands."""
    (formula, _), *rows = inputs
    if any(dtype.inner.is_numeric() and getattr(dtype, "size", 2) > 1 for _, dtype in rows):
        return formula.name.replace(f"(?s)^(.*?)(?:{re.escape(FIRST_SLOT)})?$", "${1}" + FIRST_SLOT)
    return formula
