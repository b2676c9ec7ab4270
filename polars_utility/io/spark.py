"""Expressions as a function for Spark's `mapInArrow`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_utility.io.arrow import Extension, as_expressions

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class ArrowMapper:
    """A function for Spark's `mapInArrow`, made by `arrow_mapper`."""

    expressions: tuple[pl.Expr, ...]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        extension = self._extension(first.schema)
        # A Spark worker has little memory set aside for Python.
        rows = max(1, extension.rows_at_once // 4)
        yield from extension.apply(itertools.chain([first], batches), rows)

    def schema(self, source: Any) -> Any:
        """The schema of the batches that the mapper returns, which `mapInArrow` asks for.

        Args:
            source: A Spark frame or schema, or an Arrow table, reader or schema.

        Returns:
            The source's columns and the new ones, as a Spark schema for Spark, else as Arrow's.

        Raises:
            SpecificationError: An expression looks beyond its own row.
            BindingError: The columns do not fit an expression.

        Examples:
            >>> import pyarrow as pa
            >>> scores = pa.table({"cat": [0.9], "dog": [0.1]})
            >>> pu.arrow_mapper(pu.decide(["cat", "dog"])).schema(scores).field("decision")
            pyarrow.Field<decision: string>
        """
        import pyarrow as pa

        schema = getattr(source, "schema", source)
        if isinstance(schema, pa.Schema):
            return self._extension(schema).schema
        from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
        from pyspark.sql.types import StructType

        # Spark's timestamps are instants, whose type has no zone.
        arrow = to_arrow_schema(schema, timezone="UTC")
        added = from_arrow_schema(self._extension(arrow).added, prefer_timestamp_ntz=True)
        return StructType(list({field.name: field for field in [*schema, *added]}.values()))

    def _extension(self, schema: pa.Schema) -> Extension:
        return Extension(schema, self.expressions, _for_spark)


def _for_spark(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Spark has: no dictionaries, unsigned integers or fixed-size lists."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _for_spark(field.type)) for field in kind])
    if pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_for_spark(kind.value_type))
    if pa.types.is_dictionary(kind) or pa.types.is_large_string(kind):
        return pa.string()
    if pa.types.is_map(kind):
        return pa.map_(_for_spark(kind.key_type), _for_spark(kind.item_type))
    if pa.types.is_large_binary(kind):
        return pa.binary()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_float16(kind):
        return pa.float32()
    return pa.int64() if pa.types.is_unsigned_integer(kind) else kind


def arrow_mapper(*expressions: pl.Expr, **named: pl.Expr) -> ArrowMapper:
    """Row-wise expressions as a function for Spark's `mapInArrow`.

    Use it as `frame.mapInArrow(mapper, mapper.schema(frame))`. The workers need this package.

    Args:
        *expressions: Row-wise expressions, such as `pu.decide(...)` or `policy.decide()`.
        **named: More expressions, under the names of their results.

    Returns:
        A picklable function from Arrow batches to the same batches with the new columns, in types
        that Spark has. Enums become strings.

    Raises:
        SpecificationError: No expression is given, or something else is.

    Examples:
        >>> import pyarrow as pa
        >>> mapper = pu.arrow_mapper(pu.decide(["cat", "dog"]))
        >>> next(mapper([pa.record_batch({"cat": [0.9], "dog": [0.1]})])).to_pylist()
        [{'cat': 0.9, 'dog': 0.1, 'decision': 'cat'}]
    """
    return ArrowMapper(tuple(as_expressions(expressions, named)))
