"""Ties, nulls, invalid rows, abstention and label types, with the inputs that others get wrong."""

import math

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import COSTS, laid_out, one, utility, values

BOTH = pl.col("p_ok", "p_bad")
nan, inf = math.nan, math.inf


def test_rows_are_outcomes_and_columns_are_actions():
    assert one(pu.decide("p_bad", COSTS), p_bad=0.2) == "flag"
    assert one(pu.expected("p_bad", COSTS), p_bad=0.2) == pytest.approx(
        {"pass": -1.8, "flag": -0.8}
    )


def test_the_likeliest_class_is_not_always_best():
    costs = pu.Cost.from_matrix([[0, 5, 5], [5, 0, 1], [5, 1, 0]])
    assert one(pu.decide("p", costs), p=pl.Series([0.4, 0.35, 0.25])) == 1


def test_a_priced_reject_is_not_a_threshold():
    assert (
        one(
            pu.decide(["a", "b"], pu.Utility.identity(["a", "b"]).with_action("reject", 0.7)),
            a=0.6,
            b=0.4,
        )
        == "reject"
    )


def test_a_table_may_favour_the_unlikely_side():
    costs = pu.Cost({"ok": {"pass": 5, "flag": 0}, "bad": {"pass": 2, "flag": 10}})
    assert values(pl.DataFrame({"p_bad": [0.1, 0.9]}), pu.decide("p_bad", costs)) == [
        "flag",
        "pass",
    ]


@pytest.mark.parametrize("actions", [["pass", "flag"], ["flag", "pass"]])
@pytest.mark.parametrize(
    "p, miss, alarm", [(0.5, 1, 1), (0.3, 7, 3), (0.999, 1, 999), (0.99999, 1, 99999)]
)
def test_ties_go_to_the_first_action_even_when_rounding_hides_them(actions, p, miss, alarm, select):
    cost = {("ok", "flag"): alarm, ("bad", "pass"): miss}
    table = pu.Cost.from_function(lambda *pair: cost.get(pair, 0), ["ok", "bad"], actions)
    frame = pl.DataFrame({"p_ok": [1 - p], "p_bad": [p]})
    result = select(frame, BOTH.utility.decide(table), pu.decide("p_bad", table).alias("single"))
    assert result.row(0) == (actions[0], actions[0])


@pytest.mark.parametrize(
    "table", [[[1, 1 + 1e-9, -1e30], [0, 0, -1e30]], [[1, 1 + 1e-9], [-1e18, -1e18]]]
)
def test_a_huge_cell_does_not_blur_a_small_difference(table):
    assert one(pu.decide("p_1", utility(table)), p_1=0.5) == 1


def test_zero_times_infinity_is_zero():
    assert one(pu.decide("p_1", pu.Cost.from_matrix([[inf, 1], [5, 0]])), p_1=1.0) == 1
    assert one(pu.expected("p_1", pu.Cost.from_matrix([[inf, 1], [5, 0]])), p_1=1.0) == {
        "0": -5,
        "1": 0,
    }


def test_rounding_does_not_revive_a_forbidden_action():
    table = utility([[1, 0], [1, 0], [-inf, 0]])
    assert values(
        laid_out([[0.8, 0.2, 1 - 0.8 - 0.2], [0.8, 0.2, 0]], "columns"), pu.decide(pl.all(), table)
    ) == [0, 0]


@pytest.mark.parametrize(
    "row", [[0.1, 0.2, 0.7], [0.33, 0.33, 0.33], [1.00001, 0, 0], [0.49, 0.49, 0], [0.51, 0.51, 0]]
)
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_sums_slightly_off_are_accepted(row, dtype):
    assert values(laid_out([row], "columns", dtype), pu.decide(pl.all())) == [row.index(max(row))]


@pytest.mark.parametrize("method", [pu.decide, pu.expected, pu.explain])
@pytest.mark.parametrize(
    "row, message",
    [
        ([nan, 0.1], "NaN"),
        ([0.45, 0.35], "sum to 0.8. Is a class left out"),
        ([2, -1], "p_ok = 2.0, p_bad = -1.0.*from_logits"),
        ([80, 20], "percentages"),
        ([1.001, 0], r"outside \[0, 1\]"),
        ([inf, -inf], r"outside \[0, 1\]"),
    ],
)
def test_invalid_rows_raise_or_become_null(method, row, message, select):
    frame = pl.DataFrame(
        [[0.5, 0.5]] * 40 + [row], schema={"p_ok": float, "p_bad": float}, orient="row"
    )
    with pytest.raises(pu.InvalidDataError, match=message):
        select(frame, method(BOTH, COSTS))
    assert select(
        frame, method(BOTH, COSTS, strict=False)
    ).to_series().is_null().arg_true().to_list() == [40]


