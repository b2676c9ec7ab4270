"""NDJSON input, in which every row has a say in the types and no number changes."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

import polars as pl

from polars_utility.cli.inputs import text_files
from polars_utility.cli.inputs.files import DataFile, Reading
from polars_utility.cli.inputs.text_files import read_lines, scan_blocks
from polars_utility.errors import FileError

# From here on, Float64 no longer holds every integer.
_EXACT_BELOW = 2**53


class NdjsonFiles:
    """Files that share one schema, in which keys with a stated type are read as text."""

    def __init__(self, files: list[DataFile], reading: Reading) -> None:
        self._reading = reading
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
            if doubtful := [column.name for column in frame if _has_huge_floats(column)]:
                for number, row in _rows(file, line, block):
                    for key in doubtful:
                        if (lost := _rounded(row.get(key), self._schema[key])) is not None:
                            raise FileError(
                                f"The key {key!r} holds decimal numbers, and in line {number:,} "
                                f"of {file} the integer {lost}, which would change beside them. "
                                f"Pass --types {key}=text, or put quotes around the values."
                            )
            yield frame


def _has_huge_floats(values: pl.Series) -> bool:
    if isinstance(values.dtype, pl.Struct):
        return any(map(_has_huge_floats, values.struct.unnest()))
    if isinstance(values.dtype, pl.List):
        return _has_huge_floats(values.explode(empty_as_null=False))
    return values.dtype.is_float() and (values.abs() >= _EXACT_BELOW).any()


def _rounded(value: Any, dtype: Any) -> int | None:
    """An integer within `value` that is too large for the floats that it is read as."""
    inner: list[tuple[Any, Any]] = []
    if isinstance(value, dict) and isinstance(dtype, pl.Struct):
        inner = [(value.get(field.name), field.dtype) for field in dtype.fields]
    elif isinstance(value, list) and isinstance(dtype, pl.List):
        inner = [(item, dtype.inner) for item in value]
    elif isinstance(value, int) and dtype.is_float() and abs(value) > _EXACT_BELOW:
        return value
    return next((lost for pair in inner if (lost := _rounded(*pair)) is not None), None)


def _rows(file: DataFile, first: int, block: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is no JSON; write null for a missing value")

    for number, line in enumerate(block.split(b"\n"), first):
        if not line.strip():
            continue
        try:
            row = json.loads(line.decode(), parse_constant=refuse)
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
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
