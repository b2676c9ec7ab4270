"""Writing one SQL expression whose parts are computed once, with users' text kept as text."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from sqlglot import Dialect, exp, transpile
from sqlglot.errors import ErrorLevel, SqlglotError

from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Label, listed
from polars_utility.tables.formulas.evaluation import sql_number

TESTED = ("duckdb", "postgres", "spark")
MOST_CHARACTERS = 2_000_000
LARGEST = sys.float_info.max

_SYNONYMS = {"postgresql": "postgres"}
# A part is referred to by its number between two NULs, which no name or label may hold.
_PART = re.compile(r"\0([0-9]+)\0")
# Up to this length, an expression with its parts written out is the easier to read and to run.
_MOST_WRITTEN_OUT = 3_000
_MOST_REPEATED = 48
_MOST_SELECTED = 1_664
_MOST_CHAINED = 16
# The text 'NaN' is no NaN, and each cast must be one that any type allows.
_IS_NAN = {
    "duckdb": "(typeof({0}) IN ('FLOAT', 'DOUBLE') AND isnan(TRY_CAST({0} AS DOUBLE)))",
    "postgres": "(CAST(pg_typeof({0}) AS TEXT) IN ('real', 'double precision', 'numeric') "
    "AND CAST({0} AS TEXT) = 'NaN')",
    "spark": "(typeof({0}) IN ('float', 'double') AND CAST({0} AS STRING) = 'NaN')",
}
_LAMBDAS = {
    "duckdb": ("[{}]", "struct_pack", "{} := {}", "list_transform", "lambda {}:", "[1]"),
    "spark": ("array({})", "named_struct", "'{}', {}", "transform", "{} ->", "[0]"),
}


class Writer:
    """Collects the named parts of an expression, and puts them together for one dialect.

    For a dialect that is not tested, it writes PostgreSQL's and has sqlglot translate that.
    """

    def __init__(self, dialect: str, columns: Iterable[str] = ()) -> None:
        name = dialect.lower() if isinstance(dialect, str) else ""
        self._target = _SYNONYMS.get(name, name)
        if not self._target.isalnum() or Dialect.get(self._target) is None:
            raise SpecificationError(
                f"{dialect!r} is not a dialect of SQL. The tested ones are {listed(TESTED)}, and "
                "any other of sqlglot's may be named, such as 'snowflake' or 'bigquery'."
            )
        self.is_tested = self._target in TESTED
        self.dialect = self._target if self.is_tested else "postgres"
        self.double = "DOUBLE PRECISION" if self.dialect == "postgres" else "DOUBLE"
        self._parts: list[str] = []
        self._size = 0
        self._numbers: dict[str, int] = {}
        self._columns: dict[str, str] = {}
        for column in columns:
            # A database takes the first of two names that differ only in letter case.
            self._columns.setdefault(column.lower(), column)

    def number(self, value: float) -> str:
        return sql_number(float(value), self.double)

    def text(self, value: str) -> str:
        literal = exp.Literal.string(_without_nul(value)).sql(self.dialect)
        # Spark would replace ${name} by a setting, even within quotes.
        return literal.replace("$", r"\u0024") if self.dialect == "spark" else literal

    def label(self, value: Label | None) -> str:
        if isinstance(value, float):
            return f"CAST({self.number(value)} AS {self.double})"
        if isinstance(value, str):
            return self.text(value)
        return "NULL" if value is None else str(value).upper()

    def column(self, name: str) -> str:
        twin = self._columns.setdefault(name.lower(), name)
        if twin != name and self.dialect != "postgres":
            raise BindingError(
                f"To {self.dialect}, the columns {twin!r} and {name!r} are one. Rename one of them."
            )
        return self.identifier(name)

    def identifier(self, name: str) -> str:
        if not name or ("${" in name and self._target in ("spark", "databricks", "hive")):
            raise BindingError(
                f"SQL for {self._target} cannot name the column {name!r}. Rename it."
            )
        return exp.to_identifier(_without_nul(name), quoted=True).sql(self.dialect)

    def as_double(self, sql: str) -> str:
        return f"CAST({sql} AS {self.double})"

    def compared(self, template: str, left: str, right: str) -> str:
        plain = template.format(left, right)
        if self.dialect != "duckdb":
            return plain
        # DuckDB would round a decimal or an integer to the precision of a FLOAT beside it.
        wide = template.format(*(f"TRY_CAST({x} AS DOUBLE)" for x in (left, right)))
        return (
            f"CASE WHEN 'FLOAT' IN (typeof({left}), typeof({right})) THEN {wide} ELSE {plain} END"
        )

    def is_nan(self, column: str) -> str:
        if self.is_tested:
            return _IS_NAN[self.dialect].format(column)
        # No function that tells a column's type is common to the other databases.
        return f"(CAST({column} AS TEXT) IN ('NaN', 'nan'))"

    def named(self, sql: str) -> str:
        if _PART.fullmatch(sql):
            return sql
        if sql not in self._numbers:
            self._numbers[sql] = len(self._parts)
            self._parts.append(sql)
            self._size += len(sql)
            self._check_size(self._size)
        return f"\0{self._numbers[sql]}\0"

    def finished(self, sql: str, most_written_out: int = _MOST_WRITTEN_OUT) -> str:
        """The expression, with its parts."""
        sizes: list[int] = []
        for part in [*self._parts, sql]:
            sizes.append(len(part) + sum(sizes[i] for i in _parts_in(part)))
        if self.is_tested and sizes[-1] > most_written_out:
            result = self._in_layers(sql)
            self._check_size(len(result))
            return result
        self._check_size(sizes[-1])
        result = self._written_out(sql)
        return result if self.is_tested else self._translated(result)

    def _check_size(self, size: int) -> None:
        most = MOST_CHARACTERS if self.is_tested else MOST_CHARACTERS // 10
        if size > most:
            raise SpecificationError(
                f"The SQL would have over {most:,} characters, the limit for {self._target}. "
                "Use a smaller table or a simpler calibration, or decide in Polars."
            )

    def _written_out(self, sql: str) -> str:
        return _PART.sub(lambda found: self._written_out(self._parts[int(found[1])]), sql)

    def _translated(self, sql: str) -> str:
        try:
            (result,) = transpile(sql, "postgres", self._target, unsupported_level=ErrorLevel.RAISE)
        except (SqlglotError, RecursionError) as error:
            raise SpecificationError(
                f"This cannot be written for {self._target}: {error}"
            ) from None
        return f"/* Translated for {self._target} by sqlglot, and not tested there. */ {result}"

    def _in_layers(self, sql: str) -> str:
        """Each part that is used twice becomes a field, in the first layer that can compute it."""
        uses = Counter(_parts_in(sql))
        for number in reversed(range(len(self._parts))):
            uses.update(_parts_in(self._parts[number]) if uses[number] else ())
        prefix = "_u"  # No name of ours may hide one of the user's columns.
        while any(name.startswith(prefix) for name in self._columns):
            prefix += "u"
        layers: list[dict[str, str]] = []
        texts: dict[int, str] = {}
        depths: dict[int, int] = {}

        def resolved(part: str) -> str:
            return _PART.sub(lambda found: texts[int(found[1])], part)

        for number in sorted(uses):
            part = self._parts[number]
            depth = max((depths[i] for i in _parts_in(part)), default=0)
            text = resolved(part)
            if uses[number] == 1 or len(text) <= _MOST_REPEATED:
                texts[number], depths[number] = text, depth
                continue
            layers += [{}] if depth == len(layers) else []
            layers[depth][f"{prefix}{number}"] = text
            texts[number], depths[number] = f"{prefix}.{prefix}{number}", depth + 1
        sql = resolved(sql)
        if not layers:
            return sql
        _hand_on(layers, sql, prefix)
        if self.dialect == "postgres":
            return _with_subqueries(layers, sql, prefix)
        return _with_lambdas(layers, sql, prefix, self.dialect)


def _hand_on(layers: list[dict[str, str]], sql: str, row: str) -> None:
    """Add to each layer the earlier fields that later ones need, so that each reads only the last.

    Layers that see all the earlier ones take DuckDB and PostgreSQL exponential time to plan.
    """
    reference = re.compile(rf"{row}\.({row}[0-9]+)")
    earlier = {name for layer in layers for name in layer}
    for layer in reversed(layers):
        earlier -= layer.keys()
        layer |= {name: f"{row}.{name}" for name in reference.findall(sql) if name in earlier}
        sql = " ".join(layer.values())


def _with_subqueries(layers: list[dict[str, str]], sql: str, row: str) -> str:
    if (widest := max(map(len, layers))) > _MOST_SELECTED:
        raise SpecificationError(
            f"PostgreSQL can hold {_MOST_SELECTED:,} values at once, and this decision needs "
            f"{widest:,}. Use a smaller table, or decide in Polars."
        )
    lists = [", ".join(f"{value} AS {name}" for name, value in layer.items()) for layer in layers]
    opening = "\nFROM ".join(f"(SELECT {selected}" for selected in [sql, *reversed(lists)])
    # The offset keeps PostgreSQL from copying a part into every place that uses it.
    return opening + f" OFFSET 0) AS {row}" * len(layers) + ")"


def _with_lambdas(layers: list[dict[str, str]], sql: str, row: str, dialect: str) -> str:
    """Functions that are applied to a list of one Struct are a way to name values."""
    listing, struct, field, function, arrow, first = _LAMBDAS[dialect]
    start, *steps = (
        f"{struct}({', '.join(field.format(*pair) for pair in layer.items())})" for layer in layers
    )
    calls = "".join(f",\n{arrow.format(row)} {step})" for step in [*steps, sql])
    return f"{function}(" * len(layers) + listing.format(start) + calls + first


def _parts_in(sql: str) -> list[int]:
    return [int(number) for number in _PART.findall(sql)]


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise SpecificationError(f"SQL cannot hold the NUL character in {text!r}. Remove it.")
    return text


def joined(operator: str, terms: Iterable[str], otherwise: str) -> str:
    """The terms in brackets. A long chain is grouped, since parsers recurse once for each term."""
    items = list(terms)
    while len(items) > 1:
        groups = (items[i : i + _MOST_CHAINED] for i in range(0, len(items), _MOST_CHAINED))
        items = [f"({f' {operator} '.join(group)})" for group in groups]
    return items[0] if items else otherwise


def first_of(cases: Sequence[str], otherwise: str) -> str:
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def total(terms: Iterable[str]) -> str:
    return joined("+", terms, "0e0")


def greatest(terms: Sequence[str]) -> str:
    return terms[0] if len(terms) == 1 else f"GREATEST({', '.join(terms)})"
