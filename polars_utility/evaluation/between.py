"""Whether one table lies on the straight line between two others, in every row.

Expected utilities are linear in the cells. So an action that is the best under both ends is the
best all along the line, and only the other rows need deciding there.
"""

import math

import numpy as np
import polars as pl

from polars_utility.tables.formulas.formula import Formula
from polars_utility.tables.formulas.tree import Node
from polars_utility.tables.table import Table

# One number, as the low end, the table in question and the high end have it.
type Triple = tuple[float, float, float]
_ROUNDING = 4 * 2.0**-52


def lies_between(low: Table, table: Table, high: Table) -> bool:
    """False also where the formulas do not show it."""
    a, b, c = (t.utilities.cells for t in (low, table, high))
    if not a.per_row.keys() == b.per_row.keys() == c.per_row.keys():
        return False
    differ = (a.values != b.values) | (b.values != c.values)
    triples: list[Triple] = list(zip(*(x.values[differ].tolist() for x in (a, b, c)), strict=True))
    bends: list[Node] = []
    for place in a.per_row:
        first, middle, last = (x.per_row[place] for x in (a, b, c))
        if isinstance(first, Formula) and isinstance(middle, Formula) and isinstance(last, Formula):
            if (found := _differences(first.root, middle.root, last.root, bends)) is None:
                return False
            triples += found
        elif isinstance(first, Formula) or not (_same(first, middle) and _same(first, last)):
            return False
    # A cap keeps one number between its ends, but not in step with any other.
    if bends and len(triples) > 1:
        return False
    if not triples:
        return True
    if not np.isfinite(triples).all():
        return False
    start, value, end = max(triples, key=lambda triple: abs(triple[2] - triple[0]))
    share = (value - start) / (end - start) if end != start else math.nan
    return 0 <= share <= 1 and all(
        abs(x + share * (z - x) - y) <= _ROUNDING * max(abs(x), abs(z)) for x, y, z in triples
    )


def _same(first: pl.Expr, other: Formula | pl.Expr) -> bool:
    return isinstance(other, pl.Expr) and first.meta.eq(other)


def _differences(a: Node, b: Node, c: Node, bends: list[Node]) -> list[Triple] | None:
    """The numbers in which three formulas differ, or None unless they are linear in those.

    A cap or a floor on such a number is allowed, and noted in `bends`.
    """
    if a == b == c:
        return []
    if len({(node.op, node.kind, len(node.operands)) for node in (a, b, c)}) > 1:
        return None
    if a.op == "constant":
        triple = a.value, b.value, c.value
        return [triple] if all(isinstance(value, float) for value in triple) else None
    operands = zip(a.operands, b.operands, c.operands, strict=True)
    parts = [_differences(x, y, z, bends) for x, y, z in operands]
    differing = {i for i, part in enumerate(parts) if part != []}
    linear = {
        "+": True,
        "-": True,
        "negative": True,
        "*": len(differing) == 1,
        "/": differing == {0},
        "/ constant": differing == {0},
        # Conditions stand at the even places, but for the last, which is the ELSE.
        "CASE": all(i % 2 or i == len(parts) - 1 for i in differing),
    }
    if a.op in ("LEAST", "GREATEST"):
        bends.append(a)
    elif not linear.get(a.op):
        return None
    if None in parts:
        return None
    return [triple for part in parts for triple in part or []]
