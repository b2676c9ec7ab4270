"""Names that have two readings are refused, and the advice that comes with it works."""

import math

import polars as pl
import pytest

import polars_utility as pu
from tests.support import COSTS, one, values

FLAGS = pu.Cost({0: {0: 0, 1: 1}, 1: {0: 5, 1: 0}})


def refusal(frame, expression):
    with pytest.raises(pu.UtilityError) as caught:
        frame.select(expression)
    return caught.value


def remedies(frame, expression):
    return [advice.remedy for advice in refusal(frame, expression).advice]


def test_a_column_that_pandas_numbered():
    pandas = pytest.importorskip("pandas")
    frame = pl.read_csv(pandas.DataFrame([0.01, 0.95]).to_csv(index=False).encode())
    assert "name_outcome" in remedies(frame, pu.decide("0", FLAGS))
    assert values(frame, pu.decide("0", FLAGS, outcomes=1)) == [0, 1]
    assert values(frame, pu.decide("0", FLAGS, outcomes=0)) == [1, 0]


def test_a_position_is_not_taken_for_a_label():
    table = pu.Cost.zero_one([1, 2])
    frame = pl.DataFrame({"1": [0.9]})
    assert "name_outcome" in remedies(frame, pu.decide("1", table))
    assert values(frame, pu.decide("1", table, outcomes=2)) == [2]


@pytest.mark.parametrize(
    "name",
    [
        "prediction_score",
        "confidence",
        "max_prob",
        "maxProb",
        "top1_prob",
        "Predicted Class Prob",
        "pmax",
    ],
)
def test_the_score_of_the_predicted_label(name):
    frame = pl.DataFrame({"prediction_label": [0, 1], name: [0.97, 0.8]})
    assert "predicted_label" in remedies(frame, pu.decide(name, FLAGS))
    read = pu.from_labels(name, "prediction_label", outcomes=[0, 1])
    assert values(frame, pu.decide(read, FLAGS)) == [0, 1]


@pytest.mark.parametrize("name", ["p", "prob", "y_pred", "churn_probability", "1", "p_logit"])
def test_other_names_are_the_probability_of_one(name):
    assert values(pl.DataFrame({name: [0.01, 0.95]}), pu.decide(name, FLAGS)) == [0, 1]


@pytest.mark.parametrize(
    ("name", "renamed"),
    [
        ("logit_bad", "p_bad"),
        ("Logits", "p"),
        ("bad_log_odds", "bad_p"),
        ("badLogit", "badp"),
    ],
)
def test_a_logit_is_never_read_as_a_probability(name, renamed):
    frame = pl.DataFrame({name: [0.05, -3, 2.5]})
    assert remedies(frame, pu.decide(name, COSTS, outcomes="bad", strict=False)) == ["logits"]
    assert frame.select(pu.from_logits(name)).columns == [renamed]
    assert values(frame, pu.from_logits(name).utility.decide(COSTS, outcomes="bad")) == [
        "flag",
        "pass",
        "flag",
    ]


def test_several_logits_are_renamed_too():
    frame = pl.DataFrame({"logit_ok": [0.5], "logit_bad": [0.5]})
    assert remedies(frame, pu.decide(pl.all(), COSTS)) == ["logits"]
    assert values(frame, pu.from_logits(pl.all())) == [{"p_ok": 0.5, "p_bad": 0.5}]
    assert values(frame, pu.classify(pl.all())) == ["ok"]


@pytest.mark.parametrize(
    ("row", "remedy", "mended"),
    [
        ((3.0, 1.0), "normalize", lambda e: e.utility.normalize()),
        ((0.3, 0.1), "normalize", lambda e: e.utility.normalize()),
        ((1.0, -1.0), "logits", lambda e: e.utility.from_logits()),
        (("0.7", "0.3"), "cast", lambda e: e.cast(pl.Float64)),
    ],
)
def test_advice_on_numbers_that_are_no_probabilities(row, remedy, mended):
    frame = pl.DataFrame([row], schema=["ok", "bad"], orient="row")
    assert remedy in remedies(frame, pu.decide(pl.all(), COSTS))
    assert values(frame, pu.decide(mended(pl.all()), COSTS)) == ["flag"]


def test_advice_on_nan():
    frame = pl.DataFrame({"p_bad": [float("nan")]})
    assert remedies(frame, pu.decide("p_bad", COSTS)) == ["nan_as_null", "skip_invalid"]
    assert values(frame, pu.decide(pl.col("p_bad").fill_nan(None), COSTS)) == [None]
    assert values(frame, pu.decide("p_bad", COSTS, strict=False)) == [None]


