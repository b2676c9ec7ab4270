"""Reading a forecast column whose type is known.

However `affine`, `clip` and `mixture` are nested, the result is a weighted list of components, each
one family that is shifted, scaled and then clipped. A batch is flattened to that form here.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, fields_of, struct_of, table_of
from polars_utility._engine.expressions import require_numeric
from polars_utility.errors import Advice, BindingError
from polars_utility.forecast.composed import NO_BOUND
from polars_utility.forecast.family import (
    COMPOSED,
    COUNT,
    FAMILIES,
    SEAL,
    Family,
    Rows,
    is_forecast,
)
from polars_utility.forecast.mixing import Either, Neither
from polars_utility.forecast.moved import Moved
from polars_utility.forecast.rounding import all_moved, widened
from polars_utility.labels import listed

_REQUIREMENTS = {
    "affine": "a finite shift and scale",
    "clip": "a lower bound that is not above the upper",
    "mixture": "finite weights of at least 0, not all 0",
}

_PARAMETERS = {
    "affine": ("forecast", "shift", "scale"),
    "clip": ("forecast", "lower", "upper"),
    "samples": ("values", "weights"),
    "quantiles": ("values", "levels"),
}


class _Component(NamedTuple):
    """Each number is a float or an array over the rows. NaN makes a row invalid."""

    family: Family
    rows: Rows
    weight: Any = 1.0
    shift: Any = 0.0
    scale: Any = 1.0
    lower: Any = -math.inf
    upper: Any = math.inf

    def stretched(self, shift: Any, scale: Any) -> _Component:
        ends = self.lower, self.upper
        if np.all(scale > 0):  # Then a missing bound stays one number, which saves passes.
            lower, upper = (
                end
                if np.all(np.isinf(end))
                else all_moved(shift, scale, end)
                if np.any(end)
                else shift
                for end in ends
            )
        else:
            moved = [np.where(scale == 0, shift, all_moved(shift, scale, end)) for end in ends]
            lower, upper = np.minimum(*moved), np.maximum(*moved)
        shift = all_moved(shift, scale, self.shift) if np.any(self.shift) else shift
        return self._replace(shift=shift, scale=scale * self.scale, lower=lower, upper=upper)

    def clipped(self, lower: Any, upper: Any) -> _Component:
        lower = np.where(lower == -NO_BOUND, -math.inf, lower)
        upper = np.where(upper == NO_BOUND, math.inf, upper)
        lower = np.where(lower <= upper, lower, math.nan)
        low, high = (np.minimum(np.maximum(end, lower), upper) for end in (self.lower, self.upper))
        return self._replace(lower=low, upper=high)


def _in_order(name: str, given: list[str]) -> list[str]:
    """The parameters as they are read. JSON and some databases sort the fields of a Struct."""
    if name != "quantiles":
        given = [key for key in given if key != COUNT]
    if name == "mixture":
        parts = range(1, (len(given) + 1) // 2 + 1)
        wanted = [f"{key}_{i}" for i in parts for key in ("forecast", "weight")]
    else:
        wanted = list(_PARAMETERS.get(name) or FAMILIES[name].prototype._fields)
    if name in COMPOSED and set(given) != set(wanted):
        raise BindingError(f"A forecast from {name} has the parameters {listed(wanted)}.")
    return [key for key in wanted if key in given] + [key for key in given if key not in wanted]


class _Node:
    """One level of a stored forecast."""

    def __init__(self, name: str, dtype: Any) -> None:
        if not is_forecast(dtype) or dtype.fields[0].name not in (*FAMILIES, *COMPOSED):
            raise _not_a_forecast(name, dtype)
        (self.name, parameters), *seal = dtype.to_schema().items()
        if seal and seal != [(SEAL, pl.Boolean)]:
            raise _altered(self.name)
        schema = parameters.to_schema()
        self.order = _in_order(self.name, list(schema))
        self._counted = COUNT in schema and COUNT not in self.order
        self._places = [list(schema).index(key) for key in self.order]
        parameters = pl.Struct({key: schema[key] for key in self.order})
        self.children: list[_Node] = []
        # Whether some value that has a probability of its own may be a Float32.
        stated = {"clip": parameters.fields[1:], "samples": parameters.fields[:1]}
        stated |= dict.fromkeys(("point", "quantiles"), parameters.fields)
        self._narrow = any(_holds_float32(field.dtype) for field in stated.get(self.name, ()))
        if self.name in FAMILIES:
            self._reader = FAMILIES[self.name].plan(parameters)
            return
        # A mixture alternates forecasts and weights; the others have one forecast and two numbers.
        for i, field in enumerate(parameters.fields):
            if i == 0 or (self.name == "mixture" and i % 2 == 0):
                self.children.append(_Node(f"The {field.name} of {self.name}", field.dtype))
            else:
                require_numeric(field.dtype, f"The {field.name} of {self.name}")

    def names(self) -> Iterator[str]:
        yield self.name
        for child in self.children:
            yield from child.names()

    def has_float32_atoms(self) -> bool:
        return self._narrow or any(child.has_float32_atoms() for child in self.children)

    def fields(self, parameters: pl.Series) -> list[pl.Series]:
        fields = fields_of(parameters)
        return [fields[place] for place in self._places]

    def _require_alike(self, counts: pl.Series, fields: list[pl.Series]) -> None:
        whole = len(self.children) or sum(len(field.struct.fields) for field in fields)
        if (counts < whole).any():
            raise BindingError(
                f"This column joins forecasts from {self.name} that have different parts, so some "
                "rows hold a null for what they never had. Predict on each before you join them."
            )

    def components(self, batch: Batch, column: pl.Series) -> list[_Component]:
        parameters, *seal = fields_of(column)
        if seal and seal[0].dtype != pl.Boolean:  # Polars foresees no change for a sum of two.
            raise _altered(self.name)
        fields = self.fields(parameters)
        if self._counted:
            self._require_alike(parameters.struct.field(COUNT), fields)
        if not self.children:
            return [_Component(FAMILIES[self.name], self._reader(batch, fields))]
        if self.name == "mixture":
            return list(self._mixed(batch, fields))
        numbers = [_floats(batch, field) for field in fields[1:]]
        move = _Component.stretched if self.name == "affine" else _Component.clipped
        return [move(part, *numbers) for part in self.children[0].components(batch, fields[0])]

    def _mixed(self, batch: Batch, fields: list[pl.Series]) -> Iterator[_Component]:
        weights = [_floats(batch, field) for field in fields[1::2]]
        total = sum(np.where(weight >= 0, weight, math.nan) for weight in weights)
        for child, column, weight in zip(self.children, fields[::2], weights, strict=True):
            # A component with weight 0 is not looked at, so its nulls do not count.
            missing, batch.missing = batch.missing, None
            parts = child.components(batch, column)
            absent, batch.missing = batch.missing, missing
            if absent is not None:
                batch.mark_missing(absent & pl.Series(weight != 0))
            share = weight / total
            for part in parts:
                yield part._replace(weight=np.where(share == 0, 0.0, share * part.weight))


def _holds_float32(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_holds_float32(field.dtype) for field in dtype.fields)
    return _holds_float32(dtype.inner) if dtype.is_nested() else bool(dtype == pl.Float32)


def _floats(batch: Batch, column: pl.Series) -> Any:
    """The numbers as Float64, and only one of them if all are equal, which saves passes."""
    numbers = batch.numbers(column)
    same = len(numbers) and numbers[0] == numbers[-1] and (numbers == numbers[0]).all()
    return np.asarray(numbers[:1] if same else numbers, np.float64)


def _altered(name: str) -> BindingError:
    return BindingError(
        f"Arithmetic was applied to this {name} forecast, and it changed every parameter alike.",
        Advice("use_affine", "To shift or scale it, use pu.forecast.affine."),
    )


def _not_a_forecast(name: str, dtype: Any) -> BindingError:
    if isinstance(dtype, pl.List) and is_forecast(dtype.inner):
        return BindingError(f"{name} holds a list of forecasts in each row; explode it first.")
    fields = dtype.fields if isinstance(dtype, pl.Struct) else []
    kinds = [field.name for field in fields if is_forecast(pl.Struct([field]))]
    if len(kinds) > 1:
        return BindingError(
            f"{name} joins forecasts from {listed(kinds)}, as when/then/otherwise or concat does, "
            "and a column holds only one kind.",
            Advice(
                "use_mixture",
                "To let each row pick, use pu.forecast.mixture([first, second], "
                "weights=[condition, ~condition]).",
            ),
        )
    return BindingError(
        f"{name} is not a forecast.",
        Advice(
            "make_forecast",
            "Say what the columns mean with pu.forecast, such as pu.forecast.normal(mean='m', "
            "sd='s'), pu.forecast.samples('draws') or pu.forecast.point('value').",
        ),
    )


class Forecast:
    """What kernels need to know of a forecast column, from the Struct that gathers it.

    With `as_written`, whoever calls `read` has turned narrow floats into the decimals they show.
    """

    def __init__(self, gathered: pl.Struct, as_written: bool = False) -> None:
        self.as_written, gathered = as_written, widened(gathered) if as_written else gathered
        only = gathered.fields[0].dtype if len(gathered.fields) == 1 else None
        self._root = _Node(listed(field.name for field in gathered.fields), only)
        self.name, names = self._root.name, list(self._root.names())
        self.families = [FAMILIES[name] for name in names if name in FAMILIES]
        self.has_float32_atoms = self._root.has_float32_atoms()
        self.has_mode = len(names) == 1 and self.families[0].has_mode
        self.requirement = "; ".join(
            f"{name} needs {_REQUIREMENTS.get(name) or FAMILIES[name].requirement}"
            for name in dict.fromkeys(names)
        )
        # The compiled code depends on which families occur, but not on their order or number.
        prototypes = {type(f.prototype).__name__: f.prototype for f in self.families}
        self._kinds = sorted(prototypes)
        moved = [Moved(prototypes[kind], 0.0, 1.0, 0.0, 0.0) for kind in self._kinds]
        self.prototype: Any = self.families[0].prototype
        if "mixture" in names:
            self.prototype = functools.reduce(lambda r, m: Either(m, r), moved[::-1], Neither())  # type: ignore[arg-type, return-value]
        elif len(names) > 1:
            self.prototype = moved[0]

    def parameters(self, receiver: pl.Series) -> pl.Series:
        return struct_of(self._root.order, self._root.fields(fields_of(fields_of(receiver)[0])[0]))

    def read(self, batch: Batch, receiver: pl.Series) -> Rows:
        with np.errstate(all="ignore"):
            parts = self._root.components(batch, fields_of(receiver)[0])
        if not self._root.children:
            return parts[0].rows
        moves = table_of([batch.view(np.atleast_1d(n)) for part in parts for n in part[2:]])
        if not isinstance(self.prototype, Either):
            return parts[0].rows._replace(moves=moves)
        # The components' arrays are joined end to end, and a table says where each one's lie.
        arrays: list[Any] = [[part.rows[i] for part in parts] for i in range(4)]
        table = [[self._kinds.index(type(part.family.prototype).__name__) for part in parts]]
        for lengths in ([len(array) for array in field] for field in arrays):
            table += np.cumsum([0, *lengths[:-1]]).tolist(), np.cumsum(lengths).tolist()
        longest = max(part.rows.longest for part in parts)
        joined: list[Any] = [np.concatenate(field) for field in arrays]
        return Rows(*joined)._replace(longest=longest, moves=moves, parts=np.array(table).T.copy())
