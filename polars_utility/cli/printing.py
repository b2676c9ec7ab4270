"""Tables and JSON on the terminal."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click

from polars_utility.labels import text


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return text(value)


def aligned(rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    grid = [list(map(cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])
        for first, *rest in grid
    )


def show_json(document: Any) -> None:
    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(finite, value))
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    click.echo(json.dumps(finite(document), indent=2, default=str))
