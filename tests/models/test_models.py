import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import polars_utility as pu
from tests.support import values

X, Y = datasets.load_iris(return_X_y=True)
IRIS = pl.DataFrame(X, schema=["a", "b", "c", "d"])
TARGETS = [Y, np.array(["x", "z", "y"])[Y], Y == 1, np.where(Y == 2, 7, 3), (Y == 2).astype(float)]


@pytest.mark.parametrize(
    "model",
    [GradientBoostingClassifier(n_estimators=5), LogisticRegression(max_iter=999), LinearSVC()],
)
@pytest.mark.parametrize("target", TARGETS)
def test_classify_on_the_decision_function_is_predict(model, target, select):
    model.fit(X, target)
    result = select(IRIS, pu.from_model(model, pl.all(), "decision_function").utility.classify())
    assert result.to_series().to_list() == model.predict(X).tolist()


def test_probabilities_and_their_logarithms():
    model = LogisticRegression(max_iter=999).fit(X, TARGETS[1])
    direct = IRIS.select(pu.from_model(model, pl.all()).struct.unnest())
    logs = IRIS.select(
        pu.from_model(model, pl.all(), "predict_log_proba").utility.from_logits().struct.unnest()
    )
    assert direct.columns == ["x", "y", "z"]
    assert direct.to_numpy() == pytest.approx(model.predict_proba(X))
    assert logs.to_numpy() == pytest.approx(model.predict_proba(X))
    assert pl.DataFrame({"x": X}).select(pu.from_model(model, "x").struct.unnest()).equals(direct)


def test_a_pipeline_gets_its_columns_by_name_and_nulls_stay_out(select):
    frame = IRIS.with_columns(
        size=pl.when(pl.col("c") > 4).then(pl.lit("big")).otherwise(pl.lit("small"))
    )
    columns = make_column_transformer((OneHotEncoder(), ["size"]), (StandardScaler(), ["a", "d"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame, Y)
    holed = frame.with_columns(pl.col("a").replace(5.1, None)).select(reversed(frame.columns))
    wanted = [None if a == 5.1 else y for a, y in zip(X[:, 0], model.predict(frame), strict=True)]
    decide = pu.from_model(model, pl.all()).utility.decide()
    assert select(holed, decide).to_series().to_list() == wanted
    assert values(holed.head(1), decide) == [None]
    assert values(holed.clear(), decide) == []
    with pytest.raises(pu.BindingError, match=r"add \['size'\]"):
        IRIS.select(decide)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: m,
        lambda m: make_pipeline(StandardScaler(), m),
        lambda m: GridSearchCV(m, {"C": [1]}, cv=2),
    ],
)
def test_one_versus_one_scores_are_refused_even_when_their_width_looks_right(wrap):
    with pytest.raises(pu.SpecificationError, match="ovr"):
        pu.from_model(
            wrap(SVC(decision_function_shape="ovo")).fit(X, Y), pl.all(), "decision_function"
        )


def test_models_that_cannot_serve():
    with pytest.raises(pu.SpecificationError, match="fit it first"):
        pu.from_model(LogisticRegression(), pl.all())
    with pytest.raises(pu.SpecificationError, match="decision_function"):
        pu.from_model(LinearSVC().fit(X, Y), pl.all())
    with pytest.raises(pu.BindingError, match="takes 4 features"):
        IRIS.select(pu.from_model(LinearSVC().fit(X, Y), ["a", "b"], "decision_function"))
    with pytest.raises(pu.SpecificationError, match="several targets"):
        pu.from_model(DecisionTreeClassifier().fit(X, np.column_stack([Y, Y])), pl.all())


def probabilities(model, frame, **options):
    return frame.select(pu.from_model(model, pl.all(), **options).struct.unnest()).to_numpy()


SIZES = [None if i % 7 == 0 else "big" if c > 4 else "small" for i, c in enumerate(X[:, 2])]
HOLED = IRIS.with_columns(pl.col("a").replace(5.1, None), size=pl.Series(SIZES))


@pytest.mark.parametrize("fill", [[], [SimpleImputer(strategy="most_frequent")]])
@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_a_pipeline_answers_for_the_nulls_that_it_can_take(library, fill):
    if library == "polars":
        train, fill = HOLED, [SimpleImputer(missing_values=None, strategy="constant")] * len(fill)
    else:
        train = HOLED.to_pandas().assign(size=[size or np.nan for size in SIZES])
    columns = make_column_transformer(
        (make_pipeline(*fill, OneHotEncoder(handle_unknown="ignore")), ["size"]),
        (SimpleImputer(), ["a"]),
        (StandardScaler(), ["d"]),
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=999)).fit(train, Y)
    wanted = model.predict_proba(train)
    wanted[X[:, 3] == 0.2] = np.nan
    served = HOLED.with_columns(pl.col("d").replace(0.2, None), b=None)
    np.testing.assert_allclose(probabilities(model, served), wanted)
    alone = [probabilities(model, row)[0] for row in served[[0, 7, 17, 56, 98]].iter_slices(1)]
    np.testing.assert_allclose(alone, wanted[[0, 7, 17, 56, 98]])


