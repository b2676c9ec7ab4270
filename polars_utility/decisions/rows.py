"""A plan run on a few rows of plain numbers, with no frame."""

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch
from polars_utility._engine.jit import Mode, as_compiled
from polars_utility._engine.lanes import Array
from polars_utility._engine.stages import Feed, Pass
from polars_utility.decisions.bound import BoundPlan


class Rows:
    """Fill `numbers`, call `decide(0, count)`, and read `codes` and `faults`. For one thread.

    `numbers` has a line for each input column and then for each of the plan's extras, and
    `probabilities` one for each input column after its transforms. With two `ranks`, the second
    line of `codes` is the runner-up.
    """

    def __init__(
        self, bound: BoundPlan, height: int, mode: Mode = as_compiled, ranks: int = 1
    ) -> None:
        self._bound, self.levels = bound, bound.levels
        self._batch = batch = Batch([pl.zeros(height, eager=True)])
        self.widths = [chain.width or len(bound.outcomes) for chain in bound.chains]
        self.numbers = np.zeros((sum(self.widths) + len(bound.extras), height))
        self.codes, self.faults = np.zeros((ranks, height), np.int64), batch.faults
        transformed = any(chain.stages for chain in bound.chains)
        self.probabilities = np.zeros_like(self.numbers) if transformed else self.numbers
        self._extras = self.numbers[sum(self.widths) :]
        self._further = [np.array(arrays) for arrays in self._further_now()]
        lines, results, further = iter(self.numbers), iter(self.probabilities), iter(self._further)
        feeds = [
            Feed(
                [batch.view(next(lines)) for _ in range(width)],
                [(stage, [*map(batch.view, next(further))]) for stage in chain.stages],
                binding.columns,
                [batch.target(next(results)) for _ in range(width)],
            )
            for chain, binding, width in zip(bound.chains, bound.bindings, self.widths, strict=True)
        ]
        self.transform_extras = sum(len(chain.extras) for chain in bound.chains)
        cells = [batch.view(line) for line in self._extras[self.transform_extras :]]
        targets = [batch.target(line) for line in self.codes]
        self.decide = Pass(feeds, cells, self.faults, mode).worker(
            lambda sources: bound.chooser.ruling(sources, targets, self.faults, self.levels, mode)
        )

    def _further_now(self) -> list[Array]:
        extras = iter(self._extras)
        return [np.asarray(a) for chain in self._bound.chains for a in chain.further(extras)]

    def refresh(self) -> None:
        """Call this before `decide` if the transforms have extras, whose values have changed."""
        for kept, fresh in zip(self._further, self._further_now(), strict=True):
            kept[...] = fresh
