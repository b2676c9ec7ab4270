"""Input columns and the transforms that follow them, as plain data and bound to a schema.

A transform's expression remembers its chain. The next `.utility` method extends that chain instead
of reading the expression's result, so the whole runs in one pass. Any other Polars call gives a new
expression without it, which is then read as a column, with the same answers.

A step takes its input through `chain_of`, `trusted` or `checking`. Each names a formula for what it
reads, so that no step has to.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from polars_utility._engine.batch import Batch
from polars_utility._engine.expressions import Columns, Extras, gathered, planned
from polars_utility._engine.stages import Feed, Stage
from polars_utility.errors import Advice, BindingError
from polars_utility.probabilities.binding import Binding
from polars_utility.probabilities.formulas import revealing
from polars_utility.probabilities.layout import Bound, Layout

RAW_LOGITS = Advice("raw_logits", "Give it the logits themselves, with no from_logits before it.")
_CHAIN, _BY_LABEL = "_polars_utility_chain", "_polars_utility_by_label"


class Extra(NamedTuple):
    """A number for each row: a description for messages, its expression, and its value in a row."""

    what: str
    expression: pl.Expr
    value: Callable[[Mapping[str, Any]], float | None] | None = None


class Transform(abc.ABC):
    """A step from a row of numbers to a row of probabilities. Each is a frozen dataclass."""

    @property
    def takes_logits(self) -> bool:
        """Whether its input is any real scores, and so may have names that say "logit"."""
        return False

    @abc.abstractmethod
    def bind(self, layout: Layout) -> Stage:
        """The kernel for an input of this layout. Raises if the two do not match."""

    def binding(self, layout: Layout) -> Binding | None:
        """Which column it takes for which outcome, if that matters to it."""
        return None

    def extras(self) -> Sequence[Extra]:
        return ()

    def structs(self) -> Sequence[pl.Expr]:
        """Struct expressions whose fields must be known before it can be bound."""
        return ()

    def with_structs(self, resolved: Iterator[tuple[pl.Expr, pl.DataType]]) -> Transform:
        """Itself, with each of its `structs` spelled out from the next of `resolved`."""
        return self


@dataclass(frozen=True, eq=False)
class Chain:
    """`receiver` is one Struct of all the input columns; `names` are theirs, where known."""

    receiver: pl.Expr
    transforms: tuple[Transform, ...] = ()
    names: tuple[str, ...] | None = None
    # Whether the two columns are scores and their labels, as `from_labels` takes them.
    labelled: bool = False
    # Whether the receiver's fields are known to be named after labels, though they be 0, 1, ...
    by_label: bool = False
    # The chain that made the receiver but runs in a pass of its own, until its `bound` is known.
    earlier: Chain | None = None
    bound: Bound | None = None

    def then(self, transform: Transform) -> Chain:
        return dataclasses.replace(self, transforms=(*self.transforms, transform))

    def extras(self) -> list[Extra]:
        return [extra for transform in self.transforms for extra in transform.extras()]


class _Origin(NamedTuple):
    chain: Chain
    strict: bool
    # The result for a step that is told how it was bound, and so need not go by its names.
    result: Callable[[], pl.Expr]


def remembering(
    expression: pl.Expr, chain: Chain, strict: bool, result: Callable[[], pl.Expr]
) -> pl.Expr:
    setattr(expression, _CHAIN, _Origin(chain, strict, result))
    return expression


def named_by_label(struct: pl.Expr) -> pl.Expr:
    """Tell the next step that the fields are named after labels. Its type does not show that."""
    setattr(struct, _BY_LABEL, True)
    return struct


def _origin(columns: object) -> _Origin | None:
    return vars(columns).get(_CHAIN) if isinstance(columns, pl.Expr) else None


def trusted[C](columns: C) -> C | pl.Expr:
    """The same input, for a step that is told its outcomes and runs `checking` on it."""
    origin = _origin(columns)
    return revealing(columns) if origin is None else remembering(origin.result(), *origin)


def chain_of(columns: Columns, strict: bool) -> Chain:
    """The chain to extend. One pass has one way with invalid rows, so `strict` must agree."""
    origin = _origin(columns)
    if origin is None:
        return Chain(gathered(revealing(columns)), by_label=hasattr(columns, _BY_LABEL))
    if origin.strict == strict:
        return origin.chain
    return Chain(gathered(origin.result()), by_label=origin.chain.by_label, earlier=origin.chain)


def checking(columns: Columns, check: Callable[[Layout], object]) -> Columns:
    """The same input. If transforms made it, `check` first sees its layout as they left it.

    It is for steps that read the result as a column, whose type does not tell how it was bound.
    """
    origin = _origin(columns)
    if origin is None:
        return revealing(columns)

    def build(layout: Layout) -> pl.Expr:
        check(layout)
        return origin.result()

    return _on_result(origin.chain, build)


def _on_result(chain: Chain, build: Callable[[Layout], pl.Expr]) -> pl.Expr:
    def bind(chains: Sequence[Chain], dtypes: Sequence[pl.Struct]) -> Layout:
        return BoundChain(chains[0], Layout(dtypes[0])).last

    return on_chains([chain], [], bind, lambda layout, _: build(layout))


def on_chains[T](
    chains: Sequence[Chain],
    further: Extras,
    bind: Callable[[Sequence[Chain], Sequence[pl.Struct]], T],
    build: Callable[[T, list[pl.Expr]], pl.Expr],
) -> pl.Expr:
    """`planned`, on the chains' receivers, then their extras, then `further`."""

    def spelled_out(chains: Sequence[Chain]) -> pl.Expr:
        extras = [(extra.what, extra.expression) for chain in chains for extra in chain.extras()]
        receivers = [chain.receiver for chain in chains]
        return planned(receivers, [*extras, *further], lambda dtypes: bind(chains, dtypes), build)

    def resolve(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        left = iter(inputs)
        return spelled_out(
            [
                dataclasses.replace(c, transforms=tuple(t.with_structs(left) for t in c.transforms))
                for c in chains
            ]
        )

    def told(i: int, layout: Layout) -> pl.Expr:
        chain = dataclasses.replace(chains[i], earlier=None, bound=layout.bound)
        return on_chains([*chains[:i], chain, *chains[i + 1 :]], further, bind, build)

    for i, chain in enumerate(chains):
        if chain.earlier:
            return _on_result(chain.earlier, functools.partial(told, i))
    structs = [struct for c in chains for t in c.transforms for struct in t.structs()]
    return pl.pipe_with_dtype(structs, resolve) if structs else spelled_out(chains)


class BoundChain:
    """A chain's stages for an input of the layout `first`. Their result has the layout `last`."""

    def __init__(self, chain: Chain, layout: Layout) -> None:
        self.chain, self.first, self.extras = chain, layout, chain.extras()
        self.stages: list[Stage] = []
        layout.bound = chain.bound
        layout.named_by_position &= not chain.by_label
        for transform in chain.transforms:
            if not transform.takes_logits:
                layout.refuse_logits()
            elif self.stages:
                raise BindingError(
                    "A step that takes raw logits follows one that has made probabilities of them.",
                    RAW_LOGITS,
                )
            self.stages.append(transform.bind(layout))
            binding, layout = transform.binding(layout), layout.transformed(transform.takes_logits)
            if binding:
                layout.bound = binding.outcomes, binding.columns
        self.last = layout
        # How many numbers a row must have; a List's type does not say.
        sizes = (len(stage.columns) for stage in self.stages if stage.columns is not None)
        self.width = self.first.width or next(sizes, None)

    def further(self, extras: Iterator[Any]) -> list[Sequence[Any]]:
        """Each stage's further arrays, from the next values of the chain's extras."""
        pairs = zip(self.chain.transforms, self.stages, strict=True)
        return [stage.per_row([next(extras) for _ in t.extras()]) for t, stage in pairs]

    def feed(
        self,
        batch: Batch,
        receiver: pl.Series,
        extras: Iterator[pl.Series],
        width: int,
        columns: Sequence[int | None] = (),
    ) -> Feed:
        further = self.further(map(batch.numbers, extras))
        stages = [
            (stage, list(map(batch.view, arrays)))
            for stage, arrays in zip(self.stages, further, strict=True)
        ]
        return Feed(self.first.read(batch, receiver, width), stages, columns)
