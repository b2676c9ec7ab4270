"""A Delta table, local or in a bucket, changed by one commit.

The rows wait in a local file until the query is complete. Only then is it known which partitions
they replace, and a query that fails leaves nothing in the table's folder.
"""

import contextlib
import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from polars_utility.errors import Advice, FileError, SpecificationError
from polars_utility.io import partitions
from polars_utility.io.arrow import as_lazy_frame
from polars_utility.io.drafts import Draft
from polars_utility.io.partitions import Partition, Replace
from polars_utility.labels import listed
from polars_utility.text import storage

_WIDER: dict[Any, Any] = {
    pl.UInt8: pl.Int16,
    pl.UInt16: pl.Int32,
    pl.UInt32: pl.Int64,
    pl.UInt64: pl.Int64,
    pl.Int128: pl.Int64,
    pl.UInt128: pl.Int64,
    pl.Float16: pl.Float32,
    pl.Enum: pl.String,
    pl.Categorical: pl.String,
}


def import_deltalake() -> Any:
    try:
        import deltalake
    except ImportError:
        raise FileError(
            'Delta tables need deltalake. Run: pip install "polars-utility[delta]"'
        ) from None
    return deltalake


def is_table(path: storage.Location, storage_options: storage.StorageOptions) -> bool:
    """Whether a Delta table is seen to be there."""
    if not storage.is_url(path):
        return (storage.local_path(path) / "_delta_log").is_dir()
    if not str(path).startswith("http"):
        with contextlib.suppress(FileError):
            log = f"{str(path).rstrip('/')}/_delta_log/"
            return bool(storage.list_objects(log, storage_options, most=1))
    return False


def open_table(path: str, storage_options: storage.StorageOptions) -> tuple[Any, Any]:
    """The table at its current version, and the options with which to read its files."""
    deltalake = import_deltalake()
    if not storage.is_url(path):
        return deltalake.DeltaTable(storage.local_path(path)), None
    options = storage.client_options(path, storage_options) or None
    return deltalake.DeltaTable(path, storage_options=options), options


def partition_keys(path: str, storage_options: storage.StorageOptions) -> list[str]:
    """The keys of the Delta table that is there, if there is one."""
    if not is_table(path, storage_options):
        return []
    with storage.reported(f"Cannot read {storage.shown(path)}", path, storage_options):
        table, _ = open_table(path, storage_options)
        return list(table.metadata().partition_columns)


def refuse_inside_table(path: storage.Location, storage_options: storage.StorageOptions) -> None:
    """A table reads only the files in its log, and its clean-up deletes the others."""
    name = storage.shown(path)
    if is_table(path, storage_options):
        raise FileError(f"{name} is a Delta table.", Advice("format_delta", 'Pass format="delta".'))
    for folder in storage.folders_above(path):
        if is_table(folder, storage_options):
            raise FileError(
                f"{name} lies inside the Delta table {storage.shown(folder)}, which would never "
                "show these rows. Write to the table's own folder, or outside it.",
                Advice("format_delta", 'For the table, pass format="delta".'),
            )


def _delta_type(dtype: Any, column: str) -> Any:
    """The nearest type that Delta has."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _delta_type(field.dtype, column) for field in dtype.fields})
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_delta_type(dtype.inner, column))
    if isinstance(dtype, pl.Map):
        return pl.Map(_delta_type(dtype.key, column), _delta_type(dtype.value, column))
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone and "UTC")
    if isinstance(dtype, pl.BaseExtension):
        return _delta_type(dtype.ext_storage(), column)
    if dtype in (pl.Time, pl.Duration, pl.Null, pl.Object):
        raise SpecificationError(
            f"Delta has no type for the {dtype} values of {column!r}. Cast the column, or drop it."
        )
    return _WIDER.get(dtype.base_type(), dtype)


def _has_nanoseconds(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_nanoseconds(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _has_nanoseconds(dtype.inner)
    return isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns"


def _converted(name: str, dtype: Any, wanted: Any) -> pl.Expr:
    """The column in Delta's type. A value that would change is an error."""

    def convert(values: pl.Series) -> pl.Series:
        result = values.cast(wanted, strict=False)
        if not result.cast(dtype, strict=False).equals(values):
            raise FileError(
                f"Delta would change values of {name!r}, since it holds times to the microsecond "
                "and whole numbers in 64 bits. Round the column, or cast it to String."
            )
        return result

    column = pl.selectors.by_name(name).as_expr()
    if isinstance(dtype, pl.BaseExtension):
        return column.ext.storage().cast(wanted)
    if _has_nanoseconds(dtype) or dtype in (pl.UInt64, pl.Int128, pl.UInt128):
        return column.map_batches(convert, wanted, is_elementwise=True)
    return column.cast(wanted)


