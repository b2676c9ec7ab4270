"""Nulls that stand for something, so that leaving their rows out would mislead."""

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, InvalidDataError
from polars_utility.labels import Labels

_TOO_MANY_FOR_CHANCE = 20


def refuse_lost_outcome(outcomes: Labels, kept: Array, lost: Array) -> None:
    """Nulls that take all rows of one outcome and spare another's mean "does not apply".

    The counts of rows are outcomes x groups.
    """
    gone = (kept == 0) & (lost >= _TOO_MANY_FOR_CHANCE) & (kept > lost).any(axis=0)
    for outcome, group in np.argwhere(gone):
        raise InvalidDataError(
            f"All {lost[outcome, group]:,.0f} rows with the outcome {outcomes[outcome]!r} have a "
            "null in another column that is needed. Leaving them out would judge only the other "
            "outcomes.",
            Advice(
                "fill_null",
                "Fill the nulls in, as with fill_null(0) for a loss that did not arise, or with "
                "the end of follow-up for a time.",
            ),
        )


def refuse_lone_outcome(outcomes: Labels, counts: Array) -> None:
    """A left join to the rows with an event gives one outcome, and null for the other.

    `counts` are the rows of each outcome, and then those with a null, in all groups together. One
    group alone may well hold a single outcome.
    """
    if len(outcomes) != 2 or counts[:2].all():
        return
    seen, known, nulls = int(counts[1] > 0), counts[:2].sum(), counts[2]
    if min(known, nulls) >= _TOO_MANY_FOR_CHANCE:
        other = outcomes[1 - seen]
        raise InvalidDataError(
            f"The actual outcome is {outcomes[seen]!r} in {known:,.0f} rows and null in the other "
            f"{nulls:,.0f}. Leaving those out would judge only one outcome.",
            Advice(
                "fill_outcome",
                f"If a null stands for {other!r}, as after a left join, fill that in. If the "
                "outcome is unknown, drop those rows.",
            ),
        )
