"""What a table pays for each row's outcome, under any action."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polars_utility._engine.batch import output
from polars_utility._engine.jit import compiled, kernel
from polars_utility._engine.kernels.rows import look_up
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, InvalidDataError
from polars_utility.evaluation.inputs import CODE, DecisionColumn, LabelColumn, NumberColumns, Rows
from polars_utility.evaluation.nulls import refuse_lone_outcome, refuse_lost_outcome
from polars_utility.evaluation.overlap import Overlap
from polars_utility.evaluation.sums import Adds, Totals
from polars_utility.labels import Lookup
from polars_utility.tables.table import Table

NAN_AS_NULL = Advice("nan_as_null", "If NaN means missing, use fill_nan(None).")
# Up to here, a pass for each per-row cell is the quicker, since it takes many rows at once.
_FEW_CELLS = 8
_ENOUGH_GROUPS = 5


class Priced(NamedTuple):
    """A slab of rows whose utilities can be looked up."""

    # The code after the last outcome marks a row that lacks something.
    outcomes: Array
    # Each row's utility, given a code for each row's action or one code for all.
    # It may be anything in a row that lacks something, and for a code that is no action.
    utility: Callable[[Array], Array]


class Payouts:
    """The outcome is taken to be the same under every action."""

    # For logged data, the checks that the log covers a policy.
    overlap: Overlap | None = None

    def __init__(self, table: Table, outcome: LabelColumn | None = None) -> None:
        self.table, extras = table, table.utilities.extras
        self.labels: dict[str, LabelColumn] = {} if outcome is None else {"outcome": outcome}
        self.numbers = {"cells": NumberColumns(extras)}
        places = table.utilities.places
        # The actions whose utility does not follow from the outcome alone.
        self.varying: list[int] = np.unique(places[:, 1]).tolist()
        self.constants = table.utilities.payoffs.by_action
        self._columns = np.full(self.constants.shape if extras else (0, 0), -1, np.int32)
        self._columns[places[:, 1], places[:, 0]] = places[:, 2]
        self._counts_outcomes = len(table.outcomes) == 2 or bool(self._columns.size)

    def codes_for(self, name: str, policy: DecisionColumn) -> str:
        """Which of the rows' codes to price for a policy that is read under this name."""
        return name

    def price(self, rows: Rows, decisions: Sequence[Array] = ()) -> Priced:
        """An invalid cell is an error, unless a null or one of the `decisions` excuses its row."""
        outcomes, cells = rows.codes["outcome"], rows.numbers.get("cells", np.empty((0, 0)))
        count, sign = len(self.table.outcomes), self.table.utilities.sign
        if rows.missing is not None:
            outcomes = np.where(rows.missing, CODE(count), outcomes)
        if cells.size and not (cells.max() if sign > 0 else -cells.min()) < math.inf:
            needed = outcomes < count
            for codes in decisions:
                needed &= codes < len(self.table.actions)
            _check_cells(self.table, cells[:, needed])

        def utility(actions: Array) -> Array:
            values, spots = output(len(outcomes)), output(len(outcomes), dtype=CODE)
            _paid(self._prices(rows), outcomes, actions, spots, values)
            return values

        return Priced(outcomes, utility)

    def _prices(self, rows: Rows) -> _Prices:
        cells = rows.numbers.get("cells", np.empty((0, 0)))
        utilities = self.table.utilities
        flat = self.constants.ravel(), self._columns.ravel(), len(self.table.outcomes)
        return *flat, utilities.places, cells, utilities.sign

    def gaps(self) -> dict[str, tuple[int, Adds]]:
        """Tallies of the rows with each outcome or a null, and of those that lack a number."""
        count = len(self.table.outcomes)
        tallies = {"seen": (count + 1, Adds.ONE)} if self._counts_outcomes else {}
        return tallies | ({"gaps": (count, Adds.ONE)} if self._columns.size else {})

    def gap_terms(self, rows: Rows) -> dict[str, tuple[Array, Array | None]]:
        codes, count = rows.codes["outcome"], len(self.table.outcomes)
        terms: dict[str, tuple[Array, Array | None]] = {}
        if self._counts_outcomes:
            terms["seen"] = codes, None
        if self._columns.size and rows.missing is not None:
            terms["gaps"] = np.where(rows.missing, codes, CODE(count)), None
        return terms

    def check_gaps(self, totals: Totals, in_parts: bool) -> None:
        """If the groups come `in_parts`, too few of them cannot speak for the others."""
        if (seen := totals.tallies.get("seen")) is None:
            return
        if (lost := totals.tallies.get("gaps")) is not None:
            refuse_lost_outcome(self.table.outcomes, seen[:-1] - lost, lost)
        if not in_parts or seen.shape[1] >= _ENOUGH_GROUPS:
            refuse_lone_outcome(self.table.outcomes, seen.sum(axis=1))

    def by_action(self, priced: Priced) -> dict[int, Array]:
        """Each row's utility under each of the `varying` actions."""
        return {a: priced.utility(np.array([a], CODE)) for a in self.varying}

    def perfect(self, rows: Rows) -> Array:
        """Each row's utility under the best action for its outcome."""
        outcomes, utilities = rows.codes["outcome"], self.table.utilities
        best = output(len(outcomes))
        _perfect(self._prices(rows), outcomes, utilities.ceilings, best)
        return best

    def promised(self, rows: Rows, chances: Array, actions: Array) -> Array:
        """Each row's mean utility and its variance, under `chances` that are outcomes x rows."""
        sums, spots = output(4, len(actions)), output(len(actions), dtype=CODE)
        every = np.arange(len(chances), dtype=CODE)
        _promised(self._prices(rows), chances, every, actions, spots, sums)
        return sums[:2]


