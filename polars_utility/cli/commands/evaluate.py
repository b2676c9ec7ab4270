"""`polars-utility evaluate`."""

from typing import Any

import click
import polars as pl

from polars_utility.cli import options, rules
from polars_utility.cli.inputs.cells import Cells, Kind, column, kinds_in
from polars_utility.cli.job import open_source
from polars_utility.cli.printing import aligned, cell, show_json
from polars_utility.evaluation import compare, confusion, evaluate
from polars_utility.labels import Label, Lookup, text
from polars_utility.tables.table import Table

_SCORES, _COMPARISON = "\0evaluation", "\0comparison"


@click.command("evaluate")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@rules.policy_file
@rules.table_options
@click.option("--actual", required=True, metavar="COLUMN", help="The outcomes that came true.")
@click.option(
    "--decision", default="decision", show_default=True, metavar="COLUMN", help="The decisions."
)
@click.option("--against", metavar="COLUMN", help="Other decisions, to compare with.")
@options.names("--by", "Judge each group of these columns.")
@click.option("--weights", metavar="COLUMN", help="A weight for each row.")
@options.pairs("--priors", "Reweight the outcomes to these shares.", "B=0.02")
@options.abstain_as
@options.as_json
@options.reading_only
def command(**given: Any) -> None:
    """Print what the decisions in some files earned, and their confusion table."""
    if given["against"] and given["priors"]:
        raise click.UsageError("--against cannot go with --priors; reweight with --weights.")
    table, abstain_as, default = _table_and_other_labels(given)
    source = open_source(given, table.columns)
    source.resolve(table.columns, "The table")
    kinds = kinds_in(table)

    def read(option: str, kind: Kind) -> pl.Expr:
        (name,) = source.resolve([given[option]], f"--{option}")
        kinds[name] = kind
        return column(name)

    labels = table.actions if abstain_as is None else (*table.actions, abstain_as)

    def decisions(option: str) -> pl.Expr:
        if default is None or Lookup(list(dict.fromkeys(labels))).find(default) is not None:
            return read(option, labels)
        # A default with no price marks the rows that could not be decided, as a null does.
        made = read(option, (*labels, default))
        return pl.when(made.cast(pl.String) != text(default)).then(made)

    decision = decisions("decision")
    shared: dict[str, Any] = {
        "actual": read("actual", table.outcomes),
        "weights": read("weights", "number") if given["weights"] else None,
        "abstain_as": abstain_as,
    }
    priors = options.numbers(given["priors"], "--priors") or None
    figures = {_SCORES: evaluate(decision, table, priors=priors, **shared)}
    if given["against"]:
        other = decisions("against")
        figures[_COMPARISON] = compare(decision, table, other=other, **shared)
    keys = source.resolve(given["by"], "--by")
    query = Cells(source, dict.fromkeys(keys, "group") | kinds).query

    if keys:
        groups = query.group_by(list(map(column, keys))).agg(**figures).collect()
        if groups[_SCORES].struct.field("n_missing").sum():
            # Only all rows together show whether the nulls stand for an outcome, which is an error.
            query.select(figures[_SCORES]).collect()
        _show_groups(groups.sort(_in_natural_order(groups, keys), nulls_last=True), keys, given)
        return
    # In one query, Polars would hold the rows that one figure has read and the other has not.
    totals = {name: query.select(figure).collect().item() for name, figure in figures.items()}
    counts = confusion(query, table, decision=decision, **shared)
    if given["as_json"]:
        show_json(_document(totals) | {"confusion": counts.to_dicts()})
        return
    click.echo(aligned(totals[_SCORES].items()) + "\n")
    click.echo(aligned([["actual \\ decision", *counts.columns[1:]], *counts.rows()]))
    if given["against"]:
        click.echo(f"\nAgainst {given['against']}:\n{aligned(totals[_COMPARISON].items())}")


def _table_and_other_labels(given: options.Given) -> tuple[Table, Label | None, Label | None]:
    """The table, the label of an abstention, and a policy's default."""
    if not given["policy"]:
        return rules.read_table(given), rules.abstention_label(given), None
    policy = rules.read_policy(given)
    if (table := policy.unpriced_table) is None:
        raise click.UsageError("The policy has no table. Give one as --utility or --cost FILE.")
    if policy.plan.per_action:
        raise click.UsageError(
            "This policy's actions change the outcome, so --actual does not say what they would "
            "have earned. Judge it in Python, by evaluate(logged=, propensity=)."
        )
    # A null decision is an abstention only under a policy that can abstain.
    if policy.abstain_as is None and policy.abstain_below is None:
        return table, "abstain", policy.default
    return table, policy.abstain_as, policy.default


def _document(row: dict[str, Any]) -> dict[str, Any]:
    return {name[1:]: row[name] for name in (_SCORES, _COMPARISON) if name in row}


def _in_natural_order(groups: pl.DataFrame, keys: list[str]) -> list[pl.Expr]:
    """CSV gives numbers as text, in which 10 would come before 2."""
    order = []
    for key in keys:
        as_number = [column(key).cast(pl.Float64, strict=False)]
        order += [*as_number * (groups.schema[key] == pl.String), column(key)]
    return order


def _show_groups(groups: pl.DataFrame, keys: list[str], given: options.Given) -> None:
    rows = groups.to_dicts()
    if given["as_json"]:
        show_json({"groups": [{"by": {k: row[k] for k in keys}} | _document(row) for row in rows]})
        return
    for name, title in (_SCORES, ""), (_COMPARISON, f"\nAgainst {given['against']}:\n"):
        if name in groups:
            lines = ([*(_key(row[key]) for key in keys), *row[name].values()] for row in rows)
            click.echo(title + aligned([[*keys, *groups[name].struct.fields], *lines]))


def _key(value: Any) -> str:
    return repr(value) if isinstance(value, float) else cell(value)
