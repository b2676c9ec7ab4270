"""HTML in which all text is escaped unless it was built here, and numbers for people."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

from polars_utility.labels import text

UNKNOWN = "\N{EN DASH}"
_LONGEST_LABEL = 60

# Every rule is under one class, so that a notebook's own page keeps its looks.
STYLE = """
.utility-report { font: 15px/1.5 system-ui, "Segoe UI", Helvetica, Arial, sans-serif;
  color: #1c2430; background: #fff; max-width: 880px; margin: 0 auto; padding: 28px 24px;
  overflow-wrap: anywhere }
.utility-report h1 { font-size: 26px; margin: 0 }
.utility-report h2 { font-size: 19px; margin: 34px 0 8px; padding-top: 14px;
  border-top: 1px solid #d9dee5; break-after: avoid }
.utility-report p { margin: 8px 0 }
.utility-report ul { margin: 8px 0; padding-left: 22px }
.utility-report .note { color: #58626f; font-size: 13px }
.utility-report .verdict { margin: 18px 0; padding: 12px 18px; border-left: 5px solid #8a8a8a;
  background: #f4f5f7 }
.utility-report .verdict strong { font-size: 19px }
.utility-report .good { border-color: #009e73; background: #eef8f4 }
.utility-report .bad { border-color: #d55e00; background: #fdf2ea }
.utility-report .beside { display: flex; flex-wrap: wrap; gap: 8px 40px; align-items: flex-start }
.utility-report .scroll { overflow-x: auto; max-width: 100% }
.utility-report table { border-collapse: collapse; margin: 10px 0; font-size: 14px;
  font-variant-numeric: tabular-nums; overflow-wrap: normal }
.utility-report caption { text-align: left; font-weight: 600; padding-bottom: 4px;
  white-space: nowrap }
.utility-report th, .utility-report td { padding: 4px 10px; text-align: right;
  border-bottom: 1px solid #e6e9ee }
.utility-report td { white-space: nowrap }
.utility-report th { font-weight: 400 }
.utility-report th:first-child { text-align: left; padding-left: 0 }
.utility-report thead th { color: #58626f; border-color: #9aa3af; vertical-align: bottom }
.utility-report img { max-width: 100%; margin: 8px 0 }
.utility-report code { font: 12px ui-monospace, Menlo, Consolas, monospace }
"""


class Html(str):
    """Text that is markup already."""


def joined(parts: Iterable[object]) -> Html:
    """The parts one after another, without those that are None."""
    kept = (part for part in parts if part is not None)
    return Html("".join(p if isinstance(p, Html) else html.escape(str(p)) for p in kept))


def tag(name: str, *content: object, css: str | None = None) -> Html:
    attribute = f' class="{css}"' if css else ""
    return Html(f"<{name}{attribute}>{joined(content)}</{name}>")


def paragraph(*sentences: str | None, css: str | None = None) -> Html:
    return tag("p", " ".join(filter(None, sentences)), css=css)


def bullets(items: Sequence[object]) -> Html | None:
    return tag("ul", *(tag("li", item) for item in items)) if items else None


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], caption: str | None = None) -> Html:
    """A table whose first column names its rows."""
    body = (tag("tr", tag("th", name), *(tag("td", cell) for cell in rest)) for name, *rest in rows)
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    title = caption and tag("caption", caption)
    return tag("div", tag("table", title, head, tag("tbody", *body)), css="scroll")


def document(title: str, body: Html) -> str:
    """A whole page, which the browser is told may run no script and load nothing."""
    rules = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{rules}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}</head><body>{body}</body></html>\n"
    )


def label(value: Any) -> str:
    """A label or a key, cut short if it would swamp the page."""
    name = "(none)" if value is None else text(value)
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"


def quoted(value: Any) -> str:
    return f"“{label(value)}”"


def amount(value: float | None) -> str:
    """Three significant digits, or all of the whole ones."""
    if value is None or math.isnan(value):
        return UNKNOWN
    if math.isinf(value):
        shown = "-∞" if value < 0 else "∞"
    elif value == 0 or not 1e-5 <= abs(value) < 1e15:
        shown = f"{value + 0.0:.3g}"
    else:
        shown = f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
    return shown.replace("-", "\N{MINUS SIGN}")


def share(part: float | None, whole: float = 1) -> str:
    """A percentage that is 0% or 100% only if it is exactly that."""
    if part is None or not whole:
        return UNKNOWN
    ratio = part / whole
    if ratio in (0, 1):
        return f"{ratio:.0%}"
    nearest = min(abs(ratio), abs(1 - ratio))
    return f"{ratio:.{min(6, max(1, -2 - math.floor(math.log10(nearest) + 1e-9)))}%}"


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
