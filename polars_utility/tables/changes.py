"""Tables made from tables: with values for names, and with amounts added to cells."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import is_number
from polars_utility.errors import SpecificationError
from polars_utility.labels import listed
from polars_utility.tables.cells import Cells, PerRow, as_cell, columns_of, expression_of
from polars_utility.tables.formulas.formula import Formula
from polars_utility.tables.formulas.tree import Value


def as_parameters(parameters: Any) -> dict[str, float]:
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping):
        raise SpecificationError(
            f"Parameters are names with numbers, such as {{'rate': 0.05}}, not {parameters!r}."
        )
    for name, value in parameters.items():
        if not isinstance(name, str) or not name:
            raise SpecificationError(f"The name of a parameter must be text, not {name!r}.")
        if not is_number(value) or isinstance(value, bool | np.bool_) or math.isnan(value):
            raise SpecificationError(f"The parameter {name!r} must be a number, not {value!r}.")
    return {name: float(value) for name, value in parameters.items()}


def as_value(name: str, value: Any) -> Value:
    """What a column may be set to."""
    if isinstance(value, str | bool):
        return value
    if not is_number(value) or math.isnan(value):
        raise SpecificationError(f"Set {name!r} to a number, text or a Boolean, not {value!r}.")
    return float(value)


def with_parameters(cells: Cells, parameters: Mapping[str, float]) -> Cells:
    """The cells as computations see them."""
    for (k, a), cell in cells.per_row.items():
        if isinstance(cell, pl.Expr) and (both := set(columns_of(cell)) & set(parameters)):
            raise SpecificationError(
                f"{cells.where(k, a)} is an expression, so it reads {listed(sorted(both))} as "
                "columns, but those are parameters. Write it as a formula in text."
            )
    return _at(cells, parameters, [p for p, c in cells.per_row.items() if isinstance(c, Formula)])


def with_columns_set(cells: Cells, values: Mapping[str, Value]) -> Cells:
    affected = [p for p, cell in cells.per_row.items() if values.keys() & columns_of(cell)]
    return _at(cells, values, affected)


def _at(cells: Cells, values: Mapping[str, Value], places: list[tuple[int, int]]) -> Cells:
    results: dict[int, float | PerRow] = {}
    changed = {}
    for place in places:
        cell = cells.per_row[place]
        if id(cell) not in results:
            where = cells.where(*place)
            results[id(cell)] = (
                cell.at(values, where)
                if isinstance(cell, Formula)
                else _expression_at(cell, values, where)
            )
        if results[id(cell)] is not cell:
            changed[place] = results[id(cell)]
    return cells.replaced(changed)


def _expression_at(expression: pl.Expr, values: Mapping[str, Value], where: str) -> float:
    if unset := [name for name in columns_of(expression) if name not in values]:
        raise SpecificationError(
            f"{where} is an expression, whose columns can only be set all at once. Set "
            f"{listed(unset)} too, or write it as a formula in text, such as '0.9 * amount'."
        )
    try:
        result = pl.DataFrame(values).select(expression).item()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise SpecificationError(f"{where} fails there: {str(error).splitlines()[0]}") from None
    if not is_number(result):
        raise SpecificationError(f"{where} is {result!r} there, not a number.")
    return float(result)


def with_amounts(cells: Cells, amounts: Mapping[tuple[int, int], Any], sign: float) -> Cells:
    """The cells plus `sign` times the amounts, which are numbers, formulas or expressions."""
    sums = {}
    for place, amount in amounts.items():
        where = cells.where(*place)
        added = as_cell(amount, f"The amount for t{where[1:]}")
        sums[place] = _sum(cells.at(*place), added, sign, where)
    return cells.replaced(sums)


def _sum(cell: float | PerRow, amount: float | PerRow, sign: float, where: str) -> float | PerRow:
    if isinstance(cell, float) and isinstance(amount, float):
        return cell + sign * amount
    if isinstance(amount, float) and not math.isfinite(amount):
        return sign * amount
    if isinstance(cell, float) and not math.isfinite(cell):
        return cell
    if isinstance(amount, float) and amount <= 0:
        if amount == 0:
            return cell
        amount, sign = -amount, -sign
    if isinstance(cell, float) and cell == 0 and sign > 0:
        return amount
    left, right = (Formula.of_number(x) if isinstance(x, float) else x for x in (cell, amount))
    if isinstance(left, Formula) and isinstance(right, Formula):
        return left.combined("+" if sign > 0 else "-", right)
    first, second = (
        pl.lit(x) if isinstance(x, float) else expression_of(x, where).cast(pl.Float64)
        for x in (cell, amount)
    )
    return first + sign * second
