"""The labels with the best expected F-score, when labels are independent.

The best set is the k likeliest labels for some k. With b the square of beta, S the
number of labels that apply and T how many of them are among the k, the score is
(1 + b) T / (b S + k). So its expectation is (1 + b) times the sum over s of hits[s] / (b s + k),
where hits[s] is the expectation of T over the cases with S = s. Adding a label with probability p
adds p P(the others number s - 1) to hits[s], and that distribution is the one of S with this label
divided out. Each k therefore takes one pass over the counts that can occur.
"""

from polars_utility._engine.jit import compiled, inlined, kernel
from polars_utility._engine.kernels.rows import load, record
from polars_utility._engine.kernels.ties import EPSILON, exceeds
from polars_utility._engine.lanes import (
    WIDTH,
    Array,
    Lanes,
    bits,
    doubles,
    fetch,
    larger,
    smaller,
    stash,
    where,
)
from polars_utility.decisions.sets.marks import append_marked, clipped, fault_of, mark

# A count of labels less likely than this changes no score beyond its rounding.
_NEGLIGIBLE = 1e-19


@kernel
def best_f_score(
    start: int, stop: int, sources: Array, found: Array, sizes: Array, codes: Array, b: float,
    marks: Array, labels: Array, counts: Array, others: Array, hits: Array,
) -> tuple[int, int]:  # fmt: skip
    """Each of the last four holds lanes for every label, and two more."""
    width, written, faulty = len(sources), 0, 0
    for row in range(start, stop, WIDTH):
        count = min(WIDTH, stop - row)
        total = stray = doubles(0.0)
        for label in range(width):
            p, total, stray = clipped(load(sources, label, row, count), total, stray)
            stash(labels, label, p)
        faulty += record(fault_of(total, stray), row, count, found, hits)
        most = _count_distribution(labels, width, counts)
        _best_size(labels, width, b, most, counts, others, hits)
        size, marked = fetch(hits, 0), 0
        for label in range(width):
            rank = -fetch(labels, label)
            marked = mark(marks, marked, label, bits((rank >= 1.0) & (rank <= size)))
        written = append_marked(marks, marked, row, count, sizes, codes, written)
    return written, faulty


@compiled
def _count_distribution(labels: Array, width: int, counts: Array) -> int:
    """Write P(S = s), and give the largest s that matters in any lane."""
    most = 0
    stash(counts, 0, doubles(1.0))
    for label in range(width):
        p, below = fetch(labels, label), doubles(0.0)
        for s in range(most + 1):
            here = fetch(counts, s)
            value = here * (1.0 - p) + below * p
            stash(counts, s, where(value > _NEGLIGIBLE, value, 0.0))
            below = here
        grows = below * p > _NEGLIGIBLE
        stash(counts, most + 1, where(grows, below * p, 0.0))
        most += bits(grows) != 0
    return most


@compiled
def _best_size(
    labels: Array, width: int, b: float, most: int, counts: Array, others: Array, hits: Array
) -> None:
    """Put the best k in `hits[0]`. Each label that was tried is replaced by minus its rank."""
    best, best_size = fetch(counts, 0), doubles(0.0)
    for s in range(most + 1):
        stash(hits, s, doubles(0.0))
    # No larger set can score more than the best so far once the next probability times this is
    # below it: its score is then a weighted mean of two things that are no better.
    reach, last = doubles(1e300), doubles(-1.0)
    for k in range(1, width + 2):
        p, pick = doubles(-0.5), doubles(-1.0)
        for label in range(width):
            value = where(last == label, doubles(1.0 - k), fetch(labels, label))
            stash(labels, label, value)
            pick, p = where(value > p, doubles(label), pick), larger(value, p)
        if not bits(p * reach > best):
            break
        _divide_out(counts, most, p, others)
        score = weight = doubles(0.0)
        for s in range(1, most + 1):
            share, rest = (1 + b) / (b * s + k), fetch(others, s - 1)
            hit = fetch(hits, s) + p * rest
            stash(hits, s, hit)
            score, weight = score + share * hit, weight + share * rest
        better = exceeds(score * (1 - 2 * (width + most) * EPSILON), best)
        best, best_size = where(better, score, best), where(better, doubles(k), best_size)
        reach, last = weight * (b * most + k), pick
    stash(hits, 0, best_size)


@inlined
def _divide_out(counts: Array, most: int, p: Lanes, others: Array) -> None:
    """The distribution of the count without one label.

    Errors shrink going up from 0 if p is at most a half, and else going down from the top.
    """
    low, high = smaller(p, 0.5), larger(p, 0.5)
    value, scale = doubles(0.0), 1.0 / (1.0 - low)
    for s in range(most):
        value = (fetch(counts, s) - low * value) * scale
        value = where(value > _NEGLIGIBLE, value, 0.0)
        stash(others, s, value)
    value, scale = doubles(0.0), 1.0 / high
    for s in range(most if bits(p > 0.5) else 0, 0, -1):
        value = (fetch(counts, s) - (1.0 - high) * value) * scale
        value = where(value > _NEGLIGIBLE, value, 0.0)
        stash(others, s - 1, where(p > 0.5, value, fetch(others, s - 1)))
