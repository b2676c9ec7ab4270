"""The scores of one policy: which sums they need, and how they follow from those sums."""

import numpy as np
import polars as pl

from polars_utility._engine.batch import nulled, output
from polars_utility._engine.decimals import as_decimals
from polars_utility._engine.expressions import Parameter, as_expression
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import look_up
from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Bounds
from polars_utility.decisions.continuous.job import can_jump
from polars_utility.evaluation.aggregation import Held
from polars_utility.evaluation.inputs import (
    CODE,
    DecisionColumn,
    Inputs,
    NumberColumns,
    Rows,
)
from polars_utility.evaluation.payouts import Payouts, right_actions
from polars_utility.evaluation.sums import ROWS, WU, Adds, Ledger, Terms, Totals, W, ratio
from polars_utility.evaluation.under_loss import (
    Observations,
    best_in_hindsight,
    outside_bounds,
    refuse_below_zero,
    refuse_gain_outside,
    under_loss,
)
from polars_utility.labels import as_series
from polars_utility.losses.loss import Loss
from polars_utility.probabilities.priors import Priors

# What became of a row whose outcome and decision are known.
_WRONG, _RIGHT, _ABSTAINED = _FATES = range(3)


def _dtype(baseline: pl.DataType, logged: bool = False) -> pl.Struct:
    names = [
        "n", "mean_utility", "standard_error", "baseline_action", "baseline_utility",
        "perfect_utility", "normalized_cost", "savings", "accuracy", "abstention_rate", "n_missing",
        *["effective_n"] * logged,
    ]  # fmt: skip
    dtypes = {"n": pl.Int64(), "n_missing": pl.Int64(), "baseline_action": baseline}
    return pl.Struct({name: dtypes.get(name, pl.Float64()) for name in names})


def _against_baseline(mean: Array, baseline: Array, perfect: Array) -> dict[str, Array]:
    room = np.where(perfect - baseline > 1e-13 * np.abs(perfect), perfect - baseline, 0)
    return {
        "normalized_cost": ratio(perfect - mean, room),
        "savings": ratio(mean - baseline, np.abs(baseline)),
    }


