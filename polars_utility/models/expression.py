"""Runs a fitted model inside an expression."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, nulled, struct_of
from polars_utility._engine.expressions import Columns, Step, rowwise
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.labels import Labels, as_labels, listed, text
from polars_utility.models.boosters import as_booster, several_targets
from polars_utility.models.features import Features, Library, Training
from polars_utility.models.wrappers import gives_margins, scores_pairs
from polars_utility.probabilities.binding import stated
from polars_utility.probabilities.chain import named_by_label

Method = Literal["predict_proba", "predict_log_proba", "decision_function"]
_NAMES = {
    "predict_proba": "probabilities",
    "predict_log_proba": "log_probabilities",
    "decision_function": "scores",
}
# An eager query hands over all rows, and a model's temporaries should stay in the cache.
_ROWS_AT_ONCE = 131_072


def from_model(
    model: Any,
    features: Columns,
    method: Method = "predict_proba",
    *,
    outcomes: Iterable[Any] | None = None,
    library: Library | None = None,
) -> pl.Expr:
    """A fitted model's output as a Struct with a field for each of its classes.

    A model that was fitted on a frame gets its features by name, in its own order, with its
    categories as they were in training. Any other gets an array, in the order given. A null feature
    goes to the model as a missing value, and the row is null only if the model cannot take that.

    Args:
        model: A fitted classifier in scikit-learn's style, a pipeline or search that ends in one,
            or a native booster of LightGBM, XGBoost or CatBoost.
        features: The columns to give it. With names on record, it takes only those that it knows.
        method: `"predict_proba"`, `"predict_log_proba"`, or `"decision_function"`, which for a
            booster is its raw margins. One score for two classes comes back as `(0, score)`.
        outcomes: What the classes 0, 1, ... stand for, as a list, if it was fitted on such codes.
        library: `"pandas"` or `"polars"`, for a pipeline with steps that work only on that kind of
            frame.

    Returns:
        A Struct named `probabilities`, `log_probabilities` or `scores`.

    Raises:
        SpecificationError: The model is not a fitted classifier, or does not offer the method.
        BindingError: The features are not those that the model was fitted on.

    Examples:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit([[0], [1]], ["ok", "bad"])
        >>> pl.DataFrame({"x": [1]}).select(pu.from_model(model, "x")).item()
        {'bad': 1.0, 'ok': 0.0}
    """
    if method not in _NAMES:
        raise SpecificationError(f"method must be one of {listed(_NAMES)}, not {method!r}.")
    if library not in (None, "polars", "pandas"):
        raise SpecificationError(f"library must be 'polars' or 'pandas', not {library!r}.")
    classes, call = _interface(model, method)
    names, training = [text(label) for label in _renamed(classes, outcomes)], Training(model)

    def plan(given: pl.Struct) -> Step:
        scorer = _Scorer(call, method, names, Features(training, given, library))
        return Step(scorer.run, scorer.dtype)

    return named_by_label(rowwise(features, plan).alias(_NAMES[method]))


def _interface(model: Any, method: Method) -> tuple[Labels, Callable[[Any], Any]]:
    """The model's classes, and the function that scores them."""
    name, booster = type(model).__name__, as_booster(model)
    classes = booster.classes if booster else getattr(model, "classes_", None)
    if booster and not len(booster.classes):
        raise SpecificationError(
            f"This {name} has the objective {booster.objective!r}, which predicts no classes. "
            "Pass a classifier. To decide from a predicted number, use pu.forecast and pu.predict."
        )
    if classes is None or not len(classes):
        raise SpecificationError(
            f"This {name} has no classes_. Pass a classifier, and fit it first."
        )
    if np.ndim(classes[0]) or getattr(model, "multilabel_", False):
        raise several_targets(model)
    if booster:
        offered = list(_NAMES) if booster.gives_probabilities else ["decision_function"]
        name += f" with the objective {booster.objective!r}"
    elif gives_margins(model):
        raise SpecificationError(
            f"This {name} ends in the objective 'binary:logitraw', which gives margins, not "
            "probabilities. Use 'binary:logistic'."
        )
    else:
        offered = [other for other in _NAMES if hasattr(model, other)]
    if method not in offered:
        raise SpecificationError(
            f"This {name} has no {method}.",
            *[Advice("method", f"Pass method= one of {listed(offered)}.")] * bool(offered),
        )
    if method == "decision_function" and len(classes) > 2 and scores_pairs(model):
        raise SpecificationError(
            "This model scores pairs of classes (decision_function_shape='ovo'), not classes. "
            "Set decision_function_shape='ovr'."
        )
    call = booster.method(method) if booster else getattr(model, method)
    return as_labels(classes, "model's classes"), call


