"""Expected utilities, in Float64."""

import math
from typing import NamedTuple

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.payoffs import CellIndex, Fields, Payoffs
from polars_utility._engine.kernels.rows import (
    get_codes,
    load,
    load_distributions,
    or_else,
    put,
    record,
)
from polars_utility._engine.kernels.rule import outranks, take_row
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    bits,
    doubles,
    fetch,
    gather,
    larger,
    multiply_add,
    smaller,
    stash,
    where,
)

# With more actions than this, only ties with the best are looked for.
_MOST_PAIRED = 6


@inlined
def _weighted(probability: Lanes, utility: Lanes) -> Lanes:
    """The product, where zero times infinity is zero."""
    return where(probability > 0.0, probability * utility, 0.0)


@inlined
def _cell(sources: Array, payoffs: Payoffs, cell: int, row: int, count: int) -> Lanes:
    return load(sources, payoffs.outcomes + payoffs.cells[cell, 2], row, count) * payoffs.sign


class Products(NamedTuple):
    """A table arranged for multiplying two actions at a time."""

    # The finite utilities, as pairs of actions x outcomes x 2.
    finite: Array
    # For each pair, the range of outcomes outside which it has only zeros.
    ranges: Array
    # The action and outcome of each cell that forbids.
    forbidden: Array
    largest: float


def products_of(payoffs: Payoffs) -> Products:
    forbids = np.isinf(payoffs.by_action)
    finite = np.pad(np.where(forbids, 0, payoffs.by_action), [(0, -payoffs.actions % 2), (0, 0)])
    pairs = finite.reshape(-1, 2, payoffs.outcomes).transpose(0, 2, 1).copy()
    used = np.asarray(pairs.any(axis=2))
    ranges = np.column_stack([used.argmax(1), payoffs.outcomes - used[:, ::-1].argmax(1)])
    largest = float(np.abs(finite).max())
    return Products(pairs, ranges.astype(np.uint64), np.argwhere(forbids).copy(), largest)


def ceilings_of(payoffs: Payoffs) -> Array:
    """The best utility under each outcome, among the cells that are numbers."""
    if not len(payoffs.by_action):
        return np.ones(payoffs.outcomes)
    constant = np.ones(payoffs.by_action.shape, bool)
    constant[payoffs.cells[:, 1], payoffs.cells[:, 0]] = False
    return np.asarray(payoffs.by_action.max(axis=0, where=constant, initial=-np.inf))


@inlined
def _multiply(products: Products, probabilities: Array, totals: Array) -> None:
    """With two sums at once, no addition waits for the last. Three overflow AVX2's registers."""
    finite = products.finite
    for block in range(len(finite)):
        a = b = doubles(0.0)
        for k in range(products.ranges[block, 0], products.ranges[block, 1]):
            probability = fetch(probabilities, k)
            a = multiply_add(probability, finite[block, k, 0], a)
            b = multiply_add(probability, finite[block, k, 1], b)
        stash(totals, 2 * block, a)
        stash(totals, 2 * block + 1, b)


@kernel
def expect(
    start: int,
    stop: int,
    sources: Array,
    payoff_fields: Fields,
    index_fields: Fields,
    product_fields: Fields,
    targets: Array,
    found: Array,
    scratch: Array,
    places: Array,
) -> int:
    """Write every action's expected utility. Actions that the rule finds tied get equal values.

    The scratch space is the rule's, and lanes for each action and three more.
    """
    payoffs, index = Payoffs(*payoff_fields), CellIndex(*index_fields)
    products = Products(*product_fields)
    width, actions, faulty = payoffs.outcomes, payoffs.actions, 0
    totals, p = scratch[width * WIDTH :], scratch[(width + actions + 3) * WIDTH :][:width]
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        fault = load_distributions(sources, width, payoffs.distributions, row, count, scratch)
        _multiply(products, scratch, totals)
        for j in range(len(products.forbidden)):
            action, outcome = products.forbidden[j, 0], products.forbidden[j, 1]
            possible = fetch(scratch, outcome) > 0.0
            stash(totals, action, where(possible, -math.inf, fetch(totals, action)))
        size = doubles(products.largest)
        for j in range(len(payoffs.cells)):
            utility, action = _cell(sources, payoffs, j, row, count), payoffs.cells[j, 1]
            fault = or_else(fault, utility < math.inf, faults.BAD_PARAMETER)
            size = larger(where(utility > -math.inf, abs(utility), 0.0), size)
            share = _weighted(fetch(scratch, payoffs.cells[j, 0]), utility)
            stash(totals, action, fetch(totals, action) + share)
        best = doubles(-math.inf)
        for action in range(actions):
            best = larger(fetch(totals, action), best)
        # No two actions that the rule finds tied have sums further apart than this.
        blur, nearest = size * (8 * (width + 4) * EPSILON), doubles(math.inf)
        for action in range(actions):
            total = fetch(totals, action)
            for other in range(action if actions <= _MOST_PAIRED else 1):
                gap = abs(total - (fetch(totals, other) if actions <= _MOST_PAIRED else best))
                nearest = smaller(where(gap > 0.0, gap, math.inf), nearest)
        if bits(nearest <= blur):
            stash(totals, actions, where(nearest <= blur, blur, 0.0))
            _level_ties(sources, payoffs, index, row, count, scratch, totals, p, places)
        for action in range(actions):
            put(targets, action, row, count, fetch(totals, action))
        fault = or_else(fault, best > -math.inf, faults.NOTHING_ALLOWED)
        faulty += record(fault, row, count, found, scratch)
    return faulty


