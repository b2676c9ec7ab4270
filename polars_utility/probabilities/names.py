"""What the words in a column's name say about its numbers. They only decide on a refusal."""

import re

_WORD = re.compile(r"[0-9]+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOGIT = re.compile(r"(?:(?<![A-Za-z])(?i:l)|(?<=[a-z])L)(?i:ogits?|og[_ .-]?odds)(?![a-z])")
_LOG_PROBABILITY = re.compile(r"(?i)(?<![a-z])log[_ .-]?(?:prob[a-z]*|p)(?![a-z])")
# DuckDB counts a list's slots from 1, and names the column after the call that picked one.
_SLOT_ONE = re.compile(r"(?:\[1\]|, 1\))$")
_PROBABILITY = {"p", "pr", "prob", "probs", "proba", "probability", "probabilities"}
_NEGATIONS = {"0", "zero", "false", "no", "non", "not", "neg", "negative"}
_OF_THE_WINNER = {
    "confidence", "conf", "certainty", "max", "maximum", "maxprob", "pmax", "top", "best",
    "highest", "winner", "winning",
}  # fmt: skip
_ABOUT_A_ROW = {"id", "key", "index", "row", "y", "target", "actual", "truth", "weight", "amount"}
_UNSCALED = {"margin", "raw", "decision", "distance"}
_PREDICTED = {"prediction", "predicted", "pred"}


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


def says_logit(name: str) -> bool:
    """In `p_logit` the word names the model, and the numbers are probabilities."""
    logit = _LOGIT.search(name) and not _words(name) & _PROBABILITY
    return bool(logit or _LOG_PROBABILITY.search(name))


def says_log_probability(name: str) -> bool:
    return bool(_LOG_PROBABILITY.search(name))


def says_probability(name: str) -> bool:
    return bool(_words(name) & _PROBABILITY) and not says_logit(name)


def says_signed(name: str) -> bool:
    """Whether a lone score is one whose classes part at 0."""
    words = _words(name)
    logit = says_logit(name) and not says_log_probability(name)
    signed = words & {"margin", "signed", "discriminant"} or {"decision", "function"} <= words
    return bool(logit or (signed and not words & _PROBABILITY))


def says_no_score(name: str) -> bool:
    return bool(_words(name) & _ABOUT_A_ROW)


def as_probability(name: str) -> str:
    """The name with `p` in place of the word that says logit."""
    return _LOG_PROBABILITY.sub("p", _LOGIT.sub("p", name))


def says_another_class(name: str) -> bool:
    """Whether a lone column may be that of 0 or of the predicted label, or no probability."""
    words = _words(name)
    of_prediction = words & _PREDICTED and words & {"score", "label", "class"}
    negated = words & _NEGATIONS or any(word.startswith("non") for word in words)
    negated = negated or bool(_SLOT_ONE.search(name))
    return bool(negated or of_prediction or words & (_OF_THE_WINNER | _UNSCALED))
