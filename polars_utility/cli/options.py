"""Options that several commands share, and their parsing."""

import csv
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click
import polars as pl

from polars_utility.cli.inputs.files import STANDARD_STREAM, Reading, format_in_name
from polars_utility.cli.inputs.types import TYPE_NAMES
from polars_utility.io.sinks import FORMATS
from polars_utility.text.numbers import parse, tidy

# The values of a command's options, by their names.
type Given = Mapping[str, Any]


def together[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def items(*values: str) -> list[str]:
    """The items of comma-separated lists. One that holds a comma goes in double quotes."""
    rows = csv.reader(values, skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def names[F: Callable[..., Any]](flag: str, help: str, metavar: str = "A,B") -> Callable[[F], F]:
    """An option that takes a comma-separated list, and may be repeated."""

    def split(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
        found = items(*given)
        if len(set(found)) < len(found):
            raise click.UsageError(f"{flag} takes each name once.")
        return found

    return click.option(flag, multiple=True, callback=split, metavar=metavar, help=help)


def as_pairs(given: list[str], flag: str, example: str) -> dict[str, str]:
    result: dict[str, str] = {}
    for item in given:
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name or not value or name in result:
            raise click.UsageError(
                f"{flag} takes each name once, with a value, as in {example}; got {item!r}. "
                "Write numbers with a decimal point, and no commas."
            )
        result[name] = value
    return result


def pairs[F: Callable[..., Any]](flag: str, help: str, example: str) -> Callable[[F], F]:
    """An option that takes `name=value` pairs."""

    def split(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        return as_pairs(items(*given), flag, example)

    return click.option(flag, multiple=True, callback=split, metavar=example, help=help)


def number_or_column(value: str) -> float | str:
    try:
        return float(value.removesuffix("%") + "e-2" * value.endswith("%"))
    except ValueError:
        return value


def amount(value: str, flag: str, columns: Collection[str]) -> float | str:
    """`number_or_column`, which does not report a number in another spelling as a lost column."""
    result = number_or_column(value)
    if isinstance(result, str) and value not in columns:
        tidied = tidy(pl.lit(value))
        if pl.select(pl.coalesce(parse(tidied, "."), parse(tidied, ","))).item() is not None:
            raise click.UsageError(
                f"In {flag}, write {value!r} as a plain number: with a decimal point, and no "
                "thousands separator or currency sign."
            )
    return result


def numbers_or_columns(given: Mapping[str, str]) -> dict[Any, float | str]:
    return {name: number_or_column(value) for name, value in given.items()}


def numbers(given: Mapping[str, str], flag: str) -> dict[Any, float]:
    values = numbers_or_columns(given)
    if words := [value for value in values.values() if isinstance(value, str)]:
        raise click.UsageError(f"{flag} takes numbers, not {words[0]!r}.")
    return {name: float(value) for name, value in values.items()}


def _storage_options(
    context: click.Context, _: Any, given: tuple[str, ...]
) -> dict[str, str] | None:
    # The message quotes nothing, since the text may be a key.
    if not all("=" in item[1:] for item in given):
        raise click.UsageError("--storage-option takes NAME=VALUE, once for each option.")
    settings = dict(item.split("=", 1) for item in given)
    if len(settings) < len(given):
        raise click.UsageError("--storage-option takes each name once.")
    context.meta["secrets"] = settings  # So that no message shows them.
    return settings or None


def _separator(_: Any, __: Any, given: str | None) -> str | None:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise click.UsageError("--separator takes one plain character, or tab or space.")
    return separator


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
abstain_as = click.option(
    "--abstain-as", metavar="LABEL", help="The label of an abstention.  [default: abstain]"
)
storage = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    callback=_storage_options,
    metavar="NAME=VALUE",
    help="For s3:// and other URLs, as in Polars. Keys are safer in the environment.",
)


def _reading(*other_names: str) -> Callable[[Any], Any]:
    return together(
        click.option(
            "--input-format",
            *other_names,
            "input_format",
            type=click.Choice(list(FORMATS)),
            help="The format of the input, whatever its ending.",
        ),
        click.option(
            "--separator", callback=_separator, metavar="CHARACTER", help="That of CSV input."
        ),
        click.option(
            "--decimal",
            type=click.Choice([".", ","]),
            help="The decimal mark of CSV input, if it is unclear.",
        ),
        click.option(
            "--header/--no-header",
            default=None,
            help="The first line of CSV input names the columns, or is data in column_1, ...",
        ),
        click.option(
            "--row-names", is_flag=True, help="CSV rows start with a name that has no header."
        ),
        pairs("--types", f"Types for columns of text: {', '.join(TYPE_NAMES)}.", "id=int,day=date"),
        storage,
    )


# For commands that write no rows, so that --format can mean nothing else.
reading_only = _reading("--format")
reading_and_writing = together(
    click.option("-o", "--output", metavar="PATH", help="A file, a folder, a URL, or - ."),
    click.option("--name", metavar="COLUMN", help="Another name for the new column."),
    click.option(
        "--overwrite", is_flag=True, help="Replace input columns that have the new columns' names."
    ),
    click.option("--rejects", metavar="FILE", help="Set invalid rows aside here, with the reason."),
    click.option(
        "--most-rejects",
        type=click.FloatRange(0, 1),
        default=0.5,
        metavar="SHARE",
        help="Fail if 20 or more rows, and over this share, are invalid. It is 0.5 by default.",
    ),
    click.option(
        "--format",
        type=click.Choice([*FORMATS, "delta"]),
        help="The format of the output, and of - as the input.",
    ),
    names("--partition-by", "Split the output by these columns."),
    names(
        "--replace",
        "What to replace in a partitioned output: partitions, all, or what is under these keys.",
        "partitions|all|KEYS",
    ),
    click.option(
        "--infer-types", is_flag=True, help="Give each CSV column a type that changes no value."
    ),
    click.option(
        "--progress/--no-progress", default=None, help="Show a row count. Default: on a terminal."
    ),
    _reading(),
)


def reading(given: Given) -> Reading:
    if unknown := [name for name in given["types"].values() if name not in TYPE_NAMES]:
        raise click.UsageError(f"--types knows {', '.join(TYPE_NAMES)}; got {unknown[0]!r}.")
    stated = given.get("format")
    return Reading(
        format=given["input_format"],
        stream_format=stated if stated in FORMATS else "csv",
        separator=given["separator"],
        header=given["header"],
        row_names=given["row_names"],
        decimal=given["decimal"],
        types=given["types"],
        storage_options=given["storage_options"],
    )


def output_format(given: Given) -> str | None:
    """--format speaks for standard input alone where the output's ending speaks for itself."""
    piped = STANDARD_STREAM in given["inputs"] and not given["input_format"]
    if piped and given["format"] != "delta" and format_in_name(given["output"]):
        return None
    return given["format"] and str(given["format"])
