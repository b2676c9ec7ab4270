"""The part of a report that follows a policy from period to period, or from group to group."""

from collections import Counter
from typing import Any

import polars as pl

from polars_utility.report import charts
from polars_utility.report.findings import Findings, difference
from polars_utility.report.markup import UNKNOWN, Html, amount, grid, label, paragraph, share
from polars_utility.report.sections import among, commonest, section
from polars_utility.report.summary import Units, baseline_name, period_name

_MOST_ACTIONS = 5
_NOTE = (
    "Expected and realized values are over the rows with a known outcome, where there are any. "
    "A * marks a gap between them outside its 95% interval, which is the band in the chart; "
    "chance alone marks about one group in twenty."
)
_DEFAULTED = "The rows that got the default count in the gain, but in neither of those values."


def by_period(found: Findings) -> Html | None:
    if found.periods is None:
        return None
    units, key = Units(found), ", ".join(map(label, found.keys))
    actions: dict[Any, str] = commonest(found, "decision", found.answers, _MOST_ACTIONS)
    if found.count(pl.col("decision").is_null()):
        actions[None] = "(no decision)"
    figures = [f"Expected {units.noun}", "Expected gain"]
    if found.judged:
        figures = ["No outcome", figures[0], f"Realized {units.noun}", "Gain"]
        if found.defaulted:
            figures[1:3] = (f"{figure}, without the default" for figure in figures[1:3])
    periods = found.periods.to_dicts()
    return section(
        f"By {key}",
        _chart(periods, key, units) if len(periods) > 1 and charts.available() else None,
        grid(
            [key, "Rows", *actions.values(), *figures], (_line(found, p, actions) for p in periods)
        ),
        paragraph(
            f"Amounts are per row, and the gain is over {baseline_name(found)}.",
            _NOTE if found.judged else None,
            _DEFAULTED if found.judged and found.defaulted else None,
            css="note",
        ),
    )


def _line(found: Findings, period: dict[str, Any], actions: dict[Any, str]) -> list[str]:
    units, n = Units(found), period["n"]
    taken: Counter[int | None] = Counter()
    for item in period["decisions"]:
        taken[among(item["decision"], actions)] += item["n"]
    gain, kept = difference(period["gain"]), difference(period["kept"])
    figures = [units(kept.second if kept else period["promised"])]
    if found.judged:
        realized = units(kept.first) + " *" * abs(kept.sign) if kept else UNKNOWN
        figures = [share(period["missing"], n), *figures, realized]
    shares = (share(taken[code], n) for code in actions)
    return [period_name(period), f"{n:,}", *shares, *figures, amount(gain.mean if gain else None)]


def _chart(periods: list[dict[str, Any]], key: str, units: Units) -> Html:
    def point(period: dict[str, Any]) -> list[Any]:
        if kept := difference(period["kept"]):
            band = (kept.second + end for end in kept.interval())
            return [period_name(period), kept.second, kept.first, *band]
        return [period_name(period), period["promised"], None, None, None]

    numbers = dict.fromkeys(["expected", "realized", "lower", "upper"], pl.Float64)
    points = pl.DataFrame(map(point, periods), {"period": pl.String, **numbers}, orient="row")
    points = points.with_columns(pl.col(pl.Float64) * units.sign)
    drawn = charts.over_periods(points, key, f"{units.noun} per row")
    return charts.picture(drawn, "Expected and realized values for each group")
