"""Tables for people: as text, as HTML and as frames."""

import html
from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_utility.labels import Label, as_series, text
from polars_utility.tables.cells import Cells
from polars_utility.tables.headers import Unit, own_corner

_CORNER = "outcome \\ action"
_MOST_SHOWN = 16


def _shown(count: int) -> list[int | None]:
    half = _MOST_SHOWN // 2
    return (
        [*range(count)]
        if count <= _MOST_SHOWN
        else [*range(half), None, *range(count - half, count)]
    )


def _grid(cells: Cells) -> list[list[str]]:
    def label(labels: tuple[Label, ...], i: int | None) -> str:
        return "..." if i is None else text(labels[i])

    def value(k: int | None, a: int | None) -> str:
        if k is None or a is None:
            return "..."
        cell = cells.at(k, a)
        return f"{cell + 0.0:.10g}" if isinstance(cell, float) else str(cell)

    rows, columns = _shown(len(cells.outcomes)), _shown(len(cells.actions))
    body = [[label(cells.outcomes, k), *(value(k, a) for a in columns)] for k in rows]
    return [[_CORNER, *(label(cells.actions, a) for a in columns)], *body]


def _title(cells: Cells, kind: str, parameters: Mapping[str, float]) -> str:
    title = f"{kind}: {len(cells.outcomes)} outcomes x {len(cells.actions)} actions"
    return ", ".join([title, *(f"{name} = {value:.10g}" for name, value in parameters.items())])


def as_text(cells: Cells, kind: str, parameters: Mapping[str, float]) -> str:
    grid = _grid(cells)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in grid
    )
    return "\n".join([_title(cells, kind, parameters), *lines])


def as_html(cells: Cells, kind: str, parameters: Mapping[str, float]) -> str:
    def row(first: str, rest: list[str], tag: str) -> str:
        others = "".join(f"<{tag}>{html.escape(item)}</{tag}>" for item in rest)
        return f"<tr><th>{html.escape(first)}</th>{others}</tr>"

    header, *body = _grid(cells)
    return (
        f"<table><caption>{html.escape(_title(cells, kind, parameters))}</caption>"
        f"<thead>{row(header[0], header[1:], 'th')}</thead>"
        f"<tbody>{''.join(row(line[0], line[1:], 'td') for line in body)}</tbody></table>"
    )


def as_frame(cells: Cells, unit: Unit, long: bool) -> pl.DataFrame:
    height, width = cells.values.shape
    formulas = cells.formulas("a frame")

    def column(name: str, numbers: np.ndarray, texts: dict[int, str]) -> pl.Series:
        series = pl.Series(name, numbers)
        return (
            series.cast(pl.String).scatter(list(texts), list(texts.values())) if texts else series
        )

    outcomes, actions = as_series(cells.outcomes), as_series(cells.actions)
    if long:
        flat = {k * width + a: source for (k, a), source in formulas.items()}
        return pl.DataFrame(
            [
                outcomes.gather(np.repeat(np.arange(height), width)).alias("outcome"),
                actions.gather(np.tile(np.arange(width), height)).alias("action"),
                column(unit, cells.values.reshape(-1), flat),
            ]
        )
    names = [text(action) for action in cells.actions]
    columns = [
        column(name, cells.values[:, i], {k: s for (k, a), s in formulas.items() if a == i})
        for i, name in enumerate(names)
    ]
    return pl.DataFrame([outcomes.alias(own_corner(unit)), *columns])
