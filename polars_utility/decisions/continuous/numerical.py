"""The loops over rows that need integration or search. They serve every forecast and loss."""

import math
from typing import NamedTuple

from polars_utility._engine import faults
from polars_utility._engine.callbacks import RAISED, Callback
from polars_utility._engine.jit import inlined, kernel
from polars_utility._engine.kernels.ordering import sort_together
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.allowed import Allowed, read_allowed
from polars_utility.decisions.continuous.atoms import densest, least_power
from polars_utility.decisions.continuous.marks import survey
from polars_utility.decisions.continuous.search import search
from polars_utility.forecast.integration import (
    FAILED,
    FINE,
    JAGGED,
    Integrand,
    expectation,
    forbids,
    prepare,
)
from polars_utility.forecast.pieces import ATOMS, FIRST, KIND, STOP, WEIGHT, atoms_of, set_certain

# A fault: the user's function raised. The other two mark rows that await one of these kernels.
FUNCTION_RAISED, PENDING, PENDING_CONVEX = 253, 254, 255


@inlined
def read_parameters(sources: Array, row: int, values: Array) -> bool:
    """Lay out one row's parameters for a `Callback`. Returns whether none is NaN."""
    values[RAISED], numbers = 0.0, True
    for i in range(len(sources)):
        values[i + 1] = number(sources, i, row)
        numbers &= not math.isnan(values[i + 1])
    return numbers


@kernel
def search_optima(
    picks: Array, pieces: Array, pool: Array, found: Array, results: Array, loss: Callback,
    parameters: Array, values: Array, scratch: Array, searched: bool, limits: Array, choices: Array,
    slopes: Array, candidates: Array,
) -> None:  # fmt: skip
    """`pieces[i]` is the forecast of row `picks[i]`, here and below.

    `searched` says that the loss is a user's function, whose numbers end the `values`.
    """
    for i in range(len(picks)):
        row = picks[i]
        if found[row] < PENDING:
            continue
        allowed, convex = read_allowed(limits, choices, row), found[row] == PENDING_CONVEX
        if not (read_parameters(parameters, row, values) and allowed.possible()):
            found[row] = faults.BAD_PARAMETER if allowed.possible() else faults.NOTHING_ALLOWED
            continue
        own, slope = pieces[i], slopes[row] if len(slopes) else 0.0
        f = Integrand(loss, values, slope, own, pool, prepare(own, pool, scratch), scratch)
        if searched:
            survey(f, allowed.lower, allowed.upper)
        fault, best = search(f, allowed, convex, results[row], candidates)
        found[row], results[row] = FUNCTION_RAISED if scratch[FAILED] else fault, best.x


@kernel
def integrate_utilities(
    picks: Array, pieces: Array, pool: Array, found: Array, results: Array, loss: Callback,
    parameters: Array, values: Array, scratch: Array, searched: bool, predictions: Array,
) -> None:  # fmt: skip
    for i in range(len(picks)):
        row = picks[i]
        if found[row] < PENDING:
            continue
        prediction = number(predictions, 0, row)
        if not (read_parameters(parameters, row, values) and abs(prediction) < math.inf):
            found[row] = faults.BAD_PARAMETER if abs(prediction) < math.inf else faults.NOT_A_NUMBER
            continue
        f = Integrand(
            loss, values, 0.0, pieces[i], pool, prepare(pieces[i], pool, scratch), scratch
        )
        if searched:
            survey(f, prediction, prediction)
        estimate = expectation(f, prediction, FINE)
        results[row] = 0.0 - estimate.value
        known = estimate.settled or (searched and forbids(f, prediction))
        found[row] = FUNCTION_RAISED if scratch[FAILED] else 0 if known else faults.UNSETTLED


