"""`polars-utility decide`."""

from collections import Counter
from fractions import Fraction
from typing import Any

import click
import polars as pl

from polars_utility.cli import options, rules
from polars_utility.cli.inputs.cells import column
from polars_utility.cli.inputs.source import Source
from polars_utility.cli.job import Job, Work, check_targets, say
from polars_utility.cli.options import Given
from polars_utility.cli.printing import aligned
from polars_utility.decisions.allocation import allocate
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, listed, text
from polars_utility.policies import Policy
from polars_utility.text import storage

FINGERPRINT_KEY = "polars_utility.fingerprint"
_EXPLANATION = ["expected_utility", "runner_up", "margin", "information_value"]


@click.command("decide")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@rules.policy_options
@click.option("--save-policy", metavar="FILE", help="Write the policy that the options describe.")
@click.option(
    "--explain",
    is_flag=True,
    help="Add the expected utility, runner-up, margin and information value.",
)
@options.pairs(
    "--capacity", "The most rows for an action: a number, a percentage or a column.", "review=100"
)
@click.option("--budget", metavar="AMOUNT", help="The most to spend: a number or a column.")
@options.pairs("--prices", "What each action takes from the budget.", "review=5")
@options.names("--over", "Apply the capacity or budget within each group of these columns.")
@options.reading_and_writing
def command(**given: Any) -> None:
    """Add the best decision to each row.

    INPUT is Parquet, IPC, CSV or NDJSON files, globs, folders or URLs, a Delta table, or - for
    standard input. The output is replaced whole or not at all.
    """
    _check_usage(given)
    if given["inputs"]:
        policy, source = rules.policy_and_source(given)
    else:
        policy, source = rules.described_policy(given, rules.read_table(given), None), None
    check_targets(source, given, "--output", "--rejects", "--save-policy")
    if source is not None and given["output"]:
        _decide(policy, source, given)
    if given["save_policy"]:
        policy.write(given["save_policy"], storage_options=given["storage_options"])
        say(
            given,
            f"Saved the policy {policy.fingerprint} as {storage.shown(given['save_policy'])}.",
        )


def _check_usage(given: Given) -> None:
    limited = given["capacity"] or given["budget"]
    if not (given["output"] or given["save_policy"]):
        raise click.UsageError("Say where the decisions go with -o PATH, or -o - to print them.")
    if not given["inputs"] and (given["output"] or given["policy"]):
        raise click.UsageError("Name an INPUT, or - for standard input.")
    if bool(given["budget"]) != bool(given["prices"]):
        raise click.UsageError("Give --budget and --prices together.")
    if given["over"] and not limited:
        raise click.UsageError("--over needs --capacity or --budget.")
    if limited and given["explain"]:
        raise click.UsageError("--explain describes a row's own best action, so it takes no limit.")
    if limited and given["save_policy"]:
        raise click.UsageError(
            "A policy decides each row alone, and holds no capacity or budget. Save it without "
            "them, and give them beside --policy."
        )


def _decide(policy: Policy, source: Source, given: Given) -> None:
    kinds = rules.columns_read(policy)
    # A formula's own `margin` must keep its meaning, or the output could not be evaluated.
    in_use = {*kinds, *(() if policy.table is None else policy.table.parameters)}
    explanation = [name + "_" * (name in in_use) for name in _EXPLANATION]
    names = [given["name"] or "decision", *explanation * given["explain"]]
    if names[0] in names[1:]:
        raise SpecificationError(f"--explain adds its own {names[0]!r}; pick another --name.")
    explained = all(name in source.schema for name in [names[0], *explanation])
    if explained and given["overwrite"] and not given["explain"]:
        raise SpecificationError(
            f"The input's {listed(explanation)} would still explain the old decisions. Pass "
            "--explain to replace them too, or --name to keep the old decisions beside them."
        )
    if given["capacity"] or given["budget"]:
        result, limits = _allocation(policy, source, given)
        kinds |= dict.fromkeys(limits, "number")
        for name in source.resolve(given["over"], "--over"):
            kinds.setdefault(name, "group")
    else:
        result = policy.explain() if given["explain"] else policy.decide()
    work = Work(
        names,
        result,
        policy.diagnose,
        kinds,
        metadata={FINGERPRINT_KEY: policy.fingerprint},
        strict=policy.strict,
    )
    job, counts = Job(source, work, given), Counter[Label | None]()
    job.run(lambda made: counts.update(dict(made.alias("made").value_counts().iter_rows())))

    columns = [source.spellings.get(name, name) for name in rules.score_columns(policy)]
    shown = ", ".join(columns[:6]) + ", ..." * (len(columns) > 6)
    say(given, f"Decided {counts.total():,} rows from {shown}.")
    actions = () if policy.table is None else policy.table.actions
    tally = dict.fromkeys(map(text, actions if len(actions) <= 30 else ()), 0)
    tally |= {"(null)" if label is None else text(label): n for label, n in counts.most_common()}
    say(given, aligned([label, f"{n:,}"] for label, n in tally.items()))
    job.summarize()


def _allocation(policy: Policy, source: Source, given: Given) -> tuple[pl.Expr, list[str]]:
    """The decisions under the limits, and the columns that the limits read."""
    if policy.abstain_below is not None or policy.default is not None:
        raise SpecificationError(
            "Limits are shared out among the table's actions, so they cannot go with abstention "
            "or a default. Add abstaining to the table as an action with a price."
        )
    if policy.promise:
        raise SpecificationError(
            "A limit would break the policy's promise. Leave the limit out, or fit the policy "
            "without a promise."
        )
    read: list[str] = []

    def amount(value: str, flag: str) -> float | pl.Expr:
        number = options.amount(value, flag, source.schema)
        if isinstance(number, str):
            read.extend(source.resolve([number], flag))
            if flag == "--capacity":
                _refuse_shares(source, read[-1])
            return column(read[-1])
        if not value.endswith("%"):
            return number
        if flag != "--capacity":
            raise click.UsageError(f"{flag} takes a number or a column, not a percentage.")
        share = (Fraction(value[:-1]) / 100).limit_denominator(10**9)
        return pl.len().cast(pl.Int64) * share.numerator // share.denominator

    result = allocate(
        policy.expected(),
        capacity={a: amount(v, "--capacity") for a, v in given["capacity"].items()} or None,
        budget=amount(given["budget"], "--budget") if given["budget"] else None,
        prices={a: amount(v, "--prices") for a, v in given["prices"].items()} or None,
        actions=None if policy.table is None else policy.table.actions,
        strict=policy.strict,
    )
    groups = list(map(column, source.resolve(given["over"], "--over")))
    return (result.over(groups) if groups else result), read


def _refuse_shares(source: Source, name: str) -> None:
    """As a number, 100% would be a capacity of one row."""
    if source.schema[name] != pl.String:
        return
    if source.parts[0].first_rows([name])[name].str.contains("%", literal=True).any():
        raise SpecificationError(
            f"The column {name!r} holds percentages, but a capacity in a column counts rows. "
            "Write the number of rows there."
        )
