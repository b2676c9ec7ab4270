"""A user's function together with the values that it reads, as they are now."""

import dis
import inspect
import sys
import types
from annotationlib import Format
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_LIBRARIES = {"numpy", "scipy", "numba", "pandas", "polars", *sys.stdlib_module_names}
# A longer array is data, and trying each of its numbers for every row would take too long.
_MOST_ELEMENTS = 256


def rebuilt(function: Any, wrap: Callable[[Any], Any] = lambda copy: copy) -> Any:
    """A copy of the function, and of the user's functions that it calls, each passed to `wrap`.

    A copy has globals and a closure of its own, so later changes do not reach it, and it is pickled
    by value.
    """
    seen: dict[Any, Any] = {}

    def held(value: Any, names: list[str], within: tuple[Any, ...] = ()) -> Any:
        if isinstance(value, types.ModuleType):
            if _is_library(value.__name__) or value in within:
                return value
            module = types.ModuleType(f"{value.__name__} (copy)")
            for name in vars(value).keys() & names:
                setattr(module, name, held(getattr(value, name), names, (*within, value)))
            return module
        # What the user compiled beside the function is compiled again, with its indices checked.
        if getattr(getattr(value, "py_func", None), "__module__", None) == function.__module__:
            value = getattr(value, "py_func", value)
        return (
            copied(value)
            if inspect.isfunction(value) and not _is_library(value.__module__)
            else value
        )

    def copied(original: Any) -> Any:
        if original not in seen:
            code, defaults = original.__code__, original.__defaults__
            if code.co_kwonlyargcount:  # Numba mishandles these, so they become positional.
                count = code.co_argcount + code.co_kwonlyargcount
                code = code.replace(co_argcount=count, co_kwonlyargcount=0)
                declared = signature_of(original).parameters.values()
                defaults = tuple(None if p.default is p.empty else p.default for p in declared)
            # It belongs to no module, or else Numba would import that wherever it is compiled.
            scope = {"__builtins__": original.__builtins__}
            cells = tuple(types.CellType() for _ in original.__closure__ or ())
            seen[original] = wrap(types.FunctionType(code, scope, None, defaults, cells))
            names = sorted({name for part in _codes(code) for name in part.co_names})
            for name in names:
                if name in original.__globals__:
                    scope[name] = held(original.__globals__[name], names)
            for cell, source in zip(cells, original.__closure__ or (), strict=True):
                cell.cell_contents = held(source.cell_contents, names)
        return seen[original]

    return copied(function)


def signature_of(function: Any) -> inspect.Signature:
    """The annotations are not evaluated, since they may name what only a type checker imports."""
    return inspect.signature(function, follow_wrapped=False, annotation_format=Format.STRING)


def _is_library(module: str | None) -> bool:
    return module != "__main__" and (module or "").partition(".")[0] in _LIBRARIES


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _constants(code: types.CodeType) -> list[Any]:
    """Small whole numbers are part of their instructions, and so are not in `co_consts`."""
    loads = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"
    return [step.argval for step in dis.get_instructions(code) if step.opname in loads]


def names_in(function: Any) -> set[str]:
    """The globals and attributes that a function and its helpers name."""
    copies: list[Any] = []
    rebuilt(function, copies.append)
    return {name for copy in copies for code in _codes(copy.__code__) for name in code.co_names}


def numbers_in(function: Any) -> list[float]:
    """0 and the numbers that a function and its helpers name, near which it is likely to change.

    The elements of arrays and tuples come last.
    """
    scalars, elements, seen = [0.0], list[float](), set[tuple[Any, str]]()

    def visit(value: Any, names: list[str], found: list[float]) -> None:
        value = getattr(value, "py_func", value) if callable(value) else value
        if isinstance(value, int | float | np.integer | np.floating):
            found += [float(value)] if -1e18 < value < 1e18 else []
        elif isinstance(value, np.ndarray) and value.size <= _MOST_ELEMENTS:
            visit(value.ravel().tolist(), names, found)
        elif isinstance(value, tuple | list | frozenset) and len(value) <= _MOST_ELEMENTS:
            for item in value:
                visit(item, names, elements)
        elif isinstance(value, types.ModuleType) and not _is_library(value.__name__):
            for name in names:
                if name in vars(value) and (value, name) not in seen:
                    seen.add((value, name))
                    visit(vars(value)[name], names, found)
        elif inspect.isfunction(value) and (value, "") not in seen:
            seen.add((value, ""))
            if value is not function and _is_library(value.__module__):
                return
            codes = list(_codes(value.__code__))
            names = sorted({name for code in codes for name in code.co_names})
            for item in (
                *(constant for code in codes for constant in _constants(code)),
                *(cell.cell_contents for cell in value.__closure__ or ()),
                *(value.__globals__.get(name) for name in names),
                *(value.__defaults__ or ()),
                *(value.__kwdefaults__ or {}).values(),
            ):
                visit(item, names, scalars)

    visit(function, [], scalars)
    return list(dict.fromkeys(scalars + elements))
