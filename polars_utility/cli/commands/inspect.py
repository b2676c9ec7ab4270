"""`polars-utility inspect`."""

from typing import Any

import click

from polars_utility.cli import options, rules
from polars_utility.cli.printing import aligned, show_json
from polars_utility.labels import listed, positive, text
from polars_utility.tables.table import Table


@click.command("inspect")
@rules.policy_file
@rules.table_options
@click.option(
    "--outcome", help="Of two outcomes, the one whose probability the thresholds are for."
)
@options.as_json
@options.storage
def command(**given: Any) -> None:
    """Print a table or policy as it was understood, its thresholds, and its unused actions."""
    policy = rules.read_policy(given | {"set": {}}) if given["policy"] else None
    table = rules.read_table(given) if policy is None else _at_row(policy.table, given["set"])
    # A table's thresholds assume that all actions share one probability.
    per_action = policy is not None and policy.plan.per_action
    facts = {} if table is None or per_action else _facts(table, given["outcome"])
    if given["as_json"]:
        cells = {} if table is None else {"table": table.to_frame(long=True).to_dicts()}
        rule = {} if policy is None else {"fingerprint": policy.fingerprint}
        show_json(rule | cells | facts)
        return
    click.echo(f"{table}\n" if policy is None else f"{policy}\nFingerprint: {policy.fingerprint}\n")
    if "thresholds" in facts:
        final = " final" * (policy is not None)
        click.echo(f"By the{final} probability of {text(facts['outcome'])}:")
        rows = (list(row.values()) for row in facts["thresholds"])
        click.echo(aligned([["action", "from", "to"], *rows]) + "\n")
    if "never_chosen" in facts:
        click.echo(f"Never chosen: {', '.join(map(text, facts['never_chosen'])) or 'none'}.")
    elif per_action:
        click.echo("It has no thresholds, since each action has its own probabilities.")
    elif table is not None:
        click.echo(f"Its thresholds differ from row to row, with {', '.join(table.columns)}.")


def _at_row(table: Table | None, row: dict[str, str]) -> Table | None:
    """A policy's table for one row. With another parameter, it would no longer be the policy's."""
    columns = () if table is None else table.columns
    if others := [name for name in row if name not in columns]:
        raise click.UsageError(
            f"With --policy, --set is for the columns in its table ({listed(columns)}), not for "
            f"{others[0]!r}. To change a parameter, edit the policy's file."
        )
    return table.at(**options.numbers(row, "--set")) if table is not None and row else table


def _facts(table: Table, outcome: str | None) -> dict[str, Any]:
    if table.columns:
        return {}
    facts: dict[str, Any] = {"never_chosen": table.never_chosen()}
    if len(table.outcomes) == 2:
        index = positive(table.outcomes)
        facts["outcome"] = outcome or table.outcomes[1 if index is None else index]
        facts["thresholds"] = table.thresholds(facts["outcome"]).to_dicts()
    return facts
