"""Turns the codes that kernels write into a column of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Step, once, per_batch
from polars_utility.labels import Label, as_series

# Up to here, a comparison for each label costs less than Polars' own conversion from codes.
_MOST_COMPARED = 12


class Labeller:
    """Code i stands for `labels[positions[i]]`, or for null where that position is None."""

    def __init__(
        self, labels: Sequence[Label], positions: Sequence[int | None] | None = None
    ) -> None:
        series, count = as_series(labels), len(labels if positions is None else positions)
        self.dtype, self.count = series.dtype, count
        self._in_order = positions is None or [*positions] == [*range(count)]
        self._by_code = series[:count] if self._in_order else series.gather(pl.Series(positions))
        self._counting = self._in_order and [*labels[:count]] == [*range(count)]
        size = len(labels) + 2  # Abstention and the default have codes of their own.
        self.code_type: Any = np.uint8 if size < 2**8 else np.uint16 if size < 2**16 else np.uint32
        self.code_dtype = pl.Series(np.empty(0, self.code_type)).dtype

    def literal(self, code: int) -> pl.Expr:
        return pl.lit(self._by_code[code], self.dtype)

    def expression(self, codes: pl.Expr) -> pl.Expr:
        """The labels of some codes. A null code gives null."""
        if self._counting and self.dtype != pl.Enum:
            return codes.cast(self.dtype)
        if len(self._by_code) <= _MOST_COMPARED:
            return once(codes, self._compared)
        if self._in_order and self.dtype == pl.Enum:
            return codes.cast(self._by_code.to_physical().dtype).cat.to(self.dtype, strict=False)
        return per_batch([codes], Step(lambda series: self.series(series[0]), self.dtype))

    def _compared(self, codes: pl.Expr) -> pl.Expr:
        chain: Any = pl
        for code in range(len(self._by_code) - 1):
            chain = chain.when(codes == code).then(self.literal(code))
        last = self.literal(len(self._by_code) - 1)
        return pl.when(codes.is_not_null()).then(last if chain is pl else chain.otherwise(last))

    def series(self, codes: pl.Series) -> pl.Series:
        return self._by_code.gather(codes)
