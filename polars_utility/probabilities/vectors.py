"""Spark ML's vectors, dense or sparse, as Lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.groups import Groups

DTYPE = pl.Struct(
    {"type": pl.Int8, "size": pl.Int32, "indices": pl.List(pl.Int32), "values": pl.List(pl.Float64)}
)
FIELDS = [field.name for field in DTYPE.fields]
_SPARSE = 0


def is_vector(dtype: Any) -> bool:
    fields = dtype.fields if isinstance(dtype, pl.Struct) else []
    return [field.name for field in fields] == FIELDS and fields[-1].dtype == pl.List


def as_lists(vectors: pl.Series) -> pl.Series:
    """A sparse vector whose indices do not fit its size holds NaN, and so is invalid."""
    import pyarrow as pa

    kind, size, indices, values = vectors.struct.unnest().get_columns()
    sparse = (kind == _SPARSE).fill_null(False)
    if not sparse.any():
        return values
    sizes = size.filter(sparse).fill_null(0).clip(0).to_numpy().astype(np.int64)
    paired = sparse & (indices.list.len() == values.list.len()).fill_null(False)
    places, numbers = Groups(indices.filter(paired)), Groups(values.filter(paired))
    usable = paired.filter(sparse).to_numpy(writable=True)
    rows = np.repeat(np.flatnonzero(usable), np.diff(places.offsets))
    slots = places.rows.fill_null(-1).to_numpy()
    fits = (slots >= 0) & (slots < sizes[rows])
    usable[rows[~fits]] = False
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    dense = np.repeat(np.where(usable, 0.0, np.nan), sizes)
    np.add.at(dense, (offsets[rows] + slots)[fits], numbers.rows.to_numpy()[fits])
    filled = pl.Series(pa.LargeListArray.from_arrays(offsets, dense))
    position = (sparse.cum_sum().cast(pl.Int64) - 1).clip(0)
    return filled.gather(position).zip_with(sparse, values.cast(filled.dtype))


def as_list(vector: Mapping[str, Any]) -> list[float] | None:
    """The same for one vector, given as a dict."""
    values: list[float] | None = as_lists(pl.Series([vector], dtype=DTYPE)).to_list()[0]
    return values
