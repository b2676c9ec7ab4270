import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import polars_utility as pu
from polars_utility.sklearn import UtilityClassifier, scorer
from tests.support import COSTS

rng = np.random.default_rng(0)
COLUMNS = {"x": rng.normal(size=300), "amount": rng.lognormal(1, 1, 300)}
BAD = COLUMNS["x"] + rng.normal(size=300) > 1
Y = np.where(BAD, "bad", "ok")
PANDAS, POLARS = pd.DataFrame(COLUMNS, index=rng.permutation(300)), pl.DataFrame(COLUMNS)
PER_ROW = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "2 * amount", "flag": 0}})


def pipeline(alpha=1.0):
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha))


def flagged(model, frame, miss):
    p = model.predict_proba(frame)[:, 0]
    return p * miss > 1 - p


def utilities(flags, bad, miss):
    return -np.where(flags, ~bad, bad * miss)


@parametrize_with_checks([UtilityClassifier(LogisticRegression())])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame", [PANDAS, POLARS], ids=["pandas", "polars"])
def test_per_row_costs(frame):
    model = pickle.loads(pickle.dumps(UtilityClassifier(pipeline(), PER_ROW).fit(frame, Y)))
    miss, weights = 2 * COLUMNS["amount"], np.arange(300) % 3
    flags = flagged(pipeline().fit(frame, Y), frame, miss)
    assert model.predict(frame).tolist() == np.where(flags, "flag", "pass").tolist()
    assert model.score(frame, Y) == pytest.approx(utilities(flags, BAD, miss).mean())
    wanted = np.average(utilities(flags, BAD, miss), weights=weights)
    found = scorer(PER_ROW)(model, frame, pl.Series(Y), sample_weight=weights)
    assert found == pytest.approx(wanted)
    served = POLARS.select(
        pu.from_model(model, ["amount", "x"]).utility.decide(PER_ROW)
    ).to_series()
    assert served.to_list() == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("frame", "scoring"), [(PANDAS, scorer(PER_ROW)), (POLARS, None)], ids=["pandas", "polars"]
)
def test_a_search_with_two_jobs(frame, scoring):
    grid, miss = [1e-4, 1.0], 2 * COLUMNS["amount"]
    search = GridSearchCV(
        UtilityClassifier(pipeline(), PER_ROW),
        {"estimator__logisticregression__alpha": grid},
        scoring=scoring,
        cv=KFold(2),
        n_jobs=2,
        error_score="raise",
    ).fit(frame, Y)

    def by_hand(alpha, train, test):
        flags = flagged(pipeline(alpha).fit(POLARS[train], Y[train]), POLARS[test], miss[test])
        return utilities(flags, BAD[test], miss[test]).mean()

    wanted = [np.mean([by_hand(alpha, *fold) for fold in KFold(2).split(Y)]) for alpha in grid]
    assert search.cv_results_["mean_test_score"] == pytest.approx(wanted)


def test_as_the_last_step_of_a_pipeline():
    model = make_pipeline(StandardScaler(), UtilityClassifier(LogisticRegression(), COSTS))
    flags = flagged(pipeline().fit(POLARS, Y), POLARS, 9)
    assert ((model.fit(POLARS, Y).predict(POLARS) == "flag") == flags).all()
    assert scorer(COSTS)(model, POLARS, Y) == pytest.approx(utilities(flags, BAD, 9).mean())
    with pytest.raises(pu.BindingError, match=r"UtilityClassifier\(pipeline, u\)"):
        model.set_params(utilityclassifier__u=PER_ROW).fit(POLARS, Y)


@pytest.mark.parametrize("target", [BAD, BAD.astype(int), BAD.astype(float)])
def test_actions_that_are_classes_keep_their_type(target):
    costs = pu.Cost({1: {1: 0, 0: 9}, 0: {1: 1, 0: 0}})
    result = UtilityClassifier(pipeline(), costs).fit(POLARS, target).predict(POLARS)
    assert result.dtype == target.dtype
    assert (result == flagged(pipeline().fit(POLARS, Y), POLARS, 9)).all()
    mixed = UtilityClassifier(pipeline(), costs.with_action("review", 0.4)).fit(POLARS, target)
    result = mixed.predict(POLARS)
    assert set(result) == {0, 1, "review"}
    wanted = np.where(result == "review", -0.4, utilities(result == 1, BAD, 9)).mean()
    assert mixed.score(POLARS, target) == pytest.approx(wanted)


