"""Two outcomes and constant cells: the decision as comparisons that Polars makes by itself.

Each action is then taken on one stretch of the input column, since monotone transforms only move
the ends. The ends are not computed from the table. They are found by asking the rule, down to the
last float, so the answers are the rule's own.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_utility._engine.jit import as_available
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import WIDTH, Array
from polars_utility.decisions.bound import BoundPlan
from polars_utility.decisions.rows import Rows

_MOST_ACTIONS = 12
_MOST_REMEMBERED = 512
# How many floats on each side of a cut are tried, to see that rounding makes no second change.
_REACH = 32


class Cuts(NamedTuple):
    """`codes[i + 1]` holds above `limits[i]`. Inside the `gaps`, only the rule can tell."""

    limits: list[float]
    codes: list[int]
    gaps: list[tuple[float, float]]


_remembered: dict[Any, Cuts | None] = {}


def cuts_of(bound: BoundPlan) -> Cuts | None:
    """None if the decision is not a matter of cuts."""
    chain, table = bound.chains[0], bound.chooser.payoffs.by_action
    if not (
        len(bound.chains) == 1
        and chain.first.shape == "single"
        and chain.first.dtype(0) in (pl.Float64, pl.Float32)
        and not bound.extras
        and len(bound.actions) <= _MOST_ACTIONS
        and all(stage.monotone for stage in chain.stages)
    ):
        return None
    orders = [stage.columns for stage in chain.stages], bound.bindings[0].columns
    key = (
        chain.chain.transforms,
        table.tobytes(),
        bound.levels.tobytes(),
        str(orders),
        chain.first.dtype(0),
    )
    cuts = _remembered.get(key)
    if cuts is None and key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        cuts = _remembered[key] = _Search(bound).cuts() if _is_clear(table) else None
    return cuts


def _is_clear(table: Array) -> bool:
    """Whether no two actions nearly coincide and no three nearly meet, where ties could scatter."""
    first, second = np.triu_indices(len(table), 1)
    with np.errstate(all="ignore"):
        gaps = table[first] / 2 - table[second] / 2
        size = np.maximum(np.abs(table[first]), np.abs(table[second]))
        crossings = np.log(-gaps[:, 0] / gaps[:, -1]) if len(table) else np.empty(0)
    close = (gaps != 0) & (np.abs(gaps) < 1e-7 * size)
    return not close.any() and bool(
        (np.diff(np.sort(crossings[np.isfinite(crossings)])) > 1e-6).all()
    )


def _takes_logits(bound: BoundPlan) -> bool:
    transforms = bound.plan.chains[0].transforms
    return bool(transforms) and transforms[0].takes_logits


class _Search:
    """Floats are counted in order, as integers, so that a search can end at two neighbours."""

    def __init__(self, bound: BoundPlan) -> None:
        self._rows = Rows(bound, 2 * _REACH + 1, as_available, ranks=2)
        self._abstention = len(bound.actions)
        single = bound.chains[0].first.dtype(0) == pl.Float32
        self._types: Any = (np.float32, np.int32) if single else (np.float64, np.int64)
        logits = _takes_logits(bound)
        self._highest = int(self._types[0](math.inf if logits else 1).view(self._types[1]))
        self._lowest = -self._highest if logits else 0

    def _floats(self, places: Sequence[int]) -> Array:
        sizes = np.abs(places).astype(self._types[1]).view(self._types[0])
        return np.asarray(np.where(np.less(places, 0), -sizes, sizes))

    def _ask(self, places: Sequence[int]) -> tuple[Array, Array, Array]:
        """The decision (-1 if invalid), the action behind an abstention, and the probability."""
        rows, count = self._rows, len(places)
        rows.numbers[0, :count] = self._floats(places)
        rows.faults[:] = 0
        rows.decide(0, count)
        codes = np.where(rows.faults[:count], -1, rows.codes[0, :count])
        behind = np.where(codes == self._abstention, rows.codes[1, :count], codes)
        return codes, behind, rows.probabilities[0, :count].copy()

    def _changes(self) -> list[int] | None:
        """Each place after which the decision changes; None if some rows have no decision."""
        changes: list[int] = []
        spans = [(self._lowest, self._highest)]
        while spans:
            low, high = spans.pop()
            places = sorted({low + (high - low) * i // (WIDTH - 1) for i in range(WIDTH)})
            codes, behind, p = self._ask(places)
            if (codes < 0).any() or len(changes) > 8 * _MOST_ACTIONS:
                return None
            # Abstention can lie inside one action's stretch, but it always takes in one half.
            differs = (np.diff(codes) != 0) | (np.diff(behind) != 0)
            differs |= np.diff(p > 0.5) & (len(self._rows.levels) > 0)
            for i in np.flatnonzero(differs):
                if places[i + 1] - places[i] > 1:
                    spans.append((places[i], places[i + 1]))
                elif codes[i] != codes[i + 1]:
                    changes.append(places[i])
        return sorted(changes)

    def cuts(self) -> Cuts | None:
        changes = self._changes()
        if changes is None:
            return None
        cuts, covered = Cuts([], [int(self._ask([self._lowest])[0][0])], []), self._lowest - 1
        for change in changes:
            if change >= covered:
                places, codes, is_sharp = self._around(change)
                cuts.limits.append(float(self._floats([change])[0]))
                cuts.codes.append(int(codes[-1]))
                if not is_sharp:
                    cuts.gaps.append(tuple(self._floats([places[0], places[-1]]).tolist()))
                covered = places[-1]
        return cuts

    def _around(self, change: int) -> tuple[list[int], Array, bool]:
        """Places on both sides, far enough out that the transforms' rounding cannot matter."""
        for stride in (16**n for n in itertools.count()):
            wanted = [change + stride * i for i in range(-_REACH, _REACH + 1)]
            places = [min(max(place, self._lowest), self._highest) for place in wanted]
            codes, _, p = self._ask(places)
            far = np.abs(p - p[_REACH]) >= _REACH / 2 * EPSILON * p[_REACH]
            far &= p != p[_REACH]
            if (far[0] or places[0] == self._lowest) and (far[-1] or places[-1] == self._highest):
                break
        return places, codes, stride == 1 and np.count_nonzero(np.diff(codes)) == 1


