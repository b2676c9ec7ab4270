"""From sqlglot's syntax tree to ours, in which every name and operand has a checked kind."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from sqlglot import exp

from polars_utility.tables.formulas import syntax
from polars_utility.tables.formulas.evaluation import polars_sql
from polars_utility.tables.formulas.operations import Kind
from polars_utility.tables.formulas.syntax import NO_FORMULA, Refusal
from polars_utility.tables.formulas.tree import KIND_NAMES, LONG, Node, constant, remainder, spelled

MOST_CHARACTERS = 100_000
MOST_LEVELS = 120
_TOO_LARGE = (
    f"is too large: the limits are {MOST_CHARACTERS:,} characters and {MOST_LEVELS} levels of "
    "operations; compute a part of it in a column first"
)
_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_OF_ONE_NUMBER = ("ABS", "SIGN", "SQRT", "EXP", "LN", "LOG10", "LOG2", "FLOOR", "CEIL")
_SYNONYMS = {"POW": "POWER", "CEILING": "CEIL", "IFNULL": "COALESCE", "TRUNCATE": "TRUNC"}
_NULL = constant(None)


def parse(source: str) -> Node:
    """The tree of a formula, or a `Refusal`."""
    if len(source) > MOST_CHARACTERS:
        raise Refusal(_TOO_LARGE)
    try:
        tree = _as(_convert(syntax.parse(source)), "number")
    except RecursionError:
        raise Refusal(_TOO_LARGE) from None
    level, count = [tree], 0
    for _ in range(MOST_LEVELS + 1):
        level = [operand for node in level for operand in node.operands]
        if (count := count + len(level)) > MOST_CHARACTERS:
            break
    if level:
        raise Refusal(_TOO_LARGE)
    return tree


def _as(node: Node, kind: Kind | None) -> Node:
    """The node as an operand of that kind."""
    if kind in (None, node.kind):
        return node
    if _is_id(node):
        return _as(constant(float(node.value)), kind)
    if node.kind is None or node.op in ("CASE", "COALESCE"):
        passed_on = node.op in ("CASE", "COALESCE")
        operands = [
            _as(x, kind) if passed_on and _is_result(node, i) else x for i, x in _each(node)
        ]
        return node._replace(kind=kind, operands=tuple(operands))
    if (node.kind, kind) == ("flag", "number"):
        return Node("flag to number", kind, (node,))
    if (node.kind, kind) == ("number", "flag"):
        if node.op == "constant":
            raise Refusal(f"uses {spelled(node)} as a condition; for x = 1 OR 2, write x IN (1, 2)")
        return Node("<>", kind, (node, constant(0.0)))
    if (node.op, kind) == ("constant", "number"):
        number = pl.Series([node.value]).cast(pl.Float64, strict=False).item()
        if number is not None:  # This is how a formula says '-inf'.
            return constant(number)
    assert kind is not None
    raise Refusal(f"uses {spelled(node)} where {KIND_NAMES[kind]} is needed")


def _is_id(node: Node) -> bool:
    return node.op == "constant" and type(node.value) is int


def _each(node: Node) -> enumerate[Node]:
    return enumerate(node.operands)


def _is_result(node: Node, position: int) -> bool:
    return node.op == "COALESCE" or position % 2 == 1 or position == len(node.operands) - 1


def _alike(nodes: Sequence[Node]) -> list[Node]:
    """Nodes that are compared with each other, in one kind."""
    kinds = {"number" if _is_id(node) else node.kind for node in nodes}
    order: tuple[Kind, ...] = ("number", "flag", "text")
    kind = next((kind for kind in order if kind in kinds), None)
    return [_as(node, kind) for node in nodes]


def _comparable(nodes: Sequence[Node]) -> list[Node]:
    """As `_alike`, but a column meets ids, and the whole numbers beside them, digit for digit."""
    if any(x.op == "constant" and x.value is None for x in nodes):
        raise Refusal("compares with NULL, which never holds; write IS NULL or IS NOT NULL")
    others = [x for x in nodes if not _is_id(x) and not _is_whole(x)]
    if any(map(_is_id, nodes)) and [(x.op, x.kind) for x in others] == [("name", None)]:
        return [constant(int(x.value)) if _is_whole(x) else x for x in nodes]
    return _alike(nodes)


def _is_whole(node: Node) -> bool:
    return (
        (node.op, node.kind) == ("constant", "number")
        and abs(node.value) < LONG
        and node.value % 1 == 0
    )


def _alternatives(nodes: Sequence[Node]) -> tuple[list[Node], Kind | None]:
    """Nodes that stand in for each other. Text beside a column may be a number, such as '-inf'."""
    if {node.kind for node in nodes} == {None, "text"} and not any(map(_is_id, nodes)):
        return list(nodes), None
    alike = _alike(nodes)
    return alike, alike[0].kind


def _numeric(op: str, *operands: Node) -> Node:
    return Node(op, "number", tuple(_as(x, "number") for x in operands))


def _logical(op: str, *operands: Node) -> Node:
    return Node(op, "flag", tuple(_as(x, "flag") for x in operands))


def _compared(op: str, left: Node, right: Node) -> Node:
    return Node(op, "flag", tuple(_comparable([left, right])))


def _case(conditions: Sequence[Node], results: Sequence[Node]) -> Node:
    (*chosen, otherwise), kind = _alternatives(results)
    pairs = zip((_as(condition, "flag") for condition in conditions), chosen, strict=True)
    return Node("CASE", kind, (*itertools.chain(*pairs), otherwise))


def _coalesce(first: Node, second: Node) -> Node:
    operands, kind = _alternatives([first, second])
    return Node("COALESCE", kind, tuple(operands))


def _quotient(a: Node, b: Node) -> Node:
    return _numeric("TRUNC", _numeric("/", a, b))


def _remainder(a: Node, b: Node) -> Node:
    return remainder(_as(a, "number"), _as(b, "number"))


def _rounded(op: str, x: Node, digits: Node = constant(0.0)) -> Node:  # noqa: B008
    if digits.op != "constant" or digits.value not in range(-22, 23):
        raise Refusal(f"needs a whole number of decimals in {op}, such as {op}(amount, 2)")
    if not digits.value:
        return _numeric(op, x)
    scale, (there, back) = constant(10.0 ** abs(digits.value)), "*/" if digits.value > 0 else "/*"
    return _numeric(back, _numeric(op, _numeric(there, x, scale)), scale)


def _logarithm(*arguments: Node) -> Node:
    """Databases put the base first and spreadsheets put it last; the plain number is the base."""
    bases = [x for x in arguments if x.op == "constant"]
    if len(arguments) != 2 or len(bases) != 1:
        raise Refusal("leaves the base of LOG unclear; write LN(x), LOG10(x) or LN(x) / LN(base)")
    (base,), (x,) = bases, [x for x in arguments if x.op != "constant"]
    if base.value in (2, 10):
        return _numeric(f"LOG{base.value:.0f}", x)
    return _numeric("/", _numeric("LN", x), _numeric("LN", base))


def _extreme(op: str, *arguments: Node) -> Node:
    return functools.reduce(functools.partial(_numeric, op), arguments)


_MANY = MOST_CHARACTERS
# For each function, the fewest and the most arguments, and what builds its tree from them.
_FUNCTIONS: dict[str, tuple[int, int, Callable[..., Node]]] = {
    **{name: (1, 1, functools.partial(_numeric, name)) for name in _OF_ONE_NUMBER},
    **{name: (1, 2, functools.partial(_rounded, name)) for name in ("ROUND", "TRUNC")},
    **{name: (1, _MANY, functools.partial(_extreme, name)) for name in ("LEAST", "GREATEST")},
    "POWER": (2, 2, functools.partial(_numeric, "POWER")),
    "LOG": (1, 2, _logarithm),
    "MOD": (2, 2, _remainder),
    "DIV": (2, 2, _quotient),
    "COALESCE": (1, _MANY, lambda *arguments: functools.reduce(_coalesce, arguments)),
    "NULLIF": (2, 2, lambda a, b: _case([_compared("=", a, b)], [_NULL, _alike([a, b])[0]])),
    "IF": (3, 3, lambda condition, *results: _case([condition], results)),
}


def _function_name(call: Any) -> str:
    return _SYNONYMS.get(call.name.upper(), str(call.name.upper()))


def _is_call(found: Any, *names: str) -> bool:
    return isinstance(found, exp.Anonymous) and _function_name(found) in names


def _call(call: Any) -> Node:
    name, count = _function_name(call), len(call.expressions)
    if name in ("MIN", "MAX") and count > 1:
        raise Refusal(f"needs {'LEAST' if name == 'MIN' else 'GREATEST'} in the place of {name}")
    if name not in _FUNCTIONS:
        return _left_to_polars(call)
    fewest, most, build = _FUNCTIONS[name]
    if not fewest <= count <= most:
        raise Refusal(f"gives {name} too {'few' if count < fewest else 'many'} arguments")
    return build(*map(_convert, call.expressions))


def _convert(found: Any) -> Node:
    found, kind = found.unnest(), type(found.unnest())
    if kind is exp.Literal:
        return constant(found.this if found.is_string else _number(found.this))
    if kind in (exp.Boolean, exp.Null):
        return constant(found.this)
    if kind is exp.Column and not found.table:
        return Node("name", None, value=found.name)
    if kind is exp.Anonymous:
        return _call(found)
    if kind is exp.Case:
        return _convert_case(found)
    if kind is exp.Cast and found.to.is_type("double", "float"):
        inner = _convert(found.this)
        return _as(inner, "number") if inner.kind else Node("to number", "number", (inner,))
    if kind is exp.BitwiseXor:
        raise Refusal("needs POWER(x, y) in the place of x ^ y")
    if kind is exp.Tuple:
        raise Refusal(NO_FORMULA)
    if any(_is_about_time(operand.unnest()) for operand in found.iter_expressions()):
        return _left_to_polars(found)
    return _convert_operator(found) or _left_to_polars(found)


def _number(digits: str) -> float:
    try:
        is_id = digits.isdigit() and LONG <= float(digits) < 1e38
        return int(digits) if is_id else float(digits)
    except ValueError:
        raise Refusal(NO_FORMULA) from None


def _is_about_time(found: Any) -> bool:
    is_cast = isinstance(found, exp.Cast) and found.to.is_type(*exp.DataType.TEMPORAL_TYPES)
    return is_cast or isinstance(found, exp.Interval)


def _convert_case(found: Any) -> Node:
    conditions = [_convert(branch.this) for branch in found.args["ifs"]]
    if found.this is not None:
        subject = _convert(found.this)
        conditions = [_compared("=", subject, value) for value in conditions]
    results = [branch.args["true"] for branch in found.args["ifs"]]
    if not results:
        raise Refusal(NO_FORMULA)
    return _case(conditions, [*map(_convert, [*results, found.args.get("default") or exp.Null()])])


def _convert_operator(found: Any) -> Node | None:
    kind = type(found)
    if kind is exp.Neg:
        if _is_id(operand := _convert(found.this)):
            return constant(-operand.value)
        node = _numeric("negative", operand)
        number = node.operands[0].value if node.operands[0].op == "constant" else None
        return node if number is None else constant(-number)
    if kind is exp.Not:
        return _logical("NOT", _convert(found.this))
    if kind in _ARITHMETIC:
        return _numeric(_ARITHMETIC[kind], _convert(found.left), _convert(found.right))
    if kind in _COMPARISONS:
        if any(type(side) in _COMPARISONS for side in (found.left, found.right)):
            raise Refusal("chains comparisons; write x BETWEEN 0 AND 5, or 0 < x AND x < 5")
        return _compared(_COMPARISONS[kind], _convert(found.left), _convert(found.right))
    if kind in (exp.Mod, exp.IntDiv):
        build = _remainder if kind is exp.Mod else _quotient
        return build(_convert(found.left), _convert(found.right))
    if kind in (exp.And, exp.Or):
        return _logical(found.key.upper(), _convert(found.left), _convert(found.right))
    test = _convert_test(found)
    return _logical("NOT", test) if test and found.args.get("negate") else test


def _convert_test(found: Any) -> Node | None:
    kind = type(found)
    if kind is exp.Between and not found.args.get("symmetric"):
        x, low, high = _comparable([_convert(found.args[part]) for part in ("this", "low", "high")])
        return _logical("AND", _compared(">=", x, low), _compared("<=", x, high))
    if kind is exp.Is and isinstance(found.right, exp.Null):
        return Node("IS NULL", "flag", (_convert(found.left),))
    if kind is exp.Is and isinstance(found.right, exp.Boolean):
        return _coalesce(
            _compared("=", _convert(found.left), _convert(found.right)), constant(False)
        )
    if kind is exp.In and found.expressions:
        x, *members = _comparable([*map(_convert, [found.this, *found.expressions])])
        if all(member.op == "constant" and member.value is not None for member in members):
            return Node("IN", "flag", (x, *members))
        tests = (_compared("=", x, member) for member in members)
        return functools.reduce(functools.partial(_logical, "OR"), tests)
    # Databases disagree on what a backslash means in a pattern.
    if kind is exp.Like and found.right.is_string and "\\" not in found.right.this:
        return Node("LIKE", "flag", (_as(_convert(found.left), "text"),), found.right.this)
    return None


def _left_to_polars(found: Any) -> Node:
    """The rest of Polars SQL, such as functions of text and dates. Its arguments are still ours."""
    arguments: list[Node] = []

    def placeholder(argument: Node) -> Any:
        arguments.append(_as(argument, "number") if _is_id(argument) else argument)
        return exp.Var(this=f"\0{len(arguments) - 1}\0")

    def lift(part: Any) -> Any:
        if isinstance(part, exp.Column) and part.index == 1 and _is_call(part.parent, "NORMALIZE"):
            return part  # This names a form, such as NFC.
        if isinstance(part, exp.Column):  # The parts after a dot are the fields of a Struct.
            first, *fields = part.parts
            head = placeholder(Node("name", None, value=first.name))
            return exp.Dot.build([head, *fields]) if fields else head
        if isinstance(part, exp.Literal) and not part.is_string and "." in part.this:
            return exp.Literal.number(f"{_number(part.this):.17e}")  # Else it would be a Decimal.
        operators = exp.Mul | exp.Div | exp.Mod | exp.IntDiv | exp.Case
        ours = isinstance(part, operators) or _is_call(part, *_FUNCTIONS)
        return placeholder(_convert(part)) if ours and part != found else part

    pieces = re.split(r"\0([0-9]+)\0", syntax.as_polars_sql(found.transform(lift)))
    template = tuple(int(piece) if i % 2 else piece for i, piece in enumerate(pieces))
    try:
        expression = polars_sql(template)
    except pl.exceptions.PolarsError:
        raise Refusal(NO_FORMULA) from None
    for dtype in (pl.Float64, pl.String):
        schema = {f"_{i}": dtype for i in range(len(arguments))}
        try:
            pl.DataFrame(schema=schema).select(expression)
            separable = expression.meta.is_row_separable(schema=schema)
        except pl.exceptions.PolarsError:
            continue  # Whatever needs other types is checked once the schema is known.
        if not separable:
            raise Refusal("looks at other rows; compute that in a column first")
        if dtype == pl.String and _is_about_text(found):
            arguments = [x if x.kind else _as(x, "text") for x in arguments]
        break
    return Node("polars", None, tuple(arguments), template)


def _is_about_text(found: Any) -> bool:
    return not any(map(_is_about_time, found.walk()))