@compiled
def _level_ties(
    sources: Array,
    payoffs: Payoffs,
    index: CellIndex,
    row: int,
    count: int,
    loaded: Array,
    totals: Array,
    p: Array,
    places: Array,
) -> None:
    """Give each action the total of the first that ties with it, in the lanes that have a blur.

    Sums that cancel hide how much rounding they hold, so whoever compares them later could not
    tell a tie from a lead.
    """
    actions = payoffs.actions
    for lane in range(count):
        values = totals[lane::WIDTH]
        blur = values[actions]
        if not blur > 0:
            continue
        possible, best, leader = take_row(loaded, lane, p, places), -math.inf, 0
        for action in range(actions):
            best = max(best, values[action])
        while leader < actions - 1 and not best - values[leader] <= blur:
            leader += 1
        for action in range(actions):
            paired = actions <= _MOST_PAIRED
            for other in range(
                0 if paired else leader, action if paired else min(action, leader + 1)
            ):
                tied = 0 < abs(values[action] - values[other]) <= blur
                for pair in ((action, other), (other, action)):
                    tied = tied and not outranks(
                        pair, sources, payoffs, index, row + lane, p, possible, places
                    )
                if tied:
                    values[action] = values[other]
                    break


@kernel
def assess(
    start: int,
    stop: int,
    sources: Array,
    payoff_fields: Fields,
    ceilings: Array,
    codes: Array,
    results: Array,
    scratch: Array,
) -> None:
    """Write the expected utility, margin and information value of the chosen actions.

    `codes` are the targets that `screen_rows` filled, and `ceilings` the best constant utility
    under each outcome. An abstention has NaN in the first two results; with no runner-up, the
    margin is infinite.
    """
    payoffs = Payoffs(*payoff_fields)
    width, last = payoffs.outcomes, payoffs.actions - 1.0
    table = payoffs.by_action
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        load_distributions(sources, width, payoffs.distributions, row, count, scratch)
        decision = get_codes(codes, 0, row, count)
        runner_up = get_codes(codes, 1, row, count)
        # Behind an abstention, the runner-up is the action that would have been taken.
        first = smaller(where(decision > last, runner_up, decision), last)
        second = smaller(runner_up, last)
        value = margin = information = doubles(0.0)
        cell = 0
        for k in range(width):
            if len(table):
                chosen, other = gather(table, first * width + k), gather(table, second * width + k)
            else:
                chosen = where(first == k, doubles(1.0), 0.0)
                other = where(second == k, doubles(1.0), 0.0)
            ceiling = doubles(ceilings[k])
            while cell < len(payoffs.cells) and payoffs.cells[cell, 0] == k:
                utility = _cell(sources, payoffs, cell, row, count)
                chosen = where(first == payoffs.cells[cell, 1], utility, chosen)
                other = where(second == payoffs.cells[cell, 1], utility, other)
                ceiling = larger(utility, ceiling)
                cell += 1
            probability = fetch(scratch, k)
            value += _weighted(probability, chosen)
            margin += _weighted(probability, chosen - other)
            information += _weighted(probability, ceiling - chosen)
        margin = where(runner_up > last, math.inf, larger(margin, 0.0))
        put(results, 0, row, count, where(decision > last, math.nan, value))
        put(results, 1, row, count, where(decision > last, math.nan, margin))
        put(results, 2, row, count, information)
