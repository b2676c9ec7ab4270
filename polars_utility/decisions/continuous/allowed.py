"""The values that a prediction may take: within bounds, on a step, or among choices."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.decimals import as_decimal, as_decimals
from polars_utility._engine.expressions import Parameter, as_expression, is_number
from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.forecast.rounding import moved

Bounds = tuple[Parameter | None, Parameter | None]
REASONS = {
    faults.NOTHING_ALLOWED: "no allowed value is within the bounds, or the step is not above 0"
}


class Restrictions:
    """The options as the user gave them. `extras` are the bounds, then any step.

    `least` is the lower bound where none is given.
    """

    def __init__(
        self,
        bounds: Bounds | None,
        step: Parameter | None,
        choices: Iterable[float] | None,
        least: float = -math.inf,
    ) -> None:
        if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            raise SpecificationError(
                f"bounds is (lower, upper), either may be None; got {bounds!r}."
            )
        if step is not None and choices is not None:
            raise SpecificationError("Give step or choices, not both.")
        lower, upper, step = (as_decimal(v) for v in (*(bounds or (None, None)), step))
        lower, upper = least if lower is None else lower, math.inf if upper is None else upper
        # Whether the user has said nothing on how low a prediction may be.
        self.open = bounds is None and choices is None
        self.gapped = step is not None or choices is not None
        parts = {"lower bound": lower, "upper bound": upper, "step": step}
        self.extras: list[tuple[str, pl.Expr]] = []
        if bounds is not None or self.gapped or least > -math.inf:
            self.extras = [
                (
                    f"The {name}",
                    as_shown(value, name) if self.gapped else as_expression(value, name),
                )
                for name, value in parts.items()
                if value is not None
            ]
        listed = [as_decimal(c) for c in choices] if isinstance(choices, Iterable) else []
        if choices is not None and not (
            listed and all(is_number(c) and math.isfinite(c) for c in listed)
        ):
            raise SpecificationError(f"choices must be a list of finite numbers, not {choices!r}.")
        self.choices = np.unique(np.array(listed, np.float64))
        low, high = (
            float(v) if is_number(v) else default
            for v, default in ((lower, -math.inf), (upper, math.inf))
        )
        if is_number(step) and not 0 < step < math.inf:
            raise SpecificationError(f"step must be above 0, not {step!r}.")
        if not narrowed(
            low, high, float(step) if is_number(step) else 0.0, self.choices
        ).possible():
            raise SpecificationError(f"No allowed value lies within the bounds {bounds!r}.")


def as_shown(value: Parameter, what: str) -> pl.Expr:
    """A step, bound or price as an expression, in which a Float32 0.1 is 0.1."""
    expression = as_expression(as_decimal(value), what)
    return expression if is_number(value) else expression.pipe_with_dtype(as_decimals)


@inlined
class Allowed(NamedTuple):
    """The bounds are themselves allowed, where finite. A step of 0 is none."""

    lower: float
    upper: float
    step: float
    choices: Array

    def possible(self) -> bool:
        return self.lower <= self.upper and self.lower < math.inf and self.upper > -math.inf

    def gapped(self) -> bool:
        return self.step > 0 or len(self.choices) > 0

    def around(self, x: float) -> tuple[float, float]:
        """The nearest allowed values on each side; the same twice at a bound or on one."""
        below = above = min(max(x, self.lower), self.upper)
        if self.lower < x < self.upper and self.gapped():
            below, above = _neighbours(x, self.step, self.choices)
        return max(below, self.lower), min(above, self.upper)


@compiled
def _neighbours(x: float, step: float, choices: Array) -> tuple[float, float]:
    if len(choices):
        # Numba's searchsorted would add a quarter of a second to every first call.
        low, high = 0, len(choices)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if choices[middle] <= x else (low, middle)
        below = choices[low - 1] if low else -math.inf
        return below, below if below == x else choices[low] if low < len(choices) else math.inf
    steps, per_unit = x / step, 1 / step
    if abs(steps - np.rint(steps)) <= 1e-15 * abs(steps):
        steps = np.rint(steps)
    # Dividing gives 0.3 where multiplying gives 0.30000000000000004.
    if per_unit == np.rint(per_unit):
        return np.floor(steps) / per_unit + 0.0, np.ceil(steps) / per_unit + 0.0
    return moved(0.0, step, np.floor(steps)), moved(0.0, step, np.ceil(steps))


@inlined
def narrowed(lower: float, upper: float, step: float, choices: Array) -> Allowed:
    """Move the bounds in to the nearest allowed values, unless they lie on one."""
    if len(choices) or (step and abs(lower) < math.inf):
        below, above = _neighbours(lower, step, choices)
        lower = above if below < above else lower
    if len(choices) or (step and abs(upper) < math.inf):
        below, above = _neighbours(upper, step, choices)
        upper = below if below < above else upper
    return Allowed(lower, upper, step, choices)


@inlined
def read_allowed(sources: Array, choices: Array, row: int) -> Allowed:
    if not len(sources):
        return Allowed(-math.inf, math.inf, 0.0, choices)
    lower, upper = number(sources, 0, row), number(sources, 1, row)
    step = number(sources, 2, row) if len(sources) > 2 else 0.0
    if not lower <= upper or (len(sources) > 2 and not 0 < step < math.inf):
        return Allowed(math.nan, math.nan, 0.0, choices)
    return narrowed(lower, upper, step, choices)
