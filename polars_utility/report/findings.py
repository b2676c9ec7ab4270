"""The numbers in a report. All utilities are those of the table without a guarantee's prices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Step, gathered, per_batch, single
from polars_utility._engine.label_codes import LabelCoder
from polars_utility.decisions.explain import expected
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation import evaluate, realized
from polars_utility.evaluation.nulls import refuse_lone_outcome, refuse_lost_outcome
from polars_utility.fitting.luck import gap_variance
from polars_utility.labels import Label, Labels, as_label, listed
from polars_utility.policies import Policy
from polars_utility.policy.plan import Probabilities
from polars_utility.probabilities.binding import bind, bind_without_table
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.table import Cost, Table, Utility

type Baseline = Policy | pl.Expr | Label | None

MOST_PERIODS = 2000
BY_CHANCE = 0.05
_NO_ANSWER = "(no answer)"
_SAY_WHICH = Advice("baseline", "Pass pl.col(name) for the column, or pl.lit(name) for the action.")


class Difference(NamedTuple):
    """Two means over the same `n` rows, and the standard deviation of the rows' differences."""

    n: int
    first: float
    second: float
    spread: float | None

    @property
    def mean(self) -> float:
        return self.first - self.second

    def interval(self, risk: float = BY_CHANCE) -> tuple[float, float]:
        """The interval that misses the true mean difference with this chance, by Student's t."""
        from scipy.special import stdtrit

        if math.isinf(self.mean):
            return self.mean, self.mean
        if self.spread is None or math.isnan(self.spread):
            return -math.inf, math.inf
        half = float(stdtrit(self.n - 1, 1 - risk / 2)) * self.spread / math.sqrt(self.n)
        return self.mean - half, self.mean + half

    @property
    def sign(self) -> int:
        """1 or -1 if the 95% interval excludes 0, and else 0."""
        low, high = self.interval()
        return (low > 0) - (high < 0)


def difference(fields: dict[str, Any] | None) -> Difference | None:
    return Difference(**fields) if fields and fields["n"] else None


def _paired(first: str, second: str, variance: str) -> pl.Expr:
    """`variance` is what the model expects of each row. A sample with no rare event hides it."""
    a, b = pl.col(first), pl.col(second)
    both = a.is_not_null() & b.is_not_null()
    spread = (a - b).std().clip(pl.when(both).then(variance).mean().sqrt())
    return pl.struct(
        n=both.cast(pl.Int64).sum(),
        first=pl.when(both).then(a).mean(),
        second=pl.when(both).then(b).mean(),
        spread=spread,
    )


def _squared(table: Table) -> Table:
    """The squares of the cells, as costs, so that a forbidden cell stays forbidden."""
    cells = table.utilities.cells
    squares = Cost.from_matrix(cells.values**2, table.outcomes, table.actions)
    for k, a in cells.per_row:
        pair = table.outcomes[k], table.actions[a]
        squares = squares.with_cell(*pair, cast(pl.Expr, table[pair]).cast(pl.Float64) ** 2)
    return squares


def _coded(column: pl.Expr, coder: LabelCoder) -> pl.Expr:
    return per_batch([column], Step(lambda series: coder.codes(series[0]), pl.UInt32()))


def _probabilities(policy: Policy) -> Probabilities:
    if not isinstance(policy.columns, Mapping):
        return policy.probabilities()
    return {a: policy.replace(columns=names).probabilities() for a, names in policy.columns.items()}


