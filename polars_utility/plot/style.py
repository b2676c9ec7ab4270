"""What all charts share: Altair itself, their size, and a colour for each label."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_utility.errors import SpecificationError
from polars_utility.labels import as_label, text

SIZE = {"width": 340, "height": 300}
BLUE, RED, GREY = "#0072b2", "#d55e00", "#8a8a8a"
# Okabe and Ito's colours, then some of Paul Tol's: all distinct under colour blindness.
_PALETTE = [
    BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, "#332288", "#882255",
    "#999933", "#44aa99",
]  # fmt: skip
_REFERENCE_LINES = {"all": GREY, "none": "#000000"}
_colours = {"abstain": GREY}


def altair() -> Any:
    try:
        import altair
    except ImportError:
        raise SpecificationError("Charts need Altair; install the 'plot' extra.") from None
    return altair


def inert(label: str) -> str:
    """Altair puts text into a script element as it is, so an invisible space breaks up end tags."""
    return re.sub("<(?=[/!])", "<\u200b", label)


def chart(frame: pl.DataFrame) -> Any:
    """Frames here are small, but may pass the 5,000 rows at which Altair refuses a frame."""
    alt = altair()
    texts = [
        pl.Series(c.name, [v and inert(v) for v in c], pl.String)
        for c in frame
        if c.dtype == pl.String
    ]
    frame = frame.with_columns(texts)
    return alt.Chart(frame if frame.height <= 5000 else {"values": frame.to_dicts()})


def labels_of(column: pl.Series) -> list[str]:
    dtype: Any = column.dtype
    values = dtype.categories if dtype == pl.Enum else column.drop_nulls().unique().sort()
    return [text(as_label(value)) for value in values]


def colours(labels: Iterable[str]) -> list[str]:
    """A label keeps its first colour in this process, unless one chart would have two alike."""
    labels = list(labels)
    chosen: list[str] = []
    for label in labels:
        colour = _colours.get(label)
        if colour is None or colour in chosen:
            here = Counter([*chosen, *(_colours.get(other) for other in labels)])
            anywhere = Counter(_colours.values())
            colour = min(_PALETTE, key=lambda c: (here[c], anywhere[c]))
            _colours.setdefault(label, colour)
        chosen.append(colour)
    return chosen


def coloured(field: str, labels: list[str], title: str | None = None) -> Any:
    alt = altair()
    legend = alt.Legend(symbolOpacity=1, symbolStrokeWidth=2)
    scale = alt.Scale(domain=list(map(inert, labels)), range=colours(labels))
    return alt.Color(f"{field}:N", scale=scale, title=title or field, legend=legend)


def by_line(names: list[str], title: str) -> Any:
    """Colours for the lines of one chart, which are models or groups and not actions."""
    palette = itertools.cycle(_PALETTE)
    shades = [_REFERENCE_LINES.get(name) or next(palette) for name in names]
    encoding = altair().Color("line:N", title=inert(title))
    return encoding.scale(domain=list(map(inert, names)), range=shades)
