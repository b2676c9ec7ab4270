"""The tree that a formula is parsed into: its nodes, its simplification and its spelling."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.decimals import as_decimal
from polars_utility.errors import SpecificationError
from polars_utility.tables.formulas.operations import (
    COMPARISONS,
    ISO_DATE,
    OPERATIONS,
    Kind,
    Operation,
)

type Value = float | str | bool | None

# From here on, Float64 no longer tells a whole number from its neighbours.
LONG = 2**53
KIND_NAMES = {"number": "a number", "text": "text", "flag": "true or false"}
# The words of the grammar. Any other word that no bracket follows is a name.
KEYWORDS = {
    "AND", "AS", "AT", "BETWEEN", "CASE", "DISTINCT", "ELSE", "END", "FALSE", "FOR", "FROM",
    "ILIKE", "IN", "INTERVAL", "IS", "LIKE", "NOT", "NULL", "OR", "REGEXP", "RLIKE", "SELECT",
    "THEN", "TRUE", "WHEN", "XOR",
}  # fmt: skip


class Node(NamedTuple):
    """A key of `OPERATIONS` with its operands, or one of the following.

    | `op` | `operands` | `value` |
    |---|---|---|
    | constant | | the value |
    | name | | the name of a column or a parameter |
    | CASE | condition, result, ..., and the result otherwise | |
    | IN | the value sought, then the constants | |
    | LIKE | the text | the pattern |
    | polars | the arguments | Polars SQL, in pieces of text and positions of arguments |

    `kind` is None where only the data can tell, as for the columns in `a = b`. So it is for a
    constant `int`, which is an id that is compared with a column digit for digit.
    """

    op: str
    kind: Kind | None
    operands: tuple[Node, ...] = ()
    value: Any = None


def constant(value: Value, kind: Kind | None = None) -> Node:
    kinds: dict[type, Kind] = {float: "number", str: "text", bool: "flag"}
    return Node("constant", kinds.get(type(value), kind), value=value)


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting.extend(reversed(node.operands))


def operation_of(node: Node) -> Operation:
    if node.op == "/" and node.operands[1].op == "constant":
        divisor = node.operands[1].value
        if divisor and not math.isnan(divisor):
            return OPERATIONS["/ constant"]
    return OPERATIONS[node.op]


def branches(node: Node) -> list[tuple[Node, Node]]:
    """The conditions of a CASE, each with its result."""
    return list(zip(node.operands[:-1:2], node.operands[1::2], strict=True))


def substituted(node: Node, values: Mapping[str, Value]) -> Node:
    """The tree with values in the place of some names."""
    if node.op in ("=", "<>", "IN"):
        for name in (x.value for x in node.operands if x.op == "name"):
            if isinstance(long := values.get(name), float) and LONG <= abs(long) < math.inf:
                raise SpecificationError(
                    f"{name!r} has more digits than a Float64 holds. Write that id in the formula."
                )
    if node.op != "name" or node.value not in values:
        return node._replace(operands=tuple([substituted(x, values) for x in node.operands]))
    given = values[node.value]
    if node.kind == "number" and isinstance(given, bool):
        given = float(given)
    if node.kind == "flag" and isinstance(given, float):
        given = given != 0
    result = constant(given, node.kind)
    if node.kind not in (None, result.kind):
        raise SpecificationError(
            f"{node.value!r} is used as {KIND_NAMES[node.kind]}, so it cannot be {given!r}."
        )
    return result


def simplified(node: Node, evaluate: Callable[[Node], Value]) -> Node:
    """The tree with every part that reads no column replaced by its value."""
    if not node.operands:
        return node
    node = node._replace(operands=tuple([simplified(x, evaluate) for x in node.operands]))
    if node.op == "CASE":
        return _pruned(node)
    if node.op != "polars" and all(x.op == "constant" for x in node.operands):
        return constant(evaluate(node), node.kind)
    if node.op in COMPARISONS and any(
        x.op == "constant" and x.value is None for x in node.operands
    ):
        return constant(None, "flag")
    return node


def _pruned(node: Node) -> Node:
    kept: list[Node] = []
    otherwise = node.operands[-1]
    for condition, result in branches(node):
        if condition.op != "constant":
            kept += [condition, result]
        elif condition.value:
            otherwise = result
            break
    return node._replace(operands=(*kept, otherwise)) if kept else otherwise


def remainder(a: Node, b: Node) -> Node:
    whole = Node("TRUNC", "number", (Node("/", "number", (a, b)),))
    return Node("-", "number", (a, Node("*", "number", (b, whole))))


def with_checks(root: Node) -> Node:
    """The tree to compute, which gives NaN where the formula would give a wrong number."""
    checks: list[Node] = []
    for column in dict.fromkeys(x.operands[0] for x in walk(root) if _is_column_remainder(x)):
        # The last digits of a long id are lost, and with them its remainder.
        size = Node("ABS", "number", (column,))
        ends = (
            Node(">=", "flag", (size, constant(float(LONG)))),
            Node("<", "flag", (size, constant(math.inf))),
        )
        checks += [Node("AND", "flag", ends), constant(math.nan)]
    checked = _with_checked_conditions(root)
    return Node("CASE", "number", (*checks, checked)) if checks else checked


def _is_column_remainder(node: Node) -> bool:
    if node.op != "-" or (node.operands[0].op, node.operands[1].op) != ("name", "*"):
        return False
    return node == remainder(node.operands[0], node.operands[1].operands[0])


def _with_checked_conditions(node: Node) -> Node:
    """The tree in which a condition that meets an unusable value gives NaN, and no branch.

    Such values are NaN in a column, and text that is ordered against a date but is none.
    """
    checked = node._replace(operands=tuple([_with_checked_conditions(x) for x in node.operands]))
    nan = constant(math.nan)
    if node.op in (*COMPARISONS, "IN"):
        return _meeting_float32(checked)
    if node.kind != "number":
        return checked
    if node.op != "CASE":
        tests = dict.fromkeys(test for x in _hidden_conditions(node) for test in _unusable(x))
        checks = [part for test in tests for part in (test, nan)]
        return Node("CASE", "number", (*checks, checked)) if checks else checked
    operands: list[Node] = []
    seen: set[Node] = set()
    searched = _searched_for_nan(node)
    for (written, _), branch in zip(branches(node), branches(checked), strict=True):
        # IS NULL leaves NaN to a later branch that looks for it.
        waits = written.op == "IS NULL" and written.operands[0].value in searched
        tests = dict.fromkeys(test for test in _unusable(written) if not (waits or test in seen))
        seen.update(tests)
        operands += [*(part for test in tests for part in (test, nan)), *branch]
    return node._replace(operands=(*operands, checked.operands[-1]))


def _hidden_conditions(node: Node) -> Iterator[Node]:
    """The conditions that choose a node's value, where no number within it could pass on a NaN."""
    for i, operand in enumerate(node.operands):
        is_condition = node.op == "CASE" and i % 2 == 0 and i < len(node.operands) - 1
        # Polars SQL may hold a condition on any column that it is given.
        if is_condition or operand.kind == "flag" or (node.op, operand.op) == ("polars", "name"):
            yield operand
        elif operand.kind != "number":
            yield from _hidden_conditions(operand)


