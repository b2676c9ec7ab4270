"""Data files as one lazy frame, with the columns that are only passed through left unchanged."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_utility.cli.inputs import columnar_files
from polars_utility.cli.inputs.csv_files import MALFORMED, CsvFile
from polars_utility.cli.inputs.files import STANDARD_STREAM, DataFile, Reading, find_files
from polars_utility.cli.inputs.ndjson_files import NdjsonFiles
from polars_utility.errors import BindingError, FileError
from polars_utility.io.delta import open_table
from polars_utility.labels import Lookup, listed
from polars_utility.text import storage

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Part:
    """One file, where files may differ in how they spell numbers, or else all of them."""

    name: str
    query: pl.LazyFrame
    sample: Callable[[], pl.LazyFrame]
    separator: str = ","

    def changed(self, change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Part:
        return Part(self.name, change(self.query), lambda: change(self.sample()), self.separator)

    def first_rows(self, names: Sequence[str]) -> pl.DataFrame:
        return self.sample().select(pl.selectors.by_name(names)).head(_SAMPLE_ROWS).collect()


class Source:
    """Files, globs and folders of one format. CSV is read as text, so that `007` stays `007`.

    Args:
        patterns: The command's arguments.
        reading: What its options say about them.
        stack: Holds temporary files until the command ends.
        wanted: Columns that differ from these only in case are renamed; `spellings` undoes that.
        keep_malformed: Give CSV rows of the wrong length a reason in MALFORMED, and do not raise.
        one_pass: The query will run once, so CSV from a pipe needs no temporary copy.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        reading: Reading,
        stack: contextlib.ExitStack,
        *,
        wanted: Sequence[str] = (),
        keep_malformed: bool = False,
        one_pass: bool = False,
    ) -> None:
        self.patterns, self.reading = patterns, reading
        found: dict[object, DataFile] = {}
        for file in find_files(patterns, reading):
            found.setdefault((identity(file.path), *file.keys.items()), file)
        self.files = list(found.values())
        self.format = self.files[0].format
        if other := next((file for file in self.files if file.format != self.format), None):
            raise FileError(
                f"The input mixes formats: {self.files[0]} is {self.format}, and {other} is "
                f"{other.format}. Name the data with a glob, such as 'folder/*.parquet'."
            )
        streams = one_pass and self.format == "csv"
        files = [file if streams and file.path == STANDARD_STREAM else _stored(file, reading, stack)
                 for file in self.files]  # fmt: skip
        self._csv_files: list[CsvFile] = []
        self._copied: set[str] = set()
        if self.format == "csv":
            self._csv_files = [CsvFile(file, reading, keep_malformed) for file in files]
            self.parts = list(map(_csv_part, self._csv_files))
        elif self.format == "ndjson":
            shared = NdjsonFiles(files, reading, self._copied)
            self.parts = [_with_keys(_part(file, shared.scan(file)), file) for file in files]
        elif self.format == "delta":
            self.parts = [_part(file, _scan_delta(file, reading)) for file in files]
        else:
            self.parts = [_part(*scanned) for scanned in columnar_files.scan(files, reading)]
        self.spellings: dict[str, str] = {}
        self.parts = [self._respelled(part, wanted) for part in self.parts]
        self._require_same_columns()
        self.query = joined([part.query for part in self.parts])
        types = self.query.collect_schema()
        self.marks_malformed = MALFORMED in types
        self.schema = pl.Schema({name: dtype for name, dtype in types.items() if name != MALFORMED})

    @property
    def empty_rows(self) -> int:
        """How many rows of separators alone were skipped."""
        return sum(file.empty_rows for file in self._csv_files)

    def copy_unchanged(self, names: Iterable[str]) -> None:
        """These columns go to an output, so a decimal in them may not be rounded as it is read."""
        self._copied.update(self.spellings.get(name, name) for name in names)

    def resolve(self, names: Sequence[str], purpose: str) -> list[str]:
        """The input's own spelling of each name; letter case may differ."""
        present = self.schema.names()
        found = list(map(Lookup(present).find, names))
        if absent := [name for name, index in zip(names, found, strict=True) if index is None]:
            dotted = [own for own in present if own.partition(".")[0] in absent]
            hint = "".join(
                f' In a formula, put a name with a dot in double quotes: "{n}".' for n in dotted[:1]
            )
            raise BindingError(f"{purpose} needs {listed(absent)}, but {self.describe()}{hint}")
        return [present[index] for index in found if index is not None]

    def describe(self) -> str:
        """The end of a message about a column that is not there."""
        numbered = self.format == "csv" and any(name.isdigit() for name in self.schema)
        doubt = " If the first line is data, pass --no-header." * numbered
        return f"the input has {listed(self.schema.names(), 30)}.{doubt}"

    def _respelled(self, part: Part, wanted: Sequence[str]) -> Part:
        names = part.query.collect_schema().names()
        found = zip(wanted, map(Lookup(names).find, wanted), strict=True)
        renamed = {names[i]: name for name, i in found if i is not None and names[i] not in wanted}
        self.spellings |= {new: old for old, new in renamed.items()}
        return part.changed(lambda query: query.rename(renamed))

    def _require_same_columns(self) -> None:
        first, *others = (
            {
                name: dtype
                for name, dtype in part.query.collect_schema().items()
                if name != MALFORMED
            }
            for part in self.parts
        )
        for part, own in zip(self.parts[1:], others, strict=True):
            if own != first:
                raise _mismatch(part.name, own, self.parts[0].name, first)

    def blame(self) -> None:
        """After Polars has failed, raise for the file that is at fault, which it does not name."""
        if self.format not in ("parquet", "ipc"):
            return
        files = [f for f in self.files if storage.is_url(f.path) or os.path.isfile(f.path)]
        # Files that are parts of their own have been compared already.
        schemas = [columnar_files.schema_of(f, self.reading) for f in files if len(self.parts) == 1]
        for file, own in zip(files, schemas, strict=False):
            if dict(own) != dict(schemas[0]):
                raise _mismatch(str(file), own, str(files[0]), schemas[0])
        for file in files:
            with storage.reported(f"Cannot read {file}", file.path, self.reading.storage_options):
                columnar_files.scan_as_stored([file], self.reading).sink_batches(lambda _: None)


