"""The small program in which only some moves are open, as HiGHS takes it."""

import time
from typing import Any

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.decisions.allocation.general.program import Program, room_left, typical_gap
from polars_utility.errors import NoSolutionError

_OPTIMAL, _INFEASIBLE = 0, 2


class Core:
    """Every row keeps its action in `codes`, unless it makes one of `moves`.

    The variables are how much of each move is made, and then the change in each constraint's total.
    Both are charged at `prices`. That changes no optimum, but the simplex method then starts from
    those prices, and its tolerances apply to the small differences that matter.
    """

    def __init__(self, program: Program, codes: Array, moves: Array, prices: Array) -> None:
        from scipy import sparse

        self.program, self.codes, self.prices = program, codes, prices
        rows, actions = np.divmod(moves, len(program.values))
        real = actions != codes[rows]
        self.rows, self.actions = rows, actions = rows[real], actions[real]
        size, count = len(rows), len(prices)
        limit_of, action_of = program.terms.T
        signs = (action_of[:, None] == actions).astype(float) - (action_of[:, None] == codes[rows])
        terms, columns = np.nonzero(signs)
        constraints = program.constraints[program.cells[rows[columns]], limit_of[terms]]
        changes = signs[terms, columns] * program.amounts[terms, rows[columns]]
        entries = np.r_[changes / program.scales[constraints], np.full(count, -1.0)]
        places = np.r_[constraints, :count], np.r_[columns, size : size + count]
        self.balance = sparse.csr_array((entries, places), shape=(count, size + count))
        # A row with several moves can make only one.
        _, row_of, options = np.unique(rows, return_inverse=True, return_counts=True)
        columns, number = np.flatnonzero(options[row_of] > 1), np.cumsum(options > 1) - 1
        self.once = sparse.csr_array(
            (np.ones(len(columns)), (number[row_of[columns]], columns)),
            shape=(np.count_nonzero(options > 1), size + count),
        )
        losses = program.values[codes[rows], rows] - program.values[actions, rows]
        self.unit = max(1e-3 * typical_gap(program), 1e-12 * np.abs(losses).max(initial=0))
        charged = self.balance.T @ (prices * program.scales)
        self.losses = losses / self.unit
        self.costs = (np.r_[losses, np.zeros(count)] + charged) / self.unit
        room = room_left(program, codes)
        self.lower = np.r_[np.zeros(size), (room.down - room.rounding) / program.scales]
        self.upper = np.r_[np.ones(size), (room.up + room.rounding) / program.scales]

    def solve_relaxed(self) -> tuple[Array, Array] | None:
        """How much of each move is made, and the exact prices. None if the core is infeasible."""
        result = self._linear(self.costs, self.balance, self.once, self.lower, self.upper)
        if result.status == _INFEASIBLE:
            return None
        change = -result.eqlin.marginals * self.unit / self.program.scales
        return result.x[: len(self.rows)], self._signed(self.prices + change, self.unit)

    def pressure(self) -> Array:
        """For an infeasible core, the prices of the program that only minimises the excess."""
        from scipy import sparse

        count, identity = len(self.prices), sparse.eye_array(len(self.prices))
        result = self._linear(
            np.r_[np.zeros(len(self.costs)), np.ones(2 * count)],
            sparse.hstack([self.balance, identity, -identity]),
            sparse.hstack([self.once, sparse.csr_array((self.once.shape[0], 2 * count))]),
            np.r_[self.lower, np.zeros(2 * count)],
            np.r_[self.upper, np.full(2 * count, np.inf)],
        )
        return self._signed(-result.eqlin.marginals / self.program.scales, 1.0)

    def _signed(self, prices: Array, unit: float) -> Array:
        """Prices that are only rounding become 0, as do those against a bound that is absent."""
        bounds = np.where(prices > 0, self.program.upper, self.program.lower)
        real = np.isfinite(bounds) & (np.abs(prices) * self.program.scales > 1e-9 * unit)
        return np.where(real, prices, 0.0)

    def _linear(self, costs: Array, balance: Any, once: Any, lower: Array, upper: Array) -> Any:
        from scipy.optimize import linprog

        for method, presolve in (("highs-ds", False), ("highs-ipm", True)):
            result = linprog(
                costs, once, np.ones(once.shape[0]), balance, np.zeros(balance.shape[0]),
                np.column_stack([lower, upper]), method, options={"presolve": presolve},
            )  # type: ignore[call-overload]  # fmt: skip
            if result.status in (_OPTIMAL, _INFEASIBLE):
                return result
        raise NoSolutionError(
            f"The limits could not be solved: {result.message} Utilities or usages that span very "
            "many orders of magnitude cause this. To forbid an action, use an infinite cost."
        )

    def solve_whole(self, most_nodes: int, deadline: float) -> tuple[Array | None, bool]:
        """The best actions found with whole moves, if any, and whether the search was complete."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        size = len(self.rows)
        if not size:
            return None if room_left(self.program, self.codes).excess().any() else self.codes, True
        # With the totals as variables, HiGHS prints a stray line whenever it has to mend one.
        changes, once = self.balance[:, :size], LinearConstraint(self.once[:, :size], ub=1)
        lower, upper = self.lower[size:].copy(), self.upper[size:].copy()
        # HiGHS accepts totals that are a little outside their bounds, which we do not.
        for margin in (1e-8, 1e-7, 1e-6, 1e-5, 1e-4):
            seconds = max(deadline - time.monotonic(), 1)
            result = milp(
                self.losses,
                integrality=np.ones(size, np.uint8),
                bounds=Bounds(0, 1),
                constraints=[LinearConstraint(changes, lower, upper), once],
                options={
                    "mip_rel_gap": 0,
                    "node_limit": most_nodes,
                    "time_limit": seconds,
                    "presolve": False,
                },
            )
            complete = result.status in (_OPTIMAL, _INFEASIBLE)
            if result.x is None:
                return None, complete
            codes = self.rounded(result.x)
            room = room_left(self.program, codes)
            if not room.excess().any():
                return codes, complete
            lower += 2 * margin * (room.down > room.rounding)
            upper -= 2 * margin * (-room.up > room.rounding)
            if (lower > upper).any():
                break
        return None, False

    def rounded(self, made: Array) -> Array:
        """The action that each row has the largest share of."""
        codes, order = self.codes.copy(), np.argsort(made, kind="stable")
        _, row_of = np.unique(self.rows, return_inverse=True)
        kept = 1 - np.bincount(row_of, made)[row_of]
        order = order[(made > kept)[order]]
        codes[self.rows[order]] = self.actions[order]
        return codes
