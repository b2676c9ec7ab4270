"""A narrow float stands for the decimal that it prints as, so that ten times 0.1 fits into 1."""

from typing import Any

import numpy as np
import polars as pl


def as_decimal(value: Any) -> Any:
    """Anything but a NumPy float is left as it is."""
    return float(str(value)) if isinstance(value, np.floating) else value


def as_decimals[Column: (pl.Series, pl.Expr)](column: Column, dtype: Any) -> Column:
    """A column of any other type is left as it is."""
    narrow = dtype in (pl.Float32, pl.Float16, pl.Decimal)
    return column.cast(pl.String).cast(pl.Float64) if narrow else column
