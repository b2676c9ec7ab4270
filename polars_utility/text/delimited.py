"""Finding the separator and the header of a CSV or TSV file."""

import csv
import io
import itertools
import re
import threading
from collections import Counter
from collections.abc import Sequence

from polars_utility.errors import FileError

_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"\s*[+-]?[0-9][0-9.,]*\s*")
_FIELD_LIMIT = threading.Lock()


def decode(content: bytes, name: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def rows_of(text: str, separator: str, most: int | None = None) -> list[list[str]]:
    # A program that writes CR LF to a file in text mode on Windows ends its lines with CR CR LF.
    lines = io.StringIO(text.replace("\r\r\n", "\r\n"), newline="")
    # The limit on the size of a field belongs to the process, so it is put back.
    with _FIELD_LIMIT:
        usual = csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        try:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            return list(itertools.islice(reader, most))
        except csv.Error as error:
            raise FileError(f"The file is not readable as CSV: {error}.") from None
        finally:
            csv.field_size_limit(usual)


def find_separator(text: str) -> str:
    """The separator that splits most lines alike, then into most numbers; else a comma."""
    if stated := re.match(r'"?sep=(.)"?\r?\n', text):
        return stated[1]
    if re.match(r'"[^"\n]*"( "[^"\n]*")+\r*\n', text):
        return " "  # This is how R's write.table begins.
    lines = [line for line in text[:2_000_000].splitlines()[:60] if line.strip() and line[0] != "#"]
    sample = "\n".join(line[:100_000] for line in lines)

    def agreement(separator: str) -> int:
        if separator not in sample:
            return 0
        unquoted = re.sub(r'"[^"]*"', "", sample).split("\n")
        counts = Counter(line.count(separator) for line in unquoted)
        if len(sample) < len("\n".join(lines)):
            return counts.total() - counts[0]
        return max((lines for count, lines in counts.items() if count), default=0)

    def numbers(separator: str) -> int:
        cells = sample[:100_000].replace("\n", separator).split(separator)
        return sum(_NUMBER.fullmatch(cell) is not None for cell in cells)

    best = max(_SEPARATORS, key=lambda separator: (agreement(separator), numbers(separator)))
    return best if agreement(best) else ","


def is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the header, below any titles, comments and empty rows."""
    filled = [[i for i, cell in enumerate(row) if cell.strip()] for row in rows[:60]]
    widths = Counter(len(cells) for cells in filled if cells)
    if not widths:
        raise FileError("The file is empty.")
    width = max(widths, key=lambda w: (widths[w] if w > 1 or len(widths) == 1 else 0, w))
    left = min(cells[0] for cells in filled if len(cells) == width)
    present = [index for index, cells in enumerate(filled) if cells]
    for index, following in zip(present, [*present[1:], None], strict=True):
        cells = filled[index]
        first = rows[index][cells[0]]
        if following is None:
            return index
        # A header may lack only its corner cell; a title lacks more, or starts in that corner.
        short = len(cells) < width - (cells[0] > left)
        # What follows a title is a header or another title, not a row of numbers.
        below = [rows[following][i] for i in filled[following]]
        data_below = len(below) == width and any(_NUMBER.fullmatch(cell) for cell in below)
        if not first.startswith(("sep=", "# ")) and not (
            short and (len(cells) == 1 or not data_below)
        ):
            return index
    raise FileError("The file has no header row.")
