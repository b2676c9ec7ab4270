"""`polars-utility report`."""

from typing import Any

import click
import polars as pl

from polars_utility.cli import options, rules
from polars_utility.cli.inputs.cells import Cells, column
from polars_utility.cli.inputs.files import STANDARD_STREAM
from polars_utility.cli.inputs.types import converted, infer_types
from polars_utility.cli.job import check_targets
from polars_utility.labels import index_of
from polars_utility.report import report
from polars_utility.text import storage


@click.command("report")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@rules.policy_options
@click.option("--actual", metavar="COLUMN", help="The outcomes that came true, if they are known.")
@click.option("-o", "--output", required=True, metavar="FILE", help="The HTML page, or - .")
@click.option("--against", metavar="COLUMN", help="Other decisions, to compare with.")
@click.option("--against-action", metavar="ACTION", help="Compare with always taking this action.")
@options.names("--by", "Add figures for each period or group of these columns.")
@click.option("--title", default="Decision report", help="The page's heading.")
@options.reading_only
def command(**given: Any) -> None:
    """Write one HTML page on whether a policy is worth having, and how far to trust that.

    By default, the policy is compared with the best single action.
    """
    if given["against"] and given["against_action"]:
        raise click.UsageError("Give either --against or --against-action.")
    policy, source = rules.policy_and_source(given)
    check_targets(source, given, "--output")
    kinds = rules.columns_read(policy)
    actions = rules.outcomes_of(policy) if policy.table is None else policy.table.actions
    actual = baseline = None
    if given["actual"]:
        (name,) = source.resolve([given["actual"]], "--actual")
        actual, kinds[name] = column(name), rules.outcomes_of(policy)
    if given["against"]:
        (name,) = source.resolve([given["against"]], "--against")
        abstention = () if policy.abstain_as is None else (policy.abstain_as,)
        baseline, kinds[name] = column(name), (*actions, *abstention)
    if action := given["against_action"]:
        baseline = pl.lit(actions[index_of(action, actions, "actions")] if actions else action)

    periods = source.resolve(given["by"], "--by")
    rows = Cells(source, kinds).query
    if source.format == "csv":
        # As text, month 10 would come before month 2.
        types = infer_types(source.query, [name for name in periods if name not in kinds])
        rows = rows.with_columns(converted(column(name), name, t) for name, t in types.items())
    page = report(rows, policy, actual, baseline, periods or None, title=given["title"])
    if given["output"] == STANDARD_STREAM:
        click.echo(page.html.encode())
        return
    page.save(given["output"], storage_options=given["storage_options"])
    click.echo(f"Wrote {storage.shown(given['output'])}.")
