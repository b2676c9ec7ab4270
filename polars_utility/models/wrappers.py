"""Looks inside pipelines, searches and ensembles, without importing their libraries."""

import re
import sys
from collections.abc import Iterator
from typing import Any


def is_a(model: Any, *names: str) -> bool:
    """Whether the model's class, or one of its bases, has one of these names."""
    return any(cls.__name__ in names for cls in type(model).__mro__)


def scikit_learn_reads_polars() -> bool:
    """Before 1.9, scikit-learn takes a frame of Polars 2 for an array, and loses its names."""
    version = getattr(sys.modules.get("sklearn"), "__version__", "1.9")
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (1, 9)


def parts(model: Any) -> list[Any]:
    """The model and every estimator that it holds at any depth, fitted or not."""
    found, waiting = {}, [model]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list | tuple):
            waiting.extend(reversed(item))
        elif id(item) not in found and (item is model or _is_estimator(item)):
            found[id(item)] = item
            waiting.extend(reversed(getattr(item, "__dict__", {}).values()))
    return list(found.values())


def _is_estimator(item: Any) -> bool:
    return hasattr(type(item), "fit") or hasattr(type(item), "predict_proba")


def steps(model: Any) -> list[Any]:
    """The steps of a pipeline that act when it predicts. One that resamples rows does not."""
    return [
        step
        for _, step in getattr(model, "steps", [])
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample")
    ]


def receivers(model: Any) -> Iterator[Any]:
    """The estimators that get the model's input just as it is, innermost first."""
    for inner in handed_to(model):
        yield from receivers(inner)
    yield model


def handed_to(model: Any) -> list[Any]:
    """The estimators to which a wrapper passes its input on unchanged."""
    if is_a(model, "FrozenEstimator", "_CalibratedClassifier"):
        return [model.estimator]
    if is_a(model, "BaseThresholdClassifier", "SelfTrainingClassifier", "UtilityClassifier"):
        return [getattr(model, "estimator_", model.estimator)]
    if is_a(model, "VotingClassifier", "StackingClassifier", "OneVsRestClassifier"):
        return list(model.estimators_)
    if hasattr(model, "best_estimator_"):
        return [model.best_estimator_]
    return list(getattr(model, "calibrated_classifiers_", steps(model)[:1]))


def scores_pairs(model: Any) -> bool:
    """Whether `decision_function` has a column for each pair of classes."""
    if getattr(model, "decision_function_shape", None) == "ovo":
        return True
    names = "best_estimator_", "final_estimator_", "estimator_"
    inner = [getattr(model, name) for name in names if hasattr(model, name)]
    return any(map(scores_pairs, [*steps(model)[-1:], *inner]))


def gives_margins(model: Any) -> bool:
    """Whether `predict_proba` holds XGBoost's raw margins, which may pass for probabilities."""
    if is_a(model, "XGBClassifier"):
        return bool(model.objective == "binary:logitraw")
    if is_a(model, "FrozenEstimator"):
        return gives_margins(model.estimator)
    if hasattr(model, "best_estimator_"):
        return gives_margins(model.best_estimator_)
    return any(map(gives_margins, steps(model)[-1:]))
