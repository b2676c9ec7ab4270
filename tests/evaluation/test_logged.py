"""Policies whose actions change the outcome, judged on logged data; and rows in clusters."""

import math

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import polars_utility as pu
from polars_utility.evaluation.logged import estimated_utilities
from tests.support import values

ACTIONS = ["none", "mail", "call"]
PRICES = np.array([0, 1, 4])
WORTH = pu.Utility(
    {
        "leaves": dict(zip(ACTIONS, -PRICES, strict=True)),
        "stays": {"none": "value", "mail": "value - 1", "call": "value - 4"},
    }
)
LOGGED = {"actual": "y", "logged": "sent", "propensity": "chance"}


def campaign(rows, seed=0):
    """The log favours calls for high x, which also stay more often, so plain means are biased."""
    rng, names = np.random.default_rng(seed), pl.Series(ACTIONS, dtype=pl.Enum(ACTIONS))
    x, value = rng.random(rows), rng.uniform(10, 30, rows)
    chances = np.column_stack([0.6 - 0.4 * x, np.full(rows, 0.25), 0.15 + 0.4 * x])
    sent = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    staying = np.column_stack([0.3 + 0.4 * x, 0.5 + 0.2 * x, 0.3 + 0.65 * x])
    truth, chosen, every = (
        staying * value[:, None] - PRICES,
        np.digitize(x, [0.5, 0.7]),
        np.arange(rows),
    )
    chosen = np.array([1, 0, 2])[chosen]
    return pl.DataFrame(
        {
            "decision": names[chosen],
            "sent": names[sent],
            "chance": chances[every, sent],
            "y": pl.Series(["leaves", "stays"])[(rng.random(rows) < staying[every, sent]) * 1],
            "value": value,
            "w": rng.uniform(0.5, 2, rows),
            "true": truth[every, chosen],
            "true_none": truth[:, 0],
            "right": pl.DataFrame(truth, schema=ACTIONS).to_struct(),
            "wrong": pl.DataFrame(truth[:, ::-1] * 0.5 + [6, 0, -3], schema=ACTIONS).to_struct(),
        }
    )


def by_loop(frame, expected):
    """Rows x actions."""
    estimates = []
    for row in frame.iter_rows(named=True):
        seen = row["value"] * (row["y"] == "stays") - PRICES[ACTIONS.index(row["sent"])]
        guess = row[expected] if expected else dict.fromkeys(ACTIONS, 0)
        estimates.append(
            [guess[a] + (a == row["sent"]) * (seen - guess[a]) / row["chance"] for a in ACTIONS]
        )
    return np.array(estimates)


@given(st.integers(0, 999), st.sampled_from([None, "wrong"]), st.sampled_from([None, "w"]))
def test_the_estimates_agree_with_a_loop(seed, expected, weights):
    frame, options = campaign(60, seed), {"expected": expected, **LOGGED}
    estimates, chosen = by_loop(frame, expected), frame["decision"].to_physical().to_numpy()
    ours, w = estimates[range(60), chosen], frame[weights].to_numpy() if weights else np.ones(60)
    mean, constants = np.average(ours, weights=w), np.average(estimates, axis=0, weights=w)
    inverse = w * (frame["decision"] == frame["sent"]).to_numpy() / frame["chance"].to_numpy()
    assert frame.select(
        pu.evaluate("decision", WORTH, weights=weights, **options)
    ).item() == pytest.approx(
        {
            "n": 60,
            "mean_utility": mean,
            "standard_error": stats.sem(w * (ours - mean)) / w.mean(),
            "baseline_action": ACTIONS[constants.argmax()],
            "baseline_utility": constants.max(),
            "perfect_utility": None,
            "normalized_cost": None,
            "savings": (mean - constants.max()) / abs(constants.max()),
            "accuracy": None,
            "abstention_rate": 0,
            "n_missing": 0,
            "effective_n": inverse.sum() ** 2 / (inverse**2).sum(),
        }
    )
    gain = frame.select(
        pu.compare("decision", WORTH, other=pl.lit("none"), weights=weights, **options)
    ).item()
    assert gain["difference"] == pytest.approx(mean - constants[0])
    assert gain["effective_n"] <= inverse.sum() ** 2 / (inverse**2).sum() + 1e-9
    per_row = frame.select(estimated_utilities(WORTH, **options)).to_series().struct.unnest()
    np.testing.assert_allclose(per_row.to_numpy(), estimates)


