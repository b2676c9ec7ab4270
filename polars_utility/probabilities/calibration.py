"""A fitted calibration, as plain data.

Every method of fitting ends in one form, so that one kernel and one piece of SQL apply them all.

With two outcomes, the score is the log-odds of the second, `log(p[1]) - log(p[0])` or the
difference of the logits. One curve turns it into the calibrated log-odds.

With more, the scores are the log-probabilities `x`, which for logits is their log-softmax:

    y[k] = curves[k](x[k])                    or the one curve, if all outcomes share it
    v[k] = sum(matrix[k][j] * y[j] for j)     or y[k], if there is no matrix
    z[k] = scales[k] * v[k] + shifts[k]

In both cases no logit may lie more than `DEEPEST` below the largest, and the result is the softmax.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.errors import SpecificationError
from polars_utility.labels import Labels, as_labels, listed, text
from polars_utility.text.records import Record

METHODS = ("auto", "temperature", "platt", "isotonic", "vector", "matrix")

# exp(-30) is about 1e-13, so no probability rounds to 0 or to 1.
DEEPEST = 30.0
# Numbers up to this size can be subtracted, and multiplied in threes, without overflow.
LARGEST = 1e100

type Numbers = tuple[float, ...]


class Curve(NamedTuple):
    """Straight lines between two or more points. It is flat beyond the first and the last."""

    inputs: Numbers
    outputs: Numbers


class Map(NamedTuple):
    """The calibration of one group of rows, or of all. Two outcomes have only a curve."""

    curves: tuple[Curve, ...]
    scales: Numbers = ()
    shifts: Numbers = ()
    matrix: tuple[Numbers, ...] = ()


@dataclass(frozen=True, repr=False)
class Calibration:
    """A map from a model's scores to probabilities that hold. `fit_calibration` makes one.

    It is immutable plain data, and prints what it does.

    Args:
        method: How it was fitted.
        outcomes: The outcomes, in the order of the fitted columns. A lone column spoke for the
            second.
        logits: Whether it takes any real scores, or else probabilities.
        columns: The names of the columns, fields or nested column that it was fitted on.
        priors: The class balance of its rows, by outcome. All are above 0.
        rows: How many rows it was fitted on.
        digest: A checksum of those rows, by which `guarantee` knows them again.
        overall: The map for all rows, but for those in `groups`.
        by: The columns that name a row's group.
        groups: The map for each group, by its values in those columns.

    Raises:
        SpecificationError: If the parts do not fit together.

    Examples:
        >>> rows = pl.DataFrame({"p_bad": [0.1, 0.9] * 50, "truth": ["ok"] * 75 + ["bad"] * 25})
        >>> fitted = pu.fit_calibration(rows, probabilities="p_bad", actual="truth")
        >>> fitted.outcomes, fitted.priors
        (('ok', 'bad'), {'ok': 0.75, 'bad': 0.25})
    """

    method: str
    outcomes: Labels
    logits: bool
    columns: tuple[str, ...]
    priors: Mapping[Any, float] = field(hash=False)
    rows: int
    digest: str
    overall: Map = field(hash=False)
    by: tuple[str, ...] = ()
    groups: Mapping[Labels, Map] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        width = len(as_labels(self.outcomes, "outcomes of a calibration"))
        _require(self.method in METHODS, "method", f"one of {listed(METHODS)}")
        _require(width > 1, "outcomes", "two or more")
        _require(len(self.columns) in (1, width), "columns", "one name, or one for each outcome")
        shares = list(self.priors.values())
        _require(
            tuple(self.priors) == self.outcomes and min(shares) > 0 and abs(sum(shares) - 1) < 1e-6,
            "priors",
            "a share above 0 for each outcome, with a sum of 1",
        )
        _require(self.rows > 0, "rows", "above 0")
        _require(len(set(self.by)) == len(self.by), "by", "distinct names")
        kinds = {tuple(map(type, key)) for key in self.groups}
        _require(
            len(kinds) < 2 and all(0 < len(k) == len(self.by) and float not in k for k in kinds),
            "groups",
            "keyed alike, by text, an integer or a Boolean for each column of 'by'",
        )
        for part in (self.overall, *self.groups.values()):
            _check_map(part, width)
            _require(
                bool(part.matrix) == bool(self.overall.matrix), "matrix", "in all groups or none"
            )

    @property
    def monotone(self) -> bool:
        """Whether there are two outcomes and no groups, and a higher score never gives less."""
        outputs = self.overall.curves[0].outputs
        rising = all(a <= b for a, b in itertools.pairwise(outputs))
        return len(self.outcomes) == 2 and not self.groups and rising

    def to_data(self) -> dict[str, Any]:
        """The calibration as dicts, lists, text and numbers, fit for TOML or JSON.

        Returns:
            What `from_data` takes. A group lists only what it does not share with all rows.

        Examples:
            >>> rows = pl.DataFrame({"p": [0.1, 0.9, 0.2, 0.7], "y": [0, 1, 1, 0]})
            >>> pu.fit_calibration(rows, probabilities="p", actual="y").to_data()["outcomes"]
            [0, 1]
        """
        data = {
            "method": self.method,
            "outcomes": list(self.outcomes),
            "logits": self.logits,
            "columns": list(self.columns),
            "priors": list(self.priors.values()),
            "rows": self.rows,
            "digest": self.digest,
            **_map_to_data(self.overall, Map(())),
        }
        if self.by:
            data["by"] = list(self.by)
            data["groups"] = [
                {"key": list(key), **_map_to_data(part, self.overall)}
                for key, part in self.groups.items()
            ]
        return data

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        """The calibration that `to_data` described. It runs no code.

        Args:
            data: What `to_data` gave.

        Returns:
            An equal calibration.

        Raises:
            SpecificationError: If a key is unknown or missing, or its value cannot be used.

        Examples:
            >>> rows = pl.DataFrame({"p": [0.1, 0.9, 0.2, 0.7], "y": [0, 1, 1, 0]})
            >>> fitted = pu.fit_calibration(rows, probabilities="p", actual="y")
            >>> pu.Calibration.from_data(fitted.to_data()) == fitted
            True
        """
        with Record(data, "the calibration") as record:
            outcomes = as_labels(record.take("outcomes", Labels), "outcomes of a calibration")
            priors = record.take("priors", Numbers)
            _require(len(priors) == len(outcomes), "priors", "one for each outcome")
            overall = _map_from_data(record, None)
            groups = {}
            for item in record.take("groups", tuple[dict[str, Any], ...], ()):
                with Record(item, "a group of the calibration") as group:
                    key = group.take("key", Labels)
                    _require(key not in groups, "groups", f"distinct, but {listed(key)} repeats")
                    groups[key] = _map_from_data(group, overall)
            return cls(
                method=record.take("method", str),
                outcomes=outcomes,
                logits=record.take("logits", bool),
                columns=record.take("columns", tuple[str, ...]),
                priors=dict(zip(outcomes, priors, strict=True)),
                rows=record.take("rows", int),
                digest=record.take("digest", str),
                overall=overall,
                by=record.take("by", tuple[str, ...], ()),
                groups=groups,
            )

    def __repr__(self) -> str:
        kind = "logits" if self.logits else "probabilities"
        lines = [
            f"Calibration ({self.method}) of {kind} for {listed(self.outcomes)}, "
            f"fitted on {self.rows:,} rows"
        ]
        if self.by:
            lines.append(f"Groups by {listed(self.by)}: {len(self.groups):,}. For any other row:")
        return "\n".join(lines + self._examples())

    def _examples(self) -> list[str]:
        """Some stated probabilities, or scores, above what becomes of them."""
        stated, width = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]), len(self.outcomes)
        own, others = np.log(stated), np.log((1 - stated) / (width - 1))
        rows = [("stated" if width == 2 else "stated (the rest even)", stated)]
        if self.logits and width == 2:
            own, others = np.array([-4.0, -2, -1, 0, 1, 2, 4]), 0 * others
            rows = [("score", own)]
        for k in [1] if width == 2 else range(min(width, 5)):
            scores = np.tile(others, (width, 1))
            scores[k] = own
            logits = calibrated_logits(self.overall, scores)
            amounts = np.exp(logits - logits.max(axis=0))
            rows.append((f"P({text(self.outcomes[k])})", amounts[k] / amounts.sum(axis=0)))
        margin = max(len(name) for name, _ in rows)
        return [f"{name:{margin}}" + "".join(f"{v:8.3f}" for v in row) for name, row in rows]


def calibrated_logits(part: Map, scores: Array) -> Array:
    """A map applied to log-probabilities, as outcomes x rows, for fitting and for display."""
    if len(scores) == 2:
        odds = np.interp(scores[1] - scores[0], *part.curves[0])
        return np.array([0 * odds, odds])
    pairs = zip(scores, itertools.cycle(part.curves))
    bent = np.array([np.interp(row, *curve) for row, curve in pairs])
    mixed = np.array(part.matrix) @ bent if part.matrix else bent
    return np.asarray(mixed.T * part.scales + part.shifts).T


def _require(holds: bool, key: str, requirement: str) -> None:
    if not holds:
        raise SpecificationError(f"In the calibration, {key!r} must be {requirement}.")


def _in_range(numbers: Any) -> bool:
    return bool((np.abs(np.asarray(numbers, float)) <= LARGEST).all())


def _check_map(part: Map, width: int) -> None:
    each = 0 if width == 2 else width
    _require(
        len(part.curves) in (1, each or 1),
        "curves",
        "one curve, or one for each of three or more outcomes",
    )
    for key, numbers in ("scales", part.scales), ("shifts", part.shifts):
        _require(
            len(numbers) == each and _in_range(numbers),
            key,
            "a finite number for each outcome" if each else "left out for two outcomes",
        )
    square = [len(row) for row in part.matrix] == [each] * each
    _require(
        not part.matrix or (square and _in_range(part.matrix)),
        "matrix",
        "square, with a row for each of three or more outcomes",
    )
    for inputs, outputs in part.curves:
        _require(
            len(inputs) > 1 and _in_range(inputs) and bool((np.diff(inputs) > 0).all()),
            "inputs",
            "two or more finite numbers that rise",
        )
        _require(
            len(outputs) == len(inputs) and _in_range(outputs),
            "outputs",
            "a finite number for each of the inputs",
        )


def _map_to_data(part: Map, shared: Map) -> dict[str, Any]:
    data: dict[str, Any] = {
        "curves": [{"inputs": list(c.inputs), "outputs": list(c.outputs)} for c in part.curves],
        "scales": list(part.scales),
        "shifts": list(part.shifts),
        "matrix": [list(row) for row in part.matrix],
    }
    return {key: data[key] for key in data if getattr(part, key) != getattr(shared, key)}


def _map_from_data(record: Record, shared: Map | None) -> Map:
    def curve(item: Mapping[str, Any]) -> Curve:
        with Record(item, "a curve of the calibration") as points:
            return Curve(points.take("inputs", Numbers), points.take("outputs", Numbers))

    tables = tuple[dict[str, Any], ...]
    items = record.take("curves", tables) if shared is None else record.take("curves", tables, ())
    shared = shared or Map(())
    return Map(
        tuple(map(curve, items)) or shared.curves,
        record.take("scales", Numbers, shared.scales),
        record.take("shifts", Numbers, shared.shifts),
        record.take("matrix", tuple[Numbers, ...], shared.matrix),
    )