class DecisionScores:
    """With priors, each outcome is a stratum of its own. Without, all rows are one stratum."""

    holds_rows = in_parts = False

    def __init__(
        self, decision: DecisionColumn, payouts: Payouts, weight: NumberColumns,
        priors: Priors | None,
    ) -> None:  # fmt: skip
        self.payouts, self.table, self.priors = payouts, payouts.table, priors
        self.overlap = payouts.overlap
        self.inputs = Inputs(
            {"decision": decision, **payouts.labels}, {**payouts.numbers, "weight": weight}
        )
        self._priced = payouts.codes_for("decision", decision)
        self.abstention, self.labels = decision.abstention, as_series(self.table.actions)
        self.right = None if self.overlap else right_actions(self.table)
        nothing = np.full(len(self.table.outcomes) + 1, decision.size, CODE)
        self._right_actions = nothing if self.right is None else self.right
        self.dtype = _dtype(self.labels.dtype, bool(self.overlap))
        strata = len(self.table.outcomes) if priors else 1
        tallies = {"missing": (1, Adds.ONE), "fate": (strata * len(_FATES), Adds.WEIGHT)}
        tallies |= {f"action {a}": (strata, Adds.WEIGHTED_AMOUNT) for a in payouts.varying}
        if self.overlap:
            tallies |= self.overlap.tallies([self._priced])
        else:
            tallies["outcome"] = len(self.table.outcomes), Adds.WEIGHT
            tallies |= {"perfect": (strata, Adds.WEIGHTED_AMOUNT)} if payouts.varying else {}
        self.ledger = Ledger(strata, tallies | payouts.gaps())

    def terms(self, rows: Rows) -> Terms:
        actions, count = rows.codes["decision"], len(self.table.actions)
        priced = self.payouts.price(rows, [actions])
        present, left_out, counted_outcomes, fates = output(4, len(actions), dtype=CODE)
        settings = self._right_actions, count, self.abstention, bool(self.priors)
        _classify(priced.outcomes, actions, *settings, present, left_out, counted_outcomes, fates)
        strata = counted_outcomes if self.priors else left_out
        by_action = self.payouts.by_action(priced)
        tallies = {
            "missing": (present, None),
            "fate": (fates, None),
            **self.payouts.gap_terms(rows),
        }
        amounts = {f"action {a}": values for a, values in by_action.items()}
        if self.overlap:
            others = self.overlap.terms([self._priced], rows, left_out)
        else:
            others = {"outcome": (counted_outcomes, None)}
            amounts |= {"perfect": self.payouts.perfect(rows)} if by_action else {}
        totals = {name: (strata, values) for name, values in amounts.items()}
        return Terms(priced.utility(rows.codes[self._priced]), strata, tallies | totals | others)

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        self.payouts.check_gaps(totals, self.in_parts)
        moments, tallies = totals
        fates = tallies["fate"].reshape(self.ledger.strata, len(_FATES), moments.shape[2])
        known = fates.sum(axis=1)
        factors = np.ones_like(known)
        if self.priors:
            shares = self.priors.shares(self.table.outcomes, known)
            # An outcome with a prior but no rows leaves every score unknown.
            factors = np.where(shares == 0, 0, ratio(shares, known))

        def overall(by_stratum: Array) -> Array:
            return np.asarray(np.where(factors == 0, 0, factors * by_stratum).sum(axis=0))

        weight = overall(moments[W])
        mean, unknown = ratio(overall(moments[WU]), weight), np.full_like(weight, np.nan)
        if self.overlap:
            by_action, perfect = np.empty((len(weight), len(self.labels))), unknown
        else:
            by_outcome = (factors * tallies["outcome"]).T
            by_action = _weighted_sum(by_outcome, self.payouts.constants.T)
            ceilings = _weighted_sum(by_outcome, self.table.utilities.ceilings[:, None])[:, 0]
            perfect = overall(tallies["perfect"]) if self.payouts.varying else ceilings
        for a in self.payouts.varying:
            by_action[:, a] = overall(tallies[f"action {a}"])
        if self.overlap:
            by_action[~self.overlap.covered(totals).T] = -np.inf
            weight = np.where(by_action.max(axis=1) > -np.inf, weight, np.nan)
        best = by_action.max(axis=1, keepdims=True)
        first_best = (~exceeds(best, by_action)).argmax(axis=1)
        baseline, perfect = ratio(best[:, 0], weight), ratio(perfect, weight)
        wrong, right, abstained = (overall(fates[:, fate]) for fate in _FATES)
        # A policy that picks the rows on which it is judged cannot be ranked against a baseline.
        ranked = np.where((abstained > 0) & (self.abstention == len(self.labels)), np.nan, mean)
        return {
            "n": moments[ROWS].sum(axis=0),
            "mean_utility": mean,
            "standard_error": totals.standard_error(factors),
            "baseline_action": nulled(self.labels.gather(first_best), pl.Series(~(weight > 0))),
            "baseline_utility": baseline,
            "perfect_utility": perfect,
            **_against_baseline(ranked, baseline, perfect),
            "accuracy": unknown if self.right is None else ratio(right, right + wrong),
            "abstention_rate": ratio(abstained, overall(known)),
            "n_missing": tallies["missing"][0],
            "effective_n": self.overlap.effective_n(self._priced, totals)
            if self.overlap
            else unknown,
        }


@kernel
def _classify(
    outcomes: Array, actions: Array, right: Array, count: int, abstention: int, stratified: bool,
    present: Array, left_out: Array, counted_outcomes: Array, fates: Array,
) -> None:  # fmt: skip
    """Each row's code in the tallies. There are `count` actions, and `right` ends with a null's."""
    null, unpriced, mark = CODE(len(right) - 1), CODE(count), CODE(abstention)
    look_up(right, outcomes, fates)
    for row in range(len(outcomes)):
        k, a = outcomes[row], actions[row]
        missing = (k == null) | (a > unpriced)
        out = missing | (a == unpriced)
        fate = CODE(_ABSTAINED if a == mark else _RIGHT if a == fates[row] else _WRONG)
        stratum = null if missing else k if stratified else CODE(0)
        present[row], left_out[row], counted_outcomes[row] = not missing, out, null if out else k
        fates[row] = fate + stratum * CODE(_ABSTAINED + 1)