def test_null_in_null_out_even_beside_nonsense():
    frame = pl.DataFrame({"p_ok": [0.7, nan, 0.5], "p_bad": [None, None, 0.5]})
    assert values(frame, BOTH.utility.decide(COSTS)) == [None, None, "flag"]
    assert values(frame, BOTH.utility.decide(COSTS, default="hold")) == ["hold", "hold", "flag"]
    assert values(frame, BOTH.utility.decide(COSTS, default="pass")) == ["pass", "pass", "flag"]
    assert (
        values(frame, BOTH.utility.explain(COSTS, default="hold").struct["decision"])[0] == "hold"
    )


@pytest.mark.parametrize("layout", ["struct", "array", "list"])
def test_a_row_masked_as_a_whole_is_null(layout):
    frame = laid_out([[0.1, 0.9], [0.8, 0.2]], layout).with_row_index()
    assert values(
        frame, pl.when(pl.col("index") == 1).then("p").utility.decide(outcomes=[0, 1])
    ) == [None, 0]


def test_a_list_of_the_wrong_length():
    frame = pl.DataFrame({"p": [[0.2, 0.8], [1.0], [], None, [0.9, 0.1, 0.0], [0.9, 0.1]]})
    with pytest.raises(pu.InvalidDataError, match=r"wrong length: p = \[1.0\]"):
        frame.select(pu.decide("p", outcomes=[0, 1]))
    assert values(frame, pu.decide("p", outcomes=[0, 1], strict=False)) == [
        1,
        None,
        None,
        None,
        None,
        0,
    ]


def per_row(miss):
    return pu.Cost({"ok": {"pass": 0, "flag": 5}, "bad": {"pass": miss, "flag": 0}})


def test_per_row_costs_are_not_averaged(select):
    frame = pl.DataFrame({"p_bad": 0.1, "amount": [20, 200, None]})
    assert select(frame, pu.decide("p_bad", per_row(pl.col("amount")))).rows() == [
        ("pass",),
        ("flag",),
        (None,),
    ]


def test_unsigned_costs_do_not_wrap():
    frame = pl.DataFrame({"p_bad": [1.0], "amount": pl.Series([5], dtype=pl.UInt32)})
    assert values(frame, pu.expected("p_bad", per_row(pl.col("amount"))))[0]["pass"] == -5


def test_scalars_are_broadcast(select):
    frame = pl.DataFrame({"p_bad": 0.1, "amount": [20, 200, 20]})
    assert (
        select(frame, pu.decide("p_bad", per_row(pl.col("amount").mean()))).rows()
        == [("flag",)] * 3
    )
    fixed = pu.decide(pl.lit(0.1).alias("p_bad"), per_row(pl.col("amount")))
    assert select(frame, fixed).to_series().to_list() == ["pass", "flag", "pass"]


@pytest.mark.parametrize("amount", [nan, -inf])
@pytest.mark.parametrize("method", [pu.decide, pu.expected])
def test_a_per_row_cell_that_is_no_utility(amount, method):
    with pytest.raises(pu.InvalidDataError, match=f"outcome 'bad' and action 'pass' is {amount}"):
        one(method("p_bad", per_row(pl.col("amount"))), p_bad=0.0, amount=amount)


def test_a_row_with_every_action_forbidden():
    with pytest.raises(pu.InvalidDataError, match="every action is forbidden"):
        one(pu.decide("p_1", utility([[-inf, 0], [0, -inf]])), p_1=0.5)


@pytest.mark.parametrize(
    "receiver",
    [
        pl.col("p_bad").sort(),
        BOTH.reverse(),
        pl.col("p_bad").drop_nulls(),
        pl.col("p_bad").reverse().utility.from_logits(),
    ],
)
def test_per_row_cells_refuse_a_receiver_that_moves_rows(receiver):
    frame = pl.LazyFrame({"p_ok": [0.1, 0.9], "p_bad": [0.9, 0.1], "amount": [1, 2]})
    with pytest.raises(pu.BindingError, match="row-wise"):
        frame.select(receiver.utility.decide(per_row(pl.col("amount")))).collect_schema()


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Float32, pl.Float64])
@pytest.mark.parametrize("level", [0.55, 0.6, 0.7, 0.9])
def test_a_probability_stored_as_the_level_does_not_abstain(dtype, level):
    frame = laid_out(
        [[level, 1 - level], [1 - level, level], [level - 0.01, 1.01 - level]], "columns", dtype
    )
    for receiver in pl.all(), pl.col("p_1"):
        assert values(
            frame, pu.decide(receiver, outcomes=[0, 1], abstain_below=level, abstain_as=-1)
        ) == [0, 1, -1]


