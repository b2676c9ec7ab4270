"""Finding the header and the columns among the rows of a CSV file or a worksheet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polars_utility.errors import FileError
from polars_utility.labels import listed
from polars_utility.tables.cells import MOST_CELLS, check_size
from polars_utility.tables.frames import Sheet
from polars_utility.tables.headers import is_own_corner, side_of
from polars_utility.text import delimited

_HEAD = re.compile(r"(?:[^\n]*\n){64}")
_ASIDES = ("# ", "```")


def from_delimited(text: str) -> Sheet:
    separator = delimited.find_separator(text)
    if len(text) > 4 * MOST_CELLS and (cells := text.count(separator)) > 4 * MOST_CELLS:
        check_size(text.count("\n"), cells // (text.count("\n") + 1))
    sheet = _from_plain_rows(text, separator)
    if sheet is None:
        rows = delimited.rows_of(text, separator)
        sheet = from_grid(rows, rows, _text_column)
    return replace(sheet, dot_is_usual=separator not in ";\t")


def _text_column(cells: Sequence[str]) -> pl.Series:
    return pl.Series([cell or None for cell in cells], dtype=pl.String)


def _from_plain_rows(text: str, separator: str) -> Sheet | None:
    """A long file whose header comes first and whose rows are all full, as Polars reads it."""
    if _HEAD.match(text) is None:
        return None
    first, second, _ = (line.removesuffix("\r") for line in text.split("\n", 2))
    if text.find('"', len(first)) >= 0 or first.count('"') % 2 or "\r" in first + second:
        return None
    rows = delimited.rows_of(f"{first}\n{second}", separator)
    if len(rows) != 2 or len(rows[0]) != len(rows[1]) or len(rows[0]) < 2:
        return None
    header = rows[0]
    if header[0].startswith(_ASIDES) or not all(name.strip() for name in header[1:]):
        return None
    # Labels stay text, and so do numbers that may have a decimal comma.
    texts = [not i or bool(side_of(name)) or is_own_corner(name) for i, name in enumerate(header)]
    content = text.encode()
    for are_text in [texts] * (separator != ";") + [[True] * len(header)]:
        schema = {str(i): pl.String if t else pl.Float64 for i, t in enumerate(are_text)}
        try:
            body = pl.read_csv(
                content, has_header=False, skip_lines=1, separator=separator, schema=schema
            )
        except pl.exceptions.PolarsError:
            continue
        columns = body.get_columns()
        odd = columns[0].str.contains(rf"^\s*($|{'|'.join(_ASIDES)})").any()
        return None if odd or any(c.has_nulls() for c in columns) else Sheet(header, columns)
    return None


def from_grid(
    rows: list[list[str]], cells: list[list[Any]], column: Callable[[Sequence[Any]], pl.Series]
) -> Sheet:
    """`rows` are the `cells` as text, and `column` makes a Series of some cells."""
    top = delimited.find_header(rows)
    titles = [row for row in rows[:top] if not delimited.is_blank(row)]
    kept = [i for i in range(top + 1, len(rows)) if not _is_filler(rows[i])]
    header, body = rows[top], [rows[i] for i in kept]
    width = max(map(len, [header, *body]))
    used = [i for i in range(width) if any(i < len(r) and r[i].strip() for r in [header, *body])]
    one_short = {len(row) for row in body} == {len(header) + 1} == {used[-1] + 1}
    if one_short and header[0].strip() and _lacks_corner(header):
        header = ["", *header]
    for row in body:
        if extra := [cell for cell in row[len(header) :] if cell.strip()]:
            raise FileError(
                f"The row that starts with {row[0]!r} has more cells than the header "
                f"{listed(header)}: {listed(extra)} is left over. If a number or a formula has a "
                "comma in it, put quotes around it."
            )
    padded = [cells[i] + [""] * (width - len(cells[i])) for i in kept]
    columns = list(zip(*padded, strict=True)) if body else [()] * width
    banners = [title for title in titles if not "".join(title[: used[0] + 1]).strip()]
    return Sheet(
        headers=[header[i] if i < len(header) else "" for i in used],
        columns=[column(columns[i]) for i in used],
        banner=" ".join(banners[-1]) if banners else "",
        titles=[" ".join(title) for title in titles],
    )


def _is_filler(row: Sequence[str]) -> bool:
    """An empty row, a comment, or the end of a code block that the table was copied from."""
    aside = bool(row) and row[0].startswith(_ASIDES)
    return delimited.is_blank(row[1:] if aside else row)


def _lacks_corner(header: Sequence[str]) -> bool:
    """R writes no corner cell. Under a first header such as "outcome", a row is too long."""
    sides = [side_of(name) for name in header[:2]]
    return sides[0] is None or sides[1:] == sides[:1]
