import math

import numpy as np
import polars as pl
import pytest

import polars_utility as pu

PAIR, PRICES = ["skip", "call"], {"call": 2}
PROFIT = pu.Utility(
    {"stays": {"none": 50, "mail": 49, "call": 42}, "leaves": {"none": 0, "mail": -1, "call": -8}}
)
ACTIONS, COSTS = list(PROFIT.actions), {"mail": 1, "call": 8}
LOG = {"u": PROFIT, "actual": "outcome", "logged": "action", "propensity": "chance"}


def test_a_curve_for_each_group():
    frame = pl.DataFrame({"g": [2, 1, 2, 3], "skip": 1, "call": [5, 0, 9, None]})
    assert pu.budget_curve(frame, PAIR, prices=PRICES, by="g").rows() == [
        (1, 0, 1, 0, 0, 0), (2, 0, 2, 0, 4, 0), (2, 2, 10, 8, 2, 0), (2, 4, 14, 12, 0, 0),
        (3, 0, 0, 0, 0, 1),
    ]  # fmt: skip
    assert pu.budget_curve(frame.clear(), PAIR, prices=PRICES).rows() == [(0, 0, 0, 0, 0)]
    assert pu.budget_curve(frame.clear(), PAIR, prices=PRICES, by="g").shape == (0, 6)


def test_rates_that_differ_only_in_their_last_bits_are_in_order():
    gains = 1 + np.random.default_rng(0).permutation(3000) * 2.0**-50
    curve = pu.budget_curve(pl.DataFrame({"skip": 0, "call": gains}), PAIR, prices={"call": 1})
    assert curve["marginal_value"].to_list() == [*sorted(gains, reverse=True), 0]


def test_weights_count_as_repeated_rows():
    frame = pl.DataFrame({"skip": 1, "call": [5, 3, 9, 7], "w": [2, 1, 0, None]})
    curve = pu.budget_curve(frame, PAIR, prices=PRICES, weights="w")
    assert curve.rows() == [(0, 3, 0, 2, 1), (4, 11, 8, 1, 1), (6, 13, 10, 0, 1)]


def test_an_invalid_row_offers_no_option_that_the_curve_lacks():
    with pytest.raises(pu.InvalidDataError, match="NaN") as caught:
        pu.budget_curve(pl.DataFrame({"skip": [0], "call": [math.nan]}), PAIR, prices=PRICES)
    assert "skip_invalid" not in [advice.remedy for advice in caught.value.advice]
    assert "allocate" in str(caught.value)
    frame = pl.DataFrame({"skip": 0, "call": [3.0, math.nan]})
    valid = frame.filter(pu.allocate(PAIR, budget=2, prices=PRICES, strict=False).is_not_null())
    assert pu.budget_curve(valid, PAIR, prices=PRICES)["gain"].to_list() == [0, 3]


@pytest.mark.parametrize("lazy", [False, True])
def test_an_aggregation_in_a_price_is_taken_within_the_group_as_in_allocate(lazy):
    frame = pl.DataFrame({"g": [0, 1, 0, 1], "x": [1, 10, 3, 30], "skip": 0, "call": [4, 3, 9, 5]})
    prices = {"call": pl.col("x") / pl.col("x").mean()}
    curve = pu.budget_curve(frame.lazy() if lazy else frame, PAIR, prices=prices, by="g")
    assert curve["budget"].to_list() == [0, 0.5, 2] * 2
    assert curve["gain"].to_list() == [0, 4, 13, 0, 3, 8]
    decisions = frame.select(pu.allocate(PAIR, budget=0.5, prices=prices).over("g"))
    assert decisions.to_series().to_list() == ["call", "call", "skip", "skip"]


