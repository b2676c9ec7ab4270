"""Finds the best action for nearly every row, quickly.

The rule in `rule.py` is slow, so every row is first screened in Float32, with a bound on the error.
Only rows whose leaders are within that bound of each other, or whose values look doubtful, go on
to the rule. The screen never changes an answer.
"""

import math

from polars_utility._engine.batch import ADDRESS, AHEAD, FLIP, KIND, STRIDE
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.payoffs import (
    BLOCK,
    FORBIDDEN,
    SMALLEST,
    Fields,
    Payoffs,
    Screen,
)
from polars_utility._engine.kernels.rows import SUM_TOLERANCE, load, put_codes, require_rows
from polars_utility._engine.lanes import (
    FLOAT64,
    WIDTH,
    Array,
    Lanes,
    bits,
    fetch,
    larger,
    multiply_add,
    prefetch,
    read_lanes,
    singles,
    smaller,
    stash,
    where,
)

Leaders = tuple[Lanes, Lanes, Lanes]

# A regret this large may stand for a forbidden action.
_SUSPECT = FORBIDDEN * SMALLEST / 16
_ALL_LANES = 2**WIDTH - 1


def screen_scratch_sizes(payoffs: Payoffs, screen: Screen) -> tuple[int, int]:
    """The sizes of `terms` and of the queue, which must have room for a whole tile."""
    terms = WIDTH * (screen.groups * (screen.terms + 2) + payoffs.actions + 2)
    return terms, 8192 + screen.groups * WIDTH * (2 + payoffs.actions)


@kernel
def screen_rows(
    start: int,
    stop: int,
    sources: Array,
    payoff_fields: Fields,
    screen_fields: Fields,
    abstain: Array,
    targets: Array,
    terms: Array,
    queue: Array,
) -> tuple[int, int]:
    """Write each row's best action and, given a second target, its runner-up.

    Open rows are queued for the rule. Returns the row reached and the length of the queue.

    `abstain` is empty, or the level followed by the level as each column would store it.
    Abstention and "no runner-up" have the code after the last action.

    Rows go by in tiles of a few groups of `WIDTH`. A group's slots in `terms` are its
    probabilities, their sum, each per-row cell's share of the regret, the largest probability and
    the size of the shares that may cancel.
    """
    payoffs, screen = Payoffs(*payoff_fields), Screen(*screen_fields)
    width, actions, slots = payoffs.outcomes, payoffs.actions, screen.terms + 2
    regrets = terms[screen.groups * slots * WIDTH :]
    level = storage_blur = 0.0
    for stored in abstain:
        level, storage_blur = abstain[0], max(storage_blur, abs(stored - abstain[0]))
    sum_tolerance = SUM_TOLERANCE - 2e-7 * (width + 8)
    queued = 0
    for tile in range(start, stop, screen.groups * WIDTH):
        if queued + screen.groups * WIDTH * (2 + actions) > len(queue):
            return tile, queued
        rows = min(screen.groups * WIDTH, stop - tile)
        _load_tile(sources, width, tile, rows, screen.groups, slots, screen.keeps_zeros, terms)
        if len(payoffs.cells):
            _load_cells(sources, payoffs, screen, tile, rows, terms)
        base = 0
        for row in range(tile, tile + rows, WIDTH):
            count = min(WIDTH, stop - row)
            best, second, choice = _rank(screen, actions, terms, base, regrets)
            total = fetch(terms, base + width)
            cancelling = fetch(terms, base + slots - 1)
            limit = _limit(screen, best, cancelling)
            sure, runner_up, first_limit = second > limit, choice, limit
            if len(targets) > 1:
                best, second, runner_up = _rank_others(regrets, actions, choice)
                limit = _limit(screen, best, cancelling)
                sure &= second > limit
            sound = (abs(total - payoffs.distributions) < sum_tolerance) & (abs(best) < _SUSPECT)
            if len(abstain):
                top = fetch(terms, base + slots - 2)
                abstains = top < level * total
                choice, runner_up = (
                    where(abstains, actions, choice),
                    where(abstains, choice, runner_up),
                )
                sure &= abs(top - level * total) > screen.level_blur
                sure &= abs(top - level) > screen.level_blur + storage_blur
            closed = bits(sure & sound)
            if closed != _ALL_LANES:
                # Where the screen cannot be trusted, every action stays in the running.
                stash(regrets, actions, where(sound, limit, math.nan))
                stash(regrets, actions + 1, first_limit)
                queued = _enqueue(row, count, closed, actions, regrets, queue, queued)
            put_codes(targets, 0, row, count, choice)
            if len(targets) > 1:
                put_codes(targets, 1, row, count, runner_up)
            base += slots
    return stop, queued


@kernel
def mark_queued(queue: Array, marks: Array) -> None:
    at = 0
    while at < len(queue):
        marks[queue[at]] = 1
        at += 2 + queue[at + 1]


@compiled
def _enqueue(
    row: int, count: int, closed: int, actions: int, regrets: Array, queue: Array, queued: int
) -> int:
    """Queue a group's open rows, each with the actions whose regret is within the limit.

    After the regrets come the limits for any place, and for the first.
    """
    for lane in range(count):
        if not closed >> lane & 1:
            limit, within = regrets[actions * WIDTH + lane], 0
            for action in range(actions):
                regret = regrets[action * WIDTH + lane]
                if regret <= limit:
                    may_win = regret <= regrets[(actions + 1) * WIDTH + lane]
                    queue[queued + 2 + within] = action if may_win else ~action
                    within += 1
            queue[queued], queue[queued + 1] = row + lane, within
            queued += 2 + within
    return queued