@pytest.fixture(scope="module")
def trials():
    return campaign(500_000).with_columns(trial=pl.int_range(pl.len()) % 1000)


@pytest.mark.parametrize("expected, weights", [(None, None), ("right", "w"), ("wrong", None)])
def test_no_bias_and_honest_intervals(trials, expected, weights):
    options = {"u": WORTH, "expected": expected, "weights": weights, **LOGGED}
    results = trials.group_by("trial").agg(
        pu.evaluate("decision", **options), pu.compare("decision", other=pl.lit("none"), **options)
    )
    for name, field, truth in [
        ("evaluation", "mean_utility", trials["true"].mean()),
        ("comparison", "difference", (trials["true"] - trials["true_none"]).mean()),
    ]:
        estimate, error = (results[name].struct.field(k) for k in (field, "standard_error"))
        assert abs(estimate.mean() - truth) < 3 * stats.sem(estimate)
        assert ((estimate - truth).abs() < 1.96 * error).mean() == pytest.approx(0.95, abs=0.02)


def test_the_plain_form_has_the_wrong_sign_and_a_good_model_narrows_the_interval(trials):
    def gain(**options):
        return trials.select(pu.compare("decision", WORTH, other=pl.lit("none"), **options)).item()

    weighted, robust = gain(**LOGGED), gain(expected="right", **LOGGED)
    assert gain(actual="y")["difference"] < 0 < weighted["difference"]
    assert robust["standard_error"] < 0.8 * weighted["standard_error"]


def test_a_right_model_makes_up_for_wrong_propensities(trials):
    judge = pu.evaluate("decision", WORTH, expected="right", **LOGGED | {"propensity": 1 / 3})
    scores = trials.select(judge).item()
    assert abs(scores["mean_utility"] - trials["true"].mean()) < 3 * scores["standard_error"]


def test_expected_utilities_bind_by_name():
    frame = campaign(50)
    frame = frame.with_columns(pl.col("wrong").struct.unnest().name.prefix("q_"))
    nested, loose = (
        values(frame, pu.evaluate("decision", WORTH, expected=columns, **LOGGED))
        for columns in ("wrong", ["q_call", "q_none", "q_mail"])
    )
    assert nested == loose
    with pytest.raises(pu.BindingError, match="a column named after each of the actions"):
        values(frame, pu.evaluate("decision", WORTH, expected=["q_call", "q_none"], **LOGGED))


@pytest.mark.parametrize("name", ["decision", "sent", "chance", "y", "value", "wrong"])
def test_a_null_leaves_its_row_out(name):
    frame, judge = campaign(50), pu.evaluate("decision", WORTH, expected="wrong", **LOGGED)
    holed = frame.with_columns(pl.when(pl.row_index() > 2).then(name).alias(name))
    assert holed.select(judge).item() == pytest.approx(
        frame[3:].select(judge).item() | {"n_missing": 3}
    )


@pytest.mark.parametrize(
    "chance, message, mend",
    [
        (0, "above 0", None),
        (-0.5, "above 0", None),
        (
            50,
            "divide by 100",
            pl.when(pl.col("chance") > 1).then(pl.col("chance") / 100).otherwise("chance"),
        ),
        (math.nan, "fill_nan", pl.col("chance").fill_nan(None)),
    ],
)
def test_an_invalid_propensity(chance, message, mend):
    frame = campaign(50).with_columns(
        chance=pl.when(pl.row_index() > 0).then("chance").otherwise(chance)
    )
    for judge in (
        pu.evaluate("decision", WORTH, **LOGGED),
        pu.compare("decision", WORTH, other=pl.lit("none"), **LOGGED),
    ):
        with pytest.raises(pu.InvalidDataError, match=message):
            frame.select(judge)
        assert mend is None or frame.with_columns(mend).select(judge).item()["n"] >= 49


def test_an_action_that_was_never_logged():
    frame = campaign(200).filter(pl.col("sent") != "call").with_columns(chance=0.5)
    for judge in (
        pu.evaluate("decision", WORTH, expected="right", **LOGGED),
        pu.compare(pl.lit("mail"), WORTH, other=pl.lit("call"), **LOGGED),
    ):
        with pytest.raises(pu.InvalidDataError, match="chooses 'call'"):
            frame.select(judge)
    dreamt = pl.col("right").struct.with_fields(call=1e6)
    scores = frame.select(pu.evaluate(pl.lit("mail"), WORTH, expected=dreamt, **LOGGED)).item()
    assert scores["baseline_action"] != "call"


