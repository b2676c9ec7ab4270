"""The conventions of LightGBM, XGBoost and CatBoost, which differ from scikit-learn's."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import listed
from polars_utility.models.wrappers import is_a

# For each feature that is a category, by position: its values in training, if they are on record.
type Categories = dict[int, list[Any] | None]
# The position of a category, that of a number which may be it instead, and the category's values.
type Rival = tuple[int, int, list[Any]]
TEXT = (pl.String, pl.Categorical, pl.Enum)


class Booster:
    """A fitted booster, native or in its scikit-learn class.

    `names` are its features, and `named` says whether they came from a frame or were made up.
    `classes` are empty if the objective is not one of classification.
    """

    names: list[str]
    named: bool
    objective: str
    classes: Sequence[Any]
    gives_probabilities: bool
    needs_pandas: bool
    renames = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def stored_name(self, column: str) -> str:
        """The name under which the library records a column."""
        return column

    def categories(self, columns: Sequence[pl.Field]) -> Categories:
        """Which of the features, given in training order, are categories."""
        raise NotImplementedError

    def rivals(self, columns: Sequence[pl.Field], found: Categories) -> list[Rival]:
        """The other features that the record allows to be one of these categories."""
        return []

    def probabilities(self, features: Any) -> Any:
        """A column for each class, or one for the second of two."""
        raise NotImplementedError

    def margins(self, features: Any) -> Any:
        raise NotImplementedError

    def method(self, name: str) -> Callable[[Any], Any]:
        if name == "decision_function":
            return self.margins
        return self._of_each_class if name == "predict_proba" else self._logarithms

    def _of_each_class(self, features: Any) -> Any:
        p = np.asarray(self.probabilities(features), np.float64)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    def _logarithms(self, features: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self._of_each_class(features))


class LightGBM(Booster):
    renames = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        native = getattr(model, "booster_", model)
        dump = native.dump_model(num_iteration=1)
        self.names, self._ranges = dump["feature_names"], dump["feature_infos"]
        self.named = self.names != [f"Column_{i}" for i in range(len(self.names))]
        self.objective = dump.get("objective", "custom").partition(" ")[0]
        self.gives_probabilities = self.objective.startswith(("binary", "multiclass")) or (
            self.objective == "cross_entropy"
        )
        classifies = self.gives_probabilities or self.objective == "custom"
        self.classes = getattr(model, "classes_", range(max(2, dump["num_class"]) * classifies))
        self._lists = native.pandas_categorical or []
        self.needs_pandas = bool(self._lists)
        declared = native.params.get("categorical_column", native.params.get("categorical_feature"))
        # A model that LightGBM 4.6 read from a file shows its categories only by their codes.
        coded = [i for i, n in enumerate(self.names) if self._ranges.get(n, {}).get("values")]
        self._declared = list(declared or coded)

    def stored_name(self, column: str) -> str:
        return column.replace(" ", "_")

    def categories(self, columns: Sequence[pl.Field]) -> Categories:
        """LightGBM records the values of each pandas category in order, but not whose they are."""
        if not self._lists:
            return {}
        texts = {i for i, column in enumerate(columns) if column.dtype in TEXT}
        nulls = {i for i, column in enumerate(columns) if column.dtype == pl.Null}
        declared = self._declared
        if len(declared) == len(self._lists) and texts <= set(declared):
            found = dict(zip(declared, self._lists, strict=True))
            if all(self._could_hold(i, values) for i, values in found.items()):
                return found
        # Ordered categories are not declared, so look for the one way in which all of them fit.
        # `ways[n]` are up to two choices of columns for the first n lists.
        ways: list[list[list[int]]] = [[[]], *([] for _ in self._lists)]
        for i in range(len(columns)):
            taken = [
                [[*way, i] for way in before]
                if self._could_hold(i, values) and (i in texts | nulls or not is_text(values))
                else []
                for before, values in zip(ways, self._lists, strict=False)
            ]
            skipped = [[] if i in texts else before for before in ways]
            ways = [_distinct(a + b, nulls)[:2] for a, b in zip(skipped, [[], *taken], strict=True)]
        if len(ways[-1]) != 1:
            raise BindingError(
                f"The model was fitted on {len(self._lists)} pandas categories, with the values "
                f"{listed(values[:4] for values in self._lists)}, and does not record which "
                "columns they were. Cast exactly those columns to String."
            )
        return dict(zip(ways[-1][0], self._lists, strict=True))

    def rivals(self, columns: Sequence[pl.Field], found: Categories) -> list[Rival]:
        # A CSV reader makes a String of any empty column, so only these types settle the matter.
        return [
            (i, other, values)
            for i, values in found.items()
            if values and not is_text(values) and columns[i].dtype not in (pl.Categorical, pl.Enum)
            for other, name in enumerate(self.names)
            if other not in found and name in self._ranges and self._could_hold(other, values)
        ]

    def _could_hold(self, position: int, values: list[Any]) -> bool:
        """Whether what the model saw of a feature can be codes for these values."""
        seen = self._ranges.get(self.names[position])
        ends = [seen["min_value"], seen["max_value"]] if seen else []
        return all(end in range(-1, len(values)) for end in ends)

    def probabilities(self, features: Any) -> Any:
        return getattr(self.model, "predict_proba", self.model.predict)(features)

    def margins(self, features: Any) -> Any:
        return self.model.predict(features, raw_score=True)


def _distinct(ways: list[list[int]], nulls: set[int]) -> list[list[int]]:
    """A column that holds only nulls is missing, whichever category it is taken for."""
    return list({tuple(None if i in nulls else i for i in way): way for way in ways}.values())


class XGBoost(Booster):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_native = not hasattr(model, "get_booster")
        native = model if self._is_native else model.get_booster()
        self.named = native.feature_names is not None
        self.names = list(native.feature_names or map(str, range(native.num_features())))
        config = json.loads(native.save_config())
        learner = config["learner"]
        self.objective, shape = learner["objective"]["name"], learner["learner_model_param"]
        self.gives_probabilities = self.objective.endswith(":logistic") or (
            self.objective.startswith("multi:")
        )
        classifies = self.gives_probabilities or self.objective.startswith("binary:")
        self.classes = range(max(2, int(shape["num_class"])) * classifies)
        if int(shape["num_target"]) > 1:
            raise several_targets(model)
        if self._is_native and learner["gradient_booster"]["name"] != "gblinear":
            _check_rounds(native)
        # Without names the model was fitted on an array, whose categories were codes already.
        kinds = native.feature_types if self.named and native.feature_types else []
        self._categories: Categories = {i: None for i, kind in enumerate(kinds) if kind == "c"}
        reads_polars = config["version"][0] >= 3
        self.needs_pandas = bool(self._categories) or (self.named and not reads_polars)
        self._doubtful: dict[int, list[bytes]] = {}
        if self._categories and hasattr(native, "get_categories"):
            recorded = native.get_categories(export_to_arrow=True).to_arrow()
            for i, values in ((i, v) for i, (_, v) in enumerate(recorded) if v):
                texts = values.view("binary").to_pylist() if values.type == "string" else []
                if "int" in str(values.type):
                    # XGBoost insists on the very integer type of training, which NumPy's keep.
                    self._categories[i] = list(values.to_numpy())
                elif all(map(bytes.isascii, texts)):
                    self._categories[i] = values.to_pylist()
                else:
                    self._doubtful[i] = texts

    def categories(self, columns: Sequence[pl.Field]) -> Categories:
        found = dict(self._categories)
        for i in (i for i, values in self._categories.items() if values is None):
            name, dtype = columns[i].name, columns[i].dtype
            given = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None
            record = self._doubtful.get(i)
            if given is None or (record and record not in _possible_records(given)):
                problem = "does not record its values"
                if record:
                    shown = listed(value.decode(errors="replace") for value in record)
                    problem = f"XGBoost may garble values that are not ASCII: it has {shown}"
                raise BindingError(
                    f"The model takes {name!r} as a category, and {problem}. "
                    "Cast it to an Enum that lists them in the order that they had in training."
                )
            found[i] = given
        return found

    def probabilities(self, features: Any) -> Any:
        if not self._is_native:
            return self.model.predict_proba(features)
        if self.objective != "multi:softmax":
            return self.model.predict(self._matrix(features))
        from scipy.special import softmax

        return softmax(self.margins(features), axis=1)

    def margins(self, features: Any) -> Any:
        given = self._matrix(features) if self._is_native else features
        return self.model.predict(given, output_margin=True)

    def _matrix(self, features: Any) -> Any:
        import xgboost

        about = {"feature_names": self.model.feature_names, "enable_categorical": True}
        return xgboost.DMatrix(features, feature_types=self.model.feature_types, **about)


def _check_rounds(native: Any) -> None:
    """After early stopping, XGBClassifier predicts by the best rounds and its Booster by all."""
    best, rounds = native.attr("best_iteration"), native.num_boosted_rounds()
    if best is not None and int(best) + 1 < rounds:
        raise SpecificationError(
            f"This Booster has {rounds} rounds, and early stopping found the first {int(best) + 1} "
            "best. Pass model[: model.best_iteration + 1] for those, which XGBClassifier uses, or "
            "model[:] for all, which Booster.predict uses."
        )


def _possible_records(values: Sequence[str]) -> list[list[bytes]]:
    """From pandas, XGBoost cuts the joined bytes of the values by their lengths in characters."""
    joined, ends = "".join(values).encode(), itertools.accumulate(map(len, values), initial=0)
    return [[v.encode() for v in values], [joined[a:b] for a, b in itertools.pairwise(ends)]]


class CatBoost(Booster):
    # CatBoost itself requires pandas, and crashes the process on a Polars frame with categories.
    needs_pandas = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.names = list(model.feature_names_)
        self.named = self.names != list(map(str, range(len(self.names))))
        self.objective = model.get_all_params().get("loss_function", "").partition(":")[0]
        if self.objective in ("MultiLogloss", "MultiCrossEntropy"):
            raise several_targets(model)
        self.classes = list(model.classes_) or range(2 * (self.objective == "CrossEntropy"))
        self.gives_probabilities = bool(self.classes)

    def categories(self, columns: Sequence[pl.Field]) -> Categories:
        model = self.model
        for column in (columns[i] for i in model.get_cat_feature_indices()):
            if column.dtype.is_numeric() and not column.dtype.is_integer():
                # CatBoost keeps only a hash of each value's text, so "10" is not "10.0".
                raise BindingError(
                    f"The model takes {column.name!r} as a category, of integers or text, but it "
                    f"has type {column.dtype}. Cast it to Int64 or String, as it was in training."
                )
        kinds = model.get_cat_feature_indices, model.get_text_feature_indices
        return {i: None for kind in (*kinds, model.get_embedding_feature_indices) for i in kind()}

    def probabilities(self, features: Any) -> Any:
        return self._predict(features, "Probability")

    def margins(self, features: Any) -> Any:
        return self._predict(features, "RawFormulaVal")

    def _predict(self, features: Any, kind: str) -> Any:
        threads = self.model.get_param("thread_count") or -1
        return self.model.predict(features, prediction_type=kind, thread_count=threads)


def as_booster(model: Any) -> Booster | None:
    """The model's conventions, if it is a fitted booster."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    if is_a(model, "LGBMModel", "XGBModel") and not model.__sklearn_is_fitted__():
        return None
    if "lightgbm" in libraries and is_a(model, "LGBMModel", "Booster"):
        return LightGBM(model)
    if "xgboost" in libraries and is_a(model, "XGBModel", "Booster"):
        return XGBoost(model)
    return CatBoost(model) if "catboost" in libraries and model.is_fitted() else None


def is_text(values: Sequence[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def several_targets(model: Any) -> SpecificationError:
    return SpecificationError(
        f"This {type(model).__name__} predicts several targets, not one of several classes. "
        "Pass a model for one target."
    )
