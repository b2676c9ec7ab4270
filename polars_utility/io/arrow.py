"""Adds expressions to any Arrow stream, batch by batch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
from polars.io.plugins import register_io_source

from polars_utility._engine.expressions import columns_read
from polars_utility.errors import SpecificationError
from polars_utility.io.columns import ArrowColumns
from polars_utility.io.sizes import USUAL_BATCH, rows_per_batch

if TYPE_CHECKING:
    import pyarrow as pa

_LARGEST_GROUP, _MOST_BATCHES = 2**19, 4096
_WORTH_COPYING = 256  # Below this many rows, handling a batch costs more than copying it.
_spent: weakref.WeakSet[Any] = weakref.WeakSet()


class Extension:
    """Row-wise expressions on batches of one schema. Other columns never leave Arrow."""

    def __init__(
        self,
        schema: pa.Schema,
        expressions: Sequence[pl.Expr],
        retype: Callable[[pa.DataType], pa.DataType] | None = None,
    ) -> None:
        import pyarrow as pa

        self.expressions = expressions
        self.columns = ArrowColumns(schema)
        self.inputs = self.columns.schema
        self.needed = columns_read(self.inputs, expressions)
        self.columns.check_readable(self.needed)
        for expression in expressions:
            meta = expression.meta
            aligned = meta.is_length_preserving(schema=self.inputs) or meta.is_scalar(
                schema=self.inputs
            )
            if not (aligned and meta.is_row_separable(schema=self.inputs)):
                raise SpecificationError(
                    "An expression looks beyond its own row (an aggregate, a window, a sort, "
                    "allocate or estimate_priors), so answers batch by batch would be wrong. Run "
                    f"it in a Polars query instead. It is: {str(expression)[:200]}"
                )
        added = pl.LazyFrame(schema=self.inputs).select(expressions).collect_schema()
        self.added = pl.DataFrame(schema=added).to_arrow().schema
        if retype:
            self.added = pa.schema([(field.name, retype(field.type)) for field in self.added])
        fields = {field.name: field for field in [*schema, *self.added]}
        # Metadata on the old columns, such as pandas', would mislead about replaced ones.
        replaces = len(fields) < len(schema) + len(self.added)
        self.schema = pa.schema(fields.values(), None if replaces else schema.metadata)

        self.rows_at_once = rows_per_batch(self.inputs, _LARGEST_GROUP)
        # Where each result goes: in the place of a column of its name, or else, as -1, at the end.
        self._places = [(schema.get_field_index(field.name), field) for field in self.added]
        self._replaces = replaces

    def apply(
        self, batches: Iterable[pa.RecordBatch], rows_at_once: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """A query has a fixed cost, so one query serves several batches."""
        least = rows_at_once or self.rows_at_once
        for group in _grouped(batches, least, max(least, 4 * self.rows_at_once)):
            yield from self._extend(_joined_if_small(group))

    def _extend(self, batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        frame = self.columns.frame(batches, self.needed).with_columns(self.expressions)
        results = [frame.get_column(field.name).rechunk().to_arrow() for field in self.added]
        results = [a.cast(field.type) for a, field in zip(results, self.added, strict=True)]
        start = 0
        for batch in batches:
            for (place, field), result in zip(self._places, results, strict=True):
                values = result.slice(start, len(batch))
                if place < 0:
                    batch = batch.append_column(field, values)
                else:
                    batch = batch.set_column(place, field, values)
            yield batch.replace_schema_metadata() if self._replaces else batch
            start += len(batch)


def as_expressions(expressions: Iterable[Any], named: dict[str, pl.Expr]) -> list[pl.Expr]:
    flat = [e for item in expressions for e in (item if isinstance(item, list | tuple) else [item])]
    if not (flat or named) or not all(isinstance(e, pl.Expr) for e in [*flat, *named.values()]):
        raise SpecificationError("Give one or more Polars expressions, such as pu.decide(...).")
    return [*flat, *(expression.alias(name) for name, expression in named.items())]


def stream(
    source: Any, *expressions: pl.Expr, batch_size: int | None = None, **named: pl.Expr
) -> pa.RecordBatchReader:
    """Add row-wise expressions to an Arrow stream, batch by batch and in order.

    Nothing is read until the result is. Columns that the expressions do not use pass through
    untouched, whatever their type.

    Args:
        source: A pyarrow reader, table or dataset, a DuckDB relation, a Polars frame, or anything
            with `__arrow_c_stream__`.
        *expressions: Row-wise expressions, such as `pu.decide(...)`.
        batch_size: How many rows to wait for before deciding them. Pass 1 for a live feed.
        **named: More expressions, under the names of their results.

    Returns:
        A `pyarrow.RecordBatchReader` of the source's columns and the new ones. It can be read once.

    Raises:
        SpecificationError: The source is no stream, or an expression looks beyond its own row.
        BindingError: An expression needs a column whose type Polars does not have.

    Examples:
        >>> import pyarrow as pa
        >>> scores = pa.table({"cat": [0.9, 0.2], "dog": [0.1, 0.8]})
        >>> pu.stream(scores, pu.decide(["cat", "dog"])).read_all()["decision"].to_pylist()
        ['cat', 'dog']
    """
    import pyarrow as pa

    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise SpecificationError(f"batch_size must be a whole number above 0, not {batch_size!r}.")
    schema, batches = _open(source)
    extend = Extension(schema, as_expressions(expressions, named))

    def results() -> Iterator[pa.RecordBatch]:
        if (own := itself()) is not None:
            _spent.add(own)
        del own
        yield from extend.apply(batches, batch_size)

    # Polars deadlocks on a reader made in any other way than from a Python generator.
    reader = pa.RecordBatchReader.from_batches(extend.schema, results())
    itself = weakref.ref(reader)
    return reader


def as_lazy_frame(source: Any) -> pl.LazyFrame:
    """Any source of `stream` as a query to write out whole; Polars' own scan fails on Enums."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    schema, batches = _open(source)

    columns = ArrowColumns(schema)
    columns.check_readable(schema.names)
    size = rows_per_batch(columns.schema, USUAL_BATCH)

    def frames(names: list[str] | None, *_: Any) -> Iterator[pl.DataFrame]:
        for group in _grouped(batches, size, size):
            yield columns.frame(_joined_if_small(group), names or schema.names)

    return register_io_source(frames, schema=columns.schema)


