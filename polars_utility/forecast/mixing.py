"""A mixture of moved forecasts, inside kernels."""

import math
from typing import Any, NamedTuple

from polars_utility._engine.jit import compiled, inheriting, inlined
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.forecast import pieces as layout
from polars_utility.forecast.family import MEMO, REACHED, DistributionDefaults, Rows

# What a mixture can ask of a component. The first two have a strict form, which is one higher.
_MASS, _ATOM, _QUANTILE, _SHORTFALL, _AVERAGE, _VARIANCE, _LOG_MGF, _MOMENTS = 0, 2, *range(4, 10)


@inlined
class Either(NamedTuple):
    """A chain of the `Moved` families in a mixture. `kind` counts the links to the right one."""

    head: Any
    rest: Any

    def read(self, rows: Rows, row: int, scratch: Array) -> Mixture:
        return Mixture(self, rows, row, scratch)

    def answer(self, kind: int, rows: Rows, row: int, scratch: Array, asked: int, x: float) -> Any:
        if kind:
            return self.rest.answer(kind - 1, rows, row, scratch, asked, x)
        part = self.head.read(rows, row, scratch[MEMO:])
        if asked < _ATOM:
            return part.mass_below(x, asked > _MASS)
        if asked < _QUANTILE:
            return part.atom_below(x, asked > _ATOM)
        if asked == _QUANTILE:
            return part.recalled_quantile(x, scratch)
        if asked == _SHORTFALL:
            return part.shortfall(x)
        if asked == _AVERAGE:
            return part.average()
        if asked == _VARIANCE:
            return part.variance()
        return part.log_mgf(x) if asked == _LOG_MGF else part.finite_moments()

    def valid_part(self, kind: int, rows: Rows, row: int, scratch: Array) -> Any:
        if kind:
            return self.rest.valid_part(kind - 1, rows, row, scratch)
        return self.head.read(rows, row, scratch[MEMO:]).valid()

    def describe_part(
        self, kind: int, rows: Rows, row: int, scratch: Array, pieces: Array, pool: Array, used: int
    ) -> Any:
        if kind:
            return self.rest.describe_part(kind - 1, rows, row, scratch, pieces, pool, used)
        return self.head.read(rows, row, scratch[MEMO:]).describe(pieces, pool, used)


@inlined
class Neither(NamedTuple):
    """The end of that chain, which is never reached."""

    unused: float = 0.0  # Numba cannot pass an empty tuple.

    def answer(self, kind: int, rows: Rows, row: int, scratch: Array, asked: int, x: float) -> Any:
        return math.nan

    def valid_part(self, kind: int, rows: Rows, row: int, scratch: Array) -> Any:
        return False

    def describe_part(
        self, kind: int, rows: Rows, row: int, scratch: Array, pieces: Array, pool: Array, used: int
    ) -> Any:
        return -1


@inheriting(DistributionDefaults)
class Mixture(NamedTuple):
    """One row's components. Each has a stretch of the scratch, and is read when it is asked."""

    families: Either
    rows: Rows
    row: int
    scratch: Array

    def weight(self, i: int) -> float:
        return number(self.rows.moves, 5 * i, self.row)

    def component(self, i: int) -> tuple[int, Rows, Array]:
        rows, at, room = self.rows, self.rows.parts[i], MEMO + 2 * self.rows.longest
        own = Rows(
            rows.sources[at[1] : at[2]], rows.offsets[at[3] : at[4]], rows.paired[at[5] : at[6]],
            rows.paired_offsets[at[7] : at[8]], rows.longest, rows.moves[5 * i :], rows.parts,
        )  # fmt: skip
        return at[0], own, self.scratch[i * room : (i + 1) * room]

    def valid(self) -> bool:
        total = 0.0
        for i in range(len(self.rows.parts)):
            kind, rows, scratch = self.component(i)
            total += self.weight(i)
            if self.weight(i) and not self.families.valid_part(kind, rows, self.row, scratch):
                return False
        return total > 0

    def describe(self, pieces: Array, pool: Array, used: int) -> int:
        for i in range(len(self.rows.parts)):
            kind, rows, scratch = self.component(i)
            if self.weight(i) and used >= 0:
                rest = pieces[i:]
                used = self.families.describe_part(kind, rows, self.row, scratch, rest, pool, used)
            pieces[i, layout.WEIGHT] = self.weight(i)
        return used

    def cdf(self, x: float) -> float:
        return min(_poll(self, _MASS, x)[0], 1.0)

    def atom(self, x: float, side: int) -> float:
        """Only losses ask, and only below."""
        return _poll(self, _ATOM, x)[2]

    def average(self) -> float:
        return _poll(self, _AVERAGE, 0.0)[0]

    def shortfall(self, x: float) -> float:
        return _poll(self, _SHORTFALL, x)[0]

    def finite_moments(self) -> float:
        return _poll(self, _MOMENTS, 0.0)[1]

    def variance(self) -> float:
        mean, total = self.average(), _poll(self, _VARIANCE, 0.0)[0]
        for i in range(len(self.rows.parts)):
            if self.weight(i):
                total += self.weight(i) * (_ask(self, i, _AVERAGE, 0.0) - mean) ** 2
        return total

    def log_mgf(self, a: float) -> float:
        mean, top, total, small = self.average(), 0.0, 0.0, 0.0
        for i in range(len(self.rows.parts)):
            if self.weight(i):
                own = _ask(self, i, _LOG_MGF, a)
                if own == math.inf:
                    return own
                own += a * (_ask(self, i, _AVERAGE, 0.0) - mean)
                small += self.weight(i) * math.expm1(own)
                highest = max(top, own)
                total = total * math.exp(top - highest) + self.weight(i) * math.exp(own - highest)
                top = highest
        return top + math.log(total) if top > 1 else math.log1p(small)

    def recalled_quantile(self, level: float, memo: Array) -> float:
        return _quantile(self, level)


