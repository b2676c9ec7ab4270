"""The expected utilities of a table's actions, in SQL."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_utility._engine.kernels.ties import EPSILON, MOST_BLUR
from polars_utility._engine.lanes import Array
from polars_utility.decisions.bound import BoundPlan
from polars_utility.decisions.sql.writer import LARGEST, Writer, first_of, greatest, joined, total
from polars_utility.errors import SpecificationError
from polars_utility.tables.formulas.formula import Formula

MOST_CELLS = 10_000
_FEW_ACTIONS = 12


class Worth(NamedTuple):
    """Bounds on an action's expected utility, and when it is allowed: empty for always."""

    low: str
    high: str
    allowed: str


class SqlTable:
    """The utilities less each outcome's usual one, which changes no decision.

    That leaves few terms for a table such as the 0-1 loss, and keeps a huge amount that the
    actions share from blurring their differences.
    """

    def __init__(self, writer: Writer, bound: BoundPlan) -> None:
        self._writer, table = writer, bound.plan.table
        self.valid: list[str] = []
        self.missing: list[str] = []
        self._per_row: dict[tuple[int, int], str] = {}
        self._numbers: Array = np.eye(len(bound.outcomes))
        if table:
            utilities = table.utilities
            self._numbers = utilities.sign * utilities.cells.values + 0.0
            cells = [
                self._cell(formula, where, utilities.sign)
                for formula, (where, _) in zip(utilities.formulas, utilities.extras, strict=True)
            ]
            self._per_row = {(k, a): cells[i] for k, a, i in utilities.places.tolist()}
        sizes = np.abs(self._numbers[np.isfinite(self._numbers)])
        small = 1e3 * sizes.min(where=sizes > 0, initial=math.inf).item()
        self._usual = [
            0.0 if bound.plan.per_action else _usual(row, small) for row in self._numbers
        ]
        self._scale = 2.0**-4 if sizes.max(initial=0) > 1e307 else 1.0
        unusual = np.count_nonzero(self._numbers != np.array(self._usual)[:, None])
        if unusual + len(self._per_row) > MOST_CELLS:
            raise SpecificationError(
                f"SQL is written for at most {MOST_CELLS:,} cells that differ from the usual value "
                f"of their outcome, and this table has {unusual + len(self._per_row):,}. Decide in "
                "Polars."
            )

    def _cell(self, formula: Formula | None, where: str, sign: float) -> str:
        if formula is None:
            raise SpecificationError(
                f"{where} is an expression, which SQL cannot hold. Write it as a formula in text, "
                "such as '0.9 * amount'."
            )
        value = formula.sql(self._writer, where)
        utility = self._writer.named(value if sign > 0 else f"(- {value})")
        self.valid.append(f"{utility} <= {LARGEST}")  # This also leaves out NaN and NULL.
        self.missing.append(f"{utility} IS NULL")
        return utility

    def clear_choice(self, p: Sequence[str], labels: Sequence[str]) -> str | None:
        """The label where no earlier action comes near the best, and else NULL.

        This costs a fraction of the rule for ties. It needs probabilities from 0 to 1.
        """
        if self._scale != 1 or not np.isfinite(self._numbers).all():
            return None
        named, number, values = self._writer.named, self._writer.number, []
        for action, constants in enumerate(self._numbers.T):
            terms = []
            for k, usual in enumerate(self._usual):
                if cell := self._per_row.get((k, action)):
                    terms.append(f"{p[k]} * " + (f"({cell} - {number(usual)})" if usual else cell))
                elif constants[k] != usual:
                    terms.append(f"{p[k]} * {number(constants[k] - usual)}")
            values.append(named(total(terms)))
        cells = [f"ABS({cell})" for cell in dict.fromkeys(self._per_row.values())]
        size = named(total([number(np.abs(self._numbers).max()), *cells]))
        cases = []
        for a, value in enumerate(values[:-1]):
            # Engines compute this anew in each branch, where earlier actions are known to trail.
            best = named(greatest(values[a + 1 :] if len(values) <= _FEW_ACTIONS else values))
            clear = f"CASE WHEN {value} >= {best} THEN {labels[a]} END"
            cases.append(f"WHEN {value} >= {best} - 1e-11 * {size} THEN {clear}")
        choice = first_of(cases, labels[len(values) - 1])
        return f"CASE WHEN {size} < 1e307 THEN {choice} END" if cells else choice

    def worth(self, action: int, p: Sequence[str]) -> Worth:
        """`doubt` follows `ties.weigh`, with the outcome's usual utility as the rival."""
        named, number, share = self._writer.named, self._writer.number, 1 / (len(p) + 2)
        gains, doubts, allowed = [], [], []
        for k, usual in enumerate(self._usual):
            cell, constant = self._per_row.get((k, action)), self._numbers[k, action]
            if cell is not None:
                allowed.append(f"({p[k]} = 0 OR {cell} >= -{LARGEST})")
                finite = f"CASE WHEN ABS({cell}) <= {LARGEST} THEN {cell} ELSE 0 END"
                gain = finite if self._scale == 1 else f"{finite} * {number(self._scale)}"
                gain = named(f"({gain} - {number(usual * self._scale)})" if usual else f"({gain})")
                size = f"(ABS({gain}) + {number(abs(usual) * self._scale * share)})"
                size = size if usual else f"ABS({gain})"
            elif constant == -math.inf:
                allowed.append(f"{p[k]} = 0")
                continue
            elif constant == usual:
                continue
            else:
                gap = constant * self._scale - usual * self._scale
                gain, size = number(gap), number(abs(gap) + abs(usual) * self._scale * share)
            blur = named(
                f"({number((len(p) + 3) * EPSILON)} * {p[k]} + "
                f"LEAST({number(EPSILON)}, {number(MOST_BLUR)} * {p[k]}))"
            )
            gains.append(f"{p[k]} * {gain}")
            doubts.append(f"{blur} * {size}")
        condition = named(joined("AND", allowed, "")) if allowed else ""
        if not gains:
            return Worth("0e0", "0e0", condition)
        value, doubt = named(total(gains)), named(total(doubts))
        return Worth(f"{value} - {doubt}", f"{value} + {doubt}", condition)


def _usual(utilities: Array, small: float) -> float:
    """The middle one, or the best where that is no `small` number and so may be a deterrent."""
    ordered = np.sort(utilities[np.isfinite(utilities)]).tolist() or [0.0]
    middle = ordered[len(ordered) // 2]
    return float(middle if abs(middle) <= small else ordered[-1])