def campaign(rows, seed=0):
    """A randomized log, the true utilities as `true_...`, and a model that doubles each effect."""
    rng = np.random.default_rng(seed)
    stays = rng.uniform(0.3, 0.5, (rows, 1)) + rng.uniform(0, 1, (rows, 3)) * [0, 0.1, 0.4]
    shares = np.array([0.5, 0.3, 0.2])
    action, true = rng.choice(3, rows, p=shares), 50 * stays - [0, 1, 8]
    model = true + 50 * (stays - stays[:, :1])
    return pl.DataFrame(
        {
            **dict(zip(ACTIONS, model.T, strict=True)),
            **{f"true_{a}": column for a, column in zip(ACTIONS, true.T, strict=True)},
            "action": np.array(ACTIONS)[action],
            "chance": shares[action],
            "outcome": np.where(
                rng.random(rows) < stays[np.arange(rows), action], "stays", "leaves"
            ),
            "region": rng.integers(2, size=rows),
        }
    )


@pytest.mark.parametrize("expected", [None, ACTIONS])
def test_each_logged_point_is_what_evaluate_says_of_that_allocation(expected):
    log = campaign(300).with_columns(pl.when(pl.int_range(300) > 5).then("outcome"))
    curves = pu.budget_curve(
        log, ACTIONS[::-1], prices=COSTS, by="region", expected=expected, **LOG
    )
    for point in curves[[0, 40, 120, -1]].iter_rows(named=True):
        rows = log.filter(region=point["region"]).drop_nulls()
        rows = rows.with_columns(pu.allocate(ACTIONS, budget=point["budget"], prices=COSTS))
        scores = rows.select(pu.evaluate("decision", expected=expected, **LOG)).item()
        assert point["total_utility"] == pytest.approx(scores["mean_utility"] * len(rows))
        assert point["effective_n"] == pytest.approx(scores["effective_n"])


@pytest.mark.parametrize("expected", [None, ACTIONS])
def test_logged_data_shows_the_true_gain_where_the_model_overstates_it(expected):
    log = campaign(200_000)
    decision = pu.allocate(ACTIONS, budget=400_000, prices=COSTS)
    earned = pl.coalesce(pl.when(pl.col("decision") == a).then(f"true_{a}") for a in ACTIONS)
    truth = log.with_columns(decision).select((earned - pl.col("true_none")).sum()).item()
    promised, found = (
        np.interp(400_000, curve["budget"], curve["gain"])
        for curve in (
            pu.budget_curve(log, ACTIONS, prices=COSTS),
            pu.budget_curve(log, ACTIONS, prices=COSTS, expected=expected, **LOG),
        )
    )
    assert promised > 2 * truth
    assert found == pytest.approx(truth, rel=0.12)


def test_logged_data_that_cannot_be_used():
    log = campaign(100)
    with pytest.raises(pu.InvalidDataError, match="chooses 'call'"):
        gap = log.filter((pl.col("action") != "call") | (pl.col("region") == 0))
        pu.budget_curve(gap, ACTIONS, prices=COSTS, by="region", **LOG)
    with pytest.raises(pu.InvalidDataError, match="propensity"):
        pu.budget_curve(log.with_columns(chance=0), ACTIONS, prices=COSTS, **LOG)
    with pytest.raises(pu.SpecificationError, match="propensity="):
        pu.budget_curve(log, ACTIONS, prices=COSTS, u=PROFIT, actual="outcome")


@pytest.mark.parametrize("expected", [None, ACTIONS])
@pytest.mark.parametrize("by", [(), "region"])
@pytest.mark.parametrize(
    ("chance", "message"),
    [
        (pl.lit(0.1), "do not fit the log"),
        (pl.col("chance") / 3, "do not fit the log"),
        (pl.when(pl.int_range(4000) % 99 == 0).then(1).otherwise("chance"), "never possible"),
    ],
)
def test_propensities_that_evaluate_refuses_draw_no_curve(chance, message, by, expected):
    log = campaign(4000).with_columns(chance=chance)
    with pytest.raises(pu.InvalidDataError, match=message):
        pu.budget_curve(log, ACTIONS, prices=COSTS, by=by, expected=expected, **LOG)


def test_rows_that_were_never_eligible_are_fine_where_the_curve_leaves_them_alone():
    log = campaign(2000)
    barred = log.head(500).with_columns(
        action=pl.lit("none"), chance=1.0, mail=-np.inf, call=-np.inf
    )
    curves = [
        pu.budget_curve(frame, ACTIONS, prices=COSTS, **LOG)["gain"].to_list()
        for frame in (pl.concat([barred, log]), log)
    ]
    assert curves[0] == pytest.approx(curves[1])


