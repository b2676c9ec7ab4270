"""Finding the probability columns among all of a source's, from the outcomes alone."""

import itertools
import re
from collections.abc import Collection

import polars as pl

from polars_utility._engine.kernels.labelled import UNKNOWN_LABEL
from polars_utility.cli.inputs.source import Source
from polars_utility.errors import BindingError
from polars_utility.labels import Labels, Lookup, bind_names, listed, named_by, text
from polars_utility.probabilities.labelled import REASONS, LabelledScores, is_labelled
from polars_utility.probabilities.names import says_logit, says_probability
from polars_utility.probabilities.vectors import is_vector
from polars_utility.text.numbers import read_numbers

_SAYS_PROBABILITY = re.compile(r"p[^a-z]|.*prob", re.IGNORECASE)


def find_columns(
    source: Source, outcomes: Labels, taken: Collection[str | None], logits: bool
) -> list[str]:
    """The one set of columns, not `taken`, that stands for the outcomes; else an error."""
    schema = {name: dtype for name, dtype in source.schema.items() if name not in taken}
    plain = [name for name, dtype in schema.items() if dtype.is_numeric() or dtype == pl.String]
    readings = _sets_with_shared_affix(plain, outcomes)
    if len(outcomes) == 2:
        covered = {name for reading in readings for name in reading}
        readings += [[n] for n in plain if n not in covered and names_outcome(n, outcomes)]
    for name, dtype in schema.items():
        fields = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
        # Spark keeps the features and the margins in vectors too.
        by_spark = is_vector(dtype) and name == "probability"
        labelled = is_labelled(dtype) and not _has_other_labels(source, name, outcomes)
        if by_spark or labelled or bind_names(fields, outcomes):
            readings.append([name])
    if not readings and set(outcomes) == set(range(len(outcomes))):
        readings = [
            [n] for n, d in schema.items() if isinstance(d, pl.Array) and d.size == len(outcomes)
        ]
    if len(readings) > 1:
        choices = " or ".join(map(listed, readings[:4]))
        raise BindingError(f"The probabilities could be {choices}. Choose with --columns.")
    if not readings:
        raise BindingError(
            f"No columns are named after the outcomes {listed(outcomes)}; {source.describe()} "
            "Name the probabilities with --columns, and if need be say what each stands for with "
            "--outcomes."
        )
    name, *others = readings[0]
    # DuckDB and R count from 1, so there p_1 beside p_2 is the probability of 0.
    if not others and name.endswith("1") and 1 in outcomes and name[:-1] + "2" in plain:
        raise BindingError(
            f"Beside {name[:-1] + '2'!r}, the 1 in {name!r} may be a position and not an outcome. "
            "Name the probabilities with --columns, and say what each stands for with --outcomes."
        )
    if name in plain:
        _require_plausible(source, readings[0], logits)
    return readings[0]


def _has_other_labels(source: Source, name: str, outcomes: Labels) -> bool:
    """Whether a Map or a list of Structs is about something else, as tags or items are."""
    first, reader = source.parts[0].first_rows([name]).to_struct(), LabelledScores(outcomes)
    try:
        if reader.probabilities(first, strict=False).count():
            return False
    except BindingError:
        return True
    return reader.reasons(first).drop_nulls().unique().to_list() == [REASONS[UNKNOWN_LABEL]]


def names_outcome(name: str, outcomes: Labels) -> bool:
    """Whether a lone column says whose probability it is. pandas calls any such column `0`."""
    return not name.isdigit() and named_by(name, outcomes) is not None


def require_named_outcome(source: Source | None, name: str, outcomes: Labels) -> None:
    """A file can come from any tool, so its lone column is never taken to be the chance of 1."""
    if len(outcomes) != 2 or names_outcome(name, outcomes):
        return
    if source is not None and source.schema[name].is_nested():
        return
    first, second = map(text, outcomes)
    header = " If the first line is data, pass --no-header." * (
        Lookup([0, 1]).find(name) is not None and source is not None and source.format == "csv"
    )
    raise BindingError(
        f"Is {name!r} the probability of {first} or of {second}? Say which with --outcomes. If it "
        f"is the score of a predicted label, name the column of labels with --labels.{header}"
    )


def _first_numbers(source: Source, names: list[str]) -> pl.Series:
    def cells(column: pl.Series) -> pl.Series:
        if is_vector(column.dtype):
            return cells(column.struct.field("values"))
        if isinstance(column.dtype, pl.Struct):
            return pl.concat(map(cells, column.struct.unnest()))
        if isinstance(column.dtype, pl.List | pl.Array):
            return cells(column.explode(empty_as_null=False))
        return column.cast(pl.String, strict=False)

    texts = pl.concat(map(cells, source.parts[0].first_rows(names)))
    return read_numbers(texts, None, True).drop_nulls()


def require_logits(source: Source, names: list[str]) -> None:
    """Probabilities pass for logits. A name alone proves nothing, as raw scores often keep it."""
    if not all(map(says_probability, names)):
        return
    values = _first_numbers(source, names)
    if len(values) and values.is_between(0, 1).all():
        raise BindingError(
            f"The names {listed(names)} and the first values, all from 0 to 1, say probabilities "
            "and not logits. Leave out --logits, or logits = true in a policy. If they are logits, "
            "rename them, as logit_bad for p_bad."
        )


def _require_plausible(source: Source, names: list[str], logits: bool) -> None:
    """Refuse columns that were found by their names, but whose first values speak against them."""
    if logits:
        require_logits(source, names)
    values = _first_numbers(source, names)
    if values.is_empty() or says_logit(names[0]):
        return
    # A column such as `fraud` or `is_fraud` is as often the truth as the score.
    if values.is_in([0.0, 1.0]).all() and not _SAYS_PROBABILITY.match(names[0]):
        doubt = "starts with nothing but 0 and 1, so it may hold what happened"
    elif logits and values.is_between(0, 1).all():
        doubt = "starts with values from 0 to 1, so it may hold probabilities and not logits"
    else:
        return
    raise BindingError(
        f"Only {listed(names)} is named after the outcomes, but it {doubt}. Name the scores with "
        "--columns."
    )


def _sets_with_shared_affix(names: list[str], outcomes: Labels) -> list[list[str]]:
    spelled = {name.lower(): name for name in names} | {name: name for name in names}
    readings: list[list[str]] = []
    for name in names:
        for hit in re.finditer(f"(?={re.escape(text(outcomes[0]))})", name, re.IGNORECASE):
            before, after = name[: hit.start()], name[hit.start() + len(text(outcomes[0])) :]
            wanted = (before + text(outcome) + after for outcome in outcomes)
            found = list(
                itertools.takewhile(
                    bool, (spelled.get(w) or spelled.get(w.lower(), "") for w in wanted)
                )
            )
            if found not in readings and bind_names(found, outcomes):
                readings.append(found)
    return readings
