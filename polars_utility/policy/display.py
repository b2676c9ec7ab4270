"""A policy in words."""

from collections.abc import Mapping

from polars_utility.labels import listed, text
from polars_utility.policy.rule import Rule
from polars_utility.probabilities.priors import Priors


def as_text(rule: Rule) -> str:
    """A line for each step, in the order in which they apply."""
    columns = [listed(names) for names in rule.inputs]
    if isinstance(rule.columns, Mapping) and rule.table:
        columns = [f"{c} for {text(a)}" for c, a in zip(columns, rule.table.actions, strict=True)]
    lines = [f"Policy on {'logits' if rule.logits else 'probabilities'} in {', '.join(columns)}"]
    if rule.outcomes:
        lines[0] += f", of {listed(rule.outcomes)}"
    if rule.temperature != 1:
        lines.append(f"Temperature {rule.temperature:g}")
    if rule.calibration:
        lines.append(repr(rule.calibration))
    if rule.target_priors:
        shares = rule.source_priors or (rule.calibration and rule.calibration.priors)
        source = f" from {Priors(shares, '').show()}" if shares else ""
        lines.append(f"Priors shifted{source} to {Priors(rule.target_priors, '').show()}")
    lines.append(repr(rule.table) if rule.table else "The likeliest outcome")
    if rule.promise and rule.promise.prices:
        cells = ", ".join(f"({text(p.outcome)}, {text(p.action)})" for p in rule.promise.prices)
        lines.append(f"The promise adds a price, which nobody pays, to {cells}")
    if rule.abstain_below is not None:
        lines.append(f"{rule.abstain_as!r} where no probability reaches {rule.abstain_below:g}")
    if rule.default is not None or not rule.strict:
        rows = "null" if rule.strict else "null and invalid"
        lines.append(f"{rule.default!r} for {rows} rows")
    return "\n".join([*lines, *([repr(rule.promise)] if rule.promise else [])])
