"""A binary min-heap of rows, from which any row can be removed."""

from typing import NamedTuple

from polars_utility._engine.jit import compiled, inlined
from polars_utility._engine.lanes import Array


class Heap(NamedTuple):
    """`places`, unless empty, has where each row sits. Among equal keys, `order * row` decides."""

    keys: Array
    rows: Array
    places: Array
    order: int


@inlined
def put(heap: Heap, at: int, key: float, row: int) -> None:
    heap.keys[at], heap.rows[at] = key, row
    if len(heap.places):
        heap.places[row] = at


@inlined
def _before(heap: Heap, at: int, key: float, row: int) -> bool:
    own = heap.keys[at]
    return bool((own < key) | ((own == key) & (heap.order * heap.rows[at] < heap.order * row)))


@compiled
def sink(heap: Heap, size: int, at: int, key: float, row: int) -> None:
    """Place an entry at or below `at`."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _before(heap, child + 1, heap.keys[child], heap.rows[child])
        if not _before(heap, child, key, row):
            break
        put(heap, at, heap.keys[child], heap.rows[child])
        at = child
    put(heap, at, key, row)


@compiled
def replace(heap: Heap, size: int, at: int, key: float, row: int) -> None:
    """Put an entry in place of the one at `at`, or add it there at the end."""
    while at and not _before(heap, (at - 1) // 2, key, row):
        parent = (at - 1) // 2
        put(heap, at, heap.keys[parent], heap.rows[parent])
        at = parent
    sink(heap, size, at, key, row)


@inlined
def remove(heap: Heap, size: int, row: int) -> None:
    if heap.places[row] < size - 1:
        replace(heap, size - 1, heap.places[row], heap.keys[size - 1], heap.rows[size - 1])


@inlined
def arrange(heap: Heap, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        sink(heap, size, at, heap.keys[at], heap.rows[at])
