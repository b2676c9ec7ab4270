"""What an action would have earned, from rows in which chance picked the action.

Where the action changes the outcome, only the logged action's utility was seen. Dividing it by the
probability of that action makes up for the rows that got another (Horvitz and Thompson, 1952).
A model's expected utilities leave only their error to be weighted so, which is the doubly robust
estimate (Dudik, Langford and Li, 2011).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import fields_of, nulled, output, struct_of
from polars_utility._engine.expressions import (
    Columns,
    Parameter,
    as_expression,
    gathered,
    is_number,
    require_numeric,
    single,
)
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation.inputs import (
    CODE,
    DecisionColumn,
    Inputs,
    LabelColumn,
    NumberColumns,
    Read,
    Rows,
)
from polars_utility.evaluation.payouts import NAN_AS_NULL, Payouts, Priced
from polars_utility.evaluation.sums import WW, Adds, Totals, W, only, ratio
from polars_utility.labels import Label, Labels, bind_names, listed, text
from polars_utility.tables.table import Table, TableLike, as_table

_BANDS = 4


class _ExpectedUtilities(NumberColumns):
    """A column, or a field of one Struct, for each action."""

    def __init__(self, columns: Columns, actions: Labels) -> None:
        super().__init__([("expected", gathered(columns))])
        self.actions = actions

    def _order(self, dtype: Any) -> tuple[bool, list[int]]:
        """Whether the columns are one Struct, and the action that each stands for."""
        nested = len(dtype.fields) == 1 and dtype.fields[0].dtype == pl.Struct
        fields = (dtype.fields[0].dtype if nested else dtype).fields
        order = bind_names([field.name for field in fields], self.actions)
        if order is None:
            raise BindingError(
                f"The expected utilities need a column named after each of the actions "
                f"{listed(self.actions)}, not {listed(field.name for field in fields)}."
            )
        for field in fields:
            require_numeric(field.dtype, f"The expected utility {field.name!r}")
        return nested, order

    def check(self, dtypes: Sequence[Any]) -> None:
        self._order(dtypes[0])

    def unpack(self, series: Sequence[pl.Series]) -> Sequence[pl.Series]:
        (nested, order), columns = self._order(series[0].dtype), fields_of(series[0])
        columns = fields_of(columns[0]) if nested else columns
        return [columns[i] for i in np.argsort(order)]


class LoggedPayouts(Payouts):
    """Each utility is an estimate, which is right on average over the logged action."""

    def __init__(
        self, table: Table, outcome: LabelColumn, logged: str | pl.Expr, propensity: Parameter,
        expected: Columns | None,
    ) -> None:  # fmt: skip
        super().__init__(table, outcome)
        self.varying = list(range(len(table.actions)))
        taken = single(logged, "logged")
        self.labels["logged"] = LabelColumn(taken, table.actions, "logged actions")
        self._may_be_score = len(table.actions) == 2 and not is_number(propensity)
        if is_number(propensity):
            _check_shared(float(propensity), table.actions)
        chance = as_expression(propensity, "propensity")
        self.numbers["propensity"] = NumberColumns([("The propensity", chance)])
        if expected is not None:
            self.numbers["expected"] = _ExpectedUtilities(expected, table.actions)

    def codes_for(self, name: str, policy: DecisionColumn) -> str:
        """What was really done needs no estimate, and so is priced by the log's own codes."""
        return "logged" if policy.expression.meta.eq(self.labels["logged"].expression) else name

    def price(self, rows: Rows, decisions: Sequence[Array] = ()) -> Priced:
        logged, count = rows.codes["logged"], len(self.table.actions)
        missing = logged == count if rows.missing is None else rows.missing | (logged == count)
        rows = rows._replace(missing=missing if missing.any() else None)
        outcomes, seen = super().price(rows, decisions)
        known = outcomes < len(self.table.outcomes)
        propensity, model = rows.numbers["propensity"][0], rows.numbers.get("expected")
        _require(propensity, (propensity > 0) & (propensity <= 1), known, _bad_propensity)
        surprise = earned = seen(logged)
        if model is not None:
            _require(model, model < math.inf, known, _bad_expectation)
            guess = _pick(model, logged)
            # An action that the model forbids stays at -inf, whatever it was seen to earn.
            surprise = surprise - np.where(guess == -math.inf, 0, guess)
        correction = surprise / propensity

        def utility(actions: Array) -> Array:
            if actions is logged:  # As `codes_for` arranges.
                return earned
            values = only(correction, logged == actions)
            return values if model is None else values + _pick(model, actions)

        return Priced(outcomes, utility)

    def overlap(self, policies: Sequence[str]) -> dict[str, tuple[int, Adds]]:
        """Tallies of how well the log covers each action and each policy."""
        count = len(self.table.actions)
        tallies = {"certain": (count, Adds.ONE)}
        for name, size in (dict.fromkeys(policies, 1) | {"logged": count}).items():
            tallies[f"{name} rows"] = count, Adds.ONE
            tallies[f"{name} inverses"] = size, Adds.WEIGHTED_AMOUNT
            tallies[f"{name} squares"] = size, Adds.SQUARE_WEIGHTED_AMOUNT
        if "expected" not in self.numbers:
            tallies["lost inverses"] = count, Adds.WEIGHTED_AMOUNT
            tallies["lost squares"] = 1, Adds.SQUARE_WEIGHTED_AMOUNT
            tallies["lost"] = 1, Adds.WEIGHT
        if self._may_be_score:
            tallies["bands"] = 2 * _BANDS, Adds.WEIGHT
            tallies["band chances"] = 2 * _BANDS, Adds.WEIGHTED_AMOUNT
        return tallies

    def overlap_terms(
        self, policies: Sequence[str], rows: Rows, left_out: Array
    ) -> dict[str, tuple[Array, Array | None]]:
        """`left_out` is 1 in the rows that do not count, and else 0."""
        count, propensity = len(self.table.actions), rows.numbers["propensity"][0]
        logged, inverse = rows.codes["logged"], 1 / propensity
        squares, terms = inverse * inverse, dict[str, tuple[Array, Array | None]]()
        for name in dict.fromkeys(["logged", *policies]):
            chosen, unmatched, certain = codes = output(3, len(logged), dtype=CODE)
            _match(logged, rows.codes[name], left_out, propensity, count, codes)
            if name == "logged":
                terms["certain"] = certain, None
                if self._may_be_score:
                    bands = output(len(logged), dtype=CODE)
                    _band(chosen, propensity, bands)
                    terms["bands"], terms["band chances"] = (bands, None), (bands, propensity)
            elif certain.min(initial=count) < count:
                for action in chosen[(certain < count) & (unmatched > 0)][:1]:
                    raise _never_possible(self.table.actions[action])
            bins = chosen if name == "logged" else unmatched
            terms[f"{name} rows"] = chosen, None
            terms[f"{name} inverses"], terms[f"{name} squares"] = (bins, inverse), (bins, squares)
        if "expected" not in self.numbers and left_out.any():
            lost, others = codes = output(2, len(logged), dtype=CODE)
            _lose(logged, left_out, propensity, count, codes)
            terms["lost inverses"] = lost, inverse
            terms["lost squares"], terms["lost"] = (others, squares), (others, None)
        return terms

    def _coverage(self, name: str, totals: Totals, alike: Array | float = 1) -> tuple[Array, Array]:
        """Kish's sample size of the rows that agree with the log, and where these are too few.

        Divided by their propensities, they stand for all rows, so they must add up to about that
        many. The margins allow for chance, and for propensities that were estimated. Chance
        counts for more where `alike` rows at a time may have been given one action together.
        """
        total, squares = (totals.tallies[f"{name} {sums}"] for sums in ("inverses", "squares"))
        whole, robust = totals.moments[W, 0], "expected" in self.numbers
        noise = np.sqrt(squares * alike)
        excess = total - 4 * noise > whole * (1.5 if robust else 1.1)
        for at, group in np.argwhere(excess):
            rows = f"logged {self.table.actions[at]!r}" if name == "logged" else "follow the policy"
            raise _misweighted(rows, total[at, group] / whole[group])
        size = np.where(total == 0, 0, ratio(total**2, squares))
        # Rows in which an action was not possible would count as earning and costing nothing. A few
        # percent of them can outweigh the gain, so a shortfall is allowed little more than chance.
        return size, (size >= 30 * alike) & (total + 5 * noise < whole / 1.02) & (not robust)

    def _refuse_uneven_loss(self, totals: Totals, alike: Array | float) -> None:
        """If one action lost more rows to nulls, the others' rows are weighted too heavily.

        A few percent of that can outweigh the gain, and pass for rough propensities among the rows
        that count. Among the lost rows it is plain to see.
        """
        tallies = totals.tallies
        total, whole = tallies["lost inverses"], tallies["lost"][0]
        usual = np.maximum(ratio(tallies["logged inverses"], totals.moments[W, 0]), 1.02)
        uneven = total - 4 * np.sqrt(tallies["lost squares"][0] * alike) > whole * usual
        matters = total - whole > np.sqrt(tallies["logged squares"] * alike)
        for action, _ in np.argwhere(uneven & matters):
            raise _unevenly_lost(self.table.actions[action])

    def _refuse_score(self, totals: Totals, alike: Array | float) -> None:
        """A propensity score is the chance of one action in every row, also where it was not taken.

        Its weights may add up well enough. So the two readings are compared by how well they
        foretell the action, which leaves alone propensities that are merely rough.
        """
        unit = ratio(totals.moments[WW, 0], totals.moments[W, 0]) * alike
        shape = 2, _BANDS, len(unit)
        rows, own = (
            ratio(totals.tallies[k], unit).reshape(shape) for k in ("bands", "band chances")
        )
        taken, both = rows[1], rows.any(axis=1).all(axis=0)
        # As stated, a row of the first action gave the second the mirrored chance.
        stated = _misfit(taken, taken + rows[0, ::-1], own[1] + (rows - own)[0, ::-1])
        for action in 0, 1:
            as_score = _misfit(rows[action], rows.sum(axis=0), own.sum(axis=0))
            # Right propensities have a misfit above 35 in fewer than one log in a million.
            if (both & (stated > 35) & (as_score < 6 + stated / 12)).any():
                raise _one_actions_chance(self.table.actions[action])

    def covered(self, totals: Totals) -> Array:
        """Actions x groups: whether the log can show what an action earns on all rows."""
        certain, (_, too_few) = totals.tallies["certain"], self._coverage("logged", totals)
        possible = (totals.tallies["logged rows"] > 0) & (certain == certain.sum(axis=0))
        return np.asarray(possible & ~too_few)

    def effective_n(self, policy: str, totals: Totals, alike: Array | float = 1) -> Array:
        """It raises unless the log covers the policy."""
        tallies = totals.tallies
        for action, _ in np.argwhere(
            (tallies[f"{policy} rows"] > 0) & (tallies["logged rows"] == 0)
        ):
            raise never_logged(self.table.actions[action])
        if "expected" not in self.numbers:
            self._refuse_uneven_loss(totals, alike)
        self._coverage("logged", totals, alike)
        if self._may_be_score:
            self._refuse_score(totals, alike)
        if policy == "logged":
            return ratio(totals.moments[W, 0] ** 2, totals.moments[WW, 0])
        size, too_few = self._coverage(policy, totals, alike)
        for at, group in np.argwhere(too_few):
            share = tallies[f"{policy} inverses"][at, group] / totals.moments[W, 0, group]
            raise _misweighted("follow the policy", share)
        return np.asarray(size[0])


