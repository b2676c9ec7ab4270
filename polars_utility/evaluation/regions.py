"""Decision regions as frames: over two features, along one probability, and on the triangle."""

from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import columns_read, require_numeric
from polars_utility._engine.lanes import Array
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.evaluation.frames import OWN, Frame, as_query
from polars_utility.labels import Label, as_series, listed, text
from polars_utility.tables.geometry import axis_outcome
from polars_utility.tables.table import TableLike, as_table


def decision_regions(
    frame: Frame, decision: pl.Expr, *, x: str, y: str, resolution: int = 200
) -> pl.DataFrame:
    """Any decision expression on a grid over two of a frame's columns, as runs of equal decisions.

    The grid reaches a little past the data. Other columns are held at their median, or their
    commonest value. For integers it is the lower of two middle values.

    Args:
        frame: A DataFrame or a LazyFrame.
        decision: Any expression that decides each row by itself, from `x`, `y` or both.
        x: The column that runs across.
        y: The column that runs up.
        resolution: The number of cells along each side of the grid.

    Returns:
        A row for each rectangle: `x`, `x2`, `y`, `y2` and `decision`.

    Raises:
        SpecificationError: The resolution is not from 2 to 2,000, or a column has no values.
        BindingError: `x` or `y` is not numeric, or the decision reads neither, or other rows.

    Examples:
        >>> rows = pl.DataFrame({"a": [0, 1], "b": [0, 1]})
        >>> pu.decision_regions(rows, pl.col("a") > 0.5, x="a", y="b", resolution=2).row(0)
        (0.0, 0.5, 0.0, 0.5, False)
    """
    if not (isinstance(resolution, int) and 2 <= resolution <= 2000):
        raise SpecificationError(f"resolution must be from 2 to 2,000, not {resolution!r}.")
    query = as_query(frame)
    schema = query.collect_schema()
    for name in x, y:
        require_numeric(query.select(_column(name)).collect_schema()[name], f"Column {name!r}")
    read = columns_read(schema, [decision])
    if x not in read and y not in read:
        raise BindingError(
            f"The decision reads {listed(read)} and neither {x!r} nor {y!r}, so it would be the "
            "same all over the grid. Pass an expression that computes it from them, such as "
            "pu.decide(pu.from_model(model, features), u)."
        )
    if not decision.meta.is_row_separable(schema=schema):
        raise BindingError(
            "The decision depends on other rows, as a quantile, a rank or allocate does, and those "
            "would be the grid's and not the frame's. Put in the number itself; for allocate, "
            "charge its marginal_value in the table and use decide. If map_batches decides each "
            "row by itself, give it is_elementwise=True."
        )
    typical = (
        _typical(pl.nth(i), dtype)
        for i, (name, dtype) in enumerate(schema.items())
        if name in read and name not in (x, y)
    )
    ranges = (_range(_column(name)).alias(f"{OWN}{i}") for i, name in enumerate((x, y)))
    summary = frame.select(*ranges, *typical).lazy().collect()
    edges = [_edges(query, name, summary[0, i], resolution) for i, name in enumerate((x, y))]
    across, up = ((e[:-1] + e[1:]) / 2 for e in edges)
    held = {column.name: column.new_from_index(0, resolution**2) for column in summary[:, 2:]}
    held |= {x: pl.Series(np.tile(across, resolution)), y: pl.Series(np.repeat(up, resolution))}
    # The other columns keep their places, for a selector.
    grid = (
        pl.DataFrame(schema=schema)
        .clear(resolution**2)
        .with_columns(values.alias(name) for name, values in held.items())
    )
    decided = grid.with_columns(decision.alias(OWN)).get_column(OWN)
    changes = decided[1:].ne_missing(decided[:-1]).arg_true().to_numpy() + 1
    starts = np.union1d(changes, np.arange(resolution) * resolution)
    row, first = np.divmod(starts, resolution)
    last = first + np.diff(starts, append=resolution**2)
    corners = {
        "x": edges[0][first],
        "x2": edges[0][last],
        "y": edges[1][row],
        "y2": edges[1][row + 1],
    }
    return pl.DataFrame({**corners, "decision": decided.gather(starts)})


def _column(name: str) -> pl.Expr:
    return pl.selectors.by_name(name).as_expr()