@inlined
def _ask(mixture: Mixture, i: int, asked: int, x: float) -> float:
    return _poll_some(mixture, i, i + 1, asked, x)[1]


@inlined
def _poll(mixture: Mixture, asked: int, x: float) -> tuple[float, float, float]:
    return _poll_some(mixture, 0, len(mixture.rows.parts), asked, x)


@compiled
def _poll_some(
    mixture: Mixture, first: int, stop: int, asked: int, x: float
) -> tuple[float, float, float]:
    """The weighted sum, the least and the greatest of these components' answers."""
    mean, least, greatest = 0.0, math.inf, -math.inf
    for i in range(first, stop):
        weight = mixture.weight(i)
        if weight:
            kind, rows, scratch = mixture.component(i)
            answer = mixture.families.answer(kind, rows, mixture.row, scratch, asked, x)
            if math.isnan(answer):
                return answer, answer, answer
            mean, least, greatest = (
                mean + weight * answer,
                min(least, answer),
                max(greatest, answer),
            )
    return mean, least, greatest


@compiled
def _quantile(mixture: Mixture, level: float) -> float:
    """It lies among the components' quantiles: on an atom, or where the `cdf` is continuous."""
    # Each component must make up what the others cannot hold. With extra zeros, that settles it.
    floor = -math.inf
    for i in range(len(mixture.rows.parts) if level < 1 else 0):
        own = (level * REACHED - (1 - mixture.weight(i))) / mixture.weight(i)
        floor = max(floor, _ask(mixture, i, _QUANTILE, own)) if own > 1e-9 else floor
    on_atom = floor > -math.inf and _poll(mixture, _ATOM, floor)[2] == floor
    if on_atom and mixture.cdf(floor) >= level * REACHED:
        return floor
    _, low, high = _poll(mixture, _QUANTILE, level)
    if not (low < high and 0 < level < 1):
        return high if level else low
    low = floor if low < floor < high else low
    below = mixture.cdf(low) - level
    if below >= level * (REACHED - 1):
        return low
    while low < _poll(mixture, _ATOM + 1, high)[2] < high:
        middle = 0.5 * (low + high)
        atom = _poll(mixture, _ATOM, middle)[2]
        x = atom if low < atom < high else middle
        excess = mixture.cdf(x) - level
        if not low < x < high:
            break
        low, high, below = (low, x, below) if excess >= level * (REACHED - 1) else (x, high, excess)
    # Aiming a rounding error low gives the start of a stretch where the `cdf` stays at the level.
    slack = 4 * EPSILON * level
    below, above = below + slack, _poll(mixture, _MASS + 1, high)[0] - level + slack
    width, kept = high - low, 0
    while above > 0 and high - low > 1e-14 * width:
        # This is false position with the Illinois rule, and halving when one end will not move.
        x = low + (high - low) * (below / (below - above) if abs(kept) < 4 else 0.5)
        x = x if low < x < high else 0.5 * (low + high)
        if not low < x < high:
            break
        excess = mixture.cdf(x) - level + slack
        if abs(excess) < 0.5 * slack:
            return x
        if excess >= 0:
            high, above, below, kept = x, excess, below / (2 if kept < 0 else 1), min(kept, 0) - 1
        else:
            low, below, above, kept = x, excess, above / (2 if kept > 0 else 1), max(kept, 0) + 1
    return high
