"""NDJSON input, in which every row has a say in the types and no number changes."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import polars as pl

from polars_utility.cli.inputs import text_files
from polars_utility.cli.inputs.files import DataFile, Reading
from polars_utility.cli.inputs.ndjson_numbers import (
    Written,
    as_json,
    has_huge_floats,
    may_hold_decimals,
    may_round_decimals,
    out_of_range,
    rounded,
)
from polars_utility.cli.inputs.text_files import read_lines, scan_blocks
from polars_utility.errors import FileError


class NdjsonFiles:
    """Files that share one schema, in which keys with a stated type are read as text.

    Decimals keep all their digits in the keys that `copied` holds when the query runs.
    """

    def __init__(self, files: list[DataFile], reading: Reading, copied: Collection[str]) -> None:
        self._reading, self._copied = reading, copied
        merged = pl.LazyFrame()
        for file in files:
            for line, block in self._blocks(file):
                try:
                    own = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
                    both = [merged, pl.LazyFrame(schema=own)]
                    schema = pl.concat(both, how="diagonal_relaxed").collect_schema()
                except pl.exceptions.PolarsError as error:
                    _explain(file, line, block, error)
                merged = pl.LazyFrame(schema=schema)
        types, as_text = merged.collect_schema().items(), reading.types
        self._schema = pl.Schema({n: pl.String if n in as_text else dtype for n, dtype in types})
        if not self._schema:
            raise FileError(f"{files[0]} is empty.")

    def scan(self, file: DataFile) -> pl.LazyFrame:
        return scan_blocks(lambda: self._frames(file), self._schema)

    def _blocks(self, file: DataFile) -> Iterator[tuple[int, bytes]]:
        """Each block that holds something, with the number of its first line."""
        line = 1
        with file.open(self._reading) as stream:
            while block := read_lines(file, stream, text_files.BLOCK_BYTES):
                block = block.removeprefix(b"\xef\xbb\xbf")
                if block and not block.isspace():
                    yield line, block
                line += block.count(b"\n")

    def _frames(self, file: DataFile) -> Iterator[pl.DataFrame]:
        for line, block in self._blocks(file):
            try:
                frame = pl.read_ndjson(block, schema=self._schema)
            except pl.exceptions.PolarsError as error:
                _explain(file, line, block, error, self._schema)
            doubtful = {column.name for column in frame if has_huge_floats(column)}
            copied = [
                column.name
                for column in frame
                if column.name in self._copied
                and (column.name in self._reading.types or may_hold_decimals(column))
            ]
            if copied and may_round_decimals(block):
                doubtful.update(copied)
            if doubtful:
                frame = self._unrounded(frame, sorted(doubtful), file, _rows(file, line, block))
            yield frame

    def _unrounded(
        self,
        frame: pl.DataFrame,
        keys: list[str],
        file: DataFile,
        rows: Iterator[tuple[int, dict[str, Any]]],
    ) -> pl.DataFrame:
        """Polars reads even text through a float. Such text is mended, and a float raises."""
        texts = {key: frame[key].to_list() for key in keys if self._schema[key] == pl.String}
        for place, (number, row) in zip(range(frame.height), rows, strict=True):
            for key in keys:
                lost = rounded(row.get(key), self._schema[key], key in self._copied)
                if lost is None:
                    continue
                if key not in texts:
                    raise FileError(
                        f"The key {key!r} holds decimal numbers, and in line {number:,} of {file} "
                        f"the {'integer' if isinstance(lost, int) else 'number'} {lost}, which "
                        f"would change as a float. Pass --types {key}=text, or put quotes around "
                        "the values."
                    )
                texts[key][place] = as_json(row[key])
        return frame.with_columns(pl.Series(key, own, pl.String) for key, own in texts.items())


def _rows(file: DataFile, first: int, block: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is no JSON; write null for a missing value")

    for number, line in enumerate(block.split(b"\n"), first):
        if not line.strip():
            continue
        try:
            row = json.loads(line.decode(), parse_float=Written, parse_constant=refuse)
            cause = None if isinstance(row, dict) else "it is a list or a lone value"
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        except UnicodeDecodeError:
            cause = "it is not UTF-8 text"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        if cause:
            raise FileError(
                f"{file} must hold one JSON object on each line, but line {number:,} does not: "
                f"{cause}."
            )
        yield number, row


def _explain(
    file: DataFile, line: int, block: bytes, error: Exception, schema: pl.Schema | None = None
) -> NoReturn:
    """Polars names no line, so the block is read again by a parser that does."""
    kinds: dict[str, tuple[str, int]] = {}
    for number, row in _rows(file, line, block):
        for key, value in row.items():
            if (huge := out_of_range(value)) is not None:
                raise FileError(
                    f"In line {number:,} of {file}, the key {key!r} holds the number {huge}, "
                    "which is too large to read. Put quotes around it."
                )
            if value is None or (schema is not None and schema[key] == pl.String):
                continue
            kind = _KINDS[type(value)]
            earlier, at = kinds.setdefault(key, (kind, number))
            if earlier != kind and "text" not in (earlier, kind):
                raise FileError(
                    f"In {file}, the key {key!r} holds {earlier} in line {at:,} and {kind} in "
                    f"line {number:,}. Give it values of one type."
                )
    cause = str(error).splitlines()[0]
    raise FileError(
        f"From line {line:,} of {file} on, a key holds values that fit no one type: {cause}."
    )


_KINDS = {
    bool: "true or false",
    int: "a number",
    Written: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