@kernel
def _match(
    logged: Array, actions: Array, left_out: Array, propensity: Array, count: int, codes: Array
) -> None:
    """Each row's action, whether the log differs, and the action again if the log had no choice.

    `count` stands for no action.
    """
    chosen, unmatched, certain = codes[0], codes[1], codes[2]
    for row in range(len(logged)):
        action, none = actions[row], CODE(count)
        chosen[row] = action = none if left_out[row] else action
        unmatched[row] = (action == none) | (action != logged[row])
        certain[row] = action if propensity[row] == 1 else none


@kernel
def _lose(logged: Array, left_out: Array, propensity: Array, count: int, codes: Array) -> None:
    """The action of each row that was left out though its chance is known, and 1 for the others."""
    actions, others = codes[0], codes[1]
    for row in range(len(logged)):
        known = (logged[row] < count) & (propensity[row] > 0) & (propensity[row] <= 1)
        lost = known & (left_out[row] > 0)
        actions[row], others[row] = logged[row] if lost else CODE(count), not lost


@kernel
def _band(actions: Array, propensity: Array, bands: Array) -> None:
    """Of each row's action and propensity. The bands mirror each other about an even chance."""
    for row in range(len(bands)):
        # No round propensity lies on an outer edge, and an even one tells nothing.
        lean = propensity[row] - 0.5
        band = CODE(lean > -0.1713) + CODE(lean > 0) + CODE(lean > 0.1713)
        bands[row] = actions[row] * _BANDS + band if abs(lean) > 1e-6 else 2 * _BANDS


