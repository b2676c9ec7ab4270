"""`polars-utility predict`."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import click
import polars as pl

from polars_utility import forecast, losses
from polars_utility.cli import options
from polars_utility.cli.inputs.cells import column
from polars_utility.cli.inputs.csv_files import MALFORMED
from polars_utility.cli.inputs.source import Source
from polars_utility.cli.job import Job, Work, check_targets, open_source, say
from polars_utility.decisions.continuous import predict
from polars_utility.labels import listed

_FAMILIES = ["normal", "lognormal", "student_t", "gamma", "poisson", "negative_binomial"]
_FORECASTS = [*_FAMILIES, "samples", "quantiles", "intervals"]


@click.command("predict")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--forecast",
    required=True,
    metavar="KIND:A=X,B=Y",
    help=f"One of {', '.join(_FORECASTS)}, as in normal:mean=mu,sd=10; or a column of forecasts.",
)
@click.option(
    "--loss",
    metavar="KIND:A=X,B=Y",
    help=f"One of {', '.join(losses.__all__)}, as in linear:under=3,over=1. Default: the mode.",
)
@click.option("--lower", metavar="AMOUNT", help="The least prediction: a number or a column.")
@click.option("--upper", metavar="AMOUNT", help="The greatest prediction: a number or a column.")
@click.option("--step", metavar="AMOUNT", help="Allow only multiples of this number or column.")
@click.option("--choices", multiple=True, metavar="6,12,24", help="Allow only these numbers.")
@click.option("--budget", metavar="AMOUNT", help="The most that price times prediction may sum to.")
@click.option("--price", metavar="AMOUNT", help="What one unit takes from the budget.")
@options.names("--over", "Apply the budget within each group of these columns.")
@options.reading_and_writing
def command(**given: Any) -> None:
    """Add the prediction with the least expected loss to each row.

    INPUT and the output are as for decide. Each parameter is a number or the name of a column.
    """
    if not given["output"]:
        raise click.UsageError("Say where the predictions go with -o PATH, or -o - to print them.")
    if (given["over"] or given["price"]) and not given["budget"]:
        raise click.UsageError("--price and --over need --budget.")
    source = open_source(given)
    check_targets(source, given, "--output", "--rejects")
    terms = _Terms(source)
    belief = terms.forecast(given["forecast"])
    loss = given["loss"] and terms.call("--loss", given["loss"], vars(losses), losses.__all__)
    amounts = {
        name: terms.amount(given[name], f"--{name}") if given[name] else None
        for name in ("lower", "upper", "step", "budget", "price")
    }
    allowed: dict[str, Any] = {
        "bounds": (amounts["lower"], amounts["upper"]),
        "step": amounts["step"],
        "choices": _choices(options.items(*given["choices"])) or None,
    }
    shared: dict[str, Any] = {
        name: amounts[name] for name in ("budget", "price") if amounts[name] is not None
    }
    keys = source.resolve(given["over"], "--over")
    groups = list(map(column, keys))

    def predicted(**settings: Any) -> pl.Expr:
        result = predict(belief, loss, **allowed, **shared | settings)
        return result.over(groups) if groups else result

    def problem() -> pl.Expr:
        complete = (_is_complete(column(name), source.schema[name]) for name in terms.columns)
        lenient: dict[str, Any] = {"strict": False}
        if isinstance(budget := shared.get("budget"), pl.Expr):
            # A row that is set aside for another reason says nothing of its group's budget.
            readable = pl.col(MALFORMED).is_null() if source.marks_malformed else pl.lit(True)
            lenient["budget"] = pl.when(readable).then(budget.cast(pl.Float64).fill_nan(None))
        refused = predicted(**lenient).is_null()
        inputs = "forecast, loss, price or bounds" if shared else "forecast, loss or bounds"
        return pl.when(refused, *complete).then(
            pl.lit(f"the {inputs} are invalid, or no prediction is best")
        )

    kinds = dict.fromkeys(keys, "group") | dict.fromkeys(terms.columns, "number")
    job = Job(source, Work([given["name"] or "prediction"], predicted(), problem, kinds), given)
    counts = Counter[str]()
    job.run(lambda made: counts.update(rows=len(made), nulls=made.null_count()))
    nulls = f", {counts['nulls']:,} of them null" * bool(counts["nulls"])
    say(given, f"Predicted {counts['rows']:,} rows{nulls}.")
    job.summarize()


def _choices(items: list[str]) -> list[float]:
    if len(set(items)) < len(items) or any(re.match(r"0\d\d", item) for item in items):
        raise click.UsageError(
            "--choices takes each number once, and commas separate them. Write numbers with a "
            "decimal point and no thousands separator, as in 1000,2000."
        )
    return list(options.numbers({item: item for item in items}, "--choices").values())


class _Terms:
    """Turns the text of options into expressions, and notes the `columns` that they read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.columns: list[str] = []

    def column(self, name: str, flag: str) -> pl.Expr:
        self.columns += self._source.resolve([name], flag)
        return column(self.columns[-1])

    def amount(self, value: str, flag: str) -> float | pl.Expr:
        number = options.amount(value, flag, self._source.schema)
        if not isinstance(number, str) and value in self._source.schema:
            raise click.UsageError(
                f"In {flag}, {value} is both a number and a column. Rename the column, or spell "
                "the number in another way."
            )
        if isinstance(number, str):
            return self.column(value, flag)
        if value.endswith("%") and flag != "--loss":
            raise click.UsageError(
                f"In {flag}, {value} could be a share of some amount. If you mean the number "
                f"{number:g}, write that; else compute the share in a column."
            )
        return number

    def forecast(self, written: str) -> pl.Expr:
        flag, (kind, _, rest) = "--forecast", written.partition(":")
        if written in self._source.schema:
            return self.column(written, flag)
        if kind == "samples":
            rest = rest.removeprefix("columns=")
            return forecast.samples([self.column(name, flag) for name in options.items(rest)])
        if kind == "quantiles":
            pairs = options.as_pairs(options.items(rest), flag, "quantiles:0.1=low,0.9=high")
            levels = options.numbers({level: level for level in pairs}, "A quantile's level")
            return forecast.quantiles({levels[k]: self.column(v, flag) for k, v in pairs.items()})
        if kind == "intervals":
            rest = rest.removeprefix("name=")
            starts = f"{rest}-lo-", f"{rest}-hi-"
            self.columns += [n for n in self._source.schema if n == rest or n.startswith(starts)]
            return forecast.intervals(rest)
        result: pl.Expr = self.call(flag, written, vars(forecast), _FORECASTS)
        return result

    def call(
        self, flag: str, written: str, functions: Mapping[str, Callable[..., Any]], kinds: list[str]
    ) -> Any:
        """`kind:name=value,...`. A function of one parameter also takes `kind:value`."""
        kind, _, rest = written.partition(":")
        if kind not in kinds:
            raise click.UsageError(f"{flag} knows {listed(kinds)}, not {kind!r}.")
        signature = inspect.signature(functions[kind])
        names, items = list(signature.parameters), options.items(rest)
        example = f"{kind}:" + ",".join(f"{name}=..." for name in names)
        if len(names) == len(items) == 1 and "=" not in items[0]:
            items = [f"{names[0]}={items[0]}"]
        values = options.as_pairs(items, flag, example)
        try:
            signature.bind(**values)
        except TypeError:
            raise click.UsageError(f"Write {flag} {example}; got {written!r}.") from None
        return functions[kind](**{name: self.amount(v, flag) for name, v in values.items()})


def _is_complete(values: pl.Expr, dtype: Any) -> pl.Expr:
    """Whether a value holds no null, which gives a null prediction and is no fault."""
    if isinstance(dtype, pl.BaseExtension):
        return _is_complete(values.ext.storage(), dtype.ext_storage())
    if isinstance(dtype, pl.Struct):
        fields = (_is_complete(values.struct[i], f.dtype) for i, f in enumerate(dtype.fields))
        return pl.all_horizontal(fields)
    if isinstance(dtype, pl.Array | pl.List):
        inner = _is_complete(pl.element(), dtype.inner)
        return values.cast(pl.List(dtype.inner)).list.eval(inner).list.all().fill_null(False)
    return values.is_not_null()
