"""The comparisons that a database would make in another way, given the types of their columns."""

import re

import polars as pl

from polars_utility.errors import BindingError
from polars_utility.labels import listed
from polars_utility.tables.formulas.evaluation import PLAIN_TIME, has_zone
from polars_utility.tables.formulas.operations import COMPARISONS, ISO_DATE
from polars_utility.tables.formulas.tree import Node, walk


def check_comparisons(root: Node, schema: pl.Schema) -> None:
    for comparison in (node for node in walk(root) if node.op in (*COMPARISONS, "IN")):
        parts = list(walk(comparison))
        names = [x.value for x in parts if x.op == "name" and x.kind in (None, "text")]
        times = [x.value for x in parts if x.op == "constant" and re.match(ISO_DATE, str(x.value))]
        orders_text = comparison.op[0] in "<>" and comparison.op != "<>"
        orders_text &= any(x.kind == "text" for x in comparison.operands)
        if times or orders_text or len(names) > 1:
            _check(names, times, schema)


def _check(names: list[str], times: list[str], schema: pl.Schema) -> None:
    if unknown := [name for name in names if name not in schema]:
        raise BindingError(
            f"How a database compares {listed(unknown)} depends on their types. Pass "
            "schema=frame.schema."
        )
    zoned = [name for name in names if has_zone(schema[name])]
    if zoned and (len(zoned) < len(names) or any(map(PLAIN_TIME.fullmatch, times))):
        raise BindingError(
            f"A database would read {zoned[0]!r} in the time zone of its session, not the column's "
            "own. Compare it with a time that has an offset, such as '2026-01-31 00:00:00+09:00', "
            "or store it without a time zone."
        )
    if times and (texts := [name for name in names if not schema[name].is_temporal()]):
        raise BindingError(
            f"A database would compare the text in {texts[0]!r} letter by letter, and not as a "
            "time. Store it as a date or a timestamp."
        )
