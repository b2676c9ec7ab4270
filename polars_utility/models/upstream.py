"""What the steps of a pipeline do to a column before its last step sees it."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.models.wrappers import is_a, steps


def changed_upstream(names: Sequence[str]) -> tuple[str, Any] | None:
    """A column and the step that changes its numbers, in a pipeline whose last step is calling."""
    for pipeline, features in _pipelines_being_fitted():
        # A step that cannot run a second time shows nothing, and may well be harmless.
        with contextlib.suppress(Exception):
            if found := _first_change(_transformers(steps(pipeline)[:-1]), features, names):
                return found
    return None


def _pipelines_being_fitted() -> Iterator[tuple[Any, Any]]:
    """Each with its input. A pipeline tells its steps nothing, so this reads the stack."""
    frame, inside = inspect.currentframe(), list[Any]()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "fit" and "X" in frame.f_locals:
            model = frame.f_locals.get("self")
            if is_a(model, "Pipeline") and any(steps(model)[-1] is inner for inner in inside):
                yield model, frame.f_locals["X"]
            inside.append(model)


def _transformers(given: Sequence[Any]) -> Iterator[Any]:
    for step in given:
        if is_a(step, "Pipeline"):
            yield from _transformers(steps(step))
        else:
            yield step


def _first_change(
    transformers: Iterator[Any], features: Any, names: Sequence[str]
) -> tuple[str, Any] | None:
    """A step may make a column, or fill its missing values. It may also write to its input."""
    known = _numbers(features, names)
    for step in transformers:
        features = step.transform(copy.copy(features))
        for name, after in _numbers(features, names).items():
            before = known.get(name, after)
            if not (np.isclose(after, before, rtol=1e-6, atol=0) | ~np.isfinite(before)).all():
                return name, step
            known[name] = after
    return None


def _numbers(features: Any, names: Sequence[str]) -> dict[str, Array]:
    present = list(getattr(features, "columns", ()))
    columns = (pl.Series(name, features[name]) for name in names if name in present)
    return {c.name: c.cast(pl.Float64).to_numpy().copy() for c in columns if c.dtype.is_numeric()}
