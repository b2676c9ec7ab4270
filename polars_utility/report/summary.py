"""The top of a report: the verdict, and the reasons to doubt it."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_utility.report.doubts import Calibrated, Guess, Kept
from polars_utility.report.findings import BY_CHANCE, Difference, Findings, difference
from polars_utility.report.markup import (
    Html,
    amount,
    counted,
    label,
    paragraph,
    quoted,
    share,
    tag,
)

# A wrong guess is worth a warning once it could lose this share of the gain.
_NOTABLE = 0.1
# With fewer rows than this, a mean is too far from normal for its interval to be trusted.
_FEW = 30


class Units:
    """Words and numbers in the table's own units: a `Cost` is shown as costs."""

    def __init__(self, found: Findings) -> None:
        self.sign = found.table.utilities.sign
        self.noun, self.verb = ("cost", "costs") if self.sign < 0 else ("utility", "earns")

    def __call__(self, utility: float | None) -> str:
        return amount(None if utility is None else self.sign * utility)


def between(paired: Difference, sign: float = 1) -> str:
    low, high = sorted(sign * end for end in paired.interval())
    return f"{amount(low)} to {amount(high)}"


def baseline_name(found: Findings) -> str:
    kind, what = found.baseline
    if kind == "policy":
        return "the baseline policy"
    if kind == "action":
        return f"always choosing {quoted(what)}"
    return f"the decisions in {quoted(what)}" if kind == "column" else "the baseline's decisions"


def unpriced(found: Findings) -> int:
    return found.count(pl.col("decision") >= len(found.table.actions))


def verdict(found: Findings) -> Html:
    gain, units, other = found.gain, Units(found), baseline_name(found)
    if gain is None:
        reason = "No row has both a decision with a price in the table, and one from the baseline."
        return tag(
            "div", tag("strong", "There is nothing to compare."), tag("p", reason), css="verdict"
        )
    direction = -1 if gain.mean < 0 else 1
    word = "loss" if direction < 0 else "saving" if units.sign < 0 else "gain"
    sizes = f"{amount(abs(gain.mean))} per row, or {amount(abs(gain.mean) * gain.n)} in all"
    figures = f"{units(gain.first)} per row, against {units(gain.second)}"
    if not found.judged:
        heading, mood = "No outcomes are known, so these figures are the model's own claim.", ""
        lines = [
            f"If its probabilities are right, the policy {units.verb} {figures} for {other}.",
            f"On {counted(gain.n)}, that is a {word} of {sizes}.",
        ]
    else:
        heading, mood = {
            1: (f"The policy did better than {other}.", "good"),
            0: (f"These rows cannot tell the policy from {other}.", ""),
            -1: (f"The policy did worse than {other}.", "bad"),
        }[gain.sign]
        if unpriced(found):
            heading, mood = (
                f"{heading[:-1]}, on the rows that it answered.",
                mood.replace("good", ""),
            )
        lines = [
            f"On {counted(gain.n)} with a known outcome it {units.verb} {figures}.",
            f"That is a {word} of {sizes}.",
            f"The 95% interval is {between(gain, direction)} per row.",
        ]
    note = None
    if found.is_constant_best:
        note = paragraph("The baseline is the best single action for these rows.", css="note")
    return tag(
        "div", tag("strong", heading), paragraph(*lines), note, css=f"verdict {mood}".strip()
    )


def period_name(period: Mapping[str, Any]) -> str:
    return ", ".join(map(label, period["keys"].values()))


def _stale_periods(found: Findings) -> list[str]:
    """The groups that fell short of what was expected, allowing for how many were looked at."""
    if found.periods is None or found.periods.height < 2:
        return []
    risk, units = BY_CHANCE / found.periods.height, Units(found)
    short = [
        (kept.mean, period_name(period), kept)
        for period in found.periods.iter_rows(named=True)
        if (kept := difference(period["kept"])) and kept.n >= _FEW and kept.interval(risk)[1] < 0
    ]
    if not short:
        return []
    _, name, worst = min(short, key=lambda item: item[0])
    return [
        f"In {len(short):,} of {found.periods.height:,} groups the result was clearly worse than "
        f"the model expected. In {quoted(name)} the {units.noun} was {units(worst.first)} per row, "
        f"not {units(worst.second)}."
    ]


