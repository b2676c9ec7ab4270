"""A plan bound to the types of its inputs: where expressions, one row and SQL all start."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, value_at
from polars_utility._engine.chooser import NEVER_ABSTAIN, Chooser
from polars_utility._engine.jit import Mode, as_compiled
from polars_utility._engine.kernels.payoffs import identity, per_action
from polars_utility._engine.stages import Pass
from polars_utility.decisions.labelling import (
    DecisionLabels,
    refuse_class_as_abstention,
    refusing_ids,
)
from polars_utility.errors import Advice, BindingError, SpecificationError, UtilityError
from polars_utility.forecast.family import is_forecast
from polars_utility.labels import Label, Labels, Lookup, bind_names, listed, named_by
from polars_utility.losses.loss import Loss
from polars_utility.policy.plan import Plan, Probabilities, chains_of
from polars_utility.probabilities.binding import (
    Binding,
    Outcomes,
    as_stored,
    bind,
    bind_without_table,
    stated,
)
from polars_utility.probabilities.chain import BoundChain, Chain, on_chains
from polars_utility.probabilities.checks import CHECK
from polars_utility.probabilities.complaints import complaint_about
from polars_utility.probabilities.labelled import LabelledScores, is_labelled
from polars_utility.probabilities.layout import Layout
from polars_utility.tables.cells import check_size
from polars_utility.tables.table import Table, TableLike, as_table


class BoundPlan:
    """With no table, the actions are the outcomes and being right is worth 1.

    Its inputs are a receiver for each chain, then the chains' extras, then the per-row cells.
    """

    def __init__(self, plan: Plan, dtypes: Sequence[pl.Struct]) -> None:
        self.plan, table = plan, plan.table
        self.readers = [
            labelled_reader(plan, *pair) for pair in zip(plan.chains, dtypes, strict=True)
        ]
        self.chains, self.bindings = [], []
        for chain, dtype, reader in zip(plan.chains, dtypes, self.readers, strict=True):
            if is_forecast(dtype):
                raise BindingError(
                    f"{dtype.fields[0].name!r} is a forecast of a number, not probabilities.",
                    Advice(
                        "predict",
                        "Use predict, or explain, with a loss; or cut it into classes with "
                        "to_probabilities.",
                    ),
                )
            if reader:
                dtype = pl.Struct({dtype.fields[0].name: reader.dtype(dtype)})
                chain = dataclasses.replace(chain, by_label=True)
            bound = BoundChain(chain, Layout(dtype))
            self.chains.append(bound)
            given = reader.outcomes if reader else plan.outcomes
            self.bindings.append(_bind(bound.last, table, given, plan.per_action))
        self.outcomes = self.bindings[0].outcomes
        self.actions = table.actions if table else self.outcomes
        if table is None:
            self.chooser = Chooser(identity(len(self.actions)))
        elif plan.per_action:
            _refuse_arms_as_outcomes(self.bindings, table)
            check_size(len(self.outcomes) * len(self.actions), len(self.actions))
            self.chooser = Chooser(per_action(table.utilities.payoffs))
        else:
            self.chooser = table.utilities.chooser
        self.extras = [extra.what for chain in self.chains for extra in chain.extras]
        self.extras += [what for what, _ in table.utilities.extras] if table else []
        abstains = plan.abstain_below is not None
        self.labels = DecisionLabels(self.actions, abstains, plan.abstain_as, plan.default)
        self.levels = NEVER_ABSTAIN
        if plan.abstain_below is not None:
            refuse_class_as_abstention(self.outcomes, self.actions, plan.abstain_as)
            self.levels = _levels(float(plan.abstain_below), self.bindings[0])

    def read(self, series: Sequence[pl.Series], mode: Mode = as_compiled) -> Reading:
        return Reading(self, series, mode)


class Reading:
    """One batch on its way through a plan. `rows` hands its consumer what the table needs."""

    def __init__(self, bound: BoundPlan, series: Sequence[pl.Series], mode: Mode) -> None:
        self._bound, count = bound, len(bound.chains)
        self._receivers = [
            reader.probabilities(receiver, bound.plan.strict).to_frame().to_struct()
            if reader
            else receiver
            for reader, receiver in zip(bound.readers, series, strict=False)
        ]
        self._extras = series[count:]
        self.batch, extras, feeds = Batch(series), iter(self._extras), []
        for chain, binding, receiver in zip(
            bound.chains, bound.bindings, self._receivers, strict=True
        ):
            feed = chain.feed(self.batch, receiver, extras, len(bound.outcomes), binding.columns)
            if count > 1:
                # The screen checks only the sum of all that it reads.
                checked = CHECK._replace(columns=binding.columns)
                feed = feed._replace(stages=[*feed.stages, (checked, [])])
            feeds.append(feed)
        self.rows = Pass(feeds, self.batch.columns(list(extras)), self.batch.faults, mode)

    def unusable(self) -> pl.Series | None:
        """The null and invalid rows. In a strict plan, an invalid one raises."""
        return self.batch.unusable(self._bound.plan.strict, self._complain)

    def _complain(self, row: int, fault: int) -> UtilityError:
        layouts = [chain.first for chain in self._bound.chains]
        inputs = [(x, x.values(r, row)) for x, r in zip(layouts, self._receivers, strict=True)]
        values = (value_at(series, row) for series in self._extras)
        return complaint_about(inputs, fault, zip(self._bound.extras, values, strict=True))


def labelled_reader(plan: Plan, chain: Chain, dtype: pl.Struct) -> LabelledScores | None:
    """What turns the input into probabilities, if it is scores that carry their labels."""
    if not (chain.labelled or (len(dtype.fields) == 1 and is_labelled(dtype.fields[0].dtype))):
        return None
    if chain.transforms and chain.transforms[0].takes_logits:
        raise BindingError("Scores that carry their labels must be probabilities, not logits.")
    outcomes = plan.table.outcomes if plan.table else plan.outcomes
    if outcomes is None:
        raise SpecificationError(
            "Scores that carry their labels need a table, or a list of all the outcomes."
        )
    # Fits and reports read the result by the stated order, so it must be in that order.
    order = Lookup(outcomes).permutation(plan.outcomes or ())
    return LabelledScores(tuple(outcomes[k] for k in order) if order else outcomes)


def _refuse_arms_as_outcomes(bindings: Sequence[Binding], table: Table) -> None:
    """In an uplift model, `p_0` and `p_1` are one outcome's probability under two actions."""
    lone = {b.columns.index(0): b.layout.name for b in bindings if b.layout.shape == "single"}
    names, numbered = list(lone.values()), not isinstance(table.outcomes[0], str)
    if len(names) == 2 and (numbered or all(named_by(n, table.actions) is not None for n in names)):
        raise BindingError(
            f"By their names, {listed(names)} are the probabilities of different outcomes, but "
            "the names may stand for the actions. Give each action the probability of the same "
            "outcome, under names such as 'p_control' and 'p_treated'."
        )