# The constants, action by action; which of the cells stands in each spot, or -1; the number of
# outcomes; the outcome, action and column of each cell; the cells; and their sign.
type _Prices = tuple[Array, Array, int, Array, Array, float]


@compiled
def _pay(prices: _Prices, outcomes: Array, actions: Array, spots: Array, values: Array) -> None:
    """One outcome or action stands for all rows'. `spots` is scratch."""
    constants, columns, count, places, cells, sign = prices
    last_action, width = CODE(len(constants) // count - 1), CODE(count)
    if not len(values):
        return
    for row in range(len(values)):
        k = outcomes[row] if len(outcomes) > 1 else outcomes[0]
        a = actions[row] if len(actions) > 1 else actions[0]
        spots[row] = CODE(min(a, last_action) * width) + min(k, CODE(width - 1))
    look_up(constants, spots, values)
    if len(places) > _FEW_CELLS:
        for row in range(len(values)):
            column = columns[spots[row]]
            if column >= 0:
                values[row] = sign * cells[column, row] + 0.0
        return
    for j in range(len(places)):
        spot, own = CODE(places[j, 1] * width + places[j, 0]), cells[places[j, 2]]
        for row in range(len(values)):
            value, other = sign * own[row] + 0.0, values[row]
            values[row] = value if spots[row] == spot else other


@kernel
def _paid(prices: _Prices, outcomes: Array, actions: Array, spots: Array, values: Array) -> None:
    _pay(prices, outcomes, actions, spots, values)


@kernel
def _perfect(prices: _Prices, outcomes: Array, ceilings: Array, best: Array) -> None:
    _, _, _, places, cells, sign = prices
    look_up(ceilings, outcomes, best)
    for j in range(len(places)):
        outcome, own = CODE(places[j, 0]), cells[places[j, 2]]
        for row in range(len(outcomes)):
            value, top = sign * own[row] + 0.0, best[row]
            best[row] = value if (outcomes[row] == outcome) & (value > top) else top


@kernel
def _promised(
    prices: _Prices, chances: Array, outcomes: Array, actions: Array, spots: Array, sums: Array
) -> None:
    """The first two of `sums` become the means and the variances. The other two are scratch."""
    shifts, squares, centres, utilities = sums[0], sums[1], sums[2], sums[3]
    for row in range(len(actions)):
        shifts[row], squares[row], centres[row] = 0.0, 0.0, math.nan
    for k in range(len(chances)):
        _pay(prices, outcomes[k : k + 1], actions, spots, utilities)
        own = chances[k]
        for row in range(len(actions)):
            # Deviations from one utility keep their digits, and are exactly 0 for a sure one.
            chance, utility, centre = own[row], utilities[row], centres[row]
            centre = utility if (chance > 0) & (centre != centre) else centre
            gap = utility - centre if chance > 0 else 0.0  # What is impossible may be worth -inf.
            centres[row] = centre
            shifts[row] += chance * gap
            squares[row] += chance * gap * gap
    for row in range(len(actions)):
        squares[row] = max(squares[row] - shifts[row] ** 2, 0.0)
        shifts[row] += centres[row]


def _check_cells(table: Table, cells: Array) -> None:
    for (what, _), cell in zip(table.utilities.extras, cells, strict=True):
        invalid = cell[~(cell * table.utilities.sign < math.inf)]
        if len(invalid):
            cause = f"{what} is {invalid[0]} in one row; it must be a number."
            raise InvalidDataError(cause, *[NAN_AS_NULL] * math.isnan(invalid[0]))


def right_actions(table: Table) -> Array | None:
    """The code of the action that names each outcome, if any action names one.

    Where none does, and in a last entry for a null, the code is one that no decision has.
    """
    found = list(map(Lookup(table.actions).find, table.outcomes))
    if set(found) == {None}:
        return None
    return np.array([len(table.actions) + 2 if a is None else a for a in [*found, None]], CODE)
