"""Features reach a model as they were in training, or are refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import polars_utility as pu
from tests.models.test_boosters import cat, extreme, light, one_thread  # noqa: F401

Y = [0, 1] * 50


def training(values):
    return pd.DataFrame({"x": np.zeros(100), "c": pd.Series(np.tile(values, 50), dtype="category")})


def second_class(model, frame):
    return frame.select(pu.from_model(model, pl.all()).struct[1]).to_series().to_list()


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def linear(*steps):
    return make_pipeline(*steps, LogisticRegression())


def ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


MODELS = {
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=5),
    "lightgbm": light,
    "one hot": lambda: linear(one_hot()),
    "columns": lambda: linear(make_column_transformer((ordinal(), ["c"]), remainder="passthrough")),
    "passed on": lambda: linear(
        make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough"),
        make_column_transformer((one_hot(), [1])),
    ),
    "union in a search": lambda: GridSearchCV(linear(make_union(one_hot())), {}, cv=2),
}
SPELLINGS = [
    ([10, 20], pl.Series(["10", "20"])),
    ([10, 20], pl.Series(["10.0", " 20"], dtype=pl.Categorical)),
    ([0.1, 0.2], pl.Series([0.1, 0.2], dtype=pl.Float32)),
    ([0.1, 0.2], pl.Series(["0.1", "0.20"]).cast(pl.Decimal(4, 2))),
    (np.float32([0.1, 0.2]), pl.Series([0.1, 0.2])),
    ([False, True], pl.Series([0, 1])),
    ([False, True], pl.Series(["False", "true"])),
    ([0, 1], pl.Series([False, True])),
]


@pytest.mark.parametrize("name", MODELS)
def test_categories_match_by_value(name):
    for values, column in SPELLINGS:
        train = training(values)
        model = MODELS[name]().fit(train, Y)
        wanted = model.predict_proba(train[:2])[:, 1]
        assert wanted[0] < 0.4 < 0.6 < wanted[1]
        served = pl.DataFrame({"c": column, "x": 0.0})
        assert second_class(model, served) == pytest.approx(wanted), (values, column)


def test_categories_behind_an_imputer_and_without_names():
    train = np.column_stack([np.full(100, np.nan), np.tile([0.1, 0.2], 50)])
    with pytest.warns(UserWarning, match="Skipping"):
        model = linear(SimpleImputer(strategy="most_frequent"), one_hot()).fit(train, Y)
        wanted = model.predict_proba(train[:2])[:, 1]
        for served in (
            pl.DataFrame({"a": 1, "b": ["0.1", "0.2"]}),
            pl.DataFrame({"both": np.float32([[1, 0.1], [1, 0.2]])}),
        ):
            assert second_class(model, served) == pytest.approx(wanted)


def test_a_step_of_the_users_own_gets_the_column_as_it_is():
    train = training([10, 20])
    model = linear(FunctionTransformer(lambda X: np.asarray(X).astype(int).astype(str)), one_hot())
    wanted = model.fit(train, Y).predict_proba(train[:2])[:, 1]
    assert second_class(model, pl.DataFrame({"x": 0, "c": [10, 20]})) == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["histogram", "lightgbm", "one hot"])
@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        (["10", "20"], [10], "as text"),
        ([10, 20], ["ten"], "the value 'ten'"),
        ([False, True], ["maybe"], "the value .maybe."),
        ([10, 20], [datetime.date(2020, 1, 1)], "type Date"),
        ([0.1, 0.1 + 1e-12], np.float32([0.1]), "too coarse"),
    ],
)
def test_categories_that_cannot_be_matched(name, values, column, message):
    model = MODELS[name]().fit(training(values), Y)
    with pytest.raises(pu.BindingError, match=message):
        second_class(model, pl.DataFrame({"x": 0.0, "c": column}))


def test_catboost_does_not_record_how_a_number_was_spelled():
    train = pd.DataFrame({"c": [10, 20] * 50})
    model, served = cat(cat_features=["c"]).fit(train, Y), pl.DataFrame({"c": [10.0, 20.0]})
    with pytest.raises(pu.BindingError, match="Cast it to Int64"):
        second_class(model, served)
    wanted = model.predict_proba(train[:2])[:, 1]
    assert second_class(model, served.cast(pl.Int64)) == pytest.approx(wanted)


@pytest.mark.parametrize("numbers", [[0, 1], [2, 10]])
def test_numbered_columns_out_of_order(numbers):
    train = pd.DataFrame([[0, 1], [1, 0]] * 50, columns=numbers)
    model, served = (
        LogisticRegression().fit(train, Y),
        pl.from_pandas(train[:2].rename(columns=str)),
    )
    with pytest.raises(pu.BindingError, match="numbered in another order"):
        second_class(model, served[:, ::-1])
    assert second_class(model, served) == pytest.approx(model.predict_proba(train[:2])[:, 1])


def test_a_vote_in_which_only_lightgbm_rewrites_a_name():
    train = pd.DataFrame({"a b": [0.0, 1.0] * 50})
    model = VotingClassifier([("l", light()), ("x", extreme())], voting="soft").fit(train, Y)
    wanted = model.predict_proba(train[:2])[:, 1]
    assert second_class(model, pl.from_pandas(train[:2])) == pytest.approx(wanted)


@pytest.mark.parametrize("outcomes", [{"bad": 1, "ok": 0}, {0: "ok", 1: "bad"}])
def test_a_mapping_is_no_list_of_outcomes(outcomes):
    with pytest.raises(pu.SpecificationError, match="list"):
        pu.from_model(LogisticRegression().fit([[0], [1]], [0, 1]), "x", outcomes=outcomes)
    with pytest.raises(pu.SpecificationError, match="list"):
        pu.from_labels("top", outcomes=outcomes)


@pytest.mark.parametrize("name", ["histogram", "lightgbm", "one hot"])
@pytest.mark.parametrize(
    "spellings", [{False: "False", True: "True"}, {10.0: "10", 20.0: "20"}, {7: "07", 8: "08"}]
)
def test_text_that_a_cast_would_spell_in_another_way(name, spellings):
    train = training(list(spellings.values()))
    model = MODELS[name]().fit(train, Y)
    served = pl.DataFrame({"x": train["x"][:2].to_list(), "c": list(spellings)})
    with pytest.raises(pu.BindingError, match="with replace_strict"):
        second_class(model, served)
    mapped = served.with_columns(pl.col("c").replace_strict(spellings))
    assert second_class(model, mapped) == pytest.approx(model.predict_proba(train[:2])[:, 1])
