"""The cells of a sheet as numbers and formulas.

A column is numeric, or text, or a Struct of `text` and `number` where a file types each cell.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.errors import FileError, SpecificationError
from polars_utility.labels import Labels
from polars_utility.tables.cells import Cells, PerRow, cell_name
from polars_utility.tables.formulas.formula import Formula
from polars_utility.text import numbers

_PLACEHOLDERS = {"na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?", "tbd"}
_BRACKETED = re.compile(r"\(.*\)", re.DOTALL)
_UNQUOTED_NUMBER = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.,])([0-9]+\.[0-9]{3})(?![\w.,])""")


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def typed_column(values: Sequence[Any]) -> pl.Series:
    """A column in which a number stays a number, so that no decimal mark can be misread."""
    texts = pl.Series([as_text(value) or None for value in values], dtype=pl.String)
    typed = [float(value) if type(value) in (int, float) else None for value in values]
    return pl.DataFrame({"text": texts, "number": pl.Series(typed, dtype=pl.Float64)}).to_struct()


def plain(column: pl.Series) -> pl.Series:
    """The column without its Struct, for reading labels."""
    return column.struct.field("text") if _is_typed(column) else column


def _is_typed(column: pl.Series) -> bool:
    return column.dtype == pl.Struct({"text": pl.String, "number": pl.Float64})


def are_numbers(column: pl.Series) -> pl.Series:
    """Which cells are numbers, with either decimal mark."""
    texts = plain(column).cast(pl.String).str.replace_all(",", "", literal=True)
    return numbers.read_numbers(texts, ".", True).is_not_null()


def _formulas(texts: pl.Series) -> list[Formula] | None:
    try:
        return [Formula.parse(text or "", "") for text in texts]
    except SpecificationError:
        return None


def holds_values(column: pl.Series) -> bool:
    """Whether a column has a number, or only formulas, of which one is more than a word."""
    if are_numbers(column).any():
        return True
    return any(cell.root.op != "name" for cell in _formulas(plain(column).cast(pl.String)) or ())


def could_be_values(column: pl.Series) -> bool:
    """Whether a column has a number, and otherwise only formulas."""
    numeric = are_numbers(column)
    return numeric.any() and _formulas(plain(column).cast(pl.String).filter(~numeric)) is not None


def _split(columns: Sequence[pl.Series]) -> tuple[pl.Series, pl.Series]:
    """The columns end to end: the cells that are typed as numbers, and the others as text."""
    typed, texts = [], []
    for column in columns:
        if _is_typed(column):
            number = column.struct.field("number")
            typed.append(number)
            texts.append(plain(column).set(number.is_not_null(), None))
        elif column.dtype.is_numeric():
            typed.append(column.cast(pl.Float64))
            texts.append(pl.Series(dtype=pl.String).extend_constant(None, len(column)))
        else:
            typed.append(pl.Series(dtype=pl.Float64).extend_constant(None, len(column)))
            texts.append(column.cast(pl.String))
    return pl.concat(typed, rechunk=True), pl.concat(texts, rechunk=True)


def _read(texts: pl.Series, dot_is_usual: bool) -> tuple[pl.Series, bool]:
    """The numbers, and whether a point is surely a decimal mark."""
    marks = numbers.evidence(texts)
    if len(marks) > 1:
        raise FileError(
            f"The table mixes decimal marks, as in {marks['.']!r} and {marks[',']!r}. Use one."
        )
    signs: set[str] = set()
    values = numbers.read_numbers(texts, next(iter(marks), None), dot_is_usual, signs)
    if len(signs) > 1:
        raise FileError(f"The table mixes the currencies {' and '.join(sorted(signs))}. Use one.")
    return values, "." in marks if marks else dot_is_usual


def as_cells(
    outcomes: Labels, actions: Labels, columns: Sequence[pl.Series], places: Array, dot: bool
) -> Cells:
    """`places` says where in the flat table each value of the columns, end to end, belongs.

    `dot` says that 1.000 is one, unless other cells show a decimal comma.
    """
    if all(column.dtype.is_numeric() for column in columns):
        values, texts = pl.concat([column.cast(pl.Float64) for column in columns]), None
    else:
        values, texts = _split(columns)
        if texts.count():
            written, dot = _read(texts, dot)
            values = values.fill_null(written)
    table = np.zeros(len(places))
    table[places] = values.fill_null(0).to_numpy()
    per_row: dict[tuple[int, int], PerRow] = {}
    known: dict[str, Formula] = {}
    for position in values.is_null().arg_true():
        k, a = divmod(int(places[position]), len(actions))
        source = "" if texts is None else (texts[position] or "").strip()
        if source not in known:
            known[source] = _formula(source, cell_name(outcomes[k], actions[a]), dot)
            if texts is not None and _BRACKETED.fullmatch(source):
                _refuse_accounting(source, texts, cell_name(outcomes[k], actions[a]))
        per_row[k, a] = known[source]
    return Cells(outcomes, actions, table.reshape(len(outcomes), len(actions)), per_row)


def _refuse_accounting(source: str, texts: pl.Series, where: str) -> None:
    """Where (4) is minus four, brackets around a whole formula may be a minus too."""
    depths = itertools.accumulate((c == "(") - (c == ")") for c in source[:-1])
    negatives = texts.filter(texts.str.contains(r"\(") & are_numbers(texts))
    if all(depths) and len(negatives):
        raise FileError(
            f"{where} is {source!r}, and in {negatives[0]!r} brackets are a minus. Write "
            f"-{source} if they are one here too, and else leave them out."
        )


def _formula(source: str, where: str, dot: bool) -> Formula:
    if not source or source.lower() in _PLACEHOLDERS:
        raise FileError(f"{where} is {repr(source) if source else 'empty'}; give every pair.")
    for number in () if dot else _UNQUOTED_NUMBER.findall(source):
        if reason := numbers.ambiguity(number):
            raise FileError(f"{where} is ambiguous: {reason}")
    try:
        return Formula.parse(source, where)
    except SpecificationError:
        if reason := numbers.ambiguity(source):
            raise FileError(f"{where} is ambiguous: {reason}") from None
        raise
