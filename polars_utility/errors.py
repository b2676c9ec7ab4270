"""The exceptions of the package. Each carries its cause and its advice as data."""

import re
import threading
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

# Polars builds a new exception from our message and one of these headings, with the query.
_POLARS_CONTEXT = re.compile(r"\n\n(This error occurred|Resolved plan until failure)")
_MOST_REMEMBERED = 256


class Advice(NamedTuple):
    """One way to mend an error.

    `text` says it in Python's terms. Another interface, such as the command line, words its own
    from `remedy`, a short name such as "skip_invalid", and from `details`.
    """

    remedy: str
    text: str
    details: Mapping[str, Any] = MappingProxyType({})

    def __reduce__(self) -> tuple[Any, ...]:
        return Advice, (self.remedy, self.text, dict(self.details))


_recent: dict[str, tuple[str, tuple[Advice, ...]]] = {}
_lock = threading.Lock()


class UtilityError(ValueError):
    """The base of every error that this package raises.

    Args:
        cause: What is wrong, in words that hold in every interface.
        *advice: Ways to mend it that name a Python argument or function.

    Attributes:
        cause: What is wrong.
        advice: The ways to mend it, each with a `remedy`, a `text` and `details`.

    Examples:
        >>> try:
        ...     pl.DataFrame({"a": [0.4], "b": [0.4]}).select(pu.decide(["a", "b"]))
        ... except pu.UtilityError as error:
        ...     print([advice.remedy for advice in error.advice])
        ['normalize', 'decide_labels', 'skip_invalid']
    """

    def __init__(self, cause: str, *advice: Advice) -> None:
        message = " ".join([_POLARS_CONTEXT.split(cause)[0], *(a.text for a in advice)])
        super().__init__(message)
        # An error that has passed through Polars has only its message left, so the data waits here.
        with _lock:
            known = _recent.pop(message, None)
            self.cause, self.advice = (cause, advice) if advice else known or (message, ())
            _recent[message] = self.cause, self.advice
            if len(_recent) > _MOST_REMEMBERED:
                del _recent[next(iter(_recent))]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, *self.advice)

    def without(self, *remedies: str) -> Self:
        """The same error less some advice, for a caller that does not offer those remedies."""
        return type(self)(self.cause, *(a for a in self.advice if a.remedy not in remedies))

    def within(self, context: str) -> Self:
        """The same error, after a sentence that says where it arose."""
        return type(self)(f"{context} {self.cause}", *self.advice)


class SpecificationError(UtilityError):
    """A table, a loss or an option makes no sense, whatever the data."""


class BindingError(UtilityError):
    """Columns, types or labels do not match the outcomes or actions."""


class InvalidDataError(UtilityError):
    """A row holds values that cannot be used."""


class NoSolutionError(UtilityError):
    """Limits cannot be met, or an estimate does not settle."""


class FileError(UtilityError):
    """A file cannot be read or written as asked."""