@compiled
def _load_tile(
    sources: Array,
    width: int,
    tile: int,
    rows: int,
    groups: int,
    slots: int,
    keeps_zeros: bool,
    terms: Array,
) -> None:
    """Load the probabilities a column at a time. The sum is NaN where one is out of range."""
    for group in range(groups):
        stash(terms, group * slots + width, singles(0.0))
        stash(terms, group * slots + slots - 2, singles(0.0))
        stash(terms, group * slots + slots - 1, singles(0.0))
    for k in range(width):
        require_rows(sources, k, tile, rows)
        stride, kind, flip = sources[k, STRIDE], sources[k, KIND], sources[k, FLIP]
        address = sources[k, ADDRESS] + tile * stride
        ahead = sources[k, AHEAD] - sources[k, ADDRESS] + groups * WIDTH * stride
        plain = kind == FLOAT64 and stride == 8 and not flip
        base = 0
        for count in range(rows, 0, -WIDTH):
            prefetch(address + ahead)
            prefetch(address + ahead + 64)
            if plain and count >= WIDTH:
                value = read_lanes(address, 8, FLOAT64, WIDTH)
            else:
                value = read_lanes(address, stride, kind, min(count, WIDTH))
                value = 1.0 - value if flip else value
            single = singles(value)
            lifted = larger(single, SMALLEST)
            stash(terms, base + k, where(value > 0.0, lifted, 0.0) if keeps_zeros else lifted)
            single = where(abs(single - 0.5) <= 0.5, single, math.nan)
            stash(terms, base + width, fetch(terms, base + width) + single)
            stash(terms, base + slots - 2, larger(lifted, fetch(terms, base + slots - 2)))
            address += WIDTH * stride
            base += slots


@compiled
def _load_cells(
    sources: Array, payoffs: Payoffs, screen: Screen, tile: int, rows: int, terms: Array
) -> None:
    width, slots = payoffs.outcomes, screen.terms + 2
    factor, per_tolerance = payoffs.sign * screen.scale, 1 / screen.tolerance
    for j in range(len(payoffs.cells)):
        outcome, source = payoffs.cells[j, 0], width + payoffs.cells[j, 2]
        base = 0
        for row in range(tile, tile + rows, WIDTH):
            utility = singles(load(sources, source, row, min(WIDTH, tile + rows - row)) * factor)
            probability = fetch(terms, base + outcome)
            share = probability * smaller(larger(utility, -FORBIDDEN), FORBIDDEN)
            stash(terms, base + width + 1 + j, share)
            stash(terms, base + width, where(utility < 1e30, fetch(terms, base + width), math.nan))
            # All of a share is in doubt if its probability was raised to `SMALLEST`.
            doubt = where(probability == SMALLEST, abs(share) * per_tolerance, larger(share, 0.0))
            stash(terms, base + slots - 1, fetch(terms, base + slots - 1) + doubt)
            base += slots


@inlined
def _rank(screen: Screen, actions: int, terms: Array, base: int, regrets: Array) -> Leaders:
    """Every action's regret, a block at a time; returns the two lowest and the lowest's code."""
    leaders = singles(math.inf), singles(math.inf), singles(0.0)
    weights = screen.weights
    for block in range(len(screen.starts) - 1):
        a = b = c = d = singles(0.0)
        for entry in range(screen.starts[block], screen.starts[block + 1]):
            term = fetch(terms, base + screen.entries[entry])
            a = multiply_add(term, weights[entry, 0], a)
            b = multiply_add(term, weights[entry, 1], b)
            c = multiply_add(term, weights[entry, 2], c)
            d = multiply_add(term, weights[entry, 3], d)
        first = block * BLOCK
        leaders = _enter(leaders, a, first, regrets)
        if first + 1 < actions:
            leaders = _enter(leaders, b, first + 1, regrets)
        if first + 2 < actions:
            leaders = _enter(leaders, c, first + 2, regrets)
        if first + 3 < actions:
            leaders = _enter(leaders, d, first + 3, regrets)
    return leaders


@inlined
def _enter(leaders: Leaders, regret: Lanes, action: int, regrets: Array) -> Leaders:
    best, second, choice = leaders
    stash(regrets, action, regret)
    return (
        smaller(regret, best),
        smaller(larger(regret, best), second),
        where(regret < best, action, choice),
    )


@inlined
def _rank_others(regrets: Array, actions: int, choice: Lanes) -> Leaders:
    leaders = singles(math.inf), singles(math.inf), singles(0.0)
    for action in range(actions):
        regret = fetch(regrets, action)
        leaders = _enter(leaders, where(choice == action, math.inf, regret), action, regrets)
        stash(regrets, action, regret)
    return leaders


@inlined
def _limit(screen: Screen, best: Lanes, cancelling: Lanes) -> Lanes:
    """The regret up to which an action could still be the best, or tie with it."""
    return best + (abs(best) + cancelling + cancelling) * screen.tolerance + screen.floor
