"""The exact optimum when several actions have a limited number of slots.

Every row starts with its best action. Each action that has too many then raises its price until
enough have left, which a selection does for all of them at once. For the few that remain after some
rounds of that, the cheapest chain of moves to an action with room is applied: successive shortest
paths, on a graph whose nodes are the limited actions and one more for all the others. Prices only
rise as far as they must, so each ends as the worth of one more slot.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.batch import output
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.ordering import select
from polars_utility._engine.kernels.rows import load, number, record, store_codes
from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    bits,
    doubles,
    fetch,
    larger,
    smaller,
    stash,
    where,
)
from polars_utility.decisions.allocation.heap import Heap, arrange, put, remove, replace


class Work(NamedTuple):
    """Scratch for one group. Rows are numbered within it."""

    # Each row's node, and its best unlimited action and that action's utility.
    nodes: Array
    fallbacks: Array
    floors: Array
    keys: Array
    rows: Array
    places: Array
    # By node: see the names below.
    tallies: Array
    distances: Array


_COUNT, _START, _ROOM, _PREVIOUS, _DONE = range(5)


def work_for(longest: int, capacities: Array) -> tuple[Any, ...]:
    limited = capacities.shape[1]
    size = longest + WIDTH
    heaps = limited * (size + int(capacities.sum(axis=1).max()) + limited)
    return (
        *output(2, size, dtype=np.int32),
        output(size),
        output(heaps),
        output(heaps, dtype=np.int32),
        output(limited + 1, size, dtype=np.int32),
        np.empty((5, limited + 1), np.int64),
        np.empty(max(WIDTH, limited + 1)),
    )


@kernel
def fill_slots(
    offsets: Array, sources: Array, node_of: Array, limited: Array, capacities: Array,
    codes: Array, found: Array, tied: Array, prices: Array, work_fields: tuple[Any, ...],
) -> int:  # fmt: skip
    """Write each row's action and each group's worth of one more slot; NaN if it is infeasible.

    `tied` marks the rows that might have lost to an identical, later row.
    """
    work, free, faulty = Work(*work_fields), len(limited), 0
    for group in range(len(capacities)):
        start, size = offsets[group], offsets[group + 1] - offsets[group]
        faulty += _start_unlimited(sources, node_of, free, start, size, found, work)
        for node in range(free):
            prices[group, node] = 0.0
        if _raise_prices(sources, limited, capacities[group], start, size, prices[group], work):
            _rebalance(sources, limited, capacities[group], start, size, prices[group], work)
        _mark_ties(sources, limited, start, size, prices[group], work, tied)
        for row in range(size):
            node = work.nodes[row]
            codes[start + row] = limited[node] if node < free else work.fallbacks[row]
    return faulty


@compiled
def _start_unlimited(
    sources: Array, node_of: Array, free: int, start: int, size: int, found: Array, work: Work
) -> int:
    faulty = 0
    for row in range(0, size, WIDTH):
        count = min(WIDTH, size - row)
        best = floor = doubles(-math.inf)
        node = doubles(free)
        fallback = fault = doubles(0.0)
        for action in range(len(sources)):
            value = load(sources, action, start + row, count)
            fault = where(value < math.inf, fault, faults.NOT_A_NUMBER)
            ahead = exceeds(value, best)
            node, best = where(ahead, node_of[action], node), where(ahead, value, best)
            if node_of[action] == free:
                ahead = exceeds(value, floor)
                fallback, floor = where(ahead, action, fallback), where(ahead, value, floor)
        stash(work.nodes, row // WIDTH, node)
        stash(work.fallbacks, row // WIDTH, fallback)
        stash(work.floors, row // WIDTH, floor)
        fault = where((best > -math.inf) | (fault > 0.0), fault, faults.NOTHING_ALLOWED)
        if bits(fault > 0.0):
            faulty += record(fault, start + row, count, found, work.distances)
    for row in range(size):
        if found[start + row]:
            work.nodes[row] = free + 1
    return faulty


@compiled
def _raise_prices(
    sources: Array, limited: Array, capacities: Array, start: int, size: int, prices: Array,
    work: Work,
) -> bool:  # fmt: skip
    """Go round the full actions for as long as that is quick. Returns whether any is overfull."""
    free, counts = len(limited), work.tallies[_COUNT]
    for node in range(free):
        count = 0
        for row in range(size):
            count += work.nodes[row] == node
        counts[node] = count
    counts[free], before = 0, math.inf
    while True:
        excess = 0
        for node in range(free):
            excess += max(counts[node] - capacities[node], 0)
        if excess * 512 <= size or excess > 0.9 * before:
            return excess > 0
        before = excess
        for node in range(free):
            if counts[node] > capacities[node]:
                _evict(sources, limited, node, capacities[node], start, size, prices, work)
                if not prices[node] < math.inf:
                    prices[0] = math.nan
                    return False


@compiled
def _evict(
    sources: Array, limited: Array, node: int, capacity: int, start: int, size: int, prices: Array,
    work: Work,
) -> None:  # fmt: skip
    """Raise one price until its action has no more rows than slots. Later rows leave first."""
    free, counts, count = len(limited), work.tallies[_COUNT], 0
    rows, targets, losses, spare = work.rows, work.rows[size:], work.keys, work.keys[size:]
    for row in range(size):
        rows[count] = row
        count += work.nodes[row] == node
    for i in range(count):
        row = rows[i]
        target, action, best = free, work.fallbacks[row], work.floors[row]
        for other in range(free):
            value = number(sources, limited[other], start + row) - prices[other]
            ahead = (other != node) & (
                (value > best) | ((value == best) & (limited[other] < action))
            )
            target, action = other if ahead else target, limited[other] if ahead else action
            best = value if ahead else best
        targets[i] = target
        losses[i] = spare[i] = number(sources, limited[node], start + row) - best
    cut = select(spare[:count], spare[:0], float(count - capacity))
    prices[node], counts[node] = max(prices[node], cut), capacity
    for i in range(count):
        capacity -= losses[i] > cut
    for i in range(count):
        if losses[i] == cut and capacity > 0:
            capacity -= 1
        else:
            leaves = losses[i] <= cut
            work.nodes[rows[i]] = targets[i] if leaves else node
            counts[targets[i]] += leaves


@inlined
def _moves(work: Work, origin: int, target: int) -> Heap:
    """The rows at one node, by what they would lose by moving to another; later rows go first."""
    room = work.tallies[_ROOM, origin]
    start = work.tallies[_START, origin] + room * (target - (target > origin))
    return Heap(work.keys[start:], work.rows[start:], work.places[target], -1)


@inlined
def _loss(
    sources: Array, limited: Array, work: Work, start: int, row: int, a: int, b: int
) -> float:
    after = number(sources, limited[b], start + row) if b < len(limited) else work.floors[row]
    return float(number(sources, limited[a], start + row) - after)


@compiled
def _rebalance(
    sources: Array,
    limited: Array,
    capacities: Array,
    start: int,
    size: int,
    prices: Array,
    work: Work,
) -> None:
    free, counts, used = len(limited), work.tallies[_COUNT], 0
    for a in range(free):
        room = max(counts[a], capacities[a]) + 1
        work.tallies[_START, a], work.tallies[_ROOM, a], counts[a] = used, room, 0
        used += room * free
    for row in range(size):
        a = work.nodes[row]
        if a < free:
            for b in range(free + 1):
                if b != a:
                    put(
                        _moves(work, a, b),
                        counts[a],
                        _loss(sources, limited, work, start, row, a, b),
                        row,
                    )
            counts[a] += 1
    for a in range(free):
        for b in range(free + 1):
            if b != a:
                arrange(_moves(work, a, b), counts[a])
    for origin in range(free):
        while counts[origin] > capacities[origin]:
            b = _cheapest_chain(origin, capacities, prices, work)
            if b < 0:
                prices[0] = math.nan
                return
            while b != origin:
                a = work.tallies[_PREVIOUS, b]
                row = _moves(work, a, b).rows[0]
                for other in range(free + 1):
                    if other != a:
                        remove(_moves(work, a, other), counts[a], row)
                for other in range(free + 1 if b < free else 0):
                    if other != b:
                        loss = _loss(sources, limited, work, start, row, b, other)
                        replace(_moves(work, b, other), counts[b] + 1, counts[b], loss, row)
                counts[a], counts[b], work.nodes[row] = counts[a] - 1, counts[b] + 1, b
                b = a


@compiled
def _cheapest_chain(origin: int, capacities: Array, prices: Array, work: Work) -> int:
    """Dijkstra's search for a node with room, or -1. The prices rise to keep all costs positive."""
    free, counts, done = len(capacities), work.tallies[_COUNT], work.tallies[_DONE]
    distances = work.distances
    for node in range(free + 1):
        distances[node], done[node] = math.inf, 0
    a, distances[origin] = origin, 0.0
    while a < free and counts[a] >= capacities[a]:
        done[a], nearest = 1, free
        for b in range(free, -1, -1):
            if done[b]:
                continue
            if counts[a]:
                cost = _moves(work, a, b).keys[0] - prices[a] + (prices[b] if b < free else 0.0)
                if distances[a] + max(cost, 0.0) < distances[b]:
                    distances[b], work.tallies[_PREVIOUS, b] = distances[a] + max(cost, 0.0), a
            nearest = b if distances[b] < distances[nearest] else nearest
        if distances[nearest] == math.inf:
            return -1
        a = nearest
    for node in range(free):
        if done[node]:
            prices[node] += distances[a] - distances[node]
    return a


@compiled
def _mark_ties(
    sources: Array, limited: Array, start: int, size: int, prices: Array, work: Work, tied: Array
) -> None:
    """Identical rows can only have got different actions where those tie at the final prices."""
    for row in range(0, size, WIDTH):
        count = min(WIDTH, size - row)
        best, second, magnitude = fetch(work.floors, row // WIDTH), doubles(-math.inf), 0.0
        for node in range(len(limited)):
            value = load(sources, limited[node], start + row, count) - prices[node]
            best, second = larger(best, value), larger(second, smaller(best, value))
            magnitude = max(magnitude, prices[node])
        close = best - second <= 1e-9 * (abs(best) + magnitude)
        store_codes(tied, start + row, count, where(close, doubles(1.0), 0.0))
