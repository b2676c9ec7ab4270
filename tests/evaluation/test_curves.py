import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from tests.support import COSTS

PER_ROW = pu.Cost({"ok": {"flag": 1, "pass": 0}, "bad": {"flag": 0, "pass": "amount"}})


@st.composite
def scored(draw):
    """Few distinct scores, so that ties are the rule."""
    rng, rows = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 30))
    return pl.DataFrame(
        {
            "p_bad": rng.integers(11, size=rows) / 10,
            "truth": rng.choice(["ok", "bad"], rows),
            "amount": rng.integers(1, 50, rows),
            "w": rng.integers(1, 4, rows),
            "g": rng.integers(2, size=rows),
        }
    )


def each_point(curve, frame, by):
    for point in curve.iter_rows(named=True):
        yield point, frame.filter(g=point["g"]) if by else frame


options = st.sampled_from([None, "w"]), st.sampled_from([None, "g"])


@given(scored(), st.sampled_from([COSTS, PER_ROW]), *options)
def test_every_point_of_the_threshold_curve_is_an_evaluation(frame, table, weights, by):
    curve = pu.threshold_curve(
        frame.lazy(), table, probability="p_bad", actual="truth", weights=weights, by=by
    )
    for point, rows in each_point(curve, frame, by):
        cut = (
            pl.when(pl.col("p_bad") >= point["threshold"])
            .then(pl.lit("flag"))
            .otherwise(pl.lit("pass"))
        )
        wanted = rows.select(cut.utility.evaluate(table, actual="truth", weights=weights)).item()
        assert (point["action"], point["mean_utility"]) == (
            "flag",
            pytest.approx(wanted["mean_utility"]),
        )
    for part in curve.partition_by(by) if by else [curve]:
        rows = frame.filter(g=part["g"][0]) if by else frame
        assert part["threshold"].to_list() == [*sorted(set(rows["p_bad"])), math.inf]
        assert part.filter("best")["mean_utility"].item() == pytest.approx(
            part["mean_utility"].max()
        )


def test_per_row_costs_stay_with_their_rows():
    frame = pl.DataFrame(
        {"y": ["ok", "bad", "ok", "ok"], "p_bad": [0.9, 0.1, 0.5, 0.3], "amount": [1, 100, 1, 1]}
    )
    curve = pu.threshold_curve(frame, PER_ROW, probability="p_bad", actual="y")
    assert (curve["mean_utility"] * -4).to_list() == [3, 103, 102, 101, 100]
    assert curve.select("action_rate", "true_positive_rate", "false_positive_rate").row(2) == (
        0.5,
        0,
        2 / 3,
    )


def test_several_models_nulls_and_a_larger_table():
    frame = pl.DataFrame({"y": ["ok", "bad", None], "a": [0.2, 0.7, 0.5], "b": [None, -0.0, 0.5]})
    table = COSTS.with_action("hold", 2)
    curve = pu.threshold_curve(
        frame, table, probability=["a", "b"], actual="y", outcome="bad", actions=("pass", "hold")
    )
    assert curve.select("model", "threshold", "mean_utility").rows() == [
        ("a", 0.7, -2), ("a", math.inf, -9), ("b", 0, -2), ("b", math.inf, -9),
    ]  # fmt: skip
    assert pu.threshold_curve(
        frame.clear(), COSTS, probability="a", actual="y", outcome="bad"
    ).is_empty()


@given(scored(), st.sampled_from([None, COSTS, PER_ROW]), st.booleans(), *options)
def test_every_point_of_the_rejection_curve_is_an_evaluation(frame, table, priced, weights, by):
    frame = frame.with_columns(p_ok=1 - pl.col("p_bad"))
    judge = table or pu.Utility.identity(["ok", "bad"])
    judge = judge.with_action("abstain", 0.3) if priced else judge
    curve = pu.rejection_curve(
        frame,
        judge if priced else table,
        probabilities=["p_ok", "p_bad"],
        actual="truth",
        weights=weights,
        by=by,
    )
    for point, rows in each_point(curve.filter(pl.col("threshold") <= 1), frame, by):
        decided = pu.decide(["p_ok", "p_bad"], judge, abstain_below=point["threshold"])
        wanted = rows.select(
            decided.utility.evaluate(judge, actual="truth", weights=weights)
        ).item()
        for key in "abstention_rate", "accuracy", "mean_utility":
            assert point[key] == pytest.approx(wanted[key])