def _weighted_sum(weights: Array, values: Array) -> Array:
    """A matrix product in which zero times minus infinity is zero."""
    forbidden = np.isinf(values)
    if not forbidden.any():
        return np.asarray(weights @ values)
    return np.where((weights > 0) @ forbidden, -np.inf, weights @ np.where(forbidden, 0, values))


class PredictionScores:
    """The best constant prediction depends on every actual value, so the rows are held."""

    holds_rows, in_parts = True, False
    dtype = _dtype(pl.Float64())
    ledger = Ledger(1, {"missing": (1, Adds.ONE)})

    def __init__(
        self, prediction: pl.Expr, loss: Loss, actual: Parameter, weight: NumberColumns,
        bounds: Bounds | None,
    ) -> None:  # fmt: skip
        self.loss, self.bounds = loss, bounds
        ideal = best_in_hindsight(loss, actual, bounds, strict=False)
        given = [("The actual value", as_expression(actual, "actual")), *loss.extras]
        if can_jump(loss):
            given = [(what, column.pipe_with_dtype(as_decimals)) for what, column in given]
        columns = [("The utility", under_loss(prediction, loss, actual)), *given]
        optima = [] if ideal is None else [("The best prediction", ideal.fill_null(np.nan))]
        if bounds is not None:
            outside = outside_bounds(prediction, bounds).cast(pl.Float64)
            optima.append(("Whether the prediction is outside the bounds", outside))
        numbers = {"row": NumberColumns(columns), "optima": NumberColumns(optima), "weight": weight}
        self.inputs = Inputs({}, numbers)

    def terms(self, rows: Rows) -> Terms:
        values = rows.numbers["row"][0]
        left_out = (
            np.zeros(len(values), CODE) if rows.missing is None else rows.missing.astype(CODE)
        )
        return Terms(values, left_out, {"missing": (left_out ^ CODE(1), None)})

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        assert held is not None
        (_, numbers, missing), offsets = held
        weights = numbers["weight"][0] if "weight" in numbers else np.ones(offsets[-1])
        kept = weights > 0 if missing is None else (weights > 0) & ~missing
        if not kept.all():
            numbers, weights = {k: v[:, kept] for k, v in numbers.items()}, weights[kept]
            offsets = np.flatnonzero(kept).searchsorted(offsets)
        actual, parameters = numbers["row"][1], numbers["row"][2:]
        weights = weights / weights.max(initial=0)
        seen = Observations(self.loss, actual, parameters, weights, offsets)
        mean = ratio(totals.moments[WU], totals.moments[W])[0]
        optima, perfect = actual, np.where(np.isnan(mean), np.nan, 0)
        unbounded = "optima" in numbers and self.bounds is None
        if "optima" in numbers:
            optima = numbers["optima"][0]
            best = seen.utilities(optima)
            if unbounded:
                refuse_below_zero(optima, seen.amounts(), seen.mean_utility)
            else:
                refuse_gain_outside(numbers["optima"][1], best - numbers["row"][0])
            perfect, optima = seen.mean(best), np.where(np.isnan(optima), actual, optima)
        constant = seen.best_constant(optima, self.bounds)
        if unbounded:
            refuse_below_zero(constant, seen.amounts(), seen.constant_utility)
        baseline, unknown = seen.constant_utility(constant), np.full_like(mean, np.nan)
        return {
            "n": totals.moments[ROWS, 0],
            "mean_utility": mean,
            "standard_error": totals.standard_error(),
            "baseline_action": np.where(np.isnan(baseline), np.nan, constant),
            "baseline_utility": baseline,
            "perfect_utility": perfect,
            **_against_baseline(mean, baseline, perfect),
            "accuracy": unknown,
            "abstention_rate": unknown,
            "n_missing": totals.tallies["missing"][0],
        }
