"""Turns a judgement into a Polars aggregation that computes its input once.

Each batch is reduced to a few records for each run of rows of one group, and a last step merges a
group's records. Polars tells a Python function where a group starts only if it may hold all rows in
memory. So a lazy `group_by` gets each row's terms, and adds them up itself. All ways give the same
totals in every context; they differ only in time and memory.
"""

import copy
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_utility._engine.batch import fields_of, struct_of
from polars_utility._engine.expressions import Step, is_eager, per_batch
from polars_utility._engine.groups import Groups
from polars_utility._engine.label_codes import same_rows
from polars_utility._engine.lanes import Array
from polars_utility._engine.threads import share
from polars_utility.evaluation.addends import Addends, addends_for
from polars_utility.evaluation.counts import Comparisons
from polars_utility.evaluation.inputs import Inputs, Read, Rows, height_of
from polars_utility.evaluation.sums import Ledger, Terms, Totals, distinct

# Rows that differ only in their labels are counted first, if the labels combine in so few ways.
_MOST_COMBINATIONS = 2048
# Past this many sums, a column for each takes more room than the rows themselves.
_MOST_COLUMNS = 128

type Resolved = list[tuple[pl.Expr, Any]]
# From a slab of rows and the edges of its runs, to records and the run that each belongs to.
type Summarise = Callable[[Rows, Array], tuple[Array, Array]]


class Held(NamedTuple):
    """All rows, group by group: those of group g lie from `offsets[g]` up to `offsets[g + 1]`."""

    rows: Rows
    offsets: Array


class Judgement(Protocol):
    inputs: Inputs
    ledger: Ledger
    dtype: pl.Struct
    # Whether the scores need more than sums.
    holds_rows: bool
    # Whether the groups may be scored a few at a time, as in a lazy `group_by` on sorted keys.
    in_parts: bool

    def terms(self, rows: Rows) -> Terms: ...

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        """Each field of `dtype`, for each group. NaN stands for null."""


def aggregate(unbound: Judgement) -> pl.Expr:
    def plan(resolved: Resolved) -> pl.Expr:
        judgement = copy.copy(unbound)
        judgement.inputs = unbound.inputs.bound(resolved)
        inputs = judgement.inputs.expressions
        comparisons, eager = Comparisons(judgement.inputs), is_eager()

        def choose(probes: Resolved) -> pl.Expr:
            others, leading = (dtype.to_schema() for _, dtype in probes)
            grouped = bool(leading.keys() - others.keys())
            judgement.in_parts = grouped and not eager
            if judgement.holds_rows or (grouped and eager):
                return _from_all_rows(judgement)
            if comparisons.passes <= _most_passes(comparisons.is_narrow, eager, grouped):
                return _from_comparisons(judgement, comparisons)
            if not _row_wise(inputs, pl.Schema({**leading, **others})):
                return _from_all_rows(judgement)
            if grouped:
                addends = addends_for(judgement.inputs, judgement.ledger, judgement.terms)
                if addends.sums <= _MOST_COLUMNS:
                    return _from_addends(judgement, addends)
            return _from_records(judgement)

        # In a group_by, `all` leaves out the keys, and a selection by position does not.
        probes = cs.all(), cs.by_index(range(1024), require_all=False)
        filler = pl.lit(0).alias("polars_utility: no column")
        return pl.pipe_with_dtype([pl.struct(probe, filler) for probe in probes], choose)

    return pl.pipe_with_dtype(unbound.inputs.expressions, plan)


def _most_passes(is_narrow: bool, eager: bool, grouped: bool) -> int:
    """Up to so many combinations of labels, Polars is the faster at counting them."""
    if eager:
        return 6 if is_narrow else 0
    return 64 if grouped else 42 if is_narrow else 12


def aggregate_by(
    query: pl.LazyFrame, keys: Sequence[str], unbound: Judgement, name: str
) -> pl.LazyFrame:
    """The keys and the scores. With the frame at hand, one pass can make and add up all sums."""
    inputs = unbound.inputs.expressions
    dtypes = query.select(e.alias(str(i)) for i, e in enumerate(inputs)).collect_schema().dtypes()
    judgement = copy.copy(unbound)
    judgement.in_parts = True
    judgement.inputs = unbound.inputs.bound(list(zip(inputs, dtypes, strict=True)))
    addends = addends_for(judgement.inputs, judgement.ledger, judgement.terms)
    spread = _spread(judgement, addends)
    query = query.with_columns(per_batch(judgement.inputs.expressions, spread).alias(name))
    sums = _finished(judgement, addends, pl.col(name).struct.unnest().sum())
    return query.group_by(keys).agg(sums.alias(name))


