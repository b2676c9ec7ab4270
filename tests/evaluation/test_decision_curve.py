"""Decision curves with censored outcomes, and their intervals."""

import math
import os
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import polars_utility as pu

CENSORED = {"probability": "p", "actual": "seen", "time": "t"}


def kaplan_meier(rows, horizon, weights):
    t, seen = rows["t"].to_numpy(), rows["seen"].to_numpy()
    w = rows[weights].to_numpy() if weights else np.ones(len(t))
    survival = math.prod(
        1 - w[seen & (t == at)].sum() / w[t >= at].sum() for at in set(t[seen & (t <= horizon)])
    )
    return 1 - survival if survival == 0 or t.max() >= horizon else math.nan


@given(st.integers(0, 999), st.sampled_from([None, "w"]), st.sampled_from([None, "g"]))
def test_censored_curves_agree_with_a_loop(seed, weights, by):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        rng.integers([0, 0, 0, 1, 0], [10, 8, 2, 4, 2], (40, 5)),
        schema=["p", "t", "seen", "w", "g"],
    )
    frame = frame.with_columns(pl.col("p") * 0.125 - 0.125 * (pl.col("p") > 8), pl.col("seen") == 1)
    curve = pu.decision_curve(
        frame, horizon=4, thresholds=[0, 0.5, 0.9], weights=weights, by=by, **CENSORED
    )
    assert curve.height == (18 if by else 9)
    for point in curve.iter_rows(named=True):
        rows, cut = frame.filter(g=point["g"]) if by else frame, point["threshold"]
        treated = rows.filter(pl.col("p") >= {"all": 0, "none": 2}.get(point["model"], cut))
        share = (
            treated[weights].sum() / rows[weights].sum()
            if weights
            else treated.height / rows.height
        )
        risk = kaplan_meier(treated, 4, weights) if share else 0
        wanted = share * (risk - (1 - risk) * cut / (1 - cut))
        assert point["net_benefit"] == (None if math.isnan(wanted) else pytest.approx(wanted))


@pytest.mark.skipif("POLARS_UTILITY_REFERENCE" not in os.environ, reason="needs the real data")
def test_it_matches_dcurves():
    folder = Path(os.environ["POLARS_UTILITY_REFERENCE"])
    theirs = pl.read_csv(folder / "dcurves_survival.answers.csv")
    ours = pu.decision_curve(
        pl.scan_csv(folder / "dcurves_survival.csv"), probability="cancerpredmarker",
        actual="cancer", time="ttcancer", horizon=1.5, thresholds=theirs["threshold"],
    )  # fmt: skip
    assert ours.select(theirs.columns).rows() == [
        pytest.approx(r, abs=1e-12) for r in theirs.rows()
    ]


@pytest.mark.parametrize("design", ["cohort", "censored", "weighted", "case-control"])
def test_intervals_cover_the_true_net_benefit(design):
    """Risks are uniform and true, so that a share 1 - t is treated, at a mean risk (1 + t) / 2."""
    rng, rows, cuts = np.random.default_rng(0), 400_000, [0.1, 0.5, 0.8, 0.97]
    p = rng.random(rows)
    event, end = rng.exponential(-1 / np.log1p(-p)), rng.uniform(0, 3, rows)
    frame = pl.DataFrame({"p": p, "seen": event <= 1, "trial": np.arange(rows) % 1000})
    options = {"probability": "p", "actual": "seen"}
    if design == "censored":
        frame = frame.with_columns(seen=event <= end, t=np.minimum(event, end))
        options = CENSORED | {"horizon": 1}
    elif design != "cohort":
        frame = frame.filter(pl.col("seen") | pl.Series(rng.random(rows) < 0.4))
        sampled = pl.when("seen").then(1).otherwise(2.5)
        options |= {"weights": sampled} if design == "weighted" else {"prevalence": 0.5}
    curve = pu.decision_curve(frame, thresholds=cuts, confidence=0.9, by="trial", **options)
    assert curve.select(pl.col("net_benefit").is_between("lower", "upper").all()).item()
    assert set(curve.filter(model="none").select("lower", "upper").rows()) == {(0, 0)}
    for (model, t), part in curve.filter(pl.col("model") != "none").group_by("model", "threshold"):
        truth = integrate.quad(lambda r, t: (r - t) / (1 - t), t if model == "p" else 0, 1, (t,))[0]
        covered = ((part["lower"] - 1e-12 <= truth) & (truth <= part["upper"] + 1e-12)).mean()
        # With a dozen rows treated, or a prevalence that is given, an interval may be too wide.
        exact = t < 0.8 and not (model == "all" and design == "case-control")
        assert 0.87 <= covered <= (0.95 if exact else 1), (model, t)


