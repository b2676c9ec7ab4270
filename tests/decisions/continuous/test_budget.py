"""Quantities that share a budget."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from polars_utility import forecast as f
from polars_utility import losses
from tests.forecast_cases import FORECASTS
from tests.support import values

DEMAND, LOSS = f.normal(mean="mean", sd="sd"), losses.linear("under", "over")


def items(count, seed):
    rng = np.random.default_rng(seed)
    price, mean = np.ceil(rng.lognormal(1, 0.8, count)), rng.uniform(1, 25, count)
    return pl.DataFrame(
        {
            "mean": mean, "sd": mean * rng.uniform(0.1, 0.6, count), "price": price,
            "under": price * rng.uniform(0.1, 2, count), "over": price * rng.uniform(0, 0.5, count),
            "pack": rng.choice([1, 2, 6], count), "draws": rng.poisson(mean[:, None], (count, 5)),
        }
    )  # fmt: skip


def optimum(frame, forecast, loss, budget):
    """The least total loss, by dynamic programming over whole prices."""
    options = frame.with_row_index().join(pl.DataFrame({"packs": range(50)}), how="cross")
    options = options.with_columns(q=pl.col("packs") * pl.col("pack")).filter(pl.col("q") <= 54)
    options = options.with_columns(
        cost=pl.col("q") * pl.col("price"), risk=-pu.expected_at(forecast, loss, "q")
    )
    least = np.zeros(budget + 1)
    for _, own in options.group_by("index"):
        previous, least = least, np.full(budget + 1, math.inf)
        for cost, risk in (
            own.filter(pl.col("cost") <= budget).select(pl.col("cost").cast(int), "risk").rows()
        ):
            least[cost:] = np.minimum(least[cost:], previous[: budget + 1 - cost] + risk)
    return least[-1]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
@pytest.mark.parametrize(
    "forecast, loss",
    [
        (DEMAND, LOSS),
        (DEMAND, losses.linear("under", 0)),
        (DEMAND, losses.squared("under", "over")),
        (DEMAND, losses.squared()),
        (DEMAND, losses.linex(0.1)),
        (DEMAND, losses.huber(3)),
        (DEMAND, losses.minkowski(1.5)),
        (f.samples("draws"), LOSS),
        (f.mixture([f.point(0), f.poisson(mean="mean")], [1, 3]), LOSS),
    ],
)
def test_orders_are_close_to_the_integer_optimum(forecast, loss, share):
    frame = items(150, round(share * 100))
    budget = int(share * frame["mean"].dot(frame["price"]))
    orders = pu.predict(forecast, loss, step="pack", bounds=(0, 54), budget=budget, price="price")
    frame = frame.with_columns(orders)
    assert frame["prediction"].dot(frame["price"]) <= budget
    assert (frame["prediction"] % frame["pack"] == 0).all()
    ours = -frame.select(pu.expected_at(forecast, loss, "prediction").sum()).item()
    assert -1e-9 < ours / optimum(frame, forecast, loss, budget) - 1 < 0.005


@pytest.mark.parametrize("count", [2, 3, 8, 32])
@pytest.mark.parametrize(
    "forecast, loss",
    [(DEMAND, LOSS), (DEMAND, losses.squared("under", "over")), (f.samples("draws"), LOSS)],
)
def test_small_groups_get_the_integer_optimum(forecast, loss, count):
    cash = (pl.col("mean").dot("price") * (pl.col("shop") + 1) // 14).over("shop")
    frame = items(12 * count, count).with_columns(
        shop=pl.int_range(pl.len()) % 12, pack=pl.col("pack") ** 2 // 2 + 1
    )
    orders = pu.predict(forecast, loss, step="pack", bounds=(0, 54), budget="cash", price="price")
    for _, shop in frame.with_columns(cash=cash).with_columns(orders.over("shop")).group_by("shop"):
        assert shop["prediction"].dot(shop["price"]) <= shop["cash"][0]
        ours = -shop.select(pu.expected_at(forecast, loss, "prediction").sum()).item()
        assert ours == pytest.approx(optimum(shop, forecast, loss, int(shop["cash"][0])), rel=3e-4)


@pytest.mark.parametrize("allowed", [{"step": 1}, {"choices": range(60)}])
def test_many_cheap_steps_make_way_for_a_dear_one(allowed):
    frame = pl.DataFrame(
        {"need": [25, 25, 1, 1], "price": [1, 1, 60, 60], "under": [2, 2, 110, 110]}
    )
    loss = losses.linear("under")
    orders = values(frame, pu.predict(f.point("need"), loss, budget=65, price="price", **allowed))
    assert (orders[0] + orders[1], *orders[2:]) == (5, 1, 0) and orders[0] >= orders[1]


@given(st.integers(0, 10_000), st.integers(1, 12), st.integers(0, 400))
def test_the_budget_holds_and_no_affordable_step_would_help(seed, count, budget):
    frame = items(count, seed).with_columns(
        pu.predict(DEMAND, LOSS, step="pack", budget=budget, price="price")
    )
    left = budget - frame["prediction"].dot(frame["price"])
    more = pu.expected_at(DEMAND, LOSS, pl.col("prediction") + pl.col("pack"))
    helps = more > pu.expected_at(DEMAND, LOSS, "prediction") + 1e-6
    assert left >= 0
    assert frame.filter(helps & (pl.col("price") * pl.col("pack") <= left)).is_empty()


def test_without_a_step_every_unit_of_money_gains_the_same():
    frame = items(40, 0).with_columns(pu.predict(DEMAND, LOSS, budget=900, price="price"))
    assert frame["prediction"].dot(frame["price"]) == pytest.approx(900, rel=1e-13)
    enough = pu.to_probabilities(DEMAND, ["prediction"], ["yes", "no"]).struct.field("yes")
    rates = (pl.col("under") - (pl.col("under") + pl.col("over")) * enough) / pl.col("price")
    served = values(frame.filter(pl.col("prediction") > 0), rates)
    assert served == pytest.approx([served[0]] * len(served), rel=1e-3)
    assert max(values(frame.filter(pl.col("prediction") == 0), rates)) < served[0]


def test_each_group_has_its_own_budget(select):
    frame = (
        items(90, 1).with_columns(shop=pl.int_range(90) % 7).with_columns(cash=pl.col("shop") ** 4)
    )
    orders = pu.predict(DEMAND, LOSS, step="pack", budget="cash", price="price")
    together = frame.hstack(select(frame, orders.over("shop")))
    for _, shop in together.group_by("shop"):
        assert values(shop, orders) == shop["prediction"].to_list()
    assert select(frame.clear(), orders).height == 0
    with pytest.raises(pu.InvalidDataError, match=r"one number.*\.over"):
        select(frame, orders)


@pytest.mark.parametrize("forecast", FORECASTS)
def test_every_forecast_takes_a_budget(forecast):
    frame, demand, loss = (
        pl.DataFrame({"under": [9, 4, 2]}),
        FORECASTS[forecast][0](),
        losses.linear("under"),
    )
    free = values(frame, pu.predict(demand, loss, step=1))
    assert values(frame, pu.predict(demand, loss, step=1, budget=1000)) == free
    risks = [values(frame, -pu.expected_at(demand, loss, q)) for q in range(11)]
    least = min(
        risks[a][0] + risks[b][1] + risks[10 - a - b][2] for a in range(11) for b in range(11 - a)
    )
    orders = values(frame, pu.predict(demand, loss, step=1, budget=10))
    assert sum(risks[int(q)][i] for i, q in enumerate(orders)) == pytest.approx(least)


def test_equal_rows_are_served_in_order_and_unusable_ones_spend_nothing():
    frame = pl.DataFrame(
        {"mean": [None, 4, 4, math.nan, 4, 4, 4], "price": [1, 1, -1, 1, 1, 0, 1]}, strict=False
    )

    def orders(**options):
        return values(
            frame, pu.predict(f.point("mean"), losses.linear(), budget=6, price="price", **options)
        )

    assert orders(step=1, strict=False) == [None, 4, None, None, 2, 4, 0]
    assert orders(choices=[1, 4], strict=False) == [None, 4, None, None, 1, 4, 1]
    with pytest.raises(pu.InvalidDataError, match="price is negative"):
        orders()
    with pytest.raises(pu.NoSolutionError, match="cost 9, which is more than the budget of 6"):
        values(frame.tail(3), pu.predict(f.point(9), losses.linear(), budget=6, bounds=(3, None)))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_ten_prices_of_a_tenth_fit_a_budget_of_one(dtype):
    frame = pl.DataFrame({"price": [0.1] * 12}, {"price": dtype})
    orders = pu.predict(f.point(1), losses.linear(), step=1, budget=1, price="price")
    assert values(frame, orders) == [1] * 10 + [0] * 2


@pytest.mark.parametrize("loss", [losses.outside(1), losses.minkowski(0.5), None, "function"])
def test_a_loss_that_may_not_be_convex_is_refused(loss):
    loss = pu.LossFunction(lambda y, d: abs(y - d)) if loss == "function" else loss
    with pytest.raises(pu.SpecificationError, match="convex"):
        pu.predict(DEMAND, loss, budget=10)


def test_a_row_whose_power_is_below_one_is_invalid():
    with pytest.raises(pu.InvalidDataError, match="convex"):
        values(
            pl.DataFrame({"q": [2.0, 0.5]}), pu.predict(f.point(3), losses.minkowski("q"), budget=1)
        )


def test_allocate_serves_a_loss_that_a_budget_refuses():
    frame, loss = pl.DataFrame({"mean": [1, 2, 3]}), losses.outside(0.5)
    worth = [pu.expected_at(f.point("mean"), loss, q).alias(f"q{q}") for q in range(4)]
    chosen = pu.allocate(pl.col("^q.$"), budget=3, prices={f"q{q}": q for q in range(4)})
    assert values(frame.with_columns(worth), chosen) == ["q1", "q2", "q0"]


def test_a_budget_in_agg_gives_a_list_for_each_group():
    frame = pl.DataFrame({"shop": [1, 2, 1], "mean": [4, 9, 4]})
    orders = pl.col("forecast").utility.predict(losses.linear(), step=1, budget=6)
    result = frame.with_columns(f.point("mean")).group_by("shop").agg(orders).sort("shop")
    assert result.rows() == [(1, [4, 2]), (2, [6])]


@pytest.mark.parametrize("step", [None, 5])
@pytest.mark.parametrize(
    "means, sd, a, budget, wanted",
    [
        ([100, 150], 5, 0.3, 200, [75, 125]),
        ([100, 150], 5, 0.3, 150, [50, 100]),
        ([3000, 4000], 10, 0.05, 2000, [500, 1500]),
        ([3000, 4000], 10, 0.02, 2000, [500, 1500]),
        ([3000, 4000], 10, 5, 2000, [500, 1500]),
        ([1000, 2000, 3000, 4000], 2, 1, 1000, [0, 0, 0, 1000]),
        ([100, 150], 5, -0.3, 230, [90, 140]),
    ],
)
def test_an_exponential_loss_evens_out_the_shortfalls(means, sd, a, budget, wanted, step):
    orders = pu.predict(f.normal(mean="m", sd=sd), losses.linex(a), budget=budget, step=step)
    assert values(pl.DataFrame({"m": means}), orders) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize("vital", [1e9, 1e15, 1e100])
def test_one_vital_item_does_not_blur_the_others(vital, step):
    frame = pl.DataFrame({"m": [100, 100, 1000], "n": [30, 40, 1000], "u": [1, 5.0, vital]},
                         strict=False)  # fmt: skip
    orders = pu.predict(f.point("m"), losses.linear("u", 1), budget=1100, step=step)
    assert values(frame, orders) == pytest.approx([0, 100, 1000])
    loss = losses.squared(pl.col("u").replace(5, 1), 1)
    orders = pu.predict(f.point("n"), loss, budget=1020, step=step)
    assert values(frame, orders) == pytest.approx([5, 15, 1000])


@pytest.mark.parametrize("price", [1, "price", pl.col("price").first()])
@pytest.mark.parametrize(
    "demand",
    [
        f.samples(pl.col("x").implode()),
        f.quantiles(values=pl.col("x").implode(), levels=pl.col("level").implode()),
        f.affine(f.point(pl.col("x").median()), scale=1),
    ],
)
def test_a_summary_of_rows_may_be_one_item_or_many(demand, price):
    frame = pl.DataFrame({"x": [5, 7, 9], "level": [0.1, 0.5, 0.9], "item": 1, "price": 1})
    options = {"budget": 9, "price": price, "step": 1}
    with pytest.raises(pu.BindingError, match="one item or an item each"):
        frame.select(pu.predict(demand, losses.linear(), **options).over("item"))
    orders = pu.predict("forecast", losses.linear(), **options)
    one = frame.group_by("item", "price").agg(demand)
    assert one.select(orders).item() == 7
    each = frame.with_columns(demand.over("item")).select(orders).to_series()
    assert (len(each), each.sum()) == (3, 9)


@pytest.mark.parametrize("name", ["budget", "price", "step"])
def test_a_constant_forecast_is_an_item_in_each_row_beside_a_summary(name):
    options = {"budget": 12, "price": 1, "step": 1}
    frame = pl.DataFrame({"shop": [1, 1, 2], **options})
    options[name] = pl.col(name).first()
    orders = pu.predict(f.poisson(mean=10), losses.linear(3, 1), **options)
    assert frame.with_columns(orders)["prediction"].to_list() == [4, 4, 4]
    assert frame.with_columns(orders.over("shop"))["prediction"].to_list() == [6, 6, 12]


def test_a_forecast_that_is_moved_away_from_its_prices_is_refused():
    frame = pl.DataFrame({"demand": [2, 9], "price": [1, 100]})
    moved, options = f.point("demand").reverse(), {"budget": 9, "price": "price", "step": 1}
    with pytest.raises(pu.BindingError, match="earlier with_columns"):
        frame.select(pu.predict(moved, losses.linear(), **options))
    orders = frame.with_columns(moved).select(pu.predict("forecast", losses.linear(), **options))
    assert orders.to_series().to_list() == [9, 0]
