"""What tables bring to an expression besides their numbers: parameters and per-row cells."""

from collections.abc import Iterable, Sequence

import polars as pl

from polars_utility._engine.batch import value_at
from polars_utility._engine.expressions import Columns, Extras, gathered
from polars_utility.errors import InvalidDataError
from polars_utility.probabilities.complaints import complaint_about
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.table import Table


def guarded(probabilities: Columns, tables: Iterable[Table]) -> Columns:
    """The same input, which raises on a frame where a table's parameter is also a column."""
    distinct = {tuple(table.parameters): table for table in tables if table.parameters}
    if not distinct:
        return probabilities
    whole = gathered(probabilities)
    for table in distinct.values():
        whole = table.utilities.guarded(whole)
    return whole.struct.unnest()


def complaint_with_cells(
    layout: Layout, extras: Extras, series: Sequence[pl.Series], row: int, fault: int
) -> InvalidDataError:
    """The error for one row. `series` are the probabilities and then the `extras`."""
    cells = [(what, value_at(s, row)) for (what, _), s in zip(extras, series[1:], strict=True)]
    return complaint_about([(layout, layout.values(series[0], row))], fault, cells)