def _bind(layout: Layout, table: Table | None, given: Labels | None, per_action: bool) -> Binding:
    layout.refuse_logits()
    if table is None:
        return bind_without_table(layout, given)
    try:
        return bind(layout, table.outcomes, given)
    except BindingError:
        names = layout.names or []
        lone = len(names) == 1 and named_by(names[0], table.actions) is not None
        if (
            given is None
            and not per_action
            and set(table.actions) != set(table.outcomes)
            and (lone or bind_names(names, table.actions))
        ):
            raise BindingError(
                f"The table's outcomes are {listed(table.outcomes)}, but {layout}, like its "
                "actions. Is it transposed? Write the outcome first: {outcome: {action: value}}."
            ) from None
        raise


def _levels(level: float, binding: Binding) -> np.ndarray:
    """The abstention level, then that level as each outcome's column would store it."""
    layout = binding.layout
    stored = [
        1 - as_stored(1 - level, layout.dtype(0))
        if i is None
        else as_stored(level, layout.dtype(i))
        for i in binding.columns
    ]
    return np.array([level, *stored])


def plan_of(
    probabilities: Probabilities,
    u: TableLike | None,
    outcomes: Outcomes,
    strict: bool = True,
    abstain_below: float | None = None,
    abstain_as: Label | None = None,
    default: Label | None = None,
) -> Plan:
    """The plan that a method's arguments describe."""
    if isinstance(u, Loss):
        raise SpecificationError(
            "A loss prices a number, not a choice among actions.",
            Advice("predict", "Use predict, with a forecast."),
        )
    table = None if u is None else as_table(u)
    return Plan(
        chains_of(probabilities, table, strict),
        table,
        isinstance(probabilities, Mapping),
        stated(outcomes),
        abstain_below,
        abstain_as,
        default,
        strict,
    )


def on_plan(plan: Plan, build: Callable[[BoundPlan, list[pl.Expr]], pl.Expr]) -> pl.Expr:
    """The expression that `build` makes from the bound plan and its inputs."""

    def bind_plan(chains: Sequence[Chain], dtypes: Sequence[pl.Struct]) -> BoundPlan:
        return BoundPlan(dataclasses.replace(plan, chains=tuple(chains)), dtypes)

    chains, cells = list(plan.chains), []
    if plan.table:
        cells, guarded = plan.table.utilities.extras, plan.table.utilities.guarded
        if not cells:
            chains[0] = dataclasses.replace(chains[0], receiver=guarded(chains[0].receiver))
    result = on_chains(chains, cells, bind_plan, build)
    return result if plan.table or plan.outcomes else refusing_ids(chains[0], result)
