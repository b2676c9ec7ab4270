"""Charts of curves. Each takes the frame that the function of the same name returns."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polars_utility.errors import SpecificationError
from polars_utility.labels import listed
from polars_utility.plot.style import BLUE, SIZE, altair, by_line, chart, inert

if TYPE_CHECKING:
    import altair as alt

_MOST_POINTS, _MOST_PANELS = 4000, 200
_PANEL = {"width": 220, "height": 180}


def _require(curve: pl.DataFrame, *columns: str) -> None:
    if not isinstance(curve, pl.DataFrame) or set(columns) - set(curve.columns):
        raise SpecificationError(f"Expected a curve with the columns {listed(sorted({*columns}))}.")


def _thinned(line: pl.DataFrame, x: str, y: str, bins: int) -> pl.DataFrame:
    """The first, last, highest and lowest point of each pixel or so, and the best."""
    if not (finite := line[x].is_finite() & line[y].is_finite()).all(ignore_nulls=False):
        line = line.filter(finite)
    if line.height <= 4 * bins:
        return line
    line = line if line[x].is_sorted() else line.sort(x, maintain_order=True)
    across, heights = line[x].to_numpy(), line[y].to_numpy()
    starts = np.unique(across.searchsorted(np.linspace(across[0], across[-1], bins)))
    picks = line["best"].arg_true().to_list() if "best" in line else []
    for start, part in zip(starts, np.split(heights, starts[1:]), strict=True):
        picks += [start + at for at in (0, len(part) - 1, part.argmin(), part.argmax())]
    return line[np.unique(picks)]


def _points(curve: pl.DataFrame, keys: list[str], model: list[str], x: str, y: str) -> pl.DataFrame:
    """Columns `panel, line, x, y, best`, and a band's `lower` and `upper` if the curve has one."""
    if keys and (count := curve.n_unique(keys)) > _MOST_PANELS:
        raise SpecificationError(
            f"The curve has {count:,} groups, and a chart has room for {_MOST_PANELS} panels. "
            "Filter the curve to the groups that you want to see."
        )
    lines = curve.partition_by(*keys, *model) if (keys or model) and curve.height else [curve]
    bins = max(20, _MOST_POINTS // (4 * len(lines)))
    points = pl.concat(_thinned(line, x, y, bins) for line in lines)
    names = [pl.nth(i).cast(pl.String).fill_null("null") for i in range(len(keys))]
    has_best = "best" in curve and y == "mean_utility"
    return points.select(
        *(name for name in ("lower", "upper") if name in curve.columns[len(keys) :]),
        panel=pl.concat_str(names, separator=", ") if keys else pl.lit(""),
        line=pl.col(model).cast(pl.String) if model else pl.lit(""),
        x=x,
        y=y,
        best=pl.col("best").fill_null(False) if has_best else False,
    )


def _names(curve: pl.DataFrame, first: str) -> tuple[list[str], list[str]]:
    """The keys and the model. They come before `first`, but a model may be added at the end."""
    keys = curve.columns[: curve.columns.index(first)]
    if keys[-1:] == ["model"]:
        return keys[:-1], ["model"]
    return keys, ["model"] if "model" in curve.columns[len(keys) :] else []


def _refuse_stacked(curve: pl.DataFrame) -> None:
    """Curves that nothing tells apart would be drawn as one line, which none of them follows."""
    _require(curve, "threshold")
    keys, model = _names(curve, "threshold")
    if curve.n_unique([*keys, *model, "threshold"]) < curve.height:
        raise SpecificationError(
            "A threshold repeats within a line, so the frame holds several curves. Give each its "
            "own name in the column 'model', or put the column that tells them apart first."
        )


def _draw(
    curve: pl.DataFrame, first: str, x: str, y: str, shape: str = "linear", cut_off: bool = False
) -> Any:
    """The columns before `first` are the keys, which get a panel each, and the model."""
    _require(curve, first, x, y)
    alt, (keys, model) = altair(), _names(curve, first)
    points = _points(curve, keys, model, x, y)
    top = max(0.01, points.select(pl.max("upper" if "upper" in points else "y")).item() or 0)
    scale = alt.Scale(zero=False, **({"domain": [-top / 4, top * 1.05]} if cut_off else {}))
    names, title = points["line"].unique(maintain_order=True).to_list(), y.replace("_", " ")
    base = chart(points).encode(
        x=alt.X("x:Q", title=x.replace("_", " ")),
        color=by_line(names, "model") if model else alt.value(BLUE),
    )
    line = base.encode(
        y=alt.Y("y:Q", title=title, scale=scale),
        tooltip=[alt.Tooltip("x:Q", title=x), alt.Tooltip("y:Q", title=y)],
    )
    layers = [
        line.mark_line(interpolate=shape, clip=True, strokeJoin="round"),
        line.transform_filter("datum.best").mark_point(filled=True, size=90, opacity=1),
    ]
    if "upper" in points:
        band = base.mark_area(opacity=0.15, clip=True)
        layers.append(band.encode(y=alt.Y("lower:Q", title=title, scale=scale), y2="upper:Q"))
    if not keys:
        return alt.layer(*layers).properties(**SIZE)
    panels = list(map(inert, points["panel"].unique(maintain_order=True)))
    facet = alt.Facet("panel:N", title=inert(", ".join(keys)), sort=panels)
    columns = max(3, math.isqrt(len(panels)))
    return alt.layer(*layers).properties(**_PANEL).facet(facet, columns=columns)


def threshold_curve(
    curve: pl.DataFrame, y: str = "mean_utility"
) -> alt.LayerChart | alt.FacetChart:
    """A column of the curve against the threshold, with a dot on the best.

    Args:
        curve: What `pu.threshold_curve` returns.
        y: The column to draw.

    Returns:
        A chart with a line for each model, and a panel for each group.

    Raises:
        SpecificationError: The frame lacks a column, or has more than 200 groups.

    Examples:
        >>> log = pl.DataFrame({"p_1": [0.1, 0.3, 0.8], "truth": [0, 1, 0]})
        >>> u = pu.Utility.identity([0, 1])
        >>> curve = pu.threshold_curve(log, u, probability="p_1", actual="truth")
        >>> chart = pu.plot.threshold_curve(curve)
    """
    _refuse_stacked(curve)
    finite = curve["threshold"].filter(curve["threshold"].is_finite()).to_numpy()
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    # Beyond the scores nothing changes, so infinite thresholds are drawn a little outside them.
    margin = (high - low) / 20 or 1
    ends = (0, 1) if 0 <= low <= high <= 1 else (low - margin, high + margin)
    curve = curve.with_columns(pl.col("threshold").clip(*ends))
    return _draw(curve, "threshold", "threshold", y, "step-before")  # type: ignore[no-any-return]


def rejection_curve(curve: pl.DataFrame, y: str | None = None) -> alt.LayerChart | alt.FacetChart:
    """Accuracy or mean utility against the share of rows that are abstained on.

    Args:
        curve: What `pu.rejection_curve` returns.
        y: The column to draw. The default is `accuracy`, or `mean_utility` where no action names
            an outcome.

    Returns:
        A chart with a line for each model, and a panel for each group.

    Raises:
        SpecificationError: The frame lacks a column, or has more than 200 groups.

    Examples:
        >>> log = pl.DataFrame({"a": [0.9, 0.6], "b": [0.1, 0.4], "truth": ["a", "b"]})
        >>> curve = pu.rejection_curve(log, probabilities=["a", "b"], actual="truth")
        >>> chart = pu.plot.rejection_curve(curve)
    """
    _refuse_stacked(curve)
    if y is None:
        _require(curve, "accuracy")
        y = "accuracy" if curve["accuracy"].count() else "mean_utility"
    return _draw(curve, "threshold", "abstention_rate", y)  # type: ignore[no-any-return]


def decision_curve(curve: pl.DataFrame) -> alt.LayerChart | alt.FacetChart:
    """Net benefit against the threshold. Lines are cut off a little below zero.

    Args:
        curve: What `pu.decision_curve` returns. Its intervals, if any, are drawn as bands.

    Returns:
        A chart with a line for each model, and a panel for each group.

    Raises:
        SpecificationError: The frame lacks a column, or has more than 200 groups.

    Examples:
        >>> log = pl.DataFrame({"risk": [0.1, 0.3, 0.8, 0.9], "ill": [0, 1, 0, 1]})
        >>> curve = pu.decision_curve(log, probability="risk", actual="ill", confidence=0.9)
        >>> chart = pu.plot.decision_curve(curve)
    """
    _refuse_stacked(curve)
    return _draw(curve, "threshold", "threshold", "net_benefit", cut_off=True)  # type: ignore[no-any-return]


def budget_curve(curve: pl.DataFrame, y: str = "gain") -> alt.LayerChart | alt.FacetChart:
    """The gain, or another column of the curve, against the budget.

    Args:
        curve: What `pu.budget_curve` returns.
        y: The column to draw, such as `marginal_value`.

    Returns:
        A chart with a panel for each group.

    Raises:
        SpecificationError: The frame lacks a column, or has more than 200 groups.

    Examples:
        >>> worth = pl.DataFrame({"skip": [0, 0, 0], "call": [4, 9, -1]})
        >>> curve = pu.budget_curve(worth, ["skip", "call"], prices={"call": 2})
        >>> chart = pu.plot.budget_curve(curve)
    """
    shape = "step-after" if y == "marginal_value" else "linear"
    return _draw(curve, "budget", "budget", y, shape)  # type: ignore[no-any-return]
