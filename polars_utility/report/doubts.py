"""What a report checks beyond the results: the probabilities, the table's numbers, the promise."""

import math
from typing import Any, NamedTuple

import polars as pl

from polars_utility._engine.expressions import gathered
from polars_utility._engine.label_codes import LabelCoder
from polars_utility.errors import InvalidDataError, SpecificationError
from polars_utility.evaluation.sensitivity import Variant, cell_name, regrets
from polars_utility.fitting import calibration_curve, calibration_loss
from polars_utility.labels import index_of
from polars_utility.policies import was_calibrated_on
from polars_utility.policy.targets import Accuracy, Target
from polars_utility.report.findings import BY_CHANCE, Difference, Findings

FACTORS = 0.5, 0.65, 0.8, 1.0, 1.25, 1.5, 2.0
MOST_PARAMETERS, MOST_CELLS = 30, 9
# Calibration holds its rows in memory and fits five times, so a large frame is sampled.
_MOST_ROWS, _MOST_PROBABILITIES = 500_000, 5_000_000


class Calibrated(NamedTuple):
    """`loss` sets recalibrated decisions against the policy's own; `obstacle` is why it cannot."""

    curve: pl.DataFrame
    loss: Difference | None
    obstacle: str | None
    sampled: bool


def calibration(found: Findings) -> Calibrated | None:
    """Whether the probabilities that the policy acts on came true."""
    if not found.judged or found.actual is None or len(found.table.outcomes) < 2:
        return None
    most = min(_MOST_ROWS, _MOST_PROBABILITIES // len(found.table.outcomes))
    known = found.count(pl.col("outcome").is_not_null())
    wanted = pl.col(found.actual) if isinstance(found.actual, str) else found.actual
    plain = found.policy.replace(u=found.policy.table, abstain_below=None, default=None)
    usable = plain.decide().is_not_null()
    keep = wanted.is_not_null() & usable
    if known > most:
        keep &= pl.int_range(pl.len()).hash() < pl.lit(int(most / known * 2**64), pl.UInt64)
    scores = gathered(found.policy.probabilities())
    rows = found.query.with_columns(found.named(scores=scores, actual=wanted, keep=keep))
    rows = rows.filter(found.column("keep"))
    sample = rows.select(*map(found.column, ["scores", "actual"]), *found.table.columns).collect()
    if sample.is_empty():
        return None
    given: Any = {
        "probabilities": found.column("scores").struct.unnest(),
        "actual": found.column("actual"),
        "strict": found.policy.strict,
    }
    curve = calibration_curve(sample, **given, outcomes=found.column_order())
    # `calibration_loss` decides every row by the table alone, which such a policy does not.
    if found.policy.promise or found.policy.abstain_below is not None:
        reason = "void the promise" if found.policy.promise else "change where the policy abstains"
        obstacle = (
            f"Calibrating them would {reason}, so its gain is not estimated. To see it, "
            "fit the policy anew on other rows, and report on it with this one as the baseline."
        )
        return Calibrated(curve, None, obstacle, known > most)
    try:
        losses = calibration_loss(sample, found.table, **given, outcomes=found.outcomes)
    except InvalidDataError as error:
        return Calibrated(curve, None, error.cause, known > most)
    loss = losses.row(0, named=True)
    spread = loss["standard_error"] and loss["standard_error"] * math.sqrt(loss["n"])
    lost = Difference(loss["n"], loss["calibrated_utility"], loss["mean_utility"], spread)
    return Calibrated(curve, lost, None, known > most)


def was_fitted_on_these_rows(found: Findings) -> bool:
    policy, known = found.policy, found.count(pl.col("outcome").is_not_null())
    # The check reads all rows into memory, so it is made only where their number fits.
    if not (policy.calibration and found.actual is not None):
        return False
    if not known / 2 <= policy.calibration.rows <= known:
        return False
    return was_calibrated_on(policy, found.query, found.actual)


class Guess(NamedTuple):
    """A number of the table, and `sensitivity` at each of `FACTORS` times it, or why not."""

    name: str
    today: float | None
    result: pl.DataFrame | None
    obstacle: str | None = None


def guesses(found: Findings) -> list[Guess]:
    """Each parameter; or in a small table without any, each cell that is not 0."""
    policy, table = found.policy, found.policy.table
    if table is None:
        return []
    tried: list[tuple[str, float | None, Any]] = [
        (name, today, lambda value, name=name: table.at(**{name: value}))
        for name, today in list(table.parameters.items())[:MOST_PARAMETERS]
    ]
    if not tried and len(table.outcomes) * len(table.actions) <= 4 * MOST_CELLS:
        for pair in ((outcome, action) for outcome in table.outcomes for action in table.actions):
            cell, name = found.table[pair], cell_name(table, *pair)
            if isinstance(cell, pl.Expr):
                name = f"{name}, as a multiple"
                tried.append((name, None, lambda f, p=pair, c=cell: table.add({p: c * (f - 1)})))
            elif math.isfinite(cell) and abs(cell) > 1e-12 * abs(_number(table[pair])):
                tried.append((name, cell, lambda v, p=pair, c=cell: table.add({p: v - c})))
        tried = tried if len(tried) <= MOST_CELLS else []

    def guess(name: str, today: float | None, varied: Any) -> Guess:
        if today == 0:
            return Guess(name, today, None, "It is 0 today, so it cannot be halved or doubled.")
        options: Any = {"abstain_below": policy.abstain_below, "strict": policy.strict}
        try:
            variants = [Variant(name, v, varied(v)) for v in (f * (today or 1) for f in FACTORS)]
            given = found.query, table, variants, found.probabilities, found.outcomes
            return Guess(name, today, regrets(*given, **options))
        except (SpecificationError, InvalidDataError) as error:
            return Guess(name, today, None, error.cause)

    return [guess(*item) for item in tried]


def _number(cell: float | pl.Expr) -> float:
    return cell if isinstance(cell, float) else 0.0


class Kept(NamedTuple):
    """A promised share, as it is in these rows.

    `extremes` are its count and total if the missing outcomes all lowered it, or all raised it.
    """

    target: Target
    count: int  # type: ignore[assignment]
    total: int
    extremes: tuple[tuple[int, int], ...] = ()

    @property
    def settled(self) -> str | None:
        """The state of all rows, if it is the same whatever the missing outcomes are."""
        states = {Kept(self.target, *end).state for end in self.extremes}
        return states.pop() if len(states) == 1 else None

    @property
    def state(self) -> str:
        """The verdict of the rows with a known outcome."""
        if not self.total:
            return "no such rows"
        if self.shortfall is None:
            return "kept"
        return "broken" if self.shortfall < BY_CHANCE else "missed, within chance"

    @property
    def shortfall(self) -> float | None:
        """If the target is missed: the chance of so bad a count, were it met exactly."""
        from scipy.special import bdtr, bdtrc

        least, most = self.target.at_least, getattr(self.target, "at_most", None)
        if least is not None and self.count < least * self.total:
            return float(bdtr(self.count, self.total, least))
        if most is not None and self.count > most * self.total:
            return float(bdtrc(self.count - 1, self.total, most))
        return None


def promises(found: Findings) -> list[Kept]:
    promise, table = found.policy.promise, found.table
    outcome, decision = pl.col("outcome"), pl.col("decision")
    known = outcome.is_not_null() & decision.is_not_null()
    unknown = outcome.is_null() & decision.is_not_null()

    def kept(target: Target) -> Kept:
        if isinstance(target, Accuracy):
            named = list(map(LabelCoder(table.outcomes, "outcomes").find, found.answers))
            hit = outcome == pl.lit(pl.Series(named, dtype=pl.UInt32)).gather(decision)
            among = decision.ne_missing(found.abstention) & (decision < len(table.actions))
            may_hit = may_miss = among
        else:
            has = outcome == index_of(target.outcome, table.outcomes, "outcomes")
            gets = decision == index_of(target.action, found.answers, "actions")
            hit, among = has & gets, {"outcome": has, "action": gets}.get(target.among, known)
            may_hit = gets
            may_miss = {"outcome": ~gets, "action": gets}.get(target.among, unknown)
        count, total = found.count(known, among, hit), found.count(known, among)
        hits, misses = found.count(unknown, may_hit), found.count(unknown, may_miss)
        # Only a share among an outcome can lose a row by what that row's outcome is.
        is_free = not isinstance(target, Accuracy) and target.among == "outcome"
        extremes = (count, total + misses), (count + hits, total + (hits if is_free else misses))
        return Kept(target, count, total, extremes)

    return list(map(kept, promise.targets)) if promise and found.judged else []
