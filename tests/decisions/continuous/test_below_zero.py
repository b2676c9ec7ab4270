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