@kernel
def atom_optima(
    picks: Array, pieces: Array, pool: Array, found: Array, results: Array, window: bool,
    parameters: Array, limits: Array, choices: Array, scratch: Array,
) -> None:  # fmt: skip
    """Finish what `atoms` can: the loss is `outside` if `window`, and else `minkowski`."""
    room = len(scratch) // 5
    for i in range(len(picks)):
        row, size = picks[i], 0
        values, weights = scratch[:room], scratch[room : 2 * room]
        if found[row] != PENDING:
            continue
        for k in range(pieces.shape[1]):
            piece = pieces[i, k]
            if piece[WEIGHT] and (piece[KIND] != ATOMS or size + piece[STOP] - piece[FIRST] > room):
                size = 0
                break
            if piece[WEIGHT]:
                atoms, first, stop = pool[atoms_of(piece)], int(piece[FIRST]), int(piece[STOP])
                mass = 0.0
                for j in range(first, stop):
                    mass += atoms[2 * j + 1]
                for j in range(first, stop):
                    values[size], weights[size] = (
                        atoms[2 * j],
                        atoms[2 * j + 1] / mass * piece[WEIGHT],
                    )
                    size += 1
        if size:
            values, weights = values[:size], weights[:size]
            if pieces.shape[1] > 1:
                sort_together(values, weights)
            allowed, parameter = read_allowed(limits, choices, row), number(parameters, 0, row)
            if window:
                best = densest(values, weights, parameter)
            else:
                best = least_power(values, weights, parameter, allowed, scratch[2 * room :])
            if not window or allowed.around(best)[0] == best:
                found[row], results[row] = 0, best


@inlined
class Hindsight(NamedTuple):
    """The loss of the best allowed prediction for each outcome, as a loss that needs no prediction.

    A built-in loss grows with the error on each side. Any other is searched.
    """

    loss: Callback
    searched: bool
    allowed: Allowed
    pieces: Array
    pool: Array
    scratch: Array
    candidates: Array

    def loss_at(self, actual: float, prediction: float, parameters: Array) -> float:
        loss = self.loss
        if not self.searched:
            below, above = self.allowed.around(actual)
            return min(
                loss.loss_at(actual, below, parameters), loss.loss_at(actual, above, parameters)
            )
        if not abs(actual) < math.inf:
            return math.nan
        set_certain(self.pieces[0], self.pool, 0, actual)
        f = Integrand(loss, parameters, 0.0, self.pieces, self.pool, 0.0, self.scratch)
        survey(f, self.allowed.lower, self.allowed.upper)
        fault, best = search(f, self.allowed, False, math.nan, self.candidates)
        if fault == faults.UNBOUNDED:
            # A loss that levels off has a least value, though no one prediction reaches it.
            halfway = loss.loss_at(actual, 0.5 * (actual + best.x), parameters)
            falling = halfway - best.estimate.value > 1e-6 * abs(halfway)
            return (
                -math.inf
                if falling and abs(best.x) > 1e6 * (1 + abs(actual))
                else best.estimate.value
            )
        return best.estimate.value


@kernel
def hindsight_utilities(
    picks: Array, pieces: Array, pool: Array, found: Array, results: Array, loss: Callback,
    parameters: Array, values: Array, scratch: Array, searched: bool, limits: Array,
    choices: Array, certain: Array, inner: Array, candidates: Array,
) -> None:  # fmt: skip
    """The expected utility if each prediction could wait for the outcome."""
    for i in range(len(picks)):
        row = picks[i]
        if found[row] < PENDING:
            continue
        read_parameters(parameters, row, values)
        allowed = read_allowed(limits, choices, row)
        best = Hindsight(loss, searched, allowed, certain, inner[:2], inner[2:], candidates)
        f = Integrand(
            best, values, 0.0, pieces[i], pool, prepare(pieces[i], pool, scratch), scratch
        )
        if searched:
            plain = Integrand(loss, values, 0.0, pieces[i], pool, f.grain, scratch)
            survey(plain, allowed.lower, allowed.upper)
        kink = allowed.lower if allowed.lower > -math.inf else min(allowed.upper, 0.0)
        estimate = expectation(f, kink, JAGGED)
        results[row], found[row] = 0.0 - estimate.value, 0 if estimate.settled else faults.UNSETTLED
