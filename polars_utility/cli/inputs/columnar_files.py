"""Parquet and IPC files, with the keys of their folders and the ids that pandas left out."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import polars as pl

from polars_utility.cli.inputs.files import DataFile, Reading
from polars_utility.errors import FileError
from polars_utility.labels import listed
from polars_utility.text import storage

_NANOSECONDS, _MICROSECONDS = pl.Datetime("ns"), pl.Datetime("us")


class Footer(NamedTuple):
    """What a file says of itself: its types, those to read it with, and pandas' ids."""

    stored: pl.Schema
    schema: pl.Schema
    ids: tuple[str, range] | None


def scan(files: Sequence[DataFile], reading: Reading) -> list[tuple[DataFile, pl.LazyFrame]]:
    """One query for all the files, or one for each if some need a change to fit the others."""
    with ThreadPoolExecutor(16) as pool:  # In a bucket, each footer is a request.
        footers = list(pool.map(lambda file: _footer(file, reading), files))
    schemas = _without_null_types([footer.schema for footer in footers])
    keys, mixed = _key_types(files, schemas[0]), _of_mixed_width(schemas)
    # Polars would put a folder's value in place of a column that the file holds.
    shadows = any(key in schema for key in keys or () for schema in schemas)
    changed = any(f.ids or f.stored != own for f, own in zip(footers, schemas, strict=True))
    # Polars fails on a key that is twice in a path.
    repeats = any(f"/{file.path}".count(f"/{key}=") > 1 for key in keys or () for file in files)
    if not (shadows or repeats or mixed or changed or _mix_zones(schemas)):
        return [(files[0], scan_as_stored(files, reading, keys))]
    scanned = []
    for file, (stored, found, ids), schema in zip(files, footers, schemas, strict=True):
        stated = {} if found == stored else {"schema": found}
        query = scan_as_stored([file], reading, **stated).with_columns(
            pl.selectors.by_name(name).as_expr().cast(dtype)
            for name, dtype in schema.items()
            if dtype != found[name]
        )
        query = query.with_columns(
            _key_value(file.keys[key], dtype).alias(key)
            for key, dtype in (keys or {}).items()
            if key not in schema
        )
        query = query.with_columns(_widened(name, schema[name]) for name in mixed if name in schema)
        scanned.append((file, _with_range(query, *ids) if ids else query))
    return scanned


def scan_as_stored(
    files: Sequence[DataFile],
    reading: Reading,
    keys: dict[str, pl.DataType] | None = None,
    **options: Any,
) -> pl.LazyFrame:
    scanner: Callable[..., pl.LazyFrame] = (
        pl.scan_parquet if files[0].format == "parquet" else pl.scan_ipc
    )
    return scanner(
        [file.path for file in files],
        glob=False,
        hive_partitioning=bool(keys),
        hive_schema=keys,
        storage_options=reading.storage_options,
        **options,
    )


def schema_of(file: DataFile, reading: Reading) -> pl.Schema:
    with storage.reported(f"Cannot read {file}", file.path, reading.storage_options):
        try:
            return scan_as_stored([file], reading).collect_schema()
        except pl.exceptions.PanicException as error:
            if "_interval` type" not in str(error):
                raise
            raise FileError(
                f"{file} has a column of intervals, which Polars cannot read. Write the file "
                "without it, or with it cast to text."
            ) from None


def _footer(file: DataFile, reading: Reading) -> Footer:
    stored, options = schema_of(file, reading), reading.storage_options
    with storage.reported(f"Cannot read {file}", file.path, options):
        if file.format != "parquet":
            return Footer(stored, stored, _pandas_range(_pandas_record_in_ipc(file, options)))
        metadata = pl.read_parquet_metadata(file.path, storage_options=options)
        schema = _with_whole_times(file, stored, metadata, reading)
    return Footer(stored, schema, _pandas_range(metadata.get("pandas")))


def _with_whole_times(
    file: DataFile, schema: pl.Schema, metadata: dict[str, str], reading: Reading
) -> pl.Schema:
    """Polars reads Parquet's old INT96 times in nanoseconds, where the year 9999 becomes 2262."""
    if "ARROW:schema" in metadata:
        return schema  # Any nanoseconds were the writer's own type.
    if "org.apache.spark.version" in metadata:  # Spark has nothing finer than microseconds.
        types = schema.items()
        schema = pl.Schema({n: _swapped(_NANOSECONDS, _MICROSECONDS, t) for n, t in types})
    if cut := cut_times(scan_as_stored([file], reading), schema, "ns"):
        raise FileError(
            f"In {file}, {listed(cut)} holds times outside the years 1677 to 2262, which would "
            "change. Write the file with times in microseconds."
        )
    return schema


def cut_times(query: pl.LazyFrame, schema: pl.Schema, unit: str) -> list[str]:
    """The columns with times in this unit that hold the value which Polars cuts an INT96 to."""
    tests, limit = [], (2**63 - 1) // (1 if unit == "ns" else 1000)
    for name, dtype in schema.items():
        if parts := list(_times(pl.selectors.by_name(name).as_expr(), dtype, unit)):
            is_cut = (part.to_physical().eq(limit).any() for part in parts)
            tests.append(pl.any_horizontal(is_cut).alias(name))
    found = query.select(tests).collect(engine="streaming") if tests else pl.DataFrame()
    return [column.name for column in found if column.item()]


