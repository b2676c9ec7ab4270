"""Where in the space of probabilities each action is chosen."""

import itertools
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.labels import Label, as_series, index_of, listed, positive, text
from polars_utility.tables.utilities import Utilities

_MOST_ACTIONS_FOR_BOUNDARIES = 256
_LEAST_MARGIN = 1e-9
_MOST_CELLS_SAMPLED = 100_000


def axis_outcome(matrix: Utilities, outcome: Label | None) -> int:
    """Of two outcomes, the one whose probability is meant."""
    outcomes = matrix.cells.outcomes
    if len(outcomes) != 2:
        raise SpecificationError(
            f"Thresholds need two outcomes, not {listed(outcomes)}; see boundaries() instead."
        )
    index = positive(outcomes) if outcome is None else index_of(outcome, outcomes, "outcomes")
    if index is None:
        raise BindingError(
            f"It is unclear which of {listed(outcomes)} the probability is of.",
            Advice("name_outcome", "Pass outcome= to say which.", {"outcomes": outcomes}),
        )
    return index


def thresholds(matrix: Utilities, outcome: Label | None) -> pl.DataFrame:
    utilities = matrix.constants("thresholds")
    index = axis_outcome(matrix, outcome)
    cuts = np.array([0.0, *_crossings(utilities[1 - index], utilities[index]), 1.0])
    # Each cut and each stretch between two cuts is judged by the deciding kernel itself.
    ends = np.repeat(cuts, 2)
    lower, upper = ends[:-1], ends[1:]
    middle = (lower + upper) / 2
    points = np.column_stack([1 - middle, middle] if index else [middle, 1 - middle])
    codes = matrix.chooser.choose(points)
    starts = np.flatnonzero(np.diff(codes, prepend=-2))
    stops = np.append(starts[1:], len(codes)) - 1
    starts, stops = starts[codes[starts] >= 0], stops[codes[starts] >= 0]
    actions = as_series(matrix.cells.actions).gather(codes[starts])
    return pl.DataFrame({"action": actions, "lower": lower[starts], "upper": upper[stops]})


def _crossings(at_zero: Array, at_one: Array) -> list[float]:
    """Where the upper envelope of the lines from `at_zero` to `at_one` bends."""
    finite = np.isfinite(at_zero) & np.isfinite(at_one)
    at_zero, at_one = at_zero[finite], at_one[finite]
    cuts: list[float] = []
    current = np.lexsort((at_one, at_zero))[-1] if finite.any() else None
    while current is not None and (rising := np.flatnonzero(at_one > at_one[current])).size:
        behind, ahead = at_zero[current] - at_zero[rising], at_one[rising] - at_one[current]
        meets = behind / (behind + ahead)
        cuts.append(float(meets.min()))
        current = rising[np.lexsort((-ahead, meets))[0]]
    return sorted({cut for cut in cuts if 0 < cut < 1})


