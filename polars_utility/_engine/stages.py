"""Runs several kernels in one pass, so that no column stands between them.

Rows go by in blocks that fit the processor's cache. Each stage leaves its probabilities in a small
buffer, where the next finds them. A stage therefore computes the same bits whether or not its
result is kept as a column.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.batch import (
    ADDRESS,
    AHEAD,
    END,
    FIRST,
    Batch,
    Source,
    aligned,
    arranged,
    table_of,
)
from polars_utility._engine.jit import Mode, as_compiled
from polars_utility._engine.lanes import FLOAT64, WIDTH, Array, address_of

type Work = Callable[[int, int], int]

_BUFFER_SIZE = 49_152
_DROPPED: Source = [0] * (END + 1)


class Stage(NamedTuple):
    """A kernel from one row of numbers to a row of probabilities in the same layout.

    It is called as `kernel(start, stop, sources, targets, found, scratch, *constants)`. It reads
    with `load` and writes with `put`, notes faults with `record`, and returns their number. Its
    targets may be the memory of its sources, so it reads all of a row before it writes any.
    """

    kernel: Callable[..., int]
    constants: tuple[Any, ...] = ()
    # Source and target k are column `columns[k]`. None in place of a column is read as one minus
    # the lone column, and is not written. None in place of the list means all columns, in order.
    columns: Sequence[int | None] | None = None
    # Makes further sources, which follow those, from the values of the transform's extras.
    per_row: Callable[[Sequence[Array]], Sequence[Array]] = list
    # The scratch space has lanes for each target, and for this many more.
    spare_lanes: int = 0
    # Rough nanoseconds for each target of each row.
    cost: float = 3
    # Whether, for a lone column, the result never falls as the input rises, but for rounding.
    monotone: bool = False


class Feed(NamedTuple):
    """One input: its columns, its stages with their further sources, and the result's order."""

    sources: list[Source]
    stages: Sequence[tuple[Stage, list[Source]]]
    columns: Sequence[int | None]
    # Where the last stage writes, if its result is to be kept.
    outputs: list[Source] | None = None


class Pass:
    """The stages of some feeds, and then a consumer of their results and of `others`."""

    def __init__(
        self, feeds: Sequence[Feed], others: list[Source], found: Array, mode: Mode = as_compiled
    ) -> None:
        self._found = found
        buffered = sum(len(f.sources) for f in feeds if len(f.stages) > (f.outputs is not None))
        self._block = min(
            len(found) or 1, 4 * WIDTH * (1 + _BUFFER_SIZE // (4 * WIDTH * buffered or 1))
        )
        # A spare cache line keeps the columns from competing for the same few lines.
        pitch = self._block + -self._block % 8 + 8
        self._buffer_size = buffered * pitch
        offsets = iter(range(0, 8 * self._buffer_size, 8 * pitch))
        rows: list[Source] = []
        in_buffer: list[bool] = []

        def add(sources: list[Source], buffer: bool = False) -> None:
            rows.extend(sources)
            in_buffer.extend(buffer and source is not _DROPPED for source in sources)

        self._calls, results, self.row_cost, self._lanes = [], [], 0.0, 1
        for feed in feeds:
            current, buffer = feed.sources, None
            for number, (stage, further) in enumerate(feed.stages, 1):
                columns = range(len(current)) if stage.columns is None else stage.columns
                first = len(rows)
                add(arranged(current, columns), current is buffer)
                add(further)
                middle = len(rows)
                if feed.outputs is not None and number == len(feed.stages):
                    current = feed.outputs
                elif buffer is None:
                    starts = [next(offsets) for _ in current]
                    current = buffer = [[at, 8, FLOAT64, at, 0, 0, self._block] for at in starts]
                add([_DROPPED if i is None else current[i] for i in columns], current is buffer)
                self._calls.append((mode(stage.kernel), first, middle, len(rows), stage.constants))
                self.row_cost += stage.cost * len(columns)
                self._lanes = max(self._lanes, len(columns) + stage.spare_lanes)
            results.append((arranged(current, feed.columns), current is buffer))
        self._results_from = len(rows)
        for sources, is_buffer in [*results, (others, False)]:
            add(sources, is_buffer)
        self._table = table_of(rows)
        self._in_buffer = np.array(in_buffer)[:, None] if buffered else None

    def run(
        self, batch: Batch, consumer: Callable[[Array], Work] | None = None, row_cost: float = 0
    ) -> None:
        """Run all of a batch's rows. `row_cost` is the consumer's."""
        batch.run(lambda start, stop: self.worker(consumer)(start, stop), self.row_cost + row_cost)

    def worker(self, consumer: Callable[[Array], Work] | None = None) -> Work:
        """A function that runs a range of rows, with buffers of its own: for one thread only."""
        table, found = self._table, self._found
        if self._in_buffer is not None:
            buffer = aligned(self._buffer_size)
            table = table + self._in_buffer * _offset(address_of(buffer), 0)
            one_row_on = self._in_buffer * _offset(-8, 1)
        consume = consumer and consumer(table[self._results_from :])
        if consume and not self._calls:
            return consume
        scratch = aligned(WIDTH * self._lanes)
        calls = [
            (kernel, (table[first:middle], table[middle:last], found, scratch, *constants))
            for kernel, first, middle, last, constants in self._calls
        ]
        block, buffer_row = len(found) if self._in_buffer is None else self._block, 0

        def work(start: int, stop: int) -> int:
            nonlocal buffer_row, buffer  # Naming the buffer here keeps it alive.
            faulty = 0
            for first in range(start, stop, block):
                last = min(first + block, stop)
                if first != buffer_row and self._in_buffer is not None:
                    np.add(table, one_row_on * (first - buffer_row), out=table)
                    buffer_row = first
                for kernel, arguments in calls:
                    faulty += kernel(first, last, *arguments)
                if consume:
                    faulty += consume(first, last)
            return faulty

        return work


def _offset(address: int, rows: int) -> Array:
    offset = np.zeros(END + 1, np.int64)
    offset[ADDRESS] = offset[AHEAD] = address
    offset[FIRST] = offset[END] = rows
    return offset
