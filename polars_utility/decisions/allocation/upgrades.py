"""Each row's cheapest action, and the steps up the upper hull of its (price, utility) points."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.batch import aligned, output
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.rows import (
    load,
    load_codes,
    number,
    or_else,
    record,
    store_codes,
)
from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    add_up,
    bits,
    doubles,
    fetch,
    smaller,
    stash,
    where,
)
from polars_utility.decisions.allocation.problem import Rows
from polars_utility.decisions.allocation.sums import add, add_lanes


class Upgrades(NamedTuple):
    """Steps from one action to a dearer one, in the order of their rows."""

    # The gain per unit of price, which never rises within a row.
    rates: Array
    prices: Array
    rows: Array
    before: Array
    after: Array
    # Scratch lanes for the rows at hand: each action's utility and price, then each step's rate,
    # price and action, and each row's number.
    offers: Array
    steps: Array
    lane_rows: Array


def room_for_upgrades(size: int, actions: int) -> Upgrades:
    numbers, indices = output(2, size + 1), output(3, size + 1, dtype=np.uint32)
    return Upgrades._make([*numbers, *indices, *scratch_for_upgrades(actions)])


def scratch_for_upgrades(actions: int) -> tuple[Array, Array, Array]:
    offers = aligned(2 * actions * WIDTH)[: 2 * actions * WIDTH]
    return offers, aligned(3 * (actions + 1) * WIDTH), np.zeros(WIDTH, np.int64)


def most_steps(rows: Rows) -> int:
    """The upgrades that one row can have."""
    return min(len(rows.problem.limited[0]), len(rows.utilities) - 1)


def list_all(rows: Rows, codes: Array) -> tuple[Upgrades, Array]:
    """`start_cheapest` for all rows, on every core. Its first four results come as an array."""
    actions, steps, parts = len(rows.utilities), most_steps(rows), {}

    def work(start: int, stop: int) -> int:
        own = room_for_upgrades((stop - start) * steps, actions)
        sources = rows.utilities, rows.usage[0]
        size, *spending, faulty = _list(start, stop, *sources, codes, rows.batch.faults, tuple(own))
        parts[start] = [line[:size] for line in own[:5]], spending
        return int(faulty)

    rows.batch.run(work, 4 * actions)
    room, size = room_for_upgrades(rows.batch.height * steps, actions), 0
    spent = lost = refunds = 0.0
    for lines, (own_spent, own_lost, own_refunds) in (parts[start] for start in sorted(parts)):
        for whole, line in zip(room, lines, strict=False):
            whole[size : size + len(line)] = line
        spent, lost = add(spent, lost + own_lost, own_spent)
        size, refunds = size + len(lines[0]), refunds + own_refunds
    return room, np.array([size, spent, lost, refunds])


@kernel
def _list(
    start: int, stop: int, utilities: Array, prices: Array, codes: Array, found: Array,
    fields: tuple[Any, ...],
) -> tuple[int, float, float, float, int]:  # fmt: skip
    return start_cheapest(utilities, prices, start, stop, codes, found, Upgrades(*fields))


@compiled
def start_cheapest(
    utilities: Array, prices: Array, start: int, stop: int, codes: Array, found: Array,
    upgrades: Upgrades,
) -> tuple[int, float, float, float, int]:  # fmt: skip
    """Gives the number of upgrades, the spending as a sum of two, its negative part, and faults."""
    size = faulty = 0
    spent = lost = refunds = doubles(0.0)
    for lane in range(WIDTH):
        upgrades.steps[lane] = lane
    places = fetch(upgrades.steps, 0)
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        pick = fault = doubles(0.0)
        lowest, best = doubles(math.inf), doubles(-math.inf)
        for action in range(len(utilities)):
            value, price = load(utilities, action, row, count), load(prices, action, row, count)
            stash(upgrades.offers, 2 * action, value)
            stash(upgrades.offers, 2 * action + 1, price)
            fault = where(abs(price) < math.inf, fault, faults.BAD_PARAMETER)
            fault = where(value < math.inf, fault, faults.NOT_A_NUMBER)
            price = where(value > -math.inf, price, math.inf)
            if bits(price == lowest):
                better = (price == lowest) & exceeds(value, best)
                pick, best = where(better, action, pick), where(better, value, best)
            pick, best = where(price < lowest, action, pick), where(price < lowest, value, best)
            lowest = smaller(price, lowest)
        fault = or_else(fault, lowest < math.inf, faults.NOTHING_ALLOWED)
        faulty += record(fault, row, count, found, upgrades.steps)
        store_codes(codes, row, count, pick)
        for lane in range(WIDTH):
            upgrades.lane_rows[lane] = row + lane
        usable = (load_codes(found, row, count) == 0.0) & (places < count)
        if bits(abs(lowest) > 0.0):
            spent, lost = add(spent, lost, where(usable, lowest, 0.0))
            refunds -= where(usable, smaller(lowest, 0.0), 0.0)
        size = _climb(upgrades, size, bits(usable), pick, best, lowest, math.inf)
    total, its_lost = add_lanes(spent, lost, upgrades.steps)
    return size, total, its_lost, add_up(refunds), faulty


@compiled
def further_upgrades(
    utilities: Array, prices: Array, rows: Array, codes: Array, reach: float, upgrades: Upgrades
) -> int:
    """List the upgrades of some rows to actions that cost at most `reach` more than theirs."""
    size, offers, steps = 0, upgrades.offers, upgrades.steps
    for first in range(0, len(rows), WIDTH):
        count = min(WIDTH, len(rows) - first)
        for lane in range(count):
            row = upgrades.lane_rows[lane] = rows[first + lane]
            for action in range(len(utilities)):
                offers[2 * action * WIDTH + lane] = number(utilities, action, row)
                offers[(2 * action + 1) * WIDTH + lane] = number(prices, action, row)
            steps[lane] = codes[row]
            steps[WIDTH + lane] = number(utilities, codes[row], row)
            steps[2 * WIDTH + lane] = number(prices, codes[row], row)
        current, value, price = fetch(steps, 0), fetch(steps, 1), fetch(steps, 2)
        size = _climb(upgrades, size, 2**count - 1, current, value, price, reach)
    return size


@inlined
def _climb(
    upgrades: Upgrades, size: int, lanes: int, current: Lanes, value: Lanes, price: Lanes,
    reach: float,
) -> int:  # fmt: skip
    """Append the upgrades of the rows whose bits are set in `lanes`, and give the new size."""
    offers, steps = upgrades.offers, upgrades.steps
    actions, base, ceiling, depth = len(offers) // (2 * WIDTH), price, doubles(math.inf), 0
    stash(steps, 2, current)
    while depth < actions - 1:
        pick, best, its_value, its_price = current, doubles(-1.0), value, price
        for other in range(actions):
            offer, dearer = fetch(offers, 2 * other), fetch(offers, 2 * other + 1)
            if not bits(dearer > price):
                continue
            # A tie goes to the action declared first, if money is left for it.
            tie = doubles(-1.0)
            if bits(current > other):
                tie = where((current > other) & ~exceeds(value, offer), doubles(0.0), -1.0)
            rate = where(exceeds(offer, value), (offer - value) / (dearer - price), tie)
            ahead = (rate > best) | ((rate == best) & (dearer < its_price))
            ahead &= (dearer > price) & (dearer - base <= reach)
            if bits(dearer == its_price):
                ahead &= ~(dearer == its_price) | exceeds(offer, its_value)
            pick, best = where(ahead, other, pick), where(ahead, rate, best)
            its_value, its_price = where(ahead, offer, its_value), where(ahead, dearer, its_price)
        climbing = bits(best >= 0.0) & lanes
        if not climbing:
            break
        lanes = lanes if depth else climbing
        ceiling, depth = smaller(best, ceiling), depth + 1
        stash(steps, 3 * depth, ceiling)
        stash(steps, 3 * depth + 1, its_price - price)
        stash(steps, 3 * depth + 2, pick)
        current, value, price = pick, its_value, its_price
    count, end = 0, np.uint64(size)
    for lane in range(WIDTH if depth else 0):
        steps[count] = lane
        count += lanes >> lane & 1
    # Every step is written, and those that are no upgrade are then written over.
    for i in range(count):
        lane = int(steps[i])
        for at in range(3 * WIDTH + lane, 3 * WIDTH * (depth + 1), 3 * WIDTH):
            step = steps[at - WIDTH :]
            upgrades.rates[end], upgrades.prices[end] = step[WIDTH], step[2 * WIDTH]
            upgrades.before[end], upgrades.after[end] = step[0], step[3 * WIDTH]
            upgrades.rows[end] = upgrades.lane_rows[lane]
            end += np.uint64(step[WIDTH] >= 0)
    return int(np.int64(end))
