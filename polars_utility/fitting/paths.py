"""The search for settings that exact binomial tests vouch for.

Candidates are tested in a fixed order, from cautious to bold, and the walk stops at the first that
fails. A wrong promise needs the first wrong candidate to pass, so one test's risk covers the whole
walk. A candidate passes only if all claims do, so several claims need no further allowance.

The order must not depend on the rows that are tested. A lone claim with a fixed total only gains
as its price rises, so the order is known and every row is tested. Otherwise a third of the rows,
the pilot, lay out the path, and the rest test it.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, NoSolutionError
from polars_utility.fitting.pricing import Claim, Priced, Sample, Sweep
from polars_utility.fitting.rows import shuffled
from polars_utility.policy.targets import Rate, percent

_LARGEST_PILOT = 100_000
# The margins that the path keeps on the pilot, in standard errors beyond what a test needs.
_MARGINS = np.linspace(4, -3, 15)
_STEPS_BETWEEN, _ROUNDS = 5, 8


class Found(NamedTuple):
    """`settings` has the candidates that passed, the boldest first. `tested` are rows."""

    claims: Sequence[Claim]
    settings: Array
    tested: Array


def passes(claim: Claim, good: Array, total: Array, confidence: float) -> Array:
    """Whether so many good rows would be too unlikely, were the true share only the level."""
    from scipy.special import bdtrc

    return np.asarray((good > 0) & (bdtrc(good - 1, total, claim.level) <= 1 - confidence))


def search(sample: Sample, claims: Sequence[Claim], confidence: float) -> Found:
    rows = len(sample.actual)
    alone = len(claims) == 1 and claims[0].fixed_total
    pilot_size = 0 if alone else min(rows // 3, _LARGEST_PILOT)
    for claim in claims:
        available = int(np.asarray(claim.counted.any(axis=1))[sample.actual].sum())
        needed = math.ceil(_fewest(claim, confidence) * (1 if alone else 1.5))
        if available < needed:
            raise _too_few(claim, confidence, rows, available, needed)
    if alone:
        return Found(claims, _order_statistic(sample, claims[0], confidence), np.arange(rows))
    pilot, tested = np.split(shuffled(rows), [pilot_size])
    claims, path = _path(sample.take(pilot), claims, pilot_size / len(tested), confidence)
    test = Priced(sample.take(tested), claims)
    passed, step = 0, max(200_000 // len(tested), 1)
    while passed < len(path):
        answers = test.answers(path[passed : passed + step])
        counts = [claim.counts(test.sample.actual, answers) for claim in claims]
        verdicts = np.array(
            [passes(c, *n, confidence) for c, n in zip(claims, counts, strict=True)]
        )
        more = int(np.append(verdicts.all(axis=0), False).argmin())
        if not passed + more:
            j = int(verdicts[:, 0].argmin())
            good, total = (int(count[0]) for count in counts[j])
            raise _unproven(claims[j], confidence, rows, good, total, len(claims))
        passed += more
        if more < step:
            break
    return Found(claims, path[:passed][::-1], tested)


def _order_statistic(sample: Sample, claim: Claim, confidence: float) -> Array:
    """The lowest price that passes, and then a little more, in case rounding keeps a row back."""
    prices, good, total = Priced(sample, [claim]).sweep(0, np.zeros(1))
    first = bisect_left(good, True, key=lambda g: bool(passes(claim, g, total[0], confidence)))
    if first == len(good):
        raise _unproven(claim, confidence, len(sample.actual), int(good[-1]), int(total[0]), 1)
    size = float(np.median(np.abs(sample.utilities[np.isfinite(sample.utilities)]))) or 1.0
    nudges = (prices[first] + 1e-4 * size) * np.array([1e-9, 1e-7, 1e-5, 1e-3])
    return np.append([] if first else [0.0], prices[first] + nudges)[:, None]


def _path(
    pilot: Sample, claims: Sequence[Claim], ratio: float, confidence: float
) -> tuple[Sequence[Claim], Array]:
    """Candidates x claims. `ratio` is the size of the pilot over that of the test."""
    from scipy.special import ndtri

    margins = ndtri(confidence) * math.sqrt(ratio) + _MARGINS * math.sqrt(1 + ratio)
    options = []
    has_pivot = any(claim.action is not None and not claim.fixed_total for claim in claims)
    for way in (0, 0.5, 1) if has_pivot else (0,):
        pivoted = [claim.pivoted(way) for claim in claims]
        solver = _Solver(Priced(pilot, pivoted))
        corners = [solver.solve(margin) for margin in margins]
        # The path starts where the weakest claim is strongest, since a failure there ends it.
        start = int(np.argmax([min(reached, margins[0]) for _, reached in corners]))
        reached = corners[start][1]
        onward = [c for (c, r), m in zip(corners, margins, strict=True) if min(r, reached) >= m]
        options.append((reached, pivoted, [corners[start][0], *onward, np.zeros(len(claims))]))
        if reached >= margins[3]:
            break
    _, claims, found = max(options, key=lambda option: option[0])
    points = np.array(found)
    places = np.arange((len(points) - 1) * _STEPS_BETWEEN + 1) / _STEPS_BETWEEN
    path = np.column_stack([np.interp(places, range(len(points)), each) for each in points.T])
    return claims, path[np.append(True, np.diff(path, axis=0).any(axis=1))]


class _Solver:
    """Finds the lowest settings at which every claim holds on the pilot, one claim at a time."""

    def __init__(self, priced: Priced) -> None:
        self.priced, self.settings = priced, np.zeros(len(priced.claims))
        self._sweeps: dict[tuple[float, ...], tuple[Sweep, Array]] = {}

    def _margins(self, j: int) -> tuple[Sweep, Array]:
        """Claim j's sweep, and by how many standard errors each entry is above the level."""
        key = j, *self.settings[:j], *self.settings[j + 1 :]
        if key not in self._sweeps:
            sweep, level = self.priced.sweep(j, self.settings), self.priced.claims[j].level
            errors = np.sqrt(np.maximum(sweep.total, 1) * level * (1 - level))
            margins = np.where(sweep.total, (sweep.good - level * sweep.total) / errors, -np.inf)
            self._sweeps[key] = sweep, margins
        return self._sweeps[key]

    def solve(self, margin: float) -> tuple[Array, float]:
        """Settings that give each claim that margin, or the most it can have; and the least had."""
        self.settings = np.zeros(len(self.settings))
        # Each solution starts from no prices, where the same sweeps serve again. Others may go.
        self._sweeps = {key: sweep for key, sweep in self._sweeps.items() if not any(key[1:])}
        count, steady = len(self.settings), 0
        for turn in range(_ROUNDS * count):
            j = turn % count
            sweep, margins = self._margins(j)
            wanted = min(margin, margins.max())
            if self._margin_now(j) < wanted:
                self.settings[j] = self._within(j, sweep, int((margins >= wanted).argmax()))
                steady = 0
            steady += 1
            if steady == count:
                break
        return self.settings, min(map(self._margin_now, range(count)))

    def _margin_now(self, j: int) -> float:
        sweep, margins = self._margins(j)
        return float(margins[np.searchsorted(sweep.settings[1:], self.settings[j])])

    def _within(self, j: int, sweep: Sweep, entry: int) -> float:
        """A setting well inside an entry, since rows of the test may tie with those at its ends."""
        low = sweep.settings[entry]
        beyond = 1.0 if self.priced.claims[j].action is None else 2 * low or 1.0
        high = sweep.settings[entry + 1] if entry + 1 < len(sweep.settings) else beyond
        return float(low + 0.4321 * (high - low)) if entry else 0.0