@pytest.mark.parametrize(
    "u, options, message",
    [
        (WORTH, {"logged": "sent"}, "both logged= and propensity="),
        (WORTH, {"expected": "right"}, "both logged= and propensity="),
        (WORTH, LOGGED | {"priors": {"stays": 0.5}}, "Priors do not apply"),
        (pu.losses.squared(), LOGGED, "needs a table"),
    ],
)
def test_options_that_do_not_go_together(u, options, message):
    with pytest.raises(pu.SpecificationError, match=message):
        pu.evaluate("decision", u, **{"actual": "y"} | options)


OFFER = pu.Utility({False: {"none": 0, "offer": -15}, True: {"none": 100, "offer": 85}})


def offers(share, rows=1000):
    sent = (
        pl.when(pl.int_range(rows) < share * rows).then(pl.lit("offer")).otherwise(pl.lit("none"))
    )
    frame = pl.select(sent=sent, y=True, g=0)
    return frame.with_columns(chance=pl.when(sent="offer").then(share).otherwise(1 - share))


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_the_chance_of_an_offer_is_not_every_rows_propensity(share):
    frame, options = offers(share), {"other": pl.lit("none"), **LOGGED}
    judge = pu.compare(pl.lit("offer"), OFFER, **options)
    assert frame.select(judge).item()["difference"] == pytest.approx(-15)
    with pytest.raises(pu.SpecificationError, match=f"cannot be {share} in every row"):
        pu.compare(pl.lit("offer"), OFFER, **options | {"propensity": share})
    wrong = frame.with_columns(chance=share)
    for expression in judge, pu.evaluate(pl.lit("none"), OFFER, **LOGGED):
        for run in wrong.select, wrong.group_by("g").agg:
            with pytest.raises(pu.InvalidDataError, match=r"for 233% of all|chance of .offer."):
                run(expression)


def test_a_policy_may_not_depend_on_what_was_logged():
    with pytest.raises(pu.InvalidDataError, match="stand for 200%"):
        offers(0.5).with_columns(copy="sent").select(pu.evaluate("copy", OFFER, **LOGGED))


