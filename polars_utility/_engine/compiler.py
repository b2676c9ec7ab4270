"""Hands marked code to Numba. Importing this module loads Numba."""

import functools
import inspect
import re
import threading
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding
from numba.extending import get_cython_function_address, overload, overload_method

from polars_utility._engine import jit, lowering
from polars_utility._engine.cache import Cache
from polars_utility._engine.linking import LinkedOnly
from polars_utility.errors import SpecificationError

OPTIONS = {"_nrt": False, "error_model": "numpy"}
_INNER_OPTIONS = {**OPTIONS, "no_cfunc_wrapper": True, "pipeline_class": LinkedOnly}
_lock = threading.RLock()
_method_names: set[str] = set()
_classes: set[type] = set()


def dispatcher(function: Callable[..., Any], needs_scipy: bool) -> Any:
    """The compiled form of a kernel; threads that ask at once share it."""
    if numba.config.DISABLE_JIT:
        raise SpecificationError(
            "polars_utility needs Numba's compiler, which NUMBA_DISABLE_JIT turns off. Unset it."
        )
    with _lock:
        register_marked()
        while needs_scipy and jit.unbound:
            _register_special(jit.unbound.pop())
        return _dispatcher(function)


@functools.cache
def _dispatcher(function: Callable[..., Any]) -> Any:
    result = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    result._cache = Cache(function)
    return result


def callback(function: Callable[..., float]) -> Any:
    """Compile `function(actual, prediction, parameters)` for `lanes.call`; see its `.address`."""
    register_marked()
    number = numba.float64
    return numba.cfunc(number(number, number, numba.types.CPointer(number)), error_model="numpy")(
        function
    )


def register_marked() -> None:
    with _lock:
        while jit.unregistered:
            code, inline = jit.unregistered.pop()
            if isinstance(code, type):
                _register_methods(code)
            else:
                _register_function(code, inline)


def _register_function(function: Callable[..., Any], inline: bool) -> None:
    options = {**_INNER_OPTIONS, "forceinline": inline}
    overload(function, jit_options=options, strict=False)(lambda *_: function)


def _register_special(stub: Callable[..., float]) -> None:
    from scipy.special import cython_special

    arity = len(inspect.signature(stub).parameters)
    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)"
    # A function with variants for several types has a numbered export for each.
    export = next(
        name
        for name, capsule in cython_special.__pyx_capi__.items()
        if re.fullmatch(rf"(__pyx_fuse_[0-9_]+)?{stub.__name__}", name) and wanted in repr(capsule)
    )
    symbol = f"polars_utility_{stub.__name__}"
    binding.add_symbol(symbol, get_cython_function_address(cython_special.__name__, export))
    lowering.define_external(stub, symbol)


def _register_methods(cls: type) -> None:
    _classes.add(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and name[0] != "_" and name not in _method_names:
            _method_names.add(name)
            _register_method(name, inspect.signature(member))


def _register_method(name: str, signature: inspect.Signature) -> None:
    # Numba keeps one template for a method name, so it must serve every class,
    # and methods that share a name must share their parameters.
    def pick(self: Any, *_: Any) -> Any:
        return getattr(self.instance_class, name, None) if self.instance_class in _classes else None

    pick.__signature__ = signature  # type: ignore[attr-defined]
    options = {**_INNER_OPTIONS, "forceinline": True}
    overload_method(numba.types.BaseNamedTuple, name, jit_options=options, strict=False)(pick)