def test_times_may_be_durations():
    frame = pl.DataFrame({"p": 0.5, "seen": [True, False, True, False], "t": [1, 2, 3, 9]})
    spans = frame.with_columns(t=pl.duration(days="t"))
    curve = pu.decision_curve(spans, horizon=timedelta(3), thresholds=[0], **CENSORED)
    assert curve["net_benefit"].to_list() == [0.625, 0.625, 0]
    assert curve.equals(pu.decision_curve(frame, horizon=3, thresholds=[0], **CENSORED))
    hours = np.timedelta64(72, "h")
    assert curve.equals(pu.decision_curve(spans, horizon=hours, thresholds=[0], **CENSORED))


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "both time= and horizon="),
        ({"horizon": 2, "prevalence": 0.1}, "no prevalence="),
        ({"horizon": timedelta(2)}, "a number for numbers"),
        ({"horizon": np.timedelta64(1, "Y")}, "no fixed length"),
        ({"horizon": 365}, "earlier horizon"),
        ({"horizon": 0}, "above 0"),
        ({"horizon": 2, "time": -pl.col("t")}, "A time is -1"),
        ({"horizon": 2, "time": pl.col("t").cast(pl.Date)}, "subtract the start"),
        ({"horizon": 2, "confidence": 95}, "between 0 and 1"),
    ],
)
def test_mistakes(options, message):
    frame = pl.DataFrame({"p": 0.5, "seen": [True, False], "t": [1, 3]})
    with pytest.raises(pu.UtilityError, match=message):
        pu.decision_curve(frame, **CENSORED | options)


@pytest.mark.parametrize("by", [None, "p"])
def test_no_rows(by):
    frame = pl.DataFrame(schema={"p": pl.Float64, "seen": pl.Boolean, "t": pl.Float64})
    curve = pu.decision_curve(frame, horizon=1, confidence=0.9, by=by, **CENSORED)
    assert curve["net_benefit"].to_list() == ([] if by else [None] * 300)


@pytest.mark.parametrize("alive, dead", [("alive", "dead"), (0, 1), (False, True)])
def test_the_chance_of_surviving_does_not_make_censored_rows_events(alive, dead):
    name = f"p_{alive}".lower()
    frame = pl.DataFrame({name: 0.9, "status": [alive] * 4 + [dead], "t": [1, 2, 3, 9, 8]})
    options = {"actual": "status", "time": "t", "horizon": 5, "thresholds": [0.05]}
    with pytest.raises(pu.BindingError, match="one minus the probability"):
        pu.decision_curve(frame, probability=name, **options)
    risk = (1 - pl.col(name)).alias("risk")
    assert pu.decision_curve(frame, probability=risk, outcome=dead, **options)["tp_rate"][0] == 0
    stated = pu.decision_curve(frame, probability=name, outcome=alive, **options)
    assert stated["tp_rate"][0] == pytest.approx(0.6)


@pytest.mark.parametrize("risk", [pl.col("percent") / 100, 1 - (100 - pl.col("percent")) / 100])
@pytest.mark.parametrize(
    "thresholds", [np.arange(0, 1, 0.05), np.linspace(0, 0.95, 20, dtype=np.float32)]
)
def test_a_risk_on_a_threshold_is_treated_whatever_the_rounding(risk, thresholds):
    rows = pl.DataFrame({"percent": range(100), "ill": True})
    curve = pu.decision_curve(rows, probability={"m": risk}, actual="ill", thresholds=thresholds)
    assert curve.filter(model="m")["tp_rate"].to_list() == pytest.approx(1 - np.arange(20) / 20)


