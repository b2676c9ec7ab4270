"""The decision for one mapping of column to value, by the kernels that decide frames."""

import sys
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.expressions import is_number
from polars_utility.decisions.bound import BoundPlan
from polars_utility.decisions.labelling import DecisionLabels
from polars_utility.decisions.rows import Rows
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Label, bind_names, listed
from polars_utility.policy.plan import Plan
from polars_utility.probabilities import vectors
from polars_utility.probabilities.binding import is_numbered
from polars_utility.probabilities.complaints import complaint_about

_MOST_SHAPES = 256
_EMPTY = "empty list"


class OneRow:
    """Binds the plan once for each shape of row and each thread, which needs its own memory."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._local = plan, threading.local()
        self._names = [chain.names or () for chain in plan.chains]
        self._flat = [name for names in self._names for name in names]
        described = [(e.what, e.value) for chain in plan.chains for e in chain.extras()]
        if plan.table:
            cells = plan.table.utilities
            described += [(w, v) for (w, _), v in zip(cells.extras, cells.row_values, strict=True)]
        for what, value in described:
            if value is None:
                raise SpecificationError(
                    f"{what} is an expression, which needs a frame. Write it as a formula in "
                    "text, such as '0.9 * amount'."
                )
        self._extras = [value for _, value in described if value]
        read = [n for c in plan.chains for e in c.extras() for n in e.expression.meta.root_names()]
        self._read = {*self._flat, *read, *(plan.table.columns if plan.table else ())}

    def decide(self, row: Mapping[str, Any]) -> Label | None:
        try:
            if pandas := sys.modules.get("pandas"):
                for name in self._read:
                    if name in row and (row[name] is pandas.NA or row[name] is pandas.NaT):
                        row = {**row, name: None}
            values = [row[name] for name in self._flat]
            extras = [value(row) for value in self._extras]
        except KeyError as error:
            raise BindingError(f"The row has no {error}, only {listed(row, 30)}.") from None
        except TypeError:
            if isinstance(row, Mapping):
                raise
            raise SpecificationError(
                f"Give the row as a mapping from column to value, not as {type(row).__name__}."
            ) from None
        if self._plan.table:
            self._plan.table.check_columns(row)
        shape = tuple([float if type(value) is float else _shape(value) for value in values])
        shapes: dict[Any, _Runner] = self._local.__dict__
        runner = shapes.get(shape)
        if runner is None:
            # With no slots named, an empty list can only be one of labelled scores, and so missing.
            if None in shape or (_EMPTY in shape and self._needs_outcomes()):
                return self._missing()
            if len(shapes) > _MOST_SHAPES:
                shapes.clear()
            runner = shapes[shape] = _Runner(self._bind(values))
        label: Label | None = runner.decide(values, extras)
        return label

    def _needs_outcomes(self) -> bool:
        table = self._plan.table
        return bool(table and not self._plan.outcomes and not is_numbered(table.outcomes))

    def _missing(self) -> Label | None:
        """A null does not show which layout its column has, and no layout changes the answer."""
        plan = self._plan
        if plan.default is None or plan.table is None:
            return plan.default
        labels = DecisionLabels(
            plan.table.actions, plan.abstain_below is not None, plan.abstain_as, plan.default
        )
        label: Label = labels.series(pl.Series([labels.default_code])).item()
        return label

    def _bind(self, values: list[Any]) -> BoundPlan:
        left = iter(values)
        dtypes = [pl.Struct({name: _dtype(next(left)) for name in names}) for names in self._names]
        bound = BoundPlan(self._plan, dtypes)
        for chain, reader in zip(bound.chains, bound.readers, strict=True):
            keys = chain.last.names if chain.first.shape == "struct" and not reader else None
            if keys and bound.plan.outcomes and not bind_names(keys, bound.outcomes):
                raise BindingError(
                    f"The keys {listed(keys)} do not name the outcomes {listed(bound.outcomes)}, "
                    "and a dict's order is not to be trusted. Give a list in the outcomes' order."
                )
        return bound


def _shape(value: Any) -> Any:
    """All that binding depends on, in a form that is quick to compare."""
    if isinstance(value, Mapping):
        return tuple((key, _shape(item) or float) for key, item in value.items())
    if isinstance(value, np.ndarray) and not value.ndim:
        return value.dtype.type
    if isinstance(value, np.ndarray | pl.Series):
        return "array", value.dtype, len(value)
    if isinstance(value, list | tuple):
        if not value:
            return _EMPTY
        return "list", next((_shape(item) for item in value if item is not None), float)
    return None if value is None else type(value)


def _dtype(value: Any) -> Any:
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, Mapping):
        if list(value) == vectors.FIELDS:
            return vectors.DTYPE
        return pl.Struct({str(key): _dtype(item) for key, item in value.items()})
    if isinstance(value, np.ndarray | pl.Series):
        return pl.Array(pl.Series(value).dtype, len(value))
    if isinstance(value, list | tuple):
        return pl.List(_dtype(next((item for item in value if item is not None), None)))
    if isinstance(value, np.float32 | np.float16):
        return pl.Series(np.array([value])).dtype
    return pl.Float64 if value is None or is_number(value) else pl.Series([value]).dtype


class _Runner:
    def __init__(self, bound: BoundPlan) -> None:
        self._bound, self._rows = bound, Rows(bound, 1)
        self._numbers, self._code = self._rows.numbers[:, 0], self._rows.codes[0]
        self._labels = bound.labels.series(pl.int_range(bound.labels.count, eager=True)).to_list()
        default = bound.labels.default_code
        self._default = None if default is None else self._labels[default]
        flat = all(chain.first.shape in ("single", "columns") for chain in bound.chains)
        self._is_flat = flat and not any(bound.readers)

    def decide(self, values: list[Any], extras: list[float | None]) -> Any:
        rows, inputs = self._rows, None if self._is_flat else self._unpacked(values)
        numbers = (values if inputs is None else [x for part in inputs for x in part]) + extras
        if None in numbers:
            return self._default
        if inputs is not None and [*map(len, inputs)] != rows.widths:
            return self._invalid(inputs, extras, faults.WRONG_LENGTH)
        self._numbers[:] = numbers
        if rows.transform_extras:
            rows.refresh()
        if not rows.decide(0, 1):
            return self._labels[self._code[0]]
        fault, rows.faults[0] = int(rows.faults[0]), 0
        return self._invalid(inputs or self._unpacked(values), extras, fault)

    def _unpacked(self, values: list[Any]) -> list[list[Any]]:
        """Each input's numbers, with a None among them if the row is missing."""
        left, inputs = iter(values), []
        for chain, reader in zip(self._bound.chains, self._bound.readers, strict=True):
            given: Any = [next(left) for _ in chain.chain.names or ()]
            if reader:
                scores, labels = [*given, None][:2]
                given = reader.one(scores, labels, self._bound.plan.strict)
            elif chain.first.is_vector:
                given = vectors.as_list(given[0])
            elif chain.first.shape not in ("single", "columns"):
                given = list(given[0].values() if chain.first.names else given[0])
            inputs.append([None] if given is None else given)
        return inputs

    def _invalid(self, inputs: list[list[Any]], extras: list[float | None], fault: int) -> Any:
        if not self._bound.plan.strict:
            return self._default
        layouts = [chain.first for chain in self._bound.chains]
        shown = [(x, [*map(float, part)]) for x, part in zip(layouts, inputs, strict=True)]
        raise complaint_about(shown, fault, zip(self._bound.extras, extras, strict=True))
