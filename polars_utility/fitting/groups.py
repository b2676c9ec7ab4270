"""A map for each group of rows, which leans on the overall one as far as the group is small."""

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.fitting.maps import fit_map
from polars_utility.fitting.softmax import Rows, descend, prior_variance
from polars_utility.fitting.two_outcomes import curve_of
from polars_utility.probabilities.calibration import Map, calibrated_logits

# A group is better off with a fit of its own if it has this many rows for each outcome, and this
# many outside its commonest.
_FOR_EACH_OUTCOME, _OUTSIDE_COMMONEST = 200, 250


def group_maps(method: str, overall: Map, stated: Rows, groups: Array) -> list[Map]:
    """`groups` has each row's group, numbered from 0."""
    logits = stated._replace(scores=calibrated_logits(overall, stated.scores))
    slopes, shifts = _adjustments(logits, groups, method != "temperature")
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    maps = []
    for slope, shift, rows in zip(slopes, shifts.T, members, strict=True):
        counts = np.bincount(stated.actual[rows], stated.weights[rows])
        large = counts.sum() >= _FOR_EACH_OUTCOME * len(shift)
        if large and counts.sum() - counts.max() >= _OUTSIDE_COMMONEST:
            maps.append(fit_map(method, stated.take(rows)))
        else:
            maps.append(adjusted(overall, slope, shift))
    return maps


def adjusted(overall: Map, slope: float, shifts: Array) -> Map:
    """The map whose logits are `slope` times this one's, plus a shift for each outcome."""
    if len(shifts) == 2:
        inputs, outputs = map(np.array, overall.curves[0])
        return Map((curve_of(inputs, slope * outputs + shifts[1] - shifts[0]),))
    scales, common = slope * np.array(overall.scales), slope * np.array(overall.shifts)
    return overall._replace(scales=tuple(scales.tolist()), shifts=tuple((common + shifts).tolist()))


def _adjustments(rows: Rows, groups: Array, shifted: bool) -> tuple[Array, Array]:
    """Each group's slope on the logits, and its shift for each outcome, as outcomes x groups."""
    count = int(groups.max()) + 1

    def sums(by_row: Array) -> Array:
        return np.array([np.bincount(groups, row, count) for row in by_row])

    _, chances = rows.chances(rows.scores.copy())
    scores = rows.scores - (chances * rows.scores).sum(axis=0)
    curvatures = sums(
        rows.weights * np.vstack([(chances * scores**2).sum(axis=0), chances * (1 - chances)])
    )

    def misfit(terms: Array) -> tuple[float, Array]:
        """The first row of `terms` has the logarithms of the slopes, and the others the shifts."""
        scaled = np.exp(terms[0].clip(-20, 20))[groups] * scores
        value, chances = rows.chances(scaled + terms[1:, groups])
        errors = rows.errors(chances)
        return value, sums(np.vstack([(errors * scaled).sum(axis=0), errors]))

    def refit(start: Array) -> Array:
        pulls = misfit(start)[1] - curvatures * start
        variances = np.empty(start.shape)
        variances[0] = min(prior_variance(pulls[0], curvatures[0]), 1.0)
        # Only the differences between a group's shifts matter, and each sees all of those.
        variances[1:] = prior_variance(pulls[1:], curvatures[1:]) * shifted * (1 - 1 / len(scores))
        precisions = 1 / (variances.ravel() + 1e-200)

        def loss(terms: Array) -> tuple[float, Array]:
            value, slopes = misfit(terms.reshape(start.shape))
            return value + float(terms**2 @ precisions) / 2, slopes.ravel() + terms * precisions

        spreads = 1 / np.sqrt(curvatures.ravel() + precisions)
        return descend(loss, 0 * spreads, spreads)[0].reshape(start.shape)

    # That the groups need slopes of their own may only show once they have their shifts.
    terms = refit(refit(np.zeros(curvatures.shape)))
    return np.exp(terms[0].clip(-20, 20)), terms[1:] * shifted
