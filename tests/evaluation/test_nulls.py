"""Null outcomes that stand for the other outcome."""

import numpy as np
import polars as pl
import pytest

import polars_utility as pu

COSTS = pu.Cost({"ok": {"pass": 0, "flag": 1}, "fraud": {"pass": 9, "flag": 0}})
GIVEN = {"actual": "truth"}
LOGGED = {"logged": "coin", "propensity": 0.5}
PRECISE = pu.Rate("fraud", "flag", among="action", at_least=0.5)
JUDGES = {
    "evaluate": lambda f: f.select(pu.evaluate("decision", COSTS, **GIVEN)),
    "weighted": lambda f: f.select(pu.evaluate("decision", COSTS, weights="id", **GIVEN)),
    "compare": lambda f: f.select(pu.compare("decision", COSTS, other="coin", **GIVEN)),
    "logged": lambda f: f.select(pu.evaluate("decision", COSTS, **GIVEN, **LOGGED)),
    "groups": lambda f: f.group_by(pl.col("id") % 7).agg(pu.evaluate("decision", COSTS, **GIVEN)),
    "reliability": lambda f: pu.reliability(f, COSTS, probabilities="p_fraud", **GIVEN),
    "curve": lambda f: pu.threshold_curve(f, COSTS, probability="p_fraud", **GIVEN),
    "guarantee": lambda f: pu.Policy("p_fraud", COSTS).guarantee(f, PRECISE, **GIVEN),
    "report": lambda f: pu.report(f, pu.Policy("p_fraud", COSTS), **GIVEN),
}


def joined():
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 2, 2000)
    payments = pl.DataFrame({"p_fraud": risk, "coin": rng.choice(["pass", "flag"], 2000)})
    payments = payments.with_row_index("id").with_columns(pu.decide("p_fraud", COSTS))
    frauds = payments.filter(rng.random(2000) < risk).select("id", truth=pl.lit("fraud"))
    return payments.join(frauds, "id", "left")


def run(judge, frame):
    result = judge(frame)
    return result.collect() if isinstance(result, pl.LazyFrame) else result


@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(["ok", "fraud"])])
@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
def test_a_left_join_to_the_events_is_not_judged_on_them_alone(judge, kind, dtype):
    frame = kind(joined().cast({"truth": dtype}).to_dict())
    with pytest.raises(pu.InvalidDataError, match=r"'fraud' in \d+ rows.*stands for 'ok'"):
        run(judge, frame)
    assert run(judge, frame.with_columns(pl.col("truth").fill_null("ok"))) is not None


def test_both_hints_give_the_mean_of_the_rows_that_are_meant():
    frame = joined()
    missed = frame.filter(truth="fraud", decision="pass").height
    alarms = frame.filter(pl.col("truth").is_null(), decision="flag").height
    for meant, cost in [
        (frame.with_columns(pl.col("truth").fill_null("ok")), 9 * missed + alarms),
        (frame.drop_nulls("truth"), 9 * missed),
    ]:
        scores = JUDGES["evaluate"](meant).item()
        assert scores["mean_utility"] == pytest.approx(-cost / meant.height)


def test_a_few_nulls_or_one_group_with_one_outcome_are_no_sign():
    frame, scores = joined(), pu.evaluate("decision", COSTS, **GIVEN)
    few = pl.concat([frame.drop_nulls(), frame.filter(pl.col("truth").is_null()).head(19)])
    assert few.select(scores).item()["n_missing"] == 19
    late = pl.col("id") >= 1000
    months = frame.with_columns(
        late=late, truth=pl.coalesce("truth", pl.when(~late).then(pl.lit("ok")))
    )
    unknown = months["truth"].null_count()
    for query in months, months.lazy():
        groups = query.group_by("late").agg(scores).lazy().sort("late").collect()
        assert groups["evaluation"].struct["n_missing"].to_list() == [0, unknown]
    assert months.select(scores.over("late"))["evaluation"].struct["n_missing"].max() == unknown