def _misfit(taken: Array, rows: Array, chances: Array) -> Array:
    """Hosmer and Lemeshow's chi-square over the bands, damped where few rows are expected."""
    variances = np.nan_to_num(chances * (1 - ratio(chances, rows))) + 1
    return np.asarray(((taken - chances) ** 2 / variances).sum(axis=0))


def _pick(by_action: Array, actions: Array) -> Array:
    actions, rows = np.minimum(actions, len(by_action) - 1), by_action.shape[1]
    if len(actions) == 1:
        return np.asarray(by_action[actions[0]])
    return np.asarray(by_action.take(actions.astype(np.int64) * rows + np.arange(rows)))


def _require(values: Array, valid: Array, known: Array, error: Any) -> None:
    if not valid.all() and (offenders := values[~valid & known]).size:
        raise error(float(offenders[0]))


def _bad_propensity(value: float) -> InvalidDataError:
    return InvalidDataError(
        f"A propensity is {value}. It is the probability with which the logged action was taken, "
        f"above 0 and at most 1.{' For percentages, divide by 100.' * (1 < value <= 100)}",
        *[NAN_AS_NULL] * math.isnan(value),
    )


def _bad_expectation(value: float) -> InvalidDataError:
    cause = f"An expected utility is {value}; it must be a number."
    return InvalidDataError(cause, *[NAN_AS_NULL] * math.isnan(value))