def _fewest(claim: Claim, confidence: float) -> int:
    """The fewest counted rows that can pass, if all are good."""
    return math.ceil(math.log(1 - confidence) / math.log(claim.level))


def _too_few(
    claim: Claim, confidence: float, rows: int, available: int, needed: int
) -> NoSolutionError:
    target = claim.target
    by_outcome = isinstance(target, Rate) and target.among == "outcome"
    kind = (
        f" with the outcome {target.outcome!r}" if isinstance(target, Rate) and by_outcome else ""
    )
    in_all = math.ceil(needed * rows / max(available, 1))
    return NoSolutionError(
        f"To promise with {percent(confidence)} confidence that {target} takes at least "
        f"{needed:,} rows{kind}, and there are {available:,}."
        + (
            f" At this balance, that is about {in_all:,} rows in all." if kind and available else ""
        ),
        _more_rows(in_all),
    )


def _more_rows(rows: int) -> Advice:
    return Advice(
        "more_rows", "Give more rows, or lower the target or confidence=.", {"rows": rows}
    )


def _unproven(
    claim: Claim, confidence: float, rows: int, good: int, total: int, claims: int
) -> NoSolutionError:
    """The error when even the most cautious policy found has only `good` out of `total`."""
    from scipy.special import ndtri

    beside = " beside the other targets" if claims > 1 else ""
    seen = f"The most cautious policy found{beside} has {shown(claim, good, total):,} of {total:,}"
    share, level = good / max(total, 1), claim.level
    if share <= level:
        return NoSolutionError(
            f"These rows give no way to promise that {claim.target}. {seen} in the test. Ease the "
            "target, give more rows or better scores, or add an action for the doubtful rows."
        )
    # So many rows pass nine times in ten, if the share that was seen is the true one.
    errors = ndtri(confidence) * math.sqrt(level * (1 - level))
    errors += ndtri(0.9) * math.sqrt(share * (1 - share))
    needed = max((errors / (share - level)) ** 2 + 1 / (share - level), _fewest(claim, confidence))
    in_all = math.ceil(rows * max(needed / total, 1.1))
    return NoSolutionError(
        f"{rows:,} rows are too few to promise with {percent(confidence)} confidence that "
        f"{claim.target}. {seen} in the test; at that rate it takes about {in_all:,} rows.",
        _more_rows(in_all),
    )


def shown(claim: Claim, good: int, total: int) -> int:
    """The count that the target speaks of, which for an upper bound is that of the bad rows."""
    upper = isinstance(claim.target, Rate) and claim.target.at_least is None
    return total - good if upper else good
