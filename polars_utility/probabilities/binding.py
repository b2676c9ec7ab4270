"""Which column stands for which outcome."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, Source, arranged
from polars_utility._engine.expressions import takes_any_column
from polars_utility.errors import Advice, BindingError, SpecificationError
from polars_utility.labels import (
    PREFIXES,
    Label,
    Labels,
    Lookup,
    as_labels,
    bind_names,
    from_names,
    index_of,
    listed,
    named_by,
    positive,
    text,
)
from polars_utility.probabilities.formulas import FIRST_SLOT
from polars_utility.probabilities.layout import Bound, Layout
from polars_utility.probabilities.names import says_another_class, says_no_score

type Outcomes = Label | Iterable[Any] | None


@dataclass(frozen=True)
class Binding:
    """`columns[k]` holds the probability of `outcomes[k]`; None means one minus the lone column."""

    layout: Layout
    outcomes: Labels
    columns: Sequence[int | None]

    def __post_init__(self) -> None:
        """Steps must agree. None takes another's word, or it would matter what lies between."""
        if self.layout.bound is None:
            return
        earlier, columns = self.layout.bound
        order = Lookup(earlier).permutation(self.outcomes)
        if order is None or [columns[k] for k in order] == list(self.columns):
            return
        held = _held(self.layout.bound)
        said = repr(held[0]) if self.layout.shape == "single" else listed(held)
        raise BindingError(
            f"An earlier step took {self.layout.name!r} to stand for {said}, and this one would "
            "read it otherwise.",
            Advice("same_outcomes", "Give each step the same outcomes=."),
        )

    def read(self, batch: Batch, receiver: pl.Series) -> list[Source]:
        """One source for each outcome, in the outcomes' order."""
        sources = self.layout.read(batch, receiver, len(self.outcomes))
        return arranged(sources, self.columns)


def stated(outcomes: Outcomes) -> Labels | None:
    """The `outcomes=` argument as labels."""
    if outcomes is None:
        return None
    if isinstance(outcomes, Mapping):
        raise SpecificationError(
            f"Give the outcomes as a list, in the order of the columns, not as {outcomes!r}."
        )
    many = isinstance(outcomes, Iterable) and not isinstance(outcomes, str)
    return as_labels(outcomes if many else [outcomes], "outcomes")  # type: ignore[arg-type]


def is_numbered(labels: Labels) -> bool:
    """Whether the labels are 0, 1, ... in any order, so that they can name the slots of a List."""
    flags = any(isinstance(label, bool) for label in labels)
    counted = Lookup(labels).permutation(range(len(labels))) is not None
    return counted and not flags and not _sort_otherwise(labels)


def _sort_otherwise(labels: Labels) -> bool:
    """Whether a model may hold these numbers in another order: as text, '10' comes before '2'."""
    return len(labels) > 10 and all(isinstance(label, str) for label in labels)


def bind(layout: Layout, labels: Labels, given: Labels | None) -> Binding:
    """Match a layout to known outcomes."""
    if layout.shape == "single":
        named = lone_outcome(layout.name, labels, given)
        return Binding(layout, labels, [0 if k == named else None for k in range(2)])
    mismatch = f"The outcomes are {listed(labels)} but {layout}"
    if layout.width not in (None, len(labels)):
        cause = " A model that was trained on one class gives this." if layout.width == 1 else ""
        raise BindingError(
            f"{mismatch}. Give one probability for each outcome, and no other column.{cause}"
        )
    by_name = bind_names(layout.names, labels) if layout.names else None
    if given is not None:
        order = Lookup(labels).permutation(given)
        if order is None:
            raise BindingError(
                f"The stated outcomes {listed(given)} must list each of {listed(labels)} once, "
                "in the order of the columns."
            )
        if by_name is None and layout.names and _sorted_as_text(layout.names):
            raise BindingError(
                f"The stated outcomes could follow the columns or their numbers, since {layout}. "
                "Give the columns in the order of their numbers, or rename them after the outcomes."
            )
        if by_name not in (None, order):
            raise BindingError(
                f"The stated order {listed(given)} contradicts the names, since {layout}. "
                "Leave it out, or rename the columns."
            )
    elif layout.names is None:
        order = Lookup(labels).permutation(range(len(labels))) if is_numbered(labels) else None
    elif by_name and layout.named_by_position and _sort_otherwise(labels):
        raise BindingError(
            f"{mismatch}, whose numbers may be positions. A model that was fitted on text puts "
            "'10' before '2'.",
            Advice("rename_columns", "Name each column p_ and its class, as in classes_."),
            Advice("list_outcomes", "Or if they are the classes, pass them as outcomes=[...]."),
        )
    else:
        order = by_name
    if order is None:
        rename = " Rename the columns after the outcomes." if layout.names else ""
        say = f"{'Or pass' if rename else 'Pass'} outcomes=[...] to say what each stands for."
        raise BindingError(f"{mismatch}.{rename}", Advice("list_outcomes", say))
    return Binding(layout, labels, sorted(range(len(order)), key=order.__getitem__))


