"""How one CSV file of data is laid out, judged from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass

from polars_utility.cli.inputs.files import DataFile, Reading
from polars_utility.errors import FileError
from polars_utility.labels import listed
from polars_utility.text import delimited

_MOST_ROWS = 200
_FRACTION = re.compile(r"[+-]?(\d*[.,]\d+(e[+-]?\d+)?%?|\d+(e[+-]\d+|\s*%))", re.IGNORECASE)
_COMMA_DECIMAL = re.compile(r"-?\d+(,\d+)?(e[+-]?\d+)?%?|NA|", re.IGNORECASE)
# R's write.table puts a space after each row's quoted name, which a lone header cannot show.
_ONE_COLUMN_BY_R = re.compile(r'"[^"\n]*"\n"[^"\n]*" [^ ,;|\t]')


@dataclass(frozen=True)
class CsvLayout:
    """`skipped` counts the lines before the first row of data."""

    separator: str
    line_end: bytes
    names: list[str]
    skipped: int


def find_layout(file: DataFile, head: bytes, reading: Reading) -> CsvLayout:
    """`head` is the start of the file, in whole lines."""
    line_end = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    text = delimited.decode(head, file)
    text = re.sub(r"\r+\n" if line_end == b"\n" else r"\r", "\n", text)
    separator = reading.separator or _separator(text)
    rows = delimited.rows_of(text, separator, most=_MOST_ROWS)
    filled = [index for index, row in enumerate(rows) if not delimited.is_blank(row)]
    filled = [index for index in filled if not rows[index][0].startswith("sep=")]
    if not filled:
        raise FileError(f"{file} is empty.")
    top = filled[0]
    if reading.header is False:
        names = [f"column_{i + 1}" for i in range(len(rows[top]))]
        # In a file of one column, an empty first line is a missing value.
        above = rows[: top if len(names) > 1 else 0]
    else:
        row_names = reading.row_names or _has_row_names_by_r(text, rows)
        if not (reading.header or row_names):
            try:
                top = delimited.find_header(rows)
            except FileError as error:
                raise error.within(f"Cannot use {file}.") from None
            top = _below_titles(rows, top)
        names = [name.strip() for name in rows[top]]
        if not reading.header:
            _require_names(file, names)
        body = [row for row in rows[top + 1 :] if not delimited.is_blank(row)]
        names = _named(file, ["", *names] if row_names else _fitted(names, body))
        above = rows[: top + 1]
    skipped = len(above) + sum(cell.count("\n") for row in above for cell in row)
    return CsvLayout(separator, line_end, names, skipped)


def _separator(text: str) -> str:
    if _ONE_COLUMN_BY_R.match(text):
        return " "
    first, *rest = text.split("\n", _MOST_ROWS)[:_MOST_ROWS]
    # One column with decimal commas shows no separator, but its name shows that it is one.
    commas = any("," in line for line in rest) and not re.search(r"[,;|\t]", first)
    if commas and all(_COMMA_DECIMAL.fullmatch(line.strip()) for line in rest):
        return ";"
    return delimited.find_separator(text)


def _below_titles(rows: list[list[str]], top: int) -> int:
    """In a file of one column, a title differs from the header by the empty line that follows."""
    if any(len(row) > 1 for row in rows):
        return top
    lines = ["".join(row).strip() for row in rows]
    for index, line in enumerate(lines[top + 1 :], top + 1):
        if line and not re.match(r"[^\W\d][\w .()]{2}", line):
            break
        if line and not lines[index - 1] and line.lower() not in ("nan", "inf", "null", "none"):
            return index
    return top


def _has_row_names_by_r(text: str, rows: list[list[str]]) -> bool:
    """R starts every row with its quoted name, and gives that column no header."""
    body = list(filter(None, rows[1:]))
    lines = filter(str.strip, text.split("\n", len(rows))[: len(rows)])
    return (
        {len(row) for row in body} == {len(rows[0]) + 1}
        and any(row[-1] for row in body)
        and all(line.startswith('"') for line in lines)
    )


def _require_names(file: DataFile, names: list[str]) -> None:
    """Whole numbers pass, as pandas names columns so, but not twice the same one."""
    twice = {name for name, count in Counter(names).items() if count > 1}
    numbers = [n for n in names if _FRACTION.fullmatch(n) or (n.isdigit() and n in twice)]
    if numbers:
        raise FileError(
            f"The header of {file} seems to be missing: its first row holds the number "
            f"{numbers[0]}. Pass --no-header to read that row as data, in columns named column_1, "
            "column_2 and so on, or --header if the first line does name the columns."
        )


def _fitted(names: list[str], body: list[list[str]]) -> list[str]:
    """The header at the width of the rows, where the two differ only by separators at the end."""
    widths = Counter(map(len, body))
    if not body or len(body[0]) == len(names):
        return names
    width = widths.most_common(1)[0][0]
    if width < len(names) and not any(names[width:]) and max(widths) == width:
        return names[:width]
    if width > len(names) and all(delimited.is_blank(row[len(names) :]) for row in body):
        return names + [""] * (width - len(names))
    return names


def _named(file: DataFile, names: list[str]) -> list[str]:
    names = [name or ("" if i == 0 else f"unnamed_{i + 1}") for i, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FileError(f"{file} has the columns {listed(repeated)} more than once; rename them.")
    return names
