"""Marks for code that Numba compiles. Numba itself loads at the first call of a kernel.

Compiled code releases the GIL and never allocates: callers pass it scratch space.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

# How kernels are run: `as_compiled` or `as_available`.
type Mode = Callable[[Callable[..., Any]], Callable[..., Any]]

# What the compiler has yet to hear of, and whether to inline it.
unregistered: list[tuple[Any, bool]] = []
unbound: list[Callable[..., float]] = []
_loaded: set[Callable[..., Any]] = set()
# After this many uses, running kernels in Python has taken about as long as loading Numba does.
_MOST_UNCOMPILED = 24
_uncompiled = itertools.count()


def compiled[T](code: T) -> T:
    """Let kernels call this function."""
    unregistered.append((code, False))
    return code


def inlined[T](code: T) -> T:
    """Let kernels call this function, or the methods of this NamedTuple, at no cost."""
    unregistered.append((code, True))
    return code


def inheriting[T](*bases: type) -> Callable[[T], T]:
    """Like `inlined`. A NamedTuple cannot have bases, so the methods that it lacks are copied."""

    def complete(cls: T) -> T:
        for base in bases:
            for name, method in vars(base).items():
                if name[0] != "_" and not hasattr(cls, name):
                    setattr(cls, name, method)
        return inlined(cls)

    return complete


def from_scipy[**P](stub: Callable[P, float]) -> Callable[P, float]:
    """Let a `scientific_kernel` call the function of this name in `scipy.special`."""
    unbound.append(stub)
    return stub


def scientific_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that loads SciPy, too."""
    return kernel(function, needs_scipy=True)


def kernel[**P, R](function: Callable[P, R], needs_scipy: bool = False) -> Callable[P, R]:
    """Compile this function when Python first calls it, and keep the result on disk."""

    @functools.cache
    def dispatcher() -> Any:
        from polars_utility._engine import compiler

        _loaded.add(function)
        return compiler.dispatcher(function, needs_scipy)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = dispatcher()(*args, **kwargs)
        return result

    return call


def as_compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return kernel


def as_available(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """For a few rows: the compiled kernel if it is in use already, else its source, run by Python.

    That saves loading Numba. It suits Float64 kernels, which give the same bits either way.
    """
    function: Callable[..., Any] = inspect.unwrap(kernel)
    if function in _loaded or next(_uncompiled) > _MOST_UNCOMPILED:
        return kernel
    return np.errstate(all="ignore")(function)