def _sorted_as_text(names: Sequence[str]) -> bool:
    """Whether numbered names run 0, 1, 10, 2, as an alphabetical sort leaves them."""
    found = (bind_names(names, range(first, first + len(names))) for first in (0, 1))
    return list(names) == sorted(names) and any(order and order != sorted(order) for order in found)


def refuse_misleading(result: Layout) -> None:
    """Nothing stored with a column says how it was bound, so it must not read otherwise alone."""
    if result.bound is None:
        return
    outcomes, columns = result.bound
    alone = copy.copy(result)
    alone.bound = None
    try:
        if list(bind(alone, outcomes, None).columns) == list(columns):
            return
    except BindingError:
        return  # A later step will ask.
    names = [f"p_{text(label)}" for label in _held(result.bound)]
    if result.shape == "single":
        fix = f"Name the input after its outcome, as in pl.col(...).alias({names[0]!r})"
    else:
        kind = "arr" if result.shape == "array" else "list"
        fix = f"Name the input's slots, as in pl.col(...).{kind}.to_struct({listed(names)})"
    raise BindingError(
        f"The result stands for {listed(_held(result.bound))}, but as a column it would not show "
        f"that, and a later step would read {result.name!r} otherwise.",
        Advice("name_input", f"{fix}, or chain the next step directly."),
    )


def refuse_any_column(receiver: pl.Expr, layout: Layout, what: str) -> None:
    """Where the names become the labels, a selector such as `pl.all()` would make one of an id."""
    if layout.shape != "columns" or layout.names is None:
        return
    schema = {name: layout.dtype(i) for i, name in enumerate(layout.names)}
    if len({name.partition("_")[0] for name in schema}) == 1:
        return  # They are of one family, as `score_a` and `score_b` are.
    # A model's scores have one type. Utilities are made by hand, and look like any amount.
    alike = len(set(schema.values())) == 1 and not any(map(says_no_score, schema))
    if not (alike and what == "outcomes") and takes_any_column(receiver, schema):
        raise BindingError(
            f"The selector takes columns whatever their names, so an id or a key could become one "
            f"of the {what}: {layout}.",
            Advice("name_columns", "Give the columns as a list of names."),
        )


def _held(bound: Bound) -> list[Label]:
    """The outcome of each column."""
    outcomes, columns = bound
    return [outcomes[columns.index(i)] for i in range(len(columns) - columns.count(None))]


def bind_without_table(layout: Layout, given: Labels | None) -> Binding:
    """Take the outcomes from `outcomes=`, or else from the layout itself."""
    if layout.shape == "single":
        if given is not None and len(given) != 2:
            raise BindingError(
                f"One column and no table needs both labels, not {listed(given)}.",
                Advice("both_outcomes", f"Pass outcomes=[other, the one {layout.name!r} is for]."),
            )
        return bind(layout, given or (False, True), given and given[1:])
    if given is None:
        if layout.width is None:
            raise BindingError(
                f"{layout}, whose length is not known in advance.",
                Advice("list_outcomes", "Pass outcomes=[...], such as outcomes=range(10)."),
            )
        labels = from_names(layout.names) if layout.names else tuple(range(layout.width))
        return Binding(layout, labels, range(layout.width))
    return bind(layout, given, given)


def lone_outcome(name: str, labels: Labels, given: Labels | None, option: str = "outcomes") -> int:
    """The outcome whose probability a single column holds."""
    if len(labels) == 1:
        raise BindingError(f"{labels[0]!r} is the only outcome given; give the other one too.")
    if len(labels) != 2:
        raise BindingError(
            f"The outcomes are {listed(labels)} but the only column is {name!r}. One column is "
            "enough only for two outcomes; give a probability for each."
        )
    named = named_by(name.removesuffix(FIRST_SLOT), labels)
    if given is not None:
        if len(given) != 1:
            raise BindingError(
                f"{name!r} is one column, so name the one outcome that it is the probability of.",
                _name_outcome(labels, option),
            )
        index = index_of(given[0], labels, "outcomes")
        if named not in (None, index):
            raise BindingError(
                f"The stated outcome {given[0]!r} contradicts the column's name, {name!r}. "
                "Leave it out, or rename the column."
            )
        return index
    if named is None and not says_another_class(name):
        named = positive(labels)
    if named is None:
        raise BindingError(
            f"Is {name!r} the probability of {labels[0]!r} or of {labels[1]!r}? Name the column "
            f"after its outcome, such as '{PREFIXES[0]}{labels[1]}'.",
            _name_outcome(labels, option),
            Advice(
                "predicted_label",
                "If it is that of whichever label was predicted, use "
                "pu.from_labels(score, label, outcomes=[...]).",
            ),
        )
    return named


def _name_outcome(labels: Labels, option: str) -> Advice:
    choices = f"{option}={labels[1]!r} or {option}={labels[0]!r}"
    return Advice("name_outcome", f"To say which, pass {choices}.", {"outcomes": labels})


def as_stored(probability: float, dtype: Any) -> float:
    """The nearest number that a column of this type can hold."""
    if dtype == pl.Float16:
        return float(np.float16(probability))
    return float(np.float32(probability)) if dtype == pl.Float32 else probability
