"""`Formula`: a cell written as text."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import is_number
from polars_utility.errors import BindingError, SpecificationError, UtilityError
from polars_utility.labels import listed
from polars_utility.tables.formulas import evaluation, sql_types, tree
from polars_utility.tables.formulas.operations import Kind
from polars_utility.tables.formulas.tree import Node, Value

type RowValue = Callable[[Mapping[str, Any]], float | None]

_TYPES: dict[Kind | None, type] = {"number": float, "text": str, "flag": bool}
_MOST_QUOTED = 200


@dataclass(frozen=True)
class Formula:
    """Formulas are equal when their trees are, however they were typed."""

    root: Node
    text: str = field(compare=False)

    @classmethod
    def parse(cls, source: str, where: str) -> Formula:
        """`where` names the cell, for messages."""
        text = source.strip().removeprefix("=").strip()
        try:
            formula = cls(_parsed(text), text)
        except SpecificationError as error:
            raise SpecificationError(f"{where} is {_shortened(source)}, which {error}.") from None
        if not formula.names:
            # A spreadsheet's 1/2 may be a date, and its 10-15 a range.
            raise SpecificationError(
                f"{where} is {_shortened(source)}, which is neither a plain number nor a formula "
                "that uses a column or a parameter."
            )
        return formula

    @classmethod
    def of(cls, root: Node) -> Formula:
        return cls(root, tree.spelled(root))

    @classmethod
    def of_column(cls, name: str) -> Formula:
        return cls.of(Node("name", "number", value=name))

    @classmethod
    def of_number(cls, value: float) -> Formula:
        return cls.of(tree.constant(value))

    def __str__(self) -> str:
        return self.text

    @functools.cached_property
    def uses(self) -> tuple[tuple[str, Kind | None], ...]:
        """Each name, with each kind of value that it is used as."""
        names = (node for node in tree.walk(self.root) if node.op == "name")
        return tuple(dict.fromkeys((node.value, node.kind) for node in names))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.uses))

    def combined(self, op: str, other: Formula) -> Formula:
        """This formula plus or minus another, still spelled as it was typed."""
        undone, suffix = "-" if op == "+" else "+", tree.bracketed(other.root, 6)
        if self.root.op == undone and self.root.operands[1] == other.root and not other.names:
            rest, text = self.root.operands[0], self.text.removesuffix(f" {undone} {suffix}")
            if Formula.of(rest).names:
                return Formula.of(rest) if text == self.text else Formula(rest, text)
        own = f"({self.text})" if self.root.op in ("flag to number", "polars") else self.text
        root = Node(op, "number", (self.root, other.root))
        return Formula(root, f"{own} {op} {suffix}")

    def at(self, values: Mapping[str, Value], where: str) -> float | Formula:
        """With values for some names: a number if no name is left."""
        try:
            root = tree.simplified(tree.substituted(self.root, values), _constant_value)
            if root == self.root and self.names:
                return self
            if (result := Formula.of(root)).names:
                return result
            number = root.value if root.op == "constant" else _compute(root, pl.DataFrame()).item()
        except (UtilityError, TypeError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0] or "It compares values of different kinds."
            raise SpecificationError(f"{self.described(where)} {cause}") from None
        if number is None:
            raise SpecificationError(f"{self.described(where)} That comes to NULL in every row.")
        return float(number)

    def described(self, where: str) -> str:
        return f"{where} is {_shortened(self.text)}."

    def expression(self, where: str) -> pl.Expr:
        if self.root.op == "name" and not _is_pattern(self.root.value):
            return pl.col(self.root.value)  # Kernels read it in its own type, without a copy.
        root, names, context = tree.with_checks(self.root), self.names, self.described(where)
        checked = set()

        def resolve(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
            schema = {name: dtype for name, (_, dtype) in zip(names, inputs, strict=True)}
            try:
                expression = evaluation.as_polars(root, dict(zip(names, inputs, strict=True)))
                if (key := repr(schema)) not in checked:
                    _compute(root, pl.DataFrame(schema=schema))
                    checked.add(key)
            except (BindingError, pl.exceptions.PolarsError) as error:
                raise BindingError(f"{context} {str(error).splitlines()[0]}") from None
            return expression

        return pl.pipe_with_dtype([_exactly(name) for name in names], resolve)

    def row_value(self, where: str) -> RowValue:
        """The value for a mapping of column to value, with the same errors as the expression."""

        def in_polars(row: Mapping[str, Any]) -> float | None:
            frame = pl.DataFrame({name: [row[name]] for name in self.names if name in row})
            return frame.select(self.expression(where)).to_series().cast(pl.Float64).item()  # type: ignore[no-any-return]

        slots: dict[Node, int] = {}
        try:
            evaluate = evaluation.as_python(tree.with_checks(self.root), slots)
        except TypeError:
            return in_polars
        wanted = [(node.value, _TYPES.get(node.kind)) for node in slots]

        def value(row: Mapping[str, Any]) -> float | None:
            try:
                values = []
                for name, usual in wanted:
                    item = row[name]
                    values.append(item if type(item) is usual else _converted(item, usual))
                return evaluate(values)  # type: ignore[no-any-return]
            except KeyError, TypeError:
                pass
            if self.root.op == "name" and self.root.value in row:
                raise BindingError(f"{where} is {row[self.root.value]!r}, not a number.")
            return in_polars(row)

        return value

    def check_for_sql(self, schema: Mapping[str, Any], where: str) -> None:
        """Refuse columns of types that Polars refuses, or that a database reads in another way."""
        known = pl.LazyFrame(schema={name: schema[name] for name in self.names if name in schema})
        types = known.collect_schema()
        if len(types) == len(self.names):
            known.select(self.expression(where)).collect_schema()
        try:
            sql_types.check_comparisons(self.root, types)
        except BindingError as error:
            raise error.within(self.described(where)) from None

    def sql(self, writer: evaluation.SqlWriter, where: str) -> str:
        try:
            return evaluation.as_sql(tree.with_checks(self.root), writer)
        except SpecificationError as error:
            raise error.within(self.described(where)) from None


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> Node:
    from polars_utility.tables.formulas import parsing, syntax

    try:
        return parsing.parse(text)
    except syntax.Refusal as refusal:
        raise SpecificationError(str(refusal)) from None


def _shortened(text: str) -> str:
    return repr(text) if len(text) <= _MOST_QUOTED else f"{text[:_MOST_QUOTED]!r}..."


def _converted(item: Any, wanted: type | None) -> Value:
    """A row's value as the formula uses it. TypeError leaves the matter to Polars."""
    if isinstance(item, np.ndarray) and not item.ndim:
        item = item.tolist()  # A masked value gives None.
    if item is None:
        return None
    if type(item) is int or is_number(item):
        if wanted is not str:
            is_flag = wanted is bool or (wanted is None and isinstance(item, bool | np.bool_))
            if wanted is None and abs(float(item)) >= tree.LONG:
                raise TypeError
            return bool(item) if is_flag else float(item)
    elif isinstance(item, str) and wanted in (str, None):
        return str.__str__(item)
    raise TypeError


