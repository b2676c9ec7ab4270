"""`pl.col(...).utility`: every method is the function of the same name, on the expression."""

import functools
from collections.abc import Callable
from typing import Concatenate

import polars as pl

from polars_utility.decisions.allocation import allocate, marginal_value
from polars_utility.decisions.classify import classify
from polars_utility.decisions.continuous import expected_at, predict, to_probabilities
from polars_utility.decisions.decide import decide, diagnose
from polars_utility.decisions.explain import expected, explain
from polars_utility.decisions.sets import decide_labels, decide_set, value_of_test
from polars_utility.evaluation import compare, evaluate, realized, regret
from polars_utility.fitting import calibrate
from polars_utility.probabilities.estimation import estimate_priors
from polars_utility.probabilities.transforms import from_logits, normalize, posterior, shift_priors


def _method[**P](
    function: Callable[Concatenate[pl.Expr, P], pl.Expr],
) -> Callable[Concatenate[UtilityNamespace, P], pl.Expr]:
    @functools.wraps(function)
    def method(self: UtilityNamespace, /, *args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        return function(self._expression, *args, **kwargs)

    return method


@pl.api.register_expr_namespace("utility")
class UtilityNamespace:
    def __init__(self, expression: pl.Expr) -> None:
        self._expression = expression

    decide = _method(decide)
    expected = _method(expected)
    explain = _method(explain)
    diagnose = _method(diagnose)
    classify = _method(classify)

    from_logits = _method(from_logits)
    normalize = _method(normalize)
    posterior = _method(posterior)
    shift_priors = _method(shift_priors)
    estimate_priors = _method(estimate_priors)

    calibrate = _method(calibrate)

    predict = _method(predict)
    expected_at = _method(expected_at)
    to_probabilities = _method(to_probabilities)

    allocate = _method(allocate)
    marginal_value = _method(marginal_value)

    decide_labels = _method(decide_labels)
    decide_set = _method(decide_set)
    value_of_test = _method(value_of_test)

    realized = _method(realized)
    regret = _method(regret)
    evaluate = _method(evaluate)
    compare = _method(compare)