def identity(path: str | os.PathLike[str]) -> str:
    """What two names for the same file or object have in common."""
    if storage.is_url(path) or path == STANDARD_STREAM:
        return str(path).rstrip("/")
    return os.path.realpath(os.path.expanduser(path)).replace(os.sep, "/")


def joined(queries: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    return pl.concat(queries, how="diagonal") if len(queries) > 1 else queries[0]


def _mismatch(name: str, own: Any, other_name: str, other: Any) -> FileError:
    if own.keys() != other.keys():
        return FileError(
            f"{name} has the columns {listed(own)}, but {other_name} has {listed(other)}."
        )
    column = next(column for column in own if own[column] != other[column])
    return FileError(
        f"The column {column!r} is {own[column]} in {name}, but {other[column]} in {other_name}."
    )


def _stored(file: DataFile, reading: Reading, stack: contextlib.ExitStack) -> DataFile:
    """The file itself, or for a pipe a copy that can be read more than once."""
    path = file.path
    if storage.is_url(path) or (path != STANDARD_STREAM and os.path.isfile(path)):
        return file
    if file.format == "delta":
        return file
    copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with file.open(reading) as stream, open(copy, "wb") as target:
        shutil.copyfileobj(stream, target)
    return dataclasses.replace(file, path=copy, copy_of=path)


def _part(file: DataFile, query: pl.LazyFrame) -> Part:
    return Part(str(file), query, lambda: query)


def _csv_part(csv: CsvFile) -> Part:
    part = Part(str(csv.file), csv.scan(), lambda: csv.sample().lazy(), csv.separator)
    return _with_keys(part, csv.file)


def _with_keys(part: Part, file: DataFile) -> Part:
    present = part.query.collect_schema()
    keys = [
        pl.lit(value, pl.String).alias(key)
        for key, value in file.keys.items()
        if key not in present
    ]
    return part.changed(lambda query: query.with_columns(keys)) if keys else part


def _scan_delta(file: DataFile, reading: Reading) -> pl.LazyFrame:
    with storage.reported(f"Cannot read {file}", file.path, reading.storage_options):
        # Opening the table once fixes its version for every query of the command.
        table, options = open_table(file.path, reading.storage_options)
        query = pl.scan_delta(table, storage_options=options)
        # Spark stores times as INT96, and only their values show whether Polars has cut some.
        if columnar_files.cut_times(query, query.collect_schema(), "us"):
            from pyarrow.dataset import ParquetReadOptions

            whole = {"parquet_read_options": ParquetReadOptions(coerce_int96_timestamp_unit="us")}
            return pl.scan_delta(table, use_pyarrow=True, pyarrow_options=whole)
    return query
