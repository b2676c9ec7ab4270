"""What to tell the user about a row of probabilities that a kernel refused."""

from collections.abc import Iterable, Sequence

import polars as pl

from polars_utility._engine import faults
from polars_utility.errors import Advice, InvalidDataError
from polars_utility.probabilities.layout import (
    FROM_LOG_ODDS,
    FROM_LOG_PROBABILITY,
    FROM_LOGITS,
    Layout,
)

REASONS = {
    faults.NOT_A_NUMBER: "a value is NaN",
    faults.OUT_OF_RANGE: "a probability is outside [0, 1]",
    faults.BAD_SUM: "the probabilities do not sum to 1",
    faults.WRONG_LENGTH: "the list has the wrong length",
    faults.BAD_PARAMETER: "a per-row cell is NaN or infinitely good",
    faults.NOTHING_ALLOWED: "every action is forbidden",
    faults.NO_MASS: "every outcome is impossible",
    faults.BAD_LOGIT: "a logit is NaN, or several are +inf",
    faults.BAD_AMOUNT: "a value is negative, infinite or NaN",
    faults.BAD_PRIOR: "the priors are no distribution",
    faults.LONE_VALUE: "the list has only one value, which would always give 1",
}
_ABOUT_EXTRAS = faults.BAD_PARAMETER, faults.NOTHING_ALLOWED, faults.BAD_PRIOR

SKIP_INVALID = Advice("skip_invalid", "Pass strict=False to get null for such rows.")
_NAN_AS_NULL = Advice("nan_as_null", "If NaN means missing, use fill_nan(None).")
_NORMALIZE = Advice(
    "normalize",
    "For votes, counts or one-versus-rest scores of outcomes that exclude each other, "
    "use .utility.normalize() first.",
)
_LABELS = Advice("decide_labels", "For labels that can hold together, use decide_labels.")


def refusal(reason: str, shown: str, *advice: Advice | str) -> InvalidDataError:
    """Plain text among `advice` holds in every interface, so it joins the cause."""
    cause = " ".join([f"In one row {reason}: {shown}.", *(a for a in advice if isinstance(a, str))])
    return InvalidDataError(
        cause.strip(), *(a for a in advice if isinstance(a, Advice)), SKIP_INVALID
    )


def complaint(layout: Layout, receiver: pl.Series, row: int, fault: int) -> InvalidDataError:
    return complaint_about([(layout, layout.values(receiver, row))], fault)


def complaint_about(
    inputs: Sequence[tuple[Layout, list[float]]],
    fault: int,
    extras: Iterable[tuple[str, object]] = (),
) -> InvalidDataError:
    """`inputs` are the row's numbers, and `extras` its priors and cells with their descriptions."""
    shown = [layout.describe(values) for layout, values in inputs]
    if fault in _ABOUT_EXTRAS:
        shown += [f"{what[0].lower()}{what[1:]} is {value}" for what, value in extras]
    # Of several inputs, the one that is furthest from being probabilities.
    values = max((values for _, values in inputs), key=_distance)
    return refusal(REASONS[fault], "; ".join(shown), *_likely_fix(values, fault))


def _distance(values: list[float]) -> float:
    return max([abs(sum(values) - 1) * (len(values) > 1), *(abs(v - 0.5) - 0.5 for v in values)])


def _likely_fix(values: list[float], fault: int) -> list[Advice | str]:
    total = sum(values)
    if fault in (faults.NOT_A_NUMBER, faults.BAD_LOGIT):
        return [_NAN_AS_NULL] if any(value != value for value in values) else []
    if fault == faults.WRONG_LENGTH:
        return ["It needs one value for each outcome."]
    if fault == faults.LONE_VALUE:
        return ["For one log-odds, give a plain number, not a list."]
    if fault == faults.NOTHING_ALLOWED:
        return ["Add an action that is allowed under every outcome."]
    if fault == faults.BAD_PRIOR:
        return ["Priors must each be at least 0, and sum to 1."]
    if fault == faults.BAD_SUM:
        question = " Is a class left out?" if total < 1 else ""
        return [f"They sum to {total:.6g}.{question}", _NORMALIZE, _LABELS]
    logits = FROM_LOGITS if len(values) > 1 else FROM_LOG_ODDS
    if fault in (faults.OUT_OF_RANGE, faults.BAD_AMOUNT) and min(values) < 0:
        return [logits, *[FROM_LOG_PROBABILITY] * (len(values) == 1)]
    if fault == faults.OUT_OF_RANGE:
        return ["For percentages, divide by 100.", *[_NORMALIZE] * (len(values) > 1), logits]
    return []
