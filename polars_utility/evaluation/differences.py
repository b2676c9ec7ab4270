"""Differences between two utilities on the same rows, with paired standard errors."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.evaluation.aggregation import Held
from polars_utility.evaluation.inputs import CODE, DecisionColumn, Inputs, NumberColumns, Rows
from polars_utility.evaluation.payouts import Payouts
from polars_utility.evaluation.sums import ROWS, WU, Adds, Ledger, Terms, Totals, W, ratio


class Difference:
    """Of two columns of utilities: the `pair` among the `numbers`.

    The numbers may also hold a `weight`, and a number for each row's `cluster`.
    """

    in_parts = False

    def __init__(self, names: Sequence[str], numbers: Mapping[str, NumberColumns]) -> None:
        self.names, self.inputs = names, Inputs({}, numbers)
        self.holds_rows = "cluster" in self.inputs.numbers
        means = dict.fromkeys(names, (1, Adds.WEIGHTED_AMOUNT))
        self.ledger = Ledger(1, {"missing": (1, Adds.ONE), **means})
        fractions = dict.fromkeys([*names, "difference", "standard_error"], pl.Float64)
        self.dtype = pl.Struct({"n": pl.Int64, **fractions, "n_missing": pl.Int64})

    def terms(self, rows: Rows) -> Terms:
        pair = rows.numbers["pair"]
        missing = np.zeros(pair.shape[1], bool) if rows.missing is None else rows.missing
        return self._terms(pair[0], pair[1], missing, missing)

    def _terms(self, first: Array, second: Array, missing: Array, left_out: Array) -> Terms:
        strata = left_out.astype(CODE)
        means = {n: (strata, v) for n, v in zip(self.names, (first, second), strict=True)}
        return Terms(first - second, strata, {"missing": ((~missing).astype(CODE), None), **means})

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        moments, tallies = totals.moments[:, 0], totals.tallies
        difference = ratio(moments[WU], moments[W])
        error, alike = totals.standard_error(), np.ones_like(difference)
        if held is not None:
            error, alike = self._clustered(held, difference)
        return {
            # Not a field of the result: how many rows there are in the cluster of an average row.
            "alike": alike,
            "n": moments[ROWS],
            **{name: ratio(tallies[name][0], moments[W]) for name in self.names},
            "difference": difference,
            "standard_error": error,
            "n_missing": tallies["missing"][0],
        }

    def _clustered(self, held: Held, means: Array) -> tuple[Array, Array]:
        """The sandwich estimate, which treats each cluster's total as one observation; `alike`."""
        terms, numbers = self.terms(held.rows), held.rows.numbers
        groups = np.repeat(np.arange(len(means), dtype=CODE), np.diff(held.offsets))
        weights = numbers["weight"][0] if "weight" in numbers else np.ones(len(groups))
        weights = np.where(terms.strata == 0, weights, 0)
        weights /= np.bincount(groups, weights, len(means))[groups]
        rows = pl.DataFrame(
            {
                "group": groups,
                "cluster": numbers["cluster"][0],
                "residual": weights * (terms.values - means[groups]),
            }
        )
        clusters = (
            rows.filter(weights > 0).group_by("group", "cluster").agg(pl.sum("residual"), pl.len())
        )
        sizes = clusters["len"].cast(pl.Float64).to_numpy()
        groups, residuals = clusters["group"].to_numpy(), clusters["residual"].to_numpy()
        count = np.bincount(groups, minlength=len(means))
        variance = np.bincount(groups, residuals**2, len(means)) * ratio(count, count - 1)
        squares, total = (np.bincount(groups, sizes**power, len(means)) for power in (2, 1))
        return np.where(count > 1, np.sqrt(variance), np.nan), squares / np.maximum(total, 1)