def test_outcomes_that_training_lacks_and_classes_that_the_table_lacks():
    wider = pu.Cost.from_matrix([[0, 5], [0, 1], [9, 0]], ["rare", "ok", "bad"], ["pass", "flag"])
    first, second = (UtilityClassifier(pipeline(), u).fit(POLARS, Y) for u in (wider, COSTS))
    assert (first.predict(POLARS) == second.predict(POLARS)).all()
    with pytest.raises(pu.BindingError, match="not one of the outcomes"):
        UtilityClassifier(pipeline(), COSTS).fit(POLARS, BAD)


def test_weights_reach_the_estimator_with_and_without_routing():
    weights = np.where(BAD, 5.0, 1.0)
    wanted = LogisticRegression().fit(POLARS, Y, sample_weight=weights).coef_
    plain = UtilityClassifier(LogisticRegression(), COSTS).fit(POLARS, Y, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight="w")
        routed = make_pipeline(UtilityClassifier(inner, COSTS)).fit(POLARS, Y, w=weights)[0]
    assert plain.estimator_.coef_ == pytest.approx(wanted)
    assert routed.estimator_.coef_ == pytest.approx(wanted)


def test_the_scorer_tunes_a_threshold():
    costs = pu.Cost.from_matrix([[0, 1], [9, 0]])
    tuned = TunedThresholdClassifierCV(pipeline(), scoring=scorer(costs), cv=2, thresholds=15)
    assert tuned.fit(PANDAS, BAD.astype(int)).best_threshold_ == pytest.approx(0.1, abs=0.08)


def test_errors_and_their_hints():
    fitted = pipeline().fit(PANDAS, Y)
    with pytest.raises(pu.BindingError, match="Wrap the estimator in UtilityClassifier"):
        scorer(COSTS)(fitted, PANDAS, Y)
    wrapped = UtilityClassifier(FrozenEstimator(fitted), COSTS).fit(PANDAS, Y)
    wanted = utilities(flagged(fitted, PANDAS, 9), BAD, 9).mean()
    assert scorer(COSTS)(wrapped, PANDAS, Y) == pytest.approx(wanted)
    with pytest.raises(pu.SpecificationError, match="CalibratedClassifierCV"):
        UtilityClassifier(LinearSVC(), COSTS).fit(PANDAS, Y)
    calibrated = UtilityClassifier(CalibratedClassifierCV(LinearSVC(), cv=2), COSTS)
    assert calibrated.fit(PANDAS, Y).score(PANDAS, Y) == pytest.approx(wanted, abs=0.1)


def test_a_missing_cost_is_an_error_and_never_a_dropped_row():
    holed = PANDAS.assign(amount=PANDAS.amount.where(PANDAS.x < 2))
    with pytest.raises(pu.InvalidDataError, match="missing value in"):
        UtilityClassifier(DummyClassifier(), PER_ROW).fit(holed, Y).predict(holed)
    with pytest.raises(pu.InvalidDataError, match="missing value in"):
        scorer(PER_ROW)(UtilityClassifier(DummyClassifier(), COSTS).fit(holed, Y), holed, Y)


def test_cross_val_predict_puts_codes_in_place_of_the_labels():
    model = UtilityClassifier(pipeline(), PER_ROW)
    ours, theirs = (
        cross_val_predict(m, PANDAS, Y, cv=2, method="predict_proba") for m in (model, pipeline())
    )
    assert ours == pytest.approx(theirs)
    # Nothing says which outcome a code stands for, so codes never lead to a decision.
    with pytest.raises(pu.BindingError, match="not one of the outcomes"):
        model.fit(PANDAS, BAD.astype(int)).predict(PANDAS)