def _renamed(classes: Labels, outcomes: Iterable[Any] | None) -> Labels:
    if (labels := stated(outcomes)) is None:
        return classes
    if labels != classes and classes != tuple(range(len(labels))):
        raise SpecificationError(
            f"outcomes={listed(labels)} names the classes 0 to {len(labels) - 1}, "
            f"but the model's classes are {listed(classes)}."
        )
    return labels


class _NoScore(Exception):
    """The model answered with NaN."""


class _Scorer:
    def __init__(
        self, call: Callable[[Any], Any], method: Method, classes: list[str], features: Features
    ) -> None:
        self.call, self.method, self.classes, self.features = call, method, classes, features
        self.dtype = pl.Struct(dict.fromkeys(classes, pl.Float64))
        self._takes_null: dict[str, bool] = {}

    def run(self, series: Sequence[pl.Series]) -> pl.Series:
        given = series[0].struct.unnest()
        frame = pl.DataFrame([given.get_column(column.name) for column in self.features.columns])
        parts = [self._run(part) for part in frame.iter_slices(_ROWS_AT_ONCE)]
        return pl.concat(parts) if parts else pl.Series(dtype=self.dtype)

    def _run(self, frame: pl.DataFrame) -> pl.Series:
        self.features.check_rivals(frame)
        height, refused = frame.height, self._refused(frame)
        if refused is not None:
            frame = frame.filter(~refused)
        if frame.is_empty():
            return pl.Series(dtype=self.dtype).extend_constant(None, height)
        result = struct_of(self.classes, list(map(pl.Series, self._scores(frame))))
        if refused is None:
            return result
        return result.gather(nulled((~refused).cum_sum().cast(pl.Int64) - 1, refused))

    def _refused(self, frame: pl.DataFrame) -> pl.Series | None:
        """The rows with a null that the model cannot take.

        A pipeline may fill one column and not another, and says nothing of it. So each column is
        tried once, as the only null in a row that the model takes.
        """
        holes = {c.name: rows for c in frame.get_columns() if (rows := _nulls(c)) is not None}
        if untried := [name for name in holes if name not in self._takes_null]:
            filled = [c.filter(~holes[c.name]) if c.name in holes else c for c in frame]
            row = pl.DataFrame([c.head(1) if len(c) else c.clear(1) for c in filled])
            if all(map(len, filled)):
                self._scores(row)  # What fails without any null must be heard.
            elif (failure := self._failure(row)) is not None:
                self._blame_nulls(row, failure, [c.name for c in filled if not len(c)])
                return pl.repeat(True, frame.height, eager=True)
            for name in untried:
                holed = pl.DataFrame([c.clear(1) if c.name == name else c for c in row])
                self._takes_null[name] = self._failure(holed) is None
        batch = Batch(frame.get_columns())
        for name, rows in holes.items():
            if not self._takes_null[name]:
                batch.mark_missing(rows)
        return batch.missing

    def _blame_nulls(self, row: pl.DataFrame, failure: Exception, empty: list[str]) -> None:
        """Raise a failure that stays the same when the empty columns are given a value."""
        full = [self.features.stand_in(c) if c.name in empty else c for c in row]
        if any(c.null_count() for c in full) or isinstance(failure, _NoScore):
            return
        other = self._failure(pl.DataFrame(full))
        if type(other) is type(failure) and str(other) == str(failure):
            raise failure

    def _failure(self, row: pl.DataFrame) -> Exception | None:
        self.features.prepare(row)  # A value that fits no category is no matter of nulls.
        try:
            return _NoScore() if np.isnan(self._scores(row)).any() else None
        except Exception as error:
            return error

    def _scores(self, frame: pl.DataFrame) -> Sequence[Array]:
        features = self.features.prepare(frame)
        try:
            scores = np.asarray(self.call(features), np.float64)
        except (AttributeError, TypeError, IndexError) as error:
            library = self.features.library
            other = "polars" if library == "pandas" else "pandas"
            raise BindingError(
                f"The model failed on {f'a {library} frame' if library else 'an array'}: "
                f"{type(error).__name__}: {error}.",
                Advice(
                    "library", f"If its steps were written for {other}, pass library={other!r}."
                ),
            ) from error
        one_score = len(self.classes) == 2 and scores.size == frame.height
        if one_score and self.method == "decision_function":
            return [np.zeros(frame.height), scores.reshape(-1)]
        if scores.shape != (frame.height, len(self.classes)):
            raise BindingError(
                f"{self.method} returned shape {scores.shape} for {frame.height} rows, "
                f"not a column for each of {listed(self.classes)}."
            )
        return list(scores.T)


def _nulls(column: pl.Series) -> pl.Series | None:
    """The rows that are null or hold a null, if there are any."""
    if column.dtype in (pl.Array, pl.List) and column.explode(empty_as_null=False).null_count():
        lists = column.arr.to_list() if column.dtype == pl.Array else column
        return lists.list.eval(pl.element().is_null()).list.any().fill_null(True)
    return column.is_null() if column.null_count() else None
