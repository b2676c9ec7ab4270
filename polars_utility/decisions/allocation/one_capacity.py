"""One action with a limited number of slots: they go to the rows that gain most from it."""

import math

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.batch import output
from polars_utility._engine.groups import share_groups
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.ordering import select
from polars_utility._engine.kernels.rows import load, or_else, record, store_codes
from polars_utility._engine.kernels.ties import TIE, exceeds
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    bits,
    doubles,
    larger,
    lowest_bit,
    stash,
    where,
)
from polars_utility.decisions.allocation.grouping import stable_order
from polars_utility.decisions.allocation.problem import Rows, numbers_at

_SAMPLE = 8192


def fill_one(rows: Rows, codes: Array) -> Array:
    """Write each row's action. Gives each group's worth of one more slot, or NaN if infeasible."""
    (action,), slots = rows.problem.limited[0], np.minimum(rows.upper[0], rows.batch.height)
    floor = _likely_floor(rows, action, slots[0]) if len(slots) == 1 else -math.inf
    members, gains = _candidates(rows, action, floor, codes)
    if floor > -math.inf and len(members) <= slots[0]:
        members, gains = _candidates(rows, action, -math.inf, codes)
    if rows.problem.limits[0].over:
        cells = rows.cells[members]
        order, counts = stable_order(cells, len(slots))
        members, gains, offsets = members[order], gains[order], np.r_[0, counts.cumsum()]
    else:
        offsets = np.r_[
            np.searchsorted(members, rows.offsets[:-1].astype(members.dtype)), len(members)
        ]
    prices, spare = np.empty(len(slots)), output(len(gains))
    settings = offsets, members, gains, slots.astype(np.int64), action, codes, prices, spare
    share_groups(lambda first, last: _take_largest(first, last, *settings), offsets, 10)
    return prices


def _likely_floor(rows: Rows, action: int, slots: float) -> float:
    """A gain that, going by a sample, somewhat more rows reach than there are slots."""
    height = rows.batch.height
    expected = slots / max(height, 1) * _SAMPLE
    rank = int(expected + 5 * math.sqrt(expected)) + 10
    if height < 16 * _SAMPLE or rank >= _SAMPLE:
        return -math.inf
    values = numbers_at(rows.utilities, np.linspace(0, height - 1, _SAMPLE))
    with np.errstate(all="ignore"):
        gains = values[action] - np.delete(values, action, 0).max(axis=0, initial=-math.inf)
    return float(np.partition(np.where(np.isnan(gains), -math.inf, gains), -rank)[-rank])


def _candidates(rows: Rows, action: int, floor: float, codes: Array) -> tuple[Array, Array]:
    """Give each row its best other action. Lists the rows that want a slot, with their gains."""
    batch, spans = rows.batch, [slice(0, 0)]
    members, gains = output(batch.height + 1, dtype=np.uint32), output(batch.height + 1)

    def work(start: int, stop: int) -> int:
        results = codes, batch.faults, members[start:stop], gains[start:stop], np.empty(2 * WIDTH)
        count, faulty = _list_gains(start, stop, rows.utilities, action, floor, *results)
        spans.append(slice(start, start + count))
        return faulty

    batch.run(work, len(rows.utilities) / 2)
    spans.sort(key=lambda span: span.start)
    return np.concatenate([members[s] for s in spans]), np.concatenate([gains[s] for s in spans])


@kernel
def _list_gains(
    start: int, stop: int, sources: Array, limited: int, floor: float, codes: Array, found: Array,
    members: Array, gains: Array, scratch: Array,
) -> tuple[int, int]:  # fmt: skip
    listed = faulty = 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        best, fallback, fault = doubles(-math.inf), doubles(0.0), doubles(0.0)
        for action in range(len(sources)):
            if action != limited:
                value = load(sources, action, row, count)
                fault = where(value < math.inf, fault, faults.NOT_A_NUMBER)
                if action == (limited == 0):  # The first has nothing to exceed.
                    fallback, best = doubles(action), value
                else:
                    ahead = exceeds(value, best)
                    fallback, best = where(ahead, action, fallback), where(ahead, value, best)
        value = load(sources, limited, row, count)
        fault = where(value < math.inf, fault, faults.NOT_A_NUMBER)
        fault = or_else(fault, larger(value, best) > -math.inf, faults.NOTHING_ALLOWED)
        faulty += record(fault, row, count, found, scratch)
        store_codes(codes, row, count, fallback)
        # Few rows reach the floor, so the rule for ties is asked about those alone.
        lanes = bits(value - best >= larger(-2 * TIE * abs(best), floor)) & (1 << count) - 1
        stash(scratch, 0, value)
        stash(scratch, 1, best)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            own, other = scratch[lane], scratch[WIDTH + lane]
            wants = exceeds(own, other) | (
                (codes[row + lane] > limited) & (not exceeds(other, own))
            )
            members[listed], gains[listed] = row + lane, own - other
            listed += wants & (found[row + lane] == 0)
    return listed, faulty


@kernel
def _take_largest(
    first: int, last: int, offsets: Array, members: Array, gains: Array, slots: Array, action: int,
    codes: Array, prices: Array, spare: Array,
) -> int:  # fmt: skip
    for group in range(first, last):
        start, stop, left, cut = offsets[group], offsets[group + 1], slots[group], -math.inf
        own, rows, shuffled = gains[start:stop], members[start:stop], spare[start:stop]
        if len(own) > left:
            for i in range(len(own)):
                shuffled[i] = own[i]
            cut = select(shuffled, shuffled[:0], float(len(own) - left))
            for i in range(len(own)):
                left -= own[i] > cut
        prices[group] = max(cut, 0.0) if cut < math.inf else math.nan
        for i in range(len(own)):
            if own[i] > cut or (own[i] == cut and left > 0):
                codes[rows[i]] = action
                left -= own[i] == cut
    return 0