def test_names_that_turn_the_risk_or_the_event_round():
    rows = pl.DataFrame({"risk": [0.9, 0.8, 0.1, 0.2], "seen": [1, 1, 0, 0], "t": [1, 2, 6, 7]})
    rows = rows.with_columns(p_survival=1 - pl.col("risk"), CNSR=1 - pl.col("seen"))

    def benefit(**options):
        curve = pu.decision_curve(rows, time="t", horizon=5, thresholds=[0.5], **options)
        return curve["net_benefit"][0]

    with pytest.raises(pu.BindingError, match="says survival"):
        benefit(probability="p_survival", actual="seen", outcome=1)
    with pytest.raises(pu.BindingError, match="outcome=0 or outcome=1"):
        benefit(probability="risk", actual="CNSR")
    assert benefit(probability=(1 - pl.col("p_survival")).alias("risk"), actual="seen") == 0.5
    assert benefit(probability="risk", actual="CNSR", outcome=0) == 0.5
    assert benefit(probability="risk", actual=pl.col("CNSR") == 0) == 0.5


@pytest.mark.parametrize("name", ["no_event", "relapse_free", "not_dead", "ProgressionFree"])
def test_a_name_that_denies_the_event(name):
    rows = pl.DataFrame({"risk": [0.9, 0.8, 0.1, 0.2], name: [0, 0, 1, 1], "t": [1, 2, 6, 7]})
    options = {"probability": "risk", "actual": name, "time": "t", "horizon": 5}
    with pytest.raises(pu.BindingError, match="outcome=0 or outcome=1"):
        pu.decision_curve(rows, **options)
    assert pu.decision_curve(rows, outcome=0, thresholds=[0.5], **options)["net_benefit"][0] == 0.5


CLASSES = pl.DataFrame({"p_0": [0.9, 0.8, 0.3, 0.1], "y": [0, 0, 1, 2]})
EVEN = pu.Cost.zero_one([0, 1])


@pytest.mark.parametrize(
    ("figure", "of_true", "of_false"),
    [
        (lambda p, y: pu.decision_curve(CLASSES, probability=p, actual=y)["tp_rate"][50], 0.5, 0),
        (lambda p, y: best(pu.threshold_curve(CLASSES, EVEN, probability=p, actual=y)), 0, -0.5),
        (lambda p, y: pu.rejection_curve(CLASSES, probabilities=p, actual=y)["accuracy"][0], 1, 0),
    ],
)
def test_class_zero_against_the_rest_is_not_taken_for_false(figure, of_true, of_false):
    marked = pl.col("y") == 0
    with pytest.raises(pu.BindingError, match=r"alias\('p_true'\)"):
        figure("p_0", marked)
    assert figure(pl.col("p_0").alias("p_true"), marked) == of_true
    assert figure(pl.col("p_0").alias("p_false"), marked) == of_false
    assert figure("p_0", pl.col("y").clip(0, 1)) == of_true


def best(curve):
    return curve["mean_utility"].max()


def test_models_of_one_name_ask_for_a_mapping():
    models, marked = [pl.col("p"), pl.col("p") / 2], pl.col("y") == 0
    rows = CLASSES.rename({"p_0": "p"})
    with pytest.raises(pu.BindingError, match="mapping"):
        pu.decision_curve(rows, probability=models, actual=marked)
    named = dict(zip("ab", models, strict=True))
    curve = pu.decision_curve(rows, probability=named, actual=marked, thresholds=[0.5])
    assert curve["tp_rate"].to_list() == [0.5, 0, 0.5, 0]


@pytest.mark.parametrize("option", [{"harm": math.nan}, {"harm": {"p": None}}, {"thresholds": 0.3}])
def test_options_that_are_no_use_are_named(option):
    rows = pl.DataFrame({"p": [0.2, 0.7], "y": [0, 1]})
    with pytest.raises(pu.SpecificationError, match=next(iter(option))):
        pu.decision_curve(rows, probability="p", actual="y", **option)