_OWN_CHANCE = (
    "A propensity is the probability of the action that was logged in its own row: if 30% get an "
    "offer, it is 0.3 in their rows and 0.7 in the others."
)


def _misweighted(rows: str, share: float) -> InvalidDataError:
    return InvalidDataError(
        f"The propensities do not fit the log: the rows that {rows} stand for {share:.0%} of all "
        f"rows, where it must be about 100%. {_OWN_CHANCE} The policy's action must have been "
        "possible in each row, and neither it nor the choice of rows may depend on what was "
        "logged, as it does if a log that is sorted by action is not shuffled before allocate. If "
        "the propensities are right, the log has too few rows of its rarest actions; or rows were "
        "given their action together, which compare allows for with cluster=."
    )


def _unevenly_lost(action: Label) -> InvalidDataError:
    return InvalidDataError(
        f"Rows that logged {action!r} are left out for a null more often than others, so the "
        "propensities do not fit the rows that remain. If a null means that nothing happened, "
        "fill it in. If it is unknown, drop those rows, and give as the propensity the chance of "
        "the logged action among the rest."
    )


def _one_actions_chance(action: Label) -> InvalidDataError:
    return InvalidDataError(
        f"The propensities do not fit the log: they look like the chance of {action!r} in every "
        f"row. {_OWN_CHANCE} Give one minus that chance in the rows that logged the other action."
    )


def _never_possible(action: Label) -> InvalidDataError:
    return InvalidDataError(
        f"The policy chooses {action!r} in a row where another action was logged with a propensity "
        f"of 1. {action!r} was never possible there, so the log cannot show what it earns. Leave "
        "out the rows whose propensity is 1, or let the policy follow the log in them."
    )


def _check_shared(propensity: float, actions: Labels) -> None:
    """One number fits every row only if the possible actions are equally likely."""
    fits = (abs(propensity * (i + 1) - 1) < 0.025 for i in range(len(actions)))
    if 0 < propensity <= 1 and not any(fits):
        raise SpecificationError(
            f"The propensity cannot be {propensity} in every row, as the chances of the actions "
            f"{listed(actions)} add up to 1. {_OWN_CHANCE} Give a column of those."
        )


def never_logged(action: Label) -> InvalidDataError:
    return InvalidDataError(
        f"The policy chooses {action!r}, but none of the rows that are judged together logged that "
        "action, so they cannot show what it earns. Judge a policy that keeps to the logged "
        "actions, or use larger groups."
    )


def payouts_for(
    table: Table, actual: str | pl.Expr, logged: str | pl.Expr | None = None,
    propensity: Parameter | None = None, expected: Columns | None = None,
) -> Payouts:  # fmt: skip
    truth = table.utilities.guarded(single(actual, "actual"))
    outcome = LabelColumn(truth, table.outcomes, "outcomes")
    if logged is None and propensity is None and expected is None:
        return Payouts(table, outcome)
    if logged is None or propensity is None:
        raise SpecificationError(
            "Logged data needs both the action that was taken and the probability of taking it.",
            Advice("logged_and_propensity", "Pass both logged= and propensity=."),
        )
    return LoggedPayouts(table, outcome, logged, propensity, expected)


def refuse_logged(*arguments: object) -> None:
    if any(argument is not None for argument in arguments):
        raise SpecificationError(
            "Logged data needs a table of actions, not a loss. For an outcome that is an amount, "
            "put its column in the table's cells."
        )


def estimated_utilities(
    u: TableLike,
    *,
    actual: str | pl.Expr,
    logged: str | pl.Expr,
    propensity: Parameter,
    expected: Columns | None = None,
) -> pl.Expr:
    """Each row's estimate of each action's utility, as a Struct `estimated_utility`."""
    table = as_table(u)
    payouts = payouts_for(table, actual, logged, propensity, expected)
    inputs, names = Inputs(payouts.labels, payouts.numbers), list(map(text, table.actions))

    @np.errstate(all="ignore")
    def run(read: Read, height: int) -> pl.Series:
        priced = payouts.price(read(0, height))
        columns = [pl.Series(values) for values in payouts.by_action(priced).values()]
        lacking = priced.outcomes == len(table.outcomes)
        return nulled(struct_of(names, columns), pl.Series(lacking) if lacking.any() else None)

    return inputs.each_row(run, pl.Struct(dict.fromkeys(names, pl.Float64))).alias(
        "estimated_utility"
    )