def _constant_value(node: Node) -> Value:
    return evaluation.as_python(node, {})(())  # type: ignore[no-any-return]


def _compute(root: Node, frame: pl.DataFrame) -> pl.Series:
    columns = {name: (_exactly(name), dtype) for name, dtype in frame.schema.items()}
    return frame.select(evaluation.as_polars(root, columns)).to_series()


def _is_pattern(name: str) -> bool:
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def _exactly(name: str) -> pl.Expr:
    return pl.selectors.by_name(name).as_expr() if _is_pattern(name) else pl.col(name)


def check_not_columns(parameters: Iterable[str], columns: Any) -> None:
    """Refuse a name that could mean either a parameter or one of `columns`."""
    if both := [name for name in parameters if name in columns]:
        raise BindingError(
            f"The table's parameters {listed(both)} are also columns, so it is unclear which is "
            "meant. Rename one of the two, or drop the parameter to use the column."
        )


def guarded(expression: pl.Expr, parameters: tuple[str, ...]) -> pl.Expr:
    """The same expression, which raises on a frame where a parameter is also a column."""
    if not parameters:
        return expression

    def resolve(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        *own, (_, clashes) = inputs
        assert isinstance(clashes, pl.Struct)
        check_not_columns(parameters, clashes.to_schema())
        if len(own) != 1:
            raise BindingError("A cell of a table must be a single column.")
        return own[0][0]

    # The literal keeps the Struct from being empty, under a name that no parameter can have.
    clashes = pl.struct(pl.lit(0).alias(""), pl.selectors.by_name(parameters, require_all=False))
    return pl.pipe_with_dtype([expression, clashes], resolve)
