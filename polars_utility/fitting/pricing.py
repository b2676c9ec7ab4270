"""Targets as counts of rows, and the price at which each count moves.

Every target is one claim: of the rows that it counts, at least a share `level` are good. It has one
setting. For a rate that is a price, added to some cells of its action. For accuracy it is the level
below which rows abstain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from polars_utility._engine.kernels.ties import exceeds
from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.labels import Labels, Lookup, index_of, listed
from polars_utility.policy.targets import Accuracy, Rate, Target


@dataclass(frozen=True)
class Claim:
    """`counted` and `good` are masks of outcomes x answers; the last answer is no action.

    A price of 1 adds `direction[k]` to the utility of `action` under outcome k. Accuracy has no
    price.
    """

    target: Target
    level: float
    counted: Array
    good: Array
    action: int | None = None
    direction: Array | None = None

    @property
    def fixed_total(self) -> bool:
        """Whether the rows counted are the same at every price, so that it only ever helps."""
        return isinstance(self.target, Rate) and self.target.among != "action"

    def pivoted(self, way: float) -> Claim:
        """For a share among an action: from its Lagrangian price at 0, to a pure penalty at 1.

        The first loses least, but only draws in rows whose stated chance is above the level, and
        an overconfident model needs more than that.
        """
        if self.action is None or self.fixed_total:
            return self
        pivot = 1 - (1 - way) * (1 - self.level)
        return replace(self, direction=self.good[:, self.action] - pivot)

    def counts(self, actual: Array, answers: Array) -> tuple[Array, Array]:
        """The good rows and all those counted, along the last axis."""
        return self.good[actual, answers].sum(axis=-1), self.counted[actual, answers].sum(axis=-1)


def claim_of(target: Target, outcomes: Labels, actions: Labels, abstention: int) -> Claim:
    rows, answers = np.indices((len(outcomes), len(actions) + 1), sparse=True)
    everything = np.ones((len(outcomes), len(actions) + 1), bool)
    if isinstance(target, Accuracy):
        found = map(Lookup(outcomes).find, actions)
        right = rows == np.array([-1 if k is None else k for k in (*found, None)])
        if not right.any():
            raise SpecificationError(
                f"None of the actions {listed(actions)} names one of the outcomes "
                f"{listed(outcomes)}, so no answer is right or wrong. Set a rate instead."
            )
        counted = everything & (answers != abstention)
        return Claim(target, target.at_least, counted, counted & right)
    outcome = index_of(target.outcome, outcomes, "outcomes")
    action = index_of(target.action, actions, "actions")
    among = {"outcome": rows == outcome, "action": answers == action, "rows": True}[target.among]
    counted, both = everything & among, (rows == outcome) & (answers == action)
    cell = both[:, action].astype(float)
    if target.at_least is not None:
        return Claim(target, target.at_least, counted, both, action, cell)
    return Claim(target, 1 - (target.at_most or 0), counted, counted & ~both, action, -cell)


class Sweep(NamedTuple):
    """A claim's counts as its setting rises: entry i holds from `settings[i]` up to the next."""

    settings: Array
    good: Array
    total: Array


@dataclass(frozen=True)
class Sample:
    """Labelled rows: `probabilities` is rows x outcomes, and `utilities` actions x rows."""

    probabilities: Array
    utilities: Array
    actual: Array
    abstain_below: float
    abstention: int
    # The answer that each row gets at any price, or -1; empty if no row has one.
    fixed: Array = field(default_factory=lambda: np.empty(0, np.intp))

    def with_fixed(self, actual: Array, answer: int) -> Sample:
        """With more rows, which have these outcomes and get one answer whatever the settings."""
        count = len(actual)
        return replace(
            self,
            probabilities=np.pad(self.probabilities, [(0, count), (0, 0)]),
            utilities=np.pad(self.utilities, [(0, 0), (0, count)]),
            actual=np.append(self.actual, actual),
            fixed=np.repeat([-1, answer], [len(self.actual), count]),
        )

    def settled(self, answers: Array) -> Array:
        return np.where(self.fixed < 0, answers, self.fixed) if len(self.fixed) else answers

    def take(self, rows: Array) -> Sample:
        return replace(
            self,
            probabilities=self.probabilities[rows],
            utilities=self.utilities[:, rows],
            actual=self.actual[rows],
            fixed=self.fixed[rows] if len(self.fixed) else self.fixed,
        )


