"""The columns that a judgement reads, as plain arrays of label codes and numbers.

Polars is called once for a batch. Slabs of it are then read on any thread, without Polars.
"""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from polars_utility._engine.batch import output, read_only, stored, stored_numbers
from polars_utility._engine.expressions import Step, per_batch, require_aligned, require_numeric
from polars_utility._engine.jit import kernel
from polars_utility._engine.label_codes import LabelCoder, flags_of
from polars_utility._engine.lanes import Array
from polars_utility.errors import BindingError, InvalidDataError
from polars_utility.labels import Label, Labels, Lookup, as_label, text

CODE = np.uint32
_UNKNOWN = 2**32 - 1
# Integers are coded through an array with an entry for each, if they lie this close together.
_WIDEST_RANGE = 2**16
SMALL_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)


class Rows(NamedTuple):
    """A slab of rows. Each of `numbers` is a matrix of columns x rows, with 0 for a null."""

    codes: dict[str, Array]
    numbers: dict[str, Array]
    # The rows in which one of the numbers is null, if there are any.
    missing: Array | None = None


# Gives the rows of a batch from a start up to a stop.
type Read = Callable[[int, int], Rows]


@kernel
def _recode(values: Array, lowest: int, table: Array, codes: Array) -> int:
    """Values beyond the table get its last entry. Returns the largest code."""
    last, largest = np.uint64(len(table) - 1), CODE(0)
    plain, beyond = True, table[last]
    for place in range(len(table) - 1):
        plain &= table[place] == place
    for row in range(len(values)):
        # With no look-up, many rows are done at once.
        at = np.uint64(np.int64(values[row]) - lowest)
        code = CODE(CODE(at) if at < last else beyond) if plain else table[min(at, last)]
        codes[row], largest = code, max(largest, code)
    return int(largest)


def recoded(values: Array, table: Array, lowest: int = 0) -> tuple[Array, int]:
    """`table[values - lowest]`, and the largest of the results."""
    codes = output(len(values), dtype=CODE)
    return codes, _recode(read_only(values), lowest, table, codes)


@kernel
def append_digit(digits: Array, lowest: int, base: int, numbers: Array) -> None:
    for row in range(len(digits)):
        numbers[row] = numbers[row] * CODE(base) + CODE(np.int64(digits[row]) - lowest)


