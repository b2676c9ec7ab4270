"""A batch of Polars columns as kernels see it: addresses in, masked Series out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults, lanes
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility._engine.lanes import address_of as address_of
from polars_utility._engine.threads import share
from polars_utility.errors import InvalidDataError, UtilityError

_KINDS = {"d": lanes.FLOAT64, "f": lanes.FLOAT32, np.dtype(np.int64).char: lanes.INT64}
_READ_IN_PLACE = (pl.Float64, pl.Float32, pl.Int64)

# The fields of a source. `AHEAD` is where to prefetch; `FLIP` means one minus the stored value.
# Rows from `FIRST` up to `END` may be read.
ADDRESS, STRIDE, KIND, AHEAD, FLIP, FIRST, END = range(7)
Source = list[int]
Complaint = Callable[[int, int], UtilityError]


def aligned(size: int, dtype: type = np.float64) -> Array:
    """Scratch space that starts on a cache line, so that no lanes straddle two."""
    memory: Array = np.empty(size + 16, dtype)
    return memory[-address_of(memory) % 64 // memory.itemsize :]


def output(*shape: int, dtype: type = np.float64) -> Array:
    """Room for results. Arrow's pool reuses memory, where NumPy would touch new pages each time."""
    import pyarrow as pa

    memory = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, memory)


