"""`polars-utility fit`."""

from typing import Any

import click
import polars as pl

from polars_utility.cli import options, rules
from polars_utility.cli.inputs.cells import NUMERIC, Cells, Kind, Tested, column
from polars_utility.cli.inputs.source import Source
from polars_utility.cli.inputs.types import infer_types
from polars_utility.cli.job import check_targets
from polars_utility.cli.options import Given
from polars_utility.fitting.rows import split
from polars_utility.policy.targets import Accuracy, Rate
from polars_utility.probabilities.calibration import METHODS
from polars_utility.text import storage

_RATE = "outcome=ok,action=flag,at_most=0.1"


@click.command("fit")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@rules.policy_options
@click.option("--actual", required=True, metavar="COLUMN", help="The outcomes that came true.")
@click.option("-o", "--output", required=True, metavar="FILE", help="The policy to write.")
@click.option(
    "--method",
    type=click.Choice([*METHODS, "none"]),
    default="auto",
    show_default=True,
    help="How to calibrate.",
)
@click.option("--weights", metavar="COLUMN", help="A weight for each row, in the calibration.")
@options.names("--by", "Calibrate each group of these columns.")
@options.pairs("--recall", "Promise this share of an outcome's rows an action.", "bad:flag=0.9")
@options.pairs("--precision", "Promise this share of an action's rows an outcome.", "bad:flag=0.8")
@click.option(
    "--rate",
    multiple=True,
    metavar=_RATE,
    help="Promise any rate, at_least or at_most, among=outcome, action or rows.",
)
@click.option("--accuracy", type=float, help="Promise this accuracy among the rows answered.")
@click.option(
    "--confidence", type=float, default=0.95, show_default=True, help="That the promises hold."
)
@options.reading_only
def command(**given: Any) -> None:
    """Calibrate a policy on rows whose outcome is known, and make it keep promises.

    The model must not have been trained on these rows. With both a calibration and a promise, the
    rows are split between the two at random, the same way each time.
    """
    targets, calibrates = _targets(given), given["method"] != "none"
    if not (calibrates or targets):
        raise click.UsageError("With --method none and no promise, there is nothing to fit.")
    if not calibrates and (given["weights"] or given["by"]):
        raise click.UsageError("--weights and --by are for the calibration, so they need a method.")
    if targets and given["weights"]:
        raise click.UsageError("A promise counts every row once, so it cannot go with --weights.")
    if calibrates and given["source_priors"]:
        raise click.UsageError("The rows' own class balance is the source; drop --source-priors.")
    policy, source = rules.policy_and_source(given)
    check_targets(source, given, "--output")
    if calibrates and policy.calibration and policy.calibration.by and not given["by"]:
        raise click.UsageError(
            f"The policy is calibrated by group. Pass --by {','.join(policy.calibration.by)} to "
            "keep that; for no groups, give the table and columns in place of --policy."
        )

    (actual,) = source.resolve([given["actual"]], "--actual")
    weights = source.resolve([given["weights"]] if given["weights"] else [], "--weights")
    groups = source.resolve(given["by"], "--by")
    kinds = rules.columns_read(policy)
    for name, kind in _group_kinds(source, groups).items():
        # A formula can compute with a whole number or a Boolean, but a float is no key.
        used = use.kind if isinstance(use := kinds.get(name), Tested) else use
        if name not in kinds or (used in (*NUMERIC, None) and kind != "group"):
            kinds[name] = kind
    kinds |= dict.fromkeys(weights, "number") | {actual: rules.outcomes_of(policy)}
    rows = Cells(source, kinds).query.select(pl.selectors.by_name(list(kinds))).collect()
    rows = rows.with_columns(_whole(rows[name]) for name in groups if rows[name].dtype.is_float())

    to_calibrate, to_guarantee = split(rows) if calibrates and targets else (rows, rows)
    if calibrates:
        policy = policy.calibrated(
            to_calibrate,
            actual=column(actual),
            method=given["method"],
            weights=column(weights[0]) if weights else None,
            by=groups,
        )
        click.echo(f"{policy.calibration}\n")
    if targets:
        policy = policy.guarantee(
            to_guarantee, *targets, actual=column(actual), confidence=given["confidence"]
        )
        click.echo(f"{policy.promise}\n")
    policy.write(given["output"], storage_options=given["storage_options"])
    click.echo(f"Saved the policy {policy.fingerprint} as {storage.shown(given['output'])}.")


def _group_kinds(source: Source, groups: list[str]) -> dict[str, Kind]:
    """CSV keys get the types that they would have in Parquet, so that the policy serves both."""
    types = {**infer_types(source.query, groups)} if source.format == "csv" else {}
    for name in [name for name, kind in types.items() if kind == "float"]:
        # pandas writes whole numbers as 1.0 as soon as one of them is missing.
        if source.query.select((column(name).cast(pl.Float64) % 1 == 0).all()).collect().item():
            types[name] = "int"
    types |= source.reading.types
    return {name: types[name] if types.get(name) in ("int", "bool") else "group" for name in groups}


def _whole(keys: pl.Series) -> pl.Series:
    """pandas stores whole numbers as floats as soon as one of them is missing."""
    present = keys.fill_nan(None)
    whole = present.cast(pl.Int64, strict=False)
    return whole if whole.cast(keys.dtype).equals(present) else keys


def _targets(given: Given) -> list[Rate | Accuracy]:
    targets: list[Rate | Accuracy] = []
    among: Any
    for option, among in ("recall", "outcome"), ("precision", "action"):
        for pair, level in options.numbers(given[option], f"--{option}").items():
            if pair.count(":") != 1:
                raise click.UsageError(
                    f"Write --{option} OUTCOME:ACTION=SHARE, or use --rate if a label has a colon."
                )
            outcome, action = pair.split(":")
            targets.append(Rate(outcome, action, among=among, at_least=level))
    for written in given["rate"]:
        terms: dict[str, Any] = options.as_pairs(options.items(written), "--rate", _RATE)
        bounds: dict[str, str] = {
            name: terms.pop(name) for name in ("at_least", "at_most") if name in terms
        }
        if terms.keys() - {"among"} != {"outcome", "action"}:
            raise click.UsageError(f"Write --rate {_RATE}; got {written!r}.")
        terms |= options.numbers(bounds, "The bound of --rate")
        targets.append(Rate(**terms))
    if given["accuracy"] is not None:
        targets.append(Accuracy(at_least=given["accuracy"]))
    return targets
