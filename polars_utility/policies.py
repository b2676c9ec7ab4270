"""`Policy`: a whole decision rule as one value, and all that can be done with it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import polars as pl

from polars_utility._engine.expressions import Parameter
from polars_utility.decisions.decide import decision_of, diagnosis_of
from polars_utility.decisions.explain import expectation_of, explanation_of
from polars_utility.decisions.one_row import OneRow
from polars_utility.decisions.probabilities import labelled_probabilities_of, probabilities_of
from polars_utility.errors import Advice, SpecificationError
from polars_utility.evaluation.frames import Frame, Keys, as_query
from polars_utility.fitting.calibrations import Method, fit_for
from polars_utility.fitting.guarantees import guarantee
from polars_utility.fitting.rows import has_seen
from polars_utility.labels import Label, Labels, as_label, as_labels, listed
from polars_utility.policy import files
from polars_utility.policy.display import as_text
from polars_utility.policy.plan import Plan
from polars_utility.policy.rule import (
    Names,
    Rule,
    as_names,
    as_shares,
    has_balance_of,
    settings_of,
    with_other_share,
)
from polars_utility.policy.targets import Promise, Target
from polars_utility.probabilities.binding import Outcomes, stated
from polars_utility.probabilities.calibration import Calibration
from polars_utility.probabilities.priors import Priors
from polars_utility.tables.table import Table, TableLike, as_table
from polars_utility.text.storage import Location, StorageOptions


class Policy(Rule):
    """A whole decision rule as one immutable value, to save, review and serve.

    It applies, in this order: logits, the calibration, the shift of priors, the table and
    abstention. Each argument is also an attribute; the table is `.table`.

    Args:
        columns: The name of the column of scores, or a list of names. Where the action changes the
            outcome, a mapping from each action to its own.
        u: A `Utility`, a `Cost` or a nested dict of utilities. With none, the likeliest outcome.
        outcomes: What each column or slot stands for, where the names do not say.
        labels: The column of labels that go with the scores, as in `from_labels`.
        logits: Whether the columns hold logits.
        temperature: What the logits are divided by.
        calibration: From `fit_calibration`. `calibrated` fits one for you.
        source_priors: The class balance that the probabilities were learnt under. After a
            calibration it is that of the calibration's rows, so leave it out. Under a table of two
            outcomes, a number for one is enough.
        target_priors: The class balance now. A share is a number or a column name.
        abstain_below: Abstain where the largest probability is below this.
        abstain_as: The label of an abstention.
        default: The label for rows that are null, or invalid with `strict=False`.
        strict: Raise on an invalid row, or else give null for it.

    Attributes:
        promise: What `guarantee` promised, or None.

    Raises:
        SpecificationError: An option makes no sense, or contradicts another.

    Examples:
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
        >>> policy = pu.Policy("logit_bad", costs, logits=True)
        >>> pl.DataFrame({"logit_bad": [-3, 0]}).with_columns(policy.decide()).rows()
        [(-3, 'pass'), (0, 'flag')]
    """

    def __init__(
        self,
        columns: str | Sequence[str] | Mapping[Any, str | Sequence[str]],
        u: TableLike | None = None,
        *,
        outcomes: Outcomes = None,
        labels: str | None = None,
        logits: bool = False,
        temperature: float = 1,
        calibration: Calibration | None = None,
        source_priors: Mapping[Any, Parameter] | None = None,
        target_priors: Mapping[Any, Parameter] | None = None,
        abstain_below: float | None = None,
        abstain_as: Label | None = "abstain",
        default: Label | None = None,
        strict: bool = True,
    ) -> None:
        table = None if u is None else as_table(u)
        source = as_shares(source_priors, "source priors")
        super().__init__(
            columns=_by_action(columns) if isinstance(columns, Mapping) else as_names(columns),
            table=table,
            outcomes=stated(outcomes),
            labels=labels,
            logits=logits,
            temperature=temperature,
            calibration=calibration,
            source_priors=with_other_share(source, table.outcomes) if table else source,
            target_priors=as_shares(target_priors, "target priors"),
            abstain_below=abstain_below,
            abstain_as=None if abstain_as is None else as_label(abstain_as),
            default=None if default is None else as_label(default),
            strict=strict,
        )

    @classmethod
    def _promising(cls, promise: Promise | None, **arguments: Any) -> Self:
        policy = cls(**arguments)
        object.__setattr__(policy, "promise", promise)
        return policy

    def _arguments(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields = {k: dict(v) if isinstance(v, MappingProxyType) else v for k, v in fields.items()}
        return {"u": fields.pop("table"), **fields}

    @property
    def _inherits_priors(self) -> bool:
        return self.calibration is not None and self.source_priors == self.calibration.priors

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed.

        Args:
            **changes: Arguments of `Policy`. The table may be given as `u` or as `table`.

        Returns:
            The new policy. A `promise` holds for one rule only, so it is dropped. Source priors
            that came from the calibration go with it.

        Raises:
            SpecificationError: A name is no argument of `Policy`, or its value makes no sense; or
                the table holds the prices of a promise, and `u` does not say what becomes of them.

        Examples:
            >>> pu.Policy(["cat", "dog"]).replace(abstain_below=0.9).abstain_below
            0.9
        """
        arguments = self._arguments()
        promise = arguments.pop("promise")
        if "table" in changes and "u" not in changes:
            changes["u"] = changes.pop("table")
        # With no default, invalid rows get no decision, strict or not.
        harmless = not changes or (changes.keys() == {"strict"} and self.default is None)
        if unknown := changes.keys() - arguments.keys():
            raise SpecificationError(
                f"A policy has no {listed(unknown)}, only {listed(arguments, 20)}."
            )
        if promise and promise.prices and not harmless and "u" not in changes:
            raise SpecificationError(
                "This change voids the promise, whose prices in the table would then pass for real "
                "amounts. Pass u=policy.unpriced_table to take them out, and call guarantee again; "
                "or u=policy.table to keep deciding by them."
            )
        if self._inherits_priors and "calibration" in changes:
            arguments["source_priors"] = None
        return self._promising(promise if harmless else None, **arguments | changes)

    def calibrated(
        self,
        frame: Frame,
        *,
        actual: str | pl.Expr,
        method: Method = "auto",
        weights: str | pl.Expr | None = None,
        by: Keys = (),
    ) -> Self:
        """The policy with a calibration fitted on rows that the model was not trained on.

        It takes the place of any earlier calibration and of the temperature. The rows' class
        balance becomes the source priors.

        Args:
            frame: An eager or a lazy frame with the policy's columns.
            actual: The outcome that each row turned out to have.
            method: As in `fit_calibration`. The default needs no choice.
            weights: Each row's importance.
            by: Columns whose groups are calibrated apart.

        Returns:
            The new policy.

        Raises:
            SpecificationError: The policy has a promise, or columns for each action; or its source
                priors are not the rows' balance, and the method is a temperature.
            BindingError: The columns or the actual labels do not match the outcomes.
            InvalidDataError: A row is invalid, or the rows have fewer than two outcomes.

        Examples:
            >>> truth = ["bad"] * 10 + ["ok"] * 90 + ["bad"] * 30 + ["ok"] * 70
            >>> rows = pl.DataFrame({"p_bad": [0.01] * 100 + [0.99] * 100, "truth": truth})
            >>> policy = pu.Policy("p_bad", pu.Cost.zero_one(["ok", "bad"]))
            >>> policy.calibrated(rows, actual="truth").decide_one({"p_bad": 0.99})
            'ok'
        """
        self._require_fittable("calibrated")
        fitted = fit_for(
            frame,
            self.table.outcomes if self.table else None,
            probabilities=self._scores(as_logits=self.logits),
            actual=actual,
            outcomes=self.outcomes,
            logits=self.logits,
            method=method,
            weights=weights,
            by=by,
            strict=self.strict,
        )
        if method == "temperature" and self.source_priors and not self._inherits_priors:
            stated, found = Priors(self.source_priors, "source priors"), fitted.priors
            if stated.per_row or not has_balance_of(fitted, stated):
                raise SpecificationError(
                    f"The source priors are {stated.show()}, but these rows have the balance "
                    f"{Priors(found, '').show()}, and a temperature cannot move one to the other. "
                    "Use another method, such as the default. If the scores suit the balance of "
                    "these rows, leave the source priors out."
                )
        return self.replace(calibration=fitted, temperature=1, source_priors=fitted.priors)

    def guarantee(
        self, frame: Frame, *targets: Target, actual: str | pl.Expr, confidence: float = 0.95
    ) -> Self:
        """The most useful policy found that meets all targets on new rows like these.

        A `Rate` is met by a price in the table, and an `Accuracy` by abstaining, so the result is
        still a plain row-wise policy. Rows that get the `default` count toward the targets, and
        rows that get no decision do not.

        Args:
            frame: Rows that neither the model nor the calibration has seen, drawn as the future
                ones will be.
            *targets: One or more of `Rate` and `Accuracy`, which then hold together.
            actual: The outcome that each row turned out to have.
            confidence: The chance that the targets do hold.

        Returns:
            The new policy, with the targets and their evidence in `promise`.

        Raises:
            SpecificationError: The calibration was fitted on these very rows, or the policy has a
                promise already, or columns for each action. Or a target depends on the class
                balance, and the rows do not have that of the target priors.
            NoSolutionError: There are too few rows, in which case the message says how many are
                needed; or the targets cannot be met.

        Examples:
            >>> p = [i / 1000 for i in range(1000)]
            >>> rows = pl.DataFrame({"p_bad": p, "truth": ["ok", "bad"] * 500})
            >>> policy = pu.Policy("p_bad", pu.Cost.zero_one(["ok", "bad"]))
            >>> safe = policy.guarantee(rows, pu.Rate("bad", "bad", at_least=0.9), actual="truth")
            >>> policy.decide_one({"p_bad": 0.1}), safe.decide_one({"p_bad": 0.1})
            ('ok', 'bad')
        """
        self._require_fittable("given a guarantee")
        outcomes, query = self.plan.outcomes, as_query(frame)
        if was_calibrated_on(self, frame, actual):
            raise SpecificationError(
                "The calibration was fitted on these very rows, so they would flatter it. "
                "A guarantee needs rows that the model and the calibration have not seen.",
                Advice(
                    "fresh_rows", "Calibrate on one half of the rows, and guarantee on the other."
                ),
            )
        table, level, promise = guarantee(
            frame,
            targets,
            probabilities=self.probabilities(),
            table=self.table,
            actual=actual,
            outcomes=outcomes,
            abstain_below=self.abstain_below,
            abstain_as=self.abstain_as,
            default=self.default,
            confidence=confidence,
            balance=self.target_priors,
            strict=self.strict,
        )
        if table and not self.table:
            outcomes = self._stated(query)
        changes: dict[str, Any] = {
            "u": table,
            "abstain_below": level,
            "outcomes": outcomes,
            "promise": promise,
        }
        return self._promising(**self._arguments() | changes)

    @property
    def unpriced_table(self) -> Table | None:
        """The table without the prices that `guarantee` steers by, which nobody pays.

        Judge a guaranteed policy by this one. With no promise, it is `table`.
        """
        table, prices = self.table, self.promise.prices if self.promise else ()
        if table is None or not prices:
            return table
        return table.add({(p.outcome, p.action): -table.utilities.sign * p.utility for p in prices})

    def _require_fittable(self, what: str) -> None:
        if self.promise:
            raise SpecificationError(
                f"A policy with a promise cannot be {what}, since that would void the promise. "
                "Start from the policy as it was before; calibrate first, and then give all "
                "targets at once."
            )
        if isinstance(self.columns, Mapping):
            raise SpecificationError(
                f"A policy with columns for each action cannot be {what}, since a row shows the "
                "outcome of one action only. Calibrate each action's column on the rows that had "
                "that action, and judge the policy on logged data."
            )

    def _scores(self, as_logits: bool) -> pl.Expr:
        """What a calibration is given: the input, or the softmax of logits."""
        (chain,) = self.replace(u=self.table, target_priors=None).plan.chains
        steps = chain.transforms[: self.logits and not as_logits]
        chains = (dataclasses.replace(chain, transforms=steps),)
        return probabilities_of(
            Plan(chains, self.table, outcomes=self.outcomes, strict=self.strict)
        )

    def _stated(self, query: pl.LazyFrame) -> Labels | None:
        """`outcomes` as it is written beside a table: for a lone column, only its own."""
        outcomes = self.plan.outcomes
        dtype = query.select(self.probabilities()).collect_schema().dtypes()[0]
        return outcomes[-1:] if outcomes and not dtype.is_nested() else outcomes

    def decide(self) -> pl.Expr:
        """The decision for each row.

        Returns:
            The column `decision`, as from `pu.decide`.

        Raises:
            BindingError: The columns do not match the outcomes.
            InvalidDataError: A row is invalid, and the policy is strict.

        Examples:
            >>> policy = pu.Policy(["cat", "dog"])
            >>> pl.DataFrame({"cat": [0.2], "dog": [0.8]}).select(policy.decide()).item()
            'dog'
        """
        return decision_of(self.plan)

    def expected(self) -> pl.Expr:
        """Each action's expected utility.

        Returns:
            The Struct `expected_utility`, as from `pu.expected`.

        Raises:
            SpecificationError: The policy has no table.

        Examples:
            >>> policy = pu.Policy("p_dog", pu.Utility.identity(["cat", "dog"]))
            >>> pl.DataFrame({"p_dog": [0.75]}).select(policy.expected()).item()
            {'cat': 0.25, 'dog': 0.75}
        """
        return expectation_of(self.plan)

    def explain(self) -> pl.Expr:
        """The decision and its grounds.

        Returns:
            The Struct `explanation`, as from `pu.explain`.

        Raises:
            InvalidDataError: A row is invalid, and the policy is strict.

        Examples:
            >>> policy = pu.Policy("p_dog", pu.Utility.identity(["cat", "dog"]))
            >>> pl.DataFrame({"p_dog": [0.75]}).select(policy.explain()).item()["margin"]
            0.5
        """
        return explanation_of(self.plan)

    def diagnose(self) -> pl.Expr:
        """Why each row is invalid, whichever step finds it so.

        Returns:
            The column `problem`, as from `pu.diagnose`.

        Raises:
            BindingError: The columns do not match the outcomes.

        Examples:
            >>> policy = pu.Policy("logit", logits=True)
            >>> pl.DataFrame({"logit": [float("nan")]}).select(policy.diagnose()).item()
            'a logit is NaN, or several are +inf'
        """
        return diagnosis_of(self.plan)

    def probabilities(self) -> pl.Expr:
        """The probabilities that the table is applied to.

        Returns:
            Several columns become one Struct, `probabilities`; one column keeps its shape. With
            columns for each action, a Struct with a field for each action. Names and order are the
            input's, unless they would mislead: a lone probability of the outcome 0 is named `p_0`,
            and numbered slots that are out of order become a Struct. Changed values never replace
            the input, so a calibrated `p_bad` is named `probability_bad`.

        Raises:
            InvalidDataError: A step meets an invalid row, and the policy is strict.

        Examples:
            >>> policy = pu.Policy("logit_bad", logits=True)
            >>> pl.DataFrame({"logit_bad": [0]}).select(policy.probabilities()).to_dicts()
            [{'p_bad': 0.5}]
        """
        return labelled_probabilities_of(self.plan)

    @functools.cached_property
    def _one_row(self) -> OneRow:
        return OneRow(self.plan)

    def decide_one(self, row: Mapping[str, Any]) -> Label | None:
        """The decision for one row, with no frame. Any number of threads may call it at once.

        Args:
            row: A mapping from column to value. A Struct is a dict, and an Array or List is a list.
                A null is None, or pandas' NA or NaT.

        Returns:
            The label that `decide` gives that row, or None.

        Raises:
            SpecificationError: A cell is an expression other than a bare column.
            BindingError: A column is missing, or holds no number.
            InvalidDataError: The row is invalid, and the policy is strict.

        Examples:
            >>> costs = {"ok": {"pass": 0, "flag": 5}, "bad": {"pass": "amount", "flag": 0}}
            >>> pu.Policy("p_bad", pu.Cost(costs)).decide_one({"p_bad": 0.1, "amount": 900})
            'flag'
        """
        return self._one_row.decide(row)

    def to_sql(self, dialect: str = "duckdb", *, schema: Mapping[str, Any] | None = None) -> str:
        """One SQL expression for the decision.

        SQL cannot raise for one row, so an invalid row gives NULL, or `default` if the policy is
        not strict.

        Args:
            dialect: `"duckdb"`, `"postgres"` or `"spark"`. Any other dialect of sqlglot is written
                too, under a comment that says that it is untested.
            schema: The frame's schema. It is needed where one column is a Struct or a list of two
                probabilities, and where a formula compares two columns or a date, or orders text.

        Returns:
            The expression, to put in a `SELECT`.

        Raises:
            SpecificationError: SQL cannot do a part of the policy, or the policy is too large.
            BindingError: The columns do not match the outcomes.

        Examples:
            >>> import duckdb
            >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}})
            >>> decision = pu.Policy("p_bad", costs).to_sql()
            >>> duckdb.sql(f"SELECT {decision} FROM (VALUES (0.05), (0.2)) t(p_bad)").fetchall()
            [('pass',), ('flag',)]
        """
        from polars_utility.decisions.sql.expression import to_sql

        return to_sql(self.plan, dialect, schema)

    def write(self, path: Location, *, storage_options: StorageOptions = None) -> None:
        """Save the policy as TOML, whole or not at all.

        Args:
            path: A local path, or a URL in object storage.
            storage_options: The endpoint and keys for a URL. They are not saved.

        Raises:
            SpecificationError: A cell is an expression other than a bare column.
            FileError: The file cannot be written.

        Examples:
            >>> pu.Policy(["cat", "dog"], abstain_below=0.9).write("pets.toml")
        """
        files.write(self, path, storage_options)

    @classmethod
    def read(cls, path: Location, *, storage_options: StorageOptions = None) -> Self:
        """Read a policy file. That runs no code.

        Args:
            path: A local path, or a URL in object storage.
            storage_options: The endpoint and keys for a URL.

        Returns:
            A policy equal to the one that was written.

        Raises:
            FileError: The file is damaged or of a later format, or a key is unknown, is missing or
                has a value that cannot be used. The message names the key.

        Examples:
            >>> pu.Policy(["cat", "dog"], abstain_below=0.9).write("pets.toml")
            >>> pu.Policy.read("pets.toml").abstain_below
            0.9
        """
        return files.read(cls._promising, path, storage_options)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        return self._key() == other._key()

    def __hash__(self) -> int:
        return hash((self.table, self.logits, self.abstain_below))

    def _key(self) -> tuple[object, ...]:
        options = settings_of(self) | {"columns": None}
        return self.table, self.inputs, self.calibration, self.promise, options

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self._promising, **self._arguments()), ()

    def __repr__(self) -> str:
        return as_text(self)


def was_calibrated_on(policy: Policy, frame: Frame, actual: str | pl.Expr) -> bool:
    """Whether the policy's calibration was fitted on these very rows."""
    if not policy.calibration:
        return False
    scores, outcomes = policy._scores(policy.calibration.logits), policy._stated(as_query(frame))
    return has_seen(policy.calibration, frame, scores, actual, outcomes)


def _by_action(columns: Mapping[Any, Any]) -> Mapping[Label, Names]:
    actions = as_labels(columns, "actions")
    return MappingProxyType(dict(zip(actions, map(as_names, columns.values()), strict=True)))
