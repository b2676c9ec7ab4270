"""The one description of a decision that chained methods, policies and the command line build."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polars_utility._engine.expressions import Columns, is_number
from polars_utility.errors import BindingError, SpecificationError
from polars_utility.labels import Label, Labels, Lookup, as_labels, listed
from polars_utility.probabilities.chain import Chain, chain_of
from polars_utility.tables.table import Table

type Probabilities = Columns | Mapping[Any, Columns]


@dataclass(frozen=True, eq=False)
class Plan:
    """Inputs and their transforms, then a table, then abstention. Options are as in `decide`.

    There is one chain, or with `per_action`, one for each of the table's actions in their order.
    """

    chains: tuple[Chain, ...]
    table: Table | None = None
    per_action: bool = False
    outcomes: Labels | None = None
    abstain_below: float | None = None
    abstain_as: Label | None = None
    default: Label | None = None
    strict: bool = True

    def __post_init__(self) -> None:
        level = self.abstain_below
        if level is not None and not (is_number(level) and 0 <= level <= 1):
            raise SpecificationError(
                f"abstain_below must be a probability from 0 to 1, not {level!r}."
            )
        if level is not None and self.per_action:
            raise SpecificationError(
                "Each action has its own probabilities, so there is no one largest probability to "
                "abstain by. Add abstaining to the table as an action."
            )


def chains_of(probabilities: Probabilities, table: Table | None, strict: bool) -> tuple[Chain, ...]:
    """The chains behind a `probabilities` argument."""
    if not isinstance(probabilities, Mapping):
        return (chain_of(probabilities, strict),)
    return tuple(chain_of(columns, strict) for columns in by_action(probabilities, table))


def by_action(inputs: Mapping[Any, Any], table: Table | None) -> list[Any]:
    """The values of a mapping from action, in the table's order."""
    if table is None:
        raise SpecificationError("Probabilities for each action need a table of those actions.")
    order = Lookup(table.actions).permutation(as_labels(inputs, "actions"))
    if order is None:
        raise BindingError(
            "A mapping gives each action its own probabilities, so its keys must be the actions "
            f"{listed(table.actions)}, not {listed(inputs)}."
        )
    values = dict(zip(order, inputs.values(), strict=True))
    return [values[action] for action in range(len(order))]
