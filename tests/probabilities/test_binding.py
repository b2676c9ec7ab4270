"""Labels bind; positions never do."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_utility as pu
from tests.support import COSTS, one, values

FLAGS = pu.Cost.zero_one([0, 1])


@pytest.mark.parametrize("pattern", ["{}", "p_{}", ".pred_{}", "{}_prob", "P({})", "model2_{}_v1"])
@pytest.mark.parametrize("case", [str, str.upper])
def test_names_bind_in_any_order_once_shared_affixes_are_removed(pattern, case):
    assert (
        one(
            pu.decide(pl.all(), COSTS),
            **{case(pattern.format("bad")): 0.05, case(pattern.format("ok")): 0.95},
        )
        == "pass"
    )


@pytest.mark.parametrize(
    "receiver",
    [
        pl.col("^p_.*$"),
        cs.starts_with("p_"),
        cs.float(),
        ["p_bad", "p_ok"],
        ("p_ok", pl.col("p_bad")),
        pl.struct("p_ok", "p_bad"),
    ],
)
def test_every_way_to_name_the_columns(receiver):
    assert one(pu.decide(receiver, COSTS), id=1, p_bad=0.2, p_ok=0.8) == "flag"


def test_numbers_are_not_sorted_as_text():
    row = {f"p_{name}": float(name == "2") for name in sorted(map(str, range(12)))}
    assert (
        one(pu.decide(pl.all(), pu.Cost.zero_one(range(12))), **row)
        == one(pu.decide(pl.all()), **row)
        == 2
    )


def test_a_position_is_not_taken_for_a_label():
    frame, table = pl.DataFrame({"p": [[0.1, 0.2, 0.7]]}), pu.Cost.zero_one([0, 2, 5])
    assert values(frame, pu.decide("p", table, outcomes=np.array([0, 2, 5]))) == [5]
    assert values(frame, pu.decide("p", table, outcomes=[5, 2, 0])) == [0]
    assert values(frame, pu.decide("p", pu.Cost.zero_one([2, 0, 1]))) == [2]
    with pytest.raises(pu.BindingError, match="outcomes="):
        frame.select(pu.decide("p", table))


def test_labels_that_differ_only_in_case_need_the_exact_name():
    table = pu.Utility.identity(["a", "A"])
    assert one(pu.decide(pl.all(), table), A=0.9, a=0.1) == "A"


@pytest.mark.parametrize(
    "table, name, outcomes, wanted",
    [
        (COSTS, "bad", None, "flag"),
        (COSTS, "Prob_OK", None, "pass"),
        (COSTS, "score", "ok", "pass"),
        (FLAGS, "score", None, 1),
        (FLAGS, "p_0", None, 0),
        (FLAGS, "class0_prob", 0, 0),
        (pu.Cost.zero_one([True, False]), "notice_risk", None, True),
        (pu.Cost.zero_one(["fraud", "not_fraud"]), "p_not_fraud", None, "not_fraud"),
    ],
)
def test_one_column_and_two_outcomes(table, name, outcomes, wanted):
    assert one(pu.decide(name, table, outcomes=outcomes), **{name: 0.95}) == wanted


@pytest.mark.parametrize(
    "schema, table, outcomes, message",
    [
        ({"score": float}, COSTS, None, "outcomes='bad'"),
        ({"p_not_bad": float}, COSTS, None, "outcomes='bad'"),
        ({"class0_prob": float}, FLAGS, None, "outcomes=1"),
        ({"probNegative": float}, FLAGS, None, "outcomes=1"),
        ({"p_ok": float}, COSTS, "bad", "contradicts"),
        ({"score": float}, COSTS, ["ok", "bad"], "one column"),
        ({"score": float}, COSTS, "fraud", "not one of"),
        ({"p_1": float}, pu.Cost.zero_one(range(3)), None, "only for two"),
        (
            {"p0": float, "p1": float},
            COSTS,
            None,
            r"\['ok', 'bad'\] but the columns are \['p0', 'p1'\]",
        ),
        ({"p_10": float, "p_11": float}, FLAGS, None, "Rename"),
        ({"p_ok": float, "p_bad": float}, COSTS, ["bad", "ok"], "contradicts"),
        ({"a": float, "b": float}, COSTS, ["bad", "fine"], "must list each"),
        ({"p": pl.Array(pl.Float64, 1)}, COSTS, None, "one class"),
        ({"p": pl.Array(pl.Float64, 2)}, COSTS, None, "outcomes="),
        ({"p": pl.List(pl.Float64)}, None, None, "outcomes="),
        ({"p_ok": str, "p_bad": float}, COSTS, None, "'p_ok' has type String"),
    ],
)
def test_what_does_not_bind_fails_before_data_is_read(schema, table, outcomes, message):
    with pytest.raises(pu.BindingError, match=message):
        pl.LazyFrame(schema=schema).select(
            pu.decide(pl.all(), table, outcomes=outcomes)
        ).collect_schema()


@pytest.mark.parametrize(
    "names, wanted",
    [
        (["p_cat", "p_dog"], "dog"),
        (["cat", "cow"], "cow"),
        (["x_1", "x_2"], "x_2"),
        (["p_false", "p_true"], True),
        (["01", "02"], "02"),
    ],
)
def test_labels_from_names_alone(names, wanted):
    assert one(pu.decide(pl.all()), **dict(zip(names, [0.1, 0.9], strict=True))) == wanted


def test_labels_that_look_like_patterns_or_markup(select):
    labels = ["*", "^a.*$", '"{x}"', "<b>&", " ", "é\n"]
    table, frame = pu.Utility.identity(labels), pl.DataFrame({"p": np.eye(6)})
    worth = pu.expected("p", table, outcomes=labels)
    even = dict.fromkeys(labels, 1 / 6)
    chained = worth.utility.shift_priors(even, worth.utility.estimate_priors(even)).utility.decide(
        table
    )
    result = select(frame, chained, worth.utility.classify().alias("largest"))
    assert result["decision"].to_list() == result["largest"].to_list() == labels


@pytest.mark.parametrize("columns", [{"p_pass": 0.5, "p_flag": 0.5}, {"p_flag": 0.5}])
def test_a_transposed_table_is_called_that(columns):
    with pytest.raises(pu.BindingError, match="transposed"):
        one(pu.decide(pl.all(), COSTS), **columns)


@pytest.mark.parametrize(("column", "outcomes"), [("s", 0), ("slots", [1, 0])])
@pytest.mark.parametrize("step", ["shift", "calibrate"])
def test_chained_steps_must_agree_on_the_outcomes(column, outcomes, step):
    zero = np.repeat([0.1, 0.9], 50)
    rows = pl.DataFrame({"s": zero, "slots": np.c_[1 - zero, zero], "y": (zero < 0.5) * 1})
    even = {0: 0.5, 1: 0.5}
    first = pu.shift_priors(column, even, even, outcomes=outcomes)
    if step == "calibrate":
        fitted = pu.fit_calibration(rows, probabilities=column, actual="y", outcomes=outcomes)
        first = pu.calibrate(column, fitted)
    for second in pu.decide(first, FLAGS), pu.decide(first), pu.shift_priors(first, even, even):
        with pytest.raises(pu.BindingError, match="An earlier step took"):
            rows.select(second)
    with pytest.raises(pu.BindingError, match="An earlier step took"):
        pu.reliability(rows, FLAGS, probabilities=first, actual="y")
    decided = rows.select(pu.decide(first, FLAGS, outcomes=outcomes))["decision"]
    assert decided.to_list() == rows["y"].to_list()


EVEN = {0: 0.5, 1: 0.5}
SCAN = {0: {"clear": 0.9, "shadow": 0.1}, 1: {"clear": 0.2, "shadow": 0.8}}
SKEWED = pu.Cost({0: {0: 0, 1: 1}, 1: {0: "miss", 1: 0}}, parameters={"miss": 4})
FOLLOWERS = {
    "lenient": lambda f, p, **k: f.select(pu.decide(p, SKEWED, strict=False, **k)),
    "set": lambda f, p, **k: f.select(pu.decide_set(p, [1], **k)),
    "test": lambda f, p, **k: f.select(pu.value_of_test(p, SKEWED, SCAN, **k)),
    "priors": lambda f, p, **k: f.select(pu.estimate_priors(p, EVEN, **k)),
    "classify": lambda f, p, **k: f.select(pu.classify(p, **k)),
    "labels": lambda f, p, **k: f.select(pu.decide_labels(p, **k)),
    "calibration": lambda f, p, **k: pu.calibration_curve(f, probabilities=p, actual="y", **k),
    "rejection": lambda f, p, **k: pu.rejection_curve(f, probabilities=p, actual="y", **k),
    "reliability": lambda f, p, **k: pu.reliability(f, SKEWED, probabilities=p, actual="y", **k),
    "sensitivity": lambda f, p, **k: pu.sensitivity(
        f, SKEWED, probabilities=p, vary={"miss": [1, 20]}, **k
    ),
}
ZERO = np.array([0.1, 0.6, 0.9, 0.9])
TURNED = pl.DataFrame({"s": ZERO, "slots": np.c_[1 - ZERO, ZERO], "y": [1, 1, 0, 0]})


@pytest.mark.parametrize("name", FOLLOWERS)
def test_every_step_must_agree_with_the_transform_before_it(name):
    follow, first = FOLLOWERS[name], pu.shift_priors("slots", EVEN, EVEN, outcomes=[1, 0])
    with pytest.raises(pu.BindingError, match="An earlier step took"):
        follow(TURNED, first)
    assert_frame_equal(
        follow(TURNED, first, outcomes=[1, 0]), follow(TURNED, "slots", outcomes=[1, 0])
    )


@pytest.mark.parametrize("curve", [partial(pu.threshold_curve, u=SKEWED), pu.decision_curve])
def test_a_curve_must_agree_with_the_transform_before_it(curve):
    first = pu.shift_priors("s", EVEN, EVEN, outcomes=0)
    with pytest.raises(pu.BindingError, match="An earlier step took"):
        curve(TURNED, probability=first, actual="y")
    assert_frame_equal(*(curve(TURNED, probability=p, actual="y", outcome=0) for p in (first, "s")))


def test_one_number_is_classified_only_where_it_is_known_to_part():
    rows = pl.DataFrame(
        {"p_bad": [0.1, 0.9], "score": [0.1, 0.9], "s": [-2.0, 2.0], "votes": [-1, 3]}
    )
    for probability in "p_bad", "score", pu.from_logits("s"):
        with pytest.raises(pu.BindingError, match=r"threshold=0\.5 for a probability"):
            rows.select(pu.classify(probability))
        assert values(rows, pu.classify(probability, threshold=0.5)) == [False, True]
    named = (pl.col("s").alias(name) for name in ("margin", "logit", "decision_function"))
    for signed in pu.classify("s", threshold=0), pu.classify("votes"), *map(pu.classify, named):
        assert values(rows, signed) == [False, True]
    narrow = pl.col("score").cast(pl.Float32)
    assert values(rows, pu.classify(narrow, threshold=0.1)) == [False, True]
    with pytest.raises(pu.BindingError, match="for one number"):
        rows.select(pu.classify(["s", "score"], threshold=0))
    with pytest.raises(pu.SpecificationError, match="finite"):
        pu.classify("s", threshold=float("nan"))


@pytest.mark.parametrize("selector", [pl.all(), pl.exclude("x"), pl.selectors.numeric(), -pl.all()])
def test_a_selector_that_takes_any_column_makes_no_label_of_an_id(selector):
    rows = pl.DataFrame({"id": [7, 8], "skip": [0.0, 0.0], "call": [5.0, 9.0]})
    one_call = {"capacity": {"call": 1}}
    for step in pu.classify(selector), pu.allocate(selector, **one_call), pu.from_logits(selector):
        with pytest.raises(pu.BindingError, match="an id or a key could become"):
            rows.select(step)
    with pytest.raises(pu.BindingError, match="an id or a key could become"):
        rows.select(pu.allocate(selector, **one_call).over(pl.col("id") > 0))
    for named in ["skip", "call"], pl.col("skip", "call"), pl.col("^(skip|call)$"):
        assert values(rows, pu.allocate(named, **one_call)) == ["skip", "call"]
        assert values(rows, pu.classify(named)) == ["call", "call"]
    confirmed = pu.allocate(pl.all(), actions=rows.columns, **one_call)
    assert values(rows, confirmed) == ["id", "call"]
    assert values(rows.drop("id"), pu.allocate(pl.all(), **one_call)) == ["skip", "call"]


@pytest.mark.parametrize(
    ("column", "outcomes", "named"),
    [
        ("s", 0, pl.col("s").alias("p_0")),
        ("slots", [1, 0], pl.col("slots").arr.to_struct(["p_1", "p_0"])),
    ],
)
def test_a_result_that_a_later_step_would_misread_is_not_stored(column, outcomes, named):
    shifted = pu.shift_priors(column, EVEN, EVEN, outcomes=outcomes)
    for stored in shifted, shifted.alias("q"):
        with pytest.raises(pu.BindingError, match="as a column it would not show"):
            TURNED.with_columns(stored)
    policy = pu.Policy(column, SKEWED, outcomes=outcomes, source_priors=EVEN, target_priors=EVEN)
    for kept in pu.shift_priors(named, EVEN, EVEN), policy.probabilities():
        assert values(TURNED.select(kept), pu.decide(pl.all(), SKEWED)) == [1, 1, 0, 0]


def test_numbered_columns_in_alphabetical_order_do_not_bind_by_position():
    names, outcomes = [f"p_{k}" for k in range(11)], list("abcdefghijk")
    rows = pl.DataFrame(np.eye(11)[[10]], names)
    with pytest.raises(pu.BindingError, match="in the order of their numbers"):
        rows.select(pu.decide(sorted(names), outcomes=outcomes))
    assert values(rows, pu.decide(names, outcomes=outcomes)) == ["k"]
    assert values(rows, pu.decide(sorted(names), outcomes=[0, 1, 10, *range(2, 10)])) == [10]


def test_labels_are_not_decided_from_a_row_that_was_made_to_sum_to_one():
    rows = pl.DataFrame({"a": [3.0], "b": [3.0], "top": [[{"label": "a", "score": 0.6}]]})
    with pytest.raises(pu.BindingError, match="sigmoid"):
        rows.select(pu.decide_labels(pu.from_logits(["a", "b"])))
    with pytest.raises(pu.BindingError, match="from_labels does not serve"):
        rows.select(pu.decide_labels("top"))
    assert rows.select(pu.decide_labels(pu.from_logits("a"))).rows() == [(["a"],)]


@pytest.mark.parametrize(
    "turned", [lambda p: -p + 1, lambda p: (p - 1).abs(), lambda p: p * -1 + 1, lambda p: 1 - p]
)
@pytest.mark.parametrize("labels", [("well", "ill"), (1, 0)])
def test_a_formula_that_turns_a_column_round_does_not_keep_its_outcome(turned, labels):
    own, other = labels
    u, name = pu.Utility.identity(labels), f"p_{own}"
    frame, formula = pl.DataFrame({name: [0.9, 0.1]}), turned(pl.col(name))
    with pytest.raises(pu.BindingError, match="pass outcomes="):
        frame.select(pu.decide(formula, u))
    for decision in (
        pu.decide(formula, u, outcomes=other),
        pu.decide(formula.alias(f"p_{other}"), u),
        pu.decide(pl.col(name) * 0.99, u),
    ):
        assert frame.select(decision).to_series().to_list() == [own, other]


def test_a_negated_logit_does_not_keep_its_outcome():
    frame, u = pl.DataFrame({"logit_well": [2, -2]}), pu.Utility.identity(["well", "ill"])
    turned = (-pl.col("logit_well")).utility.from_logits()
    with pytest.raises(pu.BindingError, match="pass outcomes="):
        frame.select(turned.utility.decide(u))
    decided = frame.select(turned.utility.decide(u, outcomes="ill"))
    assert decided.to_series().to_list() == ["well", "ill"]
