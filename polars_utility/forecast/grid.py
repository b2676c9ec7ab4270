"""Forecasts given as quantiles, inside kernels."""

import math
from typing import NamedTuple

from polars_utility._engine.jit import inheriting
from polars_utility._engine.kernels.ordering import sort_together
from polars_utility._engine.lanes import Array
from polars_utility.forecast.family import Density, DistributionDefaults, Rows
from polars_utility.forecast.lists import all_finite, copy_row


@inheriting(Density, DistributionDefaults)
class Grid(NamedTuple):
    """Uniform between the values. Each tail is the exponential through the outer two quantiles."""

    values: Array
    levels: Array
    sound: bool

    def read(self, rows: Rows, row: int, scratch: Array) -> Grid:
        values, levels = scratch[: rows.longest], scratch[rows.longest :]
        size = copy_row(rows.sources, rows.offsets, row, values)
        paired = copy_row(rows.paired, rows.paired_offsets, row, levels) == size
        if not (paired and size > 1 and all_finite(values, size)):
            return Grid(values, levels, False)
        # Values that cross are sorted anyway, so it does not matter which level each came with.
        values, levels = values[:size], levels[:size]
        sort_together(values, values[:0])
        sound = False
        for attempt in range(2):
            if not sound:
                if attempt:
                    sort_together(levels, levels[:0])
                sound = levels[0] >= 0 and levels[-1] <= 1
                for i in range(1, size):
                    sound &= levels[i] > levels[i - 1]
        return Grid(values, levels, sound)

    def save(self, into: Array) -> int:
        size = len(self.values)
        for i in range(size):
            into[i], into[size + i] = self.values[i], self.levels[i]
        return 2 * size

    def restored(self, numbers: Array) -> Grid:
        return Grid(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :], True)

    def valid(self) -> bool:
        return self.sound

    def tails(self) -> tuple[float, float, float, float]:
        """The mass and the mean excess of the lower tail, then of the upper."""
        v, levels = self.values, self.levels
        low, high = levels[0], 1 - levels[-1]
        return (
            low, (v[1] - v[0]) / math.log(levels[1] / low),
            high, (v[-1] - v[-2]) / math.log((1 - levels[-2]) / high),
        )  # fmt: skip

    def average(self) -> float:
        v, (low, left, high, right) = self.values, self.tails()
        total = high * (v[-1] - v[0] + right) - low * left
        for i in range(len(v) - 1):
            total += (self.levels[i + 1] - self.levels[i]) * (0.5 * (v[i] + v[i + 1]) - v[0])
        return float(v[0] + total)

    def variance(self) -> float:
        v, mean, (low, left, high, right) = self.values, self.average(), self.tails()
        total = low * ((v[0] - left - mean) ** 2 + left**2)
        total += high * ((v[-1] + right - mean) ** 2 + right**2)
        for i in range(len(v) - 1):
            square = (0.5 * (v[i] + v[i + 1]) - mean) ** 2 + (v[i + 1] - v[i]) ** 2 / 12
            total += (self.levels[i + 1] - self.levels[i]) * square
        return float(total)

    def cdf(self, x: float) -> float:
        v, levels = self.values, self.levels
        if x < v[0] or x >= v[-1]:
            low, left, high, right = self.tails()
            if x < v[0]:
                return low * math.exp((x - v[0]) / left)
            return 1 - high * math.exp((v[-1] - x) / right) if right else 1.0
        t = self.locate(x)
        return float(
            levels[int(t)] + (t % 1) * (levels[min(int(t) + 1, len(v) - 1)] - levels[int(t)])
        )

    def quantile(self, level: float) -> float:
        v, levels = self.values, self.levels
        if not levels[0] <= level <= levels[-1]:
            low, left, high, right = self.tails()
            if level < low:
                return float(v[0] + left * math.log(level / low) if left else v[0])
            return float(v[-1] - right * math.log((1 - level) / high) if right else v[-1])
        i = 0
        while levels[i] < level - 1e-15:
            i += 1
        if levels[i] < level + 1e-15:
            return float(v[i])
        return float(v[i] - (v[i] - v[i - 1]) * (levels[i] - level) / (levels[i] - levels[i - 1]))

    def shortfall(self, x: float) -> float:
        v, (low, left, high, right) = self.values, self.tails()
        if x < v[0]:
            return left * self.cdf(x)
        total = low * left
        for i in range(len(v) - 1):
            if x < v[i + 1]:
                return float(total + (x - v[i]) * 0.5 * (self.levels[i] + self.cdf(x)))
            total += (v[i + 1] - v[i]) * 0.5 * (self.levels[i] + self.levels[i + 1])
        return float(total + x - v[-1] - right * (self.cdf(x) - 1 + high))

    def log_mgf(self, a: float) -> float:
        v, (low, left, high, right) = self.values, self.tails()
        if a * right >= 1 or a * left <= -1:
            return math.inf
        top = v[-1] if a > 0 else v[0]
        total = low * math.exp(a * (v[0] - top)) / (1 + a * left)
        total += high * math.exp(a * (v[-1] - top)) / (1 - a * right)
        for i in range(len(v) - 1):
            span, peak = abs(a) * (v[i + 1] - v[i]), a * (v[i + (a > 0)] - top)
            mean = math.exp(peak) * (-math.expm1(-span) / span if span else 1.0)
            total += (self.levels[i + 1] - self.levels[i]) * mean
        return math.log(total) + a * float(top - self.average())

    def atom(self, x: float, side: int) -> float:
        """A value that is given for two levels holds the mass between them."""
        v, nearest = self.values, math.inf
        for i in range(1, len(v)):
            if v[i] == v[i - 1] and side * v[i] >= side * x:
                nearest = min(nearest, side * v[i])
        return side * nearest

    def panels(self) -> int:
        return len(self.values) - 1

    def point(self, t: float) -> tuple[float, float]:
        v, i = self.values, int(t)
        if 0 <= t < len(v) - 1:
            mass = self.levels[i + 1] - self.levels[i]
            return v[i] + (t - i) * (v[i + 1] - v[i]), math.log(mass)
        low, left, high, right = self.tails()
        beyond = -t if t < 0 else t - (len(v) - 1)
        excess = 0.5 * beyond * beyond
        log_weight = math.log((low if t < 0 else high) * beyond) - excess
        return v[0] - left * excess if t < 0 else v[-1] + right * excess, log_weight

    def locate(self, value: float) -> float:
        v = self.values
        if value < v[0]:
            return -math.sqrt(2 * (v[0] - value) / self.tails()[1])
        for i in range(len(v) - 1):
            if value < v[i + 1]:
                return float(i + (value - v[i]) / (v[i + 1] - v[i]))
        return len(v) - 1 + math.sqrt(2 * (value - v[-1]) / self.tails()[3])