def _row_wise(inputs: Sequence[pl.Expr], schema: pl.Schema) -> bool:
    metas = [expression.meta for expression in inputs]
    try:
        return any(meta.root_names() for meta in metas) and all(
            meta.is_row_separable(schema=schema)
            and (meta.is_scalar(schema=schema) or meta.is_length_preserving(schema=schema))
            for meta in metas
        )
    except pl.exceptions.PolarsError:
        return False


def _stored(inputs: Sequence[pl.Expr]) -> dict[str, pl.Expr]:
    """The frame's columns that the inputs read."""
    return {name: cs.by_name(name).as_expr() for item in inputs for name in item.meta.root_names()}


def _scored(judgement: Judgement, totals: Totals, held: Held | None = None) -> pl.Series:
    scores, fields = judgement.scores(totals, held), judgement.dtype.fields
    columns = [pl.Series(scores[f.name], nan_to_null=True).cast(f.dtype) for f in fields]
    return struct_of([field.name for field in fields], columns)


class _Reduction(NamedTuple):
    """Rows to records of `width` numbers, and the records between some offsets to totals."""

    summarise: Summarise
    width: int
    merged: Callable[[Array, Array], Totals]


def _reduction(judgement: Judgement) -> _Reduction:
    inputs, ledger = judgement.inputs, judgement.ledger
    kinds = math.prod(inputs.sizes)

    def summed(rows: Rows, edges: Array) -> tuple[Array, Array]:
        records = ledger.records(rows, judgement.terms(rows), edges)
        return records, np.arange(len(records))

    if inputs.numbers or kinds > _MOST_COMBINATIONS:
        return _Reduction(summed, ledger.width, ledger.merged)

    def counted(rows: Rows, edges: Array) -> tuple[Array, Array]:
        """Records of two numbers: a combination of labels, and how many rows have it."""
        keys = inputs.combined(rows)
        if len(edges) > 2:
            keys = np.repeat(np.arange(len(edges) - 1) * kinds, np.diff(edges)) + keys
        keys, counts = distinct(keys, (len(edges) - 1) * kinds)
        return np.stack([keys % kinds, counts], axis=1, dtype=np.float64), keys // kinds

    def merged(records: Array, offsets: Array) -> Totals:
        # Counts are added up first, so that no digit depends on how the rows were batched.
        firsts = np.arange(len(offsets)) * kinds
        keys = firsts[:-1].repeat(np.diff(offsets)) + records[:, 0].astype(np.int64)
        keys, repeats = distinct(keys, firsts[-1], records[:, 1])
        rows, offsets = inputs.separated(keys % kinds), keys.searchsorted(firsts)
        return ledger.totals(ledger.records(rows, judgement.terms(rows), offsets, repeats))

    return _Reduction(counted, 2, merged)


def _reduce_runs(
    inputs: Inputs, read: Read, edges: Array, summarise: Summarise, width: int
) -> tuple[Array, Array]:
    """The records of all runs in order, and the offsets at which each run's begin."""
    parts = {-1: (np.empty((0, width)), np.empty(0, np.int64))}

    @np.errstate(all="ignore")
    def work(start: int, stop: int) -> int:
        first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
        own = np.minimum(np.maximum(edges[first : last + 1], start), stop) - start
        records, runs = summarise(read(start, stop), own)
        parts[start] = records, runs + first
        return 0

    share(work, int(edges[-1]), inputs.row_cost)
    records, runs = map(np.concatenate, zip(*(parts[key] for key in sorted(parts)), strict=True))
    return records, runs.searchsorted(np.arange(len(edges)))


def _from_all_rows(judgement: Judgement) -> pl.Expr:
    inputs = judgement.inputs

    @np.errstate(all="ignore")
    def run(series: Sequence[pl.Series]) -> pl.Series:
        groups, (summarise, width, merged) = Groups(series[0]), _reduction(judgement)
        read, edges = inputs.read(fields_of(groups.rows), len(groups.rows)), groups.offsets
        totals = merged(*_reduce_runs(inputs, read, edges, summarise, width))
        held = Held(read(0, len(groups.rows)), edges) if judgement.holds_rows else None
        return _scored(judgement, totals, held)

    rows = pl.struct(inputs.expressions)
    return per_batch([rows.implode()], Step(run, judgement.dtype))


def _from_comparisons(judgement: Judgement, comparisons: Comparisons) -> pl.Expr:
    @np.errstate(all="ignore")
    def finish(series: Sequence[pl.Series]) -> pl.Series:
        counted = comparisons.counted(series[0].struct.unnest())
        return _scored(
            judgement, judgement.ledger.counted(judgement.inputs, judgement.terms, *counted)
        )

    return per_batch([comparisons.sums()], Step(finish, judgement.dtype))


