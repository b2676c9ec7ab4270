"""Quantities that share a budget.

Money has one worth in each group. Given that worth, every row is an ordinary prediction with its
spending added to its loss, and spending falls as the worth rises. So a root search finds the worth
at which the budget is just met. Under a convex loss that is the optimum but for one row's last
step, and what is left then goes to the best steps that still fit. In a small group, where that
step matters, `exchanges` then looks for the optimum.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import fields_of, output
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    Step,
    gathered,
    is_number,
    per_batch,
    require_aligned,
    require_numeric,
)
from polars_utility._engine.groups import Groups
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.decisions.allocation.few_rows import FEW
from polars_utility.decisions.continuous import exchanges, spending
from polars_utility.decisions.continuous.allowed import (
    REASONS,
    Restrictions,
    as_shown,
)
from polars_utility.decisions.continuous.job import ALL_ROWS, Job
from polars_utility.errors import (
    Advice,
    BindingError,
    InvalidDataError,
    NoSolutionError,
    SpecificationError,
)
from polars_utility.forecast.column import Forecast
from polars_utility.losses.builtin import Linex, Minkowski, Outside
from polars_utility.losses.functions import Unknown
from polars_utility.losses.loss import Loss

# Ten prices of 0.1 fit a budget of 1, although their sum in floating point may not.
_ROUNDING = 1e-14
# The search is for the logarithm of the worth, and ends when it knows that this closely.
_TOLERANCE = 1e-9
# Beyond these logarithms, a worth times a quantity underflows or overflows.
_LEAST_LEVEL, _MOST_LEVEL = -700.0, 650.0
# A small group ignores improvements below this share of its gain, or of the loss that remains.
_TRIFLE = 1e-4
_BAD_PRICE, _NOT_CONVEX = 251, 252
_REASONS = {
    **REASONS,
    _BAD_PRICE: "the price is negative or not finite, or the lower bound is not finite",
    _NOT_CONVEX: "q is below 1, and a budget needs a convex loss",
}


def within_budget(
    forecast: Columns, loss: Loss, limits: Restrictions, budget: Parameter, price: Parameter,
    strict: bool,
) -> pl.Expr:  # fmt: skip
    """The best predictions whose cost, in each group, is at most the budget."""
    rule, first = loss.prototype, loss.parameters[0][1] if loss.parameters else None
    cusped = isinstance(rule, Minkowski) and is_number(first) and first < 1
    if cusped or isinstance(rule, Outside | Unknown) or not loss.parameters:
        raise SpecificationError(
            f"A budget needs a loss that is known to be convex, and {loss} is not.",
            Advice(
                "use_convex_loss",
                "Use linear, pinball, squared, huber, linex or minkowski with q >= 1 from "
                "pu.losses. For any other, take expected_at for each quantity and allocate.",
            ),
        )
    money = [("The price", as_shown(price, "price")), ("The budget", as_shown(budget, "budget"))]
    extras = [*loss.extras, *limits.extras, *money]
    parts = [gathered(forecast), *(extra for _, extra in extras)]

    def plan(rows: pl.Expr, dtype: Any) -> pl.Expr:
        column = Forecast(dtype.fields[0].dtype)
        for (what, _), field in zip(extras, dtype.fields[1:], strict=True):
            require_numeric(field.dtype, what)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            groups = Groups(series[0])
            job = Job(column, fields_of(groups.rows), extras, loss)
            orders = _Orders(job, groups.offsets, limits.choices, limits.gapped)
            return groups.lists(orders.solve(strict))

        lists = per_batch([rows.implode()], Step(run, pl.List(pl.Float64)))
        return lists.explode(empty_as_null=False)

    def paired(inputs: list[tuple[pl.Expr, Any]]) -> pl.Expr:
        resolved = [part for part, _ in inputs]
        if len(resolved) != len(parts):
            raise BindingError("The price, the budget and their like must each be a single column.")
        if any(extra.meta.root_names() for extra in resolved[1:]):
            require_aligned(resolved[0])
        rows = pl.struct(part.alias(str(i)) for i, part in enumerate(resolved))
        if not resolved[0].meta.root_names():  # A constant still stands for one item in each row.
            rows = pl.when(pl.repeat(True, pl.len())).then(rows)
        elif _is_summary(resolved[0]):
            raise BindingError(
                "Rows share a budget, but this forecast sums up several rows, so they may be one "
                "item or an item each. Store the forecast first: with group_by(...).agg(forecast) "
                "if they are one item, or else with with_columns. Then predict from that column."
            )
        return plan(rows, pl.Struct({str(i): dtype for i, (_, dtype) in enumerate(inputs)}))

    return pl.pipe_with_dtype(parts, paired)


def _is_summary(forecast: pl.Expr) -> bool:
    try:
        return forecast.meta.is_scalar()
    except pl.exceptions.PolarsError:  # Polars cannot tell for a Python function.
        return False


class _Orders:
    """The rows of some groups. Unusable rows have the price and the quantity 0."""

    def __init__(self, job: Job, offsets: Array, choices: Array, gapped: bool) -> None:
        self.job, self.gapped = job, gapped
        self.offsets = np.unique(offsets)  # Empty groups drop out.
        self.group = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        self.price = self.copy(job.batch.numbers(job.series[-2]))
        self.allowed = job.others[:-2], choices
        self.budget = _per_group(job.series[-1], job.batch.numbers(job.series[-1]), self.offsets)

    def copy(self, values: Array) -> Array:
        result = output(len(values))
        result[:] = values
        return result

    def filled(self, kernel: Callable[..., int], *arguments: Array) -> Array:
        result = output(len(self.group))
        share(lambda a, b: kernel(a, b, *self.allowed, *arguments, result), len(result), 10)
        return result

    def cost(self, more: Array, less: Array | float) -> Array:
        """What each group pays for the difference between two sets of quantities."""
        amounts = np.subtract(more, less, out=output(len(more)))
        return np.add.reduceat(np.multiply(amounts, self.price, out=amounts), self.offsets[:-1])

    def gains(self, more: Array, less: Array, rows: Array) -> Array:
        """What the difference is worth to each of these rows; the others get any number."""
        after, before = (self.job.utilities(self.job.source(x), rows) for x in (more, less))
        after[before == -math.inf] = math.inf
        return np.subtract(after, before, out=after)

    def solve(self, strict: bool) -> pl.Series:
        job, batch = self.job, self.job.batch
        if not len(self.group):
            return pl.Series(dtype=pl.Float64)
        with np.errstate(all="ignore"):
            least = self.filled(spending.lowest)
            batch.reject(~(self.price >= 0) | np.isinf(self.price) | np.isinf(least), _BAD_PRICE)
            batch.reject(np.isnan(least), faults.NOTHING_ALLOWED)
            if isinstance(job.loss.prototype, Minkowski):
                batch.reject(batch.numbers(job.series[1]) < 1, _NOT_CONVEX)
            if batch.missing is not None:
                batch.reject(batch.missing.to_numpy(), faults.NOT_A_NUMBER)
            # A row that fails on the way must spend nothing, so the others then start again.
            while True:
                unusable = batch.faults > 0
                self.price[unusable] = least[unusable] = 0.0
                result = least if unusable.all() else self._best(least, unusable)
                if strict or np.count_nonzero(batch.faults) == np.count_nonzero(unusable):
                    return job.finish(pl.Series(result), strict, _REASONS)

    def _best(self, least: Array, unusable: Array) -> Array:
        job, price, group = self.job, self.price, self.group
        floor = self.cost(least, 0.0)
        spare = self.budget + _ROUNDING * np.abs(self.budget) - floor
        short = (spare < 0) & np.logical_or.reduceat(~unusable, self.offsets[:-1])
        if short.any():
            raise NoSolutionError(
                f"The smallest allowed quantities cost {floor[short][0]:g}, which is more than "
                f"the budget of {self.budget[short][0]:g}. Raise the budget or lower the bounds."
            )
        spare = np.maximum(spare if self.gapped else self.budget - floor, 0.0)
        # No row can take more than all the money, which also bounds a loss with a free side.
        most = self.filled(spending.highest, group, price, spare)
        limits = np.vstack([job.source(least, most), self.allowed[0][2:]])
        usable = np.flatnonzero(~unusable) if unusable.any() else ALL_ROWS
        free = job.optima(limits, self.allowed[1], picks=usable)
        free[unusable] = 0.0
        over = self.cost(free, least) > spare
        if not over.any() or np.count_nonzero(job.batch.faults) > np.count_nonzero(unusable):
            return free
        few, many = self.copy(least), self.copy(free)
        settled = np.repeat(~over, np.diff(self.offsets)) | (price == 0)
        np.copyto(few, free, where=settled)
        gains = self.gains(free, few, usable)
        gains[settled] = 0.0
        gain = np.add.reduceat(np.fmax(gains, 0.0, out=gains), self.offsets[:-1])
        worth = self._bracket(limits, few, many, spare, gain)
        # The rows that still differ are as good as tied, and are served in order.
        left = spare - self.cost(few, least)
        sizes = np.diff(self.offsets)
        small = over & self.gapped & (sizes > 1) & (sizes <= FEW)
        base, money = self.copy(few) if small.any() else few, left.copy()
        spending.serve(np.flatnonzero(many > few), group, *self.allowed, price, few, many, left)
        if self.gapped:
            self._top_up(few, free, worth, left)
        if small.any():
            rows = np.flatnonzero(small[group] & ~settled)
            sums = -job.utilities(job.source(few), rows)[rows], self.gains(few, least, rows)[rows]
            loss, gain = (np.bincount(group[rows], x, len(left)) for x in sums)
            trifles = _TRIFLE * np.abs(np.minimum(loss, gain)) + 1e-9 * worth * money
            # A block of groups at a time, since a row may have hundreds of options.
            for block in np.split(rows, np.flatnonzero(np.diff(group[rows] // 1024)) + 1):
                self._exchange(block, few, base, free, worth, money, trifles)
            self._top_up(few, free, worth, np.where(small, spare - self.cost(few, least), 0.0))
        return few

    def _responses(self, limits: Array) -> tuple[Callable[[Array, Array], Array], float]:
        """The best quantities of some rows at each group's log worth, and the most that may be."""
        job, state, results = self.job, (self.group, self.price), output(len(self.group))
        choices = self.allowed[1]

        def general(rows: Array, levels: Array) -> Array:
            spending.set_slopes(rows, *state, np.exp(levels), results)
            return job.optima(limits, choices, results, rows)

        if not isinstance(job.loss.prototype, Linex):
            return general, _MOST_LEVEL
        # Here the worth grows exponentially with the shortfall, so only its logarithm is finite.
        before = job.batch.faults.copy()
        centres = job.optima(limits[:0], choices[:0])
        has_formula = (job.batch.faults[before == 0] == 0).all()
        job.batch.faults[:] = before

        def exponential(rows: Array, levels: Array) -> Array:
            arguments = limits, choices, job.parameters, centres, levels, results
            spending.linex_optima(rows, *state, *arguments)
            return results

        return (exponential, math.inf) if has_formula else (general, _MOST_LEVEL)

    def _bracket(self, limits: Array, few: Array, many: Array, spare: Array, gain: Array) -> Array:
        """Close in on the worth of money, between quantities that fit and ones that do not.

        `low`, `level` and `high` are logarithms of it. The `gain` gives only the first guess.
        """
        size, state = len(spare), (self.group, self.price, few, many)
        respond, most_level = self._responses(limits)
        rows, best = np.flatnonzero(many > few), many
        spent_few, spent_many = np.zeros(size), self.cost(many, few)
        low, high, stride = np.full(size, -math.inf), np.full(size, math.inf), 0.5
        low_weight, high_weight, streak = np.ones(size), np.ones(size), np.zeros(size)
        level = np.nan_to_num(np.log(gain / spent_many), posinf=0.0, neginf=0.0)
        level = np.clip(level, _LEAST_LEVEL, _MOST_LEVEL)
        fits, counts = np.zeros(size, bool), np.zeros(size)
        while True:
            # One row that is left alone takes the rest, so the worth need only be roughly known.
            unsettled = high - low > np.where(counts == 1, 0.01, _TOLERANCE)
            unsettled &= np.minimum(spent_many - spare, spare - spent_few) > 2 * _ROUNDING * spare
            if (unsettled & (low >= most_level)).any():
                raise NoSolutionError(
                    "The expected loss overflows for all quantities within the budget. Raise the "
                    "budget, or use larger units or a loss that grows more slowly."
                )
            unsettled &= (low < level) & (level < high)
            rows = rows[: spending.narrow(rows, self.group, few, many, best, fits, unsettled)]
            if not len(rows):
                return np.asarray(np.exp(np.minimum(high, _MOST_LEVEL)))
            best, spent = respond(rows, level), spent_few.copy()
            spending.add_up_spending(rows, *state, best, spent, counts)
            fits, exceeds = unsettled & (spent <= spare), unsettled & (spent > spare)
            high, spent_few = np.where(fits, level, high), np.where(fits, spent, spent_few)
            low, spent_many = np.where(exceeds, level, low), np.where(exceeds, spent, spent_many)
            # This is false position with the Illinois rule, and halving when an end will not move
            # or so few rows are left that spending moves in jumps.
            streak = np.where(fits, np.maximum(streak, 0) + 1, np.minimum(streak, 0) - 1)
            low_weight = np.where(fits, low_weight * np.where(streak > 1, 0.5, 1), 1.0)
            high_weight = np.where(fits, 1.0, high_weight * np.where(streak < -1, 0.5, 1))
            above, below = (spent_many - spare) * low_weight, (spare - spent_few) * high_weight
            part = np.clip(above / (above + below), 1e-3, 1 - 1e-3)
            level = low + (high - low) * np.where((counts < 8) | (np.abs(streak) > 3), 0.5, part)
            # Until both ends are known, ever longer strides look for the other.
            level = np.where(np.isinf(low), high - stride, level)
            level = np.where(np.isinf(high), low + stride, level)
            level, stride = np.clip(level, _LEAST_LEVEL, most_level), 2 * stride

    def _top_up(self, quantities: Array, free: Array, worth: Array, left: Array) -> None:
        """Spend what is left on further steps, with a falling standard for their gain."""
        price, group = self.price, self.group
        state = group, *self.allowed, price, quantities
        start, targets, rates = self.copy(quantities), output(len(price)), np.zeros(len(price))
        rows = np.flatnonzero((quantities < free) & np.repeat(left > 0, np.diff(self.offsets)))
        moved, standard = rows, 63 / 64
        while len(rows):
            asking = moved.copy()
            asking = asking[: spending.propose(asking, *state, start, free, targets, left)]
            if len(asking):
                costs = price[asking] * (targets[asking] - quantities[asking])
                rates[asking] = self.gains(targets, quantities, asking)[asking] / costs
            rows = rows[rates[rows] > 0]
            served = rows[rates[rows] > standard * worth[group[rows]]]
            served = served[np.argsort(-rates[served], kind="stable")]
            before = quantities[served]
            spending.serve(served, *state, targets, left)
            rates[served] = 0.0
            moved, standard = served[quantities[served] > before], max(2 * standard - 1, 0.0)
            # A row whose next step no longer fits is done.
            waiting = rows[rates[rows] > 0]
            fits = price[waiting] * (targets[waiting] - quantities[waiting]) <= left[group[waiting]]
            keeps = fits | (quantities[waiting] > start[waiting])
            rows = np.concatenate([waiting[keeps], moved])

    def _exchange(
        self,
        rows: Array,
        quantities: Array,
        base: Array,
        free: Array,
        worth: Array,
        left: Array,
        trifles: Array,
    ) -> None:
        """Improve the quantities of whole groups. `left` is their money once `base` is paid for."""
        job, group, trial = self.job, self.group, output(len(base))
        source, at_base = job.source(trial), job.utilities(job.source(base), rows)
        gains = job.utilities(job.source(quantities), rows)[rows] - at_base[rows]
        gained = np.bincount(group[rows], gains, len(left))
        slack = worth * left - gained
        owners, options = [rows], [np.column_stack([np.zeros((len(rows), 2)), base[rows]])]
        for sign in 1, -1:
            moving, trial[rows] = rows[(slack > trifles)[group[rows]]], base[rows]
            while count := exchanges.move_on(moving, *self.allowed, base, free, sign, trial):
                moving = moving[:count]
                costs = self.price[moving] * (trial[moving] - base[moving])
                gains = job.utilities(source, moving)[moving] - at_base[moving]
                hopeful = worth[group[moving]] * costs - gains <= slack[group[moving]]
                options.append(np.column_stack([costs, gains, trial[moving]])[hopeful])
                moving = moving[hopeful]
                owners.append(moving.copy())
        owner, table = np.concatenate(owners), np.concatenate(options)
        order = np.argsort(owner, kind="stable")
        starts = np.append(np.searchsorted(owner[order], rows), len(owner))
        groups, offsets = np.unique(group[rows], return_index=True)
        layout = groups, rows, np.append(offsets, len(rows)), starts, table[order]
        by_group = worth, left, gained, trifles
        exchanges.choose(*layout, *by_group, base, quantities, exchanges.plans_scratch())


def _per_group(column: pl.Series, budget: Array, offsets: Array) -> Array:
    """A null budget makes its row null, so it says nothing of the group's."""
    if not len(budget):
        return budget
    absent = column.is_null().to_numpy()
    least = np.minimum.reduceat(np.where(absent, math.inf, budget), offsets[:-1])
    most = np.maximum.reduceat(np.where(absent, -math.inf, budget), offsets[:-1])
    if (varies := ~(most <= least)).any():
        raise InvalidDataError(
            f"The budget must be one number for all the rows of a group, but it runs from "
            f"{least[varies][0]:g} to {most[varies][0]:g}.",
            Advice("per_group", "For a budget in each group, add .over(...) with its columns."),
        )
    return least