def by_cuts(
    bound: BoundPlan, cuts: Cuts, value: pl.Expr, by_rule: Callable[[pl.Expr], pl.Expr]
) -> pl.Expr:
    """Polars calls `by_rule` only if some row is out of range or in a gap."""
    dtype, labels = bound.chains[0].first.dtype(0), bound.labels
    if _takes_logits(bound):
        known = value <= pl.lit(math.inf, dtype)  # To Polars, NaN is above everything.
    else:
        # The bits of the floats from 0 to 1 are in order, and those of all others lie above.
        one, bits = (
            (np.float32(1), pl.UInt32) if dtype == pl.Float32 else (np.float64(1), pl.UInt64)
        )
        known = value.reinterpret(dtype=bits) <= pl.lit(int(one.view(f"u{one.itemsize}")), bits)
    for low, high in cuts.gaps:
        known &= ~value.is_between(pl.lit(low, dtype), pl.lit(high, dtype))
    decision = labels.literal(cuts.codes[0])
    for limit, code in zip(cuts.limits, cuts.codes[1:], strict=True):
        decision = (
            pl.when(value > pl.lit(limit, dtype)).then(labels.literal(code)).otherwise(decision)
        )
    missing = (
        pl.lit(None, labels.dtype)
        if labels.default_code is None
        else labels.literal(labels.default_code)
    )
    rest = pl.when(~known).then(by_rule(value)).otherwise(missing)
    return pl.when(known).then(decision).otherwise(rest)
