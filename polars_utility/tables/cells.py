"""The contents of a table: labels, numbers and per-row cells."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import is_number
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, Labels, Lookup, as_label, as_labels, listed
from polars_utility.tables.formulas.formula import Formula

MOST_CELLS = 2**25
MOST_LABELS = 65_000

type PerRow = Formula | pl.Expr


@dataclass(frozen=True, eq=False)
class Cells:
    """`values[outcome, action]` in the table's own units, with 0 where a cell is `per_row`."""

    outcomes: Labels
    actions: Labels
    values: Array
    per_row: Mapping[tuple[int, int], PerRow] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The columns and parameters that the per-row cells read, in order of first use."""
        return list(dict.fromkeys(n for cell in self.per_row.values() for n in columns_of(cell)))

    def where(self, outcome: int, action: int) -> str:
        return cell_name(self.outcomes[outcome], self.actions[action])

    def at(self, outcome: int, action: int) -> float | PerRow:
        cell = self.per_row.get((outcome, action))
        return float(self.values[outcome, action]) if cell is None else cell

    def replaced(self, changes: Mapping[tuple[int, int], float | PerRow]) -> Cells:
        if not changes:
            return self
        values, per_row = self.values.copy(), dict(self.per_row)
        for place, cell in changes.items():
            if isinstance(cell, Formula | pl.Expr):
                values[place], per_row[place] = 0, cell
            else:
                values[place] = cell
                per_row.pop(place, None)
        return Cells(self.outcomes, self.actions, values, per_row)

    def formulas(self, holder: str) -> dict[tuple[int, int], str]:
        """The text of each per-row cell, for a `holder` that cannot take expressions."""
        for (k, a), cell in self.per_row.items():
            if not isinstance(cell, Formula):
                raise SpecificationError(
                    f"{self.where(k, a)} is an expression, which {holder} cannot hold. Write it as "
                    "a formula in text, such as '0.9 * amount'."
                )
        return {place: str(cell) for place, cell in self.per_row.items()}


def columns_of(cell: PerRow) -> Sequence[str]:
    return cell.names if isinstance(cell, Formula) else cell.meta.root_names()


def expression_of(cell: PerRow, where: str) -> pl.Expr:
    return cell.expression(where) if isinstance(cell, Formula) else cell


def cell_name(outcome: object, action: object) -> str:
    return f"The cell for outcome {outcome!r} and action {action!r}"


def check_size(outcomes: int, actions: int) -> None:
    if outcomes * actions > MOST_CELLS or max(outcomes, actions) > MOST_LABELS:
        raise SpecificationError(
            f"A table of {outcomes:,} x {actions:,} is too large: the limits are {MOST_CELLS:,} "
            f"cells and {MOST_LABELS:,} labels a side. For the likeliest class, no table is needed."
        )


def axes(outcomes: Iterable[Any], actions: Iterable[Any] | None) -> tuple[Labels, Labels]:
    """Checked labels for both sides; the actions default to the outcomes."""
    for side in (outcomes, actions):
        check_size(len(side) if isinstance(side, Sequence | np.ndarray) else 0, 1)
    rows = as_labels(outcomes, "outcomes")
    columns = rows if actions is None else as_labels(actions, "actions")
    check_size(len(rows), len(columns))
    return rows, columns


def as_cell(value: Any, where: str) -> float | PerRow:
    if is_number(value):
        return float(value)
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            return Formula.parse(value, where)
    if not isinstance(value, pl.Expr):
        raise SpecificationError(
            f"{where} is {value!r}; give a number, a formula or an expression."
        )
    return Formula.of_column(value.meta.output_name()) if value.meta.is_column() else value


def from_rows(outcomes: Labels, actions: Labels, rows: Iterable[Sequence[Any]]) -> Cells:
    values = np.zeros((len(outcomes), len(actions)))
    per_row = {}
    for k, row in enumerate(rows):
        if set(map(type, row)) <= {int, float}:
            values[k] = row
            continue
        for a, value in enumerate(row):
            cell = as_cell(value, cell_name(outcomes[k], actions[a]))
            if isinstance(cell, float):
                values[k, a] = cell
            else:
                per_row[k, a] = cell
    return Cells(outcomes, actions, values, per_row)


def from_mapping(table: Any) -> Cells:
    if not isinstance(table, Mapping) or not all(isinstance(r, Mapping) for r in table.values()):
        raise SpecificationError(
            "A table is a nested dict, {outcome: {action: value}}. For a matrix use from_matrix, "
            f"and for a file use read. Got {type(table).__name__}: {str(table)[:80]}"
        )
    keys = list(dict.fromkeys(action for row in table.values() for action in row))
    outcomes, actions = axes(list(table), keys)
    for outcome, row in zip(outcomes, table.values(), strict=True):
        if len(row) < len(keys):
            absent = as_label(next(key for key in keys if key not in row))
            raise SpecificationError(f"{cell_name(outcome, absent)} is missing; give every pair.")
    return from_rows(outcomes, actions, ([row[key] for key in keys] for row in table.values()))


def from_matrix(
    matrix: Any, outcomes: Iterable[Any] | None, actions: Iterable[Any] | None
) -> Cells:
    if hasattr(matrix, "columns") or not isinstance(matrix, Sequence | np.ndarray):
        raise SpecificationError(
            f"from_matrix takes an array or nested lists, not {type(matrix).__name__}. "
            "For a data frame, use from_frame."
        )
    rows, columns = axes(range(len(matrix)) if outcomes is None else outcomes, actions)
    lengths = {len(row) if isinstance(row, Sequence | np.ndarray) else 0 for row in matrix}
    if len(matrix) != len(rows) or lengths != {len(columns)}:
        found = " or ".join(map(str, sorted(lengths)))
        raise SpecificationError(
            f"The matrix has {len(matrix)} rows of length {found}. "
            f"It needs a row for each outcome {listed(rows)} and a column for each action "
            f"{listed(columns)}; pass outcomes= and actions= to match."
        )
    if isinstance(matrix, np.ndarray) and matrix.ndim == 2 and matrix.dtype.kind in "biuf":
        return Cells(rows, columns, np.array(matrix, np.float64, order="C"))
    return from_rows(rows, columns, matrix)


def with_action(cells: Cells, name: Label, value: Any) -> Cells:
    outcomes, actions = axes(cells.outcomes, [*cells.actions, name])
    column = [value] * len(outcomes)
    if isinstance(value, Mapping):
        order = Lookup(outcomes).permutation(as_labels(value, "outcomes"))
        if order is None:
            raise SpecificationError(
                f"Give {name!r} a value for each of {listed(outcomes)}, not for {listed(value)}."
            )
        for k, item in zip(order, value.values(), strict=True):
            column[k] = item
    added = from_rows(outcomes, actions[-1:], ([item] for item in column))
    per_row = {(k, len(cells.actions)): cell for (k, _), cell in added.per_row.items()}
    values = np.hstack([cells.values, added.values])
    return Cells(outcomes, actions, values, {**cells.per_row, **per_row})


def check_values(cells: Cells, sign: float) -> None:
    for k, a in np.argwhere(~(sign * cells.values < math.inf))[:1]:
        raise SpecificationError(
            f"{cells.where(k, a)} is {cells.values[k, a]}. Give a finite number, or "
            f"{-sign * math.inf} to forbid the action."
        )
