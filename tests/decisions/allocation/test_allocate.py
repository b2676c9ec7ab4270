import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import polars_utility as pu
from tests.support import COSTS, laid_out, values

inf, nan = math.inf, math.nan


@st.composite
def offers(draw):
    """Utilities with many ties and repeated rows; some actions are forbidden, but never all."""
    cell = (
        st.integers(-5, 9).map(float) | st.just(-inf) | st.floats(-5, 9).map(lambda x: round(x, 3))
    )
    width = draw(st.integers(2, 5))
    rows = st.lists(cell, min_size=width, max_size=width).filter(lambda row: max(row) > -inf)
    kinds = draw(st.lists(rows, min_size=1, max_size=12))
    return np.array(draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=25)))


def capacities(worth):
    return st.dictionaries(st.integers(0, worth.shape[1] - 1), st.integers(0, 8), min_size=1)


def allocated(worth, **limits):
    return np.array(values(laid_out(worth, "columns"), pu.allocate(pl.all(), **limits)))


def total(worth, decisions):
    return worth[np.arange(len(worth)), decisions].sum()


def optimum(worth, usage, limits, whole):
    """By SciPy, with `usage[j]` what each cell takes from limit j. None if infeasible."""
    rows, width = worth.shape
    result = optimize.milp(
        -np.nan_to_num(worth, neginf=0).ravel(),
        constraints=[
            optimize.LinearConstraint(np.kron(np.eye(rows), np.ones(width)), 1, 1),
            optimize.LinearConstraint(np.reshape(usage, (len(limits), -1)), -inf, limits),
        ],
        integrality=whole,
        bounds=optimize.Bounds(0, (worth > -inf).ravel()),
        options={"mip_rel_gap": 0},
    )
    return None if result.x is None else -result.fun


def optimum_under(worth, capacity):
    usage = [np.broadcast_to(np.arange(worth.shape[1]) == a, worth.shape) for a in capacity]
    return optimum(worth, np.array(usage, float), list(capacity.values()), whole=True)


@given(offers(), st.data())
def test_capacity_gives_the_exact_optimum_or_says_there_is_none(worth, data):
    capacity = data.draw(capacities(worth))
    best = optimum_under(worth, capacity)
    if best is None:
        with pytest.raises(pu.NoSolutionError, match="cannot be met"):
            allocated(worth, capacity=capacity)
        return
    decisions = allocated(worth, capacity=capacity)
    assert all((decisions == action).sum() <= most for action, most in capacity.items())
    assert total(worth, decisions) == pytest.approx(best, abs=1e-6)
    earned = worth[np.arange(len(worth)), decisions]
    for row in np.unique(worth, axis=0):
        assert (np.diff(earned[(worth == row).all(axis=1)]) <= 0).all(), (
            "equal rows are served in order"
        )
    marginal = values(laid_out(worth, "columns"), pu.marginal_value(pl.all(), capacity=capacity))[0]
    for action, most in capacity.items():
        more = total(worth, allocated(worth, capacity=capacity | {action: most + 1}))
        assert more >= best - 1e-6
        assert marginal[str(action)] == pytest.approx(more - best, abs=1e-6)


