"""Applying a calibration, as one stage of the pass from scores to decisions."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Columns
from polars_utility._engine.kernels.calibrate import LOGITS, LONE_LOGIT, PROBABILITIES, calibrated
from polars_utility._engine.stages import Stage
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Labels, listed
from polars_utility.probabilities.binding import Binding, Outcomes, bind, stated
from polars_utility.probabilities.calibration import DEEPEST, Calibration, Curve
from polars_utility.probabilities.calibration_keys import group_extra
from polars_utility.probabilities.chain import RAW_LOGITS, Extra, Transform
from polars_utility.probabilities.columns import then
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.names import says_probability


def calibrate(
    scores: Columns, calibration: Calibration, *, outcomes: Outcomes = None, strict: bool = True
) -> pl.Expr:
    """Probabilities that hold, from the kind of scores that a calibration was fitted on.

    None is exactly 0 or 1. A calibration with groups also reads its `by` columns.

    Args:
        scores: Several columns, or one Struct, Array, List or (for two outcomes) number.
        calibration: What `fit_calibration` gave.
        outcomes: What each column or slot stands for, where the names do not say and are not
            those that were fitted.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        Several columns become one Struct, `probabilities`; one column keeps its shape. Names that
        say logit change to match: `logit_bad` becomes `p_bad`.

    Raises:
        BindingError: If the columns do not match the calibration's outcomes or keys.
        InvalidDataError: If a row is invalid.

    Examples:
        >>> truth = ["bad"] * 10 + ["ok"] * 90 + ["bad"] * 60 + ["ok"] * 40
        >>> rows = pl.DataFrame({"logit_bad": [-5] * 100 + [5] * 100, "truth": truth})
        >>> fitted = pu.fit_calibration(
        ...     rows, probabilities="logit_bad", actual="truth", logits=True
        ... )
        >>> rows.tail(1).select(pu.calibrate("logit_bad", fitted).round(1)).to_dicts()
        [{'p_bad': 0.6}]
    """
    given = stated(outcomes)
    return then(scores, Calibrate(calibration, given, len(given or ()) == 2), strict)


def kind_of(layout: Layout, logits: bool) -> int:
    """What the kernels are told that their sources hold."""
    return (LONE_LOGIT if layout.shape == "single" else LOGITS) if logits else PROBABILITIES


@dataclass(frozen=True)
class Calibrate(Transform):
    calibration: Calibration
    outcomes: Labels | None = None
    # As in `Reweight`.
    lists_both: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.calibration, Calibration):
            raise SpecificationError(
                f"Expected a Calibration, from fit_calibration, not {self.calibration!r}."
            )

    @property
    def takes_logits(self) -> bool:
        return self.calibration.logits

    def extras(self) -> Sequence[Extra]:
        return self._extras

    @functools.cached_property
    def _extras(self) -> Sequence[Extra]:
        """Kept, since `decide_one` asks for them for every row."""
        return [group_extra(self.calibration)] if self.calibration.groups else []

    def __reduce__(self) -> tuple[Any, ...]:
        return Calibrate, (self.calibration, self.outcomes, self.lists_both)

    def binding(self, layout: Layout) -> Binding:
        """Input that is named as it was in the fit means what it meant then."""
        fitted, given = self.calibration, self.outcomes
        as_fitted = given is None and tuple(layout.names or [layout.name]) == fitted.columns
        names = layout.names or [layout.name]
        if fitted.logits and tuple(names) != fitted.columns and all(map(says_probability, names)):
            raise BindingError(
                f"The calibration was fitted on the logits {listed(fitted.columns)}, but {layout}, "
                "which says probabilities.",
                RAW_LOGITS,
            )
        given = fitted.outcomes if as_fitted else given
        if given and layout.shape == "single" and (as_fitted or self.lists_both):
            given = given[1:]
        return bind(layout, fitted.outcomes, given)

    def bind(self, layout: Layout) -> Stage:
        fitted, columns = self.calibration, self.binding(layout).columns
        kind, sign, width = kind_of(layout, fitted.logits), 1.0, len(columns)
        if kind == LONE_LOGIT and columns[1] is None:
            sign, columns = -1.0, columns[::-1]
        constants = kind, sign, *_arrays(fitted), DEEPEST
        cost = 8 + len(fitted.overall.matrix) / 4
        return Stage(
            calibrated, constants, columns, spare_lanes=width, cost=cost, monotone=fitted.monotone
        )


def _arrays(calibration: Calibration) -> tuple[Any, ...]:
    """The kernel's points, stride, maps and matrices. Map 0 is the overall one."""
    parts, width = [calibration.overall, *calibration.groups.values()], len(calibration.outcomes)
    starts: dict[int, int] = {}
    curves: list[Curve] = []
    matrices = list({id(part.matrix): part.matrix for part in parts}.items())
    places = {key: i for i, (key, _) in enumerate(matrices)}
    size, maps = 0, np.zeros((5, width, len(parts)))
    for number, part in enumerate(parts):
        for curve in part.curves:
            if starts.setdefault(id(curve), size) == size:
                curves.append(curve)
                size += len(curve.inputs)
        firsts = np.array([starts[id(curve)] for curve in part.curves])
        maps[0, :, number] = firsts
        maps[1, :, number] = firsts + [len(curve.inputs) - 1 for curve in part.curves]
        if width > 2:
            maps[2:4, :, number] = part.scales, part.shifts
            maps[4, :, number] = (places[id(part.matrix)] * width + np.arange(width)) * width
    inputs, outputs = (
        np.fromiter(itertools.chain(*side), float) for side in zip(*curves, strict=True)
    )
    with np.errstate(all="ignore"):
        # The step from one curve's end to the next one's start is only ever multiplied by 0.
        slopes = np.nan_to_num(np.append(np.diff(outputs) / np.diff(inputs), 0))
    stride = 1 << (max(len(curve.inputs) for curve in curves) - 1).bit_length() - 1
    rows = np.array([matrix for _, matrix in matrices], float).reshape(-1, width)
    return np.array([inputs, outputs, slopes]), stride, maps, rows
