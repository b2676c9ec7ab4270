"""Dips of a user's function that are far narrower than the scan, against brute force."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from polars_utility import forecast as f

ROWS, LEVELS = 6, np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
# Every window below has its ends on this grid, or a whole cell of it inside.
GRID = np.arange(1000 * 64 + 1) / 64
OPTIONS = [{}, {"bounds": (0, 1000)}, {"step": 1}, {"step": 0.25, "bounds": (150, 600)}]


def stocking(actual, q):
    return max(3 * (actual - q), q - actual)


class Atoms:
    def __init__(self, values, weights):
        self.values, self.ends = values, np.append(0, np.cumsum(weights))
        self.sums = np.append(0, np.cumsum(weights * values))

    def cdf(self, x):
        return self.ends[np.searchsorted(self.values, x, "right")]

    def left_over(self, q):
        return q * self.cdf(q) - self.sums[np.searchsorted(self.values, q, "right")]


class Density:
    def __init__(self, cdf):
        self.cdf, self.xs = cdf, np.linspace(-500, 2500, 300_001)
        heights = cdf(self.xs)
        self.areas = np.append(0, np.cumsum(heights[1:] + heights[:-1]) * 0.005)

    def left_over(self, q):
        return np.interp(q, self.xs, self.areas)


def forecasts(kind, rng):
    """A frame, its forecast, and each row's distribution for the reference."""
    mean, sd = rng.uniform(250, 520, ROWS), rng.uniform(5, 70, ROWS)
    frame, pairs = pl.DataFrame({"mean": mean, "sd": sd}), list(zip(mean, sd, strict=True))
    if kind == "normal":
        return frame, f.normal(mean="mean", sd="sd"), [Density(stats.norm(*p).cdf) for p in pairs]
    if kind == "gamma":
        laws = [Density(stats.gamma(m / s, scale=s).cdf) for m, s in pairs]
        return frame, f.gamma(shape=pl.col("mean") / pl.col("sd"), scale="sd"), laws
    if kind == "count":
        counts = np.arange(1200.0)
        laws = [Atoms(counts, stats.poisson.pmf(counts, m)) for m in mean]
        return frame, f.poisson(mean="mean"), laws
    size = len(LEVELS) if kind == "quantiles" else 7 if kind == "few" else 300
    draws = np.sort(rng.normal(mean, sd, (size, ROWS)).T)
    frame = frame.with_columns(draws=pl.Series(draws.tolist()))
    if kind == "quantiles":
        laws = [Density(lambda x, row=row: np.interp(x, row, LEVELS)) for row in draws]
        return frame, f.quantiles(values="draws", levels=pl.lit(LEVELS.tolist())), laws
    return frame, f.samples("draws"), [Atoms(row, np.full(size, 1 / size)) for row in draws]


def between(law, low, high):
    return law.cdf(high) - law.cdf(np.nextafter(low, -np.inf))


DEALS, SPOT, PALLETS, PALLET = np.array([[311.5, 312.0], [455.0, 455.25]]), (433.0, 0.5), 9, 47


def on_deal(q):
    return DEALS[0, 0] < q < DEALS[0, 1] or DEALS[1, 0] < q < DEALS[1, 1]


def near(centre):
    return lambda a, q: stocking(a, q) - 90 * (abs(q - centre) <= 0.5)


def inside(q, low, high):
    return (low <= q) & (q <= high)


