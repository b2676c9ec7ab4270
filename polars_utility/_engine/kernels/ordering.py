"""Sorting and selection in place. Numba's own allocate memory, and cannot carry weights along."""

import math

import numpy as np

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.lanes import Array

_FEW = 48


@compiled
def select(values: Array, weights: Array, target: float) -> float:
    """Quickselect: the smallest value with at least `target` of the weight at or below it."""
    low, high = 0, len(values)
    while high - low > 1:
        a, b, c = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        split, mass = _partition(values, weights, low, high, pivot)
        if split == low:
            # The pivot is the smallest, so move it and its equals instead.
            split, mass = _partition(values, weights, low, high, np.nextafter(pivot, math.inf))
            if mass >= target or split in (low, high):  # Nothing lies above infinity.
                return pivot  # type: ignore[no-any-return]
        if mass >= target:
            high = split
        else:
            low, target = split, target - mass
    return values[low]  # type: ignore[no-any-return]


@inlined
def _partition(
    values: Array, weights: Array, low: int, high: int, pivot: float
) -> tuple[int, float]:
    """Move the values below the pivot to the front, without branching on any."""
    split, mass = np.uint64(low), 0.0
    for i in range(np.uint64(low), np.uint64(high)):
        value = values[i]
        values[i], values[split] = values[split], value
        if len(weights):
            weight = weights[i]
            weights[i], weights[split] = weights[split], weight
            mass += weight * (value < pivot)
        split += np.uint64(value < pivot)
    return np.int64(split), mass if len(weights) else np.int64(split) - low  # type: ignore[return-value]


@compiled
def sort_together(values: Array, weights: Array) -> None:
    """Sort by value: by insertion if there are few, else by heapsort. Any `weights` follow."""
    size = len(values)
    if size <= _FEW:
        for i in range(1, size):
            at = i
            while at and values[at - 1] > values[at]:
                _swap(values, weights, at - 1, at)
                at -= 1
        return
    for step in range(size // 2 + size - 1, 0, -1):
        root, end = max(step - size, 0), min(step, size)
        if step < size:
            _swap(values, weights, 0, end)
        while 2 * root + 1 < end:
            child = 2 * root + 1
            child += child + 1 < end and values[child + 1] > values[child]
            if values[root] >= values[child]:
                break
            _swap(values, weights, root, child)
            root = child


@inlined
def _swap(values: Array, weights: Array, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]
    if len(weights):
        weights[i], weights[j] = weights[j], weights[i]
