"""A table in the two forms that kernels take: exact, and rounded for screening."""

from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array

# Kernels take named tuples as plain ones, which Numba accepts much faster.
Fields = tuple[Any, ...]

BLOCK = 4
# In the screen, the largest finite regret is about 1 and a probability is raised to SMALLEST.
FORBIDDEN = 2.0**100
SMALLEST = 2.0**-60
_SINGLE_EPSILON = 2.0**-23


class Payoffs(NamedTuple):
    outcomes: int
    actions: int
    # Utilities, with 0 in per-row cells. Empty for the identity table, which may be too wide.
    by_action: Array
    # Outcome, action and column of each per-row cell, in outcome order.
    cells: Array
    # What turns a per-row value into a utility.
    sign: float
    # Into how many distributions the outcomes fall: more than one if each action has its own.
    distributions: int = 1


class CellIndex(NamedTuple):
    """Lets the rule find cells quickly. Each part is empty where it would not help."""

    # The column of each per-row cell, by action and outcome; -1 for a number.
    columns: Array
    # `outcomes[starts[a] : starts[a + 1]]` are those under which action a is not worth what most
    # actions are. Two actions can differ only there.
    starts: Array
    outcomes: Array


class Screen(NamedTuple):
    """Regrets as sums of weighted terms, for `BLOCK` actions at a time; zeros are left out."""

    terms: int
    starts: Array
    entries: Array
    weights: Array
    # How many groups of rows make a tile that stays in the processor's cache.
    groups: int
    # Whether a probability of 0 must be told from a tiny one, which can still forbid an action.
    keeps_zeros: bool
    scale: float
    tolerance: float
    floor: float
    level_blur: float


def identity(width: int) -> Payoffs:
    return Payoffs(width, width, np.empty((0, 0)), np.empty((0, 3), np.int64), 1.0)


def per_action(payoffs: Payoffs) -> Payoffs:
    """The table for a distribution of each action's own: the others are worth nothing to it."""
    width, actions = payoffs.outcomes, payoffs.actions
    blocks = np.zeros((actions, actions, width))
    blocks[np.arange(actions), np.arange(actions)] = payoffs.by_action
    cells = payoffs.cells.copy()
    cells[:, 0] += width * cells[:, 1]
    cells = cells[np.argsort(cells[:, 0])]
    return Payoffs(
        width * actions, actions, blocks.reshape(actions, -1), cells, payoffs.sign, actions
    )