@given(scored(), *options)
def test_net_benefit_by_its_definition(frame, weights, by):
    curve = pu.decision_curve(
        frame,
        probability="p_bad",
        actual=pl.col("truth") == "bad",
        thresholds=[0.5, 0, 0.25],
        harm=0.01,
        weights=weights,
        by=by,
    )
    for point, rows in each_point(curve, frame, by):
        cut, model = point["threshold"], point["model"]
        treated = {"all": True, "none": False}.get(model, rows["p_bad"].to_numpy() >= cut)
        worth = np.where(rows["truth"] == "bad", 1, -cut / (1 - cut)) * treated
        assert point["net_benefit"] == pytest.approx(
            np.average(worth, weights=weights and rows[weights]) - 0.01 * (model == "p_bad")
        )


def test_a_float32_score_stored_as_the_threshold_is_treated():
    frame = pl.DataFrame({"p_ill": pl.Series([0.7, 0.1], dtype=pl.Float32), "y": ["ill", "well"]})
    assert (
        pu.decision_curve(frame, probability="p_ill", actual="y", thresholds=[0.7])["tp_rate"][0]
        == 0.5
    )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda f: pu.threshold_curve(f, COSTS, probability="score", actual="y"), "outcome='bad'"),
        (lambda f: pu.decision_curve(f, probability="p_bad", actual="y"), "holds 3.0"),
        (
            lambda f: pu.decision_curve(
                f, probability=pl.col("p_ok").alias("logit_ok"), actual="y"
            ),
            "from_logits",
        ),
        (lambda f: pu.threshold_curve(f, COSTS, probability="p_ok", actual="z"), "'fine'"),
        (
            lambda f: pu.threshold_curve(
                f, COSTS.with_action("x", 1), probability="p_ok", actual="y"
            ),
            "actions=",
        ),
        (lambda f: pu.decision_curve(f, probability="score", actual="y"), "outcome="),
        (
            lambda f: pu.decision_curve(f, probability=["p_ok", "p_bad"], actual="y"),
            "different outcomes",
        ),
        (lambda f: pu.decision_curve(f, probability="p_ok", actual="y", thresholds=[1]), "below 1"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(pu.UtilityError, match=message):
        call(pl.DataFrame({"score": 0.5, "p_ok": 0.5, "p_bad": 3, "y": ["ok", "bad"], "z": "fine"}))


def test_one_groups_cells_do_not_turn_anothers_curve_around():
    rows = {"p_bad": [0.1, 0.9] * 2, "y": ["ok", "bad"] * 2, "amount": [9, 9, -100, -100]}
    log, columns = pl.DataFrame(rows | {"g": [1, 1, 2, 2]}), {"probability": "p_bad", "actual": "y"}
    together = pu.threshold_curve(log, PER_ROW, by="g", **columns)
    for (g,), group in log.group_by("g"):
        assert together.filter(g=g).drop("g").equals(pu.threshold_curve(group, PER_ROW, **columns))
    with pytest.raises(pu.SpecificationError, match="rename"):
        pu.threshold_curve(log.rename({"g": "action"}), PER_ROW, by="action", **columns)


def test_raw_margins_give_the_same_curve_as_their_probabilities():
    margins = pl.Series("logit_bad", [-3, 0.05, 2.5, -math.inf, 2.5, -0.5], strict=False)
    frame = pl.DataFrame([margins, pl.Series("y", ["ok", "bad", "bad", "ok", "ok", "bad"])])
    squashed = frame.with_columns(p_bad=1 / (1 + (-margins).exp()))
    raw = pu.threshold_curve(frame, COSTS, probability="logit_bad", actual="y")
    usual = pu.threshold_curve(squashed, COSTS, probability="p_bad", actual="y")
    assert raw["threshold"].to_list() == [-math.inf, -3, -0.5, 0.05, 2.5, math.inf]
    assert raw.drop("threshold").equals(usual.drop("threshold"))


@pytest.mark.parametrize(
    "value, hint, mend, thresholds",
    [
        (math.nan, "fill_nan", lambda score: score.fill_nan(None), [2, math.inf]),
        (math.inf, "clip", lambda score: score.clip(upper_bound=1e300), [2, 1e300, math.inf]),
    ],
)
def test_the_hints_for_scores_work(value, hint, mend, thresholds):
    frame = pl.DataFrame({"bad": [2.0, value], "y": "bad"})
    with pytest.raises(pu.InvalidDataError, match=hint):
        pu.threshold_curve(frame, COSTS, probability="bad", actual="y")
    curve = pu.threshold_curve(frame, COSTS, probability=mend(pl.col("bad")), actual="y")
    assert curve["threshold"].to_list() == thresholds


def test_no_level_is_best_unless_abstaining_has_a_price():
    frame = pl.DataFrame({"p_bad": [0.01, 0.3, 0.95], "y": ["ok", "ok", "bad"]})
    free, priced = (
        pu.rejection_curve(frame, table, probabilities="p_bad", actual="y")
        for table in (COSTS, COSTS.with_action("abstain", 0.5))
    )
    assert free["best"].to_list() == [None] * 4
    assert priced.filter("best")["threshold"].to_list() == [0.7]


def test_models_are_judged_on_the_same_rows():
    frame = pl.DataFrame(
        {"a": [0.1, 0.9, 0.9, 0.1], "b": [0.1, 0.9, None, None], "y": ["ok", "bad"] * 2}
    )
    models, table = {"a": "a", "b": "b"}, COSTS.with_action("abstain", 0.5)
    for curve in (
        pu.threshold_curve(frame, COSTS, probability=models, actual="y", outcome="bad"),
        pu.rejection_curve(frame, table, probabilities=models, actual="y", outcomes="bad"),
    ):
        a, b = curve.partition_by("model", include_key=False)
        assert a.equals(b)
        assert a.filter("best")["mean_utility"].item() in (0, -0.25)


@pytest.mark.parametrize("judge", [pu.reliability, pu.rejection_curve, pu.threshold_curve])
def test_probabilities_for_each_action_are_not_judged_in_hindsight(judge):
    frame = pl.DataFrame({"a": 0.0, "b": 1.0, "y": [False, True]})
    table = pu.Utility({False: {"none": 0, "offer": -15}, True: {"none": 100, "offer": 85}})
    argument = "probability" if judge is pu.threshold_curve else "probabilities"
    with pytest.raises(pu.SpecificationError, match="logged= and propensity="):
        judge(frame, table, actual="y", **{argument: {"none": "a", "offer": "b"}})


@pytest.mark.parametrize("columns", [["p_bad"], ["p_ok", "p_bad"]])
def test_float32_levels_mean_the_same_to_decide(columns):
    p = np.append(np.random.default_rng(0).random(15), np.arange(11) / 10)
    frame = pl.DataFrame({"p_ok": 1 - p, "p_bad": p}).cast(pl.Float32).with_columns(y=pl.lit("ok"))
    curve = pu.rejection_curve(frame, COSTS, probabilities=columns, actual="y")
    for level, rate in curve.select("threshold", "abstention_rate")[:-1].rows():
        decided = frame.select(pu.decide(columns, COSTS, abstain_below=level)).to_series()
        assert (decided == "abstain").mean() == pytest.approx(rate)


@pytest.mark.parametrize("offsets", [(1e11, 1e11), (0, -1e11)])
def test_an_offset_does_not_move_the_best_point(offsets):
    rng = np.random.default_rng(0)
    p = rng.random(600)
    frame = pl.DataFrame({"p_1": p, "y": rng.random(600) < p})
    cells = np.array([[0, -1, -0.5], [-9, 0, -0.5]])

    def best(cells):
        table = pu.Utility.from_matrix(cells, [0, 1], ["pass", "flag", "abstain"])
        curves = (
            pu.threshold_curve(
                frame, table, probability="p_1", actual="y", actions=("pass", "flag")
            ),
            pu.rejection_curve(frame, table, probabilities="p_1", actual="y"),
        )
        return [curve.filter("best")["threshold"].item() for curve in curves]

    assert best(cells + np.array(offsets)[:, None]) == best(cells)


def test_a_rejection_curve_without_a_table_says_how_to_name_the_outcomes():
    frame = pl.DataFrame({"p_bad": [0.1, 0.8], "y": ["ok", "bad"]})
    with pytest.raises(pu.BindingError, match="list the outcomes in outcomes="):
        pu.rejection_curve(frame, probabilities="p_bad", actual="y")
    curve = pu.rejection_curve(frame, probabilities="p_bad", actual="y", outcomes=["ok", "bad"])
    assert curve["accuracy"].to_list() == [1, 1, None]


def test_a_null_cell_leaves_its_row_out_under_every_outcome():
    # Keeping the rows that do not need the cell would thin out one outcome, and flatter the policy.
    table = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "amount", "flag": 10}})
    frame = pl.DataFrame(
        {"y": ["ok"] * 18 + ["bad"] * 2, "amount": [50, None] * 10, "p_bad": 0.5}
    ).with_columns(decision=pl.lit("pass"))
    scores = frame.select(pu.evaluate("decision", table, actual="y")).item()
    assert [scores[k] for k in ("mean_utility", "n", "n_missing")] == [-5, 10, 10]
    earned = frame.select(pu.realized("decision", table, actual="y")).to_series()
    assert earned.to_list() == [0, None] * 9 + [-50, None]
    curve = pu.threshold_curve(frame, table, probability="p_bad", actual="y")
    assert curve.select("action", "mean_utility").rows() == [("flag", -1.9), ("flag", -5)]


