"""A table as plain data, as format 1 of policy files holds it.

    unit        "cost" or "utility"
    outcomes    the labels in order, each in its own type
    actions     the same
    parameters  optional: {name: number}, for those that formulas use
    cells       {outcome: {action: number or formula}}, with the labels as text

A large table leaves cells out of `cells`, and has one of these for the rest:

    otherwise   one number
    rows        for each outcome, its numbers in one text, with spaces between them
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.labels import listed, text
from polars_utility.tables.cells import Cells, PerRow, as_cell, axes
from polars_utility.tables.formulas import tree
from polars_utility.tables.formulas.formula import Formula
from polars_utility.tables.headers import Unit
from polars_utility.text.records import Record

_MOST_CELLS_IN_FULL = 1024
_HOLDER = "a policy file"


def to_data(cells: Cells, unit: Unit, parameters: Mapping[str, float]) -> dict[str, Any]:
    formulas, values = cells.formulas(_HOLDER), cells.values + 0.0
    data: dict[str, Any] = {
        "unit": unit,
        "outcomes": [*cells.outcomes],
        "actions": [*cells.actions],
    }
    named = np.ones(values.shape, bool)
    if values.size > _MOST_CELLS_IN_FULL:
        distinct, counts = np.unique(values, return_counts=True)
        if 4 * counts.max() >= 3 * values.size:
            data["otherwise"] = float(distinct[counts.argmax()])
            named = values != data["otherwise"]
        else:
            digits = pl.element().cast(pl.String).str.strip_suffix(".0")
            data["rows"] = pl.Series(values).arr.eval(digits).arr.join(" ").to_list()
            named[:] = False
        for place in formulas:
            named[place] = True
    used = cells.names
    if kept := {name: value for name, value in parameters.items() if name in used}:
        data["parameters"] = kept
    data["cells"] = {}
    for k, a in np.argwhere(named).tolist():
        row = data["cells"].setdefault(text(cells.outcomes[k]), {})
        row[text(cells.actions[a])] = formulas.get((k, a), float(values[k, a]))
    return data


def from_data(data: object) -> tuple[Cells, Unit, dict[str, Any]]:
    with Record(data, "the table") as record:
        unit = record.take("unit", str)
        labels = tuple[str | int | bool | float, ...]
        outcomes, actions = axes(record.take("outcomes", labels), record.take("actions", labels))
        otherwise = record.take("otherwise", float, None)
        rows = record.take("rows", tuple[str, ...], None)
        parameters, named = record.take("parameters", dict, {}), record.take("cells", dict)
    if unit not in ("cost", "utility"):
        raise SpecificationError(f"In the table, 'unit' must be 'cost' or 'utility', not {unit!r}.")
    if rows is not None and otherwise is not None:
        raise SpecificationError("The table takes 'rows' or 'otherwise', not both.")
    shape = len(outcomes), len(actions)
    values = np.full(shape, otherwise or 0.0) if rows is None else _numbers(rows, shape)
    cells = Cells(outcomes, actions, values)
    changes = _named_cells(cells, named)
    if rows is None and otherwise is None and len(changes) < values.size:
        absent = next(place for place in np.ndindex(shape) if place not in changes)
        raise SpecificationError(f"{cells.where(*absent)} is missing from the table's 'cells'.")
    cells = cells.replaced(changes)
    if unused := sorted(parameters.keys() - cells.names):
        raise SpecificationError(f"No formula uses {listed(unused)} of the table's 'parameters'.")
    return cells, unit, parameters


def _numbers(rows: tuple[str, ...], shape: tuple[int, int]) -> Array:
    lists = pl.Series(rows, dtype=pl.String).str.extract_all(r"\S+")
    numbers = lists.explode().cast(pl.Float64, strict=False)
    if len(rows) != shape[0] or (lists.list.len() != shape[1]).any() or numbers.has_nulls():
        raise SpecificationError(
            f"In the table, 'rows' must have a text for each of the {shape[0]:,} outcomes, with a "
            f"number for each of the {shape[1]:,} actions."
        )
    return numbers.to_numpy(writable=True).reshape(shape)


def _named_cells(cells: Cells, named: dict[str, Any]) -> dict[tuple[int, int], float | PerRow]:
    outcomes, actions = (
        {text(label): i for i, label in enumerate(side)} for side in (cells.outcomes, cells.actions)
    )

    def position(key: str, side: dict[str, int], what: str) -> int:
        if key not in side:
            raise SpecificationError(
                f"The key {key!r} in the table's 'cells' is not one of its {what} {listed(side)}."
            )
        return side[key]

    changes = {}
    for outcome, row in named.items():
        k = position(outcome, outcomes, "outcomes")
        if not isinstance(row, dict):
            raise SpecificationError(f"In the table's 'cells', {outcome!r} must list its actions.")
        for action, value in row.items():
            a = position(action, actions, "actions")
            if type(value) not in (int, float, str):
                raise SpecificationError(
                    f"{cells.where(k, a)} is {value!r}; give a number or a formula."
                )
            changes[k, a] = value if type(value) is float else as_cell(value, cells.where(k, a))
    return changes


def digest(cells: Cells, unit: Unit, parameters: Mapping[str, float]) -> str:
    """Nothing is computed first, since the last digit of EXP or LN differs between machines."""
    cells.formulas(_HOLDER)
    roots = {
        place: tree.substituted(cell.root, parameters)
        for place, cell in cells.per_row.items()
        if isinstance(cell, Formula)
    }
    cells = cells.replaced({p: root.value for p, root in roots.items() if root.op == "constant"})
    formulas = sorted((place, tree.spelled(roots[place])) for place in cells.per_row)
    hashed = hashlib.sha256(json.dumps([unit, cells.outcomes, cells.actions, formulas]).encode())
    hashed.update((cells.values + 0.0).astype("<f8").tobytes())
    return hashed.hexdigest()