def _meeting_float32(comparison: Node) -> Node:
    """A comparison in which a column that holds 0.3 as a Float32 is equal to 0.3.

    One row and SQL see only the widened value, so that is what tells it, by its many digits.
    """
    cases = []
    for limit in comparison.operands:
        if (limit.op, limit.kind) == ("constant", "number") and abs(limit.value or 1e9) < 1e9:
            single = np.float32(limit.value)
            digits = f"{single:.16e}".partition("e")[0].rstrip("0")
            if as_decimal(single) == limit.value != float(single) and len(digits) > 13:
                cases.append((float(single), limit.value))

    if comparison.op == "IN":
        widened = (constant(old) for old, _ in cases)
        return comparison._replace(operands=(*comparison.operands, *widened))
    return comparison._replace(operands=tuple(_snapped(x, cases) for x in comparison.operands))


def _snapped(x: Node, cases: list[tuple[float, float]]) -> Node:
    """With the second of a pair in place of the first, in each column whose value `x` may be."""
    if not cases or x.kind != "number":
        return x
    if x.op == "name":
        swaps = [(Node("=", "flag", (x, constant(old))), constant(new)) for old, new in cases]
        return Node("CASE", "number", (*itertools.chain(*swaps), x))
    if x.op in ("ABS", "negative"):
        cases = list(dict.fromkeys([*cases, *((-old, -new) for old, new in cases)]))
    elif x.op not in ("COALESCE", "CASE", "LEAST", "GREATEST", "to number"):
        return x
    return x._replace(operands=tuple(_snapped(operand, cases) for operand in x.operands))