class PolicyDifference(Difference):
    """Of two columns of decisions under a table."""

    def __init__(
        self, names: Sequence[str], numbers: Mapping[str, NumberColumns],
        policies: Sequence[DecisionColumn], payouts: Payouts,
    ) -> None:  # fmt: skip
        super().__init__(names, numbers)
        self.payouts, self.overlap = payouts, payouts.overlap
        labels = dict(zip(names, policies, strict=True))
        self._priced = [payouts.codes_for(*pair) for pair in labels.items()]
        self.inputs = Inputs({**labels, **payouts.labels}, {**payouts.numbers, **numbers})
        self.ledger = Ledger(1, self.ledger.tallies | payouts.gaps() | {"abstained": (1, Adds.ONE)})
        self.dtype = pl.Struct({**self.dtype.to_schema(), "n_abstained": pl.Int64})
        if self.overlap:
            self.ledger = Ledger(1, self.ledger.tallies | self.overlap.tallies(self._priced))
            self.dtype = pl.Struct({**self.dtype.to_schema(), "effective_n": pl.Float64})

    def terms(self, rows: Rows) -> Terms:
        table, policies = self.payouts.table, [rows.codes[name] for name in self._priced]
        priced, later = self.payouts.price(rows, policies), np.maximum(*policies)
        missing = (priced.outcomes == len(table.outcomes)) | (later > len(table.actions))
        first, second = map(priced.utility, policies)
        answered = later != len(table.actions)
        terms = self._terms(first, second, missing, missing | ~answered)
        terms.tallies["abstained"] = (missing | answered).astype(CODE), None
        terms.tallies.update(self.payouts.gap_terms(rows))
        if self.overlap:
            terms.tallies.update(self.overlap.terms(self._priced, rows, terms.strata))
        return terms

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        self.payouts.check_gaps(totals, self.in_parts)
        scores = super().scores(totals, held) | {"n_abstained": totals.tallies["abstained"][0]}
        if self.overlap:
            alike = np.asarray(scores["alike"])
            sizes = [self.overlap.effective_n(name, totals, alike) for name in self._priced]
            scores["effective_n"] = np.minimum(*sizes)
        return scores


class Promises(Difference):
    """Of what a column of decisions earned under a table and what the `chances` promised.

    A rare outcome may not occur in the sample at all, whose spread is then far too small. So the
    standard error is at least that which the chances imply.

    If the actions are kept `apart`, each field is an Array with a slot for each.
    """

    def __init__(
        self, names: Sequence[str], numbers: Mapping[str, NumberColumns], decision: DecisionColumn,
        payouts: Payouts, apart: bool,
    ) -> None:  # fmt: skip
        super().__init__(names, numbers)
        self.payouts, self.apart = payouts, apart
        self.inputs = Inputs(
            {"decision": decision, **payouts.labels}, {**payouts.numbers, **numbers}
        )
        self.ledger = Ledger(
            1, self.ledger.tallies | {"variance": (1, Adds.SQUARE_WEIGHTED_AMOUNT)}
        )
        if apart:
            count = len(payouts.table.actions)
            by_action = {k: (count, v[1]) for k, v in self.ledger.tallies.items()}
            self.ledger = Ledger(count, by_action | payouts.gaps())
            self.dtype = pl.Struct({f.name: pl.Array(f.dtype, count) for f in self.dtype.fields})

    def terms(self, rows: Rows) -> Terms:
        actions, table = rows.codes["decision"], self.payouts.table
        priced = self.payouts.price(rows, [actions])
        missing = (priced.outcomes == len(table.outcomes)) | (actions >= len(table.actions))
        promised, variances = self.payouts.promised(rows, rows.numbers["chances"], actions)
        terms = self._terms(priced.utility(actions), promised, missing, missing)
        terms.tallies["variance"] = terms.strata, variances
        if self.apart:
            for codes in terms.strata, terms.tallies["missing"][0]:
                codes *= CODE(len(table.actions))
                codes += actions
            terms.tallies.update(self.payouts.gap_terms(rows))
        return terms

    def scores(self, totals: Totals, held: Held | None) -> dict[str, Array | pl.Series]:
        if self.apart:
            self.payouts.check_gaps(totals, self.in_parts)
        # Each stratum of each group is scored as a group of its own.
        moments = totals.moments.swapaxes(1, 2).reshape(9, 1, -1)
        tallies = {name: bins.T.reshape(1, -1) for name, bins in totals.tallies.items()}
        scores = super().scores(Totals(moments, tallies), held)
        implied = ratio(np.sqrt(tallies["variance"][0]), moments[W, 0])
        scores["standard_error"] = np.maximum(scores["standard_error"], implied)
        if not self.apart:
            return scores
        shape = -1, self.ledger.strata
        return {k: pl.Series(v, nan_to_null=True).reshape(shape) for k, v in scores.items()}
