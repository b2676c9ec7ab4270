"""Charts as pictures inside the page, so that it needs no script and no network."""

import base64
import html
import importlib.util
import io
from typing import Any

import polars as pl

from polars_utility.plot.style import GREY, altair, chart
from polars_utility.report.markup import Html

_MOST_TICKS = 12


def available() -> bool:
    return all(importlib.util.find_spec(name) for name in ("altair", "vl_convert"))


def picture(drawn: Any, description: str) -> Html:
    svg = io.StringIO()
    styled = drawn.configure_axis(titleFontWeight="normal", titleFontSize=12, labelFontSize=11)
    styled.save(svg, format="svg")
    content = base64.b64encode(svg.getvalue().encode()).decode()
    return Html(f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{content}">')


def over_periods(periods: pl.DataFrame, key: str, unit: str) -> Any:
    """Lines for the `expected` and the `realized` values, with a band from `lower` to `upper`."""
    alt = altair()
    numbers = pl.col("expected", "realized", "lower", "upper")
    points = periods.with_columns(pl.when(numbers.is_finite()).then(numbers))
    names = points["period"].gather_every(-(-points.height // _MOST_TICKS))
    ticks = alt.Axis(values=names.to_list(), labelAngle=-30, labelLimit=110)
    x = alt.X("period:O", title=key, sort=None, axis=ticks)
    y = alt.Scale(zero=False)
    band = chart(points).mark_area(opacity=0.15, color="#0072b2")
    band = band.encode(x, alt.Y("lower:Q", title=unit, scale=y), alt.Y2("upper:Q"))
    shown = [name for name in ("expected", "realized") if points[name].count()]
    shades = alt.Scale(domain=shown, range=[GREY, "#0072b2"][: len(shown)])
    lines = chart(points.unpivot(shown, index="period")).mark_line(point=points.height <= 60)
    lines = lines.encode(
        x, alt.Y("value:Q", title=unit, scale=y), alt.Color("variable:N", title=None, scale=shades)
    )
    return (band + lines).properties(width=640, height=200)
