"""What `decide` and `predict` share: rows in, and out again with new columns or as rejects."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import click
import polars as pl

from polars_utility.cli import options
from polars_utility.cli.inputs.cells import NUMERIC, Cells, Kind, column, never_with_point_zero
from polars_utility.cli.inputs.csv_files import MALFORMED
from polars_utility.cli.inputs.files import STANDARD_STREAM, format_in_name
from polars_utility.cli.inputs.source import Source, identity
from polars_utility.cli.inputs.types import TYPES, converted, infer_types, never_rounded
from polars_utility.cli.options import Given
from polars_utility.errors import InvalidDataError, SpecificationError
from polars_utility.io.delta import is_table, partition_keys
from polars_utility.io.partitions import check_not_computed
from polars_utility.io.sinks import Output, watched, with_progress, write_all
from polars_utility.labels import listed
from polars_utility.text import storage

# Working columns, under names that no file has.
_RESULT, _REASON = "\0result", "\0reason"
_MANY_REJECTS = 20


@dataclass(frozen=True)
class Work:
    """What a command adds to each row.

    Attributes:
        names: The new columns. With several, `result` is a Struct of them.
        result: Their values, for rows that are valid.
        problem: Gives the expression for why a row is invalid, which is null if it is not.
        kinds: The columns that are read, each with its kind.
        metadata: For formats that can hold it.
        strict: Whether text that is no number stops a job that has no rejects.
    """

    names: Sequence[str]
    result: pl.Expr
    problem: Callable[[], pl.Expr]
    kinds: Mapping[str, Kind]
    metadata: dict[str, str] = field(default_factory=dict)
    strict: bool = True


def open_source(given: Given, wanted: Sequence[str] = ()) -> Source:
    """The input of the running command. If Polars fails on it, the error names the file."""
    stack = click.get_current_context().with_resource(contextlib.ExitStack())
    source = Source(
        given["inputs"],
        options.reading(given),
        stack,
        wanted=wanted,
        keep_malformed=bool(given.get("rejects")),
        one_pass=given.get("infer_types") is False,
    )

    def blame(_: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, pl.exceptions.PolarsError | pl.exceptions.PanicException | OSError):
            source.blame()

    stack.push(blame)
    return source


def check_targets(source: Source | None, given: Given, *flags: str) -> None:
    """Refuse outputs that would destroy what is read, or that a rerun would read as more input.

    `flags` are the options that name an output. Only the rows of `--output` may replace the input.
    """

    def within(path: str, folder: str) -> bool:
        return path == folder or path.startswith(folder.rstrip("/") + "/")

    paths = {flag: given[flag[2:].replace("-", "_")] for flag in flags}
    targets = {flag: identity(path) for flag, path in paths.items() if path}
    inputs = [identity(f.path) for f in source.files if f.path != STANDARD_STREAM] if source else []
    for kind in "cost", "utility", "policy":
        if given.get(kind) and identity(given[kind]) in targets.values():
            what = "policy" if kind == "policy" else "table"
            raise SpecificationError(
                f"{storage.shown(given[kind])} is the {what}, and would be lost. "
                "Write to another file."
            )
    for flag, target in targets.items():
        holds_rows = flag == "--output" and "rejects" in given
        others = [path for other, path in targets.items() if other != flag]
        holds_policy = flag == "--save-policy" or "method" in given
        if holds_policy and target == STANDARD_STREAM:
            raise click.UsageError(f"A policy is saved to a file or a URL, so {flag} cannot be -.")
        if not holds_rows and any(within(target, path) for path in [*inputs, *others]):
            raise SpecificationError(
                f"{flag} needs a file of its own, outside the input and output."
            )
        replaced = [within(path, target) for path in inputs]
        folders = map(identity, source.patterns if source else ())
        inside = any(within(target, folder) and target != folder for folder in folders)
        if inside or (any(replaced) and not all(replaced)):
            raise SpecificationError(
                "An output lies among the inputs, so a rerun would read it too. Write it elsewhere."
            )
        if any(replaced) and holds_rows and _has_earlier_rejects(given):
            raise SpecificationError(
                f"The output replaces the input, so {storage.shown(given['rejects'])} may hold the "
                "only copy of an earlier run's rejects. Move it away, or name another file."
            )


def _has_earlier_rejects(given: Given) -> bool:
    path, options = given["rejects"], given["storage_options"]
    if not path or path == STANDARD_STREAM:
        return False
    return storage.exists(path, options) or is_table(path, options)


def say(given: Given, message: str) -> None:
    """Print a line of the summary, which keeps out of the way of rows on standard output."""
    click.echo(message, err=STANDARD_STREAM in (given["output"], given.get("rejects")))


class Job:
    """One run over a source. `watch` sees each batch of the first new column."""

    def __init__(self, source: Source, work: Work, given: Given) -> None:
        self.source, self.work, self.given = source, work, given
        names, schema = work.names, source.schema
        if not given["overwrite"] and (taken := [name for name in names if name in schema]):
            other = "--name for another name" if taken == [names[0]] else "rename it in the input"
            raise SpecificationError(
                f"The input already has {listed(taken)}. Pass --overwrite to replace that, or "
                f"{other}."
            )
        # A number that the rule reads is used as a float, and so may be written as one.
        source.copy_unchanged(
            name
            for name in schema
            if name not in names and (work.kinds.get(name) != "number" or name in given["types"])
        )
        self._cells = Cells(source, work.kinds, work.strict and not given["rejects"])
        self._counts = Counter[str]()

    def run(self, watch: Callable[[pl.Series], object]) -> None:
        source, work, given = self.source, self.work, self.given
        if (replace := _replace(given["replace"])) not in (None, "all"):
            check_not_computed(self._partition_keys(), replace, work.names)
        format = options.output_format(given)
        read, types = self._passed_through(format or format_in_name(given["output"]))
        columns = read | {name: converted(read[name], name, t) for name, t in types.items()}
        for name in self._untyped_keys(types):
            columns[name] = never_with_point_zero(columns[name], name)
        result = pl.col(_RESULT)
        for index, name in enumerate(work.names):
            columns[name] = result.struct[index] if len(work.names) > 1 else result

        def see(batch: pl.DataFrame) -> None:
            self._counts["valid"] += batch.height
            watch(batch.get_column(work.names[0]))

        with contextlib.ExitStack() as stack:
            query, outputs = with_progress(self._cells.query, given["progress"], stack), []
            set_aside = None
            if given["rejects"]:
                query = query.with_columns(self._reason().alias(_REASON)).cache()
                invalid = query.filter(pl.col(_REASON).is_not_null())
                outputs.append(self._rejects(invalid))
                set_aside = self._as_in_output(invalid, read, types)
                query = query.filter(pl.col(_REASON).is_null())
            query = query.with_columns(work.result.alias(_RESULT))
            query = query.select(values.alias(name) for name, values in columns.items())
            query = watched(query, see)
            outputs.append(
                self._output(
                    query,
                    given["output"],
                    format=format,
                    partition_by=given["partition_by"],
                    replace=_replace(given["replace"]),
                    metadata=work.metadata,
                    set_aside=set_aside,
                )
            )
            write_all(outputs, source.schema, self._check_rejects)

    def _partition_keys(self) -> list[str]:
        given = self.given
        return given["partition_by"] or partition_keys(given["output"], given["storage_options"])

    def _untyped_keys(self, types: Mapping[str, str]) -> list[str]:
        """The partition keys that stay as CSV spelled them, and must match those of other runs."""
        source, given = self.source, self.given
        if source.format != "csv" or given["replace"] in ([], ["all"]):
            return []
        keys = self._partition_keys()
        return [
            name
            for name in source.schema
            if source.spellings.get(name, name) in keys
            and name not in types
            and self._cells.kinds.get(name) != "number"
        ]

    def _check_rejects(self) -> None:
        """If most rows are invalid, the others are misread too, as scores in percent would be."""
        rejects, rows = self._counts["rejects"], self._counts.total()
        if rejects >= _MANY_REJECTS and rejects > self.given["most_rejects"] * rows:
            raise InvalidDataError(
                f"{rejects:,} of {rows:,} rows are invalid, so the others may be misread too, and "
                "no file was changed. Run without --rejects to see what is wrong with the first. "
                "If the others are sound, pass --most-rejects 1."
            )

    def summarize(self) -> None:
        """Account for the rows that are not in the output."""
        if self.given["rejects"]:
            say(self.given, f"Set aside {self._counts['rejects']:,} invalid rows.")
        if self.source.empty_rows:
            say(self.given, f"Skipped {self.source.empty_rows:,} empty rows.")

    def _as_written(self) -> dict[str, pl.Expr]:
        return {name: self._cells.as_written(name) for name in self.source.schema}

    def _as_in_output(
        self, invalid: pl.LazyFrame, read: dict[str, pl.Expr], types: Mapping[str, str]
    ) -> pl.LazyFrame:
        """Invalid rows need not fit the types, so a value that does not is null."""
        typed = read | {name: TYPES[t].exact(read[name]) for name, t in types.items() if t in TYPES}
        kept = (values.alias(name) for name, values in typed.items() if name not in self.work.names)
        return invalid.select(kept).rename(self.source.spellings, strict=False)

    def _passed_through(self, format: str | None) -> tuple[dict[str, pl.Expr], dict[str, str]]:
        """The input's columns, and the types that those of text are to get."""
        source, given, columns = self.source, self.given, self._as_written()
        stated = dict(
            zip(
                source.resolve(list(given["types"]), "--types"),
                given["types"].values(),
                strict=True,
            )
        )
        for name in stated:
            # pandas gives a column with no values the type Null.
            columns[name] = columns[name].cast(pl.String)
            if source.schema[name] not in (pl.String, pl.Null):
                raise SpecificationError(
                    f"--types is for columns of text, and {name!r} is {source.schema[name]}."
                )
        if format == "csv" or (format is None and given["output"] == STANDARD_STREAM):
            return columns, {}
        inferred: Mapping[str, str] = {}
        if source.format == "csv":
            # Text that was read as numbers is written as numbers, where the format has types.
            kinds = self._cells.kinds
            numbers = [
                n for n in kinds if kinds[n] == "number" and stated.get(n, "float") == "float"
            ]
            for name in numbers:
                is_stated = stated.pop(name, None)
                values = column(name)
                columns[name] = values if is_stated else never_rounded(values, columns[name], name)
            if given["infer_types"]:
                rows = source.query
                if source.marks_malformed:
                    rows = rows.filter(pl.col(MALFORMED).is_null())
                inferred = infer_types(rows, [n for n in columns if n not in [*stated, *numbers]])
        return columns, {**inferred, **stated}

    def _reason(self) -> pl.Expr:
        """Why a row is invalid. A row with a missing value is not: its result is null."""
        unread = (
            pl.when(column(name).is_nan()).then(pl.lit(f"{name} is not a number"))
            for name, kind in self._cells.kinds.items()
            if kind in NUMERIC
        )
        malformed = [pl.col(MALFORMED)] * self.source.marks_malformed
        return pl.coalesce(*malformed, *unread, self.work.problem().cast(pl.String))

    def _rejects(self, rows: pl.LazyFrame) -> Output:
        label = "reason"
        while label in self.source.schema:
            label += "_"
        columns = self._as_written() | {label: pl.col(_REASON)}
        rows = rows.select(values.alias(name) for name, values in columns.items())
        rows = watched(rows, lambda batch: self._counts.update(rejects=batch.height))
        return self._output(rows, self.given["rejects"])

    def _output(self, query: pl.LazyFrame, path: str, **settings: Any) -> Output:
        output = Output(
            query.rename(self.source.spellings),
            path,
            storage_options=self.given["storage_options"],
            **settings,
        )
        separator = self.source.parts[0].separator
        # A file named .csv holds no tabs or spaces, and one named .tsv holds nothing else.
        kept = path == STANDARD_STREAM or (".csv" in path.lower() and separator not in "\t ")
        if output.format == "csv" and kept:
            output.options["separator"] = separator
        # Beside decimal commas, the point in a new column would be read as marking thousands.
        if output.format == "csv" and self._cells.decimal_comma:
            output.options["decimal_comma"] = True
        return output


def _replace(words: list[str]) -> Any:
    return words[0] if words in (["all"], ["partitions"]) else words or None
