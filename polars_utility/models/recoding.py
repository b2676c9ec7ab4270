"""Refuses settings whose meaning would change when XGBoost gets codes in place of the labels."""

from collections.abc import Iterator, Mapping
from typing import Any

from polars_utility.errors import SpecificationError
from polars_utility.labels import listed
from polars_utility.models.wrappers import parts

# These scorers of scikit-learn judge the class 1 alone.
_SCORERS_OF_ONE = {
    "average_precision",
    "f1",
    "jaccard",
    "neg_negative_likelihood_ratio",
    "positive_likelihood_ratio",
    "precision",
    "recall",
}


def check_recoding(model: Any, classes: list[Any]) -> None:
    """Raise unless the model means the same when each class becomes its position in the list."""
    if all(label in (code, str(code)) for code, label in enumerate(classes)):
        return
    # Of two numbers the larger is the positive one, but the alphabet says nothing of the kind.
    text = any(isinstance(label, str) for label in classes)
    for name, value in _settings(model):
        if name == "scoring" and any(_reads_labels(one, classes) for one in _each(value)):
            raise SpecificationError(
                f"XGBoost is fitted on codes in place of {listed(classes)}, so a scorer inside "
                "would judge the wrong labels. Put the search around the UtilityClassifier, or "
                "fit on the labels 0, 1 and so on."
            )
        if text and len(classes) == 2 and _favours_one(name, value):
            raise SpecificationError(
                f"{name}={value!r} does not say which of {listed(classes)} is positive. Leave it "
                "out, or fit on Booleans that are true for the positive class, and name the "
                "table's outcomes False and True."
            )


def _settings(model: Any) -> Iterator[tuple[str, Any]]:
    """Each setting of each part, and each value that a search would try for one."""
    for part in parts(model):
        own = getattr(part, "__dict__", {})
        yield from own.items()
        grids = own.get("param_grid") or own.get("param_distributions") or []
        for grid in [grids] if isinstance(grids, Mapping) else grids:
            for path, values in grid.items():
                for value in [values] if hasattr(values, "rvs") else values:
                    yield path.rpartition("__")[2], value
                    yield from _settings(value)


def _each(scoring: Any) -> list[Any]:
    if isinstance(scoring, Mapping):
        return list(scoring.values())
    return list(scoring) if isinstance(scoring, list | tuple | set) else [scoring]


def _reads_labels(scoring: Any, classes: list[Any]) -> bool:
    return callable(scoring) or (scoring in _SCORERS_OF_ONE and classes[1:] != [1])


def _favours_one(name: str, value: Any) -> bool:
    """Whether a setting of XGBoost treats the class 1 otherwise than the class 0."""
    match name:
        case "scale_pos_weight":
            return value not in (None, 1)
        case "base_score":
            return value not in (None, 0.5)
        case "monotone_constraints":
            return value is not None
        case "eval_metric":
            return any(metric in ("aucpr", "map", "pre") for metric in _each(value))
    return False
