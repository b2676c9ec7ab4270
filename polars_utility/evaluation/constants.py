"""The search for each group's best constant prediction, where no formula gives it."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array

# The mean utility of one prediction for each group.
type Worth = Callable[[Array], Array]

_CANDIDATES, _NARROWINGS = 32, 60
# Where the mean utility has several peaks: how many gaps are split, into how many, how often.
_GAPS, _PARTS, _SPLITS = 32, 8, 4
# Every row's optimum is tried, if that takes no more than this.
_MOST_EVALUATIONS = 10**8
_GOLDEN = (math.sqrt(5) - 1) / 2


def search(utility: Worth, optima: Array, offsets: Array) -> Array:
    """Try quantiles of the rows' optima, then narrow down between the best one's neighbours."""

    def worth(constants: Array) -> Array:
        return np.nan_to_num(utility(constants), nan=-np.inf, neginf=-np.inf)

    counts = np.diff(offsets)
    groups = np.arange(len(counts))
    rows = pl.DataFrame({"group": np.repeat(groups, counts), "optimum": optima})
    optima = rows.sort("group", "optimum")["optimum"].to_numpy()

    def quantiles(count: int) -> Array:
        ranks = np.linspace(0, counts - 1, count).round().astype(np.int64)
        return optima.take(offsets[:-1] + ranks, mode="clip")

    points = quantiles(_CANDIDATES)
    values = _each(worth, points)
    if not _is_concave(worth, points, values):
        affordable = max(_GAPS * _PARTS, _MOST_EVALUATIONS // len(optima))
        points, values = _split(
            worth, quantiles(int(np.clip(counts.max(), _GAPS * _PARTS, affordable)))
        )
    best = points[values.argmax(axis=0), groups]
    low = points.max(axis=0, where=points < best, initial=-np.inf)
    high = points.min(axis=0, where=points > best, initial=np.inf)
    found = _golden_section(worth, *(np.where(np.isinf(e), best, e) for e in (low, high)))
    # A loss with a kink is best exactly at a row's optimum, which narrowing only approaches.
    distance = pl.Series(np.abs(optima - np.repeat(found, counts)))
    nearest = rows.select("group", optimum=optima, distance=distance).group_by("group")
    nearest_of = nearest.agg(pl.col("optimum").min_by("distance")).drop_nulls()
    snapped = found.copy()
    snapped[nearest_of["group"].to_numpy()] = nearest_of["optimum"].to_numpy()
    finalists = np.array([snapped, best, found])
    values = _each(worth, finalists)
    top = values.max(axis=0)
    return np.asarray(finalists[(values >= top - 1e-13 * np.abs(top)).argmax(axis=0), groups])


def _each(worth: Worth, points: Array) -> Array:
    return np.array([worth(row) for row in points])


def _is_concave(worth: Worth, points: Array, values: Array) -> bool:
    """Whether no value halfway between two neighbours lies below the line that joins them."""
    middles, chords = _each(worth, (points[:-1] + points[1:]) / 2), (values[:-1] + values[1:]) / 2
    return not (middles < chords - 1e-9 * np.abs(values).max(axis=0)).any()


def _split(worth: Worth, points: Array) -> tuple[Array, Array]:
    """Add points to the gaps that promise most: those with a high end, and the wide ones."""
    values, shares = _each(worth, points), np.arange(1, _PARTS)[:, None, None] / _PARTS
    for _ in range(_SPLITS):
        widths, rises = np.diff(points, axis=0), np.abs(np.diff(values, axis=0))
        steep = np.nansum(rises, axis=0, where=rises < np.inf) / widths.sum(axis=0)
        hopes = np.maximum(values[:-1], values[1:]) + np.nan_to_num(steep * widths)
        gaps = np.argsort(np.where(widths > 0, -hopes, np.inf), axis=0, kind="stable")[:_GAPS]
        starts, widths = (np.take_along_axis(x, gaps, axis=0) for x in (points, widths))
        new = np.concatenate(starts + shares * widths)
        points, values = np.vstack([points, new]), np.vstack([values, _each(worth, new)])
        order = np.argsort(points, axis=0, kind="stable")
        points, values = (np.take_along_axis(x, order, axis=0) for x in (points, values))
    return points, values


def _golden_section(worth: Worth, low: Array, high: Array) -> Array:
    """The peak between each low and high, all at once: SciPy's needs a strict bracket."""
    inner = low + _GOLDEN * (high - low)
    value = worth(inner)
    for _ in range(_NARROWINGS):
        # The inner point lies nearer to `high`, which may be either end.
        other = high + _GOLDEN * (low - high)
        rival = worth(other)
        better = rival > value
        low, high = np.where(better, low, high), np.where(better, inner, other)
        inner, value = np.where(better, other, inner), np.where(better, rival, value)
    return np.asarray(inner)
