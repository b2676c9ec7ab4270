"""A classifier and a scorer for scikit-learn's pipelines and searches. Needs scikit-learn."""

import copy
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import make_scorer
from sklearn.metrics._scorer import _Scorer
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, column_or_1d

from polars_utility._engine.label_codes import LabelCoder
from polars_utility.decisions.decide import decide
from polars_utility.errors import Advice, BindingError, InvalidDataError, SpecificationError
from polars_utility.evaluation import evaluate
from polars_utility.labels import as_labels, listed
from polars_utility.models.features import as_in_training
from polars_utility.models.recoding import check_recoding
from polars_utility.models.upstream import changed_upstream
from polars_utility.models.wrappers import gives_margins, is_a, parts, scikit_learn_reads_polars
from polars_utility.tables.table import Table, TableLike, Utility, as_table

__all__ = ["UtilityClassifier", "scorer"]

if not scikit_learn_reads_polars():
    raise ImportError("This needs scikit-learn 1.9 or later. Run: pip install -U scikit-learn")


class UtilityClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose `predict` gives the action with the largest expected utility.

    Per-row cells read the columns of the `X` that this estimator is given. So put a pipeline that
    scales or drops those columns inside it, not in front of it.

    Args:
        estimator: A classifier or pipeline with `predict_proba`. `fit` fits a clone of it; wrap a
            model that is fitted already in scikit-learn's `FrozenEstimator`.
        u: A `Utility`, a `Cost` or a nested dict of utilities. With none, the likeliest class. An
            outcome that training never saw has probability 0.

    Attributes:
        estimator_: The fitted estimator. XGBoost is fitted on positions in `classes_`.
        classes_: Its classes, in the order of the columns of `predict_proba`.
        actions_: The labels that `predict` chooses among.
        table_: The table that it decides by.

    Examples:
        >>> from sklearn.dummy import DummyClassifier
        >>> costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "amount", "flag": 0}})
        >>> X, y = pl.DataFrame({"amount": [1, 2, 5, 9]}), ["ok", "ok", "ok", "bad"]
        >>> model = UtilityClassifier(DummyClassifier(), costs).fit(X, y)
        >>> model.predict(X).tolist(), model.score(X, y)
        (['pass', 'pass', 'flag', 'flag'], -0.25)
    """

    def __init__(self, estimator: Any, u: TableLike | None = None) -> None:
        self.estimator = estimator
        self.u = u

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit a clone of the estimator.

        Args:
            X: The features, and the columns that per-row cells read.
            y: The actual outcomes.
            **params: Arguments for the estimator's `fit`, such as `sample_weight`.

        Returns:
            This classifier, fitted.

        Raises:
            SpecificationError: The estimator has no `predict_proba`, or a setting would change its
                meaning when XGBoost gets codes in place of the labels.
            BindingError: A class is not one of the table's outcomes, or `X` lacks a column, or
                an earlier step of a pipeline has changed one that the table reads.
                For classes 0, 1, ... it is `predict` that raises, since `cross_val_predict` puts
                such codes in place of the labels when it asks for probabilities.

        Examples:
            >>> from sklearn.dummy import DummyClassifier
            >>> UtilityClassifier(DummyClassifier()).fit([[0], [1]], [3, 7]).actions_
            array([3, 7])
        """
        table = None if self.u is None else as_table(self.u)
        if table is not None and table.columns:
            columns = _cell_columns(table, X)
            _refuse_changed(table.columns)
            _refuse_standardized(columns)
            X = _spare(X)
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params)["estimator"]["fit"]
        fitted, classes = _fit(clone(self.estimator), X, y, params)
        if not hasattr(fitted, "predict_proba"):
            raise SpecificationError(
                f"This {type(fitted).__name__} has no predict_proba. "
                "Wrap it in scikit-learn's CalibratedClassifierCV."
            )
        if gives_margins(fitted):
            raise SpecificationError(
                "The objective 'binary:logitraw' gives margins, not probabilities. "
                "Use 'binary:logistic'."
            )
        labels = as_labels(classes, "estimator's classes")
        table = Utility.identity(labels) if table is None else table
        try:
            self._outcomes = _places(classes, table)
        except BindingError:
            given, codes = column_or_1d(y), set(range(len(table.outcomes)))
            if given.dtype.kind != "i" or len(labels) < 2 or not {*labels} <= {*given} <= codes:
                raise
            self._outcomes = None
        self.estimator_, self.classes_, self.table_ = fitted, classes, table
        # Actions that are classes keep the type of `y`, which scikit-learn's metrics compare with.
        places = list(map(LabelCoder(labels, "classes").find, table.actions))
        if None in places or len(set(places)) < len(places):
            alike = len(set(map(type, table.actions))) == 1
            self.actions_ = np.array(table.actions, None if alike else object)
        else:
            self.actions_ = classes[np.array(places)]
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
        return self

    def predict_proba(self, X: Any) -> Any:
        """The estimator's own probabilities.

        Args:
            X: The features.

        Returns:
            An array with a column for each of `classes_`.

        Raises:
            NotFittedError: `fit` has not been called.

        Examples:
            >>> from sklearn.dummy import DummyClassifier
            >>> UtilityClassifier(DummyClassifier()).fit([[0], [1]], [3, 7]).predict_proba([[0]])
            array([[0.5, 0.5]])
        """
        check_is_fitted(self)
        X = _spare(X) if self.table_.columns else X
        return self.estimator_.predict_proba(as_in_training(self.estimator_, X))

    def predict(self, X: Any) -> Any:
        """The best action for each row.

        Args:
            X: The features, and the columns that per-row cells read.

        Returns:
            An array of `actions_`.

        Raises:
            InvalidDataError: The probabilities of a row are invalid, or a per-row cell is missing.

        Examples:
            >>> from sklearn.dummy import DummyClassifier
            >>> costs = pu.Cost.from_matrix([[0, 1], [5, 0]])
            >>> UtilityClassifier(DummyClassifier(), costs).fit([[0]] * 3, [0, 0, 1]).predict([[0]])
            array([1])
        """
        known = self.predict_proba(X)
        table = self.table_
        probabilities = np.zeros((len(known), len(table.outcomes)))
        places = _places(self.classes_, table) if self._outcomes is None else self._outcomes
        probabilities[:, places] = known
        frame, (name,) = _beside_cells(table, X, probabilities=pl.Series(probabilities))
        numbered = table.numbered(range(len(table.actions)))
        try:
            codes = frame.select(decide(name, numbered, outcomes=table.outcomes)).to_series()
        except InvalidDataError as error:
            raise InvalidDataError(error.cause) from None
        if codes.null_count():
            raise _missing_values(table.columns)
        return self.actions_[codes.to_numpy()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean utility of the decisions, which is what a search maximises by default.

        Args:
            X: The features, and the columns that per-row cells read.
            y: The actual outcomes.
            sample_weight: A weight for each row.

        Returns:
            The mean utility, with costs negated. With no table, that is the accuracy.

        Raises:
            BindingError: A label in `y` is not one of the outcomes.

        Examples:
            >>> from sklearn.dummy import DummyClassifier
            >>> X, y, costs = [[0]] * 4, [0, 0, 0, 1], pu.Cost.from_matrix([[0, 1], [5, 0]])
            >>> UtilityClassifier(DummyClassifier(), costs).fit(X, y).score(X, y)
            -0.75
        """
        if self.u is None:
            return float(super().score(X, y, sample_weight))
        return _mean_utility(y, self.predict(X), self.table_, X, sample_weight)

    def get_metadata_routing(self) -> Any:
        """Where scikit-learn sends metadata: what is given to `fit` goes on to the estimator.

        Returns:
            A `MetadataRouter`.

        Examples:
            >>> from sklearn.dummy import DummyClassifier
            >>> type(UtilityClassifier(DummyClassifier()).get_metadata_routing()).__name__
            'MetadataRouter'
        """
        fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=fit)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if inner.classifier_tags:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags


def _fit(estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """The fitted estimator and its classes. XGBoost takes no classes but 0, 1 and so on."""
    inside = parts(estimator)
    frozen = any(is_a(part, "FrozenEstimator") for part in inside)
    if frozen or not any(is_a(part, "XGBClassifier") for part in inside):
        fitted = estimator.fit(X, y, **params)
        return fitted, np.asarray(getattr(fitted, "classes_", []))
    encoder = LabelEncoder().fit(y)
    check_recoding(estimator, encoder.classes_.tolist())
    watched = {
        name: [(features, encoder.transform(labels)) for features, labels in pairs]
        for name, pairs in params.items()
        if name.endswith("eval_set") and pairs
    }
    return estimator.fit(X, encoder.transform(y), **{**params, **watched}), encoder.classes_


def _places(classes: Any, table: Table) -> Any:
    """The position of each class among the table's outcomes."""
    places = LabelCoder(table.outcomes, "outcomes").codes(_column(classes)).to_numpy()
    if len(set(places)) < max(len(classes), min(2, len(table.outcomes))):
        raise BindingError(
            f"The classes are {listed(classes.tolist())}, but the outcomes are "
            f"{listed(table.outcomes)}. Fit on more than one class, and spell each in one way."
        )
    return places


def scorer(u: TableLike) -> Any:
    """A `scoring=` argument: the mean utility of the actions that an estimator's `predict` gives.

    Args:
        u: A `Utility`, a `Cost` or a nested dict of utilities. Per-row cells read the columns of
            the `X` that is scored. Without such cells, `TunedThresholdClassifierCV` takes it too.

    Returns:
        A scorer of `(estimator, X, y, *, sample_weight=None)`. Larger is better: costs are negated.

    Raises:
        BindingError: When scoring, if a prediction is not one of the table's actions.

    Examples:
        >>> from sklearn.dummy import DummyClassifier
        >>> X, y = [[0]] * 4, [0, 0, 0, 1]
        >>> scorer(pu.Cost.from_matrix([[0, 1], [5, 0]]))(DummyClassifier().fit(X, y), X, y)
        -1.25
    """
    table = as_table(u)
    if table.columns:
        return _ScorerWithCells(_mean_utility, 1, {"table": table})
    return make_scorer(_mean_utility, table=table)


class _ScorerWithCells(_Scorer):  # type: ignore[misc]
    """scikit-learn routes weights only to its own scorers, and those keep `X` from the metric."""

    def _score(self, method_caller: Any, estimator: Any, X: Any, y: Any, **metadata: Any) -> float:
        return _score_with_cells(estimator, X, y, **metadata, **self._kwargs)


def _score_with_cells(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, table: Table
) -> float:
    return _mean_utility(y, estimator.predict(_spare(X)), table, X, sample_weight)


def _spare(X: Any) -> Any:
    """A copy for the model, whose steps may write to their input and so to the cells' columns."""
    return copy.deepcopy(X)


def _mean_utility(
    y_true: Any, y_pred: Any, table: Table, X: Any = None, sample_weight: Any = None
) -> float:
    if table.columns and X is None:
        raise SpecificationError(
            f"The table reads the columns {listed(table.columns)}, but the scorer was given no X, "
            "as happens when a threshold is tuned. No one threshold suits costs that differ by "
            "row: use UtilityClassifier(estimator, u)."
        )
    columns = {"decision": _column(y_pred), "actual": _column(y_true)}
    if sample_weight is not None:
        columns["weights"] = _column(sample_weight)
    frame, (decision, actual, *weights) = _beside_cells(table, X, **columns)
    try:
        LabelCoder(table.actions, "actions").codes(columns["decision"].unique())
    except BindingError as error:
        hint = "Wrap the estimator in UtilityClassifier, so that it predicts actions."
        raise BindingError(error.cause, Advice("utility_classifier", hint)) from None
    judged = evaluate(decision, table, actual=actual, weights=weights[0] if weights else None)
    scores = frame.select(judged).item()
    if scores["n"] < frame.height and frame.null_count().sum_horizontal().item():
        raise _missing_values([*table.columns, "y"])
    return float(scores["mean_utility"])


def _column(values: Any) -> pl.Series:
    array = column_or_1d(values)
    return pl.Series(array.tolist(), strict=False) if array.dtype == object else pl.Series(array)


def _cell_columns(table: Table, X: Any) -> list[pl.Series]:
    present = list(getattr(X, "columns", ()))
    if absent := [name for name in table.columns if name not in present]:
        found = "lacks them" if present else f"is a {type(X).__name__}, not a frame"
        raise BindingError(
            f"The table reads the columns {listed(absent)}, but X {found}. Pass a pandas or Polars "
            "frame, and put any pipeline inside: UtilityClassifier(pipeline, u)."
        )
    return [pl.Series(name, X[name], nan_to_null=True) for name in table.columns]


def _refuse_changed(names: list[str]) -> None:
    if found := changed_upstream(names):
        raise BindingError(
            f"The table reads {found[0]!r}, which the {type(found[1]).__name__} before this step "
            "has changed. Put the pipeline inside: UtilityClassifier(pipeline, u). Or if the "
            "changed numbers are meant, have that step write them to a new column, and read that."
        )


def _refuse_standardized(columns: list[pl.Series]) -> None:
    """For a scaler that was run by hand: no real amounts have a mean of 0 and a deviation of 1."""
    for column in columns:
        if column.dtype.is_float() and len(values := column.drop_nulls().to_numpy()) > 2:
            moments = values.mean(dtype=float), values.std(dtype=float)
            if np.allclose(moments, (0, 1), atol=1e-5) and not np.isin(values, (-1, 1)).all():
                raise BindingError(
                    f"The table reads {column.name!r}, which has been standardized and so holds no "
                    "real amounts. Put the scaler inside: UtilityClassifier(pipeline, u)."
                )


def _beside_cells(table: Table, X: Any, **columns: pl.Series) -> tuple[pl.DataFrame, list[str]]:
    """A frame of the cells' columns and of these, and the names that these have in it."""
    names = list(columns)
    while set(names) & set(table.columns):
        names = [f"_{name}" for name in names]
    own = [column.alias(name) for name, column in zip(names, columns.values(), strict=True)]
    return pl.DataFrame([*_cell_columns(table, X), *own]), names


def _missing_values(columns: list[str]) -> InvalidDataError:
    return InvalidDataError(
        f"A row has a missing value in {listed(columns)}, so its utility is not known. "
        "Fill such values, or drop those rows."
    )