def _typical(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_integer():
        # The median of a flag or a code could be a value that it never takes, such as 0.5.
        return values.drop_nulls().sort().slice((values.count().clip(1) - 1) // 2, 1).first()
    return values.median() if dtype.is_numeric() else values.drop_nulls().mode().sort().first()


def _range(values: pl.Expr) -> pl.Expr:
    return pl.struct(low=values.min().cast(pl.Float64), high=values.max().cast(pl.Float64))


def _edges(query: pl.LazyFrame, name: str, ends: dict[str, Any], resolution: int) -> Array:
    if ends["low"] is not None and not np.isfinite([*ends.values()]).all():
        ends = (
            query.select(_range(_column(name).filter(_column(name).is_finite()))).collect().item()
        )
    low, high = ends.values()
    if low is None:
        raise SpecificationError(f"Column {name!r} has no values to take a range from.")
    margin = (high - low) / 20 or 0.5
    # Amounts may end at 0, and probabilities at 1 too.
    start = max(low - margin, 0) if 0 <= low < high else low - margin
    stop = min(high + margin, 1) if 0 <= low < high <= 1 else high + margin
    return np.linspace(start, stop, resolution + 1)


def utility_lines(u: TableLike, outcome: Label | None = None) -> pl.DataFrame:
    """For two outcomes, each action's expected utility as a line over the probability of one.

    Args:
        u: A table with two outcomes and constant cells.
        outcome: The outcome whose probability is meant. It may be left out for 0 and 1.

    Returns:
        The two ends of each line: `action`, `probability` and `expected_utility`.

    Raises:
        SpecificationError: The table has per-row cells, or not two outcomes.
        BindingError: `outcome` is not one of the table's.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> pu.utility_lines(costs, "bad").rows()[:2]
        [('pass', 0.0, 0.0), ('pass', 1.0, -9.0)]
    """
    table = as_table(u)
    utilities, index = table.utilities.constants("lines"), axis_outcome(table.utilities, outcome)
    count = len(table.actions)
    return pl.DataFrame(
        {
            "action": as_series(table.actions).gather(np.repeat(np.arange(count), 2)),
            "probability": [0.0, 1.0] * count,
            "expected_utility": utilities[[1 - index, index]].T.reshape(-1),
        }
    )


def simplex_regions(u: TableLike) -> pl.DataFrame:
    """For three outcomes, the region of probabilities in which each action is taken.

    Args:
        u: A table with three outcomes and constant cells.

    Returns:
        The corners of each region, in order: `action`, and a Struct of `probabilities`.

    Raises:
        SpecificationError: The table has per-row cells, or not three outcomes.

    Examples:
        >>> pu.simplex_regions(pu.Utility.identity(["a", "b", "c"])).row(0)
        ('a', {'a': 1.0, 'b': 0.0, 'c': 0.0})
    """
    table = as_table(u)
    utilities = table.utilities.constants("decision regions")
    if len(table.outcomes) != 3:
        raise SpecificationError(
            f"The triangle needs three outcomes, not {listed(table.outcomes)}."
        )
    allowed = np.flatnonzero(np.isfinite(utilities).all(axis=0))
    actions, corners = [], []
    for action in allowed:
        polygon = list(np.eye(3))
        for rival in allowed:
            lead = utilities[:, action] - utilities[:, rival]
            polygon = [] if rival < action and not lead.any() else _clip(polygon, lead)
        actions += [action] * len(polygon)
        corners += polygon
    by_outcome = pl.DataFrame(
        np.reshape(corners, (-1, 3)), schema=list(map(text, table.outcomes)), orient="row"
    )
    labels = as_series(table.actions).gather(np.array(actions, np.int64))
    return pl.DataFrame({"action": labels, "probabilities": by_outcome.to_struct()})


def _clip(polygon: list[Array], lead: Array) -> list[Array]:
    """The part of a convex polygon where `lead @ p >= 0`, if that has corners enough."""
    kept = []
    for here, there in zip(polygon, polygon[1:] + polygon[:1], strict=True):
        a, b = lead @ here, lead @ there
        if a >= 0:
            kept.append(here)
        if a * b < 0:
            kept.append(here + (there - here) * a / (a - b))
    return kept if len(kept) > 2 else []