def _widest_margin(strict: Array, weak: Array, level: Array | None = None) -> float:
    """The largest t with `strict @ p >= t`, `weak @ p >= 0` and `level @ p == 0` for some p."""
    from scipy.optimize import linprog

    def scaled(rows: Array) -> Any:
        size = np.abs(rows).max(axis=1, keepdims=True, initial=0)
        # The geometric mean of the extremes keeps small entries visible beside a huge one.
        least = np.abs(rows).min(axis=1, keepdims=True, where=rows != 0, initial=np.inf)
        least = np.maximum(np.minimum(least, size), size * 1e-14)
        return rows / np.where(size > 0, np.sqrt(size) * np.sqrt(least), 1)

    width = strict.shape[1]
    margins = np.append(np.ones(len(strict)), np.zeros(len(weak)))
    equal = np.vstack([np.ones(width), *([] if level is None else scaled(level[None]))])
    result = linprog(
        np.append(np.zeros(width), -1),
        A_ub=np.column_stack([-scaled(np.vstack([strict, weak])), margins]),
        b_ub=np.zeros(len(margins)),
        A_eq=np.column_stack([equal, np.zeros(len(equal))]),
        b_eq=np.eye(len(equal))[0],
        bounds=[(0, None)] * width + [(None, 1)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return -np.inf if result.fun is None else -float(result.fun)


def _leads(utilities: Array, action: int, rivals: Array) -> Array:
    """How far an action is ahead of each rival under each outcome; rounding counts as level."""
    own, others = utilities[:, action], utilities[:, rivals].T
    noise = 2.0**-51 * np.maximum(np.abs(own), np.abs(others))
    return np.where(np.abs(own - others) > noise, own - others, 0)


def _can_win(utilities: Array, action: int) -> bool:
    """Whether the action can beat every earlier action and match every later one."""
    utilities = utilities[np.isfinite(utilities[:, action])]
    while len(utilities):
        # A rival that some outcome forbids is beaten by any mass at all on that outcome.
        forbids = np.isinf(utilities).T
        rivals = np.flatnonzero(~forbids.any(axis=1))
        leads = _leads(utilities, action, rivals)
        earlier, knockouts = leads[rivals < action], forbids[forbids.any(axis=1)].astype(float)
        if _widest_margin(np.vstack([earlier, knockouts]), leads[rivals > action]) > _LEAST_MARGIN:
            return True
        # Outcomes that can have no mass forbid nothing, so try again without them.
        alone = np.eye(len(utilities))
        suspects = np.flatnonzero(forbids.any(axis=0))
        empty = [k for k in suspects if _widest_margin(alone[[k]], leads) <= _LEAST_MARGIN]
        if not empty:
            break
        utilities = np.delete(utilities, empty, axis=0)
    return False


def never_chosen(matrix: Utilities) -> list[Label]:
    utilities = matrix.constants("decision regions")
    winners = _clear_winners(utilities)
    return [
        label
        for action, label in enumerate(matrix.cells.actions)
        if action not in winners
        and (_is_dominated(utilities, action) or not _can_win(utilities, action))
    ]


def _clear_winners(utilities: Array) -> set[int]:
    """Actions that are well ahead at some probabilities, and so need no linear program."""
    outcomes, actions = utilities.shape
    values, sizes = utilities, np.abs(utilities)
    if np.isfinite(utilities).all() and utilities.size <= _MOST_CELLS_SAMPLED:
        points = np.random.default_rng(0).dirichlet(np.full(outcomes, 0.3), min(16 * actions, 2048))
        values, sizes = (np.vstack([x, points @ x]) for x in (values, sizes))
    best = values.argmax(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        low = np.take_along_axis(values - _LEAST_MARGIN * sizes, best[:, None], axis=1)
        rivals = (values + _LEAST_MARGIN * sizes >= low).sum(axis=1)
    return set(best[(rivals == 1) & np.isfinite(low[:, 0])].tolist())


def _is_dominated(utilities: Array, action: int) -> bool:
    """Whether an earlier action is at least as good under every outcome."""
    return bool((utilities[:, :action] >= utilities[:, [action]]).all(axis=0).any())


def boundaries(matrix: Utilities) -> pl.DataFrame:
    utilities, cells = matrix.constants("boundaries"), matrix.cells
    if len(cells.actions) > _MOST_ACTIONS_FOR_BOUNDARIES:
        raise SpecificationError(
            f"boundaries() takes at most {_MOST_ACTIONS_FOR_BOUNDARIES} actions, since it solves "
            f"a linear program for each pair; this table has {len(cells.actions):,}."
        )
    inside, nothing = np.eye(len(utilities)), np.empty((0, len(utilities)))
    allowed = np.flatnonzero(np.isfinite(utilities).all(axis=0))

    def has_volume(action: int) -> bool:
        leads = _leads(utilities, action, allowed)
        rivals = leads[(allowed < action) | leads.any(axis=1)]
        return _widest_margin(np.vstack([rivals, inside]), nothing) > _LEAST_MARGIN

    def touch(a: int, b: int) -> bool:
        others = _leads(utilities, a, regions[(regions != a) & (regions != b)])
        level = utilities[:, a] - utilities[:, b]
        return _widest_margin(np.vstack([others, inside]), nothing, level) > _LEAST_MARGIN

    regions = allowed[[has_volume(action) for action in allowed.tolist()]]
    pairs = [pair for pair in itertools.combinations(regions, 2) if touch(*pair)]
    first, second = np.array(pairs, int).reshape(-1, 2).T
    weights = utilities[:, first] - utilities[:, second]
    labels = as_series(cells.actions)
    by_outcome = pl.DataFrame(dict(zip(map(text, cells.outcomes), weights, strict=True)))
    return pl.DataFrame(
        {
            "action": labels.gather(first),
            "neighbour": labels.gather(second),
            "weights": by_outcome.to_struct(),
        }
    )