def _times(values: pl.Expr, dtype: Any, unit: str) -> Iterator[pl.Expr]:
    if isinstance(dtype, pl.Struct):
        for place, field in enumerate(dtype.fields):
            yield from _times(values.struct[place], field.dtype, unit)
    elif isinstance(dtype, pl.List):
        yield from _times(values.explode(empty_as_null=False), dtype.inner, unit)
    elif isinstance(dtype, pl.Map):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        yield from _times(values.map.entries(), pl.List(entry), unit)
    elif isinstance(dtype, pl.Datetime) and dtype.time_unit == unit:
        yield values


def _mix_zones(schemas: Sequence[pl.Schema]) -> bool:
    """In one scan, Polars would take times with no zone and times in UTC for the same."""
    zones = {
        (name, dtype.time_zone)
        for schema in schemas
        for name, dtype in schema.items()
        if isinstance(dtype, pl.Datetime)
    }
    return len(zones) > len(dict(zones))


def _key_types(files: Sequence[DataFile], inside: pl.Schema) -> dict[str, pl.DataType] | None:
    """The keys to take from the folders. One that the files hold too has its type from them."""
    keys = list(files[0].keys)
    if all(key in inside for file in files for key in file.keys):
        return None
    if odd := next((file for file in files if list(file.keys) != keys), None):
        raise FileError(
            f"The folders of {files[0]} give it the keys {listed(keys)}, but those of "
            f"{odd} give {listed(odd.keys)}. Use the two in separate runs."
        )
    return {key: inside.get(key) or _key_type([f.keys[key] for f in files]) for key in keys}


def _key_type(values: list[str | None]) -> pl.DataType:
    """Text, unless every value is the very spelling of an integer, a Boolean or a date."""
    texts = pl.Series(values, dtype=pl.String).drop_nulls()
    for typed in (
        texts.cast(pl.Int64, strict=False),
        texts == "true",
        texts.str.to_date("%Y-%m-%d", strict=False),
    ):
        if len(texts) and typed.cast(pl.String).equals(texts):
            return typed.dtype
    return pl.String()


def _key_value(text: str | None, dtype: pl.DataType) -> pl.Expr:
    value = pl.lit(text, pl.String)
    if dtype == pl.Boolean:
        return value == "true"
    return (
        value.str.strptime(dtype) if isinstance(dtype, pl.Date | pl.Datetime) else value.cast(dtype)
    )


def _pandas_range(record: str | bytes | None) -> tuple[str, range] | None:
    """A named index of evenly spaced ids, which pandas writes as metadata and not as a column."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        (index,) = json.loads(record or "{}")["index_columns"]
        if isinstance(index["name"], str):
            return index["name"], range(index["start"], index["stop"], index["step"])
    return None


def _pandas_record_in_ipc(file: DataFile, options: dict[str, Any] | None) -> bytes | None:
    import pyarrow as pa

    remote = storage.is_url(file.path)
    with storage.open_bytes(file.path, options) if remote else open(file.path, "rb") as stream:
        # After the signature, pandas writes a stream that starts with the schema. Polars does not.
        stream.read(8)
        if not stream.peek(4).startswith(b"\xff" * 4):
            return None
        metadata: dict[bytes, bytes] = pa.ipc.open_stream(stream).schema.metadata or {}
    return metadata.get(b"pandas")


def _with_range(query: pl.LazyFrame, name: str, ids: range) -> pl.LazyFrame:
    # A program that drops rows may keep pandas' record, which then describes other rows.
    if name in query.collect_schema() or len(ids) != query.select(pl.len()).collect().item():
        return query
    return query.with_row_index(name).with_columns(pl.first().cast(pl.Int64) * ids.step + ids.start)


def _without_null_types(schemas: list[pl.Schema]) -> list[pl.Schema]:
    """pandas gives a column with no values the type Null. It gets that of the other files."""
    known: dict[str, Any] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            known[name] = _filled(known.get(name, dtype), dtype)
    return [pl.Schema({n: _filled(t, known[n]) for n, t in own.items()}) for own in schemas]


def _filled(dtype: Any, other: Any) -> Any:
    if isinstance(dtype, pl.Struct) and isinstance(other, pl.Struct):
        others = other.to_schema()
        return pl.Struct({n: _filled(t, others.get(n, t)) for n, t in dtype.to_schema().items()})
    if isinstance(dtype, pl.List) and isinstance(other, pl.List):
        return pl.List(_filled(dtype.inner, other.inner))
    return other if isinstance(dtype, pl.Null) else dtype


def _of_mixed_width(schemas: Sequence[pl.Schema]) -> list[str]:
    """The columns that hold Float32 in some files and Float64 in the others."""
    types: dict[str, set[Any]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            types.setdefault(name, set()).add(dtype)
    return [
        name
        for name, found in types.items()
        if len(found) > 1 and len({_float32_as(pl.Float64(), dtype) for dtype in found}) == 1
    ]


def _widened(name: str, dtype: pl.DataType) -> pl.Expr:
    """Each Float32 as the decimal that it shows, so that 0.7 still meets a limit of 0.7."""
    shown = pl.selectors.by_name(name).as_expr().cast(_float32_as(pl.String(), dtype))
    return shown.cast(_float32_as(pl.Float64(), dtype))


def _float32_as(other: pl.DataType, dtype: Any) -> Any:
    return _swapped(pl.Float32(), other, dtype)


def _swapped(old: pl.DataType, new: pl.DataType, dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _swapped(old, new, field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Array):
        return pl.Array(_swapped(old, new, dtype.inner), dtype.size)
    if isinstance(dtype, pl.List):
        return pl.List(_swapped(old, new, dtype.inner))
    return new if dtype == old else dtype
