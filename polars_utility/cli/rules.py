"""The table or policy that a command's options describe."""

from dataclasses import replace
from typing import Any

import click

from polars_utility.cli import options
from polars_utility.cli.discovery import find_columns, require_logits, require_named_outcome
from polars_utility.cli.inputs.cells import NUMERIC, Kind, Tested, kinds_in
from polars_utility.cli.inputs.source import Source
from polars_utility.cli.job import open_source
from polars_utility.cli.options import Given
from polars_utility.labels import Label, Labels, from_texts
from polars_utility.policies import Policy
from polars_utility.probabilities.calibration_keys import key_columns
from polars_utility.tables.table import Cost, Table, Utility

table_options = options.together(
    click.option("--cost", metavar="FILE", help="A table of costs."),
    click.option("--utility", metavar="FILE", help="A table of utilities."),
    click.option("--sheet", help="The sheet of an xlsx table."),
    options.pairs("--set", "Numbers for parameters or columns in the table's formulas.", "lgd=0.6"),
)
policy_file = click.option("--policy", metavar="FILE", help="A saved policy: the whole rule.")
policy_options = options.together(
    policy_file,
    table_options,
    options.names("--columns", "The probability columns, if their names do not say."),
    options.names("--outcomes", "What each column or slot stands for."),
    click.option("--labels", metavar="COLUMN", help="The label, or labels, of the scores."),
    click.option("--logits", is_flag=True, help="The columns hold logits; one column, log-odds."),
    click.option("--temperature", type=float, help="Divide the logits by this."),
    options.pairs("--source-priors", "The class balance in training.", "A=0.5,B=0.5"),
    options.pairs("--target-priors", "The class balance now; numbers or column names.", "B=0.02"),
    click.option(
        "--abstain-below", type=float, help="Abstain where the top probability is below this."
    ),
    options.abstain_as,
)
_PARTS_OF_A_POLICY = [
    "cost", "utility", "sheet", "set", "columns", "outcomes", "labels", "logits", "temperature",
    "source_priors", "target_priors", "abstain_below", "abstain_as",
]  # fmt: skip


def is_given(value: Any) -> bool:
    return value is not None and value is not False and value not in ([], {})


def read_table(given: Given) -> Table:
    if bool(given["utility"]) == bool(given["cost"]):
        policy = ", or a policy as --policy FILE" * ("policy" in given)
        raise click.UsageError(f"Give the table as either --utility FILE or --cost FILE{policy}.")
    kind = Cost if given["cost"] else Utility
    table = kind.read(
        given["cost"] or given["utility"],
        sheet=given["sheet"],
        storage_options=given["storage_options"],
    )
    return table.at(**options.numbers(given["set"], "--set")) if given["set"] else table


def read_policy(given: Given) -> Policy:
    if extra := [name for name in _PARTS_OF_A_POLICY if is_given(given.get(name))]:
        raise click.UsageError(
            f"A policy is the whole rule, so --{extra[0].replace('_', '-')} cannot go with "
            "--policy. Leave one of them out, or edit the policy's file."
        )
    return Policy.read(given["policy"], storage_options=given["storage_options"])


def abstention_label(given: Given) -> Label:
    return "abstain" if given["abstain_as"] is None else from_texts([given["abstain_as"]])[0]


def policy_and_source(given: Given) -> tuple[Policy, Source]:
    """The policy of a command, and its input, which has all the columns that the policy reads."""
    if given["policy"]:
        policy = read_policy(given)
        source = open_source(given, list(columns_read(policy)))
    else:
        table = read_table(given)
        source = open_source(given, [*table.columns, *prior_columns(_priors(given).values())])
        policy = described_policy(given, table, source)
    source.resolve(
        list(columns_read(policy)), "The policy" if given["policy"] else "The table or a prior"
    )
    # A calibration was fitted to the scores as they are, whatever they are.
    if policy.logits and policy.calibration is None:
        require_logits(source, score_columns(policy))
    return policy, source


def described_policy(given: Given, table: Table, source: Source | None) -> Policy:
    """The policy that the options describe. With no source, they must name the columns."""
    # A calibration supplies the source priors, so `fit` may leave them out.
    if bool(given["source_priors"]) != bool(given["target_priors"]) and "method" not in given:
        raise click.UsageError("Give --source-priors and --target-priors together.")
    if given["temperature"] is not None and not given["logits"]:
        raise click.UsageError("--temperature needs --logits.")
    columns, labels, priors = given["columns"], given["labels"], _priors(given)
    if not columns and (labels or source is None):
        raise click.UsageError("Name the column or columns of scores with --columns.")
    if source is not None:
        taken = [*table.columns, *prior_columns(priors.values()), given.get("actual")]
        columns = source.resolve(columns, "--columns") or find_columns(
            source, table.outcomes, taken, given["logits"]
        )
        labels = labels and source.resolve([labels], "--labels")[0]
    if len(columns) == 1 and not (given["outcomes"] or labels):
        require_named_outcome(source, columns[0], table.outcomes)
    temperature = {} if given["temperature"] is None else {"temperature": given["temperature"]}
    return Policy(
        columns,
        table,
        outcomes=from_texts(given["outcomes"]) or None,
        labels=labels,
        logits=given["logits"],
        abstain_below=given["abstain_below"],
        abstain_as=abstention_label(given),
        **temperature,
        **priors,
    )


def _priors(given: Given) -> dict[str, Any]:
    names = "source_priors", "target_priors"
    return {name: options.numbers_or_columns(given[name]) or None for name in names}


def prior_columns(priors: Any) -> list[str]:
    shares = (share for prior in priors if prior for share in prior.values())
    return [share for share in shares if isinstance(share, str)]


def score_columns(policy: Policy) -> list[str]:
    names = dict.fromkeys(name for chain in policy.inputs for name in chain)
    return [name for name in names if name != policy.labels]


def outcomes_of(policy: Policy) -> Labels:
    """The outcomes, as far as the policy knows them without seeing the input."""
    return tuple(policy.outcomes or ()) if policy.table is None else policy.table.outcomes


def columns_read(policy: Policy) -> dict[str, Kind]:
    """Every column that a policy reads, with the kind of value that it needs there."""
    table, calibration = policy.table, policy.calibration
    kinds: dict[str, Kind] = {} if table is None else kinds_in(table)
    if calibration is not None and calibration.groups:
        for groups in key_columns(calibration):
            if not isinstance(key := groups.keys[0], str):
                kinds.setdefault(groups.name, type(key).__name__)
            elif isinstance(use := kinds.get(groups.name), Tested):
                kinds[groups.name] = replace(use, kind=groups)
            elif use not in NUMERIC:
                kinds[groups.name] = groups
    if policy.labels:
        kinds[policy.labels] = outcomes_of(policy)
    priors = prior_columns([policy.source_priors, policy.target_priors])
    return kinds | dict.fromkeys([*score_columns(policy), *priors], "number")
