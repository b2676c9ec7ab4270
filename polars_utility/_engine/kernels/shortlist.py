"""Decides most rows of a wide Array in time that does not grow with the number of actions.

In a wide table each outcome usually has an action of its own, which is best under it, and there
are a few hedges, such as abstaining. Under outcome k, every other outcome's action has a regret of
at least `least[k]`. So with the terms `p[k] * least[k]`, the action of outcome j has an expected
regret of at least their sum less term j. The shortlist is the action with the largest term, and the
hedges. Its best is taken if it beats the rest of the list, and that bound for all others, by more
than rounding. Under a 0-1 table the bound is exact. Other rows are left to the screen.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_utility._engine.batch import ADDRESS, KIND, STRIDE
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.payoffs import Fields, Payoffs
from polars_utility._engine.kernels.rows import SUM_TOLERANCE, require_rows
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import (
    FLOAT32,
    FLOAT64,
    WIDTH,
    Array,
    add_up,
    bits,
    fetch,
    larger,
    largest_lane,
    multiply_add,
    prefetch,
    read_lanes,
    singles,
    smaller,
    stash,
    where,
)

_LEAST_OUTCOMES = 64
_MOST_HEDGES = 8


class Shortlist(NamedTuple):
    """Regrets are in Float32, scaled to at most 1, and laid out as a row is read.

    The last lanes of a row end with it, and so overlap those before. `outcomes` says what each lane
    holds, with -1 for a repeat.
    """

    outcomes: Array
    regrets: Array
    least: Array
    own_action: Array
    hedges: Array
    tolerance: float
    floor: float


def shortlist_for(payoffs: Payoffs) -> Shortlist | None:
    table, width = payoffs.by_action / 4, payoffs.outcomes
    plain = len(table) and not len(payoffs.cells) and payoffs.distributions == 1
    if not (plain and _LEAST_OUTCOMES <= width <= len(table) <= width + _MOST_HEDGES):
        return None
    own = table.argmax(axis=0)
    if len(np.unique(own)) < width or not np.isfinite(table).all():
        return None
    gaps = table.max(axis=0) - table
    regrets = (gaps / gaps.max()).astype(np.float32)
    rivals = regrets[own]
    np.fill_diagonal(rivals, 1)
    hedges = np.setdiff1d(np.arange(len(table)), own)
    # Each lane adds up width / WIDTH terms in Float32. The floor is the rule's own doubt.
    tolerance = (width / WIDTH + 16) * 2.0**-22
    floor = 16 * EPSILON * float(np.abs(table).max()) / float(gaps.max()) + 2.0**-100
    outcomes = np.insert(np.arange(width), width - width % WIDTH, [-1] * (-width % WIDTH))
    in_order = np.ascontiguousarray(regrets[:, outcomes]), rivals.min(axis=0)[outcomes]
    return Shortlist(outcomes.astype(np.float32), *in_order, own, hedges, tolerance, floor)


@kernel
def screen_shortlists(
    start: int,
    stop: int,
    sources: Array,
    fields: Fields,
    level: float,
    choices: Array,
    scratch: Array,
    left: Array,
) -> int:
    """Write the best actions, list the rows left open in `left`, and return their number.

    The sources are adjacent slots. `level` is the abstention level, or 0. The scratch space holds a
    padded row in Float32.
    """
    shortlist = Shortlist(*fields)
    width, kind, tolerance = len(sources), sources[0, KIND], shortlist.tolerance
    size, groups, open_rows = 4 if kind == FLOAT32 else 8, len(shortlist.least) // WIDTH, 0
    for row in range(start, stop):
        require_rows(sources, 0, row, 1)
        address = sources[0, ADDRESS] + row * sources[0, STRIDE]
        total = terms = first = second = leaders = top = low = singles(0.0)
        for group in range(groups):
            offset = min(group * WIDTH, width - WIDTH)
            prefetch(address + offset * size + 4096)
            prefetch(address + offset * size + 4096 + 64)
            if kind == FLOAT32:
                p = singles(read_lanes(address + offset * 4, 4, FLOAT32, WIDTH))
            else:
                p = singles(read_lanes(address + offset * 8, 8, FLOAT64, WIDTH))
            outcomes = fetch(shortlist.outcomes, group)
            p = where(outcomes >= 0.0, p, 0.0)
            stash(scratch, group, p)
            term = p * fetch(shortlist.least, group)
            total, terms = total + p, terms + term
            leaders = where(term > first, outcomes, leaders)
            first, second = larger(term, first), larger(smaller(term, first), second)
            top, low = larger(p, top), smaller(p, low)
        leader = largest_lane(where(first == largest_lane(first), leaders, 0.0))
        all_terms, mass = add_up(terms), add_up(total)
        next_term = largest_lane(where((leaders == leader) & (first > 0.0), second, first))
        others, best, choice = all_terms * (1 - tolerance) - next_term, math.inf, 0
        for i in range(-1, len(shortlist.hedges)):
            action = shortlist.hedges[i] if i >= 0 else shortlist.own_action[int(leader)]
            regret = _expected_regret(scratch, shortlist.regrets[action], groups)
            others = min(others, max(regret, best))
            best, choice = min(regret, best), action if regret < best else choice
        sure = best * (1 + tolerance) + shortlist.floor < others * (1 - tolerance)
        sure &= (abs(mass - 1) < SUM_TOLERANCE - tolerance) & (not bits((low < 0.0) | (top > 1.0)))
        if level:
            likeliest = largest_lane(top)
            lead = likeliest - level * mass
            # A probability that equals the level but for its storage, even as Float16, stays open.
            sure &= (abs(lead) > tolerance) & (abs(likeliest - level) > 2.0**-11)
            choice = len(shortlist.regrets) if lead < 0 else choice
        choices[row - start] = choice
        left[open_rows] = row
        open_rows += not sure
    return open_rows


@inlined
def _expected_regret(p: Array, regrets: Array, groups: int) -> float:
    even = odd = singles(0.0)
    for group in range(groups):
        even, odd = odd, multiply_add(fetch(p, group), fetch(regrets, group), even)
    return add_up(even + odd)
