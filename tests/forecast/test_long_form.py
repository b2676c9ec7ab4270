"""Samples and quantiles as other tools keep them."""

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from polars_utility import forecast as f
from polars_utility import losses
from tests.support import values

MEDIAN = losses.linear()


def best(forecast, loss):
    return pl.select(pu.predict(forecast, loss)).item()


def test_one_plain_column_is_refused_and_imploding_it_works(select):
    frame = pl.DataFrame(
        {"item": [1, 2, 1, 2, 1], "draw": [5, 70, 1, 80, 9], "level": [0.5, 0.5, 0.1, 0.9, 0.9]}
    )
    for plain in f.samples("draw"), f.quantiles(values="draw", levels="level"):
        with pytest.raises(pu.BindingError, match=r"pl.col\('(draw|level)'\).implode\(\)"):
            frame.group_by("item").agg(pu.predict(plain, MEDIAN))
        with pytest.raises(pu.BindingError, match="implode"):
            select(frame, pu.predict(plain, MEDIAN).over("item"))
    draws, levels = pl.col("draw").implode(), pl.col("level").implode()
    for whole in f.samples(draws), f.quantiles(values=draws, levels=levels):
        median = pu.predict(whole, MEDIAN)
        assert frame.group_by("item").agg(median).sort("item").rows() == [(1, 5), (2, 70)]
        assert select(frame, median.over("item")).to_series().to_list() == [5, 70, 5, 70, 5]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.String, pl.Categorical])
def test_levels_may_be_unsorted_and_differ_by_row(dtype, select):
    rng = np.random.default_rng(1)
    rows = []
    for size in 2, 3, 23, 99:
        levels = rng.permutation(np.arange(1, 100) / 100)[:size]
        rows.append((levels.tolist(), (100 * levels**2).tolist()))
    frame = pl.DataFrame(rows, ["levels", "values"], orient="row")
    frame = frame.with_columns(pl.col("levels").cast(pl.List(pl.String)).cast(pl.List(dtype)))
    for loss in losses.pinball(0.3), losses.squared(), losses.huber(3):
        wanted = [best(f.quantiles(dict(zip(*row, strict=True))), loss) for row in rows]
        result = select(frame, pu.predict(f.quantiles(values="values", levels="levels"), loss))
        assert result.to_series().to_list() == wanted


@pytest.mark.parametrize("columns", ["array", "list", ["a", "b", "c"]])
def test_one_list_of_levels_serves_all_rows(columns):
    frame = pl.DataFrame({"a": [9, None], "b": [1, 1], "c": [4, 4]})
    frame = frame.with_columns(
        array=pl.concat_arr("a", "b", "c"), list=pl.concat_list("a", "b", "c")
    )
    forecast = f.quantiles(values=columns, levels=np.float32([0.9, 0.1, 0.5]))
    assert values(frame, pu.predict(forecast, losses.pinball(0.9))) == [9, None]


@pytest.mark.parametrize(
    "levels", [["0.5"], ["0.5", "0.5"], ["0.1", "mean"], ["10", "90"], ["0.1", "0.5", "0.9"], []]
)
def test_unusable_levels_make_a_row_invalid(levels):
    frame = pl.DataFrame(
        {"levels": [["0.1", "0.9"], ["0.1", None], levels], "values": [[1, 3]] * 3}
    )
    forecast = f.quantiles(values="values", levels="levels")
    with pytest.raises(pu.InvalidDataError, match="different levels"):
        frame.select(pu.predict(forecast, MEDIAN))
    assert values(frame, pu.predict(forecast, MEDIAN, strict=False)) == [2, None, None]


def test_levels_as_text_and_at_the_ends():
    assert best(f.quantiles({"0.1": 1, " 97.5 %": 8}), losses.pinball(0.975)) == 8
    uniform = f.quantiles({0: 2, "1": 12})
    assert best(uniform, losses.pinball(0.999)) == pytest.approx(11.99)
    assert best(uniform, losses.linear(1, 0)) == 12
    assert best(uniform, losses.huber(1)) == pytest.approx(7)
    assert pl.select(pu.expected_at(uniform, losses.squared(), 7)).item() == pytest.approx(
        -100 / 12
    )
    assert pl.select(pu.expected_at(uniform, losses.outside(1), 2)).item() == pytest.approx(-0.9)
    masses = pl.select(
        pu.to_probabilities(uniform, [1, 2, 12, 13], "abcde".replace("", " ").split())
    )
    assert list(masses.item().values()) == [0, 0, 1, 0, 0]
    for wrong in {0.1: 1, "0.10": 2}, {"low": 1, "high": 2}, {0.5: 1}:
        with pytest.raises(pu.SpecificationError, match="different levels"):
            f.quantiles(wrong)


