"""A table and a level of abstention that meet targets on new rows, with a stated confidence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.batch import fields_of
from polars_utility._engine.expressions import Columns, single
from polars_utility._engine.label_codes import codes_of
from polars_utility._engine.lanes import Array
from polars_utility.decisions.decide import decide
from polars_utility.decisions.explain import expected
from polars_utility.errors import InvalidDataError, NoSolutionError, SpecificationError
from polars_utility.evaluation.frames import Frame, as_query
from polars_utility.evaluation.nulls import refuse_lost_outcome
from polars_utility.fitting.paths import passes, search, shown
from polars_utility.fitting.pricing import Claim, Sample, claim_of
from polars_utility.fitting.rows import read_probabilities, read_rows
from polars_utility.labels import Label, Labels, Lookup, as_label, index_of
from polars_utility.policy.targets import Accuracy, Evidence, Price, Promise, Rate, Target, as_share
from polars_utility.probabilities.binding import Outcomes
from polars_utility.tables.table import Table, Utility


class Guaranteed(NamedTuple):
    table: Table | None
    abstain_below: float | None
    promise: Promise


def guarantee(
    frame: Frame,
    targets: Sequence[Target],
    *,
    probabilities: Columns,
    table: Table | None,
    actual: str | pl.Expr,
    outcomes: Outcomes = None,
    abstain_below: float | None = None,
    abstain_as: Label | None = "abstain",
    default: Label | None = None,
    confidence: float = 0.95,
    balance: Mapping[Any, float | str] | None = None,
    strict: bool = True,
) -> Guaranteed:
    """The least change found that lets `decide` meet all targets.

    Rows that cannot be decided count as the `default`, and are left out if there is none.
    `balance` is the share of some outcomes among the new rows, where the policy states it.
    """
    confidence = as_share(confidence, "confidence")
    if not targets or not all(isinstance(target, Rate | Accuracy) for target in targets):
        raise SpecificationError(
            f"A guarantee needs one or more targets, each a Rate or an Accuracy, not {targets!r}."
        )
    frame = frame if isinstance(frame, pl.DataFrame) else as_query(frame).collect()
    labels = None if table is None else table.outcomes
    rows = read_rows(frame, labels, probabilities, actual, outcomes, read_probabilities, strict)
    if balance and not all(isinstance(t, Rate) and t.among == "outcome" for t in targets):
        _require_balance(balance, rows.outcomes, rows.actual)
    base = Utility.identity(rows.outcomes) if table is None else table
    if table is None and rows.layout.shape == "single":
        outcomes = rows.outcomes[1]
    elif table is None:
        outcomes = rows.outcomes

    by_action = frame.select(expected(probabilities, base, outcomes=outcomes, strict=strict))
    utilities = np.array([column.to_numpy() for column in fields_of(by_action.to_series())])
    usable = rows.kept & (utilities.max(axis=0) > -np.inf)
    if not usable.any():
        raise InvalidDataError("No row has scores, an actual outcome and all its per-row cells.")
    priced = None if abstain_as is None else Lookup(base.actions).find(as_label(abstain_as))
    is_class = priced is not None and Lookup(base.outcomes).find(base.actions[priced]) is not None
    if is_class and any(isinstance(target, Accuracy) for target in targets):
        raise SpecificationError(
            f"{abstain_as!r} is an answer and also marks an abstention, so the promised accuracy "
            "would leave its rows out. Give abstain_as a label that is not in use."
        )
    abstention = len(base.actions) if priced is None else priced
    sample = Sample(
        rows.scores.T, utilities[:, rows.kept], rows.actual, abstain_below or 0.0, abstention
    ).take(np.flatnonzero(usable[rows.kept]))
    counted = np.flatnonzero(usable)
    known = codes_of(frame.select(single(actual, "actual")).to_series(), rows.outcomes, "outcomes")
    others = np.flatnonzero(known.is_not_null().to_numpy() & ~usable)
    undecided = known.gather(others).to_numpy().astype(np.intp)
    if default is None:
        width = len(rows.outcomes)
        kept, lost = (np.bincount(k, minlength=width)[:, None] for k in (sample.actual, undecided))
        refuse_lost_outcome(rows.outcomes, kept, lost)
    else:
        answer = Lookup(base.actions).find(default)
        if answer is None:
            answer = abstention if default == abstain_as else len(base.actions)
        sample = sample.with_fixed(undecided, answer)
        counted = np.append(counted, others)
    claims = [claim_of(t, rows.outcomes, base.actions, abstention) for t in dict.fromkeys(targets)]
    found = search(sample, claims, confidence)

    # The search works on sums, which may round a tie the other way. So `decide` has the last word.
    for settings in found.settings:
        prices = _prices(found.claims, settings, rows.outcomes, base)
        amounts = {(p.outcome, p.action): p.utility * base.utilities.sign for p in prices}
        repriced = base.add(amounts) if prices else base
        levels = [s for claim, s in zip(claims, settings, strict=True) if claim.action is None]
        level = max([abstain_below or 0.0, *map(float, levels)]) or abstain_below
        decision = decide(
            probabilities, repriced,
            outcomes=outcomes, abstain_below=level, abstain_as=None, strict=strict,
        )  # fmt: skip
        codes = codes_of(frame.select(decision).to_series(), base.actions, "actions")
        answers = sample.settled(codes.fill_null(abstention).to_numpy()[counted])[found.tested]
        counts = [claim.counts(sample.actual[found.tested], answers) for claim in claims]
        if all(passes(claim, *n, confidence) for claim, n in zip(claims, counts, strict=True)):
            evidence = tuple(
                Evidence(claim.target, shown(claim, int(good), int(total)), int(total))
                for claim, (good, total) in zip(claims, counts, strict=True)
            )
            promise = Promise(evidence, confidence, len(sample.actual), prices)
            return Guaranteed(repriced if prices else table, level, promise)
    raise NoSolutionError(
        "The price that these targets need is lost in rounding beside the table's other cells. "
        "Bring the cells closer in size, and write a forbidden action as an infinite cost."
    )


def _require_balance(balance: Mapping[Any, float | str], outcomes: Labels, actual: Array) -> None:
    """The margins allow for chance, and for a share that was stated roughly."""
    for outcome, share in balance.items():
        if isinstance(share, str):
            continue
        seen = float(np.mean(actual == index_of(outcome, outcomes, "outcomes")))
        variance = share * (1 - share)
        if abs(seen - share) > max(3.5 * math.sqrt(variance / len(actual)), 0.1 * variance):
            raise SpecificationError(
                f"The target priors say that {share:.2%} of new rows are {outcome!r}, but "
                f"{seen:.2%} of these are. A precision, an accuracy or a share of all rows holds "
                "only at the balance of the rows that show it. Promise only rates among an "
                "outcome, such as recall, or use rows that have the real balance."
            )


def _prices(
    claims: Sequence[Claim], settings: Array, outcomes: Sequence[Label], table: Table
) -> tuple[Price, ...]:
    added = np.zeros((len(outcomes), len(table.actions)))
    for claim, setting in zip(claims, settings, strict=True):
        if claim.direction is not None:
            added[:, claim.action] += setting * claim.direction
    return tuple(
        Price(outcomes[k], table.actions[a], float(added[k, a])) for k, a in np.argwhere(added)
    )
