"""A user's function that is best at a negative prediction."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_utility as pu

f = pu.forecast
SMAPE = pu.LossFunction(lambda a, p: abs(a - p) / (a + p) if a + p else 0.0)
EARLY = pu.LossFunction(lambda actual, prediction: abs(actual - 2 - prediction))


@pytest.mark.parametrize("step", [None, 1])
def test_a_pole_is_refused_and_bounds_give_the_optimum(step):
    items, demand = pl.DataFrame({"mean": [2.5, 6]}), f.poisson(mean="mean")
    for function in pu.predict, pu.explain:
        with pytest.raises(pu.InvalidDataError, match=r"bounds=\(0, None\)"):
            items.select(function(demand, SMAPE, step=step))
    counts, orders = np.arange(60), np.arange(1, 20)[:, None]
    losses = abs(counts - orders) / (counts + orders)
    best = [1 + (losses @ stats.poisson.pmf(counts, mean)).argmin() for mean in items["mean"]]
    found = items.select(pu.predict(demand, SMAPE, step=step, bounds=(0, None)))
    assert found.to_series().to_list() == pytest.approx(best, abs=1e-4)


def test_each_row_is_judged_by_its_own_forecast(select):
    rows = pl.DataFrame({"draws": [[5, 6, 7], [0, 1, 2], None, [-1, 0, 1], [1, 2, 3]]})

    def predicted(**options):
        result = select(rows, pu.predict(f.samples("draws"), EARLY, **options))
        return pytest.approx(result.to_series().to_list(), abs=1e-5)

    assert predicted(strict=False) == [4, None, None, -2, 0]
    assert predicted(bounds=(None, None)) == [4, -1, None, -2, 0]
    assert predicted(choices=range(-3, 9)) == [4, -1, None, -2, 0]


@pytest.mark.parametrize(
    "forecast",
    [
        f.gamma(shape=1, scale=1),
        f.affine(f.poisson(mean=0.2), scale=6),
        f.clip(f.normal(mean=0, sd=1), 0),
    ],
)
def test_any_forecast_that_cannot_be_negative(forecast):
    with pytest.raises(pu.InvalidDataError, match="negative prediction"):
        pl.select(pu.predict(forecast, EARLY))


def test_a_normal_forecast_that_is_far_above_zero():
    demand = f.normal(mean=20, sd=3)
    with pytest.raises(pu.InvalidDataError, match="negative prediction"):
        pl.select(pu.predict(demand, SMAPE))
    assert 19 < pl.select(pu.predict(demand, SMAPE, bounds=(0, None))).item() < 21


def test_a_forecast_that_can_be_negative_needs_no_bounds():
    best = pl.select(pu.predict(f.normal(mean=1, sd=1), EARLY)).item()
    assert best == pytest.approx(-1, abs=1e-4)


@pytest.mark.parametrize(
    ("forecast", "loss", "step"),
    [
        (f.normal(mean=20, sd=10), SMAPE, None),
        (f.normal(mean=2, sd=10), SMAPE, None),
        (f.normal(mean=64.05920704482398, sd=20), SMAPE, None),
        (f.samples(pl.lit([-1.001, 5])), SMAPE, 1),
        (f.normal(mean=2e7, sd=5e6), SMAPE, None),
        (f.quantiles({0.1: 10, 0.5: 20, 0.9: 40}), SMAPE, None),
        (f.samples(pl.lit([-1, 5, 20, 30])), SMAPE, 1),
        (f.normal(mean=20, sd=5), pu.LossFunction(lambda a, p: abs(a - p) / (a + p)), 1),
        (f.normal(mean=20, sd=10), pu.LossFunction(lambda a, p: abs(a - p) / p), None),
    ],
)
def test_a_pole_is_refused_under_a_wide_forecast(forecast, loss, step):
    with pytest.raises(pu.InvalidDataError, match=r"pole.*clip\(forecast, 0\)"):
        pl.select(pu.predict(forecast, loss, step=step))


def test_a_clipped_forecast_and_bounds_keep_clear_of_a_pole():
    actual = np.maximum(stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, 20, 10), 0)
    orders = np.arange(15, 25, 0.05)[:, None]
    wanted = orders[(abs(actual - orders) / (actual + orders)).mean(axis=1).argmin(), 0]
    best = pu.predict(f.clip(f.normal(mean=20, sd=10), 0), SMAPE, bounds=(0, None))
    assert pl.select(best).item() == pytest.approx(wanted, abs=0.05)


def test_only_the_rows_with_a_pole_are_refused():
    def either(a, p, relative):
        return abs(a - p) / (a + p) if relative and a + p else (a + p) ** 2

    rows = pl.DataFrame({"relative": [0, 1, 0], "draws": [[-1, 5], [-1, 5], [-9, 1]]})
    loss = pu.LossFunction(either, relative="relative")
    best = pu.predict(f.samples("draws"), loss, strict=False)
    assert rows.select(best).to_series().to_list() == pytest.approx([-2, None, 4], abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "wanted"),
    [
        (lambda a, p: abs(a - 50 - p), -49),
        (lambda a, p: abs(a + p) ** 0.5, -1),
        (lambda a, p: (a - p) ** 2 - 1e9 * (p == -7), -7),
    ],
)
def test_a_corner_or_a_jump_below_zero_is_no_pole(loss, wanted):
    best = pl.select(pu.predict(f.normal(mean=1, sd=1), pu.LossFunction(loss))).item()
    assert best == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("function", [pu.predict, pu.explain])
def test_a_negative_draw_makes_a_pole_that_bounds_do_not_remove(function):
    draws = f.samples(pl.lit([-1, 5, 20, 20, 30]))
    with pytest.raises(pu.InvalidDataError, match="pole"):
        pl.select(function(draws, SMAPE, bounds=(0, None)))
    best = pl.select(pu.predict(f.clip(draws, 0), SMAPE, bounds=(0.5, None))).item()
    assert best == pytest.approx(20)


@pytest.mark.parametrize("width", [1, 1e-2, 1e-3, 1e-4, 5e-5])
def test_a_narrow_peak_is_no_pole(width):
    bonus = pu.UtilityFunction(lambda a, p, w: 1 / (1 + ((a - p) / w) ** 2), w=width)
    best = pl.select(pu.predict(f.samples(pl.lit([-20, -20, 5])), bonus)).item()
    assert best == pytest.approx(-20, abs=1e-3)