@given(offers(), st.data())
def test_a_budget_is_kept_and_within_one_row_of_the_linear_bound(worth, data):
    prices = np.array(
        data.draw(st.lists(st.integers(-2, 6), min_size=worth.size, max_size=worth.size))
    ).reshape(worth.shape)
    prices[:, 0], budget = 0, data.draw(st.integers(-5, 40))
    frame = laid_out(worth, "columns").hstack(pl.DataFrame(prices, orient="row"))
    by_action = {a: f"column_{a}" for a in range(1, worth.shape[1])}
    allocate = pu.allocate("^p_.*$", budget=budget, prices=by_action)
    bound = optimum(worth, prices, [budget], whole=False)
    if bound is None:
        with pytest.raises(pu.NoSolutionError, match=r"'budget' .* cannot be met"):
            frame.select(allocate)
        return
    decisions = np.array(values(frame, allocate))
    assert total(prices, decisions) <= budget
    one_row = (worth.max(axis=1) - np.where(worth > -inf, worth, inf).min(axis=1)).max()
    assert (
        bound - one_row - 1e-6
        <= total(worth, decisions)
        <= optimum(worth, prices, [budget], whole=True) + 1e-6
    )
    if worth.size <= 30:
        best = optimum(worth, prices, [budget], whole=True)
        assert total(worth, decisions) == pytest.approx(best, abs=1e-6)
    extra = prices - prices[np.arange(len(worth)), decisions][:, None]
    better = worth > worth[np.arange(len(worth)), decisions][:, None]
    assert not (better & (extra <= budget - total(prices, decisions))).any(), (
        "nothing that fits is left"
    )
    curve = pu.budget_curve(frame, "^p_.*$", prices=by_action)
    assert np.interp(budget, curve["budget"], curve["total_utility"]) == pytest.approx(
        bound, abs=1e-6
    )
    marginal = values(frame, pu.marginal_value("^p_.*$", budget=budget, prices=by_action))[0][
        "budget"
    ]
    assert marginal == pytest.approx(
        (optimum(worth, prices, [budget + 0.5], whole=False) - bound) / 0.5, abs=1e-5
    )


@given(offers(), st.data())
def test_slack_limits_give_the_unconstrained_decision(worth, data):
    actions = data.draw(capacities(worth))
    assert (
        allocated(worth, capacity=dict.fromkeys(actions, inf)).tolist()
        == worth.argmax(axis=1).tolist()
    )
    assert total(worth, allocated(worth, budget=1000, prices=actions)) == worth.max(axis=1).sum()


def test_several_limits_on_many_rows():
    worth = np.random.default_rng(0).normal(size=(600, 5)) + np.random.default_rng(1).normal(
        size=(600, 1)
    ) * [0, 1, 2, 3, 4]
    capacity = {1: 40, 2: 100, 3: 7, 4: 60}
    assert total(worth, allocated(worth, capacity=capacity)) == pytest.approx(
        optimum_under(worth, capacity)
    )


