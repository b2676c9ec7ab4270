"""A column of labels as positions among known labels, by the one rule of `Lookup`."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, output, read_only
from polars_utility._engine.decimals import as_decimals
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array, address_of
from polars_utility.errors import Advice, BindingError
from polars_utility.labels import Label, Labels, Lookup, as_label, listed, text

_MANY_ROWS, _FEW_LABELS = 10_000, 12


class LabelCoder:
    """Finds values of any type among `labels`, which messages call the `what`.

    `extra` is one more label, such as the mark of an abstention. Its position follows the others.
    """

    # What else to say of an unknown label.
    advice: Sequence[Advice] = ()

    def __init__(self, labels: Labels, what: str, extra: Label | None = None) -> None:
        self.labels, self.what = labels, what
        self.every = labels if extra is None else (*labels, extra)
        self._lookups = Lookup(self.every), Lookup(labels)
        self._spellings = pl.Enum(list(map(text, self.every)))

    def find(self, value: Any) -> int | None:
        if isinstance(value, float) and not math.isfinite(value):
            return None
        # The float 1.0 is the integer label 1, or else the text "1.0".
        found = (lookup.find(v) for v in (as_label(value), value) for lookup in self._lookups)
        return next((index for index in found if index is not None), None)

    def unknown(self, value: Any) -> BindingError:
        cause = f"The label {value!r} is not one of the {self.what} {listed(self.labels)}."
        if isinstance(value, float) and math.isnan(value):
            return BindingError(
                cause, Advice("nan_as_null", "If NaN means missing, use fill_nan(None).")
            )
        if self.what == "actions":
            hint = "If it marks an abstention, pass it as abstain_as=."
            return BindingError(cause, Advice("abstain_as", hint, {"label": value}))
        return BindingError(cause, *self.advice)

    def require_type(self, dtype: Any) -> None:
        textual = dtype in (pl.String, pl.Enum, pl.Categorical)
        if not (textual or dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            hint = " Pick the one with .struct.field(...)." * (dtype == pl.Struct)
            raise BindingError(
                f"The {self.what} have type {dtype}; labels are text, integers or Booleans.{hint}"
            )

    def codes(self, column: pl.Series) -> pl.Series:
        """Each row's position, as UInt32. A null stays null, and any other label is an error."""
        self.require_type(column.dtype)
        column = column.alias(self.what)  # Polars would read a name such as "^a$" as a pattern.
        if column.dtype in (pl.String, pl.Categorical):
            column = column.cast(pl.String)
            if (quick := self._by_views(column)) is not None:
                return quick
            exact = column.cast(self._spellings, strict=False)
            if exact.null_count() == column.null_count():
                return exact.to_physical().cast(pl.UInt32)
        seen = column.drop_nulls().unique(maintain_order=True)
        values = as_printed(seen)
        found = list(map(self.find, values))
        if None in found:
            raise self.unknown(values[found.index(None)])
        if not found:
            return pl.Series(column.name, [], pl.UInt32).clear(len(column))
        return column.replace_strict(seen, pl.Series(found, dtype=pl.UInt32), default=None)

    def _by_views(self, column: pl.Series) -> pl.Series | None:
        """Arrow keeps a text of up to 12 bytes in 16, so that a few labels need no hashing."""
        if len(column) < _MANY_ROWS or len(self.every) > _FEW_LABELS:
            return None
        spellings = self._spellings.categories
        if any(len(spelling.encode()) > 12 for spelling in spellings):
            return None
        codes = output(len(column), dtype=np.uint32)
        _match_views(_views(column), _views(spellings), codes)
        found = nulled(
            pl.Series(column.name, codes), column.is_null() if column.has_nulls() else None
        )
        return None if (cast(int, found.max()) or 0) >= len(spellings) else found.alias(column.name)


def _views(texts: pl.Series) -> Array:
    arrow = texts.alias("").to_arrow(compat_level=pl.CompatLevel.newest())
    views = np.frombuffer(arrow.buffers()[1], np.uint64, 2 * len(arrow), 16 * arrow.offset)
    return read_only(views)


@kernel
def _match_views(views: Array, labels: Array, codes: Array) -> None:
    """Each view is two numbers. A row that matches no label gets the code after the last."""
    count = len(labels) // 2
    for start in range(0, len(codes), 1024):
        block, own = views[2 * start : 2 * start + 2048], codes[start : start + 1024]
        own[:] = count
        for code in range(count):
            first, second = labels[2 * code], labels[2 * code + 1]
            for row in range(len(own)):
                same = (block[2 * row] == first) & (block[2 * row + 1] == second)
                own[row] -= np.uint32(count - code) * same


def same_rows(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    """`equals`, which need not read text that lies in the same memory."""

    def same(a: pl.Series, b: pl.Series) -> bool:
        plain = a.dtype == b.dtype == pl.String and not (a.has_nulls() or b.has_nulls())
        if plain and a.n_chunks() == b.n_chunks() == 1 and len(a):
            return address_of(_views(a)) == address_of(_views(b)) or a.equals(b)
        return a.equals(b)

    alike = first.shape == second.shape and first[:16].equals(second[:16])
    return alike and all(map(same, first, second, strict=True))


def flags_of(column: pl.Series) -> Array:
    """A Boolean column as bytes of 0 and 1, with either where it is null."""
    arrow = column.alias("").to_arrow()
    bits = np.frombuffer(arrow.buffers()[1] or b"", np.uint8)[arrow.offset // 8 :]
    skipped = arrow.offset % 8
    return np.unpackbits(bits, count=skipped + len(arrow), bitorder="little")[skipped:]


def as_printed(labels: pl.Series) -> list[Any]:
    """A Float32 0.1 and a Decimal 1.00 mean the numbers that they print as."""
    return as_decimals(labels, labels.dtype).to_list()


def codes_of(column: pl.Series, labels: Labels, what: str = "outcomes") -> pl.Series:
    """Each row's position in `labels`, as UInt32. A null stays null; other labels are an error."""
    return LabelCoder(labels, what).codes(column)