def _searched_for_nan(root: Node) -> set[str]:
    """The columns that the formula itself compares with NaN."""
    return {
        name.value
        for node in walk(root)
        if node.op in (*COMPARISONS, "IN")
        and any(x.op == "constant" and x.value != x.value for x in node.operands)
        for name in walk(node)
        if name.op == "name"
    }


def _unusable(condition: Node) -> list[Node]:
    nodes, searched = list(walk(condition)), _searched_for_nan(condition)
    tests = [
        # A column of floats may serve as a flag, and NaN would be lost in that conversion.
        Node("is NaN", "flag", (x._replace(kind=None) if x.kind == "flag" else x,))
        for x in nodes
        if x.op == "name" and x.kind != "text" and x.value not in searched
    ]
    for node in (x for x in nodes if x.op in ("<", "<=", ">", ">=")):
        if any(x.op == "constant" and re.match(ISO_DATE, str(x.value)) for x in node.operands):
            tests += [Node("is no date", "flag", (x,)) for x in node.operands if x.op == "name"]
    return list(dict.fromkeys(tests))


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def spelled(node: Node) -> str:
    """A formula that parses to this tree."""
    if node.op == "constant":
        return _spelled_constant(node.value)
    if node.op == "name":
        plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", node.value)
        reserved = node.value.upper() in KEYWORDS or node.value.lower() in (
            "inf",
            "infinity",
            "nan",
        )
        return node.value if plain and not reserved else quoted(node.value)
    if node.op == "CASE":
        cases = " ".join(f"WHEN {spelled(c)} THEN {spelled(r)}" for c, r in branches(node))
        return f"CASE {cases} ELSE {spelled(node.operands[-1])} END"
    if node.op == "IN":
        sought, *members = node.operands
        return f"{bracketed(sought, 5)} IN ({', '.join(map(spelled, members))})"
    if node.op == "LIKE":
        return f"{bracketed(node.operands[0], 5)} LIKE {_spelled_constant(node.value)}"
    if node.op == "polars":
        parts = [p if isinstance(p, str) else bracketed(node.operands[p], 8) for p in node.value]
        return f"({''.join(parts)})"
    operation = OPERATIONS[node.op]
    least = [operation.precedence + 1] * len(node.operands)
    if len(least) == 2 and operation.precedence != 4:
        least[0] -= 1  # Arithmetic and logic run from left to right.
    return operation.text.format(*map(bracketed, node.operands, least, strict=True))


def bracketed(node: Node, least: int) -> str:
    """The spelling, in brackets if it binds less tightly than `least`."""
    text = spelled(node)
    return f"({text})" if 0 < precedence(node) < least or (least > 7 and text[0] == "-") else text


def precedence(node: Node) -> int:
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].precedence
    return 4 if node.op in ("IN", "LIKE") else 0


def _spelled_constant(value: Value) -> str:
    if isinstance(value, str):
        return "'{}'".format(value.replace("'", "''"))
    if not isinstance(value, float):
        return "NULL" if value is None else str(value).upper()
    return repr(value).removesuffix(".0") if math.isfinite(value) else f"CAST('{value}' AS DOUBLE)"
