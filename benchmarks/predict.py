"""`predict` against vectorised NumPy and SciPy, hand-written Polars, and SciPy row by row."""

import math

import numpy as np
import polars as pl
from scipy import integrate, optimize, special, stats

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case, as_array, reading, same, through_interfaces
from polars_utility import forecast, losses


def case(name, frame, expression, peers, **options):
    ours = through_interfaces(frame, expression)
    return Case(f"{name} {data.short(frame.height)}", ours, peers, 2, reading(frame), **options)


def by_hand(frame, expression):
    return lambda: frame.lazy().select(expression).collect()


def parametric(rows):
    mean, sd, under = (data.rng.uniform(1, top, rows) for top in (60, 10, 9))
    frame = pl.DataFrame({"mean": mean, "sd": sd, "under": under})
    two, level = frame.drop("under"), under / (under + 2)
    normal, fixed, by_row = (
        forecast.normal(mean="mean", sd="sd"),
        losses.linear(3, 1),
        losses.linear("under", 2),
    )
    z = special.ndtri(0.75)
    peers = {
        "NumPy": lambda: mean + z * sd,
        "Polars": by_hand(two, pl.col("mean") + z * pl.col("sd")),
    }
    yield case("normal, linear", two, pu.predict(normal, fixed), peers)
    peers = {"SciPy": lambda: mean + sd * special.ndtri(under / (under + 2))}
    yield case("normal, linear by row", frame, pu.predict(normal, by_row), peers)

    def risk(order):
        gap = (order - mean) / sd
        surplus = sd * (gap * special.ndtr(gap) + np.exp(-gap * gap / 2) / math.sqrt(2 * math.pi))
        return (under + 2) * surplus + under * (mean - order)

    def in_packs():
        low = np.floor((mean + sd * special.ndtri(level)) / 6) * 6
        return np.where(risk(low + 6) < risk(low), low + 6, low)

    yield case("normal, in packs", frame, pu.predict(normal, by_row, step=6), {"SciPy": in_packs})
    yield case(
        "normal, expected_at",
        frame,
        pu.expected_at(normal, by_row, 30),
        {"SciPy": lambda: -risk(30)},
    )

    def intervals():
        low, high = (special.ndtr((edge - mean) / sd) for edge in (10, 30))
        return np.column_stack([low, high - low, 1 - high])

    yield case(
        "normal, to_probabilities",
        two,
        pu.to_probabilities(normal, [10, 30], range(3)),
        {"SciPy": intervals},
    )
    few, head = frame.head(rows // 10), slice(rows // 10)
    peers = {"SciPy": lambda: sd[head] * special.gammaincinv(mean[head], level[head])}
    yield case(
        "gamma, linear by row",
        few,
        pu.predict(forecast.gamma(shape="mean", scale="sd"), by_row),
        peers,
    )
    peers = {"SciPy": lambda: stats.poisson.ppf(level[head], mean[head])}
    yield case(
        "poisson, linear by row", few, pu.predict(forecast.poisson(mean="mean"), by_row), peers
    )


def empirical(rows, size):
    draws = data.rng.gamma(3, size=(rows, size))
    frame, samples, rank = (
        data.as_frame(draws, "Array"),
        forecast.samples("p"),
        math.ceil(0.75 * size) - 1,
    )
    peers = {
        "NumPy": lambda: np.sort(draws, axis=1)[:, rank],
        "NumPy partition": lambda: np.partition(draws, rank, axis=1)[:, rank],
        "Polars": by_hand(frame, pl.col("p").arr.sort().arr.get(rank)),
    }
    yield case(f"{size} samples, linear", frame, pu.predict(samples, losses.linear(3, 1)), peers)
    peers = {"NumPy": lambda: draws.mean(axis=1), "Polars": by_hand(frame, pl.col("p").arr.mean())}
    yield case(f"{size} samples, squared", frame, pu.predict(samples, losses.squared()), peers)

    def expectile():
        x, previous = draws.mean(axis=1), 0
        while not np.array_equal(x, previous):
            weights = np.where(draws > x[:, None], 4.0, 1.0)
            x, previous = np.einsum("ij,ij->i", weights, draws) / weights.sum(axis=1), x
        return x

    yield case(
        f"{size} samples, lopsided squared",
        frame,
        pu.predict(samples, losses.squared(4, 1)),
        {"NumPy": expectile},
    )


def grid(rows):
    levels = np.linspace(0.1, 0.9, 9)
    values = special.ndtri(levels) + data.rng.normal(0, 0.05, (rows, 9))
    frame = data.as_frame(values).with_columns(level=data.rng.uniform(0.1, 0.9, rows))
    level = frame["level"].to_numpy()

    def interpolated():
        ordered, index = np.sort(values, axis=1), np.arange(rows)
        place = (level - 0.1) * 10
        below = place.astype(int)
        low = ordered[index, below]
        return low + (place - below) * (ordered[index, below + 1] - low)

    quantiles = forecast.quantiles(dict(zip(levels, frame.columns, strict=False)))
    return case(
        "9 quantiles, linear by row",
        frame,
        pu.predict(quantiles, losses.pinball("level")),
        {"NumPy": interpolated},
    )


def lopsided(actual, prediction):
    return (
        -math.exp(prediction - actual)
        if actual < prediction
        else -math.exp(3 * (actual - prediction))
    )


def function(rows, sample=100):
    frame = pl.DataFrame({"mean": data.rng.normal(size=rows), "sd": data.rng.uniform(0.1, 2, rows)})

    def one_row(mean, sd):
        def risk(d):
            def integrand(y):
                return -lopsided(y, d) * math.exp(-0.5 * ((y - mean) / sd) ** 2)

            ends = (mean - 14 * sd, d), (d, mean + 14 * sd)
            return sum(integrate.quad(integrand, *piece)[0] for piece in ends)

        return optimize.minimize_scalar(
            risk, bounds=(mean - 5 * sd, mean + 5 * sd), options={"xatol": 1e-6 * sd}
        ).x

    return Case(
        f"normal, a user's function {data.short(rows)}",
        through_interfaces(
            frame, pu.predict(forecast.normal(mean="mean", sd="sd"), pu.UtilityFunction(lopsided))
        ),
        {"SciPy by row": lambda: np.array([one_row(*row) for row in frame.head(sample).rows()])},
        100,
        agree=lambda ours, theirs: same(as_array(ours)[:sample], theirs, 2e-6),
        peer_scale=rows / sample,
    )


def cases(only):
    yield from parametric(2_000_000)
    yield from empirical(400_000, 40)
    yield from empirical(30_000, 500)
    yield grid(1_000_000)
    yield function(10_000)
    # No code was tuned to the shapes from here on.
    yield from empirical(90_000, 150)
