"""A digest of all the code and constants that a kernel can reach, to name its cache entry.

It follows the names in the bytecode, so it needs no source files and works from a zip archive.
"""

import hashlib
import importlib
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]
# These turn every kernel into machine code, though no kernel names them.
_COMPILER = [f"{_PACKAGE}._engine.{name}" for name in ("lowering", "compiler", "linking")]


def digest_of(roots: Iterable[Any]) -> str:
    digest, seen = hashlib.sha256(), set[int]()
    for name in _COMPILER:
        loader: Any = importlib.import_module(name).__loader__
        digest.update(repr([*_describe_code(loader.get_code(name))]).encode())
    for root in roots:
        digest.update(repr([*_describe(root, seen)]).encode())
    return digest.hexdigest()


def _is_ours(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0] == _PACKAGE


def _describe(value: Any, seen: set[int]) -> Iterator[object]:
    if isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield type(value).__name__, len(value)
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, FunctionType | type):
        yield value.__qualname__
        if id(value) not in seen and _is_ours(value):
            seen.add(id(value))
            for part in _parts(value):
                yield from _describe(part, seen)
    elif isinstance(value, CodeType):
        yield from _describe_code(value)
    elif isinstance(value, int | float | complex | str | bytes | np.generic):
        yield value


def _parts(value: FunctionType | type) -> Iterator[Any]:
    if isinstance(value, type):
        yield getattr(value, "_fields", ())
        yield from (member for member in vars(value).values() if inspect.isfunction(member))
        return
    yield value.__code__
    yield value.__defaults__ or ()
    yield from (cell.cell_contents for cell in value.__closure__ or ())
    names = list(dict.fromkeys(_names(value.__code__)))
    for name in names:
        found = value.__globals__.get(name)
        if isinstance(found, ModuleType) and _is_ours(found):
            yield from (vars(found).get(attribute) for attribute in names)
        else:
            yield found


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _describe_code(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant)
        else:
            # The order of a set changes from process to process.
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
