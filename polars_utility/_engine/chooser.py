"""Runs the kernels that need a table: deciding, expected utilities, and a decision's grounds."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import (
    Batch,
    Source,
    aligned,
    are_slots,
    codes_at,
    matrix_as_slots,
    slots_as_matrix,
    table_of,
    target_of,
)
from polars_utility._engine.jit import Mode, as_compiled
from polars_utility._engine.kernels import expect as expecting
from polars_utility._engine.kernels.payoffs import Payoffs, Screen, index_cells, screen_for
from polars_utility._engine.kernels.rule import apply_rule, rule_scratch_sizes
from polars_utility._engine.kernels.screen import mark_queued, screen_rows, screen_scratch_sizes
from polars_utility._engine.kernels.shortlist import Shortlist, screen_shortlists, shortlist_for
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility._engine.stages import Work

NEVER_ABSTAIN = np.empty(0)
# Shortlists decide few rows of flat probabilities. This many rows show whether they are worth it.
_TRIAL_ROWS = 32


class Chooser:
    """Each method gives a function that does a range of rows, on one thread.

    `sources` are the probabilities and then the per-row cells. `abstain` is as in `screen_rows`.
    """

    def __init__(self, payoffs: Payoffs) -> None:
        self.payoffs = payoffs
        self._table = tuple(payoffs), tuple(index_cells(payoffs))

    @functools.cached_property
    def _screen(self) -> Screen:
        return screen_for(self.payoffs)

    @functools.cached_property
    def _shortlist(self) -> Shortlist | None:
        return shortlist_for(self.payoffs)

    @property
    def row_cost(self) -> float:
        payoffs = self.payoffs
        return 1 + 0.5 * payoffs.outcomes + 0.2 * payoffs.actions + len(self._screen.entries) / 12

    def _rule_scratch(self, spare: int = 0) -> tuple[Array, Array]:
        floats, integers = rule_scratch_sizes(self.payoffs)
        return aligned(floats + spare), np.empty(integers, np.int64)

    def deciding(
        self, sources: Array, targets: Sequence[Source], found: Array, abstain: Array
    ) -> Work:
        """Shortlists where they apply, then the screen, then the rule for the rows still open."""
        if len(targets) == 1 and self._shortlist and are_slots(sources):
            return functools.partial(self._by_shortlists, sources, targets[0], found, abstain)
        return self._by_screen(sources, targets, found, abstain)

    def _by_shortlists(
        self, sources: Array, target: Source, found: Array, abstain: Array, start: int, stop: int
    ) -> int:
        assert self._shortlist
        scratch = aligned(len(self._shortlist.least), np.float32)
        left, level = np.empty(stop - start, np.int64), float(abstain[0]) if len(abstain) else 0.0
        choices = np.empty(stop - start, np.int64)
        settings = tuple(self._shortlist), level, choices, scratch, left
        trial = min(_TRIAL_ROWS, stop - start)
        if screen_shortlists(start, start + trial, sources, *settings) > 0.75 * _TRIAL_ROWS:
            return self._by_screen(sources, [target], found, abstain)(start, stop)
        left = left[: screen_shortlists(start, stop, sources, *settings)]
        faulty, rows_at_once = 0, WIDTH * (1 + 8192 // len(sources))
        for first in range(0, len(left), rows_at_once):
            rows = left[first : first + rows_at_once]
            matrix = slots_as_matrix(sources)[rows]
            codes, faults = np.empty(len(rows), np.int64), np.zeros(len(rows), np.uint8)
            decide = self._by_screen(matrix_as_slots(matrix), [target_of(codes)], faults, abstain)
            if decide(0, len(rows)):
                faulty += int(np.count_nonzero(faults[found[rows] == 0]))
                found[rows] = np.where(found[rows], found[rows], faults)
            choices[rows - start] = codes
        codes_at(target)[start:stop] = choices
        return faulty

    def _by_screen(
        self, sources: Array, targets: Sequence[Source], found: Array, abstain: Array
    ) -> Work:
        codes = table_of(targets)
        arguments = sources, *self._table, abstain, codes, found

        def by_rule(stop: int, queue: Array) -> int:
            return apply_rule(stop, queue, *arguments, *self._rule_scratch())

        return self._screened(sources, codes, abstain, by_rule)

    def screening(self, sources: Array, target: Source, still_open: Array) -> Work:
        """The screen alone, which marks the rows that it leaves open."""

        def mark(_: int, queue: Array) -> int:
            mark_queued(queue, still_open)
            return 0

        return self._screened(sources, table_of([target]), NEVER_ABSTAIN, mark)

    def _screened(
        self, sources: Array, codes: Array, abstain: Array, then: Callable[[int, Array], int]
    ) -> Work:
        floats, integers = screen_scratch_sizes(self.payoffs, self._screen)
        terms, queue = aligned(floats, np.float32), np.empty(integers, np.int64)
        arguments = sources, self._table[0], tuple(self._screen), abstain, codes, terms, queue

        def work(start: int, stop: int) -> int:
            faulty = 0
            while start < stop:
                start, queued = screen_rows(start, stop, *arguments)
                faulty += then(stop, queue[:queued]) if queued else 0
            return faulty

        return work

    def ruling(
        self,
        sources: Array,
        targets: Sequence[Source],
        found: Array,
        abstain: Array,
        mode: Mode = as_compiled,
    ) -> Work:
        """The rule alone, which is quicker for a few rows."""
        rule, queue = mode(apply_rule), np.zeros(2 * len(found), np.int64)
        queue[::2] = np.arange(len(found))
        arguments = sources, *self._table, abstain, table_of(targets), found, *self._rule_scratch()
        return lambda start, stop: rule(stop, queue[2 * start : 2 * stop], *arguments)

    @functools.cached_property
    def _products(self) -> expecting.Products:
        return expecting.products_of(self.payoffs)

    def expecting(self, sources: Array, targets: Sequence[Source], found: Array) -> Work:
        scratch = self._rule_scratch(WIDTH * (self.payoffs.actions + 3))
        arguments = sources, *self._table, tuple(self._products), table_of(targets), found, *scratch
        return lambda start, stop: expecting.expect(start, stop, *arguments)

    @functools.cached_property
    def _ceilings(self) -> Array:
        return expecting.ceilings_of(self.payoffs)

    def explaining(
        self,
        sources: Array,
        codes: Sequence[Source],
        results: Sequence[Source],
        found: Array,
        abstain: Array,
    ) -> Work:
        """Two `codes`, the decision and the runner-up, and the three `results` of `assess`."""
        decide, scratch = self.deciding(sources, codes, found, abstain), self._rule_scratch()[0]
        arguments = self._table[0], self._ceilings, table_of(codes), table_of(results), scratch

        def work(start: int, stop: int) -> int:
            faulty = decide(start, stop)
            expecting.assess(start, stop, sources, *arguments)
            return faulty

        return work

    def choose(self, points: Array) -> Array:
        """The action taken at each row of probabilities, or -1 where there is none."""
        columns = [pl.Series(column) for column in points.T]
        batch = Batch(columns)
        sources, codes = table_of(batch.columns(columns)), np.empty(batch.height, np.int64)
        targets = [batch.target(codes)]
        batch.run(
            lambda *rows: self.deciding(sources, targets, batch.faults, NEVER_ABSTAIN)(*rows),
            self.row_cost,
        )
        return np.where(batch.faults, -1, codes)
