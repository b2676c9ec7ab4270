"""Fitting: each method against a peer or the truth, the laws, and awkward rows."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import polars_utility as pu
from tests.fitting.cases import METHODS, applied, draw, fit, log_loss, overconfident

every_method = pytest.mark.parametrize("method", METHODS)
two_and_more = pytest.mark.parametrize("width", [2, 4])


def margins(rows=5_000, seed=0):
    rng = np.random.default_rng(seed)
    score = rng.normal(size=rows)
    return pl.DataFrame({"s": score, "y": rng.random(rows) < expit(2 * score - 1)})


def test_platt_is_logistic_regression():
    frame = margins()
    x = frame.select("s").to_numpy()
    wanted = LogisticRegression(alpha=1e-9, tol=1e-9).fit(x, frame["y"]).predict_proba(x)[:, 1]
    got = applied(frame, fit(frame, "s", logits=True, method="platt"), "s")
    assert got == pytest.approx(wanted, abs=2e-3)


@two_and_more
def test_temperature_has_the_least_log_loss_of_any(width):
    frame, _ = overconfident(20_000, width)
    logits = frame["logits"].to_numpy()
    best = minimize_scalar(
        lambda t: log_loss(softmax(logits / t, axis=1), frame["y"]), bounds=(1, 9)
    ).x
    got = applied(frame, fit(frame, "logits", method="temperature"), "logits")
    assert got == pytest.approx(softmax(logits / best, axis=1), abs=1e-3)


def test_isotonic_is_scikit_learns_but_for_half_a_row_at_each_end():
    frame = margins(500).with_columns(pl.col("s").round(1))
    s, y = frame["s"].to_numpy(), frame["y"].to_numpy()
    weights = np.r_[np.ones(500), 0.5, 0.5]
    wanted = IsotonicRegression().fit(np.r_[s, s.min(), s.max()], np.r_[y, 1, 0], weights)
    got = applied(frame, fit(frame, "s", logits=True, method="isotonic"), "s")
    assert got == pytest.approx(wanted.predict(s), abs=1e-12)


@two_and_more
@pytest.mark.parametrize("method", ["auto", "platt", "vector", "matrix"])
@pytest.mark.parametrize("column", ["p", "logits"])
def test_the_truth_is_recovered(method, width, column):
    frame, _ = overconfident(10_000, width)
    new, truth = overconfident(2_000, width, seed=1)
    got = applied(new, fit(frame, column, method=method), column)
    assert np.abs(got - truth).mean() < 0.01


def test_each_method_mends_what_the_one_before_cannot():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1.5, (20_000, 3))
    y = draw(rng, softmax(true, axis=1))
    logits = true @ np.array([[3, 1.5, 0], [0, 1, 0], [0, 0, 0.5]]) + [2, 0, -1]
    frame = pl.DataFrame({"logits": logits, "y": y})
    losses = [
        log_loss(applied(frame, fit(frame, "logits", method=method), "logits"), y)
        for method in ["temperature", "platt", "vector", "matrix"]
    ]
    assert (np.diff(losses) < -0.005).all()


def test_the_default_follows_a_bend_that_no_line_can():
    rng = np.random.default_rng(0)
    score = rng.normal(0, 2, 20_000)
    truth = 0.1 + 0.8 * expit(3 * score)
    frame = pl.DataFrame({"s": score, "y": rng.random(20_000) < truth})
    fitted = fit(frame, "s", logits=True)
    assert np.abs(applied(frame, fitted, "s") - truth).mean() < 0.012
    assert fitted.monotone


def test_scores_that_point_the_wrong_way_are_turned_round():
    frame = margins().with_columns(-pl.col("s"))
    fitted = fit(frame, "s", logits=True)
    assert np.abs(applied(frame, fitted, "s") - expit(-2 * frame["s"].to_numpy() - 1)).mean() < 0.02
    assert not fitted.monotone


@two_and_more
def test_the_default_leaves_true_probabilities_nearly_alone(width):
    new, truth = overconfident(5_000, width, seed=99, factor=1, bias=0)
    ratios = []
    for seed in range(20):
        got = applied(new, fit(overconfident(200, width, seed, factor=1, bias=0)[0]))
        ratios.append((truth * np.log(got)).sum() / (truth * np.log(truth)).sum())
    assert np.mean(ratios) < 1.01


@given(st.integers(2, 5), st.integers(0, 999), st.sampled_from([-2, 0.01, 1, 300]), st.booleans())
def test_temperature_never_changes_the_likeliest_outcome(width, seed, factor, grouped):
    frame, _ = overconfident(60, width, seed, factor, bias=abs(factor))
    new, _ = overconfident(200, width, seed + 1, 5 * factor)
    frame, new = (f.with_columns(g=pl.row_index() % 3) for f in (frame, new))
    if frame["y"].n_unique() > 1:
        for column in "logits", "p":
            fitted = fit(frame, column, method="temperature", by=["g"] * grouped)
            got = applied(new, fitted, column)
            assert (got.argmax(axis=1) == new[column].to_numpy().argmax(axis=1)).all()


@given(st.lists(st.tuples(st.integers(-20, 20), st.booleans()), max_size=40))
def test_isotonic_depends_only_on_the_order_of_the_scores(rows):
    frame = pl.DataFrame([(0, True), (1, False), *rows], ["s", "y"], orient="row")
    s = pl.col("s")
    results = []
    for score in s, s.exp(), s**3 * 1e30, s * 1e-30, s.rank(), (s + 20) / 40:
        changed, logits = frame.with_columns(score), len(results) < 5
        results.append(applied(changed, fit(changed, "s", logits=logits, method="isotonic"), "s"))
    assert all((result == results[0]).all() for result in results)


@every_method
@two_and_more
def test_a_fit_is_repeatable_and_ignores_the_order_of_rows(method, width):
    frame, _ = overconfident(300, width)
    fitted = fit(frame, method=method)
    assert fit(frame.lazy(), method=method) == fitted
    by_class = fit(frame.sort("y"), method=method)
    assert by_class.digest == fitted.digest
    assert applied(frame, by_class) == pytest.approx(applied(frame, fitted), abs=1e-3)


def awkward(name, width):
    frame, _ = overconfident(50, width)
    y, p = frame["y"].to_numpy(), frame["p"].to_numpy()
    return frame.with_columns(
        p={
            "50 rows": p,
            "only 0 and 1": np.eye(width)[p.argmax(axis=1)],
            "some 0 and 1": np.where(p.max(axis=1)[:, None] > 0.9, np.eye(width)[p.argmax(1)], p),
            "separable": softmax(2 * np.eye(width)[y] + p, axis=1),
            "perfect": np.eye(width)[y],
            "always wrong": np.eye(width)[(y + 1) % width],
            "constant": np.full(p.shape, 1 / width),
            "constant and sure": np.eye(width)[0 * y],
        }[name]
    )


@every_method
@two_and_more
@pytest.mark.parametrize(
    "name",
    ["50 rows", "only 0 and 1", "some 0 and 1", "separable", "perfect", "always wrong", "constant",
     "constant and sure"],
)  # fmt: skip
def test_awkward_scores(method, width, name):
    frame = awkward(name, width)
    fitted = fit(frame, method=method)
    got = applied(pl.concat([frame, awkward("some 0 and 1", width)]), fitted)
    assert ((got > 0) & (got < 1)).all()
    assert got.sum(axis=1) == pytest.approx(1)
    limit = 0.2 if name in ("separable", "perfect") else np.log(width) + 0.03
    assert log_loss(got[:50], frame["y"]) < limit


@every_method
@two_and_more
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_margins_may_have_any_scale(method, width, scale):
    frame, truth = overconfident(3_000, width, factor=scale, bias=0)
    got = applied(frame, fit(frame, "logits", method=method), "logits")
    # Isotonic steps see each outcome alone, and at a large scale all winners look the same.
    slack = 0.1 if method == "isotonic" and width > 2 else 0.01
    assert log_loss(got, frame["y"]) < log_loss(truth, frame["y"]) + slack


@every_method
@two_and_more
@pytest.mark.parametrize("mask", [-np.inf, -1e9, -1e308])
def test_some_logits_may_be_masked(method, width, mask):
    frame, truth = overconfident(2_000, width, bias=0)
    logits, y = frame["logits"].to_numpy().copy(), frame["y"].to_numpy()
    logits[(y != 0) & (np.arange(2_000) % 20 == 0), 0] = mask
    frame = frame.with_columns(logits=logits)
    got = applied(frame, fit(frame, "logits", method=method), "logits")
    assert log_loss(got, y) < log_loss(truth, y) + 0.03


@every_method
def test_a_missing_class_stays_possible(method):
    frame = overconfident(500, 4)[0].filter(pl.col("y") != 2)
    fitted = fit(frame, method=method)
    assert applied(frame, fitted).min() > 0
    assert 0 < fitted.priors[2] < 1 / frame.height
    assert fitted.priors[0] == pytest.approx((frame["y"] == 0).mean(), abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "temperature", "vector"])
def test_a_thousand_classes(method):
    frame, _ = overconfident(400, 1_000, bias=0)
    new, truth = overconfident(400, 1_000, seed=1, bias=0)
    got = applied(new, fit(frame, "logits", method=method), "logits")
    assert (truth * np.log(truth / got)).sum(axis=1).mean() < 0.05


def test_too_large_a_matrix_is_refused_with_a_method_that_works():
    frame, _ = overconfident(30, 300)
    with pytest.raises(pu.SpecificationError, match="limit is 256") as error:
        fit(frame, method="matrix")
    assert len(fit(frame, **error.value.advice[0].details).outcomes) == 300


@two_and_more
@pytest.mark.parametrize("method", ["auto", "isotonic"])
def test_weights_that_undo_undersampling_keep_the_evidence(method, width):
    rng = np.random.default_rng(0)
    score, abroad = rng.normal(size=(6_000, width)), rng.random(6_000) < 0.4
    score[:, 0] = 0
    sampled = softmax(score + np.outer(1.5 * abroad - 1.5, np.arange(width) > 0), axis=1)
    y = (rng.random((6_000, 1)) > sampled.cumsum(axis=1)).sum(axis=1)
    frame = pl.DataFrame({"p": softmax(score, axis=1), "y": y, "abroad": abroad})
    frame = frame.with_columns(w=np.where(y == 0, 500, 1))
    truth = sampled * np.r_[500, np.ones(width - 1)]
    truth /= truth.sum(axis=1, keepdims=True)
    got = applied(frame, fit(frame, weights="w", by="abroad", method=method))
    for rows in abroad, ~abroad:
        assert np.median(got[rows, 1] / truth[rows, 1]) == pytest.approx(1, abs=0.15)


@two_and_more
@pytest.mark.parametrize("method", ["auto", "isotonic"])
def test_weights_count_by_their_ratios(method, width):
    frame, truth = overconfident(20_000, width)
    frame = frame.with_columns(w=pl.when(pl.col("y") == 0).then(4.0).otherwise(1.0))
    fitted = fit(frame, weights="w", method=method)
    wanted = truth * np.r_[4, np.ones(width - 1)]
    wanted /= wanted.sum(axis=1, keepdims=True)
    assert np.abs(applied(frame, fitted) - wanted).mean() < (0.01 if method == "auto" else 0.04)
    assert fitted.priors[0] == pytest.approx(frame.filter(y=0)["w"].sum() / frame["w"].sum())
    assert fit(frame, weights=pl.col("w") * 2.0**-900, method=method) == fitted


@two_and_more
@pytest.mark.parametrize("method", ["auto", "platt", "isotonic"])
def test_large_groups_go_their_own_way_and_others_lean_on_the_whole(method, width):
    sizes = {"up": (6_000, 2), "down": (6_000, -2), "tiny": (2, 0)}
    parts = {g: overconfident(n, width, n + b, 2, b) for g, (n, b) in sizes.items()}
    frame = pl.concat(part.with_columns(g=pl.lit(g)) for g, (part, _) in parts.items())
    fitted, pooled = fit(frame, by="g", method=method), fit(frame, method=method)

    def as_group(rows, key):
        return applied(rows.with_columns(g=pl.lit(key, pl.String)), fitted)

    for key in "up", "down":
        rows, truth = parts[key]
        error = np.abs(as_group(rows, key) - truth).mean()
        assert error < np.abs(applied(rows, pooled) - truth).mean() / 2
    tiny, large = (np.abs(as_group(rows, g) - applied(rows, pooled)).mean() for g in ("tiny", key))
    assert tiny < 0.7 * large
    assert (as_group(rows, "unseen") == applied(rows, pooled)).all()
    assert (as_group(rows, None) == applied(rows, pooled)).all()


def test_groups_that_do_not_differ_are_not_told_apart():
    frame, truth = overconfident(4_000, 2)
    frame = frame.with_columns(g=pl.row_index() % 200)
    assert np.abs(applied(frame, fit(frame, by="g")) - truth).mean() < 0.02


def test_keys_of_each_type():
    i = pl.row_index()
    frame = overconfident(200, 2)[0].with_columns(
        index=pl.when(i > 0).then(i % 2 == 0),
        day=pl.date(2026, 1, 1 + i // 100),
        shop=pl.lit("a", pl.Enum(["b", "a"])),
    )
    keys = list(fit(frame, by=["index", "day", "shop"]).groups)
    days = [datetime.date(2026, 1, day).isoformat() for day in (1, 2)]
    assert keys == [(flag, day, "a") for flag in (False, True) for day in days]
    with pytest.raises(pu.BindingError, match="'x' has type Float64"):
        fit(frame.with_columns(x=0.5), by="x")


def test_outcomes_come_from_the_names_or_the_actual_labels():
    frame = pl.DataFrame({"p": [0.1, 0.8, 0.6, 0.3], "y": ["ok", "bad", "ok", "bad"]})
    with pytest.raises(pu.BindingError, match="Is 'p' the probability of"):
        fit(frame)
    assert fit(frame, outcomes="bad").outcomes == ("ok", "bad")
    assert fit(frame, outcomes=["bad", "ok"]).outcomes == ("bad", "ok")
    wide = frame.with_columns(ok_prob=1 - pl.col("p"), bad_prob="p")
    assert fit(wide, ["ok_prob", "bad_prob"]).outcomes == ("ok", "bad")
    with pytest.raises(pu.BindingError, match="'odd'"):
        fit(wide.with_columns(y=pl.lit("odd")), ["ok_prob", "bad_prob"], outcomes=["ok", "bad"])


def test_null_rows_are_left_out_and_invalid_ones_raise():
    clean = margins(100).with_columns(pl.col("s").tanh().abs())
    nulls = pl.DataFrame({"s": [None, 0.5], "y": [True, None]})
    assert fit(pl.concat([nulls, clean]), "s") == fit(clean, "s")
    dirty = pl.concat([clean, pl.DataFrame({"s": [float("nan")], "y": [True]})])
    for logits in False, True:
        with pytest.raises(pu.InvalidDataError, match="strict=False to leave such rows out"):
            fit(dirty, "s", logits=logits)
        assert fit(dirty, "s", logits=logits, strict=False) == fit(clean, "s", logits=logits)


def test_logits_given_as_probabilities_point_to_the_option():
    for name in "s", "logit_true":
        frame = margins(100).rename({"s": name})
        with pytest.raises(pu.UtilityError, match="pass logits=True"):
            fit(frame, name)
        assert fit(frame, name, logits=True).rows == 100


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.filter(y=1), {}, "The only actual outcome is 1"),
        (lambda f: f.filter(y=1).with_columns(pl.col("p").arr.last()), {}, "only actual outcome"),
        (lambda f: f.with_columns(y=pl.col("y") / pl.col("y")), {}, "(?i)label nan"),
        (lambda f: f.with_columns(pl.col("p").arr.last(), pl.col("y").cast(pl.Date)), {}, "Date"),
        (lambda f: f.clear(), {}, "None of the 0 rows"),
        (lambda f: f, {"weights": pl.col("y") * 0}, "a weight above 0"),
        (lambda f: f, {"weights": -pl.col("y")}, "weight"),
        (lambda f: f, {"method": "sigmoid"}, "'platt'"),
        (lambda f: f.to_pandas(), {}, "pl.from_pandas"),
    ],
)
def test_an_impossible_fit_says_why(change, options, message):
    with pytest.raises(pu.UtilityError, match=message):
        fit(change(overconfident(50, 2)[0]), **options)


def test_the_outcome_is_no_key():
    rows = pl.DataFrame({"p_1": [0.2, 0.8] * 50, "y": [0, 1, 1, 0] * 25})
    with pytest.raises(pu.SpecificationError, match="Take it out of by="):
        pu.fit_calibration(rows, probabilities="p_1", actual="y", by="y")


def test_a_few_weighted_rows_leave_true_scores_alone():
    rng = np.random.default_rng(0)
    sampled = rng.normal(size=100)
    frame = pl.DataFrame({"s": sampled - np.log(50), "y": rng.random(100) < expit(sampled)})
    fitted = fit(frame, "s", logits=True, weights=pl.when("y").then(1).otherwise(50))
    assert applied(frame, fitted, "s") == pytest.approx(expit(sampled - np.log(50)), rel=0.15)
