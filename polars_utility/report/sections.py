"""The body of a report. Each function gives one section, or None if there is nothing to say."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_utility.plot.calibration import calibration_curve
from polars_utility.plot.sensitivity import sensitivity as sensitivity_chart
from polars_utility.policy.targets import percent
from polars_utility.report import charts
from polars_utility.report.doubts import MOST_CELLS, Calibrated, Guess, Kept
from polars_utility.report.findings import Findings
from polars_utility.report.markup import (
    Html,
    amount,
    bullets,
    counted,
    grid,
    label,
    paragraph,
    quoted,
    share,
    tag,
)
from polars_utility.report.summary import Units, between

_MOST_LABELS = 12
_OTHERS = -1


def section(title: str, *content: object) -> Html:
    return tag("section", tag("h2", title), *content)


def _names(values: Sequence[Any]) -> str:
    rest = f" and {len(values) - 6:,} more" if len(values) > 6 else ""
    return ", ".join(map(quoted, values[:6])) + rest


def _shares(priors: Mapping[Any, Any]) -> str:
    shown = [
        f"{quoted(name)} {share(value) if isinstance(value, float | int) else f'from {value}'}"
        for name, value in list(priors.items())[:6]
    ]
    return ", ".join(shown + ["…"] * (len(priors) > 6))


def rule(found: Findings) -> Html:
    policy, table = found.policy, found.table
    columns = [name for names in policy.inputs for name in names]
    steps = [f"Read {'logits' if policy.logits else 'probabilities'} from {_names(columns)}."]
    if policy.temperature not in (None, 1):
        steps.append(f"Divide them by a temperature of {policy.temperature:g}.")
    if fitted := policy.calibration:
        each = f" for each {_names(fitted.by)}" if fitted.by else ""
        steps.append(f"Calibrate them{each}, by a fit on {counted(fitted.rows)} ({fitted.method}).")
    if policy.target_priors:
        steps.append(f"Adjust them to these base rates: {_shares(policy.target_priors)}.")
    if policy.table is None:
        steps.append("Choose the likeliest outcome. A right answer counts 1, and a wrong one 0.")
    else:
        best = "lowest expected cost" if table.utilities.sign < 0 else "highest expected utility"
        steps.append(f"Choose the action with the {best}, by the table below.")
    if policy.promise and policy.promise.prices:
        steps.append("Lean toward keeping the promise below, even where that is dearer.")
    if policy.abstain_below is not None:
        steps.append(
            f"Abstain unless one outcome is at least {share(policy.abstain_below)} likely."
        )
    if policy.default is not None:
        steps.append(f"Answer {quoted(policy.default)} where an input cannot be used.")
    cuts = None
    if (
        policy.table
        and len(table.outcomes) == 2
        and not (policy.table.utilities.extras or policy.plan.per_action)
    ):
        ranges = policy.table.thresholds(table.outcomes[1]).head(_MOST_LABELS).rows()
        lines = ([label(action), share(low), share(high)] for action, low, high in ranges)
        caption = f"By the chance of {quoted(table.outcomes[1])}"
        if policy.abstain_below is not None:
            caption += ", where it does not abstain"
        cuts = grid(["Action", "From", "To"], lines, caption)
    shown = policy.table and tag("div", Html(table._repr_html_()), css="scroll")
    return section(
        "The policy",
        tag("ol", *(tag("li", step) for step in steps)),
        tag("div", shown, cuts, css="beside"),
    )


def promise(found: Findings, promises: Sequence[Kept]) -> Html | None:
    made = found.policy.promise
    if made is None:
        return None

    def state(kept: Kept) -> str:
        if kept.settled is None:
            return "depends on the missing outcomes"
        return kept.settled + ", counting the rows with no outcome" * (kept.settled != kept.state)

    lines = (
        [str(k.target), f"{share(k.count, k.total)} ({k.count:,} of {k.total:,})", state(k)]
        for k in promises
    )
    return section(
        "The promise",
        paragraph(
            f"This was promised with {percent(made.confidence)} confidence,",
            f"for new rows like the {made.rows:,} that it was tested on.",
        ),
        grid(["Target", "In these rows", "State"], lines) if promises else bullets(made.targets),
    )


def commonest(found: Findings, column: str, labels: Sequence[Any], most: int) -> dict[int, str]:
    """The names of the codes to show, in order. The rarer of many are put together."""
    if len(labels) <= most:
        return dict(enumerate(map(label, labels)))
    counts = found.cells.drop_nulls(column).group_by(column).agg(pl.sum("n"))
    top = sorted(counts.sort("n", column, descending=[True, False])[column].head(most - 1))
    return {code: label(labels[code]) for code in top} | {_OTHERS: "(all others)"}


def among(code: int | None, shown: Mapping[int, str]) -> int | None:
    return code if code is None or code in shown else _OTHERS


def decisions(found: Findings) -> Html:
    actions = commonest(found, "decision", found.answers, _MOST_LABELS)
    outcomes = commonest(found, "outcome", found.table.outcomes, _MOST_LABELS)
    counts: Counter[Any] = Counter()
    money: dict[Any, float] = {}
    for outcome, decision, n, utility, priced in found.cells.iter_rows():
        row, column = among(outcome, outcomes), among(decision, actions)
        for place in (row, column), ("all", column), (row, "all"), ("all", "all"):
            counts[place] += n
            if priced:
                money[place] = money.get(place, 0.0) + utility
    columns: dict[Any, str] = actions | {None: "(no decision)"} if counts["all", None] else actions
    taken = [(name, counts["all", code]) for code, name in columns.items()]
    shares = grid(
        ["Decision", "Rows", "Share"], ([a, f"{n:,}", share(n, found.n)] for a, n in taken)
    )
    if not found.judged:
        return section("What it decides", shares)
    units, rows, header = Units(found), [*outcomes.items()], "Outcome \\ decision"
    unknown = [(None, "(not known)")] * bool(counts[None, "all"])
    in_rows = grid(
        [header, *columns.values(), "All"],
        [
            *(
                [name, *(f"{counts[row, column]:,}" for column in [*columns, "all"])]
                for row, name in [*rows, *unknown, ("all", "All")]
            ),
            ["Share", *(share(n, found.n) for _, n in taken), "100%"],
        ],
        "Rows",
    )
    in_money = grid(
        [header, *actions.values(), "All"],
        (
            [
                name,
                *(
                    units(money.get((row, c), None if counts[row, c] else 0))
                    for c in [*actions, "all"]
                ),
            ]
            for row, name in [*rows, ("all", "All")]
        ),
        f"Total {units.noun}",
    )
    return section(
        "What it decided, and what happened", tag("div", in_rows, in_money, css="beside")
    )


def calibration(found: Findings, calibrated: Calibrated | None) -> Html | None:
    if calibrated is None:
        return None
    curve, loss, units = calibrated.curve, calibrated.loss, Units(found)
    subject = curve["outcome"][0]
    event = "the likeliest outcome" if subject is None else quoted(subject)
    kept = None
    if found.kept:
        kept = (
            f"The probabilities led one to expect a {units.noun} of {units(found.kept.second)} per "
            f"row, and it was {units(found.kept.first)}. The gap is "
            f"{'more than' if found.kept.sign else 'within what'} chance explains."
        )
    if loss is None:
        gained = calibrated.obstacle
    elif loss.sign > 0:
        gained = (
            f"Calibrating them on rows like these would gain {amount(loss.mean)} per row "
            f"(95% interval {between(loss)})."
        )
    else:
        gained = (
            "Calibrating them on rows like these would bring no clear gain: "
            f"{amount(loss.mean)} per row (95% interval {between(loss)})."
        )
    bins = (
        [
            share(b["stated"]),
            share(b["observed"]),
            f"{share(b['lower'])} to {share(b['upper'])}",
            f"{b['n']:,}",
        ]
        for b in curve.iter_rows(named=True)
    )
    drawn = None
    if charts.available():
        drawn = charts.picture(calibration_curve(curve), "Observed against stated frequency")
    table = grid(["Stated", "Observed", "95% interval", "Rows"], bins, f"The chance of {event}")
    sample = f"The chart and the gain use a sample of {counted(int(curve['n'].sum()))}."
    return section(
        "Can the probabilities be trusted?",
        paragraph(kept, gained),
        tag("div", drawn, table, css="beside"),
        paragraph(
            "If they can, nearly every stated chance is inside the interval of what was observed.",
            sample if calibrated.sampled else None,
            css="note",
        ),
    )


def sensitivity(found: Findings, guesses: Sequence[Guess]) -> Html | None:
    title, table = "What if a number in the table is wrong?", found.policy.table
    if table is None:
        return None
    if not guesses:
        advice = f"The table has no parameters, and no cell to vary or more than {MOST_CELLS}."
        return section(title, paragraph(advice, "Name its guesses as parameters to test them."))

    def line(guess: Guess) -> list[str]:
        assert guess.result is not None
        ends = guess.result.select("changed", "regret")[[0, -1]].rows()
        today = "per row" if guess.today is None else f"{guess.today:.6g}"
        return [label(guess.name), today, *(t for c, r in ends for t in (share(c), amount(r)))]

    tried = [guess for guess in guesses if guess.result is not None]
    header = [
        "Number",
        "Today",
        "If half: changed",
        "If half: lost per row",
        "If double: changed",
        "If double: lost per row",
    ]
    drawn = None
    if tried and charts.available():
        result = pl.concat(guess.result for guess in tried if guess.result is not None)
        drawn = charts.picture(
            sensitivity_chart(result), "Utility lost against each number's value"
        )
    left = len(table.parameters) - len(guesses)
    return section(
        title,
        paragraph(
            "If the true value were another, some decisions would change, and keeping today's",
            "would be expected to lose this much. A flat line means that the guess hardly matters.",
            "The losses count the promise at its price." if found.policy.promise else None,
        ),
        grid(header, map(line, tried)) if tried else None,
        drawn,
        bullets([f"{quoted(g.name)} was not tested. {g.obstacle}" for g in guesses if g.obstacle]),
        paragraph(f"{counted(left, 'more parameter')} not shown.", css="note")
        if left > 0
        else None,
    )
