"""What every loss provides."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol, Self

import polars as pl

from polars_utility._engine.callbacks import Callback, compile_callback
from polars_utility._engine.expressions import Parameter, as_expression, is_number
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.forecast.family import Distribution


class Rule(Protocol):
    """One row's loss inside a kernel: a NamedTuple of its parameters."""

    def at_row(self, sources: Array, row: int) -> Self: ...
    def valid(self) -> bool: ...
    def cost(self, actual: float, prediction: float) -> float: ...
    def convex(self) -> bool: ...
    def diverges(self, forecast: Distribution) -> bool: ...

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        """What minimises the expected loss plus `slope` times the prediction; NaN if unknown.

        The slope is the worth of a shared budget. It is 0 unless the loss is convex.
        """

    def risk(self, forecast: Distribution, prediction: float) -> float:
        """The expected loss, or NaN if it must be integrated."""


class RuleDefaults:
    """What a `Rule` is taken to be, unless it says otherwise."""

    def convex(self) -> bool:
        return True

    def diverges(self, forecast: Distribution) -> bool:
        return False

    def optimum(self, forecast: Distribution, slope: float, memo: Array) -> float:
        return math.nan

    def risk(self, forecast: Distribution, prediction: float) -> float:
        return math.nan


@dataclass(frozen=True, repr=False, eq=False)
class Loss:
    """A loss or utility over a continuous outcome, from `pu.losses` or `pu.LossFunction`.

    Attributes:
        name: What made it, such as "linear".
        parameters: Pairs of a name and a number, column name or expression.

    Examples:
        >>> pu.losses.linear(under="margin")
        linear(under=margin, over=1)
    """

    name: str
    parameters: tuple[tuple[str, Parameter], ...]
    # An instance of the `Rule`, which selects the compiled code.
    prototype: Any
    requirement: str

    @property
    def extras(self) -> list[tuple[str, pl.Expr]]:
        return [(f"The loss's {k}", as_expression(value, k)) for k, value in self.parameters]

    def _callback(self) -> Callback:
        return _compiled_rule(self.prototype.__class__)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={value}' for k, value in self.parameters)})"


def callback_of(loss: Loss) -> Callback:
    """The loss as a C function, for integration and search."""
    return loss._callback()


def built_in(name: str, rule: Any, requirement: str, /, **parameters: Parameter) -> Loss:
    """Numbers are checked now; columns, row by row."""
    loss = Loss(name, tuple(parameters.items()), rule(*[0.0] * len(parameters)), requirement)
    numbers = [float(v) if is_number(v) else 0.5 for v in parameters.values()]
    if loss.extras and not rule(*numbers).valid():
        raise SpecificationError(f"{loss} needs {requirement}.")
    return loss


def as_loss(loss: Any) -> Loss:
    if not isinstance(loss, Loss):
        raise SpecificationError(
            "Expected a loss, such as pu.losses.squared() or pu.LossFunction(f), not "
            f"{getattr(loss, '__name__', type(loss).__name__)}."
        )
    return loss


@functools.cache
def _compiled_rule(rule: Any) -> Callback:
    arguments = ", ".join(f"values[{i + 1}]" for i in range(len(rule._fields)))
    return compile_callback(f"rule({arguments}).cost(actual, prediction)", {"rule": rule})
