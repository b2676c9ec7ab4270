"""A forecast of one family that is shifted, scaled and clipped, inside kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_utility._engine.jit import compiled, inheriting
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.kernels.ties import EPSILON
from polars_utility._engine.lanes import Array
from polars_utility.forecast import pieces as layout
from polars_utility.forecast.family import REACHED, DistributionDefaults, Rows
from polars_utility.forecast.pieces import atoms_of, set_certain
from polars_utility.forecast.rounding import moved


@inheriting(DistributionDefaults)
class Moved(NamedTuple):
    """It is `shift + scale * base`, clipped to the bounds."""

    base: Any
    shift: float
    scale: float
    lower: float
    upper: float

    def read(self, rows: Rows, row: int, scratch: Array) -> Moved:
        shift, scale = number(rows.moves, 1, row), number(rows.moves, 2, row)
        lower, upper = number(rows.moves, 3, row), number(rows.moves, 4, row)
        return Moved(self.base.read(rows, row, scratch), shift, scale, lower, upper)

    def valid(self) -> bool:
        finite = abs(self.shift) < math.inf and abs(self.scale) < math.inf
        return finite and self.lower < math.inf and self.upper > -math.inf and self.base.valid()

    def placed(self, value: float) -> float:
        if self.lower == self.upper:
            return self.lower
        x = moved(self.shift, self.scale, value)
        return self.lower if x < self.lower else self.upper if x > self.upper else x

    def unplaced(self, x: float, strict: bool) -> float:
        """The base's values up to this one are those at or below `x`, or if strict, below it.

        Under a negative scale it is the others. An atom that meets `x` but for rounding meets it.
        """
        value = (x - self.shift) / self.scale
        blur = 4 * EPSILON * (abs(x) + abs(self.shift)) / abs(self.scale)
        near = self.base.atom(value + blur, -1)
        if not near >= value - blur:
            return value
        return near if (self.scale > 0) != strict else np.nextafter(near, -math.inf)  # type: ignore[no-any-return]

    def mass_below(self, x: float, strict: bool) -> float:
        if x < self.lower or (x == self.lower and (strict or x == -math.inf)):
            return 0.0
        if x > self.upper or (x == self.upper and not strict):
            return 1.0
        mass: float = self.base.cdf(self.unplaced(x, strict))
        return mass if self.scale > 0 else 1 - mass

    def atom_below(self, x: float, strict: bool) -> float:
        if x < self.lower or (x == self.lower and strict):
            return -math.inf
        if x > self.upper or (x == self.upper and not strict):
            return self.upper
        value = self.unplaced(x, strict)
        if self.scale > 0:
            return self.placed(self.base.atom(value, -1))
        return self.placed(self.base.atom(np.nextafter(value, math.inf), 1))

    def cdf(self, x: float) -> float:
        return self.mass_below(x, False)

    def recalled_quantile(self, level: float, memo: Array) -> float:
        value = self.base.recalled_quantile(level if self.scale > 0 else 1 - level, memo)
        if self.scale < 0 and level < 1 and self.base.atom(value, -1) == value:
            # Where the base stays at that level across a gap, the far end is now the smaller.
            beyond = self.base.atom(np.nextafter(value, math.inf), 1)
            before = self.base.cdf(np.nextafter(beyond, -math.inf))
            value = beyond if beyond < math.inf and 1 - before >= level * REACHED else value
        return self.placed(value)

    def unclipped_shortfall(self, x: float) -> float:
        value = (x - self.shift) / self.scale
        if self.base.finite_moments() <= 1:
            return math.nan
        surplus: float = self.base.shortfall(value)
        if self.scale > 0:
            return self.scale * surplus
        return -self.scale * float(max(surplus + (self.base.average() - value), 0.0))

    def shortfall(self, x: float) -> float:
        if x <= self.lower or self.lower == self.upper:
            return max(x - self.upper, 0.0)
        floor = self.unclipped_shortfall(self.lower) if self.lower > -math.inf else 0.0
        return self.unclipped_shortfall(min(x, self.upper)) - floor + max(x - self.upper, 0.0)

    def average(self) -> float:
        if self.lower == self.upper:
            return self.lower
        mean: float = self.shift + self.scale * self.base.average()
        # A far bound would only add its own rounding error.
        if self.upper < math.inf and self.mass_below(self.upper, True) < 1:
            return self.upper - self.shortfall(self.upper)
        if self.lower > -math.inf and self.cdf(self.lower) > 0:
            return mean + self.unclipped_shortfall(self.lower)
        return mean if self.base.finite_moments() > 1 else math.nan

    def is_unclipped(self) -> bool:
        return self.lower == -math.inf and self.upper == math.inf

    def variance(self) -> float:
        return self.scale**2 * float(self.base.variance()) if self.is_unclipped() else math.nan

    def log_mgf(self, a: float) -> float:
        result: float = self.base.log_mgf(a * self.scale)
        open_ended = abs(self.upper if a > 0 else self.lower) == math.inf
        return result if self.is_unclipped() or (open_ended and result == math.inf) else math.nan

    def finite_moments(self) -> float:
        return math.inf if self.upper - self.lower < math.inf else self.base.finite_moments()

    def centre(self) -> float:
        return self.placed(self.base.centre()) if self.is_unclipped() else math.nan

    def atom(self, x: float, side: int) -> float:
        """Only losses ask, and only below."""
        return self.atom_below(x, False)

    def describe(self, pieces: Array, pool: Array, used: int) -> int:
        piece = pieces[0]
        if self.lower == self.upper:
            return set_certain(piece, pool, used, self.lower)
        used = self.base.describe(pieces, pool, used)
        piece[layout.SHIFT], piece[layout.SCALE] = self.shift, self.scale
        piece[layout.LOWER], piece[layout.UPPER] = self.lower, self.upper
        if used >= 0 and piece[layout.KIND] == layout.ATOMS:
            atoms = pool[atoms_of(piece)]
            for i in range(0, len(atoms), 2):
                atoms[i] = self.placed(atoms[i])
            if self.scale < 0:
                _reverse(piece, atoms)
        return used  # type: ignore[no-any-return]


@compiled
def _reverse(piece: Array, atoms: Array) -> None:
    size = len(atoms) // 2
    for i in range(size // 2 * 2):
        other = 2 * (size - 1 - i // 2) + i % 2
        atoms[i], atoms[other] = atoms[other], atoms[i]
    piece[layout.FIRST], piece[layout.STOP] = size - piece[layout.STOP], size - piece[layout.FIRST]
    piece[layout.CUT_LOW], piece[layout.CUT_HIGH] = piece[layout.CUT_HIGH], piece[layout.CUT_LOW]
