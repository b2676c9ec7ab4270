"""from_model gives what the real libraries give on the layout that they were fitted on."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import polars_utility as pu

catboost = pytest.importorskip("catboost")  # It has no build for the newest Python.

rng = np.random.default_rng(0)
N = 400
RAW = pd.DataFrame(
    {
        "account balance": np.where(rng.random(N) < 0.2, np.nan, rng.normal(size=N)),
        "branch": rng.choice([10, 20, 30], N),
        "children": rng.integers(0, 3, N),
        "purpose": rng.choice(["van", "car", "tv"], N),
    }
)
TRAIN = RAW.astype({"branch": "category", "purpose": pd.CategoricalDtype(["tv", "van", "car"])})
NUMBERS = RAW.drop(columns="purpose")
SCORE = RAW["account balance"].fillna(2) + 2 * (RAW.branch == 20) - 2 * (RAW.purpose == "van")
Y, THREE = (SCORE + RAW.children > 1).to_numpy(int), np.digitize(SCORE, [-0.5, 1])
# As a file gives them: in another order, with no categories, with nulls and a spare column.
SERVED = pl.from_pandas(RAW).select(reversed(RAW.columns)).with_columns(unused=None)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def light(**options):
    return lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1, **options)


def extreme(**options):
    return xgboost.XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True, **options)


def cat(kind=catboost.CatBoostClassifier, **options):
    options |= {"iterations": 8, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return kind(options) if kind is catboost.CatBoost else kind(**options)


def cat_with_categories():
    return cat(cat_features=("branch", "purpose"))


def scores(model, frame=SERVED, *method, **options):
    return frame.select(pu.from_model(model, pl.all(), *method, **options).struct.unnest())


def close(result, wanted):
    np.testing.assert_allclose(result.to_numpy(), wanted, atol=1e-6)


@pytest.mark.parametrize("make", [light, extreme, cat_with_categories])
@pytest.mark.parametrize("target", [Y, THREE], ids=["two", "three"])
def test_names_categories_and_nulls(make, target, select):
    model = make().fit(TRAIN, target)
    wanted, expression = model.predict_proba(TRAIN), pu.from_model(model, pl.all()).struct.unnest()
    close(select(SERVED, pickle.loads(pickle.dumps(expression))), wanted)
    other_codes = SERVED.cast({"purpose": pl.Enum(["van", "boat", "car", "tv"]), "branch": pl.Int8})
    close(select(other_codes, expression), wanted)
    close(select(SERVED.slice(7, 1), expression), wanted[7:8])
    assert select(SERVED.clear(), expression).height == 0


@pytest.mark.parametrize("make", [light, extreme, cat])
def test_margins_and_logarithms(make):
    for target in Y, THREE:
        model = make().fit(NUMBERS, target)
        for method in "decision_function", "predict_log_proba":
            result = softmax(scores(model, SERVED, method).to_numpy(), axis=1)
            assert result == pytest.approx(model.predict_proba(NUMBERS), abs=1e-6)


@pytest.mark.parametrize("make", [light, extreme, cat])
def test_fitted_on_an_array(make):
    array = NUMBERS.to_numpy()
    model, frame = make().fit(array, Y), SERVED.select(NUMBERS.columns.tolist())
    packed = pl.all().cast(pl.Float64)
    for layout in pl.all(), pl.concat_arr(packed), pl.concat_list(packed):
        close(scores(model, frame.select(layout)), model.predict_proba(array))
    with pytest.raises(pu.BindingError, match="takes 3 features"):
        scores(model, frame.drop("branch"))


def test_names_that_lightgbm_makes_up_are_no_names():
    """LightGBM 4.6 shows them as `feature_names_in_`, and so does a pipeline around it."""

    class Older(lightgbm.LGBMClassifier):
        feature_names_in_ = property(lambda self: np.array(self.feature_name_), None, id)

    model = Older(n_estimators=3, n_jobs=1, verbose=-1).fit(NUMBERS.to_numpy(), Y)
    for wrapped in model, make_pipeline(model):
        with pytest.warns(UserWarning, match="feature names"):
            result = scores(wrapped, SERVED.select(NUMBERS.columns.tolist()))
        close(result[:, 1], model.booster_.predict(NUMBERS.to_numpy()))


@pytest.mark.parametrize("make", [light, extreme, cat_with_categories])
def test_null_and_unseen_categories(make):
    model = make().fit(TRAIN, Y)
    served = SERVED.head(3).with_columns(purpose=pl.Series(["boat", None, "van"]))
    if make is cat_with_categories:
        wanted = model.predict_proba(RAW.head(3).assign(purpose=["boat", "", "van"]))
        wanted[1] = np.nan
    else:
        purpose = pd.Categorical([None, None, "van"], dtype=TRAIN.purpose.dtype)
        wanted = model.predict_proba(TRAIN.head(3).assign(purpose=purpose))
    close(scores(model, served), wanted)
    close(pl.concat(scores(model, row) for row in served.iter_slices(1)), wanted)


@pytest.mark.parametrize("make", [light, extreme, cat_with_categories])
@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda m: GridSearchCV(m, {"random_state": [0]}, cv=2),
        lambda m: CalibratedClassifierCV(m, cv=2),
        lambda m: CalibratedClassifierCV(FrozenEstimator(m.fit(TRAIN, Y)), cv=2),
        lambda m: VotingClassifier([("a", m), ("b", light())], voting="soft"),
        lambda m: make_pipeline(FunctionTransformer(), m),
        lambda m: make_pipeline(
            make_column_transformer(
                (StandardScaler(), ["children"]),
                remainder="passthrough",
                verbose_feature_names_out=not isinstance(m, catboost.CatBoost),
            ).set_output(transform="pandas"),
            m,
        ),
    ],
    ids=["pipeline", "search", "calibrated", "frozen", "vote", "identity", "columns"],
)
def test_inside_scikit_learn(make, wrap):
    model = wrap(make()).fit(TRAIN, Y)
    close(scores(model), model.predict_proba(TRAIN))


def test_scikit_learns_own_booster():
    model = HistGradientBoostingClassifier(max_iter=5).fit(TRAIN, Y)
    close(scores(model), model.predict_proba(TRAIN))


@pytest.mark.parametrize("train", [TRAIN, NUMBERS], ids=["categories", "numbers"])
def test_native_boosters_from_their_files(train, tmp_path):
    for target, objective in (Y, {"objective": "binary"}), (THREE, {"objective": "multiclass"}):
        options = {"num_class": 3 if target is THREE else 1, "num_threads": 1, "verbose": -1}
        booster = lightgbm.train(objective | options, lightgbm.Dataset(train, target), 5)
        result = scores(lightgbm.Booster(model_str=booster.model_to_string()))
        close(result if target is THREE else result["1"], booster.predict(train))

    for objective in "binary:logistic", "multi:softprob", "multi:softmax":
        target = Y if objective == "binary:logistic" else THREE
        model = extreme(objective=objective).fit(train, target)
        model.get_booster().save_model(tmp_path / "model.json")
        booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.json")
        close(scores(booster), model.predict_proba(train))

    texts = ["branch", "purpose"] if train is TRAIN else []
    for loss, target in ("Logloss", np.array(["ok", "bad"])[Y]), ("CrossEntropy", Y * 0.9):
        model = cat(catboost.CatBoost, loss_function=loss, cat_features=texts).fit(train, target)
        model.save_model(tmp_path / "model.cbm")
        result = scores(catboost.CatBoost().load_model(tmp_path / "model.cbm"))
        close(result, model.predict(train, "Probability"))
        assert result.columns == (["bad", "ok"] if loss == "Logloss" else ["0", "1"])


def test_outcomes_name_the_codes():
    model = extreme().fit(NUMBERS, Y)
    assert scores(model, outcomes=["ok", "bad"]).rows() == scores(model).rows()
    assert scores(model, outcomes=["ok", "bad"]).columns == ["ok", "bad"]
    with pytest.raises(pu.SpecificationError, match="classes are"):
        scores(light().fit(NUMBERS, np.array(["ok", "bad"])[Y]), outcomes=["ok", "bad"])


def test_lightgbm_does_not_record_which_columns_are_ordered_categories():
    train = TRAIN.assign(branch=TRAIN.branch.cat.as_ordered())
    model = light().fit(train.drop(columns="children"), Y)
    close(scores(model), model.predict_proba(train.drop(columns="children")))
    model = light().fit(train, Y)  # Both branch and children were seen as 0, 1 and 2.
    with pytest.raises(pu.BindingError, match="Cast exactly those columns to String"):
        scores(model)
    close(scores(model, SERVED.cast({"branch": pl.String})), model.predict_proba(train))


@pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="It has no record.")
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint16", "uint64", "Int32"])
def test_xgboost_with_categories_of_any_integer_type(dtype):
    train = TRAIN.assign(branch=RAW.branch.astype(dtype).astype("category"))
    model = extreme().fit(train, Y)
    for served in SERVED, SERVED.cast({"branch": pl.Float32}), SERVED.cast({"branch": pl.String}):
        close(scores(model, served), model.predict_proba(train))
    close(scores(model.get_booster()), model.predict_proba(train))
    unseen = train.assign(branch=train.branch.where(RAW.branch != 20))
    served = SERVED.with_columns(pl.col("branch").replace(20, 2**32 + 20))
    close(scores(model, served), model.predict_proba(unseen))
    with pytest.raises(pu.BindingError, match=r"one of \[10, 20, 30\]"):
        scores(model, SERVED.with_columns(branch=pl.lit("north")))


def test_xgboost_without_a_record_of_its_categories():
    codes = np.column_stack([TRAIN.purpose.cat.codes, RAW.children])
    about = {"feature_names": ["purpose", "children"], "feature_types": ["c", "q"]}
    matrix = xgboost.DMatrix(codes, Y, enable_categorical=True, **about)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 5)
    with pytest.raises(pu.BindingError, match="Cast it to an Enum"):
        scores(booster)
    served = SERVED.cast({"purpose": pl.Enum(["tv", "van", "car"])})
    close(scores(booster, served)["1"], booster.predict(matrix))


@pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="It has no record.")
@pytest.mark.parametrize("names", [["Zürich", "Bern", "Zug"], ["東京", "大阪", "京都"]])
def test_xgboost_garbles_its_record_of_categories_that_are_not_ascii(names):
    train = TRAIN.assign(purpose=TRAIN.purpose.cat.rename_categories(names))
    model = extreme().fit(train, Y)
    served = SERVED.with_columns(purpose=pl.Series(train.purpose.tolist()))
    for dtype in pl.String, pl.Enum(names[::-1]):
        with pytest.raises(pu.BindingError, match=r"not ASCII.*Cast it to an Enum"):
            scores(model, served.cast({"purpose": dtype}))
    served = served.cast({"purpose": pl.Enum(names)})
    close(scores(model, served), model.predict_proba(train))
    close(scores(model.get_booster(), served), model.predict_proba(train))
    train = served.select("purpose", "children")
    model = extreme().fit(train, Y)
    close(scores(model, train, library="polars"), model.predict_proba(train))


@pytest.mark.parametrize("make", [light, extreme])
def test_types_and_names_that_do_not_match(make):
    model = make().fit(TRAIN.assign(branch=RAW.branch.astype(str).astype("category")), Y)
    with pytest.raises(pu.BindingError, match="'branch' as text"):
        scores(model)
    as_text = SERVED.cast({"branch": pl.String})
    close(scores(model, as_text), make().fit(TRAIN, Y).predict_proba(TRAIN))
    with pytest.raises(pu.BindingError, match="'children' as a number"):
        scores(make().fit(NUMBERS, Y), SERVED.with_columns(children=pl.lit("a", pl.Categorical)))


def test_two_columns_that_lightgbm_cannot_tell_apart():
    with pytest.raises(pu.BindingError, match="give only one"):
        scores(light().fit(NUMBERS, Y), SERVED.with_columns(account_balance=1))


def test_objectives_that_give_no_probabilities():
    def logistic(truth, margin):
        p = 1 / (1 + np.exp(-margin))
        return p - truth, p * (1 - p)

    for model in light(objective=logistic), extreme(objective="binary:logitraw"):
        with pytest.raises(pu.SpecificationError, match="decision_function"):
            scores(model.fit(NUMBERS, Y))
        assert ((scores(model, SERVED, "decision_function")["1"] > 0) == Y).mean() > 0.7
    regressors = lightgbm.LGBMRegressor(n_estimators=1, verbose=-1), cat(catboost.CatBoostRegressor)
    for model in [m.fit(NUMBERS, Y) for m in regressors] + [light(), extreme(), cat()]:
        with pytest.raises(pu.SpecificationError, match="Pass a classifier"):
            scores(model)
    with pytest.raises(pu.SpecificationError, match="several targets"):
        scores(extreme().fit(NUMBERS, np.column_stack([Y, 1 - Y])))


def test_a_booster_that_stopped_early_must_say_which_rounds_count():
    held_out = [(TRAIN[200:], 1 - Y[200:])]
    model = extreme(early_stopping_rounds=3).fit(TRAIN, Y, eval_set=held_out, verbose=False)
    native, best = model.get_booster(), model.predict_proba(TRAIN)
    every = native.predict(xgboost.DMatrix(TRAIN, enable_categorical=True))
    assert abs(every - best[:, 1]).max() > 0.1
    close(scores(model), best)
    with pytest.raises(pu.SpecificationError, match="early stopping"):
        scores(native)
    close(scores(native[: native.best_iteration + 1]), best)
    close(scores(native[:])["1"], every)


def test_a_fitted_regressor_is_told_of_its_objective():
    x = np.arange(40.0)[:, None]
    for model in (
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, x[:, 0]), 2),
        lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(x, x[:, 0]),
        xgboost.train({}, xgboost.DMatrix(x, x[:, 0]), 2),
    ):
        with pytest.raises(pu.SpecificationError, match=r"objective 'reg.*predicts no classes"):
            pu.from_model(model, "x")


def test_lightgbm_with_a_category_that_was_empty_in_training():
    train = TRAIN.assign(unused=pd.Categorical([None] * N))
    model = light().fit(train, Y)
    for dtype in pl.Null, pl.String, pl.Float64:
        close(scores(model, SERVED.cast({"unused": dtype})), model.predict_proba(train))


def test_an_empty_column_hides_no_error_in_another():
    rows = SERVED.with_columns(pl.lit(None).alias("account balance"), branch=pl.lit("north"))
    with pytest.raises(pu.BindingError, match="the value 'north'"):
        scores(light().fit(TRAIN, Y), rows)


@pytest.mark.parametrize(("ordered", "declared"), [(False, False), (True, False), (True, True)])
def test_lightgbm_takes_no_other_column_for_a_category_of_numbers(ordered, declared):
    train = NUMBERS.assign(branch=pd.Categorical(RAW.branch, ordered=ordered))
    model = light().fit(train, Y, categorical_feature=["children"] if declared else "auto")
    rows = SERVED
    if not declared:  # A CSV reader makes a String of an empty column.
        rows, train = (
            rows.with_columns(children=pl.lit(None, pl.String)),
            train.assign(children=np.nan),
        )
    with pytest.raises(pu.BindingError, match="whether that is 'children' or 'branch'"):
        scores(model, rows)
    rows = rows.cast({"branch": pl.String}).cast({"branch": pl.Categorical, "children": pl.Float64})
    close(scores(model, rows), model.predict_proba(train))


@pytest.mark.parametrize("make", [light, extreme])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("empty", [["purpose"], ["purpose", "children"]])
def test_a_category_of_type_null_is_missing(make, ordered, empty):
    train = TRAIN.assign(purpose=TRAIN.purpose.cat.as_ordered()) if ordered else TRAIN
    model = make().fit(train, Y)
    served = SERVED.cast({"branch": pl.String}).with_columns(**dict.fromkeys(empty))
    holed = train.assign(**{name: train[name].where(np.zeros(N, bool)) for name in empty})
    close(scores(model, served), model.predict_proba(holed))
