"""What predictions were worth, once the outcome is known."""

import math

import numpy as np

from polars_utility._engine import faults
from polars_utility._engine.batch import STRIDE, Batch, output
from polars_utility._engine.callbacks import Callback
from polars_utility._engine.jit import kernel
from polars_utility._engine.kernels.rows import number
from polars_utility._engine.lanes import Array
from polars_utility.decisions.continuous.numerical import read_parameters
from polars_utility.losses.functions import Unknown
from polars_utility.losses.loss import Loss, Rule, callback_of


def realized_values(loss: Loss, batch: Batch, sources: Array) -> Array:
    """The utility of each row. The sources are its prediction, outcome and loss's parameters."""
    results = output(batch.height)
    # A built-in loss is compiled into the kernel, which saves a call for each row.
    callback = callback_of(loss) if isinstance(loss.prototype, Unknown) else None
    arguments = loss.prototype, callback, sources, results, batch.faults
    batch.run(lambda start, stop: _realize(start, stop, *arguments, np.empty(len(sources))), 8)
    return results


@kernel
def _realize(
    start: int, stop: int, rule: Rule, loss: Callback | None, sources: Array, results: Array,
    found: Array, values: Array,
) -> int:  # fmt: skip
    parameters, faulty = sources[2:], 0
    own, fixed = rule.at_row(parameters, start), True
    for i in range(len(parameters)):
        fixed &= parameters[i, STRIDE] == 0
    for row in range(start, stop):
        prediction, actual = number(sources, 0, row), number(sources, 1, row)
        own = own if fixed else rule.at_row(parameters, row)
        if loss is not None:
            read_parameters(parameters, row, values)
            results[row] = 0.0 - loss.loss_at(actual, prediction, values)
        else:
            results[row] = 0.0 - own.cost(actual, prediction)
        if not own.valid():
            found[row] = faults.BAD_PARAMETER
        elif math.isnan(results[row]) or math.isnan(prediction) or math.isnan(actual):
            found[row] = faults.NOT_A_NUMBER
        faulty += found[row] > 0
    return faulty