@pytest.mark.parametrize(
    "actions, options, dtype, wanted",
    [
        (["b", "a"], {}, pl.Enum(["b", "a"]), ["b", "a"]),
        ([7, 3], {}, pl.Int64, [7, 3]),
        ([True, False], {}, pl.Boolean, [True, False]),
        ([False, True], {}, pl.Boolean, [False, True]),
        ([0.5, 2], {}, pl.Float64, [0.5, 2]),
        ([1, "x"], {}, pl.Enum(["1", "x"]), ["1", "x"]),
        ([0, 1], {"abstain_below": 0.8}, pl.Enum(["0", "1", "abstain"]), ["0", "abstain"]),
        ([0, 1], {"abstain_below": 0.8, "abstain_as": -1}, pl.Int64, [0, -1]),
        ([0, 1], {"abstain_below": 0.8, "abstain_as": None}, pl.Int64, [0, None]),
        (["a", "b"], {"abstain_below": 0.8, "abstain_as": "a"}, pl.Enum(["a", "b"]), ["a", "a"]),
        (
            ["a", "b"],
            {"abstain_below": 0.8, "abstain_as": None, "default": "c"},
            pl.Enum(["a", "b", "c"]),
            ["a", None],
        ),
    ],
)
def test_labels_keep_their_type(actions, options, dtype, wanted, select):
    frame, table = (
        pl.DataFrame({"p_1": [0.1, 0.7]}),
        pu.Utility.from_matrix(np.eye(2), actions=actions),
    )
    result = select(frame, pu.decide("p_1", table, **options), pu.explain("p_1", table, **options))
    for decided in result["decision"], result["explanation"].struct["decision"]:
        assert (decided.dtype, decided.to_list()) == (dtype, wanted)


def test_an_abstention_is_explained_by_the_action_held_back():
    assert one(pu.explain("p_bad", COSTS, abstain_below=0.9), p_bad=0.25) == {
        "decision": "abstain",
        "expected_utility": None,
        "runner_up": "flag",
        "margin": None,
        "information_value": 0.75,
    }


def test_diagnose_names_the_problem_of_each_row():
    frame = pl.DataFrame({"p_bad": [0.2, None, nan, 7]})
    assert values(frame, pu.diagnose("p_bad", COSTS)) == [
        None,
        None,
        "a value is NaN",
        "a probability is outside [0, 1]",
    ]


@pytest.mark.parametrize("row", [[-3, -1, -2], [2, 5, -1], [-inf, -1e308, -inf], [1, 1 + 2e-16, 1]])
def test_classify_takes_the_largest_score_whatever_its_sign(row):
    assert values(laid_out([row], "array"), pu.classify("p")) == [1]


def test_classify_on_one_column_nulls_and_nan():
    frame = pl.DataFrame({"margin": [-1.0, 0, 1e-300, None, nan]})
    assert values(frame, pu.classify("margin", strict=False)) == [False, False, True, None, None]
    assert values(frame.head(3), pu.classify("margin", outcomes=["ham", "spam"])) == [
        "ham",
        "ham",
        "spam",
    ]
    with pytest.raises(pu.InvalidDataError, match="NaN"):
        frame.select(pu.classify("margin"))


@pytest.mark.parametrize("level", [70, -0.1, nan, "0.7"])
def test_a_level_that_is_no_probability(level):
    with pytest.raises(pu.SpecificationError, match="abstain_below"):
        pu.decide("p", abstain_below=level)


def test_columns_for_each_action_may_be_named_after_it():
    profit = {False: {"none": 0, "call": -1}, True: {"none": 10, "call": 9}}
    frame = pl.DataFrame({"p_none": [0.1], "p_call": [0.3]})
    columns = {"none": "p_none", "call": "p_call"}
    with pytest.raises(pu.BindingError, match="outcomes=True"):
        frame.select(pu.decide(columns, profit))
    assert frame.select(pu.decide(columns, profit, outcomes=True)).item() == "call"


@pytest.mark.parametrize(
    ("outcomes", "actions", "names"),
    [
        ((0, 1), (0, 1), ("p_0", "p_1")),
        ((False, True), ("none", "call"), ("p_0", "p_1")),
        (("no", "yes"), ("no", "yes"), ("p_no", "p_yes")),
    ],
)
def test_columns_named_after_the_arms_of_a_trial_are_not_two_outcomes(outcomes, actions, names):
    profit = pu.Utility.from_matrix([[0, -1], [10, 9]], outcomes=outcomes, actions=actions)
    frame = pl.DataFrame([[0.1], [0.3]], schema=names)
    policy = pu.Policy(dict(zip(actions, names, strict=True)), profit)
    for use in lambda: frame.select(policy.decide()), policy.to_sql:
        with pytest.raises(pu.BindingError, match="may stand for the actions"):
            use()
    frame.columns = ["p_control", "p_treated"]
    renamed = pu.expected(
        dict(zip(actions, frame.columns, strict=True)), profit, outcomes=outcomes[1]
    )
    assert list(frame.select(renamed).item().values()) == pytest.approx([1, 2])
