"""Batch sizes that keep wide rows within bounded memory; Polars counts only rows."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import polars as pl

USUAL_BATCH = 100_000  # Polars' own choice.
_BATCH_BYTES = 2**25
_SETTING = "POLARS_IDEAL_MORSEL_SIZE"


def _bytes(dtype: Any) -> int:
    if isinstance(dtype, pl.Array):
        return dtype.size * _bytes(dtype.inner)
    if isinstance(dtype, pl.BaseExtension):
        return _bytes(dtype.ext_storage())
    if isinstance(dtype, pl.Struct):
        return sum(_bytes(field.dtype) for field in dtype.fields)
    return 16 * _bytes(dtype.inner) if isinstance(dtype, pl.List) else 8


def rows_per_batch(schema: pl.Schema, most: int) -> int:
    return max(64, min(most, _BATCH_BYTES // max(1, sum(map(_bytes, schema.dtypes())))))


class _BatchLimits:
    """Polars has one batch size for the process, so sinks that overlap must share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._ours: int | None = None

    @contextlib.contextmanager
    def at_most(self, rows: int) -> Iterator[None]:
        """Lower the batch size for a while. A user's own setting, large or small, is left alone."""
        with self._lock:
            self._limits.append(rows)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._limits.remove(rows)
                self._apply()

    def _apply(self) -> None:
        current = pl.Config.state(if_set=True, env_only=True).get(_SETTING)
        if current is not None and current != str(self._ours):
            self._ours = None
            return
        self._ours = min((rows for rows in self._limits if rows < USUAL_BATCH), default=None)
        if current is not None or self._ours is not None:
            pl.Config.set_streaming_chunk_size(self._ours)


batches_of_at_most = _BatchLimits().at_most
