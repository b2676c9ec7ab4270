"""The calibration curve, its chart, and what miscalibration costs."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import binomtest

import polars_utility as pu
from tests.fitting.cases import overconfident

COSTS = pu.Cost({0: {"pass": 0, "flag": 1}, 1: {"pass": 9, "flag": 0}})


def curve_of(frame, **options):
    return pu.calibration_curve(frame, probabilities="p", actual="y", **options)


def loss_of(frame, table=COSTS, column="p", **options):
    return pu.calibration_loss(frame, table, probabilities=column, actual="y", **options)


def test_each_bin_has_its_rows_mean_and_exact_interval():
    frame = overconfident(1_000, 2)[0].with_columns(pl.col("p").arr.last()).sort("p")
    curve, start = curve_of(frame.reverse(), confidence=0.9), 0
    assert curve.height == 10
    for outcome, n, stated, observed, *band in curve.rows():
        rows, start = frame.slice(start, n), start + n
        assert (outcome, n <= 200, np.ptp(rows["p"].to_numpy()) <= 0.2) == ("1", True, True)
        assert (stated, observed) == pytest.approx((rows["p"].mean(), rows["y"].mean()))
        assert band == pytest.approx(list(binomtest(rows["y"].sum(), n).proportion_ci(0.9)))
    assert start == 1_000


def test_of_many_outcomes_it_takes_the_likeliest_or_the_one_named():
    frame, _ = overconfident(300, 3)
    p, y = frame["p"].to_numpy(), frame["y"].to_numpy()
    wanted = None, 300, p.max(axis=1).mean(), (p.argmax(axis=1) == y).mean()
    assert curve_of(frame, bins=1).row(0)[:4] == pytest.approx(wanted)
    wanted = "0", 300, p[:, 0].mean(), (y == 0).mean()
    assert curve_of(frame, bins=1, outcome=0).row(0)[:4] == pytest.approx(wanted)


def test_groups_and_weights():
    frame = pl.DataFrame(
        {"p": [0.5, 0.5, 0.5, 0.2, None], "y": [1, 0, 0, 1, 1], "w": [6, 1, 1, 2, 9],
         "g": ["a", "a", "a", None, "a"]}
    )  # fmt: skip
    curve = curve_of(frame, by="g", weights="w")
    assert curve.select("g", "n", "observed").rows() == [
        (None, 1, 1),
        ("a", 3, pytest.approx(0.75)),
    ]
    assert curve.row(0)[-2:] == pytest.approx((0.025, 1))
    with pytest.raises(pu.SpecificationError, match="rename that key"):
        curve_of(frame.rename({"g": "n"}), by="n")


@pytest.mark.parametrize("spread", [0, 1])
def test_the_interval_fits_rows_that_were_sampled_by_their_outcome(spread):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"g": np.arange(1_000_000) % 400, "y": rng.random(1_000_000) < 0.02})
    rows = rows.with_columns(p=0.02, w=rng.lognormal(0, spread, rows.height))
    rows = rows.filter(pl.col("y") | (rng.random(rows.height) < 0.05))
    weight = pl.when("y").then("w").otherwise(pl.col("w") * 20)
    curves = curve_of(rows, weights=weight, by="g")
    assert ((curves["lower"] < 0.02) & (curves["upper"] > 0.02)).mean() > 0.92
    width = (curves["upper"] - curves["lower"]).mean()
    assert width == pytest.approx(4 * curves["observed"].std(), rel=0.25)


def test_the_chart_draws_each_group_and_keeps_labels_as_text():
    frame = overconfident(200, 2)[0].with_columns(g=pl.Series(["a", "</script>"] * 100))
    curve = curve_of(frame, by="g")
    chart = pu.plot.calibration_curve(curve)
    assert "</script>" not in chart.to_json()
    drawn = max(chart.to_dict()["datasets"].values(), key=len)
    assert [point["upper"] for point in drawn] == curve["upper"].to_list()
    assert len({point["line"] for point in drawn}) == 2


@pytest.mark.parametrize("column", ["p", "logits"])
def test_the_loss_is_what_the_true_probabilities_would_gain(column):
    frame, truth = overconfident(20_000, 2, bias=-2)
    cost = np.array([[0, 1], [9, 0]])
    stated, best = (
        -cost[frame["y"], (p @ cost).argmin(axis=1)] for p in (frame["p"].to_numpy(), truth)
    )
    n, mean, calibrated, difference, error = loss_of(
        frame, column=column, logits=column != "p"
    ).row(0)
    assert (n, mean) == (20_000, pytest.approx(stated.mean()))
    assert calibrated == pytest.approx(best.mean(), abs=0.01)
    assert difference == pytest.approx(calibrated - mean)
    assert error == pytest.approx((best - stated).std() / 20_000**0.5, rel=0.1)


def test_no_row_helps_to_calibrate_itself():
    """Each group's one outcome is noise, which a fit on the same rows could learn by heart."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"p": expit(rng.normal(0, 0.01, 40)), "y": rng.integers(2, size=40)})
    table = pu.Cost.zero_one([0, 1])
    gains = [
        loss_of(frame.with_columns(pl.col("y").shuffle(seed)), table, method="isotonic")
        for seed in range(25)
    ]
    assert pl.concat(gains)["calibrated_utility"].mean() < -0.47


def test_the_loss_by_group_with_cells_for_each_row_and_nulls():
    i = pl.row_index()
    frame = overconfident(600, 2)[0].with_columns(
        amount=i % 7 + 1, g=i % 2, y=pl.when(i > 9).then("y")
    )
    table = pu.Cost({0: {"pass": 0, "flag": 1}, 1: {"pass": "amount", "flag": 0}})
    judged = pu.decide("p", table).utility.evaluate(table, actual="y").struct.field("mean_utility")
    loss = loss_of(frame.lazy(), table, by="g")
    assert loss["n"].to_list() == [295, 295]
    wanted = frame.group_by("g").agg(judged).sort("g")["mean_utility"]
    assert loss["mean_utility"].to_list() == pytest.approx(wanted.to_list())


def test_the_loss_leaves_out_null_and_invalid_scores():
    clean = overconfident(300, 2)[0].select(pl.col("p").arr.last(), "y")
    dirty = pl.concat([pl.DataFrame({"p": [None, 7.0], "y": [0, 1]}), clean])
    with pytest.raises(pu.InvalidDataError, match="strict=False"):
        loss_of(dirty)
    assert loss_of(dirty, strict=False).row(0) == pytest.approx(loss_of(clean).row(0))


@pytest.mark.parametrize("judge", [pu.calibration_curve, pu.fit_calibration])
def test_class_zero_against_the_rest_is_not_read_as_false(judge):
    rng = np.random.default_rng(0)
    p = rng.random(2000)
    frame = pl.DataFrame({"p_0": p, "y": np.where(rng.random(2000) < p, 0, 2)})
    with pytest.raises(pu.BindingError, match="p_true"):
        judge(frame, probabilities="p_0", actual=pl.col("y") == 0)
    named = pl.col("p_0").alias("p_true")
    result = judge(frame, probabilities=named, actual=pl.col("y") == 0)
    if judge is pu.calibration_curve:
        assert result["observed"].to_numpy() == pytest.approx(result["stated"].to_numpy(), abs=0.1)
    else:
        calibrated = frame.select(named.utility.calibrate(result)).to_series()
        assert calibrated.to_numpy() == pytest.approx(p, abs=0.1)