def test_advice_on_unnamed_slots():
    frame = pl.DataFrame({"p": [[0.2, 0.8]], "q": 0.8})
    assert (
        remedies(frame, pu.decide("p", COSTS))
        == remedies(frame, pu.decide("p"))
        == ["list_outcomes"]
    )
    assert values(frame, pu.decide("p", COSTS, outcomes=["ok", "bad"])) == ["flag"]
    assert remedies(frame, pu.decide("q", outcomes="bad")) == ["both_outcomes"]
    assert values(frame, pu.decide("q", outcomes=["ok", "bad"])) == ["bad"]


def test_nested_input_is_not_told_to_cast():
    assert "cast" not in str(refusal(pl.DataFrame({"p": [[[0.5]]]}), pu.decide("p", COSTS)))


@pytest.mark.parametrize("query", [pl.DataFrame.select, lambda f, e: f.lazy().select(e).collect()])
@pytest.mark.parametrize("name", ["p_bad", "score"])
def test_an_error_is_one_line_and_keeps_its_data(query, name):
    with pytest.raises(pu.UtilityError) as caught:
        query(pl.DataFrame({name: [7.0]}), pu.decide(name, COSTS))
    error = caught.value
    assert str(error) == " ".join([error.cause, *(advice.text for advice in error.advice)])
    assert error.advice
    assert "\n" not in str(error)


def test_a_class_may_have_prior_zero_on_both_sides():
    shift = pu.shift_priors(["a", "b", "c"], {"a": 0.5, "b": 0.5, "c": 0}, {"a": 0.9})
    assert one(shift, a=0.5, b=0.5, c=0.0) == pytest.approx({"a": 0.9, "b": 0.1, "c": 0})
    estimate = pu.estimate_priors(["a", "b", "c"], {"a": 0.5, "b": 0.5, "c": 0})
    assert one(estimate, a=1.0, b=0.0, c=0.0) == {"a": 1, "b": 0, "c": 0}


@pytest.mark.parametrize("name", ["p_bad", "log_prob_bad", "logprob"])
def test_a_lone_log_probability_is_not_log_odds(name):
    frame = pl.DataFrame({name: [math.log(0.105)]})
    assert "exp" in remedies(frame, pu.decide(name, COSTS, outcomes="bad"))
    assert name == "p_bad" or remedies(frame, pu.from_logits(name)) == ["exp"]
    assert values(frame, pu.decide(pl.col(name).exp().alias("p_bad"), COSTS)) == ["flag"]


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float64, 1), pl.List(pl.Float64)])
def test_one_logit_in_a_list_is_not_certainty(dtype):
    frame = pl.DataFrame({"z": [[0.0]]}, schema={"z": dtype})
    assert "always give 1" in str(refusal(frame, pu.from_logits("z")))
    assert values(frame, pu.from_logits(pl.col("z").cast(pl.List(pl.Float64)).list.first())) == [
        0.5
    ]


@pytest.mark.parametrize("prefix", ["p_not_", "non-", "probNot"])
def test_a_shared_negation_is_not_stripped(prefix):
    frame = pl.DataFrame({f"{prefix}ok": [0.05], f"{prefix}bad": [0.95]})
    assert remedies(frame, pu.decide(pl.all(), COSTS)) == ["list_outcomes"]
    assert values(frame, pu.decide(pl.all(), COSTS, outcomes=["bad", "ok"])) == ["pass"]


@pytest.mark.parametrize("name", ["nonfraud", "margin", "raw_score", "decision_function"])
def test_other_doubtful_names_must_be_stated(name):
    assert "name_outcome" in remedies(pl.DataFrame({name: [0.5]}), pu.decide(name, FLAGS))


def test_a_mapping_has_no_order_of_outcomes():
    with pytest.raises(pu.SpecificationError, match="as a list"):
        pu.decide("p", COSTS, outcomes={"bad": 1, "ok": 0})
    with pytest.raises(pu.BindingError, match="Give a list"):
        pu.Policy("p", COSTS, outcomes=["ok", "bad"]).decide_one({"p": {"b": 0.0, "a": 1.0}})


def test_a_calibration_of_logits_refuses_probabilities():
    rows = pl.DataFrame({"logit_bad": [-1.0, 1] * 50, "truth": ["ok"] * 60 + ["bad"] * 40})
    fitted = pu.fit_calibration(rows, probabilities="logit_bad", actual="truth", logits=True)
    softened = pu.from_logits("logit_bad")
    for wrong in softened, softened.alias("p_bad"):
        assert remedies(rows, pu.calibrate(wrong, fitted)) == ["raw_logits"]
    assert values(rows, pu.calibrate("logit_bad", fitted))[0] == pytest.approx(0.4, abs=0.1)