def test_nulls_that_take_a_whole_outcome_are_refused():
    table = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "loss", "flag": 10}})
    frame = pl.DataFrame(
        {"y": ["ok"] * 45 + ["bad"] * 5, "loss": [None] * 45 + [50] * 5, "p_bad": 0.01}
    ).with_columns(decision=pl.lit("pass"), other=pl.lit("flag"))
    judged = pu.evaluate("decision", table, actual="y")
    for judge in (
        lambda rows: rows.select(judged),
        lambda rows: rows.lazy().group_by("p_bad").agg(judged).collect(),
        lambda rows: rows.select(pu.compare("decision", table, other="other", actual="y")),
        lambda rows: pu.threshold_curve(rows, table, probability="p_bad", actual="y"),
        lambda rows: pu.rejection_curve(rows, table, probabilities="p_bad", actual="y"),
        lambda rows: pu.decision_curve(
            rows.with_columns(bad=pl.col("y") == "bad"),
            probability="p_bad",
            actual="bad",
            time="loss",
            horizon=60,
        ),
    ):
        with pytest.raises(pu.InvalidDataError, match=r"All 45 rows .* fill_null"):
            judge(frame)
    assert frame.fill_null(0).select(judged).item()["mean_utility"] == -5
    # A column that is null under every outcome says only that nothing is known.
    assert frame.with_columns(loss=None).select(judged).item()["n_missing"] == 50