def test_intervals_as_statsforecast_writes_them(select):
    statsforecast = pytest.importorskip("statsforecast")
    from statsforecast.models import HistoricAverage, Naive

    history = pl.DataFrame(
        {
            "unique_id": [1] * 9 + [2] * 9,
            "ds": [*range(9)] * 2,
            "y": np.random.default_rng(0).gamma(9, size=18),
        }
    )
    models = statsforecast.StatsForecast([Naive(), HistoricAverage(alias="Naive (2)")], freq=1)
    frame = models.forecast(df=history, h=2, level=[80, 97.5])
    for name in "Naive", "Naive (2)":
        for level, ending in (0.0125, "-lo-97.5"), (0.1, "-lo-80"), (0.5, ""), (0.9, "-hi-80"):
            result = select(frame, pu.predict(f.intervals(name), losses.pinball(level)))
            assert result.to_series().to_list() == frame[name + ending].to_list()
    with pytest.raises(pu.BindingError, match=r"'naive-lo-80'.*'Naive', 'Naive \(2\)'"):
        select(frame, f.intervals("naive"))


def test_a_median_column_is_preferred_to_the_mean():
    frame = pl.DataFrame({"M": 7, "M-median": 5, "M-lo-90": 1, "M-hi-90": 20, "margin": 1})
    assert values(frame, pu.predict(f.intervals("M"), losses.linear("margin"))) == [5]


def test_imploded_draws_take_a_price_for_each_group():
    frame = pl.DataFrame(
        {"item": [1, 1, 2, 2], "draw": [1, 5, 10, 50], "margin": [9.0, 9, 0.1, 0.1]}
    )
    order = pu.predict(f.samples(pl.col("draw").implode()), losses.linear(pl.col("margin").first()))
    assert frame.group_by("item").agg(order).sort("item").rows() == [(1, 5), (2, 10)]


def test_intervals_named_by_shares_are_refused_and_renaming_works():
    frame, order = pl.DataFrame({"M": 10, "M-lo-0.8": 5, "M-hi-0.8": 15}), losses.pinball(0.9)
    with pytest.raises(pu.BindingError, match="share or a percentage"):
        frame.select(pu.predict(f.intervals("M"), order))
    renamed = frame.rename(lambda name: name.replace("0.8", "80"))
    assert values(renamed, pu.predict(f.intervals("M"), order)) == [15]


def test_weights_whose_names_match_pair_up_by_name():
    frame = pl.DataFrame({"a": 0, "b": 10, "w_b": 0.1, "w_a": 0.9, "u": 0.1, "v": 0.9})
    for weights, mean in ("^w_.*$", 1), (["w_a", "w_b"], 1), (["u", "v"], 9):
        forecast = f.samples(["a", "b"], weights=weights)
        assert values(frame, pu.predict(forecast, losses.squared())) == [pytest.approx(mean)]


def test_stored_quantiles_with_different_levels_can_be_concatenated():
    frame = pl.DataFrame({"low": [10.0, None], "mid": 20.0, "high": 50.0})
    levels = {0.1: "low", 0.5: "mid", 0.9: "high"}, {0.25: "low", 0.75: "high"}
    both = pl.concat([frame.select(f.quantiles(own)) for own in levels], how="vertical_relaxed")
    assert values(both, pu.predict("forecast", MEDIAN)) == [20, None, 30, None]


def test_a_mean_outside_an_interval_does_not_move_its_ends(select):
    frame = pl.DataFrame(
        {"M": [9, -1, 1, None], "M-lo-80": 0, "M-lo-50": 0, "M-hi-50": 4, "M-hi-80": 6}
    )
    for level, wanted in (0.1, [0] * 3), (0.5, [2, 2, 1]), (0.75, [4] * 3), (0.9, [6] * 3):
        orders = select(frame, pu.predict(f.intervals("M"), losses.pinball(level)))
        assert orders.to_series().to_list() == [*wanted, None]
    with pytest.raises(pu.InvalidDataError, match="finite"):
        frame.with_columns(M=np.nan).select(pu.predict(f.intervals("M"), MEDIAN))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("M-lo-80.0", r"'M-lo-80' and 'M-lo-80.0' are both the quantile at 0\.1\."),
        ("M-hi-120", "'M-hi-120' is a percentage"),
    ],
)
def test_a_faulty_interval_is_named_by_its_column(extra, message):
    frame = pl.DataFrame({"M-lo-80": 1, "M-hi-80": 3, extra: 1})
    with pytest.raises(pu.BindingError, match=message):
        frame.select(f.intervals("M"))
    assert values(frame.drop(extra), pu.predict(f.intervals("M"), MEDIAN)) == [2]


def test_the_point_in_skewed_intervals_from_statsforecast_is_their_median():
    models = pytest.importorskip("statsforecast.models")
    history = np.random.default_rng(0).lognormal(2, 0.7, 40)
    made = models.TBATS(4, use_boxcox=True).forecast(y=history, h=1, level=[0.001, 80])
    frame = pl.DataFrame({"M": made["mean"], "M-lo-80": made["lo-80"], "M-hi-80": made["hi-80"]})
    assert made["hi-80"] - made["mean"] > 1.5 * (made["mean"] - made["lo-80"])
    median = values(frame, pu.predict(f.intervals("M"), MEDIAN))
    assert median == pytest.approx(made["hi-0.001"], rel=1e-4)