def _open(source: Any) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    import pyarrow as pa

    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        query = source.lazy()
        frames = query.collect_batches(lazy=True)
        schema = pl.DataFrame(schema=query.collect_schema()).to_arrow().schema
        return schema, (batch for frame in frames for batch in frame.to_arrow().to_batches())
    # Types are checked, not attributes, since pandas and DuckDB show each column as an attribute.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        # Evenly spaced ids would be kept as metadata alone, and so be lost in a sink.
        name = source.index.name
        if name is not None and name not in source.columns:
            source = pa.Table.from_pandas(source, preserve_index=True)
    datasets = sys.modules.get("pyarrow.dataset")
    if datasets and isinstance(source, datasets.Dataset):
        source = source.scanner(batch_readahead=2, fragment_readahead=1)
    if datasets and isinstance(source, datasets.Scanner):
        return source.projected_schema, (b for once in [source] for b in once.to_batches())
    if isinstance(source, pa.RecordBatchReader):
        return source.schema, _read_once(source)
    if not hasattr(source, "__arrow_c_stream__"):
        raise SpecificationError(
            f"Cannot stream from {type(source).__name__}. Pass an Arrow reader, table or dataset, "
            "a DuckDB relation or a Polars frame; for files, pl.scan_parquet(path); for plain "
            "batches, pa.RecordBatchReader.from_batches(schema, batches)."
        )
    reader = pa.RecordBatchReader.from_stream(source)
    return reader.schema, reader


def _read_once(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    if reader in _spent:
        raise SpecificationError(
            "This reader has been read before, and would now look empty. Open a new one."
        )
    _spent.add(reader)
    yield from reader


def _grouped(
    batches: Iterable[pa.RecordBatch], least: int, most: int
) -> Iterator[list[pa.RecordBatch]]:
    """Runs of batches with at least `least` rows. A batch of over `most` rows is cut up."""
    group: list[pa.RecordBatch] = []
    rows = 0
    for whole in batches:
        length = len(whole)
        for start in range(0, length, most):
            group.append(whole if length <= most else whole.slice(start, most))
            rows += min(most, length - start)
            if rows >= least or len(group) == _MOST_BATCHES:
                yield group
                group, rows = [], 0
    if group:
        yield group


def _joined_if_small(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    import pyarrow as pa

    if len(batches) == 1 or sum(map(len, batches)) >= _WORTH_COPYING * len(batches):
        return batches
    try:
        return [pa.concat_batches(batches)]
    except pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError:
        # Together they outgrow their type, as do dictionaries with 8-bit codes that differ.
        return batches
