"""The shapes that a row of numbers can take: columns, a Struct, an Array, a List or one number."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import polars as pl

from polars_utility._engine.batch import Batch, Source, fields_of, value_at
from polars_utility._engine.expressions import require_numeric
from polars_utility.errors import Advice, BindingError
from polars_utility.labels import Labels, listed
from polars_utility.probabilities import vectors
from polars_utility.probabilities.names import as_probability, says_log_probability, says_logit
from polars_utility.probabilities.pairs import is_labelled

Shape = Literal["columns", "struct", "array", "list", "single"]
# The outcomes and the columns of a `Binding`.
Bound = tuple[Labels, Sequence[int | None]]

FROM_LOGITS = Advice(
    "logits", "For logits or log-probabilities, use .utility.from_logits() first.", {"lone": False}
)
FROM_LOG_ODDS = Advice("logits", "For log-odds, use .utility.from_logits() first.", {"lone": True})
FROM_LOG_PROBABILITY = Advice(
    "exp", "For the logarithm of a probability, use .exp(), and name the result after its outcome."
)


def _is_pair(dtype: Any) -> bool:
    """Whether it is a Struct of one text and one float."""
    kinds = [field.dtype for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
    return len(kinds) == 2 and pl.String in kinds and any(kind.is_float() for kind in kinds)


class Layout:
    """What the type of a gathered receiver says about it.

    `names` are the columns or fields (none for an Array or List), and `width` is how many numbers
    a row has (unknown for a List). A Spark ML vector counts as a List.
    """

    shape: Shape
    names: list[str] | None
    width: int | None
    # Whether the names are those that pandas and Polars give to the columns of a bare matrix.
    named_by_position = False
    # For a transform's result: the binding that it went by.
    bound: Bound | None = None

    def __init__(self, gathered: pl.Struct) -> None:
        fields = gathered.fields
        self.name, dtype = fields[0].name, fields[0].dtype
        self.is_vector = len(fields) == 1 and vectors.is_vector(dtype)
        if len(fields) == 1 and (is_labelled(dtype) or _is_pair(dtype)):
            raise BindingError(
                f"{self.name!r} holds scores with their labels.",
                Advice("from_labels", "Read it with pu.from_labels(column, outcomes=[...]) first."),
            )
        dtype = pl.List(pl.Float64) if self.is_vector else dtype
        if len(fields) == 1 and isinstance(dtype, pl.Array | pl.List):
            self.shape = "array" if isinstance(dtype, pl.Array) else "list"
            self.names, self.width = None, dtype.size if isinstance(dtype, pl.Array) else None
            self._dtypes: list[Any] = [dtype.inner]
            require_numeric(dtype.inner, f"Each element of {self.name!r}")
        else:
            if len(fields) > 1:
                self.shape = "columns"
            elif isinstance(dtype, pl.Struct):
                self.shape, fields = "struct", dtype.fields
            else:
                self.shape = "single"
            self.names, self.width = [field.name for field in fields], len(fields)
            stems = "column_", "field_", ""
            self.named_by_position = any(
                all(name == f"{stem}{i}" for i, name in enumerate(self.names)) for stem in stems
            )
            self._dtypes = [field.dtype for field in fields]
            for field in fields:
                require_numeric(field.dtype, f"Column {field.name!r}")
        if self.width == 0:
            raise BindingError(f"{self.name!r} holds no numbers.")

    def __str__(self) -> str:
        if self.names is not None:
            return f"the columns are {listed(self.names)}"
        kind = "a List" if self.width is None else f"an Array of width {self.width}"
        return f"{self.name!r} is {'a vector' if self.is_vector else kind}"

    def dtype(self, column: int) -> Any:
        return self._dtypes[column if self.names else 0]

    def _names_say_logit(self) -> bool:
        return self.names is not None and all(map(says_logit, self.names))

    def refuse_logits(self) -> None:
        """A logit from 0 to 1 would pass for a probability, so the names must not say logit."""
        if self.names and self._names_say_logit():
            raise BindingError(
                f"Probabilities are needed, but {self}, which says logits. If they are "
                f"probabilities after all, rename them, as in {as_probability(self.names[0])!r}.",
                *self._ways_from_logs(),
            )

    def _ways_from_logs(self) -> list[Advice]:
        if self.shape != "single":
            return [FROM_LOGITS]
        return [FROM_LOG_PROBABILITY if says_log_probability(self.name) else FROM_LOG_ODDS]

    def transformed(self, from_logits: bool) -> Layout:
        """The layout of the probabilities that a transform makes of this one."""
        result = copy.copy(self)
        result._dtypes, result.is_vector = [pl.Float64()] * len(self._dtypes), False
        if from_logits and self.names and self._names_say_logit():
            result.names = list(map(as_probability, self.names))
            if len(set(result.names)) < len(self.names):
                raise BindingError(f"Name each after its outcome: {self}.")
        if self.shape == "columns":
            result.shape, result.name = "struct", "probabilities"
        elif self.shape == "single" and result.names:
            result.name = result.names[0]
        return result

    def _columns(self, receiver: pl.Series) -> list[pl.Series]:
        columns = fields_of(receiver)
        if self.is_vector:
            return [vectors.as_lists(columns[0])]
        return fields_of(columns[0]) if self.shape == "struct" else columns

    def lengths(self, receiver: pl.Series) -> pl.Series:
        """How many numbers each row of a List has."""
        return self._columns(receiver)[0].list.len()

    def largest(self, receiver: pl.Series) -> pl.Series:
        """The largest number of each row."""
        columns = self._columns(receiver)
        if self.names is None:
            slots = columns[0].arr if self.shape == "array" else columns[0].list
            return slots.max().cast(pl.Float64)
        return pl.DataFrame([column.cast(pl.Float64) for column in columns]).max_horizontal()

    def read(self, batch: Batch, receiver: pl.Series, width: int) -> list[Source]:
        """One source for each column or slot, in their own order."""
        columns = self._columns(receiver)
        return batch.slots(columns[0], width) if self.names is None else batch.columns(columns)

    def values(self, receiver: pl.Series, row: int) -> list[float]:
        """The numbers of one row, for a message."""
        one_row = receiver.slice(row if len(receiver) > 1 else 0, 1)
        found = [value_at(column, 0) for column in self._columns(one_row)]
        found = found[0].to_list() if self.names is None else found
        return [float("nan") if value is None else float(value) for value in found]

    def show(self, receiver: pl.Series, row: int) -> str:
        return self.describe(self.values(receiver, row))

    def describe(self, values: Sequence[float]) -> str:
        if self.names is None:
            return f"{self.name} = {listed(values)}"
        pairs = [f"{name} = {value!r}" for name, value in zip(self.names, values, strict=True)]
        return ", ".join(pairs[:12]) + (", ..." if len(pairs) > 12 else "")
