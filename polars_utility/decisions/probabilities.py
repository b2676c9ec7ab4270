"""A plan's probabilities, after its transforms, as a column."""

import polars as pl

from polars_utility._engine.expressions import gathered, only_field
from polars_utility.decisions.bound import labelled_reader
from polars_utility.labels import Lookup, text, without_prefix
from polars_utility.policy.plan import Plan
from polars_utility.probabilities.chain import Chain
from polars_utility.probabilities.columns import result_of
from polars_utility.probabilities.labelled import from_labels


def probabilities_of(plan: Plan) -> pl.Expr:
    results = [_of_chain(plan, chain) for chain in plan.chains]
    if not (plan.per_action and plan.table):
        return results[0]
    fields = (r.alias(text(a)) for r, a in zip(results, plan.table.actions, strict=True))
    return pl.struct(fields).alias("probabilities")


def labelled_probabilities_of(plan: Plan) -> pl.Expr:
    """The same under a name of their own, or the plan would later take them for raw scores."""
    inputs = {name for chain in plan.chains if chain.transforms for name in chain.names or ()}

    def renamed(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        name = column.meta.output_name()
        if name not in inputs:
            return column
        if dtype.is_nested():
            return column.alias("probabilities" + "_" * (name == "probabilities"))
        core = text(stated[0]) if len(stated := plan.outcomes or ()) == 1 else without_prefix(name)
        return column.alias(f"probability_{core}" if name == f"p_{core}" else f"p_{core}")

    return _labelled(plan).pipe_with_dtype(renamed)


def _labelled(plan: Plan) -> pl.Expr:
    """Named so that a later step with no `outcomes=` cannot misread them."""
    result, outcomes = probabilities_of(plan), plan.outcomes
    if plan.per_action or not outcomes:
        return result
    names = [f"p_{text(label)}" for label in outcomes]
    if len(outcomes) == 1:
        return result.alias(names[0]) if Lookup([0, 1]).find(outcomes[0]) == 0 else result

    def label(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if dtype not in (pl.Array, pl.List):
            return column
        return (column.arr if dtype == pl.Array else column.list).to_struct(names)

    order = Lookup(outcomes).permutation(range(len(outcomes))) or []
    return result if order == sorted(order) else result.pipe_with_dtype(label)


def _of_chain(plan: Plan, chain: Chain) -> pl.Expr:
    def read(receiver: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        assert isinstance(dtype, pl.Struct)
        if reader := labelled_reader(plan, chain, dtype):
            scores, *labels = (pl.selectors.by_name(f.name).as_expr() for f in dtype.fields)
            return from_labels(scores, *labels, outcomes=reader.outcomes, strict=plan.strict)
        if len(dtype.fields) > 1:
            return receiver.alias("probabilities")
        return only_field(receiver).alias(dtype.fields[0].name)

    start = chain.receiver.pipe_with_dtype(read)
    if not chain.transforms:
        return start
    steps = Chain(gathered(start), chain.transforms)
    return result_of(steps, plan.strict, stands_alone=False)
