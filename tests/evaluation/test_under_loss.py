"""Predictions judged under a loss."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import polars_utility as pu


def profit(demand, order, margin):
    return margin * min(demand, order) - 2 * max(order - demand, 0)


def linear(y, d, under):
    return -np.where(d < y, under * (y - d), 2 * (d - y))


# Each with its utility in NumPy, from the actual value, the prediction and the column `m`.
LOSSES = {
    "linear": (pu.losses.linear(5, 2), lambda y, d, m: linear(y, d, 5)),
    "per-row linear": (pu.losses.linear("m", 2), linear),
    "squared": (pu.losses.squared(), lambda y, d, m: -((y - d) ** 2)),
    "per-row squared": (pu.losses.squared("m", "m"), lambda y, d, m: -m * (y - d) ** 2),
    "outside": (pu.losses.outside(1.25), lambda y, d, m: -1.0 * (abs(y - d) > 1.25)),
    "profit": (
        pu.UtilityFunction(profit, margin="m"),
        lambda y, d, m: m * np.minimum(y, d) - 2 * np.maximum(d - y, 0),
    ),
}


@given(st.sampled_from(list(LOSSES)), st.integers(0, 999), st.sampled_from([None, "w"]))
def test_evaluate_agrees_with_trying_every_constant(name, seed, weights):
    rng, (loss, worth) = np.random.default_rng(seed), LOSSES[name]
    frame = pl.DataFrame(rng.integers(1, [[20], [20], [9], [4], [3]], (5, 90)).T, schema=[*"ydmwg"])
    holes = frame.head(3).with_columns(y=None, g=pl.Series([1, 2, 3]))
    frame = pl.concat([holes, frame], how="vertical_relaxed")
    results = frame.group_by("g").agg(pu.evaluate("d", loss, actual="y", weights=weights))
    *groups, (_, nothing) = results.sort("g").rows()
    assert nothing == dict.fromkeys(nothing) | {"n": 0, "n_missing": 1}
    for group, ours in groups:
        y, d, m, w, _ = frame.filter(g=group).drop_nulls().to_numpy().T
        w = w if weights else None
        grid = np.arange(0, 21, 1 / 512)[:, None]
        best = np.average(worth(y, grid, m), axis=1, weights=w).max()
        mean, perfect, baseline = (
            np.average(worth(y, guess, m), weights=w) for guess in (d, y, ours["baseline_action"])
        )
        assert best - 1e-9 <= baseline <= best + 1e-4
        wanted = {
            "n": len(y),
            "mean_utility": mean,
            "baseline_utility": baseline,
            "perfect_utility": perfect,
            "normalized_cost": (perfect - mean) / (perfect - baseline),
            "savings": (mean - baseline) / abs(baseline),
            "accuracy": None,
            "n_missing": 1,
        } | ({} if weights else {"standard_error": stats.sem(worth(y, d, m))})
        assert {key: ours[key] for key in wanted} == pytest.approx(wanted)


def test_the_baseline_is_the_exact_weighted_quantile_of_many_values(select):
    rng = np.random.default_rng(0)
    y, under = rng.lognormal(size=5000), rng.uniform(1, 9, 5000)
    frame = pl.DataFrame({"y": y, "m": under, "d": 1})
    order = np.argsort(y)
    wanted = y[order][np.searchsorted((under[order] + 2).cumsum(), under.sum())]
    scores = select(frame, pu.evaluate("d", pu.losses.linear("m", 2), actual="y")).item()
    assert scores["baseline_action"] == wanted
    assert (
        select(frame.clear(), pu.evaluate("d", pu.losses.linear("m", 2), actual="y")).item()["n"]
        == 0
    )


def test_reliability_exposes_an_overconfident_forecast():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"y": rng.normal(100, 20, 8000), "sd": [2, 20] * 4000, "mean": 100})
    forecast, loss = pu.forecast.normal(mean="mean", sd="sd"), pu.losses.linear(9, 1)
    result = pu.reliability(frame, loss, probabilities=forecast, actual="y", by="sd")
    promised = -10 * stats.norm.pdf(stats.norm.ppf(0.9)) * np.array([2, 20])
    assert result["expected_utility"].to_list() == pytest.approx(promised)
    overconfident, honest = result["difference"] / result["standard_error"]
    assert overconfident < -20
    assert abs(honest) < 3
    packs = pu.reliability(frame.filter(sd=2), loss, probabilities=forecast, actual="y", step=50)
    assert packs["realized_utility"].item() == pytest.approx(
        frame.filter(sd=2).select(pu.realized(pl.lit(100), loss, actual="y").mean()).item()
    )


def test_the_hint_for_an_invalid_forecast_works():
    frame = pl.DataFrame({"y": 1, "sd": [-1, 1]})
    forecast, loss = pu.forecast.normal(mean=0, sd="sd"), pu.losses.squared()
    with pytest.raises(pu.InvalidDataError, match="filter the frame first"):
        pu.reliability(frame, loss, probabilities=forecast, actual="y")
    valid = frame.filter(pu.predict(forecast, loss, strict=False).is_not_null())
    assert pu.reliability(valid, loss, probabilities=forecast, actual="y")["n"].item() == 1


@pytest.mark.parametrize("judge", [pu.evaluate, pu.realized, pu.regret])
def test_a_second_prediction_is_not_taken_for_the_actual_value(judge):
    frame, loss = pl.DataFrame({"m1": [1], "m2": [2], "y": [9]}), pu.losses.linear(3, 1)
    with pytest.raises(pu.BindingError, match="one column"):
        frame.select(judge(pl.col("m1", "m2"), loss, actual="y"))
    with pytest.raises(pu.BindingError, match="one column"):
        frame.select(pu.compare("m1", loss, other="^m.$", actual="y"))
    assert frame.select(pu.realized("^.1$", loss, actual="y")).item() == -24


def relative(actual, prediction, floor):
    return abs(actual - prediction) / (actual + prediction + floor)


@pytest.mark.parametrize("floor", [1, "floor"])
def test_a_function_for_amounts_is_not_judged_against_negative_ones(floor):
    y, q = np.array([0, 3, 8, 9, 20]), np.array([1, 2, 9, 9, 15])
    days = pl.DataFrame({"y": y, "q": q, "floor": 1})
    loss = pu.LossFunction(relative, floor=floor)
    for judge in pu.evaluate, pu.regret:
        with pytest.raises(pu.InvalidDataError, match=r"bounds=\(0, None\)"):
            days.select(judge("q", loss, actual="y"))
    scores = days.select(pu.evaluate("q", loss, actual="y", bounds=(0, None))).item()
    best = min(relative(y, constant, 1).mean() for constant in range(30))
    assert (scores["baseline_utility"], scores["perfect_utility"]) == pytest.approx((-best, 0))
    regrets = days.select(pu.regret("q", loss, actual="y", bounds=(0, None))).to_series()
    assert regrets.to_numpy() == pytest.approx(relative(y, q, 1))


def test_negative_predictions_that_are_allowed_or_gain_nothing():
    days = pl.DataFrame({"y": [0, 1, None], "q": [0, 4, 1]})
    early = pu.LossFunction(lambda actual, prediction: abs(actual - 2 - prediction))
    free = pu.regret("q", early, actual="y", bounds=(None, None))
    assert days.select(free).to_series().to_list() == pytest.approx([2, 5, None])
    signed = days.with_columns(y=pl.col("y") - 1).select(pu.evaluate("q", early, actual="y"))
    assert signed.item()["baseline_utility"] == pytest.approx(-0.5)
    band = pu.LossFunction(lambda actual, prediction: max(abs(actual - prediction) - 2, 0))
    assert days.select(pu.regret("q", band, actual="y")).to_series().to_list() == [0, 1, None]
    assert days.select(pu.evaluate("q", band, actual="y")).item()["baseline_utility"] == 0


def test_bounds_hold_a_built_in_loss_too_and_are_numbers():
    days, loss = pl.DataFrame({"y": [2, 10, 12], "q": 4}), pu.losses.linear()
    scores = days.select(pu.evaluate("q", loss, actual="y", bounds=(0, 6))).item()
    assert (scores["baseline_action"], scores["perfect_utility"]) == pytest.approx((6, -10 / 3))
    with pytest.raises(pu.SpecificationError, match="numbers as bounds"):
        pu.evaluate("q", loss, actual="y", bounds=(0, "y"))
    for judge in pu.evaluate, pu.regret:
        with pytest.raises(pu.SpecificationError, match="not a table"):
            judge("q", pu.Utility.identity([0, 1]), actual="y", bounds=(0, None))


def test_regret_offers_only_what_it_can_do():
    days = pl.DataFrame({"y": [3.0, np.nan], "q": 1})
    loss = pu.losses.linear()
    with pytest.raises(pu.InvalidDataError, match=r"actual value nan.*fill_nan\(None\)"):
        days.select(pu.regret("q", loss, actual="y", bounds=(0, None)))
    mended = days.fill_nan(None).select(pu.regret("q", loss, actual="y", bounds=(0, None)))
    assert mended.to_series().to_list() == [2, None]
    endless = pu.UtilityFunction(lambda actual, prediction: prediction - actual)
    with pytest.raises(pu.NoSolutionError) as caught:
        days.head(1).select(pu.regret("q", endless, actual="y"))
    assert [advice.remedy for advice in caught.value.advice] == ["set_bounds"]
    assert days.head(1).select(pu.regret("q", endless, actual="y", bounds=(0, 5))).item() == 4


@pytest.mark.parametrize("unit", [1, 10, 100, 10_000])
def test_an_error_that_equals_the_tolerance_in_decimals_is_free(unit):
    whole = np.arange(-3000, 3000)
    loss = pu.losses.outside(3 / unit)
    for error, wanted in (3, 0), (-3, 0), (4, -1):
        rows = pl.DataFrame({"y": whole / unit, "q": (whole + error) / unit})
        assert rows.select(pu.realized("q", loss, actual="y")).to_series().unique().item() == wanted


@pytest.mark.parametrize("judge", [pu.evaluate, pu.regret])
def test_a_prediction_may_not_gain_by_leaving_the_bounds(judge, select):
    days, loss = pl.DataFrame({"y": [2, 10, None], "q": [-1, 9, 9]}), pu.losses.linear()

    def regret(prediction, bounds):
        result = select(days, judge(prediction, loss, actual="y", bounds=bounds)).to_series()
        if judge is pu.regret:
            return result.mean()
        return result.item()["perfect_utility"] - result.item()["mean_utility"]

    with pytest.raises(pu.InvalidDataError, match=r"1 of the predictions.*Clip.*widen"):
        regret("q", (0, 6))
    assert regret(pl.col("q").clip(0, 6), (0, 6)) == pytest.approx(1)
    # The prediction of -1 only loses by lying outside.
    assert regret("q", (0, 10)) == pytest.approx(2)
    assert regret(pl.lit(0.3, pl.Float32), (0, 0.3)) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_baseline_is_the_highest_of_many_peaks(seed):
    rng = np.random.default_rng(seed)
    y, m = rng.lognormal(2, 0.7, 400), rng.uniform(0.05, 0.9, 400)
    edges = np.r_[y - m + 1e-9, y + m - 1e-9][:, None]
    for loss, utilities in [
        (pu.losses.outside("m"), -1.0 * (abs(y - edges) > m)),
        (pu.losses.minkowski("m"), -(abs(y - y[:, None]) ** m)),
    ]:
        scores = pl.DataFrame({"y": y, "m": m}).select(pu.evaluate("y", loss, actual="y")).item()
        assert scores["baseline_utility"] == pytest.approx(utilities.mean(axis=1).max(), rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"step": 0.1}])
def test_a_float32_that_an_order_meets_is_not_judged_as_short(options):
    fee = pu.LossFunction(lambda demand, order: order + (100.0 if demand > order else 0.0))
    wide = pl.DataFrame({"draws": [[0.1, 0.3], [0.2, 0.7]], "y": [0.3, 0.7]})
    for days in wide, wide.cast({"draws": pl.List(pl.Float32), "y": pl.Float32}):
        demand, given = pu.forecast.samples("draws"), {"actual": "y", "bounds": (0, None)}
        check = pu.reliability(days, fee, probabilities=demand, **given, **options)
        assert check.row(0)[1:3] == pytest.approx((-0.5, -0.5))
        orders = pu.predict(demand, fee, bounds=(0, None), **options)
        scores = days.select(pu.evaluate(orders, fee, **given)).item()
        figures = [scores[f"{name}_utility"] for name in ("mean", "perfect", "baseline")]
        assert figures == pytest.approx([-0.5, -0.5, -0.7])


@pytest.mark.parametrize("bounds", [None, (0, None), (None, None)])
def test_a_pole_is_not_the_perfect_prediction(bounds):
    loss = pu.LossFunction(lambda actual, q: abs(actual - q) / (actual + q))
    days = pl.DataFrame({"y": [-3, 5, 8], "q": [6, 6, 7]})
    scores = days.select(pu.evaluate("q", loss, actual="y", bounds=bounds)).item()
    assert scores["mean_utility"] == pytest.approx(-(3 + 1 / 11 + 1 / 15) / 3)
    assert scores["perfect_utility"] is scores["normalized_cost"] is None
    with pytest.raises(pu.InvalidDataError, match="pole"):
        days.select(pu.regret("q", loss, actual="y", bounds=bounds))