def _from_records(judgement: Judgement) -> pl.Expr:
    inputs, (summarise, width, merged) = judgement.inputs, _reduction(judgement)
    null = pl.Series([None], dtype=pl.Binary)

    def reduce_batch(series: Sequence[pl.Series]) -> pl.Series:
        (marked,) = series
        rows, edges, places = _runs(marked)
        if not len(rows):
            return pl.Series(dtype=pl.Binary).clear(len(marked))
        read = inputs.read(fields_of(rows), len(rows))
        records, offsets = _reduce_runs(inputs, read, edges, summarise, width)
        runs = [records[start:stop].tobytes() for start, stop in itertools.pairwise(offsets)]
        # The function owes Polars a value for each row: a run's records stand in its first.
        packed = pl.Series(runs, dtype=pl.Binary)
        if len(runs) == 1:
            return packed.append(null.new_from_index(0, len(marked) - 1))
        return packed.gather(
            pl.Series(dtype=pl.UInt32).clear(len(marked)).scatter(places, np.arange(len(runs)))
        )

    @np.errstate(all="ignore")
    def merge(series: Sequence[pl.Series]) -> pl.Series:
        packed = series[0].fill_null(b"").to_list()
        records = np.frombuffer(b"".join(packed)).reshape(-1, width)
        offsets = np.cumsum([0, *map(len, packed)]) // (8 * width)
        return _scored(judgement, merged(records, offsets))

    # A null marks the end of each group. With a row index beside the rows, Polars would let the
    # scan run ahead, and hold what it has read.
    marked = pl.struct(inputs.expressions).append(pl.lit(None))
    packed = per_batch([marked], Step(reduce_batch, pl.Binary()))
    # Joined as text, because `implode` would make Polars hold the input in memory too.
    joined = packed.drop_nulls().bin.encode("hex").str.join().str.decode("hex")
    return per_batch([joined], Step(merge, judgement.dtype))


def _runs(marked: pl.Series) -> tuple[pl.Series, Array, Array]:
    """The rows less the marks, the edges of their runs, and where each run starts in the batch."""
    marks = marked.null_count()
    if not marks or (marks == 1 and marked.tail(1).null_count()):
        rows = marked.head(len(marked) - 1) if marks else marked
        return rows, np.array([0, len(rows)]), np.array([0])
    places = np.concatenate([[0], marked.is_null().arg_true().to_numpy() + 1])
    edges = np.append(places - np.arange(len(places)), len(marked) - marks)
    filled = np.diff(edges) > 0
    return marked.drop_nulls(), np.append(edges[:-1][filled], edges[-1]), places[filled]


def _from_addends(judgement: Judgement, addends: Addends) -> pl.Expr:
    """Polars streams each sum on its own, and would compute the inputs again for each.

    So the function is given the stored columns, computes the inputs itself, and remembers the
    latest batches.
    """
    inputs, spread = judgement.inputs.expressions, _spread(judgement, addends)
    latest: deque[tuple[pl.DataFrame, pl.Series]] = deque(maxlen=2 * pl.thread_pool_size())
    stored = _stored(inputs)

    def recall(series: Sequence[pl.Series]) -> pl.Series:
        # In a rolling window, Polars passes the columns without their names.
        batch = pl.DataFrame(dict(zip(stored, series, strict=True)))
        for earlier, result in reversed(list(latest)):
            if same_rows(earlier, batch):
                return result
        result = spread.run(batch.select(inputs).get_columns())
        latest.append((batch, result))
        return result

    columns = per_batch(list(stored.values()), Step(recall, spread.dtype))
    # No row is dropped, but a filter makes Polars pass whole batches in place of 4,096 rows.
    return _finished(
        judgement, addends, columns.struct.unnest().filter(pl.lit(True)).sum(), latest.clear
    )


def _spread(judgement: Judgement, addends: Addends) -> Step:
    names = [str(i) for i in range(len(addends.dtypes))]

    def spread(series: Sequence[pl.Series]) -> pl.Series:
        height = height_of(series)
        return struct_of(names, addends.columns(judgement.inputs.read(series, height), height))

    return Step(spread, pl.Struct(dict(zip(names, addends.dtypes, strict=True))))


def _finished(
    judgement: Judgement, addends: Addends, sums: pl.Expr, tidy: Callable[[], None] = lambda: None
) -> pl.Expr:
    @np.errstate(all="ignore")
    def finish(series: Sequence[pl.Series]) -> pl.Series:
        tidy()
        return _scored(judgement, addends.totals(series[0].struct.unnest()))

    return per_batch([pl.struct(sums)], Step(finish, judgement.dtype))
