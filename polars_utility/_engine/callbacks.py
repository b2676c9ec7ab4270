"""A loss compiled on its own, which kernels call through a pointer.

So the integrator and the search are compiled once, whatever the loss.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from polars_utility._engine.jit import inlined
from polars_utility._engine.lanes import Array, call

# The first of a callback's parameters counts how often it has raised. The loss's own follow.
RAISED = 0

# Numba never unloads machine code, so nothing is gained by dropping what points to it.
_loaded: list[Any] = []


@inlined
class Callback(NamedTuple):
    address: int

    def loss_at(self, actual: float, prediction: float, parameters: Array) -> float:
        """NaN if the function raises."""
        return call(self.address, actual, prediction, parameters)


def compile_inner(function: Callable[..., Any]) -> Any:
    """A user's function for a callback to call, with its indices checked."""
    import numba

    from polars_utility._engine.linking import LinkedOnly

    _allow_float_of_flag()
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(
        function, error_model="numpy", boundscheck=True, pipeline_class=LinkedOnly, **wrappers
    )


@functools.cache
def _allow_float_of_flag() -> None:
    """Numba has `int(a > b)`, but not `float(a > b)`."""
    import numba

    def of_flag(flag: Any) -> Any:
        return (lambda flag: 1.0 if flag else 0.0) if flag == numba.boolean else None

    numba.extending.overload(float, strict=False)(of_flag)


class CompilationError(Exception):
    """Numba cannot compile a user's function. The message is Numba's report."""


def compile_caller(body: str, function: Any, names: Mapping[str, Any]) -> Callback | None:
    """A callback that calls `function`, from `compile_inner`, as `f`.

    Returns None if the function does not always return one number.
    """
    import numba

    try:
        callback = compile_callback(body, {"f": function, **names})
    except (numba.core.errors.NumbaError, numba.core.errors.UnsupportedBytecodeError) as error:
        if function.signatures:
            return None
        raise CompilationError(str(error)) from None
    returned = function.nopython_signatures[0].return_type
    return callback if isinstance(returned, numba.types.Number | numba.types.Boolean) else None


def compile_callback(body: str, names: Mapping[str, Callable[..., Any]]) -> Callback:
    """Compile an expression in `actual`, `prediction` and `values[1]` and so on.

    It is text because Numba cannot spread an array over a function's arguments.
    """
    import numba

    from polars_utility._engine.compiler import register_marked

    register_marked()
    scope: dict[str, Any] = {**names, "nan": math.nan}
    # A C function cannot raise, and would otherwise return 0.
    exec(
        f"def loss(actual, prediction, values):\n try: return {body}\n"
        f" except:\n  values[{RAISED}] += 1\n  return nan",
        scope,
    )
    number = numba.float64
    signature = number(number, number, numba.types.CPointer(number))
    _loaded.append(function := numba.cfunc(signature, error_model="numpy")(scope["loss"]))
    return Callback(function.address)