def test_xgboost_takes_text_labels():
    booster = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
    model = UtilityClassifier(booster, PER_ROW)
    model.fit(PANDAS, Y, eval_set=[(PANDAS, Y)], verbose=False)
    p = booster.fit(PANDAS, BAD).predict_proba(PANDAS)[:, 1]
    assert model.classes_.tolist() == ["bad", "ok"]
    assert model.predict_proba(PANDAS)[:, 0] == pytest.approx(p, abs=1e-5)
    flagged = p * 2 * COLUMNS["amount"] > 1 - p
    assert model.predict(PANDAS).tolist() == np.where(flagged, "flag", "pass").tolist()
    with pytest.raises(pu.BindingError, match="not one of the outcomes"):
        UtilityClassifier(FrozenEstimator(booster), PER_ROW).fit(PANDAS, Y)


@pytest.mark.parametrize(
    "booster",
    [
        lambda: lightgbm.LGBMClassifier(n_estimators=10, verbose=-1),
        lambda: xgboost.XGBClassifier(n_estimators=5, enable_categorical=True),
        lambda: pytest.importorskip("catboost").CatBoostClassifier(
            iterations=5, verbose=0, cat_features=("the shop",), allow_writing_files=False
        ),
    ],
)
def test_a_booster_gets_its_features_by_name(booster):
    frame = PANDAS.assign(**{"the shop": pd.Categorical(np.resize(["b", "a", "c"], 300))})
    model = UtilityClassifier(booster(), PER_ROW).fit(frame, Y)
    flags = flagged(model.estimator_, frame, 2 * COLUMNS["amount"])
    swapped = frame[["amount", "x", "the shop"]]
    for given in swapped, pl.from_pandas(swapped):
        assert ((model.predict(given) == "flag") == flags).all()
    with pytest.raises(pu.BindingError, match=r"add \['x'\]"):
        model.predict(frame.rename(columns={"x": "z"}))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_standardized_amounts_are_no_money(library):
    scaled = StandardScaler().set_output(transform=library).fit_transform(PANDAS)
    with pytest.raises(pu.BindingError, match="standardized"):
        UtilityClassifier(LogisticRegression(), PER_ROW).fit(scaled, Y)


def logged_in_place(frame):
    frame["amount"] = np.log1p(frame["amount"])
    return frame


def ending_in_a_decider(*before):
    return make_pipeline(*before, UtilityClassifier(LogisticRegression(), PER_ROW))


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler().set_output(transform="pandas"),
        MinMaxScaler().set_output(transform="polars"),
        make_pipeline(SimpleImputer(), RobustScaler()).set_output(transform="pandas"),
        FunctionTransformer(np.log1p, feature_names_out="one-to-one"),
        FunctionTransformer(lambda frame: frame.clip(upper=20)),
        FunctionTransformer(logged_in_place),
    ],
)
def test_a_pipeline_must_not_change_the_amounts(step):
    frame, decider = PANDAS.abs(), UtilityClassifier(LogisticRegression(), PER_ROW)
    search = GridSearchCV(decider, {"estimator__alpha": [1]}, cv=2, error_score="raise")
    for last in decider, make_pipeline(decider), search:
        with pytest.raises(pu.BindingError, match=r"has changed.*UtilityClassifier\(pipeline, u"):
            make_pipeline(step, last).fit(frame.copy(), Y)
    if getattr(step, "func", None) is not logged_in_place:
        inside = UtilityClassifier(make_pipeline(step, LogisticRegression()), PER_ROW).fit(frame, Y)
        flags = flagged(inside.estimator_, frame, 2 * COLUMNS["amount"])
        assert ((inside.predict(frame) == "flag") == flags).all()