class LabelColumn:
    """Codes run from 0 to `size - 1`. A null has the code `null`."""

    _values: Sequence[Any]
    _flags: bool
    _table: Array
    # Whether the column is read as it is stored, and whether its type holds only known labels.
    is_stored: bool
    is_closed: bool

    def __init__(
        self, expression: pl.Expr, labels: Labels, what: str, extra: Label | None = None
    ) -> None:
        self.expression, self.coder = expression, LabelCoder(labels, what, extra)
        self.null, self.size = len(labels), len(labels) + 1

    def bound(self, expression: pl.Expr, dtype: Any) -> Self:
        """The same for a column of a known type, ready to `read` what its expression gives."""
        self.coder.require_type(dtype)
        meta = expression.meta
        literal = meta.is_literal(allow_aliasing=True) and meta.is_scalar()
        constant = pl.select(expression).item() if literal else None
        if isinstance(constant, str):
            dtype = pl.Enum([constant])
            expression = pl.lit(constant, dtype)
        bound, values = copy.copy(self), self._stored_values(dtype)
        if isinstance(constant, int) and isinstance(values, range):
            values = range(constant, constant + 1)
        found = [_UNKNOWN if i is None else i for i in map(self.coder.find, values)]
        bound._values, bound._flags = values, dtype == pl.Boolean
        bound._table = np.array([*found, _UNKNOWN] if found else range(self.size), CODE)
        bound.expression = expression.to_physical() if found and dtype == pl.Enum else expression
        if dtype == pl.String:
            # Polars calls an Enum a String once fill_null has filled it, and skips a strict cast.
            bound.expression = expression.cast(pl.String, strict=False)
        # A literal can hold only its one value.
        finite = dtype in (pl.Enum, pl.Boolean) or constant is not None
        bound.is_closed = finite and bool(found) and _UNKNOWN not in found
        column = meta.is_column_selection(allow_aliasing=True)
        bound.is_stored = bool(found) and (column or (constant is not None and bound.is_closed))
        return bound

    def known(self) -> dict[Any, int]:
        """The code of each value of the bound expression that is a label."""
        stored = range(len(self._values)) if isinstance(self._values, list) else self._values
        places = np.flatnonzero(self._table[: len(stored)] != _UNKNOWN)
        return {stored[i]: int(self._table[i]) for i in places.tolist()}

    def possible(self) -> list[int]:
        """The codes that rows may have, other than that of a missing label."""
        codes = {*self.known().values(), self.null} if self._values else set(range(self.size))
        return sorted(codes - {self.size - 1})

    def _stored_values(self, dtype: Any) -> Sequence[Any]:
        """The values that a type stores as consecutive integers, if it does."""
        if dtype == pl.Enum:
            return dtype.categories.to_list()  # type: ignore[no-any-return]
        if dtype == pl.Boolean:
            return False, True
        if dtype not in SMALL_INTEGERS:
            return []
        whole = [0, 1]
        for label in self.coder.every:
            with contextlib.suppress(ValueError):
                whole.append(int(text(label)))
        near = max(whole) - min(whole) < _WIDEST_RANGE
        return range(min(whole), max(whole) + 1) if near else []

    def read(self, column: pl.Series) -> Callable[[int, int], Array]:
        nulls = column.is_null().to_numpy() if column.null_count() else None
        labels, table = self._values, self._table
        if self._flags:
            values = flags_of(column)
        else:
            values = stored(column if labels else self.coder.codes(column))
        lowest = labels.start if isinstance(labels, range) else 0

        def slab(start: int, stop: int) -> Array:
            codes, largest = recoded(values[start:stop], table, lowest)
            if nulls is not None:
                np.copyto(codes, self.null, where=nulls[start:stop])
            if largest == _UNKNOWN and codes.max() == _UNKNOWN:
                value = int(values[start + codes.argmax()])
                raise self.coder.unknown(value if isinstance(labels, range) else labels[value])
            return codes

        return slab

    def codes(self, column: pl.Series) -> Array:
        """Of a whole column as it is."""
        bound = self.bound(pl.first(), column.dtype)
        return bound.read(column.to_frame().select(bound.expression).to_series())(0, len(column))


class DecisionColumn(LabelColumn):
    """The code after the last action is an abstention with no price, and the next one a null."""

    def __init__(self, expression: pl.Expr, actions: Labels, abstain_as: Label | None) -> None:
        self.abstention = abstention_code(actions, abstain_as)
        unpriced = abstain_as is not None and self.abstention == len(actions)
        super().__init__(expression, actions, "actions", as_label(abstain_as) if unpriced else None)
        self.null, self.size = len(actions) + (abstain_as is not None), len(actions) + 2


def abstention_code(actions: Labels, abstain_as: Label | None) -> int:
    """The position of the action that prices abstention, or else the one after the last."""
    priced = None if abstain_as is None else Lookup(actions).find(as_label(abstain_as))
    return len(actions) if priced is None else priced


class NumberColumns:
    """Numeric expressions that are read as one matrix, each with a description for messages."""

    def __init__(self, columns: Sequence[tuple[str, pl.Expr]]) -> None:
        self.descriptions = [what for what, _ in columns]
        self.expressions = [expression for _, expression in columns]

    def check(self, dtypes: Sequence[Any]) -> None:
        for what, dtype in zip(self.descriptions, dtypes, strict=True):
            require_numeric(dtype, what)

    def unpack(self, series: Sequence[pl.Series]) -> Sequence[pl.Series]:
        return series


