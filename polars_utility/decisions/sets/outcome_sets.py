"""The best set of outcomes, where a smaller set that holds the truth is worth more.

Among sets of one size, the likeliest outcomes are the best, so only the sizes need comparing.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, aligned, table_of
from polars_utility._engine.expressions import Columns, Step, is_number, named, rowwise
from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.rows import load_probabilities, record
from polars_utility._engine.kernels.ties import EPSILON, exceeds
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    bits,
    doubles,
    fetch,
    gather,
    larger,
    smaller,
    stash,
    where,
)
from polars_utility.decisions.allocation.heap import Heap, arrange, sink
from polars_utility.decisions.labelling import refusing_ids
from polars_utility.decisions.sets.lists import LabelLists
from polars_utility.errors import Advice, SpecificationError
from polars_utility.probabilities.binding import Outcomes, bind_without_table, stated
from polars_utility.probabilities.chain import chain_of, checking
from polars_utility.probabilities.complaints import complaint
from polars_utility.probabilities.layout import Layout


def decide_set(
    probabilities: Columns,
    worth: Iterable[float],
    *,
    outcomes: Outcomes = None,
    strict: bool = True,
) -> pl.Expr:
    """The set of outcomes with the largest expected worth, for when one answer would be a guess.

    Args:
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        worth: A set of k outcomes earns `worth[k - 1]` if it holds the truth, and else 0. No set
            is longer than this list.
        outcomes: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        A column `decision`: a List of outcomes, the likeliest first. A tie goes to the smaller set
        and to the outcome declared first.

    Raises:
        SpecificationError: `worth` is not a list of finite numbers of at least 0.
        BindingError: The columns do not match `outcomes`.
        InvalidDataError: A row's probabilities are not valid.

    Examples:
        >>> scores = pl.DataFrame({"cat": [0.9, 0.4], "dog": [0.05, 0.5], "car": [0.05, 0.1]})
        >>> scores.select(pu.decide_set(pl.all(), [1, 0.7, 0.5])).to_series().to_list()
        [['cat'], ['dog', 'cat']]
    """
    given, by_size = stated(outcomes), _as_worth(worth)

    def plan(dtype: pl.Struct) -> Step:
        layout = Layout(dtype)
        layout.refuse_logits()
        binding = bind_without_table(layout, given)
        width = len(binding.outcomes)
        earns = by_size[: max(1, len(np.trim_zeros(by_size[:width], "b")))].copy()
        hurdles, lists = _hurdles(earns), LabelLists(binding.outcomes, len(earns))

        def run(series: Sequence[pl.Series]) -> pl.Series:
            batch = Batch(series)
            settings = table_of(binding.read(batch, series[0])), earns, hurdles, batch.faults

            def work(start: int, stop: int, sizes: Array, codes: Array) -> tuple[int, int]:
                scratch = aligned(WIDTH * (width + 1)), np.empty(width), np.empty(width, np.int64)
                return _best_sets(start, stop, *settings, sizes, codes, *scratch)

            result = lists.fill(batch, work, 20 + 4 * width)
            return batch.finish(
                result, strict, lambda *at: complaint(binding.layout, series[0], *at)
            )

        return Step(run, lists.dtype)

    chain = chain_of(probabilities, strict)
    result = rowwise(checking(probabilities, lambda last: bind_without_table(last, given)), plan)
    return named(result if given else refusing_ids(chain, result), "decision")


def _as_worth(worth: Iterable[float]) -> Array:
    ordered = isinstance(worth, Iterable) and not isinstance(worth, str | Mapping | set | frozenset)
    numbers = list(worth) if ordered else []
    if not numbers or not all(is_number(n) and 0 <= float(n) < math.inf for n in numbers):
        raise SpecificationError(
            f"Each size of set needs a finite worth of at least 0, not {worth!r}.",
            Advice("worth_by_size", "Pass a list such as [1, 0.6, 0.4] for sets of one to three."),
        )
    return np.array(numbers, np.float64)


def _hurdles(worth: Array) -> Array:
    """A probability must exceed these times the best value to be of any use.

    A set that grows from k to k + 1 gains only if the new probability is above its value times
    `1 / worth[k] - 1 / worth[k - 1]`. At k - 1, the first line has the least of those for sets
    larger than k, and the second for sets of at most k.
    """
    with np.errstate(all="ignore"):
        steps = np.diff(1 / worth)
        steps = np.where(np.isfinite(steps) & (steps > 0), steps * (1 - 1e-9), -math.inf)
    beyond = np.minimum.accumulate(np.r_[math.inf, steps[::-1]])[::-1]
    return np.stack([beyond, np.minimum.accumulate(np.r_[math.inf, steps])])


@inlined
def _floor(probabilities: Array, width: int, worth: Array, hurdles: Array) -> Lanes:
    """A probability that every outcome of the best set reaches.

    The outcomes above one floor bound the best set's size and value, which gives a higher floor.
    """
    top = doubles(0.0)
    for k in range(width):
        top = larger(fetch(probabilities, k), top)
    best = worth[0] * top
    floor = smaller(larger(hurdles[-1] * best, 0.0), top)
    for _ in range(6 if width > WIDTH else 0):
        count = mass = doubles(0.0)
        for k in range(width):
            p = fetch(probabilities, k)
            count, mass = where(p >= floor, count + 1.0, count), where(p >= floor, mass + p, mass)
        if not bits((count > WIDTH) & (count <= len(worth))):
            break
        last = larger(smaller(count, len(worth)) - 1.0, 0.0)
        best = larger(where(count <= len(worth), gather(worth, last) * mass, 0.0), best)
        floor = smaller(larger(gather(hurdles, last) * best, floor), top)
    return floor


@kernel
def _best_sets(
    start: int, stop: int, sources: Array, worth: Array, hurdles: Array, found: Array,
    sizes: Array, codes: Array, scratch: Array, keys: Array, members: Array,
) -> tuple[int, int]:  # fmt: skip
    width, written, faulty = len(sources), 0, 0
    heap, floors = Heap(keys, members, members[:0], 1), scratch[len(sources) * WIDTH :]
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        faulty += record(
            load_probabilities(sources, width, row, count, scratch), row, count, found, floors
        )
        stash(floors, 0, _floor(scratch, width, worth, hurdles[1]))
        for lane in range(count):
            floor, size = floors[lane], 0
            for k in range(width):
                keys[size], members[size] = -scratch[k * WIDTH + lane], k
                size += not scratch[k * WIDTH + lane] < floor
            if found[row + lane]:
                size = 0
            elif size == 1:
                codes[written] = members[0]
            else:
                size = _best_size(heap, size, worth, hurdles[0], codes[written:])
            sizes[row + lane] = size
            written += size
    return written, faulty


@compiled
def _best_size(heap: Heap, size: int, worth: Array, hurdles: Array, codes: Array) -> int:
    """Write the likeliest outcomes in order for as long as they might help; give how many do."""
    arrange(heap, size)
    best, best_size, mass = -math.inf, 0, 0.0
    for k in range(min(size, len(worth))):
        codes[k], mass = heap.rows[0], mass - heap.keys[0]
        if exceeds(worth[k] * mass * (1 - k * EPSILON), best):
            best, best_size = worth[k] * mass, k + 1
        size -= 1
        sink(heap, size, 0, heap.keys[size], heap.rows[size])
        if -heap.keys[0] < hurdles[k] * best:
            break
    return best_size
