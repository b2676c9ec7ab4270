"""A plan as one SQL expression."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from polars_utility._engine.kernels.ties import EPSILON
from polars_utility.decisions.bound import BoundPlan
from polars_utility.decisions.cuts import Cuts, cuts_of
from polars_utility.decisions.sql.probabilities import Probabilities, in_range
from polars_utility.decisions.sql.table import SqlTable
from polars_utility.decisions.sql.writer import LARGEST, Writer, first_of, greatest, joined, total
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.policy.plan import Plan
from polars_utility.probabilities.binding import as_stored
from polars_utility.probabilities.chain import Chain

MOST_LABELS = 256
# Most rows take the short way, whose parts cost less to repeat than to name, up to this length.
_MOST_CLEAR_WRITTEN_OUT = 15_000

_IS_FLOAT32 = {
    "duckdb": "typeof({}) = 'FLOAT'",
    "postgres": "CAST(pg_typeof({}) AS TEXT) = 'real'",
    "spark": "typeof({}) = 'float'",
}


def to_sql(plan: Plan, dialect: str = "duckdb", schema: Mapping[str, Any] | None = None) -> str:
    """The decision as an SQL expression."""
    writer = Writer(dialect, schema or ())
    if plan.table:
        plan.table.check_columns(schema or {})
        utilities = plan.table.utilities
        for formula, (where, _) in zip(utilities.formulas, utilities.extras, strict=True):
            if formula:
                formula.check_for_sql(schema or {}, where)
    bound = BoundPlan(plan, [_dtype(plan, chain, schema) for chain in plan.chains])
    if any(bound.readers) or any(chain.first.is_vector for chain in bound.chains):
        raise SpecificationError(
            "SQL reads probabilities from plain columns, a list or a Struct, not from scores with "
            "their labels or from a vector. Make a column for each outcome first."
        )
    if max(len(bound.outcomes), len(bound.actions)) > MOST_LABELS:
        raise SpecificationError(
            f"SQL is written for at most {MOST_LABELS} outcomes and {MOST_LABELS} actions, not for "
            f"{len(bound.outcomes):,} and {len(bound.actions):,}. Decide in Polars."
        )
    codes = pl.int_range(bound.labels.count, eager=True)
    labels = [writer.label(label) for label in bound.labels.series(codes)]
    # Whether a stored probability abstains depends on its column's type, and so would the cuts.
    needs_type = plan.abstain_below is not None and not plan.chains[0].transforms
    cuts = None if needs_type else cuts_of(bound)
    if cuts and all(math.isclose(*gap, rel_tol=1e-12) for gap in cuts.gaps):
        decision = _by_cuts(writer, bound, cuts, labels)
    else:
        decision = _by_rule(writer, bound, labels)
    cases = [f"WHEN {decision.valid} THEN {decision.label}"]
    if bound.labels.default_code is not None:
        default = labels[bound.labels.default_code]
        cases.append(
            f"WHEN {decision.missing} THEN {default}" if plan.strict else f"ELSE {default}"
        )
    sql = writer.finished(f"CASE {' '.join(cases)} END")
    if not decision.clear:
        return sql
    return f"COALESCE({writer.finished(decision.clear, _MOST_CLEAR_WRITTEN_OUT)},\n{sql})"


class _Decision(NamedTuple):
    valid: str
    missing: str
    label: str
    # The label of most rows by a shorter way, which gives NULL for the rest.
    clear: str | None = None


def _dtype(plan: Plan, chain: Chain, schema: Mapping[str, Any] | None) -> pl.Struct:
    """Without a schema, one column is a number if that is enough, and else a list."""
    if chain.names is None:
        raise SpecificationError("SQL needs the probabilities by name, not as an expression.")
    if schema is not None:
        if absent := [name for name in chain.names if name not in schema]:
            raise BindingError(f"The schema has no column {absent[0]!r}.")
        return pl.Struct({name: schema[name] for name in chain.names})
    if chain.labelled:
        return pl.Struct(dict(zip(chain.names, (pl.Float64, pl.String), strict=True)))
    width = len(plan.table.outcomes if plan.table else plan.outcomes or ())
    lists_both = plan.table is not None and len(plan.outcomes or ()) == 2
    if len(chain.names) > 1 or (width <= 2 and not lists_both):
        return pl.Struct(dict.fromkeys(chain.names, pl.Float64))
    if plan.table and not plan.outcomes and not all(type(x) is int for x in plan.table.outcomes):
        raise BindingError(
            f"{chain.names[0]!r} is one column for {width} outcomes, so it is a list or a Struct.",
            Advice("list_outcomes", "For a list, give the policy outcomes=[...], in its order."),
            Advice("schema", "For a Struct, pass schema=."),
        )
    return pl.Struct({chain.names[0]: pl.List(pl.Float64)})


def _by_cuts(writer: Writer, bound: BoundPlan, cuts: Cuts, labels: Sequence[str]) -> _Decision:
    chain = bound.chains[0]
    column = writer.column(chain.first.name)
    value, transforms = writer.as_double(column), chain.chain.transforms
    is_logit = bool(transforms) and transforms[0].takes_logits
    valid = f"{value} <= {writer.number(math.inf)}" if is_logit else in_range(value)
    pairs = zip(cuts.limits, cuts.codes, strict=False)
    cases = [f"WHEN {value} <= {writer.number(limit)} THEN {labels[code]}" for limit, code in pairs]
    return _Decision(valid, f"{column} IS NULL", first_of(cases, labels[cuts.codes[-1]]))


def _by_rule(writer: Writer, bound: BoundPlan, labels: Sequence[str]) -> _Decision:
    """The first action that no other beats by more than rounding can explain."""
    inputs = [Probabilities(writer, chain, len(bound.outcomes)) for chain in bound.chains]
    beliefs = [x.by_outcome(b.columns) for x, b in zip(inputs, bound.bindings, strict=True)]
    if bound.plan.per_action:
        masses = [writer.named(f"NULLIF({total(amounts)}, 0)") for amounts in beliefs]
        pairs = zip(beliefs, masses, strict=True)
        beliefs = [[writer.named(f"({p} / {mass})") for p in row] for row, mass in pairs]
    table = SqlTable(writer, bound)
    worths = [table.worth(a, beliefs[a % len(beliefs)]) for a in range(len(bound.actions))]
    # What is forbidden is worth the least that a number can be.
    lows = [
        f"CASE WHEN {w.allowed} THEN {w.low} ELSE -{LARGEST} END" if w.allowed else w.low
        for w in worths
    ]
    best = writer.named(greatest(lows))
    conditions = [f"{w.allowed} AND " * bool(w.allowed) + f"{w.high} >= {best}" for w in worths]
    cases = [f"WHEN {condition} THEN {labels[a]}" for a, condition in enumerate(conditions[:-1])]
    if bound.plan.abstain_below is not None:
        abstains = _abstains(writer, bound, inputs[0], beliefs[0])
        cases.insert(0, f"WHEN {abstains} THEN {labels[len(worths)]}")
    valid = [condition for x in inputs for condition in x.valid] + table.valid
    if all(worth.allowed for worth in worths):
        valid.append(joined("OR", (worth.allowed for worth in worths), ""))
    missing = [condition for x in inputs for condition in x.missing] + table.missing
    label = first_of(cases, labels[len(worths) - 1])
    clear = _clear_choice(writer, bound, inputs[0], table, labels)
    return _Decision(joined("AND", valid, ""), joined("OR", missing, ""), label, clear)


def _clear_choice(
    writer: Writer, bound: BoundPlan, inputs: Probabilities, table: SqlTable, labels: Sequence[str]
) -> str | None:
    plan = bound.plan
    is_plain = not (plan.per_action or plan.chains[0].transforms or plan.abstain_below is not None)
    # PostgreSQL could stop at the product of a tiny probability.
    if not is_plain or writer.dialect == "postgres" or len(bound.actions) < 2:
        return None
    raw = inputs.inputs
    p = [f"(1 - {raw[0]})" if i is None else raw[i] for i in bound.bindings[0].columns]
    choice = table.clear_choice(p, labels)
    usable = [*(f"{value} BETWEEN 0 AND 1" for value in raw), *inputs.valid_whole]
    return choice and f"CASE WHEN {joined('AND', usable, '')} THEN {choice} END"


def _abstains(writer: Writer, bound: BoundPlan, inputs: Probabilities, p: Sequence[str]) -> str:
    level = float(bound.levels[0])
    top = writer.named(greatest(p))
    least = writer.number(level * (1 - (len(p) + 2) * EPSILON))
    exceptions = []
    # A probability that is stored as equal to the level does not abstain, in Float32 too.
    for k, i in enumerate(() if bound.plan.chains[0].transforms else bound.bindings[0].columns):
        value, stated = inputs.inputs[i or 0], 1 - level if i is None else level
        equal = [f"{value} = {writer.number(stated)}"]
        if (single := as_stored(stated, pl.Float32)) != stated and writer.is_tested:
            is_float32 = _IS_FLOAT32[writer.dialect].format(inputs.columns[i or 0])
            equal.append(f"({value} = {writer.number(single)} AND {is_float32})")
        exceptions.append(f"({p[k]} = {top} AND {joined('OR', equal, '')})")
    unless = f" AND NOT {joined('OR', exceptions, '')}" if exceptions else ""
    return f"{top} < {least} * {total(p)}{unless}"