def test_logs_with_integer_labels_or_no_usable_row():
    u = pu.Utility({False: {0: 0, 1: -1}, True: {0: 4, 1: 3}})
    log = pl.DataFrame({"0": 0, "1": [2, 1], "sent": [1, 0], "y": [True, False], "g": [1, 2]})
    options = {"prices": {1: 1}, "u": u, "actual": "y", "logged": "sent", "propensity": 0.5}
    assert pu.budget_curve(log, ["0", "1"], **options)["gain"].to_list() == [0, 6, 6]
    assert pu.budget_curve(log.clear(), ["0", "1"], **options)["gain"].to_list() == [0]
    assert pu.budget_curve(log.clear(2), ["0", "1"], **options)["gain"].to_list() == [0]
    assert pu.budget_curve(log.clear(), ["0", "1"], by="g", **options).is_empty()


@pytest.mark.parametrize("order", ["action", "outcome"])
def test_equal_rows_of_a_sorted_log_are_judged_as_if_served_at_random(order):
    log = campaign(2000).sort(order)
    log = log.with_columns(none=0, mail=2 + (pl.col("true_none") > 20), call=-1)
    curves = pu.budget_curve(log, ACTIONS, prices=COSTS, by="region", **LOG)
    for (region,), rows in log.group_by("region"):
        mailed, alone = ((rows["action"] == a).to_numpy() for a in ("mail", "none"))
        earned = 50 * (rows["outcome"] == "stays").to_numpy() - mailed
        effect = earned * (mailed / 0.3 - alone / 0.5)
        first = (rows["true_none"] > 20).to_numpy()
        steps = np.where(np.sort(first)[::-1], effect[first].mean(), effect[~first].mean())
        assert curves.filter(region=region)["gain"].to_list() == pytest.approx([0, *steps.cumsum()])


def test_nulls_in_a_log_are_counted_and_may_not_take_a_whole_outcome():
    log = campaign(400).with_columns(spent=pl.when(pl.col("outcome") == "stays").then(50))
    u = pu.Utility({k: dict.fromkeys(ACTIONS, v) for k, v in (("stays", "spent"), ("leaves", 0))})
    options = {"prices": COSTS, "expected": ACTIONS, **LOG, "u": u}
    with pytest.raises(pu.InvalidDataError, match=r"outcome 'leaves'.*fill_null"):
        pu.budget_curve(log, ACTIONS, **options)
    log = log.with_columns(
        pl.col("spent").fill_null(0), pl.when(pl.int_range(400) >= 7).then("outcome")
    )
    curve = pu.budget_curve(log, ACTIONS, **options)
    assert set(curve["n_missing"]) == {7}
    whole = pu.budget_curve(log[7:], ACTIONS, **options)
    assert curve["gain"].to_list() == pytest.approx(whole["gain"].to_list())


def test_shuffling_a_sorted_log_takes_the_bias_out_of_an_allocation():
    # A call wins half of the customers, so calling half of them gains a quarter.
    log = pl.DataFrame({"skip": 0, "call": 1, "sent": PAIR * 2000, "y": [1] * 2000 + [0] * 2000})
    u = pu.Utility({0: {"skip": 0, "call": 0}, 1: {"skip": 1, "call": 1}})
    lifted = log.with_columns(y=pl.col("y") * (pl.col("sent") == "call"))
    gain = pu.compare(
        pu.allocate(PAIR, capacity={"call": 2000}), u, other=pl.lit("skip"), actual="y",
        logged="sent", propensity=0.5,
    )  # fmt: skip
    with pytest.raises(pu.InvalidDataError, match="shuffled before allocate"):
        lifted.sort("sent").select(gain)
    for order in "y", "sent":
        shuffled = lifted.sort(order).sample(fraction=1, shuffle=True, seed=0)
        assert shuffled.select(gain).item()["difference"] == pytest.approx(0.25, abs=0.03)
