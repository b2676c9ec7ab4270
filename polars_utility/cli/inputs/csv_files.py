"""CSV input as text, with every row checked against the header.

Polars fills up a short row without a word, stops at a long one, and takes only strict quoting. So
it reads the blocks that are plainly regular, and Python's `csv` module reads the others.
"""

import contextlib
import csv
import re
from collections.abc import Iterator

import polars as pl

from polars_utility.cli.inputs import text_files
from polars_utility.cli.inputs.csv_counts import count, separators_between_cells
from polars_utility.cli.inputs.csv_layout import find_layout
from polars_utility.cli.inputs.files import STANDARD_STREAM, DataFile, Reading
from polars_utility.cli.inputs.text_files import LONGEST_ROW, read_lines, scan_blocks, too_long
from polars_utility.errors import FileError, InvalidDataError
from polars_utility.probabilities.complaints import SKIP_INVALID

# The column that says what is wrong with a row's shape, under a name that no file has.
MALFORMED = "\0malformed"
_HEAD_BYTES = 2**18
_BY_SPARK = (
    r"""It holds \", as Spark writes a quote inside a cell. Have Spark write "" with """
    """.option("escape", '"')"""
)


class CsvFile:
    """One file. Its query has the column MALFORMED if `keep_malformed`; else such a row raises."""

    def __init__(self, file: DataFile, reading: Reading, keep_malformed: bool) -> None:
        self.file, self._reading, self._keep_malformed = file, reading, keep_malformed
        with file.open(reading) as stream:
            head = read_lines(file, stream, _HEAD_BYTES)
        self.layout = find_layout(file, head, reading)
        self.separator = self.layout.separator
        self._schema = pl.Schema(dict.fromkeys(self.layout.names, pl.String))
        # Standard input cannot be opened again, so what was taken from it is kept.
        self._head = head if file.path == STANDARD_STREAM else None
        self._is_spent = False
        self.empty_rows = 0

    def scan(self) -> pl.LazyFrame:
        extra = {MALFORMED: pl.String()} if self._keep_malformed else {}
        return scan_blocks(self._frames, pl.Schema({**self._schema, **extra}))

    def sample(self) -> pl.DataFrame:
        """The regular rows among the first."""
        with self.file.open(self._reading) as stream:
            head = self._head or read_lines(self.file, stream, _HEAD_BYTES)
        frame, _ = self._parse(self._body(head), self.layout.skipped + 1, is_last=False)
        if MALFORMED in frame:
            frame = frame.filter(pl.col(MALFORMED).is_null()).drop(MALFORMED)
        return frame

    def _body(self, head: bytes) -> bytes:
        lines = head.removeprefix(b"\xef\xbb\xbf").split(self.layout.line_end, self.layout.skipped)
        return lines[-1] if len(lines) > self.layout.skipped else b""

    def _frames(self) -> Iterator[pl.DataFrame]:
        assert not self._is_spent, "Standard input can be read only once."
        self._is_spent, self.empty_rows = self._head is not None, 0
        size, line = text_files.BLOCK_BYTES, self.layout.skipped + 1
        with self.file.open(self._reading) as stream:
            block = self._body(self._head or read_lines(self.file, stream, _HEAD_BYTES))
            while True:
                following = read_lines(self.file, stream, size)
                frame, unfinished = self._parse(block, line, is_last=not following)
                yield self._checked(self._without_empty_rows(frame))
                if not following:
                    return
                if len(unfinished) > LONGEST_ROW:
                    raise too_long(self.file)
                end = self.layout.line_end
                line += count(block, end) - count(unfinished, end)
                block = unfinished + following
                size = max(text_files.BLOCK_BYTES, len(unfinished))

    def _without_empty_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Spreadsheets write an empty row as separators alone. In one column it is a null."""
        if len(self._schema) == 1:
            return frame
        # Looking at one column settles nearly every block. Only blanks and controls sort so low.
        first = frame.to_series()
        if not first.has_nulls() and not (first < "!").any():
            return frame
        cells = pl.nth(range(len(self._schema)))
        kept = frame.filter(pl.any_horizontal(cells.str.strip_chars() != ""))
        self.empty_rows += frame.height - kept.height
        return kept

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        if MALFORMED not in frame:
            nothing = pl.lit(None, pl.String).alias(MALFORMED)
            return frame.with_columns(nothing) if self._keep_malformed else frame
        if self._keep_malformed:
            return frame
        if reasons := frame[MALFORMED].drop_nulls().head(1).to_list():
            fix = "Is the file cut short, or is that line no data?"
            if _BY_SPARK in reasons[0]:
                fix = "Then run this again."
            elif " more " in reasons[0]:
                fix = (
                    "Put quotes around a value that holds the separator. If each row starts with "
                    "a name that has no header, pass --row-names."
                )
            raise InvalidDataError(f"The {reasons[0]}. {fix}", SKIP_INVALID)
        return frame.drop(MALFORMED)

    def _parse(self, block: bytes, line: int, is_last: bool) -> tuple[pl.DataFrame, bytes]:
        """The rows of a block that starts at `line`, and the start of a row that it cuts off."""
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\r\n")
        end = len(block) if is_last else self._end_of_rows(block)
        with contextlib.suppress(pl.exceptions.PolarsError):
            if (frame := self._parse_regular(block[:end])) is not None:
                return frame, block[end:]
        return self._parse_irregular(block, line, is_last)

    def _end_of_rows(self, block: bytes) -> int:
        """The last line break outside quotes, if the quoting is strict."""
        end = len(block)
        quotes = count(block, b'"') if b'"' in block else 0
        while quotes % 2:
            start = block.rfind(self.layout.line_end, 0, block.rfind(b'"', 0, end)) + 1
            quotes -= block.count(b'"', start, end)
            end = start
        return end

    def _parse_regular(self, rows: bytes) -> pl.DataFrame | None:
        separator, line_end, width = self.separator, self.layout.line_end, len(self._schema)
        if not rows:
            return None
        if width > 1 and rows.endswith((b"\n\n", b"\n\r\n")):
            rows = rows.rstrip(b"\r\n")
        separators = separators_between_cells(rows, separator.encode(), line_end)
        if separators is None:
            return None
        # Polars takes a start such as x^ for the mark of compressed data, unless a line is above.
        shielded = not (rows[:1].isdigit() or rows[:1] == b'"')
        frame = pl.read_csv(
            line_end + rows if shielded else rows,
            skip_lines=int(shielded),
            has_header=False,
            schema=self._schema,
            separator=separator,
            eol_char=line_end.decode(),
        )
        # No row was too long, so none is too short if the separators add up.
        return frame if separators == (width - 1) * frame.height else None

    def _parse_irregular(
        self, block: bytes, line: int, is_last: bool
    ) -> tuple[pl.DataFrame, bytes]:
        separator, line_end, width = self.separator, self.layout.line_end, len(self._schema)
        text, empty_text = self._tidied(block, line)
        lines = _lines(text, line_end.decode())
        csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
        reader = csv.reader(lines, delimiter=separator, strict=True)
        rows: list[list[str]] = []
        reasons: list[str | None] = []
        done, unfinished = 0, b""
        try:
            for row in reader:
                reason = None
                if len(row) != width and "".join(row).strip():
                    reason = (
                        f"row at line {line + done:,} of {self.file} has "
                        f"{'more' if len(row) > width else 'fewer'} cells than the header "
                        f"({len(row)}, not {width})"
                    ) + _spark_hint(lines[done : reader.line_num])
                    # What is left over stays in the last cell, so that a reject loses nothing.
                    row[width - 1 :] = [separator.join(row[width - 1 :])] * (len(row) >= width)
                if len(row) >= width or reason or width == 1:
                    rows.append((row + [""] * width)[:width])
                    reasons.append(reason)
                done = reader.line_num
        except csv.Error as error:
            if is_last or "unexpected end of data" not in str(error):
                raise FileError(
                    f"The row at line {line + done:,} of {self.file} has a quote that is left "
                    "open, or a stray quote or line break, so it is unclear where it ends. Put "
                    'the whole cell in quotes, and write a quote inside it as ""'
                    f"{_spark_hint(lines[done : reader.line_num])}."
                ) from None
            unfinished = block.split(line_end, done)[-1]
        columns = list(zip(*rows, strict=True)) or [()] * width
        frame = pl.DataFrame(dict(zip(self._schema, columns, strict=True)), self._schema)
        frame = frame.with_columns(pl.all().replace({"": None, empty_text: ""}))
        return frame.with_columns(pl.Series(MALFORMED, reasons, pl.String)), unfinished

    def _tidied(self, block: bytes, line: int) -> tuple[str, str]:
        """The block as text, less the spaces around quoted cells, and what now stands for "".

        The `csv` module reads "" and an empty cell alike, where Polars gives text and a null.
        """
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            line += block.count(self.layout.line_end, 0, error.start)
            raise FileError(
                f"{self.file} is not UTF-8 text (line {line:,}). Save it as UTF-8."
            ) from None
        mark = "\uffff"
        while mark in text:
            mark += mark
        if '"' not in text:
            return text, mark
        inside = f"[^{re.escape(self.separator)}\\r\\n]"
        spaces = "" if self.separator == " " else " *"
        # A cell that is still open at the end matches too, so that its inside is left alone.
        quoted = f'(?<!{inside}){spaces}("(?:[^"]++|"")*+(?:"|\\Z)){spaces}(?!{inside})'
        return re.sub(quoted, lambda cell: mark if cell[1] == '""' else cell[1], text), mark


def _spark_hint(lines: list[str]) -> str:
    return f". {_BY_SPARK}" if any('\\"' in line for line in lines) else ""


def _lines(text: str, line_end: str) -> list[str]:
    *whole, last = text.split(line_end)
    return [line + line_end for line in whole] + [last] * bool(last)
