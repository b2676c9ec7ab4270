"""Losses and utilities that users write as plain Python functions."""

import inspect
import itertools
import math
import pickle
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from polars_utility._engine.callbacks import (
    Callback,
    CompilationError,
    compile_caller,
    compile_inner,
)
from polars_utility._engine.expressions import Parameter, is_number
from polars_utility._engine.jit import inheriting
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.losses.loss import Loss, RuleDefaults
from polars_utility.losses.snapshot import names_in, numbers_in, rebuilt, signature_of


@inheriting(RuleDefaults)
class Unknown(NamedTuple):
    """Nothing is known of a user's function, so all is left to integration and search."""

    has_nan: bool

    def at_row(self, sources: Array, row: int) -> Unknown:
        has_nan = False
        for i in range(len(sources)):
            has_nan |= math.isnan(number(sources, i, row))
        return Unknown(has_nan)

    def valid(self) -> bool:
        return not self.has_nan

    def cost(self, actual: float, prediction: float) -> float:
        return math.nan

    def convex(self) -> bool:
        return False


# Compiled code stays in memory for good, so equal functions share it.
_compiled: dict[tuple[bytes, str], Callback] = {}
_lock = threading.Lock()


_PREDICTED = {
    "prediction", "predictions", "predicted", "pred", "preds", "ypred", "yhat", "hat", "forecast",
    "estimate", "guess", "decision", "action", "order", "ordered", "stock", "q",
}  # fmt: skip
_ACTUAL = {
    "actual", "actuals", "true", "ytrue", "truth", "outcome", "observed", "observation", "obs",
    "realized", "demand",
}  # fmt: skip

# The sign that a function's whole name asks for. Part of one says nothing, as in `lost_profit`.
_SIGNS = dict.fromkeys(["loss", "cost", "penalty", "regret"], 1)
_SIGNS |= dict.fromkeys(["profit", "utility", "revenue", "payoff", "reward", "gain"], -1)


def _leaning(argument: str) -> int:
    """1 for a name that speaks of the prediction, -1 for one that speaks of the outcome, or 0."""
    words = set(argument.lower().split("_"))
    return bool(words & _PREDICTED) - bool(words & _ACTUAL)


