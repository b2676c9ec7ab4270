"""From what models emit to probabilities."""

import polars as pl

from polars_utility._engine.expressions import Columns
from polars_utility.probabilities.binding import Outcomes, stated
from polars_utility.probabilities.columns import then
from polars_utility.probabilities.priors import PriorsLike, as_priors
from polars_utility.probabilities.steps import Logits, Normalize, Reweight


def from_logits(logits: Columns, temperature: float = 1, *, strict: bool = True) -> pl.Expr:
    """Probabilities from logits or log-probabilities, by the softmax. One column is log-odds.

    Args:
        logits: Several columns, or one Struct, Array, List or number. `-inf` means impossible.
        temperature: What the logits are divided by first.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        Several columns become one Struct, `probabilities`; one column keeps its shape. Names that
        say logit change to match: `logit_bad` becomes `p_bad`.

    Raises:
        SpecificationError: The temperature is not a number above 0.
        InvalidDataError: A logit is NaN, several are `inf`, or all are `-inf`.

    Examples:
        >>> pl.DataFrame({"a": [800], "b": [805]}).select(pu.from_logits(["a", "b"])).item()
        {'a': 0.0066928..., 'b': 0.9933071...}
        >>> pl.DataFrame({"logit_bad": [0]}).select(pu.from_logits("logit_bad")).to_dicts()
        [{'p_bad': 0.5}]
    """
    return then(logits, Logits(temperature), strict)


def normalize(amounts: Columns, *, strict: bool = True) -> pl.Expr:
    """Probabilities from votes, counts or percentages: each divided by the row's sum.

    Args:
        amounts: Several columns, or one Struct, Array or List; one value for each outcome.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        Several columns become one Struct, `probabilities`; one column keeps its shape and name.

    Raises:
        BindingError: There is only one plain column.
        InvalidDataError: A value is negative, infinite or NaN, or all are 0.

    Examples:
        >>> pl.DataFrame({"a": [3], "b": [1]}).select(pu.normalize(["a", "b"])).item()
        {'a': 0.75, 'b': 0.25}
    """
    return then(amounts, Normalize(), strict)


def posterior(
    likelihoods: Columns, priors: PriorsLike, *, outcomes: Outcomes = None, strict: bool = True
) -> pl.Expr:
    """Bayes' rule: probabilities from class-conditional likelihoods and priors.

    Args:
        likelihoods: Several columns, or one Struct, Array or List.
        priors: Every outcome's share, as in `shift_priors`.
        outcomes: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        Several columns become one Struct, `probabilities`; one column keeps its shape and name.

    Raises:
        SpecificationError: The priors are no distribution.
        BindingError: The columns do not match the priors' outcomes.
        InvalidDataError: A likelihood is negative, infinite or NaN, or no outcome is possible.

    Examples:
        >>> densities = pl.DataFrame({"ok": [0.1], "bad": [0.9]})
        >>> densities.select(pu.posterior(["ok", "bad"], {"ok": 0.9, "bad": 0.1})).item()
        {'ok': 0.5, 'bad': 0.5}
    """
    return then(likelihoods, Reweight(None, as_priors(priors, "priors"), stated(outcomes)), strict)


def shift_priors(
    probabilities: Columns,
    source: PriorsLike,
    target: PriorsLike,
    *,
    outcomes: Outcomes = None,
    strict: bool = True,
) -> pl.Expr:
    """Restate probabilities that were learnt under one class balance for another.

    This is right when only the balance differs, as after resampling or class weights.

    Args:
        probabilities: Several columns, or one Struct, Array, List or (for two outcomes) number.
        source: The balance in training: a mapping from each outcome to a number, a column name or
            an expression; or one Struct expression, such as the result of `estimate_priors`.
        target: The balance now, in the same form. Outcomes that it leaves out share the rest as
            they do in `source`.
        outcomes: What each column or slot stands for, where the names do not say.
        strict: Raise on an invalid row, or else give null for it.

    Returns:
        Several columns become one Struct, `probabilities`; one column keeps its shape and name.

    Raises:
        SpecificationError: The priors are no distribution, or only the source gives an outcome 0.
        BindingError: The columns do not match the source's outcomes.
        InvalidDataError: A row's probabilities or priors are invalid.

    Examples:
        >>> shifted = pu.shift_priors("p_bad", {"ok": 0.5, "bad": 0.5}, {"bad": 0.02})
        >>> pl.DataFrame({"p_bad": [0.6]}).select(shifted).item()
        0.0297...
    """
    priors = as_priors(source, "source priors"), as_priors(target, "target priors")
    return then(probabilities, Reweight(*priors, stated(outcomes)), strict)