# Each function, and the expected value of what it takes off `stocking`.
CASES = {
    "window": (
        lambda a, q: stocking(a, q) - (90 if 480 <= q <= 482 else 0),
        lambda law, q, at: 90 * inside(q, 480, 482),
    ),
    "point": (lambda a, q: stocking(a, q) - 200 * (q == 500), lambda law, q, at: 200 * (q == 500)),
    "parameter": (
        lambda a, q, at: stocking(a, q) - 0.2 * q * (at < q < at + 0.25),
        lambda law, q, at: 0.2 * q * ((at < q) & (q < at + 0.25)),
    ),
    "closure": (near(337), lambda law, q, at: 90 * (abs(q - 337) <= 0.5)),
    "array in a helper": (
        lambda a, q: stocking(a, q) - 90 * on_deal(q),
        lambda law, q, at: 90 * sum((low < q) & (q < high) for low, high in DEALS),
    ),
    "product": (
        lambda a, q: stocking(a, q) - 90 * ((q - PALLETS * PALLET) ** 2 <= 0.25),
        lambda law, q, at: 90 * ((q - 423) ** 2 <= 0.25),
    ),
    "bump from a tuple": (
        lambda a, q: stocking(a, q) - 90 * math.exp(-(((q - SPOT[0]) / SPOT[1]) ** 2)),
        lambda law, q, at: 90 * np.exp(-(((q - 433) / 0.5) ** 2)),
    ),
    "periodic": (
        lambda a, q: stocking(a, q) - 0.05 * q * (q % 48 < 1),
        lambda law, q, at: 0.05 * q * (q % 48 < 1),
    ),
    "periodic, shifted": (
        lambda a, q: stocking(a, q) - 25 * ((q - 5) % 36 == 0),
        lambda law, q, at: 25 * ((q - 5) % 36 == 0),
    ),
    "buy-back": (
        lambda a, q, at: stocking(a, q) - 0.9 * max(q - a, 0) * (abs(q - at) <= 0.25),
        lambda law, q, at: 0.9 * law.left_over(q) * (abs(q - at) <= 0.25),
    ),
    "exact": (
        lambda a, q: stocking(a, q) - 9000 * (abs(a - q) <= 1 / 64),
        lambda law, q, at: 9000 * between(law, q - 1 / 64, q + 1 / 64),
    ),
    "band": (
        lambda a, q: stocking(a, q) - 90_000 * (40.25 <= q - a <= 40.375),
        lambda law, q, at: 90_000 * between(law, q - 40.375, q - 40.25),
    ),
    "far band": (
        lambda a, q: stocking(a, q) - 900_000 * (abs(q - a - 200) <= 0.125),
        lambda law, q, at: 900_000 * between(law, q - 200.125, q - 199.875),
    ),
    "ratio": (
        lambda a, q: stocking(a, q) - 90_000 * (q / 1.1003 <= a <= q / 1.1001),
        lambda law, q, at: 90_000 * between(law, q / 1.1003, q / 1.1001),
    ),
    "outcome": (
        lambda a, q, at: stocking(a, q) - 3 * min(q, 600) * (at <= a <= at + 0.5),
        lambda law, q, at: 3 * np.minimum(q, 600) * between(law, at, at + 0.5),
    ),
}


@pytest.fixture(scope="module")
def worlds():
    rng = np.random.default_rng(7)
    found = []
    for kind in "normal", "gamma", "count", "few", "many", "quantiles":
        frame, forecast, laws = forecasts(kind, rng)
        at = np.rint(frame["mean"] + frame["sd"] * rng.uniform(-1, 2, ROWS))
        found.append((kind, frame.with_columns(at=at), forecast, laws))
    return found


def risk(law, rebate, q, at):
    mean = 2400 - law.left_over(2400)
    return 4 * law.left_over(q) + 3 * (mean - q) - rebate(law, q, at)


@pytest.mark.parametrize("name", CASES)
def test_no_allowed_value_is_better(name, worlds):
    function, rebate = CASES[name]
    loss = pu.LossFunction(function, **{"at": "at"} if function.__code__.co_argcount > 2 else {})
    wrong = []
    for kind, frame, forecast, laws in worlds:
        found = frame.select(
            pu.predict(forecast, loss, **options).alias(str(i)) for i, options in enumerate(OPTIONS)
        )
        utilities = frame.select(pu.expected_at(forecast, loss, pl.col("at") + 1 / 3)).to_series()
        for law, at, row, utility in zip(laws, frame["at"], found.rows(), utilities, strict=True):
            if -utility != pytest.approx(risk(law, rebate, at + 1 / 3, at), abs=1e-4):
                wrong.append((kind, "expected_at", at))
            risks = risk(law, rebate, GRID, at)
            for options, q in zip(OPTIONS, row, strict=True):
                allowed = inside(GRID, *options.get("bounds", (0, 1000)))
                allowed &= GRID % options.get("step", 1 / 64) == 0
                # The reference may round an end of a band the other way.
                ours = risk(law, rebate, q + np.array([0, -1e-11, 1e-11]), at).min()
                if ours > risks[allowed].min() + 1e-4:
                    wrong.append((kind, options, q, GRID[allowed][risks[allowed].argmin()]))
    assert not wrong