def _rare_outcomes(found: Findings) -> list[str]:
    counts = found.cells.drop_nulls("outcome").group_by("outcome").agg(pl.sum("n"))
    seen = dict(counts.rows())
    count, outcome = min((seen.get(k, 0), k) for k in range(len(found.table.outcomes)))
    if not found.judged or count >= _FEW:
        return []
    return [
        f"The outcome {quoted(found.table.outcomes[outcome])} occurs in {counted(count)}. With so "
        "few, the intervals may be too narrow."
    ]


def cautions(
    found: Findings,
    calibrated: Calibrated | None,
    guesses: Sequence[Guess],
    promises: Sequence[Kept],
    seen_before: bool,
) -> list[str]:
    """Whatever a reader should know before trusting the verdict."""
    units, items = Units(found), []

    def rows(count: int) -> str:
        return f"{counted(count)} ({share(count, found.n)})"

    if seen_before:
        items.append("The policy was calibrated on these very rows, which flatters it.")
    for kept in promises:
        actual = share(kept.count, kept.total)
        if kept.settled == "broken":
            items.append(f"A promise is broken: that {kept.target}. Here it is {actual}.")
        elif kept.settled is None and kept.state == "broken":
            items.append(
                f"The missing outcomes decide whether a promise holds: that {kept.target}. "
                f"Where the outcome is known, it is {actual}."
            )
    if count := unpriced(found):
        items.append(
            f"The table has no price for what {rows(count)} got, so the figures leave them out. "
            "Someone still has to deal with them."
        )
    if count := found.count(pl.col("decision").is_null()):
        items.append(f"{rows(count)} got no decision, because an input was missing or invalid.")
    if found.defaulted:
        items.append(
            f"{rows(found.defaulted)} got {quoted(found.policy.default)} by default, because an "
            "input was missing or invalid. The model's expectations leave them out."
        )
    known = pl.col("outcome").is_not_null(), pl.col("decision") < len(found.table.actions)
    if count := found.count(*known) - int(found.cells["priced"].sum()):
        items.append(
            f"The table's cells are missing for {rows(count)}, so the figures leave them out."
        )
    if found.judged and (count := found.count(pl.col("outcome").is_null())):
        items.append(
            f"The outcome is not known for {rows(count)}. If that depends on the decision, as for "
            "a declined loan, then the other rows are not a fair sample."
        )
    priced = int(found.cells["priced"].sum())
    if found.judged and (count := priced - (found.gain.n if found.gain else 0)):
        items.append(f"The baseline has no priced decision for {rows(count)}, which are left out.")
    if found.kept and found.kept.sign:
        items.append(
            f"The model is too {'gloomy' if found.kept.sign > 0 else 'hopeful'}: it expected a "
            f"{units.noun} of {units(found.kept.second)} per row, "
            f"and it was {units(found.kept.first)}."
        )
    items += _stale_periods(found) + _rare_outcomes(found)
    if calibrated and calibrated.loss and calibrated.loss.sign > 0:
        items.append(
            f"Calibrating the probabilities would gain {amount(calibrated.loss.mean)} per row."
        )
    best = "the best ones"
    if found.policy.promise and found.policy.promise.prices:
        best += ", counting the promise at its price"
    for guess in guesses:
        if guess.result is not None and found.gain and found.gain.mean > 0:
            worst = max(guess.result["regret"].fill_null(0))
            if worst > _NOTABLE * found.gain.mean:
                items.append(
                    f"The decisions lean on {quoted(guess.name)}. If it is off by a factor of two, "
                    f"they fall up to {amount(worst)} per row short of {best}."
                )
    return items