def test_true_propensities_are_accepted_in_small_groups(trials):
    judge = pu.evaluate(pl.lit("none"), WORTH, **LOGGED)
    groups = trials.with_columns(trial=pl.row_index() // 50).group_by("trial").agg(judge)
    assert groups["evaluation"].struct.field("n").sum() == trials.height


def test_an_action_that_was_not_possible_in_a_row():
    """The offer is the better on the rows that could get it, but some could not."""
    barred = pl.DataFrame({"sent": ["none"] * 2, "y": False, "g": 1, "chance": 1.0})
    open_to_all = offers(0.5, 8).with_columns(y=pl.col("sent") == "offer")
    frame = pl.concat([open_to_all, barred], how="vertical_relaxed")
    judge = pu.evaluate(pl.lit("offer"), OFFER, **LOGGED)
    for expression in judge, pu.compare(pl.lit("none"), OFFER, other=pl.lit("offer"), **LOGGED):
        with pytest.raises(pu.InvalidDataError, match="'offer' was never possible"):
            frame.select(expression)
    assert frame.filter(pl.col("chance") < 1).select(judge).item()["mean_utility"] == 85
    follows = pl.when(chance=1).then("sent").otherwise(pl.lit("offer"))
    scores = frame.select(pu.evaluate(follows, OFFER, **LOGGED)).item()
    assert (scores["mean_utility"], scores["baseline_action"]) == (68, "none")


def test_no_baseline_if_no_action_was_always_possible():
    frame = offers(0.5, 4).with_columns(chance=1)
    scores = frame.select(pu.evaluate("sent", OFFER, **LOGGED)).item()
    assert scores["mean_utility"] == 92.5
    assert [scores[k] for k in ("baseline_action", "baseline_utility", "savings")] == [None] * 3


def clustered(rows, seed=0):
    rng, cluster = np.random.default_rng(seed), np.arange(rows) // 5
    return pl.DataFrame(
        {
            "x": rng.normal(size=rows // 5)[cluster] + rng.normal(size=rows),
            "shop": cluster % 7,
            "day": pl.Series(cluster // 7).cast(pl.String),
            "y": 0,
            "w": rng.uniform(0.5, 2, rows),
            "trial": cluster % 500,
        }
    )


GAIN = {"decision": "y", "u": {0: {0: "x", 1: 0}}, "other": pl.lit(1), "actual": "y"}


@pytest.mark.parametrize("weights", [None, "w"])
def test_clustered_errors_agree_with_statsmodels(weights, select):
    frame = clustered(300)
    model = sm.WLS(frame["x"].to_numpy(), np.ones(300), frame["w"].to_numpy() if weights else 1)
    theirs = model.fit(cov_type="cluster", cov_kwds={"groups": np.arange(300) // 5})
    unknown = frame.head(2).with_columns(shop=None)
    frame = pl.concat([frame, unknown], how="vertical_relaxed").sample(
        fraction=1, shuffle=True, seed=0
    )
    ours = select(frame, pu.compare(**GAIN, weights=weights, cluster=["shop", "day"])).item()
    assert [ours[k] for k in ("difference", "standard_error", "n_missing")] == pytest.approx(
        [*theirs.params, *theirs.bse, 2]
    )


def test_clustered_intervals_cover_where_plain_ones_do_not():
    frame = clustered(150_000)
    for cluster, coverage in (["shop", "day"], 0.95), (None, 0.74):
        result = (
            frame.group_by("trial").agg(pu.compare(**GAIN, cluster=cluster)).unnest("comparison")
        )
        covered = result["difference"].abs() < 1.96 * result["standard_error"]
        assert covered.mean() == pytest.approx(coverage, abs=0.04)


def test_clusters_of_one_row_and_one_cluster_of_all():
    frame, options = campaign(100), {"other": pl.lit("mail"), **LOGGED}
    alone, together, plain = (
        frame.select(pu.compare("decision", WORTH, cluster=cluster, **options)).item()
        for cluster in ("value", pl.col("value") * 0, None)
    )
    assert alone == pytest.approx(plain)
    assert together["standard_error"] is None


def test_a_log_that_was_randomised_by_cluster_is_not_refused():
    gain = pu.compare("decision", WORTH, other=pl.lit("none"), **LOGGED)
    by_customer = pu.compare("decision", WORTH, other=pl.lit("none"), cluster="index", **LOGGED)
    for seed in range(20):
        customers = campaign(100, seed).with_row_index()
        once, repeated = customers.select(gain), pl.concat([customers] * 50).select(by_customer)
        for field in "difference", "standard_error":
            assert repeated.item()[field] == pytest.approx(once.item()[field])


@pytest.mark.parametrize("rows", [40, 3000])
@pytest.mark.parametrize("model", [None, "wrong"])
def test_what_was_really_done_needs_no_estimate(rows, model):
    frame, options = campaign(rows), LOGGED | {"expected": model}
    frame = frame.with_columns(sent=pl.when(pl.row_index() > 0).then("sent"))
    prices = PRICES[frame[1:]["sent"].to_physical()]
    earned = (frame[1:]["y"] == "stays").to_numpy() * frame[1:]["value"].to_numpy() - prices
    alone = frame.select(pu.evaluate("sent", WORTH, **options)).item()
    assert [alone[k] for k in ("mean_utility", "standard_error", "effective_n", "n_missing")] == (
        pytest.approx([earned.mean(), stats.sem(earned), rows - 1, 1])
    )
    new = frame.select(pu.evaluate("decision", WORTH, **options)).item()
    gain = pu.compare("decision", WORTH, other="sent", **options)
    for result in (
        frame.select(gain),
        frame.lazy().group_by(g=pl.lit(0)).agg(gain).collect().drop("g"),
    ):
        assert result.item()["difference"] == pytest.approx(new["mean_utility"] - earned.mean())
        assert result.item()["n_missing"] == 1


TREAT = pu.Utility({0: {0: 0, 1: -5}, 1: {0: 100, 1: 95}})


def observed(low, high, rows=20_000):
    """Those who would buy anyway are treated more often."""
    rng = np.random.default_rng(0)
    x = rng.random(rows)
    score = low + (high - low) * x
    sent = (rng.random(rows) < score).astype(int)
    y = (rng.random(rows) < 0.1 + 0.7 * x + 0.1 * sent).astype(int)
    log = pl.DataFrame({"sent": sent, "y": y, "score": score, "0": 30.0, "1": 35.0})
    return log.with_columns(chance=np.where(sent, score, 1 - score), group=np.arange(rows) % 2)


@pytest.mark.parametrize("model", [{}, {"expected": ["0", "1"]}])
@pytest.mark.parametrize("scores", [(0.35, 0.65), (0.3, 0.8), (0.6, 0.8), (0.7, 0.7)])
def test_the_chance_of_the_treatment_in_every_row_is_refused(scores, model):
    log, options = observed(*scores), LOGGED | model
    gain = pu.compare(pl.lit(1), TREAT, other=pl.lit(0), **options)
    result = log.select(gain).item()
    assert abs(result["difference"] - 5) < 3 * result["standard_error"]
    for score in pl.col("score"), 1 - pl.col("score"):
        wrong = log.with_columns(chance=score)
        with pytest.raises(pu.InvalidDataError, match="do not fit the log"):
            wrong.select(gain)
        with pytest.raises(pu.InvalidDataError, match="do not fit the log"):
            wrong.lazy().group_by("group").agg(pu.evaluate(pl.lit(1), TREAT, **options)).collect()
        with pytest.raises(pu.InvalidDataError, match="do not fit the log"):
            pu.budget_curve(wrong, ["0", "1"], prices={1: 1}, u=TREAT, **options)


def test_rough_propensities_are_not_taken_for_a_score():
    log = observed(0.5, 0.5)
    noise = pl.Series(np.random.default_rng(1).uniform(0.35, 0.65, len(log)))
    scores = pu.evaluate(pl.lit(1), TREAT, **LOGGED)
    for chance in noise, pl.Series([0.5] * len(log)):
        want = (log["sent"] * (100 * log["y"] - 5) / chance).mean()
        result = log.with_columns(chance=chance).select(scores).item()
        assert result["mean_utility"] == pytest.approx(want)


@pytest.mark.parametrize("by", [[], ["all"]])
@pytest.mark.parametrize("model", [None, pl.struct(none=10, offer=15)], ids=["plain", "robust"])
@pytest.mark.parametrize("column", ["y", "sent", "chance"])
def test_nulls_that_take_more_rows_of_one_action_are_refused(by, model, column):
    rng, rows = np.random.default_rng(0), 40_000
    offered = rng.random(rows) < 0.5
    stays, luck = rng.random(rows) < np.where(offered, 0.6, 0.5), pl.Series(rng.random(rows))
    log = pl.DataFrame({"sent": np.where(offered, "offer", "none"), "y": stays, "all": 1})
    u = pu.Utility({False: {"none": 0, "offer": -5}, True: {"none": 100, "offer": 95}})
    options = {"actual": "y", "logged": "sent", "propensity": "chance", "expected": model}
    gain = pu.compare(pl.lit("offer"), u, other=pl.lit("none"), **options)

    def judged(frame):
        return (frame.group_by(by).agg(gain) if by else frame.select(gain))["comparison"].item()

    log = log.with_columns(chance=0.5)
    uneven = log.with_columns(pl.when((luck > 0.15) | pl.Series(offered)).then(column))
    with pytest.raises(pu.InvalidDataError, match="logged 'none' are left out"):
        judged(uneven)
    with pytest.raises(pu.InvalidDataError, match="logged 'none' are left out"):
        worth = pl.struct(none=0, offer=5)
        pu.budget_curve(uneven, worth, prices={"offer": 1}, by=by, u=u, **options)
    rest = uneven.drop_nulls().with_columns(chance=pl.len().over("sent") / pl.len())
    for frame in rest, log.with_columns(pl.when(luck > 0.15).then(column)):
        assert judged(frame)["difference"] == pytest.approx(5, abs=2)


def test_an_action_that_a_few_rows_could_not_get():
    sent = ["none", "mail", "call"] * 31_000 + ["none", "mail"] * 3_500
    log = pl.DataFrame({"sent": sent, "chance": [1 / 3] * 93_000 + [1 / 2] * 7_000, "y": 0})
    u = pu.Cost({y: {"none": 100, "mail": 101, "call": 102} for y in (0, 1)})
    options = {"actual": "y", "logged": "sent", "propensity": "chance"}
    scores = log.select(pu.evaluate(pl.lit("mail"), u, **options)).item()
    assert (scores["baseline_action"], scores["baseline_utility"]) == ("none", pytest.approx(-100))
    gain = pu.compare(pl.lit("call"), u, other=pl.lit("none"), **options)
    with pytest.raises(pu.InvalidDataError, match=r"93% of all.*possible in each row"):
        log.select(gain)
    assert log.head(93_000).select(gain).item()["difference"] == pytest.approx(-2)