def read_only(array: Array) -> Array:
    """A view. Kernels would be compiled again for each mixture of writable and read-only arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def fields_of(struct: pl.Series) -> list[pl.Series]:
    return struct.struct.unnest().get_columns()


def struct_of(names: Sequence[str], columns: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame(dict(zip(names, columns, strict=True))).to_struct()


class Batch:
    """Gives kernels the rows of some Series without copying, and tracks which are unusable.

    A Series of length one is repeated. Kernels read whatever lies under a null; `finish` then
    masks those rows.
    """

    def __init__(self, series: Sequence[pl.Series]) -> None:
        lengths = {len(item) for item in series}
        self.height = max(lengths - {1}, default=1)
        if len(lengths - {1}) > 1:
            raise InvalidDataError(f"The inputs have different lengths: {sorted(lengths)}.")
        self.faults = np.zeros(self.height, np.uint8)
        self.fault_count = 0
        self.missing: pl.Series | None = None
        self._alive: list[Any] = []

    def view(self, array: Array) -> Source:
        """A source for a one-dimensional array, which is kept alive with the batch."""
        self._alive.append(array)
        return _source_of(array)

    def target(self, array: Array) -> Source:
        """Where a kernel is to write: Float64 of one dimension, or adjacent integers."""
        self._alive.append(array)
        return target_of(array)

    def numbers(self, series: pl.Series) -> Array:
        """The values of a numeric Series; rows where it is null become missing."""
        self.mark_nulls(series)
        return stored_numbers(series)

    def column(self, series: pl.Series) -> Source:
        return self.view(self.numbers(series))

    def columns(self, series: Sequence[pl.Series]) -> list[Source]:
        return [self.column(item) for item in series]

    def slots(self, series: pl.Series, width: int) -> list[Source]:
        """A source for each slot of an Array or List column."""
        if isinstance(series.dtype, pl.List):
            series = self._as_array(series, width)
        assert isinstance(series.dtype, pl.Array)
        if series.dtype.inner not in _READ_IN_PLACE:
            series = series.cast(pl.Array(pl.Float64, width))
        try:
            matrix = series.to_numpy(allow_copy=False)
        except RuntimeError:
            matrix = self._elements(series)[0].reshape(-1, width)
        self._alive.append(matrix)
        sources: list[Source] = matrix_as_slots(matrix).tolist()
        return sources

    def _as_array(self, series: pl.Series, width: int) -> pl.Series:
        fits = series.list.len() == width
        if not fits.all():
            wrong = np.broadcast_to((~fits).fill_null(False).to_numpy(), self.height)
            self.reject(wrong, faults.WRONG_LENGTH)
            filler = pl.lit([0] * width).cast(series.dtype)
            series = pl.select(pl.when(~fits).then(filler).otherwise(series)).to_series()
        return series.list.to_array(width)

    def ranges(self, series: pl.Series) -> tuple[Source, Array]:
        """The elements of an Array or List column end to end, and where each row starts."""
        values, offsets = self._elements(series)
        return self.view(values), offsets

    def _elements(self, series: pl.Series) -> tuple[Array, Array]:
        self.mark_nulls(series)
        rows = series.alias("").to_arrow()
        if isinstance(series.dtype, pl.Array):
            offsets = np.arange(rows.offset, rows.offset + len(rows) + 1) * series.dtype.size
        else:
            offsets = rows.offsets.to_numpy().astype(np.int64)
        values = pl.Series(rows.values.slice(offsets[0], offsets[-1] - offsets[0]))
        offsets -= offsets[0]
        if values.null_count():
            holes = np.zeros(len(rows), bool)
            holes[np.searchsorted(offsets, values.is_null().arg_true().to_numpy(), "right") - 1] = (
                True
            )
            self.mark_missing(pl.Series(holes))
        return stored_numbers(values), offsets

    def mark_nulls(self, series: pl.Series) -> None:
        if series.null_count():
            self.mark_missing(_nulls(series))

    def mark_missing(self, rows: pl.Series) -> None:
        if len(rows) != self.height:
            rows = rows.new_from_index(0, self.height)
        self.missing = rows if self.missing is None else self.missing | rows

    def reject(self, rows: Array, fault: int) -> None:
        self.faults[rows] = fault
        self.fault_count += int(np.count_nonzero(rows))

    def run(self, work: Callable[[int, int], int], row_cost: float) -> None:
        """Run a kernel over all rows. It fills in `faults` and returns how many it found."""
        self.fault_count += share(work, self.height, row_cost)

    def invalid(self) -> pl.Series:
        """The rows with a fault that no null excuses."""
        faulty = pl.Series(self.faults != 0)
        return faulty if self.missing is None else faulty & ~self.missing

    def unusable(self, strict: bool, complain: Complaint) -> pl.Series | None:
        """The missing and invalid rows. If `strict`, the first invalid one raises."""
        if not self.fault_count:
            return self.missing
        invalid = self.invalid()
        if strict and invalid.any():
            row = invalid.arg_true()[0]
            raise complain(row, int(self.faults[row]))
        return invalid if self.missing is None else invalid | self.missing

    def finish(self, result: pl.Series, strict: bool, complain: Complaint) -> pl.Series:
        """The result, with nulls in the unusable rows."""
        return nulled(result, self.unusable(strict, complain))


def _nulls(series: pl.Series) -> pl.Series:
    """`is_null`, less the query that Polars would plan for it."""
    if series.dtype not in _READ_IN_PLACE:
        return series.is_null()
    import pyarrow as pa

    values = series.alias("").to_arrow()
    present = [None, values.buffers()[0]]
    return ~pl.Series(pa.Array.from_buffers(pa.bool_(), len(values), present, 0, values.offset))


def nulled(series: pl.Series, rows: pl.Series | None) -> pl.Series:
    return series if rows is None else pl.Series([None], dtype=series.dtype).zip_with(rows, series)


def stored_numbers(series: pl.Series) -> Array:
    """The values as Float64, Float32 or Int64, with anything at all where they are null."""
    if series.dtype not in _READ_IN_PLACE:
        series = series.cast(pl.Float64)
    return stored(series)


def stored(series: pl.Series) -> Array:
    """The memory behind a column of fixed-width numbers, nulls or not."""
    if not series.null_count():
        return series.to_numpy()
    arrow = series.alias("").to_arrow()  # Arrow cannot carry every name.
    values = np.frombuffer(arrow.buffers()[1], series.clear().to_numpy().dtype)
    return values[arrow.offset : arrow.offset + len(arrow)]


def arranged(sources: Sequence[Source], columns: Sequence[int | None]) -> list[Source]:
    """The sources at these positions. None stands for one minus the lone source."""
    return [
        [*sources[0][:FLIP], 1, *sources[0][FLIP + 1 :]] if i is None else sources[i]
        for i in columns
    ]


def _source_of(array: Array) -> Source:
    start, stride = address_of(array), array.strides[0] if len(array) > 1 else 0
    return [start, stride, _KINDS[array.dtype.char], start, 0, 0, len(array) if stride else 2**62]


def target_of(array: Array) -> Source:
    start, stride = address_of(array), array.strides[0] if len(array) > 1 else array.itemsize
    return [start, stride, lanes.FLOAT64, start, 0, 0, len(array)]


def codes_at(target: Source) -> Array:
    return lanes.memory(target[ADDRESS], target[STRIDE], f"u{target[STRIDE]}", target[END])


def matrix_as_slots(matrix: Array) -> Array:
    """A table of sources for the columns of a matrix whose rows are contiguous."""
    table = np.tile(np.array(_source_of(matrix[:, 0]), np.int64), (matrix.shape[1], 1))
    offsets = np.arange(matrix.shape[1]) * matrix.itemsize
    table[:, ADDRESS] += offsets
    # Between them, the slots prefetch all of the memory that a group of rows takes up.
    table[:, AHEAD] += offsets * WIDTH
    return table


def are_slots(sources: Array) -> bool:
    """Whether the sources are the columns of one float matrix, all of them and in order."""
    size = {lanes.FLOAT64: 8, lanes.FLOAT32: 4}.get(sources[0, KIND], 0)
    alike = (sources[:, STRIDE] == size * len(sources)) & (sources[:, KIND] == sources[0, KIND])
    return bool(size and alike.all() and (np.diff(sources[:, ADDRESS]) == size).all())


def slots_as_matrix(sources: Array) -> Array:
    dtype = np.dtype(np.float32 if sources[0, KIND] == lanes.FLOAT32 else np.float64)
    count = sources[0, END] * len(sources)
    return lanes.memory(sources[0, ADDRESS], dtype.itemsize, dtype, count).reshape(-1, len(sources))


def table_of(sources: Sequence[Source]) -> Array:
    """Sources in the form that kernels take."""
    return np.array(sources, np.int64).reshape(-1, END + 1)


def value_at(series: pl.Series, row: int) -> Any:
    return series[row if len(series) > 1 else 0]
