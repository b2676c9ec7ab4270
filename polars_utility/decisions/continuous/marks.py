"""Where a user's function does something that is too narrow for a scan or an integral to see.

The numbers that it holds tell where that can be. Each guess is tried on the loss alone, which is
far cheaper than an expectation, and becomes a mark only if the loss jumps or spikes there.
"""

import math

from polars_utility._engine.jit import compiled, inlined
from polars_utility.decisions.continuous.candidates import NUDGE, REACH, outline_of
from polars_utility.forecast.integration import MARKS, MARKS_END, MOST_MARKS, Integrand

# Only this many of the numbers are combined in pairs.
_MOST_PAIRED = 16


@inlined
def survey(f: Integrand, lower: float, upper: float) -> None:
    """Leave the marks in the scratch, for predictions from `lower` to `upper`."""
    shape, numbers = outline_of(f), f.parameters
    reach = REACH * max(shape.unit, abs(shape.low), abs(shape.high), 1.0)
    within = shape.low, shape.high, shape.unit, max(lower, -reach), min(upper, reach)
    f.scratch[MARKS_END] = MARKS
    for i in range(1, len(numbers)):
        c = numbers[i]
        # A prediction, an outcome, and an error of either sign. Integrals split at no error anyway.
        for k in range(4 if c else 2 if shape.smooth else 3):
            _try(f, within, (0.0, 1.0, 1.0, -1.0)[k], (1.0, 0.0, -1.0, 1.0)[k], c, 0.0)
        for ratio in (c, 1 + c, 1 - c):
            if 0.5 <= ratio <= 2 and ratio != 1:
                _try(f, within, ratio, -1.0, 0.0, 0.0)
                _try(f, within, -1.0, ratio, 0.0, 0.0)
    for i in range(1, len(numbers) if lower < upper else 0):
        for j in range(1, min(len(numbers), _MOST_PAIRED + 1)):
            c, d = numbers[i], numbers[j]
            if 0 <= d < c and (i <= _MOST_PAIRED or not d):
                _try(f, within, 0.0, 1.0, d, c)
            if d and i <= _MOST_PAIRED:
                pairs = c - d, c / d, c + d, c * d, 0.5 * (c + d)
                for k in range(1 if not c else 2 if i < j else 5):
                    _try(f, within, 0.0, 1.0, pairs[k], 0.0)


@compiled
def _try(
    f: Integrand, within: tuple[float, float, float, float, float], of_actual: float,
    of_prediction: float, total: float, period: float,
) -> None:  # fmt: skip
    """Keep this mark if it shows at either end of the bulk or, for a prediction, halfway between.

    `within` is the bulk's ends and unit, and then the bounds of the prediction.
    """
    low, high, unit, lower, upper = within
    marks, end, previous = f.scratch, int(f.scratch[MARKS_END]), math.nan
    for at in range(MARKS, end, 4):
        if (marks[at], marks[at + 1], marks[at + 2], marks[at + 3]) == (
            of_actual, of_prediction, total, period,
        ):  # fmt: skip
            return
    for i in range(0, 3 if end < MARKS + 4 * MOST_MARKS else 0, 2 if of_actual else 1):
        actual = low + 0.5 * i * (high - low)
        wanted = (total - of_actual * actual) / of_prediction if of_prediction else actual
        if period:
            wanted += period * ((min(max(actual, lower), upper - 2 * period) - total) // period + 1)
        x = min(max(wanted, lower), upper)
        if of_actual:
            actual = (total - of_prediction * x) / of_actual
            if x == previous or not low - 4 * unit <= actual <= high + 4 * unit:
                continue
        elif x != wanted:
            continue
        previous, scale = x, min(unit, 0.5 * period) if period else unit
        span = scale if period else max(unit, low - x, x - high)
        if period and period < 1e-9 * abs(x):
            continue
        # A period must show twice in a row.
        for turn in range(2 if period else 1):
            if not _stands_out(f, actual, x + turn * period, of_actual != 0, span, scale):
                break
        else:
            marks[end], marks[end + 1], marks[end + 2] = of_actual, of_prediction, total
            marks[end + 3], marks[MARKS_END] = period, end + 4
            return


@inlined
def _stands_out(
    f: Integrand, actual: float, x: float, by_actual: bool, span: float, scale: float
) -> bool:
    """Whether the loss jumps right here, or has a dip or a peak that is narrower than `span`.

    It looks ever closer, until the loss is a parabola within `scale`.
    """
    nudge = NUDGE * (abs(actual) + abs(x) + scale)
    here = min(f.loss.loss_at(actual, x, f.parameters), 1e300)
    jump = far_left = far_right = rest = 0.0
    for rung in range(-1, 24):
        gap = nudge if rung < 0 else span
        across, along = (gap, 0.0) if by_actual else (0.0, gap)
        left = min(f.loss.loss_at(actual - across, x - along, f.parameters), 1e300) - here
        right = min(f.loss.loss_at(actual + across, x + along, f.parameters), 1e300) - here
        bend = left + right
        if rung < 0:
            jump = abs(bend)
            continue
        noise = 1e-11 * abs(here) + 1e-7 * (abs(left) + abs(right))
        if jump > noise and rung > 2:
            return True
        if rung:
            # A spike bends one way at its tip, and half as much the other way on each side.
            before, after = far_left - 2 * left, far_right - 2 * right
            if abs(bend) > noise and -0.8 < before / bend < -0.03 and -0.8 < after / bend < -0.03:
                return True
            # What a parabola leaves of a smooth loss shrinks 16 times a rung. A spike stays.
            earlier, rest = rest, abs(before + after - 2 * bend)
            smooth = span < scale and rest < min(0.05 * abs(bend), earlier / 12)
            if smooth or rest <= noise or span < 1e-4 * scale:
                return jump > noise
        far_left, far_right, span = left, right, 0.5 * span
    return False