def test_advice_on_labels_that_can_hold_together():
    frame = pl.DataFrame({"cat": [0.9], "dog": [0.8], "fox": [0.1]})
    assert "decide_labels" in remedies(frame, pu.decide(pl.all()))
    assert values(frame, pu.decide_labels(pl.all())) == [["cat", "dog"]]


def test_advice_on_labelled_scores():
    frame = pl.DataFrame({"top": [[{"label": "bad", "score": 0.6}]]})
    priors = {"ok": 0.5, "bad": 0.5}, {"bad": 0.4}
    assert remedies(frame, pu.shift_priors("top", *priors)) == ["from_labels"]
    read = pu.from_labels("top", outcomes=["ok", "bad"])
    assert values(frame, pu.shift_priors(read, *priors)) == [pytest.approx({"ok": 0.5, "bad": 0.5})]


def test_advice_on_a_temperature():
    with pytest.raises(pu.SpecificationError, match="logits=True"):
        pu.Policy("p_bad", COSTS, temperature=2)
    assert pu.Policy("p_bad", COSTS, temperature=2, logits=True).decide_one({"p_bad": -4}) == "flag"


def test_advice_on_an_estimate_that_does_not_settle():
    frame, even = pl.DataFrame({"p_bad": [0.9, 0.1, 0.1, 0.1]}), {"ok": 0.5, "bad": 0.5}
    assert remedies(frame, pu.estimate_priors("p_bad", even, max_iterations=1)) == [
        "more_iterations"
    ]
    assert values(frame, pu.estimate_priors("p_bad", even, max_iterations=1, strict=False)) == [
        None
    ]
    assert values(frame, pu.estimate_priors("p_bad", even, max_iterations=99))[0][
        "bad"
    ] == pytest.approx(0.1875)


def test_a_lone_label_with_its_score_points_to_from_labels():
    frame = pl.DataFrame({"top": [{"label": "cat", "score": 0.8}]})
    table = pu.Utility.identity(["dog", "cat"])
    with pytest.raises(pu.BindingError, match="from_labels"):
        frame.select(pu.decide("top", table))
    chances = pu.from_labels("top", outcomes=table.outcomes)
    assert frame.select(pu.decide(chances, table)).item() == "cat"


def test_numbers_as_text_do_not_name_positions():
    classes = sorted(map(str, range(12)))
    table = pu.Cost.zero_one([str(k) for k in range(12)])
    row = [float(label == "10") for label in classes]
    slots = pl.DataFrame({"p": [row]})
    assert "list_outcomes" in remedies(slots, pu.decide("p", table))
    assert values(slots, pu.decide("p", table, outcomes=classes)) == ["10"]
    for stem in "", "column_":
        wide = pl.DataFrame({f"{stem}{i}": [p] for i, p in enumerate(row)})
        assert "rename_columns" in remedies(wide, pu.decide(pl.all(), table))
        wide.columns = [f"p_{label}" for label in classes]
        assert values(wide, pu.decide(pl.all(), table)) == ["10"]


@pytest.mark.parametrize("pick", ["p[1]", "list_extract(p, 1)"])
def test_the_first_slot_as_duckdb_names_it(pick):
    frame = pl.DataFrame({pick: [0.99, 0.05]})
    assert "name_outcome" in remedies(frame, pu.decide(pick, FLAGS))
    assert values(frame, pu.decide(pick, FLAGS, outcomes=0)) == [0, 1]


@pytest.mark.parametrize("weight", [0.5, pl.col("w")])
def test_a_formula_that_hides_the_name_of_its_outcome(weight):
    frame = pl.DataFrame({"p_0": [0.99, 0.05], "p_0_right": [0.97, 0.03], "w": 0.5, "y": [0, 1]})
    blend = weight * pl.col("p_0") + weight * pl.col("p_0_right")
    assert "name_outcome" in remedies(frame, pu.decide(blend, FLAGS))
    assert values(frame, pu.decide(blend, FLAGS, outcomes=0)) == [0, 1]
    assert values(frame, pu.decide((1 - blend).alias("p"), FLAGS)) == [0, 1]
    with pytest.raises(pu.BindingError, match="probability of 0 or of 1"):
        pu.threshold_curve(frame, FLAGS, probability=blend, actual="y")
    with pytest.raises(pu.BindingError, match="probability of 0 or of 1"):
        pu.fit_calibration(frame, probabilities=blend, actual="y")
    assert "name_outcome" in remedies(frame, pu.estimate_priors(blend, {0: 0.5, 1: 0.5}))


