"""A table as utilities, ready for kernels."""

import functools

import numpy as np
import polars as pl

from polars_utility._engine.chooser import Chooser
from polars_utility._engine.kernels.expect import ceilings_of
from polars_utility._engine.kernels.payoffs import Payoffs
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, SpecificationError
from polars_utility.tables.cells import Cells, expression_of
from polars_utility.tables.formulas.formula import Formula, RowValue, guarded


class Utilities:
    """`extras` are the distinct per-row expressions; each is evaluated once, however often used.

    Each comes with a description for messages. `places` has a row for each per-row cell: its
    outcome, its action and its position in `extras`. `formulas` has the formula of each of
    `extras`, or None for an expression. Parameters are already filled in everywhere.
    """

    def __init__(self, cells: Cells, sign: float, parameters: tuple[str, ...] = ()) -> None:
        self.cells, self.sign, self._parameters = cells, sign, parameters
        self.extras: list[tuple[str, pl.Expr]] = []
        self.formulas: list[Formula | None] = []
        columns: dict[object, int] = {}
        places = []
        for (k, a), cell in sorted(cells.per_row.items(), key=lambda item: item[0]):
            formula = cell if isinstance(cell, Formula) else None
            column = columns.setdefault(formula or id(cell), len(columns))
            if column == len(self.extras):
                where = cells.where(k, a)
                self.extras.append((where, self.guarded(expression_of(cell, where))))
                self.formulas.append(formula)
            places.append((k, a, column))
        self.places = np.array(places, np.int64).reshape(-1, 3)

    def guarded(self, expression: pl.Expr) -> pl.Expr:
        """The same single column, which raises on a frame where a parameter is also a column."""
        return guarded(expression, self._parameters)

    @functools.cached_property
    def row_values(self) -> list[RowValue | None]:
        """For each of `extras`, its value for one row, in the table's own units."""
        pairs = zip(self.formulas, self.extras, strict=True)
        return [formula.row_value(where) if formula else None for formula, (where, _) in pairs]

    @functools.cached_property
    def payoffs(self) -> Payoffs:
        by_action = np.ascontiguousarray(self.sign * self.cells.values.T) + 0.0
        outcomes, actions = self.cells.values.shape
        return Payoffs(outcomes, actions, by_action, self.places, self.sign)

    @functools.cached_property
    def chooser(self) -> Chooser:
        return Chooser(self.payoffs)

    @functools.cached_property
    def ceilings(self) -> Array:
        """The best utility under each outcome, among the cells that are numbers."""
        return ceilings_of(self.payoffs)

    def constants(self, purpose: str) -> Array:
        """Utilities as outcomes x actions, for work that has no rows."""
        if self.extras:
            raise SpecificationError(
                f"{self.extras[0][0]} differs from row to row, so the table has no fixed "
                f"{purpose}.",
                Advice(
                    "fix_columns",
                    "Give its columns typical numbers, as in table.at(amount=100).",
                ),
            )
        return self.payoffs.by_action.T
