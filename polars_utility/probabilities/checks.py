"""Valid probabilities as a matrix, for work that needs all rows at once."""

import numpy as np
import polars as pl

from polars_utility._engine.batch import Batch, output
from polars_utility._engine.kernels.scores import reweight
from polars_utility._engine.lanes import Array
from polars_utility._engine.stages import Feed, Pass, Stage
from polars_utility.probabilities.binding import Binding
from polars_utility.probabilities.complaints import complaint

# With no weights, this stage only checks, clips and normalises.
CHECK = Stage(reweight, (False,))


def checked(binding: Binding, receiver: pl.Series, strict: bool) -> Array:
    """Rows x outcomes, clipped and normalised, with NaN in the rows that cannot be used."""
    binding.layout.refuse_logits()
    batch = Batch([receiver])
    matrix = output(batch.height, len(binding.outcomes))
    feed = Feed(binding.read(batch, receiver), [(CHECK, [])], (), [*map(batch.target, matrix.T)])
    Pass([feed], [], batch.faults).run(batch)
    unusable = batch.unusable(strict, lambda *at: complaint(binding.layout, receiver, *at))
    if unusable is not None:
        matrix[unusable.to_numpy()] = np.nan
    return matrix
