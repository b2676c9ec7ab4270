"""The rule for the best action, one row at a time: Float64, ties, abstention and validity."""

import math

from polars_utility._engine import faults
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.payoffs import CellIndex, Fields, Payoffs
from polars_utility._engine.kernels.rows import load_distributions, number, put_codes
from polars_utility._engine.kernels.ties import EPSILON, weigh
from polars_utility._engine.lanes import WIDTH, Array, doubles, stash


def rule_scratch_sizes(payoffs: Payoffs) -> tuple[int, int]:
    """The sizes of `scratch`, which holds floats, and of `places`, which holds integers."""
    return WIDTH * (payoffs.outcomes + 1) + payoffs.outcomes, 2 * payoffs.outcomes


@kernel
def apply_rule(
    stop: int,
    queue: Array,
    sources: Array,
    payoff_fields: Fields,
    index_fields: Fields,
    abstain: Array,
    targets: Array,
    found: Array,
    scratch: Array,
    places: Array,
) -> int:
    """Decide the rows in `queue`; returns how many are invalid. Arguments are as in the screen.

    An entry is a row, a number of candidates and those actions. No candidates means all actions,
    and `~action` is one that can only be the runner-up.
    """
    payoffs, index = Payoffs(*payoff_fields), CellIndex(*index_fields)
    width, actions = payoffs.outcomes, payoffs.actions
    p = scratch[(width + 1) * WIDTH :][:width]
    faulty = at = first = count = 0
    while at < len(queue):
        row, candidates = queue[at], queue[at + 2 : at + 2 + queue[at + 1]]
        at += 2 + len(candidates)
        if row >= first + count:
            first, count = row, min(WIDTH, stop - row)
            loaded = load_distributions(sources, width, payoffs.distributions, row, count, scratch)
            stash(scratch, width, loaded)
        fault = int(scratch[width * WIDTH + row - first])
        for j in range(len(payoffs.cells)):
            utility = payoffs.sign * number(sources, width + payoffs.cells[j, 2], row)
            if not fault and not utility < math.inf:
                fault = faults.BAD_PARAMETER
        possible = take_row(scratch, row - first, p, places)
        taken = actions
        for rank in range(len(targets)):
            champion = -1
            for i in range(0 if fault else len(candidates) if len(candidates) else actions):
                action = candidates[i] if len(candidates) else i
                action = ~action if action < 0 and rank else action
                if action >= 0 and action != taken:
                    pair = action, champion
                    if outranks(pair, sources, payoffs, index, row, p, possible, places):
                        champion = action
            if rank == 0 and champion < 0:
                fault = fault if fault else faults.NOTHING_ALLOWED
            elif champion < 0 or (rank == 0 and _abstains(sources, abstain, row, p)):
                champion = actions
            taken = champion
            put_codes(targets, rank, row, 1, doubles(0 if fault else champion))
        if fault and not found[row]:
            found[row] = fault
            faulty += 1
    return faulty


@inlined
def take_row(loaded: Array, lane: int, p: Array, places: Array) -> int:
    """Copy one lane's probabilities into `p`. Lists and counts the outcomes that are possible."""
    possible = 0
    for k in range(len(p)):
        p[k] = loaded[k * WIDTH + lane]
        places[possible] = k
        possible += p[k] > 0
    return possible


@inlined
def outranks(
    pair: tuple[int, int],
    sources: Array,
    payoffs: Payoffs,
    index: CellIndex,
    row: int,
    p: Array,
    possible: int,
    places: Array,
) -> bool:
    """Whether the first action is allowed, and beats the second, which is allowed or else -1."""
    challenger, champion = pair
    rival = challenger if champion < 0 else champion
    first, last = 0, possible
    # Either list holds all the outcomes that matter, so a sparse row or table costs little.
    if len(index.starts):
        a, b = index.starts[challenger : challenger + 2], index.starts[rival : rival + 2]
        if a[1] - a[0] + b[1] - b[0] < possible:
            unusual = index.outcomes[a[0] : a[1]], index.outcomes[b[0] : b[1]]
            first, last = len(p), len(p) + _merge(unusual[0], unusual[1], places[len(p) :])
    lead = doubt = 0.0
    for i in range(first, last):
        k = places[i]
        if p[k] > 0:
            utility = _utility(sources, payoffs, index, row, challenger, k)
            if utility == -math.inf:
                return False
            share = weigh(p[k], utility, _utility(sources, payoffs, index, row, rival, k), len(p))
            lead, doubt = lead + share[0], doubt + share[1]
    return champion < 0 or lead > doubt


@compiled
def _merge(a: Array, b: Array, into: Array) -> int:
    """The union of two ascending lists; returns its length."""
    i = j = size = 0
    while i < len(a) or j < len(b):
        least = a[i] if j == len(b) or (i < len(a) and a[i] < b[j]) else b[j]
        i += i < len(a) and a[i] == least
        j += j < len(b) and b[j] == least
        into[size] = least
        size += 1
    return size


@inlined
def _utility(
    sources: Array, payoffs: Payoffs, index: CellIndex, row: int, action: int, outcome: int
) -> float:
    if not len(payoffs.by_action):
        return 1.0 if action == outcome else 0.0
    if len(index.columns) and index.columns[action, outcome] >= 0:
        column = payoffs.outcomes + index.columns[action, outcome]
        return payoffs.sign * number(sources, column, row)
    utility: float = payoffs.by_action[action, outcome]
    return utility


@inlined
def _abstains(sources: Array, abstain: Array, row: int, p: Array) -> bool:
    if not len(abstain):
        return False
    top = 0.0
    for k in range(len(p)):
        top = max(top, p[k])
    if top >= abstain[0] * (1 - (len(p) + 2) * EPSILON):
        return False
    for k in range(len(p)):
        if p[k] == top and number(sources, k, row) == abstain[1 + k]:
            return False
    return True