@pytest.mark.parametrize("frame", [PANDAS, POLARS], ids=["pandas", "polars"])
def test_a_pipeline_may_scale_the_other_columns(frame):
    others = make_column_transformer(
        (MinMaxScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = ending_in_a_decider(others.set_output(transform="polars"), "passthrough").fit(frame, Y)
    flags = flagged(model, frame, 2 * COLUMNS["amount"])
    assert ((model.predict(frame) == "flag") == flags).all()


def test_a_pipeline_may_make_and_fill_the_amounts():
    cents = pd.DataFrame({"x": COLUMNS["x"], "cents": 100 * COLUMNS["amount"]})
    cents.loc[:9, "cents"] = np.nan
    made = FunctionTransformer(lambda frame: frame.assign(amount=frame.cents / 100))
    filled = SimpleImputer(strategy="constant", fill_value=5).set_output(transform="pandas")
    model = ending_in_a_decider(made, filled).fit(cents, Y)
    flags = flagged(model, cents, 2 * np.r_[[5] * 10, COLUMNS["amount"][10:]])
    assert ((model.predict(cents) == "flag") == flags).all()
    with pytest.raises(pu.BindingError, match="MinMaxScaler"):
        ending_in_a_decider(made, filled, MinMaxScaler().set_output(transform="pandas")).fit(
            cents, Y
        )


def test_no_text_label_is_taken_for_the_positive_class():
    model = xgboost.XGBClassifier(n_estimators=2, scale_pos_weight=5)
    with pytest.raises(pu.SpecificationError, match="is positive"):
        UtilityClassifier(model, COSTS).fit(PANDAS, Y)
    wrapped = UtilityClassifier(model).fit(PANDAS, BAD)
    assert (wrapped.predict_proba(PANDAS) == model.fit(PANDAS, BAD).predict_proba(PANDAS)).all()


def small_xgboost(**settings):
    return xgboost.XGBClassifier(n_estimators=3, n_jobs=1, **settings)


@pytest.mark.parametrize(
    "model",
    [
        small_xgboost(monotone_constraints={"x": 1}),
        small_xgboost(base_score=0.1),
        small_xgboost(eval_metric=["logloss", "aucpr"]),
        GridSearchCV(small_xgboost(), {"scale_pos_weight": [1, 5]}, cv=2),
        GridSearchCV(
            make_pipeline(small_xgboost()), [{"xgbclassifier__scale_pos_weight": [5]}], cv=2
        ),
    ],
)
def test_a_setting_for_the_positive_class_needs_booleans(model):
    with pytest.raises(pu.SpecificationError, match="fit on Booleans"):
        UtilityClassifier(model, COSTS).fit(PANDAS, Y)
    costs = pu.Cost({False: {"pass": 0, "flag": 1}, True: {"pass": 9, "flag": 0}})
    decided = UtilityClassifier(model, costs).fit(PANDAS, BAD).predict(PANDAS)
    p = sklearn.clone(model).fit(PANDAS, BAD).predict_proba(PANDAS)[:, 1]
    assert ((decided == "flag") == (p > 0.1)).all()


@pytest.mark.parametrize(
    ("scoring", "y", "measure"),
    [
        ("recall", 2 - BAD, lambda y, said: (said[y == 1] == 1).mean()),
        (
            scorer(pu.Cost.from_matrix([[0, 1, 9], [1, 0, 1], [9, 1, 0]])),
            2 * BAD,
            lambda y, said: -9 * (y != said).mean(),
        ),
    ],
)
def test_a_scorer_is_never_given_codes_for_labels(scoring, y, measure):
    rows = [(np.arange(300), np.arange(300))]
    inside = GridSearchCV(small_xgboost(), {"max_depth": [2]}, scoring=scoring, cv=rows)
    with pytest.raises(pu.SpecificationError, match="search around"):
        UtilityClassifier(inside).fit(PANDAS, y)
    grid = {"estimator__max_depth": [2]}
    around = GridSearchCV(UtilityClassifier(small_xgboost()), grid, scoring=scoring, cv=rows)
    assert around.fit(PANDAS, y).best_score_ == pytest.approx(measure(y, around.predict(PANDAS)))


def test_a_search_that_treats_the_classes_alike_may_be_inside():
    search = GridSearchCV(small_xgboost(), {"max_depth": [2]}, scoring="neg_log_loss", cv=2)
    p = UtilityClassifier(search, COSTS).fit(PANDAS, Y).predict_proba(PANDAS)[:, 0]
    assert p == pytest.approx(search.fit(PANDAS, BAD).predict_proba(PANDAS)[:, 1], abs=1e-5)


def test_margins_are_no_probabilities():
    raw = make_pipeline(small_xgboost(objective="binary:logitraw")).fit(PANDAS, BAD)
    for model in raw, raw[-1], FrozenEstimator(raw):
        with pytest.raises(pu.SpecificationError, match="margins"):
            UtilityClassifier(model).fit(PANDAS, BAD)
    with pytest.raises(pu.SpecificationError, match="margins"):
        pu.from_model(raw, pl.all())


def flags_by_hand(model):
    p = model.predict_proba(PANDAS.copy())[:, 0]
    return p * 2 * COLUMNS["amount"] > 1 - p


def utilities_by_hand(flags):
    return -np.where(flags, ~BAD, 2 * COLUMNS["amount"] * BAD)


def log_in_place(frame):
    frame["amount"] = np.log1p(frame["amount"])
    return frame


@pytest.mark.parametrize("step", [MinMaxScaler(copy=False), FunctionTransformer(log_in_place)])
def test_a_step_that_writes_to_its_input_leaves_the_amounts_alone(step):
    inner, X = make_pipeline(step, LogisticRegression()), PANDAS.copy()
    model = UtilityClassifier(inner, PER_ROW).fit(X, Y)
    flags = flags_by_hand(inner.fit(PANDAS.copy(), Y))
    assert ((model.predict(X) == "flag") == flags).all()
    assert model.score(X, Y) == pytest.approx(utilities_by_hand(flags).mean())

    by_class = pu.Cost({"ok": {"ok": 0, "bad": 1}, "bad": {"ok": "2 * amount", "bad": 0}})
    plain = utilities_by_hand(inner.predict(PANDAS.copy()) == "bad").mean()
    assert scorer(by_class)(inner, X, Y) == pytest.approx(plain)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("several", [False, True])
def test_a_search_gives_its_weights_to_a_scorer_with_per_row_cells(routing, several):
    weights, rows = np.where(BAD, 0.1, 1), np.arange(300)
    flags = flags_by_hand(LogisticRegression().fit(PANDAS, Y, sample_weight=weights))
    with sklearn.config_context(enable_metadata_routing=routing):
        inner, measure = LogisticRegression(), scorer(PER_ROW)
        if routing:
            inner.set_fit_request(sample_weight=True)
            measure.set_score_request(sample_weight=True)
        measure = pickle.loads(pickle.dumps(measure))
        search = GridSearchCV(
            UtilityClassifier(inner, PER_ROW),
            {},
            scoring={"money": measure} if several else measure,
            refit="money",
            cv=[(rows, rows)],
        ).fit(PANDAS, Y, sample_weight=weights)
    right = np.average(utilities_by_hand(flags), weights=weights)
    assert search.best_score_ == pytest.approx(right)


def test_a_threshold_cannot_be_tuned_on_per_row_cells():
    with pytest.raises(pu.SpecificationError, match="use UtilityClassifier"):
        TunedThresholdClassifierCV(pipeline(), scoring=scorer(PER_ROW)).fit(PANDAS, Y)
    model = UtilityClassifier(pipeline(), PER_ROW).fit(PANDAS, Y)
    assert ((model.predict(PANDAS) == "flag") == flags_by_hand(model)).all()


class Sampler:
    def fit_resample(self, X, y):
        return X, y


class Resampling(Pipeline):
    """Skips its first step when it predicts, as imbalanced-learn's pipeline does a sampler."""

    def predict_proba(self, X):
        return Pipeline(self.steps[1:]).predict_proba(X)


def test_categories_are_matched_behind_a_sampler():
    shops = pl.DataFrame({"shop": np.where(COLUMNS["x"] > 0, 10, 20)})
    inner = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model = Resampling([("sampler", Sampler()), *inner.fit(shops, Y).steps])
    scores = shops.cast(pl.String).select(pu.from_model(model, "shop")).unnest("probabilities")
    np.testing.assert_allclose(scores.to_numpy(), inner.predict_proba(shops))


def test_a_booster_behind_a_sampler_gets_its_features_by_name():
    booster = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(PANDAS, Y)
    frozen = FrozenEstimator(Resampling([("sampler", Sampler()), ("booster", booster)]))
    model = UtilityClassifier(frozen, PER_ROW).fit(PANDAS, Y)
    turned = model.predict_proba(PANDAS[["amount", "x"]])
    np.testing.assert_allclose(turned, booster.predict_proba(PANDAS))