def test_a_failure_that_no_null_caused_is_heard():
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit([["big"], ["small"]], [0, 1])
    assert np.isnan(probabilities(model, pl.DataFrame({"x": ["big", None]}))[:, 0]).tolist() == [
        0,
        1,
    ]
    with pytest.raises(ValueError, match="unknown categories"):
        probabilities(model, pl.DataFrame({"x": ["huge", None]}))


def test_steps_written_for_pandas():
    step = FunctionTransformer(lambda frame: frame.assign(area=frame.a * frame.b))
    model = make_pipeline(step, LogisticRegression(max_iter=999)).fit(IRIS.to_pandas(), Y)
    with pytest.raises(pu.BindingError, match="library='pandas'"):
        probabilities(model, IRIS)
    result = probabilities(model, IRIS.select("d", "c", "b", "a"), library="pandas")
    assert result == pytest.approx(model.predict_proba(IRIS.to_pandas()))


def test_a_first_step_that_records_nothing_does_not_turn_names_into_positions():
    class Double:
        def fit(self, features, target):
            return self

        def transform(self, features):
            return features * 2

    train = pd.DataFrame(X, columns=IRIS.columns)
    model = make_pipeline(Double(), LogisticRegression(max_iter=999)).fit(train, Y)
    result = probabilities(model, IRIS.select("d", "c", "b", "a"))
    assert result == pytest.approx(model.predict_proba(train))


def test_a_wrapper_of_ones_own_gets_an_array():
    class Wrapper:
        classes_ = (0, 1, 2)

        def __init__(self):
            self.inner = LogisticRegression(max_iter=999).fit(IRIS, Y)

        def predict_proba(self, features):
            assert isinstance(features, np.ndarray)
            return self.inner.predict_proba(pl.DataFrame(features, IRIS.columns))

    model = Wrapper()
    assert probabilities(model, IRIS) == pytest.approx(model.inner.predict_proba(IRIS))


def test_documents_go_to_a_vectorizer():
    texts = ["win money", "hello there", "money now"]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1])
    result = probabilities(model, pl.DataFrame({"text": [*texts, None]}))
    np.testing.assert_allclose(result, [*model.predict_proba(texts), [np.nan] * 2])


def test_an_older_scikit_learn_gets_pandas_frames(monkeypatch):
    rows, seen = pl.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 0, 1, 0]}), []
    model = LogisticRegression().fit(rows.to_pandas(), [0, 0, 1, 1])
    wanted, predict = model.predict_proba(rows.to_pandas()), model.predict_proba
    model.predict_proba = lambda frame: seen.append(type(frame).__module__) or predict(frame)
    monkeypatch.setattr("sklearn.__version__", "1.8.0")
    found = rows.select(pu.from_model(model, ["b", "a"]).struct.unnest()).to_numpy()
    np.testing.assert_allclose(found, wanted)
    assert {name.partition(".")[0] for name in seen} == {"pandas"}


@pytest.mark.parametrize("dtype", [pl.Null, pl.Float64, pl.Int32])
def test_a_failure_is_heard_beside_a_column_of_nulls(dtype):
    train = IRIS.select("a", size=pl.Series(["big", "small"] * 75))
    served = pl.DataFrame({"a": pl.Series([None, None], dtype=dtype), "size": ["huge", "big"]})
    imputing, plain = (
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["size"]), (step, ["a"])),
            LogisticRegression(),
        ).fit(train, Y)
        for step in (SimpleImputer(), StandardScaler())
    )
    with pytest.raises(ValueError, match="unknown categories"):
        probabilities(imputing, served)
    assert np.isnan(probabilities(plain, served.tail(1))).all()
    assert np.isnan(probabilities(imputing, served.with_columns(a=1, size=None))).all()


@pytest.mark.parametrize("known", [["big", "small"], [10.0, 20.0]])
def test_a_category_of_type_null_is_missing(known):
    train = pd.DataFrame({"size": known * 75})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(train, Y % 2)
    wanted = model[-1].predict_proba([[0, 0]])
    assert probabilities(model, pl.DataFrame({"size": [None]})) == pytest.approx(wanted)