SLOTS = pl.DataFrame({"p": [[0.99, 0.01], [0.05, 0.95]], "p_0": [0.99, 0.05], "y": [0, 1]})
LISTS, ARRAYS = pl.col("p").list, pl.col("p").list.to_array(2).arr


@pytest.mark.parametrize(
    "first",
    [
        LISTS.get(0),
        LISTS.first(),
        LISTS.get(-2),
        ARRAYS.get(0),
        ARRAYS.first(),
        ARRAYS.first().cast(pl.Float32).fill_null(0.5),
        1.0 * LISTS[0],
        [LISTS.first()],
        pu.normalize("p").list.first(),
    ],
)
def test_the_first_slot_is_not_taken_for_the_probability_of_one(first):
    assert "name_outcome" in remedies(SLOTS, pu.decide(first, FLAGS))
    assert values(SLOTS, pu.decide(first, FLAGS, outcomes=0)) == [0, 1]


def test_slots_that_have_one_reading():
    frame = SLOTS.with_columns(
        q=LISTS.last(), one=LISTS.tail(1).list.to_array(1), p_bad=LISTS.reverse(), tags=[1, 2]
    )
    tagged = pl.col("q") * pl.col("tags").list.first()
    for second in LISTS.get(1), ARRAYS.last(), pl.col("one").arr.first(), tagged:
        assert values(frame, pu.decide(second, FLAGS)) == [0, 1]
    assert values(frame, pu.decide((1 - LISTS.first()).alias("p"), FLAGS)) == [0, 1]
    named = pl.col("p_bad").list.first()
    assert values(frame, pu.decide(named, COSTS)) == ["pass", "flag"]
    assert values(frame, pu.decide_labels(named)) == [[], ["bad"]]


@pytest.mark.parametrize("hidden", [LISTS.first(), 1.0 * pl.col("p_0")])
@pytest.mark.parametrize(
    "use",
    [
        lambda p: SLOTS.select(pu.estimate_priors(p, {0: 0.5, 1: 0.5})),
        lambda p: SLOTS.select(pu.value_of_test(p, FLAGS, {0: {"+": 1}, 1: {"+": 1}})),
        lambda p: SLOTS.select(pu.decide_set(p, [1, 0.6])),
        lambda p: pu.fit_calibration(SLOTS, probabilities=p, actual="y"),
        lambda p: pu.threshold_curve(SLOTS, FLAGS, probability=p, actual="y"),
        lambda p: pu.decision_curve(SLOTS, probability=p, actual="y"),
        lambda p: pu.rejection_curve(SLOTS, FLAGS, probabilities=p, actual="y"),
        lambda p: pu.reliability(SLOTS, FLAGS, probabilities=p, actual="y"),
        lambda p: pu.sensitivity(SLOTS, FLAGS, probabilities=p, vary={(1, 0): [1, 9]}),
    ],
)
def test_every_step_asks_which_outcome_a_formula_is_for(hidden, use):
    with pytest.raises(pu.BindingError, match="the probability of"):
        use(hidden)


def test_a_stored_struct_may_be_numbered_by_position():
    numbers = [str(k) for k in range(12)]
    table, classes = pu.Cost.zero_one(numbers), sorted(numbers)
    frame = pl.DataFrame({"p": [{name: float(name == "2") for name in numbers}]})
    assert "rename_columns" in remedies(frame, pu.decide("p", table))
    renamed = pl.col("p").struct.rename_fields([f"p_{label}" for label in classes])
    assert values(frame, pu.decide(renamed, table)) == ["10"]
    assert values(frame, pu.decide("p", table, outcomes=numbers)) == ["2"]
    assert values(frame, pu.decide("p", pu.Cost.zero_one(range(12)))) == [2]


def test_fields_that_were_just_named_after_labels_are_no_positions():
    from sklearn.tree import DecisionTreeClassifier

    numbers = [str(k) for k in range(12)]
    table, even = pu.Cost.zero_one(numbers), dict.fromkeys(numbers, 1 / 12)
    frame = pl.DataFrame({"x": [2], "top": [[{"label": "2", "score": 0.9}]]})
    model = DecisionTreeClassifier().fit([[k] for k in range(12)] * 2, [*range(12)] * 2)
    for made in (
        pu.from_labels("top", outcomes=numbers),
        pu.from_labels("top", outcomes=numbers, strict=False),
        pu.from_model(model, "x"),
        pu.to_probabilities(pu.forecast.point("x"), range(11), numbers),
    ):
        assert values(frame, made.utility.decide(table)) == ["2"]
        assert values(frame, pu.shift_priors(made, even, even).utility.decide(table)) == ["2"]
    policy = pu.Policy("top", table, source_priors=even, target_priors=even)
    assert values(frame, policy.decide()) == ["2"]
