"""Shares the rows of one large batch among threads.

An eager query hands over a whole column on one thread. The work given here must not call Polars:
its own threads may all be waiting for us.
"""

import functools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import polars as pl

# Costs are in rough nanoseconds.
_worth_sharing = ContextVar("worth_sharing", default=600_000)
_WORTH_SHARING_WHILE_STREAMING = 8_000_000
_SLAB = 500_000
# Python hears Ctrl-C only between slabs.
_LONGEST_SLAB = 100_000_000


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(pl.thread_pool_size(), thread_name_prefix="polars-utility")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)

_callers: set[int] = set()


def while_streaming[T](work: Callable[[], T]) -> T:
    """Other batches keep the other cores busy then, so only a long one is worth sharing."""
    earlier = _worth_sharing.set(_WORTH_SHARING_WHILE_STREAMING)
    try:
        return work()
    finally:
        _worth_sharing.reset(earlier)


def share(work: Callable[[int, int], int], height: int, row_cost: float) -> int:
    """Call `work(start, stop)` over all rows, and add up what it returns."""
    if height * row_cost < _worth_sharing.get():
        return work(0, height) if height else 0
    step = max(1, int(min(max(_SLAB, height * row_cost / 64), _LONGEST_SLAB) / row_cost))
    step += -step % 64 if step > 8 else 0
    starts = deque(range(0, height, step))

    def drain() -> int:
        total = 0
        try:
            while True:
                try:
                    start = starts.popleft()
                except IndexError:
                    return total
                total += work(start, min(start + step, height))
        finally:
            starts.clear()

    # Streaming queries call from several threads already; only idle cores get a helper.
    _callers.add(id(starts))
    helpers = [_pool().submit(drain) for _ in range(pl.thread_pool_size() - len(_callers))]
    try:
        total = drain()
    finally:
        _callers.discard(id(starts))
        # Helpers write into the caller's memory, so they must end before it is freed.
        shares = [helper.result() for helper in helpers if not helper.cancel()]
    return total + sum(shares)
