"""Sinks that replace their output whole or not at all."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal

import polars as pl

from polars_utility._engine.shutdown import note_failed_query
from polars_utility.errors import Advice, FileError, SpecificationError
from polars_utility.io.arrow import as_lazy_frame
from polars_utility.io.delta import DeltaDraft, is_table, refuse_inside_table
from polars_utility.io.drafts import Draft, FileDraft, ObjectDraft, StandardOutput
from polars_utility.io.folders import FolderDraft
from polars_utility.io.partitions import Replace, check_not_computed, replaced_by
from polars_utility.io.sizes import USUAL_BATCH, batches_of_at_most, rows_per_batch
from polars_utility.labels import listed
from polars_utility.text import storage

FORMATS = {
    "parquet": (".parquet", ".pq"),
    "ipc": (".arrow", ".ipc", ".feather"),
    "csv": (".csv", ".tsv", ".txt"),
    "ndjson": (".ndjson", ".jsonl"),
}
OUTPUT_FORMATS = (*FORMATS, "delta")
_ARROW = ("parquet", "ipc")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}


def format_of(path: PurePath) -> str | None:
    return next((name for name, endings in FORMATS.items() if path.suffix.lower() in endings), None)


def _is_period(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period"


@dataclass
class Output:
    """A query and where it goes, with the arguments of `sink`.

    `options` are for the format's own writer. `metadata` goes into Parquet files and Delta commits.
    `set_aside` is the invalid rows that the query leaves out, with the columns that they have.
    """

    query: pl.LazyFrame
    path: storage.Location
    partition_by: Sequence[str] = ()
    format: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    replace: Replace = None
    storage_options: storage.StorageOptions = field(default=None, repr=False)
    metadata: Mapping[str, str] = field(default_factory=dict)
    set_aside: pl.LazyFrame | None = None

    def __post_init__(self) -> None:
        self.schema = self.query.collect_schema()
        self.partition_by = list(dict.fromkeys(self.partition_by))
        self.is_piped, self.name = os.fspath(self.path) == "-", storage.name_of(self.path)
        self.compression = _COMPRESSIONS.get(self.name.suffix.lower())
        if self.compression:
            self.name = PurePath(self.name.stem)
        self.format = self.format or format_of(self.name) or self._unstated_format()
        self._check_format()
        self._check_partitions()

    def _unstated_format(self) -> str | None:
        if self.is_piped:
            return "csv"
        if is_table(self.path, self.storage_options):
            return "delta"
        return "parquet" if self.partition_by else None

    def _check_format(self) -> None:
        where = storage.shown(self.path)
        if self.format not in OUTPUT_FORMATS:
            endings = ", ".join(endings[0] for endings in FORMATS.values())
            raise SpecificationError(
                f"There is no format {self.format!r}."
                if self.format
                else f"Cannot tell the format of {where}; end it in {endings}.",
                Advice(
                    "name_format",
                    f"format= takes {listed(OUTPUT_FORMATS)}.",
                    {"formats": OUTPUT_FORMATS},
                ),
            )
        if self.compression and self.format not in ("csv", "ndjson"):
            raise SpecificationError(
                f"Only CSV and NDJSON are compressed as a whole. Drop the last ending of {where}."
            )
        if self.is_piped and (self.partition_by or self.format == "delta"):
            raise SpecificationError("Standard output takes one file, not a folder. Give a path.")
        nested = [name for name, dtype in self.schema.items() if dtype.is_nested()]
        if nested and self.format == "csv":
            raise SpecificationError(
                f"CSV cannot hold the nested columns {listed(nested)}. "
                "Unnest them, or write Parquet."
            )
        periods = [name for name, dtype in self.schema.items() if _is_period(dtype)]
        if unfit := [n for n in periods if n in self.partition_by or self.format not in _ARROW]:
            raise SpecificationError(
                f"The pandas periods in {listed(unfit)} would become bare counts, such as 672 for "
                "2026-01. Convert them in pandas first, with astype(str)."
            )

    def _check_partitions(self) -> None:
        if absent := [key for key in self.partition_by if key not in self.schema]:
            raise SpecificationError(f"Cannot partition by {listed(absent)}: no such column.")
        if self.format == "delta":
            return  # A table that exists has keys of its own.
        replaced_by(self.partition_by, self.replace)
        check_not_computed(self.partition_by, self.replace)
        if self.replace == "partitions" and not self.partition_by:
            raise SpecificationError(
                "A single file has no partitions to replace.",
                Advice(
                    "partition_by", "Name a folder, and its keys in partition_by=.", {"keys": []}
                ),
            )
        if self.partition_by and self.format != "parquet":
            raise SpecificationError(
                "Partitioned output is a folder of Parquet files; name a folder."
            )
        if self.partition_by and storage.is_url(self.path):
            raise SpecificationError(
                "A bucket cannot replace many Parquet files at once, so a failure would leave a "
                "mixture of old and new rows. A Delta table can.",
                Advice("format_delta", 'Pass format="delta".'),
            )

    def draft(self, batch: int) -> Draft:
        if self.format == "delta":
            return DeltaDraft(
                self.path,
                self.schema,
                self.partition_by,
                self.replace,
                self.storage_options,
                self.metadata,
                self.options,
            )
        options = self._defaults(batch) | self.options

        def write(query: pl.LazyFrame, target: Any) -> pl.LazyFrame:
            planned: pl.LazyFrame = getattr(query, f"sink_{self.format}")(
                target, lazy=True, **options
            )
            return planned

        if self.is_piped:
            return StandardOutput(write)
        refuse_inside_table(self.path, self.storage_options)
        if self.partition_by:
            return FolderDraft(self.path, write, self.schema, self.partition_by, self.replace)
        if storage.is_url(self.path):
            return ObjectDraft(str(self.path), write, self.storage_options)
        return FileDraft(self.path, write)

    def _defaults(self, batch: int) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if self.format == "csv" and self.name.suffix.lower() == ".tsv":
            defaults["separator"] = "\t"
        if self.format == "csv" and len(self.schema) == 1:
            # A lone null would be a blank line, which pandas and pyarrow skip.
            defaults["null_value"] = self.options.get("quote_char", '"') * 2
        if self.format in ("csv", "ndjson"):
            # The draft's name does not have the ending that Polars looks for.
            defaults |= {
                "compression": self.compression or "uncompressed",
                "check_extension": False,
            }
        elif batch < USUAL_BATCH:
            defaults["row_group_size" if self.format == "parquet" else "record_batch_size"] = batch
        if self.metadata and self.format == "parquet":
            defaults["metadata"] = dict(self.metadata)
        return defaults


def write_all(
    outputs: Sequence[Output],
    widest: pl.Schema | None = None,
    check: Callable[[], None] | None = None,
) -> None:
    """Run the queries together, and publish them once all are complete.

    They are published in order, except that uploads and commits, which may still fail, go first.
    `widest` is the schema of the input, if its rows are wider than those written. `check` may
    raise once the queries have run, to keep them from being published.
    """
    schemas = [*(output.schema for output in outputs), *([widest] if widest else [])]
    batch = min(rows_per_batch(schema, USUAL_BATCH) for schema in schemas)
    places = [o.path if storage.is_url(o.path) else storage.local_path(o.path) for o in outputs]
    if len(set(places)) < len(places):
        raise SpecificationError("Two outputs have the same path, so one would be lost.")
    try:
        with contextlib.ExitStack() as stack:
            drafts = [stack.enter_context(output.draft(batch)) for output in outputs]
            stack.enter_context(batches_of_at_most(batch))
            plans = [draft.plan(o.query) for o, draft in zip(outputs, drafts, strict=True)]
            for output, draft in zip(outputs, drafts, strict=True):
                if output.set_aside is not None and output.replace not in (None, "all"):
                    plans += draft.plan_set_aside(output.set_aside)
            try:
                pl.collect_all(plans, engine="streaming")
            except BaseException:
                note_failed_query()
                raise
            if check:
                check()
            for draft in drafts:
                draft.seal()
            for draft in sorted(drafts, key=lambda draft: not draft.publishing_may_fail):
                draft.publish()
    except (OSError, pl.exceptions.ComputeError) as error:
        last, cause = outputs[-1], str(error).partition("\n")[0]
        # The Parquet writer reports a full disk as a fault of the format.
        if not isinstance(error, OSError) and "underlying IO error" not in cause:
            raise
        if "Broken pipe" in cause and any(output.is_piped for output in outputs):
            raise BrokenPipeError(cause) from None
        failure = (
            "Writing failed" if last.is_piped else f"{storage.shown(last.path)} was not replaced"
        )
        # An input in a bucket can be the cause, and its server may quote a key.
        cause = cause.rpartition("underlying IO error: ")[2]
        raise FileError(f"{failure}: {storage.redacted(cause, last.storage_options)}") from None


def watched(query: pl.LazyFrame, watch: Callable[[pl.DataFrame], object]) -> pl.LazyFrame:
    """Show each batch to `watch`, one at a time."""
    lock = threading.Lock()

    def pass_on(batch: pl.DataFrame) -> pl.DataFrame:
        with lock:
            watch(batch)
        return batch

    return query.map_batches(
        pass_on, streamable=True, predicate_pushdown=False, projection_pushdown=False
    )


def with_progress(
    query: pl.LazyFrame, progress: bool | None, stack: contextlib.ExitStack
) -> pl.LazyFrame:
    """Count rows on a progress bar that lasts as long as `stack`."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        return query
    from tqdm import tqdm

    bar = stack.enter_context(tqdm(unit=" rows", unit_scale=True))
    return watched(query, lambda batch: bar.update(batch.height))


