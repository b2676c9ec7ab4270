"""Arrow columns as Polars takes them. Arrow has types that Polars lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_utility.errors import BindingError
from polars_utility.labels import listed

if TYPE_CHECKING:
    import pyarrow as pa

_SMALL_PIECE = 2**18  # Bytes.


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The usual type for values that Arrow stores in a special way."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(kind):
        return kind.value_type
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pa.large_list(kind.value_type)
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1:
        return kind.storage_type
    return kind


def _plain(values: pa.Array) -> pa.Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(values.type):
        return pc.run_end_decode(values)
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0).cast(pa.int64()))
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    return pa.LargeListArray.from_arrays(offsets, values.flatten(), mask=values.is_null())


def _makes_polars_panic(kind: pa.DataType) -> bool:
    import pyarrow as pa

    inner = [kind.field(i).type for i in range(kind.num_fields)]
    inner += [getattr(kind, part) for part in ("storage_type", "value_type") if hasattr(kind, part)]
    return (
        pa.types.is_union(kind)
        or pa.types.is_decimal256(kind)
        or pa.types.is_interval(kind)
        or any(map(_makes_polars_panic, inner))
    )


def _polars_type(field: pa.Field) -> Any:
    """None if Polars cannot hold the column."""
    import pyarrow as pa

    kind = _plain_type(field.type)
    if _makes_polars_panic(kind):
        return None
    try:
        empty = pa.record_batch([pa.nulls(0, kind)], schema=pa.schema([field.with_type(kind)]))
        return pl.DataFrame(empty).dtypes[0]
    except pl.exceptions.PolarsError:
        return None


def _stand_in(kind: pa.DataType) -> Any:
    """A type that a selector treats as it would the real one."""
    import pyarrow as pa

    if pa.types.is_decimal(kind):
        return pl.Decimal(38, 0)
    return pl.Datetime("us", "UTC") if pa.types.is_timestamp(kind) else pl.Null()


class ArrowColumns:
    """The columns of one Arrow schema. Only those that are asked for need a type in Polars."""

    def __init__(self, schema: pa.Schema) -> None:
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise BindingError(
                f"The source has several columns named {listed(repeated)}. Rename them."
            )
        known: dict[Any, Any] = {}  # A thousand classes have one type between them.
        self.schema, self._unreadable, self._special = pl.Schema(), {}, set()
        for field in schema:
            # An Enum's labels are in the metadata, and types made in Python cannot be hashed.
            key = str(field.type), str(field.metadata)
            if key not in known:
                known[key] = _polars_type(field), _plain_type(field.type) != field.type
            dtype, is_special = known[key]
            if dtype is None:
                self._unreadable[field.name] = field.type
            if is_special:
                self._special.add(field.name)
            self.schema[field.name] = _stand_in(field.type) if dtype is None else dtype

    def check_readable(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self._unreadable:
                raise BindingError(
                    f"Polars cannot hold the column {name!r}, of type {self._unreadable[name]}. "
                    "Cast it in the source: a decimal to a double, an interval to text, or a time "
                    "to a named zone."
                )

    def frame(self, batches: Sequence[pa.RecordBatch], names: Sequence[str]) -> pl.DataFrame:
        """Some columns of these batches, which are not copied where Polars can use them as is."""
        import pyarrow as pa

        if not names:
            return pl.DataFrame(height=sum(map(len, batches)))
        table = pa.Table.from_batches(batches).select(names)
        for name in self._special.intersection(names):
            plain = pa.chunked_array([_plain(chunk) for chunk in table[name].chunks])
            table = table.set_column(table.schema.get_field_index(name), name, plain)
        # Polars calls an expression once for each piece, which costs more than copying small ones.
        frame = pl.DataFrame(table.to_reader())
        return frame.rechunk() if frame.estimated_size() < _SMALL_PIECE * len(batches) else frame
