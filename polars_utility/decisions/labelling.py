"""The labels that a decision can take: the actions, an abstention and a default."""

import functools
from collections.abc import Sequence

import polars as pl

from polars_utility._engine.batch import nulled
from polars_utility._engine.labelling import Labeller
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, Labels, Lookup, as_label, text
from polars_utility.probabilities.binding import refuse_any_column
from polars_utility.probabilities.chain import BoundChain, Chain, on_chains
from polars_utility.probabilities.layout import Layout


class DecisionLabels(Labeller):
    """Labels the codes of the deciding kernels, in which "no action" follows the last action."""

    def __init__(
        self,
        actions: Labels,
        abstains: bool = False,
        abstain_as: Label | None = None,
        default: Label | None = None,
    ) -> None:
        labels = list(actions)

        def position(label: Label | None) -> int | None:
            if label is None:
                return None
            label, texts = as_label(label), [text(known) for known in labels]
            if text(label) not in texts:
                labels.append(label)
            return [*texts, text(label)].index(text(label))

        positions: list[int | None] = [*range(len(actions))]
        positions += [position(abstain_as)] if abstains else []
        self.default_code = None if default is None else len(positions)
        positions += [] if default is None else [position(default)]
        super().__init__(labels, positions)
        self._labels, self._actions = labels, len(actions)

    @functools.cached_property
    def runners_up(self) -> Labeller:
        return Labeller(self._labels, [*range(self._actions), None])

    def filled(self, codes: pl.Series, unusable: pl.Series | None) -> pl.Series:
        """The default's code, or else null, in the rows that cannot be decided."""
        if unusable is None or self.default_code is None:
            return nulled(codes, unusable)
        return pl.Series([self.default_code], dtype=codes.dtype).zip_with(unusable, codes)


def refuse_class_as_abstention(outcomes: Labels, actions: Labels, abstain_as: Label | None) -> None:
    """The usual marks of an abstention may also be classes, as in a vote or with labels -1 and 1.

    Any other class in `abstain_as` is a deliberate answer for doubtful rows.
    """
    if abstain_as is None or text(mark := as_label(abstain_as)) not in ("abstain", "-1"):
        return
    if all(Lookup(labels).find(mark) is not None for labels in (outcomes, actions)):
        other = "unsure" if isinstance(mark, str) else -2
        raise SpecificationError(
            f"{mark!r} is one of the outcomes, so it cannot also mark an abstention. Give "
            f"abstain_as a label that is not in use, such as {other!r}."
        )


def refusing_ids(chain: Chain, result: pl.Expr) -> pl.Expr:
    """The same result, for a step that takes its labels from the names of a chain's columns.

    A transform makes any row sum to 1, so no later check can notice an id among the scores.
    """
    while chain.earlier:
        chain = chain.earlier
    selects = any(item.meta.has_multiple_outputs() for item in chain.receiver.meta.pop())
    if chain.labelled or not (chain.transforms and selects):
        return result

    def check(chains: Sequence[Chain], dtypes: Sequence[pl.Struct]) -> None:
        bound = BoundChain(chains[0], Layout(dtypes[0]))
        if bound.last.bound is None:
            refuse_any_column(chain.receiver, bound.first, "outcomes")

    return on_chains([chain], [], check, lambda *_: result)
