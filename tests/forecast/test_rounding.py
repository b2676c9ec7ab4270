"""An order that meets the demand exactly is not short by a rounding error."""

import math
from decimal import Decimal

import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from polars_utility import forecast as f

FEE = pu.LossFunction(lambda demand, order: order + (100.0 if demand > order else 0.0))
SOLD = f.samples(pl.lit([0.2, 0.4]))


@pytest.mark.parametrize(
    "demand",
    [
        f.affine(SOLD, shift=-0.1),
        f.affine(f.samples(pl.lit([1, 2, 3])), scale=0.1),
        f.affine(f.affine(SOLD, shift=100.2), shift=-100.3),
        f.affine(f.clip(f.normal(mean=5, sd=1), upper=1.1), shift=-0.8),
        f.affine(f.clip(f.normal(mean=-5, sd=1), lower=-1.1), shift=-0.8, scale=-1),
    ],
)
def test_a_moved_demand_is_met_by_the_decimal_that_it_equals(demand):
    assert pl.select(pu.expected_at(demand, FEE, 0.3)).item() == pytest.approx(-0.3)
    assert pl.select(pu.predict(demand, FEE, step=0.1, bounds=(0, None))).item() == 0.3


def test_counts_in_packs_meet_whole_packs():
    packs = pl.DataFrame({"size": range(1, 101)})
    demand = f.affine(f.poisson(mean=7 * pl.col("size")), scale=1 / pl.col("size"))
    right = [-7 - 100 * stats.poisson.sf(7 * size, 7 * size) for size in packs["size"]]
    assert packs.select(pu.expected_at(demand, FEE, 7)).to_series().to_list() == pytest.approx(
        right
    )


def test_a_scaled_count_on_the_edge_of_a_tolerance_is_within_it():
    demand = f.affine(f.poisson(mean=3), scale=0.1)
    worth = pl.select(pu.expected_at(demand, pu.losses.outside(0.1), 0.2)).item()
    assert worth == pytest.approx(stats.poisson.pmf([1, 2, 3], 3).sum() - 1)


@pytest.mark.parametrize("step", ["0.3", "0.7", "0.35", "1.1", "2.27"])
def test_multiples_of_a_step_are_the_decimals(step):
    right = [float(Decimal(step) * count) for count in range(40)]
    order = pu.predict(f.point("sold"), FEE, step=float(step), bounds=(0, None))
    assert pl.DataFrame({"sold": right}).select(order).to_series().to_list() == right


def test_net_demand_is_the_decimal_difference():
    pairs = [(Decimal(a) / 100, Decimal(b) / 10) for a in range(0, 9000, 37) for b in range(900)]
    rows = pl.DataFrame([(float(a), float(b)) for a, b in pairs], ["sold", "stock"], orient="row")
    net = pu.predict(f.affine(f.point("sold"), shift=-pl.col("stock")), pu.losses.linear())
    assert rows.select(net).to_series().to_list() == [float(a - b) for a, b in pairs]


@pytest.mark.parametrize("value", [math.pi, 1e-30, 1e30, 0.3 + 1e-14])
def test_other_values_keep_their_digits(value):
    doubled = f.affine(f.point(value), scale=2)
    assert pl.select(pu.predict(doubled, pu.losses.linear())).item() == 2 * value


NARROW = pl.DataFrame({"a": 0.1, "b": 0.2, "c": 0.3, "d": [0.7, None]}).cast(pl.Float32)


@pytest.mark.parametrize(
    "demand",
    [
        f.samples(["a", "b", "c"]),
        f.samples(pl.concat_list("a", "b", "c")),
        f.samples(pl.concat_arr("a", "b", "c"), weights=[1, 2, 3]),
        f.point("c"),
        f.clip(f.point(5), upper="c"),
        f.affine(f.point(1), shift=-1.0 * pl.col("d")),
        f.mixture([f.point("a"), f.point("c")]),
    ],
)
@pytest.mark.parametrize("allowed", [{"step": 0.1}, {"choices": [0.2, 0.3, 0.4]}])
def test_a_float32_demand_is_the_decimal_that_it_shows(demand, allowed):
    demand, options = pl.when(pl.col("d") > 0).then(demand), {"bounds": (0, None), **allowed}
    assert NARROW.select(pu.predict(demand, FEE, **options)).to_series().to_list() == [0.3, None]
    explained = NARROW.select(pu.explain(demand, FEE, **options)).item(0, 0)
    assert (explained["prediction"], explained["expected_utility"]) == (0.3, pytest.approx(-0.3))


def test_a_float32_window_ends_where_it_shows():
    hit = pu.predict(f.samples(["a", "c"]), pu.losses.outside(0.1), step=0.1)
    wide = pu.predict(f.samples(pl.lit([0.0, 1.4])), pu.losses.outside("d"), step=0.1)
    assert NARROW.select(hit, wide=wide).row(0) == (0.2, 0.7)


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.UInt64, pl.Int32, pl.Float32, pl.Decimal(5, 1)])
def test_stock_of_any_type_can_be_taken_away(dtype):
    needed = f.affine(f.point(300), shift=-1.0 * pl.col("in_stock"))
    items = pl.DataFrame({"in_stock": [200]}).cast(dtype)
    assert items.select(pu.predict(needed, pu.losses.squared())).item() == 100
