"""Rows that differ only in their labels, counted by Polars alone.

Each combination of labels costs a pass, but a pass takes a fraction of what calling Python does.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.evaluation.inputs import Inputs, LabelColumn


def count_of(rows: pl.Expr) -> pl.Expr:
    """A sum of Booleans would wrap at 2^32 rows, and a cast is slower than this."""
    return pl.when(rows).then(pl.lit(1, pl.UInt8)).otherwise(pl.lit(0, pl.UInt8)).sum()


class Comparisons:
    """For columns that are stored, since each pass would compute any other again."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self._columns = inputs, list(inputs.labels.values())
        self._known = [column.known() for column in self._columns]
        stored = not inputs.numbers and all(c.is_stored for c in self._columns)
        self.passes = math.prod(map(len, self._known)) if stored else math.inf
        # Enums and Booleans are quick to read, and hold nothing that must be checked.
        self.is_narrow = all(c.is_closed for c in self._columns)

    @functools.cached_property
    def _cases(self) -> list[list[tuple[int, pl.Expr]]]:
        """For each column, the codes that count and the rows that have each."""
        return [
            [(code, c.expression == value) for value, code in known.items()]
            # A null decision may be an abstention.
            + [(c.null, c.expression.is_null())] * (c.null < c.size - 1)
            for c, known in zip(self._columns, self._known, strict=True)
        ]

    def sums(self) -> pl.Expr:
        """A Struct of the counts, that of rows with a null, and labels that may be unknown."""
        rows = [pl.all_horizontal(m for _, m in case) for case in itertools.product(*self._cases)]
        rows.append(
            pl.any_horizontal(c.expression.is_null() for c in self._columns if c.null == c.size - 1)
        )
        sums = [count_of(chosen).alias(str(i)) for i, chosen in enumerate(rows)]
        for i, (column, known) in enumerate(zip(self._columns, self._known, strict=True)):
            if not column.is_closed:
                low, high = _suspects(column, list(known))
                sums += [low.alias(f"low {i}"), high.alias(f"high {i}")]
        return pl.struct(sums)

    def counted(self, sums: pl.DataFrame) -> tuple[Array, Array]:
        """Combined codes, and groups x their counts. An unknown label raises."""
        for i, column in enumerate(self._columns):
            if not column.is_closed:
                suspects = pl.concat([sums[f"low {i}"], sums[f"high {i}"]])
                column.read(suspects)(0, len(suspects))
        cases = [[code for code, _ in case] for case in itertools.product(*self._cases)]
        codes = np.array([*cases, [size - 1 for size in self.inputs.sizes]]).T
        return np.ravel_multi_index(tuple(codes), self.inputs.sizes), sums[
            :, : codes.shape[1]
        ].to_numpy()


def _suspects(column: LabelColumn, known: Sequence[int]) -> tuple[pl.Expr, pl.Expr]:
    """Two labels, of which one is unknown if any is. A filter would make Polars hold rows."""
    values = column.expression
    if not known or max(known) - min(known) >= len(known):
        values = pl.when(~values.is_in(known)).then(values)
    return values.min(), values.max()