def test_windows_and_bumps_of_any_scale():
    def loss(a, q, at, width, depth, sd, flat):
        z = (q - at) / width
        return ((a - q) / sd) ** 2 - depth * (1.0 * (abs(z) < 1) if flat else math.exp(-z * z))

    rng = np.random.default_rng(1)
    sd, z = 10 ** rng.uniform(-2, 5, 200), rng.uniform(0.5, 20, 200) * rng.choice([-1, 1], 200)
    frame = pl.DataFrame({"mean": 50 * sd, "sd": sd, "at": (50 + z) * sd, "depth": 1.1 * z * z})
    frame = frame.with_columns(width=sd * 10 ** rng.uniform(-5, -1, 200), flat=np.arange(200) % 2)
    function = pu.LossFunction(loss, **{name: name for name in frame.columns[1:]})
    for forecast in f.normal(mean="mean", sd="sd"), f.point("mean"):
        miss = (pu.predict(forecast, function) - pl.col("at")).abs() / pl.col("width")
        assert frame.select(miss.max()).item() < 1 + 1e-6


def test_a_window_between_small_whole_numbers():
    loss = pu.LossFunction(lambda a, q: max(3 * (a - q), q - a) - 9000 * (148 <= q <= 149))
    found = pl.select(pu.predict(f.normal(mean=900, sd=900), loss)).item()
    assert found == pytest.approx(149)


def test_annotations_are_not_evaluated():
    def loss(actual: Units, order: Units, *, over: Price = 1.0):  # noqa: F821
        return max(3 * (actual - order), over * (order - actual))

    found = pl.select(pu.predict(f.normal(mean=100, sd=10), pu.LossFunction(loss))).item()
    assert found == pytest.approx(stats.norm.ppf(0.75, 100, 10))


def test_a_window_is_found_among_too_many_counts_to_try():
    loss = pu.LossFunction(lambda a, q, at: stocking(a, q) - 9000 * (q == at), at=4_001_237)
    assert pl.select(pu.predict(f.poisson(mean=4e6), loss, step=1)).item() == 4_001_237


def test_a_band_of_errors_leaves_a_density_s_optimum_smooth():
    loss = pu.LossFunction(lambda a, q: ((a - q) / 768) ** 2 - 3.25 * (abs(q - a + 673) < 413.5))
    means, q = np.linspace(0, 60_000, 40), np.arange(-400, 0, 0.01)
    band = stats.norm.cdf(q + 673 + 413.5, scale=768) - stats.norm.cdf(q + 673 - 413.5, scale=768)
    found = pl.select(pu.predict(f.normal(mean=pl.lit(pl.Series(means)), sd=768), loss)).to_series()
    assert found.to_numpy() - means == pytest.approx(
        q[np.argmin((q / 768) ** 2 - 3.25 * band)], abs=0.02
    )


def test_hindsight_knows_of_the_window():
    outcomes = np.linspace(100, 800, 70_001)
    at_window, nearest = (
        np.maximum(3 * (outcomes - q), q - outcomes) - 90 for q in (480, outcomes.clip(480, 482))
    )
    wanted = np.average(at_window - nearest.clip(max=0), weights=stats.norm.pdf(outcomes, 450, 40))
    found = pu.explain(f.normal(mean=450, sd=40), pu.LossFunction(CASES["window"][0]))
    assert pl.select(found).item()["information_value"] == pytest.approx(wanted, rel=1e-4)
