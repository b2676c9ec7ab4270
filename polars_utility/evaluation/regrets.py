"""What today's decisions lose under another table, for one batch of rows."""

from typing import NamedTuple

import numpy as np

from polars_utility._engine.batch import aligned, table_of
from polars_utility._engine.kernels.expect import assess
from polars_utility._engine.kernels.regrets import SET_BITS, copy_rows, find_changes
from polars_utility._engine.kernels.rule import rule_scratch_sizes
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility._engine.stages import Work
from polars_utility.decisions.bound import BoundPlan, Reading


class Today(NamedTuple):
    """Each row's decision, weight and group. None means weights of 1, or a single group."""

    codes: Array
    weights: Array | None
    groups: Array | None
    group_count: int

    def of_rows(self, rows: Array) -> Today:
        weights, groups = (x if x is None else x.take(rows) for x in (self.weights, self.groups))
        return Today(self.codes.take(rows), weights, groups, self.group_count)


def decided(bound: BoundPlan, reading: Reading) -> Array:
    """The position of each row's action. An abstention follows the last."""
    batch, chooser = reading.batch, bound.chooser
    codes = np.empty(batch.height, bound.labels.code_type)
    settings = [batch.target(codes)], batch.faults, bound.levels
    reading.rows.run(batch, lambda sources: chooser.deciding(sources, *settings), chooser.row_cost)
    return codes


def losses(bound: BoundPlan, reading: Reading, today: Today) -> Array:
    """For each group: the weight of the decisions that this plan changes, and their regret."""
    batch, chooser, payoffs = reading.batch, bound.chooser, bound.chooser.payoffs
    codes = np.empty_like(today.codes)
    settings = [batch.target(codes)], batch.faults, bound.levels
    parts = {}

    def margins(sources: Array, rows: Array) -> Array:
        """By how much the new action leads today's, as if that were its runner-up."""
        values, results = np.empty((len(sources), len(rows))), np.empty((3, len(rows)))
        copy_rows(sources, rows, values)
        assess(
            0,
            len(rows),
            table_of([batch.view(line) for line in values]),
            tuple(payoffs),
            np.zeros(payoffs.outcomes),
            table_of([batch.target(codes.take(rows)), batch.target(today.codes.take(rows))]),
            table_of([batch.target(line) for line in results]),
            aligned(rule_scratch_sizes(payoffs)[0]),
        )
        return np.asarray(results[1])

    def consumer(sources: Array) -> Work:
        decide = chooser.deciding(sources, *settings)

        def work(start: int, stop: int) -> int:
            faulty, rows = decide(start, stop), np.empty(stop - start + WIDTH, np.int64)
            count = find_changes(start, stop, codes, today.codes, payoffs.actions, SET_BITS, rows)
            if count and not faulty:
                parts[start] = _sums(today, rows[:count], margins(sources, rows[:count]))
            return faulty

        return work

    reading.rows.run(batch, consumer, chooser.row_cost)
    # Adding in the order of the rows gives the same bits, whichever thread finished first.
    return sum((parts[start] for start in sorted(parts)), np.zeros((2, today.group_count)))


def _sums(today: Today, rows: Array, regrets: Array) -> Array:
    weights = None if today.weights is None else today.weights.take(rows)
    if weights is not None:
        regrets = np.where(weights > 0, regrets, 0) * weights  # A regret may be infinite.
    if today.groups is None:
        return np.array([[len(rows) if weights is None else weights.sum()], [regrets.sum()]])
    groups = today.groups.take(rows)
    return np.array([np.bincount(groups, terms, today.group_count) for terms in (weights, regrets)])