class Priced:
    """The answers for a sample under any settings, one for each claim along the last axis."""

    def __init__(self, sample: Sample, claims: Sequence[Claim]) -> None:
        self.sample, self.claims = sample, claims
        self.sureness = sample.probabilities.max(axis=1)
        self.gains = [
            None if claim.direction is None else sample.probabilities @ claim.direction
            for claim in claims
        ]

    def _utilities(self, settings: Array) -> list[Array]:
        utilities = list(self.sample.utilities)
        for j, (claim, gain) in enumerate(zip(self.claims, self.gains, strict=True)):
            if claim.action is not None:
                utilities[claim.action] = utilities[claim.action] + settings[..., j, None] * gain
        return utilities

    def level(self, settings: Array) -> Array:
        levels = settings[..., [claim.action is None for claim in self.claims]]
        return np.asarray(levels.max(axis=-1, initial=self.sample.abstain_below))

    def _abstains(self, settings: Array) -> Array:
        return np.asarray(exceeds(self.level(settings)[..., None], self.sureness))

    def answers(self, settings: Array) -> Array:
        chosen, _ = _best(self._utilities(settings))
        return self.sample.settled(
            np.where(self._abstains(settings), self.sample.abstention, chosen)
        )

    def sweep(self, j: int, settings: Array) -> Sweep:
        """What becomes of claim j as its setting rises from 0, while the others stay."""
        settings = np.where(np.arange(len(settings)) == j, 0.0, settings)
        claim, gain, before = self.claims[j], self.gains[j], self.answers(settings)
        moves = ~self._abstains(settings)
        if claim.action is None or gain is None:
            at, after = self.sureness, np.full(len(before), self.sample.abstention)
            moves &= at < 1
        else:
            utilities = self._utilities(settings)
            own, utilities[claim.action] = utilities[claim.action], np.full(len(gain), -np.inf)
            rival, best = _best(utilities)
            with np.errstate(all="ignore"):
                at = np.maximum((best - own) / gain, 0)
            after = np.where(gain > 0, claim.action, rival)
            moves &= (after != before) & (gain != 0) & (at < 1e300) & np.isfinite(own + best)
        rows = np.flatnonzero(moves & (self.sample.fixed < 0) if len(self.sample.fixed) else moves)
        rows = rows[np.argsort(at[rows])]
        at, actual = at[rows], self.sample.actual
        # Rows that move at the same price, but for rounding, move together.
        last = np.append(at[1:] > at[:-1] * (1 + 1e-9), True)[: len(at)]

        def running(mask: Array) -> Array:
            changes = mask[actual[rows], after[rows]].astype(int) - mask[actual[rows], before[rows]]
            return np.asarray(mask[actual, before].sum() + np.append(0, changes.cumsum()[last]))

        good, total = running(claim.good), running(claim.counted)
        new = np.append(True, (np.diff(good) != 0) | (np.diff(total) != 0))
        return Sweep(np.append(0.0, at[last])[new], good[new], total[new])


def _best(utilities: Sequence[Array]) -> tuple[Array, Array]:
    """Each row's first best action, and its utility."""
    chosen, best = np.zeros(1, np.intp), utilities[0]
    with np.errstate(invalid="ignore"):
        for action, utility in enumerate(utilities[1:], 1):
            better = exceeds(utility, best)
            chosen, best = np.where(better, action, chosen), np.where(better, utility, best)
    return chosen, best