class _Function(Loss):
    _sign: ClassVar[int]
    # The pickled function with all that it reads. Every process compiles these same bytes.
    _snapshot: bytes
    _call: str
    _numbers: list[float]
    _names: set[str]

    def __init__(self, f: Callable[..., float], /, **parameters: Parameter) -> None:
        import cloudpickle

        name = f"{type(self).__name__}[{getattr(f, '__name__', type(f).__name__)}]"
        super().__init__(
            name, tuple(parameters.items()), Unknown(False), "parameters that are not NaN"
        )
        function = getattr(f, "py_func", f)
        if not inspect.isfunction(function):
            raise SpecificationError(
                f"{name} needs a plain function or lambda. Pass fixed arguments as keywords: "
                f"{type(self).__name__}(f, margin=2)."
            )
        if _SIGNS.get(function.__name__.lower()) == -self._sign:
            goal, other = ("small", "Utility") if self._sign > 0 else ("large", "Loss")
            raise SpecificationError(
                f"{name} would make {function.__name__} as {goal} as possible. Use "
                f"pu.{other}Function, or rename the function if that is meant."
            )
        signature = signature_of(function)
        try:
            signature.bind(0.0, 0.0, **parameters)
        except TypeError as error:
            call = ", ".join(["actual", "prediction", *(f"{key}=..." for key in parameters)])
            raise SpecificationError(f"{name} cannot be called as f({call}): {error}.") from None
        declared = list(signature.parameters.values())
        if any(item.kind in (item.VAR_KEYWORD, item.VAR_POSITIONAL) for item in declared):
            raise SpecificationError(f"{name} must name each parameter, without * or **.")
        if len(declared) > 1 and _leaning(declared[0].name) > _leaning(declared[1].name):
            first, second = declared[0].name, declared[1].name
            raise SpecificationError(
                f"{name} takes ({first}, {second}), but it is called with the actual value first "
                f"and the prediction second. Write ({second}, {first}), or rename them if "
                f"{first} is the actual value."
            )
        slots = {key: f"values[{i}]" for i, key in enumerate(parameters, 1)}
        arguments = [slots.get(item.name, f"default_{item.name}") for item in declared[2:]]
        call = f"{self._sign}.0 * f({', '.join(['actual', 'prediction', *arguments])})"
        try:
            snapshot = cloudpickle.dumps(rebuilt(function))
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise self._refusal(f"{error}.") from None
        vars(self).update(_snapshot=snapshot, _call=call)
        vars(self).update(_numbers=numbers_in(function), _names=names_in(function))
        self._callback()

    def _callback(self) -> Callback:
        key = self._snapshot, self._call
        with _lock:
            if key not in _compiled:
                _compiled[key] = self._compile()
            return _compiled[key]

    def _refusal(self, cause: str) -> SpecificationError:
        return SpecificationError(
            f"{self.name} cannot be compiled: {cause} Use floats, if, loops, math and NumPy "
            "scalar functions, and return a number on every path."
        )

    def _compile(self) -> Callback:
        plain = pickle.loads(self._snapshot)
        function = rebuilt(plain, compile_inner)
        declared = inspect.signature(plain).parameters
        defaults = {f"default_{key}": item.default for key, item in declared.items()}
        try:
            callback = compile_caller(self._call, function, defaults)
        except CompilationError as error:
            raise self._refusal(_cause(str(error))) from None
        if callback is None:
            raise self._refusal("it does not always return one number.")
        self._compare(plain, callback)
        return callback

    def _compare(self, plain: Any, callback: Callback) -> None:
        """Compiled integers wrap around and have no negative powers, so check against Python."""
        named = [number + 0.75 for number in sorted(self._numbers) if abs(number) <= 1e6]
        trials = [-7.25, -0.4, 0.3, 1.0, 2.6, 11.0, 130.5, *named[:: len(named) // 12 + 1]]
        given = {key: float(v) if is_number(v) else 2.0 for key, v in self.parameters}
        values = np.array([0.0, *given.values()])
        for actual, prediction in itertools.product(trials, repeat=2):
            try:
                with warnings.catch_warnings(action="error"):
                    wanted = float(plain(actual, prediction, **given))
            except Exception:  # Where Python gives no number, there is nothing to compare.
                continue
            found = self._sign * callback.loss_at(actual, prediction, values)
            if math.isfinite(wanted) and not math.isclose(found, wanted, rel_tol=1e-6):
                raise SpecificationError(
                    f"{self.name} gives {wanted} in Python for the actual value {actual} and the "
                    f"prediction {prediction}, but {found} when compiled. Compiled integers have "
                    "64 bits and no negative powers, so write them as floats: 10.0 ** -digits."
                )


def numbers_of(loss: Loss) -> list[float]:
    """The numbers that a user's function holds, or none for a built-in loss."""
    return loss._numbers if isinstance(loss, _Function) else []


def may_overflow(loss: Loss) -> bool:
    """Whether a user's function can pass through infinity on its way to a moderate number."""
    names = loss._names if isinstance(loss, _Function) else set()
    return any(name.startswith(("log", "sqrt", "asinh", "arcsinh")) for name in names) and any(
        name.startswith(("exp", "cosh", "sinh")) for name in names
    )


def _cause(report: str) -> str:
    """The line of a compiler report that names the cause, and the line of code that it blames."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[0-9;]*m", "", report).splitlines()]
    reason = next(line for line in lines if line and not line.startswith("Failed in"))
    reason = re.sub(r"Module\(<module '([\w.]+).*?>\)", r"\1", reason)
    blamed = next((lines[i - 1] for i, line in enumerate(lines) if line == "^"), "")
    return f"{reason[:200].rstrip('.:')}" + (f", in `{blamed}`." if blamed else ".")


class LossFunction(_Function):
    """A loss from a plain Python function on floats.

    It is compiled, so it may use `if`, loops, `math`, NumPy scalars, arrays and other such
    functions. What it reads from outside is copied now, and later changes do not reach it.

    Args:
        f: Called as `f(actual, prediction, **parameters)`.
        **parameters: Numbers, column names or expressions. Changing them needs no new compilation.

    Raises:
        SpecificationError: If `f` cannot be called so or compiled, or if its compiled form gives
            other numbers than Python does on some trial values.

    Examples:
        >>> def late_fee(actual, prediction, fee):
        ...     return fee if actual > prediction else prediction - actual
        >>> hours = pl.DataFrame({"hours": [[1, 2, 9]] * 2, "fee": [3, 30]})
        >>> promise = pu.predict(pu.forecast.samples("hours"), pu.LossFunction(late_fee, fee="fee"))
        >>> hours.select(promise).to_series().to_list()
        [2.0, 9.0]
    """

    _sign = 1


class UtilityFunction(_Function):
    """The same as `LossFunction`, for a function where larger is better.

    Args:
        f: Called as `f(actual, prediction, **parameters)`.
        **parameters: Numbers, column names or expressions.

    Raises:
        SpecificationError: If `f` cannot be called so or compiled, or if its compiled form gives
            other numbers than Python does on some trial values.

    Examples:
        >>> profit = pu.UtilityFunction(lambda demand, order: 5 * min(demand, order) - 2 * order)
        >>> pl.select(pu.predict(pu.forecast.poisson(mean=20), profit)).item()
        21.0
    """

    _sign = -1
