"""A chain's result as a column, in the layout of its input."""

import functools
from collections.abc import Sequence

import polars as pl

from polars_utility._engine import faults
from polars_utility._engine.batch import Batch, matrix_as_slots, output, struct_of, value_at
from polars_utility._engine.expressions import Columns, Step, per_batch
from polars_utility._engine.stages import Pass
from polars_utility.errors import UtilityError
from polars_utility.probabilities.binding import refuse_any_column, refuse_misleading
from polars_utility.probabilities.chain import (
    BoundChain,
    Chain,
    Transform,
    chain_of,
    on_chains,
    remembering,
)
from polars_utility.probabilities.complaints import complaint_about
from polars_utility.probabilities.layout import Layout


def then(columns: Columns, transform: Transform, strict: bool) -> pl.Expr:
    """The expression for one more transform, which joins any that `columns` came from."""
    return result_of(chain_of(columns, strict).then(transform), strict, stands_alone=True)


def result_of(chain: Chain, strict: bool, stands_alone: bool) -> pl.Expr:
    """A result that `stands_alone` may be stored, so its names must not mislead a later step."""
    trusting = functools.partial(_as_column, chain, strict, False)
    return remembering(_as_column(chain, strict, stands_alone), chain, strict, trusting)


def _as_column(chain: Chain, strict: bool, stands_alone: bool) -> pl.Expr:
    def bind(chains: Sequence[Chain], dtypes: Sequence[pl.Struct]) -> Step:
        bound = BoundChain(chains[0], Layout(dtypes[0]))
        if stands_alone:
            refuse_misleading(bound.last)
            if bound.last.bound is None:
                refuse_any_column(chain.receiver, bound.first, "outcomes")
        return Step(lambda series: _run(bound, series, strict), _dtype(bound.last), bound.last.name)

    return on_chains([chain], [], bind, lambda step, inputs: per_batch(inputs, step))


def _dtype(layout: Layout) -> pl.DataType:
    if layout.names is None:
        return pl.Array(pl.Float64, layout.width) if layout.width else pl.List(pl.Float64)
    single = layout.shape == "single"
    return pl.Float64() if single else pl.Struct(dict.fromkeys(layout.names, pl.Float64))


def _run(bound: BoundChain, series: Sequence[pl.Series], strict: bool) -> pl.Series:
    if bound.width:
        return _run_width(bound, series, strict, bound.width)
    # Nothing says how long a List should be, so each row has its own length.
    (receiver,) = series
    lengths = bound.first.lengths(receiver).fill_null(1).clip(1)
    widths = lengths.unique()
    if len(widths) < 2:
        return _run_width(bound, series, strict, widths[0] if len(widths) else 1)
    rows = [(lengths == width).arg_true() for width in widths]
    parts = [
        _run_width(bound, [receiver.gather(some)], strict, width)
        for some, width in zip(rows, widths, strict=True)
    ]
    return pl.concat(parts).gather(pl.concat(rows).arg_sort())


def _run_width(
    bound: BoundChain, series: Sequence[pl.Series], strict: bool, width: int
) -> pl.Series:
    batch, layout = Batch(series), bound.last
    matrix = output(batch.height, width).T if layout.names is None else output(width, batch.height)
    feed = bound.feed(batch, series[0], iter(series[1:]), width)
    if width == 1 and layout.shape == "list" and bound.chain.transforms[0].takes_logits:
        batch.reject(batch.faults == 0, faults.LONE_VALUE)
    targets = [*map(batch.target, matrix)]
    if layout.names is None and batch.height > 1:
        targets = matrix_as_slots(matrix.T).tolist()
    Pass([feed._replace(outputs=targets)], [], batch.faults).run(batch)
    if layout.names is None:
        result = pl.Series(matrix.T.reshape(-1)).reshape((batch.height, width))
        result = result.arr.to_list() if layout.shape == "list" else result
    elif layout.shape == "single":
        result = pl.Series(matrix[0])
    else:
        result = struct_of(layout.names, [*map(pl.Series, matrix)])

    def complain(row: int, fault: int) -> UtilityError:
        extras = [(e.what, value_at(s, row)) for e, s in zip(bound.extras, series[1:], strict=True)]
        return complaint_about([(bound.first, bound.first.values(series[0], row))], fault, extras)

    return batch.finish(result, strict, complain)