def _predicate(keys: Sequence[str], values: Sequence[Partition]) -> str:
    """The SQL that picks these partitions. deltalake casts the text to each key's type."""
    from sqlglot import exp

    def either(conditions: list[Any]) -> Any:
        # Halving keeps the nesting shallow for thousands of partitions.
        if len(conditions) == 1:
            return conditions[0]
        half = len(conditions) // 2
        return exp.or_(either(conditions[:half]), either(conditions[half:]), copy=False)

    def equal(key: str, value: str | None) -> Any:
        column = exp.column(key, quoted=True)
        return column.is_(exp.null()) if value is None else column.eq(exp.Literal.string(value))

    return str(
        either(
            [exp.and_(*map(equal, keys, value, strict=True), copy=False) for value in values]
        ).sql()
    )


class DeltaDraft(Draft):
    publishing_may_fail = True

    def __init__(
        self,
        location: storage.Location,
        schema: pl.Schema,
        keys: Sequence[str],
        replace: Replace,
        storage_options: storage.StorageOptions,
        metadata: Mapping[str, str],
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(location, lambda rows, path: rows.sink_ipc(path, lazy=True))
        self.deltalake = import_deltalake()
        self.is_remote = storage.is_url(location)
        self.uri = str(location if self.is_remote else self.target)
        self.name = storage.shown(self.uri)
        # deltalake fails on these in a folder's path. In a bucket, Polars escapes a path twice.
        if odd := re.search(r"[^\w/:@.=+~-]" if self.is_remote else r"[][|]", self.uri, re.ASCII):
            raise SpecificationError(
                f"A Delta table cannot have {odd[0]!r} in its path, {self.name}. Choose another."
            )
        self.source_schema, self.keys, self.replace = schema, list(keys), replace
        self.schema = pl.Schema({name: _delta_type(dtype, name) for name, dtype in schema.items()})
        self.storage_options, self.metadata, self.options = storage_options, metadata, options
        if set(options) & {"mode", "schema_mode", "predicate"}:
            raise SpecificationError(
                "mode, schema_mode and predicate cannot be set: replace= says which rows go."
            )

    def _reported(self) -> Any:
        return storage.reported(f"{self.name} was not changed", self.uri, self.storage_options)

    def _open(self) -> Any:
        """The table as it is now, or None if there is none yet."""
        if self.is_remote:
            self.client_options = storage.client_options(self.uri, self.storage_options)
            occupied = storage.list_objects(self.uri, self.storage_options, most=1)
        else:
            self.client_options = {}
            occupied = os.listdir(self.target) if self.target.exists() else []
        if not occupied:
            return None
        try:
            return self.deltalake.DeltaTable(self.uri, storage_options=self.client_options or None)
        except self.deltalake.exceptions.TableNotFoundError:
            raise FileError(
                f"{self.name} holds files but is no Delta table. Move them, or choose another path."
            ) from None

    def check_target(self) -> None:
        with self._reported():
            self.key_types = {key: self.schema[key] for key in self._settle_keys(self._open())}

    def _settle_keys(self, table: Any) -> list[str]:
        """The keys to write with: those that were given, or else the table's own."""
        earlier = [] if table is None else table.metadata().partition_columns
        keys = self.keys or earlier
        if self.replace == "all":
            return keys if set(keys) <= set(self.schema) else []
        if table is not None and keys != earlier:
            raise partitions.partitioned_otherwise(self.name, earlier, keys)
        if absent := [key for key in keys if key not in self.schema]:
            raise FileError(
                f"{self.name} is partitioned by {listed(absent)}, which the new rows lack.",
                partitions.REPLACE_ALL,
            )
        if self.replace is not None and not keys:
            raise SpecificationError(
                f"{self.name} has no partitions to replace.",
                Advice("partition_by", "Name the keys in partition_by=.", {"keys": []}),
            )
        partitions.replaced_by(keys, self.replace)
        partitions.check_not_computed(keys, self.replace)
        return keys

    def plan(self, query: pl.LazyFrame) -> pl.LazyFrame:
        conversions = [
            _converted(name, dtype, self.schema[name])
            for name, dtype in self.source_schema.items()
            if dtype != self.schema[name]
        ]
        return super().plan(query.with_columns(conversions))

    def seal(self) -> None:
        with self._reported():
            self.table = self._open()
            keys = self._settle_keys(self.table)
            # The arguments for deltalake's writer, or None if the table is to stay as it is.
            self.arguments: dict[str, Any] | None = {"partition_by": keys} if keys else {}
            if self.table is not None:
                self.version = self.table.version()
                self.columns = dict(pl.Schema(self.table.schema().to_arrow()))
                earlier = self.table.metadata().partition_columns
                if self.columns != dict(self.schema) or keys != earlier:
                    self.arguments = {"partition_by": keys, "schema_mode": "overwrite"}
            if keys:
                self._choose_partitions(keys)

    @contextlib.contextmanager
    def _staged(self, columns: Sequence[str] = ()) -> Iterator[Any]:
        """An Arrow reader of the waiting rows. Polars' own scan would map them all into memory."""
        import pyarrow as pa

        wanted = pa.ipc.IpcReadOptions(
            included_fields=list(map(self.schema.names().index, columns))
        )
        with pa.OSFile(str(self.path)) as file:
            staged = pa.ipc.open_file(file, options=wanted)
            batches = map(staged.get_batch, range(staged.num_record_batches))
            yield pa.RecordBatchReader.from_batches(staged.schema, batches)

    def _choose_partitions(self, keys: list[str]) -> None:
        with self._staged(keys) as rows:
            values = as_lazy_frame(rows).unique().collect()
        values = pl.DataFrame([values.get_column(key) for key in keys])
        new = partitions.partitions_of(values)
        if any("" in partition for partition in new):
            raise FileError(
                f"Delta reads an empty partition key back as null, and {listed(keys)} has one. "
                "Replace the empty text with another, or with null."
            )
        partitions.check_not_null(new, keys, self.replace)
        if self.table is None or self.replace == "all":
            return
        files = pl.DataFrame(self.table.get_add_actions(flatten=True))
        earlier = []
        if files.height:
            named = pl.DataFrame([files.get_column(f"partition.{key}") for key in keys])
            earlier = partitions.partitions_of(named.unique())
        kept = partitions.surviving(earlier, new, keys, self.replace, self.name)
        partitions.check_not_stale(kept, new, keys, self.replace, self.set_aside, self.name)
        if not new:
            self.arguments = None
        elif kept or self.columns == dict(self.schema):
            # deltalake would cast the new rows to the table's types, and so cut off decimals.
            partitions.check_same_columns(self.columns, self.schema, self.name)
            scope = partitions.replaced_by(keys, self.replace)
            replaced = values.select(pl.selectors.by_name(scope)).unique()
            predicate = _predicate(scope, partitions.partitions_of(replaced))
            self.arguments = {"partition_by": keys, "predicate": predicate}
            only_grows = self.table.metadata().configuration.get("delta.appendOnly", "")
            if only_grows.lower() == "true" and kept == set(earlier):
                # deltalake refuses to overwrite such a table, even where no row would go.
                self.arguments = {"partition_by": keys, "mode": "append"}

    def publish(self) -> None:
        if self.arguments is None:
            return
        arguments = self.arguments | dict(self.options)
        if self.metadata:
            commit = self.deltalake.CommitProperties(custom_metadata=dict(self.metadata))
            arguments.setdefault("commit_properties", commit)
        if arguments.get("mode") == "append":
            # An append conflicts with nothing, so a retry could repeat the day of another run.
            commit = copy.copy(
                arguments.get("commit_properties") or self.deltalake.CommitProperties()
            )
            commit.max_commit_retries = 0
            arguments["commit_properties"] = commit
        with self._reported():
            if self.is_remote or self.table is not None:
                self._commit(self.uri, arguments)
                return
            # A new local table is built in the draft, so that a failure leaves no stray files.
            built = self.home / "table"
            self._commit(str(built), arguments)
            try:
                if self.target.exists():
                    storage.copy_access(self.target, built)
                    self.target.rmdir()
                built.rename(self.target)
            except OSError:
                if not is_table(self.target, None):
                    raise
                raise self._overtaken("created") from None

    def _overtaken(self, how: str) -> FileError:
        return FileError(
            f"Another run {how} the Delta table {self.name} meanwhile, so these rows were not "
            "written. Run this again."
        )

    def _commit(self, uri: str, arguments: dict[str, Any]) -> None:
        common: dict[str, Any] = {
            "mode": "error" if self.table is None else "overwrite",
            "storage_options": self.client_options or None,
        }
        with self._staged() as rows:
            if not arguments:
                # Polars' own writer is twice as fast, but takes no arguments.
                as_lazy_frame(rows).sink_delta(uri, credential_provider=None, **common)
                return
            # Each partition holds a row group in memory, by default of a million rows.
            groups = self.deltalake.WriterProperties(max_row_group_size=2**16, compression="SNAPPY")
            arguments.setdefault("writer_properties", groups)
            # With the version that was checked, deltalake notices a conflicting commit since.
            try:
                self.deltalake.write_deltalake(self.table or uri, rows, **common | arguments)
            except self.deltalake.exceptions.CommitFailedError:
                if arguments.get("mode") == "append" and self._open().version() > self.version:
                    raise self._overtaken("changed") from None
                raise