class Findings:
    """What a policy did on some rows.

    Outcomes and decisions are held as positions in `table.outcomes` and in `answers`, which are the
    table's actions and then the policy's other labels. Those others have no utility.

    Attributes:
        cells: For each `outcome` and `decision`, the rows `n` and the sum of their `utility`.
        gain: The policy against the baseline: as realized if `judged`, and else as expected.
        kept: The utility that was realized against the utility that was expected.
        defaulted: The rows that got the policy's default.
        periods: For each group, its `keys`, `n`, rows with no outcome (`missing`), rows for each
            `decision`, mean `promised` utility, `gain` and `kept`.
    """

    def __init__(
        self,
        query: pl.LazyFrame,
        policy: Policy,
        actual: str | pl.Expr | None,
        baseline: Baseline,
        keys: Sequence[str],
    ) -> None:
        self.query, self.policy, self.actual, self.keys = query, policy, actual, list(keys)
        self.probabilities = _probabilities(policy)
        self.table = self._table()
        self.outcomes = policy.plan.outcomes
        if policy.table is None and self._layout().shape == "single":
            self.outcomes = self.table.outcomes[1:]
        self._numbered = self.table.numbered(range(len(self.table.actions)))
        self._own = "report"
        while any(name.startswith(self._own) for name in query.collect_schema()):
            self._own += "_"
        self._check_periods()

        decision, self.answers = self._decision(policy)
        self.abstention = None
        if policy.abstain_below is not None:
            mark = _NO_ANSWER if policy.abstain_as is None else policy.abstain_as
            self.abstention = LabelCoder(self.answers, "actions").find(mark)
        known = pl.lit(None, pl.UInt32)
        if actual is not None:
            known = _coded(single(actual, "actual"), LabelCoder(self.table.outcomes, "outcomes"))
        rows = query.with_columns(self.named(decision=decision, outcome=known))
        rows = rows.with_columns(self.named(action=self._priced(self.column("decision"))))
        self._rows = rows.with_columns(self.named(utility=self._realized("action")))
        self.cells = (
            self._select("outcome", "decision", "utility")
            .group_by("outcome", "decision")
            .agg(
                n=pl.len().cast(pl.Int64),
                utility=pl.col("utility").sum(),
                priced=pl.count("utility"),
            )
            .collect()
        )
        self.n = int(self.cells["n"].sum())
        if not self.n:
            raise InvalidDataError("The frame has no rows, so there is nothing to report on.")
        self._check_nulls()
        self.judged = bool(self.cells["priced"].sum())
        other, self.baseline = self._baseline(baseline)
        self.is_constant_best = baseline is None
        self._summarise(other)

    def count(self, *conditions: pl.Expr, **values: Any) -> int:
        """The rows with this `outcome` or `decision`."""
        return int(self.cells.filter(*conditions, **values)["n"].sum())

    def column_order(self) -> Labels:
        """The outcomes in the order of their columns. A lone column is that of the second."""
        places = bind(self._layout(), self.table.outcomes, self.outcomes).columns
        order = sorted(
            range(len(places)), key=lambda k: -1 if places[k] is None else places[k] or 0
        )
        return tuple(self.table.outcomes[k] for k in order)

    def _layout(self) -> Layout:
        dtype: Any = (
            self.query.select(gathered(self.policy.probabilities())).collect_schema().dtypes()[0]
        )
        return Layout(dtype)

    def _table(self) -> Table:
        table = self.policy.unpriced_table
        if table is None:
            binding = bind_without_table(self._layout(), self.policy.plan.outcomes)
            return Utility.identity(binding.outcomes)
        return table

    def _check_nulls(self) -> None:
        outcomes = self.table.outcomes
        every, kept, lost = np.zeros((3, len(outcomes) + 1))
        cells = self.cells.select(
            pl.col("outcome").fill_null(len(outcomes)), "decision", "n", "priced"
        )
        for outcome, decision, n, priced in cells.iter_rows():
            every[outcome] += n
            kept[outcome] += priced
            if decision is None or decision < len(self.table.actions):
                lost[outcome] += n - priced
        refuse_lone_outcome(outcomes, every)
        refuse_lost_outcome(outcomes, kept[:-1, None], lost[:-1, None])

    def _check_periods(self) -> None:
        if not self.keys:
            return
        groups = self.query.select(self.keys).unique().head(MOST_PERIODS + 1).collect()
        if groups.height > MOST_PERIODS:
            raise SpecificationError(
                f"{listed(self.keys)} make more than {MOST_PERIODS:,} groups, too many for one "
                "page. Group by something coarser, such as the month of a time."
            )

    def column(self, name: str) -> pl.Expr:
        return pl.col(f"{self._own} {name}")

    def named(self, **columns: pl.Expr) -> list[pl.Expr]:
        """Our own columns, under names that are not the frame's."""
        return [column.alias(f"{self._own} {name}") for name, column in columns.items()]

    def _select(self, *names: str, **others: pl.Expr) -> pl.LazyFrame:
        return self._rows.select(*(self.column(name).alias(name) for name in names), **others)

    def _decision(self, policy: Policy) -> tuple[pl.Expr, Labels]:
        if policy.abstain_below is not None and policy.abstain_as is None:
            policy = policy.replace(u=policy.table, abstain_as=_NO_ANSWER)
        answers = self.table.actions
        for other in (
            policy.abstain_as if policy.abstain_below is not None else None,
            policy.default,
        ):
            if other is not None and LabelCoder(answers, "actions").find(other) is None:
                answers = (*answers, other)
        return _coded(policy.decide(), LabelCoder(answers, "actions")), answers

    def _priced(self, decision: pl.Expr) -> pl.Expr:
        return pl.when(decision < len(self.table.actions)).then(decision)

    def _realized(self, action: str) -> pl.Expr:
        if self.actual is None:
            return pl.lit(None, pl.Float64)
        return realized(self.column(action), self._numbered, actual=self.actual)

    def _expected(self, table: Table | None = None) -> pl.Expr:
        options: Any = {"outcomes": self.outcomes, "strict": self.policy.strict}
        return expected(self.probabilities, table or self.table, **options).struct.unnest()

    def _baseline(self, baseline: Baseline) -> tuple[pl.Expr, tuple[str, Any]]:
        """Its actions, and what it is: an "action", a "column", a "policy" or an "expression"."""
        actions = self.table.actions
        if isinstance(baseline, Policy):
            return self._priced(self._decision(baseline)[0]), ("policy", baseline)
        if baseline is None:
            best = self._best_constant()
            return pl.lit(best, pl.UInt32), ("action", actions[best])
        if not isinstance(baseline, pl.Expr):
            action = LabelCoder(actions, "actions").find(as_label(baseline))
            is_column = baseline in self.query.collect_schema().names()
            if is_column == (action is not None):
                raise BindingError(
                    f"The baseline {baseline!r} is {'both' if is_column else 'neither'} a column "
                    f"{'and' if is_column else 'nor'} one of the actions {listed(actions)}.",
                    *[_SAY_WHICH] * is_column,
                )
            if action is not None:
                return pl.lit(action, pl.UInt32), ("action", actions[action])
            baseline = pl.col(str(baseline))
        coder = LabelCoder(self.answers, "actions")
        if coder.find("abstain") is None:
            coder = LabelCoder(self.answers, "actions", "abstain")
        if baseline.meta.is_literal():
            code = coder.codes(pl.select(baseline).to_series()).item()
            if code is not None and code < len(actions):
                return pl.lit(code, pl.UInt32), ("action", actions[code])
        name = baseline.meta.output_name() if baseline.meta.is_column() else None
        return self._priced(_coded(baseline, coder)), ("column" if name else "expression", name)

    def _best_constant(self) -> int:
        if self.judged:
            assert self.actual is not None
            scores = evaluate(self.column("action"), self._numbered, actual=self.actual)
            return int(self._rows.select(scores).collect().item()["baseline_action"])
        worth = self._select("action", worth=pl.struct(self._expected()))
        worth = worth.filter(pl.col("action").is_not_null()).select("worth").unnest("worth")
        totals = worth.sum().collect().row(0)
        return totals.index(max(totals))

    def _summarise(self, other: pl.Expr) -> None:
        worth = pl.concat_arr(self._expected())
        squares = pl.concat_arr(self._expected(_squared(self.table)))
        self._rows = self._rows.with_columns(self.named(other=other, worth=worth, squares=squares))
        promised, promised_other, square = (
            self.column(values).arr.get(self.column(name), null_on_oob=True)
            for values, name in (("worth", "action"), ("worth", "other"), ("squares", "action"))
        )
        luck = pl.lit(0.0)
        if self.judged:
            first, second = self.column("action"), self.column("other")
            stated = self.policy.probabilities(), self.outcomes, self.policy.strict
            luck = gap_variance(first, second, self._numbered, *stated)
        rows = self._select(
            "utility",
            "decision",
            "outcome",
            promised=promised,
            variance=(-square - promised**2).clip(0),
            luck=luck,
            undecided=self.column("worth").arr.first().is_null(),
            other=self._realized("other") if self.judged else promised_other,
            keys=pl.struct(self.keys) if self.keys else pl.lit(None),
        )
        scores = {
            "gain": _paired("utility" if self.judged else "promised", "other", "luck"),
            "kept": _paired("utility", "promised", "variance"),
        }
        queries = [rows.select(**scores, undecided=pl.col("undecided").cast(pl.Int64).sum())]
        if self.keys:
            n, missing = pl.len().cast(pl.Int64), pl.col("outcome").null_count().cast(pl.Int64)
            sums = {"n": n, "missing": missing, "promised": pl.col("promised").mean()}
            queries.append(
                rows.group_by("keys").agg(**sums, **scores).sort("keys", nulls_last=True)
            )
            queries.append(rows.group_by("keys", "decision").agg(n=n))
        overall, *groups = pl.collect_all(queries)
        self.gain, self.kept = map(difference, overall.row(0)[:2])
        self.defaulted = 0 if self.policy.default is None else overall["undecided"].item()
        self.periods = None
        if groups:
            shares = groups[1].group_by("keys").agg(decisions=pl.struct("decision", "n"))
            self.periods = groups[0].join(shares, "keys", nulls_equal=True, maintain_order="left")