def index_cells(payoffs: Payoffs) -> CellIndex:
    table, cells = payoffs.by_action, payoffs.cells
    columns = np.full(table.shape if len(cells) else (0, 0), -1, np.int32)
    columns[cells[:, 1], cells[:, 0]] = cells[:, 2]
    if not len(table):
        return CellIndex(columns, np.arange(payoffs.actions + 1), np.arange(payoffs.outcomes))
    unusual = table != _usual(table[:: max(1, payoffs.actions // 15)], axis=0)
    unusual[cells[:, 1], cells[:, 0]] = True
    if np.count_nonzero(unusual) > unusual.size / 8:
        return CellIndex(columns, np.empty(0, np.int64), np.empty(0, np.int64))
    actions, outcomes = np.nonzero(unusual)
    starts = np.searchsorted(actions, np.arange(payoffs.actions + 1))
    return CellIndex(columns, starts, outcomes.copy())


def screen_for(payoffs: Payoffs) -> Screen:
    width, actions = payoffs.outcomes, payoffs.actions
    padded = actions + -actions % BLOCK
    if len(payoffs.by_action):
        regrets, scale, floor = _regrets(payoffs)
        dense = np.zeros((padded, width + 1 + len(payoffs.cells)), np.float32)
        dense[:actions, : width + 1] = regrets
        dense[payoffs.cells[:, 1], width + 1 + np.arange(len(payoffs.cells))] = -1
        blocks = dense.reshape(-1, BLOCK, dense.shape[1]).transpose(0, 2, 1)
        block, entries = np.nonzero(dense.reshape(-1, BLOCK, dense.shape[1]).any(axis=1))
        weights = np.ascontiguousarray(blocks[block, entries])
        negative = float(-regrets[:, :width].min(initial=0) - regrets[:, width].min(initial=0))
    else:
        entries = np.arange(width)
        block, weights = entries // BLOCK, -np.eye(BLOCK, dtype=np.float32)[entries % BLOCK]
        scale, floor, negative = 1.0, 0.0, 0.0
    starts = np.searchsorted(block, np.arange(padded // BLOCK + 1))
    # A regret is a sum of n products w * p. Rounding w and p to Float32 and adding up the products
    # errs by at most (n + 2) / 2 units of `_SINGLE_EPSILON`, times the sum of the terms' sizes. Two
    # regrets are compared, which doubles that; the sum of the probabilities, where it is a term,
    # brings `width` roundings of its own; and the rest is a margin for the comparison itself.
    # With no negative terms, the sum of the sizes is the regret. Each negative term adds twice its
    # size: `floor` allows for those in the weights, and the screen for those in per-row cells.
    # `floor` also covers the probabilities and weights that were moved by up to `SMALLEST`.
    longest = int(np.diff(starts).max()) + (width if (entries == width).any() else 0)
    tolerance = 1.25 * (longest + 8) * _SINGLE_EPSILON
    floor += 2 * negative * tolerance + 4 * (width + len(payoffs.cells)) * SMALLEST
    floor *= payoffs.distributions
    return Screen(
        terms=width + 1 + len(payoffs.cells),
        starts=starts.astype(np.uint64),
        entries=entries.astype(np.uint32),
        weights=weights,
        groups=int(np.clip(2048 // (width + len(payoffs.cells)), 2, 16)),
        keeps_zeros=bool(len(payoffs.cells) or (weights == FORBIDDEN).any()),
        scale=scale,
        tolerance=tolerance,
        floor=floor,
        level_blur=(width + 8) * _SINGLE_EPSILON,
    )


def _regrets(payoffs: Payoffs) -> tuple[Array, float, float]:
    """Weights for the probabilities and their sum, their scale, and the error in the cells.

    Adding a constant to an outcome's utilities changes no decision. That is used to make all
    weights positive, so that errors are relative, or else to make most of them zero.
    """
    utilities = payoffs.by_action / 4  # Differences must not overflow.
    allowed = utilities > -np.inf
    offsets = np.where(allowed.any(axis=0), utilities.max(axis=0), 0)
    shared = np.zeros(payoffs.actions)
    if payoffs.outcomes > 2 * BLOCK:
        usual = _usual(utilities[:: max(1, payoffs.actions // 15)], axis=0)
        common = _usual((usual - utilities)[:, :: max(1, payoffs.outcomes // 15)], axis=1)
        if np.count_nonzero(usual - utilities - common[:, None]) < utilities.size / (2 * BLOCK):
            offsets, shared = usual, common
    regrets = np.column_stack([offsets - utilities - shared[:, None], shared])
    largest = np.abs(regrets).max(where=np.isfinite(regrets), initial=0)
    scale = 2.0 ** -np.clip(np.ceil(np.log2(largest)), -1000, 1023) if largest else 0.25
    regrets *= scale
    regrets[np.abs(regrets) < SMALLEST] = 0
    with np.errstate(over="ignore"):
        rounding = min(16 * 2.0**-52 * np.abs(offsets).max() * scale, FORBIDDEN)
    return np.minimum(regrets, FORBIDDEN), float(scale / 4), float(rounding)


def _usual(values: Array, axis: int) -> Array:
    """The finite value that fills most of each line, if one does."""
    middle = np.take(np.sort(values, axis=axis), values.shape[axis] // 2, axis=axis)
    return np.where(np.isfinite(middle), middle, 0)
