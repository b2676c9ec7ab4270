"""From the rows of a batch to one program for each problem, and back."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import output
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import load, record, store
from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import WIDTH, Array, doubles, larger, where
from polars_utility.decisions.allocation.general.program import (
    Conflict,
    Program,
    room_left,
    with_scales,
)
from polars_utility.decisions.allocation.general.relaxation import relax
from polars_utility.decisions.allocation.general.rounding import whole_actions
from polars_utility.decisions.allocation.problem import Rows
from polars_utility.errors import NoSolutionError

# Bounds rise by this share of a row, so that a price is that of the next unit, not the last.
_NEXT_UNIT = 1e-5


class Programs:
    """Making this finds the invalid rows, which then take no part."""

    def __init__(self, rows: Rows) -> None:
        self.rows, batch = rows, rows.batch
        self.terms = np.array(
            [(limit, a) for limit, actions in enumerate(rows.problem.limited) for a in actions]
        )
        sources = np.array([rows.usage[limit][action] for limit, action in self.terms])
        self.values = output(len(rows.utilities), batch.height)
        self.amounts = output(len(sources), batch.height)
        arrays = rows.utilities, sources, self.values, self.amounts, batch.faults
        batch.run(
            lambda start, stop: _copy(start, stop, *arrays, np.empty(WIDTH)), 3 * len(sources)
        )

    def decide(self, codes: Array, tied: Array) -> None:
        """Write each row's action, and mark those that may have lost to an identical later row."""
        exact = all(
            isinstance(amount, float) and amount == 1
            for limit in self.rows.problem.limits
            for amount in limit.amounts
        )

        def solve(program: Program) -> tuple[Array, Array]:
            best = program.values.argmax(axis=0).astype(np.uint32)
            if not room_left(program, best).excess().any():
                return best, np.zeros(len(best), bool)
            relaxed = relax(program)
            picks = whole_actions(program, relaxed, exact)
            # Of identical rows with different actions, one is not at its first best action.
            moved = picks != relaxed.losses.argmin(axis=0)
            marks = np.where(relaxed.losses < math.inf, relaxed.losses, 0).sum(axis=0)
            return picks, pl.Series(marks).is_in(pl.Series(marks[moved]).implode()).to_numpy()

        for members, _, (picks, marked) in self._each(solve):
            codes[members], tied[members] = picks, marked

    def prices(self) -> list[Array]:
        """For each limit, what one more unit of the bound would add in each group."""

        def solve(program: Program) -> Array:
            step = _NEXT_UNIT * program.scales
            raised = program._replace(lower=program.lower + step, upper=program.upper + step)
            try:
                return relax(raised).prices
            except Conflict:
                # A lower bound that can rise no further has the price of its last unit.
                return relax(raised._replace(lower=program.lower - step)).prices

        prices = [np.zeros(len(bounds)) for bounds in self.rows.upper]
        for _, spans, found in self._each(solve):
            ends = np.cumsum([span.stop - span.start for span in spans])
            for target, span, part in zip(prices, spans, np.split(found, ends[:-1]), strict=True):
                target[span] = part
        return prices

    def _each[T](
        self, solve: Callable[[Program], T]
    ) -> Iterator[tuple[Array | slice, list[slice], T]]:
        """For each problem with rows: its usable rows, its groups under each limit, its answer."""
        rows = self.rows
        for start, stop in zip(rows.offsets[:-1], rows.offsets[1:], strict=True):
            if start == stop:
                continue
            cells, faulty = rows.cells[start:stop], rows.batch.faults[start:stop]
            members = start + np.flatnonzero(faulty == 0) if faulty.any() else slice(start, stop)
            groups = [grouping.of_cell[cells[0] : cells.max() + 1] for grouping in rows.groupings]
            spans = [slice(int(group[0]), int(group.max()) + 1) for group in groups]
            sizes = [span.stop - span.start for span in spans]
            firsts = np.cumsum([0, *sizes])
            program = Program(
                np.ascontiguousarray(self.values[:, members]),
                np.ascontiguousarray(self.amounts[:, members]),
                self.terms,
                rows.cells[members] - cells[0],
                np.column_stack(groups).astype(np.int64) + firsts[:-1] - [s.start for s in spans],
                np.concatenate([b[span] for b, span in zip(rows.lower, spans, strict=True)]),
                np.concatenate([b[span] for b, span in zip(rows.upper, spans, strict=True)]),
                np.ones(firsts[-1]),
            )
            try:
                answer = solve(with_scales(program))
            except Conflict as conflict:
                raise self._explain(program, spans, conflict, solve) from None
            yield members, spans, answer

    def _explain(
        self, program: Program, spans: list[slice], conflict: Conflict,
        solve: Callable[[Program], object],
    ) -> NoSolutionError:  # fmt: skip
        """Drop each limit that the conflict does not need, and name those that are left."""
        limit_of = np.repeat(np.arange(len(spans)), [span.stop - span.start for span in spans])
        needed = list(range(len(spans)))
        blame = np.bincount(limit_of, conflict.pressure)
        for limit in np.argsort(blame, kind="stable").tolist() if conflict.proven else ():
            if len(needed) == 1:
                break
            kept = np.isin(limit_of, needed) & (limit_of != limit)
            lower = np.where(kept, program.lower, -math.inf)
            upper = np.where(kept, program.upper, math.inf)
            try:
                solve(with_scales(program._replace(lower=lower, upper=upper)))
            except Conflict as smaller:
                if smaller.proven:
                    conflict = smaller
                    needed.remove(limit)
        groups = {
            limit: spans[limit].start + int(conflict.pressure[limit_of == limit].argmax())
            for limit in needed
        }
        return self.rows.conflict(groups, conflict.proven)


@kernel
def _copy(
    start: int, stop: int, utilities: Array, usage: Array, values: Array, amounts: Array,
    found: Array, scratch: Array,
) -> int:  # fmt: skip
    """Check the rows and copy them as a `Program` holds them. What ties with the best is 0."""
    faulty = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        best, fault = doubles(-math.inf), doubles(0.0)
        for term in range(len(usage)):
            amount = load(usage, term, row, count)
            fault = where(abs(amount) < math.inf, fault, faults.BAD_PARAMETER)
            store(amounts[term], row, count, amount)
        for action in range(len(utilities)):
            value = load(utilities, action, row, count)
            best, fault = larger(value, best), where(value < math.inf, fault, faults.NOT_A_NUMBER)
        for action in range(len(utilities)):
            value = load(utilities, action, row, count)
            store(values[action], row, count, where(exceeds(best, value), value - best, 0.0))
        fault = where((best > -math.inf) | (fault > 0.0), fault, faults.NOTHING_ALLOWED)
        faulty += record(fault, row, count, found, scratch)
    return faulty