def sink(
    frame: Any,
    path: storage.Location,
    *,
    partition_by: str | Sequence[str] = (),
    format: str | None = None,
    replace: Literal["partitions", "all"] | list[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> None:
    """Stream a query into a file, a folder or a Delta table. On any failure, the old output stays.

    Args:
        frame: A Polars query, which may read the very output that it replaces, or any source that
            `stream` takes.
        path: A local path, a URL such as `"s3://bucket/decisions.parquet"`, or `"-"` for standard
            output. Its ending picks the format unless `format` does. A further `.gz` or `.zst`
            compresses CSV and NDJSON.
        partition_by: Columns by which to split the rows into a folder of Parquet files, or into the
            partitions of a Delta table.
        format: `"parquet"`, `"ipc"`, `"csv"`, `"ndjson"` or `"delta"`. A path with no known ending
            needs none if it is a Delta table already.
        replace: What happens to earlier partitions that the new rows lack. By default they are an
            error. `"partitions"` keeps them, and `"all"` removes them. A list of some of the keys,
            such as `["day"]`, removes those of the days that are written and keeps the rest.
            In both cases, the keys that say what to replace may not be null, and among several
            keys they may not be `decision` or `prediction`, which a rerun can change.
        storage_options: The endpoint, region and keys of a bucket, as Polars takes them.
        progress: Show a row count. By default, only on a terminal or in a notebook.
        **options: For Polars' own sink, such as `compression`, or for `write_deltalake`.

    Returns:
        Nothing, once the output is complete.

    Raises:
        SpecificationError: The path, the format and the other arguments do not fit together.
        FileError: The output cannot be written, holds files of another program, or has partitions
            that would be lost.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for day in 1, 2:
        ...         scores = pl.LazyFrame({"day": [day], "cat": [day / 3], "dog": [1 - day / 3]})
        ...         decided = scores.select("day", pu.decide(["cat", "dog"]))
        ...         pu.sink(decided, folder, partition_by="day", replace="partitions")
        ...     pl.read_parquet(folder).sort("day").rows()
        [('dog', 1), ('cat', 2)]
    """
    keys = [partition_by] if isinstance(partition_by, str) else list(partition_by)
    with contextlib.ExitStack() as stack:
        query = with_progress(as_lazy_frame(frame), progress, stack)
        write_all([Output(query, path, keys, format, options, replace, storage_options)])
