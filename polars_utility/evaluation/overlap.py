"""Whether a log can show what a policy earns: its propensities must fit, and cover the policy."""

from collections.abc import Sequence

import numpy as np

from polars_utility._engine.batch import output
from polars_utility._engine.expressions import Parameter, is_number
from polars_utility._engine.jit import kernel
from polars_utility._engine.lanes import Array
from polars_utility.errors import InvalidDataError, SpecificationError
from polars_utility.evaluation.inputs import CODE, Rows
from polars_utility.evaluation.sums import WW, Adds, Totals, W, ratio
from polars_utility.labels import Label, Labels, listed

_BANDS = 4


class Overlap:
    """An estimate that is `robust` has a model to lean on, and so asks less of the log."""

    def __init__(self, actions: Labels, propensity: Parameter, robust: bool) -> None:
        self.actions, self.robust = actions, robust
        self._may_be_score = len(actions) == 2 and not is_number(propensity)
        if is_number(propensity):
            _check_shared(float(propensity), actions)

    def tallies(self, policies: Sequence[str]) -> dict[str, tuple[int, Adds]]:
        """Tallies of how well the log covers each action and each policy."""
        count = len(self.actions)
        tallies = {"certain": (count, Adds.ONE)}
        for name, size in (dict.fromkeys(policies, 1) | {"logged": count}).items():
            tallies[f"{name} rows"] = count, Adds.ONE
            tallies[f"{name} inverses"] = size, Adds.WEIGHTED_AMOUNT
            tallies[f"{name} squares"] = size, Adds.SQUARE_WEIGHTED_AMOUNT
        tallies["lost inverses"] = count, Adds.WEIGHTED_AMOUNT
        tallies["lost squares"] = 1, Adds.SQUARE_WEIGHTED_AMOUNT
        tallies["lost"] = tallies["untraced"] = 1, Adds.WEIGHT
        if self._may_be_score:
            tallies["bands"] = 2 * _BANDS, Adds.WEIGHT
            tallies["band chances"] = 2 * _BANDS, Adds.WEIGHTED_AMOUNT
        return tallies

    def terms(
        self, policies: Sequence[str], rows: Rows, left_out: Array
    ) -> dict[str, tuple[Array, Array | None]]:
        """`left_out` is 1 in the rows that do not count, and else 0."""
        count, propensity = len(self.actions), rows.numbers["propensity"][0]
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
                    raise _never_possible(self.actions[action])
            bins = chosen if name == "logged" else unmatched
            terms[f"{name} rows"] = chosen, None
            terms[f"{name} inverses"], terms[f"{name} squares"] = (bins, inverse), (bins, squares)
        if left_out.any():
            lost, others, traced = codes = output(3, len(logged), dtype=CODE)
            _lose(logged, left_out, propensity, count, codes)
            terms["lost inverses"], terms["untraced"] = (lost, inverse), (traced, None)
            terms["lost squares"], terms["lost"] = (others, squares), (others, None)
        return terms

    def _reach(self, name: str, totals: Totals, alike: Array | float = 1) -> tuple[Array, Array]:
        """Kish's sample size of the rows that agree with the log, and where these are too few.

        Divided by their propensities, they stand for all rows, so they must add up to about that
        many. The margins allow for chance, and for propensities that were estimated. Chance
        counts for more where `alike` rows at a time may have been given one action together.
        """
        total, squares = (totals.tallies[f"{name} {sums}"] for sums in ("inverses", "squares"))
        whole, robust = totals.moments[W, 0], self.robust
        noise = np.sqrt(squares * alike)
        excess = total - 4 * noise > whole * (1.5 if robust else 1.1)
        for at, group in np.argwhere(excess):
            rows = f"logged {self.actions[at]!r}" if name == "logged" else "follow the policy"
            raise _misweighted(rows, total[at, group] / whole[group])
        size = np.where(total == 0, 0, ratio(total**2, squares))
        # Rows in which an action was not possible would count as earning and costing nothing. A few
        # percent of them can outweigh the gain, so a shortfall is allowed little more than chance.
        return size, (size >= 30 * alike) & (total + 5 * noise < whole / 1.02) & (not robust)

    def _refuse_uneven_loss(self, totals: Totals, alike: Array | float) -> None:
        """If one action lost more rows to nulls, the others' rows are weighted too heavily.

        A few percent of that can outweigh the gain, and pass for rough propensities among the rows
        that count. Among the lost rows it is plain to see. A robust estimate is not spared: it
        would rest on the model alone, though the propensities that were given are right.
        """
        tallies = totals.tallies
        total, whole = tallies["lost inverses"], tallies["lost"][0]
        usual = np.maximum(ratio(tallies["logged inverses"], totals.moments[W, 0]), 1.02)
        uneven = total - 4 * np.sqrt(tallies["lost squares"][0] * alike) > whole * usual
        matters = total - whole > np.sqrt(tallies["logged squares"] * alike)
        for action, _ in np.argwhere(uneven & matters):
            raise _unevenly_lost(self.actions[action])
        # Rows that lack the action or its chance cannot be weighted. If they had one action, the
        # others still stand for them, and so exceed the rows that count by that many.
        untraced, noise = tallies["untraced"][0], np.sqrt(tallies["logged squares"] * alike)
        excess = tallies["logged inverses"] - totals.moments[W, 0] - 4 * noise
        for _, group in np.argwhere((untraced > 2 * noise) & (excess > 0) & (excess < untraced)):
            raise _unevenly_lost(self.actions[tallies["logged inverses"][:, group].argmin()])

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
                raise _one_actions_chance(self.actions[action])

    def covered(self, totals: Totals) -> Array:
        """Actions x groups: whether the log can show what an action earns on all rows."""
        certain, (_, too_few) = totals.tallies["certain"], self._reach("logged", totals)
        possible = (totals.tallies["logged rows"] > 0) & (certain == certain.sum(axis=0))
        return np.asarray(possible & ~too_few)

    def effective_n(self, policy: str, totals: Totals, alike: Array | float = 1) -> Array:
        """It raises unless the log covers the policy."""
        tallies = totals.tallies
        for action, _ in np.argwhere(
            (tallies[f"{policy} rows"] > 0) & (tallies["logged rows"] == 0)
        ):
            raise never_logged(self.actions[action])
        self._refuse_uneven_loss(totals, alike)
        self._reach("logged", totals, alike)
        if self._may_be_score:
            self._refuse_score(totals, alike)
        if policy == "logged":
            return ratio(totals.moments[W, 0] ** 2, totals.moments[WW, 0])
        size, too_few = self._reach(policy, totals, alike)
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
    """The action of each row that was left out though its chance is known, and 1 for the others.

    The last code is 0 in the rows that were left out and whose action or chance is unknown.
    """
    actions, others, traced = codes[0], codes[1], codes[2]
    for row in range(len(logged)):
        known = (logged[row] < count) & (propensity[row] > 0) & (propensity[row] <= 1)
        lost = known & (left_out[row] > 0)
        actions[row], others[row] = logged[row] if lost else CODE(count), not lost
        traced[row] = known | (left_out[row] == 0)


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