class Inputs:
    """Named columns of labels, and named matrices of numbers."""

    def __init__(
        self, labels: Mapping[str, LabelColumn], numbers: Mapping[str, NumberColumns]
    ) -> None:
        self.labels = dict(labels)
        self.numbers = {name: block for name, block in numbers.items() if block.expressions}
        self.expressions = [column.expression for column in self.labels.values()]
        self.sizes, self._places = [column.size for column in self.labels.values()], {}
        for name, block in self.numbers.items():
            first = len(self.expressions)
            self.expressions += block.expressions
            self._places[name] = slice(first, len(self.expressions))
        # In nanoseconds, and so low that a streaming batch of a few columns is not cut again.
        self.row_cost = 3 + len(self.expressions) / 4

    def bound(self, resolved: Sequence[tuple[pl.Expr, Any]]) -> Inputs:
        """The same for known types, ready to `read`. It raises what the types reveal."""
        if len(resolved) != len(self.expressions):
            raise BindingError("Decisions, outcomes and weights must each be a single column.")
        for name, block in self.numbers.items():
            block.check([dtype for _, dtype in resolved[self._places[name]]])
        bound, labels = copy.copy(self), zip(self.labels.items(), resolved, strict=False)
        bound.labels = {name: column.bound(*pair) for (name, column), pair in labels}
        numbers = [expression for expression, _ in resolved[len(self.labels) :]]
        if self.labels:
            _require_paired(resolved[0][0], resolved[[*self.labels].index("outcome")][0], numbers)
        # Polars' Series methods would read a name such as "^a$" as a pattern.
        every = [column.expression for column in bound.labels.values()] + numbers
        bound.expressions = [expression.alias(str(i)) for i, expression in enumerate(every)]
        return bound

    def combined(self, rows: Rows) -> Array:
        """One code for each combination of labels. It overwrites the first column's codes."""
        combined, *others = rows.codes.values()
        for codes, size in zip(others, self.sizes[1:], strict=True):
            append_digit(codes, 0, size, combined)
        return combined

    def separated(self, combined: Array) -> Rows:
        codes = np.unravel_index(combined.astype(np.int64), self.sizes)
        return Rows({n: c.astype(CODE) for n, c in zip(self.labels, codes, strict=True)}, {})

    def read(self, series: Sequence[pl.Series], height: int) -> Read:
        if {len(item) for item in series} - {1, height}:
            lengths = sorted({len(item) for item in series})
            raise InvalidDataError(f"The inputs have different lengths: {lengths}.")
        series = [s if len(s) == height else s.new_from_index(0, height) for s in series]
        labels = {n: c.read(s) for (n, c), s in zip(self.labels.items(), series, strict=False)}
        blocks = {n: block.unpack(series[self._places[n]]) for n, block in self.numbers.items()}
        numbers = {n: [_numbers(column) for column in block] for n, block in blocks.items()}

        def slab(start: int, stop: int) -> Rows:
            matrices, missing = {}, None
            for name, columns in numbers.items():
                matrices[name] = output(len(columns), stop - start)
                for j, (values, nulls) in enumerate(columns):
                    matrices[name][j] = values[start:stop]
                    if nulls is not None:
                        np.copyto(matrices[name][j], 0, where=(own := nulls[start:stop]))
                        missing = own if missing is None else missing | own
            codes = {name: read(start, stop) for name, read in labels.items()}
            return Rows(codes, matrices, missing)

        return slab

    def each_row(self, run: Callable[[Read, int], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """A row-wise expression. `run` is given each batch, and its height."""

        def plan(resolved: Sequence[tuple[pl.Expr, Any]]) -> pl.Expr:
            bound = self.bound(resolved)

            def step(series: Sequence[pl.Series]) -> pl.Series:
                height = height_of(series)
                return run(bound.read(series, height), height)

            return per_batch(bound.expressions, Step(step, dtype))

        return pl.pipe_with_dtype(self.expressions, plan)


def height_of(series: Sequence[pl.Series]) -> int:
    """A Series of length one stands for a value in every row."""
    return max({len(item) for item in series} - {1}, default=1)


def _require_paired(decision: pl.Expr, actual: pl.Expr, extras: Sequence[pl.Expr]) -> None:
    """Cells and weights belong to the row of the outcome, which must stay in its place."""
    if any(extra.meta.root_names() for extra in extras):
        require_aligned(actual if actual.meta.root_names() else decision)


def _numbers(column: pl.Series) -> tuple[Array, Array | None]:
    return stored_numbers(column), column.is_null().to_numpy() if column.null_count() else None
