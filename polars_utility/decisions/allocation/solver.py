"""Picks the method that suits the limits, and runs it on whole groups."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, output
from polars_utility._engine.groups import share_groups
from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.budget import spend
from polars_utility.decisions.allocation.capacity import fill_slots, work_for
from polars_utility.decisions.allocation.few_rows import search_scratch
from polars_utility.decisions.allocation.general.solve import Programs
from polars_utility.decisions.allocation.one_capacity import fill_one
from polars_utility.decisions.allocation.problem import Problem, Rows, numbers_at
from polars_utility.decisions.allocation.upgrades import list_all, most_steps, room_for_upgrades

# A lone group of more rows than this is worth listing on every core.
_LONG = 100_000


class Solution(NamedTuple):
    rows: Rows
    # The position of each row's action, or null. None if only the prices were asked for.
    codes: pl.Series | None
    # For each limit, what one more unit would add in each of its groups.
    prices: list[Array]


def solve(problem: Problem, lists: pl.Series, strict: bool, only_prices: bool) -> Solution:
    """Capacities in one grouping, and a lone budget, have kernels that serve many groups a call."""
    limits = problem.limits
    capacities = (
        all(x.counts_rows and len(x.actions) == 1 and x.at_least is None for x in limits)
        and len({actions[0] for actions in problem.limited}) == len(limits)
        and all(_same_keys(x.over, limits[0].over) for x in limits)
    )
    budget = len(limits) == 1 and limits[0].at_least is None
    one = capacities and len(limits) == 1
    rows = Rows(problem, lists, by_cell=(capacities or budget) and not one)
    codes = output(rows.batch.height, dtype=problem.labeller.code_type)
    tied = np.zeros(0 if budget else rows.batch.height, np.uint8)
    if capacities or budget:
        if one:
            prices = [fill_one(rows, codes)]
        else:
            prices = _fill_slots(rows, codes, tied) if capacities else _spend(rows, codes)
        unusable = rows.unusable(strict)
        for group in np.flatnonzero(np.isnan(prices[0]))[:1]:
            # The general method finds which of several capacities conflict.
            if len(limits) > 1:
                own = lists.slice(int(rows.groupings[0].problems[group]), 1)
                Programs(Rows(problem, own, by_cell=False)).prices()
            raise rows.conflict(dict.fromkeys(range(len(limits)), int(group)))
    else:
        programs = Programs(rows)
        unusable = rows.unusable(strict)
        prices = programs.prices() if only_prices else []
        if not only_prices:
            codes[:] = 0
            programs.decide(codes, tied)
    if only_prices:
        return Solution(rows, None, prices)
    _serve_in_order(rows, codes, tied)
    result = nulled(pl.Series(codes), unusable)
    if rows.order is not None:
        places = np.empty_like(rows.order)
        places[rows.order] = np.arange(len(places), dtype=places.dtype)
        result = result.gather(places)
    return Solution(rows, result, prices)


def _same_keys(a: tuple[pl.Expr, ...], b: tuple[pl.Expr, ...]) -> bool:
    return len(a) == len(b) and all(any(x.meta.eq(y) for y in b) for x in a)


def _fill_slots(rows: Rows, codes: Array, tied: Array) -> list[Array]:
    sizes, limited = np.diff(rows.offsets), np.array(rows.problem.limited).ravel()
    slots = np.minimum(np.column_stack(rows.upper), sizes[:, None] + 1).astype(np.int64)
    prices, node_of = np.empty(slots.shape), np.full(len(rows.utilities), len(limited))
    node_of[limited] = np.arange(len(limited))

    def work(first: int, last: int) -> int:
        return fill_slots(
            rows.offsets[first : last + 1], rows.utilities, node_of, limited, slots[first:last],
            codes, rows.batch.faults, tied, prices[first:last],
            work_for(int(sizes[first:last].max()), slots[first:last]),
        )  # fmt: skip

    rows.batch.fault_count += share_groups(work, rows.offsets, 10 * len(node_of))
    return list(prices.T)


def _spend(rows: Rows, codes: Array) -> list[Array]:
    sizes, budgets, amounts = np.diff(rows.offsets), rows.upper[0], rows.problem.limits[0].amounts
    worth, least_step = np.empty(len(budgets)), 0.0
    if all(isinstance(amount, float) for amount in amounts):
        least_step = float(np.diff(np.unique([0.0, *amounts])).min(initial=math.inf))

    def work(first: int, last: int) -> int:
        longest = int(sizes[first:last].max())
        most = longest * most_steps(rows)
        if len(sizes) == 1 and longest > _LONG:
            upgrades, listed = list_all(rows, codes)
        else:
            upgrades, listed = room_for_upgrades(most, len(rows.utilities)), np.empty(0)
        return spend(
            rows.offsets[first : last + 1], rows.utilities, rows.usage[0], budgets[first:last],
            least_step, codes, rows.batch.faults, worth[first:last],
            tuple(upgrades), output(2, most),
            output(longest + 1, dtype=np.uint32), search_scratch(), listed,
        )  # fmt: skip

    # `list_all` adds to the count itself, so the count is read only afterwards.
    faulty = share_groups(work, rows.offsets, 15 * len(rows.utilities))
    rows.batch.fault_count += faulty
    return [worth]


def _serve_in_order(rows: Rows, codes: Array, tied: Array) -> None:
    """Among identical rows, hand the actions that they won to the earliest, best action first."""
    members = np.flatnonzero(tied.view(bool))
    members = members[rows.batch.faults[members] == 0]
    if len(members) < 2:
        return
    values = numbers_at(rows.utilities, members)
    usage = [
        numbers_at(sources[actions], members)
        for sources, actions in zip(rows.usage, rows.problem.limited, strict=True)
    ]
    traits = pl.DataFrame(np.vstack([rows.cells[members], values, *usage]), orient="col")
    twins = traits.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
    won = codes[members]
    best_first = np.lexsort((won, -values[won, np.arange(len(won))], twins))
    codes[members[np.argsort(twins, kind="stable")]] = won[best_first]
