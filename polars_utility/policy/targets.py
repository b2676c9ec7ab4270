"""What a policy can be asked to promise, and the record of what it did promise."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, Self

from polars_utility._engine.expressions import is_number
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, as_label
from polars_utility.text.records import Record


def as_share(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    if not (is_number(value) and 0 < value < 1):
        raise SpecificationError(
            f"{name} must be a share between 0 and 1, such as 0.9, not {value!r}. "
            "No number of rows can vouch for exactly 0 or 1."
        )
    return float(value)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


@dataclass(frozen=True)
class Rate:
    """A bound on the share of rows that have an outcome and get an action.

    Args:
        outcome: An outcome of the table.
        action: An action of the table.
        among: The rows that it is a share of: those with that `"outcome"` (recall, false alarms),
            those that get that `"action"` (precision), or all `"rows"`.
        at_least: The lowest share allowed.
        at_most: The highest share allowed. Give this or `at_least`.

    Raises:
        SpecificationError: Unless there is exactly one bound, between 0 and 1.

    Examples:
        >>> print(pu.Rate("fraud", "block", at_least=0.9))
        at least 90% of the rows with the outcome 'fraud' get 'block'
        >>> print(pu.Rate("fraud", "block", among="action", at_least=0.5))
        at least 50% of the rows that get 'block' have the outcome 'fraud'
    """

    outcome: Label
    action: Label
    among: Literal["outcome", "action", "rows"] = "outcome"
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        if self.among not in ("outcome", "action", "rows"):
            raise SpecificationError(
                f"among must be 'outcome', 'action' or 'rows', not {self.among!r}."
            )
        if (self.at_least is None) == (self.at_most is None):
            raise SpecificationError(
                "A rate needs one of at_least and at_most. For both bounds, give two rates."
            )
        bound = "at_most" if self.at_least is None else "at_least"
        self.__dict__[bound] = as_share(getattr(self, bound), bound)
        self.__dict__.update(outcome=as_label(self.outcome), action=as_label(self.action))

    def __str__(self) -> str:
        bound = "at most" if self.at_least is None else "at least"
        outcome, action = f"the outcome {self.outcome!r}", f"get {self.action!r}"
        claim = {
            "outcome": f"the rows with {outcome} {action}",
            "action": f"the rows that {action} have {outcome}",
            "rows": f"all rows have {outcome} and {action}",
        }[self.among]
        return f"{bound} {percent(self.at_least or self.at_most or 0)} of {claim}"


@dataclass(frozen=True)
class Accuracy:
    """A bound on the share of answered rows whose action names their outcome.

    It is met by abstaining on the rows that the model is least sure of.

    Args:
        at_least: The lowest share allowed.

    Raises:
        SpecificationError: Unless the share is between 0 and 1.

    Examples:
        >>> print(pu.Accuracy(at_least=0.99))
        at least 99% of the answers are right
    """

    at_least: float

    def __post_init__(self) -> None:
        self.__dict__["at_least"] = as_share(self.at_least, "at_least")

    def __str__(self) -> str:
        return f"at least {percent(self.at_least)} of the answers are right"


type Target = Rate | Accuracy


class Evidence(NamedTuple):
    """A target, and what the rows that tested it showed: `count` out of `total`."""

    target: Target
    count: int  # type: ignore[assignment]
    total: int


class Price(NamedTuple):
    """The utility that was added to one cell of the table."""

    outcome: Label
    action: Label
    utility: float


@dataclass(frozen=True, repr=False)
class Promise:
    """What `Policy.guarantee` promised, on what evidence, and at what price.

    Args:
        evidence: For each target, the `target`, and the `count` out of a `total` of tested rows.
        confidence: The chance that all targets hold together on new rows like those given.
        rows: How many usable rows were given.
        prices: The `utility` that was added to the cell of an `outcome` and an `action`.

    Raises:
        SpecificationError: If there is no target, or the numbers are impossible.

    Examples:
        >>> seen = {"outcome": "bad", "action": "flag", "among": "outcome", "at_least": 0.9}
        >>> targets = [{"kind": "rate", **seen, "count": 96, "total": 100}]
        >>> pu.Promise.from_data({"confidence": 0.95, "rows": 1000, "targets": targets})
        With 95% confidence, on new rows like the 1,000 given:
        - at least 90% of the rows with the outcome 'bad' get 'flag' (96 of 100 in the test)
    """

    evidence: tuple[Evidence, ...]
    confidence: float
    rows: int
    prices: tuple[Price, ...] = ()

    def __post_init__(self) -> None:
        as_share(self.confidence, "confidence")
        if not self.evidence:
            raise SpecificationError("In the promise, 'targets' must hold at least one target.")
        if not all(0 <= item.count <= item.total <= self.rows for item in self.evidence):
            raise SpecificationError(
                "In the promise, 0 <= 'count' <= 'total' <= 'rows' must hold for each target."
            )

    @property
    def targets(self) -> tuple[Target, ...]:
        """The targets that hold together."""
        return tuple(item.target for item in self.evidence)

    def to_data(self) -> dict[str, Any]:
        """The promise as dicts, lists, text and numbers, fit for TOML or JSON.

        Returns:
            What `from_data` takes.

        Examples:
            >>> targets = [{"kind": "accuracy", "at_least": 0.9, "count": 96, "total": 100}]
            >>> data = {"confidence": 0.95, "rows": 200, "targets": targets}
            >>> pu.Promise.from_data(data).to_data() == data
            True
        """
        targets = [
            {
                "kind": type(target).__name__.lower(),
                **{key: value for key, value in vars(target).items() if value is not None},
                "count": count,
                "total": total,
            }
            for target, count, total in self.evidence
        ]
        prices = {"prices": [price._asdict() for price in self.prices]} if self.prices else {}
        return {"confidence": self.confidence, "rows": self.rows, "targets": targets, **prices}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        """The promise that `to_data` described. It runs no code.

        Args:
            data: What `to_data` gave.

        Returns:
            An equal promise.

        Raises:
            SpecificationError: If a key is unknown or missing, or its value cannot be used.

        Examples:
            >>> targets = [{"kind": "accuracy", "at_least": 0.9, "count": 96, "total": 100}]
            >>> pu.Promise.from_data({"confidence": 0.95, "rows": 200, "targets": targets}).targets
            (Accuracy(at_least=0.9),)
        """
        tables = tuple[dict[str, Any], ...]
        with Record(data, "the promise") as record:
            return cls(
                tuple(map(_evidence_from_data, record.take("targets", tables))),
                record.take("confidence", float),
                record.take("rows", int),
                tuple(map(_price_from_data, record.take("prices", tables, ()))),
            )

    def __repr__(self) -> str:
        heading = (
            f"With {percent(self.confidence)} confidence, on new rows like the {self.rows:,} given:"
        )
        lines = (f"- {e.target} ({e.count:,} of {e.total:,} in the test)" for e in self.evidence)
        return "\n".join([heading, *lines])


def _evidence_from_data(data: Mapping[str, Any]) -> Evidence:
    with Record(data, "a target of the promise") as record:
        target: Target
        kind = record.take("kind", str)
        if kind == "accuracy":
            target = Accuracy(record.take("at_least", float))
        elif kind == "rate":
            target = Rate(
                record.take("outcome", Label),
                record.take("action", Label),
                record.take("among", str),
                at_least=record.take("at_least", float, None),
                at_most=record.take("at_most", float, None),
            )
        else:
            raise SpecificationError(
                f"In a target of the promise, 'kind' must be 'rate' or 'accuracy', not {kind!r}."
            )
        return Evidence(target, record.take("count", int), record.take("total", int))


def _price_from_data(data: Mapping[str, Any]) -> Price:
    with Record(data, "a price of the promise") as record:
        cell = record.take("outcome", Label), record.take("action", Label)
        return Price(*cell, record.take("utility", float))