@pytest.mark.parametrize(
    "limits",
    [{"capacity": {1: 3}}, {"capacity": {1: 3, 2: 0}}, {"budget": 0.3, "prices": {1: 0.1, 2: 5}}],
)
def test_equal_rows_are_served_in_order_and_nulls_take_no_slot(limits, select):
    frame = laid_out([[0, 1, -1]] * 2 + [[None, 9, 9]] + [[0, 1, -1]] * 3, "columns")
    assert select(frame, pu.allocate(pl.all(), **limits)).to_series().to_list() == [
        1,
        1,
        None,
        1,
        0,
        0,
    ]
    assert select(frame.clear(), pu.allocate(pl.all(), **limits)).schema == {"decision": pl.Int64}
    assert select(frame.clear(), pu.allocate(pl.all(), **limits)).height == 0


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_groups_are_solved_whole_and_later_filters_stay_later(engine):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"day": rng.integers(50, size=300_000), "p_bad": rng.random(300_000)}
    ).with_row_index()
    frame = frame.with_columns(slots=pl.col("day") + 1)
    worth, rank = (
        pl.col("p_bad").utility.expected(COSTS),
        pl.col("p_bad").rank("ordinal", descending=True),
    )
    for ours, theirs in (
        (
            worth.utility.allocate(capacity={"flag": "slots"}).over("day"),
            rank.over("day") <= pl.col("slots"),
        ),
        (
            worth.utility.allocate(capacity={"flag": pl.len() // 100}).over("day"),
            (rank <= pl.len() // 100).over("day"),
        ),
        (
            worth.utility.allocate(budget=2 * pl.col("slots"), prices={"flag": 2}).over("day"),
            rank.over("day") <= pl.col("slots"),
        ),
        (worth.utility.allocate(capacity={"flag": 500}), rank <= 500),
    ):
        both = (
            frame.lazy()
            .with_columns(ours, wanted=theirs)
            .filter(pl.col("index") % 2 == 0)
            .head(99_999)
        )
        result = both.collect(engine=engine)
        assert result["decision"].dtype == pl.Enum(["pass", "flag"])
        assert (result["decision"] == "flag").equals(result["wanted"])
    grouped = (
        frame.lazy()
        .group_by("day")
        .agg((worth.utility.allocate(capacity={"flag": 4}) == "flag").sum())
    )
    assert set(grouped.collect(engine=engine)["decision"]) == {4}


@pytest.mark.parametrize(
    "limits, message",
    [
        ({}, "No limit"),
        ({"limits": {"b": 1}}, "list of limits"),
        ({"budget": 1}, "prices="),
        ({"capacity": 5}, "mapping"),
        ({"capacity": {"c": 1}}, "'c' is not one of the actions"),
        ({"capacity": {"b": 0.5}}, "share of the rows"),
        ({"capacity": {"b": pl.col("x") * None}}, "null"),
        ({"capacity": {"b": -1}}, "at least 0"),
        ({"capacity": {"b": "x"}}, "constant"),
        ({"capacity": {"a": 0, "b": 1}}, "cannot be met"),
        ({"budget": -1, "prices": {"b": 1}}, "cannot be met"),
        ({"budget": 1, "prices": {"b": pl.col("x") / 0}}, "infinite or NaN"),
        ({"budget": 1, "prices": {"b": inf}}, "finite number"),
        ({"budget": 1, "prices": {"b": pl.col("a", "x")}}, "single column"),
    ],
)
def test_limits_that_make_no_sense(limits, message):
    with pytest.raises(pu.UtilityError, match=message):
        pl.DataFrame({"a": [0, 0], "b": [1, 2], "x": [1, 2]}).select(
            pu.allocate(["a", "b"], **limits)
        )


@pytest.mark.parametrize("limits", [{"capacity": {1: 1}}, {"budget": 1, "prices": {1: 1}}])
@pytest.mark.parametrize("row, message", [([0, nan], "NaN"), ([-inf, -inf], "forbidden")])
def test_invalid_rows(limits, row, message):
    with pytest.raises(pu.InvalidDataError, match=message):
        allocated([row, [0, 1]], **limits)
    assert allocated([row, [0, 1]], strict=False, **limits).tolist() == [None, 1]


@pytest.mark.parametrize("stuck", [2, 3, 40])
def test_more_rows_without_another_action_than_slots(stuck):
    worth = np.array([[0, 1]] * 2 + [[-inf, 1]] * stuck)
    with pytest.raises(pu.NoSolutionError, match="cannot be met"):
        allocated(worth, capacity={1: 1})


SPARE = [
    {"capacity": {"act": 5}},
    {"capacity": {"act": 5, "skip": 5}},
    {"budget": 5, "prices": {"act": 1}},
    {"capacity": {"act": 5}, "budget": 5, "prices": {"act": 1}},
]


@pytest.mark.parametrize("limits", SPARE)
@pytest.mark.parametrize("order", [["skip", "act"], ["act", "skip"]])
@pytest.mark.parametrize("p, ok, bad", [(0.3, (0, -3), (-7, 0)), (0.1, (0, -1), (0, 9))])
def test_with_room_to_spare_ties_go_as_in_decide(limits, order, p, ok, bad):
    cells = {"ok": ok, "bad": bad}
    table = {k: {a: row[a == "act"] for a in order} for k, row in cells.items()}
    frame = pl.DataFrame({"p_bad": [p]})
    assert values(frame, pu.decide("p_bad", table)) == order[:1]
    assert values(frame, pu.expected("p_bad", table).utility.allocate(**limits)) == order[:1]


@pytest.mark.parametrize("more", [{}, {"capacity": {"buy": 50}}])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("price, budget, bought", [(0.1, 1.0, 10), (0.1, 0.7, 7), (0.1, 0.9999, 9)])
def test_prices_and_budgets_count_as_the_decimals_that_they_print_as(
    more, dtype, price, budget, bought
):
    frame = pl.DataFrame({"skip": 0, "buy": range(1, 13), "price": price, "budget": budget})
    decision = pu.allocate(["skip", "buy"], budget="budget", prices={"buy": "price"}, **more)
    assert values(frame.cast(dtype), decision).count("buy") == bought


@pytest.mark.parametrize(
    "capacity, slots",
    [
        (pl.len() * 0.07, 7),
        (pl.len() * 0.29, 29),
        (pl.len() * pl.lit(0.29, pl.Float32).cast(pl.Float64), 29),
        (pl.len() * 0.075, 7),
        (pl.len() * 0.005, 0),
        (100 * 0.29, 29),
    ],
)
def test_a_share_of_the_rows_is_rounded_down_to_whole_rows(capacity, slots):
    frame = pl.DataFrame({"skip": 0, "act": range(1, 101)})
    assert values(frame, pu.allocate(pl.all(), capacity={"act": capacity})).count("act") == slots


@pytest.mark.parametrize("misleading", [False, True])
def test_one_capacity_among_many_rows_even_if_a_sample_misleads(misleading):
    gains = np.random.default_rng(0).integers(-50, 1000, 200_000).astype(float)
    gains[np.linspace(0, len(gains) - 1, 8192).astype(int)] += 2000 * misleading
    frame, order = pl.DataFrame({"skip": 0, "act": gains}), np.argsort(-gains, kind="stable")
    acted = frame.select(pu.allocate(pl.all(), capacity={"act": 20_000}) == "act").to_series()
    assert acted.arg_true().to_list() == sorted(order[:20_000])
    price = values(frame, pu.marginal_value(pl.all(), capacity={"act": 20_000}))
    assert price == [{"act": gains[order[20_000]]}]


def test_a_negative_price_pays_for_other_rows():
    frame = pl.DataFrame({"hold": 0, "trade": [-1, 10, -20, 3], "cash": [-5, 5, -5, 5]})
    decision = pu.allocate(["hold", "trade"], budget=0, prices={"trade": "cash"})
    assert values(frame, decision) == ["trade", "trade", "hold", "hold"]


def test_actions_keep_a_prefix_that_the_limits_use():
    frame = pl.DataFrame({"score_later": [0, 0], "score_now": [1, 2]})
    decision = pu.allocate(pl.all(), capacity={"score_now": 1})
    assert values(frame, decision) == ["score_later", "score_now"]


def test_an_input_that_is_reordered_cannot_be_paired_with_prices():
    frame = pl.DataFrame({"skip": 0, "act": [1, 2], "price": [1, 2]})
    decision = pl.col("skip", "act").reverse().utility.allocate(budget=1, prices={"act": "price"})
    with pytest.raises(pu.BindingError, match="not row-wise"):
        frame.select(decision)


@pytest.mark.parametrize(
    "gains, prices, budget, acted",
    [
        ([2, 100], [1, 100], 100, [1]),
        ([2, 1, 6], [1, 2, 3], 3, [2]),
        ([2, None, 9, 9], [1, 1, 5, 5], 5, [2]),
    ],
)
def test_a_small_bargain_does_not_crowd_out_a_large_gain(gains, prices, budget, acted):
    frame = pl.DataFrame({"skip": 0, "act": gains, "price": prices})
    decision = pu.allocate(["skip", "act"], budget=budget, prices={"act": "price"})
    assert values(frame, (decision == "act").arg_true()) == acted


@pytest.mark.parametrize("act", [pl.lit(1), pl.col("x").mean()])
def test_constant_utilities_stand_for_every_row(act, select):
    frame, worth = pl.DataFrame({"x": 1, "g": [1, 1, 1, 2]}), pl.struct(skip=0, act=act)
    decision = pu.allocate(worth, capacity={"act": 2})
    assert select(frame, decision).to_series().to_list() == ["act", "act", "skip", "skip"]
    assert select(frame, decision.over("g")).to_series().to_list() == ["act", "act", "skip", "act"]
    assert select(frame, pu.marginal_value(worth, capacity={"act": 2})).item() == {"act": 1}
    assert pu.budget_curve(frame, worth, prices={"act": 1})["gain"].to_list() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("gather", [lambda columns: columns, pl.struct])
def test_costs_are_not_taken_for_utilities(gather):
    rows = pl.DataFrame({"cost_pass": [9, 0, 3], "cost_flag": [1, 1, 1]})
    options = {"capacity": {"flag": 1}, "actions": ["pass", "flag"]}
    with pytest.raises(pu.InvalidDataError, match="says costs"):
        rows.select(pu.allocate(gather(pl.all()), **options))
    decided = rows.select(pu.allocate(gather(-pl.all()), **options))
    assert decided["decision"].to_list() == ["flag", "pass", "pass"]


def test_a_selector_must_not_take_what_the_limits_read_for_an_action():
    rows = pl.DataFrame({"skip": [1, 1], "call": [5, 9], "minutes": [10, 10]})
    pattern = pl.col("^[a-z]+$")
    for limit in (
        pu.Limit({"call": pl.col("minutes") / 10}, at_most=1),
        pu.Limit("call", at_most=pl.col("minutes") / 10),
        pu.Limit("call", at_most=1, over="minutes"),
    ):
        with pytest.raises(pu.BindingError, match="'minutes' is read as a price"):
            rows.select(pu.allocate(pattern, limits=[limit]))
        decided = rows.select(pu.allocate(pl.exclude("minutes"), limits=[limit]))
        assert decided["decision"].to_list() == ["skip", "call"]
    with pytest.raises(pu.BindingError, match="'minutes' is read as a price"):
        pu.budget_curve(rows, pattern, prices={"call": 1}, weights="minutes")
    lift = pu.Limit({"call": pl.col("call") - pl.col("skip")}, at_most=4)
    decided = rows.select(pu.allocate(pl.col("skip", "call"), limits=[lift]))
    assert decided["decision"].to_list() == ["call", "skip"]


def test_a_literal_share_is_no_number_of_rows():
    rows = pl.DataFrame({"skip": [0, 0], "act": [1, 2]})
    with pytest.raises(pu.SpecificationError, match=r"pl\.len\(\) \* 0\.5"):
        rows.select(pu.allocate(["skip", "act"], capacity={"act": pl.lit(0.5)}))


@pytest.mark.parametrize("budget", [-2_000, 0, 40_000, 1e9])
def test_a_budget_among_many_rows_is_spent_as_it_is_in_a_group(budget):
    rng, rows = np.random.default_rng(0), 150_000
    worth = rng.normal(size=(rows, 3))
    frame = pl.DataFrame(worth, schema=["a", "b", "c"]).with_columns(price=rng.normal(1, 1, rows))
    frame = frame.with_columns(pl.when(pl.int_range(rows) % 50 > 0).then("a"))
    decision = pu.allocate(["a", "b", "c"], budget=budget, prices={"b": "price", "c": 2})
    alone = frame.with_columns(decision)
    # Beside another group, the rows are listed by one thread.
    twice = pl.concat([frame.with_columns(g=0), frame.with_columns(g=1)])
    assert twice.select(decision.over("g"))["decision"][:rows].equals(alone["decision"])
    spent = alone.filter(decision="b")["price"].sum() + 2 * (alone["decision"] == "c").sum()
    assert spent <= budget and (budget == 1e9 or spent > budget - 0.1)
    assert alone["decision"].null_count() == rows // 50