CURVES = {
    "threshold": lambda f, **by: pu.threshold_curve(
        f, pu.Utility.identity([0, 1]), probability=["p", "q"], actual="y", **by
    ),
    "rejection": lambda f, **by: pu.rejection_curve(f, probabilities="p", actual="y", **by),
    "decision": lambda f, **by: pu.decision_curve(f, probability="p", actual="y", **by),
}


@pytest.mark.parametrize("name", CURVES)
def test_rows_that_are_left_out_are_counted_in_each_group(name):
    frame = pl.DataFrame(
        {
            "g": ["c", "c", "c", None, None, "a", "a", "d"],
            "p": [0.2, None, 0.7, 0.4, 0.9, None, 0.5, 0.3],
            "q": 0.5,
            "y": [0, 1, 1, None, 1, 0, None, 0],
        }
    )
    draw, whole = CURVES[name], frame.drop_nulls(["p", "y"])
    curve = draw(frame, by="g")
    counts = curve.select("g", "n_missing").unique(maintain_order=True)
    assert counts.rows() == [(None, 1), ("a", 2), ("c", 1), ("d", 0)]
    assert curve.columns[-1] == "n_missing"
    assert curve.drop_nulls("threshold")[:, :-1].equals(draw(whole, by="g")[:, :-1])
    for rows, missing in (frame, 4), (whole, 0), (frame.filter(g="a"), 2):
        assert set(draw(rows)["n_missing"]) == {missing}
    assert set(draw(frame.filter(g="a"), by="g")["n_missing"]) == {2}
    pytest.importorskip("altair")
    getattr(pu.plot, f"{name}_curve")(curve).to_dict()


@pytest.mark.parametrize("name", CURVES)
def test_nulls_may_not_take_a_whole_outcome_of_one_group(name):
    frame = pl.DataFrame({"g": [1] * 60 + [2] * 60, "y": [0, 1] * 60, "q": 0.5})
    frame = frame.with_columns(p=pl.when((pl.col("g") == 1) | (pl.col("y") == 0)).then(0.3))
    assert set(CURVES[name](frame)["n_missing"]) == {30}
    with pytest.raises(pu.InvalidDataError, match="All 30 rows with the outcome"):
        CURVES[name](frame, by="g")


@pytest.mark.parametrize(("other", "own"), [(0, 1), (1, 0), (2, 1), ("ok", "bad"), (False, True)])
def test_one_column_needs_only_its_own_outcome_if_the_other_is_seen(other, own):
    frame = pl.DataFrame({"p": [0.1, 0.6, 0.7, 0.9], "y": [other, own, other, own]})
    curve = pu.rejection_curve(frame, probabilities="p", actual="y", outcomes=own)
    assert curve["accuracy"].to_list() == pytest.approx([3 / 4, 2 / 3, 1, None])


def test_one_column_needs_both_outcomes_if_the_other_is_not_seen():
    frame = pl.DataFrame({"p": [0.4, 0.9], "y": "bad"})
    with pytest.raises(pu.BindingError, match=r"outcomes=\[other, "):
        pu.rejection_curve(frame, probabilities="p", actual="y", outcomes="bad")
    curve = pu.rejection_curve(frame, probabilities="p", actual="y", outcomes=["ok", "bad"])
    assert curve["accuracy"].to_list() == [0.5, 1, None]
