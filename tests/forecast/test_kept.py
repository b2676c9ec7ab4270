"""Forecast columns that were kept as JSON, or joined with others."""

import json
from pathlib import Path

import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from polars_utility import forecast as f

HIGH = pu.predict("forecast", pu.losses.pinball(0.9))


def reordered(value, reverse):
    if not isinstance(value, dict):
        return value
    keys = sorted(value, reverse=reverse and "unaltered" not in value)
    return {key: reordered(value[key], reverse) for key in keys}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("forecast", "right"),
    [
        (f.affine(f.poisson(mean=20), shift=5, scale=2), 5 + 2 * stats.poisson(20).ppf(0.9)),
        (f.gamma(shape=2, scale=30), stats.gamma(2, scale=30).ppf(0.9)),
        (f.clip(f.normal(mean=1, sd=5), lower=0), stats.norm(1, 5).ppf(0.9)),
        (f.clip(f.normal(mean=1, sd=5), upper=2), 2),
        (f.mixture([f.point(3), f.point(8)], [19, 1]), 3),
        (f.samples(pl.lit([3, 8]), weights=[19, 1]), 3),
        (f.quantiles({0.1: 1, 0.9: 7}), 7),
        (f.quantiles(values=pl.lit([1, 7]), levels=[0.1, 0.9]), 7),
    ],
)
def test_json_with_sorted_keys_gives_the_same_forecast(forecast, right, reverse):
    row = json.loads(pl.select(forecast).write_ndjson())
    frame = pl.read_ndjson(json.dumps(reordered(row, reverse)).encode())
    assert frame.select(HIGH).item() == pytest.approx(right)


@pytest.mark.parametrize(
    ("first", "second", "right"),
    [
        (f.samples(["a", "b"]), f.samples(["a", "b", "c"]), [2, 3]),
        (f.samples(["a", "b"]), f.samples(["a", "b"], weights=[19, 1]), [2, 1]),
        (f.mixture([f.point("a")]), f.mixture([f.point("a"), f.point("c")]), [1, 3]),
    ],
)
def test_joining_different_parts_is_refused_and_predicting_first_works(first, second, right):
    frames = [pl.DataFrame({"a": 1, "b": 2, "c": 3}).select(one) for one in (first, second)]
    with pytest.raises(pu.BindingError, match="Predict on each before you join"):
        pl.concat(frames, how="vertical_relaxed").select(HIGH)
    assert pl.concat(frame.select(HIGH) for frame in frames).to_series().to_list() == right


@pytest.mark.parametrize("name", ["normal", "quantiles", "samples"])
def test_columns_of_version_0_1_join_new_ones(name):
    old = pl.read_parquet(Path(__file__).parent / "stored" / "format_1.parquet").head(1)
    made = {
        "normal": f.normal(mean=7, sd=1),
        "quantiles": f.quantiles({0.25: 6, 0.75: 8}),
        "samples": f.samples("d"),
    }
    new = pl.DataFrame({"d": [[6.0, 7.0, 8.0]]}).select(made[name])
    both = pl.concat([old.select(forecast=name), new], how="vertical_relaxed")
    medians = both.select(pu.predict("forecast", pu.losses.pinball(0.5))).to_series().to_list()
    assert medians == pytest.approx([{"normal": 10, "quantiles": 15, "samples": 2}[name], 7])
